//! Carries an [`Error`] in the details of a gRPC status.

use prost::Message;
use tonic::{Code, Status};

use crate::{Error, ErrorKind, describe_root_cause};

/// Whether a call failed in transport, so that a retry may succeed, as opposed to being rejected.
pub fn is_transient(status: &Status) -> bool {
    use Code::{Cancelled, DeadlineExceeded, Internal, Unavailable, Unknown};
    matches!(status.code(), Unavailable | Unknown | Internal | Cancelled | DeadlineExceeded)
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Internal | ErrorKind::Storage => Code::Aborted,
            ErrorKind::BadInput => Code::InvalidArgument,
            ErrorKind::Corrupt => Code::DataLoss,
            ErrorKind::Preempted => Code::Cancelled,
        };
        Self::with_details(code, &error.message, error.encode_to_vec().into())
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        match Self::decode(status.details()) {
            Ok(error) if !error.message.is_empty() => error,
            _ if is_transient(&status) => {
                let cause = std::error::Error::source(&status).map_or(status.message().to_owned(), describe_root_cause);
                Self::storage(format!("the connection to the coordinator failed: {cause}"))
            }
            _ => Self::bad_input(format!("the coordinator rejected the request: {}", status.message())),
        }
    }
}
