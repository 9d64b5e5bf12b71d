//! The memory and threads that a process detects.

use crate::support::TestDirectory;
use crate::support::cluster::{CLUSTER_FLAG, Process, list_workers, start_coordinator, wait_for_workers};
use crate::support::fixtures::generate_npy;

#[test]
fn worker_uses_all_of_the_memory_of_an_exclusive_slurm_node() {
    let directory = TestDirectory::new();
    let _coordinator = start_coordinator(&directory, "");
    let mut command = directory.build_command(&format!("worker {CLUSTER_FLAG}"));
    command.envs([("SLURM_CPUS_PER_TASK", "1"), ("SLURM_CPUS_ON_NODE", "128"), ("SLURM_MEM_PER_NODE", "1032")]);
    let _worker = Process::spawn_command(&directory, "worker", &mut command);
    wait_for_workers(&directory, 1);
    let worker = &list_workers(&directory)[0];
    // Jobs may use 90% of what the process's own 32 MiB leave.
    assert_eq!((worker["threads"].as_u64(), worker["memory"].as_u64()), (Some(1), Some(900 << 20)));
}

#[test]
fn run_with_worker_processes_reports_their_peak_memory() {
    let directory = TestDirectory::new();
    directory.write_file("table.npy", generate_npy(100, 1));
    directory.run_expect_success("embed table.npy -o map.csv --iterations 5 --workers 2 --report run.json");
    let report = directory.read_json("run.json");
    let peaks = report["peak_memory"].as_object().unwrap();
    assert!(
        peaks.len() > 1 && peaks.values().all(|peak| (1 << 20..1 << 30).contains(&peak.as_u64().unwrap())),
        "{peaks:?}"
    );
}
