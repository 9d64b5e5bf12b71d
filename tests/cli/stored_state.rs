//! State directories: resuming from them, corruption, and a full disk.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::TestDirectory;
use crate::support::cluster::{self, CLUSTER_FLAG, Process};
use crate::support::fixtures::{JobFixture, LONG_EMBED_ARGS, generate_npy};
use crate::support::tcp_proxy::TcpProxy;

fn list_blobs(directory: &TestDirectory) -> Vec<PathBuf> {
    let list_entries = |parent: PathBuf| parent.read_dir().unwrap().map(|entry| entry.unwrap().path());
    list_entries(directory.get_path("state/blobs")).flat_map(list_entries).flat_map(list_entries).collect()
}

fn copy_fixture(name: &str) -> TestDirectory {
    let (directory, fixture) =
        (TestDirectory::new(), format!("{}/tests/fixtures/{name}/.", env!("CARGO_MANIFEST_DIR")));
    assert!(Command::new("cp").arg("-R").arg(fixture).arg(directory.get_path("")).status().unwrap().success());
    directory
}

fn corrupt_file(path: &PathBuf) {
    let mut bytes = fs::read(path).unwrap();
    bytes.iter_mut().step_by(1000).for_each(|byte| *byte ^= 1);
    fs::write(path, bytes).unwrap();
}

/// Runs a local job until it logs `log_message`, sends it `signal`, and returns its exit code.
fn interrupt_job(directory: &TestDirectory, args: &str, log_message: &str, signal: Signal) -> Option<i32> {
    directory.write_file("run.log", "");
    let mut run = Process::start_local_job(directory, &format!("{args} --state state"));
    run.wait_for_log(log_message);
    run.send_signal(signal);
    run.wait().code()
}

#[test]
fn sigterm_checkpoints_local_job_and_only_identical_job_resumes() {
    let directory = JobFixture::Embed.create_directory();
    assert_eq!(
        interrupt_job(&directory, &format!("{LONG_EMBED_ARGS} --workers 2"), "blocks assigned", Signal::TERM),
        Some(143)
    );
    assert!(!directory.get_path("long.csv").exists());
    let is_resumed = |args: &str| {
        assert_eq!(interrupt_job(&directory, args, "blocks assigned", Signal::INT), Some(130));
        directory.read_text("run.log").contains("resumed=true")
    };
    assert!(!is_resumed(&format!("{LONG_EMBED_ARGS} --seed 1")));
    assert!(is_resumed(LONG_EMBED_ARGS));

    // Change the values, but preserve the file's name, size and modification time.
    let modified = directory.get_path("table.npy").metadata().unwrap().modified().unwrap();
    directory.write_file("table.npy", generate_npy(4500, 1));
    fs::File::open(directory.get_path("table.npy")).unwrap().set_modified(modified).unwrap();
    assert!(!is_resumed(LONG_EMBED_ARGS));
}

#[test]
fn job_recovers_from_corrupt_blobs_and_torn_journal_write() {
    let directory = JobFixture::Embed.create_directory();
    let args = JobFixture::Embed.prepare_args(&directory, "out");
    let mut coordinator = cluster::start_coordinator(&directory, "");
    let mut client = Process::start_spotsne(&directory, "client", &format!("{args} {CLUSTER_FLAG}"));
    let log = directory.get_path("coordinator.log");
    let is_optimising = move || fs::read_to_string(&log).unwrap().contains("blocks assigned");
    let proxy = TcpProxy::start_listening(directory.get_path("state/cluster.toml"), is_optimising);
    let mut paused_worker = cluster::start_worker(&directory, "paused", &format!("--address {}", proxy.address));
    coordinator.wait_for_log("blocks assigned");
    coordinator.kill();
    paused_worker.kill();

    let is_upload = |blob: &PathBuf| blob.parent().unwrap().ends_with("0");
    list_blobs(&directory).iter().filter(|blob| !is_upload(blob)).for_each(corrupt_file);
    let journal = directory.get_path("state/jobs").read_dir().unwrap().next().unwrap().unwrap().path();
    fs::write(&journal, [fs::read(&journal).unwrap(), b"half a record".to_vec()].concat()).unwrap();
    let coordinator = cluster::start_coordinator(&directory, "");
    let _worker = cluster::start_worker(&directory, "worker", "");
    client.wait_for_success();
    JobFixture::Embed.assert_outputs(&directory, "out");
    assert!(coordinator.read_log().contains("recomputing a corrupt blob"));
}

