//! File system operations on Linux and macOS. `windows.rs` has the same functions.

use std::fs::{DirBuilder, File, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path};

use rustix::fs::{Mode, OFlags};

/// Creates `path` and its missing ancestors with mode 0700.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// The soft limit on open file descriptors.
pub fn get_descriptor_limit() -> u64 {
    rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX)
}

/// Raises the soft limit on open file descriptors as far as the system allows. It starts at 1,024, or 256 on macOS.
pub fn raise_descriptor_limit() {
    _ = rlimit::increase_nofile_limit(u64::MAX);
}

/// Syncs the parent directory of `path`, which makes a created or renamed entry durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
}

/// Opens a canonical path, and follows no symbolic link.
pub fn open_without_symlinks(path: &Path) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    const SEARCH_FLAGS: OFlags = OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    const SEARCH_FLAGS: OFlags = OFlags::RDONLY;

    let open = |directory, name: Component, flags| {
        rustix::fs::openat(directory, name.as_os_str(), flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
    };
    let mut components = path.components();
    let name = components.next_back().ok_or(io::ErrorKind::NotFound)?;
    let mut directory = rustix::fs::open("/", SEARCH_FLAGS | OFlags::CLOEXEC, Mode::empty())?;
    for component in components {
        directory = open(directory, component, SEARCH_FLAGS | OFlags::DIRECTORY)?;
    }
    // Without `NONBLOCK`, opening a FIFO would block until it has a writer.
    Ok(open(directory, name, OFlags::RDONLY | OFlags::NONBLOCK)?.into())
}

/// Formats the mtime and the ctime. A program can restore the mtime after a write, but not the ctime. Every mount of a
/// file reports the same times, whereas FUSE and SMB mounts may each assign their own inode numbers.
pub fn format_version(_file: &File, metadata: &Metadata) -> io::Result<String> {
    Ok(format!("{}.{:09}/{}.{:09}", metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()))
}

/// Whether `version` is the file's mtime and inode number, the format in journals that release 0.1.0 wrote.
pub fn has_legacy_version(metadata: &Metadata, version: &str) -> bool {
    version == format!("{}.{:09}-{}", metadata.mtime(), metadata.mtime_nsec(), metadata.ino())
}

pub fn has_same_owner(left: &Metadata, right: &Metadata) -> bool {
    left.uid() == right.uid()
}
