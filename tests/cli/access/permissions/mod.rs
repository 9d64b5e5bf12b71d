//! Calls every gRPC method and HTTP route as every kind of caller.

mod raw_grpc;
mod table;

use std::collections::BTreeSet;

use prost::Message;
use prost_types::FileDescriptorSet;
use spotsne_proto::connection::Connection;
use spotsne_proto::jobs_client::JobsClient;
use spotsne_proto::tokens_client::TokensClient;
use spotsne_proto::{CreateTokenRequest, JobRef, JobStatus, ListRequest, ListTokensRequest, Role, TokenInfo};
use tonic::Code;

use self::raw_grpc::call_method;
use self::table::{Allowed, GRPC_METHODS, HTTP_ROUTES, Subject};
use super::{
    ADMIN_FILE, build_submit_requests, connect_without_token, create_token, describe_file, describe_upload,
    read_cluster_file, revoke_token, send_http_get,
};
use crate::support::TestDirectory;
use crate::support::cluster::{self, CLUSTER_FLAG, Process};
use crate::support::fixtures::generate_npy;

const MISSING_JOB: &str = "0123456789abcdef";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Caller {
    NoToken,
    WrongToken,
    RevokedUser,
    RevokedWorker,
    RevokedAdmin,
    Worker,
    BuiltInWorker,
    OtherUser,
    JobOwner,
    Admin,
    BuiltInAdmin,
}

/// Returns the expected gRPC code and HTTP status.
fn get_expected_result(caller: Caller, allowed: Allowed) -> (Code, u16) {
    use Caller::*;
    match (caller, allowed) {
        (NoToken | WrongToken | RevokedUser | RevokedWorker | RevokedAdmin, _) => (Code::Unauthenticated, 401),
        (OtherUser, Allowed::JobOwner) => (Code::NotFound, 404),
        (Admin | BuiltInAdmin, _)
        | (_, Allowed::AllRoles)
        | (JobOwner | OtherUser, Allowed::Users)
        | (JobOwner, Allowed::JobOwner)
        | (Worker | BuiltInWorker, Allowed::Workers) => (Code::Ok, 200),
        _ => (Code::PermissionDenied, 403),
    }
}

/// A coordinator without workers, with one job of `Caller::JobOwner` that has succeeded.
struct Fixture<'a> {
    directory: &'a TestDirectory,
    _coordinator: Process<'a>,
    callers: Vec<(Caller, Option<String>)>,
    owner: JobsClient<Connection>,
    admin: TokensClient<Connection>,
    succeeded_job: String,
    name_count: usize,
}

impl<'a> Fixture<'a> {
    async fn start(directory: &'a TestDirectory) -> Self {
        directory.write_file("data/t.npy", generate_npy(50, 1));
        #[cfg(unix)]
        super::set_file_mode(directory, "data/t.npy", 0o644);
        let coordinator = cluster::start_coordinator(directory, "--data-root data --worker-cluster-file worker.toml");
        let (admin, owner) = (read_cluster_file(directory, ADMIN_FILE), create_token(directory, "alice", "user"));
        let create_revoked_token = |role: &str| {
            let file = create_token(directory, &format!("revoked-{role}"), role);
            revoke_token(directory, &format!("revoked-{role}"));
            Some(file.token)
        };
        let callers = vec![
            (Caller::NoToken, None),
            (Caller::WrongToken, Some("0".repeat(64))),
            (Caller::RevokedUser, create_revoked_token("user")),
            (Caller::RevokedWorker, create_revoked_token("worker")),
            (Caller::RevokedAdmin, create_revoked_token("admin")),
            (Caller::Worker, Some(create_token(directory, "node", "worker").token)),
            (Caller::BuiltInWorker, Some(read_cluster_file(directory, "worker.toml").token)),
            (Caller::OtherUser, Some(create_token(directory, "bob", "user").token)),
            (Caller::JobOwner, Some(owner.token.clone())),
            (Caller::Admin, Some(create_token(directory, "root", "admin").token)),
            (Caller::BuiltInAdmin, Some(admin.token.clone())),
        ];
        let mut fixture = Self {
            directory,
            _coordinator: coordinator,
            callers,
            owner: JobsClient::new(owner.connect().await.unwrap()),
            admin: TokensClient::new(admin.connect().await.unwrap()),
            succeeded_job: String::new(),
            name_count: 0,
        };
        fixture.succeeded_job = fixture.submit_job().await;
        let mut worker = Process::start_spotsne(directory, "worker", "worker --cluster node.toml --threads 1");
        directory.run_expect_success(&format!("jobs watch {} {CLUSTER_FLAG}", fixture.succeeded_job));
        worker.kill();
        cluster::wait_for_workers(directory, 0);
        fixture
    }

