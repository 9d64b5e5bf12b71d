//! Decoders that extend `zarrs`: the numcodecs formats that it lacks, and decompression with a size limit.

use std::any::Any;
use std::borrow::Cow;
use std::fmt::Debug;
use std::io::{self, Read};
use std::sync::{Arc, Once};

use flate2::bufread::{GzDecoder, ZlibDecoder};
use serde_json::Value as Json;
use zarrs::array::codec::BytesCodec;
use zarrs::array::codec::api::{
    CodecRuntimePluginV2, CodecRuntimePluginV3, PartialDecoderCapability, PartialEncoderCapability, register_codec_v2,
    register_codec_v3,
};
use zarrs::array::codec::bytes_to_bytes::blosc::{blosc_decompress_bytes, blosc_validate};
use zarrs::array::{
    ArrayBytesRaw, BytesRepresentation, BytesToBytesCodecTraits, Codec, CodecChain, CodecError, CodecMetadataOptions,
    CodecOptions, CodecTraits, RecommendedConcurrency,
};
use zarrs::metadata::Configuration;
use zarrs::plugin::{ExtensionName, PluginCreateError, ZarrVersion};

/// Size limit for any chunk, including variable-length data, whose size the metadata does not determine.
const MAX_DECODED_BYTES: u64 = 1 << 30;
/// A larger output grows as it is decoded, so that a limit is not allocated for a small chunk.
const MAX_RESERVED_BYTES: usize = 64 << 20;

const V3_DELTA_NAME: &str = "numcodecs.delta";

/// A decode-only bytes-to-bytes codec whose output is limited to the size that the metadata implies.
#[derive(Clone, Copy, Debug)]
enum Decoder {
    Blosc,
    Gzip,
    Lz4,
    Zlib,
    Zstd,
    /// The numcodecs delta filter on integers of `item_size` bytes.
    Delta {
        item_size: usize,
        is_big_endian: bool,
    },
}

/// Registers the codecs that `zarrs` lacks under their Zarr 2 and Zarr 3 names.
pub fn register_codecs() {
    static REGISTRATION: Once = Once::new();
    REGISTRATION.call_once(|| {
        register_codec_v2(CodecRuntimePluginV2::new(
            |name| ["lz4", "delta"].contains(&name) || is_prefixed_decompressor(name),
            |metadata| create_codec(metadata.id(), Some(metadata.configuration())),
        ));
        register_codec_v3(CodecRuntimePluginV3::new(
            |name| name == V3_DELTA_NAME || is_prefixed_decompressor(name),
            |metadata| create_codec(metadata.name(), metadata.configuration()),
        ));
    });
}

fn is_prefixed_decompressor(name: &str) -> bool {
    name.starts_with("numcodecs.") && Decoder::from_name(name).is_some()
}

/// Selects this module's decoders in an array's `metadata`, and in the configuration of its shards.
///
/// Those of `zarrs` allocate whatever size a corrupt chunk declares. They also reject unknown or missing encoder
/// options, which vary between writers and do not affect decoding.
pub fn redirect_decompressors(metadata: &mut Json) {
    let redirect_name = |name: Option<&mut Json>| {
        if let Some(name) = name
            && let Some(own_name) = name.as_str().and_then(Decoder::from_name).and_then(|decoder| decoder.name_v2())
        {
            *name = own_name.into();
        }
    };
    redirect_name(metadata.pointer_mut("/compressor/id"));
    let Some(codecs) = metadata.get_mut("codecs").and_then(Json::as_array_mut) else { return };
    move_delta_after_serialiser(codecs);
    for codec in codecs {
        redirect_name(codec.get_mut("name"));
        codec.get_mut("configuration").into_iter().for_each(redirect_decompressors);
    }
}

