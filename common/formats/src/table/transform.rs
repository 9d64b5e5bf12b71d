//! What is done to each row of one input before it is embedded.

use serde::{Deserialize, Serialize};

use super::Metric;

/// The steps apply in the order of the fields. Their names are keys of a saved [`Preprocessing`](super::Preprocessing).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowTransform {
    /// The input holds ln(1 + x), which is inverted so that it can be normalised like the other inputs.
    pub inverts_logarithm: bool,
    /// Counts are scaled to this total and become ln(1 + x). 0 if the values are not counts.
    pub count_total: f64,
    /// The indices of the features that are kept. Empty keeps all.
    pub genes: Vec<u32>,
    /// For each kept feature, the c of asinh(x / c), or 0 for no transform. May be empty.
    pub cofactors: Vec<f64>,
    pub metric: Metric,
    /// Subtracted from each feature, if not empty, and then all are scaled by 2^`exponent`, so that f32 can hold them.
    pub origin: Vec<f64>,
    pub exponent: i32,
}

impl RowTransform {
    /// Appends a row of finite values to `output` as it is embedded.
    pub fn append_row(&self, row: &mut [f64], output: &mut Vec<f32>) {
        let row = self.apply_nonlinear_steps(row);
        row.iter_mut().zip(&self.origin).for_each(|(value, origin)| *value -= origin);
        if self.exponent != 0 {
            row.iter_mut().for_each(|value| *value = libm::scalbn(*value, self.exponent));
        }
        output.extend(row.iter().map(|&value| saturate_to_f32(value)));
    }

    /// All steps but the shift and the scale. The result is at the start of `row`.
    pub(super) fn apply_nonlinear_steps<'a>(&self, mut row: &'a mut [f64]) -> &'a mut [f64] {
        if self.inverts_logarithm {
            row.iter_mut().filter(|value| **value != 0.0).for_each(|value| *value = invert_logarithm(*value));
        }
        let total: f64 = if self.count_total > 0.0 { row.iter().sum() } else { 0.0 };
        if !self.genes.is_empty() {
            self.genes.iter().enumerate().for_each(|(index, &gene)| row[index] = row[gene as usize]);
            row = &mut row[..self.genes.len()];
        }
        if total > 0.0 && total.is_finite() {
            for count in row.iter_mut().filter(|count| **count != 0.0) {
                *count = normalise_count(*count, total, self.count_total);
            }
        }
        for (value, &cofactor) in row.iter_mut().zip(&self.cofactors).filter(|(_, cofactor)| **cofactor > 0.0) {
            *value = apply_arcsinh(*value, cofactor).into();
        }
        if self.metric != Metric::Euclidean {
            let largest = row.iter().fold(f64::MIN_POSITIVE, |largest, &value| round_to_f32(value).abs().max(largest));
            row.iter_mut().for_each(|value| *value = round_to_f32(*value) / largest);
            if self.metric == Metric::Correlation {
                let mean = row.iter().sum::<f64>() / row.len() as f64;
                row.iter_mut().for_each(|value| *value -= mean);
            }
            let length = row.iter().map(|value| value * value).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
            row.iter_mut().for_each(|value| *value /= length);
        }
        row
    }
}

/// asinh(`value` / `cofactor`).
pub fn apply_arcsinh(value: f64, cofactor: f64) -> f32 {
    libm::asinhf(saturate_to_f32(round_to_f32(value) / cofactor))
}

/// Rounding first gives a table the same embedding whether it was saved as f32 or as text.
fn round_to_f32(value: f64) -> f64 {
    if (value as f32).is_normal() { f64::from(value as f32) } else { value }
}

/// ln(1 + `count` · `target_total` / `row_total`).
pub(super) fn normalise_count(count: f64, row_total: f64, target_total: f64) -> f64 {
    libm::log1p(count.max(0.0) * target_total / row_total)
}

/// The inverse of ln(1 + x), bounded so that a row's sum stays finite.
pub(super) fn invert_logarithm(value: f64) -> f64 {
    libm::expm1(value.min(100.0))
}

fn saturate_to_f32(value: f64) -> f32 {
    (value as f32).clamp(f32::MIN, f32::MAX)
}
