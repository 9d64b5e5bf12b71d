//! Scheduling on real processes: stalled and slow workers, the queue's limits, and the soak test.
#![cfg(target_os = "linux")]

mod queue;
mod soak;
mod stragglers;
mod worker_errors;