/// In Zarr 3 the delta filter precedes the `bytes` codec. [`Decoder::Delta`] follows it, so it takes its byte order.
fn move_delta_after_serialiser(codecs: &mut [Json]) {
    let is_delta = |[first, second]: &[Json; 2]| first["name"] == V3_DELTA_NAME && second["name"] == "bytes";
    let Some(index) = codecs.array_windows().position(is_delta) else { return };
    codecs.swap(index, index + 1);
    let byte_order = if codecs[index]["configuration"]["endian"] == "big" { '>' } else { '<' };
    for key in ["dtype", "astype"] {
        if let Some(Json::String(dtype)) = codecs[index + 1].pointer_mut(&format!("/configuration/{key}")) {
            let bit_count = dtype.trim_start_matches('u').strip_prefix("int").and_then(|bits| bits.parse::<u8>().ok());
            let code =
                bit_count.map_or(dtype.trim_start_matches(['<', '>', '|']).into(), |bits| format!("i{}", bits / 8));
            *dtype = format!("{byte_order}{code}");
        }
    }
}

fn create_codec(name: &str, config: Option<&Configuration>) -> Result<Codec, PluginCreateError> {
    let decoder = Decoder::from_name(name).or_else(|| Decoder::from_delta_config(config?));
    let unsupported =
        || PluginCreateError::Other("the delta filter must have an integer `dtype` equal to `astype`".into());
    Ok(Codec::BytesToBytes(Arc::new(decoder.ok_or_else(unsupported)?)))
}

/// Returns the part of `codecs` that precedes byte swapping and transposition, with size-limited decompressors.
///
/// The decompressors of `zarrs` allocate whatever size a corrupt chunk declares.
pub fn build_byte_decoder(codecs: &CodecChain) -> Result<CodecChain, String> {
    let serialiser_name = codecs.array_to_bytes_codec().name_v3().unwrap_or_default();
    if serialiser_name != "bytes" {
        return Err(format!(
            "the Zarr codec {serialiser_name:?} is not supported in this position; expected \"bytes\""
        ));
    }
    let limit_codec =
        |codec: &Arc<dyn BytesToBytesCodecTraits>| match Decoder::from_name(&codec.name_v3().unwrap_or_default()) {
            Some(decoder) => Arc::new(decoder),
            None => codec.clone(),
        };
    let decompressors = codecs.bytes_to_bytes_codecs().iter().map(limit_codec).collect();
    Ok(CodecChain::new(Vec::new(), Arc::new(BytesCodec::default()), decompressors))
}

impl Decoder {
    fn from_name(name: &str) -> Option<Decoder> {
        Some(match name.strip_prefix("numcodecs.").unwrap_or(name) {
            "blosc" => Decoder::Blosc,
            "gzip" => Decoder::Gzip,
            "lz4" => Decoder::Lz4,
            "zlib" => Decoder::Zlib,
            "zstd" => Decoder::Zstd,
            _ => return None,
        })
    }

    fn from_delta_config(config: &Configuration) -> Option<Decoder> {
        let dtype = config.get("dtype")?;
        let is_same_type = config.get("astype").is_none_or(|astype| astype.is_null() || astype == dtype);
        match *dtype.as_str()?.as_bytes() {
            [byte_order, b'i' | b'u', size @ (b'1' | b'2' | b'4' | b'8')] if is_same_type => {
                Some(Decoder::Delta { item_size: usize::from(size - b'0'), is_big_endian: byte_order == b'>' })
            }
            _ => None,
        }
    }

    fn decode_bytes(self, encoded: &[u8], max_size: usize) -> io::Result<Vec<u8>> {
        match self {
            Decoder::Blosc => {
                let size = blosc_validate(encoded).filter(|&size| size <= max_size);
                let size = size.ok_or_else(|| io::Error::other("invalid Blosc header"))?;
                blosc_decompress_bytes(encoded, size, 1).map_err(io::Error::other)
            }
            Decoder::Gzip => read_at_most(GzDecoder::new(encoded), max_size),
            Decoder::Zlib => read_at_most(ZlibDecoder::new(encoded), max_size),
            Decoder::Zstd if max_size <= MAX_RESERVED_BYTES => zstd::bulk::decompress(encoded, max_size),
            Decoder::Zstd => read_at_most(zstd::Decoder::with_buffer(encoded)?, max_size),
            Decoder::Lz4 => {
                let (size, block) = encoded.split_first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
                let size = max_size.min(u32::from_le_bytes(*size) as usize);
                lz4_flex::block::decompress(block, size).map_err(io::Error::other)
            }
            Decoder::Delta { item_size, is_big_endian } => Ok(accumulate_deltas(encoded, item_size, is_big_endian)),
        }
    }
}

