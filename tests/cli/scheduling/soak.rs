//! The soak test: random faults at random times, while two variants of a job alternately overwrite one directory.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::cluster::{self, CLUSTER_FLAG, Process};
use crate::support::fixtures::JobFixture;
use crate::support::test_cluster::{Fault, TestCluster};
use crate::support::{FileContents, TestDirectory};

const OUTPUT_DIRECTORY: &str = "out";
const MAX_FAULT_INTERVAL_MICROSECONDS: u64 = 100_000;

struct Variant {
    args: String,
    /// The outputs of a fault-free run in one process.
    expected_files: FileContents,
    job: Option<String>,
}

struct SoakTest<'a> {
    directory: &'a TestDirectory,
    test_cluster: TestCluster<'a>,
    variants: [Variant; 2],
    random: TestRng,
    /// The faults of the current cycle, which has each kind once in a random order.
    pending_faults: Vec<Fault>,
    fault_counts: BTreeMap<String, usize>,
}

impl<'a> SoakTest<'a> {
    fn new(directory: &'a TestDirectory, fixture: JobFixture) -> Self {
        let other_flags = match fixture {
            JobFixture::Embed => "--seed 1",
            JobFixture::Decode => "--min-score 1.5 --parquet",
        };
        let variants = ["", other_flags].map(|flags| {
            let args = format!("{} {flags}", fixture.prepare_args(directory, OUTPUT_DIRECTORY));
            directory.run_expect_success(&args);
            let expected_files = directory.read_files(OUTPUT_DIRECTORY);
            Variant { args: format!("{args} {CLUSTER_FLAG}"), expected_files, job: None }
        });
        assert!(variants[0].expected_files != variants[1].expected_files);
        let test_cluster = TestCluster::new(directory, fixture, 1);
        test_cluster.release_breakpoints(usize::MAX);
        let random = TestRng::from_seed(RngAlgorithm::ChaCha, &[fixture as u8; 32]);
        Self { directory, test_cluster, variants, random, pending_faults: Vec::new(), fault_counts: BTreeMap::new() }
    }

    fn count_faults(&self) -> usize {
        self.fault_counts.values().sum()
    }

    fn record_fault(&mut self, name: &str) {
        *self.fault_counts.entry(name.to_owned()).or_default() += 1;
    }

    /// Returns the index of the variant whose outputs are in the directory. Panics if it holds anything else.
    #[track_caller]
    fn identify_outputs(&self) -> usize {
        let files = self.directory.read_files(OUTPUT_DIRECTORY);
        let index = self.variants.iter().position(|variant| variant.expected_files == files);
        index.unwrap_or_else(|| panic!("the directory matches neither fault-free run: {:?}", files.keys()))
    }

    /// Lists the names and inodes in the output directory, including hidden ones.
    fn list_entries(&self) -> Vec<(PathBuf, u64)> {
        let entries = fs::read_dir(self.directory.get_path(OUTPUT_DIRECTORY)).unwrap().flatten();
        entries.map(|entry| (entry.path(), entry.ino())).collect()
    }

    fn has_temporary_files(&self) -> bool {
        self.list_entries().iter().any(|(path, _)| path.extension().is_some_and(|extension| extension == "part"))
    }

    /// Waits until a task or an iteration completes, or the client succeeds.
    fn wait_for_progress(&mut self) {
        let query_progress = |test_cluster: &TestCluster| {
            Vec::from_iter(test_cluster.query_status().jobs.into_iter().map(|job| (job.stage, job.done, job.iteration)))
        };
        let initial_progress = query_progress(&self.test_cluster);
        cluster::wait_until("the job to progress", || {
            self.test_cluster.has_succeeded() || query_progress(&self.test_cluster) != initial_progress
        });
    }

