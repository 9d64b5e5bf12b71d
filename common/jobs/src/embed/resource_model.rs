//! How a table is split into chunks, buckets and blocks, and the memory and disk that each needs.
//!
//! The splits depend only on the table's shape and the settings, never on the cluster.

use std::ops::Range;

use spotsne_core::Estimate;
use spotsne_tsne::affinity::ConditionalAffinity;
use spotsne_tsne::layout::count_max_aggregates;
use spotsne_tsne::neighbours::{BLOCK_LIMIT, PROBES_PER_ROW};

use super::EmbedSettings;

/// Row indices are stored as `i32`.
pub const MAX_ROWS: u64 = 2_000_000_000;

/// The coarse graph has about this many nodes at most. Its layout takes time and memory quadratic in them.
const TARGET_AGGREGATE_COUNT: u64 = 1024;
const MIN_AGGREGATE_SIZE: u64 = 16;
/// Every block has aggregates of its own, so a table with more buckets than this has no coarse graph.
const MAX_LAYOUT_BUCKETS: u64 = 256;

const MAX_CHUNK_BYTES: u64 = 24 << 20;
const MAX_BLOCK_TASK_BYTES: u64 = 160 << 20;
const VALUE_BYTES: u64 = size_of::<f32>() as u64;
const AFFINITY_BYTES: u64 = size_of::<ConditionalAffinity>() as u64;
/// A target index and a weight.
const EDGE_BYTES: u64 = 6;

#[derive(Clone, Copy, Debug)]
pub struct ResourceModel {
    pub row_count: u64,
    column_count: u64,
    component_count: u64,
    dims: u64,
    neighbour_count: u64,
    /// The expected number of edges after pruning, including padding.
    edges_per_row: u64,
    /// The target row count of an aggregate, if a multilevel initialisation is considered.
    pub aggregate_size: Option<u64>,
}

impl ResourceModel {
    pub fn new(row_count: u64, column_count: usize, settings: &EmbedSettings) -> Self {
        let neighbour_count = settings.neighbour_count as u64;
        let edge_percent = match settings.weakest_edge {
            0.12.. => 65,
            0.06.. => 95,
            _ => 175,
        };
        let mut model = Self {
            row_count,
            column_count: column_count as u64,
            component_count: settings.component_count as u64,
            dims: settings.dims as u64,
            neighbour_count,
            edges_per_row: neighbour_count * edge_percent / 100,
            aggregate_size: None,
        };
        let is_layout_possible = row_count >= 2 * MIN_AGGREGATE_SIZE && model.bucket_count() <= MAX_LAYOUT_BUCKETS;
        if is_layout_possible && settings.get_min_elongation().is_some() {
            let min_size = MIN_AGGREGATE_SIZE.max(settings.perplexity as u64);
            model.aggregate_size = Some(min_size.max(row_count / TARGET_AGGREGATE_COUNT));
        }
        model
    }

    /// A chunk is a range of rows in the table's order.
    pub fn rows_per_chunk(&self) -> u64 {
        let row_bytes = VALUE_BYTES * self.column_count.max(self.neighbour_count);
        (self.row_count / 8).max(4096).min(MAX_CHUNK_BYTES / row_bytes).max(1)
    }

    pub fn iter_chunks(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let (row_count, length) = (self.row_count, self.rows_per_chunk());
        (0..row_count.div_ceil(length)).map(move |index| index * length..row_count.min((index + 1) * length))
    }

    /// A bucket is a k-means cluster of rows.
    pub fn bucket_count(&self) -> u64 {
        self.row_count.div_ceil(self.target_block_rows())
    }

    fn target_block_rows(&self) -> u64 {
        let memory_limit = MAX_BLOCK_TASK_BYTES / self.estimate_block_row_memory();
        let min_rows = self.row_count.div_ceil(BLOCK_LIMIT as u64 / 2).max(256);
        (self.row_count / 32).clamp(2048, 40_960).min(memory_limit).max(min_rows)
    }

    /// A bucket with more rows is split into several blocks.
    pub fn max_block_rows(&self) -> usize {
        BLOCK_LIMIT.min(2 * self.target_block_rows() as usize)
    }

    pub fn sample_row_count(&self) -> u64 {
        let memory_limit = (128 << 20) / (VALUE_BYTES * self.column_count);
        (self.row_count / 8).clamp(4096, 16_384).min(memory_limit).max(64 * self.bucket_count()).min(self.row_count)
    }

    /// The rows whose exact neighbours are computed, to measure the recall.
    pub fn recall_query_count(&self) -> u64 {
        (self.row_count / 64).clamp(384, 1024)
    }

