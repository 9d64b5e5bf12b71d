//! From the conditional affinities to each row's Leiden cluster. [`spotsne_tsne::leiden`] describes the algorithm.

use bytemuck::Pod;
use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_runtime::{Task, TaskContext, TaskRegistry};
use spotsne_simd::random::Random;
use spotsne_tsne::leiden::{AggregateGraph, BlockGraph, Clustering, Objective, select_nearest_edges};
use spotsne_tsne::rows::Groups;

use super::blocks::{AffinityList, Blocks, index_by_block, read_affinity_lists};

/// The key of the random streams, like those of [`super::blocks`].
const LEIDEN_KEY: u64 = 16 << 40;

pub fn register_tasks(registry: &mut TaskRegistry) {
    registry
        .add_task::<SelectEdges>()
        .add_task::<BuildBlockGraph>()
        .add_task::<RefineBlock>()
        .add_task::<AggregateBlock>()
        .add_task::<ClusterAggregateGraph>()
        .add_task::<LabelRows>();
}

/// The fields of one block's [`spotsne_tsne::leiden::Subclusters`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StoredSubclusters {
    labels: BlobRange,
    row_counts: BlobRange,
    clusters: BlobRange,
    count: u32,
}

/// The subclusters of every block.
#[derive(Default, Serialize, Deserialize)]
pub struct BlockSubclusters {
    blocks: Vec<StoredSubclusters>,
    /// The index of each block's first subcluster.
    offsets: Vec<u32>,
}

impl BlockSubclusters {
    pub fn new(blocks: Vec<StoredSubclusters>) -> Self {
        let offsets = blocks.iter().scan(0, |end, block| Some(std::mem::replace(end, *end + block.count))).collect();
        Self { blocks, offsets }
    }

    pub fn count_subclusters(&self) -> u64 {
        self.blocks.iter().map(|block| u64::from(block.count)).sum()
    }

    fn read_labels(&self, context: &TaskContext, block: usize) -> Result<(Vec<u16>, u32)> {
        Ok((context.read_array(self.blocks[block].labels)?, self.offsets[block]))
    }

    fn concatenate_arrays<T: Pod>(
        &self,
        context: &TaskContext,
        get_range: fn(&StoredSubclusters) -> BlobRange,
    ) -> Result<Vec<T>> {
        let ranges: Vec<_> = self.blocks.iter().map(get_range).collect();
        Ok(bytemuck::pod_collect_to_vec(&context.read_ranges(&ranges)?.concat()))
    }
}

/// Writes the edges from a block's rows to their `neighbour_count` nearest neighbours, one list for each other block.
#[derive(Serialize, Deserialize)]
pub struct SelectEdges {
    pub block: usize,
    pub outgoing: Vec<AffinityList>,
    pub neighbour_count: usize,
}

impl Task for SelectEdges {
    const NAME: &str = "embed.select_edges";
    type Broadcast = Blocks;
    type Output = Vec<AffinityList>;

    fn run_task(self, blocks: Blocks, context: &TaskContext) -> Result<Vec<AffinityList>> {
        let lists = read_affinity_lists(context, &self.outgoing)?;
        let (row_count, outgoing) = (blocks[self.block].row_count(), index_by_block(&lists, blocks.len()));
        let edges = select_nearest_edges(self.block, row_count, &outgoing, self.neighbour_count);
        let lists = edges.iter().enumerate().filter(|(_, list)| !list.is_empty());
        lists.map(|(other_block, list)| Ok(AffinityList { other_block, range: context.append_array(list)? })).collect()
    }
}

/// Writes a [`BlockGraph`] from lists of [`SelectEdges`], and returns its volume.
#[derive(Serialize, Deserialize)]
pub struct BuildBlockGraph {
    pub block: usize,
    pub outgoing: Vec<AffinityList>,
    pub incoming: Vec<AffinityList>,
}

impl Task for BuildBlockGraph {
    const NAME: &str = "embed.build_block_graph";
    type Broadcast = Blocks;
    type Output = u64;

    fn run_task(self, blocks: Blocks, context: &TaskContext) -> Result<u64> {
        let lists = [read_affinity_lists(context, &self.outgoing)?, read_affinity_lists(context, &self.incoming)?];
        let [outgoing, incoming] = lists.each_ref().map(|lists| index_by_block(lists, blocks.len()));
        let graph = BlockGraph::new(self.block, blocks[self.block].row_count(), &outgoing, &incoming);
        context.append_value(&graph)?;
        Ok(graph.get_volume())
    }
}

/// The parameters of one Leiden iteration.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LeidenIteration {
    pub index: u32,
    pub objective: Objective,
    pub seed: u64,
}