    /// Submits a job whose first input is uploaded, and whose second is read in place.
    async fn submit_job(&mut self) -> String {
        let bytes = generate_npy(50, 0);
        let inputs = vec![describe_upload("u.npy", bytes.len() as u64), describe_file(self.directory, "data/t.npy")];
        let requests = tokio_stream::iter(build_submit_requests("", inputs, &bytes));
        self.owner.submit(requests).await.unwrap().into_inner().id
    }

    /// Returns the id or name of a subject.
    async fn create_subject(&mut self, subject: Subject) -> String {
        self.name_count += 1;
        let name = format!("name-{}", self.name_count);
        match subject {
            Subject::Nothing | Subject::UnusedName => name,
            Subject::SucceededJob => self.succeeded_job.clone(),
            Subject::WaitingJob => self.submit_job().await,
            Subject::CancelledJob => {
                let id = self.submit_job().await;
                self.owner.cancel(JobRef { id }).await.unwrap().into_inner().id
            }
            Subject::TokenName => {
                let request = CreateTokenRequest { name: name.clone(), role: Role::User.into() };
                self.admin.create_token(request).await.unwrap();
                name
            }
        }
    }

    /// Returns what a rejected call must not change.
    async fn read_state(&mut self) -> (Vec<(String, bool, bool)>, Vec<TokenInfo>) {
        let jobs = self.owner.list(ListRequest {}).await.unwrap().into_inner().jobs;
        let summarise_job = |job: &JobStatus| (job.id.clone(), job.has_ended(), job.is_fetched);
        let tokens = self.admin.list_tokens(ListTokensRequest {}).await.unwrap().into_inner().tokens;
        (jobs.iter().map(summarise_job).collect(), tokens)
    }
}

#[test]
fn table_has_a_row_for_every_grpc_method() {
    let descriptor_sets = [
        spotsne_proto::DESCRIPTORS,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    let mut methods = BTreeSet::new();
    for file in descriptor_sets.into_iter().flat_map(|bytes| FileDescriptorSet::decode(bytes).unwrap().file) {
        for service in &file.service {
            let prefix = format!("{}.{}", file.package(), service.name());
            methods.extend(service.method.iter().map(|method| format!("{prefix}/{}", method.name())));
        }
    }
    assert_eq!(BTreeSet::from_iter(GRPC_METHODS.iter().map(|row| row.0.to_owned())), methods);
}

#[tokio::test]
async fn every_grpc_method_authorises_every_caller() {
    let directory = TestDirectory::new();
    let mut fixture = Fixture::start(&directory).await;
    let channel = connect_without_token(&directory).await;
    for &(method, allowed, subject, build_request) in GRPC_METHODS {
        let mut id = fixture.create_subject(subject).await;
        for (caller, token) in fixture.callers.clone() {
            let call = async |id: &str| call_method(&channel, method, token.as_deref(), build_request(id.into())).await;
            let state = fixture.read_state().await;
            let result = call(&id).await;
            let code = result.as_ref().map_or_else(|status| status.code(), |_| Code::Ok);
            assert_eq!(code, get_expected_result(caller, allowed).0, "{caller:?} calls {method}: {result:?}");
            match result {
                Ok(response) => {
                    if method == "spotsne.v1.Jobs/List" {
                        let has_job = String::from_utf8_lossy(&response).contains(&fixture.succeeded_job);
                        assert_eq!(has_job, caller != Caller::OtherUser, "{caller:?} calls {method}");
                    }
                    id = fixture.create_subject(subject).await;
                }
                Err(status) => {
                    assert_eq!(fixture.read_state().await, state, "{caller:?} calls {method}");
                    let missing = call(MISSING_JOB).await.unwrap_err();
                    assert_eq!(
                        (code, status.message().replace(&id, MISSING_JOB), status.details()),
                        (missing.code(), missing.message().to_owned(), missing.details()),
                        "{caller:?} must not learn from {method} whether {id} exists"
                    );
                }
            }
        }
    }
}

#[tokio::test]
async fn every_http_route_authorises_every_caller() {
    let directory = TestDirectory::new();
    let Fixture { callers, succeeded_job, .. } = &Fixture::start(&directory).await;
    for &(route, allowed, expected_text) in HTTP_ROUTES {
        for (caller, token) in callers {
            let authorization = token.as_ref().map(|token| format!("Bearer {token}")).unwrap_or_default();
            let request_route = |id| send_http_get(&directory, &route.replace("JOB", id), &authorization);
            let (code, body) = request_route(succeeded_job);
            let context = format!("{caller:?} requests {route}: {body}");
            assert_eq!(code, get_expected_result(*caller, allowed).1, "{context}");
            assert_eq!(body.contains(expected_text), code == 200, "{context}");
            let expects_job = code == 200 && route.starts_with("/status") && *caller != Caller::OtherUser;
            assert_eq!([body.contains(succeeded_job), body.contains("alice")], [expects_job; 2], "{context}");
            if code != 200 {
                assert_eq!(request_route(MISSING_JOB), (code, body), "{context}");
            }
        }
    }
}
