//! The binary encoding of tasks, their results and intermediate blobs.
//!
//! postcard encodes fields by position and is not self-describing: `#[serde(flatten)]`, `untagged` and
//! `skip_serializing_if` do not work, and reordering fields requires a new `PROTOCOL`.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

#[cfg(target_endian = "big")]
compile_error!("arrays are exchanged as little-endian memory");

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(value).expect("serialising plain data to memory cannot fail")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|error| Error::internal(format!("cannot deserialise {}: {error}", std::any::type_name::<T>())))
}

/// For `#[serde(with)]`: serialises a vector of numbers as one byte string, without a call for each element.
pub mod pod_bytes {
    use bytemuck::Pod;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<T: Pod, S: Serializer>(values: &[T], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(values))
    }

    pub fn deserialize<'de, T: Pod, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        if !bytes.len().is_multiple_of(size_of::<T>()) {
            return Err(D::Error::custom("the byte length is not a multiple of the element size"));
        }
        Ok(bytemuck::pod_collect_to_vec(bytes))
    }
}
