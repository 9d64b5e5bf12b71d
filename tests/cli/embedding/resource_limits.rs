//! Embedding under `ulimit`.
#![cfg(target_os = "linux")]

use std::process::Command;

use super::{generate_clusters, generate_table};
use crate::support::{TestDirectory, run_expect_failure, run_expect_success};

fn build_limited_command(directory: &TestDirectory, ulimit_flags: &str) -> Command {
    let script = format!("ulimit {ulimit_flags} && exec \"$0\" embed table.npy -o map.npy --threads 4 --iterations 10");
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_spotsne")]).current_dir(directory.get_path("."));
    command
}

#[test]
fn memory_ulimit_rejects_a_large_job_and_admits_a_small_one() {
    let directory = TestDirectory::new();
    let limits = ["-v 400000", "-d 200000"];
    directory.write_table("table.npy", &generate_table(600_000, 2, |_, _, random| random.uniform()));
    for limit in limits {
        let message = run_expect_failure(&mut build_limited_command(&directory, limit));
        assert!(message.contains("the job needs"), "{message}");
    }
    directory.write_table("table.npy", &generate_clusters(10_000, 6));
    for limit in limits {
        run_expect_success(&mut build_limited_command(&directory, limit));
    }
}
