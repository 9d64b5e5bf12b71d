//! `spotsne coordinator`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use spotsne_coordinator::access::{self, Access, AccessSettings, CertificateFiles};
use spotsne_coordinator::scheduler::{Settings, create_planner};
use spotsne_coordinator::{Coordinator, DataRoots, StateDirectory, server, service};
use spotsne_runtime::{JobRegistry, resources};
use tokio::runtime::Builder;
use tracing::info;

use super::{signals, values};
use crate::local::{CHECKPOINT_GRACE_PERIOD, CHECKPOINT_INTERVAL, WORKER_TIMEOUT};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  spotsne coordinator --state state --listen 0.0.0.0:7470 --data-root /data")]
pub struct Args {
    /// The directory for jobs, results and cluster.toml
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    /// Use 0.0.0.0:PORT to accept other machines; port 0 selects a free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// The address that workers and clients connect to [default: this host's name and addresses]
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<String>,
    /// A directory or s3:// URL that all workers can reach [default: the state directory]
    #[arg(long, value_name = "URL")]
    store: Option<PathBuf>,
    /// A directory or s3:// URL whose files jobs may read in place; may be repeated
    #[arg(long, value_name = "DIR")]
    data_root: Vec<PathBuf>,
    /// Take the admin's token from this file [default: generate one]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Accept the token in this file, with the worker role
    #[arg(long, value_name = "FILE")]
    worker_token_file: Option<PathBuf>,
    /// Write a cluster file with the worker role, and keep its token across restarts
    #[arg(long, value_name = "FILE")]
    worker_cluster_file: Option<PathBuf>,
    /// Encrypt connections [default: on, except on loopback]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    tls: Option<bool>,
    /// Your own PEM certificate chain [default: generate one]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// The PEM key of --tls-certificate
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
    /// The PEM certificate that workers and clients should trust [default: --tls-certificate]
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_authority: Option<PathBuf>,
    /// The minimum time between an embedding's checkpoints [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = values::parse_seconds)]
    checkpoint_every: Option<Duration>,
    /// The timeout after which the work of a silent, stalled or very slow worker is reassigned [default: 15]
    #[arg(long, value_name = "SECONDS", value_parser = values::parse_seconds)]
    worker_timeout: Option<Duration>,
}

impl Args {
    pub fn run(self, registry: &JobRegistry) -> anyhow::Result<()> {
        let threads = resources::get_thread_limit().div_ceil(2).min(8);
        crate::run::block_on_with(Builder::new_multi_thread().worker_threads(threads), self.serve(registry))?
    }

    async fn serve(self, registry: &JobRegistry) -> anyhow::Result<()> {
        let signal = signals::listen_for_signals()?;
        let state = StateDirectory::open(&self.state)?;
        let access_settings = self.get_access_settings();
        let Access { listener, identity, cluster, tokens } = Access::open(&access_settings, state.path())?;
        let location = self.store.as_deref().map(spotsne_store::prepare_store).transpose()?;
        let store_path = location.clone().unwrap_or_else(|| state.get_blob_directory());
        let store = spotsne_store::open_store(&store_path, true)?;
        let private_paths = [access_settings.list_private_files(), vec![state.path().to_owned()]].concat();
        let roots = DataRoots::from_paths(&self.data_root, &private_paths, &store_path)?;
        let worker_timeout = self.worker_timeout.unwrap_or(WORKER_TIMEOUT);
        let mut register_response = service::create_register_response(location.as_deref(), true, worker_timeout)?;
        if location.is_none() {
            service::offer_blob_directory(&mut register_response, &store_path)?;
        }
        let checkpoint_interval = Some(self.checkpoint_every.unwrap_or(CHECKPOINT_INTERVAL));
        let settings = Settings { planner: create_planner(registry.clone()), checkpoint_interval, fixed_pool: None };

        let coordinator = Coordinator::start_scheduler(settings, Some(state), store, roots)?;
        coordinator.set_worker_timeout(worker_timeout);
        let tls = identity.is_some();
        let routes = service::build_cluster_routes(&coordinator, register_response, tokens);
        let server = tokio::spawn(server::serve_routes(listener, routes, identity)?);
        let cluster_path = access::get_cluster_file_path(&self.state);
        access::write_cluster_file(&cluster, &cluster_path)?;
        info!(address = %cluster.address, tls, cluster = %cluster_path.display(), "listening");
        tokio::select! {
            result = server => result??,
            () = release_memory_periodically() => {}
            _ = signal => info!("checkpointing"),
        }
        coordinator.stop_scheduler(CHECKPOINT_GRACE_PERIOD).await?;
        info!("stopped");
        Ok(())
    }

    fn get_access_settings(&self) -> AccessSettings {
        let own = |(chain, key)| CertificateFiles { chain, key, authority: self.tls_authority.clone() };
        AccessSettings {
            listen: self.listen,
            advertise: self.advertise.clone(),
            token_file: self.token_file.clone(),
            worker_token_file: self.worker_token_file.clone(),
            worker_cluster_file: self.worker_cluster_file.clone(),
            tls: self.tls,
            certificate: self.tls_certificate.clone().zip(self.tls_key.clone()).map(own),
        }
    }
}

/// Blobs are relayed on many threads, and each would keep its buffers.
async fn release_memory_periodically() {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        resources::release_free_memory();
    }
}