    pub fn estimate_chunk_memory(&self) -> u64 {
        4 * VALUE_BYTES * self.rows_per_chunk().min(self.row_count) * (self.column_count.max(self.neighbour_count) + 4)
    }

    pub fn estimate_partition_model_memory(&self) -> u64 {
        5 * VALUE_BYTES * self.sample_row_count() * (self.column_count + 1)
    }

    /// Covers the dense matrix of the coarse graph, its edge lists and two copies of its centroids.
    pub fn estimate_layout_memory(&self) -> u64 {
        let Some(size) = self.aggregate_size else { return 0 };
        let node_count =
            count_max_aggregates(self.row_count as usize, self.bucket_count() as usize, size as usize) as u64;
        VALUE_BYTES * node_count * (node_count + 2 * self.component_count)
    }

    /// Includes the kNN index, so it is not 0 for 0 rows.
    pub fn estimate_block_memory(&self, row_count: u64) -> u64 {
        let centroids = 4 * VALUE_BYTES * (self.row_count / 200) * (self.component_count + 8);
        let ground_truth = 4 * AFFINITY_BYTES * self.recall_query_count() * self.neighbour_count;
        row_count * self.estimate_block_row_memory() + centroids + ground_truth
    }

    /// A block of hubs has more incoming affinities than average. Each is held twice, and becomes an edge.
    pub fn estimate_symmetrise_memory(&self, row_count: u64, incoming_bytes: u64) -> u64 {
        let average_bytes = row_count * AFFINITY_BYTES * self.neighbour_count;
        self.estimate_block_memory(row_count) + 3 * incoming_bytes.saturating_sub(average_bytes)
    }

    fn estimate_block_row_memory(&self) -> u64 {
        // Two copies each of the outgoing affinities, the incoming ones and the matrix.
        let symmetrise = 4 * AFFINITY_BYTES * self.neighbour_count + 2 * EDGE_BYTES * self.edges_per_row;
        let candidates = AFFINITY_BYTES * (2 * self.neighbour_count + 48 + PROBES_PER_ROW as u64);
        symmetrise.max(candidates + 3 * VALUE_BYTES * self.component_count)
    }

    /// What a shard holds per row besides its edges: its state, its forces, its halo and its part of the tree.
    pub fn estimate_resident_row_memory(&self) -> u64 {
        [90, 130, 260][self.dims as usize - 1]
    }

    /// What a shard holds regardless of its rows.
    pub fn estimate_shard_memory(&self) -> u64 {
        (4 << 20) + self.row_count / 2
    }

    pub fn estimate_job(&self) -> Estimate {
        let largest_block = self.estimate_block_memory(self.row_count.min(self.max_block_rows() as u64));
        let other_tasks =
            [self.estimate_chunk_memory(), self.estimate_partition_model_memory(), self.estimate_layout_memory()];
        let tables = VALUE_BYTES * (self.column_count + self.component_count + 2 * self.dims);
        let (edges, checkpoints) = (EDGE_BYTES * self.edges_per_row, 3 * 3 * VALUE_BYTES * self.dims);
        Estimate {
            shared_memory: self.row_count * (edges + self.estimate_resident_row_memory()),
            worker_memory: self.estimate_shard_memory(),
            task_memory: other_tasks.into_iter().fold(largest_block, u64::max),
            disk: self.row_count * (tables + AFFINITY_BYTES * self.neighbour_count + edges + checkpoints),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::embed::EmbedOptions;

    #[test]
    fn splits_are_valid_for_every_size_up_to_max_rows() {
        for row_count in [1, 91, 20_000, 1 << 27, MAX_ROWS] {
            for (column_count, perplexity) in [(1, 1.0), (32, 30.0), (2000, 2000.0)] {
                let options = EmbedOptions { perplexity: Some(perplexity), ..EmbedOptions::default() };
                let settings = EmbedSettings::new(&options, row_count, column_count);
                let model = ResourceModel::new(row_count, column_count, &settings);
                let max_block_count = model.bucket_count() + row_count / model.max_block_rows() as u64;
                assert!(max_block_count <= BLOCK_LIMIT as u64, "{model:?}");
                assert_eq!(model.iter_chunks().map(|chunk| chunk.end - chunk.start).sum::<u64>(), row_count);
                let min_row_bytes = VALUE_BYTES * column_count as u64 + AFFINITY_BYTES * model.neighbour_count;
                assert!(model.estimate_job().disk > row_count * min_row_bytes);
            }
        }
    }
}
