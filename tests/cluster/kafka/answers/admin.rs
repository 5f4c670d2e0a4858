//! The part of the conversation about versions, topics and configs.

use bytes::Buf;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    ApiVersionsRequest, CreatePartitionsRequest, DeleteTopicsRequest, DescribeAclsRequest, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest,
};

use super::{Conversation, creation};
use crate::fixture::{Cluster, until};
use crate::kafka::dial;
use crate::kafka_client::requests::{self, check};
use crate::kafka_client::text;

const TOPIC_RESOURCE: i8 = 2;
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;

pub(super) async fn converse(talk: &mut Conversation) {
    versions(talk).await;
    creating(talk).await;
    configuring(talk).await;
    growing_and_deleting(talk).await;
}

async fn versions(talk: &mut Conversation) {
    let mut connection = dial(talk.address.clone()).await.unwrap();
    connection.send_bytes(&[0, 18, 0, 99, 0, 0, 0, 0, 0xff, 0xff, 0]).await.unwrap();
    let mut answer = connection.receive_bytes().await.unwrap();
    connection.skip_answer();
    answer.advance(size_of::<i32>());
    talk.note("version 99 of ApiVersions", check(answer.get_i16()));
    let mut again = dial(talk.address.clone()).await.unwrap();
    talk.note("version 0 of it", check(again.ask_in(0, &ApiVersionsRequest::default()).await.unwrap().error_code));
    again.send_bytes(&[0x7f, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff]).await.unwrap();
    talk.note("an unknown API is answered", again.receive_bytes().await.is_ok());

    let any_acl = DescribeAclsRequest::default().with_resource_type_filter(1).with_pattern_type_filter(1);
    let answer = talk.broker.ask_in(3, &any_acl.with_operation(1).with_permission_type(1)).await.unwrap();
    talk.note("ACLs", check(answer.error_code));
}

async fn creating(talk: &mut Conversation) {
    let mut too_many_replicas = creation("new", 1, &[]);
    too_many_replicas.topics[0].replication_factor = 5;
    for (case, request) in [
        ("creating a topic that exists", creation("consumed", 1, &[])),
        ("creating a bad name", creation("a b", 1, &[])),
        ("creating no partitions", creation("new", 0, &[])),
        ("creating too many replicas", too_many_replicas),
        ("creating with an unknown config", creation("new", 1, &[("colour", "red")])),
        ("creating with a bad number", creation("new", 1, &[("retention.ms", "soon")])),
        ("creating with a bad policy", creation("new", 1, &[("cleanup.policy", "shred")])),
        ("creating with a bad codec", creation("new", 1, &[("compression.type", "bogus")])),
        ("creating as a trial", creation("new", 2, &[]).with_validate_only(true)),
        ("creating with the default count", creation("_new.Topic-1", -1, &[])),
    ] {
        let answer = talk.ask(&request).await;
        talk.note(case, check(answer.topics[0].error_code).map(|()| answer.topics[0].num_partitions));
    }
    for topic in ["new", "a b"] {
        let answer = talk.ask(&requests::metadata(topic)).await;
        talk.note(&format!("metadata of {topic}"), check(answer.topics[0].error_code));
    }
}

async fn configuring(talk: &mut Conversation) {
    talk.create("configured", &[("retention.ms", "5000"), ("flush.ms", "7")]).await;
    let mut last = given_configs(talk).await;
    talk.note("the configs given", &last);
    for (name, operation, value) in [
        ("retention.bytes", SET, "1000000"),
        ("cleanup.policy", APPEND, "compact"),
        ("flush.ms", DELETE, ""),
        ("segment.ms", SET, "never"),
        ("colour", SET, "red"),
    ] {
        let config = AlterableConfig::default()
            .with_name(text(name))
            .with_config_operation(operation)
            .with_value(Some(text(value)));
        let resource =
            AlterConfigsResource::default().with_resource_type(TOPIC_RESOURCE).with_resource_name(text("configured"));
        let request =
            IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])]);
        let altered = check(talk.ask(&request).await.responses[0].error_code);
        if altered.is_ok() {
            // Kafka's broker learns of a change a moment after it has answered.
            last = until("the change shows", async || given_configs(talk).await, |configs| *configs != last).await;
        }
        talk.note(&format!("operation {operation} on {name}"), altered.map(|()| &last));
    }
}

async fn given_configs(talk: &mut Conversation) -> Vec<String> {
    const SET_ON_TOPIC: i8 = 1;
    let resource =
        DescribeConfigsResource::default().with_resource_type(TOPIC_RESOURCE).with_resource_name(text("configured"));
    let answer =
        talk.ask(&DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)])).await;
    let given = answer.results[0].configs.iter().filter(|config| config.config_source == SET_ON_TOPIC);
    let mut given: Vec<_> =
        given.map(|config| format!("{}={}", &*config.name, config.value.as_deref().unwrap())).collect();
    given.sort();
    given
}

async fn growing_and_deleting(talk: &mut Conversation) {
    for (topic, count) in [("consumed", 3), ("consumed", 3), ("consumed", 2), ("none", 2)] {
        let asked =
            CreatePartitionsTopic::default().with_name(text(topic).into()).with_count(count).with_assignments(None);
        let answer =
            talk.ask(&CreatePartitionsRequest::default().with_timeout_ms(30_000).with_topics(vec![asked])).await;
        talk.note(&format!("growing {topic} to {count}"), check(answer.results[0].error_code));
    }
    let old_id = talk.ask(&requests::metadata("fetches")).await.topics[0].topic_id;
    for case in ["deleting a topic", "deleting it again"] {
        let asked = DeleteTopicState::default().with_name(Some(text("fetches").into()));
        let answer = talk.ask(&DeleteTopicsRequest::default().with_timeout_ms(30_000).with_topics(vec![asked])).await;
        talk.note(case, check(answer.responses[0].error_code));
    }
    let created = talk.ask(&creation("fetches", 1, &[])).await;
    let created = &created.topics[0];
    talk.note(
        "creating it again at once gives a new id",
        check(created.error_code).map(|()| created.topic_id != old_id),
    );
}

#[tokio::test]
async fn the_configs_that_are_reported_follow_a_change_of_settings_over_http() {
    let cluster = Cluster::with_kafka(1).await;
    let mut talk = Conversation::with(cluster.kafka_address(0)).await;
    talk.create("configured", &[("cleanup.policy", "compact"), ("retention.ms", "2000")]).await;
    assert_eq!(given_configs(&mut talk).await, ["cleanup.policy=compact", "retention.ms=2000"]);
    cluster.command("topic set configured --compact=false").run().await.ok();
    assert_eq!(given_configs(&mut talk).await, ["cleanup.policy=delete", "retention.ms=-1"]);
}
