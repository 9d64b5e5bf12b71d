//! Stores blobs as files named `JOB/STAGE/INDEX`, in a directory that may be on a shared file system.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use spotsne_core::file::read_exact_at;
use spotsne_core::{BlobId, BlobRange, Error, JobId};

use crate::checksums::{ChecksumWriter, PageChecksums, create_corrupt_error, create_missing_error};
use crate::{AtomicFile, BlobWriter, OwnedStore, Store, sync_parent};

pub struct FileStore {
    root: PathBuf,
    durable: bool,
}

impl FileStore {
    /// If `durable`, `commit_blob` syncs the blob to disk before it returns.
    pub fn new(root: impl Into<PathBuf>, durable: bool) -> Self {
        Self { root: root.into(), durable }
    }

    fn get_job_directory(&self, job: JobId) -> PathBuf {
        self.root.join(job.to_string())
    }

    fn get_blob_path(&self, job: JobId, blob: BlobId) -> PathBuf {
        self.root.join(format!("{job}/{blob}"))
    }

    fn read_range(&self, job: JobId, range: &BlobRange) -> Result<Bytes, Error> {
        if range.length == 0 {
            return Ok(Bytes::new());
        }
        let path = self.get_blob_path(job, range.blob);
        let read = || {
            let file = File::open(&path)?;
            let stored_range = PageChecksums::compute_stored_range(&range.span());
            let mut stored =
                vec![0; stored_range.end.min(file.metadata()?.len()).saturating_sub(stored_range.start) as usize];
            read_exact_at(&file, &mut stored, stored_range.start)?;
            PageChecksums::new(job, range.blob)
                .verify_and_extract(stored, &range.span())
                .ok_or(ErrorKind::InvalidData.into())
        };
        read().map(Bytes::from).map_err(|error| create_read_error(&path, range.blob, error))
    }

    /// Not recursive, so that a stale writer cannot recreate the directory of a removed job.
    fn create_directory(&self, directory: &Path) -> io::Result<()> {
        match fs::create_dir(directory) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ if self.durable => sync_parent(directory),
            _ => Ok(()),
        }
    }

    fn delete_files(&self, job: JobId, should_delete: &dyn Fn(BlobId) -> bool) -> io::Result<()> {
        for stage in fs::read_dir(self.get_job_directory(job))? {
            let stage = stage?;
            for file in fs::read_dir(stage.path())? {
                let file = file?;
                // The temporary file of a running or crashed writer has its blob's name as a prefix.
                let name = format!("{}/{}", stage.file_name().display(), file.file_name().display());
                if name.split('.').next().and_then(BlobId::parse).is_some_and(should_delete) {
                    ignore_not_found(fs::remove_file(file.path()))?;
                }
            }
        }
        Ok(())
    }
}

impl Store for FileStore {
    fn create_blob(&self, job: JobId, blob: BlobId) -> Result<Box<dyn BlobWriter>, Error> {
        let path = self.get_blob_path(job, blob);
        let file =
            self.create_directory(path.parent().unwrap_or(&self.root)).and_then(|()| AtomicFile::create(path.clone()));
        let file = file.map_err(|error| create_write_error(&path, error))?;
        Ok(Box::new(ChecksumWriter::new(
            PageChecksums::new(job, blob),
            Box::new(FileWriter { file, path, durable: self.durable }),
        )))
    }

    fn read_ranges(&self, job: JobId, ranges: &[BlobRange]) -> Result<Vec<Bytes>, Error> {
        ranges.iter().map(|range| self.read_range(job, range)).collect()
    }

    fn get_blob_size(&self, job: JobId, blob: BlobId) -> Result<u64, Error> {
        let path = self.get_blob_path(job, blob);
        let size = fs::metadata(&path)
            .and_then(|file| PageChecksums::compute_blob_size(file.len()).ok_or(ErrorKind::InvalidData.into()));
        let size = size.map_err(|error| create_read_error(&path, blob, error))?;
        // Only the checksum of the last page detects truncation.
        self.read_range(job, &blob.range(size.saturating_sub(1)..size))?;
        Ok(size)
    }
}

impl OwnedStore for FileStore {
    fn add_job(&self, job: JobId) -> Result<(), Error> {
        let directory = self.get_job_directory(job);
        self.create_directory(&directory).map_err(|error| create_write_error(&directory, error))
    }

    fn delete_blobs(&self, job: JobId, should_delete: &dyn Fn(BlobId) -> bool) -> Result<(), Error> {
        ignore_not_found(self.delete_files(job, should_delete))
            .map_err(|error| create_write_error(&self.get_job_directory(job), error))
    }

    fn remove_job(&self, job: JobId) -> Result<(), Error> {
        let directory = self.get_job_directory(job);
        ignore_not_found(fs::remove_dir_all(&directory)).map_err(|error| create_write_error(&directory, error))
    }
}

struct FileWriter {
    file: AtomicFile,
    path: PathBuf,
    durable: bool,
}

impl BlobWriter for FileWriter {
    fn append_bytes(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.file.file().write_all(bytes).map_err(|error| create_write_error(&self.path, error))
    }

    fn commit_blob(self: Box<Self>) -> Result<(), Error> {
        self.file.replace_target(self.durable).map_err(|error| create_write_error(&self.path, error))
    }
}

fn ignore_not_found(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn create_read_error(path: &Path, blob: BlobId, error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => create_missing_error(blob, path.display()),
        ErrorKind::InvalidData => create_corrupt_error(blob, path.display()),
        _ => Error::storage(format!("cannot read {}: {error}", path.display())),
    }
}

pub fn create_write_error(path: &Path, error: io::Error) -> Error {
    Error::storage(format!("cannot write {}: {error}", path.display()))
}
