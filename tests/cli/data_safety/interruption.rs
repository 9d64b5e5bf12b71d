//! Ctrl-C while the coordinator cannot respond.

use rustix::process::{Signal, WaitOptions, waitpid};

use crate::support::TestDirectory;
use crate::support::cluster::{self, CLUSTER_FLAG, Process};
use crate::support::fixtures::generate_npy;

#[test]
fn interrupt_with_a_suspended_or_dead_coordinator_exits_and_the_job_goes_on() {
    let directory = TestDirectory::new();
    directory.write_file("t.npy", generate_npy(50, 0));
    let mut coordinator = cluster::start_coordinator(&directory, "");
    for (name, signal) in [("suspended", Signal::STOP), ("dead", Signal::KILL)] {
        let client = Process::start_spotsne(&directory, name, &format!("embed t.npy -o m.csv {CLUSTER_FLAG}"));
        client.wait_for_log("waiting for a worker");
        let id = cluster::list_jobs(&directory)[0]["id"].as_str().unwrap().to_owned();
        let watcher =
            Process::start_spotsne(&directory, &format!("{name}-watcher"), &format!("jobs watch {id} {CLUSTER_FLAG}"));
        watcher.wait_for_log("waiting for a worker");

        if signal == Signal::STOP {
            coordinator.send_signal(signal);
            // Its threads stop asynchronously.
            waitpid(Some(coordinator.get_pid()), WaitOptions::UNTRACED).unwrap();
        } else {
            coordinator.kill();
        }
        for mut process in [client, watcher] {
            process.send_signal(Signal::INT);
            assert_eq!(process.wait().code(), Some(130));
            assert!(process.read_log().contains("the job goes on"), "{}", process.read_log());
        }
        if signal == Signal::STOP {
            coordinator.send_signal(Signal::CONT);
        } else {
            coordinator = cluster::start_coordinator(&directory, "");
        }
        assert_eq!(cluster::list_jobs(&directory)[0]["state"], "waiting");
    }
}
