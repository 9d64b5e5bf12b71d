//! Runs spotsne's jobs in this process, on local worker processes or on a cluster.
//!
//! A [`Job`] is a job kind from [`jobs`] with its typed options. [`run`] takes it from its inputs to its outputs, and
//! blocks. [`Client`] makes individual calls to a cluster. [`runtime`] has the traits for a job kind of your own.
//!
//! ```no_run
//! use std::ops::ControlFlow;
//!
//! use spotsne::jobs::decode::{Decode, DecodeOptions};
//! use spotsne::{Job, RunOptions};
//!
//! let options = DecodeOptions { experiment: "experiment.toml".into(), output: "spots".into(), ..Default::default() };
//! let result = spotsne::run(&Job::new(Decode, options)?, &RunOptions::default(), |_| ControlFlow::Continue(()))?;
//! println!("{} spots", result.report["calls"]["spots"]);
//! # Ok::<(), spotsne::Error>(())
//! ```
//!
//! # Cargo features
//!
//! All are enabled by default. A file whose feature is disabled is rejected with an error that names the feature.
//!
//! | Feature | Enables |
//! |---|---|
//! | `cli` | The `spotsne` binary and the `cli` module, which [`LocalOptions::workers`] also needs |
//! | `h5ad` | AnnData inputs and outputs. An AnnData store in Zarr also needs `zarr` |
//! | `parquet` | Parquet inputs and outputs |
//! | `s3` | `s3://` inputs, outputs and stores |
//! | `zarr` | Zarr images and label images |

#[cfg(feature = "cli")]
pub mod cli;
mod client;
mod input;
pub mod inspect;
mod local;
mod locks;
mod output;
mod retry;
mod run;

pub use client::Client;
pub use local::{LocalOptions, set_worker_program};
pub use output::write_file_atomically;
pub use run::{ExecutionTarget, JobResult, RunOptions, run};
pub use spotsne_core::{Error, ErrorKind, Result};
pub use spotsne_jobs as jobs;
pub use spotsne_proto::JobStatus;
pub use spotsne_proto::connection::Cluster;
pub use spotsne_runtime as runtime;
pub use spotsne_runtime::{Destination, Job, JobRegistry, MemoryInputs};
pub use spotsne_worker::HugePages;
