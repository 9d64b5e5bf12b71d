//! A task's only access to inputs and blobs.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use bytes::{Buf, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use spotsne_core::codec::{decode, encode};
use spotsne_core::{BlobId, BlobRange, CallbackSource, Error, InputInfo, JobId, Result, Source};
use spotsne_store::{BlobWriter, Store};

use crate::plan_context::find_input;

/// What the tasks of one job share on one worker.
pub struct JobResources {
    id: JobId,
    inputs: Vec<InputInfo>,
    store: Arc<dyn Store>,
    cache: Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>,
}

impl JobResources {
    pub fn new(id: JobId, inputs: Vec<InputInfo>, store: Arc<dyn Store>) -> Self {
        Self { id, inputs, store, cache: Mutex::default() }
    }
}

/// Passed to each task and to each request of a BSP shard. Clones are cheap and refer to the same task.
///
/// If a read or write through this context fails, the task fails with that error, whatever it returns. So any error of
/// a file reader may be passed to [`Error::bad_input`].
#[derive(Clone)]
pub struct TaskContext(Arc<TaskState>);

struct TaskState {
    job: Arc<JobResources>,
    is_cancelled: Arc<AtomicBool>,
    blob: BlobId,
    output: Mutex<BlobOutput>,
    storage_error: Mutex<Option<Error>>,
}

#[derive(Default)]
struct BlobOutput {
    writer: Option<Box<dyn BlobWriter>>,
    length: u64,
}

impl TaskContext {
    /// `blob` is the blob that the task writes.
    pub fn new(job: Arc<JobResources>, is_cancelled: Arc<AtomicBool>, blob: BlobId) -> Self {
        Self(Arc::new(TaskState { job, is_cancelled, blob, output: Mutex::default(), storage_error: Mutex::default() }))
    }

    pub fn inputs(&self) -> &[InputInfo] {
        &self.0.job.inputs
    }

    /// Returns the job's value of type `T` on this worker, and calls `load` only if there is none yet.
    pub fn get_or_load<T: Any + Send + Sync>(&self, load: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let cached = self.0.job.cache.lock().unwrap().get(&TypeId::of::<T>()).cloned();
        if let Some(value) = cached {
            return Ok(value.downcast().expect("the cache is keyed by type"));
        }
        let value = Arc::new(load()?);
        self.0.job.cache.lock().unwrap().insert(TypeId::of::<T>(), value.clone());
        Ok(value)
    }

    /// Fails once the task is cancelled. Reads and writes call this; long loops should, at least once a second.
    pub fn check_cancelled(&self) -> Result<()> {
        if self.0.is_cancelled.load(Ordering::Relaxed) { Err(Error::preempted()) } else { Ok(()) }
    }

    pub fn open_input(&self, index: usize) -> Result<Arc<dyn Source>> {
        let job = self.0.job.clone();
        let input = find_input(self.inputs(), index)?;
        let source = if input.location.is_empty() {
            let blob = BlobId::for_input(index as u32);
            let read = move |range| Ok(job.store.read_ranges(job.id, &[blob.range(range)])?.remove(0));
            Box::new(CallbackSource::new(&input.name, input.size, read))
        } else {
            self.access_storage(|| job.store.open_in_place(job.id, index, input))?
        };
        Ok(Arc::new(MonitoredSource { source, context: self.clone() }))
    }

    /// The bytes may have any alignment.
    pub fn read_range(&self, range: BlobRange) -> Result<Bytes> {
        Ok(self.read_ranges(&[range])?.remove(0))
    }

    /// Reads many ranges in one round trip.
    pub fn read_ranges(&self, ranges: &[BlobRange]) -> Result<Vec<Bytes>> {
        self.access_storage(|| self.0.job.store.read_ranges(self.0.job.id, ranges))
    }

    /// Reads what [`Self::append_value`] wrote.
    pub fn read_value<T: DeserializeOwned>(&self, range: BlobRange) -> Result<T> {
        decode(&self.read_range(range)?)
    }

    /// Reads one value from each range, in one round trip.
    pub fn read_values<T: DeserializeOwned>(&self, ranges: &[BlobRange]) -> Result<Vec<T>> {
        self.read_ranges(ranges)?.into_iter().map(|bytes| decode(&bytes)).collect()
    }

