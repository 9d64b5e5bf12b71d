//! Writes an S3 object atomically, with a multipart upload if it is large.

use std::path::Path;
use std::time::Duration;

use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};
use spotsne_core::Error;

use super::{S3Object, run_request};
use crate::BlobWriter;

const MIN_PART_BYTES: usize = 8 << 20;
/// The limit of S3.
const MAX_PART_COUNT: usize = 10_000;
/// An abort follows a failure or a cancellation, which it must not delay by the whole retry window.
const ABORT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ObjectWriter {
    object: S3Object,
    buffer: Vec<u8>,
    /// Started when the data exceeds one part.
    upload: Option<Box<dyn MultipartUpload>>,
    /// Constant within an upload, as Cloudflare R2 requires.
    part_bytes: usize,
    part_count: usize,
}

impl ObjectWriter {
    /// Makes no request until the first part is full or the object is committed.
    pub fn create(url: &Path) -> Result<Self, Error> {
        Ok(Self::new(S3Object::from_url(url)?))
    }

    /// Enlarges the parts so that `size` bytes fit in one upload, which otherwise holds 78 GiB. Call it before writing.
    pub fn with_expected_size(mut self, size: u64) -> Self {
        self.part_bytes = MIN_PART_BYTES.max(size.div_ceil(MAX_PART_COUNT as u64) as usize);
        self
    }

    /// Checks write access to `url` by starting a multipart upload and aborting it, which creates no object.
    pub fn check_writable(url: &Path) -> Result<(), Error> {
        let mut writer = Self::create(url)?;
        writer.start_multipart_upload().map(drop).map_err(|error| writer.object.create_error("write", error))
    }

    pub(super) fn new(object: S3Object) -> Self {
        Self { object, buffer: Vec::new(), upload: None, part_bytes: MIN_PART_BYTES, part_count: 0 }
    }

    fn start_multipart_upload(&mut self) -> object_store::Result<&mut Box<dyn MultipartUpload>> {
        let S3Object { bucket, key, .. } = self.object.clone();
        let upload =
            self.upload.take().map_or_else(|| run_request(async move { bucket.put_multipart(&key).await }), Ok)?;
        Ok(self.upload.insert(upload))
    }

    fn send_part(&mut self) -> object_store::Result<()> {
        let part = std::mem::take(&mut self.buffer).into();
        self.part_count += 1;
        run_request(self.start_multipart_upload()?.put_part(part))
    }

    fn complete_upload(&mut self) -> object_store::Result<()> {
        if self.upload.is_some() && !self.buffer.is_empty() {
            self.send_part()?;
        }
        let (S3Object { bucket, key, .. }, payload) =
            (self.object.clone(), PutPayload::from(std::mem::take(&mut self.buffer)));
        match self.upload.take() {
            Some(mut upload) => {
                let (result, upload) = run_request(async move { (upload.complete().await, upload) });
                // `drop` aborts an upload that failed to complete.
                self.upload = result.is_err().then_some(upload);
                result.map(drop)
            }
            None => run_request(async move { bucket.put(&key, payload).await }).map(drop),
        }
    }
}

impl BlobWriter for ObjectWriter {
    fn append_bytes(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        loop {
            let free_bytes = self.part_bytes - self.buffer.len();
            let (head, rest) = bytes.split_at(bytes.len().min(free_bytes));
            self.buffer.extend_from_slice(head);
            if rest.is_empty() {
                return Ok(());
            }
            if self.part_count + 1 == MAX_PART_COUNT {
                let (url, max_bytes) = (&self.object.url, self.part_bytes * MAX_PART_COUNT);
                return Err(Error::bad_input(format!("cannot write {url}: it exceeds {max_bytes} bytes")));
            }
            self.send_part().map_err(|error| self.object.create_error("write", error))?;
            bytes = rest;
        }
    }

    fn commit_blob(mut self: Box<Self>) -> Result<(), Error> {
        self.complete_upload().map_err(|error| self.object.create_error("write", error))
    }
}

impl Drop for ObjectWriter {
    /// Aborts an incomplete multipart upload, since S3 charges for its parts.
    fn drop(&mut self) {
        if let Some(mut upload) = self.upload.take() {
            _ = run_request(async move { tokio::time::timeout(ABORT_TIMEOUT, upload.abort()).await });
        }
    }
}
