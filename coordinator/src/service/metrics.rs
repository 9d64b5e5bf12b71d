//! The `/metrics` endpoint, in the Prometheus text format.

use std::fmt::Write;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use spotsne_proto::WorkerStatus;
use spotsne_proto::job_status::State as JobState;

use crate::Coordinator;
use crate::scheduler::Job;

pub async fn render_metrics(State(coordinator): State<Coordinator>) -> impl IntoResponse {
    let (jobs, workers, counters) = coordinator.inspect_scheduler(|scheduler| {
        (scheduler.jobs().map(Job::get_summary).collect::<Vec<_>>(), scheduler.list_workers(), scheduler.counters())
    });
    let mut text = "# HELP spotsne_jobs Stored jobs, by state.\n# TYPE spotsne_jobs gauge\n".to_owned();
    for state in [JobState::Waiting, JobState::Running, JobState::Succeeded, JobState::Failed, JobState::Cancelled] {
        let count = jobs.iter().filter(|job| job.state() == state).count();
        _ = writeln!(text, "spotsne_jobs{{state=\"{}\"}} {count}", state.as_str_name().to_lowercase());
    }
    let sum = |field: fn(&WorkerStatus) -> u64| workers.iter().map(field).sum::<u64>();
    let metrics = [
        ("workers", "Workers that are connected.", workers.len() as u64),
        ("worker_threads", "Threads of all workers.", sum(|worker| worker.threads.into())),
        ("worker_memory_bytes", "Memory that workers offer to jobs.", sum(|worker| worker.memory)),
        ("reserved_memory_bytes", "Memory reserved by tasks and shards.", sum(|worker| worker.reserved_memory)),
        ("running_tasks", "Tasks leased to workers.", sum(|worker| worker.tasks.into())),
        (
            "peak_memory_bytes",
            "Peak resident memory of the coordinator.",
            spotsne_runtime::resources::get_peak_memory(),
        ),
        ("tasks_total", "Tasks completed.", counters.tasks),
        ("rounds_total", "BSP supersteps completed.", counters.supersteps),
        ("checkpoints_total", "Checkpoints completed.", counters.checkpoints),
        ("failures_total", "Tasks and supersteps that a worker reported as failed.", counters.failures),
        ("workers_lost_total", "Workers that disconnected with a lease or a shard.", counters.workers_lost),
        ("relayed_bytes_total", "Bytes of blobs and inputs relayed for workers.", counters.relayed_bytes),
    ];
    for (name, help, value) in metrics {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(text, "# HELP spotsne_{name} {help}\n# TYPE spotsne_{name} {kind}\nspotsne_{name} {value}");
    }
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], text)
}
