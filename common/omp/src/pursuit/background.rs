//! Per-pixel steps that precede the OMP iterations: the stopping threshold and background subtraction.

use spotsne_simd::matmul::Lanes;
use spotsne_simd::{f32x16, mask32x16, prelude::*, u32x16};

use super::Dictionary;
use crate::lanes::apply_power;

impl Dictionary {
    /// Returns clamp(`threshold_factor` · second largest magnitude) for each colour, and a mask of the finite colours.
    #[inline(always)]
    pub(super) fn compute_stop_thresholds<S: Simd>(&self, simd: S, colour: &[Lanes]) -> (f32x16<S>, mask32x16<S>) {
        // Comparing magnitudes as integers orders NaN and infinity above every finite value.
        let (mut largest, mut second) = (u32x16::splat(simd, 0), u32x16::splat(simd, 0));
        for value in colour {
            let magnitude = value.load(simd).abs().to_bits();
            second = second.max(largest.min(magnitude));
            largest = largest.max(magnitude);
        }
        let threshold = f32x16::from_bits(second) * self.params.threshold_factor as f32;
        let threshold = threshold.max(self.params.threshold_min as f32).min(self.params.threshold_max as f32);
        (threshold, largest.simd_lt(f32::INFINITY.to_bits()))
    }

    /// Subtracts each channel's background, the weighted mean Σ_r w_r c_r / Σ_r w_r with w_r = (|c_r| + λ)^(-2σ).
    #[inline(always)]
    pub(super) fn subtract_background<S: Simd>(
        &self,
        simd: S,
        colour: &mut [Lanes],
        weights: &mut [Lanes],
        mut store_background: impl FnMut(usize, f32x16<S>),
    ) {
        let Dictionary { params, round_count, channel_count, .. } = *self;
        for (weight, value) in weights.iter_mut().zip(&*colour) {
            (value.load(simd).abs() + params.weight_shift as f32).store_array(&mut weight.0);
        }
        apply_power(simd, weights, (-2.0 * params.weight_power) as f32);
        self.unweighted_indices.iter().for_each(|&index| weights[index] = Lanes::default());
        for channel in 0..channel_count {
            let (mut weighted_sum, mut weight_sum) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, 0.0));
            for round in 0..round_count {
                let weight = weights[round * channel_count + channel].load(simd);
                weighted_sum = colour[round * channel_count + channel].load(simd).mul_add_precise(weight, weighted_sum);
                weight_sum += weight;
            }
            let background = weighted_sum / weight_sum;
            for round in 0..round_count {
                let value = &mut colour[round * channel_count + channel];
                (value.load(simd) - background).store_array(&mut value.0);
            }
            store_background(channel, background);
        }
        self.missing_indices.iter().for_each(|&index| colour[index] = Lanes::default());
    }
}
