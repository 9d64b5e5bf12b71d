//! A job kind that is defined outside spotsne's crates runs on a coordinator and workers that only register it.

use std::net::Ipv4Addr;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use spotsne::runtime::{
    FileBindings, InputFile, JobKind, PlanContext, Stage, Task, TaskContext, TaskRegistry, validate_range,
};
use spotsne::{Cluster, ErrorKind, ExecutionTarget, Job, JobRegistry, MemoryInputs, Result, RunOptions};
use spotsne_coordinator::access::TokenRegistry;
use spotsne_coordinator::scheduler::{Settings, create_planner};
use spotsne_coordinator::{Coordinator, DataRoots, server, service};
use spotsne_core::Output;
use spotsne_proto::connection::ClusterFile;
use spotsne_proto::{RegisterRequest, Role};
use spotsne_worker::WorkerConnection;
use tokio::runtime::Runtime;

use crate::support::TestDirectory;
use crate::support::cluster::{self, wait_until};

/// Convert a text file to upper case
#[derive(Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct UppercaseOptions {
    input: InputFile,
    #[arg(short, long)]
    output: PathBuf,
    #[arg(long)]
    chunk_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct UppercaseReport {
    changed_count: usize,
}

struct Uppercase;

impl JobKind for Uppercase {
    const NAME: &str = "uppercase";
    type Options = UppercaseOptions;
    type Report = UppercaseReport;

    fn validate_options(options: &UppercaseOptions) -> Result<()> {
        validate_range("chunk_bytes", options.chunk_bytes, 1..=1024)
    }

    fn bind_files(options: &mut UppercaseOptions, files: &mut FileBindings) -> Result<()> {
        files.bind_output_directory(&mut options.output);
        files.bind_input("input", &mut options.input)
    }

    fn register_tasks(registry: &mut TaskRegistry) {
        registry.add_task::<ConvertChunk>();
    }

    async fn run_plan(
        &self,
        options: UppercaseOptions,
        context: &PlanContext,
    ) -> Result<(Vec<Output>, UppercaseReport)> {
        let (input, chunk_bytes) = (options.input.get_index()?, options.chunk_bytes.unwrap_or(1024));
        let size = context.get_input(input)?.size;
        let starts = (0..size).step_by(chunk_bytes as usize);
        let tasks = starts.map(|start| (ConvertChunk(start..size.min(start + chunk_bytes)), 2 * chunk_bytes));
        let converted = context.run_stage(Stage::new("convert", &input, tasks)).await?;
        let report = UppercaseReport { changed_count: converted.outputs.iter().sum() };
        Ok((vec![Output::new("upper.txt", converted.blobs)], report))
    }
}

#[derive(Serialize, Deserialize)]
struct ConvertChunk(Range<u64>);

impl Task for ConvertChunk {
    const NAME: &str = "uppercase.convert";
    type Broadcast = usize;
    type Output = usize;

    fn run_task(self, input: usize, context: &TaskContext) -> Result<usize> {
        let text = context.open_input(input)?.read_range(self.0)?;
        context.append_bytes(&text.to_ascii_uppercase())?;
        Ok(text.iter().filter(|byte| byte.is_ascii_lowercase()).count())
    }
}

/// Starts a coordinator and two workers that communicate over TCP. They stop when `runtime` is dropped.
fn start_cluster(runtime: &Runtime, registry: &JobRegistry, directory: &TestDirectory) -> Cluster {
    let _guard = runtime.enter();
    let store =
        spotsne_store::open_store(&spotsne_store::prepare_store(&directory.get_path("blobs")).unwrap(), false).unwrap();
    let settings = Settings { planner: create_planner(registry.clone()), checkpoint_interval: None, fixed_pool: None };
    let roots = DataRoots::from_paths(&[], &[], &directory.get_path("blobs")).unwrap();
    let coordinator = Coordinator::start_scheduler(settings, None, store, roots).unwrap();
    let listener = server::bind_listener((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let cluster_file = ClusterFile::new(listener.local_addr().unwrap().to_string(), "test-token".to_owned());
    let worker_settings = service::create_register_response(None, false, Duration::from_secs(60)).unwrap();
    let tokens = TokenRegistry::default().with_built_in_token(&cluster_file.token, Role::Admin);
    let routes = service::build_cluster_routes(&coordinator, worker_settings, tokens);
    runtime.spawn(server::serve_routes(listener, routes, None).unwrap());

    for name in ["first", "second"] {
        let registration = RegisterRequest { name: name.to_owned(), threads: 1, memory: 1 << 20 };
        let worker = WorkerConnection {
            registry: registry.clone(),
            registration,
            connect_timeout: None,
            relay_store: false,
            drain: Default::default(),
        };
        let cluster_file = cluster_file.clone();
        runtime.spawn(async move { worker.run_until_drained(move || Ok(cluster_file.clone())).await });
    }
    wait_until("the workers to register", || {
        coordinator.inspect_scheduler(|scheduler| scheduler.list_workers().len()) == 2
    });
    directory.write_file("cluster.toml", cluster_file.to_toml());
    Cluster { file: directory.get_path("cluster.toml"), address: None }
}

fn run_on_cluster(job: &Job, cluster: Cluster) -> Result<spotsne::JobResult> {
    let options = RunOptions { target: ExecutionTarget::Cluster(cluster), ..RunOptions::default() };
    spotsne::run(job, &options, |_| ControlFlow::Continue(()))
}

#[test]
fn external_job_kind_runs_on_a_cluster_from_flags_and_from_json() {
    let (directory, runtime) = (TestDirectory::new(), Runtime::new().unwrap());
    let registry = spotsne::jobs::create_registry().with_kind(Uppercase);
    let cluster = start_cluster(&runtime, &registry, &directory);
    let text = "Sparse codes. ".repeat(100);

    let inputs = MemoryInputs::from([("text".into(), text.clone().into())]);
    let job = registry.create_job_from_json("uppercase", json!({"input": "text", "chunk_bytes": 100}), inputs).unwrap();
    let result = run_on_cluster(&job, cluster.clone()).unwrap();
    assert_eq!(result.outputs["upper.txt"], text.to_uppercase());
    assert_eq!(result.parse_report::<Uppercase>().unwrap().changed_count, 1000);
    assert_eq!(result.report["job"], "uppercase");
    assert!(
        ["first", "second"].iter().all(|worker| result.report["peak_memory"][worker].is_u64()),
        "{}",
        result.report
    );

    directory.write_file("text.txt", "one gene");
    let args =
        ["uppercase".into(), directory.get_path("text.txt").into(), "-o".into(), directory.get_path("out").into()];
    run_on_cluster(&spotsne::cli::Request::parse(&registry, args).unwrap().job, cluster).unwrap();
    assert_eq!(directory.read_text("out/upper.txt"), "ONE GENE");
}

#[test]
fn coordinator_rejects_a_job_kind_that_it_has_not_registered() {
    let directory = TestDirectory::new();
    let _coordinator = cluster::start_coordinator(&directory, "");
    let options = UppercaseOptions { input: "text".into(), ..UppercaseOptions::default() };
    let job = Job::with_memory_inputs(Uppercase, options, MemoryInputs::from([("text".into(), "a".into())])).unwrap();
    let cluster = Cluster { file: directory.get_path("state/cluster.toml"), address: None };
    let Err(error) = run_on_cluster(&job, cluster) else { panic!("the job was accepted") };
    assert!(error.kind() == ErrorKind::BadInput && error.message.contains("got \"uppercase\""), "{error}");
}
