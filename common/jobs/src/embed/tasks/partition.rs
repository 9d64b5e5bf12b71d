//! From a table to blocks of rows that are close to each other.
//!
//! Once rows leave the table's order, each is a record whose first `f32` holds the bits of its row index.

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_runtime::{Task, TaskContext};
use spotsne_simd::random::Random;
use spotsne_tsne::kmeans;
use spotsne_tsne::neighbours::{GroundTruth, InvertedLists, RecallQueries, hash_rows};
use spotsne_tsne::preprocessor::{Initialisation, Preprocessor};
use spotsne_tsne::rows::RowMatrix;

use super::blocks::{BUCKET_KEY, Block, INVERTED_LIST_KEY, SAMPLE_KEY, read_matrix};
use crate::stages::table::StoredRows;

/// What is fitted to a sample of the table.
#[derive(Serialize, Deserialize)]
pub struct PartitionModel {
    pub preprocessor: Preprocessor,
    bucket_centroids: RowMatrix,
    pub recall_queries: RecallQueries,
}

/// A block's part of the IVF index, and its exact nearest rows to each recall query.
#[derive(Serialize, Deserialize)]
pub struct BlockIndex {
    pub lists: InvertedLists,
    pub ground_truth: GroundTruth,
}

/// Writes the records of a chunk that belong to a stratified sample: one row from each of `sample_row_count` strata.
#[derive(Serialize, Deserialize)]
pub struct SampleRows {
    pub rows: StoredRows,
    pub first_row: u64,
    pub table_row_count: u64,
    pub sample_row_count: u64,
    pub seed: u64,
}

impl Task for SampleRows {
    const NAME: &str = "embed.sample";
    type Broadcast = ();
    type Output = ();

    fn run_task(self, (): (), context: &TaskContext) -> Result<()> {
        let chunk = read_matrix(context, &self.rows)?;
        let rows = self.first_row..self.first_row + chunk.len() as u64;
        let get_start = |stratum: u64| stratum * self.table_row_count / self.sample_row_count;
        let first_stratum = rows.start * self.sample_row_count / self.table_row_count;
        let mut records = Vec::new();
        for stratum in (first_stratum..).take_while(|&stratum| get_start(stratum) < rows.end) {
            let length = get_start(stratum + 1) - get_start(stratum);
            let row = get_start(stratum) + Random::new(self.seed, SAMPLE_KEY + stratum).below(length);
            if rows.contains(&row) {
                records.push(f32::from_bits(row as u32));
                records.extend(chunk.row((row - rows.start) as usize));
            }
        }
        context.append_array(&records).map(drop)
    }
}

/// Writes the [`PartitionModel`].
#[derive(Serialize, Deserialize)]
pub struct FitPartitionModel {
    pub sample: StoredRows,
    pub component_count: usize,
    pub dims: usize,
    pub bucket_count: usize,
    pub recall_query_count: usize,
    pub seed: u64,
}

impl Task for FitPartitionModel {
    const NAME: &str = "embed.fit_partition";
    type Broadcast = ();
    type Output = ();

    fn run_task(self, (): (), context: &TaskContext) -> Result<()> {
        let records = read_matrix(context, &self.sample)?;
        let sample = records.select_columns(1..records.width);
        let input_row_indices = get_row_indices(&records.subsample_rows(self.recall_query_count));
        drop(records);
        let preprocessor = Preprocessor::fit_sample(&sample, self.component_count, self.dims);
        let sample = preprocessor.transform_rows(sample);
        let recall_queries = RecallQueries { rows: sample.subsample_rows(input_row_indices.len()), input_row_indices };
        let bucket_centroids = kmeans::fit_centroids(&sample, self.bucket_count, Random::new(self.seed, BUCKET_KEY));
        context.append_value(&PartitionModel { preprocessor, bucket_centroids, recall_queries }).map(drop)
    }
}

/// Writes a chunk's rows in bucket order, as records of a row index, an initial position and preprocessed values.
#[derive(Serialize, Deserialize)]
pub struct ShuffleRows {
    pub model: BlobRange,
    pub rows: StoredRows,
    pub first_row: u64,
    /// The initial positions that the user gave. Without them, `initialisation` applies.
    pub init: Option<StoredRows>,
    pub initialisation: Initialisation,
    pub seed: u64,
}

#[derive(Serialize, Deserialize)]
pub struct ShuffledRows {
    pub bucket_sizes: Vec<u32>,
    pub record_width: u32,
    pub are_all_at_centre: bool,
}

impl Task for ShuffleRows {
    const NAME: &str = "embed.shuffle";
    type Broadcast = ();
    type Output = ShuffledRows;

    fn run_task(self, (): (), context: &TaskContext) -> Result<ShuffledRows> {
        let PartitionModel { preprocessor, bucket_centroids, .. } = context.read_value(self.model)?;
        let rows = read_matrix(context, &self.rows)?;
        let are_all_at_centre = preprocessor.are_all_at_centre(&rows);
        let rows = preprocessor.transform_rows(rows);
        let positions = match &self.init {
            Some(init) => read_matrix(context, init)?,
            None => preprocessor.initialise_embedding(&rows, self.first_row, self.initialisation, self.seed),
        };
        let buckets = kmeans::assign_rows(&rows, &bucket_centroids);
        let record_width = 1 + positions.width + rows.width;
        let mut records = Vec::with_capacity(rows.len() * record_width);
        for &row in &buckets.items {
            records.push(f32::from_bits(self.first_row as u32 + row));
            records.extend_from_slice(positions.row(row as usize));
            records.extend_from_slice(rows.row(row as usize));
        }
        context.append_array(&records)?;
        let bucket_sizes = buckets.iter().map(|bucket| bucket.len() as u32).collect();
        Ok(ShuffledRows { bucket_sizes, record_width: record_width as u32, are_all_at_centre })
    }
}

/// Sorts shuffled records into inverted lists, and searches them exactly for the recall queries.
#[derive(Serialize, Deserialize)]
pub struct BuildBlockIndex {
    pub model: BlobRange,
    pub records: StoredRows,
    pub block: usize,
    pub dims: usize,
    pub neighbour_count: usize,
    pub seed: u64,
}

impl Task for BuildBlockIndex {
    const NAME: &str = "embed.build_index";
    type Broadcast = ();
    type Output = Block;

    fn run_task(self, (): (), context: &TaskContext) -> Result<Block> {
        let PartitionModel { recall_queries, .. } = context.read_value(self.model)?;
        let records = read_matrix(context, &self.records)?;
        let value_columns = 1 + self.dims..records.width;
        let random = Random::new(self.seed, INVERTED_LIST_KEY + self.block as u64);
        let (lists, order) = InvertedLists::build(&records.select_columns(value_columns.clone()), random);
        let records = records.select_rows(order.iter().map(|&row| row as usize));
        let (row_indices, positions) = (get_row_indices(&records), records.select_columns(1..value_columns.start));
        let rows = records.select_columns(value_columns);
        let ground_truth = recall_queries.search_exact(self.block, &rows, &row_indices, &lists, self.neighbour_count);
        Ok(Block {
            values: StoredRows { width: rows.width as u32, ranges: vec![context.append_array(&rows.values)?] },
            input_row_indices: context.append_array(&row_indices)?,
            initial_positions: context.append_array(&positions.values)?,
            index: context.append_value(&BlockIndex { lists, ground_truth })?,
            row_hashes: context.append_array(&hash_rows(&rows))?,
            aggregates: None,
        })
    }
}

fn get_row_indices(records: &RowMatrix) -> Vec<u32> {
    records.iter().map(|record| record[0].to_bits()).collect()
}
