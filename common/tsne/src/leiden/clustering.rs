//! The levels of the Leiden algorithm above the first, on the graph of all blocks' subclusters.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use spotsne_core::codec::pod_bytes;
use spotsne_simd::random::Random;

use super::graph::{AggregateGraph, Edge, count_labels, sum_by_label};
use super::moves::{merge_singletons, move_nodes, shuffle_nodes};

/// The Leiden iterations on the aggregate graph.
const ITERATION_COUNT: usize = 4;
/// Until rows have moved, the subclusters' boundaries are inexact, which understates the gain of a split. So the first
/// partition has this multiple of the resolution, and later iterations merge its clusters.
const INITIAL_RESOLUTION_FACTOR: f64 = 1.5;

/// The parameters of the modularity.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Objective {
    /// γ. A higher value gives more clusters.
    pub resolution: f64,
    /// 2m, the sum of all rows' degrees.
    pub total_volume: u64,
}

impl Objective {
    pub(super) fn compute_penalty(&self) -> f64 {
        self.resolution / self.total_volume.max(1) as f64
    }
}

/// A partition of the subclusters into connected clusters, numbered from 0 by descending row count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Clustering {
    /// The cluster of each subcluster.
    #[serde(with = "pod_bytes")]
    pub labels: Vec<u32>,
    #[serde(with = "pod_bytes")]
    pub(super) volumes: Vec<u64>,
    /// At the objective's resolution.
    pub modularity: f64,
}

impl Clustering {
    /// Clusters the nodes of `graph`, which have `row_counts` rows, starting from `initial_labels` or from singletons.
    pub fn new(
        graph: &AggregateGraph,
        row_counts: &[u64],
        initial_labels: Option<Vec<u32>>,
        objective: Objective,
        mut random: Random,
    ) -> Clustering {
        let penalty =
            objective.compute_penalty() * if initial_labels.is_none() { INITIAL_RESOLUTION_FACTOR } else { 1.0 };
        let mut labels = initial_labels.unwrap_or_else(|| (0..graph.node_count() as u32).collect());
        for _ in 0..ITERATION_COUNT {
            labels = run_iteration(graph, labels, penalty, &mut random);
        }
        // Moves in different blocks may disconnect a cluster. Splitting it never lowers the modularity.
        let internal = graph.select_internal_edges(&labels);
        let mut labels = internal.label_components();

        let cluster_count = count_labels(&labels);
        let sizes = sum_by_label(row_counts, &labels, cluster_count);
        let mut order: Vec<usize> = (0..cluster_count).collect();
        order.sort_by_key(|&cluster| Reverse(sizes[cluster]));
        let mut ranks = vec![0; cluster_count];
        order.iter().zip(0..).for_each(|(&cluster, rank)| ranks[cluster] = rank);
        labels.iter_mut().for_each(|label| *label = ranks[*label as usize]);

        let volumes = sum_by_label(&graph.volumes, &labels, cluster_count);
        let sum_weights = |graph: &AggregateGraph| graph.edges.iter().map(|edge| edge.get_weight()).sum::<u64>();
        let internal_weight = objective.total_volume - (sum_weights(graph) - sum_weights(&internal));
        let squared_volume: f64 = volumes.iter().map(|&volume| volume as f64 * volume as f64).sum();
        let modularity = (internal_weight as f64 - objective.compute_penalty() * squared_volume)
            / objective.total_volume.max(1) as f64;
        Clustering { labels, volumes, modularity }
    }

    /// The number of clusters.
    pub fn count_clusters(&self) -> usize {
        self.volumes.len()
    }
}

/// Moves, refines and aggregates the nodes, level by level, until refinement merges none.
fn run_iteration(graph: &AggregateGraph, mut labels: Vec<u32>, penalty: f64, random: &mut Random) -> Vec<u32> {
    let cluster_limit = count_labels(&labels).max(graph.node_count());
    // The node of the current level that contains each node of `graph`.
    let mut ancestors: Vec<u32> = (0..graph.node_count() as u32).collect();
    let mut aggregate = None;
    loop {
        let level = aggregate.as_ref().unwrap_or(graph);
        let mut cluster_volumes = sum_by_label(&level.volumes, &labels, cluster_limit);
        move_nodes(level, &mut labels, &mut cluster_volumes, penalty, shuffle_nodes(level.node_count(), random));
        let parents = merge_singletons(&level.select_internal_edges(&labels), penalty, random);
        let mut parent_labels = vec![0; count_labels(&parents)];
        if parent_labels.len() == level.node_count() {
            return ancestors.iter().map(|&node| labels[node as usize]).collect();
        }
        parents.iter().zip(&labels).for_each(|(&parent, &label)| parent_labels[parent as usize] = label);
        ancestors.iter_mut().for_each(|node| *node = parents[*node as usize]);
        (aggregate, labels) = (Some(level.aggregate_nodes(&parents)), parent_labels);
    }
}
