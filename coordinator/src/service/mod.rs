//! The coordinator's gRPC services and HTTP pages.

mod auth;
mod blobs;
mod jobs;
mod metrics;
mod revocation;
mod status_page;
mod submit;
mod tokens;
mod workers;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::routing::get;
use spotsne_core::Error;
use spotsne_proto::blobs_server::BlobsServer;
use spotsne_proto::jobs_server::JobsServer;
use spotsne_proto::tokens_server::TokensServer;
use spotsne_proto::workers_server::WorkersServer;
use spotsne_proto::{DESCRIPTORS, MAX_REQUEST_BYTES, RegisterResponse, Role};
use tonic::Status;
use tonic::service::Routes;

pub use self::status_page::convert_list_to_json;
use crate::Coordinator;
use crate::access::{Caller, TokenRegistry};

/// A shorter timeout could expire between two heartbeats.
const MIN_WORKER_TIMEOUT: Duration = Duration::from_secs(1);

/// Creates the settings that each worker receives. If `store` is `None`, the coordinator relays all blobs.
pub fn create_register_response(
    store: Option<&Path>,
    durable: bool,
    timeout: Duration,
) -> Result<RegisterResponse, Error> {
    let store = store
        .map_or(Some(""), Path::to_str)
        .ok_or_else(|| Error::bad_input("the path of --store must be valid UTF-8"))?;
    let timeout_milliseconds = timeout.max(MIN_WORKER_TIMEOUT).as_millis() as u32;
    Ok(RegisterResponse { store: store.to_owned(), durable, timeout_milliseconds, ..RegisterResponse::default() })
}

/// Lets the workers that can see `directory` bypass the coordinator. The others' blobs are still relayed.
pub fn offer_blob_directory(response: &mut RegisterResponse, directory: &Path) -> Result<(), Error> {
    response.blob_directory = directory.to_string_lossy().into_owned();
    response.blob_directory_nonce = crate::access::generate_token()?;
    spotsne_store::mark_directory(directory, &response.blob_directory_nonce)
}

/// The `Jobs` service without authentication, for a client in the same process.
pub fn build_local_routes(coordinator: &Coordinator) -> Routes {
    build_job_routes(coordinator).into_axum_router().layer(Extension(Caller::for_built_in_token(Role::Admin))).into()
}

/// The `Workers` and `Blobs` services of a local run, authenticated by `token`.
pub fn build_worker_routes(coordinator: &Coordinator, register_response: RegisterResponse, token: &str) -> Routes {
    let services = add_worker_services(Routes::default(), coordinator, register_response);
    let tokens = TokenRegistry::default().with_built_in_token(token, Role::Worker);
    auth::require_token(services.into_axum_router(), Arc::new(tokens)).into()
}

/// All gRPC services and HTTP pages of a cluster, authenticated by `tokens`.
pub fn build_cluster_routes(
    coordinator: &Coordinator,
    register_response: RegisterResponse,
    tokens: TokenRegistry,
) -> Routes {
    let tokens = Arc::new(tokens);
    let configure_reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let services = add_worker_services(build_job_routes(coordinator), coordinator, register_response)
        .add_service(TokensServer::new(tokens::TokenService {
            coordinator: coordinator.clone(),
            tokens: tokens.clone(),
        }))
        .add_service(tonic_health::server::health_reporter().1)
        .add_service(configure_reflection().build_v1().expect("the descriptors were built with the program"))
        .add_service(configure_reflection().build_v1alpha().expect("the descriptors were built with the program"));
    let pages =
        status_page::build_routes().route("/metrics", get(metrics::render_metrics)).with_state(coordinator.clone());
    auth::require_token(services.into_axum_router().merge(pages), tokens).into()
}

fn build_job_routes(coordinator: &Coordinator) -> Routes {
    let jobs = JobsServer::new(jobs::JobService(coordinator.clone()));
    Routes::new(jobs.max_decoding_message_size(MAX_REQUEST_BYTES))
}

fn add_worker_services(routes: Routes, coordinator: &Coordinator, register_response: RegisterResponse) -> Routes {
    routes
        .add_service(WorkersServer::new(workers::WorkerService { coordinator: coordinator.clone(), register_response }))
        .add_service(BlobsServer::new(blobs::BlobService(coordinator.clone())))
}

/// Runs a blocking store or file system call outside the async runtime's threads.
async fn run_blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Status> {
    let result = tokio::task::spawn_blocking(|| Error::catch_panic(call)).await;
    Ok(result.map_err(|_| Status::unavailable("the coordinator is stopping"))??)
}
