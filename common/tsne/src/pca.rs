//! Principal component analysis (PCA) by orthogonal (subspace) iteration.

use rayon::prelude::*;
use spotsne_simd::matmul::{STRIPE, product};
use spotsne_simd::random::Random;

use crate::rows::RowMatrix;

/// Returns the `count` principal axes of the centred `rows`, one in each row. An axis beyond the rank of `rows` may be
/// zero.
pub(crate) fn compute_principal_axes(rows: &RowMatrix, count: usize, iteration_count: usize) -> RowMatrix {
    let columns = rows.transpose();
    let mut random = Random::new(0, 0);
    let mut axes = RowMatrix::new((0..count * rows.width).map(|_| random.normal() as f32).collect(), rows.width);
    for _ in 0..iteration_count {
        let scores = project_rows(rows, &axes).transpose();
        axes = orthonormalise(&project_rows(&columns, &scores).transpose());
    }
    axes
}

/// Returns `rows` · `axes`ᵀ.
pub(crate) fn project_rows(rows: &RowMatrix, axes: &RowMatrix) -> RowMatrix {
    const CHUNK_ROW_COUNT: usize = 16 * STRIPE;
    let panels = axes.pack_panels();
    let mut scores = vec![0.0; rows.len() * axes.len()];
    let chunks =
        rows.values.par_chunks(CHUNK_ROW_COUNT * rows.width).zip(scores.par_chunks_mut(CHUNK_ROW_COUNT * axes.len()));
    chunks.for_each(|(chunk, scores)| product(chunk, &panels, scores));
    RowMatrix::new(scores, axes.len())
}

/// The modified Gram-Schmidt process, in f64.
pub fn orthonormalise(axes: &RowMatrix) -> RowMatrix {
    let dot = |left: &[f64], right: &[f64]| left.iter().zip(right).map(|(a, b)| a * b).sum::<f64>();
    let mut basis: Vec<f64> = Vec::with_capacity(axes.values.len());
    for axis in axes.iter() {
        let mut axis: Vec<f64> = axis.iter().map(|&value| f64::from(value)).collect();
        let length_before = dot(&axis, &axis).sqrt();
        for earlier in basis.chunks_exact(axes.width) {
            let coefficient = dot(&axis, earlier);
            axis.iter_mut().zip(earlier).for_each(|(value, earlier)| *value -= coefficient * earlier);
        }
        let length = dot(&axis, &axis).sqrt();
        let scale = if length > 1e-11 * length_before { 1.0 / length } else { 0.0 };
        basis.extend(axis.iter().map(|value| value * scale));
    }
    RowMatrix::new(basis.iter().map(|&value| value as f32).collect(), axes.width)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn principal_axes_are_ordered_by_variance_when_ill_conditioned() {
        let deviations = [(7, 1000.0), (2, 9.0), (30, 4.0)];
        let mut random = Random::new(1, 1);
        let mut values: Vec<f32> = (0..2000 * 40).map(|_| random.normal() as f32).collect();
        for row in values.chunks_mut(40) {
            deviations.iter().for_each(|&(column, deviation)| row[column] *= deviation);
        }
        let axes = compute_principal_axes(&RowMatrix::new(values, 40), 3, 8);
        for (axis, (column, _)) in axes.iter().zip(deviations) {
            assert!(axis[column].abs() > 0.99, "{axis:?}");
        }
    }
}
