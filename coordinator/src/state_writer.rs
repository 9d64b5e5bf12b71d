//! Applies journal writes and blob deletions in FIFO order on a dedicated thread.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use spotsne_core::{Error, JobId};
use spotsne_store::{OwnedStore, create_write_error};
use tokio::sync::oneshot;
use tracing::warn;

use crate::journal;
use crate::scheduler::StorageOperation;
use crate::state_directory::StateDirectory;

pub enum StorageRequest {
    /// Creates the orphan marker and the store directory of a job before its upload.
    Reserve(JobId, ReplySender),
    /// Applies an operation and replies with its result.
    ApplyAndReply(JobId, StorageOperation, ReplySender),
    Apply(JobId, StorageOperation),
    /// Replies when all earlier operations are durable.
    Flush(ReplySender),
    /// Flushes the journals and unlocks the state directory.
    Close(ReplySender),
}

pub type ReplySender = oneshot::Sender<Result<(), Error>>;

pub struct StateWriter {
    state: Option<StateDirectory>,
    store: Arc<dyn OwnedStore>,
    /// Jobs whose journal has records that have not been synced.
    unsynced_jobs: HashSet<JobId>,
    /// Jobs whose last journal write failed. Appends and deletions are skipped until a rewrite succeeds.
    stale_jobs: HashSet<JobId>,
}

impl StateWriter {
    pub fn new(state: Option<StateDirectory>, store: Arc<dyn OwnedStore>) -> Self {
        Self { state, store, unsynced_jobs: HashSet::new(), stale_jobs: HashSet::new() }
    }

    pub fn process_requests(mut self, requests: Receiver<StorageRequest>, report_error: impl Fn(JobId, Error)) {
        for request in requests {
            match request {
                StorageRequest::Reserve(job, reply) => _ = reply.send(self.reserve_job(job)),
                StorageRequest::ApplyAndReply(job, operation, reply) => {
                    _ = reply.send(self.apply_operation(job, operation))
                }
                StorageRequest::Apply(job, operation) => {
                    self.apply_operation(job, operation).unwrap_or_else(|error| report_error(job, error))
                }
                StorageRequest::Flush(reply) => _ = reply.send(self.flush_journals()),
                StorageRequest::Close(reply) => {
                    let result = self.flush_journals();
                    drop(self);
                    _ = reply.send(result);
                    return;
                }
            }
        }
    }

    fn flush_journals(&mut self) -> Result<(), Error> {
        self.unsynced_jobs.clone().into_iter().try_for_each(|job| self.sync_journal(job))
    }

    fn reserve_job(&self, job: JobId) -> Result<(), Error> {
        if let Some(marker) = self.state.as_ref().map(|state| state.get_orphan_marker_path(job)) {
            File::create(&marker).map_err(|error| create_write_error(&marker, error))?;
        }
        self.store.add_job(job)
    }

    fn apply_operation(&mut self, job: JobId, operation: StorageOperation) -> Result<(), Error> {
        match operation {
            StorageOperation::Append(_) | StorageOperation::Delete(_) if self.stale_jobs.contains(&job) => {}
            StorageOperation::Append(record) => {
                self.access_journal(job, |path| journal::append_record(path, &record))?;
                self.unsynced_jobs.insert(job);
            }
            StorageOperation::Rewrite(records) => {
                self.access_journal(job, |path| journal::rewrite_journal(path, &records))?;
                self.stale_jobs.remove(&job);
                self.unsynced_jobs.remove(&job);
                self.delete_orphan_marker(job);
            }
            StorageOperation::Delete(filter) => {
                self.sync_journal(job)?;
                if let Err(error) = self.store.delete_blobs(job, &|blob| filter.matches_blob(blob)) {
                    warn!(%job, %error, "cannot delete blobs; they remain until the job is removed");
                }
            }
            StorageOperation::Remove => self.remove_job(job),
        }
        Ok(())
    }

    fn sync_journal(&mut self, job: JobId) -> Result<(), Error> {
        if self.unsynced_jobs.remove(&job) { self.access_journal(job, journal::sync_journal) } else { Ok(()) }
    }

    fn access_journal(&mut self, job: JobId, action: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), Error> {
        let Some(path) = self.state.as_ref().map(|state| state.get_journal_path(job)) else { return Ok(()) };
        action(&path).map_err(|error| {
            self.stale_jobs.insert(job);
            create_write_error(&path, error)
        })
    }

    /// Allocates no disk space, so that it succeeds on a full disk.
    fn remove_job(&mut self, job: JobId) {
        self.unsynced_jobs.remove(&job);
        self.stale_jobs.remove(&job);
        if let Some(state) = &self.state {
            // After a failed upload the marker already exists and the journal does not.
            _ = fs::rename(state.get_journal_path(job), state.get_orphan_marker_path(job));
        }
        match self.store.remove_job(job) {
            Ok(()) => self.delete_orphan_marker(job),
            Err(error) => warn!(%job, %error, "cannot delete blobs; retrying at the next start"),
        }
    }

    fn delete_orphan_marker(&self, job: JobId) {
        if let Some(state) = &self.state {
            // A leftover marker is deleted at the next start.
            _ = fs::remove_file(state.get_orphan_marker_path(job));
        }
    }
}
