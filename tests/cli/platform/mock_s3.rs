//! A loopback S3 server that stores uploads and injects faults.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Read,
    Put,
    CreateUpload,
    PutPart,
    CompleteUpload,
    AbortUpload,
}

#[derive(Clone, Copy)]
pub enum Fault {
    /// Never answers the first request.
    StallOnce,
    /// Answers every request with this status.
    Status(u16),
}

#[derive(Default)]
pub struct Bucket {
    /// Keyed by `/BUCKET/KEY`.
    pub objects: BTreeMap<String, Vec<u8>>,
    /// The parts of each incomplete upload, keyed by path and part number.
    pub uploads: BTreeMap<String, BTreeMap<u32, Vec<u8>>>,
    /// Each request's operation and body length.
    pub requests: Vec<(Operation, usize)>,
    fault: Option<(Operation, Fault)>,
}

pub struct MockS3 {
    address: SocketAddr,
    bucket: Arc<Mutex<Bucket>>,
}

impl MockS3 {
    pub fn start(operation: Operation, fault: Fault) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let bucket = Arc::new(Mutex::new(Bucket { fault: Some((operation, fault)), ..Bucket::default() }));
        let server = Self { address: listener.local_addr().unwrap(), bucket: bucket.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let bucket = bucket.clone();
                thread::spawn(move || serve_request(&stream, &bucket));
            }
        });
        server
    }

    /// Sets the endpoint and static credentials, so that no request leaves the loopback interface.
    pub fn configure_command(&self, mut command: Command) -> Command {
        command.env("AWS_ENDPOINT_URL", format!("http://{}", self.address));
        command.envs([("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test")]);
        command
    }

    pub fn lock_bucket(&self) -> MutexGuard<'_, Bucket> {
        self.bucket.lock().unwrap()
    }
}

fn serve_request(mut stream: &TcpStream, bucket: &Mutex<Bucket>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(request_line) = head.first() else { return Ok(()) };
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let words: Vec<_> = request_line.split(' ').collect();
    let response = bucket.lock().unwrap().handle_request(words[0], words[1], body);
    let Some((status, body)) = response else {
        // Holds the connection open until the client closes it.
        return io::copy(&mut reader, &mut io::sink()).map(drop);
    };
    let length = body.len();
    write!(stream, "HTTP/1.1 {status} \r\netag: \"1\"\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}")
}

impl Bucket {
    /// Returns the status and the body of the response, or `None` to stall.
    fn handle_request(&mut self, method: &str, target: &str, body: Vec<u8>) -> Option<(u16, &'static str)> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let part_number = query.split('&').find_map(|pair| pair.strip_prefix("partNumber=")?.parse().ok());
        let operation = match (method, query.contains("uploadId=")) {
            ("PUT", false) => Operation::Put,
            ("PUT", true) => Operation::PutPart,
            ("POST", false) => Operation::CreateUpload,
            ("POST", true) => Operation::CompleteUpload,
            ("DELETE", true) => Operation::AbortUpload,
            _ => Operation::Read,
        };
        self.requests.push((operation, body.len()));
        match self.fault.filter(|(faulty_operation, _)| *faulty_operation == operation) {
            Some((_, Fault::Status(status))) => return Some((status, "")),
            Some((_, Fault::StallOnce)) => {
                self.fault = None;
                return None;
            }
            None => {}
        }
        let path = path.to_owned();
        match operation {
            Operation::Read => return Some((404, "")),
            Operation::Put => _ = self.objects.insert(path, body),
            Operation::PutPart => _ = self.uploads.get_mut(&path).unwrap().insert(part_number.unwrap(), body),
            Operation::AbortUpload => _ = self.uploads.remove(&path),
            Operation::CreateUpload => {
                self.uploads.insert(path, BTreeMap::new());
                return Some((
                    200,
                    "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>",
                ));
            }
            Operation::CompleteUpload => {
                let parts: Vec<_> = self.uploads.remove(&path).unwrap().into_values().collect();
                self.objects.insert(path, parts.concat());
                return Some((200, "<CompleteMultipartUploadResult><ETag>1</ETag></CompleteMultipartUploadResult>"));
            }
        }
        Some((200, ""))
    }
}
