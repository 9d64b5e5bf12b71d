//! The effects that the scheduler returns, and that its driver executes in order.

use std::collections::HashSet;

use prost::Message;
use spotsne_core::{BlobId, JobId};
use spotsne_proto::command::Kind;
use spotsne_proto::{Command, Record, Shutdown};

use super::{BspCall, SchedulerContext, WorkerId};

pub enum Effect {
    Send(WorkerId, Command),
    /// Run the call, and pass its result back as `Event::BspCallFinished`.
    RunBspCall(BspCall),
    Storage(JobId, StorageOperation),
    /// A job has ended or was suspended.
    JobStopped(JobId),
}

/// An operation on a job's journal or blobs.
///
/// The scheduler does not wait for appends, since a lost record only causes work to be repeated. A deletion must wait
/// until all earlier records are durable.
#[derive(Debug)]
pub enum StorageOperation {
    Append(Record),
    /// Replaces the journal atomically.
    Rewrite(Vec<Record>),
    Delete(BlobFilter),
    Remove,
}

/// Selects the blobs to delete.
#[derive(Debug)]
pub enum BlobFilter {
    Stage(u32),
    /// The blobs that a BSP stage wrote up to the epoch and superstep of `until`, except `keep`.
    Superseded {
        until: BlobId,
        keep: Vec<BlobId>,
    },
    AllExcept(HashSet<BlobId>),
}

impl BlobFilter {
    pub fn matches_blob(&self, blob: BlobId) -> bool {
        match self {
            Self::Stage(stage) => blob.stage == *stage,
            Self::Superseded { until, keep } => {
                blob.stage == until.stage
                    && (blob.epoch, blob.superstep) <= (until.epoch, until.superstep)
                    && !keep.contains(&blob)
            }
            Self::AllExcept(keep) => !keep.contains(&blob),
        }
    }
}

impl SchedulerContext {
    /// Queues a command for `worker`, and returns its encoded length in bytes.
    pub(super) fn send_command(&mut self, worker: WorkerId, job: JobId, kind: Kind) -> u64 {
        let command = Command { job: job.to_string(), kind: Some(kind) };
        let bytes = command.encoded_len() as u64;
        self.effects.push(Effect::Send(worker, command));
        bytes
    }

    pub(super) fn queue_storage_operation(&mut self, job: JobId, operation: StorageOperation) {
        self.effects.push(Effect::Storage(job, operation));
    }

    pub(super) fn shut_down_drained_workers(&mut self) {
        for (id, _) in self.pool.workers.extract_if(.., |_, worker| worker.is_draining && worker.is_idle()) {
            let command = Command { job: String::new(), kind: Some(Kind::Shutdown(Shutdown {})) };
            self.effects.push(Effect::Send(id, command));
        }
    }
}
