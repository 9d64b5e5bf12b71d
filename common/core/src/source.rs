//! Random-access byte sources: files, memory, blobs and remote objects.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::{Deref, Range};
use std::path::Path;

use bytes::Bytes;

use crate::Result;
use crate::file::read_exact_at;

/// An input or a blob. Reads block, and may each cost a network round trip, so make them large.
///
/// A read past the end fails with [`io::ErrorKind::UnexpectedEof`], which means that the data is invalid.
/// Any other error means that the storage failed.
pub trait Source: Send + Sync {
    /// Used in messages. Its extension selects the format.
    fn name(&self) -> &str;

    fn len(&self) -> u64;

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Reads a range, without a copy if it is in memory. A range past the end allocates nothing.
    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes>;

    /// Fills the whole of `buffer` from `offset`.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        buffer.copy_from_slice(&self.read_range(get_read_range(offset, buffer))?);
        Ok(())
    }

    fn read_all(&self) -> io::Result<Bytes> {
        self.read_range(0..self.len())
    }
}

/// Fails as [`Source`] specifies for a read past the end.
pub fn validate_range(range: &Range<u64>, len: u64) -> io::Result<()> {
    if range.start <= range.end && range.end <= len {
        return Ok(());
    }
    let message = format!("bytes {} to {} are needed, but there are only {len}", range.start, range.end);
    Err(io::Error::new(io::ErrorKind::UnexpectedEof, message))
}

/// The range that a read into `buffer` at `offset` covers.
pub fn get_read_range(offset: u64, buffer: &[u8]) -> Range<u64> {
    offset..offset.saturating_add(buffer.len() as u64)
}

/// [`Source::read_range`] for a source that implements `read_at`.
pub fn read_into_new_buffer(source: &impl Source, range: Range<u64>) -> io::Result<Bytes> {
    validate_range(&range, source.len())?;
    let mut buffer = vec![0; (range.end - range.start) as usize];
    source.read_at(range.start, &mut buffer)?;
    Ok(buffer.into())
}

/// A file on this machine.
pub struct FileSource {
    name: String,
    file: File,
    len: u64,
}

impl FileSource {
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        Self::new(path.display().to_string(), File::open(path)?)
    }

    pub fn new(name: impl Into<String>, file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        Ok(Self { name: name.into(), file, len: metadata.len() })
    }
}

impl Source for FileSource {
    fn name(&self) -> &str {
        &self.name
    }

    fn len(&self) -> u64 {
        self.len
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        read_into_new_buffer(self, range)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        validate_range(&get_read_range(offset, buffer), self.len)?;
        read_exact_at(&self.file, buffer, offset)
    }
}

/// Bytes in memory.
#[derive(Clone)]
pub struct BytesSource {
    name: String,
    bytes: Bytes,
}

impl BytesSource {
    pub fn new(name: impl Into<String>, bytes: impl Into<Bytes>) -> Self {
        Self { name: name.into(), bytes: bytes.into() }
    }
}

impl Source for BytesSource {
    fn name(&self) -> &str {
        &self.name
    }

    fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        validate_range(&range, self.len())?;
        Ok(self.bytes.slice(range.start as usize..range.end as usize))
    }
}

/// A source whose reads are delegated to a function, which only ever receives valid ranges.
pub struct CallbackSource<F> {
    name: String,
    len: u64,
    read: F,
}

impl<F: Fn(Range<u64>) -> Result<Bytes> + Send + Sync> CallbackSource<F> {
    pub fn new(name: impl Into<String>, len: u64, read: F) -> Self {
        Self { name: name.into(), len, read }
    }
}

impl<F: Fn(Range<u64>) -> Result<Bytes> + Send + Sync> Source for CallbackSource<F> {
    fn name(&self) -> &str {
        &self.name
    }

    fn len(&self) -> u64 {
        self.len
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        validate_range(&range, self.len)?;
        Ok(if range.is_empty() { Bytes::new() } else { (self.read)(range)? })
    }
}

/// Adapts a source for libraries that require `Read + Seek`. It does not buffer: wrap it in a large `BufReader`.
pub struct SourceReader<S> {
    source: S,
    position: u64,
}

impl<S> SourceReader<S> {
    /// Takes a reference to a source, or an `Arc` of one.
    pub fn new(source: S) -> Self {
        Self::at(source, 0)
    }

    pub fn at(source: S, position: u64) -> Self {
        Self { source, position }
    }
}

impl<S: Deref<Target: Source>> Read for SourceReader<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.len().saturating_sub(self.position).min(buffer.len() as u64) as usize;
        if count > 0 {
            self.source.read_at(self.position, &mut buffer[..count])?;
            self.position += count as u64;
        }
        Ok(count)
    }
}

impl<S: Deref<Target: Source>> Seek for SourceReader<S> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.source.len().checked_add_signed(step),
        };
        self.position = position.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "seek out of range"))?;
        Ok(self.position)
    }
}
