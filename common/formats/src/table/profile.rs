//! The profiling stage: each input's metadata, and a sample of rows from all parts of it.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use super::{Batch, Column, Content, Layout, Projection, Role, TableFile, TableSpec};
use crate::Result;
use crate::embedding::reserve_unique_name;

/// The non-zero values sampled from all files together, unless that leaves a file fewer than the minimum.
const TOTAL_VALUE_COUNT: usize = 1 << 23;
const MIN_FILE_VALUE_COUNT: usize = 1 << 13;
const TOTAL_ROW_COUNT: usize = 1 << 15;
const MIN_FILE_ROW_COUNT: usize = 256;
/// Gene selection has to see rare cell types; an array needs only its location and spread.
const GENE_ROW_COUNT: usize = 8192;
const NAMED_ROW_COUNT: usize = 4096;
const ARRAY_ROW_COUNT: usize = 512;
/// Rows are sampled in contiguous ranges, so that counters and time can be recognised.
const MAX_RANGE_COUNT: usize = 32;
const MIN_RANGE_ROW_COUNT: usize = 32;
/// The assumed ratio of all entries of a count matrix to its non-zero entries.
const COUNT_SPARSITY: usize = 16;

/// Is given each batch of a sample, with the fraction of the ranges that have been begun. It may end a range early.
pub type SampleVisitor<'a> = &'a mut dyn FnMut(f64, &mut Batch) -> ControlFlow<()>;

/// All that the preprocessing plan knows of one input.
pub struct FileProfile {
    /// Its `columns` are empty.
    pub layout: Layout,
    /// Shared with the previous file if they are equal, since a study may have a thousand files of 30,000 genes.
    pub columns: Arc<[Column]>,
    /// The file's row of the sample metadata, whose columns are the last of `columns`.
    pub sample_values: Vec<String>,
    pub sample: Sample,
    pub split_offsets: Vec<u64>,
}

/// How many rows to sample, and in how many contiguous ranges.
#[derive(Clone, Copy, Debug)]
pub struct SampleSize {
    pub range_count: usize,
    pub range_row_count: usize,
}

impl SampleSize {
    /// Evenly spaced, disjoint ranges of `0..length`, each of at most `range_length`. They include both ends.
    pub fn spread_ranges(&self, length: u64, range_length: u64) -> Vec<Range<u64>> {
        let range_count = self.range_count as u64;
        if length <= range_count.saturating_mul(range_length) {
            let edge = |index: u64| (u128::from(length) * u128::from(index) / u128::from(range_count)) as u64;
            return (0..range_count).map(|index| edge(index)..edge(index + 1)).filter(|it| !it.is_empty()).collect();
        }
        let stride = (length - range_length) / (range_count - 1).max(1);
        (0..range_count).map(|index| index * stride..index * stride + range_length).collect()
    }
}

/// [`TableFile::read_sample`] for a format that can read any rows.
pub fn read_row_ranges(
    file: &(impl TableFile + ?Sized),
    size: SampleSize,
    projection: &Projection,
    visit: SampleVisitor,
) -> Result<()> {
    let ranges = size.spread_ranges(file.get_layout().row_count, size.range_row_count as u64);
    for (index, range) in ranges.iter().enumerate() {
        let progress = (index + 1) as f64 / ranges.len() as f64;
        file.read(range.clone(), projection, &mut |batch| visit(progress, batch))?;
    }
    Ok(())
}

/// Sampled rows in file order, as a compressed sparse column matrix. An unreadable value is NaN.
#[derive(Default)]
pub struct Sample {
    pub row_count: usize,
    column_offsets: Vec<u32>,
    row_indices: Vec<u16>,
    values: Vec<f64>,
}

impl Sample {
    /// `entries` holds each column's non-zero values with their rows.
    fn from_entries(row_count: usize, entries: Vec<(Vec<u16>, Vec<f64>)>) -> Self {
        let mut sample = Self { row_count, column_offsets: vec![0], ..Self::default() };
        for (row_indices, values) in entries {
            sample.row_indices.extend(row_indices);
            sample.values.extend(values);
            sample.column_offsets.push(sample.values.len() as u32);
        }
        sample
    }

    /// The row and value of each non-zero entry of `column`.
    pub fn iter_entries(&self, column: usize) -> impl Iterator<Item = (usize, f64)> + Clone {
        let range = self.column_offsets[column] as usize..self.column_offsets[column + 1] as usize;
        range.map(|entry| (self.row_indices[entry].into(), self.values[entry]))
    }