    /// Reads what [`Self::append_array`] wrote.
    pub fn read_array<T: Pod>(&self, range: BlobRange) -> Result<Vec<T>> {
        Ok(bytemuck::pod_collect_to_vec(&self.read_range(range)?))
    }

    /// Appends to this task's blob, and returns the range written. The blob is published when the task succeeds.
    pub fn append_bytes(&self, bytes: &[u8]) -> Result<BlobRange> {
        let BlobOutput { writer, length } = &mut *self.0.output.lock().unwrap();
        self.access_storage(|| {
            let writer = match writer {
                Some(writer) => writer,
                None => writer.insert(self.0.job.store.create_blob(self.0.job.id, self.0.blob)?),
            };
            writer.append_bytes(bytes)
        })?;
        let start = *length;
        *length += bytes.len() as u64;
        Ok(self.0.blob.range(start..*length))
    }

    /// Appends a value, serialised with [`spotsne_core::codec`].
    pub fn append_value(&self, value: &impl Serialize) -> Result<BlobRange> {
        self.append_bytes(&encode(value))
    }

    /// Appends the little-endian memory of an array.
    pub fn append_array<T: Pod>(&self, values: &[T]) -> Result<BlobRange> {
        self.append_bytes(bytemuck::cast_slice(values))
    }

    /// Writes this task's whole blob as an offset table and partitions, for a shuffle. See [`Self::read_partition`].
    pub fn write_partitions(&self, partitions: &[impl AsRef<[u8]>]) -> Result<()> {
        let mut offsets = vec![8 * (partitions.len() as u64 + 1)];
        for partition in partitions {
            offsets.push(offsets[offsets.len() - 1] + partition.as_ref().len() as u64);
        }
        assert_eq!(self.append_array(&offsets)?.start, 0, "the offset table must start the blob");
        partitions.iter().try_for_each(|partition| self.append_bytes(partition.as_ref()).map(drop))
    }

    /// Reads the partition `index` of each of many blobs, in two round trips.
    pub fn read_partition(&self, blobs: impl IntoIterator<Item = BlobId>, index: usize) -> Result<Vec<Bytes>> {
        let entries = 8 * index as u64..8 * (index as u64 + 2);
        let mut ranges: Vec<_> = blobs.into_iter().map(|blob| blob.range(entries.clone())).collect();
        let offset_pairs = self.read_ranges(&ranges)?;
        for (range, mut offsets) in ranges.iter_mut().zip(offset_pairs) {
            *range = range.blob.range(offsets.get_u64_le()..offsets.get_u64_le());
        }
        self.read_ranges(&ranges)
    }

    /// For the worker: runs the task, and publishes its blob if it succeeds.
    pub fn run_and_commit<T>(&self, task: impl FnOnce() -> Result<T>) -> Result<(T, Option<BlobRange>)> {
        self.check_cancelled()?;
        let result = Error::catch_panic(task);
        if let Some(error) = self.0.storage_error.lock().unwrap().take() {
            return Err(error);
        }
        let output = result?;
        let BlobOutput { writer, length } = std::mem::take(&mut *self.0.output.lock().unwrap());
        let Some(writer) = writer else { return Ok((output, None)) };
        self.check_cancelled()?;
        writer.commit_blob()?;
        Ok((output, Some(self.0.blob.range(0..length))))
    }

    /// Records the first storage error, which a format library might otherwise turn into text or ignore.
    fn access_storage<T>(&self, access: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_cancelled().and_then(|()| access()).inspect_err(|error| {
            self.0.storage_error.lock().unwrap().get_or_insert_with(|| error.clone());
        })
    }
}

/// Appends to the task's blob.
impl Write for &TaskContext {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append_bytes(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Passes every read through [`TaskContext::access_storage`].
struct MonitoredSource {
    source: Box<dyn Source>,
    context: TaskContext,
}

impl MonitoredSource {
    fn monitor_read<T>(&self, read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.context.access_storage(|| match read() {
            // A read past the end means invalid data, which the format's reader reports.
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error.into()),
            result => Ok(result),
        })?
    }
}

impl Source for MonitoredSource {
    fn name(&self) -> &str {
        self.source.name()
    }

    fn len(&self) -> u64 {
        self.source.len()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.monitor_read(|| self.source.read_at(offset, buffer))
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        self.monitor_read(|| self.source.read_range(range))
    }
}
