//! Reads the selected columns of one row group into batches.

use std::collections::BTreeMap;
use std::ops::Range;

use parquet::errors::{ParquetError, Result};
use parquet::file::reader::RowGroupReader;

use super::cursor::Cursor;
use super::leaf_type::StoredValue;
use super::schema::Leaf;
use crate::table::{Batch, Projection};
use crate::typed_column::Scalar;

const NULL: StoredValue = StoredValue::Scalar(Scalar::Null);

/// Where a value goes: an index among a batch's numbers or among its copied columns.
#[derive(Clone, Copy)]
enum Target {
    NumberType(usize),
    Copied(usize),
}

struct LeafReader {
    /// An index among the table's leaves.
    leaf: usize,
    cursor: Cursor,
    /// For each position in the leaf's lists.
    targets: Vec<Vec<Target>>,
}

pub struct GroupReader {
    readers: Vec<LeafReader>,
    pub projection: Projection,
    /// The rows of the file that the group holds and the cursors have not passed.
    pub remaining_rows: Range<u64>,
}

impl GroupReader {
    /// `sources` gives the leaf and the list position of each column that has a leaf.
    pub fn new(
        group: &dyn RowGroupReader,
        rows: Range<u64>,
        leaves: &[Leaf],
        sources: &[(usize, usize)],
        projection: &Projection,
    ) -> Result<Self> {
        let numbers = projection.numbers.iter().zip((0..).map(Target::NumberType));
        let copied = projection.metadata.iter().zip((0..).map(Target::Copied));
        let mut targets_by_leaf = BTreeMap::new();
        for (&column, target) in numbers.chain(copied) {
            if let Some(&(leaf, position)) = sources.get(column) {
                let targets = targets_by_leaf.entry(leaf);
                targets.or_insert_with(|| vec![Vec::new(); leaves[leaf].count_columns()])[position].push(target);
            }
        }
        let readers = targets_by_leaf.into_iter().map(|(leaf, targets)| {
            Ok(LeafReader { leaf, cursor: Cursor::new(group, leaves[leaf].index, leaves[leaf].leaf_type)?, targets })
        });
        Ok(Self { readers: readers.collect::<Result<_>>()?, projection: projection.clone(), remaining_rows: rows })
    }

    /// The values that are decoded for each row.
    pub fn count_values(&self) -> usize {
        self.readers.iter().map(|reader| reader.targets.len()).sum()
    }

    /// `rows` must lie within `remaining_rows`, and `batch` must have room for their numbers.
    pub fn read(&mut self, rows: Range<u64>, leaves: &[Leaf], batch: &mut Batch) -> Result<()> {
        let (skip_count, width) = ((rows.start - self.remaining_rows.start) as usize, self.projection.numbers.len());
        self.remaining_rows.start = rows.end;
        for LeafReader { leaf, cursor, targets } in &mut self.readers {
            let (leaf, row_count) = (&leaves[*leaf], batch.row_count);
            if let (None, &[Target::NumberType(index)]) = (leaf.list_length, &targets[0][..]) {
                let mut outputs = batch.values[index..].iter_mut().step_by(width);
                cursor.read(skip_count, row_count, |_, value| {
                    outputs.next().into_iter().for_each(|output| *output = leaf.leaf_type.convert_to_number(&value));
                })?;
                continue;
            }
            let mut store = |row: usize, position: usize, value: &StoredValue| {
                for &target in targets.get(position).into_iter().flatten() {
                    match target {
                        Target::NumberType(index) => {
                            batch.values[row * width + index] = leaf.leaf_type.convert_to_number(value);
                        }
                        Target::Copied(index) => {
                            leaf.leaf_type.copy_value(value, leaf.metadata.is_categorical, &mut batch.metadata[index]);
                        }
                    }
                }
            };
            let mut assembler = RowAssembler::new(targets.len());
            cursor.read(skip_count, row_count, |position, value| assembler.push(position, &value, &mut store))?;
            assembler.finish_row(&mut store);
            if let Some((row, length)) = assembler.ragged_row {
                let (name, row, expected) = (&leaf.name, rows.start + row as u64, targets.len());
                return Err(ParquetError::General(format!(
                    "the list {name:?} has {length} values in row {row} (counting from 0); expected {expected}. \
                     Leave it out with --exclude '{name}_*'"
                )));
            }
        }
        Ok(())
    }
}

/// Groups a leaf's values into rows of one length. A null list becomes a row of nulls.
struct RowAssembler {
    expected_length: usize,
    row: usize,
    length: usize,
    is_null: bool,
    /// The first row whose list has another length, and that length.
    ragged_row: Option<(usize, usize)>,
}

impl RowAssembler {
    fn new(expected_length: usize) -> Self {
        Self { expected_length, row: 0, length: 0, is_null: false, ragged_row: None }
    }

    fn push(&mut self, position: usize, value: &StoredValue, store: &mut impl FnMut(usize, usize, &StoredValue)) {
        if position == 0 && self.length > 0 {
            self.finish_row(store);
        }
        self.is_null = position == 0 && matches!(value, StoredValue::Scalar(Scalar::Null));
        self.length = position + 1;
        store(self.row, position, value);
    }

    fn finish_row(&mut self, store: &mut impl FnMut(usize, usize, &StoredValue)) {
        if self.length != self.expected_length && !self.is_null {
            self.ragged_row.get_or_insert((self.row, self.length));
        }
        (self.length..self.expected_length).for_each(|position| store(self.row, position, &NULL));
        self.row += 1;
    }
}
