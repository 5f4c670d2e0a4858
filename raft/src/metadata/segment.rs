//! Segments: opening, sealing, and who holds the copies.

use serde::{Deserialize, Serialize};
use waxwing_storage::{End, Millis, Offset, RangeId, SegmentId};

use super::{BootId, Closing, CommandResult, DiskId, Metadata, Rejection, TopicId, require};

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
    /// The only run of the primary that may append.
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
        self.segments.get(&id)
    }

    /// Every segment from `first` on, oldest first.
    pub fn segments_from(&self, first: SegmentId) -> impl Iterator<Item = &Segment> {
        self.segments.range(first..).map(|(_, segment)| segment)
    }

    pub fn unsealed(&self) -> impl Iterator<Item = &Segment> {
        self.unsealed.iter().map(|id| &self.segments[id])
    }

    /// The id that the next segment will get. A missing segment below it has been deleted.
    pub fn next_segment(&self) -> SegmentId {
        self.next_segment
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
        let waiting = chain.is_open() && chain.segments.back().copied() == after && self.head(chain).is_none();
        require(waiting && !home.deleting, Rejection::Superseded)?;

        let Placement(replicas) = placement;
        let ack_quorum = self.wanted(&home.settings) / 2 + 1;
        let distinct = replicas.iter().enumerate().all(|(index, disk)| !replicas[..index].contains(disk));
        let members = replicas.iter().all(|disk| self.members.contains_key(disk));
        require(distinct && members && (ack_quorum..2 * ack_quorum).contains(&replicas.len()), Rejection::Superseded)?;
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
        self.next_segment.0 += 1;
        self.range_mut(topic, range).segments.push_back(segment.id);
        self.unsealed.insert(segment.id);
        self.segments.insert(segment.id, segment);
        Ok(())
    }

    /// Opens a segment as part of a larger command, which stands even if the placement no longer does.
    pub(super) fn open_if_placed(&mut self, now: Millis, topic: TopicId, range: RangeId, placement: Option<Placement>) {
        let after = self.topics[&topic][range].segments.back().copied();
        if let Some(Err(rejection)) = placement.map(|placement| self.open(now, topic, range, after, placement)) {
            tracing::debug!(%topic, %range, %rejection, "a range waits for its next segment");
        }
    }

    fn unsealed_mut(&mut self, id: SegmentId) -> Result<&mut Segment, Rejection> {
        let segment = self.segments.get_mut(&id).ok_or(Rejection::NotFound)?;
        segment.seal().map_or(Ok(segment), |first| Err(Rejection::AlreadySealed(first)))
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
        let Some(segment) = self.segments.get_mut(&id).filter(|segment| segment.seal().is_none()) else { return };
        segment.state = State::Sealed(end);
        segment.replicas.retain(|disk| self.members.contains_key(disk));
        let (topic, range) = (segment.topic, segment.range);
        self.unsealed.remove(&id);
        self.count_copies(id, 1);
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
        let verified =
            (old.replicas.is_empty() || !replicas.is_empty()) && replicas.iter().all(|disk| old.involves(*disk));
        require(
            old.seal().is_some() && verified && incoming.is_none_or(|disk| !replicas.contains(&disk)),
            Rejection::Invalid,
        )?;
        // A node finishes deleting a copy before it is given the same one again, so a removal is
        // always later than the copy that it removes.
        let free = |disk| self.members.contains_key(&disk) && !self.is_removing(disk, id);
        require(incoming.is_none_or(free), Rejection::Superseded)?;

        let new = Segment { replicas, incoming, revision: revision + 1, ..old.clone() };
        for disk in old.holders().filter(|disk| !new.involves(*disk)) {
            self.order_removal(disk, id);
        }
        self.count_copies(id, -1);
        self.segments.insert(id, new);
        self.count_copies(id, 1);
        Ok(())
    }

    pub(super) fn declare_lost(&mut self, id: SegmentId) -> CommandResult {
        let segment = self.segments.get_mut(&id).ok_or(Rejection::NotFound)?;
        require(segment.seal().is_some(), Rejection::Invalid)?;
        segment.lost = true;
        Ok(())
    }

    /// Forgets a sealed segment, and orders its copies deleted.
    pub(super) fn drop_segment(&mut self, id: SegmentId) {
        self.count_copies(id, -1);
        self.added.thin.remove(&id);
        let segment = self.segments.remove(&id).expect("a range lists only segments that exist");
        for disk in segment.holders() {
            self.order_removal(disk, id);
        }
    }

    /// Adds a sealed segment to its replicas' totals, or with a `sign` of -1 takes it away.
    fn count_copies(&mut self, id: SegmentId, sign: i64) {
        let segment = &self.segments[&id];
        let bytes = segment.seal().expect("only sealed segments are counted").bytes;
        for disk in &segment.replicas {
            let member = self.members.get_mut(disk).expect("a sealed segment lists only members");
            member.copies = member.copies.wrapping_add_signed(sign);
            member.bytes = member.bytes.wrapping_add_signed(sign * bytes as i64);
        }
    }
}
