//! A stage of independent tasks.

mod placement;
mod speculation;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use spotsne_core::{BlobId, Error, ErrorKind};
use spotsne_proto::command::Kind;
use spotsne_proto::{Assignment, TaskDone};
use spotsne_runtime::StageResult;
use spotsne_runtime::plan::{EncodedStage, EncodedTask};

use super::pool::{Lease, Placement};
use super::progress::JobProgress;
use super::retries::RetryState;
use super::{SchedulerContext, WorkerId};

pub struct TaskSet {
    tasks: Vec<EncodedTask>,
    task_name: &'static str,
    broadcast: Bytes,
    pub tile_count: u64,
    results: Vec<Option<TaskDone>>,
    pending: BTreeSet<usize>,
    running: BTreeMap<usize, RunningTask>,
    /// The task index of each current lease.
    leased_tasks: BTreeMap<u64, usize>,
    /// The running tasks that need a speculative attempt.
    overdue: BTreeSet<usize>,
    retries: BTreeMap<usize, RetryState>,
    last_start_time: Duration,
    /// The number and the total duration of the successful attempts.
    success_count: u32,
    total_duration: Duration,
}

#[derive(Default)]
struct RunningTask {
    /// The current attempts, oldest first. All but the first are speculative.
    attempts: Vec<Attempt>,
    /// The workers of the current attempts and of the speculative ones that failed.
    used_workers: Vec<WorkerId>,
    last_start_time: Duration,
}

#[derive(Clone, Copy)]
struct Attempt {
    lease: u64,
    worker: WorkerId,
    start_time: Duration,
}

impl TaskSet {
    pub fn new(stage: EncodedStage) -> Self {
        let task_count = stage.tasks.len();
        Self {
            tasks: stage.tasks,
            task_name: stage.task_name,
            broadcast: stage.broadcast,
            tile_count: stage.tile_count,
            results: vec![None; task_count],
            pending: (0..task_count).collect(),
            running: BTreeMap::new(),
            leased_tasks: BTreeMap::new(),
            overdue: BTreeSet::new(),
            retries: BTreeMap::new(),
            last_start_time: Duration::ZERO,
            success_count: 0,
            total_duration: Duration::ZERO,
        }
    }

    pub fn task_count(&self) -> usize {
        self.tasks.len()
    }

    pub fn running_count(&self) -> usize {
        self.running.len()
    }

    pub fn remaining_count(&self) -> usize {
        self.pending.len() + self.running.len()
    }

    pub fn get_max_task_memory(&self) -> u64 {
        self.pending.iter().map(|&index| self.tasks[index].memory).max().unwrap_or(0)
    }

    /// The memory requirement of the first pending task.
    pub fn get_next_task_memory(&self) -> Option<u64> {
        self.pending.first().map(|&index| self.tasks[index].memory)
    }

    pub fn get_oldest_start_time(&self) -> Option<Duration> {
        self.running.values().map(|task| task.attempts[0].start_time).min()
    }

    pub fn has_task_ready(&self, context: &SchedulerContext) -> bool {
        let is_due = |index| self.retries.get(index).is_none_or(|retries| retries.not_before <= context.now);
        self.pending.first().map_or(!self.overdue.is_empty(), is_due)
    }

    /// Leases the first pending task to a worker or, if none is pending, an overdue one.
    pub fn start_task(&mut self, progress: &mut JobProgress, context: &mut SchedulerContext) -> Placement {
        let choice = match self.pending.first() {
            Some(&index) => self.choose_worker(index, progress, context).map(|id| (index, id)),
            None => self.choose_speculative_attempt(progress, context),
        };
        choice.map_or_else(
            |placement| placement,
            |(index, id)| {
                self.start_attempt(index, id, progress, context);
                Placement::Started
            },
        )
    }

