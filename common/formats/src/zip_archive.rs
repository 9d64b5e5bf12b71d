//! Read-only zip archives, the container of NumPy's `.npz` files and of Zarr zip stores.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;

use flate2::bufread::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchiveEntryWayfinder};
use spotsne_core::{Source, SourceReader};

use crate::{Error, Result};

pub const MAGIC: &[u8] = b"PK";

pub struct ZipArchive {
    source: Arc<dyn Source>,
    zip: rawzip::ZipArchive<PositionedReader>,
    members: HashMap<String, Member>,
}

struct Member {
    location: ZipArchiveEntryWayfinder,
    method: CompressionMethod,
    uncompressed_size: u64,
}

struct PositionedReader(Arc<dyn Source>);

impl rawzip::ReaderAt for PositionedReader {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        SourceReader::at(&*self.0, offset).read(buffer)
    }
}

impl ZipArchive {
    /// Reads the central directory. Of members with equal names the last is used, as zarr-python appends updates.
    pub fn open(source: Arc<dyn Source>) -> Result<ZipArchive> {
        let corrupt_error = |cause| Error::invalid(source.name(), format!("corrupt .npz or zip file: {cause}"));
        let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
        let zip =
            rawzip::ZipLocator::new().locate_in_reader(PositionedReader(source.clone()), &mut buffer, source.len());
        let zip = zip.map_err(|(_, cause)| corrupt_error(cause))?;
        let (mut entries, mut members) = (zip.entries(&mut buffer), HashMap::new());
        while let Some(entry) = entries.next_entry().map_err(corrupt_error)? {
            let member = Member {
                location: entry.wayfinder(),
                method: entry.compression_method(),
                uncompressed_size: entry.uncompressed_size_hint(),
            };
            members.insert(String::from_utf8_lossy(entry.file_path().as_ref()).into_owned(), member);
        }
        Ok(ZipArchive { source, zip, members })
    }

    pub fn name(&self) -> &str {
        self.source.name()
    }

    pub fn iter_member_names(&self) -> impl Iterator<Item = &str> {
        self.members.keys().map(String::as_str)
    }

    pub fn sum_uncompressed_sizes(&self) -> u64 {
        self.members.values().fold(0, |total, member| total.saturating_add(member.uncompressed_size))
    }

    /// Decompresses member `name` and verifies its CRC. A missing member yields [`io::ErrorKind::NotFound`].
    pub fn read_member(&self, name: &str, max_bytes: u64) -> io::Result<Vec<u8>> {
        let invalid_data = |problem: String| io::Error::new(io::ErrorKind::InvalidData, problem);
        let &Member { location, method, uncompressed_size } = self.members.get(name).ok_or(io::ErrorKind::NotFound)?;
        if uncompressed_size > max_bytes {
            return Err(invalid_data(format!("{name} must be at most {max_bytes} bytes, got {uncompressed_size}")));
        }
        let entry = self.zip.get_entry(location).map_err(|cause| invalid_data(cause.to_string()))?;
        let compressed =
            io::BufReader::with_capacity(uncompressed_size.clamp(1 << 12, 1 << 20) as usize, entry.reader());
        let decompressed: Box<dyn Read> = match method {
            CompressionMethod::STORE => Box::new(compressed),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(compressed)),
            _ => return Err(invalid_data(format!("the zip compression must be Store or Deflate, got {method:?}"))),
        };
        let mut bytes = Vec::new();
        entry.verifying_reader(decompressed.take(uncompressed_size)).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}
