//! A smooth displacement field.

use serde::{Deserialize, Serialize};

/// A uniform cubic B-spline over a rectangle. It is constant along each axis outside the rectangle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warp {
    /// The rectangle's height and width. It starts at the first pixel's corner, -0.5.
    pub size: [f32; 2],
    /// The number of rows and columns of control points, at least 4 each.
    pub grid_shape: [usize; 2],
    /// The `[y, x]` displacement of each control point, in row-major order.
    pub displacements: Vec<[f32; 2]>,
}

/// The first of the four control points that support a coordinate, and their weights.
pub type SplineBasis = (usize, [f32; 4]);

impl Warp {
    #[inline]
    pub(crate) fn compute_basis(&self, axis: usize, coordinate: f32) -> SplineBasis {
        let cell_count = self.grid_shape[axis] - 3;
        let scaled = ((coordinate + 0.5) / self.size[axis]).clamp(0.0, 1.0) * cell_count as f32;
        let cell = (scaled as u32 as usize).min(cell_count - 1);
        let t = scaled - cell as f32;
        let s = 1.0 - t;
        let inner = |t: f32| t * t * (0.5 * t - 1.0) + 2.0 / 3.0;
        (cell, [s * s * s * (1.0 / 6.0), inner(t), inner(s), t * t * t * (1.0 / 6.0)])
    }

    #[inline]
    pub fn compute_displacement(&self, [y, x]: [f32; 2]) -> [f32; 2] {
        let ((row, row_weights), columns) = (self.compute_basis(0, y), self.compute_basis(1, x));
        let rows = [0, 1, 2, 3]
            .map(|index| evaluate_spline(&self.displacements[(row + index) * self.grid_shape[1]..], columns));
        evaluate_spline(&rows, (0, row_weights))
    }

    /// Sets `out` to the control points of the one-dimensional spline along row `y`.
    pub(crate) fn extract_row(&self, y: f32, out: &mut Vec<[f32; 2]>) {
        let ((row, weights), column_count) = (self.compute_basis(0, y), self.grid_shape[1]);
        out.clear();
        out.extend((0..column_count).map(|column| {
            let points = [0, 1, 2, 3].map(|index| self.displacements[(row + index) * column_count + column]);
            evaluate_spline(&points, (0, weights))
        }));
    }

    /// Returns the root mean square displacement over the rectangle.
    pub fn compute_rms_displacement(&self) -> f32 {
        const SIDE: usize = 16;
        let compute_square = |index: usize| {
            let cell = [index / SIDE, index % SIDE];
            let [y, x] =
                self.compute_displacement([0, 1].map(|axis| (cell[axis] as f32 + 0.5) * self.size[axis] / SIDE as f32));
            y * y + x * x
        };
        ((0..SIDE * SIDE).map(compute_square).sum::<f32>() / (SIDE * SIDE) as f32).sqrt()
    }

    pub(crate) fn rescale_pixels(&self, scale: f32) -> Warp {
        let rescale = |vector: &[f32; 2]| vector.map(|length| length * scale);
        Warp { size: rescale(&self.size), displacements: self.displacements.iter().map(rescale).collect(), ..*self }
    }
}

#[inline]
pub fn evaluate_spline(points: &[[f32; 2]], (first, weights): SplineBasis) -> [f32; 2] {
    let points = &points[first..first + 4];
    [0, 1].map(|axis| {
        (points[0][axis] * weights[0] + points[1][axis] * weights[1])
            + (points[2][axis] * weights[2] + points[3][axis] * weights[3])
    })
}
