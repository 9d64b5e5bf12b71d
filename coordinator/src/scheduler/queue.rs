//! The active jobs in submission order.

use std::collections::{BTreeMap, HashMap};

use spotsne_core::JobId;

#[derive(Default)]
pub struct JobQueue {
    positions: HashMap<JobId, u64>,
    next_position: u64,
    ready: BTreeMap<u64, JobId>,
    /// Jobs that exceed the memory of the whole pool. They cost nothing per event until the set of workers changes.
    blocked: BTreeMap<u64, JobId>,
}

impl JobQueue {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn push_job(&mut self, job: JobId) {
        self.positions.insert(job, self.next_position);
        self.ready.insert(self.next_position, job);
        self.next_position += 1;
    }

    pub fn remove_job(&mut self, job: JobId) {
        if let Some(position) = self.positions.remove(&job) {
            self.ready.remove(&position);
            self.blocked.remove(&position);
        }
    }

    /// Iterates over the jobs that are not blocked.
    pub fn list_ready_jobs(&self) -> impl Iterator<Item = JobId> {
        self.ready.values().copied()
    }

    pub fn block_job(&mut self, job: JobId) {
        let position = self.positions[&job];
        self.ready.remove(&position);
        self.blocked.insert(position, job);
    }

    /// Returns each blocked job to its original position. Returns those jobs.
    pub fn unblock_jobs(&mut self) -> Vec<JobId> {
        let jobs = self.blocked.values().copied().collect();
        self.ready.append(&mut self.blocked);
        jobs
    }
}
