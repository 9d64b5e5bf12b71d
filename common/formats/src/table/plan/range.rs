//! Shifts and scales a table that f32 could not hold as it is, and finds a column that dominates the distances.

use super::distribution::find_median;
use super::matching::MatchedTable;
use crate::table::transform::RowTransform;

const MAX_ROW_COUNT: usize = 512;
const MAX_VALUE_COUNT: usize = 1 << 19;
/// Values are shifted if f32 would spend more than 10 of its 24 bits on their distance from zero.
const MAX_OFFSET_TO_SPREAD: f64 = 1024.0;
/// They are scaled if their spread is beyond 2 to this power either way, so that f32 can hold squared distances.
const MAX_EXPONENT: i32 = 20;
const DOMINANT_VARIANCE_FRACTION: f64 = 0.9;

/// Sets the origin and exponent of each file's transform. Returns the index of the kept feature that has nearly all
/// the variance, if one has.
pub fn fit_range(table: &MatchedTable, features: &[usize], transforms: &mut [RowTransform]) -> Option<usize> {
    let mut columns = sample_transformed_columns(table, features, transforms);
    let centres: Vec<_> = columns.iter().map(|column| find_median(column.iter().copied()).unwrap_or(0.0)).collect();
    for (column, centre) in columns.iter_mut().zip(&centres) {
        column.iter_mut().for_each(|value| *value = (*value - centre).abs());
    }
    let spreads =
        columns.iter().filter_map(|deviations| find_median(deviations.iter().copied().filter(|&it| it > 0.0)));
    let spread = spreads.fold(0.0, f64::max);
    let max_offset = centres.iter().fold(0.0, |largest, centre| centre.abs().max(largest));
    let exponent = libm::frexp(if spread > 0.0 { spread } else { max_offset }).1;
    for transform in transforms {
        if exponent.abs() > MAX_EXPONENT {
            transform.exponent = -exponent;
        }
        if max_offset > MAX_OFFSET_TO_SPREAD * spread {
            transform.origin.clone_from(&centres);
        }
    }
    let variances: Vec<f64> = columns.iter().map(|deviations| deviations.iter().map(|it| it * it).sum()).collect();
    let threshold = DOMINANT_VARIANCE_FRACTION * variances.iter().sum::<f64>();
    variances.iter().position(|&variance| variance > threshold)
}

/// Each kept feature's values in evenly spaced readable rows of all files, after the non-linear steps.
fn sample_transformed_columns(table: &MatchedTable, features: &[usize], transforms: &[RowTransform]) -> Vec<Vec<f64>> {
    let total_row_count: usize = table.files.iter().map(|file| file.sample.row_count).sum();
    let stride = total_row_count.div_ceil((MAX_VALUE_COUNT / features.len()).clamp(16, MAX_ROW_COUNT)).max(1);
    let mut columns = Vec::new();
    for (file, transform) in transforms.iter().enumerate() {
        let sample = &table.files[file].sample;
        let mut rows = vec![0.0; sample.row_count.div_ceil(stride) * features.len()];
        for (feature, index) in features.iter().filter_map(|&column| table.get_file_index(file, column)).enumerate() {
            for (row, value) in sample.iter_entries(index).filter(|(row, _)| row.is_multiple_of(stride)) {
                rows[row / stride * features.len() + feature] = value;
            }
        }
        for row in rows.chunks_exact_mut(features.len()).filter(|row| row.iter().all(|value| value.is_finite())) {
            let row = transform.apply_nonlinear_steps(row);
            columns.resize(row.len(), Vec::new());
            columns.iter_mut().zip(row).for_each(|(column, value)| column.push(*value));
        }
    }
    columns
}