    fn start_attempt(
        &mut self,
        index: usize,
        id: WorkerId,
        progress: &mut JobProgress,
        context: &mut SchedulerContext,
    ) {
        let (lease, start_time) = (context.pool.allocate_serial(), context.now);
        self.pending.remove(&index);
        if self.overdue.remove(&index) {
            self.log_speculative_attempt(index, id, progress, context);
        }
        self.leased_tasks.insert(lease, index);
        let running_task = self.running.entry(index).or_default();
        running_task.attempts.push(Attempt { lease, worker: id, start_time });
        running_task.used_workers.push(id);
        (running_task.last_start_time, self.last_start_time) = (start_time, start_time);

        let EncodedTask { task, memory } = &self.tasks[index];
        let mut bytes = context.open_job(id, progress.job, &progress.spec);
        let worker = context.pool.get_worker(id);
        worker.leases.insert(lease, Lease { job: progress.job, memory: *memory, start_time, cancellation: None });
        if worker.open_jobs.insert(progress.job, progress.stage) != Some(progress.stage) {
            bytes += context.send_command(id, progress.job, Kind::Broadcast(self.broadcast.clone()));
        }
        let blob = Some(BlobId::for_task(progress.stage, index as u32));
        let assignment = Assignment { lease, blob, task_name: self.task_name.to_owned(), task: task.clone() };
        bytes += context.send_command(id, progress.job, Kind::Assignment(assignment));
        progress.cost.message_bytes += bytes;
    }

    /// Ends `lease`, and returns its task index if the lease was current. The caller must then call `handle_success`
    /// or `handle_error`.
    pub fn end_lease(&mut self, lease: u64, worker: WorkerId) -> Option<usize> {
        let attempts = &self.running[self.leased_tasks.get(&lease)?].attempts;
        attempts.iter().find(|attempt| (attempt.lease, attempt.worker) == (lease, worker))?;
        self.leased_tasks.remove(&lease)
    }

    /// Ends all attempts of the task that `winner` has completed in `busy_time`.
    pub fn handle_success(
        &mut self,
        index: usize,
        winner: WorkerId,
        busy_time: Duration,
        progress: &mut JobProgress,
        context: &mut SchedulerContext,
    ) {
        self.overdue.remove(&index);
        let attempts = self.running.remove(&index).expect("a task with a lease is running").attempts;
        for attempt in &attempts {
            self.leased_tasks.remove(&attempt.lease);
            *progress.time_by_worker.entry(attempt.worker).or_default() += context.now - attempt.start_time;
        }
        self.evaluate_attempts(&attempts, winner, busy_time, progress, context);
    }

    pub fn complete_task(&mut self, done: TaskDone) {
        let index = done.blob.unwrap_or_default().blob.index as usize;
        if let Some(slot) = self.results.get_mut(index) {
            self.pending.remove(&index);
            *slot = Some(done);
        }
    }

    /// Removes the attempt of `worker`. If that was the task's last attempt, makes it pending and returns true.
    fn remove_attempt(&mut self, index: usize, worker: WorkerId) -> bool {
        let attempts = &mut self.running.get_mut(&index).expect("a task with a lease is running").attempts;
        for attempt in attempts.extract_if(.., |attempt| attempt.worker == worker) {
            self.leased_tasks.remove(&attempt.lease);
        }
        let was_last = attempts.is_empty();
        if was_last {
            self.running.remove(&index);
            self.overdue.remove(&index);
            self.pending.insert(index);
        }
        was_last
    }

    /// A retryable error counts towards the retry limit only if no other attempt is running, so that speculation
    /// cannot fail a healthy task.
    pub fn handle_error(
        &mut self,
        index: usize,
        id: WorkerId,
        error: Error,
        context: &SchedulerContext,
    ) -> Result<(), Error> {
        if self.remove_attempt(index, id) || matches!(error.kind(), ErrorKind::BadInput | ErrorKind::Corrupt) {
            self.retries.entry(index).or_default().handle_error(id, error, context.now)?;
        }
        Ok(())
    }

    pub fn handle_worker_loss(&mut self, lost_worker: WorkerId, name: &str) -> Result<(), Error> {
        for index in Vec::from_iter(self.running.keys().copied()) {
            if self.remove_attempt(index, lost_worker) {
                self.retries.entry(index).or_default().handle_worker_loss(name)?;
            }
        }
        Ok(())
    }

    /// Returns the stage's results if all tasks have completed.
    pub fn take_result(&mut self, stage: u32) -> Option<StageResult<Bytes>> {
        if self.remaining_count() > 0 {
            return None;
        }
        let split_result = |done: TaskDone| (done.output, done.blob.unwrap_or_default());
        let (outputs, blobs) = self.results.drain(..).flatten().map(split_result).unzip();
        Some(StageResult { stage, outputs, blobs })
    }
}
