//! Selects the full-resolution pages of a file, and validates their tags.

use std::ops::Range;

use tiff::tags::Tag;

use super::codecs::{Codec, Encoding};
use super::directory::{Directory, TiffFile};
use crate::image::MAX_EXTENT;
use crate::number::{Kind, NumberType};
use crate::{Error, Result};

const MAX_CHUNK_BYTES: usize = 256 << 20;
const IMAGE_DEPTH: Tag = Tag::Unknown(32997);
/// The bits of `NewSubfileType` for a reduced resolution and for a transparency mask.
const AUXILIARY_SUBFILE_BITS: usize = 0b101;
const PHOTOMETRIC_YCBCR: usize = 6;

/// The dimensions and sample type, which must be equal for all pages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Geometry {
    pub height: usize,
    pub width: usize,
    /// Number of samples stored in separate strips or tiles (`PlanarConfiguration` = 2).
    pub separate_samples: usize,
    pub interleaved_samples: usize,
    /// The stored size of a sample. Fewer bits than `data_type` has are packed.
    pub bit_count: usize,
    /// The type of a decoded sample.
    pub data_type: NumberType,
    /// Height and width of a strip or tile. A tile may extend beyond the image.
    pub chunk_shape: [usize; 2],
    /// If true, any byte range is read directly from the file.
    pub is_uncompressed_strips: bool,
}

pub struct Page {
    pub encoding: Encoding,
    /// The file range of each strip or tile. It is empty for an absent one, whose pixels are 0.
    pub chunks: Vec<Range<u64>>,
}

/// Returns the indices of the IFDs that are not thumbnails, slide labels, masks or pyramid levels.
pub fn find_full_resolution_pages(file: &TiffFile, directories: &[Directory]) -> Result<Vec<usize>> {
    let mut pages = Vec::new();
    for (index, directory) in directories.iter().enumerate() {
        let read_tag = |tag, default| file.read_integer(directory, tag, default);
        let is_flagged = read_tag(Tag::NewSubfileType, 0)? & AUXILIARY_SUBFILE_BITS != 0;
        let is_rgb = read_tag(Tag::SamplesPerPixel, 1)? >= 3 && read_tag(Tag::BitsPerSample, 1)? == 8;
        pages.push((index, is_flagged, is_rgb, read_tag(Tag::ImageLength, 0)?, read_tag(Tag::ImageWidth, 0)?));
    }
    if pages.iter().any(|&(_, is_flagged, ..)| !is_flagged) {
        pages.retain(|&(_, is_flagged, ..)| !is_flagged);
    }
    let largest = pages.iter().copied().max_by_key(|&(.., height, width)| height * width);
    let (_, _, is_largest_rgb, max_height, max_width) = largest.expect("a file has a page");
    pages.retain(|&(_, _, is_rgb, height, width)| {
        let is_reduced = height <= max_height.div_ceil(2) && width <= max_width.div_ceil(2);
        height * width == max_height * max_width || !(is_reduced || is_rgb && !is_largest_rgb)
    });
    Ok(pages.into_iter().map(|page| page.0).collect())
}

