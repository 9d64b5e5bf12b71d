//! The stage that writes a finished embedding to the user's files.

use std::ops::Range;

use spotsne_core::{Output, Result};
use spotsne_formats::embedding::{FilePart, Format};
use spotsne_runtime::{PlanContext, Stage};

use super::summaries::{estimate_summary_memory, write_summaries};
use super::write_tasks::{FinishedEmbedding, PlanFcs, WriteEmbedding};
use super::{EmbeddingFiles, KldCurve, RowResults, StoredRows, TASK_MEMORY, Table, TableSpec, get_table_inputs};

const ROWS_PER_TASK: u64 = 1 << 15;
/// Each task decodes the whole table's metadata, so a task for each of many files would take quadratic time.
pub(super) const MAX_TASK_COUNT: usize = 256;

pub struct EmbeddingWriter {
    files: Vec<(String, FilePart)>,
    results: RowResults,
}

impl EmbeddingWriter {
    /// Rejects a name whose format is unknown, so call it before any stage.
    pub fn new(context: &PlanContext, spec: &TableSpec, files: &EmbeddingFiles) -> Result<Self> {
        let input_names: Vec<_> = get_table_inputs(context, spec)?.iter().map(|input| input.name.as_str()).collect();
        Ok(Self { files: files.list_files(spec, &input_names)?, results: RowResults::default() })
    }

    /// `results` must have what the [`EmbeddingFiles`] declared.
    pub fn with_results(self, results: RowResults) -> Self {
        Self { results, ..self }
    }

    /// The memory of the largest task.
    pub fn estimate_task_memory(&self, row_count: u64, column_count: u64, dims: u64) -> u64 {
        self.files.iter().map(|(_, file)| estimate_file_memory(file, row_count, column_count, dims)).max().unwrap_or(0)
    }

    /// `positions` has a row for each row of `table`, in the same order.
    pub async fn write_files(
        self,
        context: &PlanContext,
        mut table: Table,
        positions: StoredRows,
        curve: KldCurve,
    ) -> Result<Vec<Output>> {
        let Self { mut files, results } = self;
        let is_summary =
            |(_, file): &mut (String, FilePart)| matches!(file.format, Format::Abundances | Format::Medians);
        let summary_names: Vec<_> = files.extract_if(.., is_summary).map(|(name, _)| name).collect();
        let mut summaries = Vec::new();
        if let Some(clusters) = results.clusters.as_ref().filter(|_| !summary_names.is_empty()) {
            let blobs = write_summaries(context, &table, clusters).await?;
            summaries.extend(summary_names.into_iter().zip(blobs).map(|(name, blob)| Output::new(name, [blob])));
        }
        let is_array = |file: &FilePart| matches!(file.format, Format::Npy | Format::ClusterNpy | Format::NoveltyNpy);
        if !files.iter().all(|(_, file)| is_array(file)) {
            results.attach_to_table(context, &mut table).await?;
        }

        let (mut parts, mut part_ranges) = (Vec::new(), Vec::new());
        for (_, file) in &files {
            let first_part = parts.len();
            for (index, segments) in split_segments(file, &table).into_iter().enumerate() {
                let (first_segment, end_segment) = (segments.start as u32, segments.end as u32);
                parts.push(FilePart { starts_file: index == 0, first_segment, end_segment, ..*file });
            }
            part_ranges.push(first_part..parts.len());
        }
        let (row_count, column_count, dims) =
            (positions.row_count(), table.values.width.into(), positions.width.into());
        let tasks = parts.chunks(parts.len().div_ceil(MAX_TASK_COUNT)).map(|parts| {
            let memories = parts.iter().map(|part| estimate_file_memory(part, row_count, column_count, dims));
            (WriteEmbedding(parts.to_vec()), memories.max().unwrap_or(0))
        });
        let mut embedding = FinishedEmbedding { table, positions, curve, fcs_plan: None };
        if parts[0].format == Format::Fcs {
            let stage =
                Stage::new("write", &embedding, [(PlanFcs { is_copy: parts[0].copy_of.is_some() }, TASK_MEMORY)]);
            embedding.fcs_plan = Some(context.run_stage(stage).await?.into_output());
        }
        let blobs = context.run_stage(Stage::new("write", &embedding, tasks)).await?.outputs.concat();

        let outputs = files.into_iter().zip(part_ranges).map(|((name, file), parts)| {
            let array = match file.format {
                Format::Npy => Some(&embedding.positions),
                Format::ClusterNpy => results.clusters.as_ref(),
                Format::NoveltyNpy => results.novelty.as_ref(),
                _ => None,
            };
            Output::new(name, blobs[parts].iter().chain(array.into_iter().flat_map(|it| &it.ranges)).copied())
        });
        Ok(outputs.chain(summaries).collect())
    }
}

fn estimate_file_memory(file: &FilePart, row_count: u64, column_count: u64, dims: u64) -> u64 {
    // HDF5 files are assembled in memory.
    let row_bytes = match (file.format, file.copy_of) {
        (Format::H5ad, Some(_)) => 16 * dims + 96,
        (Format::H5ad, None) => 12 * column_count + 256,
        (Format::Medians, _) => return estimate_summary_memory(row_count, column_count),
        _ => 0,
    };
    TASK_MEMORY + row_count * row_bytes
}

/// The segments of each part of `file`. There is at least one part.
fn split_segments(file: &FilePart, table: &Table) -> Vec<Range<usize>> {
    let find_first_segment = |input: u32| table.segments.partition_point(|segment| segment.input < input);
    let segments =
        file.copy_of.map_or(0..table.segments.len(), |input| find_first_segment(input)..find_first_segment(input + 1));
    let (mut ranges, mut start, mut row_count) = (Vec::new(), segments.start, 0);
    if matches!(file.format, Format::Csv | Format::Tsv | Format::Sources | Format::Fcs) {
        for index in segments.clone() {
            if row_count >= ROWS_PER_TASK {
                ranges.push(start..index);
                (start, row_count) = (index, 0);
            }
            row_count += table.segments[index].row_count;
        }
    }
    ranges.push(start..segments.end);
    ranges
}
