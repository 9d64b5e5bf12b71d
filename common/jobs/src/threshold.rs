//! The `threshold` job: calls the candidates of an earlier `decode` job again. It is the smallest job kind.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use spotsne_core::{Error, Estimate, Output, Result};
use spotsne_formats::Feature;
use spotsne_formats::decode_summary::{CallTotals, ExperimentSummary};
use spotsne_runtime::{FileBindings, JobKind, PlanContext, Stage, Task, TaskContext, TaskRegistry};

use crate::stages::calls::candidate::create_spot_table;
use crate::stages::calls::{self, CallOptions, TASK_MEMORY};
use crate::stages::{WRITE_BUFFER_BYTES, validate_distinct};

/// The indices of the job's inputs.
const CANDIDATES_INPUT: usize = 0;
const SUMMARY_INPUT: usize = 1;

/// Call the candidates of a decode job again, with other thresholds
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(after_help = "Example:\n  spotsne threshold spots --false-call-rate 0.02 -o more-spots")]
#[serde(default, deny_unknown_fields)]
pub struct ThresholdOptions {
    /// The directory that `spotsne decode` wrote
    pub results: PathBuf,
    /// Another directory, for the new spots.csv, counts and plots
    #[arg(short, long, value_name = "DIR")]
    pub output: PathBuf,
    /// Write spots.parquet too
    #[arg(long)]
    pub parquet: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub calls: CallOptions,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ThresholdReport {
    pub calls: CallTotals,
}

pub struct Threshold;

impl JobKind for Threshold {
    const NAME: &str = "threshold";
    type Options = ThresholdOptions;
    type Report = ThresholdReport;

    fn validate_options(options: &ThresholdOptions) -> Result<()> {
        if options.parquet {
            Feature::Parquet.validate_enabled("spots.parquet")?;
        }
        options.calls.validate_ranges()
    }

    fn bind_files(options: &mut ThresholdOptions, files: &mut FileBindings) -> Result<()> {
        let results = std::mem::take(&mut options.results);
        if results.as_os_str().is_empty() {
            return Err(Error::bad_input("results is required"));
        }
        validate_distinct(&results, &options.output)?;
        for name in ["candidates.csv", "summary.json"] {
            files.add_input(files.resolve_input(&results.join(name)));
        }
        files.bind_output_directory(&mut options.output);
        Ok(())
    }

    fn register_tasks(registry: &mut TaskRegistry) {
        calls::register_tasks(registry.add_task::<ReadCandidates>());
    }

    async fn run_plan(
        &self,
        options: ThresholdOptions,
        context: &PlanContext,
    ) -> Result<(Vec<Output>, ThresholdReport)> {
        let disk = context.get_input(CANDIDATES_INPUT)?.size.saturating_mul(3);
        context.set_estimate(Estimate { task_memory: TASK_MEMORY, disk, ..Estimate::default() });

        let read = context.run_stage(Stage::new("read", &(), [(ReadCandidates, TASK_MEMORY)])).await?;
        let (candidates, experiment) = (read.blobs.clone(), read.into_output());
        let settings = options.calls.resolve_settings(experiment.decoy_names.len())?;
        let (outputs, calls, _) = calls::call_spots(context, experiment, candidates, settings, options.parquet).await?;
        Ok((outputs, ThresholdReport { calls }))
    }

    fn summarise_report(report: &ThresholdReport) -> Option<String> {
        Some(calls::summarise_totals(&report.calls))
    }
}

/// Parses candidates.csv into the task's blob.
#[derive(Serialize, Deserialize)]
struct ReadCandidates;

impl Task for ReadCandidates {
    const NAME: &str = "threshold.read";
    type Broadcast = ();
    type Output = ExperimentSummary;

    fn run_task(self, (): (), context: &TaskContext) -> Result<ExperimentSummary> {
        let experiment = ExperimentSummary::read_json(&*context.open_input(SUMMARY_INPUT)?)?;
        let mut blob = BufWriter::with_capacity(WRITE_BUFFER_BYTES, context);
        // The context records a failed write, and fails the task with it.
        let write_spot = |spot| _ = blob.write_all(bytemuck::bytes_of(&spot));
        create_spot_table(&experiment).read_candidates(&*context.open_input(CANDIDATES_INPUT)?, write_spot)?;
        blob.flush()?;
        Ok(experiment)
    }
}
