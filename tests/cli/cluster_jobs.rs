//! Jobs on a cluster: queueing, concurrent execution, and management with `spotsne jobs`.

use std::fs;
use std::ops::ControlFlow;

use rustix::process::Signal;
use spotsne::jobs::embed::{Embed, EmbedOptions, MethodOptions, NEIGHBOURS_OUTPUT};
use spotsne::jobs::stages::table::TableOptions;
use spotsne::{Cluster, ExecutionTarget, Job, MemoryInputs, RunOptions};
use spotsne_coordinator::log_messages;

use crate::support::TestDirectory;
use crate::support::cluster::{self, CLUSTER_FLAG, Process, wait_for_matching_workers};
use crate::support::fixtures::{JobFixture, LONG_EMBED_ARGS, generate_npy};

fn submit_detached(directory: &TestDirectory, args: &str) -> String {
    directory.run_expect_success(&format!("{args} {CLUSTER_FLAG} --detach")).stdout.trim().to_owned()
}

fn count_state_entries(directory: &TestDirectory) -> usize {
    ["state/jobs", "state/blobs"]
        .iter()
        .map(|subdirectory| directory.get_path(subdirectory).read_dir().unwrap().count())
        .sum()
}

#[test]
fn worker_that_sees_the_state_directory_bypasses_the_coordinator() {
    let directory = TestDirectory::new();
    directory.write_file("table.npy", generate_npy(5000, 1));
    let _coordinator = cluster::start_coordinator(&directory, "");
    let count_relayed_bytes = |output: &str| {
        let flags = format!("--iterations 5 --report run.json {CLUSTER_FLAG}");
        directory.run_expect_success(&format!("embed table.npy -o {output} {flags}"));
        directory.read_json("run.json")["coordinator_bytes"]["affinities"]["store"].as_u64().unwrap()
    };
    let mut worker = cluster::start_worker(&directory, "remote", "");
    assert!(count_relayed_bytes("remote.csv") > 5000 * 90);
    worker.kill();
    let _worker = cluster::start_local_worker(&directory, "local", "");
    assert_eq!(count_relayed_bytes("local.csv"), 0);
    assert!(directory.read_bytes("local.csv") == directory.read_bytes("remote.csv"));
}

#[test]
fn detached_job_waits_for_workers_and_persists_result_until_removed() {
    let directory = JobFixture::Decode.create_directory();
    let mut coordinator = cluster::start_coordinator(&directory, "");
    let id = submit_detached(&directory, &JobFixture::Decode.prepare_args(&directory, "out"));
    assert!(
        directory
            .run_expect_success(&format!("jobs list {CLUSTER_FLAG}"))
            .stdout
            .contains("waiting for a worker to join")
    );
    directory.assert_error_contains(&format!("jobs remove {id} {CLUSTER_FLAG}"), "cancel it first");
    // The inputs were uploaded, so the job no longer reads the local files.
    fs::remove_dir_all(directory.get_path("tissue")).unwrap();

    let _worker = cluster::start_worker(&directory, "worker", "");
    directory.run_expect_success(&format!("jobs watch {id} {CLUSTER_FLAG}"));
    coordinator.kill();
    let _coordinator = cluster::start_coordinator(&directory, "");
    directory.run_expect_success(&format!("jobs fetch {id} -o out --report run.json {CLUSTER_FLAG}"));
    JobFixture::Decode.assert_outputs(&directory, "out");
    assert!(directory.read_json("run.json")["peak_memory"]["worker"].as_u64() > Some(0));

    directory.run_expect_success(&format!("jobs remove {id} {CLUSTER_FLAG}"));
    directory.assert_error_contains(&format!("jobs fetch {id} -o out {CLUSTER_FLAG}"), "there is no job");
    assert_eq!(count_state_entries(&directory), 0);
}