#[test]
fn corrupt_result_is_reported_and_does_not_overwrite_outputs() {
    let directory = JobFixture::Embed.create_directory();
    let args = format!("{} --state state", JobFixture::Embed.prepare_args(&directory, "out"));
    directory.run_expect_success(&args);
    list_blobs(&directory).iter().for_each(corrupt_file);
    let message = directory.run_expect_failure(&args);
    assert!(message.contains("state/blobs/") && message.contains("is corrupt"), "{message}");
    JobFixture::Embed.assert_outputs(&directory, "out");
    fs::remove_file(directory.get_path("out/map.csv")).unwrap();
    directory.run_expect_success(&args);
    JobFixture::Embed.assert_outputs(&directory, "out");
}

#[test]
fn full_disk_suspends_job_without_losing_progress() {
    let directory = JobFixture::Embed.create_directory();
    let mut command = cluster::build_shell_command(&directory, "", "coordinator --state state");
    let coordinator = cluster::spawn_coordinator(&directory, &mut command);
    let _worker = cluster::start_worker(&directory, "worker", "");
    let args = JobFixture::Embed.prepare_cluster_args(&directory, "out");

    coordinator.set_file_size_limit(Some(100_000));
    let message = directory.run_expect_failure(&args);
    assert!(
        message.contains("cannot write") && message.contains("too large") && message.contains("hint:"),
        "{message}"
    );
    assert_eq!(cluster::list_jobs(&directory)[0]["resumable"], true);
    coordinator.set_file_size_limit(None);
    directory.run_expect_success(&args);
    JobFixture::Embed.assert_outputs(&directory, "out");
    assert_eq!(coordinator.read_log().matches("number=1\n").count(), 1, "the job restarted from stage 1");
}

#[test]
fn job_with_corrupt_journal_is_listed_as_failed_and_can_be_removed() {
    let directory = TestDirectory::new();
    directory.write_file("table.npy", generate_npy(100, 0));
    let coordinator = cluster::start_coordinator(&directory, "");
    let corruptions: [fn(&mut Vec<u8>); 4] =
        [|bytes| bytes[3] ^= 1, |bytes| bytes[40] ^= 1, |bytes| bytes.truncate(30), Vec::clear];
    let submit_job = |seed| {
        let args = format!("embed table.npy -o map.csv --seed {seed} --detach {CLUSTER_FLAG}");
        directory.run_expect_success(&args).stdout.trim().to_owned()
    };
    let ids: Vec<_> = (0..=corruptions.len()).map(submit_job).collect();
    drop(coordinator);
    for (id, corrupt) in ids.iter().zip(corruptions) {
        let mut bytes = directory.read_bytes(format!("state/jobs/{id}.journal"));
        corrupt(&mut bytes);
        directory.write_file(format!("state/jobs/{id}.journal"), bytes);
    }

    let _coordinator = cluster::start_coordinator(&directory, "");
    let jobs = cluster::list_jobs(&directory);
    assert_eq!(list_blobs(&directory).len(), ids.len(), "blobs were deleted before their job was removed");
    for id in &ids[..corruptions.len()] {
        let job = jobs.iter().find(|job| job["id"] == *id).unwrap();
        assert_eq!(job["state"], "failed");
        assert!(job["failure"].as_str().unwrap().contains(&format!("{id}.journal")), "{job}");
        directory.run_expect_success(&format!("jobs remove {id} {CLUSTER_FLAG}"));
    }
    assert_eq!(Vec::from_iter(cluster::list_jobs(&directory).iter().map(|job| &job["state"])), ["waiting"]);
    for subdirectory in ["state/jobs", "state/blobs"] {
        assert_eq!(directory.get_path(subdirectory).read_dir().unwrap().count(), 1);
    }
}

#[test]
fn state_directory_is_locked_and_versioned() {
    let directory = TestDirectory::new();
    let mut coordinator = cluster::start_coordinator(&directory, "");
    directory.assert_error_contains("coordinator --state state", "in use");
    directory.run_expect_success(&format!("jobs list {CLUSTER_FLAG}"));
    coordinator.kill();
    directory.write_file("state/format", "spotsne state 999\n");
    directory.assert_error_contains("coordinator --state state", "999");
}