impl Geometry {
    pub fn read(file: &TiffFile, directory: &Directory) -> Result<Geometry> {
        let read_tag = |tag, default| file.read_integer(directory, tag, default);
        let reject = |problem: String| Err(Error::invalid(file.name(), problem));
        let (height, width) = (read_tag(Tag::ImageLength, 0)?, read_tag(Tag::ImageWidth, 0)?);
        let sample_count = read_tag(Tag::SamplesPerPixel, 1)?;
        if [height, width, sample_count].iter().any(|extent| !(1..=MAX_EXTENT).contains(extent))
            || height * width * sample_count > 1 << 40
        {
            let shape = format!("{height} x {width} x {sample_count}");
            return reject(format!("a page must have 1 to {MAX_EXTENT} values per axis and 2^40 in all, got {shape}"));
        }
        for tag in [Tag::BitsPerSample, Tag::SampleFormat] {
            if file.read_integers(directory, tag)?.array_windows().any(|[first, second]| first != second) {
                return reject(format!("the samples of a pixel differ in {tag:?}"));
            }
        }
        if let depth @ 2.. = read_tag(IMAGE_DEPTH, 1)? {
            return reject(format!("volumetric pages are not supported, got ImageDepth = {depth}"));
        }
        let bit_count = read_tag(Tag::BitsPerSample, 1)?;
        let sample_format = read_tag(Tag::SampleFormat, 1)?;
        let Some(kind) = find_sample_kind(sample_format, bit_count) else {
            return reject(format!("unsupported sample type: {bit_count} bits, SampleFormat = {sample_format}"));
        };
        let is_tiled = directory.contains(Tag::TileWidth);
        let chunk_shape = match is_tiled {
            true => [read_tag(Tag::TileLength, 0)?, read_tag(Tag::TileWidth, 0)?],
            false => [read_tag(Tag::RowsPerStrip, u32::MAX)?.min(height), width],
        };
        if chunk_shape.iter().any(|extent| !(1..=MAX_EXTENT).contains(extent)) {
            return Err(file.reject_corrupt(format!("a strip or tile has shape {chunk_shape:?}")));
        }
        let is_uncompressed_strips = !is_tiled
            && bit_count.is_multiple_of(8)
            && (read_tag(Tag::Compression, 1)?, read_tag(Tag::Predictor, 1)?) == (1, 1);
        let big_endian = if is_uncompressed_strips { file.big_endian } else { cfg!(target_endian = "big") };
        let (separate_samples, interleaved_samples) =
            if read_tag(Tag::PlanarConfiguration, 1)? == 2 { (sample_count, 1) } else { (1, sample_count) };
        let geometry = Geometry {
            height,
            width,
            separate_samples,
            interleaved_samples,
            bit_count,
            data_type: NumberType { kind, big_endian },
            chunk_shape,
            is_uncompressed_strips,
        };
        if !is_uncompressed_strips && chunk_shape[0] * geometry.get_chunk_row_bytes() > MAX_CHUNK_BYTES {
            let problem = format!("a compressed strip or a tile must be at most 256 MiB, got shape {chunk_shape:?}");
            return Err(Error::invalid(file.name(), problem).with_hint("save it uncompressed, or in smaller tiles"));
        }
        Ok(geometry)
    }

    /// Returns the counts of planar samples, rows, columns and interleaved samples.
    pub fn get_page_shape(&self) -> [usize; 4] {
        [self.separate_samples, self.height, self.width, self.interleaved_samples]
    }

    pub fn get_pixel_bytes(&self) -> usize {
        self.interleaved_samples * self.data_type.size()
    }

    pub fn get_chunk_row_bytes(&self) -> usize {
        self.chunk_shape[1] * self.get_pixel_bytes()
    }

    /// Returns the numbers of chunks down and across a plane.
    pub fn count_chunks(&self) -> [usize; 2] {
        [self.height.div_ceil(self.chunk_shape[0]), self.width.div_ceil(self.chunk_shape[1])]
    }

    /// Returns the number of a chunk's rows that are within the image.
    pub fn count_chunk_rows(&self, chunk_index: usize) -> usize {
        let [down, across] = self.count_chunks();
        self.chunk_shape[0].min(self.height - chunk_index / across % down * self.chunk_shape[0])
    }
}

fn find_sample_kind(sample_format: usize, bit_count: usize) -> Option<Kind> {
    Some(match (sample_format, bit_count) {
        (1, 1..=8) => Kind::U8,
        (1, 9..=16) => Kind::U16,
        (1, 32) => Kind::U32,
        (1, 64) => Kind::U64,
        (2, 8) => Kind::I8,
        (2, 16) => Kind::I16,
        (2, 32) => Kind::I32,
        (2, 64) => Kind::I64,
        (3, 16) => Kind::F16,
        (3, 32) => Kind::F32,
        (3, 64) => Kind::F64,
        _ => return None,
    })
}

