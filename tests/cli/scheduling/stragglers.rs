//! Workers that still send heartbeats, but are stalled or very slow.

use std::time::Duration;

use serde_json::Value;
use spotsne_coordinator::log_messages::{SHARD_OVERDUE, TASK_OVERDUE};

use crate::support::TestDirectory;
use crate::support::cluster::{self, CLUSTER_FLAG, Process, wait_until};
use crate::support::fixtures::{JobFixture, LONG_EMBED_ARGS};
use crate::support::tcp_proxy::TcpProxy;

const COORDINATOR_FLAGS: &str = "--worker-timeout 3 --checkpoint-every 0";

/// Starts the worker `worker0` behind a proxy.
fn start_straggler(directory: &TestDirectory) -> (TcpProxy, Process<'_>) {
    let proxy = TcpProxy::start_listening(directory.get_path("state/cluster.toml"), || false);
    let worker = cluster::start_worker(directory, "worker0", &format!("--address {}", proxy.address));
    cluster::wait_for_workers(directory, 1);
    (proxy, worker)
}

fn wait_for_straggler(directory: &TestDirectory, predicate: impl Fn(&Value) -> bool) {
    cluster::wait_for_matching_workers(directory, 1, |worker| worker["name"] == "worker0" && predicate(worker));
}

#[test]
fn only_task_of_a_stage_is_rerun_and_stalled_worker_gets_no_more_work() {
    for fixture in JobFixture::ALL {
        let directory = fixture.create_directory();
        let coordinator = cluster::start_coordinator(&directory, COORDINATOR_FLAGS);
        let (proxy, _straggler) = start_straggler(&directory);
        proxy.set_blobs_stalled(true);
        let mut client = Process::start_spotsne(&directory, "client", &fixture.prepare_cluster_args(&directory, "out"));
        wait_until("the task's age", || {
            cluster::list_jobs(&directory).first().is_some_and(|job| job["task_age_seconds"].as_u64() >= Some(1))
        });
        let stalled_task_count = cluster::list_workers(&directory)[0]["tasks"].clone();

        let _worker = cluster::start_worker(&directory, "worker1", "");
        client.wait_for_success();
        fixture.assert_outputs(&directory, "out");
        assert!(coordinator.read_log().contains(TASK_OVERDUE));
        let straggler = &cluster::list_workers(&directory)[0];
        assert_eq!((&straggler["is_stalled"], &straggler["tasks"]), (&true.into(), &stalled_task_count), "{straggler}");

        proxy.set_blobs_stalled(false);
        wait_for_straggler(&directory, |worker| worker["is_stalled"] == false && worker["tasks"] == 0);
    }
}

/// Starts an embedding that never ends on two workers, applies `degrade` to one, and waits until it has lost its shard.
fn assert_shard_moves(degrade: impl FnOnce(&TcpProxy), expected_flag: &str) -> String {
    let directory = JobFixture::Embed.create_directory();
    let coordinator = cluster::start_coordinator(&directory, COORDINATOR_FLAGS);
    let (proxy, _straggler) = start_straggler(&directory);
    let _worker = cluster::start_worker(&directory, "worker1", "");
    directory.run_expect_success(&format!("{LONG_EMBED_ARGS} --detach {CLUSTER_FLAG}"));
    cluster::wait_for_matching_workers(&directory, 2, |worker| worker["shares"] == 1);

    degrade(&proxy);
    wait_for_straggler(&directory, |worker| worker[expected_flag] == true && worker["shares"] == 0);
    let get_iteration = || cluster::list_jobs(&directory)[0]["iteration"].as_u64().unwrap_or(0);
    let initial_iteration = get_iteration();
    wait_until("further iterations", || get_iteration() > initial_iteration + 10);
    coordinator.read_log()
}

#[test]
fn shard_moves_from_stalled_worker() {
    let log = assert_shard_moves(|proxy| proxy.set_blobs_stalled(true), "is_stalled");
    assert!(log.contains(SHARD_OVERDUE), "{log}");
}

#[test]
fn shard_moves_from_slow_worker() {
    assert_shard_moves(|proxy| proxy.set_latency(Duration::from_millis(100)), "is_slow");
}
