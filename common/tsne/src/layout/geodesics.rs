//! Shortest paths in the coarse graph.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::CoarseGraph;
use crate::rows::RowMatrix;

/// Overlapping aggregates are at least this many steps apart, so that every distance is positive.
const MIN_EDGE_LENGTH: f32 = 0.5;
/// Bounds the length of an edge to outliers or duplicates, in steps per perplexity rows. On a line it is about 2.
const MAX_RELATIVE_EDGE_LENGTH: f32 = 16.0;
/// The length in steps of an edge that joins connected components.
const BRIDGE_LENGTH: f32 = 20.0;

/// For each node, the adjacent nodes and the lengths of the edges to them.
pub(super) type WeightedGraph = Vec<Vec<(usize, f32)>>;

/// The geodesic distances between all aggregates, in steps. A step is the local root mean square distance between
/// neighbouring rows along a trajectory, which t-SNE makes uniform.
pub(super) fn compute_distance_matrix(graph: &CoarseGraph, centroids: &RowMatrix) -> RowMatrix {
    let mut weighted = graph.assign_lengths(|from, to| {
        let (first, second) = (graph.stats[from], graph.stats[to]);
        let squared_step =
            (first.squared_step_sum + second.squared_step_sum) / (first.affinity_sum + second.affinity_sum);
        let length = (compute_squared_distance(centroids, from, to) / squared_step).sqrt();
        let max_length =
            MAX_RELATIVE_EDGE_LENGTH * (first.row_count + second.row_count) as f32 / graph.perplexity as f32;
        // `max` replaces the NaN of two aggregates without steps.
        length.max(MIN_EDGE_LENGTH).min(max_length)
    });
    connect_components(&mut weighted, centroids);
    let distances = (0..weighted.len()).flat_map(|source| compute_distances(&weighted, source));
    RowMatrix::new(distances.collect(), weighted.len())
}

/// Dijkstra's algorithm. An unreachable node is at an infinite distance.
pub(super) fn compute_distances(graph: &WeightedGraph, source: usize) -> Vec<f32> {
    let mut distances = vec![f32::INFINITY; graph.len()];
    distances[source] = 0.0;
    // Non-negative floats sort like their bits.
    let mut queue = BinaryHeap::from([Reverse((0, source))]);
    while let Some(Reverse((bits, node))) = queue.pop() {
        let distance = f32::from_bits(bits);
        if distance > distances[node] {
            continue;
        }
        for &(other, length) in &graph[node] {
            if distance + length < distances[other] {
                distances[other] = distance + length;
                queue.push(Reverse((distances[other].to_bits(), other)));
            }
        }
    }
    distances
}

/// Adds a minimum spanning tree of the connected components, by Prim's algorithm on the distances between `centroids`.
fn connect_components(graph: &mut WeightedGraph, centroids: &RowMatrix) {
    // Each node outside the tree, its squared distance to the tree, and the nearest node in the tree.
    let mut outside: Vec<_> = (0..graph.len()).map(|node| (node, f32::INFINITY, 0)).collect();
    let mut bridges = Vec::new();
    let mut entry_node = 0;
    loop {
        let distances = compute_distances(graph, entry_node);
        outside.retain(|&(node, ..)| distances[node].is_infinite());
        for added in (0..graph.len()).filter(|&node| distances[node].is_finite()) {
            for (node, min_distance, nearest) in &mut outside {
                let distance = compute_squared_distance(centroids, *node, added);
                if distance < *min_distance {
                    (*min_distance, *nearest) = (distance, added);
                }
            }
        }
        let Some(&(node, _, nearest)) = outside.iter().min_by(|left, right| left.1.total_cmp(&right.1)) else { break };
        bridges.extend([(node, nearest), (nearest, node)]);
        entry_node = node;
    }
    bridges.into_iter().for_each(|(from, to)| graph[from].push((to, BRIDGE_LENGTH)));
}

fn compute_squared_distance(rows: &RowMatrix, first: usize, second: usize) -> f32 {
    rows.row(first).iter().zip(rows.row(second)).map(|(first, second)| (first - second) * (first - second)).sum()
}
