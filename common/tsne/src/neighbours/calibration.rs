//! Tunes the IVF probes to a target recall, against the exact neighbours of a sample of rows.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use spotsne_simd::dispatch;

use super::ivf_index::get_min_probed_rows;
use super::top_k::{PackedList, TiePolicy, TopK, keep_nearest};
use super::{BlockRowId, InvertedLists, IvfIndex, Neighbour, Neighbours};
use crate::rows::RowMatrix;

/// Selects the inverted lists that a query probes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbeParams {
    /// The candidates are this many lists, those nearest to the query's own list.
    pub max_probe_count: usize,
    /// The nearest few candidates are always probed. Others are if their squared centroid distance is under this
    /// multiple of the last of those.
    pub distance_ratio: f32,
}

/// The sample of rows on which recall is measured.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecallQueries {
    /// Their values after preprocessing.
    pub rows: RowMatrix,
    /// Their indices in the input table, ascending.
    pub input_row_indices: Vec<u32>,
}

/// The exact neighbours of each recall query among some blocks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroundTruth {
    /// The id of each query's own row, or `ABSENT_ROW` if it is in none of these blocks.
    #[serde(with = "spotsne_core::codec::pod_bytes")]
    query_ids: Vec<BlockRowId>,
    nearest: Neighbours,
}

const ABSENT_ROW: BlockRowId = BlockRowId(u32::MAX);

impl RecallQueries {
    /// Finds the `k` nearest `rows` of one block to each query by brute force. `input_row_indices` are those of `rows`.
    pub fn search_exact(
        &self,
        block: usize,
        rows: &RowMatrix,
        input_row_indices: &[u32],
        lists: &InvertedLists,
        k: usize,
    ) -> GroundTruth {
        let mut query_ids = vec![ABSENT_ROW; self.input_row_indices.len()];
        for (row, input_row_index) in input_row_indices.iter().enumerate() {
            if let Ok(query) = self.input_row_indices.binary_search(input_row_index) {
                query_ids[query] = BlockRowId::new(block, row);
            }
        }
        let query_indices: Vec<u32> = (0..query_ids.len() as u32).collect();
        let mut candidates = TopK::new(query_ids.clone(), k);
        for range in lists.get_row_ranges() {
            let packed_list =
                PackedList::new(rows.slice_rows(range.clone()), rows.width, BlockRowId::new(block, range.start));
            candidates.scan_list(&self.rows, &query_indices, &packed_list, TiePolicy::Reject);
        }
        GroundTruth { query_ids, nearest: candidates.finish() }
    }
}

impl GroundTruth {
    /// Merges the neighbours that were found in `other` blocks.
    pub fn merge_neighbours(&mut self, other: &GroundTruth) {
        let k = self.nearest.k;
        let (mut merged, mut scratch) = (Vec::new(), Vec::new());
        dispatch!(simd => for (query, id) in self.query_ids.iter_mut().enumerate() {
            *id = other.query_ids[query].min(*id);
            let nearest = &mut self.nearest.all[query * k..][..k];
            let radius = get_kth_distance(nearest);
            merged.clear();
            merged.extend(other.nearest.get_row(query).iter().filter(|neighbour| neighbour.squared_distance < radius));
            if !merged.is_empty() {
                merged.extend_from_slice(nearest);
                keep_nearest(simd, &mut merged, k..=k, *id, &mut scratch);
                nearest.copy_from_slice(&merged[..k]);
            }
        });
    }

