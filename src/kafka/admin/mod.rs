//! What Kafka's tools do to topics, and the questions that they ask along the way.

mod configs;
mod settings;
mod topics;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{
    DescribeAclsResponse, DescribeLogDirsRequest, DescribeLogDirsResponse, ListPartitionReassignmentsResponse,
};
use waxwing_raft::{Metadata, Range, Role, Topic};

pub(super) use self::configs::{alter_configs, describe_configs, replace_configs};
pub(super) use self::settings::{is_only_compacted, max_batch_bytes};
pub(super) use self::topics::{create_partitions, create_topics, delete_topics};
use super::lookup::Caller;
use super::{Kafka, text};

pub(super) fn describe_acls() -> DescribeAclsResponse {
    DescribeAclsResponse::default()
        .with_error_code(ResponseError::SecurityDisabled.code())
        .with_error_message(Some(text("Waxwing has tokens in place of ACLs; see `waxwing token --help`")))
}

/// No partition is ever reassigned, since each segment has replicas of its own.
pub(super) fn list_reassignments() -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}

/// Tools add these sizes up to show how large a topic is.
pub(super) fn describe_log_dirs(caller: &Caller<'_>, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let kafka = caller.kafka;
    let metadata = kafka.control.metadata();
    let is_asked = |topic: &Topic, range: &Range| {
        let Some(asked) = &request.topics else { return true };
        asked.iter().any(|asked| **asked.topic == *topic.name && asked.partitions.contains(&(range.id.0 as i32)))
    };
    let mut topics = Vec::new();
    for topic in metadata
        .topics()
        .filter(|topic| topic.can_have_partitions() && caller.grant.allows(Role::Read, Some(&topic.name)))
    {
        let describe = |range: &Range| {
            let described = DescribeLogDirsPartition::default().with_partition_index(range.id.0 as i32);
            Some(described.with_partition_size(bytes_here(kafka, &metadata, range)? as i64))
        };
        let partitions: Vec<_> =
            topic.ranges.iter().filter(|range| is_asked(topic, range)).filter_map(describe).collect();
        if !partitions.is_empty() {
            topics
                .push(DescribeLogDirsTopic::default().with_name(text(&topic.name).into()).with_partitions(partitions));
        }
    }
    let directory = text(kafka.control.config.data_dir.to_string_lossy());
    DescribeLogDirsResponse::default()
        .with_results(vec![DescribeLogDirsResult::default().with_log_dir(directory).with_topics(topics)])
}

/// `None` if this node has no copy of any of a partition's segments.
fn bytes_here(kafka: &Kafka, metadata: &Metadata, range: &Range) -> Option<u64> {
    let held = metadata.chain(range).filter(|segment| segment.replicas.contains(&kafka.control.me));
    let copies = &kafka.broker.replication.copies;
    let ends = held.map(|segment| segment.seal().or_else(|| Some(copies.status(segment.id)?.end)).unwrap_or_default());
    ends.map(|end| end.bytes).reduce(|sum, bytes| sum + bytes)
}
