//! The coordinator's listening address, tokens and TLS certificate, and the cluster files that publish them.

mod tokens;

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use spotsne_core::Error;
use spotsne_proto::Role;
use spotsne_proto::connection::{ClusterFile, parse_host};
use spotsne_runtime::resources;
use spotsne_store::create_write_error;
use tokio::net::TcpListener;
use tonic::transport::Identity;

pub(crate) use self::tokens::Caller;
pub use self::tokens::TokenRegistry;
use crate::server::bind_listener;
use crate::state_directory::write_private_file;

/// The subject name of a generated certificate. Peers pin that certificate, so it is valid for any address.
const GENERATED_SERVER_NAME: &str = "spotsne";
const MIN_TOKEN_LENGTH: usize = 16;

/// The network and authentication flags of `spotsne coordinator`.
pub struct AccessSettings {
    pub listen: SocketAddr,
    /// The `HOST` or `HOST:PORT` that peers connect to.
    pub advertise: Option<String>,
    pub token_file: Option<PathBuf>,
    /// Either of these two adds a built-in token with the worker role.
    pub worker_token_file: Option<PathBuf>,
    pub worker_cluster_file: Option<PathBuf>,
    /// `None` enables TLS unless `listen` is a loopback address.
    pub tls: Option<bool>,
    pub certificate: Option<CertificateFiles>,
}

impl AccessSettings {
    /// Returns the files that contain a token or a private key.
    pub fn list_private_files(&self) -> Vec<PathBuf> {
        let key_files = self.certificate.iter().flat_map(|files| [&files.key, &files.chain]);
        let token_files = [&self.token_file, &self.worker_token_file, &self.worker_cluster_file];
        token_files.into_iter().flatten().chain(key_files).cloned().collect()
    }
}

/// The paths of a user-supplied certificate chain and private key, in PEM format.
pub struct CertificateFiles {
    pub chain: PathBuf,
    pub key: PathBuf,
    /// The CA certificate that peers trust. Defaults to `chain`.
    pub authority: Option<PathBuf>,
}

pub struct Access {
    pub listener: TcpListener,
    pub identity: Option<Identity>,
    /// The admin's cluster file.
    pub cluster: ClusterFile,
    pub tokens: TokenRegistry,
}

impl Access {
    /// Reuses the token, certificate and port of the previous start, so that copies of the cluster file remain valid.
    /// Writes the workers' cluster file, if `settings` names one.
    pub fn open(settings: &AccessSettings, state_path: &Path) -> Result<Self, Error> {
        let previous = ClusterFile::from_path(&get_cluster_file_path(state_path)).ok();
        let listener = bind_previous_port(settings.listen, previous.as_ref())?;
        let token = match (&settings.token_file, previous) {
            (Some(path), _) => read_token("--token-file", path)?,
            (None, Some(previous)) => previous.token,
            (None, None) => generate_token()?,
        };
        let mut addresses = list_advertised_addresses(settings, listener.local_addr()?)?;
        let mut cluster = ClusterFile::new(addresses.remove(0), token);
        let use_tls = settings.tls.unwrap_or(settings.certificate.is_some() || !settings.listen.ip().is_loopback());
        let identity = match &settings.certificate {
            _ if !use_tls => None,
            Some(files) => {
                cluster.certificate = Some(read_text_file(files.authority.as_ref().unwrap_or(&files.chain))?);
                cluster.server_name = Some(parse_host(&cluster.address).to_owned());
                Some(Identity::from_pem(read_text_file(&files.chain)?, read_text_file(&files.key)?))
            }
            None => {
                let (certificate, key) = load_or_generate_certificate(state_path, parse_host(&cluster.address))?;
                cluster.certificate = Some(certificate.clone());
                cluster.server_name = Some(GENERATED_SERVER_NAME.to_owned());
                Some(Identity::from_pem(certificate, key))
            }
        };
        // An inferred address may resolve to another host, which would receive the token in plain text without TLS.
        if identity.is_some() {
            cluster.other_addresses = addresses;
        }
        let tokens = TokenRegistry::open(state_path)?.with_built_in_token(&cluster.token, Role::Admin);
        let tokens = add_worker_token(tokens, settings, &cluster)?;
        Ok(Self { listener, identity, cluster, tokens })
    }
}

