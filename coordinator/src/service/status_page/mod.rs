//! The cluster's status page, and the JSON endpoints that it polls.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use spotsne_proto::{JobStatus, ListResponse, WorkerStatus};

use super::jobs::list_jobs;
use crate::Coordinator;
use crate::access::Caller;

/// Defence against XSS: the page can neither run inline scripts nor load resources from another origin.
const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      require-trusted-types-for 'script'; frame-ancestors 'none'";
const MAX_KLD_POINTS: usize = 600;

pub fn build_routes() -> Router<Coordinator> {
    Router::new()
        .route("/", get(async || build_response("text/html; charset=utf-8", include_str!("page.html"))))
        .route("/page.css", get(async || build_response("text/css", include_str!("page.css"))))
        .route("/page.js", get(async || build_response("text/javascript; charset=utf-8", include_str!("page.js"))))
        .route("/status", get(get_cluster_status))
        .route("/status/{job}", get(get_job_status))
}

fn build_response(content_type: &'static str, body: impl IntoResponse) -> Response {
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, SECURITY_POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, body).into_response()
}

async fn get_cluster_status(State(coordinator): State<Coordinator>, Extension(caller): Extension<Caller>) -> Response {
    build_response("application/json", convert_list_to_json(&list_jobs(&coordinator, &caller)).to_string())
}

async fn get_job_status(
    State(coordinator): State<Coordinator>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Response {
    let snapshot = coordinator.inspect_scheduler(|scheduler| {
        let job = scheduler.get_job(id.parse().ok()?).filter(|job| caller.can_access_job(job.owner()))?;
        // Downsampled from the end, so that the latest point is always included.
        let kld_trace = job.kld_trace().iter().rev().step_by(job.kld_trace().len() / MAX_KLD_POINTS + 1).rev();
        Some((job.get_status(), kld_trace.copied().collect::<Vec<_>>(), job.preview().cloned()))
    });
    let Some((status, kld_trace, preview)) = snapshot else { return StatusCode::NOT_FOUND.into_response() };
    let mut job = convert_job_to_json(&status);
    job["notices"] = status.notices.into();
    job["outputs"] = status.outputs.iter().map(|output| json!({"name": output.name, "size": output.size})).collect();
    job["curve"] = json!(kld_trace);
    job["map"] =
        preview.map(|preview| json!({"side": preview.side, "density": BASE64_STANDARD.encode(preview.density)})).into();
    build_response("application/json", job.to_string())
}

pub fn convert_list_to_json(list: &ListResponse) -> Value {
    let jobs: Value = list.jobs.iter().map(convert_job_to_json).collect();
    json!({"jobs": jobs, "workers": list.workers.iter().map(convert_worker_to_json).collect::<Value>()})
}

fn convert_job_to_json(job: &JobStatus) -> Value {
    json!({
        "id": job.id, "kind": job.kind, "title": job.title, "submitted_unix_seconds": job.submitted_unix_seconds,
        "state": job.state().as_str_name().to_lowercase(), "waiting_for": job.waiting_for, "stage": job.stage,
        "done": job.done, "total": job.total, "tiles": job.tiles, "iteration": job.iteration, "kld": job.kld,
        "resumable": job.resumable, "failure": job.failure.as_ref().map(|error| &error.message),
        "owner": job.owner, "is_fetched": job.is_fetched, "task_age_seconds": job.task_age_seconds,
    })
}

fn convert_worker_to_json(worker: &WorkerStatus) -> Value {
    json!({
        "name": worker.name, "threads": worker.threads, "memory": worker.memory,
        "reserved_memory": worker.reserved_memory, "peak_memory": worker.peak_memory, "tasks": worker.tasks,
        "shares": worker.shares, "draining": worker.draining, "is_stalled": worker.is_stalled,
        "is_slow": worker.is_slow,
    })
}
