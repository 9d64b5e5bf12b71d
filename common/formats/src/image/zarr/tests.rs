//! Tests on hand-built arrays. `python/tests/test_images.py` covers those that zarr-python writes.

use std::fs;
use std::io::Write;

use serde_json::{Value as Json, json};
use tempfile::TempDir;

use super::*;
use crate::image::LocalFiles;

const SHARDED_VALUES: [u32; 12] = [1, 2, 3, 4, 5, 6, 7, 800, 9, 10, 7, 7];

/// A temporary store whose array, `image/fine`, has shape 3 x 4.
struct StoreFixture(TempDir);

impl StoreFixture {
    fn new() -> StoreFixture {
        let store = StoreFixture(TempDir::new().unwrap());
        fs::create_dir_all(store.0.path().join("image/fine")).unwrap();
        store
    }

    /// Writes two shards of 2 x 2 chunks, each 1 x 2, with fill value 7. The last row has only its first chunk.
    fn with_shards(edit_metadata: impl FnOnce(&mut Json)) -> StoreFixture {
        let sharding = json!({
            "chunk_shape": [1, 2],
            "codecs": [
                {"name": "bytes", "configuration": {"endian": "big"}},
                {"name": "zstd", "configuration": {"level": 1, "checksum": false}},
                {"name": "crc32c"},
            ],
            "index_codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, "crc32c"],
        });
        let mut metadata = json!({
            "zarr_format": 3, "node_type": "array", "shape": [3, 4], "data_type": "uint16", "fill_value": 7,
            "dimension_names": ["Y", "X"],
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [2, 4]}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        });
        edit_metadata(&mut metadata);
        let store = StoreFixture::new();
        store.write_file("zarr.json", metadata.to_string());
        store.write_file("c.0.0", encode_shard(&[[1, 2], [3, 4], [5, 6], [7, 800]]));
        store.write_file("c.1.0", encode_shard(&[[9, 10]]));
        store
    }

    /// Writes a Zarr 2 array with the single chunk `encoded`.
    fn with_single_chunk(dtype: &str, filters: Json, compressor: Json, encoded: &[u8]) -> StoreFixture {
        let metadata = json!({
            "zarr_format": 2, "shape": [3, 4], "chunks": [3, 4], "dtype": dtype, "fill_value": null, "order": "C",
            "filters": filters, "compressor": compressor,
        });
        let store = StoreFixture::new();
        store.write_file(".zarray", metadata.to_string());
        store.write_file("0.0", encoded);
        store
    }

    fn write_file(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join("image/fine").join(name), bytes).unwrap();
    }

    fn open_image(&self, path: &str) -> Result<Image> {
        Image::open(&(Arc::new(LocalFiles(self.0.path().into())) as Arc<dyn Files>), path)
    }

    fn read_values(&self, path: &str) -> Result<[u32; 12]> {
        let (image, mut values) = (self.open_image(path)?, [0; 12]);
        image.read_rows(&Plane { y_axis: 0, x_axis: 1, index: vec![0, 0] }, 0..3, &mut values).map(|()| values)
    }
}

fn append_checksum(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32c::crc32c(bytes).to_le_bytes()].concat()
}

fn encode_shard(chunks: &[[u16; 2]]) -> Vec<u8> {
    let (mut bytes, mut index) = (Vec::new(), [u64::MAX; 8]);
    for (chunk, entry) in chunks.iter().zip(index.chunks_mut(2)) {
        let encoded = append_checksum(&zstd::bulk::compress(chunk.map(u16::to_be_bytes).as_flattened(), 1).unwrap());
        entry.copy_from_slice(&[bytes.len() as u64, encoded.len() as u64]);
        bytes.extend(encoded);
    }
    [bytes, append_checksum(&index.map(u64::to_le_bytes).concat())].concat()
}

