//! Committing a group's offsets, fetching them and deleting them.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse, OffsetFetchRequest,
    OffsetFetchResponse, TopicName,
};
use waxwing_raft::{Committed, KafkaGroup, KafkaGroupCommand, Metadata, NO_EPOCH, Rejection, Role, TopicPartition};
use waxwing_storage::RangeId;

use super::group::Phase;
use super::membership::identity;
use crate::kafka::lookup::{Caller, Named};
use crate::kafka::refused::code_of;
use crate::kafka::{distinct, text};

/// The most text that a client may keep beside an offset, as by Kafka's default.
const MAX_NOTE_BYTES: usize = 4096;

pub(in crate::kafka) async fn commit(caller: &mut Caller<'_>, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let allowed = caller.check_group(Role::Read, &request.group_id);
    let mut checked = Vec::new();
    for topic in &request.topics {
        for given in &topic.partitions {
            checked.push(match allowed {
                Ok(()) => check_offset(caller, &topic.name, given).await,
                Err(error) => Err(error),
            });
        }
    }
    let offsets: Vec<_> = checked.iter().flatten().cloned().collect();
    let stored = if offsets.is_empty() { Ok(()) } else { store(caller, &request, offsets).await };

    let mut codes = checked.into_iter().map(|checked| code_of(&checked.and(stored)));
    let mut topics = Vec::new();
    for topic in request.topics {
        let describe = |(given, code): (&OffsetCommitRequestPartition, i16)| {
            OffsetCommitResponsePartition::default().with_partition_index(given.partition_index).with_error_code(code)
        };
        let partitions = topic.partitions.iter().zip(&mut codes).map(describe).collect();
        topics.push(OffsetCommitResponseTopic::default().with_name(topic.name).with_partitions(partitions));
    }
    OffsetCommitResponse::default().with_topics(topics)
}

async fn check_offset(
    caller: &mut Caller<'_>,
    topic: &str,
    given: &OffsetCommitRequestPartition,
) -> Result<(TopicPartition, Committed), ResponseError> {
    let partition = find(caller, Role::Read, topic, given.partition_index).await?;
    caller.fix_partitions(partition.0).await.map_err(|_| ResponseError::CoordinatorNotAvailable)?;
    let note = given.committed_metadata.as_deref().unwrap_or_default();
    if note.len() > MAX_NOTE_BYTES {
        return Err(ResponseError::OffsetMetadataTooLarge);
    }
    Ok((
        partition,
        Committed { offset: given.committed_offset, leader_epoch: given.committed_leader_epoch, note: note.to_owned() },
    ))
}

async fn find(caller: &mut Caller<'_>, role: Role, topic: &str, index: i32) -> Result<TopicPartition, ResponseError> {
    match caller.partition(role, Named::Name(topic), index).await {
        Ok(partition) => Ok((partition.topic, partition.range)),
        Err(refused) if refused.error == ResponseError::NotLeaderOrFollower => Err(ResponseError::NotCoordinator),
        Err(refused) => Err(refused.error),
    }
}

async fn store(
    caller: &Caller<'_>,
    request: &OffsetCommitRequest,
    offsets: Vec<(TopicPartition, Committed)>,
) -> Result<(), ResponseError> {
    let coordinator = &caller.kafka.coordinator;
    let identity = identity(&request.member_id, &request.group_instance_id);
    let named = request.generation_id_or_member_epoch;
    let generation =
        coordinator.look(&request.group_id, move |group, now| group.check_commit(&identity, named, now)).await?;
    match coordinator.propose(&request.group_id, KafkaGroupCommand::Commit { generation, offsets }).await? {
        Ok(()) => Ok(()),
        Err(Rejection::Limit) => Err(ResponseError::InvalidCommitOffsetSize),
        Err(_) if generation.is_some() => Err(ResponseError::IllegalGeneration),
        Err(_) => Err(ResponseError::UnknownMemberId),
    }
}

/// One partition of an answer to OffsetFetch, whichever form that has.
struct Found {
    index: i32,
    committed: Committed,
    code: i16,
}

type Asked = Vec<(TopicName, Vec<i32>)>;

pub(in crate::kafka) async fn fetch_offsets(caller: &Caller<'_>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let caught_up = caller.kafka.coordinator.catch_up().await;
    let check = |group: &str| caught_up.and_then(|()| caller.check_group(Role::Read, group));
    // From version 8 on a request may name many groups, and its answer has the same fields in other types.
    if caller.version >= 8 {
        let mut groups = Vec::new();
        for group in distinct(request.groups, |group| group.group_id.clone()) {
            let allowed = check(&group.group_id);
            let asked = group
                .topics
                .map(|topics| topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect());
            let found = if allowed.is_ok() { look_up(caller, &group.group_id, asked, allowed) } else { Vec::new() };
            let described =
                OffsetFetchResponseGroup::default().with_group_id(group.group_id).with_error_code(code_of(&allowed));
            groups.push(described.with_topics(found.into_iter().map(describe_in_group).collect()));
        }
        return OffsetFetchResponse::default().with_groups(groups);
    }
    let allowed = check(&request.group_id);
    let asked =
        request.topics.map(|topics| topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect());
    // Version 1 has no error for the whole answer, so it gives one for each partition.
    let has_partitions = allowed.is_ok() || (caller.version == 1 && asked.is_some());
    let found = if has_partitions { look_up(caller, &request.group_id, asked, allowed) } else { Vec::new() };
    OffsetFetchResponse::default()
        .with_error_code(code_of(&allowed))
        .with_topics(found.into_iter().map(describe_alone).collect())
}

