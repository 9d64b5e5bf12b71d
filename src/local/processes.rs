//! The worker processes of a local run.
//!
//! Each reads the coordinator's address and token from its standard input, and exits when that closes, so that none
//! outlives this process, even after SIGKILL.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::sync::OnceLock;
use std::time::Duration;

use spotsne_coordinator::{Coordinator, access, server, service};
use spotsne_core::Error;
use spotsne_proto::RegisterResponse;
use spotsne_proto::connection::ClusterFile;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::budget::ResourceBudget;

const MAX_RESTARTS: usize = 25;
#[cfg(windows)]
const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

static PROGRAM: OnceLock<(OsString, Vec<OsString>)> = OnceLock::new();

/// Sets the command that starts worker processes, if this executable does not accept `worker`. Later calls are ignored.
pub fn set_worker_program(program: OsString, first_args: Vec<OsString>) {
    PROGRAM.get_or_init(|| (program, first_args));
}

pub struct WorkerProcesses {
    /// The server, and one task for each worker. Aborting a task kills its process.
    tasks: JoinSet<Result<(), Error>>,
    stop: CancellationToken,
}

impl WorkerProcesses {
    /// Returns when all have joined, so that the first stage is spread as evenly as the rest.
    pub async fn start(
        coordinator: &Coordinator,
        welcome: RegisterResponse,
        budget: ResourceBudget,
    ) -> Result<Self, Error> {
        let listener = server::bind_listener((Ipv4Addr::LOCALHOST, 0).into())?;
        let cluster = ClusterFile::new(listener.local_addr()?.to_string(), access::generate_token()?);
        let (mut tasks, stop) = (JoinSet::new(), CancellationToken::new());
        let server =
            server::serve_routes(listener, service::build_worker_routes(coordinator, welcome, &cluster.token), None)?;
        let server = stop.clone().run_until_cancelled_owned(server);
        tasks.spawn(async { server.await.unwrap_or(Ok(())) });
        for worker in 0..budget.processes {
            let (program, first_args) = match PROGRAM.get() {
                Some(program) => program.clone(),
                None => (std::env::current_exe()?.into(), Vec::new()),
            };
            let mut command = Command::new(program);
            command.args(first_args).args(["worker", "--child", "--name"]).arg(format!("worker-{worker}"));
            command.arg("--threads").arg(budget.compute_worker_threads(worker).to_string());
            command.arg("--memory").arg(budget.compute_worker_memory().to_string());
            // A separate process group does not receive the terminal's SIGINT, so workers can still write a checkpoint.
            #[cfg(unix)]
            command.process_group(0);
            #[cfg(windows)]
            command.creation_flags(CREATE_NEW_PROCESS_GROUP);
            command.stdin(Stdio::piped()).kill_on_drop(true);
            tasks.spawn(supervise_worker(command, cluster.to_toml(), stop.clone()));
        }
        let mut processes = Self { tasks, stop };
        while coordinator.inspect_scheduler(|scheduler| scheduler.list_workers().len()) < budget.processes {
            if let Ok(error) = tokio::time::timeout(Duration::from_millis(1), processes.wait_for_failure()).await {
                return Err(error);
            }
        }
        Ok(processes)
    }

    pub async fn wait_for_failure(&mut self) -> Error {
        match self.tasks.join_next().await {
            Some(Ok(Err(error))) => error,
            _ => Error::internal("the workers' server has stopped"),
        }
    }

    /// Returns when all have exited, so that none still writes, and so that their time counts as this process's.
    pub async fn stop(self) {
        self.stop.cancel();
        self.tasks.join_all().await;
    }
}

/// Restarts a worker that a signal has killed, up to `MAX_RESTARTS` times.
async fn supervise_worker(mut command: Command, cluster: String, stop: CancellationToken) -> Result<(), Error> {
    for restart_count in 0.. {
        let mut child = command.spawn().map_err(|error| Error::internal(format!("cannot start a worker: {error}")))?;
        let mut stdin = child.stdin.take().expect("stdin is piped");
        // If the child has already exited, its exit status gives the cause.
        _ = stdin.write_all(format!("{cluster}\0").as_bytes()).await;
        let Some(status) = stop.run_until_cancelled(child.wait()).await.transpose()? else {
            return Ok(child.kill().await?);
        };
        // On Windows, the exit code of a crash is negative.
        if status.code().is_some_and(|code| code > 0) || restart_count == MAX_RESTARTS {
            return Err(Error::internal(format!("a worker process ended with {status}")));
        }
    }
    Ok(())
}
