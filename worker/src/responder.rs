//! Sends the status of a task or superstep to the coordinator.

use std::sync::Arc;
use std::time::Instant;

use spotsne_core::{BlobRange, Result};
use spotsne_proto::{TaskStatus, WorkerMessage, task_status, worker_message};
use spotsne_runtime::resources;

pub(crate) type SendMessage = Arc<dyn Fn(WorkerMessage) + Send + Sync>;

/// Sends exactly one `TaskStatus` for one lease.
pub(crate) struct TaskResponder {
    pub job: String,
    pub lease: u64,
    pub send: SendMessage,
}

impl TaskResponder {
    /// Reading the peak memory costs as much as a small superstep, so it needs `measure_memory` or a written blob.
    pub fn send_status(
        self,
        result: Result<(task_status::Kind, Option<BlobRange>)>,
        start_time: Instant,
        measure_memory: bool,
    ) {
        let (kind, blob) = result.unwrap_or_else(|error| (task_status::Kind::Error(error), None));
        let status = TaskStatus {
            job: self.job,
            lease: self.lease,
            kind: Some(kind),
            blob,
            busy_nanoseconds: start_time.elapsed().as_nanos() as u64,
            peak_memory: if measure_memory || blob.is_some() { resources::get_peak_memory() } else { 0 },
        };
        (self.send)(WorkerMessage { kind: Some(worker_message::Kind::TaskStatus(status)) });
    }
}
