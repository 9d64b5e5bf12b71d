//! TIFF and BigTIFF files, with their OME, ImageJ or tifffile metadata.

mod codecs;
mod directory;
mod layout;
mod ome;
mod page;
mod pixels;

use std::sync::Arc;

use spotsne_core::Source;
use tiff::tags::Tag;

use self::directory::TiffFile;
use self::layout::{Layout, PageList};
use self::page::{Geometry, Page, find_full_resolution_pages};
use self::pixels::PageReader;
use super::dense::DenseArray;
use super::{Image, Storage};
use crate::{Error, Result};

pub const MAGIC_NUMBERS: [&[u8]; 4] = [b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"];

/// `magic` is the one of [`MAGIC_NUMBERS`] that `source` starts with.
pub fn open_image(source: Arc<dyn Source>, magic: &[u8]) -> Result<Image> {
    let file = TiffFile::new(source.clone(), magic);
    let directories = file.read_directories()?;
    let ifd_indices = find_full_resolution_pages(&file, &directories)?;
    let first_directory = &directories[ifd_indices[0]];
    let geometry = Geometry::read(&file, first_directory)?;
    let mut pages = Vec::new();
    for &index in &ifd_indices {
        if Geometry::read(&file, &directories[index])? != geometry {
            let problem = format!("page {} differs from the first in its size, type or layout", index + 1);
            return Err(Error::invalid(file.name(), problem)
                .with_hint("if the file has several series or positions, save each as its own file"));
        }
        pages.push(Some(Page::read(&file, &directories[index], &geometry)?));
    }

    // OME-XML is in the first IFD, even if that is a thumbnail. A description may be text in any encoding.
    let mut descriptions = file.read_byte_strings(&directories[0], Tag::ImageDescription)?;
    if ifd_indices[0] > 0 {
        descriptions.retain(|description| description.starts_with(b"<"));
        descriptions.extend(file.read_byte_strings(first_directory, Tag::ImageDescription)?);
    }
    let descriptions: Vec<_> = descriptions.iter().map(|description| String::from_utf8_lossy(description)).collect();
    let contiguous_offset = match &pages[..] {
        [Some(page)] if geometry.is_uncompressed_strips => find_contiguous_offset(page),
        _ => None,
    };
    let page_bytes = (geometry.get_page_shape().iter().product::<usize>() * geometry.data_type.size()) as u64;
    let page_list = PageList {
        file_name: file.name(),
        page_shape: geometry.get_page_shape(),
        ifd_indices: &ifd_indices,
        ifd_count: directories.len(),
        max_contiguous_count: contiguous_offset.map_or(0, |offset| ((file.len() - offset) / page_bytes) as usize),
    };
    let Layout { shape, axes, page_order, is_contiguous, ambiguity, significant_bits } =
        page_list.derive_layout(descriptions.iter().map(|text| text.trim_matches(['\0', ' ', '\r', '\n'])));

    let dense = match contiguous_offset.filter(|_| is_contiguous) {
        Some(offset) => DenseArray::from_file(source, offset, false),
        None => {
            let take_page = |index: usize| pages[index].take().expect("page_order is a permutation");
            let order = page_order.unwrap_or_else(|| (0..ifd_indices.len()).collect());
            DenseArray::new(PageReader::new(source, geometry, order.into_iter().map(take_page).collect()), false)
        }
    };
    let max_value = file.read_integer(first_directory, Tag::MaxSampleValue, 0).unwrap_or(0);
    let tag_bits = if max_value > 1 && (max_value + 1).is_power_of_two() { max_value.count_ones() } else { u32::MAX };
    let significant_bits = significant_bits.or(Some(tag_bits.min(geometry.bit_count as u32) as u8));
    Ok(Image {
        axes,
        ambiguity,
        significant_bits,
        ..Image::new(file.name(), shape, geometry.data_type, Storage::Dense(dense))
    })
}

/// Returns the offset of a page's pixels if its strips are adjacent.
fn find_contiguous_offset(page: &Page) -> Option<u64> {
    let is_contiguous = page.chunks.array_windows().all(|[strip, next]| strip.end == next.start);
    (is_contiguous && !page.chunks[0].is_empty()).then(|| page.chunks[0].start)
}