/// Reads one byte beyond `max_size`, so that the caller's size check detects longer data.
fn read_at_most(reader: impl Read, max_size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(max_size.min(MAX_RESERVED_BYTES) + 1);
    reader.take(max_size as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Returns the wrapping prefix sums of the integers in `deltas`.
fn accumulate_deltas(deltas: &[u8], item_size: usize, is_big_endian: bool) -> Vec<u8> {
    let (mut values, mut sum) = (deltas.to_vec(), 0u64);
    for item in values.chunks_exact_mut(item_size) {
        let byte_shift = |index: usize| 8 * if is_big_endian { item_size - 1 - index } else { index };
        sum = sum.wrapping_add((0..item_size).map(|index| u64::from(item[index]) << byte_shift(index)).sum());
        (0..item_size).for_each(|index| item[index] = (sum >> byte_shift(index)) as u8);
    }
    values
}

impl ExtensionName for Decoder {
    fn name(&self, _: ZarrVersion) -> Option<Cow<'static, str>> {
        Some(Cow::Borrowed(match self {
            Decoder::Blosc => "numcodecs.blosc",
            Decoder::Gzip => "numcodecs.gzip",
            Decoder::Lz4 => "numcodecs.lz4",
            Decoder::Zlib => "numcodecs.zlib",
            Decoder::Zstd => "numcodecs.zstd",
            Decoder::Delta { .. } => V3_DELTA_NAME,
        }))
    }
}

impl CodecTraits for Decoder {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn configuration(&self, _: ZarrVersion, _: &CodecMetadataOptions) -> Option<Configuration> {
        // The codecs of a shard are created again from their configurations.
        let mut config = serde_json::Map::new();
        if let &Decoder::Delta { item_size, is_big_endian } = self {
            config.insert("dtype".into(), format!("{}i{item_size}", if is_big_endian { '>' } else { '<' }).into());
        }
        Some(config.into())
    }

    fn partial_decoder_capability(&self) -> PartialDecoderCapability {
        PartialDecoderCapability { partial_read: false, partial_decode: false }
    }

    fn partial_encoder_capability(&self) -> PartialEncoderCapability {
        PartialEncoderCapability { partial_encode: false }
    }
}

impl BytesToBytesCodecTraits for Decoder {
    fn into_dyn(self: Arc<Self>) -> Arc<dyn BytesToBytesCodecTraits> {
        self
    }

    fn recommended_concurrency(&self, _: &BytesRepresentation) -> Result<RecommendedConcurrency, CodecError> {
        Ok(RecommendedConcurrency::new_maximum(1))
    }

    fn encoded_representation(&self, decoded: &BytesRepresentation) -> BytesRepresentation {
        // An upper bound on the worst-case expansion of each of these formats.
        let bound = |size: u64| BytesRepresentation::BoundedSize(size + size / 4 + 4096);
        decoded.size().map_or(BytesRepresentation::UnboundedSize, bound)
    }

    fn encode<'a>(&self, _: ArrayBytesRaw<'a>, _: &CodecOptions) -> Result<ArrayBytesRaw<'a>, CodecError> {
        Err(CodecError::Other(format!("the {self:?} codec supports only decoding")))
    }

    fn decode<'a>(
        &self,
        encoded: ArrayBytesRaw<'a>,
        decoded: &BytesRepresentation,
        _: &CodecOptions,
    ) -> Result<ArrayBytesRaw<'a>, CodecError> {
        let max_size = decoded.size().unwrap_or(u64::MAX).min(MAX_DECODED_BYTES) as usize;
        self.decode_bytes(&encoded, max_size).map(Cow::Owned).map_err(|cause| CodecError::Other(cause.to_string()))
    }
}
