//! Refines the tiles' origins from the spots in their overlaps (Preibisch, Saalfeld and Tomancak, 2009).

use serde::{Deserialize, Serialize};

use crate::alignment::OffsetHistogram;
use crate::compute_median;
use crate::point_grid::PointGrid;
use crate::transform::add_vectors;

/// The largest error of the offset between two tiles that can be corrected, in pixels.
pub const SEARCH_RADIUS: f32 = 80.0;
const MAX_VOTER_COUNT: usize = 400;

/// The measured correction of the offset between two tiles.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Overlap {
    pub tiles: [usize; 2],
    /// The correction of the second tile's origin minus that of the first's.
    pub correction: [f64; 3],
    pub match_count: u32,
}

/// Tests whether `position`, in a tile of `size`, could also be in the tile whose origin is `offset` from its own.
pub fn is_near_overlap(position: [f32; 3], offset: [f64; 3], size: [usize; 2]) -> bool {
    (0..2).all(|axis| {
        (-SEARCH_RADIUS..size[axis] as f32 + SEARCH_RADIUS).contains(&(position[axis] - offset[axis] as f32))
    })
}

/// Returns the correction of `offset`, the second tile's origin minus the first's, and the number of spots that agree.
///
/// `spots` are each tile's, in descending order of contrast. A correction below `tolerance` pixels becomes zero.
pub fn measure_overlap(
    spots: [&[[f32; 3]]; 2],
    offset: [f64; 3],
    size: [usize; 2],
    tolerance: f32,
) -> Option<([f64; 3], u32)> {
    let grid = PointGrid::new(spots[0].iter().map(|&[y, x, _]| [y, x]));
    let near_spots = spots[1].iter().filter(|&&spot| is_near_overlap(spot, offset.map(|length| -length), size));
    let moved: Vec<[f32; 3]> = near_spots.map(|spot| [0, 1, 2].map(|axis| spot[axis] + offset[axis] as f32)).collect();
    let mut histogram = OffsetHistogram::new(SEARCH_RADIUS);
    for &[y, x, _] in moved.iter().take(MAX_VOTER_COUNT) {
        grid.visit_square([y, x], SEARCH_RADIUS, |_, offset| histogram.add_offset(offset));
    }
    let (mut estimate, mut differences) = (histogram.find_peak()?.offset, Vec::new());
    let mut correction = [0.0; 3];
    for radius in [2.5, 1.5] {
        differences.clear();
        for &[y, x, z] in &moved {
            let nearest = grid.find_nearest(add_vectors([y, x], estimate), radius, |_| true);
            differences
                .extend(nearest.map(|index| [spots[0][index][0] - y, spots[0][index][1] - x, spots[0][index][2] - z]));
        }
        for (axis, correction) in correction.iter_mut().enumerate() {
            *correction = compute_median(differences.iter().map(|difference| difference[axis]))?;
        }
        estimate = [correction[0], correction[1]];
    }
    // The standard error of a median is about 1.9 median absolute deviations over the root of the count.
    let remove_noise = |axis: usize| {
        let deviation =
            compute_median(differences.iter().map(|difference| (difference[axis] - correction[axis]).abs()));
        let error = 1.9 * deviation.unwrap_or(0.0) / (differences.len() as f32).sqrt();
        if correction[axis].abs() < tolerance.max(3.0 * error) { 0.0 } else { correction[axis].into() }
    };
    Some(([0, 1, 2].map(remove_noise), differences.len() as u32))
}

/// Returns the correction of each origin that best fits `overlaps`, by iteratively reweighted least squares.
///
/// Tile 0 is fixed. A group of tiles that no overlap connects to it keeps its mean origin.
pub fn solve_corrections(tile_count: usize, overlaps: &[Overlap]) -> Vec<[f64; 3]> {
    /// The residual, in pixels, at which an overlap has half its weight in each iteration.
    const SCALES: [f64; 5] = [f64::INFINITY, 8.0, 2.0, 1.0, 1.0];
    let mut corrections = vec![[0.0; 3]; tile_count];
    for scale in SCALES {
        let compute_weight = |&Overlap { tiles: [first, second], correction, match_count }: &Overlap| {
            let residuals =
                (0..3).map(|axis| (corrections[second][axis] - corrections[first][axis] - correction[axis]) / scale);
            f64::from(match_count.min(100)) / (1.0 + residuals.map(|residual| residual * residual).sum::<f64>())
        };
        let weights: Vec<f64> = overlaps.iter().map(compute_weight).collect();
        for axis in 0..3 {
            let solution = solve_axis(tile_count, overlaps, &weights, axis);
            corrections.iter_mut().zip(solution).for_each(|(correction, value)| correction[axis] = value);
        }
    }
    corrections
}

/// Solves the graph Laplacian's system by conjugate gradients. Starting from zero gives the minimum-norm solution,
/// which leaves the mean of each free group unchanged.
fn solve_axis(tile_count: usize, overlaps: &[Overlap], weights: &[f64], axis: usize) -> Vec<f64> {
    let sum_forces = |get_difference: &dyn Fn(&Overlap) -> f64| {
        let mut forces = vec![0.0; tile_count];
        for (overlap, weight) in overlaps.iter().zip(weights) {
            forces[overlap.tiles[0]] -= weight * get_difference(overlap);
            forces[overlap.tiles[1]] += weight * get_difference(overlap);
        }
        forces[0] = 0.0;
        forces
    };
    let dot = |left: &[f64], right: &[f64]| left.iter().zip(right).map(|(left, right)| left * right).sum::<f64>();
    let (mut solution, mut residual) = (vec![0.0; tile_count], sum_forces(&|overlap| overlap.correction[axis]));
    let (mut direction, mut norm) = (residual.clone(), dot(&residual, &residual));
    for _ in 0..4 * tile_count {
        if norm < 1e-10 {
            break;
        }
        let product = sum_forces(&|overlap| direction[overlap.tiles[1]] - direction[overlap.tiles[0]]);
        let step = norm / dot(&direction, &product);
        solution.iter_mut().zip(&direction).for_each(|(value, direction)| *value += step * direction);
        residual.iter_mut().zip(product).for_each(|(value, product)| *value -= step * product);
        let previous_norm = std::mem::replace(&mut norm, dot(&residual, &residual));
        direction
            .iter_mut()
            .zip(&residual)
            .for_each(|(value, residual)| *value = residual + *value * norm / previous_norm);
    }
    solution
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn solution_ignores_false_overlap_and_centres_unconnected_group() {
        let expected = [
            [0.0, 0.0, 0.0],
            [5.0, -3.0, 1.0],
            [-20.0, 8.0, 0.0],
            [1.0, 30.0, -1.0],
            [2.0, 0.0, 0.0],
            [-2.0, 0.0, 0.0],
            [0.0; 3],
        ];
        let create_overlap = |tiles: [usize; 2]| Overlap {
            tiles,
            correction: [0, 1, 2].map(|axis| expected[tiles[1]][axis] - expected[tiles[0]][axis]),
            match_count: 100,
        };
        let mut overlaps = [[0, 1], [0, 2], [1, 3], [2, 3], [1, 2], [4, 5]].map(create_overlap).to_vec();
        overlaps.push(Overlap { tiles: [0, 3], correction: [40.0, -40.0, 0.0], match_count: 8 });
        let corrections = solve_corrections(expected.len(), &overlaps);
        for (actual, expected) in corrections.as_flattened().iter().zip(expected.as_flattened()) {
            assert!((actual - expected).abs() < 0.01, "{corrections:?}");
        }
    }
}
