//! Lets a worker detect that it sees the coordinator's own blob directory, and may write to it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use spotsne_core::Error;

use crate::{AtomicFile, create_write_error, platform};

const MARKER_EXTENSION: &str = "marker";

/// Writes `nonce` to a file beside `directory`. A new nonce at each start distinguishes the directory from its copies.
pub fn mark_directory(directory: &Path, nonce: &str) -> Result<(), Error> {
    let path = directory.with_extension(MARKER_EXTENSION);
    let write_marker = || {
        let file = AtomicFile::create(path.clone())?;
        file.file().write_all(nonce.as_bytes())?;
        file.replace_target(false)
    };
    write_marker().map_err(|error| create_write_error(&path, error))
}

/// Whether `directory` is marked with `nonce`, and this process can create files there that the marker's owner owns.
pub fn is_directory_shared(directory: &Path, nonce: &str) -> bool {
    let path = directory.with_extension(MARKER_EXTENSION);
    let compare_owners = || -> io::Result<bool> {
        let probe: File = tempfile::tempfile_in(directory)?;
        Ok(platform::has_same_owner(&probe.metadata()?, &fs::metadata(&path)?))
    };
    fs::read_to_string(&path).is_ok_and(|stored| stored == nonce) && compare_owners().unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directory_is_shared_only_if_it_is_writable_and_has_the_latest_nonce() {
        let state = tempfile::tempdir().unwrap();
        let blobs = state.path().join("blobs");
        mark_directory(&blobs, "first").unwrap();
        assert!(!is_directory_shared(&blobs, "first"));
        fs::create_dir(&blobs).unwrap();
        assert!(is_directory_shared(&blobs, "first"));
        mark_directory(&blobs, "second").unwrap();
        assert!(!is_directory_shared(&blobs, "first") && is_directory_shared(&blobs, "second"));
        assert_eq!(fs::read_dir(&blobs).unwrap().count(), 0);
    }
}
