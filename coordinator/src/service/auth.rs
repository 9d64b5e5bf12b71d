//! Middleware that validates the token, the role and the protocol version of every request.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use spotsne_proto::{PROTOCOL, PROTOCOL_HEADER, Role};
use tonic::Status;

use super::revocation::run_until_revoked;
use crate::access::{Caller, TokenRegistry};

/// Rejects unauthorised requests, and adds a [`Caller`] to the extensions of the others.
pub fn require_token(router: Router, tokens: Arc<TokenRegistry>) -> Router {
    router.layer(from_fn_with_state(tokens, authorise_request))
}

pub fn get_caller<T>(request: &tonic::Request<T>) -> Result<Caller, Status> {
    request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("the request has no caller"))
}

/// Returns the roles that may request `path`. A route that is not listed is for admins only.
fn list_allowed_roles(path: &str) -> &'static [Role] {
    match path.split('/').nth(1) {
        Some("spotsne.v1.Jobs" | "" | "page.css" | "page.js" | "status") => &[Role::User, Role::Admin],
        Some("spotsne.internal.Workers" | "spotsne.internal.Blobs") => &[Role::Worker, Role::Admin],
        Some(
            "grpc.health.v1.Health"
            | "grpc.reflection.v1.ServerReflection"
            | "grpc.reflection.v1alpha.ServerReflection",
        ) => &[Role::User, Role::Worker, Role::Admin],
        _ => &[Role::Admin],
    }
}

async fn authorise_request(State(tokens): State<Arc<TokenRegistry>>, mut request: Request, next: Next) -> Response {
    let headers = request.headers();
    let Some(caller) = extract_token(&request).and_then(|token| tokens.authenticate_token(&token)) else {
        let message = "the cluster's token is missing or wrong, or has been revoked";
        if is_grpc(headers) {
            return Status::unauthenticated(message).into_http();
        }
        let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="Any name, and the token as password""#)];
        return (StatusCode::UNAUTHORIZED, challenge, message).into_response();
    };
    let allowed_roles = list_allowed_roles(request.uri().path());
    if !allowed_roles.contains(&caller.role) {
        let expected = allowed_roles.iter().map(|role| role.get_name()).collect::<Vec<_>>().join(" or ");
        let message = format!("the token's role must be {expected}, got {}", caller.role.get_name());
        if is_grpc(headers) {
            return Status::permission_denied(message).into_http();
        }
        return (StatusCode::FORBIDDEN, message).into_response();
    }
    // Clients generated from the .proto files send no protocol header, and use only the stable API.
    let peer_protocol = String::from_utf8_lossy(get_header(headers, PROTOCOL_HEADER));
    if !peer_protocol.is_empty() && peer_protocol.split(' ').next() != Some(&PROTOCOL.to_string()) {
        let own_protocol = spotsne_proto::describe_protocol();
        let message =
            format!("protocol mismatch: the coordinator requires protocol {own_protocol}, got {peer_protocol}");
        return Status::failed_precondition(message).into_http();
    }
    request.extensions_mut().insert(caller.clone());
    match &caller.revocation {
        Some(revocation) => run_until_revoked(request, next, revocation).await,
        None => next.run(request).await,
    }
}

/// Browsers send the token as a Basic password, also on cross-site requests, so Basic is accepted only for GET (CSRF).
fn extract_token(request: &Request) -> Option<Vec<u8>> {
    let authorization = get_header(request.headers(), AUTHORIZATION.as_str());
    if let Some(token) = authorization.strip_prefix(b"Bearer ") {
        return Some(token.to_vec());
    }
    let credentials = authorization.strip_prefix(b"Basic ").filter(|_| request.method() == Method::GET)?;
    Some(BASE64_STANDARD.decode(credentials).ok()?.splitn(2, |&byte| byte == b':').nth(1)?.to_vec())
}

pub fn is_grpc(headers: &HeaderMap) -> bool {
    get_header(headers, CONTENT_TYPE.as_str()).starts_with(b"application/grpc")
}

fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> &'a [u8] {
    headers.get(name).map_or(&[], |value| value.as_bytes())
}
