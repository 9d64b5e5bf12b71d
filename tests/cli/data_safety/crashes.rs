//! A kill or a full disk at each step of writing the outputs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

use tokio::runtime::Runtime;

use super::list_entries;
use super::mock_coordinator::{MOCK_FLAG, create_outputs, serve_results};
use crate::support::{FileContents, TestDirectory, run_expect_success};

const OLD_NAMES: [&str; 4] = ["old.zarr/0/0", "spots.csv", "spots.parquet", "tiles/0"];
const NEW_NAMES: [&str; 3] = ["new.zarr/0", "spots.csv", "tiles/0"];
const USER_NAMES: [&str; 3] = ["notes.part", "qc.csv", "tiles/notes.txt"];

/// The directory `out`, which holds the user's files and alternates between the outputs of two jobs.
struct Scenario {
    directory: TestDirectory,
    _mock: Runtime,
    /// The files and the complete listing after a fault-free fetch of the old job and of the new one.
    states: Vec<(FileContents, Vec<String>)>,
}

impl Scenario {
    fn new() -> Self {
        let directory = TestDirectory::new();
        directory.write_file("faults.c", include_str!("fault_injection.c"));
        let mut compile = Command::new("cc");
        run_expect_success(
            compile
                .args(["-shared", "-fPIC", "faults.c", "-o", "faults.so", "-ldl"])
                .current_dir(directory.get_path(".")),
        );
        USER_NAMES.iter().for_each(|name| directory.write_file(format!("out/{name}"), name));
        let jobs = vec![
            ("old", "decode", create_outputs("old", &OLD_NAMES)),
            ("new", "threshold", create_outputs("new", &NEW_NAMES)),
        ];
        let mut scenario = Self { _mock: serve_results(&directory, jobs), directory, states: Vec::new() };
        for (id, names) in [("old", &OLD_NAMES[..]), ("new", &NEW_NAMES)] {
            run_expect_success(&mut scenario.build_fetch(id));
            let (files, entries) = scenario.read_state();
            assert!(create_outputs(id, names).iter().all(|(name, bytes)| files[name] == *bytes));
            assert_eq!(files.len(), names.len() + USER_NAMES.len() + 1);
            scenario.states.push((files, entries));
        }
        scenario
    }

    fn build_fetch(&self, id: &str) -> Command {
        self.directory.build_command(&format!("jobs fetch {id} -o out --report out/report.txt {MOCK_FLAG}"))
    }

    /// Restores the old outputs, and fetches the new ones with `fault` at `step`.
    fn fetch_with_fault(&self, fault: &str, step: usize, has_links: bool) -> Output {
        if self.read_state() != self.states[0] {
            run_expect_success(&mut self.build_fetch("old"));
            assert_eq!(self.read_state(), self.states[0]);
        }
        let mut command = self.build_fetch("new");
        command.env("LD_PRELOAD", self.directory.get_path("faults.so")).env("FAULT", fault);
        command.env("FAULT_STEP", step.to_string()).envs((!has_links).then_some(("FAULT_NO_LINKS", "1")));
        command.output().unwrap()
    }

    /// The report is reduced to the id of its job, since its times vary.
    fn read_state(&self) -> (FileContents, Vec<String>) {
        let mut files = self.directory.read_files("out");
        files.entry("report.txt".to_owned()).and_modify(|report| report.truncate(r#"{\n "id": "old""#.len()));
        (files, list_entries(&self.directory, "out"))
    }

    /// Any later write to the directory recovers it.
    fn recover_directory(&self) {
        let path = self.directory.get_path("out/unrelated");
        spotsne::write_file_atomically(&path, "").unwrap();
        fs::remove_file(path).unwrap();
    }

    /// The inode of the directory, which a shell may have as its working directory, and the state of the user's files.
    fn describe_user_entries(&self) -> (u64, [(u64, i64, i64); 3]) {
        let get_metadata = |name: &str| self.directory.get_path("out").join(name).symlink_metadata().unwrap();
        (
            get_metadata(".").ino(),
            USER_NAMES.map(get_metadata).map(|file| (file.ino(), file.ctime(), file.ctime_nsec())),
        )
    }
}

/// Returns how many kills left the old files, and how many the new ones.
fn kill_at_each_step(has_links: bool) -> [usize; 2] {
    let (scenario, mut counts) = (Scenario::new(), [0; 2]);
    let user_entries = scenario.describe_user_entries();
    for step in 0.. {
        let status = scenario.fetch_with_fault("kill", step, has_links).status;
        let (visible_files, _) = scenario.read_state();
        scenario.recover_directory();
        let recovered = scenario.read_state();
        let index = scenario.states.iter().position(|state| *state == recovered);
        let index = index.unwrap_or_else(|| panic!("step {step}: the recovery left {recovered:?}"));
        if has_links {
            assert_eq!(visible_files, recovered.0, "step {step}");
        } else {
            assert!(visible_files.iter().all(|(name, bytes)| recovered.0.get(name) == Some(bytes)), "step {step}");
        }
        assert_eq!(scenario.describe_user_entries(), user_entries, "step {step}");
        if status.signal() != Some(9) {
            assert!(status.success() && index == 1, "step {step}: {status}");
            break;
        }
        counts[index] += 1;
    }
    counts
}

#[test]
fn kill_at_any_step_leaves_the_old_files_or_the_new_ones() {
    let counts = kill_at_each_step(true);
    assert!(counts.iter().all(|&count| count > 10), "{counts:?}");
}

#[test]
fn kill_without_links_never_mixes_runs_and_the_next_run_completes_one() {
    let counts = kill_at_each_step(false);
    assert!(counts.iter().all(|&count| count > 10), "{counts:?}");
}

#[test]
fn full_disk_at_any_step_leaves_the_old_files_and_no_temporary_file() {
    let scenario = Scenario::new();
    let fails_cleanly = |&step: &usize| {
        let output = scenario.fetch_with_fault("full", step, true);
        let (stderr, has_failed) = (String::from_utf8_lossy(&output.stderr), !output.status.success());
        assert!(!has_failed || stderr.contains("space"), "step {step}: {stderr}");
        assert_eq!(scenario.read_state(), scenario.states[usize::from(!has_failed)], "step {step}: {stderr}");
        has_failed
    };
    assert!((0..).take_while(fails_cleanly).count() > 20);
}

#[test]
fn recovery_keeps_a_file_that_the_user_wrote_after_the_kill() {
    let scenario = Scenario::new();
    let path = scenario.directory.get_path("out/spots.csv");
    let leaves_link = |&step: &usize| {
        assert!(!scenario.fetch_with_fault("kill", step, true).status.success());
        path.is_symlink()
    };
    (0..).step_by(8).find(leaves_link);
    fs::remove_file(&path).unwrap();
    fs::write(&path, "edited").unwrap();
    scenario.recover_directory();
    assert_eq!(scenario.directory.read_text("out/spots.csv"), "edited");
}
