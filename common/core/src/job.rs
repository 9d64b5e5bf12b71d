//! What a job reads, needs, saves and produces.

use bytes::Bytes;

use crate::BlobRange;

/// An input as the coordinator and the workers see it: `spotsne.v1.Input`.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct InputInfo {
    /// Used in messages. Its extension selects the format.
    #[prost(string, tag = "1")]
    pub name: String,
    /// In bytes.
    #[prost(uint64, tag = "2")]
    pub size: u64,
    /// An absolute path or `s3://` URL to read in place. Empty if the input is uploaded.
    #[prost(string, tag = "3")]
    pub location: String,
    /// Changes whenever the file at `location` does.
    #[prost(string, tag = "4")]
    pub version: String,
}

/// The resources that a job needs, in bytes: `spotsne.v1.Estimate`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub struct Estimate {
    /// Memory that is divided among the workers.
    #[prost(uint64, tag = "1")]
    pub shared_memory: u64,
    /// Memory that each worker needs in addition to its part of `shared_memory`.
    #[prost(uint64, tag = "2")]
    pub worker_memory: u64,
    /// Memory of the largest task. Tasks never run while `shared_memory` is allocated.
    #[prost(uint64, tag = "3")]
    pub task_memory: u64,
    /// The peak size of the job's blobs.
    #[prost(uint64, tag = "4")]
    pub disk: u64,
}

impl Estimate {
    /// The memory that each of `worker_count` equal workers needs.
    pub fn compute_memory_per_worker(&self, worker_count: usize) -> u64 {
        self.task_memory.max(self.shared_memory.div_ceil(worker_count as u64) + self.worker_memory)
    }
}

/// An output file: `header`, followed by `ranges` in order.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Output {
    /// A file name without a directory.
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub header: Bytes,
    #[prost(message, repeated, tag = "3")]
    pub ranges: Vec<BlobRange>,
}

impl Output {
    pub fn new(name: impl Into<String>, ranges: impl IntoIterator<Item = BlobRange>) -> Self {
        Self { name: name.into(), header: Bytes::new(), ranges: ranges.into_iter().collect() }
    }

    pub fn with_header(self, header: impl Into<Bytes>) -> Self {
        Self { header: header.into(), ..self }
    }
}

/// Everything that a BSP stage needs to resume.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Checkpoint {
    /// The state of the program on the coordinator.
    #[prost(bytes = "bytes", tag = "1")]
    pub state: Bytes,
    /// The state of the shards.
    #[prost(message, repeated, tag = "2")]
    pub blobs: Vec<BlobRange>,
}