    pub fn get_column(&self, column: usize) -> Vec<f64> {
        let mut values = vec![0.0; self.row_count];
        self.iter_entries(column).for_each(|(row, value)| values[row] = value);
        values
    }
}

/// Samples one of the `spec.inputs`. `previous` is the profile of the one before it. `sample_names` are the
/// columns of the sample metadata, whose values the caller sets.
pub fn profile_file(
    file: &dyn TableFile,
    spec: &TableSpec,
    sample_names: &[&str],
    previous: Option<&FileProfile>,
) -> Result<FileProfile> {
    let mut layout = file.get_layout().clone();
    let mut columns = std::mem::take(&mut layout.columns);
    if !sample_names.is_empty() {
        let mut taken_names = columns.iter().map(|column| column.name.clone()).collect();
        let names = sample_names.iter().map(|name| reserve_unique_name(&mut taken_names, name));
        columns.extend(names.map(|name| Column::with_role(name, false, Role::Sample)));
    }
    // Annotations can be many and slow to read, and matter only if a flag names them.
    let names_annotations = !spec.columns.is_empty() || spec.panel_input.is_some();
    let is_sampled =
        |column: &Column| column.is_number && (names_annotations || column.declared_role != Some(Role::Annotation));
    let numbers: Vec<_> = (0..columns.len()).filter(|&index| is_sampled(&columns[index])).collect();

    let file_count = spec.inputs.len().max(1);
    let max_value_count = (TOTAL_VALUE_COUNT / file_count).max(MIN_FILE_VALUE_COUNT);
    let (max_row_count, sparsity) = if layout.content == Content::Genes || spec.normalise == Some(true) {
        (GENE_ROW_COUNT, COUNT_SPARSITY)
    } else if numbers.iter().all(|&index| columns[index].declared_role.is_some()) {
        (ARRAY_ROW_COUNT, 1)
    } else {
        (NAMED_ROW_COUNT, 1)
    };
    let row_count = (TOTAL_ROW_COUNT / file_count)
        .clamp(MIN_FILE_ROW_COUNT, max_row_count)
        .min((max_value_count * sparsity / numbers.len().max(1)).max(MIN_RANGE_ROW_COUNT));
    let size = if spec.first_rows > 0 {
        SampleSize { range_count: 1, range_row_count: row_count.min(spec.first_rows as usize) }
    } else {
        let range_count = (row_count / MIN_RANGE_ROW_COUNT).clamp(1, MAX_RANGE_COUNT);
        SampleSize { range_count, range_row_count: row_count / range_count }
    };

    let mut entries = vec![(Vec::new(), Vec::new()); columns.len()];
    let (mut sampled_row_count, mut value_count) = (0, 0);
    let projection = Projection { numbers, metadata: Vec::new() };
    if !projection.numbers.is_empty() {
        // Text is sampled by bytes, so its ranges may hold more rows than were requested.
        let row_limit = if spec.first_rows > 0 { size.range_row_count } else { usize::from(u16::MAX) };
        file.read_sample(size, &projection, &mut |progress, batch| {
            for row in batch.values.chunks_exact(projection.numbers.len()) {
                if sampled_row_count == row_limit || value_count as f64 > max_value_count as f64 * progress {
                    return ControlFlow::Break(());
                }
                for (&column, &value) in projection.numbers.iter().zip(row).filter(|(_, value)| **value != 0.0) {
                    entries[column].0.push(sampled_row_count as u16);
                    entries[column].1.push(if value.is_finite() { value } else { f64::NAN });
                    value_count += 1;
                }
                sampled_row_count += 1;
            }
            ControlFlow::Continue(())
        })?;
    }
    let shared = previous.map(|previous| previous.columns.clone()).filter(|shared| **shared == *columns);
    let sample = Sample::from_entries(sampled_row_count, entries);
    Ok(FileProfile {
        layout,
        columns: shared.unwrap_or_else(|| columns.into()),
        sample_values: Vec::new(),
        sample,
        split_offsets: file.find_split_offsets()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_cover_a_short_file_and_span_a_long_one() {
        let size = SampleSize { range_count: 4, range_row_count: 10 };
        assert_eq!(size.spread_ranges(3, 10), [0..1, 1..2, 2..3]);
        assert_eq!(size.spread_ranges(40, 10), [0..10, 10..20, 20..30, 30..40]);
        assert_eq!(size.spread_ranges(1000, 10), [0..10, 330..340, 660..670, 990..1000]);
    }
}
