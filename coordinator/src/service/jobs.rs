//! The `spotsne.v1.Jobs` service.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use spotsne_core::JobId;
use spotsne_proto::job_status::State;
use spotsne_proto::jobs_server::Jobs;
use spotsne_proto::{
    Chunk, FetchRequest, JobRef, JobStatus, ListRequest, ListResponse, LocateRequest, LocateResponse, SubmitRequest,
};
use tonic::{Request, Response, Status, Streaming};

use super::auth::get_caller;
use super::{blobs, run_blocking, submit};
use crate::Coordinator;
use crate::access::Caller;
use crate::scheduler::{Event, Job};

/// The interval at which `Watch` polls a job's status. A stopped job is reported immediately.
const WATCH_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct JobService(pub Coordinator);

pub fn inspect_job<T>(coordinator: &Coordinator, id: JobId, read: impl FnOnce(&Job) -> T) -> Result<T, Status> {
    let result = coordinator.inspect_scheduler(|scheduler| scheduler.get_job(id).map(read));
    result.ok_or_else(|| create_missing_error(id))
}

fn create_missing_error(id: JobId) -> Status {
    Status::not_found(format!("there is no job {id}"))
}

/// Returns the workers, and the jobs that `caller` may access.
pub fn list_jobs(coordinator: &Coordinator, caller: &Caller) -> ListResponse {
    coordinator.inspect_scheduler(|scheduler| {
        let mut jobs: Vec<_> = scheduler.jobs().filter(|job| caller.can_access_job(job.owner())).collect();
        jobs.sort_by_key(|job| job.submitted_unix_milliseconds());
        ListResponse { jobs: jobs.into_iter().map(Job::get_summary).collect(), workers: scheduler.list_workers() }
    })
}

impl JobService {
    /// Parses a job id that a client sent. A job that the caller may not access gives the same error as a missing one.
    fn authorise_job<T>(&self, request: &Request<T>, id: &str) -> Result<JobId, Status> {
        let (caller, id) = (get_caller(request)?, id.parse()?);
        let is_allowed = inspect_job(&self.0, id, |job| caller.can_access_job(job.owner()))?;
        if is_allowed { Ok(id) } else { Err(create_missing_error(id)) }
    }

    async fn apply_job_event(&self, id: JobId, event: fn(JobId) -> Event) -> Result<Response<JobStatus>, Status> {
        self.0.handle_event(event(id));
        self.0.flush_journals().await?;
        inspect_job(&self.0, id, Job::get_status).map(Response::new)
    }
}

#[tonic::async_trait]
impl Jobs for JobService {
    type WatchStream = BoxStream<'static, Result<JobStatus, Status>>;
    type FetchStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn submit(&self, request: Request<Streaming<SubmitRequest>>) -> Result<Response<JobStatus>, Status> {
        let caller = get_caller(&request)?;
        // A separate task, so that a client disconnect cannot cancel the submission halfway.
        let submitted = tokio::spawn(submit::receive_submission(self.0.clone(), caller, request.into_inner())).await;
        let (id, submitted_before) = submitted.map_err(|_| Status::unavailable("the coordinator is stopping"))??;
        Ok(Response::new(JobStatus { submitted_before, ..inspect_job(&self.0, id, Job::get_status)? }))
    }

    async fn watch(&self, request: Request<JobRef>) -> Result<Response<Self::WatchStream>, Status> {
        let id = self.authorise_job(&request, &request.get_ref().id)?;
        let watcher = (self.0.clone(), self.0.subscribe_to_stopped_jobs(), None::<JobStatus>);
        let statuses = stream::try_unfold(watcher, move |(coordinator, mut job_stopped, last_status)| async move {
            if last_status.as_ref().is_some_and(JobStatus::has_ended) {
                return Ok(None);
            }
            loop {
                if last_status.is_some() {
                    _ = tokio::time::timeout(WATCH_POLL_INTERVAL, job_stopped.changed()).await;
                }
                let status = inspect_job(&coordinator, id, Job::get_status)?;
                if status.has_ended() {
                    // The final state is made durable before it is reported. If the sync fails, the outputs can still
                    // be fetched.
                    _ = coordinator.flush_journals().await;
                }
                if Some(&status) != last_status.as_ref() {
                    return Ok(Some((status.clone(), (coordinator, job_stopped, Some(status)))));
                }
            }
        });
        Ok(Response::new(statuses.boxed()))
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Result<Response<Self::FetchStream>, Status> {
        let id = self.authorise_job(&request, &request.get_ref().id)?;
        let FetchRequest { name, offset, .. } = request.into_inner();
        let (is_active, output) = inspect_job(&self.0, id, |job| {
            (job.is_active(), job.outputs().iter().find(|output| output.name == name).cloned())
        })?;
        let mut output = match output {
            Some(output) => output,
            None if is_active => return Err(Status::unavailable(format!("job {id} has not ended yet"))),
            None => return Err(Status::not_found(format!("job {id} has no output {name:?}"))),
        };
        let header = output.header.slice(output.header.len().min(offset as usize)..);
        let mut bytes_to_skip = offset.saturating_sub(output.header.len() as u64);
        for range in &mut output.ranges {
            let skipped = bytes_to_skip.min(range.length);
            (*range, bytes_to_skip) = (range.slice(skipped..range.length), bytes_to_skip - skipped);
        }
        Ok(Response::new(
            blobs::split_into_frames(header).chain(blobs::stream_ranges(&self.0, id, output.ranges)).boxed(),
        ))
    }

    async fn mark_fetched(&self, request: Request<JobRef>) -> Result<Response<JobStatus>, Status> {
        let id = self.authorise_job(&request, &request.get_ref().id)?;
        if inspect_job(&self.0, id, Job::get_summary)?.state() != State::Succeeded {
            return Err(Status::failed_precondition(format!("job {id} has not succeeded, so it has no outputs")));
        }
        self.0.mark_fetched(id).await?;
        inspect_job(&self.0, id, Job::get_status).map(Response::new)
    }

    async fn cancel(&self, request: Request<JobRef>) -> Result<Response<JobStatus>, Status> {
        self.apply_job_event(self.authorise_job(&request, &request.get_ref().id)?, Event::Cancel).await
    }

    async fn resume(&self, request: Request<JobRef>) -> Result<Response<JobStatus>, Status> {
        self.apply_job_event(self.authorise_job(&request, &request.get_ref().id)?, Event::Resume).await
    }

    async fn remove(&self, request: Request<JobRef>) -> Result<Response<JobStatus>, Status> {
        let id = self.authorise_job(&request, &request.get_ref().id)?;
        let status = inspect_job(&self.0, id, Job::get_summary)?;
        if !status.has_ended() {
            return Err(Status::failed_precondition(format!("job {id} has not ended; cancel it first")));
        }
        self.0.handle_event(Event::Remove(id));
        self.0.flush_journals().await?;
        Ok(Response::new(status))
    }

    async fn list(&self, request: Request<ListRequest>) -> Result<Response<ListResponse>, Status> {
        Ok(Response::new(list_jobs(&self.0, &get_caller(&request)?)))
    }

    async fn locate(&self, request: Request<LocateRequest>) -> Result<Response<LocateResponse>, Status> {
        let (coordinator, role, inputs) = (self.0.clone(), get_caller(&request)?.role, request.into_inner().inputs);
        let locate = move || {
            Ok(inputs
                .iter()
                .map(|input| coordinator.data_roots().resolve_input(input, role).unwrap_or_default())
                .collect())
        };
        Ok(Response::new(LocateResponse { inputs: run_blocking(locate).await? }))
    }
}
