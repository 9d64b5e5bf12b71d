//! The types that every other crate shares: [`Error`], job and blob identifiers, and [`Source`].
//!
//! The structs that gRPC messages and the journal contain derive [`prost::Message`], and `spotsne-proto` uses them
//! instead of generated code. So each exists once and is never converted. Their tags must match the `.proto` files.

mod blob;
pub mod codec;
mod error;
pub mod file;
#[cfg(feature = "grpc")]
pub mod grpc;
mod job;
mod job_id;
pub mod source;

pub use blob::{BlobId, BlobRange};
pub use error::{Error, ErrorKind, Result, describe_root_cause};
pub use job::{Checkpoint, Estimate, InputInfo, Output};
pub use job_id::JobId;
pub use source::{BytesSource, CallbackSource, FileSource, Source, SourceReader};
