//! Reads one split of an input into chunks of preprocessed rows.

use std::ops::ControlFlow;

use spotsne_core::Error;
use spotsne_simd::random::{Random, mix};

use super::plan::{ColumnSource, InputPlan};
use super::{
    Batch, Layout, Projection, RowError, RowMetadata, RowSampling, Split, SplitResult, TableFile, TableSpec,
    TextColumnBuilder,
};

/// A chunk ends at whichever limit it reaches first.
const MAX_CHUNK_ROW_COUNT: usize = 1 << 15;
const MAX_CHUNK_BYTES: usize = 8 << 20;

/// Preprocessed rows, with their copied columns.
pub struct RowChunk {
    pub values: Vec<f32>,
    /// Relative to the start of the split.
    pub source_rows: Vec<u64>,
    metadata: Vec<TextColumnBuilder>,
}

impl RowChunk {
    fn new(metadata: usize) -> Self {
        Self { values: Vec::new(), source_rows: Vec::new(), metadata: vec![TextColumnBuilder::default(); metadata] }
    }

    fn is_full(&self) -> bool {
        let bytes =
            size_of_val(&self.values[..]) + self.metadata.iter().map(TextColumnBuilder::count_bytes).sum::<usize>();
        self.source_rows.len() >= MAX_CHUNK_ROW_COUNT || bytes >= MAX_CHUNK_BYTES
    }

    /// Returns the first source row, and the metadata with source rows relative to it.
    pub fn into_metadata(mut self) -> (u64, RowMetadata) {
        let first = self.source_rows[0];
        self.source_rows.iter_mut().for_each(|row| *row -= first);
        if self.source_rows.last() == Some(&(self.source_rows.len() as u64 - 1)) {
            self.source_rows.clear();
        }
        (
            first,
            RowMetadata {
                source_rows: self.source_rows,
                columns: self.metadata.into_iter().map(TextColumnBuilder::into_column).collect(),
            },
        )
    }
}

/// Passes each non-empty chunk to `store_chunk`, and returns the split's row counts.
pub fn read_split(
    file: &mut dyn TableFile,
    spec: &TableSpec,
    split: &Split,
    store_chunk: &mut dyn FnMut(RowChunk) -> Result<(), Error>,
) -> Result<SplitResult, Error> {
    let plan = InputPlan::from_bytes(&split.plan)?;
    let projection = Projection { numbers: plan.list_features(), metadata: plan.list_text_columns() };
    let stored_copy_count = plan.copied.iter().filter(|source| matches!(source, ColumnSource::Stored(_))).count();
    file.set_compensation(plan.compensation.clone());
    let file = &*file;
    let sampler = split.sampling.map(|sampling| RowSampler::new(sampling, spec.seed, split.input));
    let max_row_count = if spec.first_rows == 0 { u64::MAX } else { spec.first_rows };

    let mut result = SplitResult::default();
    let mut chunk = RowChunk::new(plan.copied.len());
    let mut add_rows = |batch: &mut Batch| -> ControlFlow<Result<(), Error>> {
        for (index, row) in batch.values.chunks_exact_mut(projection.numbers.len()).enumerate() {
            if result.row_count == max_row_count {
                return ControlFlow::Break(Ok(()));
            }
            let source_row = result.row_count;
            result.row_count += 1;
            if !row.iter().fold(true, |all, value| all & value.is_finite()) {
                result.bad_row_count += 1;
                let first_error = || {
                    batch
                        .first_error
                        .take()
                        .unwrap_or_else(|| describe_non_finite_row(file.get_layout(), &projection, source_row, row))
                };
                result.first_error.get_or_insert_with(first_error);
                if !spec.drop_bad_rows {
                    return ControlFlow::Break(Ok(()));
                }
            } else if !satisfies_filters(&plan, &batch.metadata[stored_copy_count..], index) {
                result.filtered_row_count += 1;
            } else if sampler
                .as_ref()
                .is_none_or(|it| it.contains(source_row - result.bad_row_count - result.filtered_row_count))
            {
                plan.absent_features.iter().for_each(|&feature| row[feature as usize] = 0.0);
                plan.transform.append_row(row, &mut chunk.values);
                chunk.source_rows.push(source_row);
                let mut read = batch.metadata.iter();
                for (texts, source) in chunk.metadata.iter_mut().zip(&plan.copied) {
                    match source {
                        ColumnSource::Stored(_) => texts.push_row(read.next().expect("it is projected"), index),
                        ColumnSource::Constant(value) => texts.push_field(value.as_bytes()),
                    }
                }
                if chunk.is_full()
                    && let Err(error) = store_chunk(std::mem::replace(&mut chunk, RowChunk::new(plan.copied.len())))
                {
                    return ControlFlow::Break(Err(error));
                }
            }
        }
        ControlFlow::Continue(())
    };
    let mut read_result = Ok(());
    let stats = file
        .read(split.start..split.end, &projection, &mut |batch| add_rows(batch).map_break(|end| read_result = end))?;
    read_result?;
    if !chunk.source_rows.is_empty() {
        store_chunk(chunk)?;
    }
    Ok(SplitResult {
        line_count: stats.line_count,
        empty_row_count: stats.empty_row_count,
        ends_in_quotes: stats.in_quotes,
        ..result
    })
}

