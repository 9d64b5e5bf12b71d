//! The read-only views of a job: its status, its outputs and `run.json`.

use std::sync::Arc;

use serde_json::{Map, json};
use spotsne_core::Output;
use spotsne_proto::job_status::State as JobState;
use spotsne_proto::{JobSpec, JobStatus, OutputInfo, StageCost};
use spotsne_runtime::bsp::Preview;

use super::{Job, State};
use crate::scheduler::SchedulerContext;
use crate::scheduler::active_stage::ActiveStage;

/// Keeps a `ListResponse` with all jobs below the gRPC message size limit.
const MAX_TITLE_LENGTH: usize = 200;

impl Job {
    pub fn spec(&self) -> &Arc<JobSpec> {
        &self.progress.spec
    }

    /// The name of the token that submitted the job. Empty for the coordinator's own admin token.
    pub fn owner(&self) -> &str {
        &self.owner
    }

    pub fn submitted_unix_milliseconds(&self) -> u64 {
        self.submitted_unix_milliseconds
    }

    pub fn outputs(&self) -> &[Output] {
        if let State::Ended(ended) = &self.state { &ended.outputs } else { &[] }
    }

    /// Pairs of (iteration, KLD) since the coordinator started.
    pub fn kld_trace(&self) -> &[(u64, f64)] {
        &self.progress.kld_trace
    }

    pub fn preview(&self) -> Option<&Preview> {
        self.progress.preview.as_ref()
    }

    /// Returns the status without notices, inputs, outputs and report.
    pub fn get_summary(&self) -> JobStatus {
        let progress = &self.progress;
        let mut status = JobStatus {
            id: progress.job.to_string(),
            kind: progress.spec.get_options().0.to_owned(),
            title: progress
                .spec
                .inputs
                .first()
                .map(|input| input.name.chars().take(MAX_TITLE_LENGTH).collect())
                .unwrap_or_default(),
            submitted_unix_seconds: self.submitted_unix_milliseconds / 1000,
            owner: self.owner.clone(),
            task_age_seconds: self.task_age.as_secs() as u32,
            waiting_for: if self.is_queued { "earlier jobs in the queue" } else { &self.waiting_for }.to_owned(),
            estimate: progress.effects.estimate,
            ..JobStatus::default()
        };
        match &self.state {
            State::Active(_, active_stage) => {
                status.set_state(if status.waiting_for.is_empty() { JobState::Running } else { JobState::Waiting });
                status.stage = progress.stage_name.to_owned();
                if let ActiveStage::Tasks(task_set) = &**active_stage {
                    (status.done, status.total) =
                        ((task_set.task_count() - task_set.remaining_count()) as u64, task_set.task_count() as u64);
                    status.tiles = task_set.tile_count;
                } else {
                    (status.iteration, status.kld) =
                        (progress.iteration, progress.kld_trace.last().map(|point| point.1));
                }
            }
            State::Suspended(error) => {
                status.set_state(JobState::Failed);
                (status.failure, status.resumable) = (Some(error.clone()), true);
            }
            State::Ended(ended) => {
                (status.state, status.failure, status.estimate) = (ended.state, ended.failure.clone(), ended.estimate);
                status.is_fetched = ended.is_fetched;
            }
        }
        status
    }

    pub fn get_status(&self) -> JobStatus {
        let State::Ended(ended) = &self.state else {
            return JobStatus { notices: self.progress.effects.notices.clone(), ..self.get_summary() };
        };
        let describe_output = |output: &Output| OutputInfo {
            name: output.name.clone(),
            size: output.header.len() as u64 + output.ranges.iter().map(|range| range.length).sum::<u64>(),
        };
        let outputs = ended.outputs.iter().map(describe_output).collect();
        JobStatus {
            notices: ended.notices.clone(),
            inputs: self.progress.spec.inputs.clone(),
            outputs,
            report_json: ended.report_json.clone(),
            ..self.get_summary()
        }
    }

    pub(super) fn build_report_json(&self, context: &SchedulerContext) -> String {
        let progress = &self.progress;
        let mut report = Map::new();
        report.insert("version".into(), env!("CARGO_PKG_VERSION").into());
        report.insert("job".into(), progress.spec.get_options().0.into());
        report.extend(progress.effects.report.clone());
        report.insert("notices".into(), json!(progress.effects.notices));

        let (mut seconds, mut traffic) = (Map::new(), Map::new());
        for (name, _) in &progress.completed_stages {
            let costs = progress.completed_stages.iter().filter(|stage| stage.0 == *name).map(|stage| stage.1);
            let sum_field = |field: fn(StageCost) -> u64| costs.clone().map(field).sum::<u64>();
            seconds.insert(name.to_string(), costs.clone().map(|cost| cost.seconds).sum::<f64>().into());
            let bytes =
                json!({"messages": sum_field(|cost| cost.message_bytes), "store": sum_field(|cost| cost.store_bytes)});
            traffic.insert(name.to_string(), bytes);
        }
        report.insert("seconds".into(), seconds.into());
        report.insert("coordinator_bytes".into(), traffic.into());
        if let Some((_, bsp_cost)) = progress.completed_stages.iter().find(|stage| stage.1.iterations > 0) {
            report.insert(
                "coordinator_bytes_per_iteration".into(),
                (bsp_cost.message_bytes / bsp_cost.iterations).into(),
            );
        }
        let mut peak_memory = json!(progress.peak_memory);
        peak_memory["coordinator"] = context.peak_memory.into();
        report.insert("peak_memory".into(), peak_memory);
        serde_json::to_string_pretty(&report).expect("a JSON value is serialisable")
    }
}