#[test]
fn long_job_scales_out_shares_workers_and_releases_them_on_cancel() {
    let directory = JobFixture::Embed.create_directory();
    let _coordinator = cluster::start_coordinator(&directory, "");
    let _first = cluster::start_worker(&directory, "first", "");
    let mut client = Process::start_spotsne(&directory, "client", &format!("{LONG_EMBED_ARGS} {CLUSTER_FLAG}"));
    wait_for_matching_workers(&directory, 1, |worker| worker["shares"] == 1);
    let _second = cluster::start_worker(&directory, "second", "");
    wait_for_matching_workers(&directory, 2, |worker| worker["shares"] == 1);

    directory.run_expect_success(&JobFixture::Embed.prepare_cluster_args(&directory, "out"));
    JobFixture::Embed.assert_outputs(&directory, "out");

    client.send_signal(Signal::INT);
    assert_eq!(client.wait().code(), Some(130));
    assert_eq!(cluster::list_jobs(&directory)[0]["state"], "cancelled");
    wait_for_matching_workers(&directory, 0, cluster::is_busy);
    // Resubmitting a cancelled job creates a new job.
    let id = submit_detached(&directory, LONG_EMBED_ARGS);
    wait_for_matching_workers(&directory, 2, |worker| worker["shares"] == 1);
    assert!(directory.run_expect_success(&format!("jobs cancel {id} {CLUSTER_FLAG}")).stderr.contains("cancelled"));
}

#[test]
fn detached_job_and_fetch_never_replace_an_input() {
    let directory = TestDirectory::new();
    directory.write_file("data/t.npy", generate_npy(50, 0));
    let _coordinator = cluster::start_coordinator(&directory, "");
    let _worker = cluster::start_worker(&directory, "worker", "");
    directory.assert_error_contains(&format!("embed data/t.npy -o data/t.npy {CLUSTER_FLAG} --detach"), "is an input");

    let id = submit_detached(&directory, "embed data/t.npy -o out/t.npy");
    for flags in ["-o data", "-o out --report data/t.npy"] {
        directory.assert_error_contains(&format!("jobs fetch {id} {flags} {CLUSTER_FLAG}"), "is an input");
    }
    assert!(directory.read_bytes("data/t.npy") == generate_npy(50, 0));
    // Fetching again replaces the earlier output, although it has the input's name.
    for _ in 0..2 {
        directory.run_expect_success(&format!("jobs fetch {id} -o out {CLUSTER_FLAG}"));
    }
}

#[test]
fn job_reports_required_memory_and_starts_when_capacity_is_added() {
    let directory = JobFixture::Embed.create_directory();
    let _coordinator = cluster::start_coordinator(&directory, "");
    let _small = cluster::start_worker(&directory, "small", "--memory 33M");
    cluster::wait_for_workers(&directory, 1);
    let mut client =
        Process::start_spotsne(&directory, "client", &JobFixture::Embed.prepare_cluster_args(&directory, "out"));
    client.wait_for_log("iB of memory");
    let _large = cluster::start_worker(&directory, "large", "--memory 2G");
    client.wait_for_success();
    JobFixture::Embed.assert_outputs(&directory, "out");
}

#[test]
fn invalid_input_fails_without_retry_and_corrected_input_creates_new_job() {
    let directory = TestDirectory::new();
    let coordinator = cluster::start_coordinator(&directory, "");
    let _worker = cluster::start_worker(&directory, "worker", "");
    let command = format!("embed t.csv -o map.csv {CLUSTER_FLAG}");
    let format_rows = |row_30_value: &str| {
        (0..40).map(|row| format!("{row},{}\n", if row == 30 { row_30_value } else { "1.5" })).collect::<String>()
    };
    directory.write_file("t.csv", format!("a,b\n{}", format_rows("NaN")));
    directory.assert_error_contains(&command, "t.csv");
    assert_eq!(cluster::list_jobs(&directory)[0]["resumable"], false);
    assert!(
        coordinator.read_log().matches(log_messages::WORK_FAILED).count() <= 1,
        "a task with invalid input was retried"
    );
    directory.write_file("t.csv", format!("a,b\n{}", format_rows("2.5")));
    directory.run_expect_success(&command);
}

