//! Classifies workers as healthy, slow or stalled, so that a straggler delays jobs once and not in every stage.

use std::time::Duration;

use spotsne_proto::TaskStatus;
use tracing::{info, warn};

use super::pool::Worker;
use super::{SchedulerContext, WorkerId};
use crate::log_messages::{WORKER_RECOVERED, WORKER_SLOW, WORKER_STALLED};

/// A worker is slow if it takes this many times as long as another worker for equal work.
pub const SLOWDOWN_THRESHOLD: u32 = 3;
/// The duration of a slow worker's first quarantine, as a multiple of the worker timeout.
const QUARANTINE_TO_TIMEOUT_RATIO: u32 = 4;
/// Each consecutive quarantine is twice as long as the last, up to this multiple of the first.
const MAX_QUARANTINE_GROWTH: u32 = 64;

/// Work goes only to the healthiest class of workers that has the memory for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    #[default]
    Healthy,
    /// In quarantine, after it was measured to be `SLOWDOWN_THRESHOLD` times slower than another worker.
    Slow,
    /// It has not answered a cancelled lease by that lease's deadline.
    Stalled,
}

/// The terms on which a worker must answer a lease whose result is no longer needed.
#[derive(Clone, Copy)]
pub struct Cancellation {
    pub deadline: Duration,
    /// The time that another worker took for the same work, if known.
    pub reference_duration: Option<Duration>,
}

#[derive(Default)]
pub struct Quarantine {
    end_time: Duration,
    duration: Duration,
}

impl Worker {
    fn compute_health(&self, now: Duration) -> Health {
        if self.leases.values().any(|lease| lease.is_stalled(now)) {
            Health::Stalled
        } else if now < self.quarantine.end_time {
            Health::Slow
        } else {
            Health::Healthy
        }
    }
}

impl SchedulerContext {
    /// The delay after which work is overdue. One worker can be overdue with a task that has no siblings, with tasks
    /// that have, and with a shard, and the three delays together must not exceed the worker timeout.
    pub(super) fn get_max_delay(&self) -> Duration {
        self.worker_timeout / 3
    }

    /// Whether the workers share one machine, so that none is faster than another.
    pub(super) fn is_local(&self) -> bool {
        self.settings.fixed_pool.is_some()
    }

    /// Releases the lease in `status`. Returns whether the worker is still in the pool.
    pub(super) fn release_lease(&mut self, id: WorkerId, status: &TaskStatus) -> bool {
        let Some(worker) = self.pool.workers.get_mut(&id) else { return false };
        worker.peak_memory = worker.peak_memory.max(status.peak_memory);
        if let Some(cancellation) = worker.leases.remove(&status.lease).and_then(|lease| lease.cancellation) {
            // The busy time excludes the time in the worker's queue, where a task may have waited behind a long one.
            let busy_time = Duration::from_nanos(status.busy_nanoseconds);
            if cancellation.reference_duration.is_some_and(|reference| busy_time > reference * SLOWDOWN_THRESHOLD) {
                self.quarantine_worker(id);
            }
            self.update_health(id);
        }
        true
    }

    pub(super) fn quarantine_worker(&mut self, id: WorkerId) {
        let min_duration = self.worker_timeout * QUARANTINE_TO_TIMEOUT_RATIO;
        let Quarantine { end_time, duration } = &mut self.pool.get_worker(id).quarantine;
        if self.now >= *end_time {
            let is_consecutive = self.now < *end_time + *duration;
            *duration =
                if is_consecutive { (*duration * 2).min(min_duration * MAX_QUARANTINE_GROWTH) } else { min_duration };
            *end_time = self.now + *duration;
        }
        self.update_health(id);
    }

    pub(super) fn update_health(&mut self, id: WorkerId) {
        let worker = self.pool.get_worker(id);
        let health = worker.compute_health(self.now);
        if std::mem::replace(&mut worker.health, health) == health {
            return;
        }
        match health {
            Health::Healthy => info!(worker = %worker.name, "{WORKER_RECOVERED}"),
            Health::Slow => {
                warn!(worker = %worker.name, seconds = (worker.quarantine.end_time - self.now).as_secs(), "{WORKER_SLOW}")
            }
            Health::Stalled => warn!(worker = %worker.name, "{WORKER_STALLED}"),
        }
        self.pool.version += 1;
    }
}
