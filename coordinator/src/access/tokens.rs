//! The tokens that a coordinator accepts, and the identity that each authenticates.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, RwLock};
use std::time::SystemTime;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use spotsne_core::Error;
use spotsne_proto::{Role, TokenInfo};
use spotsne_store::create_write_error;
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::generate_token;
use crate::state_directory::write_private_file;

const MAX_NAME_LENGTH: usize = 64;

/// The holder of the token of one request.
#[derive(Clone)]
pub(crate) struct Caller {
    /// The owner of the caller's jobs. Empty for a built-in token.
    pub name: String,
    pub role: Role,
    /// Cancelled on revocation. `None` for a built-in token, which lasts as long as the process.
    pub revocation: Option<CancellationToken>,
}

impl Caller {
    pub fn for_built_in_token(role: Role) -> Self {
        Self { name: String::new(), role, revocation: None }
    }

    pub fn can_access_job(&self, owner: &str) -> bool {
        self.role == Role::Admin || (self.role == Role::User && self.name == owner)
    }
}

/// An entry of `tokens.json`. It outlives its revocation, so that no later token takes its name, and so its jobs.
#[derive(Clone, Serialize, Deserialize)]
struct NamedToken {
    name: String,
    #[serde(with = "StoredRole")]
    role: Role,
    /// A token has 256 random bits, so its hash needs neither a salt nor key stretching.
    sha256: String,
    created_unix_seconds: u64,
    is_revoked: bool,
    #[serde(skip)]
    revocation: CancellationToken,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Role", rename_all = "lowercase")]
enum StoredRole {
    Unspecified,
    User,
    Worker,
    Admin,
}

impl NamedToken {
    fn get_info(&self) -> TokenInfo {
        let Self { name, role, created_unix_seconds, is_revoked, .. } = self.clone();
        TokenInfo { name, role: role.into(), created_unix_seconds, is_revoked }
    }
}

/// Holds only hashes: those of the built-in tokens, which are set at startup, and those of the named tokens.
#[derive(Default)]
pub struct TokenRegistry {
    built_in: Vec<(String, Role)>,
    named: RwLock<Vec<NamedToken>>,
    /// The path of `tokens.json`. Its lock serialises updates, so that authentication never waits for the disk.
    path: Mutex<PathBuf>,
}

impl TokenRegistry {
    /// Loads the named tokens of the state directory `state_path`.
    pub(super) fn open(state_path: &Path) -> Result<Self, Error> {
        let path = state_path.join("tokens.json");
        let name = path.display().to_string();
        let named: Vec<NamedToken> = match std::fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| {
                Error::invalid(&name, error).with_hint("restore the file, or delete it to revoke every named token")
            })?,
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(Error::io(&name, error)),
        };
        // An entry with an empty name would own the jobs of the built-in admin token.
        named.iter().try_for_each(|entry| validate_name(&entry.name)).map_err(|error| Error::invalid(&name, error))?;
        Ok(Self { built_in: Vec::new(), named: RwLock::new(named), path: Mutex::new(path) })
    }

    pub fn with_built_in_token(mut self, token: &str, role: Role) -> Self {
        self.built_in.push((hash_token(token.as_bytes()), role));
        self
    }

    /// Whether `token` is a built-in or a named token, even a revoked one.
    pub(super) fn contains_token(&self, token: &str) -> bool {
        let hash = hash_token(token.as_bytes());
        self.built_in.iter().any(|entry| entry.0 == hash)
            || self.named.read().unwrap().iter().any(|entry| entry.sha256 == hash)
    }

    pub(crate) fn authenticate_token(&self, token: &[u8]) -> Option<Caller> {
        let hash = hash_token(token);
        let is_match = |expected: &str| bool::from(hash.as_bytes().ct_eq(expected.as_bytes()));
        if let Some((_, role)) = self.built_in.iter().find(|entry| is_match(&entry.0)) {
            return Some(Caller::for_built_in_token(*role));
        }
        let named = self.named.read().unwrap();
        let entry = named.iter().find(|entry| !entry.is_revoked && is_match(&entry.sha256))?;
        Some(Caller { name: entry.name.clone(), role: entry.role, revocation: Some(entry.revocation.clone()) })
    }

    pub(crate) fn list_tokens(&self) -> Vec<TokenInfo> {
        self.named.read().unwrap().iter().map(NamedToken::get_info).collect()
    }

    /// Returns the new token once its hash is durable. `owns_jobs` is whether a stored job has `name` as its owner.
    pub(crate) fn create_token(&self, name: &str, role: Role, owns_jobs: bool) -> Result<(String, TokenInfo), Status> {
        validate_name(name)?;
        let path = self.path.lock().unwrap();
        let mut named = self.named.read().unwrap().clone();
        if owns_jobs || named.iter().any(|entry| entry.name.eq_ignore_ascii_case(name)) {
            let message = format!("the token name {name:?} has been used, and a name is never reused; choose another");
            return Err(Status::already_exists(message));
        }
        let token = generate_token()?;
        let entry = NamedToken {
            name: name.to_owned(),
            role,
            sha256: hash_token(token.as_bytes()),
            created_unix_seconds: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            is_revoked: false,
            revocation: CancellationToken::new(),
        };
        let info = entry.get_info();
        named.push(entry);
        save_tokens(&path, &named)?;
        *self.named.write().unwrap() = named;
        Ok((token, info))
    }

    /// Rejects the token and ends its open calls, even if the revocation then cannot be saved.
    pub(crate) fn revoke_token(&self, name: &str) -> Result<TokenInfo, Status> {
        let path = self.path.lock().unwrap();
        let info = {
            let mut named = self.named.write().unwrap();
            let entry = named.iter_mut().find(|entry| entry.name == name);
            let entry = entry.ok_or_else(|| Status::not_found(format!("there is no token named {name:?}")))?;
            entry.is_revoked = true;
            entry.revocation.cancel();
            entry.get_info()
        };
        let hint = "the token is rejected only until the coordinator restarts; fix the cause and revoke it again";
        save_tokens(&path, &self.named.read().unwrap()).map_err(|error| error.with_hint(hint))?;
        Ok(info)
    }
}

fn hash_token(token: &[u8]) -> String {
    digest(&SHA256, token).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn save_tokens(path: &Path, named: &[NamedToken]) -> Result<(), Error> {
    let json = serde_json::to_vec_pretty(named).map_err(Error::internal)?;
    write_private_file(path, &json).map_err(|error| create_write_error(path, error))
}

fn validate_name(name: &str) -> Result<(), Error> {
    if name.len() <= MAX_NAME_LENGTH
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte))
    {
        return Ok(());
    }
    Err(Error::bad_input(format!(
        "a token name must be 1 to {MAX_NAME_LENGTH} ASCII letters, digits or \"._-@\", and start with a letter or digit, got {:?}",
        &name[..name.floor_char_boundary(2 * MAX_NAME_LENGTH)]
    )))
}
