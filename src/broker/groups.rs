//! Consumer groups. All their state is in the control plane, so a member may poll any node.
//!
//! A member holds a lease on some ranges, and a poll is a read of those ranges that also renews the lease.
//! A group's cursor says how far the member has *read*, and a commit says how far it has *finished*.
//!
//! Suppose that member `a` holds ranges 0 and 1, has committed offset 50 in range 1, and is parked at 80.
//! Member `b` joins. The parked poll wakes, renews, and goes on with range 0 alone. Member `b` starts range 1
//! at 50, so records 50 to 79 are delivered again.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use waxwing_raft::{
    Command, CommandResult, Group, GroupCommand, MAX_GROUPS, MAX_MEMBERS, Metadata, Rejection, Standing, Subject,
    Topic, TopicId,
};
use waxwing_storage::{Millis, Offset, RangeId};

use super::catalog::{Catalog, Freshness, PATIENCE, topic_in};
use super::cursor::{Cursor, Scope};
use super::describe::Describer;
use super::page::FramePage;
use super::read::{Limits, Pager};
use super::start::Starts;
use crate::api::names::{check_label, check_name};
use crate::api::{self, Code, Error, Poll, Start};
use crate::control::{Control, NoLeader};
use crate::range_log::RETRY_PAUSE;

const LEASES: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);
/// A lease is renewed this many times within its length.
const RENEWALS_PER_LEASE: u32 = 3;

/// What a cursor from a group's poll holds.
#[derive(Clone)]
struct Progress {
    /// A reset begins a new epoch, and voids the cursors of the last.
    epoch: u64,
    positions: BTreeMap<RangeId, Offset>,
}

#[derive(Clone)]
pub(crate) struct Groups {
    catalog: Catalog,
    pages: Arc<Pager>,
    starts: Starts,
    describer: Describer,
}

impl Groups {
    pub(super) fn new(catalog: Catalog, pages: Arc<Pager>, starts: Starts, describer: Describer) -> Self {
        Self { catalog, pages, starts, describer }
    }

    pub async fn poll(&self, topic: &str, group: &str, poll: &Poll) -> Result<FramePage, Error> {
        let limits = Limits::new(poll.limit, poll.max_bytes, poll.wait)?;
        check_label("member", &poll.member)?;
        if !LEASES.contains(&poll.lease) {
            return Err(Error::invalid("lease is from 100ms to 1h"));
        }
        let group = self.find(topic, group).await?;
        let progress = match &poll.cursor {
            Some(text) => Some(self.decode(group, text).await?),
            None => {
                self.catalog.refresh().await?;
                None
            }
        };
        if let Some(progress) = progress.as_ref().filter(|_| poll.commit) {
            group.commit_if_ahead(&poll.member, progress).await?;
        }
        loop {
            group.renew_if_due(poll).await?;
            let Some(cursor) = group.cursor_for(&poll.member, progress.as_ref())? else { continue };
            tokio::select! {
                biased;
                page = self.pages.page_at(cursor.clone(), limits) => return page,
                changed = group.renew_until_changed(poll, progress.as_ref(), &cursor) => changed?,
            }
        }
    }

    pub async fn commit(&self, topic: &str, group: &str, member: &str, cursor: &str) -> Result<(), Error> {
        check_label("member", member)?;
        let group = self.find(topic, group).await?;
        let Progress { epoch, positions } = self.decode(group, cursor).await?;
        let result = group.propose(GroupCommand::Commit { epoch, member: member.to_owned(), positions }).await?;
        result.map_err(|rejection| group.error(rejection))
    }

    pub async fn reset(&self, topic: &str, group: &str, start: &Start) -> Result<api::Group, Error> {
        let group = self.find(topic, group).await?;
        let mut cursor = self.starts.cursor_at(group.topic, start).await?;
        if cursor.scope != Scope::Topic {
            return Err(Error::invalid(
                "a group is reset to earliest, latest, a time, or a cursor from a read of the whole topic",
            ));
        }
        group.control.catch_up().await?;
        loop {
            let reset = {
                let metadata = group.control.metadata();
                let topic = topic_in(&metadata, group.topic)?;
                cursor.rewind(metadata.rewinds(topic.id));
                let epoch = topic.groups.get(group.name).map(|group| group.epoch);
                GroupCommand::Reset { epoch, positions: every_position(topic, &cursor) }
            };
            match group.propose(reset).await? {
                Ok(()) => return self.describe_found(group, Freshness::Current).await,
                // A first poll has just created the group, or it was reset or deleted meanwhile.
                Err(Rejection::Superseded) => {}
                Err(rejection) => return Err(group.error(rejection)),
            }
        }
    }

    pub async fn leave(&self, topic: &str, group: &str, member: &str) -> Result<(), Error> {
        check_label("member", member)?;
        let group = self.find(topic, group).await?;
        group.change_member(member, |seen| GroupCommand::LeaveFrom { member: member.to_owned(), seen }).await
    }

    pub async fn delete(&self, topic: &str, group: &str) -> Result<(), Error> {
        let group = self.find(topic, group).await?;
        group.control.catch_up().await?;
        let epoch = group.look(|_, state| state.epoch)?.ok_or_else(|| group.error(Rejection::NotFound))?;
        match group.propose(GroupCommand::Delete { epoch }).await? {
            Ok(()) | Err(Rejection::NotFound) => Ok(()),
            Err(rejection) => Err(group.error(rejection)),
        }
    }

