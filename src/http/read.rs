//! `GET /v1/topics/{topic}/records`.

use std::time::Duration;

use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use base64::Engine;
use bytes::Bytes;
use serde::Deserialize;

use super::access::Reader;
use super::console::audience;
use super::events;
use super::extract::{AnyCase, Path, Query};
use super::openapi::shapes;
use super::page::{Form, binary_page, json_page};
use crate::api::json::{BASE64, Encoding};
use crate::api::units::Written;
use crate::api::{Error, Place, ReadOptions};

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
    /// Read only the records with this key.
    key: Option<String>,
    /// The same for a key that is not text.
    key_base64: Option<String>,
    /// A cursor to stop at.
    until: Option<String>,
    /// The most records in the page; 1,000 by default.
    limit: Option<u32>,
    /// The most bytes in the page; `4MiB` by default. One record always fits.
    #[param(value_type = Option<String>)]
    max_bytes: Option<Written<usize>>,
    /// How long to wait for a record, up to `60s`.
    #[param(value_type = Option<String>)]
    wait: Option<Written<Duration>>,
    /// `base64` encodes every key and value.
    #[param(value_type = Option<Encoding>, inline)]
    values: Option<AnyCase<Encoding>>,
}

/// Read a page, or tail as server-sent events
#[utoipa::path(
    get, path = "/v1/topics/{topic}/records",
    params(
        ("topic" = String, Path), Params,
        ("Last-Event-ID" = Option<String>, Header, description = "For events: a cursor, which overrides the query"),
    ),
    responses((status = 200, description = "A page; an empty one means caught up, unless it has `more`", content(
        (shapes::Page = "application/json"), ("application/vnd.waxwing.batch"), (String = "text/event-stream"),
    ), headers(
        ("Waxwing-Cursor" = String, description = "On a binary page: where to go on from"),
        ("Waxwing-More" = String, description = "On a binary page of one key: it is empty short of the end"),
        ("Content-Encoding" = String, description = "gzip or zstd, if Accept-Encoding lists it"),
    ))),
)]
pub(super) async fn read(
    api: Result<Reader, Error>,
    topic: Result<Path<String>, Error>,
    params: Result<Query<Params>, Error>,
    headers: HeaderMap,
) -> Result<Response, Error> {
    let api = match api {
        Ok(api) => api,
        Err(error) => return Ok(events::refuse(&headers, error)),
    };
    let Path(topic) = topic?;
    let Query(Params { cursor, from, range, offset, key, key_base64, until, limit, max_bytes, wait, values }) = params?;
    let defaults = ReadOptions::default();
    let options = ReadOptions {
        start: Place { from, cursor, range, offset }.start()?.unwrap_or_default(),
        key: parse_key(key, key_base64)?,
        until,
        limit: limit.unwrap_or(defaults.limit),
        max_bytes: max_bytes.map_or(defaults.max_bytes, |bytes| bytes.0),
        wait: wait.map_or(defaults.wait, |wait| wait.0),
    };
    let encoding = values.map(|values| values.0).unwrap_or_default();
    let form = Form::accepted(&headers);
    if form == Form::Events {
        return events::tail(api.0, topic, options, encoding, &headers).await;
    }
    let page = api.parked(options.wait, api.broker.pages.read_for(audience(&headers), &topic, &options)).await?;
    let mut response = match form {
        Form::Binary => binary_page(page),
        _ => json_page(page, encoding),
    };
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

fn parse_key(text: Option<String>, base64: Option<String>) -> Result<Option<Bytes>, Error> {
    let Some(base64) = base64 else { return Ok(text.map(Bytes::from)) };
    if text.is_some() {
        return Err(Error::invalid("give key or key_base64, not both"));
    }
    // A query turns an unescaped `+` into a space.
    match BASE64.decode(base64.replace(' ', "+")) {
        Ok(key) => Ok(Some(key.into())),
        Err(cause) => Err(Error::invalid(format!("key_base64 is not padded, standard base64 ({cause})"))),
    }
}