    /// Runs variant `index` from its first stage, and injects faults until it ends or there have been `max_count`.
    fn run_job(&mut self, index: usize, max_count: usize) {
        if let Some(job) = self.variants[index].job.take() {
            // After a full disk and a restart, a job whose last record was lost is running again.
            for command in ["cancel", "remove"] {
                self.directory.run_expect_success(&format!("jobs {command} {job} {CLUSTER_FLAG}"));
            }
        }
        self.test_cluster.start_client_with_args(self.variants[index].args.clone());
        while self.count_faults() < max_count {
            // On a busy machine, all faults would otherwise occur in the job's first stages.
            self.test_cluster.wait_for_workers();
            self.wait_for_progress();
            sleep(Duration::from_micros(self.random.next_u64() % MAX_FAULT_INTERVAL_MICROSECONDS));
            if self.test_cluster.has_succeeded() {
                break;
            }
            if self.pending_faults.is_empty() {
                self.pending_faults = Fault::ALL.to_vec();
            }
            let fault = self.pending_faults.swap_remove(self.random.next_u32() as usize % self.pending_faults.len());
            if fault == Fault::KillClient {
                self.test_cluster.kill_client();
                self.identify_outputs();
            }
            self.test_cluster.inject_fault(fault);
            self.record_fault(&format!("{fault:?}"));
        }
        while !self.test_cluster.has_succeeded() {
            self.wait_for_progress();
        }
        assert_eq!(self.identify_outputs(), index);
        assert!(!self.has_temporary_files(), "{:?}", self.list_entries());

        let mut jobs = self.test_cluster.query_status().jobs;
        jobs.retain(|job| Some(&job.id) != self.variants[1 - index].job.as_ref());
        assert_eq!(jobs.len(), 1, "a resubmission created a duplicate job");
        self.variants[index].job = jobs.pop().map(|job| job.id);
    }

    /// Fetches the stored outputs of the variant that is not in the directory, and kills the client after a random
    /// number of changes to the directory. Counts a fault only if that interrupted a write.
    fn kill_writing_client(&mut self) {
        let mut entries = self.list_entries();
        let mut client =
            Process::start_spotsne(self.directory, "client", &self.variants[1 - self.identify_outputs()].args);
        let mut remaining_change_count = 1 + self.random.next_u32() % 12;
        while remaining_change_count > 0 && !client.has_exited() {
            let previous_entries = std::mem::replace(&mut entries, self.list_entries());
            remaining_change_count -= u32::from(entries != previous_entries);
            sleep(Duration::from_micros(200));
        }
        client.kill();
        self.identify_outputs();
        match client.wait().code() {
            None if self.has_temporary_files() => self.record_fault("KillWritingClient"),
            code => assert!(matches!(code, None | Some(0)), "{}", client.read_log()),
        }
    }

    fn fill_output_disk(&mut self) {
        let index = self.identify_outputs();
        let mut command = cluster::build_shell_command(self.directory, "ulimit -f 8", &self.variants[1 - index].args);
        let message = crate::support::run_expect_failure(&mut command);
        assert!(message.contains("too large"), "{message}");
        assert_eq!(self.identify_outputs(), index);
        self.record_fault("FillOutputDisk");
    }
}

/// `SPOTSNE_SOAK_FAULTS` sets the total fault count of both fixtures. Every kind of fault occurs at least once.
fn run_soak_test(fixture: JobFixture) {
    let total_count: usize = std::env::var("SPOTSNE_SOAK_FAULTS").map_or(0, |count| count.parse().unwrap());
    let min_count = total_count.div_ceil(2).max(Fault::ALL.len());
    let directory = fixture.create_directory();
    let mut soak_test = SoakTest::new(&directory, fixture);
    let mut job_count = 0;
    while soak_test.count_faults() < min_count || soak_test.fault_counts.len() < Fault::ALL.len() + 2 {
        let max_count = min_count.max(soak_test.count_faults() + soak_test.pending_faults.len());
        soak_test.run_job(job_count % 2, max_count);
        job_count += 1;
        if job_count >= 2 {
            (0..3).for_each(|_| soak_test.kill_writing_client());
        }
        if job_count % 2 == 0 {
            soak_test.fill_output_disk();
        }
    }
    println!("{fixture:?}: {} faults in {job_count} jobs: {:?}", soak_test.count_faults(), soak_test.fault_counts);
}

#[test]
fn embed_outputs_are_bit_identical_under_random_faults() {
    run_soak_test(JobFixture::Embed);
}

#[test]
fn decode_outputs_are_bit_identical_under_random_faults() {
    run_soak_test(JobFixture::Decode);
}
