//! A client retries an error response a few times, and an unavailable coordinator indefinitely.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use prost::Message;
use spotsne_proto::{JobStatus, LocateResponse};
use tonic::Code;

use super::mock_coordinator::{MOCK_FLAG, Reply, start_mock};
use crate::support::TestDirectory;
use crate::support::fixtures::generate_npy;

/// Answers the first `error_count` calls of `Submit` with `error`. Returns the exit code and the number of calls.
fn submit_with_errors(error: Reply, error_count: usize) -> (Option<i32>, usize) {
    let (directory, call_count) = (TestDirectory::new(), Arc::new(AtomicUsize::new(0)));
    directory.write_file("t.npy", generate_npy(50, 0));
    let counter = call_count.clone();
    let _mock = start_mock(&directory, move |method, _| match method {
        "Locate" => Reply::Message(LocateResponse { inputs: vec![Default::default()] }.encode_to_vec()),
        _ if counter.fetch_add(1, Ordering::Relaxed) < error_count => error.clone(),
        _ => Reply::Message(JobStatus::default().encode_to_vec()),
    });
    let output = directory.build_command(&format!("embed t.npy -o m.csv --detach {MOCK_FLAG}")).output().unwrap();
    (output.status.code(), call_count.load(Ordering::Relaxed))
}

#[test]
fn retries_end_unless_the_coordinator_is_unavailable() {
    let (gives_up, succeeds) = ((Some(1), 6), (Some(0), 8));
    let cases = [
        (Reply::HttpError(400), 7, gives_up),
        (Reply::HttpError(413), 7, gives_up),
        (Reply::HttpError(500), 7, gives_up),
        (Reply::GrpcError(Code::Internal), 7, gives_up),
        (Reply::GrpcError(Code::Unknown), 7, gives_up),
        (Reply::GrpcError(Code::DeadlineExceeded), 7, gives_up),
        (Reply::ResetStream(h2::Reason::INTERNAL_ERROR), 7, gives_up),
        (Reply::ResetStream(h2::Reason::CANCEL), 7, gives_up),
        (Reply::GrpcError(Code::PermissionDenied), 7, (Some(1), 1)),
        (Reply::GrpcError(Code::Internal), 2, (Some(0), 3)),
        (Reply::GrpcError(Code::Unavailable), 7, succeeds),
        (Reply::HttpError(503), 7, succeeds),
    ];
    std::thread::scope(|scope| {
        for (error, error_count, expected) in cases {
            scope.spawn(move || assert_eq!(submit_with_errors(error.clone(), error_count), expected, "{error:?}"));
        }
    });
}