    pub async fn describe(&self, topic: &str, group: &str) -> Result<api::Group, Error> {
        let freshness = self.catalog.refresh().await?;
        let group = self.find(topic, group).await?;
        self.describe_found(group, freshness).await
    }

    pub async fn list(&self, topic: &str) -> Result<Vec<api::Group>, Error> {
        let freshness = self.catalog.refresh().await?;
        let id = self.catalog.find_topic(topic).await?;
        let ranges = self.describer.topic(id, freshness).await?.ranges;
        let now = self.catalog.control.clock.now();
        let metadata = self.catalog.control.metadata();
        Ok(topic_in(&metadata, id)?.groups.iter().map(|(name, group)| describe(name, group, &ranges, now)).collect())
    }

    async fn find<'a>(&'a self, topic: &str, name: &'a str) -> Result<NamedGroup<'a>, Error> {
        check_name("group", name)?;
        let topic = self.catalog.find_topic(topic).await?;
        Ok(NamedGroup { control: &self.catalog.control, topic, name })
    }

    /// Afterwards the local metadata is no older than the cursor.
    async fn decode(&self, group: NamedGroup<'_>, text: &str) -> Result<Progress, Error> {
        let cursor = self.starts.decode(group.topic, text).await?;
        let Scope::Group(epoch) = cursor.scope else {
            let detail = "the cursor is from a plain read; pass one from this group's poll";
            return Err(Error::new(Code::InvalidCursor, detail));
        };
        let known_epoch = group.look(|_, state| state.epoch)?;
        if known_epoch.is_none_or(|known| known < epoch) {
            group.control.catch_up().await?;
        }
        Ok(Progress { epoch, positions: cursor.positions })
    }

    async fn describe_found(&self, group: NamedGroup<'_>, freshness: Freshness) -> Result<api::Group, Error> {
        let ranges = self.describer.topic(group.topic, freshness).await?.ranges;
        let now = group.control.clock.now();
        match group.look(|_, state| describe(group.name, state, &ranges, now))? {
            Some(described) => Ok(described),
            None if freshness == Freshness::Unsure => Err(NoLeader.into()),
            None => Err(group.error(Rejection::NotFound)),
        }
    }
}

/// A group of a topic. It may not exist.
#[derive(Clone, Copy)]
struct NamedGroup<'a> {
    control: &'a Control,
    topic: TopicId,
    name: &'a str,
}

enum Renewal {
    Due,
    /// There is no need to look again for this long, unless the group or its topic changes.
    NotFor(Duration),
}

impl NamedGroup<'_> {
    /// `None` if the group does not exist.
    fn look<T>(self, look: impl FnOnce(&Metadata, &Group) -> T) -> Result<Option<T>, Error> {
        let metadata = self.control.metadata();
        let topic = topic_in(&metadata, self.topic)?;
        Ok(topic.groups.get(self.name).map(|group| look(&metadata, group)))
    }

    async fn propose(self, command: GroupCommand) -> Result<CommandResult, NoLeader> {
        self.control.propose_shared(Command::Group { topic: self.topic, name: self.name.to_owned(), command }).await
    }

    async fn commit_if_ahead(self, member: &str, progress: &Progress) -> Result<(), Error> {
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
    fn cursor_for(self, member: &str, progress: Option<&Progress>) -> Result<Option<Cursor>, Error> {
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
    async fn renew_until_changed(self, poll: &Poll, progress: Option<&Progress>, cursor: &Cursor) -> Result<(), Error> {
        let mut topic = self.control.watch(Subject::Topic(self.topic));
        let mut group = self.control.watch(Subject::Group(self.topic, self.name.to_owned()));
        loop {
            let look_again_in = self.renew_if_due(poll).await?;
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
    async fn renew_if_due(self, poll: &Poll) -> Result<Duration, Error> {
        if let Renewal::NotFor(time) = self.renewal(poll)? {
            return Ok(time);
        }
        let renew = |seen| GroupCommand::RenewFrom { member: poll.member.clone(), lease: poll.lease, seen };
        self.change_member(&poll.member, renew).await?;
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
        let renew_at_age = poll.lease / RENEWALS_PER_LEASE;
        if mine.lasts != poll.lease || mine.age(now) > renew_at_age || group.is_unbalanced(&topic.ranges, now) {
            return Ok(Renewal::Due);
        }
        let expiries = group.members.values().map(|lease| lease.lasts.saturating_sub(lease.age(now)));
        Ok(Renewal::NotFor(expiries.fold(renew_at_age - mine.age(now), Duration::min)))
    }

    /// Makes a change that names how a member stands, and makes it again if that has changed meanwhile.
    async fn change_member(self, member: &str, change: impl Fn(Standing) -> GroupCommand) -> Result<(), Error> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let seen = self.control.metadata().standing(self.topic, self.name, member);
            match self.propose(change(seen)).await? {
                Ok(()) => return Ok(()),
                Err(Rejection::Superseded) if Instant::now() < deadline => {}
                Err(rejection) => return Err(self.error(rejection)),
            }
        }
    }

    fn error(self, rejection: Rejection) -> Error {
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
