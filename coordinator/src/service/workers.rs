//! The `Workers` service, which forwards messages between the scheduler and each worker.

use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use spotsne_proto::framing::{self, Inbox};
use spotsne_proto::workers_server::Workers;
use spotsne_proto::{Command, Frame, RegisterResponse, WorkerMessage, command, worker_message};
use tonic::{Request, Response, Status, Streaming};
use tracing::info;

use crate::Coordinator;
use crate::log_messages::WORKER_DISCONNECTED;

pub struct WorkerService {
    pub coordinator: Coordinator,
    pub register_response: RegisterResponse,
}

#[tonic::async_trait]
impl Workers for WorkerService {
    type RegisterWorkerStream = BoxStream<'static, Result<Frame, Status>>;

    async fn register_worker(
        &self,
        request: Request<Streaming<Frame>>,
    ) -> Result<Response<Self::RegisterWorkerStream>, Status> {
        let timeout = Duration::from_millis(self.register_response.timeout_milliseconds.into());
        let mut inbox = Inbox::new(request.into_inner(), timeout);
        let Some(worker_message::Kind::Register(registration)) = inbox.receive_message::<WorkerMessage>().await?.kind
        else {
            return Err(Status::invalid_argument("a worker's first message must be a RegisterRequest"));
        };
        let (outbox, frames) = framing::create_outbox();
        _ = outbox.send(Command {
            job: String::new(),
            kind: Some(command::Kind::Registered(self.register_response.clone())),
        });

        let (coordinator, name) = (self.coordinator.clone(), registration.name.clone());
        let worker = coordinator.allocate_worker_id();
        coordinator.add_worker(worker, registration, move |command| _ = outbox.send(command));
        tokio::spawn(async move {
            let status = loop {
                match inbox.receive_message().await {
                    Ok(message) => coordinator.handle_worker_message(worker, message),
                    Err(status) => break status,
                }
            };
            info!(worker = %name, reason = status.message(), "{WORKER_DISCONNECTED}");
            coordinator.remove_worker(worker);
        });
        Ok(Response::new(frames.map(Ok).boxed()))
    }
}
