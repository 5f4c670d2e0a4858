//! Which segments this node leads, and how a part reaches a primary, here or on another node.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use waxwing_raft::{DiskId, Metadata, Segment, State, TopicId};
use waxwing_storage::{Batch, Offset, SegmentId, Stamp};

use super::primary::{Answer, Event, Handle, Primary};
use super::{Ack, Part, Refusal, Replication};
use crate::peer::{self, request};

/// How long a part waits for a new primary to get its producer table, before the router looks again.
const OPENING_PATIENCE: Duration = Duration::from_millis(500);

/// A part, whose batch is the payload. No answer leaves its outcome unknown.
#[derive(Serialize, Deserialize)]
struct Produce {
    segment: SegmentId,
    count: u32,
    crc: u32,
    stamp: Option<Stamp>,
    expect: Option<Offset>,
}
request!(Produce on Write => Option<Answer>);

pub(super) fn register(node: &Arc<Replication>) {
    node.control.peers.handle_with_payload(
        node,
        |node, Produce { segment, count, crc, stamp, expect }, records| async move {
            let answer = match Batch::parse(count, records).ok().filter(|batch| batch.crc() == crc) {
                Some(batch) => node.produce_here(segment, Part { batch, stamp, expect }).await,
                None => Some(Err(Refusal::Unreachable)),
            };
            (answer, Bytes::new())
        },
    );
}

impl Replication {
    /// Sends a part to a segment's primary. `None` if its outcome is unknown.
    pub async fn produce(self: &Arc<Self>, primary: DiskId, segment: SegmentId, part: &Part) -> Option<Answer> {
        if primary == self.control.me {
            return self.produce_here(segment, part.clone()).await;
        }
        let Part { batch, stamp, expect } = part;
        let request = Produce { segment, count: batch.count(), crc: batch.crc(), stamp: *stamp, expect: *expect };
        match self.control.peers.exchange(primary, &request, batch.bytes().clone()).await {
            Ok((answer, _)) => answer,
            Err(peer::Error::NotSent(_)) => Some(Err(Refusal::Unreachable)),
            Err(peer::Error::Unanswered) => None,
        }
    }

    async fn produce_here(self: &Arc<Self>, segment: SegmentId, part: Part) -> Option<Answer> {
        let mut primary = match self.primary(segment).await {
            Ok(primary) => primary,
            Err(refusal) => return Some(Err(refusal)),
        };
        if !primary.progress.borrow().opened {
            _ = tokio::time::timeout(OPENING_PATIENCE, primary.progress.wait_for(|progress| progress.opened)).await;
        }
        let (done, answer) = oneshot::channel();
        if !primary.tell(Event::Produce(part, done)) {
            return Some(Err(Refusal::Moved));
        }
        let answer = answer.await.ok()?;
        if let Some(ack) = answer.as_ref().ok().and_then(|appended| appended.ok()) {
            self.await_copies(primary.topic, ack).await?;
        }
        Some(answer)
    }

    /// Holds an ack back, first or duplicate, while its records are in the tail of a thin segment.
    /// `None` if they are given up instead.
    async fn await_copies(&self, topic: TopicId, ack: Ack) -> Option<()> {
        let last = Offset(ack.first.plus(ack.count).0.saturating_sub(1));
        let is_lost = || self.control.metadata().thin_tail_at(topic, ack.range, last).map(|thin| thin.lost);
        if is_lost().is_none() {
            return Some(());
        }
        self.control.layout().wait_for(|_| is_lost() != Some(false)).await.ok()?;
        is_lost().is_none().then_some(())
    }

    /// The task that leads a segment, if this boot of this node is its primary.
    pub(super) async fn primary(self: &Arc<Self>, segment: SegmentId) -> Result<Handle, Refusal> {
        if let Some(primary) = self.primaries.lock().get(&segment) {
            return Ok(primary.clone());
        }
        self.hear_of(segment).await;
        let metadata = self.control.metadata();
        metadata.segment(segment).and_then(|segment| self.lead(&metadata, segment)).ok_or(Refusal::Moved)
    }

    /// A segment is bound to one boot: after a restart, its followers may hold more than its primary.
    fn lead(self: &Arc<Self>, metadata: &Metadata, segment: &Segment) -> Option<Handle> {
        let is_mine = (segment.primary, segment.boot) == (self.control.me, self.control.boot);
        (is_mine && segment.state == State::Active).then(|| {
            let spawn = || Primary::spawn(self, segment, metadata.home_of(segment).0.settings);
            self.primaries.lock().entry(segment.id).or_insert_with(spawn).clone()
        })
    }

    /// Starts a primary for each segment opened here, and tells each of its seal.
    pub(super) async fn follow_layout(self: Arc<Self>) {
        let (mut layout, mut unseen) = (self.control.layout(), SegmentId(0));
        loop {
            {
                let metadata = self.control.metadata();
                self.primaries.lock().retain(|id, primary| match metadata.segment(*id).map(Segment::seal) {
                    Some(None) => true,
                    over => {
                        primary.tell(Event::Sealed(over.flatten()));
                        false
                    }
                });
                metadata.segments_from(unseen).for_each(|segment| drop(self.lead(&metadata, segment)));
                unseen = metadata.next_segment();
            }
            if layout.changed().await.is_err() {
                return;
            }
        }
    }
}
