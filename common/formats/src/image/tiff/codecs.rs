//! Decodes one strip or tile to its stored sample values, whatever the photometric interpretation.

use std::io::Cursor;

use hayro_jpeg2000::{DecodeSettings, DecoderContext};
use tiff::decoder::{Decoder, Limits};
use tiff::tags::Tag;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::page::Geometry;
use crate::image::SampleType;
use crate::image::samples::unpack_samples;
use crate::panics::catch_silently;

pub struct Encoding {
    pub codec: Codec,
    pub predictor: u32,
    /// The byte order of the file.
    pub big_endian: bool,
}

pub enum Codec {
    /// None, LZW, Deflate, PackBits or Zstandard, by the value of the `Compression` tag.
    Bytes {
        compression: u32,
    },
    Jpeg {
        tables: Vec<u8>,
        is_ycbcr: bool,
    },
    Jpeg2000,
}

type Decoded = Result<Vec<u8>, String>;

impl Encoding {
    /// Returns at least the first `row_count` rows of a chunk, in native byte order.
    pub fn decode_chunk(&self, encoded: &[u8], geometry: &Geometry, row_count: usize) -> Decoded {
        let decode = || match &self.codec {
            &Codec::Bytes { compression } => self.decompress_bytes(encoded, compression, geometry, row_count),
            Codec::Jpeg { tables, is_ycbcr } => decode_jpeg(encoded, tables, *is_ycbcr, geometry),
            Codec::Jpeg2000 => decode_jpeg_2000(encoded, geometry),
        };
        let decoded = catch_silently(decode).ok_or("its data is invalid")??;
        let expected_length = row_count * geometry.get_chunk_row_bytes();
        if decoded.len() < expected_length {
            return Err(format!("it decodes to {} bytes; expected {expected_length}", decoded.len()));
        }
        Ok(decoded)
    }

    /// Presents the chunk to the `tiff` crate as a greyscale file of one strip. Given the real tags, it would reject
    /// a palette, invert WhiteIsZero and drop extra samples.
    fn decompress_bytes(&self, encoded: &[u8], compression: u32, geometry: &Geometry, row_count: usize) -> Decoded {
        let &Geometry { bit_count, interleaved_samples, chunk_shape: [_, width], .. } = geometry;
        let is_packed = !bit_count.is_multiple_of(8);
        let [strip_width, strip_bit_count, sample_count] = match is_packed {
            true => [(width * interleaved_samples * bit_count).div_ceil(8), 8, 1],
            false => [width, bit_count, interleaved_samples],
        };
        let sample_format = if SampleType::new(geometry.data_type, None).is_float { 3 } else { 1 };
        let tags = [
            (Tag::ImageWidth, strip_width as u32),
            (Tag::ImageLength, row_count as u32),
            (Tag::BitsPerSample, strip_bit_count as u32),
            (Tag::Compression, compression),
            (Tag::PhotometricInterpretation, 1),
            (Tag::SamplesPerPixel, sample_count as u32),
            (Tag::Predictor, self.predictor),
            (Tag::SampleFormat, sample_format),
        ];
        let mut decoded = vec![0; row_count * strip_width * sample_count * strip_bit_count / 8];
        Decoder::new(Cursor::new(encode_single_strip_file(&tags, encoded, self.big_endian)))
            .and_then(|decoder| decoder.with_limits(Limits::unlimited()).read_chunk_bytes(0, &mut decoded))
            .map_err(|cause| cause.to_string())?;
        Ok(if is_packed { unpack_samples(&decoded, width * interleaved_samples, bit_count) } else { decoded })
    }
}

/// Encodes a TIFF file whose `tags` have one LONG value each. The strip is last, so that reading past it fails.
fn encode_single_strip_file(tags: &[(Tag, u32)], strip: &[u8], big_endian: bool) -> Vec<u8> {
    let encode_short = |value: u16| if big_endian { value.to_be_bytes() } else { value.to_le_bytes() };
    let encode_long = |value: u32| if big_endian { value.to_be_bytes() } else { value.to_le_bytes() };
    let entry_count = tags.len() + 2;
    let strip_offset = 14 + 12 * entry_count;
    let mut file = Vec::with_capacity(strip_offset + strip.len());
    file.extend(if big_endian { b"MM\0*" } else { b"II*\0" });
    file.extend(encode_long(8));
    file.extend(encode_short(entry_count as u16));
    let strip_tags = [(Tag::StripOffsets, strip_offset as u32), (Tag::StripByteCounts, strip.len() as u32)];
    for &(tag, value) in tags.iter().chain(&strip_tags) {
        file.extend([encode_short(tag.to_u16()), encode_short(4)].as_flattened());
        file.extend([encode_long(1), encode_long(value)].as_flattened());
    }
    file.extend(encode_long(0));
    file.extend(strip);
    file
}

