//! Kills, freezes, partitions, sick disks and wrong clocks, on real processes under load. The promise is checked
//! throughout.
//!
//! `cargo test --test cluster chaos -- --ignored --nocapture`
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `WAXWING_CHAOS_SECONDS` | How long faults go on | 45 |
//! | `WAXWING_CHAOS_SEED` | Picks the faults and the load. Timing is real, so no run repeats exactly. | random |
//! | `WAXWING_CHAOS_NODES` | The size of the cluster, from 3 | 3 |
//! | `WAXWING_CHAOS_BINARY` | The binary that nodes run | the one built with this test |
//!
//! A failed run keeps its nodes' data and logs.

mod ledger;
mod load;
mod nemesis;

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::json;
use tokio::time::timeout;
use waxwing::{Error, RangeState, Segment, SegmentState};

use self::load::Load;
use self::nemesis::Nemesis;
use crate::fixture::{Cluster, Consumer, PATIENCE, Proxy, eventually, number, setting};
use crate::kafka::dial;
use crate::kafka_client;

const TOPIC: &str = "chaos";
const KAFKA_TOPIC: &str = "kafka-chaos";
const KAFKA_PARTITIONS: u32 = 3;
const REPLICAS: usize = 3;
/// The fixture's scrub never rests, which costs too much over thousands of segments. Frequent snapshots make nodes that
/// were away catch up from one.
const FLAGS: [&str; 6] = ["--scrub-interval", "60s", "--heal-interval", "1s", "--snapshot-every", "50"];
const REPORT_EVERY: Duration = Duration::from_secs(60);

// The proxy needs a thread of its own, since this one blocks on processes and files.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "runs for WAXWING_CHAOS_SECONDS"]
async fn nothing_acknowledged_is_lost_to_faults_of_processes_networks_disks_or_clocks() {
    let length = Duration::from_secs(setting("WAXWING_CHAOS_SECONDS").unwrap_or(45));
    let seed = setting("WAXWING_CHAOS_SEED").unwrap_or_else(rand::random::<u64>);
    let nodes = setting("WAXWING_CHAOS_NODES").unwrap_or(REPLICAS);
    assert!(nodes >= REPLICAS, "WAXWING_CHAOS_NODES must be {REPLICAS} or more");
    let mut rng = StdRng::seed_from_u64(seed);

    let mut cluster = Cluster::unstarted(nodes, &FLAGS);
    if let Some(program) = setting("WAXWING_CHAOS_BINARY") {
        cluster.program = program;
    }
    cluster.allow_machine_faults();
    cluster.serves_kafka = true;
    cluster.dir.disable_cleanup(true);
    let program = cluster.program.display();
    let dir = cluster.dir.path().display();
    println!("WAXWING_CHAOS_SEED={seed}: {nodes} nodes of {program} for {length:?}, in {dir}");
    let proxy = Proxy::before(&mut cluster, nodes).await;
    cluster.found().await;
    // No record gets this old, so only a wrong clock could expire one.
    let settings = json!({"ranges": 2, "replicas": REPLICAS, "segment_bytes": "16KiB", "retention_age": "1d"});
    cluster.create(TOPIC, settings).await;
    cluster.create(KAFKA_TOPIC, json!({"partitions": KAFKA_PARTITIONS, "segment_bytes": "16KiB"})).await;

    let listeners = (0..nodes).map(|node| cluster.kafka_address(node)).collect();
    let kafka_load = Arc::new(kafka_client::Load::new(dial, listeners, KAFKA_TOPIC, KAFKA_PARTITIONS, seed));
    let running = kafka_load.clone();
    let kafka_clients = tokio::spawn(async move { running.run().await });
    let mut load = Load::start(&cluster, nodes, &mut rng);
    let consumer = Consumer::start(&cluster.client(), TOPIC);
    load.advance().await;
    let mut nemesis = Nemesis::new(nodes, rng);
    let began = Instant::now();
    let mut reports = 1;
    while began.elapsed() < length {
        load.during(nemesis.round(&mut cluster, &proxy, began)).await;
        if began.elapsed() >= REPORT_EVERY * reports {
            println!("so far: {}", load.ledger());
            reports += 1;
        }
    }

    nemesis.mend_clock(&mut cluster);
    let calm = Instant::now();
    load.during(cluster.healthy()).await;
    load.advance().await;
    println!("healthy, and every producer and reader moving, {:.1?} after the last fault", calm.elapsed());
    let ledger = load.finish().await;
    consumer.finish().await;
    kafka_load.end();
    timeout(PATIENCE, kafka_clients).await.expect("Kafka's clients are stuck").unwrap();
    let segments = seal_and_compare_copies(&mut cluster).await;
    for node in 0..nodes {
        load::read_everything(&cluster.client_of(node), node, &ledger).await;
    }
    let ledger = ledger.lock();
    ledger.audit();
    cluster.assert_none_ended();

    println!("faults injected: {nemesis}");
    println!("records checked: {ledger}");
    println!(
        "Kafka's clients: {} records, {} changes of leader",
        kafka_load.acknowledged(),
        kafka_load.changes_of_leader()
    );
    println!("{segments} sealed segments have {REPLICAS} identical settled copies each");
    cluster.dir.disable_cleanup(false);
}

/// Returns how many sealed segments there are.
async fn seal_and_compare_copies(cluster: &mut Cluster) -> usize {
    let client = cluster.client();
    for range in client.topic(TOPIC).await.unwrap().ranges.iter().filter(|range| range.state == RangeState::Open) {
        // A split or merge whose request timed out may still land, and seals the range just as well.
        let sealed = client.seal(TOPIC, range.id).await;
        assert!(matches!(sealed, Ok(_) | Err(Error { code: waxwing::Code::RangeClosed, .. })), "{sealed:?}");
    }
    cluster.healthy().await;
    let mut after = None;
    let mut count = 0;
    loop {
        let page = eventually("every sealed segment has identical, settled copies", async || {
            let page = client.segments(TOPIC, after).await.unwrap();
            page.segments.iter().try_for_each(|segment| compare_copies(cluster, segment)).map(|()| page)
        })
        .await;
        count += page.segments.iter().filter(|segment| segment.state == SegmentState::Sealed).count();
        after = page.next;
        if after.is_none() {
            return count;
        }
    }
}

fn compare_copies(cluster: &Cluster, segment: &Segment) -> Result<(), String> {
    let wrong = |what: &str| format!("{what}: {segment:?}");
    match segment.state {
        SegmentState::Active => return Ok(()),
        SegmentState::Sealed if segment.replicas.len() == REPLICAS => {}
        _ => return Err(wrong("not sealed with its full count")),
    }
    let mut first = None;
    for name in &segment.replicas {
        let log = cluster.data_dir(number(name)).join(format!("segments/{:020}.log", segment.id));
        if !log.with_extension("settled").exists() {
            return Err(wrong(&format!("{name}'s copy is not settled")));
        }
        let copy = fs::read(log).map_err(|error| wrong(&format!("{name}'s copy: {error}")))?;
        if copy.len() as u64 != segment.bytes || *first.get_or_insert_with(|| copy.clone()) != copy {
            return Err(wrong(&format!("{name}'s copy differs")));
        }
    }
    Ok(())
}
