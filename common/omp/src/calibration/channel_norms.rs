//! Estimates the normalisation factor of each channel from upper percentiles of its filtered values.

use spotsne_simd::{dispatch, f32x16, prelude::*};

use super::{Histogram, Patch};
use crate::colours::{ColourWindow, Layer, Preprocessing, Tile};
use crate::lanes::PixelRow;

/// Pairs of percentile p and limit l. A channel's norm is the maximum of percentile(p) / l.
const PERCENTILE_LIMITS: [(f64, f64); 3] = [(99.0, 0.5), (99.95, 1.0), (99.999, 5.0)];
/// Bound on a robust norm's ratio to the 99th percentile, which debris affects far less than the higher ones.
const MAX_ROBUST_RATIO: f64 = 12.0;
/// A 99th percentile below this fraction of the original norm means a sparse image without noise.
const MIN_NOISE_FRACTION: f64 = 1e-3;
/// A pixel is on a bead or debris if a channel's minimum over the rounds exceeds this fraction of its maximum.
const MIN_PERSISTENT_RATIO: f32 = 0.4;
/// A channel is constant, up to rounding, if its norm is at most this fraction of its maximum raw magnitude.
const FLAT_TOLERANCE: f64 = 1e-6;
/// Bound on the ratio of the 99.999th to the 75th percentile for a noise-only channel; Gaussian noise gives 6.3.
const MAX_NOISE_TAIL_RATIO: f64 = 8.0;
/// Minimum sample size for the tail ratio test.
const MIN_TAIL_SAMPLE_COUNT: u64 = 100_000;
/// Ratio of the anchor threshold to the anchor's median magnitude.
const ANCHOR_CONTRAST: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NormMethod {
    /// The percentiles of all pixels.
    Original,
    /// Omits pixels that are bright in every round, and bounds the effect of the other outliers. The result is the
    /// initial value for [`estimate_dyes`](super::estimate_dyes).
    Robust,
}

/// Histograms of the filtered values in the sampled patches.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct ChannelHistograms {
    pub channels: Vec<Histogram>,
    /// Maximum unfiltered magnitude of each channel, over the first row of each patch.
    pub max_raw_magnitudes: Vec<f32>,
    /// Histogram of the filtered anchor's magnitudes.
    pub anchor: Histogram,
}

impl ChannelHistograms {
    pub fn new(channel_count: usize) -> ChannelHistograms {
        ChannelHistograms {
            channels: vec![Histogram::default(); channel_count],
            max_raw_magnitudes: vec![0.0; channel_count],
            anchor: Histogram::default(),
        }
    }

    /// Accumulates `patch`. `preprocessing` must have channel norms of 1.
    pub fn add_patch<T: Tile>(
        &mut self,
        tile: &T,
        preprocessing: &Preprocessing,
        patch: &Patch,
        has_anchor: bool,
        method: NormMethod,
    ) -> Result<(), T::Error> {
        let (shape, mut bins) = (tile.shape(), Vec::new());
        let colours = ColourWindow::load_colours(tile, preprocessing, patch.z, patch.rows.clone())?;
        let list_indices = |channel: usize| -> Vec<usize> {
            let indices = (channel..shape.value_count()).step_by(shape.channel_count);
            indices.filter(|index| !preprocessing.missing_indices.contains(index)).collect()
        };
        let channel_indices: Vec<_> = (0..shape.channel_count).map(list_indices).collect();
        for y in patch.rows.clone() {
            let row = &colours.rows()[y];
            let finite_mask = compute_finite_mask(row);
            for (histogram, indices) in self.channels.iter_mut().zip(&channel_indices) {
                let mut mask = finite_mask.clone();
                if method == NormMethod::Robust && indices.len() > 1 {
                    clear_persistent_pixels(row, indices, &mut mask);
                }
                indices
                    .iter()
                    .for_each(|&index| histogram.add_values(row.get_component(index), &mask, false, &mut bins));
            }
        }
        let mut row = vec![0.0; shape.width];
        for (round, channel) in ndarray::indices((shape.round_count, shape.channel_count)) {
            tile.read_rows(
                Layer::Colour { round, channel },
                patch.z,
                patch.rows.start..patch.rows.start + 1,
                &mut row,
            )?;
            let finite = row.iter().filter(|value| value.is_finite());
            self.max_raw_magnitudes[channel] =
                finite.fold(self.max_raw_magnitudes[channel], |largest, value| largest.max(value.abs()));
        }
        if has_anchor {
            let anchor = ColourWindow::load_anchor(tile, preprocessing, patch.z, patch.rows.clone())?;
            for y in patch.rows.clone() {
                self.anchor.add_values(
                    anchor.rows()[y].get_component(0),
                    &compute_finite_mask(&anchor.rows()[y]),
                    true,
                    &mut bins,
                );
            }
        }
        Ok(())
    }

