//! Finding offsets: where ranges end now, and where a time falls in one.
//!
//! The metadata has the end of every sealed segment. The end of an active one is known only to its primary.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use waxwing_raft::{DiskId, Metadata, Segment, Topic, TopicId};
use waxwing_storage::{Budget, End, Form, Millis, Offset, RangeId, Seek, SegmentId};

use super::read_error::ReadError;
use crate::control::Control;
use crate::replication::{QuorumCheck, ReadActive, Reads, Refusal};

/// What the primaries of some active segments answered.
pub(crate) type CommitPoints = BTreeMap<SegmentId, Result<End, Refusal>>;

/// Unsealed segments, sorted by their primaries.
#[derive(Default)]
pub(crate) struct Heads(BTreeMap<DiskId, Vec<SegmentId>>);

impl<'a> FromIterator<&'a Segment> for Heads {
    fn from_iter<I: IntoIterator<Item = &'a Segment>>(segments: I) -> Self {
        let mut heads = Self::default();
        for segment in segments {
            heads.0.entry(segment.primary).or_default().push(segment.id);
        }
        heads
    }
}

/// An open range, as the metadata had it at one moment.
struct OpenRange {
    id: RangeId,
    sealed_end: Offset,
    head: Option<Segment>,
}

/// Each method makes one attempt, which a roll can fail.
#[derive(Clone, Copy)]
pub(crate) struct Ends<'a> {
    control: &'a Control,
    reads: &'a Reads,
}

impl<'a> Ends<'a> {
    pub(super) fn new(control: &'a Control, reads: &'a Reads) -> Self {
        Self { control, reads }
    }

    /// Asks each primary once.
    pub async fn commit_points(self, heads: Heads, check: QuorumCheck) -> CommitPoints {
        let ask = async |(primary, segments): (DiskId, Vec<SegmentId>)| {
            let commits = self.reads.commit_points(primary, segments.clone(), check).await;
            segments.into_iter().zip(commits)
        };
        join_all(heads.0.into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    /// The end of each open range. Nothing that was acknowledged before this call lies past them.
    pub async fn latest(self, topic: TopicId) -> Result<BTreeMap<RangeId, Offset>, ReadError> {
        self.latest_of(topic, |_| true).await
    }

    /// The same for the ranges that are `wanted`.
    pub async fn latest_of(
        self,
        topic: TopicId,
        wanted: impl Fn(RangeId) -> bool,
    ) -> Result<BTreeMap<RangeId, Offset>, ReadError> {
        let mut ranges = self.open_ranges(topic, &wanted)?;
        // A primary can vouch for its range. Only the leader can for one that seems to have none.
        if ranges.iter().any(|range| range.head.is_none()) {
            self.control.catch_up().await?;
            ranges = self.open_ranges(topic, &wanted)?;
        }
        let heads = ranges.iter().filter_map(|range| range.head.as_ref()).collect();
        let commits = self.commit_points(heads, QuorumCheck::Required).await;

        let mut ends = BTreeMap::new();
        for OpenRange { id, sealed_end, head } in ranges {
            let end = match head.map(|head| commits[&head.id].clone()) {
                // A segment with no frame yet has no offset of its own.
                Some(Ok(commit)) => commit.offset.max(sealed_end),
                Some(Err(refusal)) => return Err(ReadError::Unavailable { range: id, refusal }),
                None => sealed_end,
            };
            ends.insert(id, end);
        }
        Ok(ends)
    }

    fn open_ranges(self, topic: TopicId, wanted: impl Fn(RangeId) -> bool) -> Result<Vec<OpenRange>, ReadError> {
        let metadata = self.control.metadata();
        let mut ranges = Vec::new();
        for range in find_topic(&metadata, topic)?.open_ranges().filter(|range| wanted(range.id)) {
            ranges.push(OpenRange { id: range.id, sealed_end: range.sealed_end, head: metadata.head(range).cloned() });
        }
        Ok(ranges)
    }

    /// The offset of a range's first record that was appended at `time` or later, or else the range's end.
    pub async fn first_since(self, topic: TopicId, range: RangeId, time: Millis) -> Result<Offset, ReadError> {
        let segment = {
            let metadata = self.control.metadata();
            let range = &find_topic(&metadata, topic)?[range];
            // A segment without records has no time of its own, so this cannot be a binary search.
            let may_have_it = |segment: &&Segment| match segment.seal() {
                Some(seal) => seal.time >= time && seal.offset > segment.base,
                None => true,
            };
            let Some(segment) = metadata.chain(range).find(may_have_it) else { return Ok(range.sealed_end) };
            segment.clone()
        };
        self.first_in(&segment, time).await.map_err(|refusal| ReadError::Unavailable { range, refusal })
    }

    async fn first_in(self, segment: &Segment, time: Millis) -> Result<Offset, Refusal> {
        let seek = Seek::Time(time);
        let budget = Budget { records: 1, bytes: 1 };
        let (found, end) = match segment.end_offset() {
            Some(_) if segment.lost => return Ok(segment.base),
            Some(end) => (self.reads.sealed(Form::Native, segment, seek, budget).await?, end),
            None => {
                // The end is asked for first, so a record that commits between the two questions is not skipped.
                let mut commits =
                    self.reads.commit_points(segment.primary, vec![segment.id], QuorumCheck::Required).await;
                let end = commits.remove(0)?.offset.max(segment.base);
                let positions = vec![(segment.id, seek)];
                let read = ReadActive { positions, budget, wait: Duration::ZERO, check: QuorumCheck::Skipped };
                (self.reads.active(Form::Native, segment.primary, &read).await?, end)
            }
        };
        Ok(found.first().map_or(end, |frame| frame.label.first))
    }
}

fn find_topic(metadata: &Metadata, id: TopicId) -> Result<&Topic, ReadError> {
    metadata.topic(id).filter(|topic| !topic.deleting).ok_or(ReadError::TopicDeleted)
}
