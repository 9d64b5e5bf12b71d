//! Drives the scheduler: feeds it events and the time, and executes its effects.
//!
//! There is no event loop: the thread that has an event locks and runs the scheduler. In a single process, a superstep
//! therefore passes from a compute thread through the coordinator and back without a context switch.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::{Duration, Instant, SystemTime};

use spotsne_core::{Error, JobId};
use spotsne_proto::{
    Command, PROTOCOL, Record, RegisterRequest, Submission, Submitted, WorkerMessage, record, worker_message,
};
use spotsne_store::{OwnedStore, create_write_error};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use crate::data_roots::DataRoots;
use crate::scheduler::{BspCall, Effect, Event, Scheduler, Settings, StorageOperation, WorkerId};
use crate::state_directory::StateDirectory;
use crate::state_writer::{ReplySender, StateWriter, StorageRequest};

const TICK_INTERVAL: Duration = Duration::from_millis(250);

/// A reference-counted handle to a running coordinator.
#[derive(Clone)]
pub struct Coordinator(Arc<Inner>);

struct Inner {
    locked: Mutex<LockedState>,
    start_time: Instant,
    settings: Settings,
    store: Arc<dyn OwnedStore>,
    data_roots: DataRoots,
    state_writer: mpsc::Sender<StorageRequest>,
    /// Notified when a job stops, so that `Watch` streams respond before their next poll.
    job_stopped: watch::Sender<()>,
    /// Held from the lookup of a request id until its job is in the scheduler.
    submit_lock: tokio::sync::Mutex<()>,
    next_worker_id: AtomicU64,
}

struct LockedState {
    scheduler: Scheduler,
    /// The command callback of each worker. It must not block or re-enter the coordinator.
    command_senders: HashMap<WorkerId, Box<dyn Fn(Command) + Send>>,
}

impl Coordinator {
    /// Restores every job in `state`. Must be called inside a tokio runtime.
    pub fn start_scheduler(
        settings: Settings,
        state: Option<StateDirectory>,
        store: Arc<dyn OwnedStore>,
        data_roots: DataRoots,
    ) -> Result<Self, Error> {
        let load_jobs =
            |state: &StateDirectory| state.load_jobs().map_err(|error| create_write_error(state.path(), error));
        let (jobs, orphans) = state.as_ref().map(load_jobs).transpose()?.unwrap_or_default();
        let (state_writer, requests) = mpsc::channel();
        let scheduler = Scheduler::new(settings.clone(), get_unix_time().as_micros() as u64);
        let coordinator = Self(Arc::new(Inner {
            locked: Mutex::new(LockedState { scheduler, command_senders: HashMap::new() }),
            start_time: Instant::now(),
            settings,
            store: store.clone(),
            data_roots,
            state_writer,
            job_stopped: watch::Sender::new(()),
            submit_lock: tokio::sync::Mutex::new(()),
            next_worker_id: AtomicU64::new(1),
        }));

        let weak = Arc::downgrade(&coordinator.0);
        tokio::spawn(send_ticks(weak.clone()));
        std::thread::Builder::new().name("state-writer".into()).spawn(move || {
            StateWriter::new(state, store).process_requests(requests, |job, error| {
                if let Some(inner) = weak.upgrade() {
                    Self(inner).handle_event(Event::JournalFailed(job, error));
                }
            });
        })?;
        orphans.into_iter().for_each(|job| coordinator.abandon_job(job));
        for job in jobs {
            coordinator.handle_event(match job.records {
                Ok(records) => Event::Submitted(job.id, job.submitted, Some(records)),
                Err(error) => Event::JournalUnreadable(job.id, job.submitted, error),
            });
        }
        Ok(coordinator)
    }

    /// Calls `read` with the scheduler locked. It blocks all event handling, so it must be fast.
    pub fn inspect_scheduler<T>(&self, read: impl FnOnce(&Scheduler) -> T) -> T {
        read(&self.0.locked.lock().unwrap().scheduler)
    }

    /// Sets the time for which a stalled or very slow worker may delay a job.
    pub fn set_worker_timeout(&self, timeout: Duration) {
        self.0.locked.lock().unwrap().scheduler.set_worker_timeout(timeout);
    }

    /// Durably records that a client has saved the outputs of `job`. Has no effect unless the job has succeeded.
    pub async fn mark_fetched(&self, job: JobId) -> Result<(), Error> {
        self.handle_event(Event::MarkFetched(job));
        self.flush_journals().await
    }

    pub fn allocate_worker_id(&self) -> WorkerId {
        WorkerId(self.0.next_worker_id.fetch_add(1, Ordering::Relaxed))
    }

    /// Registers a worker. `send` must not block or re-enter the coordinator.
    pub fn add_worker(&self, worker: WorkerId, registration: RegisterRequest, send: impl Fn(Command) + Send + 'static) {
        self.0.locked.lock().unwrap().command_senders.insert(worker, Box::new(send));
        self.handle_event(Event::WorkerRegistered(worker, registration));
    }

