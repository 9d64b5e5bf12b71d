//! The tasks of the multilevel initialisation, which [`spotsne_tsne::layout`] describes.

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_runtime::{Task, TaskContext};
use spotsne_simd::random::Random;
use spotsne_tsne::affinity::ConditionalAffinity;
use spotsne_tsne::layout::{AggregateLabels, Aggregates, CoarseGraph, CoarseLayout, sum_coarse_edges};
use spotsne_tsne::rows::RowMatrix;

use super::blocks::{Block, Blocks, LAYOUT_KEY, StoredAggregates, read_matrix};
use crate::stages::table::StoredRows;

pub fn write_aggregates(aggregates: &Aggregates, context: &TaskContext) -> Result<StoredAggregates> {
    Ok(StoredAggregates {
        labels: context.append_value(&aggregates.labels)?,
        stats: context.append_array(&aggregates.stats)?,
        centroids: context.append_array(&aggregates.centroids.values)?,
    })
}

/// Writes the coarse edges that leave `block`, given its `outgoing` affinities to each block.
pub fn write_coarse_edges(
    blocks: &[Block],
    block: usize,
    outgoing: &[&[ConditionalAffinity]],
    context: &TaskContext,
) -> Result<Option<BlobRange>> {
    if blocks[block].aggregates.is_none() {
        return Ok(None);
    }
    let (own_labels, mut edges) = (read_labels(&blocks[block], context)?, Vec::new());
    for (other_block, affinities) in outgoing.iter().enumerate().filter(|(_, affinities)| !affinities.is_empty()) {
        edges.extend(sum_coarse_edges(
            affinities,
            &own_labels,
            &read_labels(&blocks[other_block], context)?,
            other_block,
        ));
    }
    context.append_array(&edges).map(Some)
}

fn read_labels(block: &Block, context: &TaskContext) -> Result<AggregateLabels> {
    context.read_value(block.aggregates.unwrap_or_default().labels)
}

/// Returns the elongation of the graph of all aggregates and, if that is at least `min_elongation`, its layout.
#[derive(Serialize, Deserialize)]
pub struct ComputeCoarseLayout {
    /// One for each block.
    pub edges: Vec<BlobRange>,
    pub perplexity: f64,
    pub min_elongation: f64,
    pub dims: usize,
    pub seed: u64,
}

impl Task for ComputeCoarseLayout {
    const NAME: &str = "embed.coarse_layout";
    type Broadcast = Blocks;
    type Output = (f64, Option<BlobRange>);

    fn run_task(self, blocks: Blocks, context: &TaskContext) -> Result<Self::Output> {
        let aggregates: Vec<_> = blocks.iter().map(|block| block.aggregates.unwrap_or_default()).collect();
        let stats = aggregates.iter().map(|block| context.read_array(block.stats)).collect::<Result<Vec<_>>>()?;
        let edges = self.edges.iter().map(|&edges| context.read_array(edges)).collect::<Result<Vec<_>>>()?;
        let graph = CoarseGraph::new(&stats, &edges, self.perplexity);
        drop(edges);
        let elongation = graph.estimate_elongation();
        if elongation < self.min_elongation {
            return Ok((elongation, None));
        }
        let ranges = aggregates.iter().map(|block| block.centroids).collect();
        let centroids = read_matrix(context, &StoredRows { width: blocks[0].values.width, ranges })?;
        let layout = CoarseLayout::compute(graph, centroids, self.dims, Random::new(self.seed, LAYOUT_KEY));
        Ok((elongation, Some(context.append_value(&layout)?)))
    }
}

/// Writes a block's initial positions, interpolated from the coarse layout.
#[derive(Serialize, Deserialize)]
pub struct InterpolateBlock {
    pub layout: BlobRange,
    pub block: usize,
    pub dims: usize,
}

impl Task for InterpolateBlock {
    const NAME: &str = "embed.interpolate";
    type Broadcast = Blocks;
    type Output = ();

    fn run_task(self, blocks: Blocks, context: &TaskContext) -> Result<()> {
        let (layout, block): (CoarseLayout, _) = (context.read_value(self.layout)?, &blocks[self.block]);
        // The PCA initialisation is small beside the layout. It remains as a perturbation that separates coincident rows.
        let mut positions = RowMatrix::new(context.read_array(block.initial_positions)?, self.dims);
        layout.add_positions(
            self.block,
            &read_matrix(context, &block.values)?,
            &read_labels(block, context)?,
            &mut positions,
        );
        context.append_array(&positions.values).map(drop)
    }
}
