//! `spotsne worker`

use std::io::{self, BufRead};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use spotsne_proto::RegisterRequest;
use spotsne_proto::connection::{Cluster, ClusterFile};
use spotsne_runtime::{JobRegistry, resources};
use spotsne_worker::WorkerConnection;
use tokio_util::sync::CancellationToken;

use super::{signals, values};
use crate::local::budget::compute_job_memory;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  spotsne worker --cluster state/cluster.toml --memory 16G")]
pub struct Args {
    /// A cluster file with a worker or admin token; the worker waits for it to appear
    #[arg(long, value_name = "FILE", required_unless_present = "child")]
    cluster: Option<PathBuf>,
    /// Connect to this instead of the address in the cluster file
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<String>,
    /// The name of this worker in logs and reports [default: HOST-PID]
    #[arg(long)]
    name: Option<String>,
    /// The number of compute threads [default: all]
    #[arg(long, value_name = "N", value_parser = values::create_count_parser(1))]
    threads: Option<usize>,
    /// The memory limit, such as 8G [default: the limit of the machine, cgroup or Slurm job]
    #[arg(long, value_name = "SIZE", value_parser = values::parse_size)]
    memory: Option<u64>,
    /// Exit when the coordinator has been unreachable for this long [default: never]
    #[arg(long, value_name = "SECONDS", value_parser = values::parse_seconds)]
    connect_timeout: Option<Duration>,
    /// Send intermediate data through the coordinator, even if this worker can see its state directory
    #[arg(long)]
    relay_store: bool,
    /// Connect to the coordinator in the parent process
    #[arg(long, hide = true)]
    pub child: bool,
}

impl Args {
    pub fn run(self, registry: &JobRegistry) -> anyhow::Result<()> {
        let registration = RegisterRequest {
            name: self.name.unwrap_or_else(|| format!("{}-{}", resources::get_host_name(), std::process::id())),
            threads: self.threads.unwrap_or_else(resources::get_thread_limit) as u32,
            memory: compute_job_memory(self.memory.unwrap_or_else(resources::get_memory_limit)),
        };
        let connection = WorkerConnection {
            registry: registry.clone(),
            registration,
            connect_timeout: self.connect_timeout,
            relay_store: self.relay_store,
            drain: CancellationToken::new(),
        };
        // One thread does all network I/O, so that a superstep wakes no more threads than it must.
        crate::run::block_on_with(&mut tokio::runtime::Builder::new_current_thread(), async {
            let (signal, drain) = (signals::listen_for_signals()?, connection.drain.clone());
            tokio::spawn(async move {
                signal.await;
                drain.cancel();
            });
            let Some(file) = self.cluster else {
                let cluster = read_cluster_file_from_parent()?;
                return Ok(connection.run_until_drained(|| Ok(cluster.clone())).await?);
            };
            let cluster = Cluster { file, address: self.address };
            Ok(connection.run_until_drained(|| cluster.read_file()).await?)
        })?
    }
}

/// Reads the cluster file from standard input, and ends the process when that closes.
fn read_cluster_file_from_parent() -> anyhow::Result<ClusterFile> {
    let text = io::stdin().lock().split(0).next().transpose()?.unwrap_or_default();
    std::thread::spawn(|| {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0);
    });
    ClusterFile::from_toml(&String::from_utf8(text)?)
        .map_err(|cause| anyhow!("cannot read the cluster file from the parent: {cause}"))
}
