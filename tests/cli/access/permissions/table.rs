//! The expected permissions of each gRPC method and HTTP route, and a valid request for each method.

use prost::Message;
use spotsne_core::BlobId;
use spotsne_proto::{
    CreateTokenRequest, FetchRequest, Frame, JobRef, ReadInputRequest, ReadRangesRequest, RegisterRequest, Role,
    SizeRequest, TokenRef, WorkerMessage, WriteRequest, worker_message,
};
use tonic_reflection::pb::v1::{ServerReflectionRequest, server_reflection_request::MessageRequest};

use crate::access::{build_submit_requests, describe_upload};

/// Who may make a request, in addition to the admins.
#[derive(Clone, Copy, PartialEq)]
pub enum Allowed {
    AllRoles,
    Users,
    JobOwner,
    Workers,
    AdminsOnly,
}

/// What a request refers to.
#[derive(Clone, Copy)]
pub enum Subject {
    Nothing,
    WaitingJob,
    CancelledJob,
    SucceededJob,
    UnusedName,
    TokenName,
}

/// Returns the request messages for the id or name of the subject.
type BuildRequest = fn(String) -> Vec<Vec<u8>>;

use Allowed::*;
use Subject::*;

pub const GRPC_METHODS: &[(&str, Allowed, Subject, BuildRequest)] = &[
    ("spotsne.v1.Jobs/Submit", Users, Nothing, build_submission),
    ("spotsne.v1.Jobs/List", Users, Nothing, build_empty_request),
    ("spotsne.v1.Jobs/Locate", Users, Nothing, build_empty_request),
    ("spotsne.v1.Jobs/Watch", JobOwner, WaitingJob, build_job_ref),
    ("spotsne.v1.Jobs/Cancel", JobOwner, WaitingJob, build_job_ref),
    ("spotsne.v1.Jobs/Resume", JobOwner, WaitingJob, build_job_ref),
    ("spotsne.v1.Jobs/Remove", JobOwner, CancelledJob, build_job_ref),
    ("spotsne.v1.Jobs/MarkFetched", JobOwner, SucceededJob, build_job_ref),
    ("spotsne.v1.Jobs/Fetch", JobOwner, SucceededJob, |id| {
        encode_request(FetchRequest { id, name: "map.csv".into(), offset: 0 })
    }),
    ("spotsne.v1.Tokens/CreateToken", AdminsOnly, UnusedName, |name| {
        encode_request(CreateTokenRequest { name, role: Role::Admin.into() })
    }),
    ("spotsne.v1.Tokens/ListTokens", AdminsOnly, Nothing, build_empty_request),
    ("spotsne.v1.Tokens/RevokeToken", AdminsOnly, TokenName, |name| encode_request(TokenRef { name })),
    ("spotsne.internal.Workers/RegisterWorker", Workers, Nothing, build_registration),
    ("spotsne.internal.Blobs/ReadRanges", Workers, WaitingJob, |job| {
        encode_request(ReadRangesRequest { job, ranges: vec![BlobId::for_input(0).range(0..8)] })
    }),
    ("spotsne.internal.Blobs/GetBlobSize", Workers, WaitingJob, |job| {
        encode_request(SizeRequest { job, blob: Some(BlobId::for_input(0)) })
    }),
    ("spotsne.internal.Blobs/WriteBlob", Workers, WaitingJob, |job| {
        encode_request(WriteRequest { job, blob: Some(BlobId::for_task(1, 0)), data: "data".into(), last: true })
    }),
    ("spotsne.internal.Blobs/ReadInput", Workers, WaitingJob, |job| {
        encode_request(ReadInputRequest { job, input: 1, start: 0, length: 8 })
    }),
    ("grpc.health.v1.Health/Check", AllRoles, Nothing, build_empty_request),
    ("grpc.health.v1.Health/Watch", AllRoles, Nothing, build_empty_request),
    ("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", AllRoles, Nothing, build_reflection_request),
    ("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", AllRoles, Nothing, build_reflection_request),
];

/// Each route with text that its response contains. `JOB` stands for a job's id.
pub const HTTP_ROUTES: &[(&str, Allowed, &str)] = &[
    ("/", Users, "<title>spotsne</title>"),
    ("/page.css", Users, "body"),
    ("/page.js", Users, "pollStatus"),
    ("/status", Users, "\"workers\""),
    ("/status/JOB", JobOwner, "map.csv"),
    ("/metrics", AdminsOnly, "\nspotsne_jobs{state=\"succeeded\"} 1\n"),
];

fn encode_request(message: impl Message) -> Vec<Vec<u8>> {
    vec![message.encode_to_vec()]
}

fn build_empty_request(_: String) -> Vec<Vec<u8>> {
    encode_request(())
}

fn build_job_ref(id: String) -> Vec<Vec<u8>> {
    encode_request(JobRef { id })
}

fn build_submission(_: String) -> Vec<Vec<u8>> {
    build_submit_requests("", vec![describe_upload("t.csv", 2)], b"1\n").iter().map(Message::encode_to_vec).collect()
}

/// The worker has no memory, so it is given no task.
fn build_registration(_: String) -> Vec<Vec<u8>> {
    let registration = RegisterRequest { name: "mock".into(), threads: 1, ..RegisterRequest::default() };
    let message = WorkerMessage { kind: Some(worker_message::Kind::Register(registration)) };
    encode_request(Frame { data: message.encode_to_vec().into(), remaining: 0 })
}

fn build_reflection_request(_: String) -> Vec<Vec<u8>> {
    let message_request = Some(MessageRequest::ListServices(String::new()));
    encode_request(ServerReflectionRequest { host: String::new(), message_request })
}
