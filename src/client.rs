//! The calls to a coordinator, retried with backoff whenever the connection fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use prost::Message;
use spotsne_core::{Error, ErrorKind};
use spotsne_proto::connection::{Cluster, Connection, create_reconnect_backoff};
use spotsne_proto::job_status::State;
use spotsne_proto::jobs_client::JobsClient;
use spotsne_proto::submit_request::Part;
use spotsne_proto::{
    CHUNK_BYTES, FetchRequest, JobOptions, JobRef, JobSpec, JobStatus, ListRequest, ListResponse, LocateRequest,
    MAX_REQUEST_BYTES, Submission, SubmitRequest, job_spec,
};
use spotsne_runtime::{InputSource, Job};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::input::{describe_input, hash_unversioned_inputs};
use crate::retry::{ERROR_RESPONSE_DELAYS, FailureClass, classify_failure};

const MARK_FETCHED_TIMEOUT: Duration = Duration::from_secs(10);
/// A stream that has lasted this long was working, even if a proxy then resets it for being idle.
const MIN_HEALTHY_STREAM_DURATION: Duration = Duration::from_secs(5);

type Stub = JobsClient<Connection>;

/// Makes individual calls to a cluster's `spotsne.v1.Jobs` service. [`crate::run`] combines them for one job.
pub struct Client {
    stub: Option<Stub>,
    /// `None` if the coordinator is in this process.
    cluster: Option<Cluster>,
    /// How long to retry a coordinator that is unreachable.
    connect_timeout: Duration,
    status: watch::Sender<JobStatus>,
    /// Set by a streaming call that has advanced, so that its earlier errors no longer count.
    has_progressed: Arc<AtomicBool>,
}

impl Client {
    /// Connects on the first call. Until it submits or watches a job, it retries only for `connect_timeout`.
    pub fn new(cluster: Cluster, connect_timeout: Duration) -> Self {
        Self {
            stub: None,
            cluster: Some(cluster),
            connect_timeout,
            status: watch::Sender::default(),
            has_progressed: Arc::default(),
        }
    }

    pub(crate) fn in_process(connection: Connection) -> Self {
        Self {
            stub: Some(create_stub(connection)),
            cluster: None,
            connect_timeout: Duration::ZERO,
            status: watch::Sender::default(),
            has_progressed: Arc::default(),
        }
    }

    /// The latest status of the job that was last submitted or watched.
    pub fn subscribe_status(&self) -> watch::Receiver<JobStatus> {
        self.status.subscribe()
    }

    pub(crate) fn set_connect_timeout(&mut self, connect_timeout: Duration) {
        self.connect_timeout = connect_timeout;
    }

    /// Uploads the inputs that the cluster cannot read in place.
    ///
    /// The same options, unchanged inputs and `key` return the existing job, unless it was cancelled or cannot be resumed.
    pub async fn submit(&mut self, job: &Job, key: &str, dry_run: bool) -> Result<JobStatus, Error> {
        if !job.is_reproducible && self.cluster.is_some() {
            return Err(Error::bad_input("a job with a callback or custom rules cannot run on a cluster"));
        }
        let (submission, uploads) = self.create_submission(job, key, dry_run).await?;
        self.connect_timeout = Duration::MAX;
        let mut status =
            self.call_with_retries(async |stub| send_submission(stub, &submission, &uploads).await).await?;
        if status.submitted_before && status.has_ended() && status.state() != State::Succeeded && !status.resumable {
            self.remove(&status.id).await?;
            status = self.call_with_retries(async |stub| send_submission(stub, &submission, &uploads).await).await?;
        }
        self.status.send_replace(status.clone());
        Ok(status)
    }

