//! Reading a request's body within a bound.
//!
//! A body takes no share of the node's budget until it has shown that it is really coming, and
//! keeps its share only while it keeps up a pace. So stalled clients cannot starve the others.

use axum::body::{Body, HttpBody};
use bytes::{Bytes, BytesMut};
use bytesize::ByteSize;
use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::api::{Code, Error};
use crate::broker::SMALL_BYTES;
use crate::patience::{MAX_PAUSE, Patience};

/// Reads up to `limit` bytes. Returns them with the grants of `reserve`, which is told how many bytes
/// more to make room for, and how many that makes.
pub(super) async fn read<G, F>(
    mut body: Body,
    limit: usize,
    reserve: impl Fn(usize, usize) -> F,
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
    let mut whole = BytesMut::new();
    let mut reserved = 0;
    let mut grants = Vec::new();
    let mut patience = Patience::full();
    while let Some(chunk) = next_chunk(&mut body, &mut patience).await? {
        if chunk.len() == declared {
            return Ok((chunk, vec![reserve(declared, declared).await?]));
        }
        let size = whole.len() + chunk.len();
        if size > limit {
            return Err(too_large());
        }
        if size > reserved.max(SMALL_BYTES) {
            let wanted = if declared > 0 { declared } else { size.next_multiple_of(SMALL_BYTES).min(limit) };
            grants.push(reserve(wanted - reserved, wanted).await?);
            whole.reserve(wanted - whole.len());
            reserved = wanted;
        }
        whole.extend_from_slice(&chunk);
    }
    if reserved == 0 {
        grants.push(reserve(whole.len(), whole.len()).await?);
    }
    Ok((whole.freeze(), grants))
}

async fn next_chunk(body: &mut Body, patience: &mut Patience) -> Result<Option<Bytes>, Error> {
    let stalled = |_| {
        let detail = format!("the request's body paused for {MAX_PAUSE:?}, or came at less than 32 KiB a second");
        Error::new(Code::RequestTimeout, detail)
    };
    loop {
        let asked = tokio::time::Instant::now();
        let Some(frame) = timeout(patience.left(), body.frame()).await.map_err(stalled)? else { return Ok(None) };
        let frame = frame.map_err(|error| Error::invalid(format!("the request's body broke off: {error}")))?;
        let chunk = frame.into_data().unwrap_or_default();
        patience.note(asked.elapsed(), chunk.len());
        if !chunk.is_empty() {
            return Ok(Some(chunk));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::convert::Infallible;
    use std::time::Duration;

    use futures_util::{StreamExt, stream};

    use super::*;

    /// Sends chunks of `size` bytes, a second apart. Returns the outcome, and how much was reserved.
    async fn trickle(size: usize, chunks: usize) -> (Result<usize, Code>, usize) {
        let chunk = move |_| async move {
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok::<_, Infallible>(vec![0; size])
        };
        let body = Body::from_stream(stream::iter(0..chunks).then(chunk));
        let reserved = Cell::new(0);
        let reserve = |_, total| std::future::ready(Ok(reserved.replace(total)));
        let outcome = read(body, 4 << 20, reserve).await;
        (outcome.map(|(body, _)| body.len()).map_err(|error| error.code), reserved.get())
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_trickles_holds_no_budget_and_is_cut_off_but_a_slow_one_is_read() {
        assert_eq!(trickle(10, 60).await, (Err(Code::RequestTimeout), 0));
        assert_eq!(trickle(SMALL_BYTES, 60).await, (Ok(60 * SMALL_BYTES), 60 * SMALL_BYTES));
        assert_eq!(trickle(SMALL_BYTES, 65).await.0, Err(Code::RequestTooLarge));
    }
}
