//! Runs one job, from its inputs to its outputs.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::{Value, json};
use spotsne_coordinator::access::generate_token;
use spotsne_core::{Error, ErrorKind, Result};
use spotsne_proto::JobStatus;
use spotsne_proto::connection::Cluster;
use spotsne_proto::job_status::State;
use spotsne_runtime::{Destination, Job, JobKind, resources};
use tokio::runtime::Builder;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::local::LocalCluster;
use crate::output::OutputWriter;
use crate::{Client, LocalOptions};

const OBSERVE_INTERVAL: Duration = Duration::from_millis(100);
/// Long enough for a coordinator that is still starting.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an interrupted client waits for a sign of life from the coordinator, and then for the cancellation.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

/// How to run a job. None of these changes its outputs.
#[derive(Clone, Default)]
pub struct RunOptions {
    /// Where the job runs.
    pub target: ExecutionTarget,
    /// Stop as soon as the job has estimated its resources, and write nothing.
    pub dry_run: bool,
    /// The path of `run.json`.
    pub report: Option<PathBuf>,
}

/// Where a job runs.
#[derive(Clone)]
pub enum ExecutionTarget {
    /// On this machine.
    Local(LocalOptions),
    /// On a running cluster.
    Cluster(Cluster),
}

impl Default for ExecutionTarget {
    fn default() -> Self {
        Self::Local(LocalOptions::default())
    }
}

/// The result of a job that has succeeded.
pub struct JobResult {
    /// The final status, with the notices.
    pub status: JobStatus,
    /// The contents of `run.json`.
    pub report: Value,
    /// The files that were written, without the report.
    pub files: Vec<PathBuf>,
    /// The outputs by name, for [`Destination::Memory`].
    pub outputs: BTreeMap<String, Bytes>,
}

impl JobResult {
    /// The keys of `run.json` that belong to the job kind `K`. Fails for another kind, and after a dry run.
    pub fn parse_report<K: JobKind>(&self) -> Result<K::Report> {
        serde_json::from_value(self.report.clone()).map_err(|error| {
            Error::bad_input(format!("the report is not that of a completed {} job: {error}", K::NAME))
        })
    }
}

/// What happens to a job on a cluster when its client stops.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StopAction {
    Cancel,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Detach,
}

/// Runs a job and writes its outputs to [`Job::destination`].
///
/// `observe` is called on this thread ten times a second, and with the final status. If it breaks, the job is cancelled,
/// or checkpointed if it has a local state directory, and the error is [`ErrorKind::Preempted`]. If a job on a
/// cluster could not be cancelled, the error says so and has a hint.
pub fn run(
    job: &Job,
    options: &RunOptions,
    mut observe: impl FnMut(&JobStatus) -> ControlFlow<()>,
) -> Result<JobResult> {
    let supervise = async |statuses| {
        observe_until_break(statuses, &mut observe).await;
        StopAction::Cancel
    };
    let result = block_on(run_supervised(job, options, supervise))??;
    _ = observe(&result.status);
    Ok(result)
}

impl Client {
    /// Makes calls from synchronous code. `observe` is as in [`run`], but a break leaves the job running.
    pub fn block_on<T>(
        &mut self,
        calls: impl AsyncFnOnce(&mut Self) -> Result<T>,
        observe: impl FnMut(&JobStatus) -> ControlFlow<()>,
    ) -> Result<T> {
        let statuses = self.subscribe_status();
        block_on(async {
            tokio::select! {
                result = calls(self) => result,
                () = observe_until_break(statuses, observe) => Err(Error::preempted()),
            }
        })?
    }

    /// Waits for a job to succeed, and writes its outputs to `destination`.
    pub async fn fetch_outputs(&mut self, id: &str, destination: &Destination) -> Result<JobResult> {
        let mut writer = OutputWriter::new(destination, None, []);
        writer.check_writable()?;
        let status = require_success(self.watch(id).await?)?;
        writer.protect_job_inputs(&status);
        writer.write_result(self, status, |_| {}).await
    }
}

/// Runs a client's `work` on this thread. There are few blocking threads, since each retains the buffers that it used.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    block_on_with(Builder::new_multi_thread().worker_threads(1).max_blocking_threads(3), work)
}

/// Does not wait for tasks that `work` has spawned.
pub(crate) fn block_on_with<T>(runtime: &mut Builder, work: impl Future<Output = T>) -> Result<T> {
    spotsne_store::raise_descriptor_limit();
    let runtime = runtime.enable_all().build()?;
    let output = runtime.block_on(work);
    runtime.shutdown_background();
    Ok(output)
}

pub(crate) async fn observe_until_break(
    statuses: watch::Receiver<JobStatus>,
    mut observe: impl FnMut(&JobStatus) -> ControlFlow<()>,
) {
    loop {
        tokio::time::sleep(OBSERVE_INTERVAL).await;
        let status = statuses.borrow().clone();
        if observe(&status).is_break() {
            return;
        }
    }
}

