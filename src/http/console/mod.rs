//! The console: one page, with nothing to build and nothing loaded from elsewhere.

use std::sync::LazyLock;

use axum::http::header::{ACCEPT, CONTENT_SECURITY_POLICY};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::Response;
use base64::prelude::*;
use ring::digest::{SHA256, digest};

use super::access::Caller;
use super::extract::Query;
use super::respond::typed;
use crate::api::{Code, Error};

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = concat!(
    include_str!("api.js"),
    include_str!("dom.js"),
    include_str!("cluster.js"),
    include_str!("load.js"),
    include_str!("topics.js"),
    include_str!("tail.js"),
    include_str!("main.js"),
);

static PAGE: LazyLock<String> =
    LazyLock::new(|| include_str!("page.html").replace("/* style */", STYLE).replace("/* script */", SCRIPT));

/// The page runs its own script and no other, talks only to its node, and cannot be framed.
static POLICY: LazyLock<HeaderValue> = LazyLock::new(|| {
    // A browser hashes the text as it has parsed it, and a checkout may have CRLF.
    let [style, script] =
        [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(digest(&SHA256, text.replace('\r', "").as_bytes())));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
         img-src data:; form-action 'none'; frame-ancestors 'none'"
    );
    policy.parse().expect("it is ASCII")
});

/// The console
#[utoipa::path(
    get, path = "/", operation_id = "console",
    responses((status = 200, description = "A page", body = String, content_type = "text/html")),
)]
pub(super) async fn page(caller: Result<Caller, Error>, _: Query, headers: HeaderMap) -> Result<Response, Error> {
    let mut response = typed("text/html; charset=utf-8", PAGE.as_str());
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, POLICY.clone());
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
