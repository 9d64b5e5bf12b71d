//! Uploads and idempotency keys.

use tonic::Code;

use super::{ADMIN_FILE, create_token, describe_upload, read_cluster_file, submit_job};
use crate::support::fixtures::generate_npy;
use crate::support::{TestDirectory, cluster};

#[tokio::test]
async fn submit_is_atomic_and_idempotent() {
    let directory = TestDirectory::new();
    let _coordinator = cluster::start_coordinator(&directory, "");
    let admin = read_cluster_file(&directory, ADMIN_FILE);
    let bytes = generate_npy(50, 0);
    let size = bytes.len() as u64;

    let (first, second) = tokio::join!(
        submit_job(&admin, "r", describe_upload("t.npy", size), &bytes),
        submit_job(&admin, "r", describe_upload("t.npy", size), &bytes)
    );
    assert_eq!(first.unwrap().id, second.unwrap().id);
    for other in [describe_upload("u.npy", size), describe_upload("t.npy", size + 1)] {
        assert_eq!(submit_job(&admin, "r", other, &bytes).await.unwrap_err().code(), Code::AlreadyExists);
    }
    for declared_size in [size - 1, size + 1, u64::MAX] {
        assert_eq!(
            submit_job(&admin, "", describe_upload("t.npy", declared_size), &bytes).await.unwrap_err().code(),
            Code::InvalidArgument
        );
    }
    let oversize = vec![0; spotsne_proto::MAX_REQUEST_BYTES + 1];
    assert_eq!(
        submit_job(&admin, "", describe_upload("t.npy", oversize.len() as u64), &oversize).await.unwrap_err().code(),
        Code::OutOfRange
    );
    assert_eq!(cluster::list_jobs(&directory).len(), 1);
    cluster::wait_until("the rejected uploads to be deleted", || {
        directory.get_path("state/blobs").read_dir().unwrap().count() == 1
    });
}

#[tokio::test]
async fn each_token_has_its_own_idempotency_keys() {
    let directory = TestDirectory::new();
    let mut coordinator = cluster::start_coordinator(&directory, "");
    let [alice, bob, carol] = ["alice", "bob", "carol"].map(|name| create_token(&directory, name, "user"));
    let (admin, bytes) = (read_cluster_file(&directory, ADMIN_FILE), generate_npy(50, 0));
    // The same spec must not attach to another's job, and another spec must not reveal that the key is in use.
    let submissions = [(&admin, "t.npy"), (&alice, "t.npy"), (&bob, "t.npy"), (&carol, "u.npy")];
    let submit_all = async || {
        let mut statuses = Vec::new();
        for (holder, name) in submissions {
            let status = submit_job(holder, "key", describe_upload(name, bytes.len() as u64), &bytes).await.unwrap();
            statuses.push((status.id, status.owner, status.submitted_before));
        }
        statuses
    };
    let first = submit_all().await;
    assert_eq!(Vec::from_iter(first.iter().map(|status| &status.1)), ["", "alice", "bob", "carol"]);
    assert!(first.iter().all(|status| !status.2));

    coordinator.kill();
    let _coordinator = cluster::start_coordinator(&directory, "");
    assert_eq!(submit_all().await, Vec::from_iter(first.into_iter().map(|(id, owner, _)| (id, owner, true))));
}
