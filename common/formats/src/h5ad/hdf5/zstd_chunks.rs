//! Decodes datasets that use hdf5plugin's Zstandard filter. hdf5-pure locates their chunks but has no filter plugins.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use hdf5_pure::{Chunk, Dataset, FilterDisposition, FilterId, Superblock};
use spotsne_core::Source;

use crate::h5ad::backend::validate_chunk_shape;
use crate::h5ad::{AnnDataError, Result, reject};

const ZSTD_FILTER_ID: u16 = 32015;
/// A variable-length string is stored as its length (4 bytes), a heap address (8) and an object index (4).
const STRING_REFERENCE_BYTES: usize = 16;
/// The size of a global heap collection's header, and of each object's header.
const HEAP_HEADER_BYTES: u64 = 16;

pub struct ZstdChunks {
    dataset: Dataset,
    source: Arc<dyn Source>,
    /// The offset to which heap addresses are relative.
    base_address: u64,
    /// Sorted by offset, and read on first use.
    chunks: OnceCell<Vec<Chunk>>,
    chunk_shape: [u64; 2],
    chunk_bytes: usize,
    column_count: u64,
    element_size: usize,
}

impl ZstdChunks {
    /// Returns `None` unless `dataset` is a vector or matrix with the Zstandard filter.
    pub fn open(dataset: &Dataset, source: Arc<dyn Source>, superblock: &Superblock) -> Result<Option<Self>> {
        if !dataset.filters()?.iter().any(|filter| filter.get() == ZSTD_FILTER_ID) {
            return Ok(None);
        }
        let (column_count, chunk_shape) = match (&dataset.shape()?[..], dataset.chunk_shape()?.as_deref()) {
            ([_], Some(&[chunk_rows])) => (1, [chunk_rows, 1]),
            (&[_, column_count], Some(&[chunk_rows, chunk_columns])) => (column_count, [chunk_rows, chunk_columns]),
            _ => return Ok(None),
        };
        let element_size = dataset.element_size()?;
        Ok(Some(Self {
            dataset: dataset.clone(),
            source,
            base_address: superblock.base_address.get(),
            chunks: OnceCell::new(),
            chunk_shape,
            chunk_bytes: validate_chunk_shape(&chunk_shape, element_size)?,
            column_count,
            element_size: element_size as usize,
        }))
    }

    pub fn chunk_row_count(&self) -> u64 {
        self.chunk_shape[0]
    }

    /// Returns the stored bytes of `rows`. A chunk that was never written is zero, the fill value that anndata uses.
    pub fn read_rows(&self, rows: Range<u64>) -> Result<Vec<u8>> {
        let [chunk_rows, chunk_columns] = self.chunk_shape;
        let output_size = validate_chunk_shape(&[rows.end - rows.start, self.column_count], self.element_size as u64)?;
        let mut output = vec![0; output_size];
        let chunks = self.list_chunks()?;
        let get_origin = |chunk: &Chunk| [0, 1].map(|axis| chunk.offset.get(axis).copied().unwrap_or(0));
        let first_chunk = chunks.partition_point(|chunk| get_origin(chunk)[0].saturating_add(chunk_rows) <= rows.start);
        for chunk in chunks[first_chunk..].iter().take_while(|chunk| get_origin(chunk)[0] < rows.end) {
            let [first_row, first_column] = get_origin(chunk);
            if first_column >= self.column_count {
                continue;
            }
            let decoded = self.decode_chunk(chunk)?;
            let length = chunk_columns.min(self.column_count - first_column) as usize * self.element_size;
            for row in rows.start.max(first_row)..rows.end.min(first_row + chunk_rows) {
                let from = ((row - first_row) * chunk_columns) as usize * self.element_size;
                let to = ((row - rows.start) * self.column_count + first_column) as usize * self.element_size;
                output[to..to + length].copy_from_slice(&decoded[from..from + length]);
            }
        }
        Ok(output)
    }

