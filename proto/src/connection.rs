//! The cluster file, and the connection to a coordinator that it describes.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use serde::{Deserialize, Serialize};
use spotsne_core::{Error, describe_root_cause};
use tokio::task::JoinSet;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::codegen::http::{HeaderValue, Request, Response};
use tonic::service::Routes;
use tonic::transport::{self, Certificate, Channel, ClientTlsConfig, Endpoint};

use crate::{PROTOCOL_HEADER, describe_protocol};

/// The HTTP/2 flow-control window: enough for 10 Gbit/s at 3 ms RTT. It bounds the buffer for a slow reader.
pub const STREAM_WINDOW: u32 = 4 << 20;
pub const CONNECTION_WINDOW: u32 = 64 << 20;
pub const FRAME_BYTES: u32 = 256 << 10;
pub const PING_INTERVAL: Duration = Duration::from_secs(10);
pub const PING_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MIN_RECONNECT_DELAY: Duration = Duration::from_millis(50);
const MAX_RECONNECT_DELAY: Duration = Duration::from_millis(500);
/// The delay between the connection attempts to successive addresses.
const ADDRESS_DELAY: Duration = Duration::from_millis(200);

/// The contents of `cluster.toml`. It does not implement `Debug`, so that the token cannot be logged.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClusterFile {
    /// `HOST:PORT`.
    pub address: String,
    /// Fallback addresses, tried if `address` is unreachable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_addresses: Vec<String>,
    pub token: String,
    /// The name to expect in the coordinator's certificate, if not the host of `address`.
    pub server_name: Option<String>,
    /// The PEM certificate to trust. Without one the connection is plain text.
    pub certificate: Option<String>,
}

/// The path of a [`ClusterFile`], which is reread for each connection because a restart may change the address.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub file: PathBuf,
    /// Overrides the addresses in the file, for example with the local end of an SSH tunnel.
    pub address: Option<String>,
}

impl Cluster {
    pub fn read_file(&self) -> Result<ClusterFile, Error> {
        let mut file = ClusterFile::from_path(&self.file)?;
        if let Some(address) = &self.address {
            file.server_name.get_or_insert_with(|| parse_host(&file.address).to_owned());
            (file.address, file.other_addresses) = (address.clone(), Vec::new());
        }
        Ok(file)
    }
}

impl ClusterFile {
    pub fn new(address: String, token: String) -> Self {
        Self { address, other_addresses: Vec::new(), token, server_name: None, certificate: None }
    }

    pub fn from_path(path: &Path) -> Result<Self, Error> {
        let name = path.display();
        let text = std::fs::read_to_string(path)
            .map_err(|error| Error::storage(format!("cannot read the cluster file {name}: {error}")))?;
        Self::from_toml(&text).map_err(|cause| Error::bad_input(format!("{name} is not a cluster file: {cause}")))
    }

    /// The error message quotes none of `text`, which contains the token.
    pub fn from_toml(text: &str) -> Result<Self, String> {
        toml::from_str(text).map_err(|error: toml::de::Error| match error.span() {
            Some(span) if !error.message().starts_with("missing field") => {
                format!(
                    "line {} is not valid",
                    text.as_bytes()[..span.start.min(text.len())].split(|&byte| byte == b'\n').count()
                )
            }
            _ => error.message().to_owned(),
        })
    }

    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("strings can be written as TOML")
    }

    /// Connects to the first reachable address. The error lists the cause for each address.
    pub async fn connect(&self) -> Result<Connection, Error> {
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", self.token.trim()))
            .map_err(|_| Error::bad_input("the token in the cluster file must be printable ASCII"))?;
        authorization.set_sensitive(true);
        let mut attempts = JoinSet::new();
        for (index, address) in (0..).zip([&self.address].into_iter().chain(&self.other_addresses)) {
            let to_error =
                |error| Error::bad_input(format!("cannot connect to {address}: {}", describe_root_cause(&error)));
            let (endpoint, address) = (self.build_endpoint(address).map_err(to_error)?, address.clone());
            attempts.spawn(async move {
                if index > 0 {
                    tokio::time::sleep(ADDRESS_DELAY * index).await;
                }
                endpoint.connect().await.map_err(|error| format!("{address} ({})", describe_root_cause(&error)))
            });
        }
        let mut errors = Vec::new();
        while let Some(Ok(attempt)) = attempts.join_next().await {
            match attempt {
                Ok(channel) => return Ok(Connection::Network { channel, authorization }),
                Err(error) => errors.push(error),
            }
        }
        Err(Error::storage(format!("cannot reach the coordinator at {}", errors.join(" or "))))
    }

    fn build_endpoint(&self, address: &str) -> Result<Endpoint, transport::Error> {
        let scheme = if self.certificate.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_BYTES)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        let Some(certificate) = &self.certificate else { return Ok(endpoint) };
        let name = self.server_name.as_deref().unwrap_or(parse_host(&self.address));
        let tls_config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(certificate));
        endpoint.tls_config(tls_config.domain_name(name).timeout(CONNECT_TIMEOUT))
    }
}

pub fn parse_host(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

/// The delays between reconnection attempts: exponential backoff, with jitter to desynchronise peers.
pub fn create_reconnect_backoff() -> impl Iterator<Item = Duration> + Send {
    let builder = ExponentialBuilder::new().with_min_delay(MIN_RECONNECT_DELAY).with_max_delay(MAX_RECONNECT_DELAY);
    builder.with_jitter().without_max_times().build()
}

/// The transport to a coordinator, for the generated clients.
#[derive(Clone)]
pub enum Connection {
    InProcess(Routes),
    Network { channel: Channel, authorization: HeaderValue },
}

impl Service<Request<Body>> for Connection {
    type Response = Response<Body>;
    type Error = transport::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        match self {
            Self::InProcess(_) => Poll::Ready(Ok(())),
            Self::Network { channel, .. } => channel.poll_ready(context),
        }
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        match self {
            Self::InProcess(routes) => {
                let response = routes.call(request);
                Box::pin(async { response.await.map_err(|never| match never {}) })
            }
            Self::Network { channel, authorization } => {
                let protocol = HeaderValue::try_from(describe_protocol()).expect("a version is printable ASCII");
                request.headers_mut().insert(AUTHORIZATION, authorization.clone());
                request.headers_mut().insert(PROTOCOL_HEADER, protocol);
                Box::pin(channel.call(request))
            }
        }
    }
}
