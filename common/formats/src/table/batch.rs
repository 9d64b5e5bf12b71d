//! A batch of rows, the unit in which readers return data.

use std::ops::{ControlFlow, Range};

use super::{RowError, TextColumnBuilder};
use crate::Result;

/// Values in a batch: enough to make each read large, and few enough to stay near the cache.
const BATCH_VALUES: usize = 1 << 19;

/// The indexes of the columns to read as numbers, and of those to copy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Projection {
    pub numbers: Vec<usize>,
    pub metadata: Vec<usize>,
}

#[derive(Debug, Default)]
pub struct Batch {
    pub row_count: usize,
    /// In row-major order. A row with a non-finite value is bad.
    pub values: Vec<f64>,
    pub metadata: Vec<TextColumnBuilder>,
    /// The cause of the first bad row, if the reader can be more specific than "non-finite".
    pub first_error: Option<RowError>,
}

/// Is called with each batch in order, and may stop the reading.
pub type BatchVisitor<'a> = &'a mut dyn FnMut(&mut Batch) -> ControlFlow<()>;

/// Line counts and the final parser state of a split.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadStats {
    pub line_count: u64,
    /// Rows that hold nothing but separators.
    pub empty_row_count: u64,
    pub in_quotes: bool,
}

impl Batch {
    pub fn new(projection: &Projection) -> Self {
        Self { metadata: vec![TextColumnBuilder::default(); projection.metadata.len()], ..Self::default() }
    }

    pub fn clear(&mut self) {
        self.row_count = 0;
        self.values.clear();
        self.metadata.iter_mut().for_each(TextColumnBuilder::clear);
        self.first_error = None;
    }

    /// The row count of a full batch, for a reader that holds `width` values for each row.
    pub fn compute_capacity(width: usize) -> usize {
        (BATCH_VALUES / width.max(8)).max(1)
    }

    /// Reads a format with random access to rows. `fill` is called with each range of rows and an empty batch.
    pub fn read_in_batches(
        span: Range<u64>,
        capacity: usize,
        projection: &Projection,
        visit: BatchVisitor,
        mut fill: impl FnMut(Range<u64>, &mut Batch) -> Result<()>,
    ) -> Result<ReadStats> {
        let mut batch = Batch::new(projection);
        for start in span.clone().step_by(capacity) {
            let end = span.end.min(start.saturating_add(capacity as u64));
            batch.clear();
            batch.row_count = (end - start) as usize;
            fill(start..end, &mut batch)?;
            if visit(&mut batch).is_break() {
                break;
            }
        }
        Ok(ReadStats { line_count: span.end - span.start, ..ReadStats::default() })
    }

    /// Sets one of `width` columns of the values.
    pub fn set_column(&mut self, index: usize, width: usize, column: &[f64]) {
        self.values.resize(self.row_count * width, f64::NAN);
        for (row, &value) in self.values.chunks_exact_mut(width).zip(column) {
            row[index] = value;
        }
    }
}
