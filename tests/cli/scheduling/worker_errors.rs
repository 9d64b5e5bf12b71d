//! A worker retries an unavailable coordinator indefinitely, and exits after a permanent error.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use spotsne_coordinator::server;
use spotsne_proto::connection::ClusterFile;
use tokio::runtime::Runtime;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::server::NamedService;
use tonic::service::Routes;

use crate::support::TestDirectory;
use crate::support::cluster::{self, wait_until};

/// Responds to every call with an HTTP status, as a proxy does.
#[derive(Clone)]
struct MockProxy {
    http_status: u16,
    call_count: Arc<AtomicUsize>,
}

impl NamedService for MockProxy {
    const NAME: &str = spotsne_proto::workers_server::SERVICE_NAME;
}

impl Service<http::Request<Body>> for MockProxy {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = std::future::Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: http::Request<Body>) -> Self::Future {
        self.call_count.fetch_add(1, Ordering::Relaxed);
        std::future::ready(Ok(http::Response::builder().status(self.http_status).body(Body::empty()).unwrap()))
    }
}

/// Returns the number of calls, and the worker's log if it exited before its seventh call.
fn run_worker_against_proxy(http_status: u16) -> (usize, Option<String>) {
    let (directory, runtime, call_count) =
        (TestDirectory::new(), Runtime::new().unwrap(), Arc::<AtomicUsize>::default());
    let _guard = runtime.enter();
    let listener = server::bind_listener((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let cluster_file = ClusterFile::new(listener.local_addr().unwrap().to_string(), "test-token".to_owned());
    directory.write_file("state/cluster.toml", cluster_file.to_toml());
    let routes = Routes::new(MockProxy { http_status, call_count: call_count.clone() });
    runtime.spawn(server::serve_routes(listener, routes, None).unwrap());

    let mut worker = cluster::start_worker(&directory, "worker", "");
    wait_until("an exit or 7 calls", || worker.has_exited() || call_count.load(Ordering::Relaxed) >= 7);
    let has_failed = worker.has_exited() && worker.wait().code() == Some(1);
    (call_count.load(Ordering::Relaxed), has_failed.then(|| worker.read_log()))
}

#[test]
fn worker_exits_after_permanent_errors_and_retries_transient_ones() {
    for (http_status, expected_call_count) in [(401, 1), (403, 1), (404, 1), (400, 5), (500, 5)] {
        let (call_count, log) = run_worker_against_proxy(http_status);
        assert_eq!(call_count, expected_call_count, "HTTP {http_status}");
        let log = log.unwrap();
        assert!(log.split_once("error: ").unwrap().1.contains(&http_status.to_string()), "{log}");
    }
    assert_eq!(run_worker_against_proxy(503).1, None);
}
