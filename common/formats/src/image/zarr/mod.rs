//! Zarr 2 and 3 arrays, read with `zarrs`, either alone or as the full-resolution level of an OME-Zarr image.

mod chunks;
mod codecs;
mod hierarchy;
#[cfg(test)]
mod tests;
mod zip_store;

use std::ops::Range;
use std::sync::Arc;

use self::chunks::ChunkReader;
pub(crate) use self::chunks::create_array;
pub(crate) use self::hierarchy::read_node;
pub(super) use self::hierarchy::{ArrayLocation, find_array};
use self::zip_store::ZipStore;
pub(crate) use self::zip_store::find_root_prefix;
use super::samples::StridedWindow;
use super::{Files, Image, Plane, Storage, Window};
use crate::cache::BlockCache;
use crate::number::Value;
use crate::zip_archive::ZipArchive;
use crate::{Error, Result};

/// A Zarr array with a cache of decoded chunks, which adjacent row ranges and planes share.
pub struct ChunkedArray {
    reader: ChunkReader,
    chunk_cache: BlockCache,
}

/// Opens the array or OME-Zarr image at `path`, reading only its metadata.
pub fn open_image(files: &Arc<dyn Files>, path: &str) -> Result<Image> {
    let ArrayLocation { directory, metadata, axes, .. } = find_array(files.as_ref(), path)?;
    let reader = ChunkReader::new(files, directory, metadata).map_err(|problem| Error::invalid(path, problem))?;
    let (shape, data_type) = (reader.get_array_shape(), reader.data_type);
    let storage = Storage::Zarr(Box::new(ChunkedArray { reader, chunk_cache: BlockCache::with_image_capacity() }));
    Ok(Image { axes: axes.filter(|axes| axes.len() == shape.len()), ..Image::new(path, shape, data_type, storage) })
}

/// Opens the array or OME-Zarr image in a zip store.
pub fn open_zipped_image(archive: ZipArchive) -> Result<Image> {
    let name = archive.name().to_owned();
    let root_prefix = find_root_prefix(&archive).map(str::to_owned);
    let root_prefix = root_prefix.ok_or_else(|| Error::invalid(&name, "the zip file is not a single Zarr store"))?;
    open_image(&(Arc::new(ZipStore { archive, root_prefix }) as Arc<dyn Files>), &name)
}

impl ChunkedArray {
    pub fn get_chunk_extent(&self, axis: usize) -> usize {
        self.reader.chunk_shape[axis]
    }

    /// Reads a window of `plane` into `out`, converting straight from each cached chunk.
    pub fn read_window<T: Value>(&self, image: &Image, plane: &Plane, window: Window, out: &mut [T]) -> Result<()> {
        let (chunk_shape, &Plane { y_axis, x_axis, ref index }) = (&self.reader.chunk_shape, plane);
        let (strides, [rows, columns]) = (&self.reader.chunk_strides, window);
        let plane_offset: usize = (0..index.len()).map(|axis| index[axis] % chunk_shape[axis] * strides[axis]).sum();
        let mut chunk_indices: Vec<_> = index.iter().zip(chunk_shape).map(|(index, extent)| index / extent).collect();
        for (chunk_row, y) in split_by_chunk(&rows, chunk_shape[y_axis]) {
            for (chunk_column, x) in split_by_chunk(&columns, chunk_shape[x_axis]) {
                (chunk_indices[y_axis], chunk_indices[x_axis]) = (chunk_row, chunk_column);
                let out = &mut out[(y.start - rows.start) * columns.len() + x.start - columns.start..];
                // An absent chunk is cached as an empty block.
                let load_chunk = || self.reader.read_chunk(&chunk_indices).map(Option::unwrap_or_default);
                let chunk = self.chunk_cache.get_or_load(&chunk_indices, load_chunk)?;
                if chunk.is_empty() {
                    let fill_value = self.reader.decode_fill_value();
                    out.chunks_mut(columns.len()).take(y.len()).for_each(|row| row[..x.len()].fill(fill_value));
                } else {
                    let start = plane_offset
                        + y.start % chunk_shape[y_axis] * strides[y_axis]
                        + x.start % chunk_shape[x_axis] * strides[x_axis];
                    let window =
                        StridedWindow { start, size: [y.len(), x.len()], strides: [strides[y_axis], strides[x_axis]] };
                    window.copy_values(&chunk, image.data_type, out, columns.len());
                }
            }
        }
        Ok(())
    }
}

/// Returns the index of each chunk that `range` overlaps, with the part of `range` that is in it.
fn split_by_chunk(range: &Range<usize>, chunk_extent: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    (range.start / chunk_extent..range.end.div_ceil(chunk_extent))
        .map(move |index| (index, range.start.max(index * chunk_extent)..range.end.min((index + 1) * chunk_extent)))
}
