//! Speculative execution: runs an overdue task on another worker too, and keeps the first result.

use std::collections::BTreeSet;
use std::time::Duration;

use spotsne_proto::CancelTask;
use spotsne_proto::command::Kind;
use tracing::warn;

use super::placement::has_reserve_slot;
use super::{Attempt, RunningTask, TaskSet};
use crate::log_messages::TASK_OVERDUE;
use crate::scheduler::health::{Cancellation, SLOWDOWN_THRESHOLD};
use crate::scheduler::pool::Placement;
use crate::scheduler::progress::JobProgress;
use crate::scheduler::{SchedulerContext, WorkerId};

/// Each further attempt waits this many times longer than the last, so a healthy long task gets few.
const ATTEMPT_BACKOFF_FACTOR: u32 = 4;
/// After this many worker timeouts, a speculative attempt may share a worker with original attempts.
const MAX_TIMEOUTS_BEFORE_SHARING: u32 = 20;

impl TaskSet {
    /// Pending tasks go first, so no task is overdue while there are any.
    pub fn detect_overdue_tasks(&mut self, context: &SchedulerContext) {
        let is_overdue = |task| self.pending.is_empty() && self.is_overdue(task, context);
        self.overdue = self.running.iter().filter(|(_, task)| is_overdue(task)).map(|(index, _)| *index).collect();
    }

    fn is_overdue(&self, task: &RunningTask, context: &SchedulerContext) -> bool {
        let (age, max_delay) = (context.now - task.last_start_time, context.get_max_delay());
        let mean_duration = self.get_mean_duration();
        if let ([attempt], Some(mean_duration)) = (&task.attempts[..], mean_duration)
            && age > mean_duration * SLOWDOWN_THRESHOLD
        {
            // Earlier delays count too, or a slow worker could delay each of many stages by almost `max_delay`.
            return age - mean_duration + context.pool.workers[&attempt.worker].delay >= max_delay;
        }
        let backoff = ATTEMPT_BACKOFF_FACTOR.saturating_pow(task.attempts.len() as u32 - 1);
        age >= (mean_duration.unwrap_or_default() + max_delay).saturating_mul(backoff)
    }

    fn get_mean_duration(&self) -> Option<Duration> {
        self.total_duration.checked_div(self.success_count)
    }

    /// Selects an overdue task and a worker for it. A task may use all threads of its worker, so a worker that runs an
    /// original attempt of this stage is not used: the speculative attempt would slow it down.
    pub(super) fn choose_speculative_attempt(
        &self,
        progress: &JobProgress,
        context: &SchedulerContext,
    ) -> Result<(usize, WorkerId), Placement> {
        let may_share = context.now >= self.last_start_time + context.worker_timeout * MAX_TIMEOUTS_BEFORE_SHARING;
        let busy_workers: BTreeSet<_> = self.running.values().map(|task| task.attempts[0].worker).collect();
        let idle_workers: BTreeSet<_> = (context.pool.list_available_workers())
            .filter(|(id, worker)| (may_share || !busy_workers.contains(id)) && has_reserve_slot(worker, progress))
            .map(|(id, _)| id)
            .collect();
        if idle_workers.is_empty() {
            return Err(Placement::Unavailable);
        }
        for &index in &self.overdue {
            let task = &self.running[&index];
            let current_workers: Vec<_> = task.attempts.iter().map(|attempt| attempt.worker).collect();
            let eligible = self.list_eligible_workers(index, &current_workers, &task.used_workers, context);
            let candidates = eligible.into_iter().filter(|(id, _)| idle_workers.contains(id));
            match self.choose_least_loaded_worker(index, candidates, progress, context) {
                Err(Placement::Unavailable) => {}
                choice => return choice.map(|id| (index, id)),
            }
        }
        Err(Placement::Unavailable)
    }

    pub(super) fn log_speculative_attempt(
        &self,
        index: usize,
        id: WorkerId,
        progress: &JobProgress,
        context: &SchedulerContext,
    ) {
        let (original, workers) = (self.running[&index].attempts[0], &context.pool.workers);
        warn!(
            job = %progress.job,
            stage = progress.stage_name,
            task = index,
            worker = %workers[&original.worker].name,
            seconds = (context.now - original.start_time).as_secs_f64(),
            other_worker = %workers[&id].name,
            "{TASK_OVERDUE}"
        );
    }

    /// Cancels the attempts that lost to that of `winner`, and updates the delay of each worker.
    pub(super) fn evaluate_attempts(
        &mut self,
        attempts: &[Attempt],
        winner: WorkerId,
        busy_time: Duration,
        progress: &JobProgress,
        context: &mut SchedulerContext,
    ) {
        let (now, max_delay, is_local) = (context.now, context.get_max_delay(), context.is_local());
        let winner_index =
            attempts.iter().position(|attempt| attempt.worker == winner).expect("the winner had a lease");
        let duration = now - attempts[winner_index].start_time;
        let delay = &mut context.pool.get_worker(winner).delay;
        match self.get_mean_duration() {
            _ if attempts.len() > 1 || is_local => *delay = Duration::ZERO,
            Some(mean) if duration > mean * SLOWDOWN_THRESHOLD => *delay = max_delay.min(*delay + duration - mean),
            Some(_) => *delay = delay.saturating_sub(duration),
            None => {}
        }
        self.success_count += 1;
        self.total_duration += duration;

        for (index, loser) in attempts.iter().enumerate().filter(|(index, _)| *index != winner_index) {
            // Only an attempt that started before the winner's is evidence against its worker.
            let cancellation = if index < winner_index {
                context.pool.get_worker(loser.worker).delay = max_delay;
                Cancellation { deadline: now, reference_duration: Some(busy_time) }
            } else {
                Cancellation { deadline: now + max_delay, reference_duration: None }
            };
            if let Some(lease) = context.pool.get_worker(loser.worker).leases.get_mut(&loser.lease) {
                lease.cancellation = Some(cancellation);
            }
            context.send_command(loser.worker, progress.job, Kind::CancelTask(CancelTask { lease: loser.lease }));
            context.update_health(loser.worker);
        }
    }
}
