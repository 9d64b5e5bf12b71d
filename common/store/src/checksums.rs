//! The stored format of a blob in a file or an S3 object: pages of 4 KiB, each followed by its CRC-32.
//!
//! A range is read in one request and verified independently. The last page is always partial, possibly empty, which
//! detects truncation. Each checksum is seeded with the job, blob and page index, which detects misdirected data.

use std::fmt::Display;
use std::ops::Range;

use spotsne_core::{BlobId, Error, JobId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::BlobWriter;

const PAGE_BYTES: usize = 4096;
const STORED_PAGE_BYTES: usize = PAGE_BYTES + 4;
/// Small enough to stay in the CPU cache between checksumming and writing.
const WRITE_BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct PageChecksums {
    seed: u32,
}

impl PageChecksums {
    pub fn new(job: JobId, blob: BlobId) -> Self {
        Self { seed: xxh3_64_with_seed(blob.to_string().as_bytes(), job.0) as u32 }
    }

    fn create_hasher(self, page_index: u64) -> crc32fast::Hasher {
        crc32fast::Hasher::new_with_initial(self.seed.wrapping_add(page_index as u32))
    }

    /// Returns the length of a blob that occupies `stored_size` bytes, or `None` if no blob has that stored size.
    pub fn compute_blob_size(stored_size: u64) -> Option<u64> {
        let last_page_length = (stored_size % STORED_PAGE_BYTES as u64).checked_sub(4)?;
        Some(stored_size / STORED_PAGE_BYTES as u64 * PAGE_BYTES as u64 + last_page_length)
    }

    /// Returns the stored byte range of the pages that overlap `range`. It may extend past the end of the file.
    pub fn compute_stored_range(range: &Range<u64>) -> Range<u64> {
        let [first, end] = [range.start / PAGE_BYTES as u64, range.end.div_ceil(PAGE_BYTES as u64)];
        first.saturating_mul(STORED_PAGE_BYTES as u64)..end.saturating_mul(STORED_PAGE_BYTES as u64)
    }

    /// Verifies the pages read from [`Self::compute_stored_range`], and returns `range`, or `None` if corrupt.
    pub fn verify_and_extract(self, mut stored: Vec<u8>, range: &Range<u64>) -> Option<Vec<u8>> {
        let expected_length = (range.end - range.start) as usize;
        let mut page_offset = range.start as usize % PAGE_BYTES;
        let mut extracted_length = 0;
        for (page_index, start) in (range.start / PAGE_BYTES as u64..).zip((0..stored.len()).step_by(STORED_PAGE_BYTES))
        {
            let (data, checksum) =
                stored[start..stored.len().min(start + STORED_PAGE_BYTES)].split_last_chunk::<4>()?;
            let mut hasher = self.create_hasher(page_index);
            hasher.update(data);
            if hasher.finalize() != u32::from_le_bytes(*checksum) {
                return None;
            }
            let count = data.len().checked_sub(page_offset)?.min(expected_length - extracted_length);
            stored.copy_within(start + page_offset..start + page_offset + count, extracted_length);
            extracted_length += count;
            page_offset = 0;
        }
        stored.truncate(extracted_length);
        // Small ranges are shrunk, since thousands are held at once. Shrinking large ones would fragment the heap.
        if extracted_length < stored.capacity() / 2 {
            stored.shrink_to_fit();
        }
        (extracted_length == expected_length).then_some(stored)
    }
}

pub fn create_corrupt_error(blob: BlobId, location: impl Display) -> Error {
    Error::corrupt(blob, format!("the stored file {location} is corrupt"))
}

pub fn create_missing_error(blob: BlobId, location: impl Display) -> Error {
    Error::corrupt(blob, format!("the stored file {location} is missing"))
}

/// Inserts the page checksums into a blob's bytes, and writes the result to `sink`.
pub struct ChecksumWriter {
    checksums: PageChecksums,
    page_index: u64,
    page_length: usize,
    hasher: crc32fast::Hasher,
    buffer: Vec<u8>,
    sink: Box<dyn BlobWriter>,
}

impl ChecksumWriter {
    pub fn new(checksums: PageChecksums, sink: Box<dyn BlobWriter>) -> Self {
        Self { checksums, page_index: 0, page_length: 0, hasher: checksums.create_hasher(0), buffer: Vec::new(), sink }
    }

    fn finish_page(&mut self) {
        self.page_index += 1;
        self.page_length = 0;
        let hasher = std::mem::replace(&mut self.hasher, self.checksums.create_hasher(self.page_index));
        self.buffer.extend(hasher.finalize().to_le_bytes());
    }
}

impl BlobWriter for ChecksumWriter {
    fn append_bytes(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            let (head, rest) = bytes.split_at(bytes.len().min(PAGE_BYTES - self.page_length));
            self.hasher.update(head);
            self.buffer.extend_from_slice(head);
            self.page_length += head.len();
            if self.page_length == PAGE_BYTES {
                self.finish_page();
            }
            if self.buffer.len() >= WRITE_BUFFER_BYTES {
                self.sink.append_bytes(&self.buffer)?;
                self.buffer.clear();
            }
            bytes = rest;
        }
        Ok(())
    }

    fn commit_blob(mut self: Box<Self>) -> Result<(), Error> {
        self.finish_page();
        self.sink.append_bytes(&self.buffer)?;
        self.sink.commit_blob()
    }
}
