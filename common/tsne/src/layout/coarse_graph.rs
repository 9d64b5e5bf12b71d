//! The graph of aggregates, and its elongation.

use bytemuck::{Pod, Zeroable};

use super::geodesics::{WeightedGraph, compute_distances};
use super::{AggregateLabels, AggregateStats};
use crate::affinity::ConditionalAffinity;
use crate::rows::{RowMatrix, accumulate_ranges};

/// An edge under this fraction of the heaviest edge at each of its ends is dropped, since it may be a shortcut.
const MIN_RELATIVE_WEIGHT: f32 = 0.1;
/// A nearly isolated aggregate has an arbitrarily large radius, so radii are clamped to this multiple of their median.
const MAX_RELATIVE_RADIUS: f32 = 4.0;
const PIVOT_COUNT: usize = 16;

/// Σ p(j|i) over the rows i of aggregate `from` and the rows j of aggregate `to`. Each is numbered within its block.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CoarseEdge {
    from: u16,
    to: u16,
    to_block: u32,
    weight: f32,
}

/// Sums the `affinities` from the block labelled `from` to block `to_block`, labelled `to`, by pair of aggregates.
pub fn sum_coarse_edges(
    affinities: &[ConditionalAffinity],
    from: &AggregateLabels,
    to: &AggregateLabels,
    to_block: usize,
) -> Vec<CoarseEdge> {
    let width = to.aggregate_count;
    let mut weights = vec![0.0; from.aggregate_count * width];
    for edge in affinities {
        let (row, column) = (from.labels[usize::from(edge.from)], to.labels[usize::from(edge.to)]);
        weights[usize::from(row) * width + usize::from(column)] += edge.affinity;
    }
    let to_edge = |(index, weight): (usize, f32)| CoarseEdge {
        from: (index / width) as u16,
        to: (index % width) as u16,
        to_block: to_block as u32,
        weight,
    };
    weights.into_iter().enumerate().filter(|&(_, weight)| weight > 0.0).map(to_edge).collect()
}

/// An undirected graph with one node for each aggregate, numbered in block order.
#[derive(Clone, Debug)]
pub struct CoarseGraph {
    /// The first node of each block.
    pub(super) block_offsets: Vec<usize>,
    pub(super) stats: Vec<AggregateStats>,
    pub(super) perplexity: f64,
    /// The volume of each node over its surface: its row count over the affinity that leaves it.
    radii: Vec<f32>,
    /// The adjacent nodes of each node.
    pub(super) adjacency: Vec<Vec<usize>>,
}

impl CoarseGraph {
    /// Takes, for each block, the `stats` of its aggregates and the `edges` that leave them.
    pub fn new(stats: &[Vec<AggregateStats>], edges: &[Vec<CoarseEdge>], perplexity: f64) -> Self {
        let ranges = accumulate_ranges(stats.iter().map(Vec::len));
        let block_offsets: Vec<usize> = ranges.iter().map(|range| range.start).collect();
        let stats = stats.concat();
        let node_count = stats.len();
        let mut weights = vec![0.0; node_count * node_count];
        for (edges, offset) in edges.iter().zip(&block_offsets) {
            for edge in edges {
                let from = offset + usize::from(edge.from);
                let to = block_offsets[edge.to_block as usize] + usize::from(edge.to);
                if from != to {
                    weights[from * node_count + to] += edge.weight / 2.0;
                    weights[to * node_count + from] += edge.weight / 2.0;
                }
            }
        }
        let weights = RowMatrix::new(weights, node_count);

        let compute_radius =
            |(weights, stats): (&[f32], &AggregateStats)| stats.row_count as f32 / weights.iter().sum::<f32>().max(0.1);
        let mut radii: Vec<f32> = weights.iter().zip(&stats).map(compute_radius).collect();
        let median_radius = *radii.clone().select_nth_unstable_by(node_count / 2, f32::total_cmp).1;
        radii.iter_mut().for_each(|radius| *radius = radius.min(MAX_RELATIVE_RADIUS * median_radius));

        let thresholds: Vec<f32> =
            weights.iter().map(|weights| MIN_RELATIVE_WEIGHT * weights.iter().copied().fold(0.0, f32::max)).collect();
        let list_adjacent = |(weights, threshold): (&[f32], &f32)| {
            let is_kept = |&other: &usize| weights[other] > threshold.min(thresholds[other]);
            (0..node_count).filter(is_kept).collect()
        };
        let adjacency = weights.iter().zip(&thresholds).map(list_adjacent).collect();
        CoarseGraph { block_offsets, stats, perplexity: perplexity.max(1.0), radii, adjacency }
    }

    /// The mean geodesic distance between the rows of a connected component of n rows, over √(n / perplexity).
    ///
    /// An edge's length is the sum of the radii of its ends, so the result depends on the affinities alone. As n grows it
    /// tends to 0 in three or more intrinsic dimensions, is constant in two, and diverges in one.
    pub fn estimate_elongation(&self) -> f64 {
        let graph = self.assign_lengths(|from, to| self.radii[from] + self.radii[to]);
        let ranges = accumulate_ranges(self.stats.iter().map(|stats| stats.row_count as usize));
        let row_count = ranges.last().map_or(0, |range| range.end);
        let estimate_from_pivot = |pivot: usize| {
            let pivot_row = (2 * pivot + 1) * row_count / (2 * PIVOT_COUNT);
            let distances = compute_distances(&graph, ranges.partition_point(|range| range.end <= pivot_row));
            let (mut component_size, mut distance_sum) = (0.0, 0.0);
            for (distance, stats) in distances.into_iter().zip(&self.stats).filter(|(distance, _)| distance.is_finite())
            {
                component_size += f64::from(stats.row_count);
                distance_sum += f64::from(stats.row_count) * f64::from(distance);
            }
            distance_sum / component_size / (component_size / self.perplexity).sqrt()
        };
        (0..PIVOT_COUNT).map(estimate_from_pivot).sum::<f64>() / PIVOT_COUNT as f64
    }

    pub(super) fn assign_lengths(&self, compute_length: impl Fn(usize, usize) -> f32) -> WeightedGraph {
        let list_edges = |(from, adjacent): (usize, &Vec<usize>)| {
            adjacent.iter().map(|&to| (to, compute_length(from, to))).collect()
        };
        self.adjacency.iter().enumerate().map(list_edges).collect()
    }
}
