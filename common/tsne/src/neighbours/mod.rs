//! Approximate k-nearest-neighbour (kNN) search with an inverted-file (IVF) index, one block of rows at a time.
//!
//! k-means partitions each block into inverted lists of a few hundred rows. A query scans the lists with the nearest
//! centroids. An exact search for a sample of queries tunes the number of probes to a target recall.

mod calibration;
mod duplicates;
mod ivf_index;
mod quantised;
mod query;
mod search;
mod top_k;

pub use calibration::{GroundTruth, ProbeParams, RecallQueries};
pub use duplicates::{DuplicateGroups, hash_rows};
pub use ivf_index::{InvertedLists, IvfIndex};
pub(crate) use query::QueryIndex;
pub use query::partition_into_lists;
pub use search::{BlockReader, PROBES_PER_ROW, search_block};
pub use top_k::{Neighbour, Neighbours};

use bytemuck::{Pod, Zeroable};

/// The maximum row count of a block, and the maximum block count.
pub const BLOCK_LIMIT: usize = 1 << 16;

/// A row's block index and its index within that block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct BlockRowId(pub(crate) u32);

impl BlockRowId {
    /// Both indices must be less than [`BLOCK_LIMIT`].
    pub fn new(block: usize, row: usize) -> BlockRowId {
        debug_assert!(block < BLOCK_LIMIT && row < BLOCK_LIMIT);
        BlockRowId((block * BLOCK_LIMIT + row) as u32)
    }

    /// The index of the block.
    pub fn block(self) -> usize {
        self.0 as usize / BLOCK_LIMIT
    }

    /// The index of the row within its block.
    pub fn row(self) -> usize {
        self.0 as usize % BLOCK_LIMIT
    }
}
