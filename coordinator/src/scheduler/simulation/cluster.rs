//! The real scheduler with simulated workers. Each message is queued until the test delivers it.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use spotsne_core::{BlobId, Error, InputInfo, JobId};
use spotsne_proto::job_status::State;
use spotsne_proto::{JobSpec, PROTOCOL, Record, RegisterRequest, Submission, Submitted, record};

use super::disk::SimulatedDisk;
use super::mock_job;
use super::worker::SimulatedWorker;
use crate::scheduler::{BspCall, Effect, Event, Job, Scheduler, Settings, StorageOperation, WorkerId};

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Runs one pending event: a message delivery, a task, a BSP call or a storage operation.
    RunNextEvent,
    Submit,
    Cancel,
    AddWorker,
    Drain,
    LoseWorker,
    /// A stalled worker receives commands but runs no work.
    ToggleStall,
    DuplicateStatus,
    FailTask,
    CorruptBlob,
    SuspendAndResume,
    Tick,
    Stop,
    Crash,
}

pub struct SimulatedCluster {
    pub scheduler: Scheduler,
    pub now: Duration,
    restart_count: u64,
    disk: SimulatedDisk,
    workers: Vec<SimulatedWorker>,
    bsp_calls: Vec<BspCall>,
    storage_operations: VecDeque<(JobId, StorageOperation)>,
    cancelled_jobs: HashSet<JobId>,
    corrupted_jobs: HashSet<JobId>,
}

fn create_scheduler(restart_count: u64) -> Scheduler {
    let checkpoint_interval = Some(Duration::from_secs(2));
    Scheduler::new(
        Settings { planner: Arc::new(mock_job::create_plan), checkpoint_interval, fixed_pool: None },
        restart_count << 32,
    )
}

impl SimulatedCluster {
    pub fn new() -> Self {
        let (disk, workers, bsp_calls, storage_operations, cancelled_jobs, corrupted_jobs) = Default::default();
        Self {
            scheduler: create_scheduler(0),
            now: Duration::ZERO,
            restart_count: 0,
            disk,
            workers,
            bsp_calls,
            storage_operations,
            cancelled_jobs,
            corrupted_jobs,
        }
    }

    fn handle_event(&mut self, event: Event) {
        for effect in self.scheduler.handle_event(self.now, event) {
            match effect {
                Effect::Send(worker, command) => self.workers[worker.0 as usize].commands.push_back(command),
                Effect::RunBspCall(call) => self.bsp_calls.push(call),
                Effect::Storage(job, operation) => self.storage_operations.push_back((job, operation)),
                Effect::JobStopped(_) => {}
            }
        }
    }

    pub fn apply_action(&mut self, action: Action, choice: usize) {
        let worker = self.workers.len().saturating_sub(1 + choice % 4);
        let (id, job) = (WorkerId(worker as u64), JobId(choice as u64 % 4));
        match (action, self.workers.get_mut(worker)) {
            (Action::RunNextEvent, _) => _ = self.run_next_event(choice),
            (Action::Submit, _) if self.disk.journals.len() < 3 => self.submit_job(1 + choice as u64 % 6),
            (Action::Cancel, _) => {
                self.cancelled_jobs.insert(job);
                self.handle_event(Event::Cancel(job));
            }
            (Action::AddWorker, _) => {
                self.add_worker(1 + choice as u32 % 3, 20 + choice as u64 % 90, 1 + choice as u64 % 7)
            }
            (Action::Drain, _) => self.handle_event(Event::WorkerDraining(id)),
            (Action::LoseWorker, _) => self.handle_event(Event::WorkerDisconnected(id)),
            (Action::ToggleStall, Some(worker)) => worker.is_stalled ^= true,
            (Action::DuplicateStatus, Some(worker)) => worker.statuses.extend(worker.statuses.last().cloned()),
            (Action::FailTask, Some(worker)) if !worker.pending_work.is_empty() => {
                worker.run_work(0, &mut self.disk, Some(Error::storage("injected I/O error")));
            }
            (Action::CorruptBlob, _) if self.scheduler.get_job(job).is_some_and(Job::is_active) => {
                self.corrupted_jobs.insert(job);
                let is_target =
                    |blob: BlobId| blob.stage as usize == 1 + choice / 4 % 3 && blob.index as usize == choice / 12 % 2;
                self.disk.blobs.retain(|&(owner, blob), _| owner != job || !is_target(blob));
            }
            (Action::SuspendAndResume, _) => {
                self.handle_event(Event::JournalFailed(job, Error::storage("the disk is full")));
                self.handle_event(Event::Resume(job));
            }
            (Action::Tick, _) => self.advance_clock(),
            (Action::Stop, _) => self.handle_event(Event::Stop),
            (Action::Crash, _) => self.restart_coordinator(choice),
            _ => {}
        }
    }

    pub fn submit_job(&mut self, task_count: u64) {
        let spec = Some(JobSpec { inputs: vec![InputInfo { size: task_count, ..InputInfo::default() }], kind: None });
        let submission = Some(Submission { spec, ..Submission::default() });
        let submitted = Submitted { submission, protocol: PROTOCOL, ..Submitted::default() };
        let record = Record { kind: Some(record::Kind::Submitted(submitted.clone())), ..Record::default() };
        let job = JobId(self.disk.journals.len() as u64);
        self.disk.journals.insert(job, (vec![record], 1));
        self.handle_event(Event::Submitted(job, submitted, None));
    }

