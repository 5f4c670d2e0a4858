//! Consumer groups. All their state is in the control plane, so a member may poll any node.
//!
//! A member holds a lease on some ranges, and a poll is a read of those ranges that also renews the lease.
//! A group's cursor says how far the member has *read*, and a commit says how far it has *finished*.
//!
//! Suppose that member `a` holds ranges 0 and 1, has committed offset 50 in range 1, and is parked at 80.
//! Member `b` joins. The parked poll wakes, renews, and goes on with range 0 alone. Member `b` starts range 1
//! at 50, so records 50 to 79 are delivered again.

mod describe;
mod named;
mod reset;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use waxwing_raft::{GroupCommand, Rejection};
use waxwing_storage::{Offset, RangeId};

pub(super) use self::describe::{KAFKA_PREFIX, KafkaGroupsByTopic};
use self::describe::{describe, describe_kafka};
use self::named::{NamedGroup, Progress, Requires};
pub(crate) use self::reset::Destination;
use super::catalog::{Catalog, Freshness, topic_in};
use super::cursor::{Cursor, Scope};
use super::describe::Describer;
use super::page::FramePage;
use super::read::{Limits, Pager};
use super::start::Starts;
use crate::api::names::{check_label, check_name};
use crate::api::{self, Code, Error, Poll, Start};
use crate::control::NoLeader;

