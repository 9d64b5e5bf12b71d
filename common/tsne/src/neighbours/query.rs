//! An in-memory IVF index for queries that are not rows of the table.

use spotsne_simd::random::Random;

use super::top_k::{PackedList, TiePolicy, TopK};
use super::{BlockRowId, Neighbours};
use crate::kmeans;
use crate::rows::{Groups, RowMatrix, mean};

/// Every query has this id, which no row has, so that its result is independent of its index in the batch.
const QUERY_ID: BlockRowId = BlockRowId(u32::MAX);
/// Bounds the time and memory of a query in a table of pure noise.
const MAX_PROBE_COUNT: usize = 256;

/// Clusters `rows`, which are part of a table of `table_row_count` rows, into the inverted lists of a query index.
pub fn partition_into_lists(rows: &RowMatrix, table_row_count: u64, random: Random) -> Groups<u32> {
    // This balances the time to rank the centroids against the time to scan the lists.
    let list_size = (table_row_count.isqrt() as usize / 2).max(100);
    kmeans::assign_rows(rows, &kmeans::fit_centroids(rows, rows.len().div_ceil(list_size), random))
}

/// Rows have consecutive ids, in the order in which they were added.
pub(crate) struct QueryIndex {
    centroids: RowMatrix,
    lists: Vec<PackedList>,
    row_count: u32,
}

impl QueryIndex {
    pub fn new(width: usize) -> QueryIndex {
        QueryIndex { centroids: RowMatrix::empty(width), lists: Vec::new(), row_count: 0 }
    }

    /// Adds an inverted list of one or more `rows`.
    pub fn push_list(&mut self, rows: &RowMatrix) {
        self.centroids.values.extend(mean(rows.iter(), rows.width));
        self.lists.push(PackedList::new(&rows.values, rows.width, BlockRowId(self.row_count)));
        self.row_count += rows.len() as u32;
    }

    /// Returns the `k` nearest rows in the `probe_count` lists whose centroids are nearest to each query.
    pub fn search(&self, queries: &RowMatrix, probe_count: usize, k: usize) -> Neighbours {
        let query_indices: Vec<u32> = (0..queries.len() as u32).collect();
        let mut probes = TopK::new(vec![QUERY_ID; queries.len()], probe_count.min(self.lists.len()));
        let centroids = PackedList::new(&self.centroids.values, self.centroids.width, BlockRowId(0));
        probes.scan_list(queries, &query_indices, &centroids, TiePolicy::Reject);
        let mut probes = probes.finish();
        let probe_count = probes.k;

        // Scanning the nearest lists first tightens the bounds for the others.
        let nearest_count = probe_count.div_ceil(8);
        for lists in probes.all.chunks_exact_mut(probe_count) {
            lists.select_nth_unstable_by_key(nearest_count - 1, |list| (list.squared_distance.to_bits(), list.id));
        }
        let mut candidates = TopK::new(vec![QUERY_ID; queries.len()], k);
        for ranks in [0..nearest_count, nearest_count..probe_count] {
            let keyed = query_indices.iter().flat_map(|&query| {
                probes.get_row(query as usize)[ranks.clone()].iter().map(move |list| (list.id.0 as usize, query))
            });
            let queries_by_list = Groups::new(self.lists.len(), keyed);
            candidates.tighten_bounds();
            for (list, indices) in self.lists.iter().zip(queries_by_list.iter()).filter(|(_, it)| !it.is_empty()) {
                candidates.scan_list(queries, indices, list, TiePolicy::Reject);
            }
        }
        candidates.finish()
    }

    /// Returns about the smallest probe count that finds the fraction `recall` of the `k` nearest rows to `queries`.
    pub fn tune_probe_count(&self, queries: &RowMatrix, k: usize, recall: f64) -> usize {
        let exact = self.search(queries, self.lists.len(), k);
        let mut probe_count = 4;
        while probe_count < self.lists.len().min(MAX_PROBE_COUNT) {
            let found = self.search(queries, probe_count, k);
            let count_true_neighbours = |query: usize| {
                let radius = exact.get_row(query).iter().fold(0.0, |max, it| it.squared_distance.max(max));
                found.get_row(query).iter().filter(|it| it.squared_distance <= radius).count()
            };
            if (0..queries.len()).map(count_true_neighbours).sum::<usize>() as f64 >= recall * found.all.len() as f64 {
                break;
            }
            probe_count += probe_count / 3;
        }
        probe_count
    }
}
