//! `GET /v1/topics/{topic}/records`, and the forms that a page is sent in.

use std::convert::Infallible;
use std::mem;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{ACCEPT, CACHE_CONTROL, CONTENT_LENGTH};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream;
use serde::Deserialize;
use waxwing_storage::Frame;

use super::access::Reader;
use super::answer::{self, Answer};
use super::events;
use super::extract::{AnyCase, Path, Query, is_media_type};
use super::openapi::shapes;
use crate::api::json::{self, Encoding, RecordWriter};
use crate::api::units::Written;
use crate::api::{BATCH_MEDIA_TYPE, CURSOR_HEADER, Place, RANGES_HEADER, ReadOptions};
use crate::broker::Fetched;

/// A smaller batch is cheaper to copy than to give a place of its own in a vectored write.
const SHARE_FROM_BYTES: usize = 16 << 10;
/// About what JSON adds to a record: the names of the fields, and two times.
const JSON_BYTES_PER_RECORD: usize = 160;

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Params {
    /// Where an earlier page ended.
    cursor: Option<String>,
    /// `earliest`, `latest`, an RFC 3339 time, or a duration ago like `24h`.
    from: Option<String>,
    /// Read only this range.
    range: Option<u32>,
    /// The first offset to read in `range`.
    offset: Option<u64>,
    /// The most records in the page; 1,000 by default.
    limit: Option<u32>,
    /// The most bytes in the page; `4MiB` by default. One record always fits.
    #[param(value_type = Option<String>)]
    max_bytes: Option<Written<usize>>,
    /// How long to wait for a record, up to `60s`.
    #[param(value_type = Option<String>)]
    wait: Option<Written<Duration>>,
    /// `base64` encodes every key and value.
    #[param(value_type = Option<String>)]
    values: Option<AnyCase<Encoding>>,
}

/// Read a page, or tail as server-sent events
#[utoipa::path(
    get, path = "/v1/topics/{topic}/records",
    params(("topic" = String, Path), Params),
    responses((status = 200, description = "A page; an empty one means caught up", content(
        (shapes::Page = "application/json"), ("application/vnd.waxwing.batch"), (String = "text/event-stream"),
    ))),
)]
pub(super) async fn read(
    api: Reader,
    Path(topic): Path<String>,
    Query(params): Query<Params>,
    headers: HeaderMap,
) -> Answer {
    let Params { cursor, from, range, offset, limit, max_bytes, wait, values } = params;
    let defaults = ReadOptions::default();
    let options = ReadOptions {
        start: Place { from, cursor, range, offset }.start()?.unwrap_or_default(),
        limit: limit.unwrap_or(defaults.limit),
        max_bytes: max_bytes.map_or(defaults.max_bytes, |bytes| bytes.0),
        wait: wait.map_or(defaults.wait, |wait| wait.0),
    };
    let encoding = values.map(|values| values.0).unwrap_or_default();
    let form = Form::accepted(&headers);
    if form == Form::Events {
        return events::tail(api.0, topic, options, encoding, &headers).await;
    }
    let page = api.parked(options.wait, api.broker.read(&topic, &options)).await?;
    let mut response = match form {
        Form::Binary => binary_page(page, false),
        _ => json_page(page, false, encoding),
    };
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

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
            [("application/json", Self::Json), (BATCH_MEDIA_TYPE, Self::Binary), (events::MEDIA_TYPE, Self::Events)];
        let mut listed = headers.get_all(ACCEPT).iter().flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
        let known = listed.find_map(|given| forms.iter().find(|(media_type, _)| is_media_type(given, media_type)));
        known.map_or(Self::Json, |&(_, form)| form)
    }
}

pub(super) fn json_size(frames: &[Frame]) -> usize {
    frames.iter().map(|frame| frame.batch.bytes().len() + frame.batch.count() as usize * JSON_BYTES_PER_RECORD).sum()
}

pub(super) fn json_page(page: Fetched, is_for_group: bool, encoding: Encoding) -> Response {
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
    if is_for_group {
        out.extend(b",\"ranges\":");
        json::put(&mut out, &page.ranges);
    }
    out.extend(b"}\n");
    answer::typed("application/json", answer::holding(out, page.permit))
}

pub(super) fn binary_page(Fetched { frames, cursor, ranges, permit, .. }: Fetched, is_for_group: bool) -> Response {
    let (mut chunks, mut copied) = (Vec::new(), Vec::new());
    for frame in frames {
        if frame.batch.bytes().len() < SHARE_FROM_BYTES {
            frame.encode(&mut copied);
        } else {
            frame.encode_header(&mut copied);
            chunks.extend([Bytes::from(mem::take(&mut copied)), frame.batch.bytes().clone()]);
        }
    }
    let last = if copied.is_empty() { chunks.pop().unwrap_or_default() } else { copied.into() };
    chunks.push(answer::holding(last, permit));
    let length: usize = chunks.iter().map(Bytes::len).sum();
    let body = Body::from_stream(stream::iter(chunks.into_iter().map(Ok::<_, Infallible>)));

    let mut response = answer::typed(BATCH_MEDIA_TYPE, body);
    let headers = response.headers_mut();
    headers.insert(CONTENT_LENGTH, length.into());
    headers.insert(CURSOR_HEADER, cursor.parse().expect("a cursor is URL-safe"));
    if is_for_group {
        let list = ranges.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        headers.insert(RANGES_HEADER, list.parse().expect("digits and commas fit a header"));
    }
    response
}