/// The fixture was written by release 0.1.0 and is immutable. Add a separate fixture for each later format version.
#[test]
fn version_1_state_directory_serves_results_and_resumes_job() {
    let directory = copy_fixture("state-1");
    let _coordinator = cluster::start_coordinator(&directory, "");
    let jobs = cluster::list_jobs(&directory);
    assert_eq!(Vec::from_iter(jobs.iter().map(|job| &job["state"])), ["cancelled", "succeeded", "failed", "waiting"]);
    assert!(jobs[2]["failure"].as_str().unwrap().contains("bad.csv"));

    let _worker = cluster::start_worker(&directory, "worker", "");
    for job in [&jobs[1], &jobs[3]] {
        directory.run_expect_success(&format!("jobs fetch {} -o fetched {CLUSTER_FLAG}", job["id"].as_str().unwrap()));
    }
    assert_eq!(directory.read_text("fetched/map.csv"), directory.read_text("map.csv"));
    directory.run_expect_success("embed table.csv -o fresh.csv --seed 1");
    assert_eq!(directory.read_text("fetched/unfinished.csv"), directory.read_text("fresh.csv"));
}

/// Release 0.1.0 ran each of these jobs to completion, and then accepted it again with no worker large enough for it.
/// `checksums.json` has the CRC-32 of each output that its client wrote.
#[test]
fn version_1_state_directory_serves_and_completes_jobs_of_every_kind() {
    let commands = [
        ("embed", "table.csv --perplexity 5", "map.csv"),
        ("decode", "experiment.toml", ""),
        ("threshold", "decoded --min-quality 1", ""),
        ("fit", "--colors colors.npy --bled-codes bled_codes.npy", ""),
        ("cells", "decoded/spots.csv --labels labels.npy", "cells.csv"),
    ];
    let directory = copy_fixture("state-1-kinds");
    let _coordinator = cluster::start_coordinator(&directory, "");
    let jobs = cluster::list_jobs(&directory);
    assert_eq!(jobs.len(), 2 * commands.len());
    assert!(jobs.iter().all(|job| job["owner"] == ""), "{jobs:?}");
    let (finished_jobs, unfinished_jobs) = jobs.split_at(commands.len());
    let fetch_outputs = |job: &Value, output_directory: &str| {
        let id = job["id"].as_str().unwrap();
        directory.run_expect_success(&format!("jobs fetch {id} -o {output_directory} {CLUSTER_FLAG}"));
        directory.read_files(output_directory)
    };

    for (job, (kind, ..)) in finished_jobs.iter().zip(commands) {
        let compute_checksum = |(name, bytes): (String, Vec<u8>)| {
            let mut crc = flate2::Crc::new();
            crc.update(&bytes);
            (name, crc.sum())
        };
        let checksums: Value =
            fetch_outputs(job, &format!("finished/{kind}")).into_iter().map(compute_checksum).collect();
        assert_eq!(checksums, directory.read_json("checksums.json")[kind]);
    }
    let _worker = cluster::start_worker(&directory, "worker", "");
    for (job, (kind, args, output_name)) in unfinished_jobs.iter().zip(commands) {
        assert_eq!(job["state"], "waiting", "{job}");
        fs::create_dir_all(directory.get_path(format!("fresh/{kind}"))).unwrap();
        directory.run_expect_success(&format!("{kind} {args} -o fresh/{kind}/{output_name}"));
        let actual = fetch_outputs(job, &format!("resumed/{kind}"));
        assert!(actual == directory.read_files(&format!("fresh/{kind}")), "{kind}: {:?}", actual.keys());
    }
}

#[test]
fn fetched_flag_survives_a_restart() {
    let directory = copy_fixture("state-1");
    let list_flags = || Vec::from_iter(cluster::list_jobs(&directory).iter().map(|job| job["is_fetched"] == true));
    let coordinator = cluster::start_coordinator(&directory, "");
    assert_eq!(list_flags(), [false; 4]);
    let args =
        format!("jobs fetch {} -o fetched {CLUSTER_FLAG}", cluster::list_jobs(&directory)[1]["id"].as_str().unwrap());
    directory.run_expect_success(&args);
    drop(coordinator);

    let _coordinator = cluster::start_coordinator(&directory, "");
    assert_eq!(list_flags(), [false, true, false, false]);
    fs::remove_file(directory.get_path("fetched/map.csv")).unwrap();
    directory.run_expect_success(&args);
    assert_eq!(directory.read_text("fetched/map.csv"), directory.read_text("map.csv"));
}
