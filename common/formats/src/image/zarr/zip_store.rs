//! A Zarr hierarchy in a zip archive.

use std::io;
use std::sync::Arc;

use spotsne_core::{BytesSource, Source};

use super::hierarchy::METADATA_FILES;
use crate::image::Files;
use crate::zip_archive::ZipArchive;

/// Exceeds the encoded size of the largest chunk.
const MAX_MEMBER_BYTES: u64 = 2 << 30;

/// Serves the path `{archive name}/{key}` from the member `{root_prefix}{key}`.
pub struct ZipStore {
    pub archive: ZipArchive,
    pub root_prefix: String,
}

/// Returns the prefix of the archive's single top-level Zarr node: empty, or a directory if that was zipped.
pub fn find_root_prefix(archive: &ZipArchive) -> Option<&str> {
    let get_node_prefix = |name| {
        let prefix = METADATA_FILES.iter().find_map(|file_name| str::strip_suffix(name, file_name))?;
        (prefix.is_empty() || prefix.ends_with('/')).then_some(prefix)
    };
    let prefixes: Vec<&str> = archive.iter_member_names().filter_map(get_node_prefix).collect();
    let shortest = prefixes.iter().copied().min_by_key(|prefix| prefix.len())?;
    prefixes.iter().all(|prefix| prefix.starts_with(shortest)).then_some(shortest)
}

impl Files for ZipStore {
    fn open(&self, path: &str) -> io::Result<Arc<dyn Source>> {
        let key = path.strip_prefix(self.archive.name()).and_then(|key| key.strip_prefix('/'));
        let member_name = format!("{}{}", self.root_prefix, key.ok_or(io::ErrorKind::NotFound)?);
        Ok(Arc::new(BytesSource::new(path, self.archive.read_member(&member_name, MAX_MEMBER_BYTES)?)))
    }
}
