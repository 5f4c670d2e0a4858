//! Serving the console, whose files are in `console/`. It has nothing to build, and loads nothing from elsewhere.

use axum::http::header::{ACCEPT, CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::Response;
use include_dir::{Dir, include_dir};

use super::access::Caller;
use super::extract::{Path, Query};
use super::respond::typed;
use crate::api::{Code, Error};
use crate::broker::Audience;

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/console");

/// The page runs its own scripts and no others, talks only to its node, and cannot be framed.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
                      form-action 'none'; base-uri 'none'; frame-ancestors 'none'";

/// The console
#[utoipa::path(
    get, path = "/", operation_id = "console",
    responses((status = 200, description = "A page", body = String, content_type = "text/html")),
)]
pub(super) async fn page(caller: Result<Caller, Error>, _: Query, headers: HeaderMap) -> Result<Response, Error> {
    let mut response = embedded("index.html")?;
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

/// One of the page's scripts and styles. A browser sends no token for these, and they are the same in every cluster.
pub(super) async fn file(Path(path): Path<String>) -> Result<Response, Error> {
    embedded(&path)
}

/// The console marks its requests with a header.
pub(super) fn audience(headers: &HeaderMap) -> Audience {
    if headers.contains_key("waxwing-console") { Audience::Console } else { Audience::Program }
}

fn embedded(path: &str) -> Result<Response, Error> {
    let file = FILES.get_file(path).ok_or_else(|| Error::new(Code::RouteNotFound, "the console has no such file"))?;
    let media_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js" | "mjs") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    let mut response = typed(media_type, file.contents());
    let headers = response.headers_mut();
    headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    // After an upgrade, a browser must not mix the files of two releases.
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    Ok(response)
}
