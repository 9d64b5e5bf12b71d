//! Fault injection: outputs stay bit-identical when processes are killed, suspended or partitioned during a job.
#![cfg(target_os = "linux")]

use serde_json::Value;
use spotsne_coordinator::log_messages;

use crate::support::cluster;
use crate::support::fixtures::JobFixture;
use crate::support::test_cluster::{Fault, TestCluster};

/// Runs a job and injects the fault that `select_fault` returns at each breakpoint. Returns the coordinator's log.
fn run_with_faults(
    fixture: JobFixture,
    worker_timeout: u32,
    mut select_fault: impl FnMut(&Value) -> Option<Fault>,
) -> String {
    let directory = fixture.create_directory();
    let mut test_cluster = TestCluster::new(&directory, fixture, worker_timeout);
    test_cluster.start_client();
    let mut fault_count = 0;
    while let Some(breakpoint) = test_cluster.wait_for_breakpoint() {
        if let Some(fault) = select_fault(&cluster::list_jobs(&directory)[0]) {
            test_cluster.inject_fault(fault);
            fault_count += 1;
            if fault == Fault::KillClient {
                let count_reattachments =
                    || test_cluster.coordinator.read_log().matches(log_messages::CLIENT_REATTACHED).count();
                cluster::wait_until("the client to reattach", || count_reattachments() >= fault_count);
            }
        }
        test_cluster.release_breakpoints(breakpoint);
    }
    test_cluster.assert_result();
    assert!(fault_count >= 2, "expected at least 2 injected faults, got {fault_count}");
    test_cluster.coordinator.read_log()
}

fn inject_in_each_stage(fault: Fault, expected_message: &str) {
    for fixture in JobFixture::ALL {
        let log = run_with_faults(fixture, 60, |_| Some(fault));
        assert!(
            log.matches(expected_message).count() >= 2,
            "{fixture:?}: expected {expected_message:?} at least twice in\n{log}"
        );
    }
}

#[test]
fn job_recovers_from_worker_kill_in_each_stage() {
    inject_in_each_stage(Fault::KillWorker, "worker lost");
}

#[test]
fn job_recovers_from_loss_of_all_workers_in_each_stage() {
    inject_in_each_stage(Fault::KillAllWorkers, "worker lost");
}

#[test]
fn job_resumes_from_journal_after_coordinator_kill_in_each_stage() {
    for fixture in JobFixture::ALL {
        let log = run_with_faults(fixture, 60, |_| Some(Fault::KillCoordinator));
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let first_stage_count = events.filter(|event| event["number"] == 1).count();
        // A coordinator that ignored its journal would repeat stage 1 after every restart.
        assert!((1..log.matches("listening").count()).contains(&first_stage_count), "{fixture:?}:\n{log}");
    }
}

#[test]
fn client_reattaches_after_kill_in_each_stage() {
    inject_in_each_stage(Fault::KillClient, log_messages::CLIENT_REATTACHED);
}

#[test]
fn job_recovers_from_suspended_and_partitioned_workers() {
    for fixture in JobFixture::ALL {
        let mut faults = [Fault::SuspendWorker, Fault::PartitionWorker].into_iter();
        let should_inject = |job: &Value| fixture == JobFixture::Decode || job["total"] == 0;
        let log = run_with_faults(fixture, 1, |job| should_inject(job).then(|| faults.next()).flatten());
        assert!(log.contains("no heartbeat"), "{log}");
    }
}

#[test]
fn coordinator_checkpoints_on_sigterm_and_resumes() {
    let mut faults = [Fault::StopCoordinator, Fault::StopCoordinator].into_iter();
    let mut is_optimising = false;
    let log = run_with_faults(JobFixture::Embed, 60, |job| {
        // The checkpoint's breakpoint is released during the shutdown, so the second fault occurs in a later stage.
        is_optimising |= job["total"] == 0;
        is_optimising.then(|| faults.next()).flatten()
    });
    let (before, after) = log.split_once("\"stopped\"").unwrap();
    assert!(before.split_once("checkpointing").unwrap().1.contains("\"checkpoint\""), "{before}");
    assert!(
        after.lines().find(|line| line.contains("blocks assigned")).unwrap().contains("\"resumed\":true"),
        "{after}"
    );
}
