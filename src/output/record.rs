//! The record of which files in a directory spotsne wrote together. It is the evidence for removing or replacing one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use spotsne_formats::embedding::COMPANION_FILES;
use spotsne_formats::phrases::format_list;
use xxhash_rust::xxh3::Xxh3;

use super::guard::InputGuard;
use super::legacy;
use super::location::{find_store_root, has_linked_parent, join_name, validate_name};

pub const RECORD_NAME: &str = ".spotsne.json";
const MAX_LISTED_COUNT: usize = 6;

/// The outputs of one run that are meaningful only together.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OutputSet {
    /// A run supersedes an earlier set of its family if it replaces any of its files but the [`COMPANION_FILES`].
    pub family: String,
    /// The XXH3-128 hash of each file, by its name relative to the directory.
    pub files: BTreeMap<String, String>,
}

/// What a new set of outputs changes in a directory, besides writing its own files.
#[derive(Default)]
pub struct Reconciliation {
    /// The stale files.
    pub removals: Vec<PathBuf>,
    /// The new contents of the record, if it changes and is not removed.
    pub record: Option<Vec<u8>>,
    pub notices: Vec<String>,
}

pub fn format_hash(hasher: &Xxh3) -> String {
    format!("{:032x}", hasher.digest128())
}

pub fn hash_file(path: &Path) -> io::Result<String> {
    // Opening a FIFO would block.
    if !path.symlink_metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let (mut reader, mut hasher) = (BufReader::with_capacity(1 << 16, File::open(path)?), Xxh3::new());
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    Ok(format_hash(&hasher))
}

/// Decides which old files `new_set` makes stale, and backs up each file that it would replace without evidence.
///
/// `implicit_names` are the members of `new_set` whose names the user did not choose. Requires the commit lock.
pub fn reconcile_directory(
    directory: &Path,
    mut new_set: OutputSet,
    implicit_names: &[String],
    is_replaced: impl Fn(&Path) -> bool,
    guard: &InputGuard,
) -> io::Result<Reconciliation> {
    let old_record = fs::read(directory.join(RECORD_NAME)).ok();
    let mut sets = old_record.as_deref().map(parse_record).unwrap_or_default();
    // Embeddings that differ only in their extension share these names, but do not supersede each other.
    let is_companion = |name: &&String| COMPANION_FILES.iter().any(|(suffix, _)| name.ends_with(suffix));
    let old_companions: Vec<_> = implicit_names
        .iter()
        .filter(is_companion)
        .flat_map(|name| Vec::from_iter(sets.iter_mut().filter_map(|set| set.files.remove_entry(name))))
        .collect();
    let is_superseded =
        |set: &OutputSet| set.family == new_set.family && set.files.keys().any(|name| new_set.files.contains_key(name));
    let mut old_files: BTreeMap<_, _> =
        sets.extract_if(.., |set| is_superseded(set)).flat_map(|set| set.files).collect();
    if old_files.is_empty() {
        old_files = legacy::recognise_files(directory, &new_set);
    }
    old_files.extend(old_companions);
    let is_unmodified =
        |name: &str, hash: &String| hash_file(&join_name(directory, name)).is_ok_and(|actual| actual == *hash);

    let mut result = Reconciliation::default();
    let mut backups = Vec::new();
    for store in BTreeSet::from_iter(implicit_names.iter().filter_map(|name| find_store_root(name))) {
        let (path, prefix) = (join_name(directory, store), format!("{store}/"));
        let is_recorded = old_files.range(prefix.clone()..).next().is_some_and(|(name, _)| name.starts_with(&prefix));
        // Files of two Zarr stores must not be merged.
        if !is_recorded && fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_some()) {
            backups.push(create_backup(directory, store, |from, to| fs::rename(from, to))?);
        }
    }
    for name in implicit_names.iter().filter(|name| join_name(directory, name).is_file()) {
        let mut known_hashes = old_files.get(name).into_iter().chain(new_set.files.get(name));
        if !known_hashes.any(|hash| is_unmodified(name, hash)) {
            let copy = |from: &Path, to: &Path| fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop));
            backups.push(create_backup(directory, name, copy)?);
        }
    }

    let (mut removed, mut kept) = (Vec::new(), Vec::new());
    for (name, hash) in old_files {
        let (entry, path) = (join_name("".as_ref(), &name), join_name(directory, &name));
        if is_replaced(&entry) || !path.is_file() || has_linked_parent(directory, &entry) {
            continue;
        }
        if is_unmodified(&name, &hash) && !guard.is_input(&path) {
            result.removals.push(entry);
            removed.push(name);
        } else {
            // It stays in the record, so that no later run mistakes it for an output of version 0.1.0.
            new_set.files.insert(name.clone(), hash);
            kept.push(name);
        }
    }

    for (names, verb, reason) in [
        (removed, "removed", "left by an earlier run"),
        (kept, "kept", "not from this run, but an input, or modified or written by another program"),
        (backups, "saved", "modified or written by another program, and in the way of an output"),
    ] {
        let notice = || format!("{verb} {}: {reason}", format_list(&names, MAX_LISTED_COUNT));
        result.notices.extend((!names.is_empty()).then(notice));
    }

    if new_set.files.len() > 1 || !implicit_names.is_empty() {
        sets.push(new_set);
    }
    sets.retain(|set| set.files.keys().any(|name| is_replaced(name.as_ref()) || join_name(directory, name).exists()));
    sets.sort_by(|first, second| first.files.keys().cmp(second.files.keys()));
    match sets.is_empty() {
        true => result.removals.extend(old_record.map(|_| RECORD_NAME.into())),
        false => result.record = Some(serde_json::to_vec_pretty(&sets)?).filter(|new| old_record.as_ref() != Some(new)),
    }
    Ok(result)
}

/// A corrupt record is no evidence of anything.
fn parse_record(bytes: &[u8]) -> Vec<OutputSet> {
    let mut sets: Vec<OutputSet> = serde_json::from_slice(bytes).unwrap_or_default();
    sets.iter_mut().for_each(|set| set.files.retain(|name, _| validate_name(name).is_ok()));
    sets
}

/// Saves `name` under the first unused name of `NAME.bak`, `NAME.2.bak` and so on, and describes that.
fn create_backup(directory: &Path, name: &str, save: impl Fn(&Path, &Path) -> io::Result<()>) -> io::Result<String> {
    let mut candidates = [format!("{name}.bak")].into_iter().chain((2..).map(|number| format!("{name}.{number}.bak")));
    let backup = candidates.find(|backup| join_name(directory, backup).symlink_metadata().is_err()).unwrap_or_default();
    save(&join_name(directory, name), &join_name(directory, &backup))?;
    Ok(format!("{name} as {backup}"))
}
