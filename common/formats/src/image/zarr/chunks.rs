//! Reads and decodes single chunks, after validating the array's metadata against size limits.

use std::borrow::Cow;
use std::fmt::Display;
use std::num::NonZeroU64;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value as Json;
use zarrs::array::{
    Array, ArrayMetadata, ArrayToBytesCodecTraits, BytesRepresentation, ChunkShape, CodecChain, CodecOptions, DataType,
    FillValue, data_type,
};

use zarrs::metadata_ext::codec::sharding::{ShardingCodecConfigurationV1, ShardingIndexLocation};
use zarrs::metadata_ext::codec::transpose::TransposeCodecConfigurationV1;
use zarrs::plugin::ExtensionName;
use zarrs::storage::byte_range::ByteRange;
use zarrs::storage::{ReadableStorageTraits, StorageError};

use super::codecs::{build_byte_decoder, redirect_decompressors, register_codecs};
use crate::cache::BlockCache;
use crate::image::Files;
use crate::number::{NumberType, Value};
use crate::panics::catch_silently;
use crate::zarr_storage::{ZarrStorage, find_number_type};
use crate::{Error, Result};

const MAX_CHUNK_BYTES: usize = 1 << 30;
const MAX_CHUNKS_PER_SHARD: usize = 1 << 20;

pub struct ChunkReader {
    /// Type and byte order of the values in a decoded chunk.
    pub data_type: NumberType,
    /// Shape of the unit of compression, which is the inner chunk if the array is sharded.
    pub chunk_shape: Vec<usize>,
    /// Stride of each axis in a decoded chunk, in elements.
    pub chunk_strides: Vec<usize>,
    directory: String,
    array: Array<ZarrStorage>,
    chunk_codecs: CodecChain,
    sharding: Option<Sharding>,
}

/// The layout and cached indexes of an array's shards.
///
/// Inner chunks are located here because the partial decoder of `zarrs` 0.23 skips their checksums, and its
/// `retrieve_encoded_subchunk` overflows on an absent one.
struct Sharding {
    chunks_per_shard: Vec<usize>,
    index_range: ByteRange,
    index_codecs: CodecChain,
    index_cache: BlockCache,
}

impl ChunkReader {
    /// Validates the `metadata` of the array in `directory`.
    pub fn new(files: &Arc<dyn Files>, directory: String, metadata: Json) -> Result<ChunkReader, String> {
        let (array, chunk_shape) = create_array(ZarrStorage::new(files.clone(), &directory), metadata)?;
        let mut data_type = convert_data_type(array.data_type())?;
        let stored_shape = array.chunk_shape(&vec![0; array.dimensionality()]).map_err(describe_invalid_metadata)?;
        let sharding_config = parse_sharding_config(array.codecs().as_ref());
        let (codecs, sharding) = match sharding_config {
            Some(config) => (
                Arc::new(CodecChain::from_metadata(&config.codecs).map_err(describe_invalid_metadata)?),
                Some(Sharding::new(&config, &convert_shape(&stored_shape))?),
            ),
            None => (array.codecs(), None),
        };
        let (chunk_codecs, chunk_strides) =
            (build_byte_decoder(&codecs)?, compute_chunk_strides(&codecs, &chunk_shape)?);
        // Swapping bytes while converting values saves a pass over each chunk.
        let bytes_config = codecs.array_to_bytes_codec().configuration_v3(&Default::default()).unwrap_or_default();
        data_type.big_endian = bytes_config.get("endian").is_some_and(|endian| endian == "big");
        Ok(ChunkReader { data_type, chunk_shape, chunk_strides, directory, array, chunk_codecs, sharding })
    }

    pub fn get_array_shape(&self) -> Vec<usize> {
        self.array.shape().iter().map(|&extent| extent as usize).collect()
    }

    pub fn decode_fill_value<T: Value>(&self) -> T {
        let mut values = Vec::new();
        let mut native_type = self.data_type;
        native_type.big_endian = cfg!(target_endian = "big");
        native_type.decode(self.array.fill_value().as_ne_bytes(), &mut values);
        values[0]
    }

