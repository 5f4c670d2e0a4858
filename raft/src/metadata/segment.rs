//! Segments: opening, sealing, and who holds the copies.
//!
//! A segment's replicas and quorums are fixed when it opens, and stay so until it is sealed. That is what
//! lets a seal quorum meet every ack quorum. A topic that wants 3 copies has an ack quorum of 2. With 3
//! replicas its seal quorum is 2. With only 2, because a node was down, both hold every acknowledged
//! record, and its seal quorum is 1.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use waxwing_storage::{End, Millis, Offset, RangeId, SegmentId};

use super::Metadata;
use super::ids::{BootId, DiskId, TopicId};
use super::member::Member;
use super::rejection::{CommandResult, Rejection, require};
use super::visits::visit;

/// A segment, and the end to seal it at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Closing {
    pub segment: SegmentId,
    pub end: End,
}

/// Where a new segment goes: its replicas, the primary first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement(pub Vec<DiskId>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Active,
    Sealing,
    /// Immutable from here on.
    Sealed(End),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub id: SegmentId,
    pub topic: TopicId,
    pub range: RangeId,
    pub base: Offset,
    pub opened: Millis,
    pub state: State,
    pub primary: DiskId,
    /// The only boot of the primary that may append.
    pub boot: BootId,
    /// Fixed until the seal; repair changes it afterwards.
    pub replicas: Vec<DiskId>,
    /// The copies that an ack needs: a majority of the wanted count, however narrow the segment.
    pub ack_quorum: usize,
    /// A node that is making a copy. It is no replica until the copy is verified.
    pub incoming: Option<DiskId>,
    /// Counts changes to `replicas` and `incoming`.
    pub revision: u64,
    /// The operator has given its records up.
    pub lost: bool,
}

/// How many copies an ack needs, where `wanted` are wanted.
pub fn ack_quorum(wanted: usize) -> usize {
    wanted / 2 + 1
}

impl Segment {
    pub fn seal(&self) -> Option<End> {
        match self.state {
            State::Sealed(end) => Some(end),
            State::Active | State::Sealing => None,
        }
    }

    pub fn end_offset(&self) -> Option<Offset> {
        self.seal().map(|end| end.offset.max(self.base))
    }

    /// The fewest replicas that must include one of every ack quorum.
    pub fn seal_quorum(&self) -> usize {
        self.replicas.len() + 1 - self.ack_quorum
    }

    /// The replicas, and the node that is becoming one.
    pub fn holders(&self) -> impl Iterator<Item = DiskId> {
        self.replicas.iter().copied().chain(self.incoming)
    }

    pub fn involves(&self, disk: DiskId) -> bool {
        self.holders().any(|holder| holder == disk)
    }
}

impl Metadata {
    pub fn segment(&self, id: SegmentId) -> Option<&Segment> {
        self.segments.get(&id).map(visit)
    }

    /// Every segment from `first` on, in the order in which they were made.
    pub fn segments_from(&self, first: SegmentId) -> impl DoubleEndedIterator<Item = &Segment> {
        self.segments.range(first..).map(|(_, segment)| visit(segment))
    }

    /// How many of a sealed segment's offsets from `from` on are sure to hold no record that can be counted on.
    pub fn removed_in(&self, segment: &Segment, from: Offset) -> u64 {
        let Some(end) = segment.end_offset() else { return 0 };
        let offsets = end.0.saturating_sub(from.max(segment.base).0);
        match self.added.survivors.get(&segment.id) {
            _ if segment.lost => offsets,
            Some(survivors) => offsets.saturating_sub(survivors.at_most_from(from)),
            None => 0,
        }
    }

    pub fn unsealed(&self) -> impl Iterator<Item = &Segment> {
        self.unsealed.iter().map(|id| visit(&self.segments[id]))
    }

    pub fn unsealed_ids(&self) -> &BTreeSet<SegmentId> {
        &self.unsealed
    }

    /// The id that the next segment will get. A missing segment below it has been deleted.
    pub fn next_segment(&self) -> SegmentId {
        self.next_segment
    }

    pub(super) fn take_segment_id(&mut self) -> SegmentId {
        let id = self.next_segment;
        self.next_segment.0 += 1;
        id
    }

    pub(super) fn open(
        &mut self,
        now: Millis,
        topic: TopicId,
        range: RangeId,
        after: Option<SegmentId>,
        placement: Placement,
    ) -> CommandResult {
        let home = self.topic(topic).ok_or(Rejection::NotFound)?;
        let chain = home.range(range).ok_or(Rejection::NotFound)?;
        let is_as_expected = chain.segments.back().copied() == after;
        let needs_segment = chain.is_open() && self.head(chain).is_none() && !home.deleting;
        require(is_as_expected && needs_segment, Rejection::Superseded)?;

        let Placement(replicas) = placement;
        let ack_quorum = ack_quorum(self.wanted(&home.settings));
        require(self.are_fit_replicas(&replicas, ack_quorum), Rejection::Superseded)?;
        let primary = replicas[0];
        let segment = Segment {
            id: self.next_segment,
            topic,
            range,
            base: chain.sealed_end,
            opened: now,
            state: State::Active,
            primary,
            boot: self.members[&primary].boot.ok_or(Rejection::Superseded)?,
            replicas,
            ack_quorum,
            incoming: None,
            revision: 0,
            lost: false,
        };
        let id = self.take_segment_id();
        self.note_leader(topic, range, primary);
        self.range_mut(topic, range).segments.push_back(id);
        self.unsealed.insert(id);
        self.segments.insert(id, segment);
        self.add_to_index(id);
        Ok(())
    }

