//! The routes that manage tokens.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::Response;

use super::access::{Admin, Caller};
use super::extract::{Json, Path, Query};
use super::respond::{json, no_content};
use crate::api::Error;
use crate::api::{Access, IssuedToken, Token, TokenList};

/// What the caller may do
#[utoipa::path(
    get, path = "/v1/access", operation_id = "show_access",
    responses((status = 200, description = "The rights of the caller's token", body = Access)),
)]
pub(super) async fn access(Caller { api, grant }: Caller, _: Query) -> Result<Response, Error> {
    Ok(json(&api.broker.tokens.describe(grant)))
}

/// List the tokens
#[utoipa::path(
    get, path = "/v1/tokens", operation_id = "list_tokens",
    responses((status = 200, description = "Their names and rights", body = TokenList)),
)]
pub(super) async fn list(api: Admin, _: Query) -> Result<Response, Error> {
    Ok(json(&TokenList { tokens: api.broker.tokens.list().await? }))
}

/// Create a token
#[utoipa::path(
    post, path = "/v1/tokens", operation_id = "create_token",
    request_body = Token,
    responses((status = 201, description = "The token, whose text is never shown again", body = IssuedToken)),
)]
pub(super) async fn create(api: Admin, _: Query, Json(rights): Json<Token>) -> Result<Response, Error> {
    Ok((StatusCode::CREATED, json(&api.broker.tokens.create(rights).await?)).into_response())
}

/// Revoke a token
#[utoipa::path(
    delete, path = "/v1/tokens/{name}", operation_id = "revoke_token",
    params(("name" = String, Path)),
    responses((status = 204, description = "Revoked")),
)]
pub(super) async fn revoke(api: Admin, Path(name): Path<String>, _: Query, _: Json) -> Result<Response, Error> {
    api.broker.tokens.revoke(&name).await.map(|()| no_content())
}
