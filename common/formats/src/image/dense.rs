//! Reads planes from a contiguous array in C or Fortran order, with any axis permutation.

use std::cell::Cell;
use std::sync::Arc;

use spotsne_core::Source;

use super::samples::StridedWindow;
use super::{Image, Plane, Window};
use crate::cache::BlockCache;
use crate::number::Value;
use crate::{Error, Result};

/// Small enough that a block is still in the CPU's cache when it is converted.
const BLOCK_BYTES: usize = 256 << 10;
/// Reading this many unneeded bytes of a file costs about as much as another system call.
const MAX_GAP_BYTES: usize = 16 << 10;

thread_local! {
    /// Reused between reads, because allocating a buffer costs as much as the read.
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Random access to an array's uncompressed bytes, independent of the file's chunking and compression.
pub trait ByteArray: Send + Sync {
    fn read_at(&self, start: usize, buffer: &mut [u8]) -> Result<()>;

    /// Returns the numbers of rows and columns that are decoded together, unless the bytes are read as stored.
    fn get_chunk_shape(&self) -> Option<[usize; 2]> {
        None
    }
}

struct FileRegion {
    source: Arc<dyn Source>,
    offset: u64,
}

impl ByteArray for FileRegion {
    fn read_at(&self, start: usize, buffer: &mut [u8]) -> Result<()> {
        self.source.read_at(self.offset + start as u64, buffer).map_err(|cause| Error::io(self.source.name(), cause))
    }
}

pub struct DenseArray {
    pub bytes: Box<dyn ByteArray>,
    pub fortran_order: bool,
    cache: BlockCache,
}

impl DenseArray {
    pub fn new(bytes: impl ByteArray + 'static, fortran_order: bool) -> DenseArray {
        DenseArray { bytes: Box::new(bytes), fortran_order, cache: BlockCache::with_image_capacity() }
    }

    pub fn from_file(source: Arc<dyn Source>, offset: u64, fortran_order: bool) -> DenseArray {
        DenseArray::new(FileRegion { source, offset }, fortran_order)
    }

    /// Reads a window of `plane` in blocks of lines, where a line is one index of the slower of the y and x axes.
    ///
    /// Interleaved planes request the same blocks, which are cached so that each is read once.
    pub fn read_window<T: Value>(&self, image: &Image, plane: &Plane, window: Window, out: &mut [T]) -> Result<()> {
        let strides = compute_strides(&image.shape, self.fortran_order);
        let (item_size, out_width) = (image.data_type.size(), window[1].len());
        let lines_are_rows = (plane.y_axis < plane.x_axis) != self.fortran_order;
        let [y, x] = [(&window[0], strides[plane.y_axis]), (&window[1], strides[plane.x_axis])];
        let [(lines, line_stride), (items, item_stride)] = if lines_are_rows { [y, x] } else { [x, y] };
        let plane_offset: usize = plane.index.iter().zip(&strides).map(|(index, stride)| index * stride).sum();
        let first_item = plane_offset + lines.start * line_stride + items.start * item_stride;

        let gap_bytes = (line_stride - items.len() * item_stride) * item_size;
        let reads_whole_lines = gap_bytes <= if self.bytes.get_chunk_shape().is_some() { 0 } else { MAX_GAP_BYTES };
        let (line_length, offset_in_line) = match reads_whole_lines {
            true => (line_stride, first_item % line_stride),
            false => (items.len() * item_stride, first_item % item_stride),
        };
        let item_axis = if lines_are_rows { plane.x_axis } else { plane.y_axis };
        let is_interleaved = item_stride > 1 || line_length > image.shape[item_axis];

        let lines_per_block = (BLOCK_BYTES / (line_length * item_size)).max(1);
        for line in (0..lines.len()).step_by(lines_per_block) {
            let (start, count) =
                (first_item - offset_in_line + line * line_stride, lines_per_block.min(lines.len() - line));
            let block_bytes = count * line_length * item_size;
            let load = |block: &mut [u8]| {
                self.read_strided(start * item_size, line_length * item_size, line_stride * item_size, block)
            };
            let (size, strides, out) = match lines_are_rows {
                true => ([count, items.len()], [line_length, item_stride], &mut out[line * out_width..]),
                false => ([items.len(), count], [item_stride, line_length], &mut out[line..]),
            };
            let window = StridedWindow { start: offset_in_line, size, strides };
            if is_interleaved {
                let block = self.cache.get_or_load(&[start, line_length, count], || {
                    let mut block = vec![0; block_bytes];
                    load(&mut block).map(|()| block.into())
                })?;
                window.copy_values(&block, image.data_type, out, out_width);
            } else {
                let mut block = SCRATCH.take();
                block.resize(block.len().max(block_bytes), 0);
                load(&mut block[..block_bytes])?;
                window.copy_values(&block, image.data_type, out, out_width);
                SCRATCH.set(block);
            }
        }
        Ok(())
    }

    fn read_strided(&self, start: usize, length: usize, stride: usize, block: &mut [u8]) -> Result<()> {
        if length == stride {
            return self.bytes.read_at(start, block);
        }
        block
            .chunks_mut(length)
            .zip((start..).step_by(stride))
            .try_for_each(|(segment, start)| self.bytes.read_at(start, segment))
    }
}

/// Returns the stride of each axis, in elements.
fn compute_strides(shape: &[usize], fortran_order: bool) -> Vec<usize> {
    let inner_extents = |axis: usize| if fortran_order { &shape[..axis] } else { &shape[axis + 1..] };
    (0..shape.len()).map(|axis| inner_extents(axis).iter().product()).collect()
}
