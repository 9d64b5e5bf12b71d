//! The locations that a job may read in place.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use spotsne_core::InputInfo;
use spotsne_proto::LocateRequest;
use spotsne_proto::connection::ClusterFile;
use spotsne_proto::jobs_client::JobsClient;

use super::{ADMIN_FILE, create_token, describe_file, describe_upload, read_cluster_file, submit_job};
use crate::support::fixtures::generate_npy;
use crate::support::{TestDirectory, cluster};

/// Returns whether `holder` may read `input` in place, on which `Locate` and `Submit` must agree.
async fn can_read_in_place(holder: &ClusterFile, input: InputInfo) -> bool {
    let mut client = JobsClient::new(holder.connect().await.unwrap());
    let located = client.locate(LocateRequest { inputs: vec![input.clone()] }).await.unwrap().into_inner().inputs;
    let is_located = located != [InputInfo::default()];
    let rejection = submit_job(holder, "", input.clone(), &[]).await.err();
    let is_forbidden = rejection.is_some_and(|status| status.message().contains("data roots"));
    assert_ne!(is_located, is_forbidden, "{}", input.location);
    is_located
}

#[cfg(unix)]
#[tokio::test]
async fn job_cannot_read_outside_data_roots() {
    use std::os::unix::fs::symlink;

    let directory = TestDirectory::new();
    for name in ["data/inside.npy", "data-private/outside.npy"] {
        directory.write_file(name, generate_npy(50, 0));
    }
    symlink("../data-private/outside.npy", directory.get_path("data/link.npy")).unwrap();
    symlink("../data-private", directory.get_path("data/linked")).unwrap();
    symlink("data/state", directory.get_path("state")).unwrap();
    std::fs::create_dir(directory.get_path("data/state")).unwrap();
    let _coordinator = cluster::start_coordinator(&directory, "--data-root data");
    let admin = read_cluster_file(&directory, ADMIN_FILE);

    let id = submit_job(&admin, "", describe_file(&directory, "data/inside.npy"), &[]).await.unwrap().id;
    let outside =
        ["data-private/outside.npy", "data/../data-private/outside.npy", "data/link.npy", "data/linked/outside.npy"];
    for path in outside.into_iter().chain(["data/state/cluster.toml", "data/absent.npy"]) {
        assert!(!can_read_in_place(&admin, describe_file(&directory, path)).await, "{path}");
    }

    // Replace the validated file with a symlink before any worker opens it (time-of-check to time-of-use).
    std::fs::remove_file(directory.get_path("data/inside.npy")).unwrap();
    symlink("../data-private/outside.npy", directory.get_path("data/inside.npy")).unwrap();
    let _worker = cluster::start_worker(&directory, "worker", "");
    directory.assert_error_contains(&format!("jobs watch {id} --cluster {ADMIN_FILE}"), "t.npy");
}

#[tokio::test]
async fn job_cannot_read_credentials_or_store_inside_data_root() {
    let directory = TestDirectory::new();
    let certified_key = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    directory.write_file("own.pem", certified_key.cert.pem());
    directory.write_file("own.key", certified_key.signing_key.serialize_pem());
    directory.write_file("admin-token", "a".repeat(32));
    directory.write_file("worker-token", "w".repeat(32));
    directory.write_file("store/inputs/t.npy", generate_npy(50, 0));
    let _coordinator = cluster::start_coordinator(
        &directory,
        "--data-root . --store store --token-file admin-token --worker-token-file worker-token \
         --worker-cluster-file node.toml --tls-certificate own.pem --tls-key own.key",
    );
    let (admin, alice) = (read_cluster_file(&directory, ADMIN_FILE), create_token(&directory, "alice", "user"));
    let id = submit_job(&alice, "", describe_upload("t.csv", 2), b"1\n").await.unwrap().id;

    let (upload, journal) = (format!("store/{id}/0/0"), format!("state/jobs/{id}.journal"));
    for path in ["admin-token", "worker-token", "node.toml", "own.key", "state/tokens.json", &upload, &journal] {
        assert!(directory.get_path(path).is_file(), "{path}");
        for holder in [&admin, &alice] {
            assert!(!can_read_in_place(holder, describe_file(&directory, path)).await, "{path}");
        }
    }
    assert!(can_read_in_place(&admin, describe_file(&directory, "store/inputs/t.npy")).await);
}

