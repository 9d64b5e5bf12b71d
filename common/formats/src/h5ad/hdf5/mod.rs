//! The HDF5 backend.

mod dataset;
pub mod object_header;
mod zstd_chunks;

use std::rc::Rc;
use std::sync::Arc;

use hdf5_pure::{AttrValue, ChunkCacheConfig, Error, File, FileAccessProperties, FormatError};
use serde_json::Value;
use spotsne_core::Source;

use super::Result;
use super::backend::{Attributes, Backend, Node};
use crate::paged::PagedSource;
use dataset::Hdf5Array;

/// A chunk that straddles two batches is decompressed once if a band of chunks across the matrix fits in this.
const CHUNK_CACHE_BYTES: usize = 256 << 20;
const CHUNK_CACHE_SLOT_COUNT: usize = 4096;

pub struct Hdf5Backend {
    file: File,
    source: Arc<PagedSource>,
}

impl Hdf5Backend {
    pub fn open(source: Arc<dyn Source>) -> Result<Self> {
        let source = Arc::new(PagedSource::new(source));
        let cache = ChunkCacheConfig::from_h5p_cache(CHUNK_CACHE_SLOT_COUNT, CHUNK_CACHE_BYTES);
        let properties = FileAccessProperties::new().with_chunk_cache(cache);
        Ok(Self { file: File::from_source_with_options(Hdf5Source(source.clone()), properties)?, source })
    }
}

impl Backend for Hdf5Backend {
    fn open_node(&self, path: &str) -> Result<Option<Node>> {
        match self.file.dataset(path) {
            Ok(dataset) => {
                let attributes = convert_attributes(dataset.attrs()?);
                let array = Hdf5Array::new(dataset, self.source.clone(), self.file.superblock())?;
                Ok(Some(Node { attributes, array: Some(Rc::new(array)) }))
            }
            Err(Error::NotADataset(_)) => {
                Ok(Some(Node { attributes: convert_attributes(self.file.group(path)?.attrs()?), array: None }))
            }
            Err(Error::NotAGroup(_) | Error::Format(FormatError::PathNotFound(_))) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn list_children(&self, path: &str) -> Result<Vec<String>> {
        let group = self.file.group(path)?;
        Ok([group.datasets()?, group.groups()?].concat())
    }
}

/// Converts strings and non-negative integers, which are all that AnnData's layout uses, to lists.
fn convert_attributes(attributes: impl IntoIterator<Item = (String, AttrValue)>) -> Attributes {
    let convert = |value: AttrValue| value.as_strings().map(Value::from).or_else(|| value.to_u64s().map(Value::from));
    attributes.into_iter().filter_map(|(name, value)| Some((name, convert(value)?))).collect()
}

struct Hdf5Source(Arc<PagedSource>);

impl hdf5_pure::Source for Hdf5Source {
    fn len(&self) -> u64 {
        self.0.len()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), FormatError> {
        self.0.read_at(offset, buffer).map_err(|cause| FormatError::Source(cause.to_string()))?;
        // hdf5-pure reads each chunk of an object header in one call.
        object_header::downgrade_layout_version(buffer);
        Ok(())
    }
}
