//! The local moving and refinement phases of the Leiden algorithm.
//!
//! Moving a node of volume k into a cluster of volume K, to which its edges have weight w, raises the modularity in
//! proportion to its gain, w - `penalty` · k · K, where `penalty` is γ / 2m.

use std::collections::VecDeque;

use spotsne_simd::random::Random;

use super::graph::{Edge, Graph, SparseAccumulator};

/// A move must gain this fraction of the node's volume, so that rounding errors cannot cause a cycle.
const MIN_RELATIVE_GAIN: f64 = 1e-9;
/// Adjacent nodes share neighbours, so visiting them together saves cache misses.
const SHUFFLE_WINDOW_SIZE: usize = 256;

/// Moves nodes to the cluster of the highest gain until the queue, at first `order`, is empty.
///
/// `labels` also covers the targets that are not nodes of `graph`, which stay fixed. A cluster of volume 0 is unused.
pub(super) fn move_nodes<E: Edge>(
    graph: &Graph<E>,
    labels: &mut [u32],
    cluster_volumes: &mut [u64],
    penalty: f64,
    order: Vec<u32>,
) {
    let mut unused: Vec<u32> =
        (0..).zip(&*cluster_volumes).filter(|(_, volume)| **volume == 0).map(|it| it.0).collect();
    let mut weights = SparseAccumulator::new(cluster_volumes.len());
    // Fixed nodes count as queued, so they are never pushed.
    let (mut queue, mut is_queued) = (VecDeque::from(order), vec![true; labels.len()]);
    while let Some(node) = queue.pop_front().map(|node| node as usize) {
        is_queued[node] = false;
        let (edges, volume, current) = (graph.get_edges(node), graph.volumes[node], labels[node]);
        let node_penalty = penalty * volume as f64;
        let (mut internal_weight, mut total_weight) = (0, 0);
        for &edge in edges {
            internal_weight += u64::from(labels[edge.get_target()] == current) * edge.get_weight();
            total_weight += edge.get_weight();
        }
        let remaining_volume = cluster_volumes[current as usize] - volume;
        let mut best_gain =
            internal_weight as f64 - node_penalty * remaining_volume as f64 + MIN_RELATIVE_GAIN * volume as f64;
        // No other cluster gains more than the external weight, which decides most nodes.
        if best_gain >= (total_weight - internal_weight) as f64 {
            continue;
        }
        let mut best = current;
        weights.add_edges(edges, labels);
        for (label, weight) in weights.drain() {
            let gain = weight as f64 - node_penalty * cluster_volumes[label as usize] as f64;
            if gain > best_gain {
                (best, best_gain) = (label, gain);
            }
        }
        if best_gain < 0.0 {
            best = unused.pop().unwrap_or(best);
        }
        if best == current {
            continue;
        }
        labels[node] = best;
        cluster_volumes[best as usize] += volume;
        cluster_volumes[current as usize] = remaining_volume;
        if remaining_volume == 0 {
            unused.push(current);
        }
        for target in edges.iter().map(|edge| edge.get_target()) {
            if !is_queued[target] & (labels[target] != best) {
                is_queued[target] = true;
                queue.push_back(target as u32);
            }
        }
    }
}

/// Starts from singletons, and merges each that remains into the adjacent subcluster of the highest positive gain.
///
/// A node never leaves a subcluster, so each is connected. Returns labels that are consecutive from 0.
pub(super) fn merge_singletons<E: Edge>(graph: &Graph<E>, penalty: f64, random: &mut Random) -> Vec<u32> {
    let mut labels: Vec<u32> = (0..graph.node_count() as u32).collect();
    let (mut volumes, mut weights) = (graph.volumes.clone(), SparseAccumulator::new(labels.len()));
    for node in shuffle_nodes(labels.len(), random).into_iter().map(|node| node as usize) {
        let volume = graph.volumes[node];
        if volumes[node] != volume {
            continue;
        }
        weights.add_edges(graph.get_edges(node), &labels);
        let (node_penalty, mut best, mut best_gain) = (penalty * volume as f64, node as u32, 0.0);
        for (label, weight) in weights.drain() {
            let gain = weight as f64 - node_penalty * volumes[label as usize] as f64;
            (best, best_gain) = std::hint::select_unpredictable(gain > best_gain, (label, gain), (best, best_gain));
        }
        labels[node] = best;
        volumes[node] = 0;
        volumes[best as usize] += volume;
    }
    let (mut new_labels, mut label_count) = (vec![u32::MAX; labels.len()], 0);
    for label in &mut labels {
        let new_label = &mut new_labels[*label as usize];
        if *new_label == u32::MAX {
            (*new_label, label_count) = (label_count, label_count + 1);
        }
        *label = *new_label;
    }
    labels
}

/// A Fisher-Yates shuffle of each window of nodes.
pub(super) fn shuffle_nodes(node_count: usize, random: &mut Random) -> Vec<u32> {
    let mut order: Vec<u32> = (0..node_count as u32).collect();
    for window in order.chunks_mut(SHUFFLE_WINDOW_SIZE) {
        (1..window.len()).for_each(|index| window.swap(index, random.below(index as u64 + 1) as usize));
    }
    order
}
