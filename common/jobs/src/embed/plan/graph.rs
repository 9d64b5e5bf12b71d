//! The stages from a table to its affinity matrix: partition the rows, search their kNN, and symmetrise.

use std::ops::Range;

use spotsne_core::{BlobRange, Error, Result};
use spotsne_runtime::{Stage, StageResult};
use spotsne_tsne::rows::even_parts;

use super::EmbedPlan;
use super::precomputed::GraphInputs;
use crate::embed::tasks::{
    AffinityList, Blocks, BuildBlockIndex, FitPartitionModel, SampleRows, SearchBlock, SearchedBlock, ShuffleRows,
    ShuffledRows, SymmetriseBlock, TuneIndex,
};
use crate::embed::{EmbedSettings, GraphReport};
use crate::stages::table::StoredRows;

/// The rows, grouped into blocks of rows that are close to each other.
pub struct Partition {
    /// A serialised `PartitionModel`.
    pub model: BlobRange,
    pub blocks: Blocks,
    /// For each block, the blocks that were split from the same bucket.
    bucket_blocks: Vec<Range<usize>>,
    block_stage: u32,
}

pub struct Graph {
    pub blocks: Blocks,
    /// The conditional affinities p(j|i) of each block's rows.
    pub outgoing: Vec<Vec<AffinityList>>,
    /// The joint affinities P of each block's rows.
    pub matrices: Vec<BlobRange>,
    /// For each block, if the multilevel layout is considered.
    pub coarse_edges: Vec<BlobRange>,
    pub negative_entropy: f64,
    /// Stages whose blobs are needed until gradient descent ends.
    pub optimiser_input_stages: Vec<u32>,
    /// Stages whose blobs are needed until the final KLD has been evaluated.
    pub evaluation_input_stages: Vec<u32>,
}

