//! Consumer groups. All their state is in the control plane, so a member may poll any node.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use waxwing_raft::{
    Command, Group, GroupCommand, MAX_GROUPS, MAX_MEMBERS, Metadata, Rejection, Standing, Topic, TopicId,
};
use waxwing_storage::{Millis, Offset, RangeId};

use super::cursor::{Cursor, Scope};
use super::read::budget;
use super::{Broker, Fetched, Freshness, topic_in};
use crate::api::names::{check_label, check_name};
use crate::api::{self, Code, Error, Poll, Start};
use crate::control::NoLeader;

const LEASES: std::ops::RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);

/// A group of a topic. It may not exist.
#[derive(Clone, Copy)]
struct Named<'a> {
    broker: &'a Broker,
    topic: TopicId,
    name: &'a str,
}

impl Broker {
    async fn group_named<'a>(&'a self, topic: &str, name: &'a str) -> Result<Named<'a>, Error> {
        check_name("group", name)?;
        Ok(Named { broker: self, topic: self.find_topic(topic).await?, name })
    }

    pub async fn poll(&self, topic: &str, group: &str, poll: &Poll) -> Result<Fetched, Error> {
        let (budget, deadline) = (budget(poll.limit, poll.max_bytes, poll.wait)?, Instant::now() + poll.wait);
        check_label("member", &poll.member)?;
        if !LEASES.contains(&poll.lease) {
            return Err(Error::invalid("lease is from 100ms to 1h"));
        }
        let group = self.group_named(topic, group).await?;
        let given = match &poll.cursor {
            Some(text) => Some(group.decode(text).await?),
            None => self.refresh().await.map(|_| None)?,
        };
        if let Some((epoch, positions)) = given.clone().filter(|_| poll.commit)
            && group.look(|_, group| positions.iter().any(|(range, offset)| *offset > group.position(*range)))?
                == Some(true)
        {
            // Ranges that were lost meanwhile simply leave the cursor.
            _ = group.propose(GroupCommand::Commit { epoch, member: poll.member.clone(), positions }).await?;
        }

        let resume = |metadata: &Metadata, state: &Group| {
            let read = |range| {
                given.as_ref().filter(|(epoch, _)| *epoch == state.epoch).and_then(|(_, read)| read.get(range).copied())
            };
            let leased = state.members.get(&poll.member).into_iter().flat_map(|lease| &lease.ranges);
            let positions =
                leased.map(|range| (*range, read(range).unwrap_or_default().max(state.position(*range)))).collect();
            let rewinds = metadata.rewinds(group.topic).len();
            Cursor { topic: group.topic, scope: Scope::Group(state.epoch), positions, rewinds }
        };
        loop {
            group.renew_if_due(poll).await?;
            let Some(cursor) = group.look(resume)? else { continue };
            let reassigned = async {
                let mut applied = self.control.applied();
                loop {
                    let due_in = group.renew_if_due(poll).await?;
                    if group.look(resume)?.as_ref() != Some(&cursor) {
                        return Ok::<_, Error>(());
                    }
                    _ = timeout(due_in, applied.changed()).await;
                }
            };
            tokio::select! {
                biased;
                page = self.fetch(cursor.clone(), budget, deadline) => return page,
                reassigned = reassigned => reassigned?,
            }
        }
    }

    pub async fn commit(&self, topic: &str, group: &str, member: &str, cursor: &str) -> Result<(), Error> {
        check_label("member", member)?;
        let group = self.group_named(topic, group).await?;
        let (epoch, positions) = group.decode(cursor).await?;
        group.must(GroupCommand::Commit { epoch, member: member.to_owned(), positions }).await
    }