    /// Returns the smallest `ProbeParams` that attain the target `recall` on `queries`. A `recall` of 1 probes every
    /// list.
    pub fn tune_probes(&self, queries: &RecallQueries, ivf_index: &IvfIndex, recall: f64) -> ProbeParams {
        if recall >= 1.0 {
            return ProbeParams { max_probe_count: ivf_index.len(), distance_ratio: f32::MAX };
        }
        // Without this bound, the search of a table of pure noise would take quadratic time.
        let probe_limit = (64 * ivf_index.len().isqrt()).min(ivf_index.len());
        let min_row_count = get_min_probed_rows(self.nearest.k);
        let home_lists: Vec<u32> = self.query_ids.iter().map(|&id| ivf_index.find_list(id) as u32).collect();
        let shortlists: Vec<Vec<u32>> = home_lists
            .par_chunks(128)
            .flat_map_iter(|home_lists| ivf_index.build_shortlists(home_lists, probe_limit, min_row_count))
            .collect();
        let ranks: Vec<Vec<usize>> = shortlists
            .par_iter()
            .enumerate()
            .map(|(query, shortlist)| self.rank_neighbour_lists(query, shortlist, ivf_index))
            .collect();

        let allowed_miss_count = ((1.0 - recall) * self.nearest.all.len() as f64) as usize;
        let mut all_ranks = ranks.concat();
        all_ranks.sort_unstable();
        let required_probe_count =
            all_ranks.iter().rev().nth(allowed_miss_count / 8).map_or(0, |&rank| rank.saturating_add(1));
        let max_probe_count = required_probe_count.max(32).min(probe_limit);

        let compute_ratios = |query: usize| {
            let shortlist = &shortlists[query][..max_probe_count];
            let mut ratios = Vec::new();
            let centroids = ivf_index.pack_centroids(home_lists[query] as usize, shortlist);
            dispatch!(simd => centroids.compute_distances(simd, &queries.rows, &[query as u32], |_, mut distances| {
                let mut nearest_lists = Vec::new();
                let last = ivf_index.take_nearest(simd, shortlist, &mut distances, min_row_count, |list| nearest_lists.push(list));
                let ratio = |&rank: &usize| match shortlist.get(rank) {
                    None => f32::INFINITY,
                    Some(list) if nearest_lists.contains(list) => 0.0,
                    Some(_) => distances.get(rank) / last.max(f32::MIN_POSITIVE),
                };
                ratios.extend(ranks[query].iter().map(ratio));
            }));
            ratios
        };
        let mut ratios: Vec<f32> = (0..home_lists.len()).into_par_iter().flat_map_iter(compute_ratios).collect();
        ratios.sort_unstable_by(|a, b| b.total_cmp(a));
        let ratio = ratios.get(allowed_miss_count).map_or(0.0, |ratio| ratio.next_up().min(f32::MAX));
        ProbeParams { max_probe_count, distance_ratio: ratio }
    }

    /// The rank in `shortlist` of the list of each of a query's true neighbours.
    ///
    /// Neighbours tied at the k-th distance are omitted, since they may be interchangeable duplicates.
    fn rank_neighbour_lists(&self, query: usize, shortlist: &[u32], ivf_index: &IvfIndex) -> Vec<usize> {
        let mut ranks_by_list: Vec<(u32, usize)> = shortlist.iter().copied().zip(0..).collect();
        ranks_by_list.sort_unstable();
        let nearest = self.nearest.get_row(query);
        let radius = get_kth_distance(nearest);
        let rank = |neighbour: &Neighbour| {
            let list = ivf_index.find_list(neighbour.id) as u32;
            ranks_by_list
                .binary_search_by_key(&list, |entry| entry.0)
                .map_or(usize::MAX, |found| ranks_by_list[found].1)
        };
        nearest.iter().filter(|neighbour| neighbour.squared_distance < radius).map(rank).collect()
    }

    /// Returns the number of true neighbours, and of all neighbours, among those `found` for the queries in `block`.
    pub fn count_true_neighbours(&self, block: usize, found: &Neighbours) -> (u64, u64) {
        let (mut true_count, mut total_count) = (0, 0);
        for (query, id) in self.query_ids.iter().enumerate().filter(|(_, id)| id.block() == block) {
            // The search rounds some distances differently.
            let radius = get_kth_distance(self.nearest.get_row(query)) * (1.0 + 1e-5);
            true_count +=
                found.get_row(id.row()).iter().filter(|found| found.squared_distance <= radius).count() as u64;
            total_count += found.k as u64;
        }
        (true_count, total_count)
    }
}

#[inline(always)]
fn get_kth_distance(nearest: &[Neighbour]) -> f32 {
    // Non-negative floats sort like their bits, and the integer maximum vectorises.
    f32::from_bits(nearest.iter().map(|neighbour| neighbour.squared_distance.to_bits()).max().unwrap_or(0))
}
