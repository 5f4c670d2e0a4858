//! The requests that tests send most, and the parts of their answers that they look at.

use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use super::text;

/// What ListOffsets takes in place of a time.
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const GREATEST_TIMESTAMP: i64 = -3;
/// The last version of Fetch that names topics.
pub const FETCH_BY_NAME: i16 = 12;

#[derive(Clone, Copy, Debug)]
pub struct Partition<'a> {
    pub topic: &'a str,
    pub index: i32,
}

/// Whose batch it is, and the sequence of its first record.
#[derive(Clone, Copy, Debug)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    pub sequence: i32,
}

impl Producer {
    pub const NONE: Self = Self { id: -1, epoch: -1, sequence: -1 };

    pub fn at(id: i64, sequence: i32) -> Self {
        Self { id, epoch: 0, sequence }
    }
}

#[derive(Clone, Debug)]
pub struct Member {
    pub group: String,
    pub id: String,
    pub generation: i32,
}

pub fn record(value: &str) -> Record {
    Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: -1,
        timestamp: 1000,
        key: None,
        value: Some(value.to_owned().into()),
        headers: Default::default(),
    }
}

pub fn keyed(key: &str, value: Option<&str>) -> Record {
    Record { key: Some(key.to_owned().into()), value: value.map(|value| value.to_owned().into()), ..record("") }
}

pub fn batch_of(producer: Producer, records: impl IntoIterator<Item = Record>) -> Bytes {
    let number = |(record, index): (Record, i32)| Record {
        offset: index.into(),
        producer_id: producer.id,
        producer_epoch: producer.epoch,
        sequence: producer.sequence.wrapping_add(index),
        ..record
    };
    let records: Vec<_> = records.into_iter().zip(0..).map(number).collect();
    let mut bytes = BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut bytes, &records, &options).unwrap();
    bytes.freeze()
}

pub fn batch(producer: Producer, values: &[&str]) -> Bytes {
    batch_of(producer, values.iter().map(|value| record(value)))
}

pub fn records_in(partition: &PartitionData) -> Vec<Record> {
    let batches = RecordBatchDecoder::decode_all(&mut partition.records.clone().unwrap_or_default()).unwrap();
    batches.into_iter().flat_map(|batch| batch.records).collect()
}

pub fn value_of(record: &Record) -> String {
    String::from_utf8(record.value.clone().unwrap_or_default().into()).unwrap()
}

pub fn check(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

/// The first offset of the one batch that was sent.
pub fn stored_at(answer: &ProduceResponse) -> Result<i64, ResponseError> {
    let partition = &answer.responses[0].partition_responses[0];
    assert!(partition.error_code == 0 || partition.base_offset == -1, "{partition:?}");
    check(partition.error_code).map(|()| partition.base_offset)
}

pub fn offset_in(answer: &ListOffsetsResponse) -> Result<i64, ResponseError> {
    let partition = &answer.topics[0].partitions[0];
    check(partition.error_code).map(|()| partition.offset)
}

pub fn metadata(topic: &str) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(text(topic).into()));
    MetadataRequest::default().with_topics(Some(vec![topic])).with_allow_auto_topic_creation(false)
}

/// The address of a partition's leader, if an answer names one.
pub fn leader_in(answer: &MetadataResponse, index: i32) -> Option<String> {
    let partition = answer.topics[0].partitions.iter().find(|partition| partition.partition_index == index)?;
    let broker = answer.brokers.iter().find(|broker| broker.node_id == partition.leader_id)?;
    Some(format!("{}:{}", &*broker.host, broker.port))
}

pub fn init_producer() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None)
}

pub fn find_coordinator(group: &str) -> FindCoordinatorRequest {
    FindCoordinatorRequest::default().with_coordinator_keys(vec![text(group)])
}

pub fn coordinator_in(answer: &FindCoordinatorResponse) -> Result<String, ResponseError> {
    let coordinator = &answer.coordinators[0];
    check(coordinator.error_code).map(|()| format!("{}:{}", &*coordinator.host, coordinator.port))
}

