//! The state machine of one job, which advances its plan stage by stage.
//!
//! Start, resume and repair share one code path: create a new plan, and replay the journal's records into each stage.

mod dispatch;
mod lifecycle;
mod status;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use spotsne_core::{BlobId, Error, JobId};
use spotsne_proto::job_status::State as JobState;
use spotsne_proto::{Ended, PROTOCOL, Record, Submission, Submitted, TaskDone, TaskStatus, record, task_status};
use spotsne_runtime::StageResult;
use spotsne_runtime::bsp::ShardResult;
use spotsne_runtime::plan::{Plan, Step};
use tracing::{info, warn};

use super::active_stage::ActiveStage;
use super::bsp_stage::BspStage;
use super::progress::JobProgress;
use super::task_set::TaskSet;
use super::{BlobFilter, BspCallResult, SchedulerContext, StorageOperation, WorkerId};
use crate::log_messages::WORK_FAILED;

pub struct Job {
    /// Without its spec, which is in `progress`.
    pub(super) submission: Submission,
    owner: String,
    submitted_unix_milliseconds: u64,
    pub(super) progress: JobProgress,
    state: State,
    /// The reason that the job is blocked, or empty.
    waiting_for: String,
    /// Whether the job is behind the scheduled jobs, so that `waiting_for` has not been evaluated.
    pub(super) is_queued: bool,
    /// The age of the oldest running task or superstep at the last tick.
    task_age: Duration,
    /// Whether the pool has had the capacity for the job's current estimate.
    is_admitted: bool,
    /// The total busy time of workers on the job's tasks.
    busy_nanoseconds: u64,
    pub(super) repair_count: u32,
}

enum State {
    Active(Box<dyn Plan>, Box<ActiveStage>),
    /// Stopped by an error that may be transient. Its records and blobs are kept, so that it can be resumed.
    Suspended(Error),
    Ended(Ended),
}

impl Job {
    fn create_suspended(id: JobId, submitted: Submitted) -> Self {
        let mut submission = submitted.submission.unwrap_or_default();
        let spec = Arc::new(submission.spec.take().unwrap_or_default());
        Self {
            submission,
            owner: submitted.owner,
            submitted_unix_milliseconds: submitted.unix_milliseconds,
            progress: JobProgress::new(id, spec, Vec::new()),
            state: State::Suspended(Error::preempted()),
            waiting_for: String::new(),
            is_queued: false,
            task_age: Duration::ZERO,
            is_admitted: false,
            busy_nanoseconds: 0,
            repair_count: 0,
        }
    }

    /// Creates a job whose journal cannot be read. Its journal and blobs stay untouched until it is removed.
    pub(super) fn create_failed(id: JobId, submitted: Submitted, error: Error) -> Self {
        let ended = Ended { state: JobState::Failed.into(), failure: Some(error), ..Ended::default() };
        Self { state: State::Ended(ended), ..Self::create_suspended(id, submitted) }
    }

    /// `records` is set for a restored job. In a local run, that job stays suspended until it is submitted again.
    pub(super) fn new(
        id: JobId,
        submitted: Submitted,
        records: Option<Vec<Record>>,
        context: &mut SchedulerContext,
    ) -> Self {
        let (is_restored, mut records) = (records.is_some(), records.unwrap_or_default());
        let protocol = submitted.protocol;
        let mut job = Self::create_suspended(id, submitted);
        if let Some(Record { kind: Some(record::Kind::Ended(ended)), .. }) = records.last() {
            job.finalise_job(ended.clone(), context);
            return job;
        }
        if protocol != PROTOCOL {
            records.clear();
            context.queue_storage_operation(id, StorageOperation::Rewrite(vec![job.create_submitted_record()]));
        }
        let stays_suspended = is_restored && context.is_local();
        job.progress.records = records;
        if !stays_suspended {
            job.start_plan(context);
        }
        job
    }

    pub fn is_active(&self) -> bool {
        matches!(self.state, State::Active(..))
    }

    pub fn is_suspended(&self) -> bool {
        matches!(self.state, State::Suspended(_))
    }

    pub(super) fn get_request_key(&self) -> (String, String) {
        (self.owner.clone(), self.submission.request_id.clone())
    }

    fn create_submitted_record(&self) -> Record {
        let submission = Some(Submission { spec: Some((*self.progress.spec).clone()), ..self.submission.clone() });
        let (unix_milliseconds, owner) = (self.submitted_unix_milliseconds, self.owner.clone());
        let submitted = Submitted { submission, unix_milliseconds, protocol: PROTOCOL, owner };
        Record { kind: Some(record::Kind::Submitted(submitted)), ..Record::default() }
    }

