//! A discrete-event simulation of the real scheduler, with single-threaded workers whose work takes simulated time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use spotsne_core::{Error, InputInfo, JobId};
use spotsne_proto::command::Kind;
use spotsne_proto::job_status::State;
use spotsne_proto::{Command, JobSpec, PROTOCOL, RegisterRequest, Submission, Submitted, TaskStatus, task_status};

use super::timed_job::{TimedPlan, TimedStage, decode_duration};
use crate::scheduler::{Effect, Event, FixedPool, Scheduler, Settings, WorkerId};

pub const WORKER_MEMORY: u64 = 100;
const TICK_INTERVAL: Duration = Duration::from_millis(250);
/// The time that running work takes to notice its cancellation.
const CANCELLATION_LATENCY: Duration = Duration::from_millis(200);
const MAX_SIMULATED_TIME: Duration = Duration::from_secs(100_000);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behaviour {
    Normal,
    SlowedTenfold,
    Stalled,
    /// Work fails immediately with a retryable error.
    Failing,
}

pub struct TimedWorker {
    /// Applies to work that starts at or after `onset_time`.
    pub behaviour: Behaviour,
    pub onset_time: Duration,
    pub lease_count: usize,
}

struct Work {
    lease: u64,
    duration: Duration,
    result: task_status::Kind,
    /// The start and end time, once the work is first in its queue.
    interval: Option<(Duration, Duration)>,
}

pub struct TimedCluster {
    pub scheduler: Scheduler,
    pub now: Duration,
    next_tick_time: Duration,
    pub workers: Vec<TimedWorker>,
    /// As on a real worker, each job has its own thread.
    queues: BTreeMap<(WorkerId, JobId), VecDeque<Work>>,
}

impl TimedCluster {
    /// `submit_job` takes an index into `jobs`.
    pub fn new(worker_count: usize, jobs: Vec<Vec<TimedStage>>, fixed_pool: Option<FixedPool>) -> Self {
        let settings = Settings {
            planner: Arc::new(move |spec| Ok(Box::new(TimedPlan(jobs[spec.inputs[0].size as usize].clone())))),
            checkpoint_interval: Some(Duration::from_secs(10)),
            fixed_pool,
        };
        let (now, next_tick_time, workers, queues) = Default::default();
        let mut cluster = Self { scheduler: Scheduler::new(settings, 1), now, next_tick_time, workers, queues };
        (0..worker_count).for_each(|_| cluster.add_worker(WORKER_MEMORY));
        cluster
    }

    pub fn add_worker(&mut self, memory: u64) {
        let id = WorkerId(self.workers.len() as u64);
        self.workers.push(TimedWorker { behaviour: Behaviour::Normal, onset_time: Duration::ZERO, lease_count: 0 });
        self.handle_event(Event::WorkerRegistered(id, RegisterRequest { name: String::new(), threads: 1, memory }));
    }

    pub fn submit_job(&mut self, index: u64) -> JobId {
        let spec = Some(JobSpec { inputs: vec![InputInfo { size: index, ..InputInfo::default() }], kind: None });
        let submission = Some(Submission { spec, ..Submission::default() });
        let job = JobId(self.scheduler.jobs().len() as u64);
        let submitted = Submitted { submission, protocol: PROTOCOL, ..Submitted::default() };
        self.handle_event(Event::Submitted(job, submitted, None));
        job
    }

    pub fn handle_event(&mut self, event: Event) {
        let mut events = vec![event];
        while let Some(event) = events.pop() {
            for effect in self.scheduler.handle_event(self.now, event) {
                match effect {
                    Effect::Send(worker, command) => self.receive_command(worker, command),
                    Effect::RunBspCall(call) => events.push(Event::BspCallFinished(call.run_call())),
                    Effect::Storage(..) | Effect::JobStopped(_) => {}
                }
            }
        }
    }

