//! Replaces the `zarr` module when its Cargo feature is disabled. Opening a Zarr image fails.

use std::sync::Arc;

use super::{Files, Image, Plane, Window};
use crate::zip_archive::ZipArchive;
use crate::{Feature, Result};

/// Cannot be constructed.
pub enum ChunkedArray {}

impl ChunkedArray {
    pub fn get_chunk_extent(&self, _axis: usize) -> usize {
        match *self {}
    }

    pub fn read_window<T>(&self, _image: &Image, _plane: &Plane, _window: Window, _out: &mut [T]) -> Result<()> {
        match *self {}
    }
}

pub struct ArrayLocation {
    pub directory: String,
    pub metadata_paths: Vec<String>,
}

pub fn find_array(_files: &dyn Files, path: &str) -> Result<ArrayLocation> {
    Err(Feature::Zarr.create_error(path))
}

pub fn open_image(_files: &Arc<dyn Files>, path: &str) -> Result<Image> {
    Err(Feature::Zarr.create_error(format!("{path} is not a file")))
}

pub fn open_zipped_image(archive: ZipArchive) -> Result<Image> {
    Err(Feature::Zarr.create_error(archive.name()))
}

pub fn find_root_prefix(_archive: &ZipArchive) -> Option<&str> {
    None
}
