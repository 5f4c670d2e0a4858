//! The requests about where a partition starts and ends: ListOffsets, OffsetForLeaderEpoch and DeleteRecords.

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
};
use waxwing_raft::{Command, NO_EPOCH, Role};
use waxwing_storage::Offset;

use super::times::Timed;
use crate::kafka::admin::is_only_compacted;
use crate::kafka::lookup::{Caller, Named, Partition};
use crate::kafka::refused::{Refused, code_of};
use crate::kafka::{Kafka, distinct};

/// What a request gives in place of a time, or of an offset.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const GREATEST_TIMESTAMP: i64 = -3;
const NO_TIMESTAMP: i64 = -1;
/// The first version of ListOffsets whose answer has an epoch.
const WITH_EPOCH: i16 = 4;

pub(in crate::kafka) async fn list_offsets(
    caller: &mut Caller<'_>,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let kafka = caller.kafka;
    let version = caller.version;
    let mut topics = Vec::new();
    for topic in request.topics {
        let mut searches = Vec::new();
        for asked in distinct(topic.partitions, |asked| asked.partition_index) {
            let index = asked.partition_index;
            let partition =
                caller.led_here(Role::Read, Named::Name(&topic.name), index, asked.current_leader_epoch).await;
            searches.push(async move {
                let described = match partition {
                    Ok(partition) => describe_offset(kafka, partition, asked.timestamp, version).await,
                    Err(refused) => Err(refused),
                };
                let code = code_of(&described);
                described.unwrap_or_default().with_partition_index(index).with_error_code(code)
            });
        }
        topics
            .push(ListOffsetsTopicResponse::default().with_name(topic.name).with_partitions(join_all(searches).await));
    }
    ListOffsetsResponse::default().with_topics(topics)
}

async fn describe_offset(
    kafka: &Kafka,
    partition: Partition,
    time: i64,
    version: i16,
) -> Result<ListOffsetsPartitionResponse, Refused> {
    let untimed = |offset| Some(Timed { offset, timestamp: NO_TIMESTAMP });
    let found = match time {
        EARLIEST => untimed(kafka.log_start(partition)?),
        LATEST => untimed(kafka.confirmed_end(partition).await?),
        GREATEST_TIMESTAMP => kafka.times.greatest(kafka, partition).await?,
        0.. => kafka.times.first_since(kafka, partition, time).await?,
        _ => return Err(ResponseError::UnsupportedVersion.into()),
    };
    let Some(Timed { offset, timestamp }) = found else { return Ok(ListOffsetsPartitionResponse::default()) };
    let epoch = kafka.control.metadata().epochs(partition.topic, partition.range).at(offset);
    Ok(ListOffsetsPartitionResponse::default()
        .with_offset(offset.0 as i64)
        .with_timestamp(timestamp)
        .with_leader_epoch(if version >= WITH_EPOCH { epoch } else { NO_EPOCH }))
}

pub(in crate::kafka) async fn ends_of_epochs(
    caller: &mut Caller<'_>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let mut topics = Vec::new();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for asked in &topic.partitions {
            let end = end_of_epoch(caller, &topic.topic, asked).await;
            let described = EpochEndOffset::default().with_partition(asked.partition).with_error_code(code_of(&end));
            partitions.push(match end {
                Ok(Some(end)) => described.with_leader_epoch(asked.leader_epoch).with_end_offset(end.0 as i64),
                Ok(None) | Err(_) => described,
            });
        }
        topics.push(OffsetForLeaderTopicResult::default().with_topic(topic.topic).with_partitions(partitions));
    }
    OffsetForLeaderEpochResponse::default().with_topics(topics)
}

/// `None` if there has been no such epoch.
async fn end_of_epoch(
    caller: &mut Caller<'_>,
    topic: &str,
    asked: &OffsetForLeaderPartition,
) -> Result<Option<Offset>, Refused> {
    let kafka = caller.kafka;
    let partition =
        caller.led_here(Role::Read, Named::Name(topic), asked.partition, asked.current_leader_epoch).await?;
    let epochs = kafka.control.metadata().epochs(partition.topic, partition.range).clone();
    match asked.leader_epoch {
        ..0 => Ok(None),
        epoch if epoch == epochs.current() => kafka.confirmed_end(partition).await.map(Some),
        epoch => Ok(epochs.end_of(epoch)),
    }
}

pub(in crate::kafka) async fn trim(caller: &mut Caller<'_>, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let mut topics = Vec::new();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for asked in topic.partitions {
            let start = trim_partition(caller, &topic.name, asked.partition_index, asked.offset).await;
            let described = DeleteRecordsPartitionResult::default().with_partition_index(asked.partition_index);
            let described = described.with_error_code(code_of(&start));
            partitions.push(described.with_low_watermark(start.map_or(-1, |start| start.0 as i64)));
        }
        topics.push(DeleteRecordsTopicResult::default().with_name(topic.name).with_partitions(partitions));
    }
    DeleteRecordsResponse::default().with_topics(topics)
}

/// Returns where the partition starts afterwards.
async fn trim_partition(caller: &mut Caller<'_>, topic: &str, index: i32, offset: i64) -> Result<Offset, Refused> {
    let kafka = caller.kafka;
    let partition = caller.led_here(Role::Admin, Named::Name(topic), index, NO_EPOCH).await?;
    let Partition { topic, range } = partition;
    if is_only_compacted(&kafka.control.metadata(), topic) {
        return Err(ResponseError::PolicyViolation.into());
    }
    let forced_seals = kafka.forced_seals(partition);
    let end = kafka.confirmed_end(partition).await?;
    let start = if offset == LATEST { Some(end) } else { u64::try_from(offset).ok().map(Offset) };
    let start = start.filter(|start| *start <= end).ok_or(ResponseError::OffsetOutOfRange)?;
    if start > kafka.log_start(partition)? {
        caller.fix_partitions(topic).await?;
        let trimmed = kafka.control.propose_shared(Command::Trim { topic, range, start, forced_seals }).await?;
        trimmed.map_err(|_| kafka.go_elsewhere(partition))?;
    }
    kafka.log_start(partition)
}
