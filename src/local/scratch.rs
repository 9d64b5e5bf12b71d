//! The directory for the blobs of a run that has no state directory.

use std::fs::{self, File};
use std::path::Path;
use std::{env, io};

use spotsne_core::Error;
use spotsne_runtime::resources;
use spotsne_store::create_write_error;
use tempfile::TempDir;

use crate::locks;

/// Deleted when dropped or, if the process is killed, by the next run on this host.
pub struct ScratchDirectory {
    /// Dropped first, because NFS and Windows cannot remove a directory that contains an open file.
    _claim: File,
    directory: TempDir,
}

impl ScratchDirectory {
    pub fn create() -> Result<Self, Error> {
        Self::create_in(&env::temp_dir()).map_err(|error| {
            create_write_error(&env::temp_dir(), error.kind().into())
                .with_hint("set TMPDIR to a directory for scratch files")
        })
    }

    fn create_in(parent: &Path) -> io::Result<Self> {
        // On a network file system, another host's lock may not be visible. Version 0.1.0 deletes any directory
        // `spotsne-scratch-*` that is not locked in its own way, so the prefix must differ from that.
        let prefix = format!("spotsne-blobs-{}@", resources::get_host_name());
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let directory = builder.prefix(&prefix).tempdir_in(parent)?;
        let claim = locks::claim_directory(directory.path())?;
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            // A directory with only a lock file may be one whose creator is about to lock it.
            let has_blobs = || fs::read_dir(entry.path()).is_ok_and(|mut entries| entries.nth(1).is_some());
            if entry.file_name().to_string_lossy().starts_with(&prefix)
                && has_blobs()
                && locks::is_abandoned(&entry.path(), directory.path())
            {
                _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(Self { _claim: claim, directory })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_directories_of_dead_processes_are_removed() {
        let parent = tempfile::tempdir().unwrap();
        let [live, dead] = [(); 2].map(|()| ScratchDirectory::create_in(parent.path()).unwrap());
        let blobs = [live.path().join("blob"), dead.path().join("blob")];
        blobs.iter().for_each(|blob| fs::write(blob, "x").unwrap());
        _ = dead.directory.keep();
        drop(dead._claim);
        ScratchDirectory::create_in(parent.path()).unwrap();
        assert_eq!(blobs.map(|blob| blob.exists()), [true, false]);
    }
}
