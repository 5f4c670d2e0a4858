//! Describing the cluster as Kafka's clients see it: brokers, topics, and who leads each partition.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, MetadataRequest, MetadataResponse,
};
use kafka_protocol::protocol::StrBytes;
use tokio::time::timeout;
use waxwing_raft::{DiskId, Metadata, Range, Role, Topic, TopicId};
use waxwing_storage::RangeId;

use super::lookup::{Caller, Named};
use super::refused::Refused;
use super::{Kafka, distinct, text};
use crate::api::TopicSettings;
use crate::api::names::check_name;
use crate::broker::Freshness;
use crate::control::Control;

/// How long an answer waits for a failover. A client that is told of no leader backs off for longer than one takes.
const FAILOVER_PATIENCE: Duration = Duration::from_millis(500);
/// What DescribeCluster calls the brokers' listeners, as against the controllers'.
const BROKER_ENDPOINTS: i8 = 1;

/// A node's listener.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Endpoint {
    pub id: BrokerId,
    pub host: StrBytes,
    pub port: i32,
    pub rack: Option<StrBytes>,
}

impl Endpoint {
    pub fn of(control: &Control, metadata: &Metadata, node: DiskId) -> Option<Self> {
        let listener = metadata.kafka_listener(node)?;
        let (host, port) = listener.address.rsplit_once(':')?;
        Some(Self {
            id: BrokerId(listener.broker_id),
            host: text(host.trim_matches(['[', ']'])),
            port: port.parse().ok()?,
            rack: metadata.members()[&node].profile.labels.get(&control.config.spread_label).map(text),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Leader {
    pub endpoint: Endpoint,
    pub epoch: i32,
}

impl Leader {
    /// `None` while the partition's primary is down, or has no listener.
    pub fn of(control: &Control, metadata: &Metadata, topic: &Topic, range: RangeId) -> Option<Self> {
        let node = metadata.leader_of(topic, range).filter(|node| control.liveness.is_live(*node))?;
        Some(Self {
            endpoint: Endpoint::of(control, metadata, node)?,
            epoch: metadata.epochs(topic.id, range).current(),
        })
    }
}

/// The listeners of the nodes that are up. A node that is cut off names them all, so that its clients can find the rest.
fn brokers(control: &Control, metadata: &Metadata, freshness: Freshness) -> Vec<Endpoint> {
    let is_named = |node: &&DiskId| freshness == Freshness::Unsure || control.liveness.is_live(**node);
    let nodes = metadata.members().keys().filter(is_named);
    let mut brokers: Vec<_> = nodes.filter_map(|node| Endpoint::of(control, metadata, *node)).collect();
    brokers.sort_by_key(|broker| broker.id);
    brokers
}

/// Clients send changes of topics to this broker. Any node can make them, so it is the first that is up.
fn controller(brokers: &[Endpoint]) -> BrokerId {
    brokers.first().map_or(BrokerId(-1), |broker| broker.id)
}

pub(super) async fn metadata(caller: &mut Caller<'_>, request: MetadataRequest) -> MetadataResponse {
    let kafka = caller.kafka;
    let freshness = caller.refresh().await;
    // Version 0 has no null, so there an empty list asks for every topic.
    let asked = request.topics.filter(|topics| caller.version > 0 || !topics.is_empty());
    let topics = match asked {
        Some(asked) => describe_named(caller, asked, request.allow_auto_topic_creation).await,
        None => {
            let metadata = kafka.control.metadata();
            let is_shown = |topic: &&Topic| caller.topic_in(&metadata, Role::Read, Named::Name(&topic.name)).is_ok();
            metadata.topics().filter(is_shown).map(|topic| describe_topic(kafka, &metadata, topic)).collect()
        }
    };
    let brokers = brokers(&kafka.control, &kafka.control.metadata(), freshness);
    let describe_broker = |Endpoint { id, host, port, rack }| {
        MetadataResponseBroker::default().with_node_id(id).with_host(host).with_port(port).with_rack(rack)
    };
    MetadataResponse::default()
        .with_cluster_id(Some(text(kafka.broker.catalog.cluster_id().to_string())))
        .with_controller_id(controller(&brokers))
        .with_brokers(brokers.into_iter().map(describe_broker).collect())
        .with_topics(topics)
}

async fn describe_named(
    caller: &mut Caller<'_>,
    asked: Vec<MetadataRequestTopic>,
    may_create: bool,
) -> Vec<MetadataResponseTopic> {
    let asked = distinct(asked, |topic| (topic.name.clone(), topic.topic_id));
    let mut found = Vec::new();
    for topic in &asked {
        let name = topic.name.as_ref().filter(|_| topic.topic_id.is_nil());
        found.push(match name {
            Some(name) => find_or_create(caller, name, may_create).await,
            None => caller.topic(Role::Read, Named::Id(topic.topic_id)).await,
        });
    }
    let kafka = caller.kafka;
    await_leaders(&kafka.control, &found.iter().flatten().copied().collect::<Vec<_>>()).await;

    let metadata = kafka.control.metadata();
    let describe = |(asked, found): (MetadataRequestTopic, Result<TopicId, Refused>)| {
        let error = match found.map(|id| metadata.topic(id)).map_err(|refused| refused.error) {
            Ok(Some(topic)) if topic.can_have_partitions() => return describe_topic(kafka, &metadata, topic),
            Ok(_) | Err(ResponseError::NotLeaderOrFollower | ResponseError::RequestTimedOut) => {
                ResponseError::LeaderNotAvailable
            }
            Err(error) => error,
        };
        let name = asked.name.or_else(|| (caller.version < 12).then(Default::default));
        MetadataResponseTopic::default().with_name(name).with_topic_id(asked.topic_id).with_error_code(error.code())
    };
    asked.into_iter().zip(found).map(describe).collect()
}

async fn find_or_create(caller: &mut Caller<'_>, name: &str, may_create: bool) -> Result<TopicId, Refused> {
    let unknown = match caller.topic(Role::Read, Named::Name(name)).await {
        Err(refused) if refused.error == ResponseError::UnknownTopicOrPartition => refused,
        found => return found,
    };
    // Tools ask for Kafka's internal topics, whose names are sound there.
    if name.starts_with("__") {
        return Err(unknown);
    }
    check_name("topic", name).map_err(|error| Refused::new(ResponseError::InvalidTopicException, error.detail))?;
    if !may_create || caller.check_allowed(Role::Admin, name).is_err() {
        return Err(unknown);
    }
    let settings = TopicSettings { partitions: Some(1), ..TopicSettings::default() };
    match caller.kafka.broker.topics.create(name, settings).await.map_err(Refused::from) {
        Err(refused) if refused.error != ResponseError::TopicAlreadyExists => Err(refused),
        _ => caller.topic(Role::Read, Named::Name(name)).await,
    }
}

async fn await_leaders(control: &Control, topics: &[TopicId]) {
    let all_are_led = || {
        let metadata = control.metadata();
        let is_led =
            |topic: &Topic| topic.ranges.iter().all(|range| Leader::of(control, &metadata, topic, range.id).is_some());
        topics.iter().filter_map(|id| metadata.topic(*id)).all(is_led)
    };
    _ = timeout(FAILOVER_PATIENCE, control.layout().wait_for(|_| all_are_led())).await;
}

fn describe_topic(kafka: &Kafka, metadata: &Metadata, topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.ranges.iter().map(|range| describe_partition(&kafka.control, metadata, topic, range));
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name).into()))
        .with_topic_id(kafka.uuid_of(topic.id))
        .with_partitions(partitions.collect())
}

/// The replicas are those of its last segment. Each that is up counts as in sync, since a laggard holds no ack back.
fn describe_partition(
    control: &Control,
    metadata: &Metadata,
    topic: &Topic,
    range: &Range,
) -> MetadataResponsePartition {
    let replicas = metadata.chain(range).next_back().map_or(&[][..], |last| &last.replicas);
    let ids_of = |wanted: &dyn Fn(DiskId) -> bool| {
        let nodes = replicas.iter().copied().filter(|node| wanted(*node));
        nodes.filter_map(|node| metadata.broker_id(node)).map(BrokerId).collect()
    };
    let described = MetadataResponsePartition::default()
        .with_partition_index(range.id.0 as i32)
        .with_leader_epoch(metadata.epochs(topic.id, range.id).current())
        .with_replica_nodes(ids_of(&|_| true))
        .with_isr_nodes(ids_of(&|node| control.liveness.is_working(node)))
        .with_offline_replicas(ids_of(&|node| !control.liveness.is_live(node)));
    match Leader::of(control, metadata, topic, range.id) {
        Some(leader) => described.with_leader_id(leader.endpoint.id),
        None => described.with_leader_id(BrokerId(-1)).with_error_code(ResponseError::LeaderNotAvailable.code()),
    }
}

pub(super) async fn describe(caller: &mut Caller<'_>, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let kafka = caller.kafka;
    let answer = DescribeClusterResponse::default().with_error_message(None);
    if request.endpoint_type != BROKER_ENDPOINTS {
        return answer.with_error_code(ResponseError::MismatchedEndpointType.code());
    }
    let freshness = caller.refresh().await;
    let brokers = brokers(&kafka.control, &kafka.control.metadata(), freshness);
    let describe_broker = |Endpoint { id, host, port, rack }| {
        DescribeClusterBroker::default().with_broker_id(id).with_host(host).with_port(port).with_rack(rack)
    };
    answer
        .with_cluster_id(text(kafka.broker.catalog.cluster_id().to_string()))
        .with_controller_id(controller(&brokers))
        .with_brokers(brokers.into_iter().map(describe_broker).collect())
}
