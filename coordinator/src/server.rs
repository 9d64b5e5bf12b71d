//! The TCP listener, the HTTP/2 server and its health check.

use std::net::SocketAddr;

use socket2::SockRef;
use spotsne_core::{Error, describe_root_cause};
use spotsne_proto::connection::{
    CONNECTION_WINDOW, ClusterFile, FRAME_BYTES, PING_INTERVAL, PING_TIMEOUT, STREAM_WINDOW,
};
use tokio::net::{TcpListener, TcpSocket};
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

pub fn bind_listener(address: SocketAddr) -> Result<TcpListener, Error> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows, `SO_REUSEADDR` would bind a port that is in use.
        socket.set_reuseaddr(cfg!(unix))?;
        if address.is_ipv6() {
            // `[::]` also accepts IPv4, whatever the system's default.
            SockRef::from(&socket).set_only_v6(false)?;
        }
        socket.bind(address)?;
        socket.listen(4096)
    };
    bind().map_err(|error| Error::bad_input(format!("cannot listen on {address}: {error}")))
}

/// Validates the TLS `identity`, and returns the future that serves `routes`.
pub fn serve_routes(
    listener: TcpListener,
    routes: Routes,
    identity: Option<Identity>,
) -> Result<impl Future<Output = Result<(), Error>>, Error> {
    let mut server = Server::builder()
        .accept_http1(true)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_BYTES)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT));
    if let Some(identity) = identity {
        let to_error =
            |error| Error::bad_input(format!("invalid TLS key or certificate: {}", describe_root_cause(&error)));
        server =
            server.tls_config(ServerTlsConfig::new().identity(identity).timeout(PING_TIMEOUT)).map_err(to_error)?;
    }
    let server_future =
        server.add_routes(routes).serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
    Ok(async { server_future.await.map_err(|error| Error::internal(describe_root_cause(&error))) })
}

/// Succeeds if the coordinator that `cluster` describes is serving, and accepts its token.
pub async fn check_health(cluster: &ClusterFile) -> Result<(), Error> {
    let response = HealthClient::new(cluster.connect().await?).check(HealthCheckRequest::default()).await?;
    match response.get_ref().status() {
        ServingStatus::Serving => Ok(()),
        status => {
            Err(Error::storage(format!("the coordinator's status is {}; expected SERVING", status.as_str_name())))
        }
    }
}
