//! The coordinator: schedules the stages of each job on workers, persists their progress, and serves the gRPC API.
//!
//! It knows no job kind: a [`scheduler::Planner`] creates each job's plan.
//!
//! | Item | Responsibility |
//! |---|---|
//! | [`scheduler`] | Makes every decision, as a state machine without I/O |
//! | [`Coordinator`] | Feeds events to the scheduler, and executes its effects |
//! | [`StateDirectory`], [`journal`] | Persist each job's records, which a restart replays |
//! | [`service`], [`server`] | The gRPC services, the status page and the metrics |
//! | [`access`], [`DataRoots`] | The tokens, the TLS certificate, and the paths that jobs may read |
//!
//! The scheduler runs without a network or a clock. Here it shuts down an idle worker that is draining:
//!
//! ```
//! use std::time::Duration;
//!
//! use spotsne_coordinator::scheduler::{Effect, Event, Scheduler, Settings, WorkerId, create_planner};
//! use spotsne_proto::{Command, RegisterRequest, command::Kind};
//! use spotsne_runtime::JobRegistry;
//!
//! let planner = create_planner(JobRegistry::default());
//! let mut scheduler = Scheduler::new(Settings { planner, checkpoint_interval: None, fixed_pool: None }, 1);
//! let registration = RegisterRequest { name: "node-1".to_owned(), threads: 8, memory: 16 << 30 };
//! scheduler.handle_event(Duration::ZERO, Event::WorkerRegistered(WorkerId(1), registration));
//! assert_eq!(scheduler.list_workers()[0].threads, 8);
//!
//! let effects = scheduler.handle_event(Duration::from_secs(1), Event::WorkerDraining(WorkerId(1)));
//! assert!(matches!(effects[..], [Effect::Send(WorkerId(1), Command { kind: Some(Kind::Shutdown(_)), .. })]));
//! assert!(scheduler.list_workers().is_empty());
//! ```

pub mod access;
mod data_roots;
mod driver;
pub mod journal;
pub mod log_messages;
pub mod scheduler;
pub mod server;
pub mod service;
mod state_directory;
mod state_writer;

pub use data_roots::DataRoots;
pub use driver::Coordinator;
pub use state_directory::StateDirectory;
