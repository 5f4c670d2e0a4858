//! Consumer groups: committed positions, and leases on ranges.
//!
//! A range is leased only once the group has committed the end of all its ancestors, which keeps
//! each key in order across splits and merges. Leases only share the work out. Whatever the clocks
//! do, the worst case is a record delivered twice.
//!
//! Suppose that members a and b hold three and two ranges, and c joins. The shares are now two, two and
//! one. The larger shares go to those who hold the most, so only one range moves, from a to c.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use waxwing_storage::{Millis, Offset, RangeId};

use super::range::Range;
use super::rejection::{CommandResult, Rejection, require};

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GroupCommand {
    /// Creates the group or admits the member if need be, and shares the ranges out again.
    Renew {
        member: String,
        lease: Duration,
    },
    /// Commits the ranges that the member holds; if there are others, also answers [`Rejection::LeaseLost`].
    Commit {
        epoch: u64,
        member: String,
        positions: BTreeMap<RangeId, Offset>,
    },
    /// `epoch` is `None` for a group that does not exist yet.
    Reset {
        epoch: Option<u64>,
        positions: BTreeMap<RangeId, Offset>,
    },
    Leave {
        member: String,
    },
    Delete {
        epoch: u64,
    },

    // Format 2 adds the rest.
    /// Like [`Renew`](Self::Renew), if the member still stands as `seen`.
    RenewFrom {
        member: String,
        lease: Duration,
        seen: Standing,
    },
    /// Like [`Leave`](Self::Leave), if the member still stands as `seen`.
    LeaveFrom {
        member: String,
        seen: Standing,
    },
}

/// How a name stands in a group. No standing comes back once it has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Member {
        renewed: Millis,
    },
    /// The count tells a name that has yet to join from one that has joined and left since.
    Absent {
        departures: u64,
    },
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
    /// A group with no members, at the start of every range.
    pub(super) fn new(epoch: u64, ranges: &[Range]) -> Self {
        let positions = ranges.iter().map(|range| (range.id, range.start)).collect();
        Self { epoch, positions, members: BTreeMap::new() }
    }

    /// The committed position in a range. One born after the group starts at 0.
    pub fn position(&self, range: RangeId) -> Offset {
        self.positions.get(&range).copied().unwrap_or_default()
    }

    /// Whether renewing any lease now would move a range.
    pub fn is_unbalanced(&self, ranges: &[Range], now: Millis) -> bool {
        let leased: BTreeSet<_> = self.members.values().flat_map(|lease| &lease.ranges).copied().collect();
        self.has_expired_lease(now) || leased != self.readable(ranges)
    }

    pub(super) fn has_expired_lease(&self, now: Millis) -> bool {
        self.members.values().any(|lease| lease.has_expired(now))
    }

    /// The ranges that are not drained, but whose ancestors all are.
    fn readable(&self, ranges: &[Range]) -> BTreeSet<RangeId> {
        let mut drained = BTreeSet::new();
        let mut readable = BTreeSet::new();
        // Parents come before their children, so one pass is enough.
        for range in ranges {
            if !range.parents.iter().all(|parent| drained.contains(parent)) {
                continue;
            }
            if !range.is_open() && self.position(range.id) >= range.sealed_end {
                drained.insert(range.id);
            } else {
                readable.insert(range.id);
            }
        }
        readable
    }

    /// Drops silent members and evens the leases out, moving as few ranges as it can.
    pub(super) fn balance(&mut self, ranges: &[Range], now: Millis) {
        self.members.retain(|_, lease| !lease.has_expired(now));
        let mut free = self.readable(ranges);
        let total = free.len();
        let members = self.members.len();
        let share = |rank: usize| total / members + usize::from(rank < total % members);

        // Each member keeps those of its ranges that are still readable, and they are then not free.
        let mut holdings: Vec<_> = self.members.values_mut().map(|lease| &mut lease.ranges).collect();
        for held in &mut holdings {
            held.retain(|range| free.remove(range));
        }
        holdings.sort_by_key(|held| Reverse(held.len()));

        // Those above their share give ranges up, and then those below it take them.
        for (rank, held) in holdings.iter_mut().enumerate() {
            while held.len() > share(rank) {
                free.extend(held.pop_last());
            }
        }
        for (rank, held) in holdings.iter_mut().enumerate() {
            while held.len() < share(rank)
                && let Some(range) = free.pop_first()
            {
                held.insert(range);
            }
        }
    }

    /// Extends a member's lease, or admits the member.
    pub(super) fn renew(&mut self, member: String, lasts: Duration, now: Millis) -> CommandResult {
        let staying = self.members.values().filter(|lease| !lease.has_expired(now)).count();
        require(staying < MAX_MEMBERS || self.members.contains_key(&member), Rejection::Limit)?;
        let lease = self.members.entry(member).or_default();
        lease.renewed = now;
        lease.lasts = lasts;
        Ok(())
    }

    /// Commits the positions in the ranges that `member` holds, even if it is rejected for the others.
    pub(super) fn commit(&mut self, member: &str, positions: BTreeMap<RangeId, Offset>) -> CommandResult {
        let mut result = Ok(());
        for (range, offset) in positions {
            let is_held = self.members.get(member).is_some_and(|lease| lease.ranges.contains(&range));
            if is_held {
                self.positions.insert(range, offset.max(self.position(range)));
            } else if offset != self.position(range) {
                // A range that stands exactly here loses nothing, so repeating a commit is no error.
                result = Err(Rejection::LeaseLost);
            }
        }
        result
    }

    pub(super) fn reset(&mut self, positions: BTreeMap<RangeId, Offset>, epoch: u64) {
        self.epoch = epoch;
        self.positions = positions;
    }

    /// Moves the position in a range back to `to`, if it is past that.
    ///
    /// The members lose their leases, since one that commits by position has no cursor to be found void.
    pub(super) fn rewind(&mut self, range: RangeId, to: Offset, epoch: u64) {
        self.epoch = epoch;
        self.members.clear();
        if let Some(position) = self.positions.get_mut(&range) {
            *position = to.min(*position);
        }
    }
}
