//! Consumer groups: committed positions, and leases on ranges.
//!
//! A range is leased only once the group has committed the end of all its ancestors, which keeps
//! each key in order across splits and merges. Leases only share the work out. Whatever the clocks
//! do, the worst case is a record delivered twice.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use waxwing_storage::{Millis, Offset, RangeId};

use super::{CommandResult, Format, GroupCommand, Metadata, Range, Rejection, Rewind, Standing, TopicId, require};

/// The most groups on one topic.
pub const MAX_GROUPS: usize = 1000;
/// The most members in one group.
pub const MAX_MEMBERS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// New at creation and at each reset. A cursor from another epoch is void.
    pub epoch: u64,
    positions: BTreeMap<RangeId, Offset>,
    pub members: BTreeMap<String, Lease>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub renewed: Millis,
    pub lasts: Duration,
    pub ranges: BTreeSet<RangeId>,
}

impl Lease {
    /// How long ago it was renewed. A clock that went back ages it too, or it might never end.
    pub fn age(&self, now: Millis) -> Duration {
        now.since(self.renewed).max(self.renewed.since(now))
    }

    pub fn has_expired(&self, now: Millis) -> bool {
        self.age(now) >= self.lasts
    }
}

impl Group {
    /// The committed position in a range. One born after the group starts at 0.
    pub fn position(&self, range: RangeId) -> Offset {
        self.positions.get(&range).copied().unwrap_or_default()
    }

    /// Whether renewing any lease now would move a range.
    pub fn is_unbalanced(&self, ranges: &[Range], now: Millis) -> bool {
        let leased: BTreeSet<_> = self.members.values().flat_map(|lease| &lease.ranges).copied().collect();
        self.members.values().any(|lease| lease.has_expired(now)) || leased != self.readable(ranges)
    }

    /// The ranges that are not drained, but whose ancestors all are.
    fn readable(&self, ranges: &[Range]) -> BTreeSet<RangeId> {
        let (mut drained, mut readable) = (BTreeSet::new(), BTreeSet::new());
        for range in ranges {
            if range.parents.iter().all(|parent| drained.contains(parent)) {
                let done = !range.is_open() && self.position(range.id) >= range.sealed_end;
                if done { &mut drained } else { &mut readable }.insert(range.id);
            }
        }
        readable
    }

    /// Drops silent members and evens the leases out, moving as few ranges as it can.
    fn balance(&mut self, ranges: &[Range], now: Millis) {
        self.members.retain(|_, lease| !lease.has_expired(now));
        let mut free = self.readable(ranges);
        let (total, members) = (free.len(), self.members.len());
        let mut leases: Vec<_> = self.members.values_mut().map(|lease| &mut lease.ranges).collect();
        leases.iter_mut().for_each(|held| held.retain(|range| free.remove(range)));
        leases.sort_by_key(|held| std::cmp::Reverse(held.len()));
        let share = |rank: usize| total / members + usize::from(rank < total % members);
        for (rank, held) in leases.iter_mut().enumerate() {
            while held.len() > share(rank) {
                free.extend(held.pop_last());
            }
        }
        for (rank, held) in leases.iter_mut().enumerate() {
            let lacking = share(rank) - held.len();
            held.extend(std::iter::from_fn(|| free.pop_first()).take(lacking));
        }
    }

    pub(super) fn rewind(&mut self, rewind: Rewind, epoch: u64) {
        self.epoch = epoch;
        self.positions.entry(rewind.range).and_modify(|position| *position = rewind.to.min(*position));
    }

    fn commit(&mut self, member: &str, positions: BTreeMap<RangeId, Offset>) -> CommandResult {
        let mut outcome = Ok(());
        for (range, offset) in positions {
            let held = self.members.get(member).is_some_and(|lease| lease.ranges.contains(&range));
            if held {
                self.positions.insert(range, offset.max(self.position(range)));
            } else if offset != self.position(range) {
                // A range that stands exactly here loses nothing, so repeating a commit is no error.
                outcome = Err(Rejection::LeaseLost);
            }
        }
        outcome
    }
}

impl Metadata {
    /// How `member` stands in a group, which need not exist.
    pub fn standing(&self, topic: TopicId, group: &str, member: &str) -> Standing {
        match self.group(topic, group).and_then(|group| group.members.get(member)) {
            Some(lease) => Standing::Member { renewed: lease.renewed },
            None => Standing::Absent { departures: self.added.departures.get(&topic).copied().unwrap_or(0) },
        }
    }

    fn group(&self, topic: TopicId, name: &str) -> Option<&Group> {
        self.topic(topic)?.groups.get(name)
    }

    pub(super) fn apply_to_group(
        &mut self,
        now: Millis,
        topic: TopicId,
        name: String,
        command: GroupCommand,
    ) -> CommandResult {
        if let GroupCommand::RenewFrom { member, seen, .. } | GroupCommand::LeaveFrom { member, seen } = &command {
            require(*seen == self.standing(topic, &name, member), Rejection::Superseded)?;
        }
        let removes = matches!(command, GroupCommand::LeaveFrom { .. } | GroupCommand::Delete { .. });
        let has_expired = |group: &Group| group.members.values().any(|lease| lease.has_expired(now));
        let is_departure = self.group(topic, &name).is_some_and(|group| removes || has_expired(group));
        let outcome = self.change_group(now, topic, name, command);
        if is_departure && self.format() >= Format::TWO {
            *self.added.departures.entry(topic).or_default() += 1;
        }
        outcome
    }

    fn change_group(&mut self, now: Millis, topic: TopicId, name: String, command: GroupCommand) -> CommandResult {
        let fresh_epoch = self.next_serial();
        let topic = self.topic_mut(topic)?;
        let creates = matches!(
            command,
            GroupCommand::Renew { .. } | GroupCommand::RenewFrom { .. } | GroupCommand::Reset { epoch: None, .. }
        );
        let created = creates && !topic.groups.contains_key(&name);
        if created {
            require(topic.groups.len() < MAX_GROUPS, Rejection::Limit)?;
            let positions = topic.ranges.iter().map(|range| (range.id, range.start)).collect();
            topic.groups.insert(name.clone(), Group { epoch: fresh_epoch, positions, members: BTreeMap::new() });
        }
        let group = topic.groups.get_mut(&name).ok_or(Rejection::NotFound)?;
        let outcome = match command {
            GroupCommand::Renew { member, lease: lasts } | GroupCommand::RenewFrom { member, lease: lasts, .. } => {
                let staying = group.members.values().filter(|lease| !lease.has_expired(now)).count();
                require(staying < MAX_MEMBERS || group.members.contains_key(&member), Rejection::Limit)?;
                let lease = group.members.entry(member).or_default();
                (lease.renewed, lease.lasts) = (now, lasts);
                Ok(())
            }
            GroupCommand::Commit { epoch, member, positions } => {
                require(epoch == group.epoch, Rejection::LeaseLost)?;
                group.commit(&member, positions)
            }
            GroupCommand::Reset { epoch, positions } => {
                require(created || epoch == Some(group.epoch), Rejection::Superseded)?;
                (group.epoch, group.positions) = (fresh_epoch, positions);
                Ok(())
            }
            GroupCommand::Leave { member } | GroupCommand::LeaveFrom { member, .. } => {
                group.members.remove(&member);
                Ok(())
            }
            GroupCommand::Delete { epoch } => {
                require(epoch == group.epoch, Rejection::Superseded)?;
                topic.groups.remove(&name);
                return Ok(());
            }
        };
        group.balance(&topic.ranges, now);
        outcome
    }
}
