//! The stages that read input files as a [`Table`], and that write an embedding of it.

mod options;
mod reader;
mod results;
mod sampling;
mod summaries;
mod tasks;
mod write_tasks;
mod writer;

use spotsne_core::{Error, InputInfo, Result};
pub use spotsne_formats::embedding::{EmbeddingFiles, KldCurve};
pub use spotsne_formats::table::{Preprocessing, RowMetadata, StoredRows, Table, TableSpec};
use spotsne_runtime::{PlanContext, TaskContext, TaskRegistry};

pub use self::options::{DecimalMark, Metric, TableOptions};
pub use self::reader::{FilesReport, TableReader, TableReport};
pub use self::results::RowResults;
pub use self::tasks::open_table_input;
pub use self::writer::EmbeddingWriter;

/// A task holds a few batches of rows at a time, however long its split is.
pub(crate) const TASK_MEMORY: u64 = 48 << 20;

pub fn register_tasks(registry: &mut TaskRegistry) {
    registry
        .add_task::<tasks::InferSchema>()
        .add_task::<tasks::ReadSplit>()
        .add_task::<tasks::AttachLabels>()
        .add_task::<results::AttachResults>()
        .add_task::<summaries::GroupByCluster>()
        .add_task::<summaries::ComputeMedians>()
        .add_task::<summaries::WriteSummaries>()
        .add_task::<write_tasks::PlanFcs>()
        .add_task::<write_tasks::WriteEmbedding>();
}

/// Returns the values of `rows` in row-major order.
pub fn read_rows(context: &TaskContext, rows: &StoredRows) -> Result<Vec<f32>> {
    let mut values = vec![0f32; rows.row_count() as usize * rows.width as usize];
    let mut unfilled: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
    for bytes in context.read_ranges(&rows.ranges)? {
        let target =
            unfilled.split_off_mut(..bytes.len()).ok_or_else(|| Error::internal("a range ends within a row"))?;
        target.copy_from_slice(&bytes);
    }
    Ok(values)
}

fn get_table_inputs<'a>(context: &'a PlanContext, spec: &TableSpec) -> Result<Vec<&'a InputInfo>> {
    if spec.inputs.is_empty() {
        return Err(Error::bad_input("the table has no inputs"));
    }
    spec.inputs.iter().map(|&index| context.get_input(index as usize)).collect()
}
