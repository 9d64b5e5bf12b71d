//! The transitions that stop or restart a job: failure, repair, suspension, resumption, cancellation and completion.

use std::time::Duration;

use spotsne_core::{BlobId, Error, ErrorKind, Output};
use spotsne_proto::job_status::State as JobState;
use spotsne_proto::{Ended, Record, record};
use tracing::{info, warn};

use super::{Job, State};
use crate::scheduler::{BlobFilter, Effect, SchedulerContext, StorageOperation};

/// A job whose blobs are still corrupt after this many repairs is suspended.
const MAX_REPAIRS: u32 = 3;

impl Job {
    pub(super) fn fail_job(&mut self, mut error: Error, context: &mut SchedulerContext) {
        match (error.kind(), error.blob) {
            (ErrorKind::BadInput, _) => self.end_job(JobState::Failed, Some(error), Vec::new(), context),
            (ErrorKind::Corrupt, Some(BlobId { stage: 0, index, .. })) => {
                let name = self.progress.spec.inputs.get(index as usize).map_or("an input", |input| &input.name);
                error.message = format!("cannot read the uploaded copy of {name}: {error}");
                let error = error.with_hint("submit the job again");
                self.end_job(JobState::Failed, Some(error), Vec::new(), context);
            }
            (ErrorKind::Corrupt, Some(blob)) if self.repair_count < MAX_REPAIRS => self.repair_blob(blob, context),
            _ => self.stop_job(State::Suspended(error), context),
        }
    }

    /// Discards the records that produced the corrupt `blob`, so that it is recomputed. Corruption may affect many
    /// blobs, so the second repair discards the blob's whole stage, and the third all stages.
    fn repair_blob(&mut self, blob: BlobId, context: &mut SchedulerContext) {
        self.repair_count += 1;
        let restart_stage =
            if self.repair_count < MAX_REPAIRS { self.progress.find_restart_stage(blob.stage) } else { 1 };
        warn!(job = %self.progress.job, %blob, from_stage = restart_stage, "recomputing a corrupt blob");
        let only_blob = (self.repair_count == 1 && restart_stage == blob.stage).then_some(blob);
        self.progress.discard_records(restart_stage, only_blob);
        context.close_job(self.progress.job);
        self.rewrite_journal(context);
        self.start_plan(context);
    }

    pub(crate) fn suspend_job(&mut self, error: Error, context: &mut SchedulerContext) {
        if self.is_active() {
            self.stop_job(State::Suspended(error), context);
        }
    }

    pub(crate) fn resume_job(&mut self, context: &mut SchedulerContext) {
        self.repair_count = 0;
        self.rewrite_journal(context);
        self.start_plan(context);
    }

    pub(crate) fn cancel_job(&mut self, context: &mut SchedulerContext) {
        if !matches!(self.state, State::Ended(_)) {
            self.end_job(JobState::Cancelled, None, Vec::new(), context);
        }
    }

    pub(super) fn end_job(
        &mut self,
        state: JobState,
        error: Option<Error>,
        outputs: Vec<Output>,
        context: &mut SchedulerContext,
    ) {
        let report_json = if state == JobState::Succeeded { self.build_report_json(context) } else { String::new() };
        let (notices, estimate) = (self.progress.effects.notices.clone(), self.progress.effects.estimate);
        let cause = error.as_ref().map(|error| error.message.as_str());
        info!(job = %self.progress.job, state = state.as_str_name(), error = cause, "job ended");
        let ended =
            Ended { state: state.into(), failure: error, outputs, notices, estimate, report_json, is_fetched: false };
        self.write_final_journal(ended.clone(), context);
        self.finalise_job(ended, context);
    }

    /// Has no effect unless the job has succeeded.
    pub(crate) fn mark_fetched(&mut self, context: &mut SchedulerContext) {
        if let State::Ended(ended) = &mut self.state
            && ended.state() == JobState::Succeeded
            && !std::mem::replace(&mut ended.is_fetched, true)
        {
            let ended = ended.clone();
            self.write_final_journal(ended, context);
        }
    }

    fn write_final_journal(&self, ended: Ended, context: &mut SchedulerContext) {
        let ended_record = Record { kind: Some(record::Kind::Ended(ended)), ..Record::default() };
        let records = vec![self.create_submitted_record(), ended_record];
        context.queue_storage_operation(self.progress.job, StorageOperation::Rewrite(records));
    }

    /// Deletes all blobs except the outputs, and enters the `Ended` state.
    pub(super) fn finalise_job(&mut self, ended: Ended, context: &mut SchedulerContext) {
        let output_blobs = ended.outputs.iter().flat_map(|output| &output.ranges).map(|range| range.blob).collect();
        let filter = BlobFilter::AllExcept(output_blobs);
        context.queue_storage_operation(self.progress.job, StorageOperation::Delete(filter));
        self.progress.records = Vec::new();
        self.progress.effects = Default::default();
        self.stop_job(State::Ended(ended), context);
    }

    pub(super) fn stop_job(&mut self, state: State, context: &mut SchedulerContext) {
        if let State::Suspended(error) = &state {
            warn!(job = %self.progress.job, %error, "job suspended");
        }
        self.state = state;
        self.waiting_for.clear();
        (self.is_queued, self.task_age) = (false, Duration::ZERO);
        context.close_job(self.progress.job);
        context.effects.push(Effect::JobStopped(self.progress.job));
    }
}
