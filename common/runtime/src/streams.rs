//! Paths that name a stream rather than a file: `-`, a descriptor, a pipe or a device.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf, Prefix};
use std::sync::OnceLock;

use spotsne_core::{Error, FileSource, Result, Source};

/// The limit of Linux.
const MAX_LINK_COUNT: usize = 40;
/// The magic bytes of the binary formats. A stream has no extension that could select its format.
const SIGNATURES: [(&[u8], &str); 7] = [
    (b"\x93NUMPY", "npy"),
    (b"\x89HDF\r\n\x1a\n", "h5ad"),
    (b"FCS2.0    ", "fcs"),
    (b"FCS3.0    ", "fcs"),
    (b"FCS3.1    ", "fcs"),
    (b"FCS3.2    ", "fcs"),
    (b"\x1f\x8b", "csv.gz"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StreamKind {
    /// `-`: standard input or standard output.
    Dash,
    /// A descriptor that the process inherited. It is a stream even if it is redirected to a regular file.
    Descriptor(u32),
    /// A named pipe or a device.
    Special,
}

/// Returns `None` for a regular file, a directory or a path that does not exist.
pub fn detect_stream(path: &Path) -> Option<StreamKind> {
    if path == "-" {
        return Some(StreamKind::Dash);
    }
    let is_windows_device = || {
        let path = std::path::absolute(path).unwrap_or_default();
        matches!(path.components().next(), Some(Component::Prefix(it)) if matches!(it.kind(), Prefix::DeviceNS(_)))
    };
    let is_special = || path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir());
    let descriptor = iter_link_chain(path).find_map(|path| parse_descriptor(&path)).map(StreamKind::Descriptor);
    descriptor.or_else(|| (cfg!(windows) && is_windows_device() || is_special()).then_some(StreamKind::Special))
}

/// Yields `path` and then, for as long as the last path is a symbolic link, its target.
pub fn iter_link_chain(path: &Path) -> impl Iterator<Item = PathBuf> {
    let read_target = |link: &PathBuf| {
        let target = fs::read_link(link).ok()?;
        Some(std::path::absolute(link).ok()?.parent()?.canonicalize().ok()?.join(target))
    };
    std::iter::successors(Some(path.to_owned()), read_target).take(MAX_LINK_COUNT)
}

/// Parses `/dev/fd/N` or `/proc/PID/fd/N`. `/dev/stdout` is a link to one of them.
fn parse_descriptor(path: &Path) -> Option<u32> {
    let descriptor = path.file_name()?.to_str()?.parse().ok()?;
    let directory = path.parent()?.canonicalize().ok()?;
    (directory == Path::new("/dev/fd") || directory.starts_with("/proc") && directory.ends_with("fd"))
        .then_some(descriptor)
}

/// An input stream. Readers need random access, so its first use copies it to an anonymous temporary file.
pub struct SpooledStream {
    pub(crate) path: PathBuf,
    kind: StreamKind,
    spool: OnceLock<Result<File>>,
}

impl SpooledStream {
    pub(crate) fn new(path: &Path, kind: StreamKind) -> Self {
        let path = if kind == StreamKind::Dash { Path::new("/dev/stdin") } else { path };
        Self { path: path.to_owned(), kind, spool: OnceLock::new() }
    }

    /// Blocks until the stream has ended.
    pub(crate) fn open(&self, name: &str) -> Result<FileSource> {
        let create_error = |error| Error::storage(format!("cannot copy {name} to a temporary file: {error}"));
        let spool = self.spool.get_or_init(|| self.copy_to_file().map_err(create_error));
        Ok(FileSource::new(name, spool.as_ref().map_err(Error::clone)?.try_clone()?)?)
    }

    fn copy_to_file(&self) -> io::Result<File> {
        let mut spool = tempfile::tempfile()?;
        match self.kind {
            StreamKind::Dash | StreamKind::Descriptor(0) => io::copy(&mut io::stdin().lock(), &mut spool)?,
            _ => io::copy(&mut File::open(&self.path)?, &mut spool)?,
        };
        Ok(spool)
    }

    /// Returns `name` with the extension of the stream's format, unless it has an extension or the stream is text.
    pub(crate) fn complete_name(&self, name: &str) -> Result<String> {
        let source = self.open(name)?;
        let head = source.read_range(0..source.len().min(16))?;
        let name = if self.kind == StreamKind::Dash { "stdin" } else { name };
        Ok(match SIGNATURES.iter().find(|(magic, _)| head.starts_with(magic)) {
            Some((_, extension)) if Path::new(name).extension().is_none() => format!("{name}.{extension}"),
            _ => name.to_owned(),
        })
    }
}
