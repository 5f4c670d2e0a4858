//! Bringing a copy into line with its seal: cutting, filling, confirming and rebuilding.
//!
//! A job runs to its end on this node whether or not the coordinator still waits, and asking again
//! joins it, so a large copy needs no long timeout.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};
use waxwing_raft::DiskId;
use waxwing_storage::{End, Error, Run, SegmentId};

use super::copies::Unfilled;
use super::{Refusal, Replication};
use crate::peer::request;

/// What is copied at a time. Small pieces keep appends from queueing behind a repair.
const PIECE_BYTES: u64 = 256 << 10;
/// The same for a fill that a failover waits for.
const URGENT_PIECE_BYTES: u64 = 4 << 20;
const PIECE_TIMEOUT: Duration = Duration::from_secs(5);
const CONCURRENT_REBUILDS: usize = 4;

/// The sealed segment to work on, in the metadata as of `applied` or later.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Order {
    pub segment: SegmentId,
    pub applied: u64,
}

/// Gives a copy the length of its seal: cuts a long one, and fills a short one.
#[derive(Serialize, Deserialize)]
pub(crate) struct Cut(pub Order);
request!(Cut on Control => Result<(), String>);

/// Reads a copy back, and marks it settled if it matches its seal.
#[derive(Serialize, Deserialize)]
pub(crate) struct Confirm(pub Order);
request!(Confirm on Control => Result<(), String>);

/// Makes a settled copy from sound frames on these nodes, wherever each frame is to be had.
#[derive(Serialize, Deserialize)]
pub(crate) struct Rebuild(pub Order, pub Vec<DiskId>);
request!(Rebuild on Control => Result<(), String>);

/// Asks for the frames after `from`, up to byte `limit`. They come as the payload.
#[derive(Serialize, Deserialize)]
struct ReadRun {
    segment: SegmentId,
    from: End,
    limit: u64,
    max_bytes: u64,
}
request!(ReadRun on Read => Result<(), Error>);

pub(super) fn register(node: &Arc<Replication>) {
    let peers = &node.control.peers;
    peers.handle_with_payload(&node.store, |store, ReadRun { segment, from, limit, max_bytes }, _| async move {
        match store.read_run(segment, from, limit, max_bytes).await {
            Ok(run) => (Ok(()), run.bytes().clone()),
            Err(error) => (Err(error), Bytes::new()),
        }
    });
    peers.handle(node, |node, Cut(order)| node.clone().job(order.segment, async move { node.cut(order).await }));
    peers.handle(node, |node, Confirm(order)| async move {
        let (seal, _) = node.sealed(order).await?;
        node.settle(order.segment, seal).await.map_err(|refusal| refusal.to_string())
    });
    peers.handle(node, |node, Rebuild(order, sources)| {
        node.clone().job(order.segment, async move { node.rebuild(order, &sources).await })
    });
}

type Outcome = Result<(), String>;

pub(super) struct Jobs {
    running: Mutex<BTreeMap<SegmentId, watch::Receiver<Option<Outcome>>>>,
    slots: Semaphore,
    pace: Pace,
}

impl Default for Jobs {
    fn default() -> Self {
        Self { running: Mutex::default(), slots: Semaphore::new(CONCURRENT_REBUILDS), pace: Pace::default() }
    }
}

/// Holds work to a number of bytes a second. Idle time earns no burst.
#[derive(Default)]
pub(super) struct Pace(Mutex<Option<Instant>>);

impl Pace {
    pub async fn spend(&self, bytes: u64, rate: u64) {
        let (now, cost) = (Instant::now(), Duration::from_secs_f64(bytes as f64 / rate as f64));
        let due = {
            let mut last = self.0.lock();
            let due = last.map_or(now, |last| last.max(now)) + cost;
            *last.insert(due)
        };
        tokio::time::sleep_until(due).await;
    }
}

