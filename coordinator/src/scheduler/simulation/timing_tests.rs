//! Bounds, in simulated time, on the delay that stalled workers, slow workers and other jobs cause.

use std::sync::Arc;
use std::time::Duration;

use spotsne_proto::job_status::State;

use super::timed_cluster::{Behaviour, TimedCluster, WORKER_MEMORY};
use super::timed_job::TimedStage;
use crate::scheduler::{DEFAULT_WORKER_TIMEOUT, Event, FixedPool, MAX_SCHEDULED_JOBS, WorkerId};

const HOUR: Duration = Duration::from_secs(3600);

fn create_single_task_job(duration: Duration, memory: u64) -> Vec<TimedStage> {
    vec![TimedStage::Tasks { durations: vec![duration], memory }]
}

/// Asserts that `stages` take at most 1.5 times as long as on three healthy workers, plus the worker timeout.
#[track_caller]
fn assert_straggler_bound(stages: Vec<TimedStage>) {
    let baseline = TimedCluster::new(3, vec![stages.clone()], None).run_job(0);
    for behaviour in [Behaviour::SlowedTenfold, Behaviour::Stalled] {
        for (index, onset_time) in
            [0, 1, 3].into_iter().flat_map(|index| [(index, Duration::ZERO), (index, baseline / 2)])
        {
            let mut cluster = TimedCluster::new(4, vec![stages.clone()], None);
            (cluster.workers[index].behaviour, cluster.workers[index].onset_time) = (behaviour, onset_time);
            let duration = cluster.run_job(0);
            assert!(
                duration <= baseline * 3 / 2 + DEFAULT_WORKER_TIMEOUT,
                "{duration:?} with worker {index} {behaviour:?} from {onset_time:?}; {baseline:?} without it: {:?}",
                stages[0]
            );
        }
    }
}

#[test]
fn straggler_delay_is_bounded_for_task_stages() {
    for task_count in [1, 2, 3, 4, 6, 13] {
        for milliseconds in [20, 100, 450, 2000] {
            for stage_count in [1, 4, 60] {
                assert_straggler_bound(vec![TimedStage::create_tasks(task_count, milliseconds); stage_count]);
            }
        }
    }
    assert_straggler_bound(vec![TimedStage::create_tasks(8, 60_000); 2]);
}

#[test]
fn straggler_delay_is_bounded_for_bsp_stages() {
    for max_useful_shards in [1, 2, 4] {
        for (superstep_count, milliseconds) in [(1000, 6), (400, 120), (400, 1200), (200, 6000)] {
            assert_straggler_bound(vec![TimedStage::create_bsp(superstep_count, milliseconds, max_useful_shards)]);
        }
    }
}

#[test]
fn straggler_delay_is_bounded_for_mixed_stages() {
    for (task_count, milliseconds) in [(1, 300), (3, 100), (16, 300)] {
        let tasks = [TimedStage::create_tasks(task_count, milliseconds), TimedStage::create_tasks(1, milliseconds)];
        let mut stages: Vec<_> = tasks.into_iter().cycle().take(14).collect();
        stages.insert(10, TimedStage::create_bsp(400, 60, task_count));
        assert_straggler_bound(stages);
    }
}

#[test]
fn stalled_worker_is_reported_and_gets_no_more_work() {
    let stages = vec![TimedStage::create_tasks(2, 100), TimedStage::create_bsp(10, 100, 2)];
    let mut cluster = TimedCluster::new(2, vec![stages], None);
    cluster.workers[0].behaviour = Behaviour::Stalled;
    let job = cluster.submit_job(0);
    cluster.run_for_duration(Duration::from_secs(4));
    assert_eq!(cluster.scheduler.get_job(job).unwrap().get_summary().task_age_seconds, 4);
    cluster.wait_for_job(job);
    cluster.run_for_duration(HOUR);
    assert!(cluster.run_job(0) < Duration::from_secs(2));
    assert_eq!(cluster.workers[0].lease_count, 1);
    assert_eq!(Vec::from_iter(cluster.scheduler.list_workers().iter().map(|worker| worker.is_stalled)), [true, false]);

    cluster.handle_event(Event::WorkerDraining(WorkerId(0)));
    assert_eq!(cluster.scheduler.list_workers().len(), 1, "a drain waited for a cancelled task");
}

#[test]
fn slow_worker_is_avoided_and_later_readmitted() {
    let mut cluster = TimedCluster::new(2, vec![vec![TimedStage::create_tasks(2, 1000)]], None);
    cluster.workers[0].behaviour = Behaviour::SlowedTenfold;
    cluster.run_job(0);
    cluster.run_for_duration(Duration::from_secs(1));
    assert!(cluster.scheduler.list_workers()[0].is_slow);
    cluster.workers[0].behaviour = Behaviour::Normal;
    assert_eq!(cluster.run_job(0), Duration::from_secs(2));
    cluster.run_for_duration(DEFAULT_WORKER_TIMEOUT * 4);
    assert_eq!(cluster.run_job(0), Duration::from_secs(1));
}

