//! Local jobs: worker processes, memory limits, and atomic output files.

use std::fs;
use std::ops::ControlFlow;
#[cfg(unix)]
use std::os::unix::fs::{PermissionsExt, symlink};

#[cfg(target_os = "linux")]
use rustix::process::{Pid, Signal, kill_process};
use spotsne::jobs::embed::{Embed, EmbedOptions, MethodOptions};
use spotsne::jobs::stages::table::TableOptions;
use spotsne::{ErrorKind, Job, JobStatus, MemoryInputs, RunOptions};

use crate::support::TestDirectory;
use crate::support::fixtures::{JobFixture, generate_npy};

#[cfg(target_os = "linux")]
fn list_child_processes(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).unwrap().flatten();
    let lists: String = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
    lists.split_whitespace().flat_map(|pid| Pid::from_raw(pid.parse().unwrap())).collect()
}

/// Returns the memory estimate that `--dry-run` prints, with its unit.
fn estimate_memory(directory: &TestDirectory, args: &str) -> String {
    let stdout = directory.run_expect_success(&format!("{args} --dry-run")).stdout;
    stdout.lines().next().unwrap().strip_prefix("memory: ").unwrap().to_owned()
}

#[cfg(target_os = "linux")]
fn is_running(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[cfg(target_os = "linux")]
#[test]
fn local_job_restarts_killed_workers_and_leaks_no_processes_or_temporary_files() {
    use crate::support::cluster::{Process, wait_until};
    use crate::support::fixtures::LONG_EMBED_ARGS;

    let directory = JobFixture::Embed.create_directory();
    let mut run = Process::start_local_job(&directory, &format!("{LONG_EMBED_ARGS} --workers 2"));
    run.wait_for_log("blocks assigned");
    let original_workers = list_child_processes(run.get_pid());
    assert_eq!(original_workers.len(), 2);
    original_workers.iter().for_each(|&worker| kill_process(worker, Signal::KILL).unwrap());
    wait_until("replacement workers", || run.read_log().matches("worker joined").count() == 4);
    let replacement_workers = list_child_processes(run.get_pid());
    assert_eq!(replacement_workers.len(), 2);
    run.kill();
    wait_until("the workers to exit", || !replacement_workers.iter().any(|&worker| is_running(worker)));

    directory.run_expect_success(&format!("{} --workers 3", JobFixture::Embed.prepare_args(&directory, "out")));
    JobFixture::Embed.assert_outputs(&directory, "out");
    assert_eq!(directory.get_path(".tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn memory_limit_error_reports_dry_run_estimate() {
    let directory = TestDirectory::new();
    directory.write_file("large.npy", generate_npy(400_000, 0));
    let required_memory = estimate_memory(&directory, "embed large.npy -o map.csv");
    directory.assert_error_contains("embed large.npy -o map.csv --memory 250M", &format!("needs {required_memory}"));
}

#[test]
fn job_succeeds_within_dry_run_memory_estimate() {
    for fixture in JobFixture::ALL {
        let directory = fixture.create_directory();
        let args = fixture.prepare_args(&directory, "out");
        let required_memory = estimate_memory(&directory, &args);
        assert_eq!(directory.get_path("out").read_dir().unwrap().count(), 0);
        directory.assert_error_contains(&format!("{args} --memory 10M"), "iB of memory, and may use only 10.0 MiB");

        directory
            .run_expect_success(&format!("{args} --report run.json --memory {}", required_memory.replace(' ', "")));
        fixture.assert_outputs(&directory, "out");
        let report = directory.read_json("run.json");
        assert!(
            report["peak_memory"]["coordinator"].as_u64().unwrap() <= report["resources"]["memory"].as_u64().unwrap()
        );
    }
}

#[test]
fn report_must_not_replace_params_file() {
    let directory = JobFixture::Decode.create_directory();
    directory.write_file("params.json", "{}");
    let args = JobFixture::Decode.prepare_args(&directory, "out");
    directory.assert_error_contains(&format!("{args} --params params.json --report params.json"), "is an input");
    assert_eq!(directory.read_text("params.json"), "{}");
}

#[cfg(unix)]
#[test]
fn report_to_redirected_stdout_is_appended() {
    let directory = TestDirectory::new();
    directory.write_file("t.npy", generate_npy(50, 0));
    directory.write_file("log.txt", "earlier line\n");
    let log = fs::OpenOptions::new().append(true).open(directory.get_path("log.txt")).unwrap();
    let mut command = directory.build_command("embed t.npy -o m.csv --quiet --report /dev/stdout");
    assert!(command.stdout(log).output().unwrap().status.success());
    assert!(directory.read_text("log.txt").starts_with("earlier line\n{"));
}

#[cfg(unix)]
#[test]
fn output_path_must_not_alias_input_or_other_output() {
    let directory = TestDirectory::new();
    directory.write_file("t.npy", generate_npy(50, 0));
    symlink("t.npy", directory.get_path("soft.npy")).unwrap();
    fs::hard_link(directory.get_path("t.npy"), directory.get_path("hard.npy")).unwrap();
    for outputs in ["-o t.npy", "-o ./.tmp/../t.npy", "-o soft.npy", "-o hard.npy", "-o m.csv --report t.npy"] {
        directory.assert_error_contains(&format!("embed t.npy {outputs}"), "is an input");
    }
    directory.assert_error_contains("embed t.npy -o m.csv --report ./m.csv", "two outputs");
    directory.assert_error_contains("embed t.npy -o absent/m.csv", "absent/m.csv");
    assert!(directory.read_bytes("t.npy") == generate_npy(50, 0) && !directory.get_path("m.csv").exists());
}

#[cfg(unix)]
#[test]
fn output_is_replaced_atomically_and_preserves_symlink_and_permissions() {
    let directory = TestDirectory::new();
    directory.write_file("t.npy", &generate_npy(50, 0)[..500]);
    directory.write_file("target/m.csv", "old");
    fs::set_permissions(directory.get_path("target/m.csv"), fs::Permissions::from_mode(0o600)).unwrap();
    symlink("target/m.csv", directory.get_path("m.csv")).unwrap();
    directory.assert_error_contains("embed t.npy -o m.csv", "t.npy");
    assert_eq!(directory.read_text("m.csv"), "old");

    directory.write_file("t.npy", generate_npy(50, 0));
    assert!(directory.run_expect_success("embed t.npy -o m.csv --report /dev/stdout").stdout.contains("\"seconds\""));
    assert!(directory.read_text("target/m.csv").starts_with("tsne1"));
    assert_eq!(directory.get_path("target/m.csv").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(directory.get_path("target").read_dir().unwrap().count(), 1);
}

#[test]
fn library_caller_observes_progress_and_can_cancel() {
    let create_job = |method| {
        let table_options = TableOptions { inputs: vec!["t.npy".into()], ..TableOptions::default() };
        let options = EmbedOptions { table: table_options, method, ..EmbedOptions::default() };
        let inputs = MemoryInputs::from([("t.npy".into(), generate_npy(300, 0).into())]);
        Job::with_memory_inputs(Embed::default(), options, inputs).unwrap()
    };
    let long_running =
        MethodOptions { iterations: Some(100_000), exaggeration_iterations: Some(100_000), ..Default::default() };
    let break_once_iterating = |status: &JobStatus| match status.iteration {
        Some(1..) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    let cancelled = spotsne::run(&create_job(long_running), &RunOptions::default(), break_once_iterating);
    assert_eq!(cancelled.err().unwrap().kind(), ErrorKind::Preempted);

    let job = create_job(MethodOptions::default());
    let result = spotsne::run(&job, &RunOptions::default(), |_| ControlFlow::Continue(())).unwrap();
    assert_eq!(result.outputs["map.csv"].iter().filter(|&&byte| byte == b'\n').count(), 301);
    assert_eq!(result.parse_report::<Embed>().unwrap().row_count, 300);
}

#[test]
fn report_of_a_wide_table_describes_a_bounded_number_of_columns() {
    let directory = TestDirectory::new();
    let values = Vec::from_iter((0..4 * 6000).map(|index| (index * index % 1009) as f32 / 7.0));
    directory.write_file("wide.npy", spotsne_formats::npy::encode_array(&[4, 6000], &values));
    directory.run_expect_success("embed wide.npy -o map.csv --iterations 0 --report run.json");
    let table = &directory.read_json("run.json")["table"];
    assert_eq!([&table["columns"], &table["plan"]["columns"]].map(|it| it.as_array().unwrap().len()), [6000, 5000]);
}