    /// Returns each channel's divisor, or 0 if it is dead: constant, or only noise while another channel has spots.
    pub fn compute_norms(&self, method: NormMethod) -> Vec<f32> {
        let tail_ratio =
            |histogram: &Histogram| histogram.estimate_percentile(99.999) / histogram.estimate_percentile(75.0);
        let some_have_spots = self
            .channels
            .iter()
            .map(tail_ratio)
            .any(|tail_ratio| tail_ratio.is_finite() && tail_ratio > 2.0 * MAX_NOISE_TAIL_RATIO);
        let norm = |(histogram, &max_raw_magnitude): (&Histogram, &f32)| {
            if some_have_spots
                && histogram.total_count >= MIN_TAIL_SAMPLE_COUNT
                && tail_ratio(histogram) < MAX_NOISE_TAIL_RATIO
            {
                return 0.0;
            }
            let norms = PERCENTILE_LIMITS.map(|(percent, limit)| histogram.estimate_percentile(percent) / limit);
            let norm = norms.into_iter().fold(0.0, f64::max);
            let base = histogram.estimate_percentile(PERCENTILE_LIMITS[0].0);
            if norm <= FLAT_TOLERANCE * f64::from(max_raw_magnitude) || !(norm as f32).is_normal() {
                0.0
            } else if method == NormMethod::Robust && base > MIN_NOISE_FRACTION * norm {
                norms[1].min(MAX_ROBUST_RATIO * base).max(norms[0]) as f32
            } else {
                norm as f32
            }
        };
        self.channels.iter().zip(&self.max_raw_magnitudes).map(norm).collect()
    }

    /// Returns the lower bound of each channel's norm, which keeps noise small relative to the OMP thresholds.
    pub fn compute_min_norms(&self) -> Vec<f32> {
        let (percent, limit) = PERCENTILE_LIMITS[0];
        self.channels.iter().map(|histogram| (histogram.estimate_percentile(percent) / limit) as f32).collect()
    }

    /// Returns the detection threshold for spots in the filtered anchor.
    pub fn compute_anchor_threshold(&self) -> f32 {
        (ANCHOR_CONTRAST * self.anchor.estimate_percentile(50.0)) as f32
    }
}

/// Clears the bits of `mask` for the pixels whose values at `indices` are all positive and similar.
fn clear_persistent_pixels(row: &PixelRow, indices: &[usize], mask: &mut [u16]) {
    dispatch!(simd => for (group, mask) in mask.iter_mut().enumerate() {
        let (mut min, mut max) = (f32x16::splat(simd, f32::INFINITY), f32x16::splat(simd, 0.0));
        for &index in indices {
            let value = row.get_component(index)[group].load(simd);
            (min, max) = (min.min(value), max.max(value));
        }
        *mask &= !(min.simd_gt(max * MIN_PERSISTENT_RATIO).to_bitmask() as u16);
    });
}

/// Returns a bit mask of the pixels whose values are all finite.
pub(super) fn compute_finite_mask(row: &PixelRow) -> Vec<u16> {
    let mut finite: Vec<u16> = (0..row.group_count()).map(|group| row.get_lane_mask(group)).collect();
    dispatch!(simd => for index in 0..row.value_count() {
        for (value, finite) in row.get_component(index).iter().zip(&mut finite) {
            *finite &= value.load(simd).is_finite().to_bitmask() as u16;
        }
    });
    finite
}
