//! Finds identical rows, and makes them each other's neighbours.
//!
//! The IVF search finds only the duplicates in the lists that it probes, so a large group of them would form one cluster
//! for each set of lists. Uniformly random neighbours within the group form an expander graph, which has no clusters.

use std::ops::Range;

use spotsne_simd::random::{Random, mix};

use super::{BlockRowId, Neighbour, Neighbours};
use crate::rows::{Groups, RowMatrix};

/// The members of a group are subsampled to about the rows of this many blocks, which bounds memory.
const MAX_SAMPLED_BLOCKS: usize = 16;

/// A 64-bit hash of each row. Rows with equal hashes are taken to be identical.
pub fn hash_rows(rows: &RowMatrix) -> Vec<u64> {
    // Adding zero turns -0 into 0.
    let hash_row = |row: &[f32]| row.iter().fold(1, |hash, value| mix(hash ^ u64::from((value + 0.0).to_bits())));
    rows.iter().map(hash_row).collect()
}

/// The groups of identical rows that have a member in one block.
pub struct DuplicateGroups {
    block: usize,
    /// The members of each group in all blocks, ascending. A distinct row is a group of one.
    members: Groups<BlockRowId>,
}

impl DuplicateGroups {
    /// Groups the rows of `block` with those of `candidate_blocks`, a range that includes it.
    ///
    /// `read_hashes` returns [`hash_rows`] of a block. `k` is the number of neighbours of each row.
    pub fn find<E>(
        block: usize,
        candidate_blocks: Range<usize>,
        k: usize,
        read_hashes: impl Fn(usize) -> Result<Vec<u64>, E>,
    ) -> Result<Self, E> {
        let mut distinct_hashes = read_hashes(block)?;
        distinct_hashes.sort_unstable();
        distinct_hashes.dedup();
        let stride = candidate_blocks.len().div_ceil(MAX_SAMPLED_BLOCKS);
        let mut member_counts = vec![0; distinct_hashes.len()];
        let mut members = Vec::new();
        for other in candidate_blocks {
            for (row, hash) in read_hashes(other)?.iter().enumerate() {
                if let Ok(group) = distinct_hashes.binary_search(hash)
                    && (other == block || member_counts[group] <= k || (row + block).is_multiple_of(stride))
                {
                    member_counts[group] += 1;
                    members.push((group, BlockRowId::new(other, row)));
                }
            }
        }
        Ok(DuplicateGroups { block, members: Groups::new(distinct_hashes.len(), members.into_iter()) })
    }

    /// The number of rows of the block that are identical to another row of the table.
    pub fn count_rows(&self) -> usize {
        self.iter_groups().flatten().filter(|id| id.block() == self.block).count()
    }

    /// The number of groups whose first member is in the block, so that the sum over blocks counts each group once.
    pub fn count_groups(&self) -> usize {
        self.iter_groups().filter(|members| members[0].block() == self.block).count()
    }

    fn iter_groups(&self) -> impl Iterator<Item = &[BlockRowId]> {
        self.members.iter().filter(|members| members.len() > 1)
    }

    /// Gives each duplicate row the other members of its group as neighbours at distance 0, instead of its farthest ones.
    ///
    /// If there are more than k others, one is drawn from each of k equal strata.
    pub fn link_members(&self, neighbours: &mut Neighbours, seed: u64) {
        let k = neighbours.k;
        for members in self.iter_groups() {
            let other_count = members.len() - 1;
            let linked_count = other_count.min(k);
            for (index, id) in members.iter().enumerate().filter(|(_, id)| id.block() == self.block) {
                let row = &mut neighbours.all[id.row() * k..][..k];
                if linked_count < k {
                    // Moves the members that the search found, and then the farthest other rows, to the front.
                    row.sort_by_cached_key(|neighbour| {
                        (members.binary_search(&neighbour.id).is_err(), !neighbour.squared_distance.to_bits())
                    });
                }
                let mut random = Random::new(seed, u64::from(id.0));
                for (stratum, neighbour) in row[..linked_count].iter_mut().enumerate() {
                    let [start, end] = [stratum, stratum + 1].map(|stratum| stratum * other_count / linked_count);
                    let offset = 1 + start + random.below((end - start) as u64) as usize;
                    *neighbour = Neighbour { squared_distance: 0.0, id: members[(index + offset) % members.len()] };
                }
            }
        }
    }
}
