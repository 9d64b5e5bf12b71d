//! The compute threads.
//!
//! Each job with work on this worker has its own rayon pool. In a shared pool, every superstep of a small job would
//! queue behind a whole task of a large one; with separate pools the operating system divides the cores between them.

use std::sync::{Arc, Mutex};

use rayon::{ThreadPool, ThreadPoolBuilder};
use spotsne_core::{Error, Result};

use crate::allocator::raise_trim_threshold;

const STACK_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct ThreadPools {
    thread_count: usize,
    /// Built at start-up, and shared by several jobs if no more threads can be spawned.
    initial: Arc<ThreadPool>,
    idle: Arc<Mutex<Option<Arc<ThreadPool>>>>,
}

impl ThreadPools {
    pub fn new(thread_count: usize) -> Result<Self> {
        raise_trim_threshold();
        let initial = build_pool(thread_count)?;
        Ok(Self { thread_count, idle: Arc::new(Mutex::new(Some(initial.clone()))), initial })
    }

    pub(crate) fn acquire_pool(&self) -> JobPool {
        let idle = self.idle.lock().unwrap().take();
        let threads = idle.or_else(|| build_pool(self.thread_count).ok()).unwrap_or_else(|| self.initial.clone());
        JobPool { threads, owner: self.clone() }
    }
}

fn build_pool(thread_count: usize) -> Result<Arc<ThreadPool>> {
    let builder = ThreadPoolBuilder::new().num_threads(thread_count).stack_size(STACK_BYTES);
    let pool = builder.thread_name(|index| format!("compute-{index}")).build();
    pool.map(Arc::new).map_err(|error| Error::bad_input(format!("cannot start {thread_count} threads: {error}")))
}

/// A pool that one job has acquired.
pub(crate) struct JobPool {
    threads: Arc<ThreadPool>,
    owner: ThreadPools,
}

impl JobPool {
    /// Keeps the pool acquired until `work` returns.
    pub fn spawn(self: Arc<Self>, work: impl FnOnce() + Send + 'static) {
        self.threads.clone().spawn_fifo(move || {
            work();
            drop(self);
        });
    }
}

impl Drop for JobPool {
    fn drop(&mut self) {
        // Only the initial pool is reused, so that a burst of jobs leaves no threads behind.
        if Arc::ptr_eq(&self.threads, &self.owner.initial) {
            *self.owner.idle.lock().unwrap() = Some(self.threads.clone());
        }
    }
}
