//! The differential test: one conversation, of good and bad requests, whose answers must be those of real Kafka.
//!
//! `kafka-4.4.txt` has Kafka's answers. With `WAXWING_REAL_KAFKA=host:port`, the conversation is held with that broker
//! and not with Waxwing, which checks the file. The broker must be new, and alone in its cluster.

mod admin;
mod groups;
mod records;

use std::fmt::{Debug, Write};
use std::{env, fs};

use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::protocol::Request;

use super::{dial, leader_through};
use crate::fixture::Cluster;
use crate::kafka_client::requests::{Partition, check};
use crate::kafka_client::{Connection, text};

const ANSWERS_OF_KAFKA: &str = include_str!("kafka-4.4.txt");

struct Conversation {
    address: String,
    broker: Connection,
    transcript: String,
}

impl Conversation {
    async fn with(address: String) -> Self {
        let broker = dial(address.clone()).await.unwrap();
        Self { address, broker, transcript: String::new() }
    }

    async fn ask<R: Request>(&mut self, request: &R) -> R::Response {
        self.broker.ask(request).await.unwrap()
    }

    fn note(&mut self, case: &str, answer: impl Debug) {
        writeln!(self.transcript, "{case}: {answer:?}").unwrap();
    }

    /// Returns the new topic's only partition, once that is served.
    async fn create<'a>(&mut self, topic: &'a str, configs: &[(&str, &str)]) -> Partition<'a> {
        check(self.ask(&creation(topic, 1, configs)).await.topics[0].error_code).unwrap();
        let partition = Partition { topic, index: 0 };
        leader_through(&self.address, partition).await;
        partition
    }
}

fn creation(topic: &str, partitions: i32, configs: &[(&str, &str)]) -> CreateTopicsRequest {
    let config = |(name, value): &(&str, &str)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    };
    let topic = CreatableTopic::default()
        .with_name(text(topic).into())
        .with_num_partitions(partitions)
        .with_replication_factor(1);
    CreateTopicsRequest::default().with_topics(vec![topic.with_configs(configs.iter().map(config).collect())])
}

async fn converse(address: String) -> String {
    let mut conversation = Conversation::with(address).await;
    records::converse(&mut conversation).await;
    groups::converse(&mut conversation).await;
    admin::converse(&mut conversation).await;
    conversation.transcript
}

#[tokio::test]
async fn good_and_bad_requests_get_the_answers_that_kafka_gives() {
    let transcript = match env::var("WAXWING_REAL_KAFKA") {
        Ok(address) => converse(address).await,
        Err(_) => converse(Cluster::with_kafka(1).await.kafka_address(0)).await,
    };
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/kafka-answers.txt");
    fs::write(path, &transcript).unwrap();
    let pairs = ANSWERS_OF_KAFKA.lines().zip(transcript.lines());
    let differences: String =
        pairs.filter(|(kept, got)| kept != got).map(|(kept, got)| format!("- {kept}\n+ {got}\n")).collect();
    assert!(transcript == ANSWERS_OF_KAFKA, "the answers in {path} differ:\n{differences}");
}
