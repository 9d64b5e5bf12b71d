//! The scheduler, as a deterministic state machine: it consumes events and returns effects, with no I/O, clock or RNG.
//!
//! The caller of [`Scheduler::handle_event`] must execute the returned effects in order.

mod active_stage;
mod bsp_call;
mod bsp_stage;
mod capacity;
mod effects;
mod health;
mod job;
mod pool;
mod progress;
mod queue;
mod retries;
#[cfg(test)]
mod simulation;
mod task_set;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use spotsne_core::{Error, JobId};
use spotsne_proto::{JobSpec, Record, RegisterRequest, Submitted, TaskStatus, WorkerStatus};
use spotsne_runtime::JobRegistry;
use spotsne_runtime::plan::Plan;
use tracing::{info, warn};

pub use bsp_call::{BspCall, BspCallResult};
pub use capacity::FixedPool;
pub use effects::{BlobFilter, Effect, StorageOperation};
pub use job::Job;
pub use pool::WorkerId;

use pool::{Placement, Pool};
use queue::JobQueue;

/// Later jobs are queued, which bounds the cost per event and the disk usage for any queue length. Jobs that exceed
/// the memory of the pool do not count.
const MAX_SCHEDULED_JOBS: usize = 128;
const DEFAULT_WORKER_TIMEOUT: Duration = Duration::from_secs(15);
/// The workers of a local run share their cores, so a speculative attempt slows the original and helps only in a hang.
const LOCAL_WORKER_TIMEOUT: Duration = Duration::from_secs(180);

/// Validates a job's options and creates its plan.
pub type Planner = Arc<dyn Fn(&JobSpec) -> Result<Box<dyn Plan>, Error> + Send + Sync>;

/// Returns a planner for the job kinds in `registry`.
pub fn create_planner(registry: JobRegistry) -> Planner {
    Arc::new(move |spec| {
        let (kind_name, options_json) = spec.get_options();
        registry.create_plan(kind_name, options_json, &spec.inputs)
    })
}

#[derive(Clone)]
pub struct Settings {
    pub planner: Planner,
    /// The minimum time between checkpoints. `None` disables periodic checkpoints.
    pub checkpoint_interval: Option<Duration>,
    /// Set if no more workers can register, so that a job that exceeds their memory is rejected rather than queued.
    pub fixed_pool: Option<FixedPool>,
}

pub enum Event {
    /// A new job, or one restored from the state directory with its records. Either is already durable.
    Submitted(JobId, Submitted, Option<Vec<Record>>),
    /// A stored job whose journal cannot be read.
    JournalUnreadable(JobId, Submitted, Error),
    Cancel(JobId),
    Resume(JobId),
    Remove(JobId),
    MarkFetched(JobId),
    JournalFailed(JobId, Error),
    /// The coordinator relayed this many bytes of the job's blobs.
    BytesRelayed(JobId, u64),
    WorkerRegistered(WorkerId, RegisterRequest),
    WorkerDraining(WorkerId),
    WorkerDisconnected(WorkerId),
    TaskStatus(WorkerId, TaskStatus),
    BspCallFinished(BspCallResult),
    /// Stops dispatching, and checkpoints the running BSP stages.
    Stop,
    /// Sent periodically, with the coordinator's peak memory in bytes.
    Tick(u64),
}

pub struct Scheduler {
    jobs: BTreeMap<JobId, Job>,
    queue: JobQueue,
    /// Keyed by (owner, request id).
    jobs_by_request_id: HashMap<(String, String), JobId>,
    context: SchedulerContext,
}

/// Monotonic counters since the coordinator started.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub tasks: u64,
    pub supersteps: u64,
    pub checkpoints: u64,
    pub failures: u64,
    pub workers_lost: u64,
    pub relayed_bytes: u64,
}

/// The state that all jobs share, and the effects of the current event.
pub(crate) struct SchedulerContext {
    settings: Settings,
    pool: Pool,
    now: Duration,
    /// The time for which a stalled or very slow worker may delay a job.
    worker_timeout: Duration,
    is_stopping: bool,
    peak_memory: u64,
    counters: Counters,
    effects: Vec<Effect>,
}