#[test]
fn long_computation_does_not_trigger_worker_timeout() {
    let directory = TestDirectory::new();
    directory.write_file("table.npy", generate_npy(200_000, 0));
    let coordinator = cluster::start_coordinator(&directory, "--worker-timeout 1.5");
    let _worker = cluster::start_worker(&directory, "worker", "");
    // One iteration of exact repulsion (theta = 0) takes much longer than the worker timeout.
    submit_detached(&directory, "embed table.npy -o map.csv --perplexity 1 --theta 0");
    coordinator.wait_for_log("blocks assigned");
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(cluster::list_jobs(&directory)[0]["iteration"], 0);
    assert!(!coordinator.read_log().contains(log_messages::WORKER_DISCONNECTED));
}

#[test]
fn uploads_commands_blobs_and_results_can_exceed_grpc_message_limit() {
    let directory = TestDirectory::new();
    let _coordinator = cluster::start_coordinator(&directory, "");
    let _worker = cluster::start_worker(&directory, "worker", "");
    // The input name is part of the message that opens the job on a worker.
    let name = "n".repeat(5 << 20) + ".npy";
    let options = EmbedOptions {
        table: TableOptions { inputs: vec![name.as_str().into()], first_rows: 4000, ..TableOptions::default() },
        perplexity: Some(100.0),
        method: MethodOptions { iterations: Some(2), ..MethodOptions::default() },
        save_neighbours: Some(NEIGHBOURS_OUTPUT.into()),
        ..EmbedOptions::default()
    };
    let inputs = MemoryInputs::from([(name.into(), generate_npy(300_000, 0).into())]);
    let job = Job::with_memory_inputs(Embed::default(), options, inputs).unwrap();
    let cluster = Cluster { file: directory.get_path("state/cluster.toml"), address: None };
    let [local, remote] = [ExecutionTarget::default(), ExecutionTarget::Cluster(cluster)].map(|target| {
        let options = RunOptions { target, ..RunOptions::default() };
        spotsne::run(&job, &options, |_| ControlFlow::Continue(())).unwrap().outputs
    });
    assert!(local == remote && local[NEIGHBOURS_OUTPUT].len() > 4 << 20);
}

#[test]
fn concurrent_jobs_all_succeed_and_leak_no_state_or_memory() {
    let directory = TestDirectory::new();
    let format_embed_args = |client: u64, output: &str| {
        format!("embed {client}.npy -o {output} --exaggeration-iterations 5 --iterations 10")
    };
    let coordinator = cluster::start_coordinator(&directory, "");
    let workers = ["first", "second"].map(|name| cluster::start_worker(&directory, name, ""));
    std::thread::scope(|scope| {
        for client in 0..20 {
            let directory = &directory;
            scope.spawn(move || {
                directory.write_file(format!("{client}.npy"), generate_npy(60 + client, client));
                directory.run_expect_success(&format_embed_args(client, &format!("{client}.csv")));
                for job in 0..10 {
                    directory.run_expect_success(&format!(
                        "{} {CLUSTER_FLAG}",
                        format_embed_args(client, &format!("{client}-{job}.csv"))
                    ));
                    assert!(
                        directory.read_bytes(format!("{client}-{job}.csv"))
                            == directory.read_bytes(format!("{client}.csv"))
                    );
                }
            });
        }
    });
    assert_eq!(cluster::list_jobs(&directory).len(), 200);
    directory.run_expect_success(&format!("jobs remove --ended {CLUSTER_FLAG}"));
    assert_eq!(count_state_entries(&directory), 0);
    assert_eq!(
        Vec::from_iter(cluster::list_workers(&directory).iter().map(|worker| &worker["reserved_memory"])),
        [0, 0]
    );
    for process in workers.iter().chain([&coordinator]).filter(|_| cfg!(target_os = "linux")) {
        let status = fs::read_to_string(format!("/proc/{}/status", process.get_pid())).unwrap();
        let kibibytes: u64 =
            status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
        assert!(kibibytes < 32 << 10, "RssAnon must be below 32 MiB, got {kibibytes} KiB");
    }
}
