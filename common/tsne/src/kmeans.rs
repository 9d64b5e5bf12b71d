//! k-means clustering. Centroids are ordered so that those adjacent in the list are close in space.

use rayon::prelude::*;
use spotsne_simd::dispatch;
use spotsne_simd::random::Random;

use crate::rows::{Groups, PackedTargets, RowMatrix, dot, find_nearest, mean};

const ITERATION_COUNT: usize = 5;

/// Returns at most `count` centroids of `rows`, by Lloyd's algorithm.
pub fn fit_centroids(rows: &RowMatrix, count: usize, mut random: Random) -> RowMatrix {
    let count = count.clamp(1, rows.len());
    let stride = rows.len() / count;
    let mut centroids = rows.select_rows((0..count).map(|group| group * stride + random.below(stride as u64) as usize));
    for _ in 0..ITERATION_COUNT {
        let groups = assign_rows(rows, &centroids);
        let non_empty = groups.iter().filter(|group| !group.is_empty());
        let means = non_empty.flat_map(|group| mean(group.iter().map(|&row| rows.row(row as usize)), rows.width));
        centroids = RowMatrix::new(means.collect(), rows.width);
    }
    let mut order: Vec<usize> = (0..centroids.len()).collect();
    sort_by_bisection(&centroids, &mut order);
    centroids.select_rows(order)
}

/// Groups the indices of `rows` by their nearest centroid.
pub fn assign_rows(rows: &RowMatrix, centroids: &RowMatrix) -> Groups<u32> {
    let targets = PackedTargets::new(&centroids.values, centroids.width);
    let mut labels: Vec<u32> = (0..rows.len() as u32).collect();
    labels.par_chunks_mut(8192).for_each(|labels| {
        let (row_indices, first) = (labels.to_vec(), labels[0] as usize);
        dispatch!(simd => targets.compute_distances(simd, rows, &row_indices, #[inline(always)] |row, distances| {
            labels[row - first] = find_nearest(simd, distances.reduced) as u32;
        }));
    });
    Groups::new(centroids.len(), labels.iter().map(|&label| label as usize).zip(0..))
}

/// Sorts `order`, a list of centroid indices, by recursive bisection with 2-means.
fn sort_by_bisection(centroids: &RowMatrix, order: &mut [usize]) {
    if order.len() < 3 {
        return;
    }
    let compute_mean = |part: &[usize]| mean(part.iter().map(|&index| centroids.row(index)), centroids.width);
    let subtract = |to: &[f32], from: &[f32]| to.iter().zip(from).map(|(a, b)| a - b).collect::<Vec<_>>();
    let overall_mean = compute_mean(order);
    let offsets = order.iter().map(|&index| subtract(centroids.row(index), &overall_mean));
    let mut direction = offsets.max_by(|a, b| dot(a, a).total_cmp(&dot(b, b))).unwrap_or_default();
    let mut threshold = dot(&overall_mean, &direction);
    let mut split_index = 0;
    for _ in 0..ITERATION_COUNT {
        let projection = |index: usize| dot(centroids.row(index), &direction);
        let mut projections: Vec<_> = order.iter().map(|&index| (projection(index), index)).collect();
        projections.sort_by(|a, b| a.0.total_cmp(&b.0));
        order.iter_mut().zip(&projections).for_each(|(slot, &(_, index))| *slot = index);
        // A minimum size of the smaller part bounds the recursion depth.
        let min_part_size = order.len().div_ceil(32);
        split_index = projections
            .partition_point(|&(projection, _)| projection < threshold)
            .clamp(min_part_size, order.len() - min_part_size);
        let (low, high) = (compute_mean(&order[..split_index]), compute_mean(&order[split_index..]));
        direction = subtract(&high, &low);
        threshold = (dot(&low, &direction) + dot(&high, &direction)) / 2.0;
    }
    let (low, high) = order.split_at_mut(split_index);
    sort_by_bisection(centroids, low);
    sort_by_bisection(centroids, high);
}
