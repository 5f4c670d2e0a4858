//! Nodes on hosts of their own, in three zones 2 ms apart. These need root; docs/testing.md says how to run them.

mod scale;
mod soak;

use std::sync::Arc;

use serde_json::json;
use tokio::time::timeout;

use crate::fixture::{Cluster, Network, PATIENCE, Traffic, ZONES, number, setting, until};
use crate::kafka::dial;
use crate::kafka_client;

/// A node's own defaults, in place of the fixture's short waits.
const USUAL_PACE: [&str; 6] = ["--heal-interval", "5s", "--scrub-interval", "15s", "--repair-grace", "30s"];

/// Nodes that have their hosts, and have yet to be started. `WAXWING_ZONES_BINARY` may name their program.
fn in_zones(nodes: usize) -> (Cluster, Network) {
    let mut cluster = Cluster::unstarted(nodes, &USUAL_PACE);
    if let Some(program) = setting("WAXWING_ZONES_BINARY") {
        cluster.program = program;
    }
    cluster.serves_kafka = true;
    let network = Network::around(&mut cluster, nodes);
    (cluster, network)
}

/// The founders are all in one zone, so the votes have to move.
async fn found_open(cluster: &mut Cluster, network: &Network) {
    cluster.add_flags(&["--insecure"]);
    cluster.found_by(3).await;
    let client = cluster.client();
    let votes_by_zone = async || {
        let mut votes = [0; ZONES];
        for voter in client.cluster().await.unwrap().nodes.iter().filter(|node| node.role != "learner") {
            votes[network.zone_of(number(&voter.name))] += 1;
        }
        votes.sort_unstable();
        votes
    };
    until("no zone has a majority of the votes", votes_by_zone, |votes| *votes == [1, 2, 2]).await;
}

async fn advance_kafka(load: &kafka_client::Load) {
    let before = load.acknowledged();
    until("Kafka's producers go on", async || load.acknowledged(), |now| *now >= before + 300).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn writes_go_on_and_nothing_is_lost_when_a_whole_zone_goes_dark() {
    const NODES: usize = 9;
    const PARTITIONS: u32 = 3;
    let (mut cluster, network) = in_zones(NODES);
    found_open(&mut cluster, &network).await;
    cluster.create("http", json!({"ranges": 9, "segment_bytes": "64KiB"})).await;
    cluster.create("kafka", json!({"partitions": PARTITIONS, "segment_bytes": "64KiB"})).await;

    let listeners = (0..NODES).map(|node| cluster.kafka_address(node)).collect();
    let kafka_load = Arc::new(kafka_client::Load::new(dial, listeners, "kafka", PARTITIONS, 1));
    let running = kafka_load.clone();
    let kafka_clients = tokio::spawn(async move { running.run().await });
    let mut traffic = Traffic::start(&cluster, "http").await;
    advance_kafka(&kafka_load).await;

    // The zone of the leader is the worst to lose. Its nodes never return.
    let doomed = network.zone_of(cluster.leader().await);
    let lost: Vec<_> = (0..NODES).filter(|node| network.zone_of(*node) == doomed).collect();
    lost.iter().for_each(|node| network.unplug(*node));
    lost.iter().for_each(|node| cluster.kill(*node));
    traffic.advance().await;
    advance_kafka(&kafka_load).await;

    kafka_load.end();
    timeout(PATIENCE, kafka_clients).await.expect("Kafka's clients are stuck").unwrap();
    traffic.finish_and_check(&mut cluster).await;
    cluster.assert_none_ended();
}
