//! Admission control: compares a job's memory estimate with the workers' capacity.

use std::sync::Arc;

use bytesize::ByteSize;
use spotsne_core::{Error, Estimate};

use super::pool::Pool;

/// The workers of a local run, whose number and memory are fixed.
#[derive(Clone)]
pub struct FixedPool {
    pub worker_count: usize,
    /// The memory available to jobs on each worker, in bytes.
    pub memory: u64,
    /// The value of `--memory`, in bytes.
    pub limit: u64,
    /// Computes the `--memory` that leaves each worker a given number of bytes for jobs.
    pub compute_limit: Arc<dyn Fn(u64) -> u64 + Send + Sync>,
}

impl FixedPool {
    pub(super) fn validate_estimate(&self, estimate: &Estimate, qualifier: &str) -> Result<(), Error> {
        let required = estimate.compute_memory_per_worker(self.worker_count);
        if required <= self.memory {
            return Ok(());
        }
        let [required, limit] = [(self.compute_limit)(required), self.limit].map(ByteSize);
        let message = format!("the job needs {qualifier}{required} of memory, and may use only {limit}");
        Err(Error::bad_input(message).with_hint("raise --memory, or run the job on a --cluster"))
    }
}

/// Describes the missing capacity if `estimate` exceeds the memory of `pool`, even with no other job running.
pub(super) fn describe_memory_shortfall(estimate: &Estimate, pool: &Pool) -> Option<String> {
    let memories = pool.list_available_workers().map(|(_, worker)| worker.memory);
    let Some(max_worker_memory) = memories.clone().max() else { return Some("a worker to join".to_owned()) };
    let min_worker_memory = estimate.task_memory.max(estimate.worker_memory);
    if max_worker_memory < min_worker_memory {
        let [required, max_worker_memory] = [min_worker_memory, max_worker_memory].map(ByteSize);
        return Some(format!("a worker with {required} of memory for jobs; the largest has {max_worker_memory}"));
    }
    let spare_memory: u64 = memories.clone().map(|memory| memory.saturating_sub(estimate.worker_memory)).sum();
    let missing = estimate.shared_memory.checked_sub(spare_memory).filter(|missing| *missing > 0)?;
    let [missing, shared, per_worker] = [missing, estimate.shared_memory, estimate.worker_memory].map(ByteSize);
    let worker_count = memories.count();
    Some(format!(
        "more workers: {missing} of memory is missing with {worker_count} connected (the job needs {shared}, plus {per_worker} per worker)"
    ))
}
