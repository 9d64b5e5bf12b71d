//! Adapts [`Files`] and [`NumberType`] to the storage interface and data types of `zarrs`.

use std::io;
use std::sync::Arc;

use spotsne_core::Source;
use zarrs::array::{DataType, data_type};
use zarrs::storage::byte_range::{ByteRange, ByteRangeIterator, InvalidByteRangeError};
use zarrs::storage::{Bytes, MaybeBytesIterator, ReadableStorageTraits, StorageError, StoreKey};

use crate::image::Files;
use crate::number::{Kind, NumberType};

/// A read-only Zarr store in which the key `k` is the file `{root}/{k}`.
pub struct ZarrStorage {
    files: Arc<dyn Files>,
    root: String,
}

impl ZarrStorage {
    /// With an empty `root`, keys are passed to `files` unchanged.
    pub fn new(files: Arc<dyn Files>, root: &str) -> Self {
        Self { files, root: root.to_owned() }
    }

    /// Returns `None` for a missing key, which is no error: Zarr omits chunks that hold only the fill value.
    fn open_key(&self, key: &StoreKey) -> Result<Option<Arc<dyn Source>>, StorageError> {
        let separator = if self.root.is_empty() || self.root.ends_with('/') { "" } else { "/" };
        match self.files.open(&format!("{}{separator}{}", self.root, key.as_str())) {
            Ok(source) => Ok(Some(source)),
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
            Err(cause) => Err(cause.into()),
        }
    }
}

impl ReadableStorageTraits for ZarrStorage {
    fn get_partial_many<'a>(
        &'a self,
        key: &StoreKey,
        byte_ranges: ByteRangeIterator<'a>,
    ) -> Result<MaybeBytesIterator<'a>, StorageError> {
        let Some(source) = self.open_key(key)? else { return Ok(None) };
        Ok(Some(Box::new(byte_ranges.map(move |byte_range| read_byte_range(&*source, byte_range)))))
    }

    fn size_key(&self, key: &StoreKey) -> Result<Option<u64>, StorageError> {
        Ok(self.open_key(key)?.map(|source| source.len()))
    }

    fn supports_get_partial(&self) -> bool {
        true
    }
}

/// `ByteRange::to_range` is not used because it overflows on the ranges of a corrupt shard index.
fn read_byte_range(source: &dyn Source, byte_range: ByteRange) -> Result<Bytes, StorageError> {
    let size = source.len();
    let range = match byte_range {
        ByteRange::FromStart(start, None) => Some(start..size),
        ByteRange::FromStart(start, Some(length)) => start.checked_add(length).map(|end| start..end),
        ByteRange::Suffix(length) => size.checked_sub(length).map(|start| start..size),
    };
    match range {
        Some(range) if range.start <= range.end && range.end <= size => Ok(source.read_range(range)?),
        _ => Err(InvalidByteRangeError::new(byte_range, size).into()),
    }
}

/// Returns the equivalent of an integer or float `stored_type`, in the native byte order that `zarrs` decodes to.
pub(crate) fn find_number_type(stored_type: &DataType) -> Option<NumberType> {
    let number_types = [
        (data_type::uint8(), Kind::U8),
        (data_type::uint16(), Kind::U16),
        (data_type::uint32(), Kind::U32),
        (data_type::uint64(), Kind::U64),
        (data_type::int8(), Kind::I8),
        (data_type::int16(), Kind::I16),
        (data_type::int32(), Kind::I32),
        (data_type::int64(), Kind::I64),
        (data_type::float16(), Kind::F16),
        (data_type::float32(), Kind::F32),
        (data_type::float64(), Kind::F64),
    ];
    let (_, kind) = number_types.into_iter().find(|(number_type, _)| number_type == stored_type)?;
    Some(NumberType { kind, big_endian: cfg!(target_endian = "big") })
}
