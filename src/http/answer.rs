//! Responses: JSON, and errors as `application/problem+json`.

use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::api::{Error, json};

pub(super) type Answer = Result<Response, Error>;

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

/// The error as one line of JSON, with the members that RFC 9457 adds.
pub(super) fn problem(error: &Error) -> Vec<u8> {
    #[derive(Serialize)]
    struct Problem<'a> {
        status: u16,
        title: Option<&'static str>,
        #[serde(flatten)]
        error: &'a Error,
    }
    line(&Problem { status: error.code.status(), title: status(error).canonical_reason(), error })
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = typed("application/problem+json", problem(&self));
        *response.status_mut() = status(&self);
        if self.code.is_transient() {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