impl LeidenIteration {
    fn create_random(&self, stream: u32) -> Random {
        Random::new(self.seed, LEIDEN_KEY + (u64::from(self.index) << 32) + u64::from(stream))
    }
}

/// Moves a block's rows between the clusters of the previous iteration, and writes its new subclusters.
#[derive(Serialize, Deserialize)]
pub struct RefineBlock {
    pub block: u32,
    pub graph: BlobRange,
    /// A [`Clustering`] of the broadcast subclusters, except in the first iteration.
    pub clustering: Option<BlobRange>,
    pub iteration: LeidenIteration,
}

impl Task for RefineBlock {
    const NAME: &str = "embed.refine_block";
    type Broadcast = BlockSubclusters;
    type Output = StoredSubclusters;

    fn run_task(self, subclusters: BlockSubclusters, context: &TaskContext) -> Result<StoredSubclusters> {
        let graph: BlockGraph = context.read_value(self.graph)?;
        let mut previous = None;
        if let Some(clustering) = self.clustering {
            let labels = graph.gather_subclusters(|block| subclusters.read_labels(context, block))?;
            previous = Some((context.read_value(clustering)?, labels));
        }
        let refined =
            graph.refine_clusters(previous, self.iteration.objective, self.iteration.create_random(self.block));
        Ok(StoredSubclusters {
            labels: context.append_array(&refined.labels)?,
            row_counts: context.append_array(&refined.row_counts)?,
            clusters: context.append_array(&refined.clusters)?,
            count: refined.clusters.len() as u32,
        })
    }
}

/// Writes a block's nodes of the [`AggregateGraph`].
#[derive(Serialize, Deserialize)]
pub struct AggregateBlock {
    pub graph: BlobRange,
}

impl Task for AggregateBlock {
    const NAME: &str = "embed.aggregate_block";
    type Broadcast = BlockSubclusters;
    type Output = ();

    fn run_task(self, subclusters: BlockSubclusters, context: &TaskContext) -> Result<()> {
        let graph: BlockGraph = context.read_value(self.graph)?;
        let labels = graph.gather_subclusters(|block| subclusters.read_labels(context, block))?;
        context.append_value(&graph.aggregate_edges(&labels)).map(drop)
    }
}

/// Writes the [`Clustering`] of the subclusters, and returns its cluster count and its modularity.
#[derive(Serialize, Deserialize)]
pub struct ClusterAggregateGraph {
    /// The blobs of [`AggregateBlock`].
    pub parts: Vec<BlobRange>,
    pub iteration: LeidenIteration,
}

impl Task for ClusterAggregateGraph {
    const NAME: &str = "embed.cluster_aggregate_graph";
    type Broadcast = BlockSubclusters;
    type Output = (u32, f64);

    fn run_task(self, subclusters: BlockSubclusters, context: &TaskContext) -> Result<(u32, f64)> {
        let mut graph = AggregateGraph::default();
        for part in self.parts {
            graph.append_nodes(&context.read_value(part)?);
        }
        let row_counts = subclusters.concatenate_arrays(context, |block| block.row_counts)?;
        let labels =
            (self.iteration.index > 0).then(|| subclusters.concatenate_arrays(context, |block| block.clusters));
        let random = self.iteration.create_random(u32::MAX);
        let clustering = Clustering::new(&graph, &row_counts, labels.transpose()?, self.iteration.objective, random);
        context.append_value(&clustering)?;
        Ok((clustering.count_clusters() as u32, clustering.modularity))
    }
}

/// Writes one partition for each chunk of the table, with the index and the cluster of each of the block's rows.
#[derive(Serialize, Deserialize)]
pub struct LabelRows {
    pub block: usize,
    pub input_row_indices: BlobRange,
    pub clustering: BlobRange,
    pub rows_per_chunk: usize,
    pub chunk_count: usize,
}

impl Task for LabelRows {
    const NAME: &str = "embed.label_rows";
    type Broadcast = BlockSubclusters;
    type Output = ();

    fn run_task(self, subclusters: BlockSubclusters, context: &TaskContext) -> Result<()> {
        let clustering: Clustering = context.read_value(self.clustering)?;
        let row_indices: Vec<u32> = context.read_array(self.input_row_indices)?;
        let (labels, offset) = subclusters.read_labels(context, self.block)?;
        let records = row_indices.iter().zip(&labels).map(|(&index, &label)| {
            (index as usize / self.rows_per_chunk, [index, clustering.labels[offset as usize + usize::from(label)]])
        });
        let records = Groups::new(self.chunk_count, records);
        context.write_partitions(&Vec::<&[u8]>::from_iter(records.iter().map(bytemuck::cast_slice)))
    }
}
