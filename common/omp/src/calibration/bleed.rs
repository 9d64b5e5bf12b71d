//! Estimates the bleed matrix by the original method: scaled k-means on the per-round channel vectors of bright spots.

use ndarray::{Array1, Array2, Array3, ArrayView2, ArrayViewMut2, Axis};
use spotsne_simd::{LANES, dispatch, f32x16, prelude::*, u32x16};

use super::BrightSpots;
use crate::lanes::PixelRow;
use crate::statistics;

const MAX_KMEANS_ITERATIONS: usize = 100;
/// Minimum number of vectors from which a dye's spectrum is estimated.
const MIN_CLUSTER_SIZE: usize = 10;
const UNASSIGNED: u32 = u32::MAX;

#[derive(Clone, Debug, PartialEq)]
pub struct BleedEstimate {
    /// Shape `[dye, channel]`.
    pub matrix: Array2<f32>,
    pub quality: BleedQuality,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BleedQuality {
    /// Each row of the matrix has its maximum on the diagonal.
    Separated,
    /// No cosine threshold put every row's maximum on the diagonal; the unthresholded estimate is used.
    Mixed,
    /// These dyes had too few vectors, and default to a diagonal row (no bleed-through).
    Defaulted(Vec<usize>),
}

/// Runs scaled k-means with increasing cosine thresholds until each row has its maximum on the diagonal.
///
/// `is_active` has one entry per channel; the row of an inactive channel's dye is zero.
pub fn estimate_bleed_matrix(spots: &BrightSpots, is_active: &[bool]) -> BleedEstimate {
    let active_dyes = || (0..is_active.len()).filter(|&dye| is_active[dye]);
    let is_empty = |matrix: &Array2<f32>, dye: usize| matrix.row(dye).iter().all(|&value| value == 0.0);
    let has_diagonal_maximum = |matrix: &Array2<f32>, dye: usize| {
        !is_empty(matrix, dye) && matrix.row(dye).iter().all(|&value| value <= matrix[(dye, dye)])
    };

    let select_complete = |vectors: &[f32]| -> Vec<f32> {
        vectors
            .chunks(is_active.len())
            .filter(|vector| vector.iter().all(|value| value.is_finite()))
            .flatten()
            .copied()
            .collect()
    };
    let isolated = select_complete(&spots.isolated);
    let all_vectors = (!spots.crowded.is_empty()).then(|| [&isolated[..], &select_complete(&spots.crowded)].concat());
    let mut fallback = Array2::zeros((is_active.len(), is_active.len()));
    for vectors in [Some(&isolated), all_vectors.as_ref()].into_iter().flatten() {
        let mut packed_vectors = PixelRow::default();
        packed_vectors.load_pixels(vectors, is_active.len());
        for tenths in 0..10 {
            let matrix = run_scaled_kmeans(vectors, &packed_vectors, is_active, tenths as f32 / 10.0);
            if active_dyes().all(|dye| has_diagonal_maximum(&matrix, dye)) {
                return BleedEstimate { matrix, quality: BleedQuality::Separated };
            }
            if tenths == 0 && active_dyes().any(|dye| is_empty(&fallback, dye)) {
                fallback = matrix;
            }
        }
    }

    let (defaulted, estimated): (Vec<_>, Vec<_>) = active_dyes().partition(|&dye| is_empty(&fallback, dye));
    let mut norms: Vec<f32> =
        estimated.iter().map(|&dye| statistics::compute_norm(fallback.row(dye).iter()) as f32).collect();
    let median_norm = if norms.is_empty() { 1.0 } else { statistics::compute_median(&mut norms) };
    defaulted.iter().for_each(|&dye| fallback[(dye, dye)] = median_norm);
    BleedEstimate {
        matrix: fallback,
        quality: if defaulted.is_empty() { BleedQuality::Mixed } else { BleedQuality::Defaulted(defaulted) },
    }
}

/// Scaled k-means initialised with the identity matrix, ignoring vectors whose best cosine is below `min_cosine`.
///
/// Row k of the result is √(λ / n) · u, where (λ, u) is the top eigenpair of Σ v vᵀ over the n vectors of cluster k.
fn run_scaled_kmeans(vectors: &[f32], packed_vectors: &PixelRow, is_active: &[bool], min_cosine: f32) -> Array2<f32> {
    let channel_count = is_active.len();
    let mut directions =
        Array2::from_diag(&is_active.iter().map(|&is_active| f32::from(is_active)).collect::<Array1<_>>());
    let mut norms = vec![0.0; channel_count];
    let mut dyes = vec![[UNASSIGNED; LANES]; packed_vectors.group_count()];
    let mut moments = Array3::<f64>::zeros((channel_count, channel_count, channel_count));
    let mut counts = vec![0; channel_count];
    for _ in 0..MAX_KMEANS_ITERATIONS {
        let changes = assign_clusters(packed_vectors, directions.view(), min_cosine, &mut dyes);
        if changes.is_empty() {
            break;
        }
        // Few assignments change after the first iterations, so the second moments are updated incrementally.
        for (index, previous_dye) in changes {
            for (dye, sign) in [(previous_dye, -1), (dyes.as_flattened()[index], 1)] {
                if dye != UNASSIGNED {
                    let vector = &vectors[index * channel_count..][..channel_count];
                    add_outer_product(moments.index_axis_mut(Axis(0), dye as usize), vector, sign as f64);
                    counts[dye as usize] += sign;
                }
            }
        }
        for (dye, moment) in moments.outer_iter().enumerate() {
            let has_estimate = is_active[dye] && counts[dye] >= MIN_CLUSTER_SIZE as i64;
            let (value, vector) =
                if has_estimate { compute_top_eigenpair(moment) } else { (0.0, Array1::zeros(channel_count)) };
            norms[dye] = (value / counts[dye].max(1) as f64).sqrt() as f32;
            directions.row_mut(dye).assign(&vector.mapv(|component| component as f32));
        }
    }
    Array2::from_shape_fn((channel_count, channel_count), |(dye, channel)| {
        let value = directions[(dye, channel)] * norms[dye];
        if value > 0.0 { value } else { 0.0 }
    })
}

/// Assigns each vector to the direction of maximum cosine. Returns the index and previous dye of each changed one.
fn assign_clusters(
    vectors: &PixelRow,
    directions: ArrayView2<f32>,
    min_cosine: f32,
    dyes: &mut [[u32; LANES]],
) -> Vec<(usize, u32)> {
    let mut changes = Vec::new();
    let components = directions.to_slice().expect("the array is contiguous and row-major");
    dispatch!(simd => for (group, dyes) in dyes.iter_mut().enumerate() {
        let mut best = f32x16::splat(simd, f32::NEG_INFINITY);
        let mut best_dye = u32x16::splat(simd, UNASSIGNED);
        for (dye, direction) in components.chunks(directions.ncols()).enumerate() {
            let mut dot_product = f32x16::splat(simd, 0.0);
            for (value, &component) in vectors.iter_group(group).zip(direction) {
                dot_product = value.load(simd).mul_add_precise(component, dot_product);
            }
            best_dye = dot_product.simd_gt(best).select(u32x16::splat(simd, dye as u32), best_dye);
            best = dot_product.simd_gt(best).select(dot_product, best);
        }
        let mut squared_norm = f32x16::splat(simd, 0.0);
        for value in vectors.iter_group(group) {
            squared_norm = value.load(simd).mul_add_precise(value.load(simd), squared_norm);
        }
        best_dye = best.simd_ge(squared_norm.sqrt() * min_cosine).select(best_dye, u32x16::splat(simd, UNASSIGNED));
        let changed_mask = best_dye.simd_ne(u32x16::load_array_ref(simd, dyes)).to_bitmask() & u64::from(vectors.get_lane_mask(group));
        changes.extend(crate::lanes::iter_set_bits(changed_mask).map(|lane| (group * LANES + lane, dyes[lane])));
        best_dye.store_array(dyes);
    });
    changes
}

fn add_outer_product(mut moment: ArrayViewMut2<f64>, vector: &[f32], sign: f64) {
    let rows = moment.as_slice_mut().expect("the array is contiguous and row-major").chunks_mut(vector.len());
    for (row, &left) in rows.zip(vector) {
        row.iter_mut().zip(vector).for_each(|(sum, &right)| *sum += sign * f64::from(left) * f64::from(right));
    }
}

/// Power iteration, started at the largest diagonal entry. The eigenvector is signed to have a positive sum.
fn compute_top_eigenpair(matrix: ArrayView2<f64>) -> (f64, Array1<f64>) {
    const MAX_ITERATIONS: usize = 1000;
    let start_index = (0..matrix.nrows()).max_by(|&a, &b| matrix[(a, a)].total_cmp(&matrix[(b, b)])).unwrap_or(0);
    let mut vector = Array1::from_shape_fn(matrix.nrows(), |index| f64::from(index == start_index));
    let mut value = 0.0;
    for _ in 0..MAX_ITERATIONS {
        let product = matrix.map_axis(Axis(1), |row| row.iter().zip(&vector).map(|(a, b)| a * b).sum::<f64>());
        value = product.iter().map(|component| component * component).sum::<f64>().sqrt();
        if value == 0.0 {
            return (0.0, product);
        }
        let previous = std::mem::replace(&mut vector, product / value);
        if previous.iter().zip(&vector).all(|(before, after)| (before - after).abs() < 1e-10) {
            break;
        }
    }
    if vector.sum() < 0.0 { (value, -vector) } else { (value, vector) }
}

#[cfg(test)]
mod tests {
    use ndarray::array;
    use spotsne_simd::random::Random;

