//! Ranges: chains of segments that split, merge, and lose their old end to retention.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use waxwing_storage::{Interval, Millis, Offset, RangeId, SegmentId};

use super::{Closing, CommandResult, Metadata, Placement, Rejection, Segment, Topic, TopicId, require};

/// The most ranges that splitting may give one topic.
pub const MAX_OPEN_RANGES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub id: RangeId,
    pub keys: Interval,
    pub parents: Vec<RangeId>,
    /// Empty while the range is open.
    pub children: Vec<RangeId>,
    /// Oldest first, with contiguous offsets. Only the last can be unsealed.
    pub segments: VecDeque<SegmentId>,
    /// The first offset that retention has left.
    pub start: Offset,
    /// Where the last seal ends; for a closed range, where the range does.
    pub sealed_end: Offset,
    /// No later record of this range or its children has an earlier append time.
    pub sealed_time: Millis,
}

impl Range {
    pub(super) fn new(id: RangeId, keys: Interval, parents: Vec<RangeId>, sealed_time: Millis) -> Self {
        let (children, segments, start, sealed_end) = Default::default();
        Self { id, keys, parents, children, segments, start, sealed_end, sealed_time }
    }

    pub fn is_open(&self) -> bool {
        self.children.is_empty()
    }
}

impl Metadata {
    /// The topic and the range that a segment belongs to.
    pub fn home_of(&self, segment: &Segment) -> (&Topic, &Range) {
        let topic = &self.topics[&segment.topic];
        (topic, &topic[segment.range])
    }

    /// A range's segments, oldest first.
    pub fn chain<'a>(&'a self, range: &'a Range) -> impl DoubleEndedIterator<Item = &'a Segment> {
        range.segments.iter().map(|id| &self.segments[id])
    }

    /// A range's active or sealing segment.
    pub fn head(&self, range: &Range) -> Option<&Segment> {
        Some(&self.segments[range.segments.back()?]).filter(|last| last.seal().is_none())
    }

    /// The first sealed segment of a range that is not `before` what is sought, or else its head.
    pub fn seek(&self, range: &Range, before: impl Fn(&Segment) -> bool) -> Option<&Segment> {
        let index = range.segments.partition_point(|id| {
            let segment = &self.segments[id];
            segment.seal().is_some() && before(segment)
        });
        Some(&self.segments[range.segments.get(index)?])
    }

    pub(super) fn range_mut(&mut self, topic: TopicId, range: RangeId) -> &mut Range {
        &mut self.topics.get_mut(&topic).expect("a segment's topic exists").ranges[range.0 as usize]
    }

    /// The range that `parent` would close: it must be the last segment of an open range, and not sealed elsewhere.
    fn closable(&self, parent: Closing) -> Result<(&Topic, &Range), Rejection> {
        let segment = self.segment(parent.segment).ok_or(Rejection::Superseded)?;
        let (topic, range) = self.home_of(segment);
        let last = range.is_open() && range.segments.back() == Some(&segment.id);
        require(last && !topic.deleting && segment.seal().is_none_or(|end| end == parent.end), Rejection::Superseded)?;
        Ok((topic, range))
    }

    pub(super) fn split(&mut self, now: Millis, parent: Closing, children: [Option<Placement>; 2]) -> CommandResult {
        let (topic, range) = self.closable(parent)?;
        require(topic.open.len() < MAX_OPEN_RANGES, Rejection::Limit)?;
        let (topic, range, halves) = (topic.id, range.id, range.keys.halves().ok_or(Rejection::Limit)?);
        self.seal(parent);
        for (keys, placement) in halves.into_iter().zip(children) {
            let child = self.topic_mut(topic)?.add_range(keys, &[range]);
            self.open_if_placed(now, topic, child, placement);
        }
        Ok(())
    }

    pub(super) fn merge(&mut self, now: Millis, parents: [Closing; 2], child: Option<Placement>) -> CommandResult {
        let ((topic, one), (other_topic, other)) = (self.closable(parents[0])?, self.closable(parents[1])?);
        let buddies = topic.id == other_topic.id && topic.buddy_of(one).is_some_and(|buddy| buddy.id == other.id);
        let keys = one.keys.doubled().filter(|_| buddies).ok_or(Rejection::Invalid)?;
        let (topic, ranges) = (topic.id, [one.id.min(other.id), one.id.max(other.id)]);
        parents.into_iter().for_each(|parent| self.seal(parent));
        let range = self.topic_mut(topic)?.add_range(keys, &ranges);
        self.open_if_placed(now, topic, range, child);
        Ok(())
    }

    pub(super) fn expire(&mut self, through: SegmentId) -> CommandResult {
        let segment = self.segment(through).ok_or(Rejection::NotFound)?;
        let start = segment.end_offset().ok_or(Rejection::Invalid)?;
        let range = self.range_mut(segment.topic, segment.range);
        range.start = start;
        let count = range.segments.partition_point(|id| *id <= through);
        for id in range.segments.drain(..count).collect::<Vec<_>>() {
            self.drop_segment(id);
        }
        Ok(())
    }
}
