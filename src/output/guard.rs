//! The check of outputs against inputs and against each other, which precedes every write of a job.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use spotsne_core::file::{FileId, get_file_id};
use spotsne_core::{Error, InputInfo, Result};
use spotsne_runtime::streams::StreamKind;
use spotsne_store::is_url;

use super::location::{Location, LocationKind, is_store_path, resolve_directory};
use super::record::RECORD_NAME;

/// The files that must be neither replaced nor removed.
#[derive(Default)]
pub struct InputGuard {
    paths: Vec<PathBuf>,
    identities: HashSet<FileIdentity>,
    /// Canonical directories, and URLs, which may be prefixes. The whole tree of each is an input.
    directories: HashSet<PathBuf>,
    /// The inputs of a job that another process submitted, by size. Their absolute paths may be unknown.
    foreign_inputs: HashMap<u64, Vec<InputInfo>>,
}

/// Equal for any two paths to one file.
#[derive(Clone, PartialEq, Eq, Hash)]
enum FileIdentity {
    Existing(FileId),
    Absent(PathBuf),
}

impl FileIdentity {
    fn new(path: &Path) -> Self {
        get_file_id(path).map(Self::Existing).unwrap_or_else(|_| {
            // The default file systems of these platforms ignore case.
            let ignores_case = cfg!(any(windows, target_os = "macos")) && !is_url(path);
            Self::Absent(if ignores_case { path.to_string_lossy().to_lowercase().into() } else { path.to_owned() })
        })
    }
}

impl InputGuard {
    pub fn protect_path(&mut self, path: &Path) {
        if is_url(path) || path.is_dir() {
            self.directories.extend(canonicalise_path(path));
        }
        self.identities.insert(FileIdentity::new(path));
        self.paths.push(path.to_owned());
    }

    /// Protects an input of a job that another process submitted, possibly from another working directory.
    pub fn protect_job_input(&mut self, input: &InputInfo) {
        self.protect_path(if input.location.is_empty() { &input.name } else { &input.location }.as_ref());
        self.foreign_inputs.entry(input.size).or_default().push(input.clone());
    }

    /// `path` must have no symbolic link among its parents.
    pub fn is_input(&self, path: &Path) -> bool {
        self.identities.contains(&FileIdentity::new(path))
            || path.ancestors().any(|ancestor| self.directories.contains(ancestor))
            || self.is_foreign_input(path)
    }

    fn is_foreign_input(&self, path: &Path) -> bool {
        let Some(inputs) = path.metadata().ok().and_then(|file| self.foreign_inputs.get(&file.len())) else {
            return false;
        };
        let version = spotsne_store::describe_input("", path).map(|file| file.version);
        // An earlier output of `threshold` has the name and often the size of its input, but not its parent directory.
        let may_be_output = path.with_file_name(RECORD_NAME).exists();
        inputs.iter().any(|input| {
            let name = Path::new(&input.name);
            version.as_ref() == Ok(&input.version)
                || if may_be_output { path.ends_with(name) } else { path.file_name() == name.file_name() }
        })
    }

    /// Whether there is an input in the tree of the canonical `directory`.
    fn contains_input(&self, directory: &Path) -> bool {
        self.paths.iter().any(|path| canonicalise_path(path).is_some_and(|path| path.starts_with(directory)))
    }

    /// Fails if an output would modify an input, or if two outputs are one file.
    pub fn validate_outputs<'a>(&self, locations: impl IntoIterator<Item = &'a Location>) -> Result<()> {
        // Whether each file is written as a stream. Only streams can share a file, since they append to it.
        let mut written_files = HashMap::new();
        for location in locations {
            let (path, is_stream) = match &location.kind {
                LocationKind::Stream(StreamKind::Dash) => ("/dev/stdout".into(), true),
                LocationKind::Stream(_) => (location.path.clone(), true),
                _ => (location.get_real_path().unwrap_or_else(|| location.path.clone()), false),
            };
            if is_stream && !path.is_file() {
                continue;
            }
            let conflict = if self.is_input(&path) {
                "is an input"
            } else if (is_url(&path) && is_store_path(&path) || path.is_dir()) && self.contains_input(&path) {
                "contains an input"
            } else if written_files
                .insert(FileIdentity::new(&path), is_stream)
                .is_some_and(|other| !(other && is_stream))
            {
                "is named for two outputs"
            } else {
                continue;
            };
            return Err(create_conflict_error(&location.path, conflict));
        }
        Ok(())
    }

    /// Fails if the output directory `path` is within a Zarr store that is an input.
    pub fn validate_directory(&self, path: &Path) -> Result<()> {
        let directory = if is_url(path) { path.to_owned() } else { resolve_directory(&std::path::absolute(path)?) };
        if self.is_input(&directory) { Err(create_conflict_error(path, "is an input")) } else { Ok(()) }
    }
}

fn canonicalise_path(path: &Path) -> Option<PathBuf> {
    if is_url(path) { Some(path.to_owned()) } else { path.canonicalize().ok() }
}

fn create_conflict_error(path: &Path, conflict: &str) -> Error {
    Error::bad_input(format!("cannot write {}, which {conflict}", path.display()))
        .with_hint("choose another name for the output")
}
