//! Replaces a set of files in one directory atomically, without touching the directory's other entries.
//!
//! The new files are written to `new/` in a hidden staging directory. A commit then has three steps:
//!
//! 1. Each old file is hard-linked into `old/`, and each entry of the plan becomes a symbolic link through
//!    `current -> old`. An entry without an old file is a dangling link. Readers still see the old set.
//! 2. One rename makes `current` point to `new/`. Readers now see the new set.
//! 3. Each link is replaced by its target, or is removed if it has none.
//!
//! Step 3 is also the rollback and the crash recovery. Unlike an exchange of directories, this works on NFS and Lustre,
//! in a mount point, and in a shell's working directory. Where there are no links, step 1 moves the old files into
//! `old/`, so that a crash leaves a subset of one set until the recovery.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::locks::{self, TransientLock};

const PREFIX: &str = ".spotsne-";
const SUFFIX: &str = ".part";
const RANDOM_LENGTH: usize = 6;
const COMMIT_LOCK: &str = ".spotsne-lock.part";
const PLAN: &str = "plan";
const CURRENT: &str = "current";
const OLD: &str = "old";
const NEW: &str = "new";

/// Dropping it before the commit discards its files.
pub struct Transaction {
    directory: PathBuf,
    staging: Staging,
    /// Relative to `directory`. The new file of entry `i` is `new/i`. An entry without a new file is removed.
    entries: Vec<PathBuf>,
    claim: Option<File>,
}

/// The path of a staging directory.
struct Staging(PathBuf);

/// Whether `name` is that of a staging directory, or of a temporary file of version 0.1.0.
pub fn is_temporary_name(name: &std::ffi::OsStr) -> bool {
    let random = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX));
    random.is_some_and(|random| random.len() == RANDOM_LENGTH && random.bytes().all(|it| it.is_ascii_alphanumeric()))
}

impl Transaction {
    /// Also recovers the transactions of killed processes in `directory`.
    pub fn begin(directory: &Path) -> io::Result<Self> {
        // Without the lock, another process could take the staging directory for abandoned before it is claimed.
        let _lock = TransientLock::acquire(directory.join(COMMIT_LOCK))?;
        let mut builder = tempfile::Builder::new();
        // The library's error would name the temporary directory, which means nothing to the user.
        let staging = builder.prefix(PREFIX).suffix(SUFFIX).rand_bytes(RANDOM_LENGTH).tempdir_in(directory);
        let staging = Staging(staging.map_err(|error| error.kind())?.keep());
        let mut transaction = Self { directory: directory.to_owned(), staging, entries: Vec::new(), claim: None };
        transaction.claim = Some(locks::claim_directory(&transaction.staging.0)?);
        fs::create_dir(transaction.staging.0.join(NEW))?;
        transaction.recover_abandoned();
        Ok(transaction)
    }

    /// Creates the file that will replace `entry`, with the permissions of the old one. The caller must sync it.
    pub fn create_file(&mut self, entry: &Path) -> io::Result<File> {
        let file = File::create_new(self.staging.get_file_path(NEW, self.entries.len()))?;
        if let Some(old) = self.directory.join(entry).metadata().ok().filter(fs::Metadata::is_file) {
            // Some file systems have no permissions.
            _ = file.set_permissions(old.permissions());
        }
        self.entries.push(entry.to_owned());
        Ok(file)
    }

    /// Excludes other commits in the directory. Its entries are then in a consistent state.
    pub fn lock_directory(&self) -> io::Result<TransientLock> {
        let lock = TransientLock::acquire(self.directory.join(COMMIT_LOCK))?;
        self.recover_abandoned();
        Ok(lock)
    }

    /// Publishes the created files, and removes the files `removals`. After an error, the old files remain.
    pub fn commit(mut self, removals: Vec<PathBuf>, _lock: TransientLock) -> io::Result<()> {
        if let ([entry], []) = (&self.entries[..], &removals[..]) {
            let path = self.directory.join(entry);
            create_parent(&path)?;
            fs::rename(self.staging.get_file_path(NEW, 0), path)?;
            sync_directory(&self.directory);
            return Ok(());
        }
        self.entries.extend(removals.iter().cloned());
        let switched = self.switch_to_new_files(&HashSet::from_iter(removals.iter().map(PathBuf::as_path)));
        switched.and(self.staging.settle_entries(&self.directory))
    }

