//! The trait that a job kind implements.

use serde::Serialize;
use serde::de::DeserializeOwned;
use spotsne_core::{Output, Result};

use crate::{FileBindings, PlanContext, TaskRegistry};

/// One kind of job. Registering it in a [`JobRegistry`](crate::JobRegistry) gives it a subcommand, and lets the
/// coordinator and the workers run it.
pub trait JobKind: Send + Sync + 'static {
    /// The subcommand, and the `job` key of `run.json`.
    const NAME: &'static str;

    /// Limits the blobs that a single-process run keeps in memory. Lower it if blobs are only streamed.
    const MAX_BLOB_CACHE_BYTES: u64 = u64::MAX;

    /// Each field is a flag and, under the same name, a JSON key. The struct's doc comment is the subcommand's help.
    type Options: clap::Args + PartialEq + Serialize + DeserializeOwned + Send + 'static;

    /// Serialises to an object, whose keys join the common keys of `run.json`.
    type Report: Serialize + DeserializeOwned;

    /// Rejects what is invalid for any input. Runs on the client, and again on the coordinator.
    fn validate_options(options: &Self::Options) -> Result<()>;

    /// Runs on the client: declares the inputs and outputs, and so removes the client's paths from `options`.
    fn bind_files(options: &mut Self::Options, files: &mut FileBindings) -> Result<()>;

    /// Registers every [`Task`](crate::Task) and [`BspShard`](crate::bsp::BspShard) that the plan uses.
    fn register_tasks(registry: &mut TaskRegistry);

    /// Runs on the coordinator, and returns the output files and the report.
    ///
    /// It must be cheap, do no I/O, await only `context`, one stage at a time, and depend only on `options` and on the
    /// stages' results: after a restart it runs again on the recorded results, and must request the same stages.
    fn run_plan(
        &self,
        options: Self::Options,
        context: &PlanContext,
    ) -> impl Future<Output = Result<(Vec<Output>, Self::Report)>> + Send;

    /// Whether the options alone determine the plan. If not, the job can neither be resumed nor sent to a cluster.
    fn is_reproducible(&self) -> bool {
        true
    }

    /// A line that the command prints when the job has succeeded.
    fn summarise_report(_report: &Self::Report) -> Option<String> {
        None
    }

    /// Frees buffers that this kind's tasks keep for reuse. Called when a worker is idle or needs the memory.
    fn release_caches() {}
}
