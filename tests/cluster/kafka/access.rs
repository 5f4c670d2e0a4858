//! Tokens, and the bounds on connections.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use serde_json::json;
use tempfile::NamedTempFile;
use waxwing::Role;

use super::T0;
use crate::fixture::{Cluster, eventually};
use crate::kafka_client::requests::{self, Member, Partition, Producer, batch, check};
use crate::kafka_client::{Connection, text};

const ADMIN: &str = "the-admin-token-0123456789";

async fn sign_in(cluster: &Cluster, token: &str) -> Result<Connection, ResponseError> {
    let mut connection = cluster.kafka(0).await;
    check(connection.ask(&SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))).await.unwrap().error_code)?;
    let password = SaslAuthenticateRequest::default().with_auth_bytes(format!("\0anyone\0{token}").into());
    check(connection.ask(&password).await.unwrap().error_code)?;
    Ok(connection)
}

#[tokio::test]
async fn a_client_needs_a_token_and_gets_only_what_its_role_and_prefix_allow_until_that_is_revoked() {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, ADMIN).unwrap();
    let mut cluster = Cluster::unstarted(1, &["--admin-token-file", file.path().to_str().unwrap()]);
    cluster.token = Some(ADMIN.into());
    let cluster = cluster.found_with_kafka(json!({"partitions": 1})).await;
    cluster.create("other", json!({})).await;
    let admin = cluster.client();
    let issue =
        async |name, role| sign_in(&cluster, &admin.create_token(name, role, "t").await.unwrap()).await.unwrap();
    let mut reader = issue("reader", Role::Read).await;
    let mut writer = issue("writer", Role::Write).await;

    cluster.kafka(0).await.ask(&requests::metadata("t")).await.unwrap_err();
    assert_eq!(sign_in(&cluster, "a guess").await.err(), Some(ResponseError::SaslAuthenticationFailed));

    let denied = ResponseError::TopicAuthorizationFailed;
    let other = Partition { topic: "other", index: 0 };
    let record = batch(Producer::NONE, &["a"]);
    assert_eq!(reader.produce(T0, record.clone()).await, Err(denied));
    assert_eq!(writer.produce(other, record.clone()).await, Err(denied));
    assert_eq!(writer.produce(T0, record.clone()).await, Ok(0));
    assert_eq!(reader.values(T0).await, ["a"]);
    assert_eq!(reader.fetch(other, 0).await.error_code, denied.code());
    assert_eq!(reader.ask(&requests::metadata("").with_topics(None)).await.unwrap().topics.len(), 1);

    let on_first_use = requests::metadata("tea").with_allow_auto_topic_creation(true);
    let mut root = sign_in(&cluster, ADMIN).await.unwrap();
    assert_eq!(
        writer.ask(&on_first_use).await.unwrap().topics[0].error_code,
        ResponseError::UnknownTopicOrPartition.code()
    );
    assert_eq!(root.ask(&on_first_use).await.unwrap().topics[0].error_code, 0);

    root.ask(&other.commit(&Member::outside("theirs"), 0)).await.unwrap();
    let intruded = reader.ask(&T0.commit(&Member::outside("theirs"), 0)).await.unwrap();
    assert_eq!(intruded.topics[0].partitions[0].error_code, ResponseError::GroupAuthorizationFailed.code());

    admin.revoke_token("writer").await.unwrap();
    writer.ask(&T0.produce(record)).await.unwrap_err();
    assert_eq!(reader.values(T0).await, ["a"]);
}

#[tokio::test]
async fn connections_past_the_limit_are_closed_and_those_within_it_are_served() {
    let cluster = Cluster::unstarted(1, &["--max-connections", "20"]).found_with_kafka(json!({"partitions": 1})).await;
    let mut held = Vec::new();
    loop {
        let mut connection = cluster.kafka(0).await;
        if connection.ask_in(0, &ApiVersionsRequest::default()).await.is_err() {
            break;
        }
        held.push(connection);
        assert!(held.len() <= 20);
    }
    assert_eq!(held[0].produce(T0, batch(Producer::NONE, &["a"])).await, Ok(0));
    held.clear();
    eventually("there is room again", async || cluster.kafka(0).await.ask(&requests::metadata("t")).await).await;
}
