//! Produce: checking each batch, queueing it on its partition, and putting the results into an answer.
//!
//! Whatever `acks` a client asks for, a batch is acknowledged only once a quorum has fsynced it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{BrokerId, ProduceRequest, ProduceResponse, TopicName};
use tokio::time::Instant;
use waxwing_raft::{NO_EPOCH, Role};
use waxwing_storage::kafka::Limits;
use waxwing_storage::{self as storage, Offset};

use crate::kafka::cluster::Endpoint;
use crate::kafka::lookup::{Caller, Named, Partition};
use crate::kafka::refused::Refused;
use crate::kafka::wire::{Hangup, Reply, ReplyTo};
use crate::kafka::{Kafka, admin, millis};
use crate::range_log::{AppendResult, Appender, Cause};
use crate::replication::{Part, Precondition, Refusal, Rejected};

/// A client's timeout is brought within these. Some send 0 with `acks=1`, since Kafka then has nothing to wait for.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_APPENDERS: usize = 1 << 14;
/// The first version whose answer can name another leader.
const WITH_LEADER_HINT: i16 = 10;

/// A connection's appender for each partition that it writes to. That keeps its batches in order through rolls.
#[derive(Default)]
pub(in crate::kafka) struct Appenders(BTreeMap<Partition, Appender>);

impl Appenders {
    fn of(&mut self, kafka: &Kafka, partition: Partition) -> &mut Appender {
        if self.0.len() == MAX_APPENDERS {
            self.0.clear();
        }
        let new = || kafka.broker.log.appender(partition.topic, partition.range);
        let appender = self.0.entry(partition).or_insert_with(new);
        // The batches that were queued behind the failed one have failed with it.
        if appender.has_failed() {
            *appender = new();
        }
        appender
    }
}

/// A request whose batches have each been queued or refused.
pub(in crate::kafka) struct Producing {
    began: Instant,
    wants_answer: bool,
    topics: Vec<(TopicName, Vec<Submitted>)>,
}

struct Submitted {
    index: i32,
    queued: Result<Queued, Refused>,
}

struct Queued {
    partition: Partition,
    bytes: usize,
    result: BoxFuture<'static, AppendResult>,
}

struct Stored {
    first: Offset,
    log_start: Offset,
}

pub(in crate::kafka) async fn produce(
    caller: &mut Caller<'_>,
    appenders: &mut Appenders,
    request: ProduceRequest,
) -> Producing {
    let began = Instant::now();
    let deadline = began + millis(request.timeout_ms).clamp(MIN_TIMEOUT, MAX_TIMEOUT);
    let mut topics = Vec::new();
    for topic in request.topic_data {
        let mut partitions = Vec::new();
        for data in topic.partition_data {
            let index = data.index;
            let queued = match request.acks {
                -1..=1 => queue(caller, appenders, &topic.name, data, deadline).await,
                _ => Err(ResponseError::InvalidRequiredAcks.into()),
            };
            partitions.push(Submitted { index, queued });
        }
        topics.push((topic.name, partitions));
    }
    Producing { began, wants_answer: request.acks != 0, topics }
}

async fn queue(
    caller: &mut Caller<'_>,
    appenders: &mut Appenders,
    topic: &str,
    data: PartitionProduceData,
    deadline: Instant,
) -> Result<Queued, Refused> {
    let kafka = caller.kafka;
    let partition = caller.led_here(Role::Write, Named::Name(topic), data.index, NO_EPOCH).await?;
    let records = data.records.unwrap_or_default();
    let bytes = records.len();
    let limits = limits_for(kafka, partition, bytes)?;
    let batch = kafka.admission.admit(records, limits).await?;
    caller.fix_partitions(partition.topic).await?;
    let part = Part { batch, stamp: None, precondition: Precondition::None };
    Ok(Queued { partition, bytes, result: appenders.of(kafka, partition).append(part, deadline).boxed() })
}

