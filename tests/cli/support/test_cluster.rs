//! A multi-process cluster for fault injection, which pauses its job at breakpoints.
#![cfg(target_os = "linux")]

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use spotsne_proto::connection::ClusterFile;
use spotsne_proto::jobs_client::JobsClient;
use spotsne_proto::{ListRequest, ListResponse};

use super::TestDirectory;
use super::cluster::{self, Process, wait_until};
use super::fixtures::JobFixture;
use super::tcp_proxy::TcpProxy;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillWorker,
    KillAllWorkers,
    KillCoordinator,
    KillClient,
    DrainWorker,
    StopCoordinator,
    SuspendWorker,
    PartitionWorker,
    StallWorker,
    FillCoordinatorDisk,
}

impl Fault {
    pub const ALL: [Self; 10] = [
        Self::KillWorker,
        Self::KillAllWorkers,
        Self::KillCoordinator,
        Self::KillClient,
        Self::DrainWorker,
        Self::StopCoordinator,
        Self::SuspendWorker,
        Self::PartitionWorker,
        Self::StallWorker,
        Self::FillCoordinatorDisk,
    ];
}

/// Pauses the job at the start of each stage, and after its first checkpoint.
///
/// The coordinator logs each breakpoint before it dispatches the next tasks. From then on the proxies delay the
/// workers' responses, so the test observes every breakpoint regardless of the machine's speed.
struct Breakpoints {
    log: BufReader<File>,
    line: String,
    reached: HashSet<Option<u64>>,
    released_count: usize,
}

impl Breakpoints {
    fn is_paused(&mut self) -> bool {
        while self.log.read_line(&mut self.line).unwrap() > 0 && self.line.ends_with('\n') {
            let event: Value = serde_json::from_str(&std::mem::take(&mut self.line)).unwrap();
            if event["message"] == "stage began" || event["message"] == "checkpoint" {
                self.reached.insert(event["number"].as_u64());
            }
        }
        self.reached.len() > self.released_count
    }
}

/// A coordinator, two workers that connect to it through proxies, and a client.
pub struct TestCluster<'a> {
    directory: &'a TestDirectory,
    fixture: JobFixture,
    worker_timeout: u32,
    pub coordinator: Process<'a>,
    workers: Vec<Process<'a>>,
    proxies: Vec<TcpProxy>,
    breakpoints: Arc<Mutex<Breakpoints>>,
    client: Option<Process<'a>>,
    client_args: String,
    /// Whether the client may fail because the coordinator's disk was full.
    was_disk_full: bool,
}

impl<'a> TestCluster<'a> {
    pub fn new(directory: &'a TestDirectory, fixture: JobFixture, worker_timeout: u32) -> Self {
        let coordinator = Self::start_coordinator(directory, worker_timeout);
        let log = BufReader::new(File::open(directory.get_path("coordinator.log")).unwrap());
        let breakpoints =
            Arc::new(Mutex::new(Breakpoints { log, line: String::new(), reached: HashSet::new(), released_count: 0 }));
        let start_proxy = |breakpoints: Arc<Mutex<Breakpoints>>| {
            TcpProxy::start_listening(directory.get_path("state/cluster.toml"), move || {
                breakpoints.lock().unwrap().is_paused()
            })
        };
        let proxies = vec![start_proxy(breakpoints.clone()), start_proxy(breakpoints.clone())];
        let mut test_cluster = Self {
            directory,
            fixture,
            worker_timeout,
            coordinator,
            workers: Vec::new(),
            proxies,
            breakpoints,
            client: None,
            client_args: String::new(),
            was_disk_full: false,
        };
        test_cluster.workers = vec![test_cluster.start_worker(0), test_cluster.start_worker(1)];
        test_cluster.wait_for_workers();
        test_cluster
    }

    fn start_coordinator(directory: &'a TestDirectory, worker_timeout: u32) -> Process<'a> {
        let args =
            format!("coordinator --state state --log json --checkpoint-every 0 --worker-timeout {worker_timeout}");
        cluster::spawn_coordinator(directory, &mut cluster::build_shell_command(directory, "", &args))
    }

    fn start_worker(&self, index: usize) -> Process<'a> {
        cluster::start_worker(
            self.directory,
            &format!("worker{index}"),
            &format!("--address {}", self.proxies[index].address),
        )
    }

    pub fn start_client(&mut self) {
        self.start_client_with_args(self.fixture.prepare_cluster_args(self.directory, "out"));
    }

    pub fn start_client_with_args(&mut self, args: String) {
        (self.client_args, self.was_disk_full) = (args, false);
        self.restart_client();
    }

    pub fn kill_client(&mut self) {
        self.client = None;
    }

    fn restart_client(&mut self) {
        self.kill_client();
        self.client = Some(Process::start_spotsne(self.directory, "client", &self.client_args));
    }

    /// Restarts a client whose job failed on a full disk, which resumes the job. Panics after any other failure.
    pub fn has_succeeded(&mut self) -> bool {
        if !self.has_finished() {
            return false;
        }
        let client = self.client.as_mut().unwrap();
        if client.wait().success() {
            return true;
        }
        let log = client.read_log();
        assert!(self.was_disk_full && log.rsplit("error: ").next().unwrap().contains("too large"), "{log}");
        self.restart_client();
        false
    }