#[test]
fn ome_group_resolves_to_full_resolution_array_only() {
    let store = StoreFixture::with_shards(|_| {});
    let levels = json!([{"axes": ["y", "x"], "datasets": [{"path": "fine"}, {"path": "coarse"}]}]);
    store.write_file("../zarr.json", json!({"attributes": {"ome": {"multiscales": levels}}}).to_string());
    store.write_file("../coarse", "");
    assert_eq!(store.read_values("image").unwrap(), SHARDED_VALUES);
    let files = LocalFiles(store.0.path().into()).list_inputs("image").unwrap();
    assert_eq!(files, ["image/zarr.json", "image/fine/"]);
}

#[test]
fn axes_are_parsed_from_names_and_ome_types() {
    let store = StoreFixture::with_shards(|_| {});
    assert_eq!(store.open_image("image/fine").unwrap().axes.unwrap(), "yx");
    let axes = json!([{"name": "timepoint", "type": "time"}, {"name": "ch", "type": "channel"}]);
    let levels = json!([{"axes": axes, "datasets": [{"path": "fine"}]}]);
    store.write_file("../zarr.json", json!({"attributes": {"multiscales": levels}}).to_string());
    assert_eq!(store.open_image("image").unwrap().axes.unwrap(), "rc");
}

#[test]
fn zip_store_is_read_with_or_without_root_directory() {
    let store = StoreFixture::with_shards(|_| {});
    for root_prefix in ["", "labels.zarr/"] {
        let mut zip_bytes = Vec::new();
        let mut writer = rawzip::ZipArchiveWriter::new(&mut zip_bytes);
        for name in ["zarr.json", "c.0.0", "c.1.0"] {
            let (mut entry, config) = writer.new_file(format!("{root_prefix}{name}")).start().unwrap();
            let mut member = config.wrap(&mut entry);
            member.write_all(&fs::read(store.0.path().join("image/fine").join(name)).unwrap()).unwrap();
            let (_, descriptor) = member.finish().unwrap();
            entry.finish(descriptor).unwrap();
        }
        writer.finish().unwrap();
        store.write_file("../store.zip", zip_bytes);
        assert_eq!(store.read_values("image/store.zip").unwrap(), SHARDED_VALUES);
    }
}

