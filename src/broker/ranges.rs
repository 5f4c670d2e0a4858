//! Sealing, splitting and merging a range on request.
//!
//! A split or a merge halts its parents' primaries, and then commits one command that names their
//! last segments. If one of those has gained a successor by then, it starts again from that.

use futures_util::future::try_join_all;
use tokio::sync::oneshot;
use tokio::time::Instant;
use waxwing_raft::{Closing, Command, MAX_OPEN_RANGES, Metadata, Range, Topic, TopicId};
use waxwing_storage::{RangeId, SegmentId};

use super::{Broker, Freshness, PATIENCE, range_closed, range_in, topic_in};
use crate::api::{self, Code, Error};
use crate::replication::Refusal;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    /// Of the segment that was the range's last when the request came.
    Seal(Option<SegmentId>),
    Split,
    Merge,
}

impl Broker {
    pub async fn seal(&self, name: &str, range: u32) -> Result<api::Topic, Error> {
        self.change_range(name, RangeId(range), |range| Change::Seal(range.segments.back().copied())).await
    }

    pub async fn split(&self, name: &str, range: u32) -> Result<api::Topic, Error> {
        self.change_range(name, RangeId(range), |_| Change::Split).await
    }

    pub async fn merge(&self, name: &str, range: u32) -> Result<api::Topic, Error> {
        self.change_range(name, RangeId(range), |_| Change::Merge).await
    }

    async fn change_range(&self, name: &str, id: RangeId, change: fn(&Range) -> Change) -> Result<api::Topic, Error> {
        let topic = self.find_topic(name).await?;
        // This also shows that the control plane works, before anything is fenced.
        self.control.catch_up().await?;
        let change = {
            let metadata = self.control.metadata();
            let range = range_in(topic_in(&metadata, topic)?, id)?;
            range.is_open().then(|| change(range)).ok_or_else(|| range_closed(range))?
        };
        // On a task of its own, so that a caller who hangs up leaves no fence without a seal.
        let (broker, (done, changed)) = (self.clone(), oneshot::channel());
        self.control.tasks.spawn(async move {
            let changed = broker.carry_out(topic, id, change).await;
            if changed.is_err() {
                broker.control.nudge();
            }
            _ = done.send(changed);
        });
        changed.await.map_err(|_| Error::new(Code::NotReady, "this node is stopping"))??;
        self.describe_topic(topic, Freshness::Current).await
    }

    async fn carry_out(&self, topic: TopicId, range: RangeId, change: Change) -> Result<(), Error> {
        let deadline = Instant::now() + 2 * PATIENCE;
        loop {
            let (layout, parents) = {
                let metadata = self.control.metadata();
                let topic = topic_in(&metadata, topic)?;
                (metadata.layout(), parents(&metadata, topic, &topic[range], change)?)
            };
            let Some(parents) = parents else { return Ok(()) };
            let Err(refusal) = self.attempt(change, parents).await else { continue };
            if Instant::now() >= deadline {
                return Err(self.unavailable(topic, range, &refusal));
            }
            self.pause(layout).await;
        }
    }

    async fn attempt(&self, change: Change, parents: Vec<Option<SegmentId>>) -> Result<(), Refusal> {
        let parents: Vec<_> = parents.into_iter().collect::<Option<_>>().ok_or(Refusal::Moved)?;
        if let Change::Seal(_) = change {
            return self.replication.roll(parents[0]).await;
        }
        let closings: Vec<Closing> = try_join_all(parents.iter().map(|parent| self.replication.halt(*parent))).await?;
        let command = {
            let metadata = self.control.metadata();
            let (parent, mut placer) =
                (metadata.segment(parents[0]).ok_or(Refusal::Moved)?, self.control.placer(&metadata));
            let child = placer.succeed(&metadata, parent);
            match closings[..] {
                [one, other] => Command::Merge { parents: [one, other], child },
                _ => {
                    let sibling = placer.place(metadata.wanted(&metadata.home_of(parent).0.settings));
                    Command::Split { parent: closings[0], children: [child, sibling] }
                }
            }
        };
        let outcome = self.control.propose(command).await.map_err(|_| Refusal::Unreachable)?;
        outcome.map_err(|rejection| {
            let step = if change == Change::Merge { "superseded merge" } else { "superseded split" };
            tracing::debug!(step, %rejection, "a change of ranges starts again");
            Refusal::Moved
        })
    }
}

/// The last segment of each range that a change closes, or `None` if the change has been made.
fn parents(
    metadata: &Metadata,
    topic: &Topic,
    range: &Range,
    change: Change,
) -> Result<Option<Vec<Option<SegmentId>>>, Error> {
    let last = |range: &Range| range.segments.back().copied();
    match (change, range.children.len()) {
        (Change::Seal(segment), _) => {
            Ok(metadata.head(range).filter(|head| Some(head.id) == segment).map(|_| vec![segment]))
        }
        (Change::Split, 2) | (Change::Merge, 1) => Ok(None),
        (_, 1..) => Err(range_closed(range)),
        (Change::Split, 0) if topic.open_ranges().len() >= MAX_OPEN_RANGES || range.keys.halves().is_none() => {
            Err(Error::new(
                Code::CannotSplit,
                format!("a topic has at most {MAX_OPEN_RANGES} open ranges, and a range halves 64 times at most"),
            ))
        }
        (Change::Split, 0) => Ok(Some(vec![last(range)])),
        (Change::Merge, 0) => match topic.buddy_of(range) {
            Some(buddy) => Ok(Some(vec![last(range), last(buddy)])),
            None => {
                let detail = format!("range {} has no open buddy: only the two halves of one interval merge", range.id);
                Err(Error::new(Code::CannotMerge, detail))
            }
        },
    }
}
