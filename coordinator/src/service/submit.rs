//! Receives a submission and its uploads. The job is created only after the last byte is stored.

use bytes::Bytes;
use spotsne_core::{BlobId, Error, InputInfo, JobId};
use spotsne_proto::submit_request::Part;
use spotsne_proto::{JobSpec, Role, Submission, SubmitRequest};
use tonic::{Status, Streaming};
use tracing::info;

use super::run_blocking;
use crate::Coordinator;
use crate::access::Caller;
use crate::log_messages::CLIENT_REATTACHED;
use crate::scheduler::Event;

const MAX_QUEUE_LENGTH: usize = 10_000;
const MAX_STORED_JOBS: usize = 100_000;
const MAX_REQUEST_ID_BYTES: usize = 256;

/// Returns the job's id, and whether an earlier call of `caller` with the same `request_id` created it.
pub async fn receive_submission(
    coordinator: Coordinator,
    caller: Caller,
    mut stream: Streaming<SubmitRequest>,
) -> Result<(JobId, bool), Status> {
    let Some(SubmitRequest { part: Some(Part::Submission(mut submission)) }) = stream.message().await? else {
        return Err(Status::invalid_argument("the first message must be the submission"));
    };
    submission.spec.iter_mut().for_each(JobSpec::normalise_options);
    if let Some(existing_job) =
        coordinator.inspect_scheduler(|scheduler| scheduler.find_job(&caller.name, &submission.request_id))
    {
        validate_same_spec(&coordinator, existing_job, &submission)?;
        info!(job = %existing_job, "{CLIENT_REATTACHED}");
        coordinator.handle_event(Event::Resume(existing_job));
        return Ok((existing_job, true));
    }
    validate_limits(&coordinator, &submission)?;
    let spec = validate_spec(coordinator.clone(), caller.role, submission.spec.take().unwrap_or_default()).await?;

    let job = JobId(getrandom::u64().map_err(Error::internal)?);
    let submit = async {
        coordinator.reserve_job(job).await?;
        store_uploads(&coordinator, job, &spec, stream).await?;
        Ok(coordinator.create_job(job, caller.name, Submission { spec: Some(spec), ..submission }).await?)
    };
    let submitted: Result<JobId, Status> = submit.await;
    if submitted.as_ref().ok() != Some(&job) {
        coordinator.abandon_job(job);
    }
    submitted.map(|id| (id, id != job))
}

/// Rejects a reused `request_id` with a different spec, which would otherwise return another job's result.
fn validate_same_spec(coordinator: &Coordinator, existing_job: JobId, submission: &Submission) -> Result<(), Status> {
    let old = super::jobs::inspect_job(coordinator, existing_job, |job| job.spec().clone())?;
    let is_same_input = |new: &InputInfo, old: &InputInfo| {
        let has_version = new.location.is_empty() || !new.version.is_empty();
        new.name == old.name && (!has_version || (new.size, &new.version) == (old.size, &old.version))
    };
    let has_same_inputs = |new: &JobSpec| {
        new.inputs.len() == old.inputs.len() && new.inputs.iter().zip(&old.inputs).all(|(a, b)| is_same_input(a, b))
    };
    if submission.spec.as_ref().is_some_and(|new| new.kind == old.kind && has_same_inputs(new)) {
        return Ok(());
    }
    Err(Status::already_exists(format!("request_id belongs to job {existing_job}, which has a different spec")))
}

fn validate_limits(coordinator: &Coordinator, submission: &Submission) -> Result<(), Status> {
    let (queue_length, job_count) =
        coordinator.inspect_scheduler(|scheduler| (scheduler.get_queue_length(), scheduler.jobs().len()));
    if submission.request_id.len() > MAX_REQUEST_ID_BYTES {
        return Err(Status::invalid_argument(format!(
            "request_id must be at most {MAX_REQUEST_ID_BYTES} bytes, got {}",
            submission.request_id.len()
        )));
    }
    if queue_length >= MAX_QUEUE_LENGTH {
        return Err(Status::resource_exhausted(format!("the queue has reached its limit of {MAX_QUEUE_LENGTH} jobs")));
    }
    if job_count >= MAX_STORED_JOBS {
        return Err(Status::resource_exhausted(format!(
            "the limit of {MAX_STORED_JOBS} stored jobs is reached; remove some"
        )));
    }
    Ok(())
}

/// Resolves input locations and validates the options before anything is uploaded.
async fn validate_spec(coordinator: Coordinator, role: Role, mut spec: JobSpec) -> Result<JobSpec, Status> {
    run_blocking(move || {
        for input in spec.inputs.iter_mut().filter(|input| !input.location.is_empty()) {
            *input = coordinator.data_roots().resolve_input(input, role)?;
        }
        // A plan validates its options against its inputs before it requests its first stage.
        (coordinator.settings().planner)(&spec)?.advance(Default::default(), &mut Default::default())?;
        Ok(spec)
    })
    .await
}

async fn store_uploads(
    coordinator: &Coordinator,
    job: JobId,
    spec: &JobSpec,
    mut stream: Streaming<SubmitRequest>,
) -> Result<(), Status> {
    let mut data = Bytes::new();
    for (index, input) in (0..).zip(&spec.inputs).filter(|(_, input)| input.location.is_empty()) {
        let store = coordinator.store().clone();
        let mut writer = run_blocking(move || store.create_blob(job, BlobId::for_input(index))).await?;
        let mut remaining_bytes = input.size;
        while remaining_bytes > 0 {
            if data.is_empty() {
                let create_truncation_error = || {
                    Status::invalid_argument(format!(
                        "the upload of {} ended {remaining_bytes} bytes short of its size, {}",
                        input.name, input.size
                    ))
                };
                data = receive_data(&mut stream).await?.ok_or_else(create_truncation_error)?;
            }
            let chunk = data.split_to(remaining_bytes.min(data.len() as u64) as usize);
            remaining_bytes -= chunk.len() as u64;
            writer = run_blocking(move || writer.append_bytes(&chunk).map(|()| writer)).await?;
        }
        run_blocking(move || writer.commit_blob()).await?;
    }
    if !data.is_empty() || receive_data(&mut stream).await?.is_some() {
        return Err(Status::invalid_argument("the upload exceeds the total size of the inputs"));
    }
    Ok(())
}

async fn receive_data(stream: &mut Streaming<SubmitRequest>) -> Result<Option<Bytes>, Status> {
    while let Some(request) = stream.message().await? {
        match request.part {
            Some(Part::Data(data)) if data.is_empty() => {}
            Some(Part::Data(data)) => return Ok(Some(data)),
            _ => return Err(Status::invalid_argument("only data may follow the submission")),
        }
    }
    Ok(None)
}
