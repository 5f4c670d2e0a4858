//! One group in the metadata: looking at it, changing it, and keeping a member's lease in it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use waxwing_raft::{
    Command, CommandResult, Group, GroupCommand, KafkaGroup, Lease, MAX_GROUPS, MAX_MEMBERS, Metadata, Rejection,
    Standing, Subject, TopicId,
};
use waxwing_storage::{Millis, Offset, RangeId};

use crate::api::{Code, Error, Poll};
use crate::broker::catalog::{PATIENCE, topic_in};
use crate::broker::cursor::{Cursor, Scope};
use crate::control::{Control, NoLeader};
use crate::range_log::RETRY_PAUSE;

/// A lease is renewed this many times within its length.
const RENEWALS_PER_LEASE: u32 = 3;

/// What a cursor from a group's poll holds.
#[derive(Clone)]
pub(super) struct Progress {
    /// A reset begins a new epoch, and voids the cursors of the last.
    pub epoch: u64,
    pub positions: BTreeMap<RangeId, Offset>,
}

/// What must exist already for a member's change. A renewal would otherwise make it, and so undo a deletion or a leave.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Requires {
    Nothing,
    Group,
    Member,
}

/// A group of a topic. It may not exist.
#[derive(Clone, Copy)]
pub(super) struct NamedGroup<'a> {
    pub control: &'a Control,
    pub topic: TopicId,
    pub name: &'a str,
}

enum Renewal {
    Due,
    /// There is no need to look again for this long, unless the group or its topic changes.
    NotFor(Duration),
}

