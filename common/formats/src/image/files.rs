//! Resolves the paths in an experiment to byte sources.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use spotsne_core::{FileSource, Source};

use super::zarr::{ArrayLocation, find_array};
use crate::{Error, Result};

pub trait Files: Send + Sync {
    /// Opens `path` as written in the experiment. A directory or missing file yields [`io::ErrorKind::NotFound`].
    fn open(&self, path: &str) -> io::Result<Arc<dyn Source>>;
}

/// The local file system, with relative paths resolved against a base directory.
pub struct LocalFiles(pub PathBuf);

impl LocalFiles {
    /// Returns `path` itself for a file. For a Zarr image, returns the metadata files of its groups, and the
    /// directory of its array followed by `/`.
    pub fn list_inputs(&self, path: &str) -> Result<Vec<String>> {
        if !self.0.join(path).is_dir() {
            return Ok(vec![path.to_owned()]);
        }
        let ArrayLocation { directory, metadata_paths, .. } = find_array(self, path)?;
        let directory = directory + "/";
        let group_metadata = metadata_paths.into_iter().filter(|path| !path.starts_with(&directory));
        Ok(group_metadata.chain([directory.clone()]).collect())
    }
}

impl Files for LocalFiles {
    fn open(&self, path: &str) -> io::Result<Arc<dyn Source>> {
        let path = self.0.join(path);
        if path.is_dir() {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(Arc::new(FileSource::open(path)?))
    }
}

pub(crate) fn open_if_present(files: &dyn Files, path: &str) -> Result<Option<Arc<dyn Source>>> {
    match files.open(path) {
        Ok(source) => Ok(Some(source)),
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        Err(cause) => Err(Error::io(path, cause)),
    }
}

pub(crate) fn open(files: &dyn Files, path: &str) -> Result<Arc<dyn Source>> {
    open_if_present(files, path)?.ok_or_else(|| Error::invalid(path, "file not found"))
}