/// With nothing `asked`, it gives all of the group's offsets.
fn look_up(
    caller: &Caller<'_>,
    group: &str,
    asked: Option<Asked>,
    allowed: Result<(), ResponseError>,
) -> Vec<(TopicName, Vec<Found>)> {
    let metadata = caller.kafka.control.metadata();
    let group = metadata.kafka_groups().get(group);
    let asked = asked.unwrap_or_else(|| group.map(|group| all_partitions(&metadata, group)).unwrap_or_default());
    let mut topics = Vec::new();
    let mut seen = BTreeSet::new();
    for (name, mut indexes) in asked {
        indexes.retain(|index| seen.insert((name.clone(), *index)));
        let allowed = allowed.and_then(|()| caller.check_allowed(Role::Read, &name).map_err(|refused| refused.error));
        let topic = metadata.topic_named(&name).filter(|_| allowed.is_ok());
        let find = |index: i32| {
            let committed =
                group.zip(topic).and_then(|(group, topic)| group.offsets.get(&(topic.id, RangeId(index as u32))));
            let none = Committed { offset: -1, leader_epoch: NO_EPOCH, note: String::new() };
            Found { index, committed: committed.cloned().unwrap_or(none), code: code_of(&allowed) }
        };
        topics.push((name, indexes.into_iter().map(find).collect()));
    }
    topics
}

fn all_partitions(metadata: &Metadata, group: &KafkaGroup) -> Asked {
    let partitions: Vec<_> = group.offsets.keys().collect();
    let of_one_topic = |partitions: &[&TopicPartition]| {
        let name = text(&metadata.topic(partitions[0].0)?.name).into();
        Some((name, partitions.iter().map(|(_, range)| range.0 as i32).collect()))
    };
    partitions.chunk_by(|one, next| one.0 == next.0).filter_map(of_one_topic).collect()
}

fn describe_alone((name, partitions): (TopicName, Vec<Found>)) -> OffsetFetchResponseTopic {
    let describe = |Found { index, committed, code }| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(index)
            .with_committed_offset(committed.offset)
            .with_committed_leader_epoch(committed.leader_epoch)
            .with_metadata(Some(text(committed.note)))
            .with_error_code(code)
    };
    OffsetFetchResponseTopic::default().with_name(name).with_partitions(partitions.into_iter().map(describe).collect())
}

fn describe_in_group((name, partitions): (TopicName, Vec<Found>)) -> OffsetFetchResponseTopics {
    let describe = |Found { index, committed, code }| {
        OffsetFetchResponsePartitions::default()
            .with_partition_index(index)
            .with_committed_offset(committed.offset)
            .with_committed_leader_epoch(committed.leader_epoch)
            .with_metadata(Some(text(committed.note)))
            .with_error_code(code)
    };
    OffsetFetchResponseTopics::default().with_name(name).with_partitions(partitions.into_iter().map(describe).collect())
}

pub(in crate::kafka) async fn delete_offsets(
    caller: &mut Caller<'_>,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    match try_delete_offsets(caller, request).await {
        Ok(topics) => OffsetDeleteResponse::default().with_topics(topics),
        Err(error) => OffsetDeleteResponse::default().with_error_code(error.code()),
    }
}

async fn try_delete_offsets(
    caller: &mut Caller<'_>,
    request: OffsetDeleteRequest,
) -> Result<Vec<OffsetDeleteResponseTopic>, ResponseError> {
    let coordinator = &caller.kafka.coordinator;
    caller.check_group(Role::Admin, &request.group_id)?;
    if coordinator.look(&request.group_id, |group, _| Ok(group.phase)).await? != Phase::Empty {
        return Err(ResponseError::NonEmptyGroup);
    }
    let mut partitions = Vec::new();
    let mut topics = Vec::new();
    for topic in request.topics {
        let mut described = Vec::new();
        for asked in topic.partitions {
            let found = find(caller, Role::Admin, &topic.name, asked.partition_index).await;
            let partition = OffsetDeleteResponsePartition::default().with_partition_index(asked.partition_index);
            described.push(partition.with_error_code(code_of(&found)));
            partitions.extend(found);
        }
        topics.push(OffsetDeleteResponseTopic::default().with_name(topic.name).with_partitions(described));
    }
    match coordinator.propose(&request.group_id, KafkaGroupCommand::DeleteOffsets { partitions }).await? {
        Ok(()) => Ok(topics),
        Err(Rejection::NotFound) => Err(ResponseError::GroupIdNotFound),
        Err(_) => Err(ResponseError::NonEmptyGroup),
    }
}