impl Partition<'_> {
    pub fn produce(self, batch: Bytes) -> ProduceRequest {
        let data = PartitionProduceData::default().with_index(self.index).with_records(Some(batch));
        let topic = TopicProduceData::default().with_name(text(self.topic).into()).with_partition_data(vec![data]);
        ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
    }

    /// It does not wait.
    pub fn fetch(self, offset: i64) -> FetchRequest {
        let partition = FetchPartition::default()
            .with_partition(self.index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default().with_topic(text(self.topic).into()).with_partitions(vec![partition]);
        FetchRequest::default().with_topics(vec![topic])
    }

    pub fn list_offset(self, time: i64) -> ListOffsetsRequest {
        let partition = ListOffsetsPartition::default().with_partition_index(self.index).with_timestamp(time);
        let topic = ListOffsetsTopic::default().with_name(text(self.topic).into()).with_partitions(vec![partition]);
        ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic])
    }

    pub fn delete_records(self, before: i64) -> DeleteRecordsRequest {
        let partition = DeleteRecordsPartition::default().with_partition_index(self.index).with_offset(before);
        let topic = DeleteRecordsTopic::default().with_name(text(self.topic).into()).with_partitions(vec![partition]);
        DeleteRecordsRequest::default().with_timeout_ms(30_000).with_topics(vec![topic])
    }

    pub fn commit(self, member: &Member, offset: i64) -> OffsetCommitRequest {
        let partition =
            OffsetCommitRequestPartition::default().with_partition_index(self.index).with_committed_offset(offset);
        let topic =
            OffsetCommitRequestTopic::default().with_name(text(self.topic).into()).with_partitions(vec![partition]);
        OffsetCommitRequest::default()
            .with_group_id(text(&member.group).into())
            .with_member_id(text(&member.id))
            .with_generation_id_or_member_epoch(member.generation)
            .with_topics(vec![topic])
    }

    pub fn fetch_offset(self, group: &str) -> OffsetFetchRequest {
        let topic = OffsetFetchRequestTopics::default().with_name(text(self.topic).into());
        let topic = topic.with_partition_indexes(vec![self.index]);
        let group = OffsetFetchRequestGroup::default().with_group_id(text(group).into()).with_topics(Some(vec![topic]));
        OffsetFetchRequest::default().with_groups(vec![group])
    }
}

impl Member {
    /// One that has not joined. It can commit only while the group has no members.
    pub fn outside(group: &str) -> Self {
        Self { group: group.to_owned(), id: String::new(), generation: -1 }
    }

    pub fn join(&self) -> JoinGroupRequest {
        let protocol = JoinGroupRequestProtocol::default().with_name(text("any")).with_metadata("wants".into());
        JoinGroupRequest::default()
            .with_group_id(text(&self.group).into())
            .with_member_id(text(&self.id))
            .with_session_timeout_ms(6000)
            .with_rebalance_timeout_ms(6000)
            .with_protocol_type(text("test"))
            .with_protocols(vec![protocol])
    }

    /// Takes the id and the generation that an answer gives.
    pub fn note(&mut self, joined: &JoinGroupResponse) -> Result<(), ResponseError> {
        self.id = joined.member_id.to_string();
        self.generation = joined.generation_id;
        check(joined.error_code)
    }

    /// A leader assigns each member its own id.
    pub fn sync(&self, joined: &JoinGroupResponse) -> SyncGroupRequest {
        let assign = |id: &str| {
            SyncGroupRequestAssignment::default().with_member_id(text(id)).with_assignment(id.to_owned().into())
        };
        SyncGroupRequest::default()
            .with_group_id(text(&self.group).into())
            .with_member_id(text(&self.id))
            .with_generation_id(self.generation)
            .with_protocol_type(joined.protocol_type.clone())
            .with_protocol_name(joined.protocol_name.clone())
            .with_assignments(joined.members.iter().map(|member| assign(&member.member_id)).collect())
    }

    pub fn heartbeat(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(text(&self.group).into())
            .with_member_id(text(&self.id))
            .with_generation_id(self.generation)
    }
}
