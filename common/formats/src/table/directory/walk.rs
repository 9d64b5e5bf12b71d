//! The file system operations of a directory input.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

pub use spotsne_core::file::FileId;
use spotsne_core::{BytesSource, FileSource, Source};

use super::create_skipped_file;
use crate::image::LocalFiles;
use crate::table::{Format, SkippedFile, TableInput};
use crate::{Error, Result};

/// The metadata of a Zarr group, in versions 3 and 2.
const GROUP_METADATA_NAMES: [&str; 2] = ["zarr.json", ".zgroup"];
/// Spark and pyarrow write these beside a dataset's files. They have Parquet's magic bytes, but no rows.
const PARQUET_SIDECAR_NAMES: [&str; 2] = ["_metadata", "_common_metadata"];
const BACKUP_SUFFIXES: [&str; 6] = ["~", ".bak", ".old", ".orig", ".part", ".tmp"];

pub fn get_file_id(path: &Path) -> Option<FileId> {
    spotsne_core::file::get_file_id(path).ok()
}

/// Whether `path` is a Zarr group with a group `obs`.
pub fn is_anndata_store(path: &Path) -> bool {
    GROUP_METADATA_NAMES.iter().any(|name| path.join(name).is_file() && path.join("obs").join(name).is_file())
}

/// Returns the files of an AnnData store, the root's metadata first. Omits the pairwise matrices, which are never read.
pub fn list_store_files(store: &Path) -> Result<Vec<PathBuf>> {
    let (mut files, mut directories, mut visited) = (Vec::new(), vec![store.to_owned()], HashSet::new());
    while let Some(directory) = directories.pop() {
        if ["obsp", "varp"].iter().any(|name| directory == store.join(name)) || !visited.insert(get_file_id(&directory))
        {
            continue;
        }
        for path in read_directory(&directory)? {
            if path.is_dir() { directories.push(path) } else { files.push(path) }
        }
    }
    files.sort_by_cached_key(|path| !GROUP_METADATA_NAMES.iter().any(|name| *path == store.join(name)));
    Ok(files)
}

/// Opens a local file or AnnData store.
pub fn open_local_input(path: &Path) -> Result<TableInput> {
    let name = path.display().to_string();
    if path.is_dir() {
        let source = Arc::new(BytesSource::new(&name, Vec::new()));
        return Ok(TableInput { source, store_files: Some(Arc::new(LocalFiles(PathBuf::new()))) });
    }
    let source: Arc<dyn Source> = Arc::new(FileSource::open(path).map_err(|cause| Error::io(&name, cause))?);
    Ok(source.into())
}

/// Returns the files and stores of `root` that have a table's format, and records the other entries in `skipped`.
/// Descends only into the partitions (`key=value`) and datasets (`name.parquet`) of Parquet. Ignores hidden entries.
pub fn find_candidates(root: &Path, skipped: &mut Vec<SkippedFile>) -> Result<Vec<PathBuf>> {
    let (mut candidates, mut directories) = (Vec::new(), vec![root.to_owned()]);
    let mut visited = HashSet::from([get_file_id(root)]);
    while let Some(directory) = directories.pop() {
        for path in read_directory(&directory)? {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            let extension_format = Format::from_extension(&name);
            let reason = if name.starts_with('.') {
                continue;
            } else if is_anndata_store(&path) {
                None
            } else if path.is_dir() {
                let is_parquet = name.contains('=') || extension_format == Some(Format::Parquet);
                if is_parquet && visited.insert(get_file_id(&path)) {
                    directories.push(path);
                    continue;
                }
                Some("a subdirectory")
            } else if BACKUP_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) {
                Some("a backup or temporary file")
            } else if extension_format.is_some() || has_table_magic(&path) && !PARQUET_SIDECAR_NAMES.contains(&&*name) {
                None
            } else {
                Some("not a table")
            };
            match reason {
                Some(reason) => skipped.push(create_skipped_file(&path, reason)),
                None => candidates.push(path),
            }
        }
    }
    Ok(candidates)
}

fn has_table_magic(path: &Path) -> bool {
    let detect_format = || open_local_input(path).and_then(|input| Format::detect(&input));
    path.is_file() && detect_format().is_ok_and(|format| format != Format::Text)
}

fn read_directory(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> =
        entries.map_err(|cause: io::Error| Error::invalid(&directory.to_string_lossy(), cause))?;
    paths.sort();
    Ok(paths)
}
