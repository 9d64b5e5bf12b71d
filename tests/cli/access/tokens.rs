//! The creation, storage and revocation of tokens.

use serde_json::Value;
use spotsne_proto::JobRef;
use spotsne_proto::jobs_client::JobsClient;
use tokio_stream::StreamExt;
use tonic::Code;

use super::{
    ADMIN_FILE, build_submit_requests, create_token, describe_upload, read_cluster_file, revoke_token, submit_job,
};
use crate::support::TestDirectory;
use crate::support::cluster::{self, CLUSTER_FLAG, Process};
use crate::support::fixtures::{JobFixture, LONG_EMBED_ARGS, generate_npy};

fn start_worker<'a>(directory: &'a TestDirectory, name: &str) -> Process<'a> {
    Process::start_spotsne(directory, name, &format!("worker --cluster {name}.toml --name {name} --threads 1"))
}

/// Returns the name, role and revocation of each token.
fn list_tokens(directory: &TestDirectory) -> Vec<String> {
    let json = directory.run_expect_success(&format!("tokens list --json {CLUSTER_FLAG}")).stdout;
    let tokens = serde_json::from_str::<Value>(&json).unwrap()["tokens"].as_array().unwrap().clone();
    let describe_token = |token: &Value| format!("{} {} {}", token["name"], token["role"], token["is_revoked"]);
    tokens.iter().map(|token| describe_token(token).replace('"', "")).collect()
}

#[test]
fn user_runs_job_over_tls_and_no_other_user_sees_it() {
    let directory = JobFixture::Embed.create_directory();
    let mut command = directory.build_command("coordinator --state state --tls on");
    let coordinator = cluster::spawn_coordinator(&directory, command.env("SPOTSNE_LOG", "trace"));
    let files = [("alice", "user"), ("bob", "user"), ("node", "worker")];
    let tokens = files.map(|(name, role)| create_token(&directory, name, role).token);
    let _worker = start_worker(&directory, "node");
    directory
        .run_expect_success(&format!("{} --cluster alice.toml", JobFixture::Embed.prepare_args(&directory, "out")));
    JobFixture::Embed.assert_outputs(&directory, "out");

    let job = &cluster::list_jobs(&directory)[0];
    let id = job["id"].as_str().unwrap();
    assert_eq!(job["owner"], "alice");
    assert!(directory.run_expect_success("jobs list --cluster alice.toml").stdout.contains(id));
    assert!(!directory.run_expect_success("jobs list --cluster bob.toml").stdout.contains(id));
    directory.assert_error_contains(&format!("jobs fetch {id} -o copy --cluster bob.toml"), "there is no job");
    directory.run_expect_success("jobs remove --ended --cluster bob.toml");
    assert_eq!(cluster::list_jobs(&directory).len(), 1);
    directory.assert_error_contains("worker --cluster bob.toml", "role must be worker or admin, got user");
    directory.assert_error_contains("jobs list --cluster node.toml", "role must be user or admin, got worker");

    let stored_text = coordinator.read_log() + &directory.read_text("state/tokens.json");
    assert!(tokens.iter().all(|token| !stored_text.contains(&token[8..24])));
    #[cfg(unix)]
    assert_eq!(["alice.toml", "state/tokens.json"].map(|name| super::get_file_mode(&directory, name)), [0o600; 2]);
}

#[tokio::test]
async fn revocation_ends_open_streams_and_survives_restart() {
    let directory = TestDirectory::new();
    let mut coordinator = cluster::start_coordinator(&directory, "");
    let (alice, bytes) = (create_token(&directory, "alice", "user"), generate_npy(50, 0));
    create_token(&directory, "bob", "user");
    let upload = describe_upload("t.npy", bytes.len() as u64);
    let id = submit_job(&alice, "", upload.clone(), &bytes).await.unwrap().id;
    let mut client = JobsClient::new(alice.connect().await.unwrap());
    let mut statuses = client.watch(JobRef { id }).await.unwrap().into_inner();
    assert!(statuses.message().await.unwrap().is_some());
    // This upload never sends its second half.
    let requests = tokio_stream::iter(build_submit_requests("", vec![upload], &bytes[..400]));
    let submission = tokio::spawn(async move { client.submit(requests.chain(tokio_stream::pending())).await });
    let count_job_directories = || directory.get_path("state/blobs").read_dir().unwrap().count();
    while count_job_directories() < 2 {
        assert!(!submission.is_finished(), "{:?}", submission.await);
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }

    revoke_token(&directory, "alice");
    let watch_error = statuses.filter_map(Result::err).next().await.unwrap();
    assert_eq!([watch_error.code(), submission.await.unwrap().unwrap_err().code()], [Code::Unauthenticated; 2]);
    cluster::wait_until("the partial upload to be deleted", || count_job_directories() == 1);

    coordinator.kill();
    let _coordinator = cluster::start_coordinator(&directory, "");
    directory.assert_error_contains("jobs list --cluster alice.toml", "has been revoked");
    directory.run_expect_success("jobs list --cluster bob.toml");
    assert_eq!(list_tokens(&directory), ["alice user true", "bob user false"]);
    assert_eq!(cluster::list_jobs(&directory)[0]["owner"], "alice");
}

