//! Retrying producers and a group of readers, while nodes are killed and ranges split and merge.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;
use waxwing::{Client, Code, Poll, RangeState};

use crate::fixture::{Cluster, Writers, eventually, text, until};

/// For each key, its values in the order that the group first saw them.
type Seen = Arc<Mutex<BTreeMap<String, Vec<String>>>>;

async fn work_as_member(client: Client, name: String, seen: Seen) {
    let mut poll = Poll::new(name);
    (poll.wait, poll.lease, poll.limit) = (Duration::from_millis(200), Duration::from_secs(3), 200);
    loop {
        let page = client.poll("t", "g", &poll).await.expect("a poll failed");
        let mut seen = seen.lock();
        for record in &page.records {
            let values = seen.entry(text(&record.key).into()).or_default();
            let value = text(&record.value).to_owned();
            // At least once allows a record again, but never for the first time after a later one.
            if let Err(place) = values.binary_search(&value) {
                assert_eq!(place, values.len(), "{value} came after {:?}", values.last());
                values.push(value);
            }
        }
        (poll.cursor, poll.commit) = (Some(page.cursor), true);
    }
}

/// If the client had to send the request again, its first attempt may have done the work.
async fn reshape(client: &Client, split: bool) {
    let ranges = client.topic("t").await.unwrap().ranges;
    let newest = ranges.iter().rfind(|range| range.state == RangeState::Open).unwrap().id;
    let done = if split { client.split("t", newest).await } else { client.merge("t", newest).await };
    assert!(done.as_ref().map_or_else(|error| error.code == Code::RangeClosed, |_| true), "{done:?}");
}

#[tokio::test]
async fn every_record_is_stored_once_and_in_order_and_the_group_misses_none() {
    let mut cluster = Cluster::start(3).await;
    cluster.create("t", json!({"ranges": 2, "segment_bytes": "64KiB"})).await;
    let client = cluster.client();
    let seen = Seen::default();
    let mut members = JoinSet::new();
    for member in 0..3 {
        members.spawn(work_as_member(cluster.client(), format!("m{member}"), seen.clone()));
    }
    let mut writers = Writers::start(&client, "t");

    for (victim, split) in [(0, true), (1, true), (2, false), (0, false)] {
        writers.advance().await;
        tokio::join!(reshape(&client, split), async {
            writers.advance().await;
            cluster.kill(victim);
        });
        writers.advance().await;
        reshape(&client, true).await;
        writers.advance().await;
        reshape(&client, false).await;
        cluster.boot(victim);
        // Under load something is always settling, so this waits only for the node.
        let revived = cluster.client_of(victim);
        eventually("the node is back", async || revived.topic("t").await).await;
    }
    let acknowledged = writers.finish().await;
    cluster.healthy().await;
    acknowledged.check(&cluster.read_all(0, "t").await);

    let lag = async || {
        assert!(members.try_join_next().transpose().unwrap().is_none());
        client.group("t", "g").await.unwrap().lag
    };
    until("the group has caught up", lag, |&lag| lag == 0).await;
    assert!(seen.lock().values().flatten().cloned().collect::<BTreeSet<_>>() == acknowledged.values());
}
