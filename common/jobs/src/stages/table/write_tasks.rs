//! The tasks that format the files of a finished embedding.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result, Source};
use spotsne_formats::embedding::{EmbeddedRows, Embedding, EmbeddingData, FcsPlan, FilePart};
use spotsne_formats::table::plan::InputPlan;
use spotsne_runtime::{Task, TaskContext};

use super::{KldCurve, RowMetadata, StoredRows, Table, read_rows};
use crate::stages::WRITE_BUFFER_BYTES;

#[derive(Serialize, Deserialize)]
pub struct FinishedEmbedding {
    pub table: Table,
    pub positions: StoredRows,
    pub curve: KldCurve,
    /// The output of [`PlanFcs`].
    pub fcs_plan: Option<BlobRange>,
}

/// Returns a serialised [`FcsPlan`].
#[derive(Serialize, Deserialize)]
pub struct PlanFcs {
    pub is_copy: bool,
}

impl Task for PlanFcs {
    const NAME: &str = "table.plan_fcs";
    type Broadcast = FinishedEmbedding;
    type Output = BlobRange;

    fn run_task(self, finished: FinishedEmbedding, context: &TaskContext) -> Result<BlobRange> {
        context.append_value(&FcsPlan::new(&StoredEmbedding::new(context, &finished).as_embedding(), self.is_copy)?)
    }
}

#[derive(Serialize, Deserialize)]
pub struct WriteEmbedding(pub Vec<FilePart>);

impl Task for WriteEmbedding {
    const NAME: &str = "table.write_embedding";
    type Broadcast = FinishedEmbedding;
    /// The bytes of each part.
    type Output = Vec<BlobRange>;

    fn run_task(self, finished: FinishedEmbedding, context: &TaskContext) -> Result<Vec<BlobRange>> {
        let fcs_plan: Option<FcsPlan> = finished.fcs_plan.map(|range| context.read_value(range)).transpose()?;
        let stored = StoredEmbedding::new(context, &finished);
        let embedding = stored.as_embedding();
        let write_part = |part| {
            append_file(context, |out| {
                embedding.write(part, fcs_plan.as_ref(), spotsne_plot::embedding::draw_embedding, out)
            })
        };
        self.0.iter().map(write_part).collect()
    }
}

/// Returns the range of the task's blob that `write` fills.
pub fn append_file(
    context: &TaskContext,
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>,
) -> Result<BlobRange> {
    // An empty append gives the current end of the blob.
    let (start, mut writer) = (context.append_bytes(&[])?, BufWriter::with_capacity(WRITE_BUFFER_BYTES, context));
    write(&mut writer)?;
    writer.flush()?;
    Ok(start.blob.range(start.span().start..context.append_bytes(&[])?.span().start))
}

/// Gives the format writers their data from the store.
struct StoredEmbedding<'a> {
    context: &'a TaskContext,
    finished: &'a FinishedEmbedding,
    /// The first row of each segment, and the end of the last.
    row_offsets: Vec<u64>,
}

impl<'a> StoredEmbedding<'a> {
    fn new(context: &'a TaskContext, finished: &'a FinishedEmbedding) -> Self {
        Self { context, finished, row_offsets: finished.table.list_row_offsets() }
    }

    fn as_embedding(&self) -> Embedding<'_> {
        let (FinishedEmbedding { table, positions, curve, .. }, inputs) = (self.finished, self.context.inputs());
        let input_names = table.spec.inputs.iter().map(|&index| inputs[index as usize].name.as_str()).collect();
        Embedding { table, dims: positions.width as usize, trace: curve, input_names, data: self }
    }
}

impl EmbeddingData for StoredEmbedding<'_> {
    fn read_part(&self, index: usize) -> Result<EmbeddedRows> {
        let segment = &self.finished.table.segments[index];
        let metadata: RowMetadata = self.context.read_value(segment.metadata)?;
        let rows = self.row_offsets[index]..self.row_offsets[index + 1];
        let positions = read_rows(self.context, &self.finished.positions.slice(rows))?;
        let source_rows = segment.list_source_rows(&metadata);
        Ok(EmbeddedRows { input: segment.input as usize, source_rows, positions, metadata: metadata.columns })
    }

    fn read_values(&self, index: usize) -> Result<Vec<f32>> {
        let values = &self.finished.table.values;
        read_rows(self.context, &StoredRows { width: values.width, ranges: vec![values.ranges[index]] })
    }

    fn open_input(&self, index: usize) -> Result<Arc<dyn Source>> {
        self.context.open_input(self.finished.table.spec.inputs[index] as usize)
    }

    fn read_input_plan(&self, index: usize) -> Result<InputPlan> {
        self.context.read_value(self.finished.table.input_plans[index])
    }
}
