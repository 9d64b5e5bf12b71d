//! The stages from the kNN graph to each row's Leiden cluster.

use spotsne_core::{BlobRange, Result};
use spotsne_runtime::Stage;
use spotsne_tsne::leiden::Objective;

use super::EmbedPlan;
use super::graph::{Graph, transpose_lists};
use crate::embed::ClusterReport;
use crate::embed::tasks::GatherRows;
use crate::embed::tasks::clusters::{
    AggregateBlock, BlockSubclusters, BuildBlockGraph, ClusterAggregateGraph, LabelRows, LeidenIteration, RefineBlock,
    SelectEdges,
};
use crate::stages::table::StoredRows;

const STAGE_NAME: &str = "leiden";
/// The k of the clustered graph, unless the job has searched fewer neighbours.
const MAX_NEIGHBOUR_COUNT: usize = 30;
/// Each edge takes 4 bytes in the directed lists, and in the adjacency lists of both of its rows.
pub const DISK_BYTES_PER_ROW: u64 = 3 * 4 * MAX_NEIGHBOUR_COUNT as u64;
const MAX_ITERATION_COUNT: u32 = 8;
/// The last iteration is the first that raises the modularity by less than this.
const MODULARITY_TOLERANCE: f64 = 1e-3;

/// The result of one iteration.
#[derive(Default)]
struct LeidenState {
    subclusters: BlockSubclusters,
    clustering: Option<BlobRange>,
    cluster_count: u32,
    modularity: f64,
    /// The stages whose blobs this refers to.
    stages: Vec<u32>,
}

impl EmbedPlan<'_> {
    /// Returns each row's cluster as a `u32`, in the table's row order.
    pub async fn cluster_rows(&self, graph: &Graph, resolution: f64) -> Result<(StoredRows, ClusterReport)> {
        let context = self.context;
        let neighbour_count = self.settings.neighbour_count.min(MAX_NEIGHBOUR_COUNT);
        let stage = self.create_block_stage(STAGE_NAME, &graph.blocks, |block| SelectEdges {
            block,
            outgoing: graph.outgoing[block].clone(),
            neighbour_count,
        });
        let selected = context.run_stage(stage).await?;
        let tasks = transpose_lists(&selected.outputs).into_iter().enumerate().map(|(block, incoming)| {
            let outgoing = selected.outputs[block].clone();
            let memory = estimate_graph_memory(outgoing.iter().chain(&incoming).map(|list| list.range.length).sum());
            (BuildBlockGraph { block, outgoing, incoming }, memory)
        });
        let built = context.run_stage(Stage::new(STAGE_NAME, &graph.blocks, tasks)).await?;
        context.release_stage(selected.stage);

        let objective = Objective { resolution, total_volume: built.outputs.iter().sum() };
        let mut best = LeidenState { modularity: f64::NEG_INFINITY, ..LeidenState::default() };
        let mut iteration_count = 0;
        while iteration_count < MAX_ITERATION_COUNT {
            let iteration = LeidenIteration { index: iteration_count, objective, seed: self.settings.seed };
            let mut other = self.run_leiden_iteration(&built.blobs, &best, iteration).await?;
            iteration_count += 1;
            // Blocks move their rows concurrently, so an iteration can lower the modularity.
            let gain = other.modularity - best.modularity;
            if gain > 0.0 {
                std::mem::swap(&mut best, &mut other);
            }
            other.stages.into_iter().for_each(|stage| context.release_stage(stage));
            if gain < MODULARITY_TOLERANCE {
                break;
            }
        }
        context.release_stage(built.stage);

        let clusters = self.gather_clusters(graph, &best).await?;
        best.stages.into_iter().for_each(|stage| context.release_stage(stage));
        let LeidenState { cluster_count, modularity, .. } = best;
        let noun = if cluster_count == 1 { "cluster" } else { "clusters" };
        context.add_notice(format!("Leiden found {cluster_count} {noun}, with a modularity of {modularity:.4}"));
        Ok((clusters, ClusterReport { resolution, neighbour_count, iteration_count, cluster_count, modularity }))
    }

    async fn run_leiden_iteration(
        &self,
        graphs: &[BlobRange],
        previous: &LeidenState,
        iteration: LeidenIteration,
    ) -> Result<LeidenState> {
        let context = self.context;
        let tasks = (0..).zip(graphs).map(|(block, &graph)| {
            let memory = estimate_graph_memory(graph.length + previous.clustering.map_or(0, |range| range.length));
            (RefineBlock { block, graph, clustering: previous.clustering, iteration }, memory)
        });
        let refined = context.run_stage(Stage::new(STAGE_NAME, &previous.subclusters, tasks)).await?;
        let subclusters = BlockSubclusters::new(refined.outputs);

        let label_bytes = 4 * subclusters.count_subclusters();
        let tasks =
            graphs.iter().map(|&graph| (AggregateBlock { graph }, estimate_graph_memory(graph.length + label_bytes)));
        let aggregated = context.run_stage(Stage::new(STAGE_NAME, &subclusters, tasks)).await?;

        let memory = estimate_graph_memory(aggregated.blobs.iter().map(|part| part.length).sum());
        let task = ClusterAggregateGraph { parts: aggregated.blobs, iteration };
        let clustered = context.run_stage(Stage::new(STAGE_NAME, &subclusters, [(task, memory)])).await?;
        context.release_stage(aggregated.stage);
        let (clustering, stages) = (Some(clustered.blobs[0]), vec![refined.stage, clustered.stage]);
        let (cluster_count, modularity) = clustered.into_output();
        Ok(LeidenState { subclusters, clustering, cluster_count, modularity, stages })
    }

    async fn gather_clusters(&self, graph: &Graph, state: &LeidenState) -> Result<StoredRows> {
        let Self { context, model, .. } = self;
        let clustering = state.clustering.expect("an iteration has run");
        let tasks = graph.blocks.iter().map(|block| block.input_row_indices).enumerate().map(|(block, indices)| {
            let (rows_per_chunk, chunk_count) = (model.rows_per_chunk() as usize, model.iter_chunks().count());
            let task = LabelRows { block, input_row_indices: indices, clustering, rows_per_chunk, chunk_count };
            (task, estimate_graph_memory(indices.length + clustering.length))
        });
        let labelled = context.run_stage(Stage::new(STAGE_NAME, &state.subclusters, tasks)).await?;
        let tasks = model.iter_chunks().enumerate().map(|(chunk, rows)| {
            let (first_row, table_row_count) = (rows.start, model.row_count);
            let task = GatherRows { chunk, first_row, dims: 1, neighbour_count: None, table_row_count };
            (task, model.estimate_chunk_memory())
        });
        let blobs = labelled.blobs.iter().map(|range| range.blob).collect();
        let gathered = context.run_stage(Stage::new(STAGE_NAME, &blobs, tasks)).await?;
        context.release_stage(labelled.stage);
        Ok(StoredRows { width: 1, ranges: gathered.outputs.into_iter().map(|(clusters, _)| clusters).collect() })
    }
}

/// A task holds a few copies of the `input_bytes` of its graph.
fn estimate_graph_memory(input_bytes: u64) -> u64 {
    (1 << 20) + 6 * input_bytes
}
