//! Handles the coordinator's commands, whether they arrive over gRPC or from the same process.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use spotsne_core::{InputInfo, JobId};
use spotsne_proto::{Assignment, Command, Superstep, WorkerMessage, command, task_status};
use spotsne_runtime::{JobRegistry, JobResources, TaskContext};
use spotsne_store::Store;

use crate::pools::{JobPool, ThreadPools};
use crate::responder::{SendMessage, TaskResponder};
use crate::shard_runner::ShardRunner;

pub struct Executor {
    registry: JobRegistry,
    pools: ThreadPools,
    store: Arc<dyn Store>,
    send: SendMessage,
    jobs: HashMap<JobId, OpenJob>,
}

struct OpenJob {
    registry: JobRegistry,
    resources: Arc<JobResources>,
    broadcast: Bytes,
    /// The cancellation flag of each task, by lease. A flag is upgradable until its task ends.
    cancellation_flags: HashMap<u64, Weak<AtomicBool>>,
    /// Upgradable while the job has a task or a shard on this worker.
    pool: Weak<JobPool>,
    shard_runner: Option<ShardRunner>,
}

impl Drop for OpenJob {
    fn drop(&mut self) {
        self.cancellation_flags.keys().for_each(|lease| self.cancel_task(*lease));
    }
}

impl Executor {
    /// `send` is called on the compute threads. Dropping the executor cancels all work.
    pub fn new(
        registry: JobRegistry,
        pools: ThreadPools,
        store: Arc<dyn Store>,
        send: impl Fn(WorkerMessage) + Send + Sync + 'static,
    ) -> Self {
        Self { registry, pools, store, send: Arc::new(send), jobs: HashMap::new() }
    }

    /// Returns immediately, and never calls `send` on the calling thread.
    pub fn handle_command(&mut self, command: Command) {
        let (Ok(id), Some(kind)) = (command.job.parse(), command.kind) else { return };
        match (kind, self.jobs.get_mut(&id)) {
            (command::Kind::OpenJob(spec), _) => self.open_job(id, spec.inputs),
            (command::Kind::CloseJob(_), _) => _ = self.jobs.remove(&id),
            (command::Kind::Broadcast(broadcast), Some(job)) => job.broadcast = broadcast,
            (command::Kind::CancelTask(task), Some(job)) => job.cancel_task(task.lease),
            (command::Kind::DropShard(_), Some(job)) => job.shard_runner = None,
            (command::Kind::Assignment(assignment), Some(job)) => {
                let responder = TaskResponder { job: command.job, lease: assignment.lease, send: self.send.clone() };
                job.start_task(assignment, responder, &self.pools);
            }
            (command::Kind::Superstep(superstep), Some(job)) => {
                let responder = TaskResponder { job: command.job, lease: superstep.lease, send: self.send.clone() };
                job.start_superstep(superstep, responder, &self.pools);
            }
            _ => {}
        }
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    fn open_job(&mut self, id: JobId, inputs: Vec<InputInfo>) {
        let job = OpenJob {
            registry: self.registry.clone(),
            resources: Arc::new(JobResources::new(id, inputs, self.store.clone())),
            broadcast: Bytes::new(),
            cancellation_flags: HashMap::new(),
            pool: Weak::new(),
            shard_runner: None,
        };
        self.jobs.insert(id, job);
    }
}

impl OpenJob {
    fn get_pool(&mut self, pools: &ThreadPools) -> Arc<JobPool> {
        let pool = self.pool.upgrade().unwrap_or_else(|| Arc::new(pools.acquire_pool()));
        self.pool = Arc::downgrade(&pool);
        pool
    }

    fn cancel_task(&self, lease: u64) {
        if let Some(is_cancelled) = self.cancellation_flags.get(&lease).and_then(Weak::upgrade) {
            is_cancelled.store(true, Ordering::Relaxed);
        }
    }

    fn start_task(&mut self, assignment: Assignment, responder: TaskResponder, pools: &ThreadPools) {
        let Assignment { lease, blob, task_name, task } = assignment;
        let is_cancelled = Arc::default();
        self.cancellation_flags.retain(|_, flag| flag.strong_count() > 0);
        self.cancellation_flags.insert(lease, Arc::downgrade(&is_cancelled));
        let context = TaskContext::new(self.resources.clone(), is_cancelled, blob.unwrap_or_default());
        let (registry, broadcast) = (self.registry.clone(), self.broadcast.clone());
        self.get_pool(pools).spawn(move || {
            let start_time = Instant::now();
            let result = context.run_and_commit(|| {
                registry.tasks().run_task(&task_name, &task, &broadcast, &context).map(task_status::Kind::Output)
            });
            drop(context);
            responder.send_status(result, start_time, true);
        });
    }

    fn start_superstep(&mut self, superstep: Superstep, responder: TaskResponder, pools: &ThreadPools) {
        let blob = superstep.blob.unwrap_or_default();
        let runner = match self.shard_runner.take() {
            Some(runner) if runner.epoch == blob.epoch => runner,
            _ => ShardRunner::new(blob.epoch, self.registry.clone(), self.get_pool(pools)),
        };
        let context = TaskContext::new(self.resources.clone(), runner.is_cancelled.clone(), blob);
        runner.post_request(superstep, context, responder);
        self.shard_runner = Some(runner);
    }
}
