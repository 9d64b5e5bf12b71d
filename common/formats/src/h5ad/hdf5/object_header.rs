//! Edits version 2 object headers in memory, for two features that hdf5-pure lacks.
//!
//! See "Version 2 Data Object Header Prefix" in the HDF5 file format specification.

use hdf5_pure::AttrValue;
// The version is pinned together with that of hdf5-pure, which does not export its checksum.
use hdf5_pure_format::__private::jenkins_lookup3;
use memchr::memmem;

const SIGNATURE: &[u8] = b"OHDR";
const CONTINUATION_SIGNATURE: &[u8] = b"OCHK";
const CHECKSUM_BYTES: usize = 4;
const LAYOUT_MESSAGE: u8 = 0x08;
const ATTRIBUTE_MESSAGE: u8 = 0x0c;

/// Reserves room in an attribute message for [`ORDERED_FALSE_MESSAGE`].
const ORDERED_PLACEHOLDER: &str = "placeholder for the boolean attribute `ordered`";
/// The attribute `ordered = False`, as h5py writes it.
const ORDERED_FALSE_MESSAGE: [&[u8]; 7] = [
    // Version 3, flags, the sizes of the name, datatype and dataspace, and the name's character set.
    &[3, 0, 8, 0, 33, 0, 4, 0, 0],
    b"ordered\0",
    // A version 3 enumeration of 2 members and 1 byte, its base type int8, and its members.
    &[0x38, 2, 0, 0, 1, 0, 0, 0],
    &[0x10, 0x08, 0, 0, 1, 0, 0, 0, 0, 0, 8, 0],
    b"FALSE\0TRUE\0\x00\x01",
    // A scalar dataspace, and the value.
    &[2, 0, 0, 0],
    &[0],
];

/// If `bytes` is a whole chunk of an object header, relabels its version 5 layout message as version 4.
///
/// HDF5 2.0 writes version 5 for filtered chunks. It differs only in the width of the size field in the chunk index,
/// which hdf5-pure derives from the index itself.
pub fn downgrade_layout_version(bytes: &mut [u8]) {
    edit_messages(bytes, |message_type, body| {
        if let (LAYOUT_MESSAGE, [version @ 5, ..]) = (message_type, body) {
            *version = 4;
        }
    });
}

/// The value to write as `ordered`, which [`replace_ordered_placeholders`] turns into the boolean enumeration.
pub fn create_ordered_placeholder() -> AttrValue {
    AttrValue::AsciiString(ORDERED_PLACEHOLDER.to_owned())
}

/// hdf5-pure cannot write an attribute of an enumeration type, and anndata 0.8 rejects an integer.
pub fn replace_ordered_placeholders(file: &mut [u8]) {
    let placeholder = memmem::Finder::new(ORDERED_PLACEHOLDER);
    let message = ORDERED_FALSE_MESSAGE.concat();
    let offsets: Vec<_> = placeholder.find_iter(file).collect();
    for offset in offsets {
        let Some(start) = memmem::rfind(&file[..offset], SIGNATURE) else { continue };
        let header = &mut file[start..];
        let Some(chunk) = parse_prefix(header).and_then(|prefix| header.get_mut(..prefix.chunk_size)) else { continue };
        edit_messages(chunk, |message_type, body| {
            if message_type == ATTRIBUTE_MESSAGE && placeholder.find(body).is_some() && body.len() >= message.len() {
                body.fill(0);
                body[..message.len()].copy_from_slice(&message);
            }
        });
    }
}

struct Prefix {
    size: usize,
    /// The size of the first chunk, from its signature to the end of its checksum.
    chunk_size: usize,
    message_header_size: usize,
}

fn parse_prefix(bytes: &[u8]) -> Option<Prefix> {
    let &[2, flags, ..] = bytes.strip_prefix(SIGNATURE)? else { return None };
    let get_field_size = |flag: u8, size: usize| if flags & flag != 0 { size } else { 0 };
    // The timestamps and the attribute storage thresholds are optional.
    let size_offset = SIGNATURE.len() + 2 + get_field_size(0x20, 16) + get_field_size(0x10, 4);
    let size = size_offset + (1 << (flags & 3));
    let messages_size = bytes.get(size_offset..size)?.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte));
    let chunk_size = messages_size.checked_add(size + CHECKSUM_BYTES)?;
    Some(Prefix { size, chunk_size, message_header_size: 4 + get_field_size(0x04, 2) })
}

/// Calls `edit` with the type and body of each message, and updates the checksum. Does nothing unless `chunk` is a
/// whole chunk of an object header with a valid checksum.
fn edit_messages(chunk: &mut [u8], mut edit: impl FnMut(u8, &mut [u8])) {
    let (messages_offset, message_header_size) = match parse_prefix(chunk) {
        Some(prefix) if prefix.chunk_size == chunk.len() => (prefix.size, prefix.message_header_size),
        // Only the first chunk says whether messages have a creation order. By default they have none.
        _ if chunk.starts_with(CONTINUATION_SIGNATURE) => (CONTINUATION_SIGNATURE.len(), 4),
        _ => return,
    };
    let Some((content, checksum)) = chunk.split_last_chunk_mut::<CHECKSUM_BYTES>() else { return };
    if jenkins_lookup3(content).to_le_bytes() != *checksum {
        return;
    }
    let mut remainder = content.get_mut(messages_offset..).unwrap_or_default();
    while let Some(&mut [message_type, size_low, size_high, ..]) = remainder.split_off_mut(..message_header_size)
        && let Some(body) = remainder.split_off_mut(..usize::from(u16::from_le_bytes([size_low, size_high])))
    {
        edit(message_type, body);
    }
    *checksum = jenkins_lookup3(content).to_le_bytes();
}
