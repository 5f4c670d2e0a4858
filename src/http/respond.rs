//! Responses: JSON, and errors as `application/problem+json`.

use axum::body::Body;
use axum::http::header::{ACCEPT_ENCODING, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::Serialize;
use utoipa::ToSchema;

use crate::api::{Code, Error, json};
use crate::broker::Permit;

pub(super) const PROBLEM_MEDIA_TYPE: &str = "application/problem+json";

pub(super) fn typed(media_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

pub(super) fn json(value: &impl Serialize) -> Response {
    typed("application/json", line(value))
}

pub(super) fn no_content() -> Response {
    StatusCode::NO_CONTENT.into_response()
}

/// The newline keeps a shell's prompt off the end of curl's output.
fn line(value: &impl Serialize) -> Vec<u8> {
    let mut body = Vec::with_capacity(128);
    json::put(&mut body, value);
    body.push(b'\n');
    body
}

fn status(error: &Error) -> StatusCode {
    StatusCode::from_u16(error.code.status()).expect("every code has a real status")
}

/// An error, with the members that RFC 9457 adds.
#[derive(Serialize, ToSchema)]
pub(super) struct Problem {
    status: u16,
    title: Option<&'static str>,
    #[serde(flatten)]
    error: Error,
}

/// The error as one line of JSON.
pub(super) fn problem(error: &Error) -> Vec<u8> {
    line(&Problem { status: error.code.status(), title: status(error).canonical_reason(), error: error.clone() })
}

/// Bytes that keep a page's share of the budget until they have been sent.
pub(super) fn holding(bytes: impl AsRef<[u8]> + Send + 'static, permit: Option<Permit>) -> Bytes {
    struct Held<B>(B, #[allow(dead_code, reason = "it is there to be dropped")] Option<Permit>);

    impl<B: AsRef<[u8]>> AsRef<[u8]> for Held<B> {
        fn as_ref(&self) -> &[u8] {
            self.0.as_ref()
        }
    }
    Bytes::from_owner(Held(bytes, permit))
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = typed(PROBLEM_MEDIA_TYPE, problem(&self));
        *response.status_mut() = status(&self);
        if self.code.is_transient() {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if self.code == Code::UnsupportedEncoding {
            response.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip, zstd"));
        }
        if self.code == Code::Unauthorized {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
