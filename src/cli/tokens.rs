//! `spotsne tokens`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde_json::{Value, json};
use spotsne_core::Error;
use spotsne_proto::connection::{Cluster, ClusterFile, Connection};
use spotsne_proto::tokens_client::TokensClient;
use spotsne_proto::{CreateTokenRequest, ListTokensRequest, Role, TokenInfo, TokenRef};
use tempfile::NamedTempFile;

use super::progress::print_message;
use super::values::ClusterFlags;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  spotsne tokens create alice -o alice.toml --cluster state/cluster.toml
  spotsne tokens create nodes --role worker -o worker.toml --cluster state/cluster.toml
  spotsne tokens revoke alice --cluster state/cluster.toml")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a token, and write a cluster file for its holder
    Create {
        /// The holder's name, which no earlier token may have had
        name: String,
        /// What the holder may do
        #[arg(long, default_value = "user")]
        role: RoleFlag,
        /// The new cluster file, which must not exist
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        #[command(flatten)]
        cluster: ClusterFlags,
    },
    /// Show the names and roles of the tokens
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        cluster: ClusterFlags,
    },
    /// Reject a token from now on, and end its open calls
    Revoke {
        /// The token's name
        name: String,
        #[command(flatten)]
        cluster: ClusterFlags,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RoleFlag {
    /// Submit jobs, and access only those
    User,
    /// Run tasks
    Worker,
    /// Access every job, run tasks, read the metrics and manage tokens
    Admin,
}

impl From<RoleFlag> for Role {
    fn from(flag: RoleFlag) -> Self {
        match flag {
            RoleFlag::User => Self::User,
            RoleFlag::Worker => Self::Worker,
            RoleFlag::Admin => Self::Admin,
        }
    }
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        crate::run::block_on(self.action.execute())?
    }
}

impl Action {
    async fn execute(self) -> anyhow::Result<()> {
        match self {
            Self::Create { name, role, output, cluster } => {
                create_token(&cluster.into(), &name, role.into(), &output).await?;
                print_message(format_args!("wrote {}, with the token of {name}", output.display()));
            }
            Self::List { json, cluster } => {
                let response = connect_client(&cluster.into()).await?.list_tokens(ListTokensRequest {}).await;
                let tokens = response.map_err(Error::from)?.into_inner().tokens;
                io::stdout().write_all(if json { format_json(&tokens) } else { format_list(&tokens) }.as_bytes())?;
            }
            Self::Revoke { name, cluster } => {
                let response = connect_client(&cluster.into()).await?.revoke_token(TokenRef { name }).await;
                print_message(format_args!("token {}: revoked", response.map_err(Error::from)?.get_ref().name));
            }
        }
        Ok(())
    }
}

async fn connect_client(cluster: &Cluster) -> Result<TokensClient<Connection>, Error> {
    Ok(TokensClient::new(cluster.read_file()?.connect().await?))
}

/// Checks `output` before it creates the token, since a name can be used only once.
async fn create_token(cluster: &Cluster, name: &str, role: Role, output: &Path) -> anyhow::Result<()> {
    let context = format!("cannot write {}", output.display());
    if output.symlink_metadata().is_ok() {
        bail!("{context}: it exists, and a cluster file never replaces a file");
    }
    // A temporary file has mode 0600 from its creation.
    let directory = std::path::absolute(output)?.parent().map(Path::to_owned).unwrap_or_default();
    let mut file =
        NamedTempFile::new_in(directory).map_err(|error| io::Error::from(error.kind())).context(context.clone())?;
    // The holder gets the coordinator's addresses, not this command's `--address`.
    let template = ClusterFile::from_path(&cluster.file)?;

    let request = CreateTokenRequest { name: name.to_owned(), role: role.into() };
    let token = connect_client(cluster).await?.create_token(request).await.map_err(Error::from)?.into_inner().token;
    let write_file = || {
        file.write_all(ClusterFile { token, ..template }.to_toml().as_bytes())?;
        file.persist_noclobber(output)?.sync_all()
    };
    write_file().with_context(|| format!("{context}, so revoke the token {name} and create another"))
}

fn format_json(tokens: &[TokenInfo]) -> String {
    let convert_token = |token: &TokenInfo| {
        json!({
            "name": token.name, "role": token.role().get_name(),
            "created_unix_seconds": token.created_unix_seconds, "is_revoked": token.is_revoked,
        })
    };
    format!("{:#}\n", json!({"tokens": tokens.iter().map(convert_token).collect::<Value>()}))
}

fn format_list(tokens: &[TokenInfo]) -> String {
    let rows = tokens
        .iter()
        .map(|token| (if token.is_revoked { "revoked" } else { "valid" }, token.role().get_name(), &*token.name));
    let rows = [("STATE", "ROLE", "NAME")].into_iter().chain(rows);
    rows.map(|(state, role, name)| format!("{state:9}{role:8}{name}\n")).collect()
}
