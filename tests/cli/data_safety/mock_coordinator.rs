//! A coordinator on loopback whose every response the test chooses.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use spotsne_proto::connection::ClusterFile;
use spotsne_proto::job_status::State;
use spotsne_proto::{Chunk, FetchRequest, JobRef, JobStatus, OutputInfo};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tonic::Code;
use tonic::codegen::http::{HeaderMap, Response};

use crate::support::{FileContents, TestDirectory};

pub const MOCK_FLAG: &str = "--cluster mock.toml";
/// The compression flag and the length that precede a gRPC message.
const FRAME_HEADER_BYTES: usize = 5;

#[derive(Clone, Debug)]
pub enum Reply {
    Message(Vec<u8>),
    GrpcError(Code),
    HttpError(u16),
    ResetStream(h2::Reason),
}

/// Takes the method's name and the first message of the request.
type Handler = dyn Fn(&str, &[u8]) -> Reply + Send + Sync;

/// Writes `mock.toml`, and serves until the returned runtime is dropped.
pub fn start_mock(directory: &TestDirectory, handle: impl Fn(&str, &[u8]) -> Reply + Send + Sync + 'static) -> Runtime {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let cluster = ClusterFile::new(listener.local_addr().unwrap().to_string(), "test-token".to_owned());
    directory.write_file("mock.toml", cluster.to_toml());
    let handle: Arc<Handler> = Arc::new(handle);
    runtime.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve_connection(socket, handle.clone()));
        }
    });
    runtime
}

/// Serves jobs that have succeeded, each given by its id, its kind and its outputs.
pub fn serve_results(directory: &TestDirectory, jobs: Vec<(&'static str, &'static str, FileContents)>) -> Runtime {
    start_mock(directory, move |method, request| {
        let id = JobRef::decode(request).unwrap().id;
        let (_, kind, files) = jobs.iter().find(|job| job.0 == id).unwrap();
        if method == "Fetch" {
            let data = files[&FetchRequest::decode(request).unwrap().name].clone().into();
            return Reply::Message(Chunk { data }.encode_to_vec());
        }
        let outputs = files.iter().map(|(name, bytes)| OutputInfo { name: name.clone(), size: bytes.len() as u64 });
        let (kind, state, report_json) = (kind.to_string(), State::Succeeded.into(), format!(r#"{{"id": "{id}"}}"#));
        let status = JobStatus { id, kind, state, report_json, outputs: outputs.collect(), ..JobStatus::default() };
        Reply::Message(status.encode_to_vec())
    })
}

/// Each file holds `label` and its own name.
pub fn create_outputs(label: &str, names: &[&str]) -> FileContents {
    names.iter().map(|name| (name.to_string(), format!("{label} {name}").into_bytes())).collect()
}

async fn serve_connection(socket: TcpStream, handle: Arc<Handler>) -> Result<(), h2::Error> {
    socket.set_nodelay(true).unwrap();
    let mut connection = h2::server::handshake(socket).await?;
    while let Some((request, mut responder)) = connection.accept().await.transpose()? {
        let handle = handle.clone();
        tokio::spawn(async move {
            let (head, mut body) = request.into_parts();
            let mut bytes = Vec::new();
            while let Some(chunk) = body.data().await.transpose()? {
                body.flow_control().release_capacity(chunk.len())?;
                bytes.extend(chunk);
            }
            let response = Response::builder().header("content-type", "application/grpc");
            match handle(head.uri.path().rsplit('/').next().unwrap(), &bytes[FRAME_HEADER_BYTES..]) {
                Reply::Message(message) => {
                    let mut stream = responder.send_response(response.body(()).unwrap(), false)?;
                    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
                    stream.send_data(Bytes::from(frame), false)?;
                    stream.send_trailers(HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]))?;
                }
                Reply::GrpcError(code) => {
                    responder.send_response(response.header("grpc-status", code as i32).body(()).unwrap(), true)?;
                }
                Reply::HttpError(status) => {
                    _ = responder.send_response(response.status(status).body(()).unwrap(), true)?
                }
                Reply::ResetStream(reason) => responder.send_reset(reason),
            }
            Ok::<_, h2::Error>(())
        });
    }
    Ok(())
}
