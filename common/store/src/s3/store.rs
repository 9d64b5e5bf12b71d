//! Stores blobs as S3 objects with the key `PREFIX/JOB/STAGE/INDEX`.

use std::path::Path;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};
use spotsne_core::{BlobId, BlobRange, Error, JobId};

use super::{ObjectWriter, S3Object, run_request};
use crate::checksums::{ChecksumWriter, PageChecksums, create_corrupt_error, create_missing_error};
use crate::{BlobWriter, OwnedStore, Store};

const MAX_CONCURRENT_REQUESTS: usize = 16;

pub struct S3Store {
    root: S3Object,
}

impl S3Store {
    pub fn open(url: &Path) -> Result<Self, Error> {
        Ok(Self { root: S3Object::from_url(url)? })
    }

    /// Lists the store's prefix, which fails unless the bucket exists and accepts the credentials.
    pub fn check_access(&self) -> Result<(), Error> {
        let S3Object { bucket, key, .. } = self.root.clone();
        run_request(async move { bucket.list(Some(&key)).try_next().await.map(drop) })
            .map_err(|error| self.root.create_error("list", error))
    }

    fn get_child_object(&self, name: &str) -> S3Object {
        let key = self.root.key.parts().chain(Key::from(name).parts()).collect();
        S3Object {
            bucket: self.root.bucket.clone(),
            key,
            url: format!("{}/{name}", self.root.url.trim_end_matches('/')),
        }
    }

    fn get_blob_object(&self, job: JobId, blob: BlobId) -> S3Object {
        self.get_child_object(&format!("{job}/{blob}"))
    }
}

fn create_read_error(object: &S3Object, blob: BlobId, error: object_store::Error) -> Error {
    match error {
        object_store::Error::NotFound { .. } => create_missing_error(blob, &object.url),
        error => object.create_error("read", error),
    }
}

async fn read_range(object: S3Object, job: JobId, range: BlobRange) -> Result<Bytes, Error> {
    if range.length == 0 {
        return Ok(Bytes::new());
    }
    let stored = object.bucket.get_range(&object.key, PageChecksums::compute_stored_range(&range.span())).await;
    let stored = stored.map_err(|error| create_read_error(&object, range.blob, error))?;
    let bytes = PageChecksums::new(job, range.blob).verify_and_extract(stored.into(), &range.span());
    bytes.map(Bytes::from).ok_or_else(|| create_corrupt_error(range.blob, &object.url))
}

impl Store for S3Store {
    fn create_blob(&self, job: JobId, blob: BlobId) -> Result<Box<dyn BlobWriter>, Error> {
        Ok(Box::new(ChecksumWriter::new(
            PageChecksums::new(job, blob),
            Box::new(ObjectWriter::new(self.get_blob_object(job, blob))),
        )))
    }

    fn read_ranges(&self, job: JobId, ranges: &[BlobRange]) -> Result<Vec<Bytes>, Error> {
        let reads: Vec<_> = ranges
            .iter()
            .map(|range| Box::pin(read_range(self.get_blob_object(job, range.blob), job, *range)))
            .collect();
        run_request(stream::iter(reads).buffered(MAX_CONCURRENT_REQUESTS).try_collect())
    }

    fn get_blob_size(&self, job: JobId, blob: BlobId) -> Result<u64, Error> {
        let object = self.get_blob_object(job, blob);
        run_request(async move {
            let metadata =
                object.bucket.head(&object.key).await.map_err(|error| create_read_error(&object, blob, error))?;
            // S3 writes are atomic, so unlike a file the object needs no truncation check.
            PageChecksums::compute_blob_size(metadata.size).ok_or_else(|| create_corrupt_error(blob, &object.url))
        })
    }
}

impl OwnedStore for S3Store {
    fn add_job(&self, _: JobId) -> Result<(), Error> {
        Ok(())
    }

    fn delete_blobs(&self, job: JobId, should_delete: &dyn Fn(BlobId) -> bool) -> Result<(), Error> {
        let prefix = self.get_child_object(&job.to_string());
        let listing = prefix.bucket.list(Some(&prefix.key)).map_ok(|object| object.location).try_collect();
        let mut keys: Vec<Key> = run_request(listing).map_err(|error| prefix.create_error("list", error))?;
        keys.retain(|key| BlobId::parse(&key.as_ref()[prefix.key.as_ref().len() + 1..]).is_some_and(should_delete));
        let deletion = prefix.bucket.delete_stream(stream::iter(keys).map(Ok).boxed()).try_collect::<Vec<_>>();
        run_request(deletion).map(drop).map_err(|error| prefix.create_error("delete from", error))
    }

    fn remove_job(&self, job: JobId) -> Result<(), Error> {
        self.delete_blobs(job, &|_| true)
    }
}
