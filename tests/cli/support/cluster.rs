//! Starts, signals and queries coordinator, worker and client processes.

use std::fs::File;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

#[cfg(unix)]
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::TestDirectory;

pub const CLUSTER_FLAG: &str = "--cluster state/cluster.toml";
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Calls `poll` until it returns `Some`. The timeout only detects a hang; no test depends on elapsed time.
#[track_caller]
pub fn wait_for_value<T>(description: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start_time = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start_time.elapsed() < WAIT_TIMEOUT, "timed out after {WAIT_TIMEOUT:?} waiting for {description}");
        sleep(Duration::from_millis(5) + start_time.elapsed() / 20);
    }
}

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for_value(description, || condition().then_some(()));
}

/// A background child process that is killed on drop.
pub struct Process<'a> {
    child: Child,
    directory: &'a TestDirectory,
    log_name: String,
}

impl<'a> Process<'a> {
    pub fn start_spotsne(directory: &'a TestDirectory, name: &str, args: &str) -> Self {
        Self::spawn_command(directory, name, &mut directory.build_command(args))
    }

    /// Starts a local job that logs at level `info` to `run.log`.
    pub fn start_local_job(directory: &'a TestDirectory, args: &str) -> Self {
        Self::spawn_command(directory, "run", directory.build_command(args).env("SPOTSNE_LOG", "info"))
    }

    /// Spawns `command` and appends its stderr to `{name}.log`, which processes with the same `name` share.
    pub fn spawn_command(directory: &'a TestDirectory, name: &str, command: &mut Command) -> Self {
        let log_name = format!("{name}.log");
        let file = File::options().create(true).append(true).open(directory.get_path(&log_name)).unwrap();
        Self { child: command.stderr(file).spawn().unwrap(), directory, log_name }
    }

    #[cfg(unix)]
    pub fn get_pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    #[cfg(unix)]
    pub fn send_signal(&self, signal: Signal) {
        kill_process(self.get_pid(), signal).unwrap();
    }

    /// The process must have been started with `build_shell_command`.
    #[cfg(target_os = "linux")]
    pub fn set_file_size_limit(&self, byte_count: Option<u64>) {
        use rustix::process::{Resource, Rlimit, prlimit};
        prlimit(Some(self.get_pid()), Resource::Fsize, Rlimit { current: byte_count, maximum: None }).unwrap();
    }

    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for_value(&format!("the process that writes {} to exit", self.log_name), || self.child.try_wait().unwrap())
    }

    #[track_caller]
    pub fn wait_for_success(&mut self) {
        assert!(self.wait().success(), "{}", self.read_log());
    }

    pub fn read_log(&self) -> String {
        self.directory.read_text(&self.log_name)
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in {}", self.log_name), || self.read_log().contains(text));
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.read_log();
            eprintln!("--- {}\n{}", self.log_name, &log[log.floor_char_boundary(log.len().saturating_sub(3000))..]);
        }
    }
}

/// Builds a spotsne command that a shell starts after `setup`. It ignores SIGXFSZ, so a write beyond RLIMIT_FSIZE
/// returns an error, which simulates a full disk.
pub fn build_shell_command(directory: &TestDirectory, setup: &str, args: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("trap '' XFSZ; {setup}\nexec \"$0\" {args}"), env!("CARGO_BIN_EXE_spotsne")]);
    command.current_dir(directory.get_path("")).stdin(Stdio::null());
    command.env_clear().env("TMPDIR", directory.get_path(".tmp"));
    command
}

/// Starts a coordinator with the state directory `state`, and waits until it is listening.
pub fn start_coordinator<'a>(directory: &'a TestDirectory, flags: &str) -> Process<'a> {
    spawn_coordinator(directory, &mut directory.build_command(&format!("coordinator --state state --log json {flags}")))
}

pub fn spawn_coordinator<'a>(directory: &'a TestDirectory, command: &mut Command) -> Process<'a> {
    let count_starts = || {
        std::fs::read_to_string(directory.get_path("coordinator.log")).unwrap_or_default().matches("listening").count()
    };
    let (previous_count, mut process) = (count_starts(), Process::spawn_command(directory, "coordinator", command));
    wait_until("the coordinator to listen", || {
        assert!(!process.has_exited(), "the coordinator exited during startup");
        count_starts() > previous_count
    });
    process
}

/// Starts a worker that acts as one on another machine, which cannot see the state directory.
pub fn start_worker<'a>(directory: &'a TestDirectory, name: &str, flags: &str) -> Process<'a> {
    start_local_worker(directory, name, &format!("--relay-store {flags}"))
}

pub fn start_local_worker<'a>(directory: &'a TestDirectory, name: &str, flags: &str) -> Process<'a> {
    Process::start_spotsne(directory, name, &format!("worker {CLUSTER_FLAG} --name {name} --threads 1 {flags}"))
}

/// Returns the array `key` of the output of `jobs list --json`.
fn query_listing(directory: &TestDirectory, key: &str) -> Vec<Value> {
    let listing: Value =
        serde_json::from_str(&directory.run_expect_success(&format!("jobs list --json {CLUSTER_FLAG}")).stdout)
            .unwrap();
    listing[key].as_array().unwrap().clone()
}

pub fn list_jobs(directory: &TestDirectory) -> Vec<Value> {
    query_listing(directory, "jobs")
}

pub fn list_workers(directory: &TestDirectory) -> Vec<Value> {
    query_listing(directory, "workers")
}

pub fn wait_for_workers(directory: &TestDirectory, count: usize) {
    wait_for_matching_workers(directory, count, |_| true);
}

/// Waits until exactly `count` registered workers satisfy `predicate`.
pub fn wait_for_matching_workers(directory: &TestDirectory, count: usize, predicate: impl Fn(&Value) -> bool) {
    wait_until(&format!("{count} matching workers"), || {
        list_workers(directory).iter().filter(|worker| predicate(worker)).count() == count
    });
}

pub fn is_busy(worker: &Value) -> bool {
    worker["tasks"] != 0 || worker["shares"] != 0
}