    pub async fn reset_group(&self, topic: &str, group: &str, start: &Start) -> Result<api::Group, Error> {
        let group = self.group_named(topic, group).await?;
        let mut cursor = self.cursor_at(group.topic, start).await?;
        if cursor.scope != Scope::Topic {
            return Err(Error::invalid(
                "a group is reset to earliest, latest, a time, or a cursor from a read of the whole topic",
            ));
        }
        self.control.catch_up().await?;
        loop {
            let reset = {
                let metadata = self.control.metadata();
                let topic = topic_in(&metadata, group.topic)?;
                cursor.rewind(metadata.rewinds(topic.id));
                let epoch = topic.groups.get(group.name).map(|group| group.epoch);
                GroupCommand::Reset { epoch, positions: every_position(topic, &cursor) }
            };
            match group.propose(reset).await? {
                Ok(()) => return group.describe(Freshness::Current).await,
                // A first poll has just created the group, or it was reset or deleted meanwhile.
                Err(Rejection::Superseded) => {}
                Err(rejection) => return Err(group.error(rejection)),
            }
        }
    }

    pub async fn leave_group(&self, topic: &str, group: &str, member: &str) -> Result<(), Error> {
        check_label("member", member)?;
        let leave = |seen| GroupCommand::LeaveFrom { member: member.to_owned(), seen };
        self.group_named(topic, group).await?.change_member(member, leave).await
    }

    pub async fn delete_group(&self, topic: &str, group: &str) -> Result<(), Error> {
        let group = self.group_named(topic, group).await?;
        self.control.catch_up().await?;
        let epoch = group.look(|_, group| group.epoch)?.ok_or_else(|| group.error(Rejection::NotFound))?;
        match group.propose(GroupCommand::Delete { epoch }).await? {
            Ok(()) | Err(Rejection::NotFound) => Ok(()),
            Err(rejection) => Err(group.error(rejection)),
        }
    }

    pub async fn group(&self, topic: &str, group: &str) -> Result<api::Group, Error> {
        let freshness = self.refresh().await?;
        self.group_named(topic, group).await?.describe(freshness).await
    }

    pub async fn groups(&self, topic: &str) -> Result<Vec<api::Group>, Error> {
        let freshness = self.refresh().await?;
        let id = self.find_topic(topic).await?;
        let ranges = self.describe_topic(id, freshness).await?.ranges;
        let now = self.control.clock.now();
        let metadata = self.control.metadata();
        Ok(topic_in(&metadata, id)?.groups.iter().map(|(name, group)| describe(name, group, &ranges, now)).collect())
    }
}

