//! Bringing a copy into line with the others, on the heal coordinator's orders.
//!
//! | Order | The copy | What the node does |
//! |---|---|---|
//! | [`Fill`] | is fenced, and a failover needs it longer before it can seal | fetches the missing frames at full speed |
//! | [`Cut`] | does not have the length of its seal | drops what is past the seal or fetches what is missing, then settles |
//! | [`Confirm`] | has the length of its seal | reads it back, and settles |
//! | [`Rebuild`] | is damaged or absent | writes a new one from the other nodes' frames |
//! | [`CopyReplacement`] | is of a segment that a compaction has staged | the same, on the order of its worker |
//!
//! A cut or a rebuild is a **job**. It runs to its end whether or not the coordinator still waits, and
//! asking again joins it, so a large copy needs no long timeout.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};
use waxwing_raft::DiskId;
use waxwing_storage::{End, Error, Run, SegmentId};

use super::copies::Copies;
use super::pace::Pace;
use super::refusal::Refusal;
use crate::control::{Control, NoLeader};
use crate::peer::request;

/// What is copied at a time. Small pieces keep appends from queueing behind a repair.
const PIECE_BYTES: u64 = 256 << 10;
/// The same for a fill that a failover waits for.
const URGENT_PIECE_BYTES: u64 = 4 << 20;
const PIECE_TIMEOUT: Duration = Duration::from_secs(5);
const CONCURRENT_REBUILDS: usize = 4;

/// Extends a fenced copy to `end`, from the copy on `source`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Fill {
    pub segment: SegmentId,
    pub source: DiskId,
    pub end: End,
}
request!(Fill on Control => Result<(), Unfilled>);

/// Which side a fill failed on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Unfilled {
    #[error("no source has the missing frames: {0}")]
    Source(Refusal),
    #[error(transparent)]
    Target(Refusal),
}

/// The sealed segment to work on, in the metadata as of `applied` or later.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Order {
    pub segment: SegmentId,
    pub applied: u64,
}

/// The coordinator only shows an order's error to the operator, so it travels as text.
type OrderReply = Result<(), String>;

/// Gives a copy the length of its seal, and settles it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Cut(pub Order);
request!(Cut on Control => OrderReply);

/// Reads a copy back, and marks it settled if it matches its seal.
#[derive(Serialize, Deserialize)]
pub(crate) struct Confirm(pub Order);
request!(Confirm on Control => OrderReply);

/// Makes a settled copy from sound frames on these nodes, wherever each frame is to be had.
#[derive(Serialize, Deserialize)]
pub(crate) struct Rebuild(pub Order, pub Vec<DiskId>);
request!(Rebuild on Control => OrderReply);

/// Makes a settled copy of a staged replacement, from the one on `source`.
#[derive(Serialize, Deserialize)]
pub(crate) struct CopyReplacement {
    pub order: Order,
    pub source: DiskId,
    pub seal: End,
}
request!(CopyReplacement on Control => OrderReply);

/// Asks for the frames after `from`, up to byte `limit`. They come as the payload.
#[derive(Serialize, Deserialize)]
struct ReadRun {
    segment: SegmentId,
    from: End,
    limit: u64,
    max_bytes: u64,
}
request!(ReadRun on Read => Result<(), Error>);

