//! A `Store` that is backed by the coordinator's `Blobs` service.

use std::ops::Range;

use bytes::Bytes;
use spotsne_core::{BlobId, BlobRange, CallbackSource, Error, InputInfo, JobId, Source};
use spotsne_proto::blobs_client::BlobsClient;
use spotsne_proto::connection::Connection;
use spotsne_proto::{CHUNK_BYTES, Chunk, ReadInputRequest, ReadRangesRequest, SizeRequest, WriteRequest};
use spotsne_store::{BlobWriter, Store};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tonic::codegen::tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Response, Status, Streaming};

/// Keeps a `ReadRangesRequest` well below the gRPC message size limit.
const MAX_RANGES_PER_REQUEST: usize = 16_384;

#[derive(Clone)]
pub struct RemoteStore {
    client: BlobsClient<Connection>,
    runtime: Handle,
}

impl RemoteStore {
    /// `runtime` must be driven by a thread that does not call the store, since those calls block.
    pub fn new(connection: Connection, runtime: Handle) -> Self {
        Self { client: BlobsClient::new(connection), runtime }
    }

    /// Collects the `length` bytes that `call` streams. A tokio task avoids waking this thread for each chunk.
    fn download_bytes<Call>(&self, length: u64, call: Call) -> Result<Bytes, Error>
    where
        Call: Future<Output = Result<Response<Streaming<Chunk>>, Status>> + Send + 'static,
    {
        let mut bytes = Vec::with_capacity(length as usize);
        wait_for_call(
            &self.runtime,
            self.runtime.spawn(async move {
                let mut chunks = call.await?.into_inner();
                while let Some(chunk) = chunks.message().await? {
                    bytes.extend_from_slice(&chunk.data);
                }
                if bytes.len() as u64 == length {
                    Ok(bytes.into())
                } else {
                    Err(Status::unavailable(format!("the download returned {} bytes; expected {length}", bytes.len())))
                }
            }),
        )
    }
}

fn wait_for_call<T>(runtime: &Handle, call: JoinHandle<Result<T, Status>>) -> Result<T, Error> {
    runtime.block_on(call).map_err(|_| Error::preempted())?.map_err(|status| match status.code() {
        // A revoked token is this worker's fault and not the input's, so another worker must retry the task.
        Code::Unauthenticated | Code::PermissionDenied => Error::storage(Error::from(status)),
        _ => status.into(),
    })
}

impl Store for RemoteStore {
    fn create_blob(&self, job: JobId, blob: BlobId) -> Result<Box<dyn BlobWriter>, Error> {
        let (chunks, stream) = mpsc::channel(2);
        let mut client = self.client.clone();
        let call = self.runtime.spawn(async move { client.write_blob(ReceiverStream::new(stream)).await.map(drop) });
        Ok(Box::new(RemoteWriter {
            runtime: self.runtime.clone(),
            job,
            blob,
            buffer: Vec::new(),
            chunks,
            call: Some(call),
        }))
    }

    fn read_ranges(&self, job: JobId, ranges: &[BlobRange]) -> Result<Vec<Bytes>, Error> {
        let mut parts = Vec::with_capacity(ranges.len());
        for ranges in ranges.chunks(MAX_RANGES_PER_REQUEST) {
            let (mut client, request) =
                (self.client.clone(), ReadRangesRequest { job: job.to_string(), ranges: ranges.to_vec() });
            let length = ranges.iter().map(|range| range.length).sum();
            let mut bytes = self.download_bytes(length, async move { client.read_ranges(request).await })?;
            parts.extend(ranges.iter().map(|range| bytes.split_to(range.length as usize)));
        }
        Ok(parts)
    }

    fn get_blob_size(&self, job: JobId, blob: BlobId) -> Result<u64, Error> {
        let (mut client, request) = (self.client.clone(), SizeRequest { job: job.to_string(), blob: Some(blob) });
        Ok(wait_for_call(&self.runtime, self.runtime.spawn(async move { client.get_blob_size(request).await }))?
            .into_inner()
            .size)
    }

    fn open_in_place(&self, job: JobId, index: usize, input: &InputInfo) -> Result<Box<dyn Source>, Error> {
        let store = self.clone();
        let read = move |range: Range<u64>| {
            let (mut client, length) = (store.client.clone(), range.end - range.start);
            let request = ReadInputRequest { job: job.to_string(), input: index as u32, start: range.start, length };
            store.download_bytes(length, async move { client.read_input(request).await })
        };
        Ok(Box::new(CallbackSource::new(&input.name, input.size, read)))
    }
}

struct RemoteWriter {
    runtime: Handle,
    job: JobId,
    blob: BlobId,
    buffer: Vec<u8>,
    chunks: mpsc::Sender<WriteRequest>,
    call: Option<JoinHandle<Result<(), Status>>>,
}

impl RemoteWriter {
    fn send_chunk(&mut self, last: bool) -> Result<(), Error> {
        let data = std::mem::take(&mut self.buffer).into();
        let request = WriteRequest { job: self.job.to_string(), blob: Some(self.blob), data, last };
        if self.chunks.blocking_send(request).is_ok() && !last {
            return Ok(());
        }
        // The call has ended, and its status gives the cause.
        wait_for_call(&self.runtime, self.call.take().ok_or_else(Error::preempted)?)
    }
}

impl BlobWriter for RemoteWriter {
    fn append_bytes(&mut self, bytes: &[u8]) -> Result<(), Error> {
        for chunk in bytes.chunks(CHUNK_BYTES) {
            if self.buffer.len() + chunk.len() > CHUNK_BYTES {
                self.send_chunk(false)?;
            }
            self.buffer.extend_from_slice(chunk);
        }
        Ok(())
    }

    fn commit_blob(mut self: Box<Self>) -> Result<(), Error> {
        self.send_chunk(true)
    }
}
