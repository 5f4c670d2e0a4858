//! An operator's changes to a group: moving its positions, seeing first what that would do, and deleting it.
//!
//! A group of Waxwing's own can be moved under its members, since a reset voids their cursors. Kafka's clients would
//! commit their old offsets again, so a group of theirs can be changed only while it has no members.

use std::collections::BTreeMap;

use waxwing_raft::{
    Command, Committed, GroupCommand, Happening, KafkaCommand, KafkaGroupCommand, Metadata, NO_EPOCH, Rejection, Topic,
};
use waxwing_storage::{Offset, RangeId};

use super::Groups;
use super::describe::{KAFKA_PREFIX, position, sum_up};
use super::named::NamedGroup;
use crate::api::{self, Code, Error, Start};
use crate::broker::catalog::{Freshness, topic_in};
use crate::broker::cursor::{Cursor, Scope};

/// Where a caller wants a group.
pub(crate) enum Destination {
    Start(Start),
    /// An offset for each of some ranges. The others keep their positions.
    Offsets(BTreeMap<u32, u64>),
}

/// A [`Destination`] that has been looked up and checked.
enum Plan {
    Whole(Cursor),
    Some(BTreeMap<RangeId, Offset>),
}

impl Plan {
    /// The new position of each range that moves.
    fn moves(&self, metadata: &Metadata, topic: &Topic) -> BTreeMap<RangeId, Offset> {
        match self {
            Self::Whole(cursor) => {
                let mut cursor = cursor.clone();
                cursor.rewind(metadata.rewinds(topic.id));
                cursor.every_position(topic)
            }
            // An offset that retention has passed stands for the oldest record that is left.
            Self::Some(offsets) => offsets.iter().map(|(&id, &offset)| (id, offset.max(topic[id].start))).collect(),
        }
    }

    /// The position of every range afterwards, for a group of Waxwing's own. One that is new starts at the earliest.
    fn own_positions(&self, metadata: &Metadata, topic: &Topic, name: &str) -> BTreeMap<RangeId, Offset> {
        let mut positions = BTreeMap::new();
        if matches!(self, Self::Some(_)) {
            for range in &topic.ranges {
                positions
                    .insert(range.id, topic.groups.get(name).map_or(range.start, |group| group.position(range.id)));
            }
        }
        positions.extend(self.moves(metadata, topic));
        positions
    }
}

impl Groups {
    pub async fn reset(&self, topic: &str, group: &str, to: &Destination) -> Result<api::Group, Error> {
        let group = self.find_either(topic, group).await?;
        let plan = self.plan(group, to).await?;
        match group.name.strip_prefix(KAFKA_PREFIX) {
            Some(name) => reset_kafkas(group, name, &plan).await?,
            None => reset_own(group, &plan).await?,
        }
        self.describe_found(group, Freshness::Current).await
    }

    /// The group as a reset would leave it. It fails where that would.
    pub async fn preview_reset(&self, topic: &str, group: &str, to: &Destination) -> Result<api::Group, Error> {
        let group = self.find_either(topic, group).await?;
        let plan = self.plan(group, to).await?;
        let ranges = self.describer.topic(group.topic, Freshness::Current).await?.ranges;
        let members = match self.describe_found(group, Freshness::Current).await {
            Ok(present) => present.members,
            Err(error) if error.code == Code::GroupNotFound => Vec::new(),
            Err(error) => return Err(error),
        };

        let metadata = group.control.metadata();
        let topic = topic_in(&metadata, group.topic)?;
        let kafka_name = group.name.strip_prefix(KAFKA_PREFIX);
        let offsets = match kafka_name {
            Some(name) => {
                idle_kafka_offsets(&metadata, topic, name)?.into_iter().chain(plan.moves(&metadata, topic)).collect()
            }
            None => plan.own_positions(&metadata, topic, group.name),
        };
        let mut positions = Vec::new();
        for range in &ranges {
            let unlisted = kafka_name.is_none().then_some(0);
            let offset = offsets.get(&RangeId(range.id)).map(|offset| offset.0).or(unlisted);
            positions.extend(offset.map(|offset| position(&metadata, topic.id, range, offset)));
        }
        Ok(api::Group { kafka: kafka_name.is_some(), ..sum_up(kafka_name.unwrap_or(group.name), members, positions) })
    }

    /// Of a group of Kafka's clients, it deletes only the offsets in this topic.
    pub async fn delete(&self, topic: &str, group: &str) -> Result<(), Error> {
        let group = self.find_either(topic, group).await?;
        group.control.catch_up().await?;
        if let Some(name) = group.name.strip_prefix(KAFKA_PREFIX) {
            return delete_kafkas(group, name).await;
        }
        group.check_is_not_kafkas()?;
        let epoch = group.look(|_, state| state.epoch)?.ok_or_else(|| group.error(Rejection::NotFound))?;
        match group.propose(GroupCommand::Delete { epoch }).await? {
            Ok(()) | Err(Rejection::NotFound) => Ok(()),
            Err(rejection) => Err(group.error(rejection)),
        }
    }

