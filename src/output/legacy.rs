//! Recognises by their content the outputs in a directory that has no record, such as one of version 0.1.0.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use spotsne_core::{FileSource, Source};
use spotsne_formats::npy;
use spotsne_jobs::decode::Decode;
use spotsne_jobs::embed::Embed;
use spotsne_jobs::fit::Fit;
use spotsne_runtime::JobKind;

use super::record::{OutputSet, hash_file};

const CALL_FILES: [&str; 6] =
    ["summary.json", "spots.csv", "candidates.csv", "gene_counts.csv", "tissue.png", "quality.png"];
/// The two calibration files are written consecutively, so a larger difference means that one was edited.
const MAX_MTIME_DIFFERENCE: Duration = Duration::from_secs(2);
const MAX_METADATA_BYTES: u64 = 64 << 20;

/// Returns the files of the set that `new_set` supersedes, with their hashes.
///
/// A file that has the name of an optional output but not its content gets an empty hash, so it is reported and kept.
pub fn recognise_files(directory: &Path, new_set: &OutputSet) -> BTreeMap<String, String> {
    let get_path = |name: &str| directory.join(name);
    let mut files: Vec<(String, bool)> = Vec::new();
    match new_set.family.as_str() {
        Decode::NAME if new_set.files.contains_key("summary.json") => {
            let is_run = has_json_keys(&get_path("summary.json"), &["version", "genes", "decoys", "tiles", "stack"]);
            let has_calibration = is_run && has_unedited_calibration(directory);
            files.extend(CALL_FILES.map(|name| (name.to_owned(), is_run)));
            files.extend(["calibration.json", "bleed_matrix.png"].map(|name| (name.to_owned(), has_calibration)));
            let has_parquet = is_run && is_spots_parquet(&get_path("spots.parquet")) == Some(true);
            files.push(("spots.parquet".to_owned(), has_parquet));
        }
        Fit::NAME => {
            let names = ["gene_coefs.npy", "background_coefs.npy"];
            files.extend(names.map(|name| (name.to_owned(), read_own_npy_shape(&get_path(name)).is_some())));
        }
        Embed::NAME => {
            for (name, (stem, _)) in new_set.files.keys().filter_map(|name| Some((name, name.rsplit_once(".npy")?))) {
                let sources = format!("{stem}.sources.csv");
                let is_own = is_sources_of(&get_path(&sources), &get_path(name)) == Some(true);
                files.push((sources, is_own));
            }
        }
        _ => {}
    }
    let add_hash = |(name, is_own): (String, bool)| {
        let hash = if is_own { hash_file(&get_path(&name)).unwrap_or_default() } else { String::new() };
        (name, hash)
    };
    files.into_iter().map(add_hash).collect()
}

/// Never opens a FIFO, which would block.
fn open_file(path: &Path) -> Option<FileSource> {
    path.is_file().then(|| FileSource::open(path).ok())?
}

fn has_json_keys(path: &Path, keys: &[&str]) -> bool {
    let bytes = open_file(path).filter(|file| file.len() <= MAX_METADATA_BYTES).and_then(|file| file.read_all().ok());
    let json: Value = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
    keys.iter().all(|key| json.get(key).is_some())
}

fn has_unedited_calibration(directory: &Path) -> bool {
    let get_mtime = |name| fs::metadata(directory.join(name)).and_then(|file| file.modified()).ok();
    let mtimes = get_mtime("calibration.json").zip(get_mtime("bleed_matrix.png"));
    mtimes.is_some_and(|(json, png)| json.max(png) <= json.min(png) + MAX_MTIME_DIFFERENCE)
        && has_json_keys(&directory.join("calibration.json"), &["version", "channel_norm"])
}

/// Whether the footer names the library that spotsne uses, and its columns.
fn is_spots_parquet(path: &Path) -> Option<bool> {
    let file = open_file(path)?;
    let footer_end = file.len().checked_sub(8)?;
    let footer_length = u32::from_le_bytes(*file.read_range(footer_end..file.len()).ok()?.first_chunk()?);
    let footer_start = footer_end.checked_sub(u64::from(footer_length).min(MAX_METADATA_BYTES))?;
    let footer = file.read_range(footer_start..footer_end).ok()?;
    let footer = String::from_utf8_lossy(&footer);
    Some(["parquet-rs", "Gene", "intensity", "quality", "tile"].iter().all(|word| footer.contains(word)))
}

/// spotsne formats the shape in the header without spaces, unlike NumPy, so an equal header identifies it.
fn read_own_npy_shape(path: &Path) -> Option<Vec<u64>> {
    let file = open_file(path)?;
    let header = npy::Header::read(&file).ok()?;
    (file.read_range(0..header.data_offset).ok()? == npy::encode_header::<f32>(&header.shape)).then_some(header.shape)
}

/// Whether `sources` ends with the column `source_row`, and has a row for each row of spotsne's `embedding`.
fn is_sources_of(sources: &Path, embedding: &Path) -> Option<bool> {
    let row_count = *read_own_npy_shape(embedding).filter(|_| sources.is_file())?.first()?;
    let mut lines = BufReader::new(File::open(sources).ok()?).split(b'\n').map_while(Result::ok);
    Some(lines.next()?.ends_with(b"source_row") && lines.count() as u64 == row_count)
}
