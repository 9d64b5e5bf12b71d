//! Reads a PNG file as an array with the axes y, x and, for colour, sample. A palette image yields its indices.

use std::io::BufReader;
use std::sync::Arc;

use bytes::Bytes;
use png::{DecodingError, Limits};
use spotsne_core::{Source, SourceReader};

use super::dense::{ByteArray, DenseArray};
use super::samples::unpack_samples;
use super::{Image, Storage};
use crate::cache::BlockCache;
use crate::number::{Kind, NumberType};
use crate::{Error, Result};

pub const MAGIC: &[u8] = b"\x89PNG\r\n\x1a\n";
/// A PNG file has no random access, so it is decoded whole.
const MAX_IMAGE_BYTES: u64 = 1 << 30;
/// The greatest compression ratio of Deflate.
const MAX_COMPRESSION_RATIO: u64 = 1032;

type Reader = png::Reader<BufReader<SourceReader<Arc<dyn Source>>>>;

struct PngPixels {
    source: Arc<dyn Source>,
    shape: [usize; 2],
    cache: BlockCache,
}

pub fn open_image(source: Arc<dyn Source>) -> Result<Image> {
    let (name, reader) = (source.name(), create_reader(&source)?);
    let info = reader.info();
    let (height, width, sample_count) = (info.height as usize, info.width as usize, info.color_type.samples());
    if let Some(animation) = info.animation_control.filter(|animation| animation.num_frames > 1) {
        return Err(Error::invalid(name, format!("it is an animated PNG with {} frames", animation.num_frames))
            .with_hint("save the stack as TIFF"));
    }
    let bit_count = info.bit_depth as u8;
    let data_type = NumberType { kind: if bit_count == 16 { Kind::U16 } else { Kind::U8 }, big_endian: true };
    if (height as u64 * width as u64).saturating_mul((sample_count * data_type.size()) as u64) > MAX_IMAGE_BYTES {
        let problem = format!("a PNG image must be at most 1 GiB, got {height} x {width} pixels");
        return Err(Error::invalid(name, problem).with_hint("save it as tiled TIFF or as Zarr"));
    }
    if reader.output_buffer_size().is_none_or(|size| size as u64 > source.len() * MAX_COMPRESSION_RATIO) {
        return Err(Error::invalid(name, format!("it is too short for {height} x {width} pixels")));
    }
    let (shape, axes) =
        if sample_count == 1 { (vec![height, width], "yx") } else { (vec![height, width, sample_count], "yxc") };
    let pixels = PngPixels { source: source.clone(), shape: [height, width], cache: BlockCache::with_image_capacity() };
    let image = Image::new(name, shape, data_type, Storage::Dense(DenseArray::new(pixels, false)));
    Ok(Image { axes: Some(axes.into()), significant_bits: Some(bit_count), ..image })
}

fn create_reader(source: &Arc<dyn Source>) -> Result<Reader> {
    let input = BufReader::with_capacity(1 << 16, SourceReader::new(source.clone()));
    let mut decoder = png::Decoder::new_with_limits(input, Limits::default());
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    decoder.read_info().map_err(|cause| convert_error(source.name(), cause))
}

fn convert_error(name: &str, cause: DecodingError) -> Error {
    match cause {
        DecodingError::IoError(cause) => Error::io(name, cause),
        cause => Error::invalid(name, format!("corrupt PNG file: {cause}")),
    }
}

impl PngPixels {
    fn decode_pixels(&self) -> Result<Bytes> {
        let mut reader = create_reader(&self.source)?;
        let mut pixels = vec![0; reader.output_buffer_size().expect("open_image validated the size")];
        let frame = reader.next_frame(&mut pixels).map_err(|cause| convert_error(self.source.name(), cause))?;
        if frame.buffer_size() != pixels.len() || (frame.width, frame.height) != reader.info().size() {
            return Err(Error::invalid(self.source.name(), "its first frame is smaller than the image"));
        }
        Ok(match frame.bit_depth as usize {
            8 | 16 => pixels.into(),
            bit_count => unpack_samples(&pixels, frame.width as usize, bit_count).into(),
        })
    }
}

impl ByteArray for PngPixels {
    fn read_at(&self, start: usize, buffer: &mut [u8]) -> Result<()> {
        buffer.copy_from_slice(&self.cache.get_or_load(&[], || self.decode_pixels())?[start..start + buffer.len()]);
        Ok(())
    }

    fn get_chunk_shape(&self) -> Option<[usize; 2]> {
        Some(self.shape)
    }
}
