//! Simulates the scheduler under seeded schedules of loss, delay, stalls, duplication, corruption and restart.

mod cluster;
mod disk;
mod mock_job;
mod timed_cluster;
mod timed_job;
mod timing_tests;
mod worker;

use std::time::Duration;

use cluster::{Action, SimulatedCluster};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spotsne_proto::job_status::State;

use super::MAX_SCHEDULED_JOBS;

#[test]
fn rebalancing_moves_blocks_away_from_slow_worker() {
    let mut cluster = SimulatedCluster::new();
    cluster.add_worker(1, 1000, 1);
    cluster.add_worker(1, 1000, 3);
    cluster.submit_job(12);
    let mut block_counts = Vec::new();
    while cluster.run_next_event(0) {
        if cluster.scheduler.counters().supersteps == 2 {
            cluster.now = Duration::from_secs(60);
        }
        let shards = cluster.scheduler.list_workers().into_iter().filter(|worker| worker.shares == 1);
        block_counts.push(Vec::from_iter(shards.map(|worker| worker.reserved_memory / mock_job::BLOCK_MEMORY)));
    }
    block_counts.dedup();
    assert_eq!(block_counts, [vec![], vec![6, 6], vec![9, 3], vec![]]);
    cluster.assert_results();
}

#[test]
fn scheduler_queues_jobs_beyond_max_scheduled_jobs() {
    let mut cluster = SimulatedCluster::new();
    (0..MAX_SCHEDULED_JOBS + 20).for_each(|_| cluster.submit_job(2));
    cluster.add_worker(4, 1000, 1);
    assert_eq!(cluster.scheduler.jobs().filter(|job| job.get_summary().state() == State::Waiting).count(), 20);
    while cluster.run_next_event(0) {}
    cluster.assert_results();
}

fn generate_actions() -> impl Strategy<Value = Vec<(Action, usize)>> {
    use Action::*;
    let weights = [
        (RunNextEvent, 400),
        (Tick, 20),
        (DuplicateStatus, 16),
        (AddWorker, 8),
        (Submit, 6),
        (LoseWorker, 5),
        (FailTask, 5),
        (SuspendAndResume, 5),
        (Drain, 3),
        (ToggleStall, 4),
        (Crash, 2),
        (CorruptBlob, 2),
        (Cancel, 1),
        (Stop, 1),
    ];
    let weighted_actions: Vec<_> =
        weights.into_iter().flat_map(|(action, weight)| std::iter::repeat_n(action, weight)).collect();
    prop::collection::vec((prop::sample::select(weighted_actions), 0..720_usize), 0..600)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_fault_schedule_counts_each_task_exactly_once(actions in generate_actions()) {
        let mut cluster = SimulatedCluster::new();
        cluster.submit_job(4);
        cluster.add_worker(1, 70, 1);
        for (action, choice) in actions {
            cluster.apply_action(action, choice);
        }
        cluster.run_to_completion();
        cluster.assert_results();
    }
}
