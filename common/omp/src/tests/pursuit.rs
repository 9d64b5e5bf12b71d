//! Tests of the per-pixel OMP solver.

use ndarray::{Array1, Array2, Array3, Axis, array, s};
use spotsne_simd::Level;
use spotsne_simd::random::Random;

use super::{SyntheticPanel, reference};
use crate::{Dictionary, OmpParams, OmpSolver, PixelRow, SparseCoefficients, Uncallable};

/// Each pixel's channel backgrounds and sparse coefficients.
type PixelFits = Vec<(Vec<f32>, Vec<(usize, f32)>)>;

fn fit_colours(dictionary: &Dictionary, colours: &[f32], level: Level) -> PixelFits {
    let (mut row, mut background, mut coefficients) =
        (PixelRow::default(), PixelRow::default(), SparseCoefficients::default());
    row.load_pixels(colours, dictionary.value_count());
    OmpSolver::with_simd_level(dictionary, level).fit_pixels(
        &row,
        &vec![u16::MAX; row.group_count()],
        &mut background,
        &mut coefficients,
    );
    (0..row.pixel_count()).map(|x| (background.iter_pixel(x).collect(), coefficients.iter_pixel(x).collect())).collect()
}

/// Generates sums of up to five codes with Gaussian coefficients, plus noise and a background.
fn generate_mixtures(codes: &Array3<f32>, pixel_count: usize, random: &mut Random) -> Array3<f32> {
    let (gene_count, round_count, channel_count) = codes.dim();
    let mut colours =
        Array3::from_shape_simple_fn((pixel_count, round_count, channel_count), || 0.02 * random.normal() as f32);
    for mut colour in colours.outer_iter_mut() {
        colour += &Array1::from_shape_simple_fn(channel_count, || 0.1 * random.normal() as f32);
        for _ in 0..random.below(6) {
            colour.scaled_add(
                random.normal() as f32,
                &codes.index_axis(Axis(0), random.below(gene_count as u64) as usize),
            );
        }
    }
    colours
}

fn assert_matches_reference(codes: &Array3<f32>, efficiency: &Array2<f32>, params: OmpParams, random: &mut Random) {
    const PIXEL_COUNT: usize = 150;
    let dictionary = Dictionary::new(codes.view(), efficiency.view(), params).unwrap();
    let colours = generate_mixtures(codes, PIXEL_COUNT, random);
    let flat = colours.as_slice().unwrap();
    let results = fit_colours(&dictionary, flat, Level::current());
    for level in Level::available() {
        assert_eq!(fit_colours(&dictionary, flat, level), results, "{} differs", level.name());
    }
    assert_eq!(
        fit_colours(&dictionary, &flat[37 * dictionary.value_count()..], Level::current()),
        results[37..],
        "results depend on the batch offset"
    );

    let (codes, efficiency, mut compared_count) = (codes.mapv(f64::from), efficiency.mapv(f64::from), 0);
    for (colour, (background, genes)) in colours.mapv(f64::from).outer_iter().zip(results) {
        let expected = reference::fit_pixel(colour, &codes, &efficiency, &params);
        assert!(
            background
                .iter()
                .zip(&expected.background)
                .all(|(&actual, expected)| (f64::from(actual) - expected).abs() < 2e-6)
        );
        if expected.margin >= 1e-4 {
            let is_close = |(actual, expected): (&(usize, f32), &(usize, f64))| {
                actual.0 == expected.0 && (f64::from(actual.1) - expected.1).abs() < 1e-4 * expected.1.abs().max(1.0)
            };
            let agrees = genes.len() == expected.genes.len() && genes.iter().zip(&expected.genes).all(is_close);
            assert!(agrees, "{genes:?}, expected {:?}", expected.genes);
            compared_count += usize::from(!genes.is_empty());
        }
    }
    assert!(compared_count > PIXEL_COUNT / 2);
}

#[test]
fn solver_matches_reference_for_dye_codes() {
    let mut random = Random::new(1, 0);
    for (gene_count, round_count, channel_count, has_efficiencies) in [
        (50, 4, 4, false),
        (73, 7, 7, true),
        (600, 10, 4, false),
        (9, 5, 3, true),
        (2, 2, 2, false),
        (40, 3, 11, false),
    ] {
        let mut panel = SyntheticPanel::new(gene_count, round_count, channel_count, &mut random);
        if !has_efficiencies {
            panel.efficiency.fill(1.0);
        }
        assert_matches_reference(&panel.build_codes(), &panel.efficiency, OmpParams::default(), &mut random);
    }
}

#[test]
fn solver_matches_reference_for_dense_codes_and_custom_params() {
    let mut random = Random::new(2, 0);
    let mut codes = Array3::from_shape_simple_fn((90, 6, 5), || 0.4 * random.normal() as f32);
    codes.slice_mut(s![..;3, 2, ..]).fill(0.0);
    codes.slice_mut(s![4, .., ..]).fill(0.0);
    let efficiency = Array2::from_shape_simple_fn((90, 6), || 0.7 + 0.6 * random.normal() as f32);
    let params = OmpParams {
        weight_shift: 0.05,
        weight_power: 0.6,
        efficiency_scale: 3.0,
        efficiency_shift: 0.2,
        threshold_factor: 0.03,
        threshold_min: 0.02,
        threshold_max: 0.04,
        max_genes: 15,
    };
    assert_matches_reference(&codes, &efficiency, params, &mut random);
}

