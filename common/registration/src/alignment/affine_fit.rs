//! Least-squares fits of affine and similarity transforms.

use super::Correspondence;
use crate::Affine;
use crate::linear_algebra::solve_positive_definite;
use crate::statistics::{compute_cauchy_weights, compute_squared_distance};
use crate::transform::subtract_vectors;

/// The normal equations of an affine displacement. Only the lower triangle of `matrix` is kept.
#[derive(Clone, Copy, Default)]
pub struct AffineSums {
    matrix: [[f64; 3]; 3],
    right_sides: [[f64; 3]; 2],
}

impl AffineSums {
    #[inline]
    pub fn add_correspondence(&mut self, Correspondence { position, displacement, weight }: Correspondence) {
        let terms = [f64::from(position[0]), f64::from(position[1]), 1.0];
        for (row, term) in terms.into_iter().enumerate() {
            let weighted_term = f64::from(weight) * term;
            (0..=row).for_each(|column| self.matrix[row][column] += weighted_term * terms[column]);
            (0..2).for_each(|axis| self.right_sides[axis][row] += weighted_term * f64::from(displacement[axis]));
        }
    }

    /// Adds the prior that the corners of an image of `size` move as by `expected`, with a deviation of `sigma`.
    pub fn with_prior(mut self, size: [usize; 2], expected: Affine, sigma: f32) -> AffineSums {
        for corner in [[0, 0], [0, size[1]], [size[0], 0], size] {
            let position = corner.map(|coordinate| coordinate as f32);
            let displacement = expected.compute_displacement(position);
            self.add_correspondence(Correspondence { position, displacement, weight: 1.0 / (sigma * sigma) });
        }
        self
    }

    pub fn get_total_weight(&self) -> f64 {
        self.matrix[2][2]
    }

    /// Adds `factor` times the equations of `other`, with the displacement of `explained` subtracted from its data.
    pub fn add_residuals(&mut self, factor: f64, other: &AffineSums, explained: Affine) {
        for row in 0..3 {
            (0..=row).for_each(|column| self.matrix[row][column] += factor * other.matrix[row][column]);
            for axis in 0..2 {
                let multiply =
                    |column: usize| other.matrix[row.max(column)][row.min(column)] * explained.rows[axis][column];
                self.right_sides[axis][row] +=
                    factor * (other.right_sides[axis][row] - (0..3).map(multiply).sum::<f64>());
            }
        }
    }

    pub fn solve_affine(mut self) -> Affine {
        let [y, x] = &mut self.right_sides;
        solve_positive_definite(self.matrix.as_flattened_mut(), [y, x]);
        Affine { rows: self.right_sides }
    }

    /// Fits a correction of a few pixels, which stays near zero in any direction that the data do not determine.
    pub fn solve_shrunk_affine(self, size: [usize; 2]) -> Affine {
        self.with_prior(size, Affine::default(), 2.0).solve_affine()
    }

    /// Fits a translation, a rotation and a scale. `ridge` penalises the last two.
    pub fn solve_similarity(&self, ridge: f64) -> Affine {
        let ([[yy, ..], [_, xx, _], [y, x, weight]], [dy, dx]) = (self.matrix, self.right_sides);
        let (centre, shift) = ([y / weight, x / weight], [dy[2] / weight, dx[2] / weight]);
        let spread = yy - y * centre[0] + xx - x * centre[1] + ridge;
        let scale = (dy[0] - y * shift[0] + dx[1] - x * shift[1]) / spread;
        let rotation = (dx[0] - y * shift[1] - (dy[1] - x * shift[0])) / spread;
        let create_row = |axis: usize, a: f64, b: f64| [a, b, shift[axis] - a * centre[0] - b * centre[1]];
        Affine { rows: [create_row(0, scale, -rotation), create_row(1, rotation, scale)] }
    }
}

/// Fits by iteratively reweighted least squares with Cauchy weights. `correspondences` must not be empty.
fn fit_robustly(correspondences: &[Correspondence], solve: impl Fn(AffineSums) -> Affine) -> Affine {
    const ITERATION_COUNT: usize = 3;
    let fit_weighted = |factors: &mut dyn Iterator<Item = f32>| {
        let mut sums = AffineSums::default();
        for (&correspondence, factor) in correspondences.iter().zip(factors) {
            sums.add_correspondence(Correspondence { weight: correspondence.weight * factor, ..correspondence });
        }
        solve(sums)
    };
    (0..ITERATION_COUNT).fold(fit_weighted(&mut std::iter::repeat(1.0)), |affine, _| {
        let compute_residual = |pair: &Correspondence| {
            compute_squared_distance(affine.compute_displacement(pair.position), pair.displacement)
        };
        fit_weighted(&mut compute_cauchy_weights(&Vec::from_iter(correspondences.iter().map(compute_residual))))
    })
}

/// Adds to `affine` the fit of what it leaves unexplained, so that `solve` may shrink towards zero.
pub fn refine_affine(pairs: &[Correspondence], affine: Affine, solve: impl Fn(AffineSums) -> Affine) -> Affine {
    if pairs.is_empty() { affine } else { affine.add_scaled(1.0, fit_robustly(&subtract_affine(pairs, affine), solve)) }
}

pub fn subtract_affine(pairs: &[Correspondence], affine: Affine) -> Vec<Correspondence> {
    let subtract = |&pair: &Correspondence| Correspondence {
        displacement: subtract_vectors(pair.displacement, affine.compute_displacement(pair.position)),
        ..pair
    };
    pairs.iter().map(subtract).collect()
}