    /// Steps 1 and 2.
    fn switch_to_new_files(&self, removals: &HashSet<&Path>) -> io::Result<()> {
        let Staging(staging) = &self.staging;
        fs::create_dir(staging.join(OLD))?;
        let has_links = create_symlink(OLD.as_ref(), &staging.join(CURRENT)).is_ok();
        let mut plan = File::create_new(staging.join(PLAN))?;
        plan.write_all(&serde_json::to_vec(&Vec::from_iter(self.entries.iter().map(|entry| entry.as_os_str())))?)?;
        plan.sync_data()?;
        drop(plan);
        sync_directory(&staging.join(NEW));
        sync_directory(staging);

        // The dangling links come last, so that they exist only briefly.
        let mut entries = Vec::from_iter(self.entries.iter().enumerate());
        entries.sort_by_cached_key(|(_, entry)| !self.directory.join(entry).exists());
        for (index, entry) in entries {
            let is_directory = self.directory.join(entry).is_dir();
            if is_directory && !removals.iter().any(|removal| removal.starts_with(entry)) {
                return Err(io::Error::new(io::ErrorKind::IsADirectory, format!("{} is a directory", entry.display())));
            }
            // A file that replaces a tree, or a tree that replaces a file, appears only in step 3.
            if !is_directory && !entry.ancestors().skip(1).any(|ancestor| removals.contains(ancestor)) {
                self.detach_entry(index, entry, has_links)
                    .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", entry.display())))?;
            }
        }
        sync_directory(&self.directory);

        let next = staging.join("next");
        if has_links {
            create_symlink(NEW.as_ref(), &next)?
        } else {
            File::create_new(&next).map(drop)?
        }
        fs::rename(next, staging.join(CURRENT))?;
        sync_directory(staging);
        Ok(())
    }

    /// Saves the old file of `entry`, and leaves a link or nothing at its path.
    fn detach_entry(&self, index: usize, entry: &Path, has_links: bool) -> io::Result<()> {
        let (path, saved) = (self.directory.join(entry), self.staging.get_file_path(OLD, index));
        let is_saved = has_links && path.canonicalize().is_ok_and(|file| fs::hard_link(file, &saved).is_ok());
        if !is_saved && path.symlink_metadata().is_ok() {
            fs::rename(&path, &saved)?;
        }
        if has_links {
            let link = self.staging.0.join("link");
            create_symlink(&self.staging.get_link_target(index, entry), &link)?;
            create_parent(&path)?;
            fs::rename(link, path)?;
        }
        Ok(())
    }

    /// Requires the commit lock. An error leaves the recovery to a later run, and does not affect this one.
    fn recover_abandoned(&self) {
        for entry in fs::read_dir(&self.directory).into_iter().flatten().flatten() {
            if !is_temporary_name(&entry.file_name()) || self.staging.0.ends_with(entry.file_name()) {
                continue;
            }
            let staging = Staging(entry.path());
            if entry.file_type().is_ok_and(|kind| kind.is_file()) {
                _ = fs::remove_file(&staging.0);
            } else if locks::is_abandoned(&staging.0, &self.staging.0) {
                _ = staging.settle_entries(&self.directory).and_then(|()| fs::remove_dir_all(&staging.0));
            }
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // NFS and Windows cannot remove a directory that contains an open file.
        self.claim = None;
        if !self.staging.0.join(PLAN).exists() {
            _ = fs::remove_dir_all(&self.staging.0);
        }
    }
}

impl Staging {
    fn get_file_path(&self, side: &str, index: usize) -> PathBuf {
        self.0.join(side).join(index.to_string())
    }

    /// Relative, so that the directory can be moved or mounted elsewhere.
    fn get_link_target(&self, index: usize, entry: &Path) -> PathBuf {
        let ascent: PathBuf = entry.components().skip(1).map(|_| "..").collect();
        ascent.join(self.0.file_name().unwrap_or_default()).join(CURRENT).join(index.to_string())
    }

    /// Step 3. It is idempotent, and leaves any file that was written since the crash.
    fn settle_entries(&self, directory: &Path) -> io::Result<()> {
        let plan = match fs::read(self.0.join(PLAN)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            plan => plan?,
        };
        // If the plan is truncated, step 1 has not begun.
        let entries: Vec<OsString> = serde_json::from_slice(&plan).unwrap_or_default();
        let current = self.0.join(CURRENT);
        let is_switched = current.is_file() || fs::read_link(&current).is_ok_and(|target| target == Path::new(NEW));
        let get_source = |index| self.get_file_path(if is_switched { NEW } else { OLD }, index);
        let is_own_link = |index, entry: &Path| {
            fs::read_link(directory.join(entry)).is_ok_and(|target| target == self.get_link_target(index, entry))
        };

        let (present, absent): (Vec<_>, Vec<_>) =
            entries.iter().map(Path::new).enumerate().partition(|&(index, _)| get_source(index).is_file());
        for (index, entry) in absent {
            if is_own_link(index, entry) {
                fs::remove_file(directory.join(entry))?;
            }
            let mut parents = entry.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty());
            _ = parents.try_for_each(|parent| match fs::remove_dir(directory.join(parent)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                result => result,
            });
        }
        for (index, entry) in present {
            let path = directory.join(entry);
            if is_own_link(index, entry) || !path.is_file() {
                create_parent(&path)?;
                fs::rename(get_source(index), path)?;
            }
        }
        sync_directory(directory);
        // First, because a recovery from a partly removed staging directory could select the wrong side.
        fs::remove_file(self.0.join(PLAN))
    }
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Orders the steps on disk, against a power failure. Windows and some network file systems cannot sync a directory.
fn sync_directory(directory: &Path) {
    _ = File::open(directory).and_then(|directory| directory.sync_all());
}

#[cfg(unix)]
fn create_symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

/// Windows needs a privilege for symbolic links, and cannot rename one over a link to a directory.
#[cfg(not(unix))]
fn create_symlink(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
