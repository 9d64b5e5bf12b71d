//! File locks. The operating system releases them when their process dies, so they also detect abandoned directories.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use same_file::Handle;

const OWNER_LOCK_NAME: &str = "lock";
/// On a file system without locks, a directory of this age counts as abandoned.
const MAX_UNLOCKED_AGE: Duration = Duration::from_hours(7 * 24);
/// Windows denies access to a file while another process deletes it.
const MAX_OPEN_RETRIES: u32 = if cfg!(windows) { 100 } else { 0 };
const OPEN_RETRY_DELAY: Duration = Duration::from_millis(10);

/// Mutual exclusion between processes, by a lock file that exists only while it is held.
pub struct TransientLock {
    path: PathBuf,
    _handle: Handle,
}

impl TransientLock {
    /// Blocks while another process holds the lock. Excludes nothing on a file system without locks.
    pub fn acquire(path: PathBuf) -> io::Result<Self> {
        let mut retry_count = 0;
        loop {
            // The file of another user may be read-only.
            let file = match open_lock_file(&path).or_else(|error| File::open(&path).map_err(|_| error)) {
                Ok(file) => file,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && retry_count != MAX_OPEN_RETRIES => {
                    retry_count += 1;
                    std::thread::sleep(OPEN_RETRY_DELAY);
                    continue;
                }
                Err(error) => return Err(error),
            };
            _ = file.lock();
            let handle = Handle::from_file(file)?;
            // Otherwise the previous holder has deleted the file that is now locked.
            if Handle::from_path(&path).is_ok_and(|current| current == handle) {
                return Ok(Self { path, _handle: handle });
            }
        }
    }
}

impl Drop for TransientLock {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// NFS grants an exclusive lock only on a file that is open for writing.
fn open_lock_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

/// Marks `directory` as in use for as long as the returned file is open.
pub fn claim_directory(directory: &Path) -> io::Result<File> {
    let file = open_lock_file(&directory.join(OWNER_LOCK_NAME))?;
    _ = file.lock();
    Ok(file)
}

/// Whether `path` is a directory that has the same owner as `own_directory`, and that no live process has claimed.
pub fn is_abandoned(path: &Path, own_directory: &Path) -> bool {
    let (Ok(metadata), Ok(own_metadata)) = (path.symlink_metadata(), own_directory.metadata()) else { return false };
    if !metadata.is_dir() || !has_same_owner(&metadata, &own_metadata) {
        return false;
    }
    match open_lock_file(&path.join(OWNER_LOCK_NAME)).map(|file| file.try_lock()) {
        Ok(Ok(())) => true,
        Ok(Err(TryLockError::WouldBlock)) => false,
        _ => metadata.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MAX_UNLOCKED_AGE)),
    }
}

#[cfg(unix)]
fn has_same_owner(first: &fs::Metadata, second: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    first.uid() == second.uid()
}

/// Access control lists already protect the directories of other users.
#[cfg(not(unix))]
fn has_same_owner(_: &fs::Metadata, _: &fs::Metadata) -> bool {
    true
}
