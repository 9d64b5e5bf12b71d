//! Fits a [`Warp`] as a penalised B-spline (Eilers and Marx, 1996), if cross-validation favours it over no warp.

use super::Correspondence;
use crate::Warp;
use crate::linear_algebra::solve_positive_definite;
use crate::statistics::{compute_cauchy_weights, compute_median, compute_squared_distance};

const MIN_CELL_SIZE: usize = 48;
const MAX_CELL_COUNT: usize = 8;
const MIN_CORRESPONDENCE_COUNT: usize = 40;
/// The candidate weights of the penalty on squared second differences, in descending order.
const STIFFNESSES: [f32; 4] = [30.0, 3.0, 0.3, 0.03];
/// The warp must reduce the median squared residual of held-out points by this factor, and be this large in pixels.
const MAX_RESIDUAL_RATIO: f32 = 0.85;
const MIN_RMS_DISPLACEMENT: f32 = 0.15;

/// Returns the best stiffness for `residuals`, or `None` if they do not call for a warp.
pub fn select_stiffness(residuals: &[Correspondence], size: [usize; 2]) -> Option<f32> {
    if residuals.len() < MIN_CORRESPONDENCE_COUNT {
        return None;
    }
    // Every third point is held out.
    let training: Vec<_> = residuals.chunks(3).flat_map(|triple| &triple[1..]).copied().collect();
    let measure_error = |predict: &dyn Fn([f32; 2]) -> [f32; 2]| {
        let errors =
            residuals.iter().step_by(3).map(|pair| compute_squared_distance(predict(pair.position), pair.displacement));
        compute_median(errors).expect("there are held-out points")
    };
    let (sums, rigid_error) = (WarpSums::new(&training, size), measure_error(&|_| [0.0; 2]));
    let (mut best, mut min_error) = (None, rigid_error);
    for stiffness in STIFFNESSES {
        let warp = sums.solve_warp(stiffness);
        let error = measure_error(&|position| warp.compute_displacement(position));
        // A more flexible warp cannot help if a stiffer one did not.
        if error > rigid_error {
            break;
        }
        if error < min_error && warp.compute_rms_displacement() > MIN_RMS_DISPLACEMENT {
            (best, min_error) = (Some(stiffness), error);
        }
    }
    best.filter(|_| min_error < MAX_RESIDUAL_RATIO * rigid_error)
}

/// Refits once with Cauchy weights.
pub fn fit_warp_robustly(residuals: &[Correspondence], size: [usize; 2], stiffness: f32) -> Warp {
    let warp = WarpSums::new(residuals, size).solve_warp(stiffness);
    let compute_error =
        |pair: &Correspondence| compute_squared_distance(warp.compute_displacement(pair.position), pair.displacement);
    let errors = Vec::from_iter(residuals.iter().map(compute_error));
    let reweighted = residuals.iter().zip(compute_cauchy_weights(&errors));
    let reweighted = reweighted.map(|(&pair, factor)| Correspondence { weight: pair.weight * factor, ..pair });
    WarpSums::new(&Vec::from_iter(reweighted), size).solve_warp(stiffness)
}

/// The normal equations of the control points, without the penalty.
struct WarpSums {
    grid: Warp,
    matrix: Vec<f64>,
    right_sides: [Vec<f64>; 2],
}

impl WarpSums {
    fn new(residuals: &[Correspondence], size: [usize; 2]) -> WarpSums {
        let grid_shape = size.map(|extent| (extent / MIN_CELL_SIZE).clamp(1, MAX_CELL_COUNT) + 3);
        let grid = Warp { size: size.map(|extent| extent as f32), grid_shape, displacements: Vec::new() };
        let count = grid_shape[0] * grid_shape[1];
        // The 16 x 16 products of each cell are summed densely, with the two right-hand sides as further rows.
        let mut cells = vec![[[0.0_f32; 16]; 18]; count];
        for &Correspondence { position: [y, x], displacement, weight } in residuals {
            let ((row, row_weights), (column, column_weights)) = (grid.compute_basis(0, y), grid.compute_basis(1, x));
            let basis: [f32; 16] = std::array::from_fn(|index| row_weights[index / 4] * column_weights[index % 4]);
            for (sums, factor) in cells[row * grid_shape[1] + column].iter_mut().zip(basis.iter().chain(&displacement))
            {
                sums.iter_mut().zip(basis).for_each(|(sum, value)| *sum += weight * factor * value);
            }
        }
        let (mut matrix, mut right_sides) = (vec![0.0; count * count], [vec![0.0; count], vec![0.0; count]]);
        for (cell, sums) in cells.iter().enumerate().filter(|(_, sums)| sums[5][5] > 0.0) {
            let indices: [usize; 16] = std::array::from_fn(|index| cell + index / 4 * grid_shape[1] + index % 4);
            for (term, &row) in indices.iter().enumerate() {
                (0..=term).for_each(|other| matrix[row * count + indices[other]] += f64::from(sums[term][other]));
                (0..2).for_each(|axis| right_sides[axis][row] += f64::from(sums[16 + axis][term]));
            }
        }
        WarpSums { grid, matrix, right_sides }
    }

    fn solve_warp(&self, stiffness: f32) -> Warp {
        /// Returns the warp to zero far from any landmark, where second differences alone would extrapolate linearly.
        const RIDGE: f64 = 0.02;
        let (mut matrix, [mut y, mut x]) = (self.matrix.clone(), self.right_sides.clone());
        let ([row_count, column_count], count) = (self.grid.grid_shape, y.len());
        let mut penalise = |terms: &[(usize, f64)], weight: f64| {
            for (index, &(row, factor)) in terms.iter().enumerate() {
                terms[..=index]
                    .iter()
                    .for_each(|&(column, other)| matrix[row * count + column] += weight * factor * other);
            }
        };
        for index in 0..count {
            let remaining = [row_count - index / column_count, column_count - index % column_count];
            penalise(&[(index, 1.0)], RIDGE);
            for (stride, _) in [column_count, 1].into_iter().zip(remaining).filter(|&(_, remaining)| remaining > 2) {
                penalise(&[(index, 1.0), (index + stride, -2.0), (index + 2 * stride, 1.0)], stiffness.into());
            }
        }
        solve_positive_definite(&mut matrix, [&mut y, &mut x]);
        Warp { displacements: y.iter().zip(x).map(|(&y, x)| [y as f32, x as f32]).collect(), ..self.grid }
    }
}
