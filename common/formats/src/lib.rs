//! File readers and writers. Readers take a [`Source`](spotsne_core::Source), never a path.

// Helpers that only a disabled format uses are not gated one by one.
#![cfg_attr(not(all(feature = "h5ad", feature = "parquet", feature = "zarr")), allow(unused))]

mod cache;
pub mod calibration;
pub mod cells;
pub mod codebook;
pub mod decode_summary;
pub mod embedding;
mod error;
pub mod experiment;
pub mod fcs;
mod feature;
#[cfg(feature = "h5ad")]
pub mod h5ad;
pub mod image;
pub mod labels;
pub mod npy;
pub mod number;
pub mod ome_zarr;
mod paged;
mod panics;
#[cfg_attr(not(feature = "parquet"), path = "parquet_disabled.rs")]
pub mod parquet;
pub mod phrases;
pub mod qc;
pub mod spots;
pub mod spots_parquet;
pub mod table;
pub mod text;
pub mod transforms;
pub mod typed_column;
#[cfg(feature = "zarr")]
pub mod zarr_storage;
mod zip_archive;

pub use error::read_bytes;
pub use feature::Feature;
pub use spotsne_core::{Error, Result};
