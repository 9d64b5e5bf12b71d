//! From blocks of rows to their rows of the affinity matrix.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Error, Result};
use spotsne_runtime::{Task, TaskContext};
use spotsne_tsne::affinity::{self, ConditionalAffinity};
use spotsne_tsne::graph::AffinityMatrix;
use spotsne_tsne::layout::Aggregates;
use spotsne_tsne::neighbours::{self, BlockReader, DuplicateGroups, GroundTruth, IvfIndex, ProbeParams};

use super::blocks::{AffinityList, Block, Blocks, StoredAggregates, index_by_block, read_affinity_lists, read_matrix};
use super::layout::{write_aggregates, write_coarse_edges};
use super::partition::{BlockIndex, PartitionModel};
use crate::stages::table::{StoredRows, read_rows};

#[derive(Serialize, Deserialize)]
struct TunedIndex {
    index: IvfIndex,
    probes: ProbeParams,
    ground_truth: GroundTruth,
}

/// Merges the blocks' indices, and writes the [`TunedIndex`] with the fewest probes that attain `recall`.
#[derive(Serialize, Deserialize)]
pub struct TuneIndex {
    pub model: BlobRange,
    pub recall: f64,
}

impl Task for TuneIndex {
    const NAME: &str = "embed.tune_index";
    type Broadcast = Blocks;
    type Output = ();

    fn run_task(self, blocks: Blocks, context: &TaskContext) -> Result<()> {
        let PartitionModel { recall_queries, .. } = context.read_value(self.model)?;
        let BlockIndex { lists, mut ground_truth } = context.read_value(blocks[0].index)?;
        let mut lists = vec![lists];
        for block in &blocks[1..] {
            let block_index: BlockIndex = context.read_value(block.index)?;
            ground_truth.merge_neighbours(&block_index.ground_truth);
            lists.push(block_index.lists);
        }
        let index = IvfIndex::new(&lists);
        let probes = ground_truth.tune_probes(&recall_queries, &index, self.recall);
        context.append_value(&TunedIndex { index, probes, ground_truth }).map(drop)
    }
}

/// Searches the kNN of a block's rows, and writes their conditional affinities p(j|i), grouped by the block of j.
#[derive(Serialize, Deserialize)]
pub struct SearchBlock {
    /// The blob of [`TuneIndex`].
    pub index: BlobRange,
    pub block: usize,
    /// The blocks that were split from this block's bucket. Identical rows share a bucket.
    pub bucket_blocks: Range<usize>,
    pub neighbour_count: usize,
    pub perplexity: f64,
    pub link_duplicates: bool,
    /// The target row count of an aggregate. Without it, no aggregates are written.
    pub aggregate_size: Option<usize>,
    pub seed: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SearchedBlock {
    pub outgoing: Vec<AffinityList>,
    /// The neighbours that were found for recall queries, and how many of them are true neighbours.
    pub checked_count: u64,
    pub true_count: u64,
    /// The block's rows that are identical to another row, and the groups of such rows that start in this block.
    pub duplicate_row_count: u64,
    pub duplicate_group_count: u64,
    pub aggregates: Option<StoredAggregates>,
}

impl Task for SearchBlock {
    const NAME: &str = "embed.search";
    type Broadcast = Blocks;
    type Output = SearchedBlock;

    fn run_task(self, blocks: Blocks, context: &TaskContext) -> Result<SearchedBlock> {
        let Self { block, neighbour_count, perplexity, .. } = self;
        let TunedIndex { index, probes, ground_truth } = context.read_value(self.index)?;
        let rows = read_matrix(context, &blocks[block].values)?;
        let reader = StoredBlockReader { blocks: &blocks, context };
        let mut neighbours = neighbours::search_block(block, &rows, &index, probes, neighbour_count, &reader)?;
        let read_hashes = |block: usize| context.read_array(blocks[block].row_hashes);
        let duplicates = DuplicateGroups::find(block, self.bucket_blocks, neighbour_count, read_hashes)?;
        if self.link_duplicates {
            duplicates.link_members(&mut neighbours, self.seed);
        }
        let (true_count, checked_count) = ground_truth.count_true_neighbours(block, &neighbours);

        let affinities = affinity::compute_conditional_affinities(neighbours, perplexity, blocks.len());
        let mut outgoing = Vec::new();
        for (other_block, list) in affinities.iter().enumerate().filter(|(_, list)| !list.is_empty()) {
            outgoing.push(AffinityList { other_block, range: context.append_array(list)? });
        }
        let aggregates =
            self.aggregate_size.map(|size| Aggregates::build(&rows, affinities.group(block), perplexity, size));
        Ok(SearchedBlock {
            outgoing,
            checked_count,
            true_count,
            duplicate_row_count: duplicates.count_rows() as u64,
            duplicate_group_count: duplicates.count_groups() as u64,
            aggregates: aggregates.map(|aggregates| write_aggregates(&aggregates, context)).transpose()?,
        })
    }
}

struct StoredBlockReader<'a> {
    blocks: &'a [Block],
    context: &'a TaskContext,
}

impl BlockReader for StoredBlockReader<'_> {
    type Error = Error;

    fn read_rows(&self, block: usize, ranges: &[Range<usize>]) -> Result<Vec<f32>> {
        let values = &self.blocks[block].values;
        let groups = ranges.chunk_by(|left, right| left.end == right.start);
        let ranges =
            groups.flat_map(|group| values.slice(group[0].start as u64..group[group.len() - 1].end as u64).ranges);
        read_rows(self.context, &StoredRows { width: values.width, ranges: ranges.collect() })
    }
}

/// Writes a block's rows of the joint affinities, p_ij ∝ p(j|i) + p(i|j), without those up to `prune_threshold`.
#[derive(Serialize, Deserialize)]
pub struct SymmetriseBlock {
    pub block: usize,
    pub outgoing: Vec<AffinityList>,
    pub incoming: Vec<AffinityList>,
    pub prune_threshold: f32,
}

#[derive(Serialize, Deserialize)]
pub struct SymmetrisedBlock {
    /// Σ weight · ln weight over the block's edges.
    pub negative_entropy: f64,
    pub matrix: BlobRange,
    /// Set if the block has aggregates.
    pub coarse_edges: Option<BlobRange>,
}

impl Task for SymmetriseBlock {
    const NAME: &str = "embed.symmetrise";
    type Broadcast = Blocks;
    type Output = SymmetrisedBlock;

    fn run_task(self, blocks: Blocks, context: &TaskContext) -> Result<SymmetrisedBlock> {
        let lists = [read_affinity_lists(context, &self.outgoing)?, read_affinity_lists(context, &self.incoming)?];
        let [outgoing, incoming] =
            lists.each_ref().map(|lists| index_by_block::<ConditionalAffinity>(lists, blocks.len()));
        let row_count = blocks[self.block].row_count();
        let (matrix, negative_entropy) =
            AffinityMatrix::symmetrise_affinities(self.block, row_count, &outgoing, &incoming, self.prune_threshold);
        let matrix = context.append_value(&matrix)?;
        let coarse_edges = write_coarse_edges(&blocks, self.block, &outgoing, context)?;
        Ok(SymmetrisedBlock { negative_entropy, matrix, coarse_edges })
    }
}
