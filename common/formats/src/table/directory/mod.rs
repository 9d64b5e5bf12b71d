//! Expands the paths of a command line into the inputs of a table. This is the only reader that takes local paths.

mod own_outputs;
mod sample_sheet;
mod selection;
mod walk;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use spotsne_core::Error;

use super::{Format, InputListing, SkippedFile, TableSpec};
use walk::{FileId, find_candidates, get_file_id};
pub use walk::{is_anndata_store, list_store_files, open_local_input};

/// Paths that the run uses for something other than its table.
#[derive(Default)]
pub struct ReservedPaths<'a> {
    pub outputs: Vec<&'a Path>,
    /// The files of options such as `--labels` and `--init`.
    pub other_inputs: Vec<&'a Path>,
}

/// Returns the path of each input of the table, and a record of how they were found. `spec` says how text is parsed.
/// An argument that is not a local file, such as a URL, is passed through.
pub fn list_inputs(
    arguments: &[PathBuf],
    reserved: &ReservedPaths,
    spec: &TableSpec,
) -> Result<(Vec<PathBuf>, InputListing), Error> {
    let is_directory = |path: &Path| path.is_dir() && !is_anndata_store(path);
    let (mut paths, mut listing) = (Vec::new(), InputListing::default());
    // The path under which each file is read. Explicit arguments take precedence over directory entries.
    let mut owners: HashMap<FileId, PathBuf> = HashMap::new();
    let mut repeated_arguments = Vec::new();
    for argument in arguments {
        repeated_arguments.push(register_file(&mut owners, argument));
    }

    for (argument, repetition) in arguments.iter().zip(repeated_arguments) {
        let argument: PathBuf = if argument.is_dir() { argument.components().collect() } else { argument.clone() };
        if let Some(reason) = repetition {
            listing.skipped.push(create_skipped_file(&argument, reason));
        } else if is_directory(&argument) {
            listing.directories.push(argument.display().to_string());
            let mut candidates = find_candidates(&argument, &mut listing.skipped)?;
            // Of a file and a symlink to it, the file is kept.
            candidates.sort_by_cached_key(|path| path.is_symlink());
            let candidate_count = candidates.len();
            candidates.retain(|path| {
                let reason = register_file(&mut owners, path);
                listing.skipped.extend(reason.as_ref().map(|reason| create_skipped_file(path, reason)));
                reason.is_none()
            });
            if candidates.is_empty() && candidate_count > 0 {
                continue;
            }
            candidates.sort();
            paths.extend(selection::select_tables(&argument, candidates, reserved, spec, &mut listing.skipped)?);
        } else {
            paths.push(argument);
        }
    }

    for (index, path) in (0..).zip(&paths) {
        if path.is_dir() || is_store_url(path) {
            listing.zarr_inputs.push(index);
        } else if path.is_file()
            && open_local_input(path).and_then(|input| Format::detect(&input)).ok() == Some(Format::Fcs)
        {
            listing.fcs_inputs.push(index);
        }
    }
    Ok((paths, listing))
}

/// Whether `path` is an S3 prefix rather than an object: it ends in `/`, or is in or at a `.zarr` with no other extension.
fn is_store_url(path: &Path) -> bool {
    let url = path.to_string_lossy().to_lowercase();
    let is_in_store = url.split('/').any(|part| part.ends_with(".zarr")) && Format::from_extension(&url).is_none();
    url.starts_with("s3://") && (url.ends_with('/') || is_in_store)
}

/// Returns the reason to skip `path` if its file has been registered before.
fn register_file(owners: &mut HashMap<FileId, PathBuf>, path: &Path) -> Option<String> {
    let id = get_file_id(path)?;
    if let Some(owner) = owners.get(&id) {
        return Some(format!("the same file as the input {}", owner.display()));
    }
    owners.insert(id, path.to_owned());
    None
}

fn create_skipped_file(path: &Path, reason: impl Into<String>) -> SkippedFile {
    SkippedFile { name: path.display().to_string(), reason: reason.into() }
}