const LEASES: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);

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
                self.create_at(group, &poll.from).await?;
                None
            }
        };
        if let Some(progress) = progress.as_ref().filter(|_| poll.commit) {
            group.commit_if_ahead(&poll.member, progress).await?;
        }
        self.commit_final_gaps(group, &poll.member).await?;
        group.renew_if_due(poll, if progress.is_some() { Requires::Group } else { Requires::Nothing }).await?;
        loop {
            let cursor = group.cursor_for(&poll.member, progress.as_ref())?.ok_or_else(|| group.deleted())?;
            let changed = tokio::select! {
                biased;
                page = self.pages.page_at(cursor.clone(), limits) => return page,
                changed = group.renew_until_changed(poll, progress.as_ref(), &cursor) => changed,
            };
            if changed.as_ref().is_err_and(|error| error.code == Code::LeaseLost) {
                let no_ranges = Cursor { positions: BTreeMap::new(), ..cursor };
                return self.pages.page_at(no_ranges, Limits::new(1, 1, Duration::ZERO)?).await;
            }
            changed?;
        }
    }

    /// Moves a group to the end of each of a member's closed ranges in which compaction has left it no record.
    ///
    /// A member that commits the offset after its last record would never get there, and so never get the children.
    async fn commit_final_gaps(&self, group: NamedGroup<'_>, member: &str) -> Result<(), Error> {
        if group.control.metadata().compaction(group.topic).is_none() {
            return Ok(());
        }
        let Some(mut committed) = group.cursor_for(member, None)? else { return Ok(()) };
        let Scope::Group(epoch) = committed.scope else { return Ok(()) };
        for (range, offset) in std::mem::take(&mut committed.positions) {
            let is_closed = !topic_in(&group.control.metadata(), group.topic)?[range].is_open();
            if !is_closed {
                continue;
            }
            let rest = Cursor { scope: Scope::Range, positions: [(range, offset)].into(), ..committed.clone() };
            // If this fails, so does the poll's own read, which says why.
            let page = self.pages.page_at(rest, Limits::new(1, 1, Duration::ZERO)?).await;
            if page.is_ok_and(|page| page.frames.is_empty()) {
                let end = topic_in(&group.control.metadata(), group.topic)?[range].sealed_end;
                group.commit_if_ahead(member, &Progress { epoch, positions: [(range, end)].into() }).await?;
            }
        }
        Ok(())
    }

    /// Makes the group at `start`, unless it exists. A renewal would make it at the earliest records.
    async fn create_at(&self, group: NamedGroup<'_>, start: &Start) -> Result<(), Error> {
        if *start == Start::Earliest || group.look(|_, _| ())?.is_some() {
            return Ok(());
        }
        let cursor = self.starts.cursor_at(group.topic, start).await?;
        let positions = cursor.every_position(topic_in(&group.control.metadata(), group.topic)?);
        match group.propose(GroupCommand::Reset { epoch: None, positions }).await? {
            // Another member may have been first.
            Ok(()) | Err(Rejection::Superseded) => Ok(()),
            Err(rejection) => Err(group.error(rejection)),
        }
    }

    pub async fn commit(&self, topic: &str, group: &str, member: &str, cursor: &str) -> Result<(), Error> {
        check_label("member", member)?;
        let group = self.find(topic, group).await?;
        group.commit(member, self.decode(group, cursor).await?).await
    }

    /// With the `cursor` of the page that the offsets lie in, this fails if the group has been reset since that page.
    pub async fn commit_positions(
        &self,
        topic: &str,
        group: &str,
        member: &str,
        offsets: &BTreeMap<u32, u64>,
        cursor: Option<&str>,
    ) -> Result<(), Error> {
        check_label("member", member)?;
        let group = self.find(topic, group).await?;
        let Some(cursor) = cursor else {
            let positions = self.check_positions(group, offsets).await?;
            let epoch = group.look(|_, state| state.epoch)?.ok_or_else(|| group.error(Rejection::NotFound))?;
            return group.commit(member, Progress { epoch, positions }).await;
        };
        let read = self.decode(group, cursor).await?;
        let positions: BTreeMap<_, _> =
            offsets.iter().map(|(range, offset)| (RangeId(*range), Offset(*offset))).collect();
        for (range, offset) in &positions {
            if read.positions.get(range).is_none_or(|reached| reached < offset) {
                return Err(Error::invalid(format!("the cursor has not reached offset {offset} of range {range}")));
            }
        }
        group.commit(member, Progress { positions, ..read }).await
    }

    /// Refuses an offset past its range's end, at which the group would skip records that have yet to be written.
    /// Afterwards the local metadata is current.
    async fn check_positions(
        &self,
        group: NamedGroup<'_>,
        offsets: &BTreeMap<u32, u64>,
    ) -> Result<BTreeMap<RangeId, Offset>, Error> {
        group.control.catch_up().await?;
        let topic = self.describer.topic(group.topic, Freshness::Current).await?;
        let mut positions = BTreeMap::new();
        for (&id, &offset) in offsets {
            let Some(range) = topic.ranges.iter().find(|range| range.id == id) else {
                return Err(Error::new(Code::RangeNotFound, format!("topic {} has no range {id}", topic.name)));
            };
            if offset > range.end_offset && !range.complete {
                return Err(Error::new(
                    Code::Unavailable,
                    format!("the end of range {id} cannot be learnt now; try again"),
                ));
            }
            if offset > range.end_offset {
                return Err(Error::invalid(format!("range {id} ends at offset {}, before {offset}", range.end_offset)));
            }
            positions.insert(RangeId(id), Offset(offset));
        }
        Ok(positions)
    }

    pub async fn leave(&self, topic: &str, group: &str, member: &str) -> Result<(), Error> {
        check_label("member", member)?;
        let group = self.find(topic, group).await?;
        group
            .change_member(member, Requires::Nothing, |seen| GroupCommand::LeaveFrom {
                member: member.to_owned(),
                seen,
            })
            .await
    }

    pub async fn describe(&self, topic: &str, group: &str) -> Result<api::Group, Error> {
        let freshness = self.catalog.refresh().await?;
        let group = self.find_either(topic, group).await?;
        self.describe_found(group, freshness).await
    }

    pub async fn list(&self, topic: &str) -> Result<Vec<api::Group>, Error> {
        let freshness = self.catalog.refresh().await?;
        let id = self.catalog.find_topic(topic).await?;
        let ranges = self.describer.topic(id, freshness).await?.ranges;
        let now = self.catalog.control.clock.now();
        let metadata = self.catalog.control.metadata();
        Ok(KafkaGroupsByTopic::new(&metadata).describe_with_own(topic_in(&metadata, id)?, &ranges, now))
    }

    async fn find<'a>(&'a self, topic: &str, name: &'a str) -> Result<NamedGroup<'a>, Error> {
        check_name("group", name)?;
        let topic = self.catalog.find_topic(topic).await?;
        Ok(NamedGroup { control: &self.catalog.control, topic, name })
    }

    /// The same, but the name may also be that of a group of Kafka's clients, after its prefix.
    async fn find_either<'a>(&'a self, topic: &str, name: &'a str) -> Result<NamedGroup<'a>, Error> {
        if !name.starts_with(KAFKA_PREFIX) {
            return self.find(topic, name).await;
        }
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
        let own = group.look(|metadata, state| describe(metadata, group.topic, group.name, state, &ranges, now))?;
        let of_kafka = || {
            let name = group.name.strip_prefix(KAFKA_PREFIX).unwrap_or(group.name);
            let metadata = group.control.metadata();
            describe_kafka(&metadata, group.topic, name, metadata.kafka_groups().get(name)?, &ranges)
        };
        match own.or_else(of_kafka) {
            Some(described) => Ok(described),
            None if freshness == Freshness::Unsure => Err(NoLeader.into()),
            None => Err(group.error(Rejection::NotFound)),
        }
    }
}