impl Replication {
    /// Runs `work`, or joins the job that this copy already has.
    async fn job(self: Arc<Self>, segment: SegmentId, work: impl Future<Output = Outcome> + Send + 'static) -> Outcome {
        let start = || {
            let (node, (done, outcome)) = (self.clone(), watch::channel(None));
            self.control.tasks.spawn(async move {
                let outcome = work.await;
                node.mending.running.lock().remove(&segment);
                done.send_replace(Some(outcome));
            });
            outcome
        };
        let mut outcome = self.mending.running.lock().entry(segment).or_insert_with(start).clone();
        let outcome = outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err("the node is stopping".into()))
    }

    /// The seal and the replicas of the segment that an order is about.
    async fn sealed(&self, order: Order) -> Result<(End, Vec<DiskId>), String> {
        self.control.catch_up_to(order.applied).await.map_err(|error| error.to_string())?;
        let metadata = self.control.metadata();
        let sealed =
            metadata.segment(order.segment).and_then(|segment| Some((segment.seal()?, segment.replicas.clone())));
        sealed.ok_or_else(|| "the segment has been deleted".into())
    }

    pub(super) async fn settle(&self, segment: SegmentId, seal: End) -> Result<(), Refusal> {
        self.change_copy(segment, || self.store.settle(segment, seal)).await
    }

    async fn cut(&self, order: Order) -> Outcome {
        let (seal, mut sources) = self.sealed(order).await?;
        sources.retain(|source| *source != self.control.me);
        // With nothing to keep, a rebuild is cheaper: it writes no marker for each piece.
        if self.fence(order.segment).await.is_ok_and(|copy| copy.end == End::EMPTY) {
            return self.rebuild(order, &sources).await;
        }
        self.fill(order.segment, &sources, seal, true).await.map_err(|unfilled| unfilled.to_string())?;
        self.settle(order.segment, seal).await.map_err(|refusal| refusal.to_string())
    }

    /// Fences a copy, and extends it until it reaches `end`.
    pub(super) async fn fill(
        &self,
        segment: SegmentId,
        sources: &[DiskId],
        end: End,
        paced: bool,
    ) -> Result<(), Unfilled> {
        let mut at = self.fence(segment).await.map_err(Unfilled::Target)?.end;
        while at.bytes < end.bytes {
            let run = self.next_piece(segment, sources, at, end, paced).await.map_err(Unfilled::Source)?;
            at = match self.change_copy(segment, || self.store.fill(segment, run)).await {
                // Another fill got there first.
                Ok(reached) | Err(Refusal::Storage(Error::EndsAt(reached))) => reached,
                Err(refusal) => return Err(Unfilled::Target(refusal)),
            };
        }
        if at.bytes == end.bytes && at != end {
            let condemned =
                self.change_copy(segment, || self.store.condemn(segment, "it differs from another copy")).await;
            return condemned.and(Err(Error::Damaged.into())).map_err(Unfilled::Target);
        }
        Ok(())
    }

    async fn rebuild(&self, order: Order, sources: &[DiskId]) -> Outcome {
        let ((seal, _), segment) = (self.sealed(order).await?, order.segment);
        let rebuilt = async {
            if self.change_copy(segment, || std::future::ready(Ok(self.store.status(segment)))).await?.is_none() {
                return Ok(());
            }
            let _slot = self.mending.slots.acquire().await;
            let mut copy = self.change_copy(segment, || self.store.rebuild(segment)).await?;
            while copy.end().bytes < seal.bytes {
                copy.extend(self.next_piece(segment, sources, copy.end(), seal, true).await?).await?;
            }
            Ok::<_, Refusal>(copy.finish(seal).await?)
        };
        rebuilt.await.map_err(|refusal| refusal.to_string())
    }

    /// The frames after `from`, from the first source that has any sound ones there.
    async fn next_piece(
        &self,
        segment: SegmentId,
        sources: &[DiskId],
        from: End,
        to: End,
        paced: bool,
    ) -> Result<Run, Refusal> {
        let request =
            ReadRun { segment, from, limit: to.bytes, max_bytes: if paced { PIECE_BYTES } else { URGENT_PIECE_BYTES } };
        let mut refusal = Refusal::Unreachable;
        // A failover has just heard from its source, which is worth more than a heartbeat.
        let mut sources: Vec<_> =
            sources.iter().filter(|source| !paced || self.control.liveness.is_live(**source)).collect();
        sources.sort_by_key(|source| self.control.liveness.is_sick(**source));
        for source in sources {
            match timeout(PIECE_TIMEOUT, self.control.peers.exchange(*source, &request, Bytes::new())).await {
                Ok(Ok((Ok(()), frames))) => {
                    let Ok(run) = Run::verify(from, frames) else {
                        let cause = "the frames from a source arrived damaged, or differ from this copy's";
                        refusal = Error::Refused(cause.into()).into();
                        continue;
                    };
                    if paced {
                        self.mending.pace.spend(run.bytes().len() as u64, self.control.config.repair_rate).await;
                    }
                    self.count_written(&run);
                    return Ok(run);
                }
                Ok(Ok((Err(error), _))) => refusal = error.into(),
                Ok(Err(_)) | Err(_) => {}
            }
        }
        Err(refusal)
    }
}
