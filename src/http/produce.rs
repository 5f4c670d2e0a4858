//! `POST /v1/topics/{topic}/records`.

use std::time::Duration;

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use serde::Deserialize;
use waxwing_storage::Batch;

use super::answer::{self, Answer};
use super::extract::{AnyCase, Path, Query};
use super::formats::{Format, Keys};
use super::{State, body};
use crate::api::units::Written;
use crate::api::{Error, Outcome, PRIMARY_HEADER, ProduceOptions};
use crate::broker::{Broker, Permit};

/// A larger body is parsed off the async threads, where it would hold up other requests and the node's heartbeats.
const MAX_INLINE_BYTES: usize = 2 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Params {
    format: Option<AnyCase<Format>>,
    key: Option<String>,
    key_field: Option<String>,
    producer: Option<String>,
    seq: Option<u64>,
    range: Option<u32>,
    expect: Option<u64>,
    timeout: Option<Written<Duration>>,
}

pub(super) async fn produce(
    api: State,
    topic: Result<Path<String>, Error>,
    params: Result<Query<Params>, Error>,
    request: Request,
) -> Answer {
    let refused = |error: Error| error.or_outcome(Outcome::None);
    let (Path(topic), Query(params)) = (topic.map_err(refused)?, params.map_err(refused)?);
    let (batch, options, _permits) = receive(&api.broker, params, request).await.map_err(refused)?;

    let produced = api.broker.produce(&topic, batch, &options).await;
    let (produced, primary) = produced.map_err(|error| error.or_outcome(Outcome::Unknown))?;
    let mut response = answer::json(&produced);
    // Only a hint, so an address that no header can carry is left out.
    if let Some(address) = primary.and_then(|address| HeaderValue::from_str(&address).ok()) {
        response.headers_mut().insert(PRIMARY_HEADER, address);
    }
    Ok(response)
}

/// Reads and parses the request. The permits are its share of the node's budget for bytes in flight.
async fn receive(
    broker: &Broker,
    params: Params,
    request: Request,
) -> Result<(Batch, ProduceOptions, Vec<Permit>), Error> {
    let Params { format, key, key_field, producer, seq, range, expect, timeout } = params;
    let format = format.map_or_else(|| Format::of(request.headers().get(CONTENT_TYPE)), |format| format.0);
    let keys = Keys::new(format, key, key_field)?;
    let producer = match (producer, seq) {
        (Some(_), None) => return Err(Error::invalid("producer needs seq, a number that rises with each request")),
        (None, Some(_)) => return Err(Error::invalid("seq needs producer, the name that the sequence belongs to")),
        (producer, seq) => producer.zip(seq),
    };
    let timeout = timeout.map_or(ProduceOptions::default().timeout, |timeout| timeout.0);

    let admit = |bytes| broker.admit(bytes, Some(timeout));
    let (body, permits) = body::read(request.into_body(), broker.max_request_bytes(), admit).await?;
    let batch = if body.len() <= MAX_INLINE_BYTES {
        format.parse(body, keys)?
    } else {
        broker.executor().run(move || format.parse(body, keys)).await?
    };
    Ok((batch, ProduceOptions { producer, range, expect, timeout }, permits))
}