    /// Calls `List` from this process, which costs much less than `jobs list`.
    pub fn query_status(&self) -> ListResponse {
        let cluster_file = ClusterFile::from_path(&self.directory.get_path("state/cluster.toml")).unwrap();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let mut client = JobsClient::new(cluster_file.connect().await.unwrap());
            client.list(ListRequest::default()).await.unwrap().into_inner()
        })
    }

    pub fn wait_for_workers(&mut self) {
        wait_until("2 workers", || {
            for worker in &mut self.workers {
                assert!(!worker.has_exited(), "a worker exited without a fault, with {}", worker.wait());
            }
            self.query_status().workers.len() == 2
        });
    }

    fn has_finished(&mut self) -> bool {
        self.client.as_mut().unwrap().has_exited()
    }

    pub fn assert_result(&mut self) {
        self.client.as_mut().unwrap().wait_for_success();
        self.fixture.assert_outputs(self.directory, "out");
        assert_eq!(self.query_status().jobs.len(), 1, "a resubmission created a duplicate job");
    }

    /// Returns the number of the next breakpoint, or `None` if the job ends first.
    pub fn wait_for_breakpoint(&mut self) -> Option<usize> {
        cluster::wait_for_value("a breakpoint", || {
            let mut breakpoints = self.breakpoints.lock().unwrap();
            let number = breakpoints.is_paused().then_some(breakpoints.reached.len());
            drop(breakpoints);
            (number.is_some() || self.has_finished()).then_some(number)
        })
    }

    /// Releases the breakpoints up to and including `number`.
    pub fn release_breakpoints(&self, number: usize) {
        let mut breakpoints = self.breakpoints.lock().unwrap();
        breakpoints.released_count = breakpoints.released_count.max(number);
    }

    fn release_reached_breakpoints(&self) {
        let reached_count = self.breakpoints.lock().unwrap().reached.len();
        self.release_breakpoints(reached_count);
    }

    /// Returns the index of a worker that has a task or a shard, or 0 if both are idle.
    fn select_target_worker(&self) -> usize {
        let busy = self.query_status().workers.into_iter().find(|worker| worker.tasks + worker.shares > 0);
        busy.map_or(0, |worker| usize::from(worker.name == "worker1"))
    }

    pub fn inject_fault(&mut self, fault: Fault) {
        let target = self.select_target_worker();
        match fault {
            Fault::KillWorker | Fault::KillAllWorkers => {
                for index in (0..2).filter(|&index| index == target || fault == Fault::KillAllWorkers) {
                    self.workers[index].kill();
                    self.workers[index] = self.start_worker(index);
                }
            }
            Fault::KillCoordinator => {
                self.coordinator.kill();
                self.coordinator = Self::start_coordinator(self.directory, self.worker_timeout);
            }
            Fault::KillClient => self.restart_client(),
            Fault::DrainWorker => {
                self.workers[target].send_signal(Signal::TERM);
                self.release_reached_breakpoints();
                self.wait_for_shutdown(|test_cluster| &mut test_cluster.workers[target]);
                self.workers[target] = self.start_worker(target);
            }
            Fault::StopCoordinator => {
                self.coordinator.send_signal(Signal::TERM);
                self.wait_for_shutdown(|test_cluster| &mut test_cluster.coordinator);
                self.coordinator = Self::start_coordinator(self.directory, self.worker_timeout);
            }
            Fault::SuspendWorker => {
                self.workers[target].send_signal(Signal::STOP);
                self.wait_for_worker_timeout(target);
                self.workers[target].send_signal(Signal::CONT);
            }
            Fault::PartitionWorker => {
                self.proxies[target].set_partitioned(true);
                self.wait_for_worker_timeout(target);
                self.proxies[target].set_partitioned(false);
            }
            Fault::StallWorker => {
                self.proxies[target].set_blobs_stalled(true);
                self.release_reached_breakpoints();
                wait_until("the stall to be detected", || {
                    let is_detected = self.query_status().workers.iter().any(|worker| worker.is_stalled);
                    is_detected || self.has_succeeded()
                });
                self.proxies[target].set_blobs_stalled(false);
            }
            Fault::FillCoordinatorDisk => {
                // The limit must be below the length of the log, or it could cut one of its lines.
                self.coordinator.set_file_size_limit(Some(100));
                self.was_disk_full = true;
                let deadline = Instant::now() + Duration::from_millis(500);
                wait_until("a write to fail", || self.has_finished() || Instant::now() >= deadline);
                self.coordinator.set_file_size_limit(None);
            }
        }
    }

    /// Waits for a graceful shutdown, which may need a checkpoint, so breakpoints are released meanwhile.
    fn wait_for_shutdown(&mut self, select_process: impl for<'b> Fn(&'b mut Self) -> &'b mut Process<'a>) {
        wait_until("a graceful shutdown", || {
            self.release_reached_breakpoints();
            select_process(self).has_exited()
        });
        // A worker that is signalled during startup has no signal handler yet, and so no exit code. It has no tasks.
        let status = select_process(self).wait();
        assert!(matches!(status.code(), Some(0) | None), "graceful shutdown ended with {status}");
    }

    fn wait_for_worker_timeout(&self, target: usize) {
        self.release_reached_breakpoints();
        let is_registered =
            || self.query_status().workers.iter().any(|worker| worker.name == format!("worker{target}"));
        wait_until("the worker's heartbeat timeout", || !is_registered());
    }
}
