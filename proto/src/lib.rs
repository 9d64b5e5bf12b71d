//! The public gRPC API ([`v1`]), the messages of workers and journals ([`internal`]), and their transport.
//!
//! The messages and services are generated from `proto/spotsne/`. [`connection`] connects to the coordinator that a
//! cluster file describes, and [`framing`] carries messages of any size, with heartbeats, on a worker's stream.
//!
//! The coordinator converts each typed spec to the JSON options of its job kind:
//!
//! ```
//! use spotsne_proto::{EmbedSpec, JobSpec, job_spec::Kind};
//!
//! let embed = EmbedSpec { most_iterations: Some(500), ..EmbedSpec::default() };
//! let mut spec = JobSpec { inputs: Vec::new(), kind: Some(Kind::Embed(embed)) };
//! spec.normalise_options();
//!
//! let (kind_name, options_json) = spec.get_options();
//! let options: serde_json::Value = serde_json::from_str(options_json)?;
//! assert_eq!((kind_name, options["iterations"].as_u64()), ("embed", Some(500)));
//! # Ok::<(), serde_json::Error>(())
//! ```

pub mod connection;
pub mod framing;
mod options;

/// `spotsne.v1`: fields and calls are added, but never changed or removed.
pub mod v1 {
    tonic::include_proto!("spotsne.v1");
}

/// `spotsne.internal`: may change with any release, except for the journal's wire format.
pub mod internal {
    tonic::include_proto!("spotsne.internal");
}

pub use internal::*;
pub use v1::*;

/// The encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The protocol version. Increment it whenever a task, a task's output or a blob changes its encoding or meaning.
pub const PROTOCOL: u32 = 8;

/// The header in which spotsne's clients and workers send [`describe_protocol`].
pub const PROTOCOL_HEADER: &str = "spotsne-protocol";

pub fn describe_protocol() -> String {
    format!("{PROTOCOL} (spotsne {})", env!("CARGO_PKG_VERSION"))
}

/// The maximum size of a client's message. It allows a job with 200,000 input files.
pub const MAX_REQUEST_BYTES: usize = 64 << 20;

/// The chunk size for bulk data, well below gRPC's default message limit of 4 MiB.
pub const CHUNK_BYTES: usize = 1 << 20;

impl JobStatus {
    pub fn has_ended(&self) -> bool {
        !matches!(self.state(), job_status::State::Waiting | job_status::State::Running)
    }
}

impl Role {
    /// The name in commands and messages.
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Unspecified => "unspecified",
            Self::User => "user",
            Self::Worker => "worker",
            Self::Admin => "admin",
        }
    }
}