impl NamedGroup<'_> {
    /// `None` if the group does not exist.
    pub fn look<T>(self, look: impl FnOnce(&Metadata, &Group) -> T) -> Result<Option<T>, Error> {
        let metadata = self.control.metadata();
        let topic = topic_in(&metadata, self.topic)?;
        Ok(topic.groups.get(self.name).map(|group| look(&metadata, group)))
    }

    /// Whoever changes a name that only Kafka's clients use in the topic has meant their group, and would miss it.
    pub fn check_is_not_kafkas(self) -> Result<(), Error> {
        let metadata = self.control.metadata();
        let reads_topic = |group: &KafkaGroup| group.offsets_in(self.topic).next().is_some();
        let is_kafkas = metadata.kafka_groups().get(self.name).is_some_and(reads_topic);
        if is_kafkas && !topic_in(&metadata, self.topic)?.groups.contains_key(self.name) {
            let name = self.name;
            return Err(Error::invalid(format!(
                "{name} is a group of Kafka's clients; to change it, name it as kafka:{name}"
            )));
        }
        Ok(())
    }

    pub async fn propose(self, command: GroupCommand) -> Result<CommandResult, NoLeader> {
        self.control.propose_shared(Command::Group { topic: self.topic, name: self.name.to_owned(), command }).await
    }

    pub async fn commit_if_ahead(self, member: &str, progress: &Progress) -> Result<(), Error> {
        let is_ahead =
            self.look(|_, group| progress.positions.iter().any(|(range, offset)| *offset > group.position(*range)))?;
        if is_ahead == Some(true) {
            let Progress { epoch, positions } = progress.clone();
            // A rejection needs no answer: ranges that were lost meanwhile simply leave the cursor.
            _ = self.propose(GroupCommand::Commit { epoch, member: member.to_owned(), positions }).await?;
        }
        Ok(())
    }

    /// The member's ranges, each at what it has read there or at what the group has committed, whichever is further.
    pub fn cursor_for(self, member: &str, progress: Option<&Progress>) -> Result<Option<Cursor>, Error> {
        self.look(|metadata, group| {
            let progress = progress.filter(|progress| progress.epoch == group.epoch);
            let leased = group.members.get(member).into_iter().flat_map(|lease| &lease.ranges);
            let mut positions = BTreeMap::new();
            for range in leased {
                let committed = group.position(*range);
                let read = progress.and_then(|progress| progress.positions.get(range));
                positions.insert(*range, read.map_or(committed, |read| committed.max(*read)));
            }
            let forced_seals = metadata.rewinds(self.topic).len();
            Cursor { topic: self.topic, scope: Scope::Group(group.epoch), positions, forced_seals }
        })
    }

    /// Keeps the lease of a parked poll, and returns once the member should read from elsewhere than `cursor`.
    /// It fails with [`Code::LeaseLost`] once the member has left.
    pub async fn renew_until_changed(
        self,
        poll: &Poll,
        progress: Option<&Progress>,
        cursor: &Cursor,
    ) -> Result<(), Error> {
        let mut topic = self.control.watch(Subject::Topic(self.topic));
        let mut group = self.control.watch(Subject::Group(self.topic, self.name.to_owned()));
        loop {
            let look_again_in = self.renew_if_due(poll, Requires::Member).await?;
            if self.cursor_for(&poll.member, progress)?.as_ref() != Some(cursor) {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = topic.changed() => {}
                () = group.changed() => {}
                () = sleep(look_again_in) => {}
            }
        }
    }

    /// Returns how soon to look again.
    pub async fn renew_if_due(self, poll: &Poll, requires: Requires) -> Result<Duration, Error> {
        if let Renewal::NotFor(time) = self.renewal(poll)? {
            return Ok(time);
        }
        let renew = |seen| GroupCommand::RenewFrom { member: poll.member.clone(), lease: poll.lease, seen };
        self.change_member(&poll.member, requires, renew).await?;
        if let Renewal::NotFor(time) = self.renewal(poll)? {
            return Ok(time);
        }
        // If this node's clock is far from the leader's, a fresh lease looks due too. Do not spin on that.
        sleep(RETRY_PAUSE).await;
        Ok(poll.lease / RENEWALS_PER_LEASE)
    }

    /// A renewal is what moves ranges between members, so it is also due whenever they should move.
    fn renewal(self, poll: &Poll) -> Result<Renewal, Error> {
        let now = self.control.clock.now();
        let metadata = self.control.metadata();
        let topic = topic_in(&metadata, self.topic)?;
        let Some(group) = topic.groups.get(self.name) else { return Ok(Renewal::Due) };
        let Some(mine) = group.members.get(&poll.member) else { return Ok(Renewal::Due) };
        let Some(until_due) = time_until_due(mine, now) else { return Ok(Renewal::Due) };
        if mine.lasts != poll.lease || group.is_unbalanced(&topic.ranges, now) {
            return Ok(Renewal::Due);
        }
        let expiries = group.members.values().map(|lease| lease.lasts.saturating_sub(lease.age(now)));
        Ok(Renewal::NotFor(expiries.fold(until_due, Duration::min)))
    }

    /// Makes a change that names how a member stands, and makes it again if that has changed meanwhile.
    pub async fn change_member(
        self,
        member: &str,
        requires: Requires,
        change: impl Fn(Standing) -> GroupCommand,
    ) -> Result<(), Error> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let seen = self.standing(member, requires)?;
            match self.propose(change(seen)).await? {
                Ok(()) => return Ok(()),
                Err(Rejection::Superseded) if Instant::now() < deadline => {}
                Err(rejection) => return Err(self.error(rejection)),
            }
        }
    }

    fn standing(self, member: &str, requires: Requires) -> Result<Standing, Error> {
        let metadata = self.control.metadata();
        let has_group = topic_in(&metadata, self.topic)?.groups.contains_key(self.name);
        match metadata.standing(self.topic, self.name, member) {
            _ if requires != Requires::Nothing && !has_group => Err(self.deleted()),
            Standing::Absent { .. } if requires == Requires::Member => Err(self.error(Rejection::LeaseLost)),
            standing => Ok(standing),
        }
    }

    pub fn deleted(self) -> Error {
        let detail = format!("the group {} has been deleted; a poll without a cursor would make a new one", self.name);
        Error::new(Code::GroupNotFound, detail)
    }

    pub async fn commit(self, member: &str, progress: Progress) -> Result<(), Error> {
        let Progress { epoch, positions } = progress;
        let result = self.propose(GroupCommand::Commit { epoch, member: member.to_owned(), positions }).await?;
        result.map_err(|rejection| self.error(rejection))
    }

    pub fn error(self, rejection: Rejection) -> Error {
        let name = self.name;
        match rejection {
            Rejection::NotFound => {
                Error::new(Code::GroupNotFound, format!("there is no group {name}; a poll creates it"))
            }
            Rejection::LeaseLost => Error::new(
                Code::LeaseLost,
                "the member lost some of these ranges, or the group was reset; the rest were committed. Poll again",
            ),
            Rejection::Limit => Error::new(
                Code::LimitReached,
                format!("a topic has at most {MAX_GROUPS} groups, of {MAX_MEMBERS} members each"),
            ),
            _ => Error::new(Code::Unavailable, format!("group {name} changed meanwhile; try again")),
        }
    }
}

/// `None` once a lease is old enough to renew. It is never zero, since a parked poll would spin on a wait of no length.
fn time_until_due(lease: &Lease, now: Millis) -> Option<Duration> {
    let renew_at_age = lease.lasts / RENEWALS_PER_LEASE;
    let age = lease.age(now);
    (age < renew_at_age).then(|| renew_at_age - age)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_is_due_from_the_very_millisecond_at_which_the_wait_for_it_ends() {
        let lease = Lease { renewed: Millis(0), lasts: Duration::from_secs(3), ..Lease::default() };
        assert_eq!(time_until_due(&lease, Millis(999)), Some(Duration::from_millis(1)));
        assert_eq!(time_until_due(&lease, Millis(1000)), None);
    }
}
