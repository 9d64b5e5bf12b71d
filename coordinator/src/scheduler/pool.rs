//! The registered workers, with their leases and shards.

use std::collections::BTreeMap;
use std::time::Duration;

use spotsne_core::JobId;
use spotsne_proto::command::Kind;
use spotsne_proto::{CloseJob, DropShard, JobSpec, RegisterRequest, WorkerStatus};

use super::SchedulerContext;
use super::health::{Cancellation, Health, Quarantine};

/// Identifies one connection. A worker that reconnects gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub u64);

#[derive(Default)]
pub struct Worker {
    pub name: String,
    pub threads: usize,
    pub memory: u64,
    pub is_draining: bool,
    /// The outstanding task leases, and the cancelled leases of overdue supersteps.
    pub leases: BTreeMap<u64, Lease>,
    /// The memory of each BSP shard.
    pub shards: BTreeMap<JobId, u64>,
    /// The jobs that are open on the worker, each with the last stage whose broadcast it was sent.
    pub open_jobs: BTreeMap<JobId, u32>,
    pub peak_memory: u64,
    pub health: Health,
    pub quarantine: Quarantine,
    /// The time by which its recent tasks were later than their siblings.
    pub delay: Duration,
}

pub struct Lease {
    pub job: JobId,
    pub memory: u64,
    pub start_time: Duration,
    pub cancellation: Option<Cancellation>,
}

impl Lease {
    pub fn is_stalled(&self, now: Duration) -> bool {
        self.cancellation.is_some_and(|cancellation| now >= cancellation.deadline)
    }
}

impl Worker {
    /// Whether no job needs a result from this worker.
    pub fn is_idle(&self) -> bool {
        self.leases.values().all(|lease| lease.cancellation.is_some()) && self.shards.is_empty()
    }

    /// The memory that shards have not reserved, in bytes.
    pub fn get_memory_for_tasks(&self) -> u64 {
        self.memory.saturating_sub(self.shards.values().sum())
    }

    pub fn get_free_memory(&self) -> u64 {
        self.get_memory_for_tasks().saturating_sub(self.leases.values().map(|lease| lease.memory).sum())
    }

    /// The memory that is free or will be soon. A stalled or long task has no predictable end, so waiting for its
    /// memory would block other jobs indefinitely.
    pub(super) fn get_reclaimable_memory(&self, context: &SchedulerContext) -> u64 {
        let is_long =
            |lease: &&Lease| lease.is_stalled(context.now) || context.now - lease.start_time >= context.worker_timeout;
        self.get_memory_for_tasks().saturating_sub(self.leases.values().filter(is_long).map(|lease| lease.memory).sum())
    }

    pub fn get_status(&self) -> WorkerStatus {
        WorkerStatus {
            name: self.name.clone(),
            threads: self.threads as u32,
            memory: self.memory,
            reserved_memory: self.memory - self.get_free_memory(),
            peak_memory: self.peak_memory,
            tasks: self.leases.len() as u32,
            shares: self.shards.len() as u32,
            draining: self.is_draining,
            is_stalled: self.health == Health::Stalled,
            is_slow: self.health == Health::Slow,
        }
    }
}

/// The result of an attempt to start a task or a BSP epoch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    Started,
    Unavailable,
    /// It fits when the running tasks of other jobs finish, so no new task should be dispatched.
    WaitingForMemory,
    /// It does not fit even without other jobs, so it needs more workers.
    ExceedsPool,
}

pub struct Pool {
    pub workers: BTreeMap<WorkerId, Worker>,
    /// Incremented on each change that could give a running BSP stage more or healthier workers.
    pub version: u64,
    next_serial: u64,
}

impl Pool {
    pub fn new(first_serial: u64) -> Self {
        Self { workers: BTreeMap::new(), version: 0, next_serial: first_serial.max(1) }
    }

    /// Returns a new lease or epoch number.
    pub fn allocate_serial(&mut self) -> u64 {
        self.next_serial += 1;
        self.next_serial - 1
    }

    pub fn add_worker(&mut self, id: WorkerId, registration: RegisterRequest) {
        let worker = Worker {
            name: registration.name,
            threads: registration.threads.max(1) as usize,
            memory: registration.memory,
            ..Worker::default()
        };
        self.workers.insert(id, worker);
        self.version += 1;
    }

    pub fn drain_worker(&mut self, id: WorkerId) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.is_draining = true;
        }
    }

    pub fn remove_worker(&mut self, id: WorkerId) -> Option<Worker> {
        self.workers.remove(&id)
    }

    /// Iterates over the workers that are not draining.
    pub fn list_available_workers(&self) -> impl Iterator<Item = (WorkerId, &Worker)> + Clone {
        self.workers.iter().filter(|(_, worker)| !worker.is_draining).map(|(id, worker)| (*id, worker))
    }

    pub fn get_worker(&mut self, id: WorkerId) -> &mut Worker {
        self.workers.get_mut(&id).expect("work is assigned only to workers in the pool")
    }
}

impl SchedulerContext {
    /// Sends the job's spec to the worker, unless the job is already open there. Returns the bytes sent.
    pub(super) fn open_job(&mut self, id: WorkerId, job: JobId, spec: &JobSpec) -> u64 {
        let open_jobs = &mut self.pool.get_worker(id).open_jobs;
        if open_jobs.contains_key(&job) {
            return 0;
        }
        open_jobs.insert(job, 0);
        self.send_command(id, job, Kind::OpenJob(spec.clone()))
    }

    pub(super) fn drop_shard(&mut self, id: WorkerId, job: JobId) {
        if self.pool.workers.get_mut(&id).is_some_and(|worker| worker.shards.remove(&job).is_some()) {
            self.pool.version += 1;
            self.send_command(id, job, Kind::DropShard(DropShard {}));
        }
    }

    /// Cancels all tasks and shards of `job`.
    pub(super) fn close_job(&mut self, job: JobId) {
        let mut affected_workers = Vec::new();
        let cancellation = Cancellation { deadline: self.now + self.get_max_delay(), reference_duration: None };
        for (id, worker) in &mut self.pool.workers {
            for lease in worker.leases.values_mut().filter(|lease| lease.job == job) {
                lease.cancellation.get_or_insert(cancellation);
            }
            worker.shards.remove(&job);
            if worker.open_jobs.remove(&job).is_some() {
                affected_workers.push(*id);
            }
        }
        self.pool.version += 1;
        for id in affected_workers {
            self.send_command(id, job, Kind::CloseJob(CloseJob {}));
        }
    }
}
