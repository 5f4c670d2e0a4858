//! Describing and changing configs. Only a topic's can be changed, since a node takes its settings at its start.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
    incremental_alter_configs_request, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;
use waxwing_raft::{KafkaConfigs, Role, Settings, TopicId};

use super::settings::{self, invalid, items};
use crate::kafka::lookup::{Caller, Named};
use crate::kafka::refused::{Refused, code_of, message_of};
use crate::kafka::{Kafka, distinct, groups, text};

/// The kinds of resource.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
/// Where a config's value comes from.
const SET_ON_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;
/// What an incremental change does.
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;
/// A topic's configs are kept in every node's memory.
const MAX_VALUE_BYTES: usize = 256;

pub(super) struct Config {
    pub name: StrBytes,
    pub value: Option<StrBytes>,
    pub source: i8,
}

/// A topic's configs as they stand.
pub(super) struct Configs {
    pub given: KafkaConfigs,
    pub replicas: usize,
}

impl Configs {
    fn of(kafka: &Kafka, topic: TopicId) -> Result<Self, Refused> {
        let metadata = kafka.control.metadata();
        let topic = metadata.topic(topic).ok_or(ResponseError::UnknownTopicOrPartition)?;
        Ok(Self { given: settings::given_to(&metadata, topic), replicas: metadata.wanted(&topic.settings) })
    }

    fn defaults(&self, kafka: &Kafka) -> KafkaConfigs {
        settings::defaults(self.replicas, largest_batch(kafka))
    }

    /// Those that have been given, and the defaults of the rest.
    pub fn all(&self, kafka: &Kafka) -> Vec<Config> {
        let describe = |(name, default): (String, String)| match self.given.get(&name) {
            Some(value) => Config { name: text(name), value: Some(text(value)), source: SET_ON_TOPIC },
            None => Config { name: text(name), value: Some(text(default)), source: DEFAULT },
        };
        self.defaults(kafka).into_iter().map(describe).collect()
    }
}

/// What the node takes however few records a batch has.
fn largest_batch(kafka: &Kafka) -> u64 {
    let config = &kafka.control.config;
    config.max_request_bytes.min(config.max_record_bytes)
}

pub(super) fn set(configs: &mut KafkaConfigs, name: &str, value: Option<&str>) -> Result<(), Refused> {
    let value = value.ok_or_else(|| invalid(format!("{name} has no value")))?.trim();
    if value.len() > MAX_VALUE_BYTES {
        return Err(invalid(format!("the value of {name} is longer than {MAX_VALUE_BYTES} bytes")));
    }
    configs.insert(name.to_owned(), value.to_owned());
    Ok(())
}

pub(in crate::kafka) async fn describe_configs(
    caller: &mut Caller<'_>,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    caller.refresh().await;
    let mut results = Vec::new();
    for resource in distinct(request.resources, |resource| (resource.resource_type, resource.resource_name.clone())) {
        let found = find_configs(caller, &resource).await;
        let result =
            DescribeConfigsResult::default().with_error_code(code_of(&found)).with_error_message(message_of(&found));
        let keys = resource.configuration_keys.unwrap_or_default();
        let describe = |Config { name, value, source }| {
            let itself =
                DescribeConfigsSynonym::default().with_name(name.clone()).with_value(value.clone()).with_source(source);
            DescribeConfigsResourceResult::default()
                .with_name(name)
                .with_value(value)
                .with_config_source(source)
                .with_read_only(resource.resource_type != TOPIC)
                .with_documentation(None)
                .with_synonyms(if request.include_synonyms { vec![itself] } else { Vec::new() })
        };
        let wanted = found.into_iter().flatten().filter(|config| keys.is_empty() || keys.contains(&config.name));
        let result = result.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name);
        results.push(result.with_configs(wanted.map(describe).collect()));
    }
    DescribeConfigsResponse::default().with_results(results)
}

async fn find_configs(caller: &mut Caller<'_>, resource: &DescribeConfigsResource) -> Result<Vec<Config>, Refused> {
    match resource.resource_type {
        TOPIC => {
            let topic = caller.topic(Role::Read, Named::Name(&resource.resource_name)).await?;
            Ok(Configs::of(caller.kafka, topic)?.all(caller.kafka))
        }
        // With no name, it asks for what has been set for all brokers while they ran.
        BROKER if resource.resource_name.is_empty() => Ok(Vec::new()),
        BROKER => Ok(broker_configs(caller.kafka)),
        _ => Err(Refused::new(ResponseError::InvalidRequest, "only topics and brokers have configs")),
    }
}