/// It fails if a batch of this size is too large as it is.
fn limits_for(kafka: &Kafka, partition: Partition, bytes: usize) -> Result<Limits, Refused> {
    let metadata = kafka.control.metadata();
    if let Some(limit) = admin::max_batch_bytes(metadata.kafka_configs(partition.topic)).filter(|limit| bytes > *limit)
    {
        let message = format!("the batch has {bytes} bytes, and the topic's max.message.bytes is {limit}");
        return Err(Refused::new(ResponseError::MessageTooLarge, message));
    }
    let config = &kafka.control.config;
    Ok(Limits {
        unpacked_bytes: config.max_request_bytes as usize,
        record_bytes: config.max_record_bytes as usize,
        records: config.max_request_records,
        needs_keys: metadata.compaction_settings(partition.topic).is_on,
    })
}

impl Producing {
    pub async fn finish(self, kafka: &Kafka, to: ReplyTo) -> Result<Reply, Hangup> {
        let mut answer = Answer { version: to.version, leaders: BTreeMap::new(), first_error: None };
        let mut topics = Vec::new();
        for (name, submitted) in self.topics {
            let mut partitions = Vec::new();
            for Submitted { index, queued } in submitted {
                let stored = match queued {
                    Ok(queued) => queued.stored(kafka, self.began).await,
                    Err(refused) => Err(refused),
                };
                if let Err(refused) = &stored {
                    let code = format!("kafka_{}", refused.error.code());
                    kafka.control.env.metrics.failed_produces.with_label_values(&[&code]).inc();
                }
                partitions.push(answer.describe(stored).with_index(index));
            }
            topics.push(TopicProduceResponse::default().with_name(name).with_partition_responses(partitions));
        }
        if !self.wants_answer {
            // A closed connection is the only way to make such a client look for the leader again.
            return answer.first_error.map_or(Ok(Reply::default()), |error| Err(Hangup::UnansweredFailure(error)));
        }
        let describe_node = |Endpoint { id, host, port, rack }| {
            NodeEndpoint::default().with_node_id(id).with_host(host).with_port(port).with_rack(rack)
        };
        let leaders = answer.leaders.into_values().map(describe_node).collect();
        to.with(&ProduceResponse::default().with_responses(topics).with_node_endpoints(leaders))
    }
}

impl Queued {
    async fn stored(self, kafka: &Kafka, began: Instant) -> Result<Stored, Refused> {
        let Partition { topic, range } = self.partition;
        let ack = match self.result.await {
            AppendResult::Acked { ack, .. } => ack,
            AppendResult::Rejected(Rejected::OldEpoch) => return Err(ResponseError::InvalidProducerEpoch.into()),
            AppendResult::Rejected(_) => return Err(ResponseError::OutOfOrderSequenceNumber.into()),
            AppendResult::NotWritten(Cause::Unavailable(Refusal::Storage(cause @ storage::Error::Full))) => {
                return Err(Refused::new(ResponseError::KafkaStorageError, cause.to_string()));
            }
            AppendResult::NotWritten(_) => return Err(kafka.go_elsewhere(self.partition)),
            AppendResult::Unknown(_) => {
                return Err(Refused::new(ResponseError::RequestTimedOut, "the batch may or may not be stored"));
            }
        };
        if !ack.duplicate {
            kafka.broker.writes.count_success(topic, ack.count, self.bytes as u64, began.elapsed());
        }
        let log_start = kafka.control.metadata().topic(topic).map_or(ack.first, |topic| topic[range].start);
        Ok(Stored { first: ack.first, log_start })
    }
}

/// What the partitions of an answer have in common.
struct Answer {
    version: i16,
    leaders: BTreeMap<BrokerId, Endpoint>,
    first_error: Option<ResponseError>,
}

impl Answer {
    fn describe(&mut self, stored: Result<Stored, Refused>) -> PartitionProduceResponse {
        let described = PartitionProduceResponse::default();
        let refused = match stored {
            Ok(Stored { first, log_start }) => {
                return described.with_base_offset(first.0 as i64).with_log_start_offset(log_start.0 as i64);
            }
            Err(refused) => refused,
        };
        self.first_error.get_or_insert(refused.error);
        let described =
            described.with_base_offset(-1).with_error_code(refused.error.code()).with_error_message(refused.message);
        let Some(leader) = refused.leader.filter(|_| self.version >= WITH_LEADER_HINT) else { return described };
        let hint = LeaderIdAndEpoch::default().with_leader_id(leader.endpoint.id).with_leader_epoch(leader.epoch);
        self.leaders.insert(leader.endpoint.id, leader.endpoint);
        described.with_current_leader(hint)
    }
}
