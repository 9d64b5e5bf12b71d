//! Selects the worker for a task.

use super::TaskSet;
use crate::scheduler::pool::{Placement, Worker};
use crate::scheduler::progress::JobProgress;
use crate::scheduler::{SchedulerContext, WorkerId};

impl TaskSet {
    /// Selects the worker for the pending task `index`.
    pub(super) fn choose_worker(
        &self,
        index: usize,
        progress: &JobProgress,
        context: &SchedulerContext,
    ) -> Result<WorkerId, Placement> {
        let failed_workers = self.retries.get(&index).map_or(&[][..], |retries| &retries.failed_workers);
        let eligible = self.list_eligible_workers(index, &[], failed_workers, context);
        let total_threads = eligible.iter().map(|(_, worker)| worker.threads).sum();
        let is_blocked = context.now >= self.last_start_time + context.get_max_delay();
        let with_free_slot = eligible.into_iter().filter(|(_, worker)| {
            worker.leases.len() < self.get_slot_limit(worker, total_threads)
                || is_blocked && has_reserve_slot(worker, progress)
        });
        self.choose_least_loaded_worker(index, with_free_slot, progress, context)
    }

    /// Lists the healthiest workers that have the memory for task `index`. It omits `excluded` always, and `avoided`
    /// if there is an equally healthy alternative.
    pub(super) fn list_eligible_workers<'a>(
        &self,
        index: usize,
        excluded: &[WorkerId],
        avoided: &[WorkerId],
        context: &'a SchedulerContext,
    ) -> Vec<(WorkerId, &'a Worker)> {
        let mut workers: Vec<_> = context.pool.list_available_workers().collect();
        workers
            .retain(|(id, worker)| worker.get_memory_for_tasks() >= self.tasks[index].memory && !excluded.contains(id));
        let get_rank = |(id, worker): &(WorkerId, &Worker)| (worker.health, avoided.contains(id));
        let best_rank = workers.iter().map(get_rank).min();
        workers.retain(|worker| Some(get_rank(worker)) == best_rank);
        workers
    }

    pub(super) fn choose_least_loaded_worker<'a>(
        &self,
        index: usize,
        workers: impl Iterator<Item = (WorkerId, &'a Worker)> + Clone,
        progress: &JobProgress,
        context: &SchedulerContext,
    ) -> Result<WorkerId, Placement> {
        let memory = self.tasks[index].memory;
        let get_load = |worker: &Worker| (worker.leases.len() + worker.shards.len() + 1) as f64 / worker.threads as f64;
        // Equal time per worker gives few tasks to a slow one, even in stages too small to compare workers.
        let get_tie_breaker = |(id, worker): &(WorkerId, &Worker)| {
            (worker.delay >= context.get_max_delay(), progress.time_by_worker.get(id).copied())
        };
        let best = workers.clone().filter(|(_, worker)| worker.get_free_memory() >= memory).min_by(|a, b| {
            get_load(a.1).total_cmp(&get_load(b.1)).then_with(|| get_tie_breaker(a).cmp(&get_tie_breaker(b)))
        });
        let fits_soon = || workers.clone().any(|(_, worker)| worker.get_reclaimable_memory(context) >= memory);
        match best {
            Some((id, _)) => Ok(id),
            None if self.running.len() == self.overdue.len() && fits_soon() => Err(Placement::WaitingForMemory),
            None => Err(Placement::Unavailable),
        }
    }

    /// The maximum number of leases, of all jobs, that `worker` may hold after it is assigned a task of this stage.
    fn get_slot_limit(&self, worker: &Worker, total_threads: usize) -> usize {
        if self.running.is_empty() {
            // A job with no running task gets extra slots, so that a short job never waits for the tasks of a long one.
            count_prefetch_slots(worker) + 2
        } else if self.pending.len() > total_threads {
            // Prefetched tasks hide the round-trip latency. The last tasks are not prefetched, to balance the load.
            count_prefetch_slots(worker)
        } else {
            worker.threads
        }
    }
}

fn count_prefetch_slots(worker: &Worker) -> usize {
    worker.threads + worker.threads.div_ceil(4)
}

/// Whether a job whose running tasks may be stalled can use `worker`, even if other jobs fill its prefetch slots. This
/// takes one of the two extra slots, and leaves the other to short jobs.
pub(super) fn has_reserve_slot(worker: &Worker, progress: &JobProgress) -> bool {
    let own_lease_count = worker.leases.values().filter(|lease| lease.job == progress.job).count();
    own_lease_count < worker.threads && worker.leases.len() <= count_prefetch_slots(worker)
}
