//! The forms that a page of records is sent in.

use std::convert::Infallible;
use std::mem;

use axum::body::Body;
use axum::http::header::{ACCEPT, CONTENT_LENGTH};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream;
use waxwing_storage::Frame;

use super::extract::is_media_type;
use super::respond;
use crate::api::json::{self, Encoding, RecordWriter};
use crate::api::{BATCH_MEDIA_TYPE, CURSOR_HEADER, MORE_HEADER, RANGES_HEADER};
use crate::broker::FramePage;

pub(super) const EVENTS_MEDIA_TYPE: &str = "text/event-stream";
/// A smaller batch is cheaper to copy than to give a place of its own in a vectored write.
const SHARE_FROM_BYTES: usize = 16 << 10;
/// About what JSON adds to a record: the names of the fields, and two times.
const JSON_BYTES_PER_RECORD: usize = 160;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Json,
    Binary,
    Events,
}

impl Form {
    /// The first that Accept lists, and JSON if it lists none.
    pub fn accepted(headers: &HeaderMap) -> Self {
        let forms =
            [("application/json", Self::Json), (BATCH_MEDIA_TYPE, Self::Binary), (EVENTS_MEDIA_TYPE, Self::Events)];
        let mut listed = headers.get_all(ACCEPT).iter().flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
        let known = listed.find_map(|given| forms.iter().find(|(media_type, _)| is_media_type(given, media_type)));
        known.map_or(Self::Json, |&(_, form)| form)
    }
}

pub(super) fn json_size(frames: &[Frame]) -> usize {
    frames.iter().map(|frame| frame.batch.bytes().len() + frame.batch.count() as usize * JSON_BYTES_PER_RECORD).sum()
}

pub(super) fn json_page(page: FramePage, encoding: Encoding) -> Response {
    let mut out = Vec::with_capacity(json_size(&page.frames) + page.cursor.len() + JSON_BYTES_PER_RECORD);
    out.extend(b"{\"records\":[");
    for frame in &page.frames {
        let mut writer = RecordWriter::new(&frame.label, encoding);
        for record in frame.batch.records() {
            writer.write(&record, &mut out);
            out.push(b',');
        }
    }
    out.pop_if(|last| *last == b',');
    out.extend(b"],\"cursor\":");
    json::put(&mut out, &page.cursor);
    if page.more {
        out.extend(b",\"more\":true");
    }
    if let Some(ranges) = &page.ranges {
        out.extend(b",\"ranges\":");
        json::put(&mut out, ranges);
    }
    out.extend(b"}\n");
    respond::typed("application/json", respond::holding(out, page.permit))
}

pub(super) fn binary_page(FramePage { frames, cursor, more, ranges, permit, .. }: FramePage) -> Response {
    let mut chunks = Vec::new();
    let mut copied = Vec::new();
    for frame in frames {
        if frame.batch.bytes().len() < SHARE_FROM_BYTES {
            frame.encode(&mut copied);
        } else {
            frame.encode_header(&mut copied);
            chunks.extend([Bytes::from(mem::take(&mut copied)), frame.batch.bytes().clone()]);
        }
    }
    let last = if copied.is_empty() { chunks.pop().unwrap_or_default() } else { copied.into() };
    chunks.push(respond::holding(last, permit));
    let length: usize = chunks.iter().map(Bytes::len).sum();
    let body = Body::from_stream(stream::iter(chunks.into_iter().map(Ok::<_, Infallible>)));

    let mut response = respond::typed(BATCH_MEDIA_TYPE, body);
    let headers = response.headers_mut();
    headers.insert(CONTENT_LENGTH, length.into());
    headers.insert(CURSOR_HEADER, cursor.parse().expect("a cursor is URL-safe"));
    if more {
        headers.insert(MORE_HEADER, HeaderValue::from_static("true"));
    }
    if let Some(ranges) = ranges {
        let list = ranges.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        headers.insert(RANGES_HEADER, list.parse().expect("digits and commas fit a header"));
    }
    response
}
