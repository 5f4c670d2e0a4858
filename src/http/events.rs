//! Tailing a topic as server-sent events.
//!
//! A browser's EventSource reconnects when a stream ends, but gives up for good at an error status, and never shows
//! the page why. So a passing fault ends the stream after a 200, and a final one is sent as a `problem` event. Only a
//! first request that could never work gets an error status.
//!
//! The next page is read only once the connection has taken the last, so a stalled reader holds about one page.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderMap, HeaderValue};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::access::Caller;
use super::page::{EVENTS_MEDIA_TYPE, Form, json_size};
use super::respond;
use crate::api::json::{Encoding, RecordWriter};
use crate::api::{Code, Error, ReadOptions, Start};
use crate::broker::FramePage;

/// Well within the idle timeouts of common proxies.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// Asks the browser to reconnect after a second, and not its default of several.
const PREAMBLE: &[u8] = b"retry: 1000\n";

pub(super) async fn tail(
    caller: Caller,
    topic: String,
    options: ReadOptions,
    encoding: Encoding,
    headers: &HeaderMap,
) -> Result<Response, Error> {
    if options.until.is_some() {
        return Err(Error::invalid("until goes only with pages, since a stream of events has no end"));
    }
    let resumed = headers.get("last-event-id").filter(|id| !id.is_empty());
    let start = resumed.map_or(options.start, |id| Start::Cursor(String::from_utf8_lossy(id.as_bytes()).into()));
    let mut opening = PREAMBLE.to_vec();
    let tail = match caller.api.broker.starts.resolve(&topic, &start).await {
        Ok(cursor) => {
            put_id(&mut opening, &cursor);
            let options = ReadOptions { start: Start::Cursor(cursor), wait: HEARTBEAT, ..options };
            Some(Tail { caller, topic, options, encoding })
        }
        Err(error) if resumed.is_none() && !error.code.is_transient() && error.code != Code::CursorExpired => {
            return Err(error);
        }
        Err(error) => {
            opening.extend(farewell(&error));
            None
        }
    };
    opening.push(b'\n');

    let pages = stream::unfold(tail, |tail| async {
        let mut tail = tail?;
        Some(match tail.next_page().await {
            Ok(events) => (events, Some(tail)),
            Err(error) => (farewell(&error).into(), None),
        })
    });
    let body = Body::from_stream(stream::iter([opening.into()]).chain(pages).map(Ok::<_, Infallible>));
    Ok(event_stream(body))
}

/// Answers a request that was stopped before its route. If it asked for events, and the fault will pass, the answer
/// is a stream that ends at once.
pub(super) fn refuse(headers: &HeaderMap, error: Error) -> Response {
    if Form::accepted(headers) == Form::Events && error.code.is_transient() {
        return event_stream([PREAMBLE, &farewell(&error)].concat().into());
    }
    error.into_response()
}

fn event_stream(body: Body) -> Response {
    let mut response = respond::typed(EVENTS_MEDIA_TYPE, body);
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    // Without this, nginx holds events back until its buffer is full.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

struct Tail {
    caller: Caller,
    topic: String,
    options: ReadOptions,
    encoding: Encoding,
}

impl Tail {
    async fn next_page(&mut self) -> Result<Bytes, Error> {
        let Caller { api, grant } = &self.caller;
        let page = api.parked(HEARTBEAT, api.broker.pages.read(&self.topic, &self.options)).await?;
        api.broker.tokens.reaffirm(grant)?;
        let events = if page.frames.is_empty() { self.heartbeat(&page.cursor) } else { events(&page, self.encoding) };
        self.options.start = Start::Cursor(page.cursor);
        Ok(respond::holding(events, page.permit))
    }

    /// A tail of one key moves on past the others. A client that reconnects must not be sent back, where retention
    /// may have passed meanwhile.
    fn heartbeat(&self, cursor: &str) -> Vec<u8> {
        let mut out = b": heartbeat\n".to_vec();
        if self.options.key.is_some() {
            put_id(&mut out, cursor);
        }
        out.push(b'\n');
        out
    }
}

fn events(page: &FramePage, encoding: Encoding) -> Vec<u8> {
    let mut out = Vec::with_capacity(json_size(&page.frames));
    let mut cursors = page.cursor_after_each_record();
    for frame in &page.frames {
        let mut writer = RecordWriter::new(&frame.label, encoding);
        for (record, cursor) in frame.batch.records().zip(&mut cursors) {
            put_id(&mut out, &cursor);
            out.extend(b"data: ");
            writer.write(&record, &mut out);
            out.extend(b"\n\n");
        }
    }
    out
}

fn put_id(out: &mut Vec<u8>, cursor: &str) {
    out.extend(b"id: ");
    out.extend(cursor.as_bytes());
    out.push(b'\n');
}

/// The end of a stream. A passing fault is a comment, which curl shows and a browser ignores.
fn farewell(error: &Error) -> Vec<u8> {
    let opening: &[u8] = if error.code.is_transient() { b": " } else { b"event: problem\ndata: " };
    [opening, &respond::problem(error), b"\n"].concat()
}
