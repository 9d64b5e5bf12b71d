//! The stages that write the model file, which `transform` reads.

use spotsne_core::{BlobRange, Output, Result};
use spotsne_runtime::Stage;

use super::EmbedPlan;
use super::graph::Partition;
use crate::embed::tasks::model::{EncodeModelLists, EncodeModelPreamble, EncodeModelSection};
use crate::stages::table::{Preprocessing, StoredRows};
use crate::transform::model_file::{CLUSTERS_TAG, ModelHeader, POSITIONS_TAG};

const STAGE_NAME: &str = "model";

/// The sections that are encoded before the blocks are released.
pub struct PartialModel {
    preamble: BlobRange,
    lists: Vec<BlobRange>,
}

impl EmbedPlan<'_> {
    pub async fn start_model(
        &self,
        partition: &Partition,
        preprocessing: Preprocessing,
        has_clusters: bool,
    ) -> Result<PartialModel> {
        let Self { context, settings, model } = self;
        let header = ModelHeader { row_count: model.row_count as u32, dims: settings.dims as u32, has_clusters };
        let task = EncodeModelPreamble { header, preprocessing, partition_model: partition.model };
        let stage = Stage::new(STAGE_NAME, &(), [(task, model.estimate_partition_model_memory())]);
        let preamble = context.run_stage(stage).await?.blobs[0];
        let stage = self.create_block_stage(STAGE_NAME, &partition.blocks, |block| EncodeModelLists {
            block,
            table_row_count: model.row_count,
            seed: settings.seed,
        });
        Ok(PartialModel { preamble, lists: context.run_stage(stage).await?.blobs })
    }

    /// `positions` and `clusters` are in the table's row order.
    pub async fn finish_model(
        &self,
        name: String,
        PartialModel { preamble, lists }: PartialModel,
        positions: &StoredRows,
        clusters: Option<&StoredRows>,
    ) -> Result<Output> {
        let mut tasks = Vec::new();
        for (tag, rows) in [(POSITIONS_TAG, positions)].into_iter().chain(clusters.map(|rows| (CLUSTERS_TAG, rows))) {
            let sections = self.model.iter_chunks().map(|chunk| EncodeModelSection { tag, rows: rows.slice(chunk) });
            tasks.extend(sections.map(|task| (task, self.model.estimate_chunk_memory())));
        }
        let results = self.context.run_stage(Stage::new(STAGE_NAME, &(), tasks)).await?.blobs;
        Ok(Output::new(name, [vec![preamble], results, lists].concat()))
    }
}