    fn receive_command(&mut self, worker: WorkerId, command: Command) {
        let (Ok(job), Some(kind)) = (command.job.parse(), command.kind) else { return };
        let queue = self.queues.entry((worker, job)).or_default();
        let (lease, request, result) = match kind {
            Kind::Assignment(task) => (task.lease, task.task, task_status::Kind::Output(Bytes::new())),
            Kind::Superstep(step) => (step.lease, step.request, task_status::Kind::ShardResponse(Bytes::new())),
            kind => {
                let is_cancelled = |work: &&mut Work| match &kind {
                    Kind::CancelTask(task) => task.lease == work.lease,
                    Kind::DropShard(_) => matches!(work.result, task_status::Kind::ShardResponse(_)),
                    kind => matches!(kind, Kind::CloseJob(_)),
                };
                for work in queue.iter_mut().filter(is_cancelled) {
                    (work.duration, work.result) = (Duration::ZERO, task_status::Kind::Error(Error::preempted()));
                    if let Some((_, end_time)) = work.interval.as_mut().filter(|interval| interval.1 < Duration::MAX) {
                        *end_time = (self.now + CANCELLATION_LATENCY).min(*end_time);
                    }
                }
                return;
            }
        };
        self.workers[worker.0 as usize].lease_count += 1;
        queue.push_back(Work { lease, duration: decode_duration(request), result, interval: None });
    }

    /// Advances the clock to the next tick or the next end of work.
    fn run_next_event(&mut self) {
        let mut next = (self.next_tick_time, None);
        for (key, work) in self.queues.iter_mut().filter_map(|(key, queue)| Some((*key, queue.front_mut()?))) {
            let worker = &self.workers[key.0.0 as usize];
            let (_, end_time) = *work.interval.get_or_insert_with(|| {
                let duration = match if self.now < worker.onset_time { Behaviour::Normal } else { worker.behaviour } {
                    Behaviour::Normal => work.duration,
                    Behaviour::SlowedTenfold => work.duration * 10,
                    Behaviour::Stalled => Duration::MAX,
                    Behaviour::Failing => {
                        work.result = task_status::Kind::Error(Error::internal("injected error"));
                        Duration::ZERO
                    }
                };
                (self.now, self.now.saturating_add(duration))
            });
            next = next.min((end_time, Some(key)));
        }
        self.now = next.0;
        assert!(self.now < MAX_SIMULATED_TIME, "a job has not ended after {MAX_SIMULATED_TIME:?}");
        let Some((worker, job)) = next.1 else {
            self.next_tick_time += TICK_INTERVAL;
            return self.handle_event(Event::Tick(0));
        };
        let Work { lease, result, interval, .. } = self.queues.get_mut(&(worker, job)).unwrap().pop_front().unwrap();
        let busy_nanoseconds = (self.now - interval.unwrap().0).as_nanos() as u64;
        let status =
            TaskStatus { job: job.to_string(), lease, kind: Some(result), busy_nanoseconds, ..Default::default() };
        self.handle_event(Event::TaskStatus(worker, status));
    }

    pub fn run_for_duration(&mut self, duration: Duration) {
        let end_time = self.now + duration;
        while self.now < end_time {
            self.run_next_event();
        }
    }

    /// Runs until `job` has succeeded, and returns the elapsed time.
    pub fn wait_for_job(&mut self, job: JobId) -> Duration {
        let start_time = self.now;
        while self.scheduler.get_job(job).unwrap().is_active() {
            self.run_next_event();
        }
        let status = self.scheduler.get_job(job).unwrap().get_summary();
        assert_eq!(status.state(), State::Succeeded, "{status:?}");
        self.now - start_time
    }

    /// Submits a job, and returns its duration.
    pub fn run_job(&mut self, index: u64) -> Duration {
        let job = self.submit_job(index);
        self.wait_for_job(job)
    }

    pub fn list_lease_counts(&self) -> Vec<usize> {
        self.workers.iter().map(|worker| worker.lease_count).collect()
    }
}