    /// Afterwards the local metadata is current.
    async fn plan(&self, group: NamedGroup<'_>, to: &Destination) -> Result<Plan, Error> {
        let plan = match to {
            Destination::Offsets(offsets) => Plan::Some(self.check_positions(group, offsets).await?),
            &Destination::Start(Start::Offset { range, offset }) => {
                Plan::Some(self.check_positions(group, &[(range, offset)].into()).await?)
            }
            Destination::Start(start) => {
                let cursor = self.starts.cursor_at(group.topic, start).await?;
                if cursor.scope != Scope::Topic {
                    return Err(Error::invalid(
                        "a group is reset to earliest, latest, a time, positions, or a cursor from a read of the whole topic",
                    ));
                }
                group.control.catch_up().await?;
                Plan::Whole(cursor)
            }
        };
        group.check_is_not_kafkas()?;
        Ok(plan)
    }
}

async fn reset_own(group: NamedGroup<'_>, plan: &Plan) -> Result<(), Error> {
    loop {
        let reset = {
            let metadata = group.control.metadata();
            let topic = topic_in(&metadata, group.topic)?;
            let epoch = topic.groups.get(group.name).map(|group| group.epoch);
            GroupCommand::Reset { epoch, positions: plan.own_positions(&metadata, topic, group.name) }
        };
        match group.propose(reset).await? {
            Ok(()) => return Ok(()),
            // A first poll has just created the group, or it was reset or deleted meanwhile.
            Err(Rejection::Superseded) => {}
            Err(rejection) => return Err(group.error(rejection)),
        }
    }
}

async fn reset_kafkas(group: NamedGroup<'_>, name: &str, plan: &Plan) -> Result<(), Error> {
    let commit = |metadata: &Metadata, topic: &Topic| {
        let mut offsets = Vec::new();
        for (range, offset) in plan.moves(metadata, topic) {
            let committed = Committed { offset: offset.0 as i64, leader_epoch: NO_EPOCH, note: String::new() };
            offsets.push(((topic.id, range), committed));
        }
        KafkaGroupCommand::Commit { generation: None, offsets }
    };
    change_kafkas(group, name, Happening::GroupReset { group: group.name.to_owned() }, commit).await
}

async fn delete_kafkas(group: NamedGroup<'_>, name: &str) -> Result<(), Error> {
    let delete = |_: &Metadata, topic: &Topic| KafkaGroupCommand::DeleteOffsets {
        partitions: topic.ranges.iter().map(|range| (topic.id, range.id)).collect(),
    };
    change_kafkas(group, name, Happening::GroupDeleted { group: group.name.to_owned() }, delete).await
}

async fn change_kafkas(
    group: NamedGroup<'_>,
    name: &str,
    happening: Happening,
    change: impl Fn(&Metadata, &Topic) -> KafkaGroupCommand,
) -> Result<(), Error> {
    loop {
        let command;
        let event;
        {
            let metadata = group.control.metadata();
            let topic = topic_in(&metadata, group.topic)?;
            idle_kafka_offsets(&metadata, topic, name)?;
            let term = metadata.kafka_coordinator_term();
            command = KafkaCommand::Group { name: name.to_owned(), term, command: change(&metadata, topic) };
            event = happening.clone().of_topic(&topic.name);
        }
        match group.control.propose(Command::Kafka(command)).await? {
            Ok(()) => {
                group.control.note(event);
                return Ok(());
            }
            Err(Rejection::Limit) => {
                return Err(Error::new(Code::LimitReached, "Kafka's groups are too many or too large; delete some"));
            }
            // The group has a member now, or has gone, or has another coordinator. The next round sees which.
            Err(_) => {}
        }
    }
}

/// A Kafka group's offsets in a topic. It fails if there are none, or if the group has members.
fn idle_kafka_offsets(metadata: &Metadata, topic: &Topic, name: &str) -> Result<BTreeMap<RangeId, Offset>, Error> {
    let group = metadata.kafka_groups().get(name).filter(|group| group.offsets_in(topic.id).next().is_some());
    let Some(group) = group else {
        let detail = format!("no group of Kafka's clients named {name:?} has offsets in {}", topic.name);
        return Err(Error::new(Code::GroupNotFound, detail));
    };
    if group.has_members() {
        let detail =
            format!("the Kafka group {name:?} has members; stop its consumers, and try again once they have left");
        return Err(Error::new(Code::GroupInUse, detail));
    }
    Ok(group.offsets_in(topic.id).map(|(range, committed)| (range, Offset(committed.offset.max(0) as u64))).collect())
}
