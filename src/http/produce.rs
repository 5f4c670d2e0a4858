//! Producing, and asking how far a producer has got.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use serde::Deserialize;
use waxwing_storage::Batch;

use super::Api;
use super::access::{Reader, Writer};
use super::body;
use super::decompress::Coding;
use super::extract::{AnyCase, Path, Query};
use super::formats::{Format, Keys};
use super::openapi::shapes;
use super::respond;
use crate::api::lines::MissingKey;
use crate::api::units::Written;
use crate::api::{Error, KnownProducer, Outcome, PRIMARY_HEADER, ProduceOptions, Produced};
use crate::broker::Permit;

/// A larger body is parsed off the async threads, where it would hold up other requests and the node's heartbeats.
const MAX_INLINE_BYTES: usize = 2 << 20;

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Params {
    /// `json`, `raw`, `lines`, `ndjson`, `array` or `batch`, in place of the Content-Type.
    #[param(value_type = Option<Format>, inline)]
    format: Option<AnyCase<Format>>,
    /// For `raw`: the key.
    key: Option<String>,
    /// For `ndjson` and `array`: the field that holds the key.
    key_field: Option<String>,
    /// With `key_field`: what becomes of a record that lacks it.
    #[param(value_type = Option<MissingKey>, inline)]
    missing_key: Option<AnyCase<MissingKey>>,
    /// With `seq`, makes the request safe to send again.
    producer: Option<String>,
    /// Rises with each of the producer's requests.
    seq: Option<u64>,
    /// The range that takes the records.
    range: Option<u32>,
    /// Append only if `range` ends at this offset.
    expect: Option<u64>,
    /// A cursor. Append only if the records' one key has no record past it.
    unchanged_since: Option<String>,
    /// How long to wait through a roll or a failover; `10s` by default.
    #[param(value_type = Option<String>)]
    timeout: Option<Written<Duration>>,
}

/// Append records, and answer once a quorum has fsynced them
#[utoipa::path(
    post, path = "/v1/topics/{topic}/records",
    params(
        ("topic" = String, Path), Params,
        ("Content-Encoding" = inline(Option<Coding>), Header, description = "The limits apply to the decoded body"),
    ),
    request_body(content(
        (shapes::JsonBody = "application/json"), (String = "application/x-ndjson"), (String = "text/plain"),
        ("application/octet-stream"), ("application/vnd.waxwing.batch"),
    )),
    responses((status = 200, description = "Where they are", body = Produced, headers(
        ("Waxwing-Primary" = String, description = "The node that the whole request was passed on to, if one was"),
    ))),
)]
pub(super) async fn produce(
    State(api): State<Arc<Api>>,
    writer: Result<Writer, Error>,
    topic: Result<Path<String>, Error>,
    params: Result<Query<Params>, Error>,
    request: Request,
) -> Result<Response, Error> {
    let refused = |error: Error| {
        api.broker.writes.count_failure(&error);
        error.or_outcome(Outcome::None)
    };
    writer.map_err(refused)?;
    let Path(topic) = topic.map_err(refused)?;
    let Query(params) = params.map_err(refused)?;
    let received = receive(&api, params, request).await.map_err(refused)?;

    let receipt = api.broker.writes.produce(&topic, received.batch, &received.options).await?;
    drop(received.permits);
    let mut response = respond::json(&receipt.produced);
    // Only a hint, so an address that no header can carry is left out.
    if let Some(address) = receipt.primary.and_then(|address| HeaderValue::from_str(&address).ok()) {
        response.headers_mut().insert(PRIMARY_HEADER, address);
    }
    Ok(response)
}

struct Received {
    batch: Batch,
    options: ProduceOptions,
    /// The request's share of the node's budget for bytes in flight.
    permits: Vec<Permit>,
}

/// Reads and parses the request.
async fn receive(api: &Api, params: Params, request: Request) -> Result<Received, Error> {
    let Api { broker, decompressor, .. } = api;
    let coding = Coding::of(request.headers())?;
    let Params { format, key, key_field, missing_key, producer, seq, range, expect, unchanged_since, timeout } = params;
    let format = format.map_or_else(|| Format::of(request.headers().get(CONTENT_TYPE)), |format| format.0);
    let keys = Keys::new(format, key, key_field, missing_key.map(|missing| missing.0))?;
    let producer = match (producer, seq) {
        (Some(_), None) => return Err(Error::invalid("producer needs seq, a number that rises with each request")),
        (None, Some(_)) => return Err(Error::invalid("seq needs producer, the name that the sequence belongs to")),
        (producer, seq) => producer.zip(seq),
    };
    let timeout = timeout.map_or(ProduceOptions::default().timeout, |timeout| timeout.0);

    let admit = |bytes, total| broker.writes.budget.admit(bytes, total, timeout);
    let limit = broker.config().max_request_bytes as usize;
    let (mut body, mut permits) = body::read(request.into_body(), limit, admit).await?;
    if coding != Coding::Identity {
        let size = decompressor.size(coding, body.clone(), limit).await?;
        // The decoded bytes take the place of the others, and so their share of the budget too.
        permits.push(admit(size.saturating_sub(body.len()), size).await?);
        body = decompressor.decode(coding, body, size).await?;
    }
    let batch = if body.len() <= MAX_INLINE_BYTES {
        format.parse(body, keys)?
    } else {
        broker.env().executor.run(move || format.parse(body, keys)).await?
    };
    Ok(Received { batch, options: ProduceOptions { producer, range, expect, unchanged_since, timeout }, permits })
}

/// A producer's last sequence
#[utoipa::path(
    get, path = "/v1/topics/{topic}/producers/{name}", operation_id = "show_producer",
    params(("topic" = String, Path), ("name" = String, Path)),
    responses((status = 200, description = "The producer", body = KnownProducer)),
)]
pub(super) async fn producer(api: Reader, names: Path<(String, String)>, _: Query) -> Result<Response, Error> {
    let Path((topic, name)) = names;
    let last_seq = api.broker.writes.last_sequence(&topic, &name).await?;
    Ok(respond::json(&KnownProducer { last_seq }))
}
