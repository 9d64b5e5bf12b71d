//! Top-k selection: keeps the k nearest of the rows that each query has scanned.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use spotsne_simd::matmul::{Lanes, STRIPE};
use spotsne_simd::random::mix;
use spotsne_simd::{LANES, Simd, dispatch, f32x16, prefetch, prelude::*, u32x16};

use super::BlockRowId;
use super::quantised::{QuantisedList, QueryStripe, compute_squared_distance};
use crate::rows::{BATCH_VECTORS, Distances, PackedTargets, RowMatrix};

/// Distances are compared with the bound in batches of this size, giving one bit each.
const BATCH_SIZE: usize = BATCH_VECTORS * LANES;

/// A row near a query.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Neighbour {
    /// The squared Euclidean distance from the query.
    pub squared_distance: f32,
    /// The row.
    pub id: BlockRowId,
}

/// The k neighbours of each of some rows, unsorted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Neighbours {
    #[serde(with = "spotsne_core::codec::pod_bytes")]
    pub(crate) all: Vec<Neighbour>,
    pub(crate) k: usize,
}

impl Neighbours {
    /// `all` holds `k` neighbours for each row.
    pub fn new(all: Vec<Neighbour>, k: usize) -> Neighbours {
        Neighbours { all, k }
    }

    /// The neighbours of `row`.
    pub fn get_row(&self, row: usize) -> &[Neighbour] {
        &self.all[row * self.k..][..self.k]
    }
}

/// The treatment of a row at exactly the distance of the current bound.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TiePolicy {
    Admit,
    /// Bounds the cost of scanning many duplicates by that of computing their distances.
    Reject,
}

/// The rows of an inverted list, packed for scanning.
pub(super) struct PackedList {
    targets: PackedTargets,
    row_count: usize,
    first: BlockRowId,
}

impl PackedList {
    /// The rows have consecutive ids from `first`.
    pub fn new(values: &[f32], width: usize, first: BlockRowId) -> PackedList {
        PackedList { targets: PackedTargets::new(values, width), row_count: values.len() / width, first }
    }
}

#[derive(Clone, Copy)]
struct BufferState {
    len: u32,
    /// An upper bound on the k-th smallest squared distance.
    bound: f32,
}

pub(super) struct TopK {
    k: usize,
    capacity: usize,
    query_ids: Vec<BlockRowId>,
    buffers: Vec<BufferState>,
    slots: Vec<Neighbour>,
}

impl TopK {
    /// Creates an empty buffer for each of `query_ids`.
    pub fn new(query_ids: Vec<BlockRowId>, k: usize) -> TopK {
        let capacity = (k + k / 3 + BATCH_SIZE).next_multiple_of(LANES);
        let buffers = vec![BufferState { len: 0, bound: f32::MAX / 2.0 }; query_ids.len()];
        TopK { k, capacity, buffers, slots: bytemuck::zeroed_vec(query_ids.len() * capacity), query_ids }
    }

