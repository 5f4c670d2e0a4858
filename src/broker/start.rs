//! Turning a place that a reader names into a cursor.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;
use waxwing_raft::{DiskId, Segment, TopicId};
use waxwing_storage::{Budget, End, Millis, Offset, RangeId, Seek, SegmentId};

use super::cursor::{Cursor, Scope};
use super::{Broker, PATIENCE, topic_in};
use crate::api::units::millis;
use crate::api::{Code, Error, Start};
use crate::peer::ClusterId;
use crate::replication::{Refusal, Tail};

/// A range that did not answer, and why.
pub(super) type Trouble = (RangeId, Refusal);

impl Broker {
    /// The cursor that a read from `start` would begin with.
    pub async fn resolve(&self, name: &str, start: &Start) -> Result<String, Error> {
        Ok(self.cursor_at(self.find_topic(name).await?, start).await?.encode(self.cluster_id()))
    }

    pub(super) fn cluster_id(&self) -> ClusterId {
        self.control.peers.cluster().expect("a node that is ready is in a cluster")
    }

    pub(super) async fn cursor_at(&self, topic: TopicId, start: &Start) -> Result<Cursor, Error> {
        match start {
            Start::Cursor(text) => self.decode_cursor(topic, text).await,
            &Start::Offset { range, offset } => {
                self.find_range(topic, RangeId(range)).await?;
                let positions = [(RangeId(range), Offset(offset))].into();
                Ok(Cursor { topic, scope: Scope::Range, positions, rewinds: self.rewinds(topic) })
            }
            Start::Earliest => self.earliest(topic),
            Start::Latest => self.persevere(topic, || self.latest(topic)).await,
            Start::Time(time) => self.persevere(topic, || self.first_since(topic, millis(*time))).await,
            Start::Ago(age) => {
                let time = self.control.clock.now().0.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX));
                self.persevere(topic, || self.first_since(topic, Millis(time))).await
            }
        }
    }

    pub(super) async fn decode_cursor(&self, topic: TopicId, text: &str) -> Result<Cursor, Error> {
        let cursor = Cursor::decode(self.cluster_id(), text)?;
        if cursor.topic != topic {
            // This node may be the one that is behind.
            self.refresh().await?;
            topic_in(&self.control.metadata(), topic)?;
            return Err(Error::new(
                Code::InvalidCursor,
                "the cursor belongs to another topic, or to a deleted one of this name",
            ));
        }
        if let Some((newest, _)) = cursor.positions.last_key_value() {
            self.find_range(topic, *newest).await?;
        }
        if cursor.rewinds > self.rewinds(topic) {
            self.control.catch_up().await?;
        }
        Ok(cursor)
    }

    /// How many seals have been forced in a topic. A new cursor takes this before its positions, so it misses none.
    pub(super) fn rewinds(&self, topic: TopicId) -> usize {
        self.control.metadata().rewinds(topic).len()
    }

    fn earliest(&self, id: TopicId) -> Result<Cursor, Error> {
        let metadata = self.control.metadata();
        let topic = topic_in(&metadata, id)?;
        let positions = (0..topic.settings.ranges).map(|root| (RangeId(root), Offset(0))).collect();
        let mut cursor = Cursor { topic: id, scope: Scope::Topic, positions, rewinds: metadata.rewinds(id).len() };
        cursor.skip_expired(topic);
        Ok(cursor)
    }

    /// Repeats an attempt through a roll or a failover.
    async fn persevere<F>(&self, topic: TopicId, attempt: impl Fn() -> F) -> Result<Cursor, Error>
    where
        F: Future<Output = Result<Result<Cursor, Trouble>, Error>>,
    {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let layout = self.control.metadata().layout();
            match attempt().await? {
                Ok(cursor) => return Ok(cursor),
                Err((range, refusal)) if Instant::now() >= deadline => {
                    return Err(self.unavailable(topic, range, &refusal));
                }
                Err(_) => self.pause(layout).await,
            }
        }
    }

    async fn latest(&self, id: TopicId) -> Result<Result<Cursor, Trouble>, Error> {
        let open_ranges = || {
            let metadata = self.control.metadata();
            let ranges = topic_in(&metadata, id)?.open_ranges();
            Ok::<_, Error>(
                ranges.map(|range| (range.id, range.sealed_end, metadata.head(range).cloned())).collect::<Vec<_>>(),
            )
        };
        let rewinds = self.rewinds(id);
        let mut ranges = open_ranges()?;
        // A primary can vouch for its range. Only the leader can for one that seems to have none.
        if ranges.iter().any(|(.., head)| head.is_none()) {
            self.control.catch_up().await?;
            ranges = open_ranges()?;
        }
        let commits = self.commit_points(ranges.iter().filter_map(|(.., head)| head.as_ref()), true).await;
        let position = |(range, sealed_end, head): (RangeId, Offset, Option<Segment>)| {
            let commit =
                head.map_or(Ok(End::EMPTY), |head| commits[&head.id].clone()).map_err(|refusal| (range, refusal))?;
            Ok((range, commit.offset.max(sealed_end)))
        };
        let positions: Result<_, Trouble> = ranges.into_iter().map(position).collect();
        Ok(positions.map(|positions| Cursor { topic: id, scope: Scope::Topic, positions, rewinds }))
    }

    /// Asks each primary once for the commit points of its segments.
    pub(super) fn commit_points<'a>(
        &self,
        heads: impl Iterator<Item = &'a Segment>,
        confirm: bool,
    ) -> futures_util::future::BoxFuture<'_, BTreeMap<SegmentId, Result<End, Refusal>>> {
        let mut by_primary = BTreeMap::<DiskId, Vec<SegmentId>>::new();
        heads.for_each(|head| by_primary.entry(head.primary).or_default().push(head.id));
        let ask = move |(primary, segments): (DiskId, Vec<SegmentId>)| async move {
            let ends = self.replication.ends(primary, segments.clone(), confirm).await;
            segments.into_iter().zip(ends)
        };
        Box::pin(async move { join_all(by_primary.into_iter().map(ask)).await.into_iter().flatten().collect() })
    }

    /// Append times never go back along a line of ranges, so a range is entered only if all before it is older.
    async fn first_since(&self, id: TopicId, time: Millis) -> Result<Result<Cursor, Trouble>, Error> {
        self.refresh().await?;
        let (mut cursor, mut sought) = (self.earliest(id)?, BTreeSet::new());
        while let Some(range) = cursor.positions.keys().copied().find(|range| sought.insert(*range)) {
            let (segment, sealed_end) = {
                let metadata = self.control.metadata();
                let range = &topic_in(&metadata, id)?[range];
                // A segment without records has no time of its own, so this cannot be a binary search.
                let is_late = |segment: &&Segment| {
                    segment.seal().is_none_or(|seal| seal.time >= time && seal.offset > segment.base)
                };
                (metadata.chain(range).find(is_late).cloned(), range.sealed_end)
            };
            let offset = match segment {
                Some(segment) => match self.first_in(&segment, time).await {
                    Ok(offset) => offset,
                    Err(refusal) => return Ok(Err((range, refusal))),
                },
                None => sealed_end,
            };
            cursor.positions.insert(range, offset);
            cursor.advance(topic_in(&self.control.metadata(), id)?);
        }
        Ok(Ok(cursor))
    }

    async fn first_in(&self, segment: &Segment, time: Millis) -> Result<Offset, Refusal> {
        let (seek, budget) = (Seek::Time(time), Budget { records: 1, bytes: 1 });
        let (found, end) = match segment.end_offset() {
            Some(_) if segment.lost => return Ok(segment.base),
            Some(end) => (self.replication.read_sealed(segment, seek, budget).await?, end),
            None => {
                // The end first: a record that commits between the two questions is then not skipped.
                let commit = self.replication.ends(segment.primary, vec![segment.id], true).await.remove(0)?;
                let tail = Tail { positions: vec![(segment.id, seek)], budget, wait: Duration::ZERO, confirm: false };
                (self.replication.tail(segment.primary, &tail).await?, commit.offset.max(segment.base))
            }
        };
        Ok(found.first().map_or(end, |frame| frame.label.first))
    }
}
