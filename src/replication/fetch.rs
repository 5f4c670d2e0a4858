//! Reading records: a sealed segment from any replica, an active one from its primary.
//!
//! An empty answer from a primary promises that nothing acknowledged before the request lies past
//! it. A deposed primary does not know that it is, so it first confirms that an ack quorum is still
//! unfenced. Every seal needs a fence on one of those, so no successor can have taken a write.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{select_all, try_join_all};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::timeout;
use waxwing_raft::{DiskId, Segment};
use waxwing_storage::{Budget, End, Frame, Seek, SegmentId};

use super::primary::{Event, Handle};
use super::{Refusal, Replication};
use crate::peer::{Request, request};

/// How long a node is given for a read or a confirmation, beyond any wait that was asked for.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// Reads from a sealed segment. Frames come as the payload.
#[derive(Serialize, Deserialize)]
struct Read {
    segment: SegmentId,
    seal: End,
    seek: Seek,
    budget: Budget,
}
request!(Read on Read => Result<(), Refusal>);

/// Reads committed records from active segments that share a primary, in the order given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tail {
    pub positions: Vec<(SegmentId, Seek)>,
    pub budget: Budget,
    /// How long to wait for a record if there is none.
    pub wait: Duration,
    /// Whether an empty answer must keep the promise.
    pub confirm: bool,
}
request!(Tail on Read => Result<(), Refusal>);

/// Asks a primary for the commit points of its segments.
#[derive(Serialize, Deserialize)]
struct Ends {
    segments: Vec<SegmentId>,
    confirm: bool,
}
request!(Ends on Control => Result<Vec<End>, Refusal>);

pub(super) fn register(node: &Arc<Replication>) {
    let peers = &node.control.peers;
    peers.handle_with_payload(&node.store, |store, Read { segment, seal, seek, budget }, _| async move {
        as_payload(store.read(segment, seal, seek, budget).await.map_err(Refusal::from))
    });
    peers.handle_with_payload(node, |node, tail: Tail, _| async move { as_payload(node.tail_here(&tail).await) });
    peers.handle(node, |node, Ends { segments, confirm }| async move {
        let primaries = try_join_all(segments.into_iter().map(|segment| node.primary(segment))).await?;
        if confirm {
            confirm_all(&primaries).await?;
        }
        Ok(primaries.iter().map(|primary| primary.progress.borrow().commit).collect())
    });
}

fn as_payload(frames: Result<Vec<Frame>, Refusal>) -> (Result<(), Refusal>, Bytes) {
    let size = frames.iter().flatten().map(|frame| frame.batch.bytes().len() + 2 * waxwing_storage::HEADER_BYTES).sum();
    let mut payload = Vec::with_capacity(size);
    (frames.map(|frames| frames.iter().for_each(|frame| frame.encode(&mut payload))), payload.into())
}

async fn confirm_all(primaries: &[Handle]) -> Result<(), Refusal> {
    let ask = |primary: &Handle| {
        let (done, confirmed) = oneshot::channel();
        primary.tell(Event::Confirm(done));
        confirmed
    };
    let confirmed = timeout(ANSWER_TIMEOUT / 2, try_join_all(primaries.iter().map(ask))).await;
    confirmed.map_err(|_| Refusal::NoQuorum)?.map(drop).map_err(|_| Refusal::Moved)
}

impl Replication {
    /// The live nodes among `holders`, this one first.
    pub(super) fn nearest_first(&self, holders: &[DiskId]) -> Vec<DiskId> {
        let mut live: Vec<_> = holders.iter().copied().filter(|disk| self.control.liveness.is_live(*disk)).collect();
        live.sort_by_key(|disk| *disk != self.control.me);
        live
    }

    /// Tries each replica in turn. A short or damaged copy is an error, never the segment's end.
    pub async fn read_sealed(&self, segment: &Segment, seek: Seek, budget: Budget) -> Result<Vec<Frame>, Refusal> {
        let (seal, mut read) = (segment.seal().ok_or(Refusal::Moved)?, Err(Refusal::Unreachable));
        for holder in self.nearest_first(&segment.replicas) {
            read = match holder == self.control.me {
                true => self.store.read(segment.id, seal, seek, budget).await.map_err(Refusal::from),
                false => self.fetch(holder, &Read { segment: segment.id, seal, seek, budget }, ANSWER_TIMEOUT).await,
            };
            if read.is_ok() {
                break;
            }
        }
        read
    }

    pub async fn tail(self: &Arc<Self>, primary: DiskId, tail: &Tail) -> Result<Vec<Frame>, Refusal> {
        match primary == self.control.me {
            true => self.tail_here(tail).await,
            false if !self.control.liveness.is_live(primary) => Err(Refusal::Unreachable),
            false => self.fetch(primary, tail, tail.wait + ANSWER_TIMEOUT).await,
        }
    }

    /// The commit points of active segments that share a primary.
    pub async fn ends(&self, primary: DiskId, segments: Vec<SegmentId>, confirm: bool) -> Result<Vec<End>, Refusal> {
        if !self.control.liveness.is_live(primary) {
            return Err(Refusal::Unreachable);
        }
        self.control
            .peers
            .call_within(ANSWER_TIMEOUT, primary, &Ends { segments, confirm })
            .await
            .ok_or(Refusal::Unreachable)?
    }

    async fn fetch<R>(&self, from: DiskId, request: &R, limit: Duration) -> Result<Vec<Frame>, Refusal>
    where
        R: Request<Reply = Result<(), Refusal>>,
    {
        let exchanged = timeout(limit, self.control.peers.exchange(from, request, Bytes::new())).await;
        let (outcome, frames) = exchanged.ok().and_then(Result::ok).ok_or(Refusal::Unreachable)?;
        outcome.and(Frame::decode_all(frames).map_err(|_| Refusal::Unreachable))
    }

    async fn tail_here(self: &Arc<Self>, tail: &Tail) -> Result<Vec<Frame>, Refusal> {
        let mut primaries = try_join_all(tail.positions.iter().map(|(segment, _)| self.primary(*segment))).await?;
        let deadline = tokio::time::Instant::now() + tail.wait;
        loop {
            let frames = self.read_committed(tail, &mut primaries).await?;
            if !frames.is_empty() {
                return Ok(frames);
            }
            if tail.wait.is_zero() || primaries.is_empty() {
                break;
            }
            let moves = primaries.iter_mut().map(|primary| Box::pin(primary.progress.changed()));
            match tokio::time::timeout_at(deadline, select_all(moves)).await {
                Ok((moved, ..)) => moved.map_err(|_| Refusal::Moved)?,
                Err(_) => break,
            }
        }
        if tail.confirm {
            confirm_all(&primaries).await?;
        }
        self.read_committed(tail, &mut primaries).await
    }

    async fn read_committed(&self, tail: &Tail, primaries: &mut [Handle]) -> Result<Vec<Frame>, Refusal> {
        let (mut frames, mut budget) = (Vec::new(), tail.budget);
        for (&(segment, seek), primary) in tail.positions.iter().zip(primaries) {
            let commit = primary.progress.borrow_and_update().commit;
            let more = self.store.read(segment, commit, seek, budget).await?;
            if !budget.take(&mut frames, more) {
                break;
            }
        }
        Ok(frames)
    }
}