    fn rewrite_journal(&self, context: &mut SchedulerContext) {
        let records = [self.create_submitted_record()].into_iter().chain(self.progress.records.iter().cloned());
        context.queue_storage_operation(self.progress.job, StorageOperation::Rewrite(records.collect()));
    }

    fn start_plan(&mut self, context: &mut SchedulerContext) {
        self.is_queued = true;
        self.progress =
            JobProgress::new(self.progress.job, self.progress.spec.clone(), std::mem::take(&mut self.progress.records));
        match Error::catch_panic(|| (context.settings.planner)(&self.progress.spec)) {
            Ok(plan) => self.advance_plan(plan, StageResult::default(), context),
            Err(error) => self.fail_job(error, context),
        }
    }

    /// Advances `plan` to the first stage that the journal's records do not complete.
    fn advance_plan(
        &mut self,
        mut plan: Box<dyn Plan>,
        mut stage_result: StageResult<Bytes>,
        context: &mut SchedulerContext,
    ) {
        loop {
            let mut active_stage = match self.create_next_stage(plan.as_mut(), stage_result, context) {
                Ok(Some(active_stage)) => active_stage,
                Ok(None) => return,
                Err(error) => return self.fail_job(error, context),
            };
            self.replay_records(&mut active_stage);
            let Some(replayed_result) = active_stage.take_result(self.progress.stage) else {
                info!(job = %self.progress.job, stage = self.progress.stage_name, number = self.progress.stage, "stage began");
                self.state = State::Active(plan, Box::new(active_stage));
                return;
            };
            stage_result = replayed_result;
        }
    }

    /// Returns the next stage of `plan`, or `None` if the job has stopped.
    fn create_next_stage(
        &mut self,
        plan: &mut dyn Plan,
        stage_result: StageResult<Bytes>,
        context: &mut SchedulerContext,
    ) -> Result<Option<ActiveStage>, Error> {
        let progress = &mut self.progress;
        progress.end_stage();
        progress.counted_until = context.now;
        let previous_estimate = progress.effects.estimate;
        let step = Error::catch_panic(|| plan.advance(stage_result, &mut progress.effects))?;
        if let Step::Tasks(stage) = &step {
            progress.max_task_memory =
                stage.tasks.iter().map(|task| task.memory).fold(progress.max_task_memory, u64::max);
        }
        // The plan's estimate omits the tasks that ran before it was computed.
        if let Some(estimate) = &mut progress.effects.estimate {
            estimate.task_memory = estimate.task_memory.max(progress.max_task_memory);
        }
        self.is_admitted &= progress.effects.estimate == previous_estimate;
        if self.submission.dry_run && (progress.effects.estimate.is_some() || matches!(step, Step::Finish(_))) {
            self.end_job(JobState::Succeeded, None, Vec::new(), context);
            return Ok(None);
        }
        // Uploaded inputs (stage 0) are kept until the job ends, so that any other blob can be recomputed.
        for stage in progress.effects.released_stages.drain(..).filter(|stage| *stage > 0) {
            progress.releases.push((progress.stage, stage));
            context.queue_storage_operation(progress.job, StorageOperation::Delete(BlobFilter::Stage(stage)));
        }
        let active_stage;
        (progress.stage_name, active_stage) = match step {
            Step::Tasks(stage) => (stage.name, ActiveStage::Tasks(TaskSet::new(stage))),
            Step::Bsp { name, shard_name, program } => {
                (name, ActiveStage::Bsp(Error::catch_panic(|| Ok(BspStage::new(program, shard_name)))?))
            }
            Step::Finish(outputs) => {
                self.end_job(JobState::Succeeded, None, outputs, context);
                return Ok(None);
            }
        };
        if let Some(pool) = &context.settings.fixed_pool {
            let job_result = progress.effects.estimate.map_or(Ok(()), |estimate| pool.validate_estimate(&estimate, ""));
            if let Err(error) =
                job_result.and_then(|()| pool.validate_estimate(&active_stage.estimate_memory(true), "at least "))
            {
                // Suspending keeps the completed stages for a run with more memory.
                self.stop_job(State::Suspended(error), context);
                return Ok(None);
            }
        }
        Ok(Some(active_stage))
    }

