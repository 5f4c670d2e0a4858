//! Creating and deleting topics, and giving them more partitions.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse, DeleteTopicsRequest,
    DeleteTopicsResponse,
};
use tokio::time::timeout;
use waxwing_raft::{KafkaConfigs, MAX_PARTITIONS, Role, Settings};

use super::configs::{self, Config, Configs};
use super::settings;
use crate::api::TopicSettings;
use crate::api::names::check_name;
use crate::kafka::lookup::{Caller, Named};
use crate::kafka::refused::{Refused, code_of, message_of};
use crate::kafka::text;

/// What a request gives for a number that it leaves to the cluster.
const UNSET: i32 = -1;
const DELETION_PATIENCE: Duration = Duration::from_secs(5);

pub(in crate::kafka) async fn create_topics(
    caller: &mut Caller<'_>,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let mut topics = Vec::new();
    for asked in request.topics {
        let created = create(caller, &asked, request.validate_only).await;
        let code = code_of(&created);
        let message = message_of(&created);
        topics
            .push(created.unwrap_or_default().with_name(asked.name).with_error_code(code).with_error_message(message));
    }
    CreateTopicsResponse::default().with_topics(topics)
}

async fn create(
    caller: &mut Caller<'_>,
    asked: &CreatableTopic,
    is_dry_run: bool,
) -> Result<CreatableTopicResult, Refused> {
    let kafka = caller.kafka;
    let name: &str = &asked.name;
    caller.check_allowed(Role::Admin, name)?;
    check_name("topic", name).map_err(|error| Refused::new(ResponseError::InvalidTopicException, error.detail))?;
    kafka.control.catch_up().await?;
    let exists = || Refused::new(ResponseError::TopicAlreadyExists, format!("Topic '{name}' already exists."));
    if kafka.control.metadata().topic_named(name).is_some() {
        return Err(exists());
    }
    if !asked.assignments.is_empty() {
        return Err(no_assignments());
    }
    let partitions = check_partitions(if asked.num_partitions == UNSET { 1 } else { asked.num_partitions })?;
    let members = kafka.control.metadata().members().len();
    let replicas = check_replicas(asked.replication_factor.into(), members)?;

    let mut given = KafkaConfigs::new();
    for config in &asked.configs {
        configs::set(&mut given, &config.name, config.value.as_deref())?;
    }
    let configs = Configs { given, replicas: members.min(replicas.into()) };
    let settings = settings::interpret(&configs.given, configs.replicas)?;
    let settings = TopicSettings { partitions: Some(partitions), replicas: Some(replicas), ..settings };
    kafka.broker.topics.check(&settings)?;

    let describe = |Config { name, value, source }| {
        CreatableTopicConfigs::default().with_name(name).with_value(value).with_config_source(source)
    };
    let described = CreatableTopicResult::default()
        .with_num_partitions(partitions as i32)
        .with_replication_factor(configs.replicas as i16)
        .with_configs(Some(configs.all(kafka).into_iter().map(describe).collect()));
    if is_dry_run {
        return Ok(described);
    }
    if !kafka.broker.topics.create_with(name, settings, configs.given).await?.is_new {
        return Err(exists());
    }
    Ok(described.with_topic_id(kafka.uuid_of(caller.topic(Role::Admin, Named::Name(name)).await?)))
}

fn check_partitions(count: i32) -> Result<u32, Refused> {
    let count = u32::try_from(count).ok().filter(|count| (1..=MAX_PARTITIONS).contains(count));
    count.ok_or_else(|| {
        Refused::new(ResponseError::InvalidPartitions, format!("a topic has 1 to {MAX_PARTITIONS} partitions"))
    })
}

fn check_replicas(count: i32, members: usize) -> Result<u8, Refused> {
    let most = members.min(waxwing_raft::MAX_REPLICAS.into());
    match count {
        UNSET => Ok(Settings::default().replicas),
        1.. if count as usize <= most => Ok(count as u8),
        _ => {
            let message = format!("the replication factor is from 1 to {most}, in a cluster of {members}");
            Err(Refused::new(ResponseError::InvalidReplicationFactor, message))
        }
    }
}

fn no_assignments() -> Refused {
    let message = "Waxwing places each segment by itself; give a number of partitions and a replication factor";
    Refused::new(ResponseError::InvalidReplicaAssignment, message)
}

pub(in crate::kafka) async fn delete_topics(
    caller: &mut Caller<'_>,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    // Before version 6 a request has only names.
    let by_name = request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let mut responses = Vec::new();
    for asked in by_name.chain(request.topics) {
        let named = asked.name.as_ref().map_or(Named::Id(asked.topic_id), |name| Named::Name(name));
        let deleted = delete(caller, named).await;
        let code = code_of(&deleted);
        let message = message_of(&deleted);
        let as_asked = DeletableTopicResult::default().with_name(asked.name).with_topic_id(asked.topic_id);
        responses.push(deleted.unwrap_or(as_asked).with_error_code(code).with_error_message(message));
    }
    DeleteTopicsResponse::default().with_responses(responses)
}

async fn delete(caller: &mut Caller<'_>, named: Named<'_>) -> Result<DeletableTopicResult, Refused> {
    let kafka = caller.kafka;
    kafka.control.catch_up().await?;
    let (id, name) = {
        let metadata = kafka.control.metadata();
        let topic = caller.topic_in(&metadata, Role::Admin, named)?;
        (topic.id, text(&topic.name))
    };
    kafka.broker.topics.delete_by_id(id).await?;
    // A client may make the topic again as soon as it has its answer. If this takes long, the deletion goes on.
    let is_gone = || kafka.control.metadata().topic(id).is_none();
    _ = timeout(DELETION_PATIENCE, kafka.control.layout().wait_for(|_| is_gone())).await;
    Ok(DeletableTopicResult::default().with_name(Some(name.into())).with_topic_id(kafka.uuid_of(id)))
}

pub(in crate::kafka) async fn create_partitions(
    caller: &mut Caller<'_>,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let mut results = Vec::new();
    for asked in request.topics {
        let grown = grow(caller, &asked, request.validate_only).await;
        let result = CreatePartitionsTopicResult::default().with_name(asked.name);
        results.push(result.with_error_code(code_of(&grown)).with_error_message(message_of(&grown)));
    }
    CreatePartitionsResponse::default().with_results(results)
}

async fn grow(caller: &mut Caller<'_>, asked: &CreatePartitionsTopic, is_dry_run: bool) -> Result<(), Refused> {
    let kafka = caller.kafka;
    kafka.control.catch_up().await?;
    let (id, present) = {
        let metadata = kafka.control.metadata();
        let topic = caller.topic_in(&metadata, Role::Admin, Named::Name(&asked.name))?;
        (topic.id, topic.settings.ranges)
    };
    if asked.assignments.as_ref().is_some_and(|assignments| !assignments.is_empty()) {
        return Err(no_assignments());
    }
    let count = check_partitions(asked.count)?;
    if count <= present {
        let message = format!("the topic has {present} partitions, and their number can only be raised");
        return Err(Refused::new(ResponseError::InvalidPartitions, message));
    }
    if !is_dry_run {
        kafka.broker.topics.partition(id, count).await?;
    }
    Ok(())
}
