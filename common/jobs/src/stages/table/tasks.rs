//! The tasks that copy the rows of the inputs to the store.

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_formats::table::{
    self, ColumnOrigin, RowSegment, Split, SplitResult, TableInput, TableSchema, TextColumnBuilder, labels, split,
};
use spotsne_runtime::{Task, TaskContext};

use super::{Preprocessing, RowMetadata, Table, TableSpec};
use crate::stages::input_files::open_input_files;

/// `index` refers to the job's inputs.
pub fn open_table_input(context: &TaskContext, index: u32, is_store: bool) -> Result<TableInput> {
    let store_files = is_store.then(|| open_input_files(context));
    Ok(TableInput { source: context.open_input(index as usize)?, store_files })
}

#[derive(Serialize, Deserialize)]
pub struct InferSchema {
    /// Replaces the preprocessing that the inputs would be given.
    pub saved: Option<Preprocessing>,
}

impl Task for InferSchema {
    const NAME: &str = "table.infer_schema";
    type Broadcast = TableSpec;
    /// With [`Table::input_plans`].
    type Output = (TableSchema, Vec<BlobRange>);

    fn run_task(self, spec: TableSpec, context: &TaskContext) -> Result<Self::Output> {
        let open_input = |index| open_table_input(context, index, spec.listing.is_store(index));
        let schema = match &self.saved {
            Some(saved) => table::infer_schema_with_preprocessing(&spec, saved, &open_input)?,
            None => table::infer_schema(&spec, &open_input)?,
        };
        let inputs = schema.inputs.iter().filter(|input| input.shares_channels);
        let input_plans = inputs.map(|input| context.append_bytes(&input.plan)).collect::<Result<_>>()?;
        Ok((schema, input_plans))
    }
}

/// Its broadcast omits the lists of inputs, which would make the stage quadratic in their number.
#[derive(Serialize, Deserialize)]
pub struct ReadSplit {
    pub split: Split,
    /// An index in the job's inputs.
    pub input_index: u32,
    pub is_store: bool,
}

#[derive(Serialize, Deserialize)]
pub struct StoredSplit {
    pub stats: SplitResult,
    /// Each with its values. Source rows are relative to the start of the split.
    pub segments: Vec<(RowSegment, BlobRange)>,
}

impl StoredSplit {
    pub fn count_valid_rows(&self) -> u64 {
        self.stats.row_count - self.stats.bad_row_count - self.stats.filtered_row_count
    }
}

impl Task for ReadSplit {
    const NAME: &str = "table.read_split";
    type Broadcast = TableSpec;
    type Output = StoredSplit;

    fn run_task(self, spec: TableSpec, context: &TaskContext) -> Result<StoredSplit> {
        let Self { split, input_index, is_store } = self;
        let mut file = table::open(open_table_input(context, input_index, is_store)?, &spec)?;
        let mut segments = Vec::new();
        let stats = split::read_split(&mut *file, &spec, &split, &mut |rows| {
            let (values, row_count) = (context.append_array(&rows.values)?, rows.source_rows.len() as u64);
            let (first_source_row, metadata) = rows.into_metadata();
            let metadata = context.append_value(&metadata)?;
            segments.push((RowSegment { input: split.input, row_count, metadata, first_source_row }, values));
            Ok(())
        })?;
        Ok(StoredSplit { stats, segments })
    }
}

/// Returns the table with the labels of a file as its last metadata column, and notices about that file.
#[derive(Serialize, Deserialize)]
pub struct AttachLabels {
    pub table: Table,
    pub label_input: u32,
    /// Including the rows that were dropped or not sampled.
    pub input_row_counts: Vec<u64>,
}

impl Task for AttachLabels {
    const NAME: &str = "table.attach_labels";
    type Broadcast = ();
    type Output = (Table, Vec<String>);

    fn run_task(self, (): (), context: &TaskContext) -> Result<Self::Output> {
        let Self { mut table, label_input, input_row_counts } = self;
        let row_counts = [input_row_counts.iter().sum(), table.values.row_count()];
        let (labels, notices) = labels::read_labels(context.open_input(label_input as usize)?, row_counts)?;
        let has_all_input_rows = labels.len() as u64 == row_counts[0];
        let mut input_offsets = vec![0];
        input_row_counts.iter().for_each(|count| input_offsets.push(input_offsets[input_offsets.len() - 1] + count));
        let mut embedded_offset = 0;
        for segment in &mut table.segments {
            let input_offset: u64 = input_offsets[segment.input as usize];
            let mut metadata: RowMetadata = context.read_value(segment.metadata)?;
            let mut column = TextColumnBuilder::default();
            for (embedded_row, source_row) in (embedded_offset..).zip(segment.list_source_rows(&metadata)) {
                let row = if has_all_input_rows { input_offset + source_row } else { embedded_row };
                column.push_row(&labels, row as usize);
            }
            embedded_offset += segment.row_count;
            metadata.columns.push(column.into_column());
            segment.metadata = context.append_value(&metadata)?;
        }
        table.columns.label = Some(table.columns.add_metadata_column("label", ColumnOrigin::LabelFile));
        Ok((table, notices))
    }
}
