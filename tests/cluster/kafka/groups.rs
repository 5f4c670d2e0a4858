//! Consumer groups on real nodes. The protocol's own rules are tested beside its code.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::JoinGroupRequest;

use super::{T0, coordinator_through};
use crate::fixture::{Cluster, eventually, until};
use crate::kafka_client::requests::{Member, Producer, batch, check};
use crate::kafka_client::{Connection, text};

impl Connection {
    /// Joins and syncs until the member has an assignment, and returns that.
    async fn settle(&mut self, member: &mut Member, instance: Option<&str>) -> String {
        eventually("the member is assigned", async || {
            let joined = self.ask(&member.join().with_group_instance_id(instance.map(text))).await.unwrap();
            member.note(&joined)?;
            let synced = self.ask(&member.sync(&joined)).await.unwrap();
            check(synced.error_code).map(|()| String::from_utf8(synced.assignment.into()).unwrap())
        })
        .await
    }

    async fn heartbeat(&mut self, member: &Member) -> Result<(), ResponseError> {
        check(self.ask(&member.heartbeat()).await.unwrap().error_code)
    }
}

#[tokio::test]
async fn a_group_settles_after_its_leader_dies_between_join_and_sync_and_a_static_member_restarts_in_its_place() {
    let cluster = Cluster::with_kafka(1).await;
    let mut doomed = coordinator_through(&cluster.kafka_address(0), "g").await;
    let mut leader = Member::outside("g");
    let first_id = doomed.settle(&mut leader, None).await;
    assert_eq!(first_id, leader.id);

    let mut connection = cluster.kafka(0).await;
    let mut member = Member::outside("g");
    let die_after_joining = async move {
        let rebalancing = Err(ResponseError::RebalanceInProgress);
        _ = until("a rebalance begins", async || doomed.heartbeat(&leader).await, |heard| *heard == rebalancing).await;
        let joined = doomed.ask::<JoinGroupRequest>(&leader.join()).await.unwrap();
        assert_eq!(joined.members.len(), 2);
    };
    let (assignment, ()) = tokio::join!(connection.settle(&mut member, Some("static")), die_after_joining);
    assert_eq!(assignment, member.id);

    let mut restarted = Member::outside("g");
    assert_eq!(connection.settle(&mut restarted, Some("static")).await, assignment);
    assert_eq!(restarted.generation, member.generation);
    let former_self = member.heartbeat().with_group_instance_id(Some(text("static")));
    assert_eq!(check(connection.ask(&former_self).await.unwrap().error_code), Err(ResponseError::FencedInstanceId));
}

#[tokio::test]
async fn a_commit_and_its_generation_outlive_the_coordinator_and_show_with_their_lag() {
    let mut cluster = Cluster::with_kafka(3).await;
    cluster.kafka_leader(0).await.produce(T0, batch(Producer::NONE, &["a", "b", "c"])).await.unwrap();
    let mut coordinator = coordinator_through(&cluster.kafka_address(0), "g").await;
    let mut member = Member::outside("g");
    coordinator.settle(&mut member, None).await;
    let mut commit = T0.commit(&member, 1);
    commit.topics[0].partitions[0].committed_leader_epoch = 5;
    commit.topics[0].partitions[0].committed_metadata = Some(text("a note"));
    assert_eq!(coordinator.ask(&commit).await.unwrap().topics[0].partitions[0].error_code, 0);

    let dead = cluster.leader().await;
    cluster.kill(dead);
    let mut coordinator = coordinator_through(&cluster.kafka_address((dead + 1) % 3), "g").await;
    assert_eq!(coordinator.heartbeat(&member).await, Ok(()));
    let fetched = coordinator.ask(&T0.fetch_offset("g")).await.unwrap();
    let committed = &fetched.groups[0].topics[0].partitions[0];
    assert_eq!([committed.committed_offset, committed.committed_leader_epoch.into()], [1, 5]);
    assert_eq!(committed.metadata.as_deref(), Some("a note"));

    cluster.boot(dead);
    let leader = cluster.leader().await;
    let group = cluster.command("group show t g --json").run().await.json();
    assert_eq!([&group["kafka"], &group["lag"]], [&true.into(), &serde_json::json!(2)]);
    assert!(cluster.command("group list t").run().await.ok().contains("kafka:g"));
    cluster.command("group reset t g --to earliest").run().await.fails("name it as kafka:g");
    cluster.command("group delete t g").run().await.fails("a group of Kafka's clients");
    assert_eq!(cluster.command("group show t kafka:g --json").run().await.json(), group);
    let metrics = String::from_utf8(cluster.http(leader).get("/metrics").await.body.to_vec()).unwrap();
    assert!(metrics.lines().any(|line| line.contains("group_lag") && line.contains("kafka:g") && line.ends_with(" 2")));
}

