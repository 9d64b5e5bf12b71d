//! A job's progress: its journal records, stage costs and plan effects.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use spotsne_core::{BlobId, JobId};
use spotsne_proto::record::Kind;
use spotsne_proto::{JobSpec, Record, StageCost};
use spotsne_runtime::bsp::{Preview, Progress};
use spotsne_runtime::plan::PlanEffects;

use super::{SchedulerContext, StorageOperation, WorkerId};

pub struct JobProgress {
    pub job: JobId,
    pub spec: Arc<JobSpec>,
    /// The journal's records, without the initial `Submitted`.
    pub records: Vec<Record>,
    pub effects: PlanEffects,
    /// The maximum memory requirement of any task so far, in bytes.
    pub max_task_memory: u64,
    /// The total duration of the job's tasks on each worker.
    pub time_by_worker: BTreeMap<WorkerId, Duration>,

    pub stage: u32,
    pub stage_name: &'static str,
    /// The cost of the current stage, with `seconds` accumulated up to `counted_until`.
    pub cost: StageCost,
    pub counted_until: Duration,
    pub completed_stages: Vec<(&'static str, StageCost)>,
    /// Pairs of (releasing stage, released stage).
    pub releases: Vec<(u32, u32)>,

    pub iteration: Option<u64>,
    /// Pairs of (iteration, KLD).
    pub kld_trace: Vec<(u64, f64)>,
    pub preview: Option<Preview>,
    pub peak_memory: BTreeMap<String, u64>,
}

impl JobProgress {
    pub fn new(job: JobId, spec: Arc<JobSpec>, records: Vec<Record>) -> Self {
        Self {
            job,
            spec,
            records,
            effects: PlanEffects::default(),
            max_task_memory: 0,
            time_by_worker: BTreeMap::new(),
            stage: 0,
            stage_name: "",
            cost: StageCost::default(),
            counted_until: Duration::ZERO,
            completed_stages: Vec::new(),
            releases: Vec::new(),
            iteration: None,
            kld_trace: Vec::new(),
            preview: None,
            peak_memory: BTreeMap::new(),
        }
    }

    pub fn append_record(&mut self, kind: Kind, context: &mut SchedulerContext) {
        self.cost.seconds += (context.now - self.counted_until).as_secs_f64();
        self.counted_until = context.now;
        let record = Record { kind: Some(kind), stage: self.stage, cost: Some(self.cost) };
        context.queue_storage_operation(self.job, StorageOperation::Append(record.clone()));
        self.records.push(record);
    }

    /// Records the cost of the current stage, and increments `stage`.
    pub fn end_stage(&mut self) {
        if self.stage > 0 {
            self.completed_stages.push((self.stage_name, std::mem::take(&mut self.cost)));
        }
        self.stage += 1;
        self.iteration = None;
    }

    pub fn apply_update(&mut self, update: Progress) {
        let Progress { iteration, kld, preview, notice } = update;
        self.cost.iterations += iteration.saturating_sub(self.iteration.unwrap_or(iteration.saturating_sub(1)));
        self.iteration = Some(iteration);
        if let Some(kld) = kld {
            // Iterations are repeated after a failure, so their earlier points are dropped.
            self.kld_trace.truncate(self.kld_trace.partition_point(|point| point.0 < iteration));
            self.kld_trace.push((iteration, kld));
        }
        self.preview = preview.or(self.preview.take());
        if let Some(notice) = notice {
            self.effects.add_notice(notice);
        }
    }

    /// Discards the records from `stage` on. If `only_blob` is set, `stage` loses only the records that refer to it.
    pub fn discard_records(&mut self, stage: u32, only_blob: Option<BlobId>) {
        let is_retained =
            |record: &Record| only_blob.is_some_and(|blob| list_record_blobs(record).all(|other| other != blob));
        self.records.retain(|record| record.stage < stage || (record.stage == stage && is_retained(record)));
    }

    /// Returns the latest stage, at most `stage`, that can be rerun because none of its inputs has been released.
    pub fn find_restart_stage(&self, mut stage: u32) -> u32 {
        while let Some(&(_, released_stage)) =
            self.releases.iter().find(|&&(releasing, released)| releasing > stage && released < stage)
        {
            stage = released_stage;
        }
        stage
    }
}

fn list_record_blobs(record: &Record) -> impl Iterator<Item = BlobId> {
    let ranges = match &record.kind {
        Some(Kind::TaskDone(done)) => done.blob.as_slice(),
        Some(Kind::Checkpoint(checkpoint)) => &checkpoint.blobs,
        Some(Kind::BspDone(done)) => &done.blobs,
        _ => &[],
    };
    ranges.iter().map(|range| range.blob)
}
