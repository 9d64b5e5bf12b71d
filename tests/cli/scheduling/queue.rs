//! The queue's limits, and jobs that do not fit the workers.

use std::fs;

use spotsne_coordinator::journal;
use spotsne_core::JobId;

use crate::support::TestDirectory;
use crate::support::cluster::{self, CLUSTER_FLAG, Process};
use crate::support::fixtures::generate_npy;

const SUBMIT_ARGS: &str = "embed table.npy -o map.csv --perplexity 4 --iterations 1";

fn submit_job(directory: &TestDirectory, flags: &str) -> String {
    directory.run_expect_success(&format!("{SUBMIT_ARGS} {flags} --detach {CLUSTER_FLAG}")).stdout.trim().to_owned()
}

/// Stops `coordinator`, and gives `job` enough duplicates to make `count` jobs. That is much faster than submitting.
fn duplicate_job(directory: &TestDirectory, coordinator: Process, job: &str, count: u64) {
    /// Below ext4's limit on the hard links to one file.
    const MAX_LINK_COUNT: u64 = 50_000;
    drop(coordinator);
    let get_journal_path = |job: &dyn std::fmt::Display| directory.get_path(format!("state/jobs/{job}.journal"));
    let journal = fs::read(get_journal_path(&job)).unwrap();
    assert!(!journal::decode_journal(&journal).0.is_empty());
    for index in 0..count - 1 {
        let (path, first_index) = (get_journal_path(&JobId(index)), index - index % MAX_LINK_COUNT);
        if index == first_index {
            fs::write(path, &journal).unwrap();
        } else {
            fs::hard_link(get_journal_path(&JobId(first_index)), path).unwrap();
        }
    }
}

#[test]
fn jobs_that_exceed_the_workers_memory_do_not_block_a_job_that_fits() {
    let directory = TestDirectory::new();
    directory.write_file("table.npy", generate_npy(1_000_000, 0));
    directory.write_file("small.npy", generate_npy(300, 0));
    let coordinator = cluster::start_coordinator(&directory, "--data-root .");
    let worker = cluster::start_worker(&directory, "worker", "--memory 150M");
    let job = submit_job(&directory, "");
    let is_blocked = |job: &serde_json::Value| job["waiting_for"].as_str().unwrap().contains("of memory");
    cluster::wait_until("the job to wait for memory", || is_blocked(&cluster::list_jobs(&directory)[0]));
    duplicate_job(&directory, coordinator, &job, 130);

    let _coordinator = cluster::start_coordinator(&directory, "--data-root .");
    Process::start_spotsne(&directory, "client", &format!("embed small.npy -o small.csv {CLUSTER_FLAG}"))
        .wait_for_success();
    assert_eq!(
        cluster::list_jobs(&directory).iter().filter(|job| is_blocked(job)).count(),
        130,
        "{}",
        worker.read_log()
    );
}

#[test]
fn queue_accepts_exactly_10000_unfinished_jobs() {
    let directory = TestDirectory::new();
    directory.write_file("table.npy", generate_npy(30, 0));
    let coordinator = cluster::start_coordinator(&directory, "");
    let job = submit_job(&directory, "");
    duplicate_job(&directory, coordinator, &job, 9_999);

    let _coordinator = cluster::start_coordinator(&directory, "");
    let last_job = submit_job(&directory, "--seed 1");
    directory.assert_error_contains(&format!("{SUBMIT_ARGS} --seed 2 --detach {CLUSTER_FLAG}"), "limit of 10000 jobs");
    assert_eq!(submit_job(&directory, "--seed 1"), last_job, "a client must be able to reattach to a full queue");
    directory.run_expect_success(&format!("jobs cancel {job} {CLUSTER_FLAG}"));
    submit_job(&directory, "--seed 2");
    assert_eq!(cluster::list_jobs(&directory).len(), 10_001);
}

#[test]
fn coordinator_retains_and_lists_exactly_100000_jobs() {
    let directory = TestDirectory::new();
    directory.write_file("table.npy", generate_npy(30, 0));
    let coordinator = cluster::start_coordinator(&directory, "");
    let job = submit_job(&directory, "");
    directory.run_expect_success(&format!("jobs cancel {job} {CLUSTER_FLAG}"));
    duplicate_job(&directory, coordinator, &job, 99_999);

    let _coordinator = cluster::start_coordinator(&directory, "");
    submit_job(&directory, "--seed 1");
    directory.assert_error_contains(&format!("{SUBMIT_ARGS} --seed 2 --detach {CLUSTER_FLAG}"), "100000 stored jobs");
    directory.run_expect_success(&format!("jobs remove {job} {CLUSTER_FLAG}"));
    submit_job(&directory, "--seed 2");
    let listing = directory.run_expect_success(&format!("jobs list {CLUSTER_FLAG}")).stdout;
    assert_eq!(listing.matches("table.npy").count(), 100_000);
}