#[test]
fn non_finite_attributes_are_accepted() {
    let store = StoreFixture::with_single_chunk("|u1", Json::Null, Json::Null, &[5; 12]);
    store.write_file(".zattrs", r#"{"a \" NaN \\": [NaN, -Infinity, Infinity], "_ARRAY_DIMENSIONS": ["y", "x"]}"#);
    assert_eq!(store.open_image("image/fine").unwrap().axes.unwrap(), "yx");
}

#[test]
fn absent_shard_yields_hexadecimal_fill_value() {
    let store = StoreFixture::with_shards(|metadata| {
        (metadata["data_type"], metadata["fill_value"]) = (json!("float32"), json!("0x40400000"));
        metadata["chunk_key_encoding"]["configuration"]["separator"] = json!("/");
    });
    assert_eq!(store.read_values("image/fine").unwrap(), [3; 12]);
}

#[test]
fn delta_filter_and_lz4_decode_in_both_byte_orders() {
    let deltas = SHARDED_VALUES
        .iter()
        .scan(0u16, |last, &value| Some((value as u16).wrapping_sub(std::mem::replace(last, value as u16))));
    for (dtype, to_bytes) in [("<u2", u16::to_le_bytes as fn(u16) -> [u8; 2]), (">u2", u16::to_be_bytes)] {
        let block = lz4_flex::block::compress(&deltas.clone().flat_map(to_bytes).collect::<Vec<_>>());
        let filters = json!([{"id": "delta", "dtype": dtype, "astype": dtype}]);
        let encoded = [&24u32.to_le_bytes()[..], &block].concat();
        let store = StoreFixture::with_single_chunk(dtype, filters, json!({"id": "lz4", "acceleration": 1}), &encoded);
        assert_eq!(store.read_values("image/fine").unwrap(), SHARDED_VALUES);
    }
}

#[test]
fn transposed_chunks_are_read_in_logical_order() {
    let transpose = |order: &[usize]| {
        let codec = json!({"name": "transpose", "configuration": {"order": order}});
        StoreFixture::with_shards(|metadata| {
            metadata["chunk_grid"]["configuration"]["chunk_shape"] = json!([3, 4]);
            (metadata["data_type"], metadata["codecs"]) = (json!("uint8"), json!([codec, "bytes"]));
        })
    };
    let store = transpose(&[1, 0]);
    store.write_file("c.0.0", [0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11]);
    assert!(store.read_values("image/fine").unwrap().into_iter().eq(0..12));
    for order in [&[0, 2][..], &[0, 0], &[2, 1, 0]] {
        assert!(transpose(order).open_image("image/fine").is_err(), "{order:?}");
    }
}

#[test]
fn zstd_frame_declaring_huge_size_is_rejected() {
    // A frame header with an 8-byte content size of 2^62, followed by one empty raw block.
    let frame = [&[0x28, 0xb5, 0x2f, 0xfd, 0xe0][..], &(1u64 << 62).to_le_bytes(), &[1, 0, 0]].concat();
    let store = StoreFixture::with_single_chunk("<u2", Json::Null, json!({"id": "zstd", "unknown_option": 1}), &frame);
    assert!(store.read_values("image/fine").unwrap_err().to_string().contains("0.0: corrupt Zarr chunk"));
}

#[test]
fn invalid_metadata_is_rejected_with_its_cause() {
    let cases = [
        ("/zarr_format", json!(4), "must be 2 or 3, got 4"),
        ("/data_type", json!("uint32"), "corrupt Zarr chunk"),
        ("/shape", json!([3, 1u64 << 40]), "lengths in [1, 1048576]"),
        ("/shape", json!([3]), "invalid or unsupported Zarr metadata"),
        ("/chunk_grid/name", json!("rectilinear"), "must be \"regular\""),
        ("/codecs/0/configuration/chunk_shape", json!([0, 2]), "invalid or unsupported Zarr metadata"),
        ("/codecs/0/configuration/chunk_shape", json!([1u64 << 40, 1u64 << 40]), "at most 1 GiB"),
        ("/codecs/0/configuration/chunk_shape", json!([1, 3]), "whole chunks"),
        ("/codecs/0/configuration/chunk_shape", json!([1]), "whole chunks"),
        ("/codecs/0/configuration/codecs/1/name", json!("numcodecs.blosc"), "invalid Blosc header"),
        ("/codecs/0/configuration/codecs/1/name", json!("jpeg2k"), "jpeg2k"),
    ];
    for (pointer, value, expected) in cases {
        let store = StoreFixture::with_shards(|metadata| *metadata.pointer_mut(pointer).unwrap() = value);
        let message = store.read_values("image/fine").unwrap_err().to_string();
        assert!(message.contains(expected), "{pointer}: {message}");
    }
    let store = StoreFixture::with_shards(|metadata| {
        (metadata["data_type"], metadata["fill_value"]) = (json!("complex64"), json!([0, 0]));
    });
    assert!(store.read_values("image/fine").unwrap_err().to_string().contains("got complex64"));
}

#[test]
fn truncated_or_modified_shard_is_rejected() {
    let (store, shard) = (StoreFixture::with_shards(|_| {}), encode_shard(&[[9, 10]]));
    for index in 0..shard.len() {
        let mut modified = shard.clone();
        modified[index] ^= 1;
        for corrupt_shard in [&shard[..index], &modified] {
            store.write_file("c.1.0", corrupt_shard);
            let error = store.read_values("image/fine").unwrap_err();
            assert!(
                error.kind() == spotsne_core::ErrorKind::BadInput && error.message.contains("c.1.0: "),
                "byte {index}"
            );
        }
    }
}
