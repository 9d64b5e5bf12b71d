//! The allowlist of locations that jobs may read in place.

use std::fs;
use std::path::{Path, PathBuf};

use spotsne_core::{Error, InputInfo, JobId};
use spotsne_proto::Role;
use spotsne_store::{describe_input, is_directory_input, is_url, list_members};

pub enum DataRoots {
    /// For a local run, whose only client is the user who started it.
    Unrestricted,
    /// Directories and `s3://` prefixes, excluding `private_paths` and the jobs in `store`. All paths are canonical.
    Restricted { roots: Vec<PathBuf>, private_paths: Vec<PathBuf>, store: PathBuf },
}

impl DataRoots {
    /// `private_paths` are the state directory and the files that contain a token or a key.
    pub fn from_paths(roots: &[PathBuf], private_paths: &[PathBuf], store: &Path) -> Result<Self, Error> {
        let resolve_path = |path: &Path| {
            if is_url(path) {
                return Ok(path.to_owned());
            }
            fs::canonicalize(path)
                .map_err(|error| Error::bad_input(format!("cannot resolve the path {}: {error}", path.display())))
        };
        Ok(Self::Restricted {
            roots: roots.iter().map(|root| resolve_path(root)).collect::<Result<_, _>>()?,
            // A pipe, such as `--token-file <(...)`, has no canonical path, and no job can read it.
            private_paths: private_paths.iter().flat_map(fs::canonicalize).collect(),
            store: resolve_path(store)?,
        })
    }

    /// Returns `input` with its canonical location, size and version, or an error if `role` may not read it in place.
    pub fn resolve_input(&self, input: &InputInfo, role: Role) -> Result<InputInfo, Error> {
        let location = Path::new(&input.location);
        if !self.allows_describing(input, role) {
            return Err(create_access_error(input));
        }
        let resolved = match describe_input(&input.name, location) {
            Ok(resolved) if self.allows_input(&resolved, role) => resolved,
            Err(error) if is_url(location) || matches!(self, Self::Unrestricted) => return Err(error),
            // Missing and forbidden files give the same error, so that it does not reveal which files exist.
            _ => return Err(create_access_error(input)),
        };
        if !input.version.is_empty() && (resolved.size, &resolved.version) != (input.size, &input.version) {
            return Err(Error::bad_input(format!(
                "{} differs between the client (size {}, version {}) and the coordinator (size {}, version {})",
                input.name, input.size, input.version, resolved.size, resolved.version
            )));
        }
        Ok(resolved)
    }

    /// Outside the data roots, no S3 request is made and no directory is listed.
    fn allows_describing(&self, input: &InputInfo, role: Role) -> bool {
        let location = Path::new(&input.location);
        if is_url(location) {
            return self.allows_location(location, role);
        }
        matches!(self, Self::Unrestricted)
            || !is_directory_input(&input.name)
            || fs::canonicalize(location).is_ok_and(|directory| self.allows_location(&directory, role))
    }

    /// Checks every file of a directory input, since it may contain a private path or a link out of the data roots.
    fn allows_input(&self, input: &InputInfo, role: Role) -> bool {
        let allows_member = |member: &InputInfo| self.allows_location(Path::new(&member.location), role);
        matches!(self, Self::Unrestricted) || list_members(input).is_ok_and(|members| members.iter().all(allows_member))
    }

    fn allows_location(&self, location: &Path, role: Role) -> bool {
        let Self::Restricted { roots, private_paths, store } = self else { return true };
        // Only the store's job directories are excluded, since the store may be a parent of a data root.
        let store_entry = location.strip_prefix(store).ok().and_then(|relative| relative.iter().next()?.to_str());
        roots.iter().any(|root| location.starts_with(root))
            && !private_paths.iter().any(|path| location.starts_with(path))
            && store_entry.is_none_or(|name| name.parse::<JobId>().is_err())
            && (role == Role::Admin || is_url(location) || !is_owner_only(location))
    }
}

/// Whether only the file's owner may read it, as for a copy of a cluster file. The coordinator does not lend its own
/// access to such a file to a user.
#[cfg(unix)]
fn is_owner_only(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    !fs::metadata(path).is_ok_and(|metadata| metadata.permissions().mode() & 0o044 != 0)
}

#[cfg(not(unix))]
fn is_owner_only(_: &Path) -> bool {
    false
}

fn create_access_error(input: &InputInfo) -> Error {
    Error::bad_input(format!("{} is not a readable file inside the coordinator's data roots", input.location))
        .with_hint("upload it, or start the coordinator with --data-root")
}
