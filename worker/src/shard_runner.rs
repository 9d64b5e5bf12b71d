//! Owns a BSP shard for one epoch, and delivers its requests.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use spotsne_proto::{Superstep, task_status};
use spotsne_runtime::bsp::EncodedShard;
use spotsne_runtime::{JobRegistry, TaskContext};

use crate::pools::JobPool;
use crate::responder::TaskResponder;

pub(crate) struct ShardRunner {
    pub epoch: u64,
    pub is_cancelled: Arc<AtomicBool>,
    registry: JobRegistry,
    pool: Arc<JobPool>,
    mailbox: Arc<Mutex<Mailbox>>,
}

#[derive(Default)]
struct Mailbox {
    /// `None` before the first request, and while a thread is processing requests.
    shard: Option<EncodedShard>,
    /// At most one request is pending, since the coordinator waits for each response.
    pending_request: Option<(Superstep, TaskContext, TaskResponder)>,
    is_processing: bool,
}

impl ShardRunner {
    pub fn new(epoch: u64, registry: JobRegistry, pool: Arc<JobPool>) -> Self {
        Self { epoch, is_cancelled: Arc::default(), registry, pool, mailbox: Arc::default() }
    }

    pub fn post_request(&self, superstep: Superstep, context: TaskContext, responder: TaskResponder) {
        let mut mailbox = self.mailbox.lock().unwrap();
        mailbox.pending_request = Some((superstep, context, responder));
        if !std::mem::replace(&mut mailbox.is_processing, true) {
            let (mailbox, registry) = (self.mailbox.clone(), self.registry.clone());
            self.pool.clone().spawn(move || process_requests(&mailbox, &registry));
        }
    }
}

/// In a single process the next request arrives before `send_status` returns, so this loop runs the whole epoch on one
/// thread.
fn process_requests(mailbox: &Mutex<Mailbox>, registry: &JobRegistry) {
    let mut shard = mailbox.lock().unwrap().shard.take();
    loop {
        let mut mailbox = mailbox.lock().unwrap();
        let Some((superstep, context, responder)) = mailbox.pending_request.take() else {
            (mailbox.shard, mailbox.is_processing) = (shard, false);
            return;
        };
        drop(mailbox);
        let (start_time, is_first) = (Instant::now(), shard.is_none());
        let result = context.run_and_commit(|| {
            let handle_request = match &mut shard {
                Some(shard) => shard,
                None => {
                    registry.release_memory();
                    shard.insert(registry.tasks().create_shard(&superstep.shard_name)?)
                }
            };
            handle_request(&superstep.request, &context).map(task_status::Kind::ShardResponse)
        });
        responder.send_status(result, start_time, is_first);
    }
}

impl Drop for ShardRunner {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}
