//! One block's rows of the joint affinity matrix P, in the sliced ELLPACK format SELL-C-σ (Kreutzer et al. 2014).
//!
//! An edge's weight is N p_ij = (p(j|i) + p(i|j)) / 2.

use serde::{Deserialize, Serialize};
use spotsne_simd::{LANES, Simd, dispatch, f32x16, ln, prelude::*, u32x16};

use crate::affinity::ConditionalAffinity;
use crate::neighbours::{BLOCK_LIMIT, BlockRowId};
use crate::rows::Groups;

/// σ: rows are sorted by edge count within windows of this many rows, which minimises the padding of each slice.
pub(crate) const WINDOW_SIZE: usize = 512;

/// One edge for each row of a slice. A row with fewer edges is padded with self-loops of negligible weight.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct SliceColumn {
    /// [`BlockRowId`]s when stored. A shard replaces them with indices into its array of positions.
    pub targets: [u32; LANES],
    weights: [u16; LANES],
}

/// C = [`LANES`] rows of one window, one in each SIMD lane.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Slice {
    /// Row indices within the window. Padding lanes come first and repeat a row, whose own lane overwrites their
    /// result.
    pub rows: [u16; LANES],
    pub first_column: u32,
    pub column_count: u32,
}

/// The rows of N · P that belong to one block.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AffinityMatrix {
    pub(crate) row_count: usize,
    #[serde(with = "spotsne_core::codec::pod_bytes")]
    pub(crate) slices: Vec<Slice>,
    #[serde(with = "spotsne_core::codec::pod_bytes")]
    pub(crate) columns: Vec<SliceColumn>,
}

// A weight is stored as 5 bits of exponent and 11 of mantissa, which cover 2^-31 to 2.
const DROPPED_BITS: u32 = 12;
const MIN_WEIGHT_BITS: u32 = (127 - 31) << 23;

impl SliceColumn {
    #[inline(always)]
    pub fn decode_weights<S: Simd>(&self, simd: S) -> f32x16<S> {
        let stored = u32x16::from_fn(simd, |lane| u32::from(self.weights[lane]));
        ((stored << DROPPED_BITS) + MIN_WEIGHT_BITS).bitcast()
    }
}

