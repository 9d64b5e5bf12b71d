//! N-dimensional images in TIFF, PNG, `.npy` or Zarr format, read by rectangular windows of a plane.

mod dense;
pub(crate) mod files;
mod png;
mod sample_type;
mod samples;
#[cfg(test)]
mod tests;
mod tiff;
#[cfg_attr(not(feature = "zarr"), path = "zarr_disabled.rs")]
pub(crate) mod zarr;

use std::ops::Range;
use std::sync::Arc;

pub use files::{Files, LocalFiles};
pub use sample_type::SampleType;
use spotsne_core::Source;
pub(crate) use zarr::find_root_prefix as find_zarr_root;

use self::dense::DenseArray;
use self::zarr::ChunkedArray;
use crate::number::{NumberType, Value};
use crate::zip_archive::{self, ZipArchive};
use crate::{Error, Result, npy, read_bytes};

/// Maximum length of an axis; it exceeds that of any microscope tile or stitched label image.
pub const MAX_EXTENT: usize = 1 << 20;

pub struct Image {
    pub name: String,
    pub shape: Vec<usize>,
    /// One lower-case letter per axis, if the file's metadata names them.
    pub axes: Option<String>,
    pub data_type: NumberType,
    /// Set if the meaning of the leading axes must not be guessed.
    pub ambiguity: Option<Ambiguity>,
    significant_bits: Option<u8>,
    storage: Storage,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ambiguity {
    /// The file has this many independent images, such as stage positions.
    Series(usize),
    /// The file has axis metadata that cannot be applied, for this reason. Its pages form one axis.
    UnknownAxes(String),
}

enum Storage {
    Dense(DenseArray),
    Zarr(Box<ChunkedArray>),
}

/// The rows and the columns of a rectangle.
pub type Window = [Range<usize>; 2];

/// One two-dimensional slice of an image.
#[derive(Clone, Debug)]
pub struct Plane {
    pub y_axis: usize,
    pub x_axis: usize,
    /// Index along each axis; 0 for `y_axis` and `x_axis`.
    pub index: Vec<usize>,
}

impl Image {
    fn new(name: &str, shape: Vec<usize>, data_type: NumberType, storage: Storage) -> Image {
        Image { name: name.to_owned(), shape, axes: None, data_type, ambiguity: None, significant_bits: None, storage }
    }

    /// Opens a file or a Zarr directory, reading only its metadata.
    pub fn open(files: &Arc<dyn Files>, path: &str) -> Result<Image> {
        match files::open_if_present(files.as_ref(), path)? {
            Some(source) => Image::from_source(source),
            None => zarr::open_image(files, path)?.validate_shape(),
        }
    }

    pub fn from_source(source: Arc<dyn Source>) -> Result<Image> {
        let start = read_bytes(source.as_ref(), 0..source.len().min(8))?;
        if start.starts_with(npy::MAGIC) {
            return Image::from_npy(source)?.validate_shape();
        }
        if let Some(magic) = tiff::MAGIC_NUMBERS.iter().find(|magic| start.starts_with(magic)) {
            return tiff::open_image(source, magic)?.validate_shape();
        }
        if start.starts_with(png::MAGIC) {
            return png::open_image(source)?.validate_shape();
        }
        if start.starts_with(zip_archive::MAGIC) {
            return zarr::open_zipped_image(ZipArchive::open(source)?)?.validate_shape();
        }
        let problem = if start.is_empty() { "the file is empty" } else { "not a TIFF, PNG, .npy or Zarr image" };
        Err(Error::invalid(source.name(), problem))
    }

    fn from_npy(source: Arc<dyn Source>) -> Result<Image> {
        let header = npy::Header::read(source.as_ref())?;
        let shape = header.shape.iter().map(|&extent| extent as usize).collect();
        let dense = DenseArray::from_file(source.clone(), header.data_offset, header.fortran_order);
        Ok(Image::new(source.name(), shape, header.number, Storage::Dense(dense)))
    }

    fn validate_shape(self) -> Result<Image> {
        if self.shape.len() < 2 || self.shape.iter().any(|extent| !(1..=MAX_EXTENT).contains(extent)) {
            let constraint = format!("an image must have at least 2 axes with lengths in [1, {MAX_EXTENT}]");
            return Err(Error::invalid(&self.name, format!("{constraint}, got shape {:?}", self.shape)));
        }
        Ok(self)
    }

    /// Reshapes the first axis into `extents`. Returns false unless the storage is dense and in C order.
    pub(crate) fn split_first_axis(&mut self, extents: &[usize]) -> bool {
        let can_reshape = matches!(&self.storage, Storage::Dense(dense) if !dense.fortran_order);
        if can_reshape {
            self.shape.splice(..1, extents.iter().copied());
            self.axes = None;
        }
        can_reshape
    }

    /// Returns the numbers of rows and columns that are decompressed together. Uncompressed data has one row.
    pub fn get_chunk_shape(&self, plane: &Plane) -> [usize; 2] {
        let [height, width] = [plane.y_axis, plane.x_axis].map(|axis| self.shape[axis]);
        let [chunk_height, chunk_width] = match &self.storage {
            Storage::Dense(dense) => dense.bytes.get_chunk_shape().unwrap_or([1, width]),
            Storage::Zarr(chunked) => [plane.y_axis, plane.x_axis].map(|axis| chunked.get_chunk_extent(axis)),
        };
        [chunk_height.min(height), chunk_width.min(width)]
    }

    pub fn get_sample_type(&self) -> SampleType {
        SampleType::new(self.data_type, self.significant_bits)
    }

    /// Reads full-width `rows` of `plane` into `out`.
    pub fn read_rows<T: Value>(&self, plane: &Plane, rows: Range<usize>, out: &mut [T]) -> Result<()> {
        self.read_window(plane, [rows, 0..self.shape[plane.x_axis]], out)
    }

    /// Reads a window of `plane` into `out`, in row-major order. Only the chunks that it overlaps are decoded.
    pub fn read_window<T: Value>(&self, plane: &Plane, window: Window, out: &mut [T]) -> Result<()> {
        let [rows, columns] = &window;
        assert!(rows.end <= self.shape[plane.y_axis] && columns.end <= self.shape[plane.x_axis]);
        assert!(plane.index.iter().zip(&self.shape).all(|(index, extent)| index < extent));
        assert_eq!(out.len(), rows.len() * columns.len());
        if out.is_empty() {
            return Ok(());
        }
        match &self.storage {
            Storage::Dense(dense) => dense.read_window(self, plane, window, out),
            Storage::Zarr(chunked) => chunked.read_window(self, plane, window, out),
        }
    }
}