#[test]
fn solver_is_accurate_for_ill_conditioned_codes() {
    let mut random = Random::new(3, 0);
    let common = Array2::from_shape_simple_fn((5, 3), || random.normal() as f32);
    let codes = Array3::from_shape_simple_fn((4, 5, 3), || 0.02 * random.normal() as f32) + &common;
    let unthresholded = OmpParams { threshold_min: 0.0, threshold_max: 0.0, ..OmpParams::default() };
    let dictionary = Dictionary::new(codes.view(), Array2::ones((4, 5)).view(), unthresholded).unwrap();
    let colours = generate_mixtures(&codes, 50, &mut random);
    let results = fit_colours(&dictionary, colours.as_slice().unwrap(), Level::current());
    for (colour, (background, genes)) in colours.outer_iter().zip(results) {
        let selected_codes = codes.select(Axis(0), &Vec::from_iter(genes.iter().map(|&(gene, _)| gene)));
        let signal = (&colour - &Array1::from(background)).mapv(f64::from);
        let exact = reference::solve_least_squares(&selected_codes.mapv(f64::from), &signal);
        let error = reference::compute_norm(&Vec::from_iter(
            genes.iter().zip(&exact).map(|(actual, expected)| f64::from(actual.1) - expected),
        ));
        assert!(genes.len() == 4 && error < 1e-4 * reference::compute_norm(&exact), "{genes:?}, expected {exact:?}");
    }
}

fn encode_one_hot(dyes: &[[usize; 3]]) -> Array3<f32> {
    Array3::from_shape_fn((dyes.len(), 3, 2), |(gene, round, channel)| f32::from(dyes[gene][round] == channel))
}

#[test]
fn trace_records_accepted_and_rejected_iterations() {
    let efficiency = array![[1.0, 1.0, 1.0], [0.2, 1.0, 1.0], [1.0, 1.0, 1.0]];
    let codes = encode_one_hot(&[[0, 1, 0], [1, 1, 0], [0, 0, 1]]);
    let dictionary = Dictionary::new(codes.view(), efficiency.view(), OmpParams::default()).unwrap();
    let trace = dictionary.trace_pixel(&[0.9, 0.1, 0.2, 0.7, 0.6, 0.15]);
    let [accepted, rejected] = &trace.iterations[..] else { panic!("{trace:?}") };
    assert_eq!([(accepted.gene, accepted.is_accepted), (rejected.gene, rejected.is_accepted)], [(0, true), (1, false)]);

    let norm = |values: &Array2<f32>| reference::compute_norm(&values.mapv(f64::from)) as f32;
    let background = trace.background[(0, 0)] * 3f32.sqrt();
    let values =
        [trace.threshold, background, accepted.coefficient, norm(&accepted.residual), norm(&rejected.residual)];
    assert!(
        values
            .iter()
            .zip([0.04284, 0.5009, 0.4972, 0.2494, 0.2232])
            .all(|(actual, expected)| (actual - expected).abs() < 1e-4)
    );
}

#[test]
fn solver_output_is_finite_for_degenerate_input() {
    let codes = encode_one_hot(&[[0, 1, 0], [0, 1, 0], [1, 1, 1], [1, 0, 0], [0, 1, 1], [1, 0, 1]]);
    let unthresholded = OmpParams { threshold_min: 0.0, threshold_max: 0.0, max_genes: 30, ..OmpParams::default() };
    let dictionary = Dictionary::new(codes.view(), Array2::ones((6, 3)).view(), unthresholded).unwrap();
    assert_eq!(
        dictionary.find_uncallable_genes(),
        [(1, Uncallable::DuplicateOf(0)), (2, Uncallable::ConstantAcrossRounds)]
    );

    let spot = [0.9, 0.1, 0.2, 0.7, 0.6, 0.15];
    let extremes = [0.0, f32::NAN, f32::INFINITY, 1e-30, 1e15, 1e25, f32::MAX, 1.0];
    let colours: Vec<f32> = extremes.iter().flat_map(|scale| spot.map(|value| value * scale)).collect();
    let results = fit_colours(&dictionary, &colours, Level::current());
    assert!(
        Level::available().into_iter().all(|level| fit_colours(&dictionary, &colours, level) == results),
        "{results:?}"
    );
    assert!(results[..3].iter().all(|(background, genes)| *background == [0.0; 2] && genes.is_empty()));
    for ((_, genes), scale) in results.iter().zip(extremes) {
        assert!(genes.iter().all(|&(gene, coefficient)| gene != 1 && coefficient.abs() <= 10.0 * scale), "{genes:?}");
    }
    assert_eq!(results[7].1[0].0, 0);
}
