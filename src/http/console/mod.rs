//! The console: one page, with nothing to build and nothing loaded from elsewhere.

use axum::http::header::ACCEPT;
use axum::http::{HeaderMap, StatusCode};

use super::access::Caller;
use super::answer::{Answer, typed};
use super::extract::Query;
use crate::api::{Code, Error};

const PAGE: &str = include_str!("page.html");

/// The console
#[utoipa::path(
    get, path = "/", operation_id = "console",
    responses((status = 200, description = "A page", body = String, content_type = "text/html")),
)]
pub(super) async fn page(caller: Result<Caller, Error>, _: Query, headers: HeaderMap) -> Answer {
    let mut response = typed("text/html; charset=utf-8", PAGE);
    let is_browser = headers.get(ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(b"text/html"));
    match caller {
        Ok(_) => {}
        // The page holds no data, and it is what asks a person for the token.
        Err(error) if error.code == Code::Unauthorized && is_browser => {
            *response.status_mut() = StatusCode::UNAUTHORIZED
        }
        Err(error) => return Err(error),
    }
    Ok(response)
}
