//! The `Blobs` service, which relays the store to workers without direct access, with bounded buffering.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use spotsne_core::{BlobId, BlobRange, Error, JobId, Source};
use spotsne_proto::blobs_server::Blobs;
use spotsne_proto::connection::FRAME_BYTES;
use spotsne_proto::{
    CHUNK_BYTES, Chunk, ReadInputRequest, ReadRangesRequest, SizeRequest, SizeResponse, WriteRequest, WriteResponse,
};
use tonic::{Request, Response, Status, Streaming};

use super::jobs::inspect_job;
use super::run_blocking;
use crate::Coordinator;
use crate::scheduler::{Event, Job};

const READ_AHEAD_CHUNKS: usize = 2;
const MAX_RANGES_PER_CHUNK: usize = 256;

type ChunkStream = BoxStream<'static, Result<Chunk, Status>>;

pub struct BlobService(pub Coordinator);

/// Streams the concatenation of `ranges`. Large ranges are split into chunks, and small ones are batched.
pub fn stream_ranges(coordinator: &Coordinator, job: JobId, ranges: Vec<BlobRange>) -> ChunkStream {
    let mut slices = ranges.into_iter().flat_map(|range| range.chunks(CHUNK_BYTES)).peekable();
    let groups = std::iter::from_fn(move || {
        let mut group = vec![slices.next()?];
        let mut free_bytes = CHUNK_BYTES as u64 - group[0].length;
        while let Some(slice) = slices.next_if(|slice| slice.length <= free_bytes && group.len() < MAX_RANGES_PER_CHUNK)
        {
            free_bytes -= slice.length;
            group.push(slice);
        }
        Some(group)
    });
    let store = coordinator.store().clone();
    let read = move |group: Vec<BlobRange>| {
        let store = store.clone();
        run_blocking(move || {
            let mut parts = store.read_ranges(job, &group)?;
            Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
        })
    };
    stream::iter(groups).map(read).buffered(READ_AHEAD_CHUNKS).map_ok(split_into_frames).try_flatten().boxed()
}

/// Splits `bytes` into frame-sized messages, since both peers buffer at least twice the size of a message.
pub fn split_into_frames(bytes: Bytes) -> ChunkStream {
    let frames = bytes.chunks(FRAME_BYTES as usize).map(|frame| Ok(Chunk { data: bytes.slice_ref(frame) }));
    stream::iter(frames.collect::<Vec<_>>()).boxed()
}

impl BlobService {
    fn parse_active_job(&self, id: &str) -> Result<JobId, Status> {
        let id = id.parse()?;
        if inspect_job(&self.0, id, Job::is_active)? { Ok(id) } else { Err(Error::preempted().into()) }
    }
}

#[tonic::async_trait]
impl Blobs for BlobService {
    type ReadRangesStream = ChunkStream;
    type ReadInputStream = ChunkStream;

    async fn read_ranges(&self, request: Request<ReadRangesRequest>) -> Result<Response<ChunkStream>, Status> {
        let ReadRangesRequest { job, ranges } = request.into_inner();
        let job = self.parse_active_job(&job)?;
        let bytes = ranges
            .iter()
            .try_fold(0, |sum: u64, range| sum.checked_add(range.start.checked_add(range.length)? - range.start));
        let bytes =
            bytes.ok_or_else(|| Status::invalid_argument("the end or total length of `ranges` overflows u64"))?;
        self.0.handle_event(Event::BytesRelayed(job, bytes));
        Ok(Response::new(stream_ranges(&self.0, job, ranges)))
    }

    async fn get_blob_size(&self, request: Request<SizeRequest>) -> Result<Response<SizeResponse>, Status> {
        let SizeRequest { job, blob } = request.into_inner();
        let (job, store) = (self.parse_active_job(&job)?, self.0.store().clone());
        Ok(Response::new(SizeResponse {
            size: run_blocking(move || store.get_blob_size(job, blob.unwrap_or_default())).await?,
        }))
    }

    async fn write_blob(&self, request: Request<Streaming<WriteRequest>>) -> Result<Response<WriteResponse>, Status> {
        let mut stream = request.into_inner();
        let create_truncation_error = || Status::aborted("the stream ended before a WriteRequest with `last` set");
        let mut message = stream.message().await?.ok_or_else(create_truncation_error)?;
        let (job, blob, store) =
            (self.parse_active_job(&message.job)?, message.blob.unwrap_or_default(), self.0.store().clone());
        let mut writer = run_blocking(move || store.create_blob(job, blob)).await?;
        let mut bytes = 0;
        while !message.last {
            bytes += message.data.len() as u64;
            writer = run_blocking(move || writer.append_bytes(&message.data).map(|()| writer)).await?;
            message = stream.message().await?.ok_or_else(create_truncation_error)?;
        }
        self.0.handle_event(Event::BytesRelayed(job, bytes + message.data.len() as u64));
        run_blocking(move || writer.append_bytes(&message.data).and_then(|()| writer.commit_blob())).await?;
        Ok(Response::new(WriteResponse {}))
    }

    async fn read_input(&self, request: Request<ReadInputRequest>) -> Result<Response<ChunkStream>, Status> {
        let ReadInputRequest { job, input, start, length } = request.into_inner();
        let job = self.parse_active_job(&job)?;
        let input = inspect_job(&self.0, job, |job| job.spec().inputs.get(input as usize).cloned())?
            .filter(|input| !input.location.is_empty() && start.saturating_add(length) <= input.size)
            .ok_or_else(|| {
                Status::invalid_argument(
                    "`input` must be read in place, and `start` + `length` must not exceed its size",
                )
            })?;
        let source: Arc<dyn Source> = run_blocking(move || spotsne_store::open_in_place(&input)).await?.into();
        self.0.handle_event(Event::BytesRelayed(job, length));
        let read = move |slice: BlobRange| {
            let source = source.clone();
            run_blocking(move || Ok(Chunk { data: source.read_range(slice.span())? }))
        };
        let slices = BlobId::default().range(start..start + length).chunks(CHUNK_BYTES);
        Ok(Response::new(stream::iter(slices).map(read).buffered(READ_AHEAD_CHUNKS).boxed()))
    }
}
