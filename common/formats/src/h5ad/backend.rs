//! The operations that AnnData's layout needs from its container.

use std::ops::Range;
use std::rc::Rc;

use super::{Result, reject};
use crate::number::NumberType;

pub type Attributes = serde_json::Map<String, serde_json::Value>;

/// A hierarchy of groups and arrays. Paths are relative to the root, whose own path is empty.
pub trait Backend {
    /// Returns `None` if there is no node at `path`.
    fn open_node(&self, path: &str) -> Result<Option<Node>>;

    /// Returns the names of a group's children. Only for messages: a Zarr store may have no listing.
    fn list_children(&self, path: &str) -> Result<Vec<String>>;
}

pub struct Node {
    pub attributes: Attributes,
    /// `None` for a group.
    pub array: Option<Rc<dyn StoredArray>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DataType {
    NumberType(NumberType),
    /// One byte per value.
    Boolean,
    Text,
    Unsupported,
}

/// An array that is read by ranges of its first axis, in row-major order. A scalar has one row.
pub trait StoredArray {
    fn shape(&self) -> &[u64];

    fn data_type(&self) -> DataType;

    /// The row count of a chunk, if each read decodes whole chunks and the caller should therefore cache them.
    fn chunk_row_count(&self) -> Option<u64>;

    /// Reads numbers or booleans as they are stored.
    fn read_bytes(&self, rows: Range<u64>) -> Result<Vec<u8>>;

    fn read_strings(&self, rows: Range<u64>) -> Result<Vec<String>>;

    /// Returns the named fields of a record array, which is how files from 2018 store `obs`, `var` and `obsm`.
    fn open_fields(&self) -> Result<Vec<(String, Rc<dyn StoredArray>)>> {
        reject("expected a group or a record array, found a plain array")
    }
}

/// Rejects a chunk shape that is corrupt, before a chunk is allocated.
pub fn validate_chunk_shape(shape: &[u64], element_size: u64) -> Result<usize> {
    /// HDF5's own limit before version 2.0.
    const MAX_CHUNK_BYTES: u64 = 1 << 32;
    match shape.iter().try_fold(element_size, |size, &segment| size.checked_mul(segment)) {
        Some(size @ 1..=MAX_CHUNK_BYTES) => Ok(size as usize),
        _ => reject(format!("a chunk has the shape {shape:?}; expected 1 to {MAX_CHUNK_BYTES} bytes")),
    }
}