fn decode_jpeg(encoded: &[u8], tables: &[u8], is_ycbcr: bool, geometry: &Geometry) -> Decoded {
    // The shared tables lose their end marker, and the chunk its start marker.
    let stream = match (tables.split_last_chunk::<2>(), encoded.get(2..)) {
        (Some((tables, _)), Some(scan)) => [tables, scan].concat(),
        _ => encoded.to_vec(),
    };
    // The SIMD kernels round differently from the scalar ones, so the pixels would depend on the CPU.
    let options = DecoderOptions::default().set_use_unsafe(false).set_max_width(1 << 16).set_max_height(1 << 16);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(&stream), options);
    decoder.decode_headers().map_err(|cause| cause.to_string())?;
    let (info, stored_colours) = decoder.info().zip(decoder.input_colorspace()).ok_or("it has no JPEG header")?;
    validate_chunk_shape([info.height.into(), info.width.into(), info.components.into()], geometry)?;
    if info.pixel_density != 8 {
        return Err(format!("its JPEG precision is {} bits; expected 8", info.pixel_density));
    }
    // As in tifffile, a JFIF stream is YCbCr even if the page is declared RGB.
    let is_jfif = encoded.get(6..10).is_some_and(|identifier| identifier == b"JFIF");
    let is_converted = (is_ycbcr || is_jfif) && stored_colours == ColorSpace::YCbCr;
    decoder.set_options(options.jpeg_set_out_colorspace(if is_converted { ColorSpace::RGB } else { stored_colours }));
    decoder.decode().map_err(|cause| cause.to_string())
}

fn decode_jpeg_2000(encoded: &[u8], geometry: &Geometry) -> Decoded {
    let settings = DecodeSettings { resolve_palette_indices: false, strict: true, ..DecodeSettings::default() };
    let image = hayro_jpeg2000::Image::new(encoded, &settings).map_err(|cause| cause.to_string())?;
    let sample_count = usize::from(image.color_space().num_channels()) + usize::from(image.has_alpha());
    let (height, width) = (image.height() as usize, image.width() as usize);
    validate_chunk_shape([height, width, sample_count], geometry)?;
    let mut context = DecoderContext::default();
    let decoded = image.decode(&mut context).map_err(|cause| cause.to_string())?;
    let (components, sample_type) = (decoded.components(), SampleType::new(geometry.data_type, None));
    let precision = image.original_bit_depth();
    if precision > sample_type.bit_count || components.len() != sample_count {
        return Err(format!("it has {} components of {precision} bits", components.len()));
    }
    // The decoder shifts signed samples to the unsigned range too.
    let (max_value, shift) = ((1 << precision) - 1, if sample_type.is_signed { 1 << (precision - 1) } else { 0 });
    let mut samples = Vec::with_capacity(height * geometry.get_chunk_row_bytes());
    for pixel in 0..height * width {
        for component in components {
            let value = ((component.samples()[pixel] + 0.5) as i32).clamp(0, max_value) - shift;
            match sample_type.bit_count {
                8 => samples.push(value as u8),
                _ => samples.extend((value as u16).to_ne_bytes()),
            }
        }
    }
    Ok(samples)
}

/// Validates the height, width and sample count in a codestream's header, before its pixels are allocated.
fn validate_chunk_shape(shape: [usize; 3], geometry: &Geometry) -> Result<(), String> {
    let expected = [geometry.chunk_shape[0], geometry.chunk_shape[1], geometry.interleaved_samples];
    // The last strip is either cut to the image or padded to whole blocks.
    if shape[0] > expected[0].next_multiple_of(16) || shape[1..] != expected[1..] {
        return Err(format!("its codestream has shape {shape:?}; expected {expected:?}"));
    }
    Ok(())
}
