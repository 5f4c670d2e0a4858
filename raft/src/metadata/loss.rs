//! Seals that fall short of the promise: thin ones, and forced ones.
//!
//! A **thin** seal takes in records that fewer than an ack quorum of disks hold. They can be read,
//! but none of them is acknowledged until repair has made the missing copies.
//!
//! A **forced** seal may end below records that were acknowledged and read, and the successor gives
//! their offsets to new records. Suppose that a reader is at offset 100, and a seal is forced at 40.
//! The new records 40 to 99 must not pass for ones that it has read. So the topic keeps a list of
//! such [`Rewind`]s, a cursor says how many of them it has seen, and groups are moved back at once.

use serde::{Deserialize, Serialize};
use waxwing_storage::{Millis, Offset, RangeId, SegmentId};

use super::Metadata;
use super::ids::TopicId;
use super::rejection::{CommandResult, Rejection, require};
use super::segment::{Closing, Placement, Segment};

/// A range's offsets from `to` on were given up, and then given out again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewind {
    pub range: RangeId,
    pub to: Offset,
}

impl Metadata {
    /// A topic's forced seals, oldest first.
    pub fn rewinds(&self, topic: TopicId) -> &[Rewind] {
        self.added.rewinds.get(&topic).map_or(&[], Vec::as_slice)
    }

    pub fn is_thin(&self, segment: SegmentId) -> bool {
        self.added.thin.contains_key(&segment)
    }

    pub fn thin_segments(&self) -> impl Iterator<Item = &Segment> {
        self.added.thin.keys().map(|id| &self.segments[id])
    }

    /// The thin segment, if there is one, whose tail has the record at `offset`.
    pub fn thin_tail_at(&self, topic: TopicId, range: RangeId, offset: Offset) -> Option<&Segment> {
        self.added.thin.iter().find_map(|(id, tail)| {
            let segment = &self.segments[id];
            let is_in_tail = *tail <= offset && Some(offset) < segment.end_offset();
            (segment.topic == topic && segment.range == range && is_in_tail).then_some(segment)
        })
    }

    pub(super) fn seal_thin(
        &mut self,
        now: Millis,
        closing: Closing,
        successor: Option<Placement>,
        tail: Offset,
    ) -> CommandResult {
        self.seal_and_succeed(now, closing, successor)?;
        let base = self.segments[&closing.segment].base;
        self.added.thin.insert(closing.segment, tail.max(base));
        Ok(())
    }

    pub(super) fn clear_thin(&mut self, segment: SegmentId) -> CommandResult {
        require(self.is_thin(segment), Rejection::NotFound)?;
        self.added.thin.remove(&segment);
        Ok(())
    }

    pub(super) fn seal_by_force(
        &mut self,
        now: Millis,
        closing: Closing,
        successor: Option<Placement>,
    ) -> CommandResult {
        let &mut Segment { topic, range, base, .. } = self.unsealed_mut(closing.segment)?;
        self.break_epoch(topic, range, 1);
        // No copy but the one that gave the end is known to have any of the records.
        self.seal_thin(now, closing, successor, Offset(0))?;
        self.rewind(topic, Rewind { range, to: closing.end.offset.max(base) });
        Ok(())
    }

    pub(super) fn rewind(&mut self, topic: TopicId, rewind: Rewind) {
        self.added.rewinds.entry(topic).or_default().push(rewind);
        let range = self.range_mut(topic, rewind.range);
        range.start = range.start.min(rewind.to);

        // A new epoch voids the members' cursors, and any commit of theirs that is still on its way.
        let epoch = self.next_serial();
        self.added.kafka.rewind(topic, rewind, epoch);
        for group in self.topics.get_mut(&topic).expect("a range's topic exists").groups.values_mut() {
            group.rewind(rewind.range, rewind.to, epoch);
        }
        *self.added.departures.entry(topic).or_default() += 1;
    }
}
