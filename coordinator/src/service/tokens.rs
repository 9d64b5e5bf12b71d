//! The `spotsne.v1.Tokens` service.

use std::sync::Arc;

use spotsne_proto::tokens_server::Tokens;
use spotsne_proto::{
    CreateTokenRequest, CreateTokenResponse, ListTokensRequest, ListTokensResponse, Role, TokenInfo, TokenRef,
};
use tonic::{Request, Response, Status};
use tracing::info;

use super::run_blocking;
use crate::Coordinator;
use crate::access::TokenRegistry;

pub struct TokenService {
    pub coordinator: Coordinator,
    pub tokens: Arc<TokenRegistry>,
}

#[tonic::async_trait]
impl Tokens for TokenService {
    async fn create_token(
        &self,
        request: Request<CreateTokenRequest>,
    ) -> Result<Response<CreateTokenResponse>, Status> {
        let (request, tokens) = (request.into_inner(), self.tokens.clone());
        let role = request.role();
        if role == Role::Unspecified {
            let message = format!("role must be ROLE_USER, ROLE_WORKER or ROLE_ADMIN, got {}", request.role);
            return Err(Status::invalid_argument(message));
        }
        // The jobs are checked too, since tokens.json may have been deleted or restored from a backup.
        let owns_jobs =
            self.coordinator.inspect_scheduler(|scheduler| scheduler.jobs().any(|job| job.owner() == request.name));
        let (token, info) = run_blocking(move || Ok(tokens.create_token(&request.name, role, owns_jobs))).await??;
        info!(name = %info.name, role = role.get_name(), "token created");
        Ok(Response::new(CreateTokenResponse { token, info: Some(info) }))
    }

    async fn list_tokens(&self, _: Request<ListTokensRequest>) -> Result<Response<ListTokensResponse>, Status> {
        Ok(Response::new(ListTokensResponse { tokens: self.tokens.list_tokens() }))
    }

    async fn revoke_token(&self, request: Request<TokenRef>) -> Result<Response<TokenInfo>, Status> {
        let tokens = self.tokens.clone();
        let info = run_blocking(move || Ok(tokens.revoke_token(&request.get_ref().name))).await??;
        info!(name = %info.name, "token revoked");
        Ok(Response::new(info))
    }
}
