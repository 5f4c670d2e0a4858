//! A group as the API shows it: its members, its positions and its lag.

use waxwing_raft::{Group, KafkaGroup, Metadata, Topic, TopicId};
use waxwing_storage::{Millis, Offset, RangeId};

use crate::api;

/// It marks the name of one of Kafka's groups. No group of Waxwing's own has a colon in its name.
pub(in crate::broker) const KAFKA_PREFIX: &str = "kafka:";

/// A topic's own groups, and then those of Kafka's clients that have offsets in it.
pub(in crate::broker) fn describe_all(
    metadata: &Metadata,
    topic: &Topic,
    ranges: &[api::Range],
    now: Millis,
) -> Vec<api::Group> {
    let own = topic.groups.iter().map(|(name, group)| describe(metadata, topic.id, name, group, ranges, now));
    let of_kafka = metadata
        .kafka_groups()
        .iter()
        .filter_map(|(name, group)| describe_kafka(metadata, topic.id, name, group, ranges));
    own.chain(of_kafka).collect()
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
    for ((_, range), committed) in group.offsets.range((topic, RangeId(0))..=(topic, RangeId(u32::MAX))) {
        let offset = committed.offset.max(0) as u64;
        positions.extend(ranges.get(range.0 as usize).map(|range| position(metadata, topic, range, offset)));
    }
    if positions.is_empty() {
        return None;
    }
    let members = group.generation.members.keys().map(|id| api::GroupMember { name: id.clone(), ranges: Vec::new() });
    Some(api::Group { kafka: true, ..sum_up(name, members.collect(), positions) })
}

fn position(metadata: &Metadata, topic: TopicId, range: &api::Range, offset: u64) -> api::Position {
    let end_offset = range.end_offset.max(offset);
    let first_owed = offset.max(range.start_offset).min(end_offset);
    let removed = metadata.removed_from(topic, RangeId(range.id), Offset(first_owed));
    let lag = (end_offset - first_owed).saturating_sub(removed);
    api::Position { range: range.id, offset, end_offset, complete: range.complete, lag }
}

fn sum_up(name: &str, members: Vec<api::GroupMember>, positions: Vec<api::Position>) -> api::Group {
    api::Group {
        name: name.to_owned(),
        kafka: false,
        members,
        lag: positions.iter().map(|position| position.lag).sum(),
        complete: positions.iter().all(|position| position.complete),
        positions,
    }
}
