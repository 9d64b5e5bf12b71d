//! Moves the shards of stalled and very slow workers.
//!
//! Shards are compared by their response time at the coordinator, which includes a slow network or a suspended process.

use std::time::Duration;

use tracing::warn;

use super::{BspStage, Shard};
use crate::log_messages::SHARD_OVERDUE;
use crate::scheduler::SchedulerContext;
use crate::scheduler::health::{Cancellation, Health, SLOWDOWN_THRESHOLD};
use crate::scheduler::pool::{Lease, Worker};
use crate::scheduler::progress::JobProgress;

impl BspStage {
    pub fn get_superstep_start_time(&self) -> Option<Duration> {
        self.shards.iter().any(|shard| shard.lease.is_some()).then_some(self.superstep_start_time)
    }

    /// Ends the epoch if the superstep is overdue, and the blocks fit without the workers that have not responded.
    pub fn move_overdue_shards(&mut self, progress: &JobProgress, context: &mut SchedulerContext) {
        let (waiting, responded): (Vec<_>, Vec<_>) = self.shards.iter().partition(|shard| shard.lease.is_some());
        let reference_duration = responded.iter().map(|shard| shard.response_time).max();
        // If many shards are late, or were late before a move, the superstep is probably long rather than stalled.
        let backoff = (waiting.len() as u32).saturating_mul(2_u32.saturating_pow(self.move_count));
        let timeout = context.get_max_delay().saturating_mul(backoff)
            + reference_duration.unwrap_or(self.max_superstep_duration) * SLOWDOWN_THRESHOLD;
        let age = context.now - self.superstep_start_time;
        let is_alternative = |id, worker: &Worker| {
            worker.health < Health::Stalled && waiting.iter().all(|shard| shard.assignment.worker != id)
        };
        if waiting.is_empty() || age < timeout || self.simulate_assignment(context, is_alternative).is_none() {
            return;
        }
        for Shard { assignment, lease, .. } in waiting {
            let worker = context.pool.get_worker(assignment.worker);
            warn!(job = %progress.job, worker = %worker.name, seconds = age.as_secs_f64(), "{SHARD_OVERDUE}");
            // The shard stays in the worker's memory until its superstep returns.
            let cancelled_lease = Lease {
                job: progress.job,
                memory: self.partitioner.compute_shard_memory(&assignment.blocks),
                start_time: self.superstep_start_time,
                cancellation: Some(Cancellation { deadline: context.now, reference_duration }),
            };
            worker.leases.insert(lease.expect("a waiting shard has a lease"), cancelled_lease);
            context.update_health(assignment.worker);
        }
        self.move_count += 1;
        self.end_epoch(progress, context);
    }

    /// Called when all shards have responded.
    pub(super) fn detect_slow_shards(&mut self, context: &mut SchedulerContext) {
        self.max_superstep_duration = self.max_superstep_duration.max(context.now - self.superstep_start_time);
        if self.shards.len() == 1 && self.partitioner.max_useful_shards == 1 {
            return self.advance_trial(context);
        }
        let compute_work_per_thread = |shard: &Shard| {
            let worker = &context.pool.workers[&shard.assignment.worker];
            let sharing_count = worker.shards.len() + usize::from(!worker.leases.is_empty());
            self.partitioner.sum_cost(&shard.assignment.blocks) * sharing_count as f64 / worker.threads as f64
        };
        let works: Vec<_> = self.shards.iter().map(compute_work_per_thread).collect();
        let times = self.shards.iter().map(|shard| shard.response_time.as_secs_f64());
        let median_time_per_work = compute_lower_median(times.clone().zip(&works).map(|(time, work)| time / work));
        let median_time = compute_lower_median(times);

        // A CUSUM test. Each term is capped, so that one late superstep cannot reach the limit.
        let limit = context.get_max_delay() / 2;
        for (shard, work) in self.shards.iter_mut().zip(works) {
            let max_time = Duration::from_secs_f64(median_time.max(median_time_per_work * work)) * SLOWDOWN_THRESHOLD;
            shard.delay = (shard.delay + shard.response_time).saturating_sub(max_time).min(shard.delay + limit / 2);
            if shard.delay >= limit {
                shard.delay = Duration::ZERO;
                context.quarantine_worker(shard.assignment.worker);
            }
        }
    }
}

fn compute_lower_median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    let index = (values.len() - 1) / 2;
    *values.select_nth_unstable_by(index, f64::total_cmp).1
}
