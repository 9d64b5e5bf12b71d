//! Creates and inspects files at the byte level, for cases that spotsne's own writers do not produce.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use spotsne_formats::npy;

pub fn is_png(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x89PNG")
}

pub fn find_bytes(bytes: &[u8], pattern: &[u8]) -> Option<usize> {
    bytes.windows(pattern.len()).position(|window| window == pattern)
}

/// Overwrites the first occurrence of `pattern` with a `replacement` of equal length, so file offsets stay valid.
#[track_caller]
pub fn replace_bytes(bytes: &mut [u8], pattern: &[u8], replacement: &[u8]) {
    let offset = find_bytes(bytes, pattern).expect("`pattern` occurs in `bytes`");
    bytes[offset..][..pattern.len()].copy_from_slice(replacement);
}

/// Encodes `values`, which are in column-major order, as a `.npy` file with `fortran_order` set.
pub fn encode_fortran_npy(shape: &[u64], values: &[f64]) -> Vec<u8> {
    let mut bytes = npy::encode_array(shape, values);
    replace_bytes(&mut bytes, b"False", b"True ");
    bytes
}

/// Creates a sparse file that contains `header` followed by `zero_count` zero bytes.
pub fn create_sparse_file(path: &Path, header: &[u8], zero_count: u64) -> File {
    let mut file = File::create(path).unwrap();
    file.write_all(header).unwrap();
    file.set_len(header.len() as u64 + zero_count).unwrap();
    file
}
