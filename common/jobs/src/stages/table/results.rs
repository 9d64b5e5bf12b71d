//! Appends a job's per-row results to the copied columns of its table, so that every format writes them.

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_formats::embedding::{CLUSTER_COLUMN, NOVELTY_COLUMN};
use spotsne_formats::table::{ColumnOrigin, TextColumnBuilder};
use spotsne_formats::typed_column::Scalar;
use spotsne_runtime::{PlanContext, Stage, Task, TaskContext};

use super::writer::MAX_TASK_COUNT;
use super::{RowMetadata, StoredRows, TASK_MEMORY, Table, read_rows};

/// Each has a width of 1, and a row for each row of the table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RowResults {
    /// Its values are the bits of `u32` ids, from 0.
    pub clusters: Option<StoredRows>,
    pub novelty: Option<StoredRows>,
}

impl RowResults {
    /// The clusters become the label, unless the table has one.
    pub(super) async fn attach_to_table(&self, context: &PlanContext, table: &mut Table) -> Result<()> {
        if self.clusters.is_none() && self.novelty.is_none() {
            return Ok(());
        }
        let row_offsets = table.list_row_offsets();
        let slice_segment = |(index, &[start, end]): (usize, &[u64; 2])| {
            let [clusters, novelty] = [&self.clusters, &self.novelty].map(|it| Some(it.as_ref()?.slice(start..end)));
            (table.segments[index].metadata, Self { clusters, novelty })
        };
        let segments: Vec<_> = row_offsets.array_windows().enumerate().map(slice_segment).collect();
        let chunks = segments.chunks(segments.len().div_ceil(MAX_TASK_COUNT));
        let stage = Stage::new("write", &(), chunks.map(|chunk| (AttachResults(chunk.to_vec()), TASK_MEMORY)));
        let ranges = context.run_stage(stage).await?.outputs.concat();
        table.segments.iter_mut().zip(ranges).for_each(|(segment, range)| segment.metadata = range);

        if self.clusters.is_some() {
            let column = table.columns.add_metadata_column(CLUSTER_COLUMN, ColumnOrigin::Result);
            table.columns.label.get_or_insert(column);
        }
        if self.novelty.is_some() {
            table.columns.add_metadata_column(NOVELTY_COLUMN, ColumnOrigin::Result);
        }
        Ok(())
    }
}

/// Holds the [`RowMetadata`] and the results of some segments, and returns the new metadata of each.
#[derive(Serialize, Deserialize)]
pub struct AttachResults(Vec<(BlobRange, RowResults)>);

impl Task for AttachResults {
    const NAME: &str = "table.attach_results";
    type Broadcast = ();
    type Output = Vec<BlobRange>;

    fn run_task(self, (): (), context: &TaskContext) -> Result<Vec<BlobRange>> {
        let attach_segment = |(range, RowResults { clusters, novelty })| {
            let mut metadata: RowMetadata = context.read_value(range)?;
            let mut append_column = |rows: Option<StoredRows>, push: fn(&mut TextColumnBuilder, f32)| -> Result<()> {
                let (Some(rows), mut column) = (rows, TextColumnBuilder::default()) else { return Ok(()) };
                read_rows(context, &rows)?.into_iter().for_each(|value| push(&mut column, value));
                metadata.columns.push(column.into_column());
                Ok(())
            };
            append_column(clusters, |column, id| column.push_category(Scalar::Integer(id.to_bits().into())))?;
            append_column(novelty, |column, score| column.push_scalar(Scalar::Float(score)))?;
            context.append_value(&metadata)
        };
        self.0.into_iter().map(attach_segment).collect()
    }
}
