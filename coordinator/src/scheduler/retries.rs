//! The retry policy for a task or a BSP stage: attempt limits and exponential backoff.

use std::time::Duration;

use spotsne_core::{Error, ErrorKind};

use super::WorkerId;

const MAX_FAILURES: usize = 4;
/// Worker loss is rarely caused by the task, so this limit is high. It stops a task that crashes every worker.
const MAX_WORKER_LOSSES: u32 = 25;
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct RetryState {
    /// The worker of each failed attempt. Retries prefer other workers.
    pub failed_workers: Vec<WorkerId>,
    pub not_before: Duration,
    worker_loss_count: u32,
}

impl RetryState {
    /// Records a failed attempt. Returns `error` if it is not retryable, or after `MAX_FAILURES` attempts.
    pub fn handle_error(&mut self, worker: WorkerId, error: Error, now: Duration) -> Result<(), Error> {
        match error.kind() {
            ErrorKind::Preempted => return Ok(()),
            ErrorKind::BadInput | ErrorKind::Corrupt => return Err(error),
            ErrorKind::Storage => self.not_before = now + INITIAL_BACKOFF * (1 << self.failed_workers.len()),
            ErrorKind::Internal => {}
        }
        self.failed_workers.push(worker);
        if self.failed_workers.len() < MAX_FAILURES { Ok(()) } else { Err(error) }
    }

    pub fn handle_worker_loss(&mut self, worker_name: &str) -> Result<(), Error> {
        self.worker_loss_count += 1;
        if self.worker_loss_count < MAX_WORKER_LOSSES {
            return Ok(());
        }
        let message = format!(
            "{MAX_WORKER_LOSSES} workers were lost while running the same task or BSP stage; the last was {worker_name}"
        );
        Err(Error::internal(message).with_hint("see their logs; if they ran out of memory, lower their --memory"))
    }
}
