//! Identifiers and byte ranges of the immutable blobs that a job keeps in the store.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A blob of one job. An id always stands for the same bytes, whichever worker wrote them.
#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message, Serialize, Deserialize)]
pub struct BlobId {
    /// Stages count from 1. Stage 0 holds the uploaded inputs.
    #[prost(uint32, tag = "1")]
    pub stage: u32,
    /// The task or BSP shard that wrote the blob.
    #[prost(uint32, tag = "2")]
    pub index: u32,
    /// The epoch of a BSP stage, or 0 for a task.
    #[prost(uint64, tag = "3")]
    pub epoch: u64,
    /// The superstep of a BSP stage, or 0 for a task.
    #[prost(uint64, tag = "4")]
    pub superstep: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message, Serialize, Deserialize)]
pub struct BlobRange {
    #[prost(message, required, tag = "1")]
    pub blob: BlobId,
    #[prost(uint64, tag = "2")]
    pub start: u64,
    #[prost(uint64, tag = "3")]
    pub length: u64,
}

impl BlobId {
    /// The blob that task `index` of `stage` writes.
    pub fn for_task(stage: u32, index: u32) -> Self {
        Self { stage, index, epoch: 0, superstep: 0 }
    }

    /// The blob that holds an uploaded input.
    pub fn for_input(index: u32) -> Self {
        Self::for_task(0, index)
    }

    /// The inverse of `Display`.
    pub fn parse(name: &str) -> Option<Self> {
        let (stage, rest) = name.split_once('/')?;
        let (index, rest) = rest.split_once('-').unwrap_or((rest, "0-0"));
        let (epoch, superstep) = rest.split_once('-')?;
        let epoch = u64::from_str_radix(epoch, 16).ok()?;
        Some(Self { stage: stage.parse().ok()?, index: index.parse().ok()?, epoch, superstep: superstep.parse().ok()? })
    }

    pub fn range(self, range: Range<u64>) -> BlobRange {
        BlobRange { blob: self, start: range.start, length: range.end - range.start }
    }
}

/// Names blob files and seeds their checksums, so it is part of the stored format.
impl fmt::Display for BlobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.stage, self.index)?;
        if self.epoch > 0 {
            write!(formatter, "-{:x}-{}", self.epoch, self.superstep)?;
        }
        Ok(())
    }
}

impl BlobRange {
    /// The byte offsets within the blob.
    pub fn span(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.length)
    }

    /// A subrange, with offsets relative to `self.start`.
    pub fn slice(&self, range: Range<u64>) -> Self {
        assert!(range.start <= range.end && range.end <= self.length, "{range:?} is outside {self:?}");
        self.blob.range(self.start + range.start..self.start + range.end)
    }

    /// Splits the range into consecutive chunks of at most `max_length` bytes.
    pub fn chunks(self, max_length: usize) -> impl Iterator<Item = Self> {
        let starts = (0..self.length).step_by(max_length);
        starts.map(move |start| self.slice(start..self.length.min(start + max_length as u64)))
    }
}
