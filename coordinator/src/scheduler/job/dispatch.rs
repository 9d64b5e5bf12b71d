//! Admits a job, starts the work of its current stage, and detects work that is overdue.

use std::time::Duration;

use tracing::info;

use super::{Job, State};
use crate::scheduler::SchedulerContext;
use crate::scheduler::active_stage::ActiveStage;
use crate::scheduler::capacity::describe_memory_shortfall;
use crate::scheduler::pool::Placement;
use crate::scheduler::task_set::TaskSet;

impl Job {
    /// Starts a BSP epoch if one is due, and updates `waiting_for`.
    pub(crate) fn prepare_stage(&mut self, context: &mut SchedulerContext) -> Placement {
        let State::Active(_, active_stage) = &mut self.state else { return Placement::Unavailable };
        if context.is_stopping {
            return Placement::Unavailable;
        }
        let mut placement = Placement::Unavailable;
        let (mut shortfall, mut has_capacity) = (None, true);
        if !self.is_admitted {
            shortfall = describe_memory_shortfall(&self.progress.effects.estimate.unwrap_or_default(), &context.pool);
            self.is_admitted = shortfall.is_none();
            self.progress.counted_until = context.now;
        }
        if self.is_admitted {
            has_capacity = match &mut **active_stage {
                ActiveStage::Tasks(task_set) => {
                    let memory = task_set.get_next_task_memory().unwrap_or(0);
                    let mut workers = context.pool.list_available_workers();
                    task_set.running_count() > 0
                        || workers.any(|(_, worker)| worker.get_reclaimable_memory(context) >= memory)
                }
                ActiveStage::Bsp(bsp_stage) => {
                    placement = bsp_stage.start_epoch(&mut self.progress, context);
                    placement != Placement::Unavailable
                }
            };
        }
        if !has_capacity {
            shortfall = describe_memory_shortfall(&active_stage.estimate_memory(false), &context.pool);
        }
        if shortfall.is_some() {
            placement = Placement::ExceedsPool;
        }
        let contention = if has_capacity { "" } else { "other jobs to free their workers" };
        let waiting_for = shortfall.unwrap_or_else(|| contention.to_owned());
        if waiting_for != self.waiting_for && !waiting_for.is_empty() {
            info!(job = %self.progress.job, %waiting_for, "job is waiting");
        }
        (self.waiting_for, self.is_queued) = (waiting_for, false);
        placement
    }

    fn get_task_set(&self) -> Option<&TaskSet> {
        let State::Active(_, active_stage) = &self.state else { return None };
        if let ActiveStage::Tasks(task_set) = &**active_stage { Some(task_set) } else { None }
    }

    pub(crate) fn has_task_ready(&self, context: &SchedulerContext) -> bool {
        self.is_admitted
            && !context.is_stopping
            && self.get_task_set().is_some_and(|task_set| task_set.has_task_ready(context))
    }

    /// The job with the lowest value gets the next free slot: fewest running tasks first, then least busy time.
    pub(crate) fn get_priority(&self) -> (usize, u64) {
        (self.get_task_set().map_or(0, TaskSet::running_count), self.busy_nanoseconds)
    }

    pub(crate) fn start_task(&mut self, context: &mut SchedulerContext) -> Placement {
        let State::Active(_, active_stage) = &mut self.state else { return Placement::Unavailable };
        let ActiveStage::Tasks(task_set) = &mut **active_stage else { return Placement::Unavailable };
        task_set.start_task(&mut self.progress, context)
    }

    pub(crate) fn detect_overdue_work(&mut self, context: &mut SchedulerContext) {
        let State::Active(_, active_stage) = &mut self.state else { return };
        let start_time = match &mut **active_stage {
            ActiveStage::Tasks(task_set) => {
                task_set.detect_overdue_tasks(context);
                task_set.get_oldest_start_time()
            }
            ActiveStage::Bsp(bsp_stage) => {
                bsp_stage.move_overdue_shards(&self.progress, context);
                bsp_stage.get_superstep_start_time()
            }
        };
        self.task_age = start_time.map_or(Duration::ZERO, |start_time| context.now - start_time);
    }
}
