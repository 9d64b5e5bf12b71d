//! Structure-of-arrays pixel layout, with one pixel per SIMD lane, and operations on it.

use spotsne_simd::matmul::Lanes;
use spotsne_simd::{LANES, compute_powers, f32x16, prelude::*};

/// Vectors per call of [`compute_powers`], for instruction-level parallelism.
pub const POWER_BATCH: usize = 4;

/// A [`LANES`] x [`LANES`] matrix held in SIMD registers.
pub type LaneMatrix<S> = [f32x16<S>; LANES];

/// A row of pixels in component-major order, in groups of [`LANES`] pixels. Each pixel has the same number of values.
#[derive(Clone, Debug, Default)]
pub struct PixelRow {
    lanes: Vec<Lanes>,
    stride: usize,
    pixel_count: usize,
}

impl PixelRow {
    /// Sets the dimensions, leaving the contents unspecified.
    pub fn resize(&mut self, pixel_count: usize, value_count: usize) {
        // An odd stride avoids cache set conflicts between a pixel's components.
        self.stride = pixel_count.div_ceil(LANES) | 1;
        self.pixel_count = pixel_count;
        self.lanes.resize(self.stride * value_count, Lanes::default());
    }

    /// Transposes the pixel-major array `pixels`, with `value_count` values per pixel, into this row.
    pub fn load_pixels(&mut self, pixels: &[f32], value_count: usize) {
        self.resize(pixels.len() / value_count, value_count);
        // Full-width vector loads read past the end of a pixel, so the last group needs padding.
        let padded_length = (LANES - 1) * value_count + value_count.next_multiple_of(LANES);
        let (group_count, stride, lanes, mut padded) =
            (self.group_count(), self.stride, &mut self.lanes[..], Vec::new());
        spotsne_simd::dispatch!(simd => for group in 0..group_count {
            let mut remaining = &pixels[group * LANES * value_count..];
            if remaining.len() < padded_length {
                padded.clear();
                padded.extend(remaining);
                padded.resize(padded_length, 0.0);
                remaining = &padded;
            }
            for first_component in (0..value_count).step_by(LANES) {
                let mut matrix = [f32x16::splat(simd, 0.0); LANES];
                for lane in 0..LANES {
                    matrix[lane] = f32x16::from_slice(simd, &remaining[lane * value_count + first_component..][..LANES]);
                }
                for (index, value) in transpose_lanes(matrix).iter().enumerate() {
                    if let Some(lanes) = lanes.get_mut((first_component + index) * stride + group) {
                        value.store_array(&mut lanes.0);
                    }
                }
            }
        });
    }

    /// Sets component `index` of every pixel to `values` times `scale`.
    pub(crate) fn set_component(&mut self, index: usize, values: &[f32], scale: f32) {
        let row: &mut [f32] = bytemuck::cast_slice_mut(self.get_component_mut(index));
        row.iter_mut().zip(values).for_each(|(lane, value)| *lane = value * scale);
    }

    /// Appends the pixels to `out` in pixel-major order, multiplied by `scale`.
    pub fn append_pixels(&self, scale: f32, out: &mut Vec<f32>) {
        let (value_count, start) = (self.value_count(), out.len());
        out.resize(start + self.pixel_count * value_count, 0.0);
        for index in 0..value_count {
            let row: &[f32] = bytemuck::cast_slice(self.get_component(index));
            out[start..].chunks_exact_mut(value_count).zip(row).for_each(|(pixel, value)| pixel[index] = value * scale);
        }
    }

    pub fn pixel_count(&self) -> usize {
        self.pixel_count
    }

    pub fn value_count(&self) -> usize {
        self.lanes.len() / self.stride
    }

    pub fn group_count(&self) -> usize {
        self.pixel_count.div_ceil(LANES)
    }

    /// Returns a bit mask of the lanes in `group` that contain a pixel.
    #[inline(always)]
    pub fn get_lane_mask(&self, group: usize) -> u16 {
        u16::MAX >> (LANES - (self.pixel_count - group * LANES).min(LANES))
    }

    /// Returns component `index` of every group.
    #[inline(always)]
    pub fn get_component(&self, index: usize) -> &[Lanes] {
        &self.lanes[index * self.stride..][..self.group_count()]
    }

    #[inline(always)]
    pub fn get_component_mut(&mut self, index: usize) -> &mut [Lanes] {
        let group_count = self.group_count();
        &mut self.lanes[index * self.stride..][..group_count]
    }

    /// Iterates over the components of `group`.
    #[inline(always)]
    pub fn iter_group(&self, group: usize) -> impl Iterator<Item = &Lanes> {
        self.lanes[group..].iter().step_by(self.stride)
    }

    #[inline(always)]
    pub fn get_value(&self, x: usize, index: usize) -> f32 {
        self.lanes[index * self.stride + x / LANES].0[x % LANES]
    }

    /// Iterates over the components of pixel `x`.
    #[inline(always)]
    pub fn iter_pixel(&self, x: usize) -> impl Iterator<Item = f32> {
        self.iter_group(x / LANES).map(move |lanes| lanes.0[x % LANES])
    }
}

/// Transposes a 16 x 16 matrix with four perfect shuffles.
#[inline(always)]
pub fn transpose_lanes<S: Simd>(matrix: LaneMatrix<S>) -> LaneMatrix<S> {
    shuffle_lanes(shuffle_lanes(shuffle_lanes(shuffle_lanes(matrix))))
}

/// Applies one perfect shuffle to the 256 elements.
#[inline(always)]
fn shuffle_lanes<S: Simd>(rows: LaneMatrix<S>) -> LaneMatrix<S> {
    let mut shuffled = rows;
    for index in 0..LANES / 2 {
        (shuffled[2 * index], shuffled[2 * index + 1]) = rows[index].interleave(rows[index + LANES / 2]);
    }
    shuffled
}

/// Returns the horizontal sum of vector i in lane i, by pairwise summation.
#[inline(always)]
pub fn sum_each_vector<S: Simd>(mut matrix: LaneMatrix<S>) -> f32x16<S> {
    for pair_count in [8, 4, 2, 1] {
        for index in 0..pair_count {
            let (even, odd) = matrix[2 * index].deinterleave(matrix[2 * index + 1]);
            matrix[index] = even + odd;
        }
    }
    matrix[0]
}

/// Raises `values` to `exponent` in place. Their length must be a multiple of [`POWER_BATCH`].
#[inline(always)]
pub fn apply_power<S: Simd>(simd: S, values: &mut [Lanes], exponent: f32) {
    for values in values.as_chunks_mut::<POWER_BATCH>().0 {
        let mut bases = [f32x16::splat(simd, 0.0); POWER_BATCH];
        for index in 0..POWER_BATCH {
            bases[index] = values[index].load(simd);
        }
        for (value, power) in values.iter_mut().zip(compute_powers(bases, exponent)) {
            power.store_array(&mut value.0);
        }
    }
}

/// Iterates over the indices of the set bits in ascending order.
#[inline(always)]
pub fn iter_set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        position
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pixel_values_round_trip_through_lane_layout() {
        for (pixel_count, value_count) in [(1, 1), (16, 16), (37, 49), (33, 6), (50, 40)] {
            let source: Vec<f32> = (0..pixel_count * value_count).map(|index| index as f32).collect();
            let mut row = PixelRow::default();
            row.load_pixels(&source, value_count);
            assert_eq!((0..pixel_count).flat_map(|x| row.iter_pixel(x)).collect::<Vec<_>>(), source);
        }
    }
}
