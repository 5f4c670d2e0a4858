//! A group as the API shows it: its members, its positions and its lag.

use std::collections::BTreeMap;

use waxwing_raft::{Group, KafkaGroup, Metadata, Topic, TopicId};
use waxwing_storage::{Millis, Offset, RangeId};

use crate::api;

/// It marks the name of one of Kafka's groups. No group of Waxwing's own has a colon in its name.
pub(in crate::broker) const KAFKA_PREFIX: &str = "kafka:";

/// The names of the groups of Kafka's clients that have offsets in each topic. The metadata has them only by group.
pub(in crate::broker) struct KafkaGroupsByTopic<'a> {
    metadata: &'a Metadata,
    names: BTreeMap<TopicId, Vec<&'a String>>,
}

impl<'a> KafkaGroupsByTopic<'a> {
    pub fn new(metadata: &'a Metadata) -> Self {
        let mut names = BTreeMap::<_, Vec<_>>::new();
        for (name, group) in metadata.kafka_groups() {
            let mut topics: Vec<_> = group.offsets.keys().map(|(topic, _)| *topic).collect();
            topics.dedup();
            for topic in topics {
                names.entry(topic).or_default().push(name);
            }
        }
        Self { metadata, names }
    }

    fn names_in(&self, topic: TopicId) -> impl Iterator<Item = &'a String> {
        self.names.get(&topic).into_iter().flatten().copied()
    }

    /// The names of a topic's own groups, and then of these.
    pub fn names_with_own(&self, topic: &'a Topic) -> impl Iterator<Item = &'a String> {
        topic.groups.keys().chain(self.names_in(topic.id))
    }

    /// A topic's own groups, and then these.
    pub fn describe_with_own(&self, topic: &Topic, ranges: &[api::Range], now: Millis) -> Vec<api::Group> {
        let metadata = self.metadata;
        let own = topic.groups.iter().map(|(name, group)| describe(metadata, topic.id, name, group, ranges, now));
        let describe = |name: &String| describe_kafka(metadata, topic.id, name, &metadata.kafka_groups()[name], ranges);
        own.chain(self.names_in(topic.id).filter_map(describe)).collect()
    }
}

pub(super) fn describe(
    metadata: &Metadata,
    topic: TopicId,
    name: &str,
    group: &Group,
    ranges: &[api::Range],
    now: Millis,
) -> api::Group {
    let positions = ranges.iter().map(|range| position(metadata, topic, range, group.position(RangeId(range.id)).0));
    let present = group.members.iter().filter(|(_, lease)| !lease.has_expired(now));
    let members = present.map(|(name, lease)| api::GroupMember {
        name: name.clone(),
        ranges: lease.ranges.iter().map(|range| range.0).collect(),
    });
    sum_up(name, members.collect(), positions.collect())
}

/// `None` if it has no offset in the topic. Where it would start in a partition without one is up to its members.
pub(super) fn describe_kafka(
    metadata: &Metadata,
    topic: TopicId,
    name: &str,
    group: &KafkaGroup,
    ranges: &[api::Range],
) -> Option<api::Group> {
    let mut positions = Vec::new();
    for (range, committed) in group.offsets_in(topic) {
        let offset = committed.offset.max(0) as u64;
        positions.extend(ranges.get(range.0 as usize).map(|range| position(metadata, topic, range, offset)));
    }
    if positions.is_empty() {
        return None;
    }
    let members = group.generation.members.keys().map(|id| api::GroupMember { name: id.clone(), ranges: Vec::new() });
    Some(api::Group { kafka: true, ..sum_up(name, members.collect(), positions) })
}

pub(super) fn position(metadata: &Metadata, topic: TopicId, range: &api::Range, offset: u64) -> api::Position {
    let end_offset = range.end_offset.max(offset);
    let first_owed = offset.max(range.start_offset).min(end_offset);
    let removed = metadata.removed_from(topic, RangeId(range.id), Offset(first_owed));
    let lag = (end_offset - first_owed).saturating_sub(removed);
    api::Position { range: range.id, offset, end_offset, complete: range.complete, lag }
}

pub(super) fn sum_up(name: &str, members: Vec<api::GroupMember>, positions: Vec<api::Position>) -> api::Group {
    api::Group {
        name: name.to_owned(),
        kafka: false,
        members,
        lag: positions.iter().map(|position| position.lag).sum(),
        complete: positions.iter().all(|position| position.complete),
        positions,
    }
}
