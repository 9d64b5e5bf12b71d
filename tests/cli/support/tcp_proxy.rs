//! A TCP proxy between one worker and its coordinator, which simulates latency, a partition and a hung store.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{sleep, spawn};
use std::time::Duration;

use spotsne_proto::connection::ClusterFile;

/// The start of a test worker's name. Only the connection that carries its commands contains it.
const WORKER_NAME_PREFIX: &[u8] = b"worker";

pub struct TcpProxy {
    pub address: String,
    state: Arc<ProxyState>,
}

struct ProxyState {
    is_partitioned: AtomicBool,
    are_blobs_stalled: AtomicBool,
    latency_microseconds: AtomicU64,
    is_closed: AtomicBool,
    is_upstream_paused: Box<dyn Fn() -> bool + Send + Sync>,
}

impl TcpProxy {
    /// Starts a proxy to the coordinator in `cluster_file`. It delays the worker's data while `is_upstream_paused`.
    pub fn start_listening(
        cluster_file: PathBuf,
        is_upstream_paused: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(ProxyState {
            is_partitioned: false.into(),
            are_blobs_stalled: false.into(),
            latency_microseconds: 0.into(),
            is_closed: false.into(),
            is_upstream_paused: Box::new(is_upstream_paused),
        });
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), state: state.clone() };
        spawn(move || {
            for worker in listener.incoming().flatten().take_while(|_| !state.is_closed.load(Ordering::Relaxed)) {
                let Ok(cluster) = ClusterFile::from_path(&cluster_file) else { continue };
                let Ok(coordinator) = TcpStream::connect(cluster.address) else { continue };
                for (source, destination, is_upstream) in
                    [(&worker, &coordinator, true), (&coordinator, &worker, false)]
                {
                    let (state, source, destination) =
                        (state.clone(), source.try_clone().unwrap(), destination.try_clone().unwrap());
                    spawn(move || state.forward_stream(source, destination, is_upstream));
                }
            }
        });
        proxy
    }

    /// During a partition, data and connection shutdowns are delayed in both directions. Nothing is dropped.
    pub fn set_partitioned(&self, is_partitioned: bool) {
        self.state.is_partitioned.store(is_partitioned, Ordering::Relaxed);
    }

    /// Delays the worker's blob requests, as a hung disk would, while its commands and heartbeats continue.
    pub fn set_blobs_stalled(&self, are_stalled: bool) {
        self.state.are_blobs_stalled.store(are_stalled, Ordering::Relaxed);
    }

    /// Delays each read of the worker's data by `latency`.
    pub fn set_latency(&self, latency: Duration) {
        self.state.latency_microseconds.store(latency.as_micros() as u64, Ordering::Relaxed);
    }
}

impl ProxyState {
    fn forward_stream(&self, mut source: TcpStream, mut destination: TcpStream, is_upstream: bool) {
        _ = destination.set_nodelay(true);
        let mut buffer = vec![0; 256 << 10];
        let (mut carries_commands, mut offset) = (false, 0);
        loop {
            let byte_count = source.read(&mut buffer).unwrap_or(0);
            // The registration is the first request on its connection.
            carries_commands |= offset < 1024
                && buffer[..byte_count.min(1024)].windows(WORKER_NAME_PREFIX.len()).any(|it| it == WORKER_NAME_PREFIX);
            offset += byte_count;
            if is_upstream {
                sleep(Duration::from_micros(self.latency_microseconds.load(Ordering::Relaxed)));
            }
            let is_stalled = || !carries_commands && self.are_blobs_stalled.load(Ordering::Relaxed);
            let is_blocked = || {
                self.is_partitioned.load(Ordering::Relaxed)
                    || is_upstream && (is_stalled() || (self.is_upstream_paused)())
            };
            while !self.is_closed.load(Ordering::Relaxed) && is_blocked() {
                sleep(Duration::from_millis(2));
            }
            if byte_count == 0 || destination.write_all(&buffer[..byte_count]).is_err() {
                _ = destination.shutdown(Shutdown::Both);
                return;
            }
        }
    }
}

impl Drop for TcpProxy {
    fn drop(&mut self) {
        self.state.is_closed.store(true, Ordering::Relaxed);
        // Unblocks the listener thread, so that it observes `is_closed`.
        _ = TcpStream::connect(&self.address);
    }
}
