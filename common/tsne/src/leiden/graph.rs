//! Graphs in compressed sparse row layout, and their aggregation by label.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use spotsne_core::codec::pod_bytes;

use crate::rows::Groups;

/// One direction of an undirected edge.
pub trait Edge: Pod {
    fn get_target(self) -> usize;
    fn get_weight(self) -> u64;
}

/// An edge of weight 1.
impl Edge for u32 {
    fn get_target(self) -> usize {
        self as usize
    }

    fn get_weight(self) -> u64 {
        1
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct WeightedEdge {
    target: u32,
    weight: u64,
}

impl Edge for WeightedEdge {
    fn get_target(self) -> usize {
        self.target as usize
    }

    fn get_weight(self) -> u64 {
        self.weight
    }
}

/// The adjacency lists of some nodes, without self-loops. A target may be a node whose list is stored elsewhere.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Graph<E: Edge> {
    /// The end of each node's list in `edges`.
    #[serde(with = "pod_bytes")]
    ends: Vec<u64>,
    #[serde(with = "pod_bytes")]
    pub(super) edges: Vec<E>,
    /// The sum of the degrees of each node's rows in the whole kNN graph.
    #[serde(with = "pod_bytes")]
    pub(super) volumes: Vec<u64>,
}

/// A graph whose nodes are sets of rows, and whose weights count the kNN edges between them.
pub type AggregateGraph = Graph<WeightedEdge>;

impl<E: Edge> Graph<E> {
    pub(super) fn with_capacity(edge_count: usize) -> Self {
        Graph { ends: Vec::new(), edges: Vec::with_capacity(edge_count), volumes: Vec::new() }
    }

    /// Adds a node, whose list is the `edges` that were pushed since the last node.
    pub(super) fn push_node(&mut self, volume: u64) {
        self.ends.push(self.edges.len() as u64);
        self.volumes.push(volume);
    }

    /// Appends the nodes of `other`, whose targets are unchanged.
    pub fn append_nodes(&mut self, other: &Self) {
        self.ends.extend(other.ends.iter().map(|end| end + self.edges.len() as u64));
        self.edges.extend_from_slice(&other.edges);
        self.volumes.extend_from_slice(&other.volumes);
    }

    pub(super) fn node_count(&self) -> usize {
        self.volumes.len()
    }

    #[inline(always)]
    pub(super) fn get_edges(&self, node: usize) -> &[E] {
        let start = node.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.edges[start as usize..self.ends[node] as usize]
    }

    /// Pushes the `edges` that satisfy `is_kept`, without a branch, which would be unpredictable.
    #[inline(always)]
    pub(super) fn push_edges(&mut self, edges: &[E], mut is_kept: impl FnMut(E) -> bool) -> usize {
        let start = self.edges.len();
        self.edges.extend_from_slice(edges);
        let (slots, mut kept_count) = (&mut self.edges[start..], 0);
        for &edge in edges {
            slots[kept_count] = edge;
            kept_count += usize::from(is_kept(edge));
        }
        self.edges.truncate(start + kept_count);
        kept_count
    }

    /// Returns the subgraph of the edges between this graph's own nodes that have equal `labels`.
    pub(super) fn select_internal_edges(&self, labels: &[u32]) -> Self {
        let (mut subgraph, node_count) = (Self::with_capacity(self.edges.len()), self.node_count());
        for (node, (&label, &volume)) in labels.iter().zip(&self.volumes).enumerate() {
            subgraph.push_edges(self.get_edges(node), |edge| {
                (edge.get_target() < node_count) & (labels[edge.get_target()] == label)
            });
            subgraph.push_node(volume);
        }
        subgraph
    }

    /// Returns one node for each label of this graph's own nodes, in ascending order, with labels as its targets.
    pub(super) fn aggregate_nodes(&self, labels: &[u32]) -> AggregateGraph {
        let label_count = count_labels(labels);
        let members = Groups::new(label_count, labels.iter().map(|&label| label as usize).zip(0..self.node_count()));
        let (mut aggregate, mut weights) = (Graph::with_capacity(0), SparseAccumulator::new(label_count));
        for (label, members) in (0..).zip(members.iter()).filter(|(_, members)| !members.is_empty()) {
            members.iter().for_each(|&node| weights.add_edges(self.get_edges(node), labels));
            let external = weights.drain().filter(|&(target, _)| target != label);
            aggregate.edges.extend(external.map(|(target, weight)| WeightedEdge { target, weight }));
            aggregate.push_node(members.iter().map(|&node| self.volumes[node]).sum());
        }
        aggregate
    }

    /// Labels the connected components from 0. Every target must be one of this graph's own nodes.
    pub(super) fn label_components(&self) -> Vec<u32> {
        let (mut labels, mut stack, mut next_label) = (vec![u32::MAX; self.node_count()], Vec::new(), 0);
        for root in 0..self.node_count() {
            if labels[root] != u32::MAX {
                continue;
            }
            labels[root] = next_label;
            stack.push(root);
            while let Some(node) = stack.pop() {
                for target in self.get_edges(node).iter().map(|edge| edge.get_target()) {
                    if std::mem::replace(&mut labels[target], next_label) == u32::MAX {
                        stack.push(target);
                    }
                }
            }
            next_label += 1;
        }
        labels
    }
}

impl<E: Edge> Default for Graph<E> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

/// Sums edge weights by label, in time that is independent of the label count.
pub(super) struct SparseAccumulator {
    weights: Vec<u64>,
    /// The first `len` are the labels of non-zero weight, in order of appearance.
    labels: Vec<u32>,
    len: usize,
}

impl SparseAccumulator {
    pub fn new(label_count: usize) -> Self {
        Self { weights: vec![0; label_count], labels: vec![0; label_count + 1], len: 0 }
    }

    /// Adds each edge's weight to the label of its target.
    #[inline(always)]
    pub fn add_edges<E: Edge>(&mut self, edges: &[E], labels: &[u32]) {
        let (weights, seen_labels, mut len) = (&mut self.weights[..], &mut self.labels[..], self.len);
        for &edge in edges {
            let label = labels[edge.get_target()];
            seen_labels[len] = label;
            len += usize::from(weights[label as usize] == 0);
            weights[label as usize] += edge.get_weight();
        }
        self.len = len;
    }

    /// Yields and clears each label's sum. The iterator must be exhausted.
    #[inline(always)]
    pub fn drain(&mut self) -> impl Iterator<Item = (u32, u64)> {
        let (weights, labels) = (&mut self.weights, &self.labels[..std::mem::take(&mut self.len)]);
        labels.iter().map(|&label| (label, std::mem::take(&mut weights[label as usize])))
    }
}

/// One more than the largest label.
pub(super) fn count_labels(labels: &[u32]) -> usize {
    labels.iter().max().map_or(0, |&max| max as usize + 1)
}

/// Sums `values` by their `labels`, which are less than `label_count`.
pub(super) fn sum_by_label(values: &[u64], labels: &[u32], label_count: usize) -> Vec<u64> {
    let mut sums = vec![0; label_count];
    labels.iter().zip(values).for_each(|(&label, value)| sums[label as usize] += value);
    sums
}
