//! Deterministic matrix product (GEMM): each entry is one sequential chain of fused multiply-adds, whatever the tiling.

use fearless_simd::{f32x16, prelude::*};

use crate::LANES;

/// One value per lane, aligned to a cache line so that a load never spans two.
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Lanes(pub [f32; LANES]);

impl Lanes {
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> f32x16<S> {
        f32x16::load_array_ref(simd, &self.0)
    }
}

/// A matrix packed for the micro-kernel in panels of [`LANES`] rows, one row per lane. The last panel is zero-padded.
#[derive(Clone, Debug, Default)]
pub struct Panels {
    values: Vec<Lanes>,
    rows: usize,
    depth: usize,
}

impl Panels {
    /// Packs `rows`, each of length `depth`.
    pub fn pack<'a>(rows: impl ExactSizeIterator<Item = &'a [f32]>, depth: usize) -> Panels {
        let row_count = rows.len();
        let mut values = vec![Lanes::default(); row_count.div_ceil(LANES) * depth];
        for (index, row) in rows.enumerate() {
            for (lanes, &value) in values[index / LANES * depth..][..depth].iter_mut().zip(row) {
                lanes.0[index % LANES] = value;
            }
        }
        Panels { values, rows: row_count, depth }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn panels(&self) -> usize {
        self.rows.div_ceil(LANES)
    }

    #[inline(always)]
    pub fn panel(&self, index: usize) -> &[Lanes] {
        &self.values[index * self.depth..][..self.depth]
    }
}

/// The GEMM micro-kernel: adds to `sums[r][p]` the dot products of `rows[r]` with the rows of `panels[p]`.
#[inline(always)]
pub fn multiply_tile<S: Simd, const ROWS: usize, const PANELS: usize>(
    simd: S,
    mut rows: [&[f32]; ROWS],
    mut panels: [&[Lanes]; PANELS],
    mut sums: [[f32x16<S>; PANELS]; ROWS],
) -> [[f32x16<S>; PANELS]; ROWS] {
    // Slicing to equal lengths lets the compiler elide the bounds checks below.
    let depth = panels[0].len();
    for row in &mut rows {
        *row = &row[..depth];
    }
    for panel in &mut panels {
        *panel = &panel[..depth];
    }
    for step in 0..depth {
        for row in 0..ROWS {
            let value = f32x16::splat(simd, rows[row][step]);
            for panel in 0..PANELS {
                sums[row][panel] = panels[panel][step].load(simd).mul_add_precise(value, sums[row][panel]);
            }
        }
    }
    sums
}

/// Computes `out` = `left` · `right`ᵀ, with `left` and `out` in row-major order.
pub fn product(left: &[f32], right: &Panels, out: &mut [f32]) {
    crate::dispatch!(simd => strided_product(simd, left, right, out, right.rows));
}

/// Number of rows of `left` per tile of [`strided_product`].
pub const STRIPE: usize = 6;

/// Computes [`product`] inside a kernel, with a row stride of `stride` in `out`.
#[inline(always)]
pub fn strided_product<S: Simd>(simd: S, left: &[f32], right: &Panels, out: &mut [f32], stride: usize) {
    if right.rows == 0 || right.depth == 0 {
        return out.fill(0.0);
    }
    for (left, out) in left.chunks(STRIPE * right.depth).zip(out.chunks_mut(STRIPE * stride)) {
        let last_row = left.len() / right.depth - 1;
        let rows: [&[f32]; STRIPE] = std::array::from_fn(|row| &left[row.min(last_row) * right.depth..]);
        let mut panel = 0;
        // Only AVX-512 has enough registers for the accumulators of several panels.
        if S::f32s::LEN == LANES {
            panel = write_tiles::<S, 4>(simd, rows, right, panel, out, stride);
            panel = write_tiles::<S, 2>(simd, rows, right, panel, out, stride);
        }
        write_tiles::<S, 1>(simd, rows, right, panel, out, stride);
    }
}

/// Writes tiles of `PANELS` panels starting at `first_panel`, and returns the index of the first unprocessed panel.
#[inline(always)]
fn write_tiles<S: Simd, const PANELS: usize>(
    simd: S,
    rows: [&[f32]; STRIPE],
    right: &Panels,
    mut first_panel: usize,
    out: &mut [f32],
    stride: usize,
) -> usize {
    while first_panel + PANELS <= right.panels() {
        let panels: [&[Lanes]; PANELS] = std::array::from_fn(|panel| right.panel(first_panel + panel));
        let sums = multiply_tile(simd, rows, panels, [[f32x16::splat(simd, 0.0); PANELS]; STRIPE]);
        let (start, end) = (first_panel * LANES, (first_panel + PANELS) * LANES);
        if end <= stride && out.len() == STRIPE * stride {
            store_tile(&sums, &mut out[start..], stride);
        } else {
            let mut edge_tile = [[[0.0; LANES]; PANELS]; STRIPE];
            store_tile(&sums, edge_tile.as_flattened_mut().as_flattened_mut(), PANELS * LANES);
            for (out, edge_tile) in out.chunks_mut(stride).zip(&edge_tile) {
                out[start..end.min(stride)].copy_from_slice(&edge_tile.as_flattened()[..end.min(stride) - start]);
            }
        }
        first_panel += PANELS;
    }
    first_panel
}

#[inline(always)]
fn store_tile<S: Simd, const PANELS: usize>(sums: &[[f32x16<S>; PANELS]; STRIPE], out: &mut [f32], stride: usize) {
    for (row, sums) in sums.iter().enumerate() {
        let out = &mut out[row * stride..][..PANELS * LANES];
        for (panel, sum) in sums.iter().enumerate() {
            sum.store_slice(&mut out[panel * LANES..][..LANES]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Level, dispatch, random::Random};

    #[test]
    fn product_is_bit_identical_to_scalar_fma_loop_at_every_level() {
        let mut random = Random::new(1, 0);
        for (height, width, depth) in [(1, 1, 1), (7, 16, 3), (13, 37, 50), (8, 125, 9)] {
            let mut draw = |rows: usize| (0..rows * depth).map(|_| random.normal() as f32).collect::<Vec<_>>();
            let (left, right) = (draw(height), draw(width));
            let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).fold(0.0, |sum, (a, b)| a.mul_add(*b, sum));
            let expected: Vec<f32> =
                left.chunks(depth).flat_map(|a| right.chunks(depth).map(move |b| dot(a, b))).collect();
            let panels = Panels::pack(right.chunks(depth), depth);
            for level in Level::available() {
                let mut out = vec![f32::NAN; height * width];
                dispatch!(level, simd => strided_product(simd, &left, &panels, &mut out, width));
                assert_eq!(out, expected);
            }
        }
    }
}
