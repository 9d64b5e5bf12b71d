//! Detects a slow worker in a stage with one shard. With no sibling to compare it with, the shard moves to another
//! worker for one measurement window: after the first window, and again whenever it slows down.

use std::time::Duration;

use super::BspStage;
use crate::scheduler::health::{Health, SLOWDOWN_THRESHOLD};
use crate::scheduler::pool::Worker;
use crate::scheduler::{SchedulerContext, WorkerId};

#[derive(Default)]
pub struct Trial {
    /// The time and the superstep at which the current window began.
    pub window_start: (Duration, u64),
    /// The lowest mean superstep duration of any window since the last trial began.
    best_duration: Option<Duration>,
    /// The previous worker during a trial, and the slower of the two after it.
    pub avoided_worker: Option<WorkerId>,
    is_running: bool,
}

impl BspStage {
    pub(super) fn advance_trial(&mut self, context: &SchedulerContext) {
        let (elapsed, superstep_count) =
            (context.now - self.trial.window_start.0, self.superstep - self.trial.window_start.1);
        if elapsed < context.get_max_delay() || self.is_rebalance_pending || context.is_local() {
            return;
        }
        self.trial.window_start = (context.now, self.superstep);
        let (id, duration) = (self.shards[0].assignment.worker, elapsed.div_f64(superstep_count as f64));
        let best_duration = self.trial.best_duration;
        self.trial.best_duration = best_duration.map(|best| best.min(duration));

        if std::mem::take(&mut self.trial.is_running) {
            self.is_rebalance_pending = best_duration.is_some_and(|best| duration > best * SLOWDOWN_THRESHOLD / 2);
        } else if best_duration.is_none_or(|best| duration > best * SLOWDOWN_THRESHOLD) {
            let threads = context.pool.workers[&id].threads;
            let is_alternative =
                |_, worker: &Worker| worker.health == Health::Healthy && worker.is_idle() && worker.threads >= threads;
            if self.simulate_assignment(context, is_alternative).is_some() {
                (self.trial.is_running, self.trial.best_duration) = (true, Some(duration));
                self.is_rebalance_pending = true;
            }
        }
        if self.is_rebalance_pending {
            self.trial.avoided_worker = Some(id);
        }
    }
}
