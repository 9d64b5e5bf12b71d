//! Small symmetric positive definite systems.

/// Solves `matrix · x = b` in place for both right-hand sides, by Cholesky factorisation.
///
/// `matrix` is row-major, and only its lower triangle is read. The factor overwrites it.
pub fn solve_positive_definite(matrix: &mut [f64], right_sides: [&mut [f64]; 2]) {
    let size = right_sides[0].len();
    let dot = |left: &[f64], right: &[f64]| left.iter().zip(right).map(|(left, right)| left * right).sum::<f64>();
    for row in 0..size {
        // The factor has the same leading zeros as the matrix, which makes a banded system cheap.
        let start = matrix[row * size..][..row].iter().position(|&value| value != 0.0).unwrap_or(row);
        for column in start..=row {
            let sum = dot(&matrix[row * size..][start..column], &matrix[column * size..][start..column]);
            let value = matrix[row * size + column] - sum;
            matrix[row * size + column] =
                if column == row { value.max(1e-12).sqrt() } else { value / matrix[column * size + column] };
        }
    }
    for values in right_sides {
        for row in 0..size {
            values[row] = (values[row] - dot(&matrix[row * size..][..row], values)) / matrix[row * size + row];
        }
        for row in (0..size).rev() {
            let solution = values[row] / matrix[row * size + row];
            values[row] = solution;
            values.iter_mut().zip(&matrix[row * size..][..row]).for_each(|(value, factor)| *value -= factor * solution);
        }
    }
}