impl EmbedPlan<'_> {
    /// Fits k-means buckets to a sample, shuffles the rows into them, and splits each bucket into indexed blocks.
    pub async fn partition_rows(&self, table: &StoredRows, init: Option<&StoredRows>) -> Result<Partition> {
        let Self { context, settings, model } = self;
        let (seed, chunk_memory) = (settings.seed, model.estimate_chunk_memory());
        let (table_row_count, sample_row_count) = (model.row_count, model.sample_row_count());
        let tasks = model.iter_chunks().map(|rows| {
            (
                SampleRows { first_row: rows.start, rows: table.slice(rows), table_row_count, sample_row_count, seed },
                chunk_memory,
            )
        });
        let samples = context.run_stage(Stage::new("partition", &(), tasks)).await?;

        let ranges = samples.blobs.into_iter().filter(|blob| blob.length > 0).collect();
        let task = FitPartitionModel {
            sample: StoredRows { width: 1 + table.width, ranges },
            component_count: settings.component_count,
            dims: settings.dims,
            bucket_count: model.bucket_count() as usize,
            recall_query_count: model.recall_query_count() as usize,
            seed,
        };
        let stage = Stage::new("partition", &(), [(task, model.estimate_partition_model_memory())]);
        let partition_model = context.run_stage(stage).await?.blobs[0];
        context.release_stage(samples.stage);

        let tasks = model.iter_chunks().map(|rows| {
            let (first_row, init) = (rows.start, init.map(|init| init.slice(rows.clone())));
            let initialisation = settings.initialisation;
            (
                ShuffleRows { model: partition_model, rows: table.slice(rows), first_row, init, initialisation, seed },
                chunk_memory,
            )
        });
        let shuffled = context.run_stage(Stage::new("partition", &(), tasks)).await?;
        if model.row_count > 1 && shuffled.outputs.iter().all(|chunk| chunk.are_all_at_centre) {
            let error = Error::bad_input("every row of the table is the same, so there is nothing to embed");
            return Err(error.with_hint("check which columns are read, with `spotsne inspect`"));
        }

        let (mut tasks, mut bucket_blocks) = (Vec::new(), Vec::new());
        for bucket in collect_buckets(&shuffled) {
            let first_block = tasks.len();
            for rows in even_parts(0..bucket.row_count() as usize, model.max_block_rows()) {
                let task = BuildBlockIndex {
                    model: partition_model,
                    records: bucket.slice(rows.start as u64..rows.end as u64),
                    block: tasks.len(),
                    dims: settings.dims,
                    neighbour_count: settings.neighbour_count,
                    seed,
                };
                tasks.push((task, model.estimate_block_memory(rows.len() as u64)));
            }
            bucket_blocks.resize(tasks.len(), first_block..tasks.len());
        }
        let blocks = context.run_stage(Stage::new("partition", &(), tasks)).await?;
        context.release_stage(shuffled.stage);
        Ok(Partition { model: partition_model, blocks: blocks.outputs, bucket_blocks, block_stage: blocks.stage })
    }

    /// Tunes the IVF index, searches each row's kNN, and symmetrises the conditional affinities.
    pub async fn build_graph(&self, partition: Partition, inputs: Option<GraphInputs>) -> Result<(Graph, GraphReport)> {
        let Self { context, settings, model } = self;
        let EmbedSettings { neighbour_count, perplexity, link_duplicates, seed, .. } = *settings;
        let Partition { model: partition_model, blocks, bucket_blocks, block_stage } = partition;
        if let Some(inputs) = inputs {
            context.release_stage(partition_model.blob.stage);
            let loaded = self.load_edges(inputs, &blocks).await?;
            return self.symmetrise_graph(blocks, block_stage, loaded).await;
        }
        let task = TuneIndex { model: partition_model, recall: settings.neighbour_recall };
        let tuned =
            context.run_stage(Stage::new("neighbours", &blocks, [(task, 4 * model.estimate_block_memory(0))])).await?;
        context.release_stage(partition_model.blob.stage);

        let stage = self.create_block_stage("neighbours", &blocks, |block| SearchBlock {
            index: tuned.blobs[0],
            block,
            bucket_blocks: bucket_blocks[block].clone(),
            neighbour_count,
            perplexity,
            link_duplicates,
            aggregate_size: model.aggregate_size.map(|size| size as usize),
            seed,
        });
        let searched = context.run_stage(stage).await?;
        context.release_stage(tuned.stage);
        self.symmetrise_graph(blocks, block_stage, searched).await
    }

    async fn symmetrise_graph(
        &self,
        mut blocks: Blocks,
        block_stage: u32,
        searched: StageResult<SearchedBlock>,
    ) -> Result<(Graph, GraphReport)> {
        let Self { context, settings, model } = self;
        let report = self.report_search(&searched.outputs);
        blocks.iter_mut().zip(&searched.outputs).for_each(|(block, result)| block.aggregates = result.aggregates);

        let outgoing: Vec<_> = searched.outputs.into_iter().map(|result| result.outgoing).collect();
        let incoming = transpose_lists(&outgoing);
        let prune_threshold = (settings.weakest_edge / settings.perplexity.max(1.0)) as f32;
        let tasks = incoming.into_iter().enumerate().map(|(block, incoming)| {
            let incoming_bytes = incoming.iter().map(|list| list.range.length).sum();
            let memory = model.estimate_symmetrise_memory(blocks[block].row_count() as u64, incoming_bytes);
            (SymmetriseBlock { block, outgoing: outgoing[block].clone(), incoming, prune_threshold }, memory)
        });
        let symmetrised = context.run_stage(Stage::new("affinities", &blocks, tasks)).await?;
        let graph = Graph {
            blocks,
            outgoing,
            matrices: symmetrised.outputs.iter().map(|block| block.matrix).collect(),
            coarse_edges: symmetrised.outputs.iter().filter_map(|block| block.coarse_edges).collect(),
            negative_entropy: symmetrised.outputs.iter().map(|block| block.negative_entropy).sum(),
            optimiser_input_stages: vec![symmetrised.stage],
            evaluation_input_stages: vec![block_stage, searched.stage],
        };
        Ok((graph, report))
    }

    fn report_search(&self, results: &[SearchedBlock]) -> GraphReport {
        let sum_field = |get_field: fn(&SearchedBlock) -> u64| results.iter().map(get_field).sum::<u64>();
        let (true_count, checked_count) = (sum_field(|block| block.true_count), sum_field(|block| block.checked_count));
        let recall = if checked_count == 0 { 1.0 } else { true_count as f64 / checked_count as f64 };
        if recall < self.settings.neighbour_recall - 0.05 {
            self.context.add_notice(format!("only {:.0}% of the true neighbours were found", 100.0 * recall));
        }
        let row_count = sum_field(|block| block.duplicate_row_count);
        let group_count = sum_field(|block| block.duplicate_group_count);
        if row_count > 0 && !self.settings.is_silent {
            let groups = if group_count == 1 { "group" } else { "groups" };
            self.context
                .add_notice(format!("{row_count} rows are duplicates, in {group_count} {groups} of identical rows"));
        }
        GraphReport { neighbour_recall: recall, duplicate_row_count: row_count, duplicate_group_count: group_count }
    }
}

/// Returns each block's incoming lists, given each block's `outgoing` ones.
pub fn transpose_lists(outgoing: &[Vec<AffinityList>]) -> Vec<Vec<AffinityList>> {
    let mut incoming = vec![Vec::new(); outgoing.len()];
    for (other_block, lists) in outgoing.iter().enumerate() {
        lists.iter().for_each(|list| incoming[list.other_block].push(AffinityList { other_block, range: list.range }));
    }
    incoming
}

/// Each chunk's blob has its records in bucket order. Returns each bucket's records, from all chunks.
fn collect_buckets(shuffled: &StageResult<ShuffledRows>) -> Vec<StoredRows> {
    let ShuffledRows { bucket_sizes, record_width, .. } = &shuffled.outputs[0];
    let mut buckets = vec![StoredRows { width: *record_width, ranges: Vec::new() }; bucket_sizes.len()];
    for (chunk, blob) in shuffled.outputs.iter().zip(&shuffled.blobs) {
        let mut offset = 0;
        for (bucket, &size) in buckets.iter_mut().zip(&chunk.bucket_sizes) {
            let end = offset + u64::from(size) * bucket.row_bytes();
            bucket.ranges.push(blob.slice(offset..end));
            offset = end;
        }
    }
    buckets
}
