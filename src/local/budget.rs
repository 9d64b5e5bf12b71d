//! Divides thread and memory limits between the coordinator and the workers.

use std::sync::Arc;

use spotsne_coordinator::scheduler::FixedPool;

/// The program, its stacks and the buffers of its connections.
const PROCESS_BYTES: u64 = 32 << 20;
const MAX_STORE_BYTES: u64 = 256 << 20;

/// The part of a worker's memory limit that jobs may use. A tenth is reserved for allocator overhead.
pub fn compute_job_memory(limit: u64) -> u64 {
    limit.saturating_sub(PROCESS_BYTES) / 10 * 9
}

#[derive(Clone, Copy)]
pub struct ResourceBudget {
    pub threads: usize,
    pub memory: u64,
    /// 0 if the one worker is in the coordinator's process.
    pub processes: usize,
}

impl ResourceBudget {
    /// Covers the in-memory blob store and the messages of a superstep.
    pub fn compute_coordinator_memory(self) -> u64 {
        MAX_STORE_BYTES.min(self.memory / 8)
    }

    pub fn compute_worker_memory(self) -> u64 {
        (self.memory - self.compute_coordinator_memory()) / self.processes.max(1) as u64
    }

    pub fn compute_worker_threads(self, worker_index: usize) -> usize {
        (self.threads / self.processes + usize::from(worker_index < self.threads % self.processes)).max(1)
    }

    pub fn create_pool(self) -> FixedPool {
        FixedPool {
            worker_count: self.processes.max(1),
            memory: compute_job_memory(self.compute_worker_memory()),
            limit: self.memory,
            compute_limit: Arc::new(move |required_memory| self.compute_min_limit(required_memory)),
        }
    }

    /// A total limit that leaves each worker `required_memory`, plus 5% so that it survives rounding for display.
    fn compute_min_limit(self, required_memory: u64) -> u64 {
        let worker_memory = (required_memory as f64 / 0.9 + PROCESS_BYTES as f64) * self.processes.max(1) as f64;
        ((worker_memory + (worker_memory / 7.0).min(MAX_STORE_BYTES as f64)) * 1.05) as u64
    }
}

#[cfg(all(test, feature = "cli"))]
mod tests {
    use bytesize::ByteSize;

    use super::*;

    #[test]
    fn suggested_limit_is_sufficient_and_within_20_percent() {
        for processes in [0, 1, 3, 64] {
            for required_memory in (0..60).map(|step| (1e6 * 1.3f64.powi(step)) as u64) {
                let suggested_limit =
                    ByteSize(ResourceBudget { threads: 1, memory: 0, processes }.compute_min_limit(required_memory))
                        .to_string();
                let memory = suggested_limit.parse::<ByteSize>().unwrap().0;
                assert!(
                    ResourceBudget { threads: 1, memory, processes }.create_pool().memory >= required_memory,
                    "{suggested_limit}"
                );
                assert!(
                    ResourceBudget { threads: 1, memory: memory / 10 * 8, processes }.create_pool().memory
                        < required_memory,
                    "{suggested_limit}"
                );
            }
        }
    }
}