    async fn create_submission(
        &mut self,
        job: &Job,
        key: &str,
        dry_run: bool,
    ) -> Result<(Submission, Vec<InputSource>), Error> {
        let inputs = job.inputs.clone();
        let describe = move || {
            Ok((inputs.iter().map(describe_input).collect::<Result<_, _>>()?, hash_unversioned_inputs(&inputs)?))
        };
        let (described, mut identity) = run_blocking(describe).await?;
        let request = LocateRequest { inputs: described };
        let located =
            self.call_with_retries(async |mut stub| stub.locate(request.clone()).await).await?.into_inner().inputs;

        let options = JobOptions { kind: job.kind_name.to_owned(), json: job.options_json.clone() };
        let mut spec = JobSpec { inputs: Vec::new(), kind: Some(job_spec::Kind::Options(options)) };
        let mut uploads = Vec::new();
        for ((input, local_info), remote_info) in job.inputs.iter().zip(request.inputs).zip(located) {
            let is_upload = remote_info.location.is_empty() && !input.path().is_some_and(spotsne_store::is_url);
            let mut described = if remote_info.location.is_empty() { local_info } else { remote_info };
            if is_upload {
                described.location.clear();
                uploads.push(input.clone());
            }
            spec.inputs.push(described);
        }
        let mut submission = Submission { request_id: key.to_owned(), spec: Some(spec), dry_run };
        identity.update(spotsne_proto::describe_protocol().as_bytes());
        identity.update(&submission.encode_to_vec());
        submission.request_id = format!("{:032x}", identity.digest128());
        Ok((submission, uploads))
    }

    /// Waits for a job to end, and returns its final status, which may be a failure.
    pub async fn watch(&mut self, id: &str) -> Result<JobStatus, Error> {
        let (latest, has_progressed) = (self.status.clone(), self.has_progressed.clone());
        let first = self.get_status(id).await?;
        latest.send_replace(first);
        self.connect_timeout = Duration::MAX;
        self.call_with_retries(async |mut stub| {
            let mut statuses = stub.watch(create_job_ref(id)).await?.into_inner();
            let start_time = Instant::now();
            let mut message_count = 0;
            let record_progress = |_: &Status| {
                has_progressed.fetch_or(start_time.elapsed() > MIN_HEALTHY_STREAM_DURATION, Ordering::Relaxed);
            };
            while let Some(status) = statuses.message().await.inspect_err(record_progress)? {
                message_count += 1;
                has_progressed.store(message_count > 1, Ordering::Relaxed);
                latest.send_replace(status.clone());
                if status.has_ended() {
                    return Ok(status);
                }
            }
            Err(Status::unavailable("the stream ended"))
        })
        .await
    }

    /// Returns the current status of a job.
    pub async fn get_status(&mut self, id: &str) -> Result<JobStatus, Error> {
        self.call_with_retries(async |mut stub| {
            let first = stub.watch(create_job_ref(id)).await?.into_inner().message().await?;
            first.ok_or_else(|| Status::unavailable("the stream ended"))
        })
        .await
    }

