//! Parses image file directories (IFDs).
//!
//! The `tiff` crate is not used for this, because it keeps only the last of Micro-Manager's two descriptions, and
//! fails on any page that it could not decode, even a thumbnail.

use std::collections::HashSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use spotsne_core::Source;
use tiff::tags::Tag;

use crate::number::{Kind, NumberType};
use crate::paged::PagedSource;
use crate::{Error, Result};

pub const MAX_PAGES: usize = 100_000;
const MAX_ENTRIES_PER_PAGE: u64 = 4096;
/// OME-XML describes every plane.
const MAX_VALUE_BYTES: u64 = 64 << 20;
/// Pages may share values, so a corrupt file could otherwise be read once for each of them.
const MAX_READS_PER_BYTE: u64 = 4;

pub struct TiffFile {
    source: PagedSource,
    pub big_endian: bool,
    /// The size of an offset or count: 4, or 8 in BigTIFF.
    word_bytes: usize,
    remaining_bytes: std::cell::Cell<u64>,
}

pub struct Directory(Vec<Entry>);

struct Entry {
    tag: u16,
    field_type: u16,
    count: u64,
    /// The value if it fits, and otherwise its offset.
    word: [u8; 8],
}

impl TiffFile {
    /// `magic` is the first four bytes of `source`.
    pub fn new(source: Arc<dyn Source>, magic: &[u8]) -> TiffFile {
        TiffFile {
            big_endian: magic.starts_with(b"MM"),
            word_bytes: if magic.contains(&b'+') { 8 } else { 4 },
            remaining_bytes: (MAX_READS_PER_BYTE * source.len() + (1 << 20)).into(),
            source: PagedSource::new(source),
        }
    }

    pub fn name(&self) -> &str {
        self.source.name()
    }

    pub fn len(&self) -> u64 {
        self.source.len()
    }

    pub fn reject_corrupt(&self, problem: impl std::fmt::Display) -> Error {
        Error::invalid(self.name(), format!("corrupt TIFF file: {problem}"))
    }

    /// Reads the chain of IFDs, which has at least one.
    pub fn read_directories(&self) -> Result<Vec<Directory>> {
        let word = self.word_bytes as u64;
        let (count_bytes, entry_bytes) = (if word == 8 { 8 } else { 2 }, 4 + 2 * word);
        let mut offset = self.decode_integer(&self.read_bytes(word, word)?);
        let (mut directories, mut visited) = (Vec::new(), HashSet::new());
        while offset != 0 {
            if !visited.insert(offset) {
                return Err(self.reject_corrupt("its pages form a cycle"));
            }
            if directories.len() == MAX_PAGES {
                return Err(Error::invalid(self.name(), format!("the file has more than {MAX_PAGES} pages")));
            }
            let entry_count = self.decode_integer(&self.read_bytes(offset, count_bytes)?);
            if entry_count > MAX_ENTRIES_PER_PAGE {
                return Err(self.reject_corrupt(format!("a page has {entry_count} tags")));
            }
            let bytes = self.read_bytes(offset + count_bytes, entry_count * entry_bytes + word)?;
            let entries = bytes.chunks_exact(entry_bytes as usize);
            offset = self.decode_integer(entries.remainder());
            directories.push(Directory(entries.map(|entry| self.decode_entry(entry)).collect()));
        }
        if directories.is_empty() { Err(self.reject_corrupt("it has no pages")) } else { Ok(directories) }
    }

    /// Returns the values of an unsigned integer tag, or none if it is absent.
    pub fn read_integers(&self, directory: &Directory, tag: Tag) -> Result<Vec<u64>> {
        let Some(entry) = directory.iter_entries(tag).next() else { return Ok(Vec::new()) };
        let kind = match entry.field_type {
            1 => Kind::U8,
            3 => Kind::U16,
            4 | 13 => Kind::U32,
            16 | 18 => Kind::U64,
            other => return Err(self.reject_corrupt(format!("{tag:?} has the field type {other}"))),
        };
        let (number, mut values) = (NumberType { kind, big_endian: self.big_endian }, Vec::new());
        number.decode(&self.read_value(entry, number.size())?, &mut values);
        Ok(values)
    }

    pub fn read_integer(&self, directory: &Directory, tag: Tag, default: u32) -> Result<usize> {
        let value = self.read_integers(directory, tag)?.first().map_or(Ok(default), |&value| u32::try_from(value));
        value.map(|value| value as usize).map_err(|_| self.reject_corrupt(format!("{tag:?} exceeds 32 bits")))
    }

    /// Returns the bytes of each occurrence of a tag whose values are bytes or text.
    pub fn read_byte_strings(&self, directory: &Directory, tag: Tag) -> Result<Vec<Vec<u8>>> {
        directory.iter_entries(tag).map(|entry| self.read_value(entry, 1)).collect()
    }

    pub fn validate_range(&self, range: &Range<u64>) -> Result<()> {
        if range.end > self.len() { Err(Error::io(self.name(), io::ErrorKind::UnexpectedEof.into())) } else { Ok(()) }
    }

    fn read_value(&self, entry: &Entry, item_bytes: usize) -> Result<Vec<u8>> {
        match entry.count.saturating_mul(item_bytes as u64) {
            length if length <= self.word_bytes as u64 => Ok(entry.word[..length as usize].to_vec()),
            length @ ..=MAX_VALUE_BYTES => self.read_bytes(self.decode_integer(&entry.word[..self.word_bytes]), length),
            _ => Err(self.reject_corrupt(format!("the value of tag {} exceeds 64 MiB", entry.tag))),
        }
    }

    fn read_bytes(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        self.validate_range(&(offset..offset.saturating_add(length)))?;
        let remaining_bytes = self.remaining_bytes.get().checked_sub(length);
        self.remaining_bytes.set(remaining_bytes.ok_or_else(|| self.reject_corrupt("its tags overlap"))?);
        let mut bytes = vec![0; length as usize];
        self.source.read_at(offset, &mut bytes).map_err(|cause| Error::io(self.name(), cause))?;
        Ok(bytes)
    }

    fn decode_entry(&self, bytes: &[u8]) -> Entry {
        let (count, value) = bytes[4..].split_at(self.word_bytes);
        let mut word = [0; 8];
        word[..self.word_bytes].copy_from_slice(value);
        let (tag, field_type) = (self.decode_integer(&bytes[..2]) as u16, self.decode_integer(&bytes[2..4]) as u16);
        Entry { tag, field_type, count: self.decode_integer(count), word }
    }

    fn decode_integer(&self, bytes: &[u8]) -> u64 {
        let append_byte = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, append_byte) } else { bytes.iter().rfold(0, append_byte) }
    }
}

impl Directory {
    pub fn contains(&self, tag: Tag) -> bool {
        self.iter_entries(tag).next().is_some()
    }

    fn iter_entries(&self, tag: Tag) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(move |entry| entry.tag == tag.to_u16())
    }
}