    use super::*;

    fn generate_spots(dyes: &Array2<f32>) -> BrightSpots {
        let mut random = Random::new(5, 0);
        let rounds = (0..600).flat_map(|index| dyes.row(index % dyes.nrows()));
        BrightSpots {
            isolated: rounds.map(|value| value + 0.02 * random.normal() as f32).collect(),
            crowded: Vec::new(),
        }
    }

    #[test]
    fn estimate_recovers_synthetic_bleed_matrix() {
        let dyes = array![[0.9, 0.3, 0.0], [0.4, 0.7, 0.3], [0.0, 0.1, 0.5]];
        let bleed = estimate_bleed_matrix(&generate_spots(&dyes), &[true; 3]);
        assert_eq!(bleed.quality, BleedQuality::Separated);
        assert!((bleed.matrix - dyes).iter().all(|error| error.abs() < 0.01));
    }

    #[test]
    fn estimate_defaults_unobserved_dye_and_zeroes_inactive_dye() {
        let bleed = estimate_bleed_matrix(&generate_spots(&array![[0.8, 0.1, 0.0]]), &[true, true, false]);
        assert_eq!(bleed.quality, BleedQuality::Defaulted(vec![1]));
        assert!(
            bleed
                .matrix
                .iter()
                .zip([0.8, 0.1, 0.0, 0.0, 0.8, 0.0, 0.0, 0.0, 0.0])
                .all(|(actual, expected)| (actual - expected).abs() < 0.02)
        );
        assert_eq!(estimate_bleed_matrix(&BrightSpots::default(), &[true; 2]).matrix, Array2::<f32>::eye(2));
    }
}