    /// Returns the chunk's values in stored order, or `None` if it is absent and so holds only the fill value.
    pub fn read_chunk(&self, chunk_indices: &[usize]) -> Result<Option<Bytes>> {
        let chunks_per_file =
            |axis: usize| self.sharding.as_ref().map_or(1, |sharding| sharding.chunks_per_shard[axis]);
        let file_indices: Vec<_> =
            (0..chunk_indices.len()).map(|axis| chunk_indices[axis] / chunks_per_file(axis)).collect();
        let key = self.array.chunk_key(&Vec::from_iter(file_indices.iter().map(|&index| index as u64)));
        let path = format!("{}/{}", self.directory, key.as_str());
        let corrupt_error = |cause: String| Error::invalid(&path, format!("corrupt Zarr chunk: {cause}"));
        let read_range = |range| match self.array.storage().get_partial(&key, range) {
            Ok(bytes) => Ok(bytes),
            Err(StorageError::IOError(cause)) => Err(Error::io(&path, std::io::Error::new(cause.kind(), cause))),
            Err(cause) => Err(corrupt_error(cause.to_string())),
        };

        let range = match &self.sharding {
            Some(sharding) => {
                let index =
                    sharding.index_cache.get_or_load(&file_indices, || match read_range(sharding.index_range)? {
                        Some(encoded) => sharding.decode_index(&encoded).map_err(corrupt_error),
                        None => Ok(Bytes::new()),
                    })?;
                sharding.locate_chunk(&index, chunk_indices)
            }
            None => Some(ByteRange::FromStart(0, None)),
        };
        let Some(encoded) = range.map(read_range).transpose()?.flatten() else { return Ok(None) };
        let (data_type, fill_value) = (self.array.data_type(), self.array.fill_value());
        let decoded = decode_array(&self.chunk_codecs, &encoded, &self.chunk_shape, data_type, fill_value);
        decoded.map(Some).map_err(corrupt_error)
    }
}

impl Sharding {
    fn new(config: &ShardingCodecConfigurationV1, shard_shape: &[usize]) -> Result<Sharding, String> {
        let chunk_shape = convert_shape(&config.chunk_shape);
        let extents = || shard_shape.iter().zip(&chunk_shape);
        let chunks_per_shard: Vec<usize> = extents().map(|(shard, chunk)| shard / chunk).collect();
        let is_divisible = shard_shape.len() == chunk_shape.len() && extents().all(|(shard, chunk)| shard % chunk == 0);
        if !is_divisible || !has_at_most(&chunks_per_shard, MAX_CHUNKS_PER_SHARD) {
            let shapes = format!("shard shape {shard_shape:?} and chunk shape {chunk_shape:?}");
            return Err(format!("a Zarr shard must be 1 to {MAX_CHUNKS_PER_SHARD} whole chunks, got {shapes}"));
        }
        let index_codecs = CodecChain::from_metadata(&config.index_codecs).map_err(describe_invalid_metadata)?;
        let index_shape = convert_to_chunk_shape(&get_index_shape(&chunks_per_shard));
        let encoded_size = index_codecs.encoded_representation(&index_shape, &data_type::uint64(), &u64::MAX.into());
        let index_range = match (encoded_size, config.index_location) {
            (Ok(BytesRepresentation::FixedSize(size)), ShardingIndexLocation::Start) => ByteRange::new(0..size),
            (Ok(BytesRepresentation::FixedSize(size)), ShardingIndexLocation::End) => ByteRange::Suffix(size),
            _ => return Err("the `index_codecs` of a Zarr shard must have a fixed encoded size".into()),
        };
        Ok(Sharding { chunks_per_shard, index_range, index_codecs, index_cache: BlockCache::with_image_capacity() })
    }

    fn decode_index(&self, encoded: &Bytes) -> Result<Bytes, String> {
        let index_shape = get_index_shape(&self.chunks_per_shard);
        decode_array(&self.index_codecs, encoded, &index_shape, &data_type::uint64(), &u64::MAX.into())
    }

    /// Looks up a chunk in the decoded `index`, which is empty for an absent shard.
    fn locate_chunk(&self, index: &[u8], chunk_indices: &[usize]) -> Option<ByteRange> {
        let axes = chunk_indices.iter().zip(&self.chunks_per_shard);
        let entry = axes.fold(0, |entry, (chunk_index, chunk_count)| entry * chunk_count + chunk_index % chunk_count);
        let [offset, length] = index.as_chunks().0.as_chunks().0.get(entry)?.map(u64::from_ne_bytes);
        (offset != u64::MAX).then_some(ByteRange::FromStart(offset, Some(length)))
    }
}