    /// Scans `buffer` for the rows of `queries` at `query_indices`.
    pub fn scan_list(&mut self, queries: &RowMatrix, query_indices: &[u32], list: &PackedList, ties: TiePolicy) {
        let &PackedList { ref targets, row_count, first } = list;
        let mut scratch = Vec::new();
        let mut upcoming = query_indices.get(2 * STRIPE..).unwrap_or_default().iter();
        dispatch!(simd => targets.compute_distances(simd, queries, query_indices, #[inline(always)] |query, mut distances| {
            upcoming.next().into_iter().for_each(|&next| self.prefetch_query(queries, next as usize));
            let own_index = self.query_ids[query].0.wrapping_sub(first.0) as usize;
            if own_index < row_count {
                distances.exclude(own_index);
            }
            self.insert_candidates(simd, query, &distances, first, ties, &mut scratch);
        }));
    }

    /// [`scan_list`](Self::scan_list) with [`TiePolicy::Reject`]. It is faster if few rows are within the bounds.
    pub(super) fn scan_quantised_list(&mut self, queries: &RowMatrix, query_indices: &[u32], list: &QuantisedList<'_>) {
        let (mut stripe, mut scratch) = (QueryStripe::new(list), Vec::new());
        let mut upcoming = query_indices.get(STRIPE..).unwrap_or_default().iter();
        dispatch!(simd => for query_indices in query_indices.chunks(STRIPE) {
            for (index, &query) in query_indices.iter().enumerate() {
                stripe.set_query(index, queries.row(query as usize), self.buffers[query as usize].bound, list);
                upcoming.next().into_iter().for_each(|&next| self.prefetch_query(queries, next as usize));
            }
            list.filter_rows(simd, &mut stripe);
            for (index, &query) in query_indices.iter().enumerate() {
                let query = query as usize;
                self.rerank_rows(simd, query, queries.row(query), list, stripe.iter_masks(index), &mut scratch);
            }
        });
    }

    /// Inserts the rows of `list` that are in `masks` and within the bound of `query`.
    #[inline(always)]
    fn rerank_rows<S: Simd>(
        &mut self,
        simd: S,
        query: usize,
        query_values: &[f32],
        list: &QuantisedList<'_>,
        masks: impl Iterator<Item = u64>,
        scratch: &mut Vec<Lanes>,
    ) {
        let (slots, width) = (&mut self.slots[query * self.capacity..][..self.capacity], query_values.len());
        let (BufferState { len, mut bound }, query_id) = (self.buffers[query], self.query_ids[query]);
        let mut len = len as usize;
        for (batch, mut mask) in masks.enumerate() {
            while mask != 0 {
                if len == slots.len() {
                    (len, bound) = keep_nearest(simd, slots, self.k..=self.k + self.k / 8, query_id, scratch);
                }
                let row = batch * BATCH_SIZE + mask.trailing_zeros() as usize;
                mask &= mask - 1;
                let squared_distance = compute_squared_distance(query_values, &list.values[row * width..][..width]);
                let id = BlockRowId(list.first.0 + row as u32);
                slots[len] = Neighbour { squared_distance, id };
                len += usize::from((squared_distance < bound) & (id != query_id));
            }
        }
        self.buffers[query] = BufferState { len: len as u32, bound };
    }

    #[inline(always)]
    fn prefetch_query(&self, queries: &RowMatrix, query: usize) {
        prefetch(queries.row(query));
        self.slots.get(query * self.capacity + self.buffers[query].len as usize).into_iter().for_each(prefetch);
    }

    #[inline(always)]
    fn insert_candidates<S: Simd>(
        &mut self,
        simd: S,
        query: usize,
        distances: &Distances<'_>,
        first: BlockRowId,
        ties: TiePolicy,
        scratch: &mut Vec<Lanes>,
    ) {
        let slots = &mut self.slots[query * self.capacity..][..self.capacity];
        let BufferState { len, mut bound } = self.buffers[query];
        let mut len = len as usize;
        let get_limit = |bound: f32| if ties == TiePolicy::Admit { bound.next_up() } else { bound };
        let mut limit = get_limit(bound);
        for (batch, reduced) in distances.reduced.as_chunks::<BATCH_VECTORS>().0.iter().enumerate() {
            let mut nearer = 0;
            for (index, lanes) in reduced.iter().enumerate() {
                nearer |= (lanes.load(simd) + distances.offset).simd_lt(limit).to_bitmask() << (index * LANES);
            }
            if nearer == 0 {
                continue;
            }
            if len + nearer.count_ones() as usize > slots.len() {
                let keep = self.k..=self.k + self.k / 8;
                (len, bound) = keep_nearest(simd, &mut slots[..len], keep, self.query_ids[query], scratch);
                limit = get_limit(bound);
            }
            let reduced: &[f32; BATCH_SIZE] = bytemuck::cast_ref(reduced);
            while nearer != 0 {
                let index = nearer.trailing_zeros();
                nearer &= nearer - 1;
                let squared_distance = reduced[index as usize] + distances.offset;
                slots[len] =
                    Neighbour { squared_distance, id: BlockRowId(first.0 + (batch * BATCH_SIZE) as u32 + index) };
                len += 1;
            }
        }
        self.buffers[query] = BufferState { len: len as u32, bound };
    }

    /// Tightens every bound, which saves time before scanning many distant lists.
    pub fn tighten_bounds(&mut self) {
        self.truncate_buffers(self.k + self.k / 8);
    }

    fn truncate_buffers(&mut self, max_count: usize) {
        let mut scratch = Vec::new();
        let buffers = self.buffers.iter_mut().zip(self.slots.chunks_exact_mut(self.capacity)).zip(&self.query_ids);
        dispatch!(simd => for ((buffer, slots), &query_id) in buffers.filter(|((buffer, _), _)| buffer.len as usize > max_count) {
            let candidates = &mut slots[..buffer.len as usize];
            let (len, bound) = keep_nearest(simd, candidates, self.k..=max_count, query_id, &mut scratch);
            *buffer = BufferState { len: len as u32, bound };
        });
    }

    /// Returns the k nearest rows of each query. If it scanned fewer, the remainder are at an infinite distance.
    pub fn finish(mut self) -> Neighbours {
        self.truncate_buffers(self.k);
        for (query, buffer) in self.buffers.iter().enumerate() {
            let start = query * self.capacity;
            self.slots.copy_within(start..start + buffer.len as usize, query * self.k);
            let row = &mut self.slots[query * self.k..][..self.k];
            row[buffer.len as usize..].fill(Neighbour { squared_distance: f32::INFINITY, id: self.query_ids[query] });
            row.iter_mut().for_each(|neighbour| neighbour.squared_distance = neighbour.squared_distance.max(0.0));
        }
        self.slots.truncate(self.buffers.len() * self.k);
        self.slots.shrink_to_fit();
        Neighbours { all: self.slots, k: self.k }
    }
}

