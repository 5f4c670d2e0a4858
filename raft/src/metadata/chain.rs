//! A range's chain of segments: finding one's way in it, ending it by a split or a merge, and retention.
//!
//! One command seals the parents and opens the children, so no key is ever in two open ranges, or in none.
//! Suppose that range 0 covers every key, and its segment 4 is active. A split seals segment 4 at 1,500,
//! and opens ranges 1 and 2 with half of the keys each, and offsets from 0. If segment 4 has rolled in
//! the meantime, the split is rejected as a whole, and its sender starts again from the successor.

use waxwing_storage::{Millis, RangeId, SegmentId};

use super::Metadata;
use super::ids::TopicId;
use super::range::Range;
use super::rejection::{CommandResult, Rejection, require};
use super::segment::{Closing, Placement, Segment};
use super::topic::Topic;
use super::visits::visit;

/// The most ranges that splitting may give one topic.
pub const MAX_OPEN_RANGES: usize = 1024;

impl Metadata {
    /// The topic and the range that a segment belongs to.
    pub fn home_of(&self, segment: &Segment) -> (&Topic, &Range) {
        let topic = &self.topics[&segment.topic];
        (topic, &topic[segment.range])
    }

    /// A range's segments, oldest first.
    pub fn chain<'a>(&'a self, range: &'a Range) -> impl DoubleEndedIterator<Item = &'a Segment> {
        range.segments.iter().map(|id| visit(&self.segments[id]))
    }

    /// A range's active or sealing segment.
    pub fn head(&self, range: &Range) -> Option<&Segment> {
        let last = &self.segments[range.segments.back()?];
        last.seal().is_none().then_some(last)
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
        let topic = self.topics.get_mut(&topic).expect("a segment's topic exists");
        &mut topic.ranges[range.0 as usize]
    }

    /// The range that `parent` would close: it must be the last segment of an open range, and not sealed elsewhere.
    fn closable(&self, parent: Closing) -> Result<(&Topic, &Range), Rejection> {
        let segment = self.segment(parent.segment).ok_or(Rejection::Superseded)?;
        let (topic, range) = self.home_of(segment);
        require(topic.partitions().is_none(), Rejection::Invalid)?;
        let is_last = range.is_open() && range.segments.back() == Some(&segment.id);
        let agrees_with_seal = segment.seal().is_none_or(|end| end == parent.end);
        require(is_last && agrees_with_seal && !topic.deleting, Rejection::Superseded)?;
        Ok((topic, range))
    }

    pub(super) fn split(&mut self, now: Millis, parent: Closing, children: [Option<Placement>; 2]) -> CommandResult {
        let (topic, range) = self.closable(parent)?;
        require(topic.open.len() < MAX_OPEN_RANGES, Rejection::Limit)?;
        let halves = range.keys.halves().ok_or(Rejection::Limit)?;
        let topic = topic.id;
        let range = range.id;

        self.seal(parent);
        for (keys, placement) in halves.into_iter().zip(children) {
            let child = self.topic_mut(topic)?.add_range(keys, &[range]);
            self.open_if_placed(now, topic, child, placement);
        }
        Ok(())
    }

    pub(super) fn merge(&mut self, now: Millis, parents: [Closing; 2], child: Option<Placement>) -> CommandResult {
        let (topic, one) = self.closable(parents[0])?;
        let (other_topic, other) = self.closable(parents[1])?;
        let are_buddies = topic.id == other_topic.id && topic.buddy_of(one).is_some_and(|buddy| buddy.id == other.id);
        require(are_buddies, Rejection::Invalid)?;
        let keys = one.keys.doubled().ok_or(Rejection::Invalid)?;
        let topic = topic.id;
        let ranges = [one.id.min(other.id), one.id.max(other.id)];

        for parent in parents {
            self.seal(parent);
        }
        let range = self.topic_mut(topic)?.add_range(keys, &ranges);
        self.open_if_placed(now, topic, range, child);
        Ok(())
    }

    pub(super) fn expire(&mut self, through: SegmentId) -> CommandResult {
        let segment = self.segment(through).ok_or(Rejection::NotFound)?;
        let start = segment.end_offset().ok_or(Rejection::Invalid)?;
        let range = self.range_mut(segment.topic, segment.range);
        range.start = range.start.max(start);
        let position = range.segments.iter().position(|id| *id == through).expect("a range lists its segments");
        let expired: Vec<_> = range.segments.drain(..=position).collect();
        for id in expired {
            self.drop_segment(id);
        }
        Ok(())
    }
}
