//! Load balancing of a BSP stage: selects its workers, measures their speed, and decides when to reassign blocks.

use std::collections::BTreeSet;
use std::time::Duration;

use super::partitioner::{Candidate, ShardAssignment};
use super::{BspStage, Shard};
use crate::scheduler::health::Health;
use crate::scheduler::pool::{Placement, Worker};
use crate::scheduler::{SchedulerContext, WorkerId};

/// Bounds the thread count, since each shard has its own thread pool on its worker.
const MAX_SHARDS_PER_WORKER: usize = 8;
/// The minimum time over which worker speed is measured.
pub const MIN_MEASUREMENT_WINDOW: Duration = Duration::from_secs(10);
/// The minimum ratio of the measurement window to the time taken to load the shards.
const MEASUREMENT_TO_LOAD_RATIO: u32 = 20;
/// Blocks are reassigned only if the predicted superstep duration is below this fraction of the current one.
const REBALANCE_THRESHOLD: f64 = 0.85;

impl BspStage {
    /// Assigns the blocks to the free memory of the healthiest workers that can hold them, or waits for that memory.
    pub(super) fn choose_assignments(&self, context: &SchedulerContext) -> Result<Vec<ShardAssignment>, Placement> {
        for max_health in list_health_classes(context) {
            let is_eligible = |_, worker: &Worker| worker.health <= max_health;
            if let Some(assignments) = self.assign_blocks(context, is_eligible, |_, worker| worker.get_free_memory()) {
                return Ok(assignments);
            }
            if self.assign_blocks(context, is_eligible, |_, worker| worker.get_reclaimable_memory(context)).is_some() {
                return Err(Placement::WaitingForMemory);
            }
        }
        Err(Placement::Unavailable)
    }

    /// Prefers workers without failures, then those with fewer shards, then faster ones.
    fn assign_blocks(
        &self,
        context: &SchedulerContext,
        is_eligible: impl Fn(WorkerId, &Worker) -> bool,
        get_memory: impl Fn(WorkerId, &Worker) -> u64,
    ) -> Option<Vec<ShardAssignment>> {
        let count_other_shards = |id, worker: &Worker| worker.shards.len() - usize::from(self.find_shard(id).is_some());
        let mut workers: Vec<_> = context.pool.list_available_workers().collect();
        workers
            .retain(|&(id, worker)| is_eligible(id, worker) && count_other_shards(id, worker) < MAX_SHARDS_PER_WORKER);
        workers.sort_by(|&(a, first), &(b, second)| {
            let by_speed = self.estimate_speed(b, second).total_cmp(&self.estimate_speed(a, first));
            count_other_shards(a, first).cmp(&count_other_shards(b, second)).then(by_speed)
        });
        let create_candidate = |(id, worker)| Candidate {
            worker: id,
            speed: self.estimate_speed(id, worker),
            memory: get_memory(id, worker),
        };
        let candidates: Vec<_> = workers.into_iter().map(create_candidate).collect();
        let mut without_failures = candidates.clone();
        without_failures.retain(|Candidate { worker, .. }| {
            !self.retries.failed_workers.contains(worker) && Some(*worker) != self.trial.avoided_worker
        });
        self.partitioner.assign_blocks(&without_failures).or_else(|| self.partitioner.assign_blocks(&candidates))
    }

    pub(super) fn evaluate_rebalance(&mut self, context: &SchedulerContext) {
        if self.seen_pool_version != context.pool.version {
            self.seen_pool_version = context.pool.version;
            let assignments = self.simulate_reassignment(context);
            let get_health = |assignment: &ShardAssignment| context.pool.workers[&assignment.worker].health;
            let current_health = self.shards.iter().map(|shard| get_health(&shard.assignment)).max();
            self.is_rebalance_pending |= assignments.len() > self.shards.len()
                || assignments.iter().map(get_health).max().is_some_and(|health| Some(health) < current_health);
        }
        if self.superstep == 1 {
            // The first superstep loads the shards, so it measures the cost of reassignment rather than speed.
            self.measurement_window =
                self.measurement_window.max((context.now - self.epoch_start_time) * MEASUREMENT_TO_LOAD_RATIO);
        } else if context.now < self.measurement_end_time {
            return;
        } else if self.needs_rebalance(context) {
            self.is_rebalance_pending = true;
            self.measurement_window *= 2;
        }
        self.measurement_end_time = context.now + self.measurement_window;
        self.shards.iter_mut().for_each(|shard| shard.busy_nanoseconds = 0);
    }

    /// Updates `speeds` from the shards' busy times, and returns whether reassignment would beat `REBALANCE_THRESHOLD`.
    fn needs_rebalance(&mut self, context: &SchedulerContext) -> bool {
        let get_worker = |id| &context.pool.workers[&id];
        let compute_thread_speed = |shard: &Shard| {
            let threads = get_worker(shard.assignment.worker).threads as f64;
            self.partitioner.sum_cost(&shard.assignment.blocks) / shard.busy_nanoseconds.max(1) as f64 / threads
        };
        let mean = self.shards.iter().map(compute_thread_speed).sum::<f64>() / self.shards.len() as f64;
        self.speeds =
            self.shards.iter().map(|shard| (shard.assignment.worker, compute_thread_speed(shard) / mean)).collect();

        let predict_duration = |assignment: &ShardAssignment| {
            self.partitioner.sum_cost(&assignment.blocks)
                / self.estimate_speed(assignment.worker, get_worker(assignment.worker))
        };
        let current_duration = self.shards.iter().map(|shard| predict_duration(&shard.assignment)).fold(0.0, f64::max);
        self.simulate_reassignment(context)
            .iter()
            .map(predict_duration)
            .reduce(f64::max)
            .is_some_and(|best| best < REBALANCE_THRESHOLD * current_duration)
    }

    fn simulate_reassignment(&self, context: &SchedulerContext) -> Vec<ShardAssignment> {
        list_health_classes(context)
            .into_iter()
            .find_map(|max_health| self.simulate_assignment(context, |_, worker| worker.health <= max_health))
            .unwrap_or_default()
    }

    /// Returns the assignment that would result if the current shards released their memory.
    pub(super) fn simulate_assignment(
        &self,
        context: &SchedulerContext,
        is_eligible: impl Fn(WorkerId, &Worker) -> bool,
    ) -> Option<Vec<ShardAssignment>> {
        let get_own_memory =
            |id| self.find_shard(id).map_or(0, |shard| self.partitioner.compute_shard_memory(&shard.assignment.blocks));
        self.assign_blocks(context, is_eligible, |id, worker| {
            worker.get_reclaimable_memory(context) + get_own_memory(id)
        })
    }

    fn estimate_speed(&self, id: WorkerId, worker: &Worker) -> f64 {
        worker.threads as f64 * self.speeds.get(&id).unwrap_or(&1.0)
    }
}

/// The classes of the available workers, healthiest first.
fn list_health_classes(context: &SchedulerContext) -> BTreeSet<Health> {
    context.pool.list_available_workers().map(|(_, worker)| worker.health).collect()
}
