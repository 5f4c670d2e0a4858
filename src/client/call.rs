//! One request, in a form that can be sent again, and its reply.

use std::fmt::{Display, Write};
use std::time::Duration;

use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use http_body_util::Full;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::{Method, Request, Response, StatusCode, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use waxwing_storage::{Batch, Frame, Label};

use crate::api::{BATCH_MEDIA_TYPE, Code, Error, Outcome, json};

/// It starts with [`OWN_AGENT`](crate::api::OWN_AGENT).
const AGENT: &str = concat!("waxwing/", env!("CARGO_PKG_VERSION"));
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Two pieces, so that a frame's header goes out with its batch and neither is copied.
pub(super) type Body = Full<Chain<Bytes, Bytes>>;
pub(super) type Reply = Response<Bytes>;

pub(super) struct Call {
    method: Method,
    target: String,
    /// Sent ahead of `body`. Only a produce has one.
    frame_header: Bytes,
    body: Bytes,
    content_type: Option<&'static str>,
    accept: Option<&'static str>,
    /// How long the node may rightly hold the request before it answers.
    pub hold: Duration,
    /// Whether it does no harm to send this again after it may have taken effect.
    pub repeatable: bool,
    /// Only a produce has one. It stands for the range that is written to, as far as the client can tell.
    pub affinity: Option<u64>,
}

impl Call {
    /// A request for `/v1/` followed by the steps of `path`.
    pub fn new(method: Method, path: &[&str]) -> Self {
        let mut target = String::with_capacity(128);
        target.push_str("/v1");
        for step in path {
            target.push('/');
            target.extend(utf8_percent_encode(step, RESERVED));
        }
        Self {
            method,
            target,
            frame_header: Bytes::new(),
            body: Bytes::new(),
            content_type: None,
            accept: None,
            hold: Duration::ZERO,
            repeatable: true,
            affinity: None,
        }
    }

    /// Adds a number to the query, if there is one.
    pub fn number(mut self, name: &str, value: Option<impl Into<u64>>) -> Self {
        if let Some(value) = value {
            self.add_param(name, value.into());
        }
        self
    }

    /// Adds a text to the query, if there is one.
    pub fn text(mut self, name: &str, value: Option<&str>) -> Self {
        if let Some(value) = value {
            self.add_param(name, utf8_percent_encode(value, RESERVED));
        }
        self
    }

    fn add_param(&mut self, name: &str, value: impl Display) {
        let separator = if self.target.contains('?') { '&' } else { '?' };
        write!(self.target, "{separator}{name}={value}").expect("a String takes every write");
    }

    pub fn json(self, value: &impl Serialize) -> Self {
        let mut body = Vec::new();
        json::put(&mut body, value);
        Self { body: body.into(), content_type: Some("application/json"), ..self }
    }

    pub fn batch(self, batch: Batch) -> Self {
        let frame = Frame::new(Label::default(), batch);
        let mut header = Vec::with_capacity(waxwing_storage::HEADER_BYTES);
        frame.encode_header(&mut header);
        Self {
            frame_header: header.into(),
            body: frame.batch.bytes().clone(),
            content_type: Some(BATCH_MEDIA_TYPE),
            ..self
        }
    }

    pub fn encoded(self, format: &str, body: Bytes) -> Self {
        Self { body, ..self.text("format", Some(format)) }
    }

    /// Asks for a page in the binary form, which the node may take `wait` to find.
    pub fn page(self, wait: Duration) -> Self {
        Self { accept: Some(BATCH_MEDIA_TYPE), hold: wait, ..self }
    }

    /// The request for one attempt. Its URI is only a path and a query.
    pub fn request(&self) -> Result<Request<Body>, Error> {
        let uri = Uri::try_from(&self.target).map_err(|error| Error::invalid(format!("a name or cursor: {error}")))?;
        let body = self.frame_header.clone().chain(self.body.clone());
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = uri;
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static(AGENT));
        if let Some(media_type) = self.content_type {
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        }
        if let Some(media_type) = self.accept {
            request.headers_mut().insert(ACCEPT, HeaderValue::from_static(media_type));
        }
        Ok(request)
    }
}

pub(super) fn parse<T: DeserializeOwned>(reply: &Reply) -> Result<T, Error> {
    serde_json::from_slice(reply.body()).map_err(unintelligible)
}

pub(super) fn unintelligible(cause: impl Display) -> Error {
    Error::new(Code::Other, format!("the answer is not one that Waxwing gives: {cause}"))
}

/// The error in a reply that is not a success. A proxy's, or a later release's, is still retried if it is a 503.
pub(super) fn refusal(reply: &Reply, address: &str) -> Error {
    let status = reply.status();
    let advice = match status {
        StatusCode::PAYLOAD_TOO_LARGE => "if it is a proxy, raise its limit on a body's size",
        _ => "is it a Waxwing node's HTTP port?",
    };
    let foreign = |_| Error::new(Code::Other, format!("{address} answered {status}; {advice}"));
    let mut error = serde_json::from_slice(reply.body()).unwrap_or_else(foreign);
    if error.code == Code::Other && matches!(status.as_u16(), 502..=504) {
        error.code = Code::Unavailable;
    }
    if status == StatusCode::PAYLOAD_TOO_LARGE {
        return error.or_outcome(Outcome::None);
    }
    error
}
