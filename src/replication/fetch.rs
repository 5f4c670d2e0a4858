//! Reading records: a sealed segment from any replica, an active one from its primary.
//!
//! An empty answer from a primary promises that nothing acknowledged before the request lies past
//! it. A deposed primary does not know that it is, so it first confirms that an ack quorum is still
//! unfenced. Every seal needs a fence on one of those, so no successor can have taken a write.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all, select_all, try_join_all};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::timeout;
use waxwing_raft::{DiskId, Segment};
use waxwing_storage::{Budget, End, Error, Frame, Seek, SegmentId};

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
request!(Ends on Control => Vec<Result<End, Refusal>>);

pub(super) fn register(node: &Arc<Replication>) {
    let peers = &node.control.peers;
    peers.handle_with_payload(&node.store, |store, Read { segment, seal, seek, budget }, _| async move {
        as_payload(store.read(segment, seal, seek, budget).await.map_err(Refusal::from))
    });
    peers.handle_with_payload(node, |node, tail: Tail, _| async move { as_payload(node.tail_here(&tail).await) });
    peers.handle(node, |node, Ends { segments, confirm }| async move {
        let end = async |segment| {
            let primary = node.primary(segment).await?;
            if confirm {
                confirm_all([&primary]).await?;
            }
            Ok(primary.progress.borrow().commit)
        };
        join_all(segments.into_iter().map(end)).await
    });
}

fn as_payload(frames: Result<Vec<Frame>, Refusal>) -> (Result<(), Refusal>, Bytes) {
    let size = frames.iter().flatten().map(|frame| frame.batch.bytes().len() + 2 * waxwing_storage::HEADER_BYTES).sum();
    let mut payload = Vec::with_capacity(size);
    (frames.map(|frames| frames.iter().for_each(|frame| frame.encode(&mut payload))), payload.into())
}

/// The sender has checked these frames, so a bad one was damaged in its memory or on the way.
fn decode_from(sender: &str, frames: Bytes) -> Result<Vec<Frame>, Refusal> {
    Frame::decode_all(frames).map_err(|error| {
        let cause = format!("the frames that {sender} sent arrived damaged ({error})");
        tracing::error!("{cause}; check that node's memory and the network");
        Error::Refused(cause).into()
    })
}

fn confirm_all<'a>(primaries: impl IntoIterator<Item = &'a Handle>) -> BoxFuture<'static, Result<(), Refusal>> {
    let ask = |primary: &Handle| {
        let (done, confirmed) = oneshot::channel();
        primary.tell(Event::Confirm(done));
        confirmed
    };
    let confirmed = timeout(ANSWER_TIMEOUT / 2, try_join_all(primaries.into_iter().map(ask)));
    Box::pin(async { confirmed.await.map_err(|_| Refusal::NoQuorum)?.map(drop).map_err(|_| Refusal::Moved) })
}

impl Replication {
    /// The live nodes among `holders`: this one first, and sick ones last.
    pub(super) fn nearest_first(&self, holders: &[DiskId]) -> Vec<DiskId> {
        let mut live: Vec<_> = holders.iter().copied().filter(|disk| self.control.liveness.is_live(*disk)).collect();
        live.sort_by_key(|disk| (self.control.liveness.is_sick(*disk), *disk != self.control.me));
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
    pub async fn ends(&self, primary: DiskId, segments: Vec<SegmentId>, confirm: bool) -> Vec<Result<End, Refusal>> {
        let (count, mut ends) = (segments.len(), None);
        if self.control.liveness.is_live(primary) {
            ends = self.control.peers.call_within(ANSWER_TIMEOUT, primary, &Ends { segments, confirm }).await;
        }
        ends.filter(|ends| ends.len() == count).unwrap_or_else(|| vec![Err(Refusal::Unreachable); count])
    }

    async fn fetch<R>(&self, from: DiskId, request: &R, limit: Duration) -> Result<Vec<Frame>, Refusal>
    where
        R: Request<Reply = Result<(), Refusal>>,
    {
        let exchanged = timeout(limit, self.control.peers.exchange(from, request, Bytes::new())).await;
        let (outcome, frames) = exchanged.ok().and_then(Result::ok).ok_or(Refusal::Unreachable)?;
        outcome?;
        let sender = self.control.metadata().name_of(from).to_owned();
        decode_from(&sender, frames)
    }

    async fn tail_here(self: &Arc<Self>, tail: &Tail) -> Result<Vec<Frame>, Refusal> {
        let mut primaries = join_all(tail.positions.iter().map(|(segment, _)| self.primary(*segment))).await;
        let deadline = tokio::time::Instant::now() + tail.wait;
        loop {
            let frames = self.read_committed(tail, &mut primaries).await?;
            if !frames.is_empty() {
                return Ok(frames);
            }
            if tail.wait.is_zero() || primaries.is_empty() {
                break;
            }
            let moves = primaries.iter_mut().flatten().map(|primary| Box::pin(primary.progress.changed()));
            match tokio::time::timeout_at(deadline, select_all(moves)).await {
                Ok((moved, ..)) => moved.map_err(|_| Refusal::Moved)?,
                Err(_) => break,
            }
        }
        if tail.confirm {
            confirm_all(primaries.iter().flatten()).await?;
        }
        self.read_committed(tail, &mut primaries).await
    }

    /// A segment that cannot be read does not hide the others' records, but the page is then never empty.
    async fn read_committed(
        &self,
        tail: &Tail,
        primaries: &mut [Result<Handle, Refusal>],
    ) -> Result<Vec<Frame>, Refusal> {
        let (mut frames, mut budget, mut refused) = (Vec::new(), tail.budget, None);
        for (&(segment, seek), primary) in tail.positions.iter().zip(primaries) {
            let read = async {
                let commit = primary.as_mut().map_err(|refusal| refusal.clone())?.progress.borrow_and_update().commit;
                Ok(self.store.read(segment, commit, seek, budget).await?)
            };
            match read.await.map(|more| budget.take(&mut frames, more)) {
                Ok(true) => {}
                Ok(false) => break,
                Err(refusal) => refused = Some(refusal),
            }
        }
        refused.filter(|_| frames.is_empty()).map_or(Ok(frames), Err)
    }
}

#[cfg(test)]
mod tests {
    use waxwing_storage::{Label, Record};

    use super::*;

    #[test]
    fn frames_that_fail_their_checksum_on_arrival_are_named_as_damage() {
        let frame = Frame::new(Label::default(), [Record::default()].into_iter().collect());
        let mut bytes = as_payload(Ok(vec![frame])).1.to_vec();
        assert_eq!(decode_from("n2", bytes.clone().into()).map(|frames| frames.len()), Ok(1));
        *bytes.last_mut().unwrap() ^= 1;
        assert!(decode_from("n2", bytes.into()).unwrap_err().to_string().contains("n2 sent arrived damaged"));
    }
}
