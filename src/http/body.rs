//! Reading a request's body within a bound.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::{Bytes, BytesMut};
use bytesize::ByteSize;
use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::api::{Code, Error};

/// How long a body may pause. A stalled client must not keep its share of the budget for bytes in flight.
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// A body of unknown length is reserved this much at a time, however small its chunks.
const RESERVE_STEP: usize = 64 << 10;

/// Reads up to `limit` bytes, and has `reserve` grant room before it holds them. Returns the grants as well.
pub(super) async fn read<G, F>(
    mut body: Body,
    limit: usize,
    reserve: impl Fn(usize) -> F,
) -> Result<(Bytes, Vec<G>), Error>
where
    F: Future<Output = Result<G, Error>>,
{
    let too_large = || {
        let detail = format!("the request's body is over the limit of {}; send less at a time", ByteSize(limit as u64));
        Error::new(Code::RequestTooLarge, detail)
    };
    let declared =
        usize::try_from(body.size_hint().lower()).ok().filter(|&size| size <= limit).ok_or_else(too_large)?;
    let (mut reserved, mut grants) = (declared, vec![reserve(declared).await?]);
    let mut whole = BytesMut::new();
    while let Some(chunk) = next_chunk(&mut body).await? {
        if chunk.len() == declared {
            return Ok((chunk, grants));
        }
        let size = whole.len() + chunk.len();
        if size > limit {
            return Err(too_large());
        }
        if size > reserved {
            let wanted = size.next_multiple_of(RESERVE_STEP).min(limit);
            grants.push(reserve(wanted - reserved).await?);
            reserved = wanted;
        }
        whole.reserve(reserved - whole.len());
        whole.extend_from_slice(&chunk);
    }
    Ok((whole.freeze(), grants))
}

async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>, Error> {
    let stalled = |_| Error::new(Code::RequestTimeout, format!("the request's body paused for {MAX_PAUSE:?}"));
    while let Some(frame) = timeout(MAX_PAUSE, body.frame()).await.map_err(stalled)? {
        let frame = frame.map_err(|error| Error::invalid(format!("the request's body broke off: {error}")))?;
        if let Some(chunk) = frame.into_data().ok().filter(|chunk| !chunk.is_empty()) {
            return Ok(Some(chunk));
        }
    }
    Ok(None)
}
