//! `spotsne jobs`

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use spotsne_coordinator::service::convert_list_to_json;
use spotsne_core::Error;
use spotsne_proto::connection::Cluster;
use spotsne_proto::job_status::State;
use spotsne_proto::{JobStatus, ListResponse};

use super::job_flags::print_result;
use super::progress::{Progress, describe_activity, escape_control_characters, print_message};
use super::signals::{self, Interrupted};
use super::values::ClusterFlags;
use crate::output::OutputWriter;
use crate::{Client, Destination, run};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  spotsne jobs list --cluster state/cluster.toml")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the jobs and the workers
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        cluster: ClusterFlags,
    },
    /// Show a job's progress until it ends, and fail if it fails
    Watch(JobArgs),
    /// Wait for a job to end, and write its outputs into a directory
    Fetch {
        #[command(flatten)]
        job: JobArgs,
        /// The directory for the outputs
        #[arg(short, long, value_name = "DIR")]
        output: PathBuf,
        /// Write the settings, times and peak memory as JSON
        #[arg(long, value_name = "FILE")]
        report: Option<PathBuf>,
    },
    /// Cancel a job and delete its data
    Cancel(JobArgs),
    /// Resume a job after a transient failure, such as a full disk
    Resume(JobArgs),
    /// Remove jobs that have ended, and delete their results
    Remove {
        /// The jobs' ids
        #[arg(value_name = "ID", required_unless_present = "ended")]
        ids: Vec<String>,
        /// Every job that has ended, except those that can be resumed and those whose results no one has fetched
        #[arg(long, conflicts_with = "ids")]
        ended: bool,
        /// With --ended, also delete the results that no one has fetched
        #[arg(long, requires = "ended", conflicts_with = "ids")]
        include_unfetched: bool,
        #[command(flatten)]
        cluster: ClusterFlags,
    },
}

#[derive(clap::Args)]
struct JobArgs {
    /// The job's id
    id: String,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        run::block_on(async {
            if !matches!(self.action, Action::Watch(_) | Action::Fetch { .. }) {
                return self.action.execute().await;
            }
            let signal = signals::listen_for_signals()?;
            tokio::select! {
                result = self.action.execute() => result,
                signal = signal => {
                    let message = format!("{}; the job goes on, and its result is kept", signal.describe_effect());
                    Err(Interrupted { signal, message }.into())
                }
            }
        })?
    }
}

impl Action {
    async fn execute(self) -> anyhow::Result<()> {
        match self {
            Self::List { json, cluster } => {
                let list = create_client(cluster).list().await?;
                io::stdout().write_all(
                    if json { format!("{:#}\n", convert_list_to_json(&list)) } else { format_list(&list) }.as_bytes(),
                )?;
            }
            Self::Watch(JobArgs { id, cluster }) => print_state(&watch_job(&mut create_client(cluster), &id).await?),
            Self::Fetch { job: JobArgs { id, cluster }, output, report } => {
                let (cluster, destination) = (Cluster::from(cluster), Destination::Directory(output));
                let mut writer = OutputWriter::new(&destination, report.as_deref(), [cluster.file.as_path()]);
                writer.check_writable()?;
                let mut client = create_client(cluster);
                let status = watch_job(&mut client, &id).await?;
                writer.protect_job_inputs(&status);
                let shown_notice_count = status.notices.len();
                let result = writer.write_result(&mut client, status, |_| {}).await?;
                result.status.notices[shown_notice_count..]
                    .iter()
                    .for_each(|it| print_message(format_args!("note: {it}")));
                print_result(&result);
            }
            Self::Cancel(JobArgs { id, cluster }) => print_state(&create_client(cluster).cancel(&id).await?),
            Self::Resume(JobArgs { id, cluster }) => print_state(&create_client(cluster).resume(&id).await?),
            Self::Remove { ended: true, include_unfetched, cluster, .. } => {
                remove_ended_jobs(&mut create_client(cluster), include_unfetched).await?;
            }
            Self::Remove { ids, cluster, .. } => {
                let mut client = create_client(cluster);
                for id in ids {
                    remove_job(&mut client, &id).await?;
                }
            }
        }
        Ok(())
    }
}

fn create_client(cluster: impl Into<Cluster>) -> Client {
    Client::new(cluster.into(), Duration::ZERO)
}

