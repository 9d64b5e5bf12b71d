//! The journal file of one job: a header line, then each record prefixed with its length and CRC-32.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;

use bytes::{Buf, BufMut};
use prost::Message;
use spotsne_proto::Record;

const HEADER: &[u8] = b"spotsne journal 1\n";

fn encode_record(record: &Record, bytes: &mut Vec<u8>) {
    let message = record.encode_to_vec();
    bytes.put_u32_le(message.len() as u32);
    bytes.put_u32_le(crc32fast::hash(&message));
    bytes.extend(message);
}

/// Returns the records before the first truncated or corrupt one, and the length in bytes of that valid prefix.
pub fn decode_journal(bytes: &[u8]) -> (Vec<Record>, usize) {
    let mut records = Vec::new();
    let Some(mut rest) = bytes.strip_prefix(HEADER) else { return (records, 0) };
    while let Some((record, remainder)) = decode_record(rest) {
        records.push(record);
        rest = remainder;
    }
    (records, bytes.len() - rest.len())
}

fn decode_record(mut bytes: &[u8]) -> Option<(Record, &[u8])> {
    let (length, checksum) = (bytes.try_get_u32_le().ok()?, bytes.try_get_u32_le().ok()?);
    let (message, rest) = bytes.split_at_checked(length as usize)?;
    // A crash can leave zero bytes, which would decode as an empty record with a valid checksum.
    if message.is_empty() || crc32fast::hash(message) != checksum {
        return None;
    }
    Some((Record::decode(message).ok()?, rest))
}

pub fn append_record(path: &Path, record: &Record) -> io::Result<()> {
    let mut bytes = Vec::new();
    encode_record(record, &mut bytes);
    OpenOptions::new().append(true).open(path)?.write_all(&bytes)
}

pub fn sync_journal(path: &Path) -> io::Result<()> {
    // Windows syncs only a file that is open for writing.
    OpenOptions::new().write(true).open(path)?.sync_data()
}

pub fn rewrite_journal(path: &Path, records: &[Record]) -> io::Result<()> {
    let mut bytes = HEADER.to_vec();
    records.iter().for_each(|record| encode_record(record, &mut bytes));
    crate::state_directory::write_private_file(path, &bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decode_journal_returns_records_before_truncation_or_corruption() {
        let records: Vec<_> = (1..4).map(|stage| Record { stage, ..Record::default() }).collect();
        let mut bytes = HEADER.to_vec();
        records.iter().for_each(|record| encode_record(record, &mut bytes));
        assert_eq!(decode_journal(&bytes), (records.clone(), bytes.len()));
        for offset in 0..bytes.len() {
            let expected = &records[..offset.saturating_sub(HEADER.len()) / 10];
            assert_eq!(decode_journal(&bytes[..offset]).0, expected);
            let mut corrupted = bytes.clone();
            corrupted[offset] ^= 1;
            assert_eq!(decode_journal(&corrupted).0, expected);
        }
        assert_eq!(decode_journal(&[&bytes[..], &[0; 64]].concat()), (records, bytes.len()));
    }
}