    /// Whether these are distinct members, of whom `ack_quorum` are a majority.
    fn are_fit_replicas(&self, replicas: &[DiskId], ack_quorum: usize) -> bool {
        let are_distinct = replicas.iter().enumerate().all(|(index, disk)| !replicas[..index].contains(disk));
        let are_members = replicas.iter().all(|disk| self.members.contains_key(disk));
        are_distinct && are_members && (ack_quorum..2 * ack_quorum).contains(&replicas.len())
    }

    /// Opens a segment as part of a larger command, which stands even if the placement no longer does.
    pub(super) fn open_if_placed(&mut self, now: Millis, topic: TopicId, range: RangeId, placement: Option<Placement>) {
        let Some(placement) = placement else { return };
        let after = self.topics[&topic][range].segments.back().copied();
        if let Err(rejection) = self.open(now, topic, range, after, placement) {
            tracing::debug!(%topic, %range, %rejection, "a range waits for its next segment");
        }
    }

    pub(super) fn unsealed_mut(&mut self, id: SegmentId) -> Result<&mut Segment, Rejection> {
        let segment = self.segments.get_mut(&id).ok_or(Rejection::NotFound)?;
        match segment.seal() {
            Some(first) => Err(Rejection::AlreadySealed(first)),
            None => Ok(segment),
        }
    }

    pub(super) fn begin_seal(&mut self, id: SegmentId) -> CommandResult {
        self.unsealed_mut(id)?.state = State::Sealing;
        Ok(())
    }

    pub(super) fn seal_and_succeed(
        &mut self,
        now: Millis,
        closing: Closing,
        successor: Option<Placement>,
    ) -> CommandResult {
        let &mut Segment { topic, range, .. } = self.unsealed_mut(closing.segment)?;
        self.seal(closing);
        self.open_if_placed(now, topic, range, successor);
        Ok(())
    }

    /// Seals a segment, unless it is sealed already.
    pub(super) fn seal(&mut self, Closing { segment: id, end }: Closing) {
        if !self.unsealed.contains(&id) {
            return;
        }
        self.remove_from_index(id);
        let segment = self.segments.get_mut(&id).expect("an unsealed segment exists");
        segment.state = State::Sealed(end);
        segment.replicas.retain(|disk| self.members.contains_key(disk));
        let Segment { topic, range, .. } = *segment;
        self.unsealed.remove(&id);
        self.add_to_totals(id);
        self.add_to_index(id);
        let range = self.range_mut(topic, range);
        range.sealed_end = range.sealed_end.max(end.offset);
        range.sealed_time = range.sealed_time.max(end.time);
    }

    pub(super) fn reassign(
        &mut self,
        id: SegmentId,
        revision: u64,
        replicas: Vec<DiskId>,
        incoming: Option<DiskId>,
    ) -> CommandResult {
        let old = self.segment(id).ok_or(Rejection::NotFound)?.clone();
        require(old.revision == revision, Rejection::Superseded)?;
        require(old.seal().is_some(), Rejection::Invalid)?;
        let drops_last_copy = replicas.is_empty() && !old.replicas.is_empty();
        require(!drops_last_copy, Rejection::Invalid)?;
        let all_have_copies = replicas.iter().all(|disk| old.involves(*disk));
        require(all_have_copies, Rejection::Invalid)?;
        if let Some(disk) = incoming {
            require(!replicas.contains(&disk), Rejection::Invalid)?;
            // A node finishes deleting a copy before it is given the same one again, so a removal is
            // always later than the copy that it removes.
            require(self.members.contains_key(&disk) && !self.is_removing(disk, id), Rejection::Superseded)?;
        }

        let new = Segment { replicas, incoming, revision: revision + 1, ..old.clone() };
        for disk in old.holders().filter(|disk| !new.involves(*disk)) {
            self.order_removal(disk, id);
        }
        self.subtract_from_totals(id);
        self.remove_from_index(id);
        self.segments.insert(id, new);
        self.add_to_totals(id);
        self.add_to_index(id);
        Ok(())
    }

    pub(super) fn declare_lost(&mut self, id: SegmentId) -> CommandResult {
        let segment = self.segments.get_mut(&id).ok_or(Rejection::NotFound)?;
        require(segment.seal().is_some(), Rejection::Invalid)?;
        segment.lost = true;
        // Adding it again is how the index learns that its records no longer count.
        self.remove_from_index(id);
        self.add_to_index(id);
        Ok(())
    }

    /// Forgets a sealed segment, and orders its copies deleted.
    pub(super) fn drop_segment(&mut self, id: SegmentId) {
        self.subtract_from_totals(id);
        self.remove_from_index(id);
        self.added.thin.remove(&id);
        self.added.survivors.remove(&id);
        let segment = self.segments.remove(&id).expect("a range lists only segments that exist");
        for disk in segment.holders() {
            self.order_removal(disk, id);
        }
    }

    /// Counts a sealed segment in its replicas' totals.
    pub(super) fn add_to_totals(&mut self, id: SegmentId) {
        self.for_each_replica(id, |member, bytes| {
            member.copies = member.copies.wrapping_add(1);
            member.bytes = member.bytes.wrapping_add(bytes);
        });
    }

    fn subtract_from_totals(&mut self, id: SegmentId) {
        self.for_each_replica(id, |member, bytes| {
            member.copies = member.copies.wrapping_sub(1);
            member.bytes = member.bytes.wrapping_sub(bytes);
        });
    }

    /// Calls `change` with each replica of a sealed segment, and the segment's size.
    fn for_each_replica(&mut self, id: SegmentId, change: impl Fn(&mut Member, u64)) {
        let segment = &self.segments[&id];
        let bytes = segment.seal().expect("only sealed segments are counted").bytes;
        for disk in &segment.replicas {
            let member = self.members.get_mut(disk).expect("a sealed segment lists only members");
            change(member, bytes);
        }
    }
}