    fn list_chunks(&self) -> Result<&[Chunk]> {
        if let Some(chunks) = self.chunks.get() {
            return Ok(chunks);
        }
        let mut chunks = self.dataset.chunks()?;
        chunks.sort_by(|a, b| a.offset.cmp(&b.offset));
        Ok(self.chunks.get_or_init(|| chunks))
    }

    fn decode_chunk(&self, chunk: &Chunk) -> Result<Vec<u8>> {
        let mut bytes =
            self.source.read_range(chunk.address..chunk.address.saturating_add(chunk.storage_size))?.to_vec();
        let filters = chunk.filters().dispositions().rev();
        for (filter, _) in filters.filter(|(_, disposition)| *disposition == FilterDisposition::Applied) {
            bytes = match filter.id() {
                id if id.get() == ZSTD_FILTER_ID => zstd::bulk::decompress(&bytes, self.chunk_bytes)
                    .map_err(|cause| AnnDataError::Malformed(format!("a Zstandard chunk is corrupt: {cause}")))?,
                FilterId::Shuffle => unshuffle_bytes(&bytes, self.element_size),
                id => return reject(format!("HDF5 filter {} is not supported together with Zstandard", id.get())),
            };
        }
        if bytes.len() != self.chunk_bytes {
            return reject(format!("a chunk has {} bytes; expected {}", bytes.len(), self.chunk_bytes));
        }
        Ok(bytes)
    }

    /// Resolves references to variable-length strings in the global heap, which is not compressed.
    pub fn resolve_strings(&self, references: &[u8]) -> Result<Vec<String>> {
        if self.element_size != STRING_REFERENCE_BYTES {
            return reject("compressed strings are supported only in files with 8-byte addresses");
        }
        let (mut strings, mut collection_address, mut objects) = (Vec::new(), None, HashMap::new());
        for reference in references.as_chunks::<STRING_REFERENCE_BYTES>().0 {
            let mut reference = &reference[..];
            let (length, address, index) = (reference.get_u32_le(), reference.get_u64_le(), reference.get_u32_le());
            if length == 0 {
                strings.push(String::new());
                continue;
            }
            if collection_address.replace(address) != Some(address) {
                objects = self.read_heap_collection(address.saturating_add(self.base_address))?;
            }
            let Some(text) = objects.get(&index).and_then(|object| object.get(..length as usize)) else {
                return reject(format!("the global heap has no string {index} of {length} bytes"));
            };
            strings.push(String::from_utf8_lossy(text).into_owned());
        }
        Ok(strings)
    }

    /// Returns a collection's objects by index. See "Global Heap" in the HDF5 file format specification.
    fn read_heap_collection(&self, address: u64) -> Result<HashMap<u32, Bytes>> {
        let header = self.source.read_range(address..address.saturating_add(HEAP_HEADER_BYTES))?;
        let size = header.slice(8..).get_u64_le();
        if !header.starts_with(b"GCOL") || size < HEAP_HEADER_BYTES {
            return reject(format!("the global heap at offset {address} is corrupt"));
        }
        let mut remainder = self.source.read_range(address + HEAP_HEADER_BYTES..address.saturating_add(size))?;
        let mut objects = HashMap::new();
        while remainder.len() as u64 >= HEAP_HEADER_BYTES {
            let object_header = remainder.split_to(HEAP_HEADER_BYTES as usize);
            let (index, size) = (object_header.slice(..2).get_u16_le(), object_header.slice(8..).get_u64_le());
            // Index 0 is the free space at the end.
            if index == 0 || size > remainder.len() as u64 {
                break;
            }
            objects.insert(index.into(), remainder.slice(..size as usize));
            remainder.advance((size as usize).next_multiple_of(8).min(remainder.len()));
        }
        Ok(objects)
    }
}

/// Inverts HDF5's shuffle filter, which stores the first byte of all elements, then the second, and so on.
fn unshuffle_bytes(shuffled: &[u8], element_size: usize) -> Vec<u8> {
    let element_count = shuffled.len() / element_size;
    let get_element = |element| (0..element_size).map(move |byte| shuffled[byte * element_count + element]);
    (0..element_count).flat_map(get_element).collect()
}
