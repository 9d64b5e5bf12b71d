//! Resolves the path of an output to the stream, object or directory entry that is written.

use std::io;
use std::path::{Component, Path, PathBuf};

use spotsne_core::{Error, Result};
use spotsne_runtime::streams::{StreamKind, detect_stream, iter_link_chain};
use spotsne_store::{create_write_error, is_url};

use super::transaction::is_temporary_name;

#[derive(Clone)]
pub struct Location {
    /// As the user gave it, for messages.
    pub path: PathBuf,
    pub kind: LocationKind,
}

#[derive(Clone)]
pub enum LocationKind {
    Stream(StreamKind),
    Object,
    /// `directory` is canonical if it exists, and `entry` is relative to it. `is_linked` if `path` is a symbolic link.
    File {
        directory: PathBuf,
        entry: PathBuf,
        is_linked: bool,
    },
}

impl Location {
    /// For a symbolic link, its target is written.
    pub fn resolve(path: &Path) -> Result<Self> {
        let kind = match is_url(path) {
            true => Ok(LocationKind::Object),
            false => detect_stream(path).map_or_else(|| resolve_file(path), |kind| Ok(LocationKind::Stream(kind))),
        };
        Ok(Self { path: path.to_owned(), kind: kind.map_err(|error| create_write_error(path, error))? })
    }

    /// The entry `key` of the tree that is rooted here. An empty key is the root.
    pub fn join_key(&self, key: &str) -> Result<Self> {
        if key.is_empty() {
            return Ok(self.clone());
        }
        let path = join_name(&self.path, key);
        let kind = match &self.kind {
            LocationKind::Object => LocationKind::Object,
            LocationKind::File { directory, entry, .. } if !has_linked_parent(directory, &entry.join(key)) => {
                LocationKind::File { directory: directory.clone(), entry: join_name(entry, key), is_linked: false }
            }
            _ => {
                let cause = io::Error::other("one of its parent directories is a stream or a symbolic link");
                return Err(create_write_error(&path, cause));
            }
        };
        Ok(Self { path, kind })
    }

    /// The path of a file, without symbolic links.
    pub fn get_real_path(&self) -> Option<PathBuf> {
        if let LocationKind::File { directory, entry, .. } = &self.kind { Some(directory.join(entry)) } else { None }
    }
}

fn resolve_file(path: &Path) -> io::Result<LocationKind> {
    // A link into a staging directory is the entry of a commit that has not finished.
    let is_outside_staging = |path: &PathBuf| !path.iter().any(is_temporary_name);
    let link_target = iter_link_chain(path).skip(1).take_while(is_outside_staging).last();
    let target = std::path::absolute(link_target.as_deref().unwrap_or(path))?;
    let (parent, name) = target.parent().zip(target.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    Ok(LocationKind::File {
        directory: resolve_directory(parent),
        entry: name.into(),
        is_linked: link_target.is_some(),
    })
}

/// Canonicalises the part of the absolute path `directory` that exists.
pub fn resolve_directory(directory: &Path) -> PathBuf {
    let resolve = |ancestor: &Path| {
        let mut resolved = ancestor.canonicalize().ok()?;
        resolved.extend(directory.strip_prefix(ancestor).ok()?);
        Some(resolved)
    };
    directory.ancestors().find_map(resolve).unwrap_or_else(|| directory.to_owned())
}

/// Whether a directory between `directory` and its nested `entry` is a symbolic link.
pub fn has_linked_parent(directory: &Path, entry: &Path) -> bool {
    let is_directory_link = |path: PathBuf| path.is_symlink() && path.is_dir();
    entry.ancestors().skip(1).any(|parent| !parent.as_os_str().is_empty() && is_directory_link(directory.join(parent)))
}

/// Whether `path` names a Zarr store, which is the only output of an option that is a directory tree.
pub fn is_store_path(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zarr"))
}

/// The outermost parent directory of `name` that is a Zarr store.
pub fn find_store_root(name: &str) -> Option<&str> {
    name.to_ascii_lowercase().find(".zarr/").map(|index| &name[..index + ".zarr".len()])
}

/// Appends a name whose separator is `/` to a path or a URL.
pub fn join_name(base: &Path, name: &str) -> PathBuf {
    match is_url(base) {
        true => format!("{}/{name}", base.to_string_lossy().trim_end_matches('/')).into(),
        false => name.split('/').fold(base.to_owned(), |path, component| path.join(component)),
    }
}

/// Rejects an output name that could leave its directory, or collide with spotsne's own hidden files.
pub fn validate_name(name: &str) -> Result<()> {
    let is_plain = |component: &str| {
        Path::new(component).components().eq([Component::Normal(component.as_ref())])
            && !(cfg!(windows) && component.contains(':'))
            && !component.to_ascii_lowercase().starts_with(".spotsne")
    };
    match name.split('/').all(is_plain) {
        true => Ok(()),
        false => Err(Error::bad_input(format!("an output name must be a plain relative path, got {name:?}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validate_name_accepts_only_paths_within_the_directory() {
        for name in ["spots.csv", "a b.zarr/0/c/0", "x.zarr/.zattrs", "..a"] {
            assert_eq!(validate_name(name), Ok(()));
        }
        for name in
            ["", ".", "..", "/etc/x", "a/../../b", "a/./b", "a//b", "a/", ".spotsne.json", ".spotsne-abcdef.part/x"]
        {
            assert!(validate_name(name).is_err(), "{name}");
        }
    }
}
