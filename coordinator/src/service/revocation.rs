//! Ends the open gRPC streams of a token when it is revoked.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::Status;

use super::auth::is_grpc;

type FrameResult = Result<Frame<Bytes>, axum::Error>;

/// Runs a request whose streams, in both directions, end with `UNAUTHENTICATED` once `revocation` is cancelled.
pub async fn run_until_revoked(request: Request, next: Next, revocation: &CancellationToken) -> Response {
    let wrap_body = |body, create_last_frame| {
        let revocation = Some(Box::pin(revocation.clone().cancelled_owned()));
        Body::new(RevocableBody { body, revocation, create_last_frame })
    };
    let response = next.run(request.map(|body| wrap_body(body, create_error_frame))).await;
    if is_grpc(response.headers()) { response.map(|body| wrap_body(body, create_trailers_frame)) } else { response }
}

fn create_revoked_status() -> Status {
    Status::unauthenticated("the token has been revoked")
}

fn create_error_frame() -> FrameResult {
    Err(axum::Error::new(create_revoked_status()))
}

/// An error frame would reset the stream, which a client takes for a transient failure.
fn create_trailers_frame() -> FrameResult {
    let mut trailers = HeaderMap::new();
    create_revoked_status().add_header(&mut trailers).map_err(axum::Error::new)?;
    Ok(Frame::trailers(trailers))
}

struct RevocableBody {
    body: Body,
    /// `None` after the last frame.
    revocation: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    create_last_frame: fn() -> FrameResult,
}

impl HttpBody for RevocableBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<FrameResult>> {
        let this = self.get_mut();
        let Some(revocation) = &mut this.revocation else { return Poll::Ready(None) };
        let frame = Pin::new(&mut this.body).poll_frame(context);
        // Polled second, so that no frame that was sent after the revocation passes. A worker would otherwise fail a
        // job by reporting its own rejected blob request.
        if revocation.as_mut().poll(context).is_pending() {
            return frame;
        }
        (this.body, this.revocation) = (Body::empty(), None);
        Poll::Ready(Some((this.create_last_frame)()))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
