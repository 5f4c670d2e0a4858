//! Topics of fixed partitions, and the epochs of their leaders.
//!
//! Partition i is range i, which never splits or merges. It owns the i-th 1,024th of the key space, so that more
//! partitions can be added beside it.
//!
//! A partition's **leader** is the primary of its last segment. Its **epoch** rises when that becomes another node, and
//! after a forced seal. Suppose that n1 led from offset 0, and n2 has since 500. A reader that has been at offset 520
//! in epoch 0 can then tell that it read records which were given up, since that epoch ends at 500.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use waxwing_storage::{Interval, Millis, Offset, RangeId};

use super::Metadata;
use super::ids::{DiskId, TopicId};
use super::rejection::{CommandResult, Rejection, require};
use super::segment::Placement;
use super::topic::Topic;

const PARTITION_DEPTH: u8 = 10;
pub const MAX_PARTITIONS: u32 = 1 << PARTITION_DEPTH;
/// Past this, a partition's oldest epoch is taken to end where the next one does.
const MAX_EPOCHS: usize = 256;
/// A recovery skips this many, since clients may know epochs of the old cluster that the survivor never heard of.
pub(super) const EPOCHS_SKIPPED: i32 = 1 << 16;

/// The part of the key space that stands for a partition.
pub fn partition_keys(partition: u32) -> Interval {
    Interval { start: u64::from(partition) << (u64::BITS - u32::from(PARTITION_DEPTH)), depth: PARTITION_DEPTH }
}

impl Topic {
    /// `None` for a topic of ranges, since none of those starts with so narrow an interval.
    pub fn partitions(&self) -> Option<u32> {
        (self.ranges[0].keys == partition_keys(0)).then_some(self.settings.ranges)
    }

    /// Whether it has partitions, or has only ever had one range and so can become a topic of one partition.
    pub fn can_have_partitions(&self) -> bool {
        self.ranges.len() == 1 || self.partitions().is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Epochs {
    leader: Option<DiskId>,
    /// The next segment begins this epoch, whoever leads it.
    due: Option<i32>,
    current: i32,
    /// The last epochs before the current one, oldest first.
    ended: VecDeque<Ended>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Ended {
    epoch: i32,
    at: Offset,
}

/// Those of a range that has had no segment since its cluster reached format 2.
static FIRST_EPOCH: Epochs = Epochs { leader: None, due: None, current: 0, ended: VecDeque::new() };

impl Epochs {
    pub fn current(&self) -> i32 {
        self.current
    }

    /// The epoch in which the record at `offset` was appended.
    pub fn at(&self, offset: Offset) -> i32 {
        let over = self.ended.partition_point(|ended| ended.at <= offset);
        self.ended.get(over).map_or(self.current, |ended| ended.epoch)
    }

    /// Where an epoch ended, and one that was skipped ends with the one before. `None` from the current one on.
    pub fn end_of(&self, epoch: i32) -> Option<Offset> {
        if epoch >= self.current {
            return None;
        }
        let no_later = self.ended.partition_point(|ended| ended.epoch <= epoch);
        self.ended.get(no_later.saturating_sub(1)).map(|ended| ended.at)
    }

    fn begin(&mut self, start: Offset) {
        self.ended.push_back(Ended { epoch: self.current, at: start });
        self.current = self.due.take().unwrap_or(self.current + 1);
        if self.ended.len() > MAX_EPOCHS {
            self.ended.pop_front();
        }
    }
}

impl Metadata {
    pub fn epochs(&self, topic: TopicId, range: RangeId) -> &Epochs {
        self.added.epochs.get(&(topic, range)).unwrap_or(&FIRST_EPOCH)
    }

    /// The node that leads a partition in its current epoch. It may be down.
    pub fn leader_of(&self, topic: &Topic, range: RangeId) -> Option<DiskId> {
        self.head(&topic[range]).map(|head| head.primary).or(self.epochs(topic.id, range).leader)
    }

    /// `None` if the range can never be a partition, or the cluster's format keeps no epochs.
    fn epochs_mut(&mut self, topic: TopicId, range: RangeId) -> Option<&mut Epochs> {
        let are_kept = self.format() >= crate::Format::TWO && self.topics[&topic].can_have_partitions();
        are_kept.then(|| self.added.epochs.entry((topic, range)).or_insert_with(|| FIRST_EPOCH.clone()))
    }

    /// Call it as a segment opens, before the range lists that.
    pub(super) fn note_leader(&mut self, topic: TopicId, range: RangeId, leader: DiskId) {
        let chain = &self.topics[&topic][range];
        let start = chain.sealed_end;
        let is_first_segment = chain.segments.is_empty() && start == Offset(0);
        let Some(epochs) = self.epochs_mut(topic, range) else { return };
        let is_first_leader = epochs.leader.is_none() && is_first_segment;
        if epochs.due.is_some() || (epochs.leader != Some(leader) && !is_first_leader) {
            epochs.begin(start);
        }
        epochs.leader = Some(leader);
    }

    /// The range's offsets from some place on are about to be given out again, so its epoch is to rise by `step`.
    pub(super) fn break_epoch(&mut self, topic: TopicId, range: RangeId, step: i32) {
        if let Some(epochs) = self.epochs_mut(topic, range) {
            epochs.due = epochs.due.max(Some(epochs.current + step));
        }
    }

    /// Gives a topic that has `from` ranges fixed partitions, and adds one for each placement.
    pub(super) fn partition(
        &mut self,
        now: Millis,
        id: TopicId,
        from: u32,
        placements: Vec<Option<Placement>>,
    ) -> CommandResult {
        let topic = self.topic_mut(id)?;
        require(topic.can_have_partitions(), Rejection::Invalid)?;
        require(topic.settings.ranges == from && !topic.deleting, Rejection::Superseded)?;
        require(from as usize + placements.len() <= MAX_PARTITIONS as usize, Rejection::Limit)?;
        topic.ranges[0].keys = partition_keys(0);
        topic.settings.ranges += placements.len() as u32;
        topic.revision += 1;
        for (partition, placement) in (from..).zip(placements) {
            let range = self.topic_mut(id)?.add_range(partition_keys(partition), &[]);
            self.open_if_placed(now, id, range, placement);
        }
        Ok(())
    }

    /// Hides a range's records before `start`, which its sender has seen committed. Retention then drops them.
    pub(super) fn trim(&mut self, id: TopicId, range: RangeId, start: Offset, forced_seals: usize) -> CommandResult {
        require(self.rewinds(id).len() == forced_seals, Rejection::Superseded)?;
        let topic = self.topic_mut(id)?;
        require(topic.partitions().is_some(), Rejection::Invalid)?;
        let range = topic.ranges.get_mut(range.0 as usize).ok_or(Rejection::NotFound)?;
        range.start = range.start.max(start);
        Ok(())
    }
}
