//! Mergeable histogram with logarithmic bins, for approximate percentiles in bounded memory.

use std::ops::Range;

use spotsne_simd::matmul::Lanes;
use spotsne_simd::{LANES, dispatch, i32x16, mask32x16, prelude::*, u32x16};

use crate::statistics::compute_percentile_rank;

/// A value's bin is the high 16 bits of its `f32` representation, so the relative bin width is below 1%.
const DROPPED_BITS: u32 = 16;

/// Counts of positive values. Integer counts make merging independent of order.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Histogram {
    /// Number of values added, including non-positive ones.
    pub total_count: u64,
    /// Bin index of `counts[0]`. Bins outside `counts` are empty.
    pub first_bin: u32,
    pub counts: Vec<u64>,
}

impl Histogram {
    /// Counts the lanes of `values` that are set in `masks`, as absolute values if `use_magnitudes`. `bins` is scratch.
    pub(super) fn add_values(&mut self, values: &[Lanes], masks: &[u16], use_magnitudes: bool, bins: &mut Vec<u32>) {
        bins.resize((values.len() + 1) * LANES, 0);
        let mut len = 0;
        let bin_range = dispatch!(simd => {
            let (mut min_bin, mut max_bin) = (u32x16::splat(simd, u32::MAX), u32x16::splat(simd, 0));
            for (values, &mask) in values.iter().zip(masks) {
                let values = if use_magnitudes { values.load(simd).abs() } else { values.load(simd) };
                let counted = values.bitcast::<i32x16<_>>().simd_gt(0) & mask32x16::from_bitmask(simd, mask.into());
                let bin = values.to_bits() >> DROPPED_BITS;
                (min_bin, max_bin) = (counted.select(min_bin.min(bin), min_bin), counted.select(max_bin.max(bin), max_bin));
                bin.compress(counted).store_slice(&mut bins[len..][..LANES]);
                len += counted.to_bitmask().count_ones() as usize;
                self.total_count += u64::from(mask.count_ones());
            }
            min_bin.reduce_min()..max_bin.reduce_max() + 1
        });
        let counts = self.reserve_bins(bin_range.clone());
        bins[..len].iter().for_each(|bin| counts[(bin - bin_range.start) as usize] += 1);
    }

    pub fn merge(&mut self, other: &Histogram) {
        self.total_count += other.total_count;
        let counts = self.reserve_bins(other.first_bin..other.first_bin + other.counts.len() as u32);
        counts.iter_mut().zip(&other.counts).for_each(|(sum, count)| *sum += count);
    }

    /// Grows `counts` to include `bins`, and returns that slice.
    fn reserve_bins(&mut self, bins: Range<u32>) -> &mut [u64] {
        if bins.is_empty() {
            return &mut [];
        }
        if self.counts.is_empty() {
            self.first_bin = bins.start;
        } else if bins.start < self.first_bin {
            self.counts.splice(..0, (bins.start..self.first_bin).map(|_| 0));
            self.first_bin = bins.start;
        }
        let start = (bins.start - self.first_bin) as usize;
        self.counts.resize(self.counts.len().max(start + bins.len()), 0);
        &mut self.counts[start..][..bins.len()]
    }

    /// Interpolates linearly within a bin. Returns 0 if the percentile is not positive.
    pub fn estimate_percentile(&self, percent: f64) -> f64 {
        let position = compute_percentile_rank(percent, self.total_count);
        let (below, above) =
            (self.estimate_value_at_rank(position.floor() as u64), self.estimate_value_at_rank(position.ceil() as u64));
        below + (above - below) * position.fract()
    }

    fn estimate_value_at_rank(&self, rank: u64) -> f64 {
        let edge = |bin: usize| f64::from(f32::from_bits((self.first_bin + bin as u32) << DROPPED_BITS).min(f32::MAX));
        let mut first_rank = self.total_count;
        for (bin, &count) in self.counts.iter().enumerate().rev() {
            first_rank -= count;
            if rank >= first_rank && count > 0 {
                return edge(bin) + (edge(bin + 1) - edge(bin)) * ((rank - first_rank) as f64 + 0.5) / count as f64;
            }
        }
        0.0
    }
}

#[cfg(test)]
mod tests {
    use spotsne_simd::random::Random;

    use super::*;

    #[test]
    fn percentile_error_is_within_one_bin() {
        let mut random = Random::new(3, 0);
        let lanes: Vec<_> = (0..4000).map(|_| Lanes([(); LANES].map(|()| random.normal().powi(3) as f32))).collect();
        let mut histogram = Histogram::default();
        for lanes in lanes.chunks(1000) {
            let mut partial_histogram = Histogram::default();
            lanes
                .chunks(10)
                .for_each(|lanes| partial_histogram.add_values(lanes, &[0x7fff; 10], false, &mut Vec::new()));
            histogram.merge(&partial_histogram);
        }
        let mut values: Vec<f32> = lanes.iter().flat_map(|lanes| &lanes.0[..15]).copied().collect();
        for percent in [60.0, 99.0, 99.95, 99.999] {
            let exact = f64::from(crate::statistics::compute_percentile(&mut values, percent));
            assert!((histogram.estimate_percentile(percent) / exact - 1.0).abs() < 0.005);
        }
        assert_eq!(histogram.estimate_percentile(40.0), 0.0);
    }
}