    fn replay_records(&mut self, active_stage: &mut ActiveStage) {
        for record in self.progress.records.iter().filter(|record| record.stage == self.progress.stage) {
            match (&mut *active_stage, record.kind.clone()) {
                (ActiveStage::Tasks(task_set), Some(record::Kind::TaskDone(done))) => task_set.complete_task(done),
                (ActiveStage::Bsp(bsp_stage), Some(record::Kind::Checkpoint(checkpoint))) => {
                    bsp_stage.restore_checkpoint(checkpoint)
                }
                (ActiveStage::Bsp(bsp_stage), Some(record::Kind::BspDone(done))) => bsp_stage.done = Some(done),
                _ => continue,
            }
            self.progress.cost = record.cost.unwrap_or_default();
            self.is_admitted = true;
        }
    }

    pub(super) fn handle_task_status(&mut self, worker: WorkerId, status: TaskStatus, context: &mut SchedulerContext) {
        let (State::Active(_, active_stage), progress) = (&mut self.state, &mut self.progress) else { return };
        // Stale and duplicate statuses are dropped here, and nowhere else.
        let Some(index) = active_stage.end_lease(status.lease, worker) else { return };
        progress.cost.message_bytes += status.encoded_len() as u64;
        let TaskStatus { kind, blob, busy_nanoseconds, peak_memory, .. } = status;
        if peak_memory > 0 {
            progress.peak_memory.insert(context.pool.get_worker(worker).name.clone(), peak_memory);
        }
        let result = match (&mut **active_stage, kind) {
            (ActiveStage::Tasks(task_set), Some(task_status::Kind::Output(output))) => {
                self.busy_nanoseconds += busy_nanoseconds;
                context.counters.tasks += 1;
                let blob_range =
                    BlobId::for_task(progress.stage, index as u32).range(0..blob.map_or(0, |blob| blob.length));
                let done = TaskDone { output, blob: Some(blob_range) };
                progress.append_record(record::Kind::TaskDone(done.clone()), context);
                task_set.handle_success(index, worker, Duration::from_nanos(busy_nanoseconds), progress, context);
                task_set.complete_task(done);
                Ok(())
            }
            (ActiveStage::Bsp(bsp_stage), Some(task_status::Kind::ShardResponse(response))) => {
                let shard_result = ShardResult { response, blob };
                bsp_stage.handle_shard_result(index, shard_result, busy_nanoseconds, progress, context);
                Ok(())
            }
            (active_stage, Some(task_status::Kind::Error(error))) => {
                context.counters.failures += 1;
                warn!(job = %progress.job, worker = %context.pool.get_worker(worker).name, %error, "{WORK_FAILED}");
                match active_stage {
                    ActiveStage::Tasks(task_set) => task_set.handle_error(index, worker, error, context),
                    ActiveStage::Bsp(bsp_stage) => bsp_stage.handle_error(worker, error, progress, context),
                }
            }
            _ => Err(Error::internal("the kind of a worker's TaskStatus does not match the job's stage")),
        };
        self.handle_stage_result(result, context);
    }

    pub(super) fn handle_call_result(&mut self, call_result: BspCallResult, context: &mut SchedulerContext) {
        let State::Active(_, active_stage) = &mut self.state else { return };
        let ActiveStage::Bsp(bsp_stage) = &mut **active_stage else { return };
        let result = bsp_stage.handle_call_result(call_result, &mut self.progress, context);
        self.handle_stage_result(result, context);
    }

    pub(super) fn handle_worker_loss(&mut self, worker: WorkerId, name: &str, context: &mut SchedulerContext) {
        let State::Active(_, active_stage) = &mut self.state else { return };
        let result = match &mut **active_stage {
            ActiveStage::Tasks(task_set) => task_set.handle_worker_loss(worker, name),
            ActiveStage::Bsp(bsp_stage) => bsp_stage.handle_worker_loss(worker, name, &self.progress, context),
        };
        self.handle_stage_result(result, context);
    }

    /// Fails the job if `result` is an error, and otherwise advances the plan if the stage is complete.
    fn handle_stage_result(&mut self, result: Result<(), Error>, context: &mut SchedulerContext) {
        if let Err(error) = result {
            return self.fail_job(error, context);
        }
        let State::Active(_, active_stage) = &mut self.state else { return };
        let Some(stage_result) = active_stage.take_result(self.progress.stage) else { return };
        if let State::Active(plan, _) = std::mem::replace(&mut self.state, State::Suspended(Error::preempted())) {
            self.advance_plan(plan, stage_result, context);
        }
    }
}
