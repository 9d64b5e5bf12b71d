//! Renders one tile from arbitrary codes, dye spectra and debris.

use std::collections::BTreeSet;

use ndarray::{Array1, Array2, Array4, ArrayView2, s};
use spotsne_formats::npy;
use spotsne_simd::random::Random;

use super::spot_tables::{Row, parse_rows};
use super::{DECODE_ARGS, score_against_truth};
use crate::support::TestDirectory;

const TILE_SIZE: usize = 320;
const PIXELS_PER_SPOT: usize = 220;
const SPOT_SIGMA: f64 = 1.5;
pub const SPOT_AMPLITUDE: f64 = 900.0;

pub struct Scene {
    /// The dyes of each gene in each round.
    pub codes: Vec<Vec<Vec<usize>>>,
    /// The gene, y and x of each molecule.
    spots: Vec<(usize, [f64; 2])>,
    /// Without noise, with shape `[round, channel, y, x]`.
    pub images: Array4<f64>,
    pub random: Random,
}

/// Draws distinct, non-constant codes whose rounds are items of `symbols`.
pub fn draw_codes(gene_count: usize, round_count: usize, symbols: &[&[usize]]) -> Vec<Vec<Vec<usize>>> {
    let (mut random, mut codes) = (Random::new(7, 0), BTreeSet::new());
    while codes.len() < gene_count {
        let code: Vec<_> =
            (0..round_count).map(|_| symbols[random.below(symbols.len() as u64) as usize].to_vec()).collect();
        if code.iter().any(|dyes| *dyes != code[0]) {
            codes.insert(code);
        }
    }
    codes.into_iter().collect()
}

/// Returns a bleed matrix in which each dye leaks into the next channel.
pub fn create_bleed_matrix(channel_count: usize) -> Array2<f64> {
    Array2::from_shape_fn((channel_count, channel_count), |(dye, channel)| {
        f64::from(channel == dye) + 0.2 * f64::from(channel == dye + 1)
    })
}

impl Scene {
    pub fn new(codes: Vec<Vec<Vec<usize>>>, bleed: ArrayView2<f64>) -> Scene {
        let images = Array4::from_elem((codes[0].len(), bleed.ncols(), TILE_SIZE, TILE_SIZE), 300.0);
        let mut scene = Scene { codes, spots: Vec::new(), images, random: Random::new(1, 0) };
        for _ in 0..TILE_SIZE * TILE_SIZE / PIXELS_PER_SPOT {
            let (gene, centre) = (scene.random.below(scene.codes.len() as u64) as usize, scene.draw_position());
            let amplitude = SPOT_AMPLITUDE * (0.4 * scene.random.normal()).exp();
            for (round, dyes) in scene.codes[gene].clone().into_iter().enumerate() {
                let spectrum = dyes.iter().fold(Array1::zeros(bleed.ncols()), |sum, &dye| sum + bleed.row(dye));
                let amplitudes = spectrum * amplitude * (0.15 * scene.random.normal()).exp();
                scene.add_gaussian(round, centre, SPOT_SIGMA, &amplitudes);
            }
            scene.spots.push((gene, centre));
        }
        scene
    }

    /// Four dyes, one in each round.
    pub fn with_four_dyes(gene_count: usize, round_count: usize) -> Scene {
        Scene::new(draw_codes(gene_count, round_count, &[&[0], &[1], &[2], &[3]]), create_bleed_matrix(4).view())
    }

    pub fn draw_position(&mut self) -> [f64; 2] {
        [(); 2].map(|()| self.random.uniform() * (TILE_SIZE - 1) as f64)
    }

    /// Adds an object with one of `amplitudes` in each channel of `round`.
    pub fn add_gaussian(&mut self, round: usize, centre: [f64; 2], sigma: f64, amplitudes: &Array1<f64>) {
        let [rows, columns] =
            centre.map(|centre| (centre - 5.0 * sigma) as usize..((centre + 5.0 * sigma) as usize).min(TILE_SIZE));
        for (y, x) in rows.flat_map(|y| columns.clone().map(move |x| (y, x))) {
            let squared_distance = (y as f64 - centre[0]).powi(2) + (x as f64 - centre[1]).powi(2);
            self.images
                .slice_mut(s![round, .., y, x])
                .scaled_add((-0.5 * squared_distance / (sigma * sigma)).exp(), amplitudes);
        }
    }

    /// Writes the tile with shot noise, clipped at `max_value`, and the codebook and ground truth of every gene.
    pub fn write_experiment(&self, max_value: f64) -> TestDirectory {
        let (directory, mut random) = (TestDirectory::new(), Random::new(2, 0));
        let add_noise = |&value: &f64| (value + 5.0 * value.sqrt() * (random.uniform() - 0.5)).min(max_value) as u16;
        let shape: Vec<u64> = self.images.shape().iter().map(|&extent| extent as u64).collect();
        directory
            .write_file("tile.npy", npy::encode_array(&shape, &self.images.iter().map(add_noise).collect::<Vec<_>>()));
        directory
            .write_file("experiment.toml", "codebook = 'codebook.json'\naxes = 'rcyx'\n[[tiles]]\npath = 'tile.npy'\n");
        self.write_codebook(&directory, |_| true);
        directory
    }

    /// Writes the SpaceTx codebook and the ground truth of the genes that satisfy `is_listed`.
    pub fn write_codebook(&self, directory: &TestDirectory, is_listed: impl Fn(usize) -> bool) {
        let create_mapping = |gene: usize| {
            let rounds = self.codes[gene].iter().enumerate();
            let bits = rounds.flat_map(|(r, dyes)| dyes.iter().map(move |c| serde_json::json!({"r": r, "c": c})));
            serde_json::json!({"target": format!("g{gene}"), "codeword": bits.collect::<Vec<_>>()})
        };
        let mappings: serde_json::Value =
            (0..self.codes.len()).filter(|&gene| is_listed(gene)).map(create_mapping).collect();
        directory.write_file("codebook.json", mappings.to_string());
        let rows =
            self.spots.iter().filter(|spot| is_listed(spot.0)).map(|(gene, [y, x])| format!("g{gene},{y},{x}\n"));
        directory.write_file("truth.csv", format!("gene,y,x\n{}", rows.collect::<String>()));
    }
}

/// Decodes into `out`, asserts an F1 above `min_f1`, and returns the notices.
#[track_caller]
pub fn decode_and_assert_f1(directory: &TestDirectory, min_f1: f64) -> String {
    let notices = directory.run_expect_success(&format!("{DECODE_ARGS} -o out")).stderr;
    let f1 = score_against_truth(directory, "out");
    assert!(f1 > min_f1, "F1 is {f1}; expected more than {min_f1}\n{notices}");
    notices
}

/// Returns the calls in `out` that have no molecule of their gene within 3 pixels.
pub fn find_false_calls(directory: &TestDirectory) -> Vec<Row> {
    let truth = parse_rows(&directory.read_text("truth.csv"));
    let mut calls = parse_rows(&directory.read_text("out/spots.csv"));
    calls.retain(|call| {
        !truth.iter().any(|spot| spot.get_gene() == call.get_gene() && spot.compute_distance(call) <= 3.0)
    });
    calls
}