#[test]
fn revocation_disconnects_busy_worker_and_client_without_failing_job() {
    let directory = JobFixture::Embed.create_directory();
    let _coordinator = cluster::start_coordinator(&directory, "");
    for (name, role) in [("alice", "user"), ("first", "worker"), ("second", "worker")] {
        create_token(&directory, name, role);
    }
    let mut worker = start_worker(&directory, "first");
    let mut client = Process::start_spotsne(&directory, "client", &format!("{LONG_EMBED_ARGS} --cluster alice.toml"));
    cluster::wait_for_matching_workers(&directory, 1, |worker| worker["shares"] == 1);

    for (name, process) in [("first", &mut worker), ("alice", &mut client)] {
        revoke_token(&directory, name);
        assert_eq!(process.wait().code(), Some(1));
        assert!(process.read_log().contains("has been revoked"), "{}", process.read_log());
    }
    cluster::wait_for_workers(&directory, 0);
    let _worker = start_worker(&directory, "second");
    cluster::wait_for_matching_workers(&directory, 1, |worker| worker["shares"] == 1);
    assert_eq!(cluster::list_jobs(&directory)[0]["state"], "running");
}

#[tokio::test]
async fn name_is_never_reused() {
    let directory = TestDirectory::new();
    let mut coordinator = cluster::start_coordinator(&directory, "");
    let assert_name_is_rejected = |name: &str| {
        directory.assert_error_contains(&format!("tokens create {name} -o new.toml {CLUSTER_FLAG}"), "never reused");
        assert!(!directory.get_path("new.toml").exists());
    };
    let alice = create_token(&directory, "alice", "user");
    assert_name_is_rejected("Alice");
    create_token(&directory, "bob", "user");
    revoke_token(&directory, "bob");
    assert_name_is_rejected("bob");

    submit_job(&alice, "", describe_upload("t.csv", 2), b"1\n").await.unwrap();
    coordinator.kill();
    for corrupt_text in [directory.read_text("state/tokens.json").replace("alice", ""), "[{".to_owned()] {
        directory.write_file("state/tokens.json", corrupt_text);
        directory.assert_error_contains("coordinator --state state", "tokens.json");
    }
    std::fs::remove_file(directory.get_path("state/tokens.json")).unwrap();
    let _coordinator = cluster::start_coordinator(&directory, "");
    directory.assert_error_contains("jobs list --cluster alice.toml", "has been revoked");
    assert_name_is_rejected("alice");
}

#[test]
fn invalid_request_creates_no_token_and_replaces_no_file() {
    let directory = TestDirectory::new();
    let _coordinator = cluster::start_coordinator(&directory, "");
    let admin_text = directory.read_text(ADMIN_FILE);
    let cases = [
        ("create alice -o state/cluster.toml".to_owned(), "it exists"),
        ("create alice -o absent/alice.toml".to_owned(), "cannot write absent/alice.toml"),
        ("create <b> -o new.toml".to_owned(), "a token name must be"),
        ("create .. -o new.toml".to_owned(), "a token name must be"),
        (format!("create {} -o new.toml", "é".repeat(100)), "a token name must be"),
        (format!("create {} -o new.toml", "a".repeat(65)), "a token name must be"),
        ("revoke alice".to_owned(), "there is no token named \"alice\""),
    ];
    for (args, expected) in cases {
        directory.assert_error_contains(&format!("tokens {args} {CLUSTER_FLAG}"), expected);
    }
    assert_eq!(list_tokens(&directory), [""; 0]);
    assert_eq!(directory.read_text(ADMIN_FILE), admin_text);
}

#[test]
fn built_in_worker_token_persists_and_differs_from_every_other() {
    let directory = TestDirectory::new();
    let start_and_read_token = |flags: &str| {
        let _coordinator = cluster::start_coordinator(&directory, &format!("--worker-cluster-file node.toml {flags}"));
        let _worker = start_worker(&directory, "node");
        cluster::wait_for_workers(&directory, 1);
        read_cluster_file(&directory, "node.toml").token
    };
    assert_eq!(start_and_read_token(""), start_and_read_token(""));
    directory.write_file("token", "0123456789abcdefghij\r\n");
    assert_eq!(start_and_read_token("--worker-token-file token"), "0123456789abcdefghij");

    directory.write_file("table.csv", "a,b\n1,2\n");
    for (flags, expected) in [
        ("--worker-cluster-file state/cluster.toml", "must be their own"),
        ("--token-file token --worker-token-file token", "must be their own"),
        ("--worker-cluster-file table.csv", "is not a cluster file"),
    ] {
        directory.assert_error_contains(&format!("coordinator --state state {flags}"), expected);
    }
    assert_eq!(directory.read_text("table.csv"), "a,b\n1,2\n");
}