/// The few that tools and frameworks ask for.
fn broker_configs(kafka: &Kafka) -> Vec<Config> {
    let replicas = kafka.control.metadata().wanted(&Settings::default());
    let configs = [
        ("auto.create.topics.enable", "true".to_owned()),
        ("default.replication.factor", replicas.to_string()),
        ("delete.topic.enable", "true".to_owned()),
        ("log.cleanup.policy", "delete".to_owned()),
        ("log.retention.ms", "-1".to_owned()),
        ("message.max.bytes", largest_batch(kafka).to_string()),
        ("min.insync.replicas", waxwing_raft::ack_quorum(replicas).to_string()),
        ("num.partitions", "1".to_owned()),
        ("offsets.retention.minutes", (groups::OFFSET_RETENTION.as_secs() / 60).to_string()),
    ];
    configs.map(|(name, value)| Config { name: text(name), value: Some(text(value)), source: DEFAULT }).into()
}

/// Each config that the request leaves out goes back to its default.
pub(in crate::kafka) async fn replace_configs(
    caller: &mut Caller<'_>,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let mut responses = Vec::new();
    for resource in request.resources {
        let replace = |configs: &mut KafkaConfigs, _: &KafkaConfigs| {
            configs.clear();
            resource.configs.iter().try_for_each(|given| set(configs, &given.name, given.value.as_deref()))
        };
        let changed =
            change(caller, resource.resource_type, &resource.resource_name, request.validate_only, replace).await;
        responses.push(
            alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_error_code(code_of(&changed))
                .with_error_message(message_of(&changed)),
        );
    }
    AlterConfigsResponse::default().with_responses(responses)
}

pub(in crate::kafka) async fn alter_configs(
    caller: &mut Caller<'_>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let mut responses = Vec::new();
    for resource in request.resources {
        let alter_all = |configs: &mut KafkaConfigs, defaults: &KafkaConfigs| {
            resource.configs.iter().try_for_each(|given| alter(configs, defaults, given))
        };
        let changed =
            change(caller, resource.resource_type, &resource.resource_name, request.validate_only, alter_all).await;
        responses.push(
            incremental_alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_error_code(code_of(&changed))
                .with_error_message(message_of(&changed)),
        );
    }
    IncrementalAlterConfigsResponse::default().with_responses(responses)
}

fn alter(
    configs: &mut KafkaConfigs,
    defaults: &KafkaConfigs,
    given: &incremental_alter_configs_request::AlterableConfig,
) -> Result<(), Refused> {
    let name: &str = &given.name;
    match given.config_operation {
        SET => set(configs, name, given.value.as_deref()),
        DELETE => {
            configs.remove(name);
            Ok(())
        }
        operation @ (APPEND | SUBTRACT) => {
            let named: Vec<_> = items(given.value.as_deref().unwrap_or_default()).collect();
            let present = configs.get(name).or(defaults.get(name)).map_or("", String::as_str);
            let mut list: Vec<_> = items(present).filter(|item| !named.contains(item)).collect();
            if operation == APPEND {
                list.extend(named);
            }
            let list = list.join(",");
            set(configs, name, Some(&list))
        }
        other => Err(Refused::new(ResponseError::InvalidRequest, format!("there is no operation {other}"))),
    }
}

/// `edit` is given the configs to change, and the defaults.
async fn change(
    caller: &mut Caller<'_>,
    resource_type: i8,
    name: &str,
    is_dry_run: bool,
    edit: impl Fn(&mut KafkaConfigs, &KafkaConfigs) -> Result<(), Refused>,
) -> Result<(), Refused> {
    if resource_type != TOPIC {
        let message = "only a topic's configs can be changed; a node takes its settings from `waxwing serve`";
        return Err(Refused::new(ResponseError::InvalidRequest, message));
    }
    let kafka = caller.kafka;
    let topic = caller.topic(Role::Admin, Named::Name(name)).await?;
    kafka.control.catch_up().await?;
    loop {
        let revision = kafka.control.metadata().topic(topic).map(|topic| topic.revision);
        let mut configs = Configs::of(kafka, topic)?;
        let defaults = configs.defaults(kafka);
        edit(&mut configs.given, &defaults)?;
        let settings = settings::interpret(&configs.given, configs.replicas)?;
        kafka.broker.topics.check(&settings)?;
        // If another change has come between, this one is made again on top of that.
        if is_dry_run || kafka.broker.topics.change_if(topic, revision, &settings, Some(&configs.given)).await? {
            return Ok(());
        }
    }
}
