//! One block's rows of the undirected, unweighted kNN graph: the first level of the Leiden algorithm.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use spotsne_core::codec::pod_bytes;
use spotsne_simd::random::{Random, mix};

use super::graph::{AggregateGraph, Graph, count_labels};
use super::moves::{merge_singletons, move_nodes};
use super::{Clustering, Objective};
use crate::affinity::ConditionalAffinity;
use crate::neighbours::{BLOCK_LIMIT, BlockRowId};
use crate::rows::Groups;

/// The subcluster count of the whole table that refinement aims for. It bounds the size of the aggregate graph.
const TARGET_SUBCLUSTER_COUNT: f64 = 4096.0;
const MIN_SUBCLUSTER_RESOLUTION: f64 = 128.0;

/// `to` is one of the nearest neighbours of `from`. Each row is indexed within its block.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, packed)]
pub struct KnnEdge {
    from: u16,
    to: u16,
}

/// Returns the edges from each row of `block` to its `k` neighbours of the highest affinity.
///
/// `outgoing` and the result are both indexed by the block of the neighbour.
pub fn select_nearest_edges(
    block: usize,
    row_count: usize,
    outgoing: &[&[ConditionalAffinity]],
    k: usize,
) -> Vec<Vec<KnnEdge>> {
    // Each row orders equal affinities differently, so that no duplicate row becomes a hub.
    let salts: Vec<u32> = (0..row_count).map(|row| mix(BlockRowId::new(block, row).0.into()) as u32).collect();
    let salts = salts.as_slice();
    let keys = outgoing.iter().enumerate().flat_map(|(other_block, list)| {
        list.iter().map(move |&ConditionalAffinity { from, to, affinity }| {
            let salted_target = BlockRowId::new(other_block, to.into()).0 ^ salts[usize::from(from)];
            (usize::from(from), u64::from(!affinity.to_bits()) << 32 | u64::from(salted_target))
        })
    });
    let (mut keys, mut edges) = (Groups::new(row_count, keys), vec![Vec::new(); outgoing.len()]);
    for (row, salt) in salts.iter().enumerate() {
        let range = keys.range(row);
        let keys = &mut keys.items[range];
        let nearest = if k < keys.len() { keys.select_nth_unstable(k).0 } else { keys };
        for target in nearest.iter().map(|&key| BlockRowId(key as u32 ^ salt)) {
            edges[target.block()].push(KnnEdge { from: row as u16, to: target.row() as u16 });
        }
    }
    edges
}

/// The edges of one block's rows. Targets index those rows, followed by the halo: the adjacent rows of other blocks.
#[derive(Serialize, Deserialize)]
pub struct BlockGraph {
    block: usize,
    graph: Graph<u32>,
    /// Grouped by block.
    #[serde(with = "pod_bytes")]
    halo: Vec<BlockRowId>,
}

/// A partition of one block's rows into connected sets, each within one cluster.
pub struct Subclusters {
    /// The subcluster of each row, numbered within the block.
    pub labels: Vec<u16>,
    /// The row count of each subcluster.
    pub row_counts: Vec<u64>,
    /// The cluster of each subcluster.
    pub clusters: Vec<u32>,
}

impl BlockGraph {
    /// Builds the union of the `outgoing` and `incoming` edges of `block`, both indexed by the other block.
    pub fn new(block: usize, row_count: usize, outgoing: &[&[KnnEdge]], incoming: &[&[KnnEdge]]) -> BlockGraph {
        let edge_count = outgoing.iter().chain(incoming).map(|list| list.len()).sum();
        let (mut half_edges, mut halo) = (Vec::with_capacity(edge_count), Vec::new());
        let mut halo_nodes = vec![0; BLOCK_LIMIT];
        for (other_block, (outgoing, incoming)) in outgoing.iter().zip(incoming).enumerate() {
            let pairs = outgoing.iter().map(|edge| (edge.from, edge.to));
            let pairs = pairs.chain(incoming.iter().map(|edge| (edge.to, edge.from)));
            if other_block == block {
                half_edges.extend(pairs.map(|(row, target)| (row, u32::from(target))));
                continue;
            }
            // A lower entry of `halo_nodes` is from an earlier block.
            let first_node = (row_count + halo.len()) as u32;
            half_edges.extend(pairs.map(|(row, target)| {
                let node = &mut halo_nodes[usize::from(target)];
                if *node < first_node {
                    *node = (row_count + halo.len()) as u32;
                    halo.push(BlockRowId::new(other_block, target.into()));
                }
                (row, *node)
            }));
        }
        let targets = Groups::new(row_count, half_edges.iter().map(|&(row, target)| (usize::from(row), target)));
        drop(half_edges);

        let (mut graph, mut last_sources) = (Graph::with_capacity(edge_count), vec![u32::MAX; row_count + halo.len()]);
        for (row, targets) in (0..).zip(targets.iter()) {
            last_sources[row as usize] = row;
            let degree =
                graph.push_edges(targets, |target| std::mem::replace(&mut last_sources[target as usize], row) != row);
            graph.push_node(degree as u64);
        }
        BlockGraph { block, graph, halo }
    }

