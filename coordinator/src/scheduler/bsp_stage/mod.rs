//! A bulk synchronous parallel (BSP) stage: its shards, epochs, supersteps and checkpoints.
//!
//! Worker loss, stalls, scale-up, draining and rebalancing share one code path: end the epoch, reassign the blocks, and
//! restart from the last checkpoint. All but the first two take a new checkpoint first, and so repeat no work.

mod balancing;
mod partitioner;
mod stragglers;
mod trial;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use spotsne_core::{BlobId, BlobRange, Checkpoint, Error};
use spotsne_proto::command::Kind;
use spotsne_proto::{BspDone, Superstep, record};
use spotsne_runtime::StageResult;
use spotsne_runtime::bsp::{Advance, EncodedProgram, ShardResult};
use tracing::info;

use self::balancing::MIN_MEASUREMENT_WINDOW;
use self::partitioner::{Partitioner, ShardAssignment};
use self::trial::Trial;
use super::bsp_call::{BspCall, BspCallResult, BspMethod};
use super::pool::Placement;
use super::progress::JobProgress;
use super::retries::RetryState;
use super::{BlobFilter, Effect, SchedulerContext, StorageOperation, WorkerId};

/// The minimum ratio of the checkpoint interval to the duration of the last checkpoint.
const CHECKPOINT_INTERVAL_RATIO: u32 = 25;

pub struct BspStage {
    /// `None` while a `BspCall` owns it.
    program: Option<EncodedProgram>,
    shard_name: &'static str,
    pub partitioner: Partitioner,
    /// Empty between epochs.
    shards: Vec<Shard>,
    epoch: u64,
    superstep: u64,
    epoch_start_time: Duration,
    retries: RetryState,

    checkpoint: Option<Checkpoint>,
    next_checkpoint_time: Duration,
    checkpoint_request_time: Option<Duration>,
    checkpoint_duration: Duration,

    /// Whether to reassign the blocks at the next checkpoint.
    is_rebalance_pending: bool,
    seen_pool_version: u64,
    /// The measured speed per thread of each worker, relative to the mean.
    speeds: BTreeMap<WorkerId, f64>,
    measurement_window: Duration,
    measurement_end_time: Duration,

    superstep_start_time: Duration,
    max_superstep_duration: Duration,
    /// The number of epochs that an overdue superstep has ended since the last checkpoint.
    move_count: u32,
    trial: Trial,

    pub done: Option<BspDone>,
}

struct Shard {
    assignment: ShardAssignment,
    /// The lease of its outstanding superstep.
    lease: Option<u64>,
    result: Option<ShardResult>,
    busy_nanoseconds: u64,
    /// The time from the start of the last superstep to its response.
    response_time: Duration,
    /// The accumulated time by which it has been slower than `SLOWDOWN_THRESHOLD` times the median shard.
    delay: Duration,
}

impl BspStage {
    pub fn new(program: EncodedProgram, shard_name: &'static str) -> Self {
        Self {
            partitioner: Partitioner::new(&program.get_requirements()),
            program: Some(program),
            shard_name,
            shards: Vec::new(),
            epoch: 0,
            superstep: 0,
            epoch_start_time: Duration::ZERO,
            retries: RetryState::default(),
            checkpoint: None,
            next_checkpoint_time: Duration::ZERO,
            checkpoint_request_time: None,
            checkpoint_duration: Duration::ZERO,
            is_rebalance_pending: false,
            seen_pool_version: 0,
            speeds: BTreeMap::new(),
            measurement_window: MIN_MEASUREMENT_WINDOW,
            measurement_end_time: Duration::MAX,
            superstep_start_time: Duration::ZERO,
            max_superstep_duration: Duration::ZERO,
            move_count: 0,
            trial: Trial::default(),
            done: None,
        }
    }

    pub fn restore_checkpoint(&mut self, checkpoint: Checkpoint) {
        self.checkpoint = Some(checkpoint);
    }

    pub fn has_shards(&self) -> bool {
        !self.shards.is_empty()
    }

