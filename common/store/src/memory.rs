//! Stores blobs in memory up to a budget, and spills the rest to a `FileStore`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, RwLock};

use bytes::Bytes;
use spotsne_core::{BlobId, BlobRange, Error, JobId};

use crate::{BlobWriter, FileStore, OwnedStore, Store};

#[derive(Clone)]
pub struct MemoryStore(Arc<Inner>);

struct Inner {
    blobs: RwLock<HashMap<(JobId, BlobId), Bytes>>,
    free_bytes: Arc<AtomicU64>,
    overflow: FileStore,
}

impl MemoryStore {
    pub fn new(budget: u64, overflow: FileStore) -> Self {
        Self(Arc::new(Inner { blobs: RwLock::default(), free_bytes: Arc::new(AtomicU64::new(budget)), overflow }))
    }

    fn get_memory_blob(&self, job: JobId, blob: BlobId) -> Option<Bytes> {
        self.0.blobs.read().unwrap().get(&(job, blob)).cloned()
    }

    fn read_range(&self, job: JobId, range: &BlobRange) -> Result<Bytes, Error> {
        let span = range.span();
        match self.get_memory_blob(job, range.blob) {
            Some(blob) if span.end <= blob.len() as u64 => Ok(blob.slice(span.start as usize..span.end as usize)),
            Some(bytes) => Err(Error::corrupt(
                range.blob,
                format!("blob {} has {} bytes; expected at least {}", range.blob, bytes.len(), span.end),
            )),
            None => Ok(self.0.overflow.read_ranges(job, &[*range])?.remove(0)),
        }
    }
}

impl Store for MemoryStore {
    fn create_blob(&self, job: JobId, blob: BlobId) -> Result<Box<dyn BlobWriter>, Error> {
        let buffer = BudgetedBuffer { bytes: Vec::new(), free_bytes: self.0.free_bytes.clone() };
        Ok(Box::new(MemoryWriter { store: self.clone(), job, blob, sink: Sink::Memory(buffer) }))
    }

    fn read_ranges(&self, job: JobId, ranges: &[BlobRange]) -> Result<Vec<Bytes>, Error> {
        ranges.iter().map(|range| self.read_range(job, range)).collect()
    }

    fn get_blob_size(&self, job: JobId, blob: BlobId) -> Result<u64, Error> {
        self.get_memory_blob(job, blob)
            .map_or_else(|| self.0.overflow.get_blob_size(job, blob), |bytes| Ok(bytes.len() as u64))
    }
}

impl OwnedStore for MemoryStore {
    fn add_job(&self, job: JobId) -> Result<(), Error> {
        self.0.overflow.add_job(job)
    }

    fn delete_blobs(&self, job: JobId, should_delete: &dyn Fn(BlobId) -> bool) -> Result<(), Error> {
        // The blobs are deallocated after the lock is released.
        let _deleted: Vec<_> =
            self.0.blobs.write().unwrap().extract_if(|key, _| key.0 == job && should_delete(key.1)).collect();
        self.0.overflow.delete_blobs(job, should_delete)
    }

    fn remove_job(&self, job: JobId) -> Result<(), Error> {
        self.0.blobs.write().unwrap().retain(|key, _| key.0 != job);
        self.0.overflow.remove_job(job)
    }
}

/// Bytes that count against the memory budget until the last reference is dropped.
struct BudgetedBuffer {
    bytes: Vec<u8>,
    free_bytes: Arc<AtomicU64>,
}

impl BudgetedBuffer {
    fn try_append(&mut self, bytes: &[u8]) -> bool {
        let reserve = |free_bytes: u64| free_bytes.checked_sub(bytes.len() as u64);
        let fits = self.free_bytes.try_update(Ordering::Relaxed, Ordering::Relaxed, reserve).is_ok();
        if fits {
            self.bytes.extend_from_slice(bytes);
        }
        fits
    }
}

impl AsRef<[u8]> for BudgetedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for BudgetedBuffer {
    fn drop(&mut self) {
        self.free_bytes.fetch_add(self.bytes.len() as u64, Ordering::Relaxed);
    }
}

struct MemoryWriter {
    store: MemoryStore,
    job: JobId,
    blob: BlobId,
    sink: Sink,
}

enum Sink {
    Memory(BudgetedBuffer),
    Overflow(Box<dyn BlobWriter>),
}

impl BlobWriter for MemoryWriter {
    fn append_bytes(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let buffer = match &mut self.sink {
            Sink::Memory(buffer) => buffer,
            Sink::Overflow(writer) => return writer.append_bytes(bytes),
        };
        if !buffer.try_append(bytes) {
            let mut writer = self.store.0.overflow.create_blob(self.job, self.blob)?;
            writer.append_bytes(&buffer.bytes)?;
            writer.append_bytes(bytes)?;
            self.sink = Sink::Overflow(writer);
        }
        Ok(())
    }

    fn commit_blob(self: Box<Self>) -> Result<(), Error> {
        match self.sink {
            Sink::Memory(mut buffer) => {
                buffer.bytes.shrink_to_fit();
                self.store.0.blobs.write().unwrap().insert((self.job, self.blob), Bytes::from_owner(buffer));
                Ok(())
            }
            Sink::Overflow(writer) => writer.commit_blob(),
        }
    }
}