fn add_worker_token(
    tokens: TokenRegistry,
    settings: &AccessSettings,
    cluster: &ClusterFile,
) -> Result<TokenRegistry, Error> {
    let validate_token = |token: String, path: &Path| match tokens.contains_token(&token) {
        true => Err(Error::bad_input(format!(
            "the workers' token must be their own, but {} contains the admin's token or a named one",
            path.display()
        ))),
        false => Ok(token),
    };
    // A file that is not the workers' cluster file is an error, so that it is never replaced.
    let previous_path = settings.worker_cluster_file.as_ref().filter(|path| path.exists());
    let previous_token =
        previous_path.map(|path| validate_token(ClusterFile::from_path(path)?.token, path)).transpose()?;
    let token = match (&settings.worker_token_file, previous_token) {
        (Some(path), _) => validate_token(read_token("--worker-token-file", path)?, path)?,
        (None, Some(token)) if token.len() >= MIN_TOKEN_LENGTH => token,
        (None, _) if settings.worker_cluster_file.is_some() => generate_token()?,
        (None, _) => return Ok(tokens),
    };
    if let Some(path) = &settings.worker_cluster_file {
        write_cluster_file(&ClusterFile { token: token.clone(), ..cluster.clone() }, path)?;
    }
    Ok(tokens.with_built_in_token(&token, Role::Worker))
}

pub fn get_cluster_file_path(state_path: &Path) -> PathBuf {
    state_path.join("cluster.toml")
}

pub fn write_cluster_file(cluster: &ClusterFile, path: &Path) -> Result<(), Error> {
    std::path::absolute(path)
        .and_then(|path| write_private_file(&path, cluster.to_toml().as_bytes()))
        .map_err(|error| create_write_error(path, error))
}

pub fn generate_token() -> Result<String, Error> {
    (0..4).map(|_| Ok(format!("{:016x}", getrandom::u64().map_err(Error::internal)?))).collect()
}

fn read_text_file(path: &Path) -> Result<String, Error> {
    fs::read_to_string(path).map_err(|error| Error::bad_input(format!("cannot read {}: {error}", path.display())))
}

fn read_token(flag: &str, path: &Path) -> Result<String, Error> {
    let token = read_text_file(path)?.trim().to_owned();
    if token.len() >= MIN_TOKEN_LENGTH && token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(token);
    }
    let message = format!(
        "{flag} {} must contain at least {MIN_TOKEN_LENGTH} printable ASCII characters and no spaces, got {} bytes",
        path.display(),
        token.len()
    );
    Err(Error::bad_input(message))
}

fn bind_previous_port(address: SocketAddr, previous: Option<&ClusterFile>) -> Result<TcpListener, Error> {
    let previous_port = previous.and_then(|previous| previous.address.rsplit_once(':')?.1.parse().ok());
    match previous_port.filter(|_| address.port() == 0) {
        Some(port) => bind_listener(SocketAddr::new(address.ip(), port)).or_else(|_| bind_listener(address)),
        None => bind_listener(address),
    }
}

/// Returns the addresses to advertise, in order of preference. The host name may resolve to loopback or to the wrong
/// network, so a wildcard listener also advertises the address of each interface.
fn list_advertised_addresses(settings: &AccessSettings, bound_address: SocketAddr) -> Result<Vec<String>, Error> {
    let format_address = |ip| SocketAddr::new(ip, bound_address.port()).to_string();
    Ok(match &settings.advertise {
        Some(host) if let Ok(ip) = host.parse::<IpAddr>() => vec![format_address(ip)],
        Some(address) if parse_host(address) != address && !address.ends_with(']') => vec![address.clone()],
        Some(host) => vec![format!("{host}:{}", bound_address.port())],
        None if bound_address.ip().is_unspecified() => {
            let mut interfaces = if_addrs::get_if_addrs()?;
            interfaces.retain(|interface| {
                !interface.is_link_local() && (interface.ip().is_ipv4() || bound_address.is_ipv6())
            });
            interfaces.sort_by_key(if_addrs::Interface::is_loopback);
            let host_address = format!("{}:{}", resources::get_host_name(), bound_address.port());
            [host_address]
                .into_iter()
                .chain(interfaces.iter().map(|interface| format_address(interface.ip())))
                .collect()
        }
        None => vec![bound_address.to_string()],
    })
}

/// Returns the PEM certificate and private key in `state`, and generates them on first use.
fn load_or_generate_certificate(state_path: &Path, host: &str) -> Result<(String, String), Error> {
    let (certificate_path, key_path) = (state_path.join("certificate.pem"), state_path.join("key.pem"));
    if !certificate_path.exists() {
        let names = [GENERATED_SERVER_NAME, "localhost", "127.0.0.1", host].map(str::to_owned);
        let generated = rcgen::generate_simple_self_signed(names).map_err(Error::internal)?;
        for (path, pem) in
            [(&key_path, generated.signing_key.serialize_pem()), (&certificate_path, generated.cert.pem())]
        {
            write_private_file(path, pem.as_bytes()).map_err(|error| create_write_error(path, error))?;
        }
    }
    Ok((read_text_file(&certificate_path)?, read_text_file(&key_path)?))
}
