//! The `transform` job: adds new rows to a saved embedding, without moving its rows.

pub(crate) mod model_file;
mod tasks;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Estimate, Output, Result};
use spotsne_runtime::{FileBindings, InputFile, JobKind, PlanContext, Stage, TaskRegistry};
use spotsne_tsne::rows::even_parts;

use self::tasks::{BATCH_MEMORY, CalibrateModel, StoredResults, TransformRows};
use crate::embed::{OutputOptions, bind_embedding_files};
use crate::stages::table::{
    self, EmbeddingFiles, EmbeddingWriter, KldCurve, RowResults, StoredRows, TableOptions, TableReader, TableReport,
};

/// Add new rows to an embedding, from the model that `embed --save-model` wrote
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(after_help = "Example:
  spotsne embed samples/ --sample 200000 --leiden --save-model study.spotsne -o sample.csv
  spotsne transform study.spotsne samples/ -o all.fcs")]
#[serde(default, deny_unknown_fields)]
pub struct TransformOptions {
    /// The model of the reference embedding
    pub model: InputFile,
    /// The new rows' coordinates, clusters and novelty; its extension selects the format, and - is CSV on standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// The seed of --sample
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    #[serde(flatten)]
    pub files: OutputOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub table: TableOptions,
}

impl TransformOptions {
    fn describe_outputs(&self, has_clusters: bool) -> EmbeddingFiles {
        EmbeddingFiles { has_novelty: true, ..self.files.describe_files(&self.output, has_clusters) }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TransformReport {
    #[serde(flatten)]
    pub table: TableReport,
    #[serde(rename = "rows")]
    pub row_count: u64,
    #[serde(rename = "reference_rows")]
    pub reference_row_count: u32,
    /// The inverted lists that the kNN search scanned for each row.
    #[serde(rename = "probes")]
    pub probe_count: usize,
}

pub struct Transform;

impl JobKind for Transform {
    const NAME: &str = "transform";
    /// The new rows are only streamed.
    const MAX_BLOB_CACHE_BYTES: u64 = 32 << 20;
    type Options = TransformOptions;
    type Report = TransformReport;

    fn validate_options(options: &TransformOptions) -> Result<()> {
        options.table.validate_ranges()
    }

    /// Without an `output`, the outputs stay in memory.
    fn bind_files(options: &mut TransformOptions, files: &mut FileBindings) -> Result<()> {
        let model_path = options.model.get_path("model")?;
        // The header determines which files are written.
        let header = model_file::read_header(&*files.resolve_input(model_path).open()?)?;
        options.table.bind_files(files, &[&options.output], &[model_path])?;
        files.bind_input("model", &mut options.model)?;
        if options.output.as_os_str().is_empty() {
            return Ok(());
        }
        let path = options.files.bind_output(&mut options.output);
        let spec = options.table.create_spec(options.seed)?;
        bind_embedding_files(files, &options.describe_outputs(header.has_clusters), &spec, &path).map(drop)
    }

    fn register_tasks(registry: &mut TaskRegistry) {
        table::register_tasks(registry.add_task::<CalibrateModel>().add_task::<TransformRows>());
    }

    async fn run_plan(
        &self,
        options: TransformOptions,
        context: &PlanContext,
    ) -> Result<(Vec<Output>, TransformReport)> {
        let model_input = options.model.get_index()?;
        // A row's hash and its padding in the index add to its bytes in the file, most of all if it has one column.
        let task_memory = context.get_input(model_input)?.size.saturating_mul(3).saturating_add(BATCH_MEMORY);
        let mut spec = options.table.create_spec(options.seed)?;
        if spec.inputs.is_empty() {
            let auxiliary = spec.list_auxiliary_inputs();
            let is_table = |index: &u32| *index as usize != model_input && !auxiliary.contains(index);
            spec.inputs = (0..context.inputs().len() as u32).filter(is_table).collect();
        }
        let stage = Stage::new("model", &(), [(CalibrateModel { model_input }, task_memory)]);
        let (header, preprocessing, calibration) = context.run_stage(stage).await?.into_output();
        let writer = EmbeddingWriter::new(context, &spec, &options.describe_outputs(header.has_clusters))?;

        let reader = TableReader::open_with_preprocessing(context, spec, preprocessing).await?;
        let ((row_count, column_count), dims) = (reader.estimate_shape(), u64::from(header.dims));
        context.set_estimate(Estimate {
            task_memory: task_memory.max(writer.estimate_task_memory(row_count, column_count as u64, dims)),
            disk: row_count.saturating_mul(4 * column_count as u64 + 16 * (dims + 2)),
            ..Estimate::default()
        });
        let (table, table_report) = reader.read_table().await?;

        // A task may have to load the model, so its rows increase with the model's.
        let row_count = table.values.row_count();
        let task_row_count = (row_count / 16).clamp(2048, 1 << 17).max(u64::from(header.row_count) / 4);
        let tasks = even_parts(0..row_count as usize, task_row_count as usize).map(|rows| {
            let rows = table.values.slice(rows.start as u64..rows.end as u64);
            (TransformRows { model_input, calibration, rows }, task_memory)
        });
        let results = context.run_stage(Stage::new("transform", &(), tasks)).await?.outputs;
        let collect_rows = |width: u32, get_range: fn(&StoredResults) -> BlobRange| StoredRows {
            width,
            ranges: results.iter().map(get_range).collect(),
        };
        let positions = collect_rows(header.dims, |result| result.positions);
        let row_results = RowResults {
            clusters: header.has_clusters.then(|| collect_rows(1, |result| result.clusters)),
            novelty: Some(collect_rows(1, |result| result.novelties)),
        };
        let outputs =
            writer.with_results(row_results).write_files(context, table, positions, KldCurve::default()).await?;
        let (reference_row_count, probe_count) = (header.row_count, calibration.probe_count);
        Ok((outputs, TransformReport { table: table_report, row_count, reference_row_count, probe_count }))
    }
}