#[tokio::test]
async fn a_group_is_reset_and_deleted_over_http_only_while_it_has_no_members() {
    let cluster = Cluster::with_kafka(1).await;
    cluster.kafka_leader(0).await.produce(T0, batch(Producer::NONE, &["a", "b", "c"])).await.unwrap();
    let mut coordinator = coordinator_through(&cluster.kafka_address(0), "g").await;
    for group in ["idle/1", "g"] {
        coordinator.ask(&T0.commit(&Member::outside(group), 2)).await.unwrap();
    }
    coordinator.settle(&mut Member::outside("g"), None).await;
    let run = async |words| cluster.command(words).run().await;
    run("group reset t kafka:g --to earliest").await.fails("has members");
    run("group delete t kafka:g").await.fails("has members");
    run("group reset t kafka:none --to earliest").await.fails("has offsets in t");

    assert_eq!(run("group reset t kafka:idle/1 --to latest --dry-run --json").await.json()["lag"], 0);
    assert_eq!(run("group reset t kafka:idle/1 --to earliest --json").await.json()["lag"], 3);
    let fetched = coordinator.ask(&T0.fetch_offset("idle/1")).await.unwrap();
    assert_eq!(fetched.groups[0].topics[0].partitions[0].committed_offset, 0);
    assert_eq!(run("group list --json").await.json()["groups"][0]["name"], "idle/1");
    run("group delete t kafka:idle/1").await.ok();
    assert_eq!(run("group list --json").await.json()["total"], 1);
}

#[tokio::test]
async fn a_small_request_gets_no_huge_answer_and_stores_no_huge_name() {
    let cluster = Cluster::with_kafka(1).await;
    let mut coordinator = coordinator_through(&cluster.kafka_address(0), "g").await;
    let outsider = Member::outside("g");
    let mut fetch = T0.fetch_offset("g");
    fetch.groups[0].topics.as_mut().unwrap()[0].partition_indexes = vec![0; 100];
    fetch.groups = vec![fetch.groups[0].clone(); 100];
    let answer = coordinator.ask(&fetch).await.unwrap();
    assert_eq!([answer.groups.len(), answer.groups[0].topics[0].partitions.len()], [1, 1]);

    let long_name = outsider.join().with_protocol_type(text(&"x".repeat(256)));
    let many_protocols = outsider.join().with_protocols(vec![outsider.join().protocols.remove(0); 33]);
    for join in [long_name, many_protocols] {
        assert_eq!(check(coordinator.ask(&join).await.unwrap().error_code), Err(ResponseError::InvalidRequest));
    }
}

#[tokio::test]
async fn commits_that_are_too_large_to_share_a_raft_entry_each_get_their_own() {
    let cluster = Cluster::with_kafka(1).await;
    let address = cluster.kafka_address(0);
    let commit = async |group: usize| {
        let mut commit = T0.commit(&Member::outside(&group.to_string()), 0);
        let partition = commit.topics[0].partitions.remove(0).with_committed_metadata(Some(text(&"x".repeat(4096))));
        commit.topics[0].partitions = vec![partition; 900];
        let answer = coordinator_through(&address, "g").await.ask(&commit).await.unwrap();
        check(answer.topics[0].partitions[0].error_code)
    };
    assert_eq!(futures_util::future::join_all((0..8).map(commit)).await, [Ok(()); 8]);
}