/// Moves the n nearest of `candidates` to the front, for some n in `keep`. Returns n and an upper bound on their
/// distances.
#[inline(always)]
pub(super) fn keep_nearest<S: Simd>(
    simd: S,
    candidates: &mut [Neighbour],
    keep: std::ops::RangeInclusive<usize>,
    query_id: BlockRowId,
    scratch: &mut Vec<Lanes>,
) -> (usize, f32) {
    scratch.clear();
    scratch.resize(candidates.len().div_ceil(LANES), Lanes([candidates[0].squared_distance; LANES]));
    let flat: &mut [f32] = bytemuck::cast_slice_mut(scratch);
    flat.iter_mut().zip(candidates.iter()).for_each(|(slot, neighbour)| *slot = neighbour.squared_distance);
    let (mut low, mut high) = (scratch[0].load(simd), scratch[0].load(simd));
    for lanes in scratch.iter() {
        (low, high) = (low.min(lanes.load(simd)), high.max(lanes.load(simd)));
    }
    bytemuck::cast_slice_mut(scratch)[candidates.len()..].fill(f32::INFINITY);

    // Interpolation search on the bound, since counting is far cheaper than sorting.
    let (mut low, mut high) = ((low.reduce_min(), 0), (high.reduce_max(), candidates.len()));
    let target_count = (keep.start() + keep.end()) as f32 / 2.0;
    for _ in 0..24 {
        let fraction = ((target_count - low.1 as f32) / (high.1 - low.1) as f32).clamp(0.1, 0.9);
        let bound = low.0 + (high.0 - low.0) * fraction;
        let count = count_within(simd, scratch, bound);
        if keep.contains(&count) {
            let mut kept = 0;
            for index in 0..candidates.len() {
                let neighbour = candidates[index];
                candidates[kept] = neighbour;
                kept += usize::from(neighbour.squared_distance <= bound);
            }
            return (kept, bound);
        }
        *(if count < *keep.start() { &mut low } else { &mut high }) = (bound, count);
    }
    (*keep.start(), break_ties(candidates, *keep.start(), query_id))
}

#[inline(always)]
fn count_within<S: Simd>(simd: S, distances: &[Lanes], bound: f32) -> usize {
    let (bound, mut counts) = (f32x16::splat(simd, bound), u32x16::splat(simd, 0));
    for lanes in distances {
        counts = lanes.load(simd).simd_le(bound).select(counts + 1, counts);
    }
    counts.reduce_sum() as usize
}

/// Orders equal distances by a hash of the pair. Ordering by row would make hubs of the first duplicates of a row.
#[cold]
fn break_ties(candidates: &mut [Neighbour], k: usize, query_id: BlockRowId) -> f32 {
    let hash = |other: BlockRowId| mix(u64::from(query_id.0) << 32 | u64::from(other.0));
    candidates.sort_by_cached_key(|neighbour| (neighbour.squared_distance.max(0.0).to_bits(), hash(neighbour.id)));
    candidates[k - 1].squared_distance
}