/// `supervise` runs concurrently with the job, and stops it by returning.
pub(crate) async fn run_supervised(
    job: &Job,
    options: &RunOptions,
    supervise: impl AsyncFnOnce(watch::Receiver<JobStatus>) -> StopAction,
) -> Result<JobResult> {
    let start_time = Instant::now();
    let cluster_file = match &options.target {
        ExecutionTarget::Cluster(cluster) => Some(cluster.file.as_path()),
        ExecutionTarget::Local(_) => None,
    };
    let input_paths = job.iter_input_paths().chain(cluster_file);
    let writer = OutputWriter::new(&job.destination, options.report.as_deref(), input_paths);
    writer.check_writable()?;
    let key = create_resume_key(job, options)?;
    let (mut client, mut local) = match &options.target {
        ExecutionTarget::Cluster(cluster) => (Client::new(cluster.clone(), CONNECT_TIMEOUT), None),
        ExecutionTarget::Local(local) => {
            LocalCluster::start(local, job).await.map(|cluster| (cluster.create_client(), Some(cluster)))?
        }
    };

    let local_resources = local.as_ref().map(LocalCluster::report_resources);
    let complete_report = |report: &mut Value| {
        let process = if local_resources.is_some() { "coordinator" } else { "client" };
        report["peak_memory"][process] = resources::get_peak_memory().into();
        report["resources"] = local_resources.unwrap_or(json!("cluster"));
        report["total_seconds"] = start_time.elapsed().as_secs_f64().into();
    };
    let statuses = client.subscribe_status();
    let result = tokio::select! {
        result = submit_and_fetch(&mut client, job, &key, options, &writer, complete_report) => Ok(result),
        Some(error) = async { Some(local.as_mut()?.wait_for_failure().await) } => Ok(Err(error)),
        action = supervise(statuses.clone()) => Err(action),
    };
    let id = statuses.borrow().id.clone();
    match (local, result) {
        (Some(local), result) => local.stop().await.and(result.unwrap_or(Err(Error::preempted()))),
        (None, Ok(result)) => result,
        (None, Err(action)) => Err(stop_cluster_job(&mut client, &id, action).await),
    }
}

/// Returns an error of the kind [`ErrorKind::Preempted`] that says what became of the job.
async fn stop_cluster_job(client: &mut Client, id: &str, action: StopAction) -> Error {
    let cancel_hint = format!("the same command attaches to it, and `spotsne jobs cancel {id}` cancels it");
    client.set_connect_timeout(Duration::ZERO);
    let (message, hint) = match action {
        _ if id.is_empty() => (
            "the coordinator has not confirmed the job; if it has received it, the job goes on".to_owned(),
            "`spotsne jobs list` shows whether it exists".to_owned(),
        ),
        StopAction::Detach => ("the job goes on, and the same command attaches to it again".to_owned(), String::new()),
        // Probe first, because a suspended coordinator would still apply a queued cancellation when it resumes.
        StopAction::Cancel => match timeout(PROBE_TIMEOUT, client.get_status(id)).await {
            Ok(Ok(status)) if status.state() == State::Succeeded => {
                (format!("job {id} has succeeded, and the same command fetches its outputs"), String::new())
            }
            Ok(Ok(_)) => match timeout(CANCEL_TIMEOUT, client.cancel(id)).await {
                Ok(Ok(_)) => ("the job was cancelled".to_owned(), String::new()),
                _ => ("the coordinator did not confirm the cancellation, so the job may go on".to_owned(), cancel_hint),
            },
            _ => (
                "the coordinator is unreachable, so the job was not cancelled; the job goes on".to_owned(),
                cancel_hint,
            ),
        },
    };
    let mut error = Error::preempted().with_hint(hint);
    error.message = message;
    error
}

/// What a later run must have in common with this one, besides options and inputs, to resume its job.
pub(crate) fn create_resume_key(job: &Job, options: &RunOptions) -> Result<String> {
    match &options.target {
        ExecutionTarget::Local(_) if job.is_reproducible => Ok(String::new()),
        // Two users who run the same command must not be able to cancel each other's job by accident.
        ExecutionTarget::Cluster(_) if !matches!(job.destination, Destination::Memory) => {
            Ok(format!("{:?} {:?}", std::env::current_dir().unwrap_or_default(), job.destination))
        }
        _ => generate_token(),
    }
}

async fn submit_and_fetch(
    client: &mut Client,
    job: &Job,
    key: &str,
    options: &RunOptions,
    writer: &OutputWriter<'_>,
    complete_report: impl FnOnce(&mut Value),
) -> Result<JobResult> {
    let is_durable = !matches!(options.target, ExecutionTarget::Local(LocalOptions { state: None, .. }));
    let submitted = client.submit(job, key, options.dry_run).await?;
    let mut status = client.watch(&submitted.id).await?;
    if let Some(error) = status.failure.as_mut().filter(|error| status.resumable && is_durable && error.hint.is_empty())
    {
        error.hint = "the work so far is kept, and the same command continues from it".to_owned();
    }
    let status = JobStatus { submitted_before: submitted.submitted_before, ..require_success(status)? };
    if options.dry_run {
        client.remove(&status.id).await?;
        let mut report = serde_json::from_str(&status.report_json).map_err(Error::internal)?;
        complete_report(&mut report);
        return Ok(JobResult { status, report, files: Vec::new(), outputs: BTreeMap::new() });
    }
    match writer.write_result(client, status, complete_report).await {
        Err(error) if error.kind() == ErrorKind::Corrupt => {
            client.remove(&submitted.id).await?;
            Err(error.with_hint("run the command again to recompute the result"))
        }
        result => result,
    }
}

pub(crate) fn require_success(status: JobStatus) -> Result<JobStatus> {
    match status.state() {
        State::Succeeded => Ok(status),
        State::Failed => Err(status.failure.unwrap_or_default()),
        State::Cancelled => Err(Error::bad_input(format!("job {} was cancelled", status.id))),
        State::Waiting | State::Running => Err(Error::bad_input(format!("job {} has not ended", status.id))),
    }
}
