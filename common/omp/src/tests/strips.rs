//! End-to-end tests of strip decoding and calibration on synthetic tiles.

use std::convert::Infallible;
use std::ops::Range;

use ndarray::{Array2, Array5, Axis, s};
use spotsne_simd::random::Random;

use super::{SyntheticPanel, reference};
use crate::calibration::{
    ChannelHistograms, EfficiencySums, NormMethod, Patch, estimate_bleed_matrix, find_anchor_spots,
};
use crate::{Decoder, Filter, Layer, Preprocessing, Shape, Spot, Tile};

/// Shape `[round, channel, z, y, x]`. The anchor is the sum over channels of round 0.
struct MemoryTile(Array5<f32>);

impl Tile for MemoryTile {
    type Error = Infallible;

    fn shape(&self) -> Shape {
        let (round_count, channel_count, plane_count, height, width) = self.0.dim();
        Shape { round_count, channel_count, plane_count, height, width, chunk_height: 1 }
    }

    fn read_rows(&self, layer: Layer, z: usize, rows: Range<usize>, out: &mut [f32]) -> Result<(), Infallible> {
        let image = match layer {
            Layer::Colour { round, channel } => self.0.slice(s![round, channel, z, rows, ..]).to_owned(),
            Layer::Anchor => self.0.slice(s![0, .., z, rows, ..]).sum_axis(Axis(0)),
        };
        out.iter_mut().zip(image).for_each(|(out, value)| *out = value);
        Ok(())
    }
}

impl MemoryTile {
    fn from_noise(
        panel: &SyntheticPanel,
        [plane_count, height, width]: [usize; 3],
        noise: f32,
        random: &mut Random,
    ) -> MemoryTile {
        let shape = (panel.dyes.ncols(), panel.bleed.ncols(), plane_count, height, width);
        MemoryTile(Array5::from_shape_simple_fn(shape, || noise * random.normal() as f32))
    }

    fn add_spot(&mut self, panel: &SyntheticPanel, gene: usize, amplitude: f32, centre: [f32; 3]) {
        let code = panel.build_codes().index_axis_move(Axis(0), gene);
        for (z, y, x) in ndarray::indices(self.0.slice(s![0, 0, .., .., ..]).dim()) {
            let squared_distance: f32 =
                [z, y, x].iter().zip(centre).map(|(&coordinate, centre)| (coordinate as f32 - centre).powi(2)).sum();
            if squared_distance < 36.0 {
                self.0.slice_mut(s![.., .., z, y, x]).scaled_add(amplitude * (-squared_distance / 4.0).exp(), &code);
            }
        }
    }

    fn add_random_spots(&mut self, panel: &SyntheticPanel, spot_count: usize, random: &mut Random) {
        let Shape { plane_count, height, width, .. } = self.shape();
        for _ in 0..spot_count {
            let centre = [plane_count, height, width].map(|size| (random.uniform() * (size - 1) as f64) as f32);
            self.add_spot(
                panel,
                random.below(panel.dyes.nrows() as u64) as usize,
                0.3 + random.uniform() as f32,
                centre,
            );
        }
    }
}

fn create_decoder(panel: &SyntheticPanel, filter: Option<Filter>, min_brightness: f32) -> Decoder {
    let preprocessing = Preprocessing {
        filter,
        channel_norms: vec![1.0; panel.bleed.ncols()],
        padding: Some(0.0),
        ..Default::default()
    };
    Decoder { preprocessing, model: panel.build_model(), spot_radius: 3, min_brightness }
}

fn decode_tile(decoder: &Decoder, tile: &MemoryTile) -> Vec<Spot> {
    let Ok(strip) = decoder.decode_strip(tile, 0..tile.shape().height);
    strip.spots
}

#[test]
fn spots_and_metrics_match_reference() {
    for (seed, round_count, channel_count) in [(1, 4, 4), (2, 7, 3)] {
        let random = &mut Random::new(seed, 0);
        let panel = SyntheticPanel::new(12, round_count, channel_count, random);
        let mut tile = MemoryTile::from_noise(&panel, [1, 45, 53], 0.015, random);
        tile.add_random_spots(&panel, 45, random);
        let image = reference::Image {
            colours: Array2::from_shape_fn((45, 53), |(y, x)| tile.0.slice(s![.., .., 0, y, x]).mapv(f64::from)),
            dyes: panel.dyes.clone(),
            bleed: panel.bleed.mapv(f64::from),
            codes: panel.build_codes().mapv(f64::from),
            efficiency: panel.efficiency.mapv(f64::from),
        };
        let fits = image.fit_pixels(0.15);
        let expected = image.find_spots(&fits);
        let Ok(strip) = create_decoder(&panel, None, 0.15).decode_strip(&tile, 0..45);

        let fitted_count = fits.iter().filter(|fit| !fit.background.is_empty()).count();
        assert!(expected.len() > 25 && fitted_count < fits.len() * 9 / 10);
        assert_eq!((strip.spots.len(), strip.fitted_pixel_count), (expected.len(), fitted_count as u64));
        for (actual @ Spot { peak, .. }, reference) in strip.spots.iter().zip(expected) {
            assert_eq!(
                ((peak.y, peak.x, peak.gene), peak.inner_count, peak.outer_count),
                (reference.key, reference.inner_count, reference.outer_count)
            );
            let metrics =
                [actual.intensity, actual.score, actual.quality, peak.centroid_offset[0], peak.centroid_offset[1]]
                    .map(f64::from);
            let expected = [
                reference.intensity,
                reference.score,
                reference.quality,
                reference.centroid_offset[0],
                reference.centroid_offset[1],
            ];
            assert!(
                metrics.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-3),
                "{actual:?}, expected {reference:?}"
            );
        }
    }
}

