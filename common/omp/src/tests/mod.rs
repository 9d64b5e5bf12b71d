//! Compares the kernels with a naive `f64` reference implementation.

mod pursuit;
mod reference;
mod strips;

use ndarray::{Array2, Array3};
use spotsne_simd::random::Random;

use crate::{Model, OmpParams, compute_bled_codes, draw_decoys};

/// Random codes, efficiencies and bleed matrix.
struct SyntheticPanel {
    dyes: Array2<u8>,
    efficiency: Array2<f32>,
    bleed: Array2<f32>,
}

impl SyntheticPanel {
    fn new(gene_count: usize, round_count: usize, channel_count: usize, random: &mut Random) -> SyntheticPanel {
        let constant_codes = Array2::from_shape_fn((channel_count, round_count), |(dye, _)| dye as u8);
        let dyes = draw_decoys(constant_codes.view(), None, gene_count, random.bits());
        let efficiency = Array2::from_shape_simple_fn(dyes.dim(), || 0.05 + 1.5 * random.uniform() as f32);
        let bleed = |(dye, channel)| if dye == channel { 0.8 } else { 0.2 * random.uniform() as f32 };
        SyntheticPanel { dyes, efficiency, bleed: Array2::from_shape_fn((channel_count, channel_count), bleed) }
    }

    fn build_codes(&self) -> Array3<f32> {
        compute_bled_codes(self.dyes.view(), self.efficiency.view(), self.bleed.view())
    }

    fn build_model(&self) -> Model {
        Model::new(self.dyes.clone(), self.efficiency.clone(), self.bleed.clone(), &[], OmpParams::default()).unwrap()
    }
}