/// Returns an array whose chunks are limited in size, even if they are corrupt, and the shape of those chunks.
pub fn create_array(storage: ZarrStorage, mut metadata: Json) -> Result<(Array<ZarrStorage>, Vec<usize>), String> {
    register_codecs();
    redirect_decompressors(&mut metadata);
    let grid_name = &metadata["chunk_grid"]["name"];
    if !grid_name.is_null() && grid_name != "regular" {
        return Err(format!("the Zarr `chunk_grid` must be \"regular\", got {grid_name}"));
    }
    // Parsing the untagged `ArrayMetadata` directly would hide which field is invalid.
    let metadata = match metadata["zarr_format"].as_u64() {
        Some(2) => serde_json::from_value(metadata).map(ArrayMetadata::V2),
        Some(3) => serde_json::from_value(metadata).map(ArrayMetadata::V3),
        _ => return Err(format!("`zarr_format` must be 2 or 3, got {}", metadata["zarr_format"])),
    };
    let metadata = metadata.map_err(describe_invalid_metadata)?;
    let array = catch_silently(|| Array::new_with_metadata(Arc::new(storage), "/", metadata));
    let array = array.ok_or("invalid Zarr metadata")?.map_err(describe_invalid_metadata)?;

    let stored_shape = array.chunk_shape(&vec![0; array.dimensionality()]).map_err(describe_invalid_metadata)?;
    let sharding_config = parse_sharding_config(array.codecs().as_ref());
    let chunk_shape = convert_shape(sharding_config.as_ref().map_or(&stored_shape, |config| &config.chunk_shape));
    let item_size = array.data_type().fixed_size().unwrap_or(size_of::<usize>()).max(1);
    if !has_at_most(&chunk_shape, MAX_CHUNK_BYTES / item_size) {
        return Err(format!("a Zarr chunk must be at most 1 GiB, got shape {chunk_shape:?}"));
    }
    sharding_config.map(|config| Sharding::new(&config, &convert_shape(&stored_shape))).transpose()?;
    Ok((array, chunk_shape))
}

/// Returns the configuration of the sharding codec if that is the only codec.
fn parse_sharding_config(codecs: &CodecChain) -> Option<ShardingCodecConfigurationV1> {
    let [only_codec] = &codecs.create_metadatas(&Default::default())[..] else { return None };
    only_codec.to_configuration().ok()
}

/// Folds the transpose codecs into strides, which is much faster than the byte-wise transposition of `zarrs`.
fn compute_chunk_strides(codecs: &CodecChain, chunk_shape: &[usize]) -> Result<Vec<usize>, String> {
    let mut stored_axes: Vec<usize> = (0..chunk_shape.len()).collect();
    for codec in codecs.array_to_array_codecs() {
        let config = codec.configuration_v3(&Default::default());
        let config = config.and_then(|config| config.to_typed::<TransposeCodecConfigurationV1>().ok());
        let Some(order) = config.map(|config| config.order.0).filter(|order| order.len() == chunk_shape.len()) else {
            let (name, axis_count) = (codec.name_v3().unwrap_or_default(), chunk_shape.len());
            return Err(format!("a Zarr array-to-array codec must be a transpose of {axis_count} axes, got {name}"));
        };
        stored_axes = order.into_iter().map(|axis| stored_axes[axis]).collect();
    }
    let (mut strides, mut stride) = (vec![0; chunk_shape.len()], 1);
    for axis in stored_axes.into_iter().rev() {
        strides[axis] = stride;
        stride *= chunk_shape[axis];
    }
    Ok(strides)
}

fn convert_data_type(stored_type: &DataType) -> Result<NumberType, String> {
    let byte_type = data_type::uint8();
    find_number_type(if *stored_type == data_type::bool() { &byte_type } else { stored_type }).ok_or_else(|| {
        let name = stored_type.name_v3().unwrap_or_default();
        format!("the Zarr data type must be bool, an integer or a float, got {name}")
    })
}

fn decode_array(
    codecs: &CodecChain,
    encoded: &Bytes,
    shape: &[usize],
    data_type: &DataType,
    fill_value: &FillValue,
) -> Result<Bytes, String> {
    // Tasks already run in parallel.
    let options = CodecOptions::default().with_concurrent_target(1);
    let decoded =
        codecs.decode(Cow::Borrowed(encoded), &convert_to_chunk_shape(shape), data_type, fill_value, &options);
    Ok(match decoded.map_err(|cause| cause.to_string())?.into_fixed().map_err(|cause| cause.to_string())? {
        Cow::Borrowed(bytes) => encoded.slice_ref(bytes),
        Cow::Owned(bytes) => bytes.into(),
    })
}

/// A shard index has an offset and a length per chunk.
fn get_index_shape(chunks_per_shard: &[usize]) -> Vec<usize> {
    [chunks_per_shard, &[2]].concat()
}

fn convert_shape(shape: &ChunkShape) -> Vec<usize> {
    shape.iter().map(|extent| extent.get() as usize).collect()
}

fn convert_to_chunk_shape(shape: &[usize]) -> ChunkShape {
    shape.iter().map(|&extent| NonZeroU64::new(extent as u64).expect("chunk extents are positive")).collect()
}

/// Tests whether the product of `shape` is at most `max_count`, without overflow.
fn has_at_most(shape: &[usize], max_count: usize) -> bool {
    shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent)).is_some_and(|count| count <= max_count)
}

fn describe_invalid_metadata(cause: impl Display) -> String {
    format!("invalid or unsupported Zarr metadata: {cause}")
}