impl Named<'_> {
    /// `None` if the group does not exist.
    fn look<T>(self, look: impl FnOnce(&Metadata, &Group) -> T) -> Result<Option<T>, Error> {
        let metadata = self.broker.control.metadata();
        let topic = topic_in(&metadata, self.topic)?;
        Ok(topic.groups.get(self.name).map(|group| look(&metadata, group)))
    }

    async fn propose(self, command: GroupCommand) -> Result<Result<(), Rejection>, Error> {
        Ok(self
            .broker
            .control
            .propose_shared(Command::Group { topic: self.topic, name: self.name.to_owned(), command })
            .await?)
    }

    async fn must(self, command: GroupCommand) -> Result<(), Error> {
        self.propose(command).await?.map_err(|rejection| self.error(rejection))
    }

    /// Makes a change that names how a member stands, and makes it again if that has changed meanwhile.
    async fn change_member(self, member: &str, change: impl Fn(Standing) -> GroupCommand) -> Result<(), Error> {
        let deadline = Instant::now() + super::PATIENCE;
        loop {
            let seen = self.broker.control.metadata().standing(self.topic, self.name, member);
            match self.propose(change(seen)).await? {
                Err(Rejection::Superseded) if Instant::now() < deadline => {}
                outcome => return outcome.map_err(|rejection| self.error(rejection)),
            }
        }
    }

    fn error(self, rejection: Rejection) -> Error {
        let (code, detail) = match rejection {
            Rejection::NotFound => (Code::GroupNotFound, format!("there is no group {}; a poll creates it", self.name)),
            Rejection::LeaseLost => (
                Code::LeaseLost,
                "the member lost some of these ranges, or the group was reset; the rest were committed. Poll again"
                    .into(),
            ),
            Rejection::Limit => {
                (Code::LimitReached, format!("a topic has at most {MAX_GROUPS} groups, of {MAX_MEMBERS} members each"))
            }
            _ => (Code::Unavailable, format!("group {} changed meanwhile; try again", self.name)),
        };
        Error::new(code, detail)
    }

    /// A group cursor's epoch and positions, with the local metadata no older than the cursor.
    async fn decode(self, text: &str) -> Result<(u64, BTreeMap<RangeId, Offset>), Error> {
        let Cursor { scope: Scope::Group(epoch), positions, .. } = self.broker.decode_cursor(self.topic, text).await?
        else {
            return Err(Error::new(
                Code::InvalidCursor,
                "the cursor is from a plain read; pass one from this group's poll",
            ));
        };
        if self.look(|_, group| group.epoch)? < Some(epoch) {
            self.broker.control.catch_up().await?;
        }
        Ok((epoch, positions))
    }

    /// Renews a lease once a third of it has passed, or when ranges are due to move. Returns how soon to look again.
    async fn renew_if_due(self, poll: &Poll) -> Result<Duration, Error> {
        let due_in = || {
            let now = self.broker.control.clock.now();
            let due_in = |metadata: &Metadata, group: &Group| {
                let topic = metadata.topic(self.topic)?;
                let mine = group.members.get(&poll.member).filter(|lease| lease.lasts == poll.lease)?;
                let expiries = group.members.values().map(|lease| lease.lasts.saturating_sub(lease.age(now)));
                let soonest = expiries.fold((poll.lease / 3).checked_sub(mine.age(now))?, Duration::min);
                (!group.is_unbalanced(&topic.ranges, now)).then_some(soonest)
            };
            self.look(due_in).map(Option::flatten)
        };
        if let Some(due_in) = due_in()? {
            return Ok(due_in);
        }
        let renew = |seen| GroupCommand::RenewFrom { member: poll.member.clone(), lease: poll.lease, seen };
        self.change_member(&poll.member, renew).await?;
        // If this node's clock is far from the leader's, a fresh lease looks due too. Do not spin on that.
        match due_in()? {
            Some(due_in) => Ok(due_in),
            None => {
                tokio::time::sleep(super::RETRY_PAUSE).await;
                Ok(poll.lease / 3)
            }
        }
    }

    async fn describe(self, freshness: Freshness) -> Result<api::Group, Error> {
        let ranges = self.broker.describe_topic(self.topic, freshness).await?.ranges;
        let now = self.broker.control.clock.now();
        match self.look(|_, group| describe(self.name, group, &ranges, now))? {
            Some(group) => Ok(group),
            None if freshness == Freshness::Unsure => Err(NoLeader.into()),
            None => Err(self.error(Rejection::NotFound)),
        }
    }
}

/// A position in each range that a frontier has reached: its ancestors are at their ends.
fn every_position(topic: &Topic, frontier: &Cursor) -> BTreeMap<RangeId, Offset> {
    let mut positions = frontier.positions.clone();
    for range in topic.ranges.iter().rev() {
        if range.children.iter().any(|child| positions.contains_key(child)) {
            positions.insert(range.id, range.sealed_end);
        }
    }
    positions
}

pub(super) fn describe(name: &str, group: &Group, ranges: &[api::Range], now: Millis) -> api::Group {
    let position = |range: &api::Range| {
        let offset = group.position(RangeId(range.id)).0;
        let end_offset = range.end_offset.max(offset);
        api::Position {
            range: range.id,
            offset,
            end_offset,
            complete: range.complete,
            lag: end_offset - offset.max(range.start_offset).min(end_offset),
        }
    };
    let positions: Vec<_> = ranges.iter().map(position).collect();
    let present = group.members.iter().filter(|(_, lease)| !lease.has_expired(now));
    let members = present.map(|(name, lease)| api::GroupMember {
        name: name.clone(),
        ranges: lease.ranges.iter().map(|range| range.0).collect(),
    });
    api::Group {
        name: name.to_owned(),
        members: members.collect(),
        lag: positions.iter().map(|position| position.lag).sum(),
        complete: positions.iter().all(|position| position.complete),
        positions,
    }
}
