//! The stored form of blocks and their affinities, and the random streams of the tasks.

use bytemuck::Pod;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_runtime::TaskContext;
use spotsne_tsne::rows::RowMatrix;

use crate::stages::table::{StoredRows, read_rows};

/// Keys of random streams. They are above every row index, which keys the initial positions.
pub const SAMPLE_KEY: u64 = 1 << 40;
pub const BUCKET_KEY: u64 = 2 << 40;
pub const INVERTED_LIST_KEY: u64 = 3 << 40;
pub const LAYOUT_KEY: u64 = 4 << 40;

/// Every block of the table: the broadcast of the stages after partitioning.
pub type Blocks = Vec<Block>;

/// Rows that are close to each other, in the order of their inverted lists.
#[derive(Serialize, Deserialize)]
pub struct Block {
    /// After preprocessing.
    pub values: StoredRows,
    /// Each row's index in the table, as `u32`.
    pub input_row_indices: BlobRange,
    pub initial_positions: BlobRange,
    /// A serialised `BlockIndex`.
    pub index: BlobRange,
    /// A `u64` for each row.
    pub row_hashes: BlobRange,
    /// Set after the kNN search, if a multilevel initialisation is considered.
    pub aggregates: Option<StoredAggregates>,
}

impl Block {
    pub fn row_count(&self) -> usize {
        self.values.row_count() as usize
    }
}

/// The fields of [`spotsne_tsne::layout::Aggregates`].
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct StoredAggregates {
    pub labels: BlobRange,
    pub stats: BlobRange,
    pub centroids: BlobRange,
}

/// An array of the conditional affinities between one block and `other_block`, in one direction.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct AffinityList {
    pub other_block: usize,
    pub range: BlobRange,
}

pub fn read_matrix(context: &TaskContext, rows: &StoredRows) -> Result<RowMatrix> {
    Ok(RowMatrix::new(read_rows(context, rows)?, rows.width as usize))
}

/// Returns the `other_block` and the bytes of each list, in one round trip.
pub fn read_affinity_lists(context: &TaskContext, lists: &[AffinityList]) -> Result<Vec<(usize, Bytes)>> {
    let ranges: Vec<_> = lists.iter().map(|list| list.range).collect();
    Ok(lists.iter().map(|list| list.other_block).zip(context.read_ranges(&ranges)?).collect())
}

/// Casts `lists` to arrays, indexed by their other block.
pub fn index_by_block<T: Pod>(lists: &[(usize, Bytes)], block_count: usize) -> Vec<&[T]> {
    let mut by_block: Vec<&[T]> = vec![&[]; block_count];
    lists.iter().for_each(|(other_block, bytes)| by_block[*other_block] = bytemuck::cast_slice(bytes));
    by_block
}