/// `columns` are those of the filters whose source is stored.
fn satisfies_filters(plan: &InputPlan, columns: &[TextColumnBuilder], row: usize) -> bool {
    let mut columns = columns.iter();
    plan.filters.iter().all(|(source, condition)| {
        condition.is_satisfied_by(match source {
            ColumnSource::Stored(_) => columns.next().expect("it is projected").get(row),
            ColumnSource::Constant(value) => value.as_bytes(),
        })
    })
}

/// Returns the error for a row with a non-finite value.
pub(super) fn describe_non_finite_row(layout: &Layout, projection: &Projection, line: u64, row: &[f64]) -> RowError {
    let index = row.iter().position(|value| !value.is_finite()).unwrap_or(0);
    let column = layout.columns[projection.numbers[index]].name.clone();
    RowError { line, column, problem: format!("expected a number, found {}", row[index]) }
}

/// Samples an input's valid rows through a Feistel permutation, so that splits share no list of indices.
struct RowSampler {
    sampling: RowSampling,
    half_bits: u32,
    keys: [u64; 6],
}

impl RowSampler {
    fn new(sampling: RowSampling, seed: u64, input: u32) -> Self {
        let mut random = Random::new(seed, u64::from(input));
        Self {
            sampling,
            half_bits: sampling.row_count.max(1).ilog2() / 2 + 1,
            keys: std::array::from_fn(|_| random.bits()),
        }
    }

    fn contains(&self, split_row: u64) -> bool {
        let mut index = self.sampling.first_row + split_row;
        if self.sampling.sample_count == 0 || index >= self.sampling.row_count {
            return false;
        }
        let mask = (1 << self.half_bits) - 1;
        loop {
            for key in self.keys {
                let (high, low) = (index >> self.half_bits, index & mask);
                index = low << self.half_bits | (high ^ mix(low ^ key)) & mask;
            }
            if index < self.sampling.row_count {
                return index < self.sampling.sample_count;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sampling_is_uniform_and_has_the_exact_size() {
        let mut selection_counts = [0; 37];
        for seed in 0..2000 {
            let sampler = RowSampler::new(RowSampling { sample_count: 10, row_count: 37, first_row: 0 }, seed, 0);
            let selected: Vec<_> = (0..37).filter(|&row| sampler.contains(row)).collect();
            assert_eq!(selected.len(), 10);
            selected.into_iter().for_each(|row| selection_counts[row as usize] += 1);
        }
        assert!(selection_counts.iter().all(|count| (460..620).contains(count)), "{selection_counts:?}");
    }
}
