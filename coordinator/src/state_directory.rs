//! The state directory, from which a restarted coordinator restores its jobs.
//!
//! ```text
//! format           the layout version; also the lock file
//! cluster.toml     the coordinator's address, token and certificate
//! key.pem          the generated TLS key and certificate
//! certificate.pem
//! jobs/ID.journal  one job's records
//! jobs/ID.orphan   marks the blobs of a job that is being uploaded or removed
//! blobs/           the store, unless --store is set
//! blobs.marker     a nonce, by which workers recognise this directory
//! ```

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use spotsne_core::{Error, JobId};
use spotsne_proto::{JobSpec, Record, Submitted, record};
use spotsne_store::{AtomicFile, create_write_error, sync_parent};
use tracing::{error, warn};

use crate::journal;

const FORMAT_VERSION: &str = "spotsne state 1";

pub struct StateDirectory {
    path: PathBuf,
    _lock: File,
}

pub struct StoredJob {
    pub id: JobId,
    pub submitted: Submitted,
    /// An error if the journal has no valid first record. Then `submitted` has only the file's modification time.
    pub records: Result<Vec<Record>, Error>,
}

impl StateDirectory {
    /// Creates the directory if it is missing, and holds an exclusive lock on it until dropped.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let to_error = |error| create_write_error(path, error);
        let mut builder = DirBuilder::new();
        builder.recursive(true);
        // On Windows, a directory inherits the access control list of its parent.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        for name in ["jobs", "blobs"] {
            builder.create(path.join(name)).map_err(to_error)?;
        }
        let open = OpenOptions::new().read(true).append(true).create(true).open(path.join("format"));
        let mut lock = open.map_err(to_error)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                let message = format!("the state directory {} is in use by another spotsne process", path.display());
                return Err(
                    Error::bad_input(message).with_hint("stop that process, or pass another directory to --state")
                );
            }
            Err(TryLockError::Error(error)) => {
                let error = Error::storage(format!("cannot lock {}: {error}", path.display()));
                return Err(error.with_hint("keep the state on a file system that supports file locks"));
            }
        }
        let mut format = String::new();
        lock.read_to_string(&mut format).map_err(to_error)?;
        if format.is_empty() {
            writeln!(lock, "{FORMAT_VERSION}").and_then(|()| lock.sync_all()).map_err(to_error)?;
            sync_parent(&path.join("format")).map_err(to_error)?;
        } else if format.trim() != FORMAT_VERSION {
            let message = format!(
                "the state directory {} has format {:?}; expected {FORMAT_VERSION:?}",
                path.display(),
                format.trim()
            );
            return Err(Error::bad_input(message).with_hint("use the release that wrote it, or a later one"));
        }
        Ok(Self { path: std::path::absolute(path).map_err(to_error)?, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn get_blob_directory(&self) -> PathBuf {
        self.path.join("blobs")
    }

    pub(crate) fn get_journal_path(&self, job: JobId) -> PathBuf {
        self.path.join(format!("jobs/{job}.journal"))
    }

    pub(crate) fn get_orphan_marker_path(&self, job: JobId) -> PathBuf {
        self.path.join(format!("jobs/{job}.orphan"))
    }

    /// Returns the jobs in submission order, and the ids of orphaned blob directories.
    pub(crate) fn load_jobs(&self) -> io::Result<(Vec<StoredJob>, Vec<JobId>)> {
        let (mut jobs, mut orphans) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(self.path.join("jobs"))? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            match name.split_once('.').map(|(id, extension)| (id.parse(), extension)) {
                Some((Ok(id), "journal")) => jobs.push(load_job(id, &path)),
                Some((Ok(id), "orphan")) if !self.get_journal_path(id).exists() => orphans.push(id),
                // A stale orphan marker, or the temporary file of an interrupted rewrite.
                Some((Ok(_), _)) => fs::remove_file(&path)?,
                _ => {}
            }
        }
        jobs.sort_by_key(|job: &StoredJob| job.submitted.unix_milliseconds);
        Ok((jobs, orphans))
    }
}

fn load_job(id: JobId, path: &Path) -> StoredJob {
    read_journal(id, path).unwrap_or_else(|cause| {
        error!(job = %id, file = %path.display(), %cause, "cannot read a journal; its job has failed");
        let modified = path.metadata().and_then(|metadata| metadata.modified()).unwrap_or(UNIX_EPOCH);
        let unix_milliseconds = modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        let error = Error::storage(format!("cannot read the journal {}: {cause}", path.display()))
            .with_hint("remove the job and submit it again, or restore the file and restart the coordinator");
        StoredJob { id, submitted: Submitted { unix_milliseconds, ..Submitted::default() }, records: Err(error) }
    })
}

fn read_journal(id: JobId, path: &Path) -> io::Result<StoredJob> {
    let bytes = fs::read(path)?;
    let (records, valid_length) = journal::decode_journal(&bytes);
    let mut records = records.into_iter();
    let Some(record::Kind::Submitted(mut submitted)) = records.next().and_then(|record| record.kind) else {
        return Err(io::Error::other("its header or first record is corrupt"));
    };
    submitted.submission.iter_mut().flat_map(|submission| &mut submission.spec).for_each(JobSpec::normalise_options);
    if valid_length < bytes.len() {
        warn!(job = %id, file = %path.display(), "truncating a corrupt journal tail; its work will be repeated");
        OpenOptions::new().write(true).open(path)?.set_len(valid_length as u64)?;
    }
    Ok(StoredJob { id, submitted, records: Ok(records.collect()) })
}

/// Replaces the file at `path` atomically and durably, with mode 0600.
pub(crate) fn write_private_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let file = AtomicFile::create(path.to_owned())?;
    file.file().write_all(bytes)?;
    file.replace_target(true)
}