fn encode_weight(weight: f32) -> u16 {
    ((weight.to_bits().saturating_sub(MIN_WEIGHT_BITS) + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS) as u16
}

#[derive(Clone, Copy, Default)]
struct Edge {
    target: BlockRowId,
    weight: f32,
}

impl AffinityMatrix {
    /// Symmetrises the `outgoing` and `incoming` conditional affinities of `block`, both indexed by the other block.
    ///
    /// Edges of weight at most `prune_threshold` are pruned. Also returns Σ weight · ln weight over all edges, pruned
    /// or not.
    pub fn symmetrise_affinities(
        block: usize,
        row_count: usize,
        outgoing: &[&[ConditionalAffinity]],
        incoming: &[&[ConditionalAffinity]],
        prune_threshold: f32,
    ) -> (AffinityMatrix, f64) {
        let half_edges = outgoing.iter().zip(incoming).enumerate().flat_map(|(other, (outgoing, incoming))| {
            let half_edge = move |row: u16, target: u16, affinity: f32| {
                (usize::from(row), Edge { target: BlockRowId::new(other, usize::from(target)), weight: affinity / 2.0 })
            };
            let outgoing = outgoing.iter().map(move |edge| half_edge(edge.from, edge.to, edge.affinity));
            outgoing.chain(incoming.iter().map(move |edge| half_edge(edge.to, edge.from, edge.affinity)))
        });
        let mut half_edges = Groups::new(row_count, half_edges);

        let mut matrix = AffinityMatrix { row_count, slices: Vec::new(), columns: Vec::new() };
        let mut edge_indices = vec![0; BLOCK_LIMIT];
        let mut negative_entropy = 0.0;
        for first in (0..row_count).step_by(WINDOW_SIZE) {
            let mut kept = Vec::with_capacity(WINDOW_SIZE);
            for row in first..row_count.min(first + WINDOW_SIZE) {
                let range = half_edges.range(row);
                let edges = merge_half_edges(&mut half_edges.items[range.clone()], &mut edge_indices);
                negative_entropy += dispatch!(simd => compute_negative_entropy(simd, edges));
                kept.push(range.start..range.start + prune_edges(edges, prune_threshold));
            }
            let window: Vec<&[Edge]> = kept.into_iter().map(|range| &half_edges.items[range]).collect();
            matrix.push_window(BlockRowId::new(block, first), &window);
        }
        (matrix, negative_entropy)
    }

    fn push_window(&mut self, first: BlockRowId, window: &[&[Edge]]) {
        let mut order: Vec<usize> = (0..window.len()).collect();
        order.sort_by_key(|&row| window[row].len());
        for members in order.rchunks(LANES) {
            let padding_lane_count = LANES - members.len();
            let rows: [u16; LANES] =
                std::array::from_fn(|lane| members[lane.saturating_sub(padding_lane_count)] as u16);
            let (start, count) = (self.columns.len(), window[usize::from(rows[LANES - 1])].len());
            let padding = SliceColumn { targets: rows.map(|row| first.0 + u32::from(row)), weights: [0; LANES] };
            self.columns.resize(start + count, padding);
            for (lane, &row) in (padding_lane_count..).zip(members) {
                for (column, edge) in self.columns[start..].iter_mut().zip(window[row]) {
                    (column.targets[lane], column.weights[lane]) = (edge.target.0, encode_weight(edge.weight));
                }
            }
            self.slices.push(Slice { rows, first_column: start as u32, column_count: count as u32 });
        }
    }

    /// Lists the row, the target and the weight of each stored edge.
    pub fn list_edges(&self) -> Vec<(usize, BlockRowId, f32)> {
        let mut edges = Vec::new();
        for (index, slice) in self.slices.iter().enumerate() {
            let first = index * LANES / WINDOW_SIZE * WINDOW_SIZE;
            for column in &self.columns[slice.first_column as usize..][..slice.column_count as usize] {
                let weights = dispatch!(simd => column.decode_weights(simd).to_array());
                let occupied_lanes = (0..LANES).filter(|&lane| column.weights[lane] != 0);
                edges.extend(occupied_lanes.map(|slot| {
                    (first + usize::from(slice.rows[slot]), BlockRowId(column.targets[slot]), weights[slot])
                }));
            }
        }
        edges
    }
}

/// Sums the half-edges with equal targets. They are grouped by block, so `edge_indices` needs only a target's row as
/// its key.
fn merge_half_edges<'a>(half_edges: &'a mut [Edge], edge_indices: &mut [u32]) -> &'a mut [Edge] {
    let mut count = 0;
    for index in 0..half_edges.len() {
        let half_edge = half_edges[index];
        let edge_index = &mut edge_indices[half_edge.target.row()];
        // Whether an edge is reciprocal is unpredictable, so this is branchless.
        half_edges[count] = Edge { weight: 0.0, ..half_edge };
        let candidate_index = (*edge_index as usize).min(count);
        let slot = std::hint::select_unpredictable(
            half_edges[candidate_index].target == half_edge.target,
            candidate_index,
            count,
        );
        half_edges[slot].weight += half_edge.weight;
        *edge_index = slot as u32;
        count += usize::from(slot == count);
    }
    &mut half_edges[..count]
}

fn prune_edges(edges: &mut [Edge], prune_threshold: f32) -> usize {
    let mut kept = 0;
    for index in 0..edges.len() {
        let edge = edges[index];
        edges[kept] = edge;
        kept += usize::from(edge.weight > prune_threshold);
    }
    kept
}

#[inline(always)]
fn compute_negative_entropy<S: Simd>(simd: S, edges: &[Edge]) -> f64 {
    let mut sum = f32x16::splat(simd, 0.0);
    for edges in edges.chunks(LANES) {
        let mut weights = [0.0; LANES];
        weights.iter_mut().zip(edges).for_each(|(weight, edge)| *weight = edge.weight);
        let weights = f32x16::load_array(simd, weights);
        sum = weights.mul_add_precise(ln(weights.max(f32::MIN_POSITIVE)), sum);
    }
    f64::from(sum.reduce_sum())
}
