//! Attractive term of the t-SNE gradient: Σ_j N p_ij w_ij (y_i - y_j), with w_ij = 1 / (1 + |y_i - y_j|²).

use spotsne_simd::{LANES, Simd, dispatch, f32x16, ln, prefetch, prelude::*};

use crate::graph::{Slice, SliceColumn};

/// The slice columns whose target positions are gathered before any is used, so that their cache misses overlap.
const GATHER_BATCH_SIZE: usize = 16;
/// The software prefetch distance, in slice columns. The gathers starve the hardware prefetcher.
const PREFETCH_DISTANCE: usize = 24;

/// Sets `forces` to the attractive term of one window's rows, whose positions are `window_positions`.
///
/// With `evaluate_kld`, returns the window's Σ N p_ij ln(1 + |y_i - y_j|²).
pub(crate) fn compute_attraction<const D: usize>(
    slices: &[Slice],
    columns: &[SliceColumn],
    positions: &[[f32; D]],
    window_positions: &[[f32; D]],
    forces: &mut [[f32; D]],
    evaluate_kld: bool,
) -> f64 {
    dispatch!(simd => {
        let mut gathered = [[[0.0; D]; LANES]; GATHER_BATCH_SIZE];
        let mut attraction_loss = 0.0;
        for slice in slices {
            let mut upcoming = columns.get(slice.first_column as usize + PREFETCH_DISTANCE..).unwrap_or_default().iter();
            let columns = &columns[slice.first_column as usize..][..slice.column_count as usize];
            let row_positions = deinterleave_axes(simd, &slice.rows.map(|row| window_positions[usize::from(row)]));
            let mut sums = AttractionSums { force: [f32x16::splat(simd, 0.0); D], attraction_loss: f32x16::splat(simd, 0.0) };
            for batch in columns.chunks(GATHER_BATCH_SIZE) {
                for (column, gathered) in batch.iter().zip(&mut gathered) {
                    upcoming.next().into_iter().for_each(prefetch);
                    for (position, &target) in gathered.iter_mut().zip(&column.targets) {
                        *position = positions[target as usize];
                    }
                }
                for (column, gathered) in batch.iter().zip(&gathered) {
                    sums.add(row_positions, deinterleave_axes(simd, gathered), column.decode_weights(simd), evaluate_kld);
                }
            }
            let force = sums.force.map(|axis| axis.to_array());
            for (lane, &row) in slice.rows.iter().enumerate() {
                forces[usize::from(row)] = std::array::from_fn(|axis| force[axis][lane]);
            }
            attraction_loss += f64::from(sums.attraction_loss.reduce_sum());
        }
        attraction_loss
    })
}

struct AttractionSums<S: Simd, const D: usize> {
    force: [f32x16<S>; D],
    attraction_loss: f32x16<S>,
}

impl<S: Simd, const D: usize> AttractionSums<S, D> {
    #[inline(always)]
    fn add(
        &mut self,
        mut differences: [f32x16<S>; D],
        target_positions: [f32x16<S>; D],
        weights: f32x16<S>,
        evaluate_kld: bool,
    ) {
        let mut inverse_kernel = f32x16::splat(weights.simd, 1.0);
        for (difference, target_positions) in differences.iter_mut().zip(target_positions) {
            *difference -= target_positions;
            inverse_kernel = difference.mul_add_precise(*difference, inverse_kernel);
        }
        let coefficient = weights / inverse_kernel;
        for (force, difference) in self.force.iter_mut().zip(differences) {
            *force = coefficient.mul_add_precise(difference, *force);
        }
        if evaluate_kld {
            self.attraction_loss = weights.mul_add_precise(ln(inverse_kernel), self.attraction_loss);
        }
    }
}

#[inline(always)]
fn deinterleave_axes<S: Simd, const D: usize>(simd: S, points: &[[f32; D]; LANES]) -> [f32x16<S>; D] {
    let mut axes = [f32x16::splat(simd, 0.0); D];
    if D == 2 {
        let (low, high) = points.as_flattened().split_at(LANES);
        (axes[0], axes[D - 1]) = f32x16::from_slice(simd, low).deinterleave(f32x16::from_slice(simd, high));
    } else {
        for (axis, values) in axes.iter_mut().enumerate() {
            *values = f32x16::from_fn(simd, |lane| points[lane][axis]);
        }
    }
    axes
}