impl Scheduler {
    /// Leases and epochs are numbered from `first_serial`, which must exceed any that a previous coordinator issued.
    pub fn new(settings: Settings, first_serial: u64) -> Self {
        let pool = Pool::new(first_serial);
        let worker_timeout = if settings.fixed_pool.is_some() { LOCAL_WORKER_TIMEOUT } else { DEFAULT_WORKER_TIMEOUT };
        let context = SchedulerContext {
            settings,
            pool,
            now: Duration::ZERO,
            worker_timeout,
            is_stopping: false,
            peak_memory: 0,
            counters: Counters::default(),
            effects: Vec::new(),
        };
        Self { jobs: BTreeMap::new(), queue: JobQueue::default(), jobs_by_request_id: HashMap::new(), context }
    }

    pub fn handle_event(&mut self, now: Duration, event: Event) -> Vec<Effect> {
        self.context.now = now;
        self.apply_event(event);
        for effect in &self.context.effects {
            if let Effect::JobStopped(id) = effect {
                self.queue.remove_job(*id);
            }
        }
        self.dispatch_work();
        self.context.shut_down_drained_workers();
        std::mem::take(&mut self.context.effects)
    }

    pub fn get_job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id)
    }

    pub fn jobs(&self) -> impl ExactSizeIterator<Item = &Job> {
        self.jobs.values()
    }

    /// Returns the job that `owner` submitted with the idempotency key `request_id`.
    pub fn find_job(&self, owner: &str, request_id: &str) -> Option<JobId> {
        self.jobs_by_request_id.get(&(owner.to_owned(), request_id.to_owned())).copied()
    }

    pub fn set_worker_timeout(&mut self, timeout: Duration) {
        self.context.worker_timeout = timeout;
    }

    pub fn get_queue_length(&self) -> usize {
        self.queue.len()
    }

    pub fn list_workers(&self) -> Vec<WorkerStatus> {
        self.context.pool.workers.values().map(pool::Worker::get_status).collect()
    }

    pub fn counters(&self) -> Counters {
        self.context.counters
    }

    /// Whether no worker holds a BSP shard, and so no state is newer than its checkpoint.
    pub fn has_no_shards(&self) -> bool {
        self.context.pool.workers.values().all(|worker| worker.shards.is_empty())
    }

    fn apply_event(&mut self, event: Event) {
        let context = &mut self.context;
        match event {
            Event::Submitted(id, submitted, records) => {
                let job = Job::new(id, submitted, records, context);
                if !job.submission.request_id.is_empty() {
                    self.jobs_by_request_id.insert(job.get_request_key(), id);
                }
                if job.is_active() {
                    self.queue.push_job(id);
                }
                self.jobs.insert(id, job);
            }
            Event::JournalUnreadable(id, submitted, error) => {
                self.jobs.insert(id, Job::create_failed(id, submitted, error));
            }
            Event::Cancel(id) => self.update_job(id, Job::cancel_job),
            Event::Resume(id) => {
                if let Some(job) = self.jobs.get_mut(&id).filter(|job| job.is_suspended()) {
                    job.resume_job(context);
                    self.queue.push_job(id);
                }
            }
            Event::Remove(id) => {
                if let Some(mut job) = self.jobs.remove(&id) {
                    job.cancel_job(context);
                    self.jobs_by_request_id.remove(&job.get_request_key());
                    context.queue_storage_operation(id, StorageOperation::Remove);
                }
            }
            Event::MarkFetched(id) => self.update_job(id, Job::mark_fetched),
            Event::JournalFailed(id, error) => self.update_job(id, |job, context| job.suspend_job(error, context)),
            Event::BytesRelayed(id, bytes) => {
                context.counters.relayed_bytes += bytes;
                self.update_job(id, |job, _| job.progress.cost.store_bytes += bytes);
            }
            Event::WorkerRegistered(id, registration) => {
                info!(worker = %registration.name, threads = registration.threads, memory = registration.memory, "worker joined");
                context.pool.add_worker(id, registration);
                self.unblock_jobs();
            }
            Event::WorkerDraining(id) => {
                context.pool.drain_worker(id);
                self.unblock_jobs();
            }
            Event::WorkerDisconnected(id) => {
                self.remove_worker(id);
                self.unblock_jobs();
            }
            Event::TaskStatus(worker, status) => {
                // Messages from a worker that was removed from the pool are dropped here.
                if context.release_lease(worker, &status)
                    && let Ok(id) = status.job.parse()
                {
                    self.update_job(id, |job, context| job.handle_task_status(worker, status, context));
                }
            }
            Event::BspCallFinished(call_result) => {
                self.update_job(call_result.job, |job, context| job.handle_call_result(call_result, context))
            }
            Event::Stop => context.is_stopping = true,
            Event::Tick(peak_memory) => {
                context.peak_memory = peak_memory;
                Vec::from_iter(context.pool.workers.keys().copied())
                    .into_iter()
                    .for_each(|id| context.update_health(id));
                self.update_ready_jobs(Job::detect_overdue_work);
            }
        }
    }

    fn unblock_jobs(&mut self) {
        for id in self.queue.unblock_jobs() {
            self.update_job(id, |job, _| job.is_queued = true);
        }
    }

    /// A blocked job has no running work, so this reaches every lease and shard.
    fn update_ready_jobs(&mut self, action: impl Fn(&mut Job, &mut SchedulerContext)) {
        for id in self.queue.list_ready_jobs() {
            action(self.jobs.get_mut(&id).expect("queued jobs exist"), &mut self.context);
        }
    }

    fn update_job(&mut self, id: JobId, action: impl FnOnce(&mut Job, &mut SchedulerContext)) {
        if let Some(job) = self.jobs.get_mut(&id) {
            action(job, &mut self.context);
        }
    }

    fn remove_worker(&mut self, id: WorkerId) {
        let Some(worker) = self.context.pool.remove_worker(id) else { return };
        if worker.is_idle() {
            info!(worker = %worker.name, "worker left");
        } else {
            self.context.counters.workers_lost += 1;
            warn!(worker = %worker.name, tasks = worker.leases.len(), shards = worker.shards.len(), "worker lost");
        }
        self.update_ready_jobs(|job, context| job.handle_worker_loss(id, &worker.name, context));
    }

    /// Starts BSP epochs and tasks until no worker has capacity.
    fn dispatch_work(&mut self) {
        let context = &mut self.context;
        let (mut runnable_jobs, mut blocked_jobs) = (Vec::new(), Vec::new());
        let mut is_waiting_for_memory = false;
        for (index, id) in self.queue.list_ready_jobs().enumerate() {
            if index - blocked_jobs.len() == MAX_SCHEDULED_JOBS {
                break;
            }
            let job = self.jobs.get_mut(&id).expect("queued jobs exist");
            match job.prepare_stage(context) {
                Placement::ExceedsPool => blocked_jobs.push(id),
                Placement::WaitingForMemory => is_waiting_for_memory = true,
                Placement::Started | Placement::Unavailable => {
                    runnable_jobs.extend(job.has_task_ready(context).then_some(id))
                }
            }
        }
        blocked_jobs.into_iter().for_each(|id| self.queue.block_job(id));
        // Dispatching pauses, since a stream of small tasks could otherwise starve a job that is waiting for memory.
        if is_waiting_for_memory {
            return;
        }
        while let Some(next) =
            (0..runnable_jobs.len()).min_by_key(|&index| self.jobs[&runnable_jobs[index]].get_priority())
        {
            let job = self.jobs.get_mut(&runnable_jobs[next]).expect("queued jobs exist");
            match job.start_task(context) {
                Placement::WaitingForMemory => return,
                Placement::Started if job.has_task_ready(context) => {}
                Placement::Started | Placement::Unavailable | Placement::ExceedsPool => _ = runnable_jobs.remove(next),
            }
        }
    }
}