impl Page {
    /// Validates that the page can be decoded, and that its chunks lie within the file.
    pub fn read(file: &TiffFile, directory: &Directory, geometry: &Geometry) -> Result<Page> {
        let tags = match directory.contains(Tag::TileOffsets) {
            true => [Tag::TileOffsets, Tag::TileByteCounts],
            false => [Tag::StripOffsets, Tag::StripByteCounts],
        };
        let (offsets, lengths) = (file.read_integers(directory, tags[0])?, file.read_integers(directory, tags[1])?);
        let chunk_count = geometry.separate_samples * geometry.count_chunks().iter().product::<usize>();
        if offsets.len() != chunk_count || lengths.len() != chunk_count {
            let counts = format!("{} offsets and {} lengths", offsets.len(), lengths.len());
            return Err(file.reject_corrupt(format!("a page of {chunk_count} strips or tiles has {counts}")));
        }
        let mut chunks = Vec::with_capacity(chunk_count);
        for (index, (offset, mut length)) in offsets.into_iter().zip(lengths).enumerate() {
            if geometry.is_uncompressed_strips {
                let expected_length = (geometry.count_chunk_rows(index) * geometry.get_chunk_row_bytes()) as u64;
                // Some writers give a wrong length for a page's only strip, and libtiff corrects it likewise.
                if chunk_count == 1 || length > expected_length {
                    length = expected_length;
                } else if offset != 0 && (1..expected_length).contains(&length) {
                    return Err(file.reject_corrupt(format!("a strip has {length} bytes; expected {expected_length}")));
                }
            }
            let range = if offset == 0 || length == 0 { 0..0 } else { offset..offset.saturating_add(length) };
            file.validate_range(&range)?;
            chunks.push(range);
        }
        Ok(Page { encoding: read_encoding(file, directory, geometry)?, chunks })
    }
}

fn read_encoding(file: &TiffFile, directory: &Directory, geometry: &Geometry) -> Result<Encoding> {
    let read_tag = |tag, default| file.read_integer(directory, tag, default);
    let reject = |feature: String| {
        Err(Error::invalid(file.name(), format!("unsupported TIFF feature: {feature}"))
            .with_hint("save it as greyscale or RGB, uncompressed or with Deflate"))
    };
    let (compression, predictor) = (read_tag(Tag::Compression, 1)?, read_tag(Tag::Predictor, 1)?);
    let is_ycbcr = read_tag(Tag::PhotometricInterpretation, 1)? == PHOTOMETRIC_YCBCR || compression == 33003;
    let is_ycbcr = is_ycbcr && geometry.separate_samples * geometry.interleaved_samples > 1;
    let (name, codec) = match compression {
        1 | 5 | 8 | 32773 | 32946 | 50000 => ("", Some(Codec::Bytes { compression: compression as u32 })),
        7 => {
            let tables = file.read_byte_strings(directory, Tag::JPEGTables)?.pop().unwrap_or_default();
            ("JPEG", (geometry.bit_count == 8).then_some(Codec::Jpeg { tables, is_ycbcr }))
        }
        33003..=33005 | 34712 => ("JPEG 2000", (geometry.bit_count <= 16).then_some(Codec::Jpeg2000)),
        2..=4 => ("CCITT", None),
        6 => ("old-style JPEG", None),
        34887 => ("LERC", None),
        34925 => ("LZMA", None),
        22610 | 34934 => ("JPEG XR", None),
        50001 => ("WebP", None),
        50002 | 52546 => ("JPEG XL", None),
        _ => ("unknown", None),
    };
    let Some(codec) = codec else {
        return reject(format!("{name} compression ({compression}) of {}-bit samples", geometry.bit_count));
    };
    if is_ycbcr && !(matches!(codec, Codec::Jpeg { .. }) && geometry.interleaved_samples == 3) {
        return reject("YCbCr colour, other than interleaved JPEG".into());
    }
    if predictor > 3 || predictor > 1 && !geometry.bit_count.is_multiple_of(8) {
        return reject(format!("Predictor = {predictor} with {}-bit samples", geometry.bit_count));
    }
    if read_tag(Tag::FillOrder, 1)? == 2 {
        return reject("reversed bit order (FillOrder = 2)".into());
    }
    Ok(Encoding { codec, predictor: predictor.max(1) as u32, big_endian: file.big_endian })
}
