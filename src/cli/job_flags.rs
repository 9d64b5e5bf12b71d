//! The flags that every job takes, and running a job with them.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use spotsne_core::{Error, ErrorKind, Estimate};
use spotsne_formats::phrases::format_list;
use spotsne_proto::connection::Cluster;
use spotsne_runtime::resources;

use super::progress::{Progress, print_message};
use super::signals::{self, Interrupted, StopSignal};
use super::values;
use crate::local::budget::ResourceBudget;
use crate::output::{OutputWriter, is_store_path};
use crate::run::{self, StopAction};
use crate::{Client, ExecutionTarget, Job, JobResult, LocalOptions, RunOptions};

const MAX_LISTED_FILE_COUNT: usize = 16;

// The flags that every job kind accepts. A doc comment here would replace each command's description.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Running")]
pub struct JobFlags {
    /// Threads in total [default: all]
    #[arg(long, value_name = "N", value_parser = values::create_count_parser(1))]
    pub threads: Option<usize>,
    /// Memory in total, such as 8G [default: the limit of the machine, cgroup or Slurm job]
    #[arg(long, value_name = "SIZE", value_parser = values::parse_size)]
    pub memory: Option<u64>,
    /// Run on this many local worker processes
    #[arg(long, value_name = "N", value_parser = values::create_count_parser(0))]
    pub workers: Option<usize>,
    /// Keep progress in this directory, so that the same command continues where it stopped
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// Run on the cluster that this cluster.toml describes, with its workers' threads and memory
    #[arg(long, value_name = "FILE", conflicts_with_all = ["workers", "state"])]
    pub cluster: Option<PathBuf>,
    /// Connect to this instead of the address in the cluster file
    #[arg(long, value_name = "HOST:PORT", requires = "cluster")]
    pub address: Option<String>,
    /// Print the job's id and return; `spotsne jobs fetch` gets the result
    #[arg(long, requires = "cluster", conflicts_with_all = ["dry_run", "report"])]
    pub detach: bool,
    /// Print the memory and disk that the job needs, and stop
    #[arg(long)]
    pub dry_run: bool,
    /// Write the settings, times and peak memory as JSON
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Show no progress
    #[arg(long)]
    pub quiet: bool,
}

impl JobFlags {
    /// Runs `job` as the command does: with progress, signal handling and a summary on standard error.
    pub fn run_job(&self, job: &Job) -> anyhow::Result<()> {
        let options = self.to_run_options();
        if let (ExecutionTarget::Cluster(cluster), true) = (&options.target, self.detach) {
            OutputWriter::new(&job.destination, None, job.iter_input_paths()).validate_known_outputs()?;
            let (mut client, key) =
                (Client::new(cluster.clone(), Duration::ZERO), run::create_resume_key(job, &options)?);
            return Ok(writeln!(io::stdout(), "{}", run::block_on(client.submit(job, &key, false))??.id)?);
        }
        let result = run::block_on(self.run_with_progress(job, &options))??;
        if self.dry_run {
            self.print_estimate(result.status.estimate.unwrap_or_default())?;
        } else if !self.quiet {
            print_result(&result);
            job.registry.summarise_report(job.kind_name, &result.report).inspect(|summary| print_message(summary));
        }
        Ok(())
    }

    /// Converts the flags for [`crate::run`].
    pub fn to_run_options(&self) -> RunOptions {
        RunOptions { target: self.select_target(), dry_run: self.dry_run, report: self.report.clone() }
    }

    fn select_target(&self) -> ExecutionTarget {
        let Self { threads, memory, workers, state, cluster, address, .. } = self.clone();
        match cluster {
            Some(file) => ExecutionTarget::Cluster(Cluster { file, address }),
            None => ExecutionTarget::Local(LocalOptions { threads, memory, workers: workers.unwrap_or(0), state }),
        }
    }

    async fn run_with_progress(&self, job: &Job, options: &RunOptions) -> anyhow::Result<JobResult> {
        let (signal, mut received_signal) = (signals::listen_for_signals()?, None);
        let (mut progress, mut last_statuses) = (Progress::new(self.quiet), None);
        let supervise = async |statuses| {
            let show = |status: &_| {
                progress.update(status);
                ControlFlow::Continue(())
            };
            tokio::select! {
                () = run::observe_until_break(Clone::clone(last_statuses.insert(statuses)), show) => {}
                signal = signal => received_signal = Some(signal),
            }
            // SIGTERM stops only this process. SIGINT, which comes from the user, also cancels the job.
            if received_signal == Some(StopSignal::Interrupt) { StopAction::Cancel } else { StopAction::Detach }
        };
        let result = run::run_supervised(job, options, supervise).await;
        match (&result, last_statuses) {
            (Ok(result), _) => progress.update(&result.status),
            (Err(_), statuses) => statuses.iter().for_each(|statuses| progress.update(&statuses.borrow())),
        }
        match (result, received_signal) {
            (Err(error), Some(signal)) if error.kind() == ErrorKind::Preempted => {
                Err(Interrupted { signal, message: self.describe_interruption(signal, &error) }.into())
            }
            (result, _) => Ok(result?),
        }
    }

    fn describe_interruption(&self, signal: StopSignal, error: &Error) -> String {
        match (&self.cluster, &self.state) {
            (Some(_), _) if !error.hint.is_empty() => {
                format!("{}; {error}\nhint: {}", signal.describe_effect(), error.hint)
            }
            (Some(_), _) => format!("{}; {error}", signal.describe_effect()),
            (None, Some(_)) => "stopped; the same command continues from here".to_owned(),
            (None, None) => "stopped; with --state, a job can be continued".to_owned(),
        }
    }

    fn print_estimate(&self, estimate: Estimate) -> io::Result<()> {
        let mut out = io::stdout().lock();
        let budget = |processes| ResourceBudget { threads: 1, memory: resources::get_memory_limit(), processes };
        let limit = |processes: usize| {
            (budget(processes).create_pool().compute_limit)(estimate.compute_memory_per_worker(processes.max(1)))
        };
        writeln!(out, "memory: {}", ByteSize(limit(self.workers.unwrap_or(0))))?;
        writeln!(out, "disk: {}", ByteSize(estimate.disk))?;
        for workers in [4, 16, 64] {
            let worker_memory = ResourceBudget { memory: limit(workers), ..budget(workers) }.compute_worker_memory();
            writeln!(out, "memory of each of {workers} workers: {}", ByteSize(worker_memory))?;
        }
        Ok(())
    }
}

pub fn print_result(result: &JobResult) {
    if result.status.submitted_before {
        print_message(format_args!(
            "note: this continued job {}, which had the same inputs and settings",
            result.status.id
        ));
    }
    // A Zarr store is shown as one file.
    let format_path =
        |path: &PathBuf| path.ancestors().filter(|it| is_store_path(it)).last().unwrap_or(path).display().to_string();
    let mut files: Vec<_> = result.files.iter().map(format_path).collect();
    files.dedup();
    let time = result.report["total_seconds"].as_f64().map(|seconds| format!(" in {seconds:.1} s")).unwrap_or_default();
    if !files.is_empty() {
        print_message(format_args!("wrote {}{time}", format_list(&files, MAX_LISTED_FILE_COUNT)));
    }
}