    pub fn add_worker(&mut self, threads: u32, memory: u64, nanoseconds_per_block: u64) {
        self.workers.push(SimulatedWorker::new(memory, nanoseconds_per_block));
        self.handle_event(Event::WorkerRegistered(
            WorkerId(self.workers.len() as u64 - 1),
            RegisterRequest { name: String::new(), threads, memory },
        ));
    }

    fn advance_clock(&mut self) {
        self.now += Duration::from_secs(3);
        self.handle_event(Event::Tick(0));
    }

    /// Simulates a crash, which loses the scheduler's state and some journal records that are not durable.
    fn restart_coordinator(&mut self, lost_record_count: usize) {
        self.restart_count += 1;
        (self.scheduler, self.bsp_calls, self.storage_operations) =
            (create_scheduler(self.restart_count), Vec::new(), VecDeque::new());
        for (records, durable_count) in self.disk.journals.values_mut() {
            records.truncate(records.len().saturating_sub(lost_record_count % 4).max(*durable_count));
        }
        for (job, (mut records, _)) in self.disk.journals.clone() {
            let Some(record::Kind::Submitted(submitted)) = records.remove(0).kind else { unreachable!() };
            self.handle_event(Event::Submitted(job, submitted, Some(records)));
        }
        self.add_worker(2, 70, 1);
    }

    /// Runs the pending event that `choice` selects. Returns false if there is none.
    pub fn run_next_event(&mut self, mut choice: usize) -> bool {
        let count_pending = |worker: &SimulatedWorker| {
            let runnable_count = if worker.is_stalled { 0 } else { worker.pending_work.len() };
            [worker.commands.len().min(1), runnable_count, worker.statuses.len()]
        };
        let queue_lengths: Vec<_> = self
            .workers
            .iter()
            .flat_map(count_pending)
            .chain([self.bsp_calls.len(), self.storage_operations.len().min(1)])
            .collect();
        let Some(event_index) = choice.checked_rem(queue_lengths.iter().sum()) else { return false };
        let mut queue = 0;
        choice = event_index;
        while choice >= queue_lengths[queue] {
            (choice, queue) = (choice - queue_lengths[queue], queue + 1);
        }
        match (self.workers.get_mut(queue / 3), queue % 3) {
            (Some(worker), 0) => worker.receive_command(),
            (Some(worker), 1) => worker.run_work(choice, &mut self.disk, None),
            (Some(worker), _) => {
                let status = worker.statuses.remove(choice);
                self.handle_event(Event::TaskStatus(WorkerId(queue as u64 / 3), status));
            }
            (None, 0) => {
                let call_result = self.bsp_calls.remove(choice).run_call();
                self.handle_event(Event::BspCallFinished(call_result));
            }
            (None, _) => {
                let (job, operation) = self.storage_operations.pop_front().unwrap();
                self.disk.apply_operation(job, operation);
            }
        }
        self.assert_no_unexpected_repairs();
        true
    }

    /// A blob that is deleted too early is recomputed, so only `repair_count` reveals the bug.
    fn assert_no_unexpected_repairs(&self) {
        for job in self.scheduler.jobs().filter(|job| !self.corrupted_jobs.contains(&job.progress.job)) {
            assert_eq!(job.repair_count, 0, "a blob was deleted before its last use");
        }
    }

    /// Runs all jobs to completion without further faults. Stalled workers stay stalled until the jobs have ended.
    pub fn run_to_completion(&mut self) {
        if self.scheduler.context.is_stopping {
            self.workers.iter_mut().for_each(|worker| worker.is_stalled = false);
            while self.run_next_event(0) {}
            assert!(self.scheduler.has_no_shards(), "a BSP stage did not checkpoint after Event::Stop");
            self.restart_coordinator(0);
        }
        self.add_worker(1, 100, 1);
        for _ in 0..40 {
            while self.run_next_event(0) {}
            (0..3).for_each(|job| self.handle_event(Event::Resume(JobId(job))));
            self.now += self.now / 4;
            self.advance_clock();
        }
        assert_eq!(self.scheduler.get_queue_length(), 0, "a job has not ended");
        self.workers.iter_mut().for_each(|worker| worker.is_stalled = false);
        while self.run_next_event(0) {}
    }

    pub fn assert_results(&self) {
        assert_eq!(self.scheduler.jobs().len(), self.disk.journals.len());
        for job in self.scheduler.jobs() {
            let (id, status) = (job.progress.job, job.get_status());
            if status.state() == State::Cancelled && self.cancelled_jobs.contains(&id) {
                continue;
            }
            assert_eq!(status.state(), State::Succeeded, "{status:?}");
            let result: Vec<_> =
                job.outputs()[0].ranges.iter().flat_map(|range| self.disk.read_blob(id, range.blob).unwrap()).collect();
            assert_eq!(result, mock_job::compute_expected_outputs(job.spec().inputs[0].size));
        }
        assert!(self.scheduler.list_workers().iter().all(|worker| worker.reserved_memory == 0));
    }
}
