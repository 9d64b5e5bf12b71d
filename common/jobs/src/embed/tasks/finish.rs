//! Evaluates the final KLD, and shuffles the rows back into the table's order.

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobId, BlobRange, Result};
use spotsne_formats::npy;
use spotsne_runtime::{Task, TaskContext};
use spotsne_tsne::affinity::{self, ConditionalAffinity};
use spotsne_tsne::rows::{Groups, accumulate_ranges};

use super::blocks::{AffinityList, Block, Blocks, read_affinity_lists};
use crate::stages::table::{StoredRows, read_rows};

/// Returns the block's Σ p(j|i) · ln(1 + |y_i - y_j|²), over all affinities, including those that were pruned.
///
/// Writes one partition for each chunk of the table, with a record of `u32` words for each row: its index, its position
/// and its `neighbour_count` nearest neighbours.
#[derive(Serialize, Deserialize)]
pub struct EvaluateKld {
    pub block: usize,
    pub outgoing: Vec<AffinityList>,
    /// Of all rows, in block order.
    pub positions: StoredRows,
    pub neighbour_count: usize,
    pub rows_per_chunk: usize,
    pub chunk_count: usize,
}

impl Task for EvaluateKld {
    const NAME: &str = "embed.evaluate_kld";
    type Broadcast = Blocks;
    type Output = f64;

    fn run_task(self, blocks: Blocks, context: &TaskContext) -> Result<f64> {
        let block_rows = accumulate_ranges(blocks.iter().map(Block::row_count));
        let read_positions = |block: usize| {
            read_rows(context, &self.positions.slice(block_rows[block].start as u64..block_rows[block].end as u64))
        };
        let (positions, dims) = (read_positions(self.block)?, self.positions.width as usize);
        let row_indices: Vec<u32> = context.read_array(blocks[self.block].input_row_indices)?;

        let mut attraction_loss = 0.0;
        let mut neighbours = vec![Vec::new(); if self.neighbour_count > 0 { row_indices.len() } else { 0 }];
        for (other_block, bytes) in read_affinity_lists(context, &self.outgoing)? {
            let edges: &[ConditionalAffinity] = bytemuck::cast_slice(&bytes);
            attraction_loss +=
                affinity::compute_attraction_loss(edges, &positions, &read_positions(other_block)?, dims);
            if self.neighbour_count > 0 {
                let targets: Vec<u32> = context.read_array(blocks[other_block].input_row_indices)?;
                for edge in edges {
                    neighbours[usize::from(edge.from)].push((edge.affinity, targets[usize::from(edge.to)]));
                }
            }
        }
        for row in &mut neighbours {
            row.sort_unstable_by_key(|&(affinity, target)| (!affinity.to_bits(), target));
        }

        let encode_records = |rows: &[usize]| {
            let mut words = Vec::with_capacity(rows.len() * (1 + dims + self.neighbour_count));
            for &row in rows {
                words.push(row_indices[row]);
                words.extend(positions[row * dims..][..dims].iter().map(|value| value.to_bits()));
                words.extend(neighbours.get(row).into_iter().flatten().map(|&(_, target)| target));
            }
            bytemuck::cast_slice(&words).to_vec()
        };
        let chunks = row_indices.iter().enumerate().map(|(row, &index)| (index as usize / self.rows_per_chunk, row));
        let partitions: Vec<Vec<u8>> = Groups::new(self.chunk_count, chunks).iter().map(encode_records).collect();
        context.write_partitions(&partitions)?;
        Ok(attraction_loss)
    }
}

/// Merges one chunk's partition of each [`EvaluateKld`] blob. Returns its positions, and its part of neighbours.npy.
#[derive(Serialize, Deserialize)]
pub struct GatherRows {
    pub chunk: usize,
    pub first_row: u64,
    pub dims: usize,
    /// Set if the neighbours are saved.
    pub neighbour_count: Option<usize>,
    pub table_row_count: u64,
}

impl Task for GatherRows {
    const NAME: &str = "embed.gather";
    type Broadcast = Vec<BlobId>;
    type Output = (BlobRange, BlobRange);

    fn run_task(self, blobs: Vec<BlobId>, context: &TaskContext) -> Result<Self::Output> {
        let words: Vec<u32> = bytemuck::pod_collect_to_vec(&context.read_partition(blobs, self.chunk)?.concat());
        let (dims, k) = (self.dims, self.neighbour_count.unwrap_or(0));
        let records = words.chunks_exact(1 + dims + k);
        let (mut positions, mut neighbours) = (vec![0; records.len() * dims], vec![0; records.len() * k]);
        for record in records {
            let row = (u64::from(record[0]) - self.first_row) as usize;
            positions[row * dims..][..dims].copy_from_slice(&record[1..=dims]);
            neighbours[row * k..][..k].copy_from_slice(&record[1 + dims..]);
        }
        let positions = context.append_array(&positions)?;
        if self.neighbour_count.is_some() && self.chunk == 0 {
            context.append_bytes(&npy::encode_header::<i32>(&[self.table_row_count, k as u64]))?;
        }
        let end = context.append_array(&neighbours)?.span().end;
        Ok((positions, positions.blob.range(positions.span().end..end)))
    }
}