    /// The sum of the rows' degrees.
    pub fn get_volume(&self) -> u64 {
        self.graph.edges.len() as u64
    }

    /// Returns the subcluster of each row and then of each halo row, numbered across all blocks.
    ///
    /// `read_labels` returns a block's [`Subclusters::labels`], and the subcluster count of the blocks before it.
    pub fn gather_subclusters<E>(
        &self,
        read_labels: impl Fn(usize) -> Result<(Vec<u16>, u32), E>,
    ) -> Result<Vec<u32>, E> {
        let (labels, offset) = read_labels(self.block)?;
        let mut subclusters: Vec<u32> = labels.iter().map(|&label| offset + u32::from(label)).collect();
        for ids in self.halo.chunk_by(|left, right| left.block() == right.block()) {
            let (labels, offset) = read_labels(ids[0].block())?;
            subclusters.extend(ids.iter().map(|id| offset + u32::from(labels[id.row()])));
        }
        Ok(subclusters)
    }

    /// Moves the rows between the `previous` clusters, if there are any, and divides the result into subclusters.
    ///
    /// `previous` also has the result of [`Self::gather_subclusters`] for the subclusters that it partitions.
    pub fn refine_clusters(
        &self,
        previous: Option<(Clustering, Vec<u32>)>,
        objective: Objective,
        mut random: Random,
    ) -> Subclusters {
        let (row_count, penalty) = (self.graph.node_count(), objective.compute_penalty());
        let row_clusters = match previous {
            None => vec![0; row_count + self.halo.len()],
            Some((mut clustering, mut labels)) => {
                labels.iter_mut().for_each(|label| *label = clustering.labels[*label as usize]);
                move_nodes(&self.graph, &mut labels, &mut clustering.volumes, penalty, (0..row_count as u32).collect());
                labels
            }
        };
        let fraction = self.get_volume() as f64 / objective.total_volume.max(1) as f64;
        let target_count = fraction * TARGET_SUBCLUSTER_COUNT * objective.resolution.max(1.0).sqrt();
        let internal = self.graph.select_internal_edges(&row_clusters);
        let labels = merge_rows(&internal, target_count as usize, objective, &mut random);

        let count = count_labels(&labels);
        let (mut row_counts, mut clusters) = (vec![0; count], vec![0; count]);
        for (&label, &cluster) in labels.iter().zip(&row_clusters) {
            row_counts[label as usize] += 1;
            clusters[label as usize] = cluster;
        }
        Subclusters { labels: labels.iter().map(|&label| label as u16).collect(), row_counts, clusters }
    }

    /// Returns the block's nodes of the graph of all `subclusters`, which are from [`Self::gather_subclusters`].
    pub fn aggregate_edges(&self, subclusters: &[u32]) -> AggregateGraph {
        self.graph.aggregate_nodes(subclusters)
    }
}

/// Merges rows, and then sets of rows, until at most `target_count` remain or a level merges few.
fn merge_rows(graph: &Graph<u32>, target_count: usize, objective: Objective, random: &mut Random) -> Vec<u32> {
    // A resolution above the objective's keeps the subclusters small and of similar volume.
    let resolution = (4.0 * objective.resolution).max(MIN_SUBCLUSTER_RESOLUTION);
    let penalty = Objective { resolution, ..objective }.compute_penalty();
    let mut labels = merge_singletons(graph, penalty, random);
    if count_labels(&labels) <= target_count {
        return labels;
    }
    let mut level = graph.aggregate_nodes(&labels);
    loop {
        let parents = merge_singletons(&level, penalty, random);
        labels.iter_mut().for_each(|label| *label = parents[*label as usize]);
        let count = count_labels(&parents);
        if count <= target_count || 10 * count > 9 * level.node_count() {
            return labels;
        }
        level = level.aggregate_nodes(&parents);
    }
}