#[derive(Clone, Debug, thiserror::Error)]
enum OrderError {
    #[error(transparent)]
    NoLeader(#[from] NoLeader),
    #[error("the segment has been deleted")]
    Deleted,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Unfilled(#[from] Unfilled),
    #[error("the node is stopping")]
    Stopping,
}

#[derive(Clone, Debug)]
enum JobState {
    Running,
    Finished(Result<(), OrderError>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Urgency {
    /// A failover waits for it, and so do the range's producers.
    Failover,
    /// It keeps to `--repair-rate`.
    Background,
}

/// Where to get a segment's frames, up to `end`.
struct Transfer {
    segment: SegmentId,
    sources: Vec<DiskId>,
    end: End,
    urgency: Urgency,
}

struct Repairer {
    control: Arc<Control>,
    copies: Arc<Copies>,
    jobs: Mutex<BTreeMap<SegmentId, watch::Receiver<JobState>>>,
    rebuild_slots: Semaphore,
    pace: Pace,
}

pub(super) fn serve(control: &Arc<Control>, copies: &Arc<Copies>) {
    let repairer = Arc::new(Repairer {
        control: control.clone(),
        copies: copies.clone(),
        jobs: Mutex::default(),
        rebuild_slots: Semaphore::new(CONCURRENT_REBUILDS),
        pace: Pace::new(control.config.repair_rate),
    });
    let peers = &control.peers;
    peers.handle(&repairer, |repairer, Fill { segment, source, end }| async move {
        repairer.fill(&Transfer { segment, sources: vec![source], end, urgency: Urgency::Failover }).await
    });
    peers.handle(&repairer, |repairer, Cut(order)| async move {
        let work = repairer.clone().cut(order);
        as_reply(repairer.run_or_join_job(order.segment, work).await)
    });
    peers.handle(&repairer, |repairer, Confirm(order)| async move { as_reply(repairer.confirm(order).await) });
    peers.handle(&repairer, |repairer, Rebuild(order, sources)| async move {
        let work = repairer.clone().rebuild_from(order, sources);
        as_reply(repairer.run_or_join_job(order.segment, work).await)
    });
    peers.handle(&repairer, |repairer, request: CopyReplacement| async move {
        let segment = request.order.segment;
        let work = repairer.clone().copy_replacement(request);
        as_reply(repairer.run_or_join_job(segment, work).await)
    });
    peers.handle_with_payload(copies, |copies, ReadRun { segment, from, limit, max_bytes }, _| async move {
        match copies.read_run(segment, from, limit, max_bytes).await {
            Ok(run) => (Ok(()), run.bytes().clone()),
            Err(error) => (Err(error), Bytes::new()),
        }
    });
}

fn as_reply(result: Result<(), OrderError>) -> OrderReply {
    result.map_err(|error| error.to_string())
}

impl Repairer {
    async fn run_or_join_job(
        self: Arc<Self>,
        segment: SegmentId,
        work: impl Future<Output = Result<(), OrderError>> + Send + 'static,
    ) -> Result<(), OrderError> {
        let start = || {
            let (state, watcher) = watch::channel(JobState::Running);
            let repairer = self.clone();
            self.control.tasks.spawn(async move {
                let result = work.await;
                repairer.jobs.lock().remove(&segment);
                state.send_replace(JobState::Finished(result));
            });
            watcher
        };
        let mut job = self.jobs.lock().entry(segment).or_insert_with(start).clone();
        // The one change is the result. A job that is dropped makes none.
        _ = job.changed().await;
        match &*job.borrow() {
            JobState::Finished(result) => result.clone(),
            JobState::Running => Err(OrderError::Stopping),
        }
    }

    /// How to get all of an order's segment, from its other replicas.
    async fn transfer_for(&self, order: Order) -> Result<Transfer, OrderError> {
        self.control.catch_up_to(order.applied).await?;
        let metadata = self.control.metadata();
        let segment = metadata.segment(order.segment).ok_or(OrderError::Deleted)?;
        let seal = segment.seal().ok_or(OrderError::Deleted)?;
        let sources = segment.replicas.iter().copied().filter(|disk| *disk != self.control.me).collect();
        Ok(Transfer { segment: segment.id, sources, end: seal, urgency: Urgency::Background })
    }

    async fn confirm(&self, order: Order) -> Result<(), OrderError> {
        let Transfer { segment, end: seal, .. } = self.transfer_for(order).await?;
        Ok(self.copies.settle(segment, seal).await?)
    }

    async fn cut(self: Arc<Self>, order: Order) -> Result<(), OrderError> {
        let transfer = self.transfer_for(order).await?;
        // With nothing to keep, a rebuild is cheaper: it writes no marker for each piece.
        if self.copies.fence(transfer.segment).await.is_ok_and(|copy| copy.end == End::EMPTY) {
            return Ok(self.rebuild(&transfer).await?);
        }
        self.fill(&transfer).await?;
        Ok(self.copies.settle(transfer.segment, transfer.end).await?)
    }

    /// Fences a copy, and extends it until it reaches the transfer's end.
    async fn fill(&self, transfer: &Transfer) -> Result<(), Unfilled> {
        let Transfer { segment, end, .. } = *transfer;
        let mut reached = self.copies.fence(segment).await.map_err(Unfilled::Target)?.end;
        while reached.bytes < end.bytes {
            let run = self.next_piece(transfer, reached).await.map_err(Unfilled::Source)?;
            reached = match self.copies.fill(segment, run).await {
                Ok(end) => end,
                // Another fill got there first.
                Err(Refusal::Storage(Error::EndsAt(end))) => end,
                Err(refusal) => return Err(Unfilled::Target(refusal)),
            };
        }
        if reached.bytes == end.bytes && reached != end {
            self.copies.condemn(segment, "it differs from another copy").await.map_err(Unfilled::Target)?;
            return Err(Unfilled::Target(Error::Damaged.into()));
        }
        Ok(())
    }

    async fn rebuild_from(self: Arc<Self>, order: Order, sources: Vec<DiskId>) -> Result<(), OrderError> {
        let transfer = Transfer { sources, ..self.transfer_for(order).await? };
        Ok(self.rebuild(&transfer).await?)
    }

    async fn copy_replacement(self: Arc<Self>, request: CopyReplacement) -> Result<(), OrderError> {
        let CopyReplacement { order, source, seal } = request;
        self.control.catch_up_to(order.applied).await?;
        let transfer =
            Transfer { segment: order.segment, sources: vec![source], end: seal, urgency: Urgency::Background };
        Ok(self.rebuild(&transfer).await?)
    }

    async fn rebuild(&self, transfer: &Transfer) -> Result<(), Refusal> {
        if self.copies.has_settled(transfer.segment)? {
            return Ok(());
        }
        let _slot = self.rebuild_slots.acquire().await;
        let mut copy = self.copies.rebuild(transfer.segment).await?;
        while copy.end().bytes < transfer.end.bytes {
            let run = self.next_piece(transfer, copy.end()).await?;
            self.copies.count_written(&run);
            copy.extend(run).await?;
        }
        Ok(copy.finish(transfer.end).await?)
    }

    /// The frames after `from`, from the first source that has any sound ones there.
    async fn next_piece(&self, transfer: &Transfer, from: End) -> Result<Run, Refusal> {
        let (max_bytes, sources) = match transfer.urgency {
            // A failover has just heard from its source, which is worth more than a heartbeat.
            Urgency::Failover => (URGENT_PIECE_BYTES, transfer.sources.clone()),
            Urgency::Background => (PIECE_BYTES, self.live_sources(transfer)),
        };
        let request = ReadRun { segment: transfer.segment, from, limit: transfer.end.bytes, max_bytes };
        let mut last_refusal = Refusal::Unreachable;
        for source in sources {
            let exchanged = self.control.peers.exchange_within(PIECE_TIMEOUT, source, &request, Bytes::new()).await;
            let Some((reply, frames)) = exchanged else { continue };
            match reply.and_then(|()| verify_piece(from, frames)) {
                Ok(run) => {
                    if transfer.urgency == Urgency::Background {
                        self.pace.spend(run.bytes().len() as u64).await;
                    }
                    return Ok(run);
                }
                Err(error) => last_refusal = error.into(),
            }
        }
        Err(last_refusal)
    }

    /// In the order given, but with sick nodes last.
    fn live_sources(&self, transfer: &Transfer) -> Vec<DiskId> {
        let liveness = &self.control.liveness;
        let mut sources: Vec<_> = transfer.sources.iter().copied().filter(|source| liveness.is_live(*source)).collect();
        sources.sort_by_key(|source| liveness.is_sick(*source));
        sources
    }
}

fn verify_piece(from: End, frames: Bytes) -> Result<Run, Error> {
    let cause = "the frames from a source arrived damaged, or differ from this copy's";
    Run::verify(from, frames).map_err(|_| Error::Refused(cause.into()))
}
