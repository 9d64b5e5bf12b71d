//! One input of a table, and the detection of its format.

use std::sync::Arc;

use spotsne_core::Source;

use super::split_name;
use crate::image::Files;
use crate::{Result, read_bytes};

const PARQUET_MAGIC: &[u8] = b"PAR1";
/// An FCS file starts with its version, such as `FCS3.1`, and four spaces.
const FCS_MAGIC_BYTES: u64 = 10;

#[derive(Clone)]
pub struct TableInput {
    pub source: Arc<dyn Source>,
    /// Set for a Zarr store, whose keys are the files `{source.name()}/{key}`.
    pub store_files: Option<Arc<dyn Files>>,
}

impl From<Arc<dyn Source>> for TableInput {
    fn from(source: Arc<dyn Source>) -> Self {
        Self { source, store_files: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Fcs,
    AnnData,
    Parquet,
    Npy,
    Text,
}

impl Format {
    /// FCS and Parquet are detected by their magic bytes, and others by extension. Any other extension is text.
    pub fn detect(input: &TableInput) -> Result<Self> {
        let (source, size) = (&*input.source, input.source.len());
        if input.store_files.is_some() {
            return Ok(Self::AnnData);
        }
        let head = read_bytes(source, 0..size.min(FCS_MAGIC_BYTES))?;
        if let [b'F', b'C', b'S', b'1'..=b'9', b'.', b'0'..=b'9', b' ', b' ', b' ', b' '] = head[..] {
            return Ok(Self::Fcs);
        }
        // Parquet has its magic bytes at both ends, unlike a CSV whose first column is the gene PAR1.
        if head.starts_with(PARQUET_MAGIC)
            && read_bytes(source, size - PARQUET_MAGIC.len() as u64..size)? == PARQUET_MAGIC
        {
            return Ok(Self::Parquet);
        }
        Ok(Self::from_extension(source.name()).unwrap_or(Self::Text))
    }

    pub fn from_extension(file_name: &str) -> Option<Self> {
        Some(match split_name(file_name).1.as_str() {
            "fcs" | "lmd" => Self::Fcs,
            "h5ad" => Self::AnnData,
            "parquet" | "pq" => Self::Parquet,
            "npy" => Self::Npy,
            "csv" | "tsv" | "txt" | "csv.gz" | "tsv.gz" | "txt.gz" => Self::Text,
            _ => return None,
        })
    }
}