    pub fn handle_worker_message(&self, worker: WorkerId, message: WorkerMessage) {
        match message.kind {
            Some(worker_message::Kind::TaskStatus(status)) => self.handle_event(Event::TaskStatus(worker, status)),
            Some(worker_message::Kind::Draining(_)) => self.handle_event(Event::WorkerDraining(worker)),
            Some(worker_message::Kind::Register(_)) | None => {}
        }
    }

    pub fn remove_worker(&self, worker: WorkerId) {
        self.handle_event(Event::WorkerDisconnected(worker));
        let _sender = self.0.locked.lock().unwrap().command_senders.remove(&worker);
    }

    /// Stops dispatching, waits up to `grace_period` for BSP stages to checkpoint, syncs all journals and unlocks the
    /// state directory.
    pub async fn stop_scheduler(&self, grace_period: Duration) -> Result<(), Error> {
        self.handle_event(Event::Stop);
        let deadline = Instant::now() + grace_period;
        while !self.inspect_scheduler(Scheduler::has_no_shards) && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.send_storage_request(StorageRequest::Close).await
    }

    pub(crate) fn handle_event(&self, event: Event) {
        let mut bsp_calls = self.run_scheduler(event);
        while let Some(call) = bsp_calls.pop() {
            // An expensive BSP call must not block an async runtime thread.
            if let Ok(runtime) = Handle::try_current()
                && !call.is_cheap()
            {
                let coordinator = self.clone();
                runtime.spawn_blocking(move || coordinator.handle_event(Event::BspCallFinished(call.run_call())));
            } else {
                bsp_calls.extend(self.run_scheduler(Event::BspCallFinished(call.run_call())));
            }
        }
    }

    /// Executes effects under the lock, which preserves their order. Returns the BSP calls for the caller to run.
    fn run_scheduler(&self, event: Event) -> Vec<BspCall> {
        let mut bsp_calls = Vec::new();
        let LockedState { scheduler, command_senders } = &mut *self.0.locked.lock().unwrap();
        for effect in scheduler.handle_event(self.0.start_time.elapsed(), event) {
            match effect {
                Effect::Send(worker, command) => command_senders[&worker](command),
                Effect::RunBspCall(call) => bsp_calls.push(call),
                Effect::Storage(job, operation) => _ = self.0.state_writer.send(StorageRequest::Apply(job, operation)),
                Effect::JobStopped(_) => self.0.job_stopped.send_replace(()),
            }
        }
        bsp_calls
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn store(&self) -> &Arc<dyn OwnedStore> {
        &self.0.store
    }

    pub(crate) fn data_roots(&self) -> &DataRoots {
        &self.0.data_roots
    }

    pub(crate) fn subscribe_to_stopped_jobs(&self) -> watch::Receiver<()> {
        self.0.job_stopped.subscribe()
    }

    /// Prepares the store for the blobs of `job`. The caller must then call `create_job` or `abandon_job`.
    pub(crate) async fn reserve_job(&self, job: JobId) -> Result<(), Error> {
        self.send_storage_request(|reply| StorageRequest::Reserve(job, reply)).await
    }

    pub(crate) fn abandon_job(&self, job: JobId) {
        _ = self.0.state_writer.send(StorageRequest::Apply(job, StorageOperation::Remove));
    }

    /// Persists and starts a job. If `owner` has a job with `submission.request_id`, returns that job's id instead.
    pub(crate) async fn create_job(&self, job: JobId, owner: String, submission: Submission) -> Result<JobId, Error> {
        let _guard = self.0.submit_lock.lock().await;
        if let Some(existing_job) =
            self.inspect_scheduler(|scheduler| scheduler.find_job(&owner, &submission.request_id))
        {
            return Ok(existing_job);
        }
        let unix_milliseconds = get_unix_time().as_millis() as u64;
        let submitted = Submitted { submission: Some(submission), unix_milliseconds, protocol: PROTOCOL, owner };
        let record = Record { kind: Some(record::Kind::Submitted(submitted.clone())), ..Record::default() };
        self.send_storage_request(|reply| {
            StorageRequest::ApplyAndReply(job, StorageOperation::Rewrite(vec![record]), reply)
        })
        .await?;
        self.handle_event(Event::Submitted(job, submitted, None));
        Ok(job)
    }

    /// Returns when all queued journal records are durable.
    pub(crate) async fn flush_journals(&self) -> Result<(), Error> {
        self.send_storage_request(StorageRequest::Flush).await
    }

    async fn send_storage_request(&self, request: impl FnOnce(ReplySender) -> StorageRequest) -> Result<(), Error> {
        let (reply, response) = oneshot::channel();
        _ = self.0.state_writer.send(request(reply));
        response.await.map_err(|_| Error::preempted())?
    }
}

async fn send_ticks(coordinator: Weak<Inner>) {
    while let Some(inner) = coordinator.upgrade() {
        Coordinator(inner).handle_event(Event::Tick(spotsne_runtime::resources::get_peak_memory()));
        tokio::time::sleep(TICK_INTERVAL).await;
    }
}

fn get_unix_time() -> Duration {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}
