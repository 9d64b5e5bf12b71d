//! Decides whether a failed call to a coordinator is repeated, and after what delay.

use std::error::Error as _;
use std::time::Duration;

use spotsne_core::grpc::is_transient;
use tonic::{Code, Status};

/// The delays after consecutive error responses. The next error is final.
pub const ERROR_RESPONSE_DELAYS: [Duration; 5] = [
    Duration::from_millis(100),
    Duration::from_millis(200),
    Duration::from_millis(400),
    Duration::from_millis(800),
    Duration::from_millis(1600),
];

#[derive(Debug, PartialEq)]
pub enum FailureClass {
    /// The coordinator is down or the connection broke. A client that waits for a job retries indefinitely.
    Unreachable,
    /// An error that may be transient or permanent. gRPC maps a proxy's HTTP status 400, 413 or 500 to these codes.
    ErrorResponse,
    Permanent,
}

pub fn classify_failure(status: &Status) -> FailureClass {
    // Only a status that the transport created has a source. A reset stream is still a response of the peer.
    let is_peer_error = std::iter::successors(status.source(), |&cause| cause.source())
        .any(|cause| cause.downcast_ref::<h2::Error>().is_some_and(h2::Error::is_reset));
    let is_connection_lost = status.source().is_some() && !is_peer_error && status.code() != Code::Internal;
    match status.code() {
        _ if !is_transient(status) => FailureClass::Permanent,
        Code::Unavailable => FailureClass::Unreachable,
        _ if is_connection_lost => FailureClass::Unreachable,
        _ => FailureClass::ErrorResponse,
    }
}