#[test]
fn job_completes_if_all_but_one_worker_stall() {
    for stage in [TimedStage::create_tasks(1, 100), TimedStage::create_tasks(9, 100), TimedStage::create_bsp(9, 100, 2)]
    {
        let mut cluster = TimedCluster::new(4, vec![vec![stage]], None);
        cluster.workers[..3].iter_mut().for_each(|worker| worker.behaviour = Behaviour::Stalled);
        assert!(cluster.run_job(0) < DEFAULT_WORKER_TIMEOUT * 8);
    }
}

#[test]
fn healthy_long_task_gets_few_attempts_and_delays_no_other_job() {
    let jobs = vec![create_single_task_job(HOUR, 1), vec![TimedStage::create_tasks(8, 100)]];
    let mut cluster = TimedCluster::new(8, jobs, None);
    let long_job = cluster.submit_job(0);
    cluster.run_for_duration(HOUR / 2);
    assert_eq!(cluster.list_lease_counts(), [1, 1, 1, 1, 1, 1, 0, 0]);
    assert!(cluster.run_job(1) <= Duration::from_millis(400));
    cluster.wait_for_job(long_job);
    assert_eq!(cluster.now, HOUR);
    cluster.run_for_duration(Duration::from_secs(1));
    assert!(cluster.scheduler.list_workers().iter().all(|it| !it.is_slow && !it.is_stalled && it.tasks == 0));
}

#[test]
fn failing_speculative_attempts_do_not_fail_a_healthy_task() {
    let mut cluster = TimedCluster::new(2, vec![create_single_task_job(Duration::from_secs(60), 1)], None);
    cluster.workers[1].behaviour = Behaviour::Failing;
    assert_eq!(cluster.run_job(0), Duration::from_secs(60));
    assert!(cluster.scheduler.counters().failures > 4);
}

#[test]
fn healthy_long_superstep_completes() {
    let mut cluster = TimedCluster::new(2, vec![vec![TimedStage::create_bsp(20, 60_000, 1)]], None);
    assert!(cluster.run_job(0) < HOUR);
}

#[test]
fn uneven_tasks_and_local_runs_cause_no_quarantine_or_extra_work() {
    let durations = [20_000, 10, 10, 10, 3000, 10, 500, 10].map(Duration::from_millis).to_vec();
    let mut stages = vec![TimedStage::Tasks { durations, memory: 1 }; 10];
    stages.push(TimedStage::create_bsp(1000, 120, 1));
    let mut cluster = TimedCluster::new(4, vec![stages.clone()], None);
    let job = cluster.submit_job(0);
    while cluster.scheduler.get_job(job).unwrap().is_active() {
        cluster.run_for_duration(Duration::from_millis(1));
        assert!(cluster.scheduler.list_workers().iter().all(|worker| !worker.is_slow));
    }

    let pool = FixedPool { worker_count: 4, memory: WORKER_MEMORY, limit: 0, compute_limit: Arc::new(|bytes| bytes) };
    let mut cluster = TimedCluster::new(4, vec![stages], Some(pool));
    cluster.run_job(0);
    assert_eq!(cluster.list_lease_counts().iter().sum::<usize>(), 10 * 8 + 1 + 1000);
}

#[test]
fn overdue_task_gets_a_slot_in_a_saturated_cluster() {
    let jobs = vec![vec![TimedStage::create_tasks(1, 100)], vec![TimedStage::create_tasks(1000, 1000)]];
    let mut cluster = TimedCluster::new(2, jobs, None);
    cluster.workers[0].behaviour = Behaviour::Stalled;
    let short_job = cluster.submit_job(0);
    cluster.submit_job(1);
    assert!(cluster.wait_for_job(short_job) < DEFAULT_WORKER_TIMEOUT);
}

#[test]
fn job_that_waits_for_the_memory_of_a_long_task_blocks_no_other_job() {
    let jobs = [(HOUR, 60), (HOUR, 60), (Duration::from_secs(1), 10)];
    let mut cluster = TimedCluster::new(1, jobs.map(|job| create_single_task_job(job.0, job.1)).to_vec(), None);
    cluster.submit_job(0);
    let waiting_job = cluster.submit_job(1);
    assert!(cluster.run_job(2) <= DEFAULT_WORKER_TIMEOUT + Duration::from_secs(1));
    cluster.wait_for_job(waiting_job);
}

#[test]
fn jobs_that_exceed_the_pool_block_no_other_job_and_keep_their_order() {
    let duration = Duration::from_secs(1);
    let jobs = vec![create_single_task_job(duration, WORKER_MEMORY + 1), create_single_task_job(duration, 1)];
    let mut cluster = TimedCluster::new(1, jobs, None);
    let large_jobs: Vec<_> = (0..MAX_SCHEDULED_JOBS + 2).map(|_| cluster.submit_job(0)).collect();
    assert_eq!(cluster.run_job(1), duration);
    assert!(
        cluster.scheduler.jobs().filter(|job| job.get_summary().state() == State::Waiting).count() == large_jobs.len()
    );

    cluster.add_worker(WORKER_MEMORY + 1);
    for job in large_jobs {
        assert_eq!(cluster.wait_for_job(job), duration);
    }
}