#[cfg(unix)]
#[tokio::test]
async fn user_uploads_owner_only_file_and_cannot_read_it_in_place() {
    let directory = TestDirectory::new();
    for (name, mode) in [("private.npy", 0o600), ("group.npy", 0o640)] {
        directory.write_file(name, generate_npy(50, 0));
        super::set_file_mode(&directory, name, mode);
    }
    let _coordinator = cluster::start_coordinator(&directory, "--data-root .");
    let (admin, bob) = (read_cluster_file(&directory, ADMIN_FILE), create_token(&directory, "bob", "user"));
    create_token(&directory, "alice", "user");
    std::fs::hard_link(directory.get_path(ADMIN_FILE), directory.get_path("link.toml")).unwrap();
    for path in ["alice.toml", "link.toml", "private.npy"] {
        assert!(!can_read_in_place(&bob, describe_file(&directory, path)).await, "{path}");
    }
    assert!(can_read_in_place(&bob, describe_file(&directory, "group.npy")).await);
    assert!(can_read_in_place(&admin, describe_file(&directory, "private.npy")).await);

    let _worker = cluster::start_worker(&directory, "worker", "");
    directory.run_expect_success("embed private.npy -o map.csv --iterations 10 --cluster bob.toml");
}

#[cfg(unix)]
#[tokio::test]
async fn directory_input_is_read_in_place_only_if_every_member_may_be() {
    let directory = TestDirectory::new();
    for name in ["data/plain/0", "data/linked/0", "data/private/0", "data/private/1", "outside/0"] {
        directory.write_file(name, "chunk");
        super::set_file_mode(&directory, name, if name.ends_with('1') { 0o600 } else { 0o644 });
        super::set_file_mode(&directory, &name[..name.len() - 2], 0o755);
    }
    std::os::unix::fs::symlink("../../outside", directory.get_path("data/linked/1")).unwrap();
    directory.write_file("data/secrets/token", "a".repeat(32));
    let _coordinator =
        cluster::start_coordinator(&directory, "--data-root data --store data/store --token-file data/secrets/token");
    let holders = [read_cluster_file(&directory, ADMIN_FILE), create_token(&directory, "bob", "user")];
    submit_job(&holders[0], "", describe_upload("t.csv", 2), b"1\n").await.unwrap();

    let cases = [("data/plain", [true, true]), ("data/private", [true, false])];
    let forbidden = ["data/linked", "data/secrets", "data/store", "data", "outside"].map(|path| (path, [false; 2]));
    for (path, expected) in cases.into_iter().chain(forbidden) {
        for (holder, is_allowed) in holders.iter().zip(expected) {
            let input = InputInfo { name: "t.zarr/".into(), ..describe_file(&directory, path) };
            assert_eq!(can_read_in_place(holder, input).await, is_allowed, "{path}");
        }
    }
}

/// Starts a mock S3 server that rejects every request with 403. Returns its URL and the request lines that it receives.
fn start_mock_s3() -> (String, mpsc::Receiver<String>) {
    let (listener, (sender, request_lines)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            _ = sender.send(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().remove(0));
            _ = stream.write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
    });
    (url, request_lines)
}

#[tokio::test]
async fn s3_error_inside_data_root_keeps_its_cause() {
    let (directory, (endpoint, request_lines)) = (TestDirectory::new(), start_mock_s3());
    let mut command = directory.build_command("coordinator --state state --data-root s3://lab/in");
    command.envs([("AWS_ENDPOINT_URL", &*endpoint), ("AWS_ACCESS_KEY_ID", "a"), ("AWS_SECRET_ACCESS_KEY", "b")]);
    let _coordinator = cluster::spawn_coordinator(&directory, &mut command);
    let alice = create_token(&directory, "alice", "user");
    let submit_url = async |url: &str| {
        let input = InputInfo { name: "t.csv".into(), location: url.into(), ..InputInfo::default() };
        submit_job(&alice, "", input, &[]).await.unwrap_err().message().to_owned()
    };

    assert!(submit_url("s3://lab/inner/t.csv").await.contains("data roots"));
    assert!(submit_url("s3://lab/in/../t.csv").await.contains("not a valid s3:// URL"));
    assert_eq!(request_lines.try_iter().count(), 0);
    let message = submit_url("s3://lab/in/t.csv").await;
    assert!(message.contains("403") && !message.contains("data roots"), "{message}");
    assert!(request_lines.try_recv().unwrap().starts_with("HEAD /lab/in/t.csv"));
}
