//! Authentication, authorisation, TLS, and the restriction of jobs to the data roots.

mod data_roots;
mod permissions;
mod submissions;
mod tokens;
mod transport;

use std::io::{Read, Write};
use std::net::TcpStream;

use spotsne_core::InputInfo;
use spotsne_proto::connection::ClusterFile;
use spotsne_proto::jobs_client::JobsClient;
use spotsne_proto::submit_request::Part;
use spotsne_proto::{EmbedSpec, JobSpec, JobStatus, Submission, SubmitRequest, job_spec};
use tonic::Status;
use tonic::transport::Channel;

use crate::support::TestDirectory;
use crate::support::cluster::CLUSTER_FLAG;

const ADMIN_FILE: &str = "state/cluster.toml";

fn read_cluster_file(directory: &TestDirectory, name: &str) -> ClusterFile {
    ClusterFile::from_path(&directory.get_path(name)).unwrap()
}

/// Creates a token, and returns its cluster file, `{name}.toml`.
fn create_token(directory: &TestDirectory, name: &str, role: &str) -> ClusterFile {
    directory.run_expect_success(&format!("tokens create {name} --role {role} -o {name}.toml {CLUSTER_FLAG}"));
    read_cluster_file(directory, &format!("{name}.toml"))
}

fn revoke_token(directory: &TestDirectory, name: &str) {
    directory.run_expect_success(&format!("tokens revoke {name} {CLUSTER_FLAG}"));
}

async fn connect_without_token(directory: &TestDirectory) -> Channel {
    let url = format!("http://{}", read_cluster_file(directory, ADMIN_FILE).address);
    Channel::from_shared(url).unwrap().connect().await.unwrap()
}

/// Returns the status code and the body, or 0 if the response is not HTTP. An empty `authorization` is omitted.
fn send_http_get(directory: &TestDirectory, path: &str, authorization: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(read_cluster_file(directory, ADMIN_FILE).address).unwrap();
    let header = if authorization.is_empty() { String::new() } else { format!("Authorization: {authorization}\r\n") };
    stream.write_all(format!("GET {path} HTTP/1.0\r\n{header}\r\n").as_bytes()).unwrap();
    let mut response = Vec::new();
    _ = stream.read_to_end(&mut response);
    let response = String::from_utf8_lossy(&response);
    let code = response.split(' ').nth(1).and_then(|code| code.parse().ok());
    (code.unwrap_or(0), response.split_once("\r\n\r\n").unwrap_or_default().1.to_owned())
}

fn describe_upload(name: &str, size: u64) -> InputInfo {
    InputInfo { name: name.into(), size, ..InputInfo::default() }
}

fn describe_file(directory: &TestDirectory, path: &str) -> InputInfo {
    InputInfo { name: "t.npy".into(), location: directory.get_path(path).display().to_string(), ..InputInfo::default() }
}

/// Returns the messages that submit an embedding of `inputs`, whose uploaded bytes are `data`.
fn build_submit_requests(request_id: &str, inputs: Vec<InputInfo>, data: &[u8]) -> [SubmitRequest; 2] {
    let embed = EmbedSpec { exaggeration_iterations: Some(5), most_iterations: Some(10), ..EmbedSpec::default() };
    let spec = Some(JobSpec { inputs, kind: Some(job_spec::Kind::Embed(embed)) });
    let submission = Submission { request_id: request_id.into(), spec, ..Submission::default() };
    [Part::Submission(submission), Part::Data(data.to_vec().into())].map(|part| SubmitRequest { part: Some(part) })
}

async fn submit_job(
    holder: &ClusterFile,
    request_id: &str,
    input: InputInfo,
    data: &[u8],
) -> Result<JobStatus, Status> {
    let requests = tokio_stream::iter(build_submit_requests(request_id, vec![input], data));
    Ok(JobsClient::new(holder.connect().await.unwrap()).submit(requests).await?.into_inner())
}

#[cfg(unix)]
fn get_file_mode(directory: &TestDirectory, name: &str) -> u32 {
    std::os::unix::fs::MetadataExt::mode(&directory.get_path(name).metadata().unwrap()) & 0o777
}

#[cfg(unix)]
fn set_file_mode(directory: &TestDirectory, name: &str, mode: u32) {
    std::fs::set_permissions(directory.get_path(name), std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
}