    /// Passes a whole output to `write`, in chunks and each byte once.
    pub async fn fetch(
        &mut self,
        id: &str,
        name: &str,
        mut write: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut offset, has_progressed) = (0, self.has_progressed.clone());
        self.call_with_retries(async |mut stub| {
            let request = FetchRequest { id: id.to_owned(), name: name.to_owned(), offset };
            let mut chunks = stub.fetch(request).await?.into_inner();
            while let Some(chunk) = chunks.message().await? {
                write(&chunk.data)?;
                offset += chunk.data.len() as u64;
                has_progressed.store(true, Ordering::Relaxed);
            }
            Ok(())
        })
        .await
    }

    /// Records that the outputs of a job have been stored, so that `jobs remove --ended` may delete them.
    pub async fn mark_fetched(&mut self, id: &str) -> Result<JobStatus, Error> {
        Ok(self.call_with_retries(async |mut stub| stub.mark_fetched(create_job_ref(id)).await).await?.into_inner())
    }

    /// A failure only keeps the result on the cluster for longer, so it must not fail or block a finished run.
    pub(crate) async fn try_mark_fetched(&mut self, id: &str) -> bool {
        matches!(tokio::time::timeout(MARK_FETCHED_TIMEOUT, self.mark_fetched(id)).await, Ok(Ok(_)))
    }

    /// Cancels a job and deletes its data.
    pub async fn cancel(&mut self, id: &str) -> Result<JobStatus, Error> {
        Ok(self.call_with_retries(async |mut stub| stub.cancel(create_job_ref(id)).await).await?.into_inner())
    }

    /// Resumes a job that failed with a transient error.
    pub async fn resume(&mut self, id: &str) -> Result<JobStatus, Error> {
        Ok(self.call_with_retries(async |mut stub| stub.resume(create_job_ref(id)).await).await?.into_inner())
    }

    /// Removes a job that has ended, and deletes its outputs.
    pub async fn remove(&mut self, id: &str) -> Result<JobStatus, Error> {
        Ok(self.call_with_retries(async |mut stub| stub.remove(create_job_ref(id)).await).await?.into_inner())
    }

    /// Lists the jobs and the workers.
    pub async fn list(&mut self) -> Result<ListResponse, Error> {
        Ok(self.call_with_retries(async |mut stub| stub.list(ListRequest {}).await).await?.into_inner())
    }

    async fn call_with_retries<T>(
        &mut self,
        mut attempt: impl AsyncFnMut(Stub) -> Result<T, Status>,
    ) -> Result<T, Error> {
        let (start_time, mut backoff, mut error_response_count) = (Instant::now(), create_reconnect_backoff(), 0);
        loop {
            let (class, error) = match self.connect().await {
                Ok(stub) => match attempt(stub).await {
                    Ok(response) => return Ok(response),
                    Err(status) if self.cluster.is_none() => return Err(status.into()),
                    Err(status) => (classify_failure(&status), Error::from(status)),
                },
                Err(error) if error.kind() == ErrorKind::BadInput => return Err(error),
                Err(error) => (FailureClass::Unreachable, error),
            };
            if self.has_progressed.swap(false, Ordering::Relaxed) {
                error_response_count = 0;
            }
            let delay = match class {
                FailureClass::Permanent => return Err(error),
                FailureClass::Unreachable => backoff.next(),
                FailureClass::ErrorResponse => {
                    error_response_count += 1;
                    ERROR_RESPONSE_DELAYS.get(error_response_count - 1).copied()
                }
            };
            self.stub = None;
            let Some(delay) = delay.filter(|_| start_time.elapsed() < self.connect_timeout) else {
                return Err(error);
            };
            self.status.send_modify(|status| status.waiting_for = format!("the coordinator: {error}"));
            tokio::time::sleep(delay).await;
        }
    }

    async fn connect(&mut self) -> Result<Stub, Error> {
        if let (None, Some(cluster)) = (&self.stub, &self.cluster) {
            self.stub = Some(create_stub(cluster.read_file()?.connect().await?));
        }
        Ok(self.stub.clone().expect("a client without a cluster keeps its connection"))
    }
}

fn create_stub(connection: Connection) -> Stub {
    JobsClient::new(connection).max_decoding_message_size(MAX_REQUEST_BYTES)
}

fn create_job_ref(id: &str) -> JobRef {
    JobRef { id: id.to_owned() }
}

pub(crate) async fn run_blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(call).await.map_err(Error::internal)?
}

async fn send_submission(
    mut stub: Stub,
    submission: &Submission,
    uploads: &[InputSource],
) -> Result<JobStatus, Status> {
    let (parts, stream) = mpsc::channel(2);
    let (submission, uploads) = (submission.clone(), uploads.to_vec());
    let read = run_blocking(move || {
        let send = |part| parts.blocking_send(SubmitRequest { part: Some(part) }).is_ok();
        send(Part::Submission(submission));
        for input in uploads {
            let source = input.open()?;
            for start in (0..source.len()).step_by(CHUNK_BYTES) {
                if !send(Part::Data(source.read_range(start..source.len().min(start + CHUNK_BYTES as u64))?)) {
                    // The coordinator has responded, or the connection has failed.
                    return Ok(());
                }
            }
        }
        Ok(())
    });
    let response = stub.submit(ReceiverStream::new(stream));
    tokio::select! {
        biased;
        Err(read_error) = read => Err(read_error.into()),
        response = response => Ok(response?.into_inner()),
    }
}