    /// Starts an epoch if none is running and the blocks fit in the workers' free memory.
    pub fn start_epoch(&mut self, progress: &mut JobProgress, context: &mut SchedulerContext) -> Placement {
        if self.has_shards() || self.program.is_none() || context.now < self.retries.not_before {
            return Placement::Started;
        }
        let assignments = match self.choose_assignments(context) {
            Ok(assignments) => assignments,
            Err(placement) => return placement,
        };
        info!(job = %progress.job, shards = assignments.len(), resumed = self.checkpoint.is_some(), "blocks assigned");
        for assignment in &assignments {
            progress.cost.message_bytes += context.open_job(assignment.worker, progress.job, &progress.spec);
            let memory = self.partitioner.compute_shard_memory(&assignment.blocks);
            context.pool.get_worker(assignment.worker).shards.insert(progress.job, memory);
        }
        let block_ranges = assignments.iter().map(|assignment| assignment.blocks.clone()).collect();
        let create_shard = |assignment| Shard {
            assignment,
            lease: None,
            result: None,
            busy_nanoseconds: 0,
            response_time: Duration::ZERO,
            delay: Duration::ZERO,
        };
        self.shards = assignments.into_iter().map(create_shard).collect();
        (self.epoch, self.superstep, self.epoch_start_time) = (context.pool.allocate_serial(), 0, context.now);
        (self.is_rebalance_pending, self.seen_pool_version, self.checkpoint_request_time) =
            (false, context.pool.version, None);
        self.trial.window_start = (context.now, 0);
        self.schedule_checkpoint(context);
        progress.iteration = self.checkpoint.is_none().then_some(0);
        let checkpoint = self.checkpoint.clone();
        self.queue_bsp_call(BspMethod::BeginEpoch { block_ranges, checkpoint }, progress, context);
        Placement::Started
    }

    fn find_shard(&self, worker: WorkerId) -> Option<&Shard> {
        self.shards.iter().find(|shard| shard.assignment.worker == worker)
    }

    fn queue_bsp_call(&mut self, method: BspMethod, progress: &JobProgress, context: &mut SchedulerContext) {
        let program = self.program.take().expect("a BSP stage runs one call at a time");
        context.effects.push(Effect::RunBspCall(BspCall { job: progress.job, epoch: self.epoch, program, method }));
    }

    /// Ends `lease`, and returns its shard index if the lease was current.
    pub fn end_lease(&mut self, lease: u64, worker: WorkerId) -> Option<usize> {
        let holds_lease = |shard: &Shard| shard.lease == Some(lease) && shard.assignment.worker == worker;
        let index = self.shards.iter().position(holds_lease)?;
        self.shards[index].lease = None;
        Some(index)
    }

    pub fn handle_shard_result(
        &mut self,
        index: usize,
        result: ShardResult,
        busy_nanoseconds: u64,
        progress: &JobProgress,
        context: &mut SchedulerContext,
    ) {
        self.shards[index].result = Some(result);
        self.shards[index].busy_nanoseconds += busy_nanoseconds;
        self.shards[index].response_time = context.now - self.superstep_start_time;
        if self.shards.iter().any(|shard| shard.result.is_none()) {
            return;
        }
        context.counters.supersteps += 1;
        self.detect_slow_shards(context);
        self.evaluate_rebalance(context);
        if self.should_end_epoch(context) || context.now >= self.next_checkpoint_time {
            self.checkpoint_request_time.get_or_insert(context.now);
        }
        let results = self.shards.iter_mut().filter_map(|shard| shard.result.take()).collect();
        let checkpoint_requested = self.checkpoint_request_time.is_some();
        self.queue_bsp_call(BspMethod::Advance { results, checkpoint_requested }, progress, context);
    }

    fn should_end_epoch(&self, context: &SchedulerContext) -> bool {
        let is_draining = |shard: &Shard| context.pool.workers[&shard.assignment.worker].is_draining;
        self.is_rebalance_pending || context.is_stopping || self.shards.iter().any(is_draining)
    }

    pub fn handle_call_result(
        &mut self,
        call_result: BspCallResult,
        progress: &mut JobProgress,
        context: &mut SchedulerContext,
    ) -> Result<(), Error> {
        if call_result.epoch != self.epoch {
            return Ok(());
        }
        self.program = Some(call_result.program);
        if !self.has_shards() {
            return Ok(());
        }
        match call_result.advance? {
            Advance::Finished { output, blobs } => {
                let done = BspDone { output, blobs };
                progress.append_record(record::Kind::BspDone(done.clone()), context);
                self.delete_superseded_blobs(done.blobs.iter(), progress, context);
                self.end_epoch(progress, context);
                self.done = Some(done);
            }
            Advance::Continue { requests, checkpoint, progress: update } => {
                if let Some(update) = update {
                    progress.apply_update(update);
                }
                if let Some(checkpoint) = checkpoint {
                    self.save_checkpoint(checkpoint, progress, context);
                    if self.should_end_epoch(context) {
                        self.end_epoch(progress, context);
                        return Ok(());
                    }
                }
                self.send_superstep(requests, progress, context)?;
            }
        }
        Ok(())
    }

