//! The blob store: immutable blobs in memory, in a directory or in S3, and inputs that are read in place.
//!
//! Workers use [`Store`], and the coordinator also uses [`OwnedStore`]. [`open_store`] selects the backend by location.
//! Blobs in files and in S3 have a CRC-32 per page, which every read verifies. All calls block, so async code must
//! make them on a blocking thread.
//!
//! ```
//! use spotsne_core::{BlobId, ErrorKind, JobId};
//!
//! let directory = tempfile::tempdir()?;
//! let store = spotsne_store::open_store(directory.path(), false)?;
//! let (job, blob) = (JobId(1), BlobId::for_task(1, 0));
//! store.add_job(job)?;
//!
//! let mut writer = store.create_blob(job, blob)?;
//! writer.append_bytes(b"hello world")?;
//! writer.commit_blob()?;
//! assert_eq!(store.read_ranges(job, &[blob.range(6..11)])?, ["world"]);
//!
//! store.remove_job(job)?;
//! assert_eq!(store.get_blob_size(job, blob).unwrap_err().kind(), ErrorKind::Corrupt);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod atomic_file;
mod checksums;
mod directory_input;
mod file_store;
mod in_place;
mod memory;
#[cfg_attr(unix, path = "platform/unix.rs")]
#[cfg_attr(windows, path = "platform/windows.rs")]
mod platform;
#[cfg_attr(not(feature = "s3"), path = "s3_disabled.rs")]
mod s3;
mod shared_directory;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use spotsne_core::{BlobId, BlobRange, Error, InputInfo, JobId, Source};

pub use atomic_file::AtomicFile;
pub use directory_input::{DirectoryIndex, is_directory_input, list_members};
pub use file_store::{FileStore, create_write_error};
pub use in_place::{describe_input, open_in_place};
pub use memory::MemoryStore;
pub use platform::{create_private_directory, get_descriptor_limit, raise_descriptor_limit, sync_parent};
pub use s3::{ObjectWriter, list_inputs};
pub use shared_directory::{is_directory_shared, mark_directory};

/// The operations that workers use. A missing, truncated or altered blob gives [`Error::corrupt`].
pub trait Store: Send + Sync {
    fn create_blob(&self, job: JobId, blob: BlobId) -> Result<Box<dyn BlobWriter>, Error>;

    /// Returns the bytes of each range. An empty range succeeds even if its blob does not exist.
    fn read_ranges(&self, job: JobId, ranges: &[BlobRange]) -> Result<Vec<Bytes>, Error>;

    fn get_blob_size(&self, job: JobId, blob: BlobId) -> Result<u64, Error>;

    /// Opens `input` at its `location`. Fails if its size or version has changed.
    fn open_in_place(&self, _job: JobId, _index: usize, input: &InputInfo) -> Result<Box<dyn Source>, Error> {
        open_in_place(input)
    }
}

/// The lifecycle operations that only the coordinator uses.
pub trait OwnedStore: Store {
    /// Allows writes of blobs for `job`, until [`Self::remove_job`].
    fn add_job(&self, job: JobId) -> Result<(), Error>;

    /// Deletes each blob of `job` for which `should_delete` returns true.
    fn delete_blobs(&self, job: JobId, should_delete: &dyn Fn(BlobId) -> bool) -> Result<(), Error>;

    fn remove_job(&self, job: JobId) -> Result<(), Error>;
}

/// Writes one blob, which becomes visible atomically on `commit_blob`. Dropping the writer discards it.
pub trait BlobWriter: Send {
    fn append_bytes(&mut self, bytes: &[u8]) -> Result<(), Error>;

    fn commit_blob(self: Box<Self>) -> Result<(), Error>;
}

/// Creates the store's directory or checks access to its bucket, and returns its canonical location.
pub fn prepare_store(location: &Path) -> Result<PathBuf, Error> {
    if is_url(location) {
        return s3::check_access(location).map(|()| location.to_owned());
    }
    let prepare = || std::fs::create_dir_all(location).and_then(|()| location.canonicalize());
    prepare().map_err(|error| create_write_error(location, error))
}

/// Opens the store at `location`: a directory or an `s3://` URL.
pub fn open_store(location: &Path, durable: bool) -> Result<Arc<dyn OwnedStore>, Error> {
    if is_url(location) {
        return s3::open_store(location);
    }
    Ok(Arc::new(FileStore::new(location, durable)))
}

/// Whether `location` is an `s3://` URL rather than a file system path.
pub fn is_url(location: &Path) -> bool {
    location.as_os_str().as_encoded_bytes().starts_with(b"s3://")
}
