//! The error type. It keeps its kind from the task that raised it to the user, across gRPC and the journal.

use std::panic::{self, AssertUnwindSafe};
use std::{fmt, io};

use crate::BlobId;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Decides whether the scheduler retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum ErrorKind {
    /// A bug. Retried a few times.
    Internal = 0,
    /// An input or option is invalid, so a retry would fail in the same way.
    BadInput = 1,
    /// A disk or the network failed. Retried a few times, with backoff.
    Storage = 2,
    /// A blob is missing or fails its checksum. It is recomputed if possible.
    Corrupt = 3,
    /// The work was cancelled. It does not count as an attempt.
    Preempted = 4,
}

/// On the wire this is `spotsne.v1.Failure`.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Error {
    #[prost(enumeration = "ErrorKind", tag = "1")]
    kind: i32,
    /// One sentence that names the file, line or option that caused the error.
    #[prost(string, tag = "2")]
    pub message: String,
    /// How the user can resolve the error. May be empty.
    #[prost(string, tag = "3")]
    pub hint: String,
    /// Set for [`ErrorKind::Corrupt`].
    #[prost(message, optional, tag = "4")]
    pub blob: Option<BlobId>,
}

impl Error {
    fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind: kind.into(), message: message.to_string(), ..Self::default() }
    }

    pub fn bad_input(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::BadInput, message)
    }

    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    pub fn storage(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Storage, message)
    }

    pub fn corrupt(blob: BlobId, message: impl fmt::Display) -> Self {
        Self { blob: Some(blob), ..Self::new(ErrorKind::Corrupt, message) }
    }

    pub fn preempted() -> Self {
        Self::new(ErrorKind::Preempted, "the work was cancelled")
    }

    /// The contents of `file` are invalid.
    pub fn invalid(file: &str, problem: impl fmt::Display) -> Self {
        Self::bad_input(format!("cannot read {file}: {problem}"))
    }

    /// Classifies an error from reading or decoding `file` as either invalid contents or a storage error.
    pub fn io(file: &str, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::UnexpectedEof => Self::invalid(file, "it ends too early, so it may have been cut short"),
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => Self::invalid(file, cause),
            _ => Self::storage(format!("cannot read {file}: {cause}")),
        }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: hint.into(), ..self }
    }

    /// Runs `work`, and converts a panic into an internal error.
    pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
        panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Self::internal(format!("internal error: {}", text.unwrap_or("panic"))))
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.downcast::<Self>() {
            Ok(error) => error,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Self::bad_input(error),
            Err(error) => Self::storage(error),
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// The message of the innermost source, since network libraries wrap it in generic ones such as "transport error".
pub fn describe_root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), describe_root_cause)
}