async fn remove_job(client: &mut Client, id: &str) -> Result<(), Error> {
    let job = client.remove(id).await?;
    print_message(format_args!("removed {}", describe_job(&job)));
    Ok(())
}

async fn remove_ended_jobs(client: &mut Client, include_unfetched: bool) -> Result<(), Error> {
    let (mut removed_count, mut kept_count) = (0, 0);
    for job in client.list().await?.jobs.iter().filter(|job| job.has_ended()) {
        let reason = match job.state() {
            _ if job.resumable => "it can be resumed",
            State::Succeeded if !job.is_fetched && !include_unfetched => "no one has fetched its result",
            _ => {
                remove_job(client, &job.id).await?;
                removed_count += 1;
                continue;
            }
        };
        print_message(format_args!("kept {}: {reason}", describe_job(job)));
        kept_count += 1;
    }
    print_message(format_args!("ended jobs: {removed_count} removed, {kept_count} kept"));
    if kept_count > 0 {
        print_message("hint: `spotsne jobs remove ID` removes a job that was kept");
    }
    Ok(())
}

fn describe_job(job: &JobStatus) -> String {
    let owner = if job.owner.is_empty() { String::new() } else { format!(" of {}", job.owner) };
    escape_control_characters(&format!("job {}{owner} ({} {}, {})", job.id, job.kind, job.title, format_state(job)))
}

async fn watch_job(client: &mut Client, id: &str) -> Result<JobStatus, Error> {
    let mut progress = Progress::new(false);
    let show = run::observe_until_break(client.subscribe_status(), |status| {
        progress.update(status);
        ControlFlow::Continue(())
    });
    let status = tokio::select! {
        status = client.watch(id) => status?,
        () = show => unreachable!("it never breaks"),
    };
    progress.update(&status);
    run::require_success(status)
}

fn format_state(job: &JobStatus) -> String {
    job.state().as_str_name().to_lowercase()
}

/// The coordinator's own token has no name.
fn format_owner(job: &JobStatus) -> &str {
    if job.owner.is_empty() { "-" } else { &job.owner }
}

fn print_state(job: &JobStatus) {
    print_message(format_args!("job {}: {}", job.id, format_state(job)));
}

fn format_list(list: &ListResponse) -> String {
    let jobs = list.jobs.iter().map(|job| {
        let detail = match (job.state(), &job.failure) {
            (State::Waiting | State::Running, _) => describe_activity(job),
            (State::Succeeded, _) if !job.is_fetched => "not fetched".to_owned(),
            (_, Some(error)) if job.resumable => format!("can be resumed: {error}"),
            (_, error) => error.as_ref().map(Error::to_string).unwrap_or_default(),
        };
        [job.id.clone(), job.kind.clone(), format_state(job), format_owner(job).to_owned(), job.title.clone(), detail]
    });
    let workers = list.workers.iter().map(|worker| {
        let memory = format!("{} of {}", ByteSize(worker.reserved_memory), ByteSize(worker.memory));
        let conditions = [("draining", worker.draining), ("stalled", worker.is_stalled), ("slow", worker.is_slow)];
        let detail = Vec::from_iter(conditions.iter().filter(|it| it.1).map(|it| it.0)).join(", ");
        let [threads, tasks, shards] = [worker.threads, worker.tasks, worker.shares].map(|count| count.to_string());
        [worker.name.clone(), threads, tasks, shards, memory, detail]
    });
    let jobs = format_table(["JOB", "KIND", "STATE", "OWNER", "INPUT", "DETAIL"], jobs);
    format!(
        "{jobs}\n{}",
        format_table(["WORKER", "THREADS", "TASKS", "EMBEDDINGS", "MEMORY GIVEN TO JOBS", "DETAIL"], workers)
    )
}

fn format_table<const N: usize>(headers: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [headers.map(String::from)]
        .into_iter()
        .chain(rows)
        .map(|row| row.map(|cell| escape_control_characters(&cell)))
        .collect();
    let widths: [_; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max());
    let line = |row: &[String; N]| {
        let pad = |(cell, width): (&String, Option<usize>)| format!("{cell:0$}  ", width.unwrap_or(0).min(80));
        row.iter().zip(widths).map(pad).collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
