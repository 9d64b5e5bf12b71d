//! A worker's connection to its coordinator: register, handle commands, and reconnect when the stream fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use spotsne_core::{Error, ErrorKind, Result};
use spotsne_proto::connection::{ClusterFile, create_reconnect_backoff};
use spotsne_proto::framing::{self, Inbox};
use spotsne_proto::workers_client::WorkersClient;
use spotsne_proto::{Command, Draining, RegisterRequest, WorkerMessage, command, worker_message};
use spotsne_runtime::JobRegistry;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};
use tracing::{info, warn};

use crate::store::RoutingStore;
use crate::{Executor, ThreadPools};

const WARNING_INTERVAL: Duration = Duration::from_secs(30);
const MEMORY_RELEASE_INTERVAL: Duration = Duration::from_secs(1);
/// The number of consecutive INTERNAL or UNKNOWN responses after which the error counts as permanent.
const MAX_ERROR_RESPONSES: u32 = 5;
const REGISTER_TIMEOUT: Duration = Duration::from_secs(15);

pub struct WorkerConnection {
    pub registry: JobRegistry,
    pub registration: RegisterRequest,
    /// How long to retry an unreachable coordinator. `None` retries indefinitely.
    pub connect_timeout: Option<Duration>,
    /// Accesses the coordinator's state directory through the coordinator, even if this worker can see it.
    pub relay_store: bool,
    /// When cancelled, the worker drains: it finishes or checkpoints its work, and `run_until_drained` returns.
    pub drain: CancellationToken,
}

struct CoordinatorStream {
    inbox: Inbox,
    outbox: UnboundedSender<WorkerMessage>,
    executor: Executor,
}

impl WorkerConnection {
    /// Returns when the worker is drained or rejected. `read_cluster_file` is called before each connection attempt.
    pub async fn run_until_drained(&self, read_cluster_file: impl Fn() -> Result<ClusterFile>) -> Result<()> {
        let pools = ThreadPools::new(self.registration.threads as usize)?;
        let mut backoff = create_reconnect_backoff();
        let (mut last_contact, mut next_warning) = (Instant::now(), Instant::now());
        let mut error_response_count = 0;
        while let Some(stream) = self.drain.run_until_cancelled(self.register_worker(&read_cluster_file, &pools)).await
        {
            error_response_count =
                if stream.as_ref().is_err_and(is_error_response) { error_response_count + 1 } else { 0 };
            let result = match stream {
                Ok(stream) => {
                    let result = self.handle_commands(stream).await;
                    (backoff, last_contact, next_warning) =
                        (create_reconnect_backoff(), Instant::now(), Instant::now());
                    result
                }
                Err(status) if error_response_count == MAX_ERROR_RESPONSES => {
                    let message = format!("{MAX_ERROR_RESPONSES} attempts to register failed: {}", status.message());
                    Err(Error::bad_input(message)
                        .with_hint("check the address, and any proxy in front of the coordinator"))
                }
                Err(status) => Err(status.into()),
            };
            let error = match result {
                Ok(()) => break,
                Err(error) if error.kind() == ErrorKind::BadInput => return Err(error),
                Err(_) if self.drain.is_cancelled() => break,
                Err(error) => error,
            };
            let has_timed_out = self.connect_timeout.is_some_and(|timeout| last_contact.elapsed() >= timeout);
            let Some(delay) = backoff.next().filter(|_| !has_timed_out) else { return Err(error) };
            if Instant::now() >= next_warning {
                warn!(worker = %self.registration.name, %error, "reconnecting");
                next_warning = Instant::now() + WARNING_INTERVAL;
            }
            self.drain.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
        Ok(())
    }

    async fn register_worker(
        &self,
        read_cluster_file: impl Fn() -> Result<ClusterFile>,
        pools: &ThreadPools,
    ) -> Result<CoordinatorStream, Status> {
        let cluster = read_cluster_file()?;
        // Blobs have their own connection, so that they never delay a superstep or a heartbeat.
        let (command_connection, blob_connection) = tokio::try_join!(cluster.connect(), cluster.connect())?;
        let (outbox, frames) = framing::create_outbox();
        _ = outbox.send(WorkerMessage { kind: Some(worker_message::Kind::Register(self.registration.clone())) });
        let mut client = WorkersClient::new(command_connection);
        let response = tokio::time::timeout(REGISTER_TIMEOUT, client.register_worker(frames)).await.map_err(|_| {
            Error::storage(format!("the coordinator at {} did not respond in {REGISTER_TIMEOUT:?}", cluster.address))
        })?;
        let mut inbox = Inbox::new(response?.into_inner(), REGISTER_TIMEOUT);
        let Some(command::Kind::Registered(settings)) = inbox.receive_message::<Command>().await?.kind else {
            return Err(Status::internal("the coordinator's first command was not a RegisterResponse"));
        };
        inbox.timeout = Duration::from_millis(settings.timeout_milliseconds.into());
        info!(worker = %self.registration.name, coordinator = %cluster.address, "joined");

        let store = Arc::new(RoutingStore::new(blob_connection, &settings, self.relay_store)?);
        // A weak sender, so that a task that outlives the stream does not keep it open.
        let weak_outbox = outbox.downgrade();
        let executor = Executor::new(self.registry.clone(), pools.clone(), store, move |message| {
            if let Some(outbox) = weak_outbox.upgrade() {
                _ = outbox.send(message);
            }
        });
        Ok(CoordinatorStream { inbox, outbox, executor })
    }

    async fn handle_commands(&self, mut stream: CoordinatorStream) -> Result<()> {
        let mut drain = std::pin::pin!(self.drain.cancelled());
        let (mut is_draining, mut release_timer) = (false, tokio::time::interval(MEMORY_RELEASE_INTERVAL));
        release_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                () = &mut drain, if !is_draining => {
                    info!(worker = %self.registration.name, "draining the worker");
                    is_draining = true;
                    _ = stream.outbox.send(WorkerMessage { kind: Some(worker_message::Kind::Draining(Draining {})) });
                }
                command = stream.inbox.receive_message::<Command>() => match command? {
                    Command { kind: Some(command::Kind::Shutdown(_)), .. } => return Ok(()),
                    command => stream.executor.handle_command(command),
                },
                _ = release_timer.tick(), if stream.executor.is_idle() => self.registry.release_memory(),
            }
        }
    }
}

/// Whether the peer responded with INTERNAL or UNKNOWN, as a proxy's HTTP 400 or 500 does. A transport error can have
/// the same codes, but has a source.
fn is_error_response(status: &Status) -> bool {
    matches!(status.code(), Code::Internal | Code::Unknown) && std::error::Error::source(status).is_none()
}