#[test]
fn spots_are_independent_of_strip_height() {
    for (plane_count, radius) in [(1, 3), (6, 2), (1, 5)] {
        let random = &mut Random::new(3, plane_count as u64);
        let panel = SyntheticPanel::new(10, 4, 3, random);
        let mut tile = MemoryTile::from_noise(&panel, [plane_count, 90, 35], 0.03, random);
        tile.add_random_spots(&panel, 60, random);
        let decoder = Decoder { spot_radius: radius, ..create_decoder(&panel, Some(Filter::new(radius)), 0.015) };
        let expected = decode_tile(&decoder, &tile);
        assert!(expected.len() > 30);
        for height in [1, 7, 50] {
            let strips =
                (0..90).step_by(height).flat_map(|top| decoder.decode_strip(&tile, top..(top + height).min(90)));
            assert_eq!(strips.flat_map(|strip| strip.spots).collect::<Vec<_>>(), expected);
        }
    }
}

#[test]
fn spot_spanning_planes_or_pixels_is_detected_once() {
    let random = &mut Random::new(4, 0);
    let panel = SyntheticPanel::new(6, 5, 4, random);
    let mut tile = MemoryTile::from_noise(&panel, [12, 30, 30], 0.0, random);
    for (gene, centre) in [(0, [2.0, 8.0, 8.0]), (0, [9.0, 8.0, 8.0]), (1, [5.5, 20.5, 20.5]), (2, [0.0, 0.0, 29.0])] {
        tile.add_spot(&panel, gene, 1.0, centre);
    }
    let spots =
        decode_tile(&create_decoder(&panel, None, 0.015), &tile).into_iter().filter(|spot| !spot.peak.is_duplicate);
    let found: Vec<_> = spots
        .filter(|spot| spot.quality > 20.0)
        .map(|spot| (spot.peak.gene, spot.z, spot.peak.y, spot.peak.x))
        .collect();
    assert_eq!(found, [(2, 0, 0, 29), (0, 2, 8, 8), (0, 9, 8, 8), (1, 5, 20, 20)]);
}

#[test]
fn registration_padding_produces_no_spots() {
    let random = &mut Random::new(5, 0);
    let panel = SyntheticPanel::new(20, 4, 4, random);
    let mut tile = MemoryTile::from_noise(&panel, [1, 60, 60], 0.002, random);
    tile.add_spot(&panel, 3, 3.0, [0.0, 30.0, 30.0]);
    tile.0 += 2.0;
    tile.0.slice_mut(s![1, .., .., ..9, ..]).fill(0.0);
    tile.0.slice_mut(s![2, .., .., .., 52..]).fill(0.0);
    let mut decoder = create_decoder(&panel, Some(Filter::new(3)), 0.015);
    let is_near_true_spot = |spot: &Spot| spot.peak.y.abs_diff(30).max(spot.peak.x.abs_diff(30)) < 10;
    let spots = decode_tile(&decoder, &tile);
    assert!(!spots.is_empty() && spots.iter().all(is_near_true_spot));
    decoder.preprocessing.padding = None;
    assert!(!decode_tile(&decoder, &tile).iter().all(is_near_true_spot));
}

#[test]
fn calibration_recovers_synthetic_bleed_and_efficiencies() {
    let random = &mut Random::new(6, 0);
    let mut panel = SyntheticPanel::new(4, 6, 3, random);
    panel.efficiency.mapv_inplace(|efficiency| 0.7 + efficiency / 3.0);
    let mut tile = MemoryTile::from_noise(&panel, [1, 150, 150], 0.02, random);
    for (row, column) in ndarray::indices((7, 7)) {
        tile.add_spot(
            &panel,
            (row + column) % 4,
            12.0,
            [0, 12 + 20 * row, 12 + 20 * column].map(|coordinate| coordinate as f32),
        );
    }
    let (preprocessing, patch) =
        (create_decoder(&panel, Some(Filter::new(3)), 0.0).preprocessing, Patch { tile_index: 0, z: 0, rows: 0..150 });
    let assert_parallel = |estimated: &Array2<f32>, expected: &Array2<f32>| {
        let cosine =
            |(a, b): (ndarray::ArrayView1<f32>, ndarray::ArrayView1<f32>)| a.dot(&b) / (a.dot(&a) * b.dot(&b)).sqrt();
        assert!(
            estimated.outer_iter().zip(expected.outer_iter()).all(|rows| cosine(rows) > 0.9995),
            "{estimated}, expected {expected}"
        );
    };

    let mut histograms = ChannelHistograms::new(3);
    let Ok(()) = histograms.add_patch(&tile, &preprocessing, &patch, true, NormMethod::Original);
    let Ok(spots) = find_anchor_spots(&tile, &preprocessing, &patch, histograms.compute_anchor_threshold());
    assert_eq!(spots.isolated.len() + spots.crowded.len(), 49 * 18);
    assert_parallel(&estimate_bleed_matrix(&spots, &[true; 3]).matrix, &panel.bleed);

    let expected = std::mem::replace(&mut panel.efficiency, Array2::ones((4, 6)));
    let mut sums = EfficiencySums::new(4, 6);
    let Ok(()) = sums.add_patch(&tile, &preprocessing, &patch, &panel.build_model());
    assert_eq!(sums.spot_counts, [12, 12, 13, 12]);
    assert_parallel(&sums.compute_efficiency(), &expected);
}
