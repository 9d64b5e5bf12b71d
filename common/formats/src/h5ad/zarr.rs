//! The Zarr backend, for format versions 2 and 3.

use std::error::Error;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;
use zarrs::array::{Array, ArrayBytes, ArrayError, ArraySubset, CodecError, CodecOptions, FromArrayBytes, data_type};
use zarrs::storage::{ReadableStorageTraits, StorageError, StoreKey};

use super::backend::{Backend, DataType, Node, StoredArray};
use super::{AnnDataError, Result, reject};
use crate::image::Files;
use crate::image::zarr::{create_array, read_node};
use crate::panics::catch_silently;
use crate::zarr_storage::{ZarrStorage, find_number_type};

pub struct ZarrBackend {
    files: Arc<dyn Files>,
    root: String,
}

struct ZarrArray {
    path: String,
    array: Array<ZarrStorage>,
    chunk_row_count: u64,
}

impl ZarrBackend {
    pub fn new(files: Arc<dyn Files>, root: &str) -> Self {
        Self { files, root: root.to_owned() }
    }

    fn read_json(&self, key: &str) -> Result<Value> {
        let key = StoreKey::new(key).map_err(|error| AnnDataError::Malformed(error.to_string()))?;
        let storage = ZarrStorage::new(self.files.clone(), &self.root);
        let bytes = storage.get(&key).map_err(|error| convert_storage_error(key.as_str(), error))?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default())
    }
}

impl Backend for ZarrBackend {
    fn open_node(&self, path: &str) -> Result<Option<Node>> {
        let directory = format!("{}/{path}", self.root.trim_end_matches('/'));
        let directory = directory.trim_end_matches('/');
        let Some((metadata, attributes)) = read_node(self.files.as_ref(), directory, &mut Vec::new())? else {
            return Ok(None);
        };
        let attributes = if let Value::Object(attributes) = attributes { attributes } else { Default::default() };
        if metadata.get("shape").is_none() {
            return Ok(Some(Node { attributes, array: None }));
        }
        // Each array is opened as a root, since zarrs rejects names that anndata uses, such as `__categories`.
        let (array, chunk_shape) = create_array(ZarrStorage::new(self.files.clone(), directory), metadata)
            .map_err(|problem| AnnDataError::Malformed(format!("{path}: {problem}")))?;
        let chunk_row_count = chunk_shape.first().map_or(1, |&extent| extent as u64);
        Ok(Some(Node { attributes, array: Some(Rc::new(ZarrArray { path: path.to_owned(), array, chunk_row_count })) }))
    }

    /// Uses the consolidated metadata, which anndata writes by default.
    fn list_children(&self, path: &str) -> Result<Vec<String>> {
        let (version_3, version_2) = (self.read_json("zarr.json")?, self.read_json(".zmetadata")?);
        let entries = version_3["consolidated_metadata"]["metadata"].as_object().or(version_2["metadata"].as_object());
        let prefix = format!("{path}/");
        let keys = entries.into_iter().flat_map(|entries| entries.keys());
        let names = keys.filter_map(|key| key.strip_prefix(&prefix)?.split('/').next());
        let names: std::collections::BTreeSet<_> = names.filter(|name| !name.starts_with('.')).collect();
        Ok(names.into_iter().map(String::from).collect())
    }
}

impl ZarrArray {
    fn retrieve_rows<T: FromArrayBytes>(&self, rows: Range<u64>) -> Result<T> {
        let mut ranges: Vec<_> = self.array.shape().iter().map(|&extent| 0..extent).collect();
        if let Some(first_axis) = ranges.first_mut() {
            *first_axis = rows;
        }
        let path = &self.path;
        // Tasks already run in parallel, and a panic is silent only on this thread.
        let options = CodecOptions::default().with_concurrent_target(1);
        let subset = ArraySubset::new_with_ranges(&ranges);
        let Some(result) = catch_silently(|| self.array.retrieve_array_subset_opt(&subset, &options)) else {
            return reject(format!("{path}: a chunk is corrupt"));
        };
        result.map_err(|error| match error {
            ArrayError::StorageError(error) | ArrayError::CodecError(CodecError::StorageError(error)) => {
                convert_storage_error(path, error)
            }
            other => describe_root_cause(path, other),
        })
    }
}

impl StoredArray for ZarrArray {
    fn shape(&self) -> &[u64] {
        self.array.shape()
    }

    fn data_type(&self) -> DataType {
        let stored_type = self.array.data_type();
        if let Some(number_type) = find_number_type(stored_type) {
            DataType::NumberType(number_type)
        } else if stored_type.is::<data_type::BoolDataType>() {
            DataType::Boolean
        } else if stored_type.is::<data_type::StringDataType>()
            || stored_type.is::<data_type::FixedLengthUTF32DataType>()
        {
            DataType::Text
        } else {
            DataType::Unsupported
        }
    }

    fn chunk_row_count(&self) -> Option<u64> {
        Some(self.chunk_row_count)
    }

    fn read_bytes(&self, rows: Range<u64>) -> Result<Vec<u8>> {
        let bytes = self.retrieve_rows::<ArrayBytes>(rows)?.into_fixed();
        Ok(bytes.map_err(|error| describe_root_cause(&self.path, error))?.into_owned())
    }

    fn read_strings(&self, rows: Range<u64>) -> Result<Vec<String>> {
        let Some(string_bytes) = self.array.data_type().fixed_size() else { return self.retrieve_rows(rows) };
        let decode_utf32 = |bytes: &[u8]| {
            let code_points = bytes.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word));
            code_points.take_while(|&code_point| code_point != 0).filter_map(char::from_u32).collect()
        };
        Ok(self.read_bytes(rows)?.chunks_exact(string_bytes.max(1)).map(decode_utf32).collect())
    }
}

/// Keeps an I/O error apart from a format error, so that the task is retried.
fn convert_storage_error(path: &str, error: StorageError) -> AnnDataError {
    match error {
        StorageError::IOError(cause) => io::Error::new(cause.kind(), cause).into(),
        other => describe_root_cause(path, other),
    }
}

fn describe_root_cause(path: &str, error: impl Error) -> AnnDataError {
    AnnDataError::Malformed(format!("{path}: {error}"))
}
