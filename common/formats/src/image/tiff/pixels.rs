//! Presents pages as one C-order array with the axes page, planar sample, row, column and interleaved sample.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use spotsne_core::Source;

use super::page::{Geometry, Page};
use crate::cache::BlockCache;
use crate::image::dense::ByteArray;
use crate::{Error, Result, read_bytes};

/// Exceeds the expansion of incompressible data by any codec, together with its headers.
const MAX_EXPANSION_RATIO: usize = 4;
const MAX_HEADER_BYTES: usize = 1 << 20;

pub struct PageReader {
    source: Arc<dyn Source>,
    geometry: Geometry,
    pages: Vec<Page>,
    cache: BlockCache,
}

/// A byte range that is contiguous both in the logical array and in one decoded strip or tile.
struct ChunkSegment {
    page_index: usize,
    chunk_index: usize,
    byte_range: Range<usize>,
}

impl PageReader {
    pub fn new(source: Arc<dyn Source>, geometry: Geometry, pages: Vec<Page>) -> PageReader {
        PageReader { source, geometry, pages, cache: BlockCache::with_image_capacity() }
    }

    /// Returns the longest segment at the start of `range`.
    fn locate_segment(&self, range: &Range<usize>) -> ChunkSegment {
        let geometry = &self.geometry;
        let &Geometry { height, width, separate_samples, chunk_shape: [chunk_height, _], .. } = geometry;
        let (row_bytes, chunk_row_bytes) = (width * geometry.get_pixel_bytes(), geometry.get_chunk_row_bytes());
        let (row_index, byte_in_row) = (range.start / row_bytes, range.start % row_bytes);
        let (plane, y) = (row_index / height, row_index % height);
        let [down, across] = geometry.count_chunks();
        let chunk_index = (plane % separate_samples * down + y / chunk_height) * across + byte_in_row / chunk_row_bytes;
        let start = y % chunk_height * chunk_row_bytes + byte_in_row % chunk_row_bytes;
        let length = if chunk_row_bytes == row_bytes {
            geometry.count_chunk_rows(chunk_index) * row_bytes - start
        } else {
            (chunk_row_bytes - byte_in_row % chunk_row_bytes).min(row_bytes - byte_in_row)
        };
        let byte_range = start..start + length.min(range.len());
        ChunkSegment { page_index: plane / separate_samples, chunk_index, byte_range }
    }

    fn iter_segments(&self, mut range: Range<usize>) -> impl Iterator<Item = ChunkSegment> {
        std::iter::from_fn(move || {
            let segment = (!range.is_empty()).then(|| self.locate_segment(&range))?;
            range.start += segment.byte_range.len();
            Some(segment)
        })
    }

    /// Reads strips that are adjacent in the file with one call.
    fn read_uncompressed(&self, start: usize, mut buffer: &mut [u8]) -> io::Result<()> {
        let locate_in_file = |ChunkSegment { page_index, chunk_index, byte_range }| {
            let chunk: &Range<u64> = &self.pages[page_index].chunks[chunk_index];
            ((!chunk.is_empty()).then(|| chunk.start + byte_range.start as u64), byte_range.len())
        };
        let mut segments = self.iter_segments(start..start + buffer.len()).map(locate_in_file).peekable();
        while let Some((offset, mut length)) = segments.next() {
            while let Some(next) = segments.next_if(|next| next.0 == offset.map(|offset| offset + length as u64)) {
                length += next.1;
            }
            let part = buffer.split_off_mut(..length).expect("the segments cover the buffer");
            match offset {
                Some(offset) => self.source.read_at(offset, part)?,
                None => part.fill(0),
            }
        }
        Ok(())
    }

    fn decode_chunk(&self, page: &Page, chunk_index: usize) -> Result<Bytes> {
        let (geometry, range) = (&self.geometry, &page.chunks[chunk_index]);
        let max_length = MAX_EXPANSION_RATIO * geometry.chunk_shape[0] * geometry.get_chunk_row_bytes();
        let end = range.end.min(range.start + (max_length + MAX_HEADER_BYTES) as u64);
        let encoded = read_bytes(self.source.as_ref(), range.start..end)?;
        let decoded = page.encoding.decode_chunk(&encoded, geometry, geometry.count_chunk_rows(chunk_index));
        decoded.map(Bytes::from).map_err(|cause| {
            Error::invalid(self.source.name(), format!("corrupt TIFF strip or tile at byte {}: {cause}", range.start))
        })
    }
}

impl ByteArray for PageReader {
    fn read_at(&self, start: usize, mut buffer: &mut [u8]) -> Result<()> {
        if self.geometry.is_uncompressed_strips {
            return self.read_uncompressed(start, buffer).map_err(|cause| Error::io(self.source.name(), cause));
        }
        for ChunkSegment { page_index, chunk_index, byte_range } in self.iter_segments(start..start + buffer.len()) {
            let page = &self.pages[page_index];
            let part = buffer.split_off_mut(..byte_range.len()).expect("the segments cover the buffer");
            if page.chunks[chunk_index].is_empty() {
                part.fill(0);
            } else {
                let chunk = self.cache.get_or_load(&[page_index, chunk_index], || self.decode_chunk(page, chunk_index));
                part.copy_from_slice(&chunk?[byte_range]);
            }
        }
        Ok(())
    }

    fn get_chunk_shape(&self) -> Option<[usize; 2]> {
        (!self.geometry.is_uncompressed_strips).then_some(self.geometry.chunk_shape)
    }
}
