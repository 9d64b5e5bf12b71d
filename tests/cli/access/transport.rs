//! The listener, TLS, the protocol version and the coordinator's own token.

use spotsne_proto::ListRequest;
use spotsne_proto::connection::ClusterFile;
use spotsne_proto::jobs_client::JobsClient;
use tonic::Request;

use super::{ADMIN_FILE, connect_without_token, read_cluster_file, send_http_get};
use crate::support::TestDirectory;
use crate::support::cluster::{self, CLUSTER_FLAG};
use crate::support::fixtures::JobFixture;

#[tokio::test]
async fn health_and_reflection_accept_valid_token() {
    use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
    use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
    use tonic_reflection::pb::v1::{ServerReflectionRequest, server_reflection_request::MessageRequest};

    let directory = TestDirectory::new();
    let _coordinator = cluster::start_coordinator(&directory, "");
    let connection = read_cluster_file(&directory, ADMIN_FILE).connect().await.unwrap();
    let health = HealthClient::new(connection.clone()).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(health.into_inner().status(), ServingStatus::Serving);
    let request = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let responses = ServerReflectionClient::new(connection).server_reflection_info(tokio_stream::iter([request])).await;
    assert!(format!("{:?}", responses.unwrap().into_inner().message().await).contains("spotsne.v1.Jobs"));
}

#[test]
fn tls_is_enabled_unless_coordinator_listens_on_loopback() {
    for (flags, is_encrypted) in [("", false), ("--listen 0.0.0.0:0", true)] {
        let directory = TestDirectory::new();
        let _coordinator = cluster::start_coordinator(&directory, flags);
        let file = read_cluster_file(&directory, ADMIN_FILE);
        assert_eq!(file.certificate.is_some(), is_encrypted);
        // The hostname may not resolve, so the cluster file also lists the address of each interface.
        assert_eq!(file.other_addresses.iter().any(|address| address.starts_with("127.0.0.1:")), is_encrypted);
    }
}

#[test]
fn invalid_token_is_rejected_and_valid_token_is_not_exposed() {
    let directory = TestDirectory::new();
    let coordinator = cluster::spawn_coordinator(
        &directory,
        directory.build_command("coordinator --state state").env("SPOTSNE_LOG", "trace"),
    );
    let valid = read_cluster_file(&directory, ADMIN_FILE);
    for token in [String::new(), valid.token[1..].to_owned(), format!("{}0", valid.token), valid.token.to_uppercase()] {
        directory.write_file("wrong.toml", ClusterFile { token, ..valid.clone() }.to_toml());
        for command in ["jobs list", "worker", "health"] {
            directory.assert_error_contains(&format!("{command} --cluster wrong.toml"), "token is missing or wrong");
        }
    }
    let worker = cluster::start_worker(&directory, "worker", "");
    cluster::wait_for_workers(&directory, 1);
    assert!(!(coordinator.read_log() + &worker.read_log()).contains(&valid.token[8..24]));
    #[cfg(unix)]
    assert_eq!(super::get_file_mode(&directory, ADMIN_FILE), 0o600);
}

#[tokio::test]
async fn protocol_mismatch_error_reports_both_versions() {
    let directory = TestDirectory::new();
    let _coordinator = cluster::start_coordinator(&directory, "");
    let mut request = Request::new(ListRequest {});
    request.metadata_mut().insert(
        "authorization",
        format!("Bearer {}", read_cluster_file(&directory, ADMIN_FILE).token).parse().unwrap(),
    );
    request.metadata_mut().insert(spotsne_proto::PROTOCOL_HEADER, "999 (spotsne 9.9.9)".parse().unwrap());
    let rejection = JobsClient::new(connect_without_token(&directory).await).list(request).await.unwrap_err();
    assert!(rejection.message().contains("9.9.9") && rejection.message().contains(&spotsne_proto::describe_protocol()));
}

#[test]
fn tls_port_runs_jobs_and_rejects_plaintext_and_mismatched_certificates() {
    let (directory, other_directory) = (JobFixture::Embed.create_directory(), TestDirectory::new());
    let _coordinators =
        [&directory, &other_directory].map(|directory| cluster::start_coordinator(directory, "--tls on"));
    let _worker = cluster::start_worker(&directory, "worker", "");
    directory.run_expect_success(&JobFixture::Embed.prepare_cluster_args(&directory, "out"));
    JobFixture::Embed.assert_outputs(&directory, "out");

    let valid = read_cluster_file(&directory, ADMIN_FILE);
    assert_ne!(send_http_get(&directory, "/metrics", &format!("Bearer {}", valid.token)).0, 200);
    for certificate in [None, read_cluster_file(&other_directory, ADMIN_FILE).certificate] {
        directory.write_file("wrong.toml", ClusterFile { certificate, ..valid.clone() }.to_toml());
        directory.run_expect_failure("jobs list --cluster wrong.toml");
    }
}

#[test]
fn coordinator_uses_supplied_certificate() {
    let directory = TestDirectory::new();
    let certified_key = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    directory.write_file("own.pem", certified_key.cert.pem());
    directory.write_file("own.key", certified_key.signing_key.serialize_pem());
    let _coordinator =
        cluster::start_coordinator(&directory, "--advertise localhost --tls-certificate own.pem --tls-key own.key");
    assert_eq!(read_cluster_file(&directory, ADMIN_FILE).certificate, Some(certified_key.cert.pem()));
    directory.run_expect_success(&format!("jobs list {CLUSTER_FLAG}"));
}

#[test]
fn client_tries_every_address_and_reports_each_on_failure() {
    let directory = TestDirectory::new();
    let mut coordinator = cluster::start_coordinator(&directory, "");
    // A socket that is bound but not listening reserves the port and refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (closed_address, valid) = (socket.local_addr().unwrap().to_string(), read_cluster_file(&directory, ADMIN_FILE));
    let other_addresses = vec![valid.address.clone()];
    directory.write_file(
        "two.toml",
        ClusterFile { address: closed_address.clone(), other_addresses, ..valid.clone() }.to_toml(),
    );
    directory.run_expect_success("jobs list --cluster two.toml");
    coordinator.kill();
    let message = directory.run_expect_failure("worker --cluster two.toml --connect-timeout 0");
    assert!(message.contains(&closed_address) && message.contains(&valid.address), "{message}");
}

#[test]
fn health_succeeds_only_while_coordinator_is_serving() {
    let directory = TestDirectory::new();
    let mut coordinator = cluster::start_coordinator(&directory, "");
    directory.run_expect_success(&format!("health {CLUSTER_FLAG}"));
    coordinator.kill();
    directory.assert_error_contains(&format!("health {CLUSTER_FLAG}"), "cannot reach the coordinator");
}

#[test]
fn ipv6_wildcard_listener_accepts_both_address_families() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return eprintln!("skipped: this host has no IPv6 loopback address");
    }
    let directory = TestDirectory::new();
    let _coordinator = cluster::start_coordinator(&directory, "--listen [::]:0");
    let address = read_cluster_file(&directory, ADMIN_FILE).address;
    let (_, port) = address.rsplit_once(':').unwrap();
    for host in ["[::1]", "127.0.0.1"] {
        directory.run_expect_success(&format!("health {CLUSTER_FLAG} --address {host}:{port}"));
    }
}
