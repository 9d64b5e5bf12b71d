//! The worker: runs the tasks and BSP shards that a coordinator assigns.
//!
//! It knows no job kind, and looks up their code by name in a [`JobRegistry`](spotsne_runtime::JobRegistry).
//!
//! - [`Executor`] handles the coordinator's commands, runs them on [`ThreadPools`], and sends one `TaskStatus` per
//!   lease. A local run calls it directly.
//! - [`WorkerConnection`] registers an executor with a remote coordinator, and reconnects with backoff.
//! - [`HugePages`] is an optional global allocator that speeds up large shards.
//!
//! A worker process needs only a registry and the path of a cluster file:
//!
//! ```no_run
//! use spotsne_proto::RegisterRequest;
//! use spotsne_proto::connection::ClusterFile;
//! use spotsne_runtime::JobRegistry;
//! use spotsne_worker::WorkerConnection;
//!
//! async fn run_worker(registry: JobRegistry) -> spotsne_core::Result<()> {
//!     let registration = RegisterRequest { name: "node-1".to_owned(), threads: 8, memory: 16 << 30 };
//!     let (connect_timeout, drain) = Default::default();
//!     let connection = WorkerConnection { registry, registration, connect_timeout, relay_store: false, drain };
//!     connection.run_until_drained(|| ClusterFile::from_path("state/cluster.toml".as_ref())).await
//! }
//! ```

mod allocator;
mod connection;
mod executor;
mod pools;
mod responder;
mod shard_runner;
mod store;

pub use allocator::HugePages;
pub use connection::WorkerConnection;
pub use executor::Executor;
pub use pools::ThreadPools;
