//! Embeds a table on a cluster, with one gRPC call for each step:
//! `cargo run --release --example grpc_client -- state/cluster.toml cells.csv OUTPUT_DIRECTORY`.

use std::path::PathBuf;
use std::time::Duration;

use spotsne::jobs::embed::{Embed, EmbedOptions};
use spotsne::jobs::stages::table::TableOptions;
use spotsne::{Client, Cluster, Destination, Error, Job};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[tokio::main(flavor = "current_thread")]
async fn main() -> spotsne::Result<()> {
    let args: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let Ok([cluster_file, table, output_directory]) = <[PathBuf; 3]>::try_from(args) else {
        return Err(Error::bad_input("expected 3 arguments: CLUSTER_FILE TABLE OUTPUT_DIRECTORY"));
    };
    let options = EmbedOptions {
        table: TableOptions { inputs: vec![table.into()], ..TableOptions::default() },
        output: "embedding.csv".into(),
        ..EmbedOptions::default()
    };
    let job = Job::new(Embed::default(), options)?;

    let mut client = Client::new(Cluster { file: cluster_file, address: None }, CONNECT_TIMEOUT);
    // Submitting again with the same key, options and inputs returns the same job, so this program can be restarted.
    let job_id = client.submit(&job, "grpc_client example", false).await?.id;
    println!("submitted job {job_id}");

    let mut statuses = client.subscribe_status();
    tokio::spawn(async move {
        let mut stage = String::new();
        while let Ok(status) = statuses.wait_for(|status| status.stage != stage).await {
            stage = status.stage.clone();
            println!("stage: {stage}");
        }
    });
    let result = client.fetch_outputs(&job_id, &Destination::Directory(output_directory)).await?;
    println!("wrote {:?} after {} iterations", result.files, result.parse_report::<Embed>()?.optimiser.iterations);
    client.remove(&job_id).await.map(drop)
}
