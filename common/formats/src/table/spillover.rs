//! Spillover matrices, and the compensation that inverts them.

use serde::{Deserialize, Serialize};

pub const MAX_DETECTOR_COUNT: usize = 512;

pub type Matrix = Vec<Vec<f64>>;

/// The spillover that a file's keywords describe.
#[derive(Clone, Debug)]
pub struct Spillover {
    pub keyword: &'static str,
    /// Each way in which writers mean the keyword, the most likely first, or why it cannot be used.
    pub interpretations: Result<Vec<SpilloverMatrix>, String>,
    /// The standard defines the keyword as a record of compensation that the instrument has already applied.
    pub records_applied_compensation: bool,
}

/// Entry (i, j) is the fraction of the signal of channel i's dye that channel j detects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpilloverMatrix {
    pub channel_names: Vec<String>,
    pub coefficients: Matrix,
}

impl SpilloverMatrix {
    pub fn is_identity(&self) -> bool {
        self.coefficients == create_identity(self.coefficients.len())
    }
}

/// Recovers the dyes' signals d from the detected x = d S, for a spillover matrix S.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compensation {
    /// The file's columns that S refers to.
    pub columns: Vec<usize>,
    inverse: Matrix,
}

impl Compensation {
    /// `None` if `coefficients` has no inverse.
    pub fn new(columns: Vec<usize>, coefficients: Matrix) -> Option<Self> {
        Some(Self { columns, inverse: invert_matrix(coefficients)? })
    }

    /// Compensates whole events of `width` linear values.
    pub fn apply_to_events(&self, events: &mut [f64], width: usize) {
        let mut dyes = vec![0.0; self.columns.len()];
        for event in events.chunks_exact_mut(width) {
            dyes.fill(0.0);
            for (&column, weights) in self.columns.iter().zip(&self.inverse) {
                dyes.iter_mut().zip(weights).for_each(|(dye, weight)| *dye += event[column] * weight);
            }
            self.columns.iter().zip(&dyes).for_each(|(&column, &dye)| event[column] = dye);
        }
    }

    /// The compensated values of the `index`th of `self.columns`, given the `detected` values of each of them.
    pub fn compute_column(&self, index: usize, detected: &[Vec<f64>]) -> Vec<f64> {
        let mut dye = vec![0.0; detected[index].len()];
        for (values, weights) in detected.iter().zip(&self.inverse) {
            dye.iter_mut().zip(values).for_each(|(dye, value)| *dye += value * weights[index]);
        }
        dye
    }
}

pub fn create_identity(size: usize) -> Matrix {
    (0..size).map(|row| (0..size).map(|column| f64::from(row == column)).collect()).collect()
}

/// Gauss-Jordan elimination with partial pivoting.
pub fn invert_matrix(matrix: Matrix) -> Option<Matrix> {
    let size = matrix.len();
    let mut rows: Vec<_> =
        matrix.into_iter().zip(create_identity(size)).map(|(left, right)| [left, right].concat()).collect();
    for column in 0..size {
        let largest = (column..size).max_by(|&a, &b| rows[a][column].abs().total_cmp(&rows[b][column].abs()))?;
        rows.swap(column, largest);
        let pivot = Some(rows[column][column]).filter(|pivot| pivot.abs() > 1e-10)?;
        let pivot_row: Vec<_> = rows[column].iter().map(|value| value / pivot).collect();
        for row in &mut rows {
            let factor = row[column];
            row.iter_mut().zip(&pivot_row).for_each(|(value, pivot_value)| *value -= factor * pivot_value);
        }
        rows[column] = pivot_row;
    }
    Some(rows.into_iter().map(|mut row| row.split_off(size)).collect())
}
