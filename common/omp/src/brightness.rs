//! Selects the pixels to decode: a brightness threshold followed by a binary dilation.

use spotsne_simd::{LANES, dispatch, f32x16, mask32x16, prefetch, prelude::*};

use crate::lanes::PixelRow;

/// Radius of the dilation along a row or column, in pixels.
pub const SELECTION_RADIUS: usize = 3;

/// Sets one bit of `bright_mask` per pixel whose brightness exceeds `threshold`, with a zero word at each end.
///
/// Brightness is the order statistic of rank `round_count / 2` from the top: the fourth largest value for 7 rounds, and
/// the mean of the second and third largest for 4. Counting the values above `threshold` avoids a sort.
pub fn mark_bright_pixels(colours: &PixelRow, round_count: usize, threshold: f32, bright_mask: &mut Vec<u16>) {
    /// Groups processed per step, for spatial locality: a pixel's components are a whole row apart in memory.
    const GROUPS_PER_STEP: usize = 4;
    bright_mask.clear();
    bright_mask.push(0);
    dispatch!(simd => for first_group in (0..colours.group_count()).step_by(GROUPS_PER_STEP) {
        let groups: [usize; GROUPS_PER_STEP] = std::array::from_fn(|index| (first_group + index).min(colours.group_count() - 1));
        let mut splits = [ThresholdSplit::new(simd); GROUPS_PER_STEP];
        for index in 0..colours.value_count() {
            let values = colours.get_component(index);
            prefetch(values.get(first_group + 2 * GROUPS_PER_STEP..first_group + 3 * GROUPS_PER_STEP).unwrap_or_default());
            for (split, &group) in splits.iter_mut().zip(&groups) {
                split.add_value(values[group].load(simd), threshold);
            }
        }
        for (split, group) in splits.iter().zip(first_group..colours.group_count()) {
            bright_mask.push(split.is_bright(round_count, threshold).to_bitmask() as u16 & colours.get_lane_mask(group));
        }
    });
    bright_mask.push(0);
}

/// Per-pixel count of values above a threshold, with the nearest value on each side of it.
#[derive(Clone, Copy)]
struct ThresholdSplit<S: Simd> {
    above_count: f32x16<S>,
    min_above: f32x16<S>,
    max_below: f32x16<S>,
}

impl<S: Simd> ThresholdSplit<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        let infinity = f32x16::splat(simd, f32::INFINITY);
        ThresholdSplit { above_count: f32x16::splat(simd, 0.0), min_above: infinity, max_below: -infinity }
    }

    #[inline(always)]
    fn add_value(&mut self, value: f32x16<S>, threshold: f32) {
        let is_above = value.simd_gt(threshold);
        self.above_count = is_above.select(self.above_count + 1.0, self.above_count);
        self.min_above = is_above.select(self.min_above.min(value), self.min_above);
        self.max_below = value.simd_le(threshold).select(self.max_below.max(value), self.max_below);
    }

    #[inline(always)]
    fn is_bright(&self, round_count: usize, threshold: f32) -> mask32x16<S> {
        let (half, midpoint) = (round_count as f32 / 2.0, (self.min_above + self.max_below) * 0.5);
        self.above_count.simd_gt(half) | self.above_count.simd_eq(half) & midpoint.simd_gt(threshold)
    }
}

/// Dilates `bright_mask`, from a row at `row_distance`, into `selection_mask` with a disc of radius below 4.
pub fn dilate_bright_mask(bright_mask: &[u16], row_distance: usize, selection_mask: &mut [u16]) {
    let half_width = if row_distance < SELECTION_RADIUS { SELECTION_RADIUS } else { SELECTION_RADIUS - 1 };
    for (selection_mask, words) in selection_mask.iter_mut().zip(bright_mask.windows(3)) {
        let bits = u64::from(words[0]) | u64::from(words[1]) << LANES | u64::from(words[2]) << (2 * LANES);
        *selection_mask |=
            (0..=2 * half_width).fold(0, |dilated, shift| dilated | bits >> (LANES - half_width + shift)) as u16;
    }
}
