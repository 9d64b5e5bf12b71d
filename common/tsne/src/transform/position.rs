//! The position of a new row: a mode of the kernel density of its neighbours' positions, found by mean shift.
//!
//! It maximises Σ_j w_j / (1 + |y - y_j|² / h²), where w_j decreases with the rank of neighbour j. Unlike a mean, a mode
//! does not lie in the empty space between two clusters.

use spotsne_simd::{LANES, Simd, f32x16, prelude::*};

use crate::rows::RowMatrix;

pub(super) const NEIGHBOUR_COUNT: usize = 2 * LANES;
const MAX_DIMS: usize = 3;
/// Mean shift starts from the median position of this many neighbours, like openTSNE (Poličar et al. 2021).
const MEDIAN_COUNT: usize = 25;
/// w_j = 1 / (j + `RANK_OFFSET`), for j from 0.
const RANK_OFFSET: f32 = 4.0;
/// h² as a multiple of the squared radius that contains [`NEIGHBOUR_COUNT`] rows of the embedding.
const RELATIVE_BANDWIDTH: f32 = 2.0;
const ITERATION_COUNT: usize = 5;

/// `nearest` is not empty, and has each neighbour's squared distance and index in `positions`, nearest first.
#[inline(always)]
pub(super) fn find_position<S: Simd>(
    simd: S,
    nearest: &[(f32, usize)],
    positions: &RowMatrix,
    squared_radius: f32,
) -> [f32; MAX_DIMS] {
    let (mut weights, mut coordinates) = ([0.0; NEIGHBOUR_COUNT], [[0.0; NEIGHBOUR_COUNT]; MAX_DIMS]);
    for (rank, &(_, index)) in nearest.iter().enumerate() {
        weights[rank] = 1.0 / (rank as f32 + RANK_OFFSET);
        coordinates.iter_mut().zip(positions.row(index)).for_each(|(axis, &value)| axis[rank] = value);
    }
    let (coordinates, mut position) = (&coordinates[..positions.width], [0.0; MAX_DIMS]);
    for (value, mut axis) in position.iter_mut().zip(coordinates.iter().copied()) {
        let count = nearest.len().min(MEDIAN_COUNT);
        *value = *axis[..count].select_nth_unstable_by(count / 2, f32::total_cmp).1;
    }

    let inverse_bandwidth = 1.0 / (RELATIVE_BANDWIDTH * squared_radius);
    for _ in 0..ITERATION_COUNT {
        let zero = f32x16::splat(simd, 0.0);
        let (mut totals, mut shifts) = (zero, [zero; MAX_DIMS]);
        for (vector, weights) in weights.as_chunks::<LANES>().0.iter().enumerate() {
            let (mut offsets, mut squared_distances) = ([zero; MAX_DIMS], zero);
            for ((offset, axis), value) in offsets.iter_mut().zip(coordinates).zip(position) {
                *offset = f32x16::load_array_ref(simd, &axis.as_chunks().0[vector]) - value;
                squared_distances += *offset * *offset;
            }
            let inverse_kernels = squared_distances * inverse_bandwidth + 1.0;
            let weights = f32x16::load_array_ref(simd, weights) / (inverse_kernels * inverse_kernels);
            totals += weights;
            for (shift, offset) in shifts.iter_mut().zip(offsets) {
                *shift += weights * offset;
            }
        }
        let total = totals.reduce_sum().max(f32::MIN_POSITIVE);
        for (value, shift) in position.iter_mut().zip(shifts) {
            *value += shift.reduce_sum() / total;
        }
    }
    position
}