    fn send_superstep(
        &mut self,
        requests: Vec<Bytes>,
        progress: &mut JobProgress,
        context: &mut SchedulerContext,
    ) -> Result<(), Error> {
        if requests.len() != self.shards.len() {
            return Err(Error::internal(format!(
                "the BSP program returned {} requests; expected {}, one per shard",
                requests.len(),
                self.shards.len()
            )));
        }
        (self.superstep, self.superstep_start_time) = (self.superstep + 1, context.now);
        for (index, (shard, request)) in self.shards.iter_mut().zip(requests).enumerate() {
            let lease = *shard.lease.insert(context.pool.allocate_serial());
            let blob =
                BlobId { stage: progress.stage, index: index as u32, epoch: self.epoch, superstep: self.superstep };
            let superstep = Superstep { lease, blob: Some(blob), shard_name: self.shard_name.to_owned(), request };
            progress.cost.message_bytes +=
                context.send_command(shard.assignment.worker, progress.job, Kind::Superstep(superstep));
        }
        Ok(())
    }

    /// Also retains the previous checkpoint, as a fallback if this one is corrupt.
    fn save_checkpoint(&mut self, checkpoint: Checkpoint, progress: &mut JobProgress, context: &mut SchedulerContext) {
        self.checkpoint_duration =
            self.checkpoint_request_time.take().map_or(Duration::ZERO, |request_time| context.now - request_time);
        info!(job = %progress.job, iteration = progress.iteration, seconds = self.checkpoint_duration.as_secs_f64(), "checkpoint");
        progress.append_record(record::Kind::Checkpoint(checkpoint.clone()), context);
        let retained_blobs = self.checkpoint.iter().chain([&checkpoint]).flat_map(|retained| &retained.blobs);
        self.delete_superseded_blobs(retained_blobs, progress, context);
        context.counters.checkpoints += 1;
        self.checkpoint = Some(checkpoint);
        (self.retries, self.move_count) = (RetryState::default(), 0);
        self.schedule_checkpoint(context);
    }

    fn schedule_checkpoint(&mut self, context: &SchedulerContext) {
        let min_interval = self.checkpoint_duration * CHECKPOINT_INTERVAL_RATIO;
        self.next_checkpoint_time = context
            .settings
            .checkpoint_interval
            .map_or(Duration::MAX, |interval| context.now + interval.max(min_interval));
    }

    fn delete_superseded_blobs<'a>(
        &self,
        keep: impl Iterator<Item = &'a BlobRange>,
        progress: &JobProgress,
        context: &mut SchedulerContext,
    ) {
        let until = BlobId { stage: progress.stage, index: 0, epoch: self.epoch, superstep: self.superstep };
        let filter = BlobFilter::Superseded { until, keep: keep.map(|range| range.blob).collect() };
        context.queue_storage_operation(progress.job, StorageOperation::Delete(filter));
    }

    fn end_epoch(&mut self, progress: &JobProgress, context: &mut SchedulerContext) {
        for shard in self.shards.drain(..) {
            context.drop_shard(shard.assignment.worker, progress.job);
        }
    }

    pub fn handle_error(
        &mut self,
        id: WorkerId,
        error: Error,
        progress: &JobProgress,
        context: &mut SchedulerContext,
    ) -> Result<(), Error> {
        self.end_epoch(progress, context);
        self.retries.handle_error(id, error, context.now)
    }

    pub fn handle_worker_loss(
        &mut self,
        id: WorkerId,
        name: &str,
        progress: &JobProgress,
        context: &mut SchedulerContext,
    ) -> Result<(), Error> {
        if self.find_shard(id).is_none() {
            return Ok(());
        }
        self.end_epoch(progress, context);
        self.retries.handle_worker_loss(name)
    }

    pub fn take_result(&mut self, stage: u32) -> Option<StageResult<Bytes>> {
        let BspDone { output, blobs } = self.done.take()?;
        Some(StageResult { stage, outputs: vec![output], blobs })
    }
}
