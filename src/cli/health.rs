//! `spotsne health`

use std::time::Duration;

use anyhow::Context;
use spotsne_coordinator::server::check_health;
use spotsne_proto::connection::Cluster;

use super::values::ClusterFlags;

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  spotsne health --cluster state/cluster.toml")]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let cluster = Cluster::from(self.cluster).read_file()?;
        let result =
            crate::run::block_on(async { tokio::time::timeout(RESPONSE_TIMEOUT, check_health(&cluster)).await })?;
        Ok(result.with_context(|| format!("the coordinator did not respond in {RESPONSE_TIMEOUT:?}"))??)
    }
}
