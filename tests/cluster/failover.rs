//! Nodes die under load, and nothing that was acknowledged is lost.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::fixture::{Cluster, Writers, name, number, text, until};

/// A new topic whose primary is, or is not, the Raft leader.
async fn topic_with_primary(cluster: &mut Cluster, leading: bool) -> (String, usize) {
    for attempt in 0..12 {
        let topic = format!("t{attempt}");
        cluster.create(&topic, json!({})).await;
        let primary = cluster.primary(&topic).await;
        if (primary == number(&cluster.healthy().await.leader.unwrap())) == leading {
            return (topic, primary);
        }
    }
    panic!("new topics are not spread over the nodes");
}

async fn kill_the_primary_under_load(leading: bool) {
    let mut cluster = Cluster::start(3).await;
    let (topic, primary) = topic_with_primary(&mut cluster, leading).await;
    let mut writers = Writers::start(&cluster.client(), &topic);
    writers.advance().await;
    cluster.kill(primary);
    writers.advance().await;
    let acknowledged = writers.finish().await;
    acknowledged.check(&cluster.read_all((primary + 1) % 3, &topic).await);

    cluster.boot(primary);
    cluster.healthy().await;
    acknowledged.check(&cluster.read_all(primary, &topic).await);
}

#[tokio::test]
async fn killing_the_primary_loses_nothing_and_writes_resume() {
    kill_the_primary_under_load(false).await;
}

#[tokio::test]
async fn killing_a_primary_that_is_the_raft_leader_loses_nothing_and_writes_resume() {
    kill_the_primary_under_load(true).await;
}

#[tokio::test]
async fn a_frozen_primary_is_left_behind_and_changes_nothing_when_it_thaws() {
    let mut cluster = Cluster::start(3).await;
    let (topic, primary) = topic_with_primary(&mut cluster, false).await;
    let mut writers = Writers::start(&cluster.client(), &topic);
    writers.advance().await;
    cluster.signal(primary, Signal::STOP);
    writers.advance().await;
    cluster.signal(primary, Signal::CONT);
    writers.advance().await;
    let acknowledged = writers.finish().await;
    cluster.healthy().await;
    acknowledged.check(&cluster.read_all(primary, &topic).await);
}

#[tokio::test]
async fn killing_every_node_and_restarting_loses_nothing() {
    let mut cluster = Cluster::start(3).await;
    cluster.create("t", json!({"ranges": 2})).await;
    let mut writers = Writers::start(&cluster.client(), "t");
    writers.advance().await;
    (0..3).for_each(|node| cluster.kill(node));
    (0..3).for_each(|node| cluster.boot(node));
    writers.advance().await;
    let acknowledged = writers.finish().await;
    cluster.healthy().await;
    for node in 0..3 {
        acknowledged.check(&cluster.read_all(node, "t").await);
    }
}

#[tokio::test]
async fn with_two_nodes_down_nothing_is_acknowledged_and_the_error_says_why() {
    let mut cluster = Cluster::start(3).await;
    cluster.create("t", json!({})).await;
    let primary = cluster.primary("t").await;
    let http = cluster.http(primary);
    let followers = [1, 2].map(|step| (primary + step) % 3);
    http.post("/v1/topics/t/records?format=raw", "before").await.ok();
    followers.into_iter().for_each(|node| cluster.kill(node));

    let retried = "/v1/topics/t/records?format=raw&producer=p&seq=1";
    let refused = http.post(&format!("{retried}&timeout=1s"), "during").await;
    for down in followers {
        assert!(refused.problem(503, "no_quorum", &name(down))["outcome"].is_string());
    }
    // It cannot know that the others have not gone on without it, so it must not say that there is no more.
    assert_eq!(http.get("/v1/topics/t/records?range=0&offset=1").await.status, 503);
    assert!(http.get("/v1/cluster").await.ok()["blocked"][0]["reason"].as_str().unwrap().contains("no leader"));

    followers.into_iter().for_each(|node| cluster.boot(node));
    cluster.healthy().await;
    http.post(retried, "during").await.ok();
    let stored = cluster.read_all(followers[0], "t").await;
    assert_eq!(stored.iter().map(|record| text(&record.value)).collect::<Vec<_>>(), ["before", "during"]);
}

#[tokio::test]
async fn rolls_by_size_age_and_request_give_producers_no_error() {
    let mut cluster = Cluster::start(3).await;
    cluster.create("t", json!({"segment_bytes": "8KiB", "segment_age": "1s"})).await;
    // With no patience, the first error of any kind fails the test.
    let impatient = cluster.client().with_patience(Duration::ZERO);
    let mut writers = Writers::start(&impatient, "t");
    for _ in 0..10 {
        writers.advance().await;
        cluster.client().seal("t", 0).await.unwrap();
    }
    writers.advance().await;
    let acknowledged = writers.finish().await;

    let rolled =
        |segments: &Vec<waxwing::Segment>| segments.last().is_some_and(|last| last.base_offset == last.end_offset);
    let segments = until("the last segment ages", async || cluster.segments("t").await, rolled).await;
    assert!(segments.len() > 12, "none rolled for its size");
    assert!(segments.is_sorted_by(|earlier, later| earlier.end_offset == later.base_offset), "{segments:?}");
    cluster.healthy().await;
    acknowledged.check(&cluster.read_all(0, "t").await);
}
