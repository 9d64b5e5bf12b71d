//! The inverted lists of a block, and the IVF index over the lists of all blocks.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use spotsne_simd::random::{Random, mix};
use spotsne_simd::{Simd, dispatch};

use super::BlockRowId;
use crate::kmeans;
use crate::rows::{Distances, PackedTargets, RowMatrix, accumulate_ranges, even_parts, find_nearest, mean};

const TARGET_LIST_SIZE: usize = 256;

/// The inverted lists of one block, in row order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InvertedLists {
    centroids: RowMatrix,
    sizes: Vec<usize>,
}

impl InvertedLists {
    /// Clusters `rows` into lists. Also returns the permutation that sorts the rows by list.
    pub fn build(rows: &RowMatrix, random: Random) -> (InvertedLists, Vec<u32>) {
        let groups =
            kmeans::assign_rows(rows, &kmeans::fit_centroids(rows, rows.len().div_ceil(TARGET_LIST_SIZE), random));
        let mut lists = InvertedLists { centroids: RowMatrix::empty(rows.width), sizes: Vec::new() };
        for group in groups.iter() {
            // Duplicate rows share a centroid, so an oversized cluster is split.
            for part in even_parts(0..group.len(), 3 * TARGET_LIST_SIZE) {
                lists.sizes.push(part.len());
                lists.centroids.values.extend(mean(group[part].iter().map(|&row| rows.row(row as usize)), rows.width));
            }
        }
        (lists, groups.items)
    }

    pub(super) fn get_row_ranges(&self) -> Vec<Range<usize>> {
        accumulate_ranges(self.sizes.iter().copied())
    }
}

/// The centroids and row ranges of all inverted lists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IvfIndex {
    centroids: RowMatrix,
    #[serde(with = "spotsne_core::codec::pod_bytes")]
    first_ids: Vec<BlockRowId>,
    #[serde(with = "spotsne_core::codec::pod_bytes")]
    sizes: Vec<u32>,
}

impl IvfIndex {
    /// Concatenates the lists of all blocks.
    pub fn new(blocks: &[InvertedLists]) -> IvfIndex {
        let centroids = RowMatrix::empty(blocks[0].centroids.width);
        let mut ivf_index = IvfIndex { centroids, first_ids: Vec::new(), sizes: Vec::new() };
        for (block, lists) in blocks.iter().enumerate() {
            ivf_index.centroids.values.extend(&lists.centroids.values);
            ivf_index.first_ids.extend(lists.get_row_ranges().iter().map(|rows| BlockRowId::new(block, rows.start)));
            ivf_index.sizes.extend(lists.sizes.iter().map(|&size| size as u32));
        }
        ivf_index
    }

    pub(super) fn len(&self) -> usize {
        self.sizes.len()
    }

    pub(super) fn find_list(&self, row: BlockRowId) -> usize {
        self.first_ids.partition_point(|&first| first <= row) - 1
    }

    pub(super) fn get_block_lists(&self, block: usize) -> Range<usize> {
        let before = |block: usize| self.first_ids.partition_point(|first| first.block() < block);
        before(block)..before(block + 1)
    }

    pub(super) fn get_first_id(&self, list: usize) -> BlockRowId {
        self.first_ids[list]
    }

    /// The row range of a list within its block.
    pub(super) fn get_row_range(&self, list: usize) -> Range<usize> {
        self.first_ids[list].row()..self.first_ids[list].row() + self.sizes[list] as usize
    }

    /// For each of `home_lists`, the `length` nearest lists in order of distance, or more if they hold fewer than
    /// `min_row_count` rows.
    pub(super) fn build_shortlists(&self, home_lists: &[u32], length: usize, min_row_count: usize) -> Vec<Vec<u32>> {
        let targets = PackedTargets::with_origin(self.centroids.row(home_lists[0] as usize), self.centroids.iter());
        let mut lists = Vec::with_capacity(home_lists.len());
        dispatch!(simd => targets.compute_distances(simd, &self.centroids, home_lists, |home_list, distances| {
            // Equal distances are ordered by a hash, so that no list of duplicates becomes a hub.
            let break_tie = |list: usize| mix((home_list * self.len() + list) as u64) as u32;
            let key = |list: usize| u64::from(distances.get(list).to_bits()) << 32 | u64::from(break_tie(list));
            let mut ranked: Vec<_> = (0..self.len()).map(|list| (key(list), list as u32)).collect();
            let mut length = length.min(self.len());
            loop {
                ranked.select_nth_unstable(length - 1);
                let rows: usize = ranked[..length].iter().map(|&(_, list)| self.sizes[list as usize] as usize).sum();
                if rows >= min_row_count || length == self.len() {
                    break;
                }
                length = (2 * length).min(self.len());
            }
            ranked[..length].sort_unstable();
            lists.push(ranked[..length].iter().map(|&(_, list)| list).collect());
        }));
        lists
    }

    /// Packs the centroids of `shortlist` for queries from `home_list`.
    pub(super) fn pack_centroids(&self, home_list: usize, shortlist: &[u32]) -> PackedTargets {
        PackedTargets::with_origin(
            self.centroids.row(home_list),
            shortlist.iter().map(|&list| self.centroids.row(list as usize)),
        )
    }

    /// Removes the nearest lists from `distances` until they hold `min_row_count` rows. Returns the distance of the
    /// last.
    #[inline(always)]
    pub(super) fn take_nearest<S: Simd>(
        &self,
        simd: S,
        shortlist: &[u32],
        distances: &mut Distances<'_>,
        min_row_count: usize,
        mut take: impl FnMut(u32),
    ) -> f32 {
        let (mut rows, mut last) = (0, 0.0);
        for _ in shortlist {
            let index = find_nearest(simd, distances.reduced);
            last = distances.get(index);
            distances.exclude(index);
            take(shortlist[index]);
            rows += self.sizes[shortlist[index] as usize] as usize;
            if rows >= min_row_count {
                break;
            }
        }
        last
    }
}

/// Every query probes its nearest lists until they hold this many rows, whatever the `ProbeParams`.
pub(super) fn get_min_probed_rows(k: usize) -> usize {
    2 * TARGET_LIST_SIZE + 2 * k
}
