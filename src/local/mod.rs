//! A cluster for one run: a coordinator in this process, and workers in this process or in child processes.

pub mod budget;
mod processes;
mod scratch;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use spotsne_coordinator::scheduler::{Settings, WorkerId, create_planner};
use spotsne_coordinator::{Coordinator, DataRoots, StateDirectory, service};
use spotsne_core::Error;
use spotsne_proto::RegisterRequest;
use spotsne_proto::connection::Connection;
use spotsne_runtime::{Job, JobRegistry, resources};
use spotsne_store::{FileStore, MemoryStore, OwnedStore};
use spotsne_worker::{Executor, ThreadPools};

use crate::Client;
use budget::ResourceBudget;
use processes::WorkerProcesses;
pub use processes::set_worker_program;
use scratch::ScratchDirectory;

/// Slurm and Kubernetes both wait 30 seconds between SIGTERM and SIGKILL.
pub const CHECKPOINT_GRACE_PERIOD: Duration = Duration::from_secs(25);
pub const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);
pub const WORKER_TIMEOUT: Duration = Duration::from_secs(15);

/// The resources of a job that runs on this machine.
#[derive(Clone, Default)]
pub struct LocalOptions {
    /// The total thread count. By default, all that the process may use.
    pub threads: Option<usize>,
    /// The total memory limit in bytes. By default, all that the process may use.
    pub memory: Option<u64>,
    /// The number of worker processes. With 0, tasks run in this process.
    pub workers: usize,
    /// A directory that keeps the job's progress, so that running it again resumes it.
    pub state: Option<PathBuf>,
}

pub(crate) struct LocalCluster {
    coordinator: Coordinator,
    budget: ResourceBudget,
    workers: Workers,
    is_durable: bool,
    _scratch: Option<ScratchDirectory>,
}

enum Workers {
    InProcess(WorkerId),
    Processes(WorkerProcesses),
}

impl LocalCluster {
    pub async fn start(local: &LocalOptions, job: &Job) -> Result<Self, Error> {
        let threads = local.threads.unwrap_or_else(resources::get_thread_limit);
        let budget = ResourceBudget {
            threads,
            memory: local.memory.unwrap_or_else(resources::get_memory_limit),
            processes: local.workers,
        };
        let state = local.state.as_deref().map(StateDirectory::open).transpose()?;
        let is_durable = state.is_some();
        let (blobs, scratch) = match &state {
            Some(state) => (state.get_blob_directory(), None),
            None => ScratchDirectory::create().map(|directory| (directory.path().to_owned(), Some(directory)))?,
        };
        let file_store = FileStore::new(&blobs, is_durable);
        let cache_bytes = budget.compute_coordinator_memory().min(job.max_blob_cache_bytes);
        let store: Arc<dyn OwnedStore> = match local.workers {
            0 if !is_durable => Arc::new(MemoryStore::new(cache_bytes, file_store)),
            _ => Arc::new(file_store),
        };
        let settings = Settings {
            planner: create_planner(job.registry.clone()),
            checkpoint_interval: (is_durable || local.workers > 0).then_some(CHECKPOINT_INTERVAL),
            fixed_pool: Some(budget.create_pool()),
        };
        let coordinator = Coordinator::start_scheduler(settings, state, store.clone(), DataRoots::Unrestricted)?;
        let workers = match local.workers {
            0 => Workers::InProcess(join_in_process(&coordinator, &job.registry, store, budget)?),
            _ => {
                let welcome = service::create_register_response(Some(&blobs), is_durable, WORKER_TIMEOUT)?;
                Workers::Processes(WorkerProcesses::start(&coordinator, welcome, budget).await?)
            }
        };
        Ok(Self { coordinator, budget, workers, is_durable, _scratch: scratch })
    }

    pub fn create_client(&self) -> Client {
        Client::in_process(Connection::InProcess(service::build_local_routes(&self.coordinator)))
    }

    /// For `run.json`.
    pub fn report_resources(&self) -> Value {
        json!({"threads": self.budget.threads, "workers": self.budget.processes, "memory": self.budget.memory})
    }

    /// Returns only if the workers cannot be kept running.
    pub async fn wait_for_failure(&mut self) -> Error {
        match &mut self.workers {
            Workers::InProcess(_) => std::future::pending().await,
            Workers::Processes(processes) => processes.wait_for_failure().await,
        }
    }

    /// Takes a checkpoint first, if there is a state directory to keep it in.
    pub async fn stop(self) -> Result<(), Error> {
        let stopped = self
            .coordinator
            .stop_scheduler(if self.is_durable { CHECKPOINT_GRACE_PERIOD } else { Duration::ZERO })
            .await;
        match self.workers {
            Workers::InProcess(worker) => self.coordinator.remove_worker(worker),
            Workers::Processes(processes) => processes.stop().await,
        }
        stopped
    }
}

fn join_in_process(
    coordinator: &Coordinator,
    registry: &JobRegistry,
    store: Arc<dyn OwnedStore>,
    budget: ResourceBudget,
) -> Result<WorkerId, Error> {
    let (worker, receiver) = (coordinator.allocate_worker_id(), coordinator.clone());
    let executor =
        Mutex::new(Executor::new(registry.clone(), ThreadPools::new(budget.threads)?, store, move |message| {
            receiver.handle_worker_message(worker, message)
        }));
    // Reports list memory by process, and this is the coordinator's.
    let registration = RegisterRequest {
        name: "coordinator".to_owned(),
        threads: budget.threads as u32,
        memory: budget.create_pool().memory,
    };
    coordinator.add_worker(worker, registration, move |command| executor.lock().unwrap().handle_command(command));
    Ok(worker)
}
