//! Every feature at once, under faults, for long enough to show a leak. It prints what the nodes hold as it goes.
//!
//! `WAXWING_SOAK_MINUTES` is 30 by default. Only the last node is ever killed, so that the others' memory tells of the
//! whole run. The pauses bound the load, and wait for nothing.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio::time::sleep;
use waxwing::{Client, Code, ListOptions, Poll, ReadOptions, Record, Role, TopicOrder, TopicSettings};

use super::in_zones;
use crate::fixture::{Authority, Cluster, MONTH_IN_SECONDS, Network, setting, text};

const NODES: usize = 4;
const ADMIN: &str = "the-admin-token-of-the-soak";
const FAULT_LASTS: Duration = Duration::from_secs(5);
const CALM_LASTS: Duration = Duration::from_secs(15);
const COUNTERS: u64 = 20;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Freeze,
    Unplug,
    HangSyncs,
    WrongClock,
}

#[tokio::test]
#[ignore = "runs for WAXWING_SOAK_MINUTES, and needs root and kcat"]
async fn measure_what_nodes_hold_through_a_long_run() {
    let length = Duration::from_secs(60 * setting("WAXWING_SOAK_MINUTES").unwrap_or(30));
    let (mut cluster, network) = in_zones(NODES);
    found_with_tls_and_tokens(&mut cluster).await;
    let small = json!({"segment_bytes": "256KiB", "retention_bytes": "8MiB"});
    for topic in ["logs", "events"] {
        cluster.create(topic, small.clone()).await;
    }
    let compacted = json!({"segment_bytes": "64KiB", "compact": true, "compact_after": "5s", "tombstone_age": "10s"});
    cluster.create("counters", compacted).await;

    let mut clients = JoinSet::new();
    clients.spawn(ship_logs(cluster.client()));
    clients.spawn(work_in_a_group(cluster.client()));
    clients.spawn(count(cluster.client()));
    clients.spawn(operate(cluster.client()));
    clients.spawn(use_kafka(kcat_flags(&cluster)));

    println!("minute, then for each node: resident MiB, descriptors, MiB on disk");
    let began = Instant::now();
    let mut faults =
        [Fault::Kill, Fault::Freeze, Fault::Unplug, Fault::HangSyncs, Fault::WrongClock].into_iter().cycle();
    for node in (0..NODES).cycle().take_while(|_| began.elapsed() < length) {
        tokio::select! {
            () = harm(&mut cluster, &network, node, faults.next().unwrap()) => {}
            Some(ended) = clients.join_next() => panic!("a client has ended: {ended:?}"),
        }
        cluster.assert_none_ended();
        let holdings: Vec<_> = (0..NODES).map(|node| describe_holdings(&cluster, node)).collect();
        println!("{:5.1} | {}", began.elapsed().as_secs_f64() / 60.0, holdings.join(" | "));
    }

    clients.shutdown().await;
    cluster.healthy().await;
    for topic in cluster.client().topics().await.unwrap() {
        let written: u64 = topic.ranges.iter().map(|range| range.end_offset).sum();
        println!("{}: {written} records written", topic.name);
    }
    let groups = cluster.client().group_summaries(&ListOptions::default()).await.unwrap().groups;
    assert!(groups.iter().any(|group| group.kafka), "Kafka's consumer never committed: {groups:?}");
}

async fn found_with_tls_and_tokens(cluster: &mut Cluster) {
    let authority = Authority::generate();
    let hosts: Vec<_> = (0..NODES).map(|node| cluster.address(node).split(':').next().unwrap().to_owned()).collect();
    let issued = authority.issue_for(&hosts.join(","));
    for (flag, contents) in [
        ("tls-ca", authority.pem()),
        ("tls-cert", issued.certificate),
        ("tls-key", issued.key),
        ("admin-token-file", ADMIN.into()),
        ("cluster-secret-file", "the-cluster-secret-of-the-soak".into()),
    ] {
        let path = cluster.dir.path().join(flag);
        fs::write(&path, contents).unwrap();
        cluster.add_flags(&[&format!("--{flag}"), path.to_str().unwrap()]);
    }
    cluster.authority = Some(authority.pem());
    cluster.token = Some(ADMIN.into());
    cluster.allow_machine_faults();
    cluster.found().await;
}

async fn harm(cluster: &mut Cluster, network: &Network, node: usize, fault: Fault) {
    let mortal = NODES - 1;
    match fault {
        Fault::Kill => cluster.kill(mortal),
        Fault::Freeze => cluster.signal(node, Signal::STOP),
        Fault::Unplug => network.unplug(node),
        Fault::HangSyncs => cluster.machine(node).hang_syncs(),
        Fault::WrongClock => cluster.machine(node).shift_clock(MONTH_IN_SECONDS),
    }
    sleep(FAULT_LASTS).await;
    match fault {
        Fault::Kill => cluster.boot(mortal),
        Fault::Freeze => cluster.signal(node, Signal::CONT),
        Fault::Unplug => network.restore(),
        Fault::HangSyncs => cluster.machine(node).mend_disk(),
        Fault::WrongClock => cluster.machine(node).mend_clock(),
    }
    sleep(CALM_LASTS).await;
}

fn describe_holdings(cluster: &Cluster, node: usize) -> String {
    let process = Path::new("/proc").join(cluster.pid(node).to_string());
    let status = fs::read_to_string(process.join("status")).unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    let resident_kib: u64 = resident.trim().trim_end_matches(" kB").parse().unwrap();
    let descriptors = fs::read_dir(process.join("fd")).unwrap().count();
    format!("{:4} {descriptors:4} {:4}", resident_kib >> 10, bytes_under(&cluster.data_dir(node)) >> 20)
}

/// A file that is deleted meanwhile counts as nothing.
fn bytes_under(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_under(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.blocks() * 512),
    }
}

async fn ship_logs(client: Client) {
    let mut producer = client.producer("logs");
    for batch in 0u64.. {
        let line = |line| Record::new(format!("{batch:1000}")).with_key(format!("host-{line}"));
        producer.send(&(0..20).map(line).collect::<Vec<_>>()).await.unwrap();
        sleep(Duration::from_millis(50)).await;
    }
}

async fn work_in_a_group(client: Client) {
    let mut poll = Poll::new("worker");
    poll.wait = Duration::from_secs(1);
    poll.commit = true;
    loop {
        poll.cursor = match client.poll("logs", "workers", &poll).await {
            Ok(page) => Some(page.cursor),
            // Retention keeps only twenty seconds of this load.
            Err(error) if error.code == Code::CursorExpired => error.cursor,
            Err(error) => panic!("{error}"),
        };
        sleep(Duration::from_millis(100)).await;
    }
}

/// Reads each counter by its key, and raises it on the condition that it is unchanged.
async fn count(client: Client) {
    let mut producer = client.producer("counters");
    for step in 0u64.. {
        let key = (step % COUNTERS).to_string();
        let mut options = ReadOptions::default();
        options.key = Some(key.clone().into());
        let mut last = 0;
        let cursor = loop {
            let page = client.read("counters", &options).await.unwrap();
            if page.records.is_empty() && !page.more {
                break page.cursor;
            }
            last = page.records.last().map_or(last, |record| text(&record.value).trim().parse().unwrap());
            options.start = waxwing::Start::Cursor(page.cursor);
        };
        assert_eq!(last, step / COUNTERS, "counter {key} is wrong");
        producer.send_if_unchanged(&[Record::new(format!("{:500}", last + 1)).with_key(key)], &cursor).await.unwrap();
        producer.send(&[Record::tombstone(format!("gone-{step}"))]).await.unwrap();
        sleep(Duration::from_millis(100)).await;
    }
}

/// Makes and deletes things, and asks what a console does.
async fn operate(client: Client) {
    for round in 0u64.. {
        let name = format!("scratch-{round}");
        // A request that was sent again through a fault may find its own work done, so these may fail.
        _ = client.create_topic(&name, &TopicSettings::default()).await;
        _ = client.producer(&name).send(&[Record::new("soon gone")]).await;
        _ = client.split(&name, 0).await;
        _ = client.merge(&name, 1).await;
        _ = client.delete_topic(&name).await;
        _ = client.create_token(&name, Role::Read, "").await;
        _ = client.revoke_token(&name).await;
        _ = client.rebalance(true).await;
        client.cluster().await.unwrap();
        client.history(None).await.unwrap();
        client.topic_summaries(&ListOptions::default(), TopicOrder::Bytes).await.unwrap();
        sleep(Duration::from_secs(2)).await;
    }
}

fn kcat_flags(cluster: &Cluster) -> Vec<String> {
    let brokers: Vec<_> = (0..NODES).map(|node| cluster.kafka_address(node)).collect();
    let settings = [
        format!("bootstrap.servers={}", brokers.join(",")),
        format!("ssl.ca.location={}", cluster.dir.path().join("tls-ca").display()),
        format!("sasl.password={ADMIN}"),
        "sasl.username=soak".into(),
        "sasl.mechanism=PLAIN".into(),
        "security.protocol=SASL_SSL".into(),
    ];
    settings.into_iter().flat_map(|setting| ["-X".into(), setting]).collect()
}

/// One member of a group for the whole run, and a new idempotent producer every few seconds.
async fn use_kafka(flags: Vec<String>) {
    let kcat = |words: &str| {
        let mut command = Command::new("kcat");
        command.args(&flags).args(words.split(' ')).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
        command
    };
    let mut consumer = kcat("-E -G readers events").spawn().unwrap();
    while consumer.try_wait().unwrap().is_none() {
        let mut producer =
            kcat("-P -t events -z zstd -X enable.idempotence=true").stdin(Stdio::piped()).spawn().unwrap();
        let lines: String = (0..5000).map(|_| format!("{:x}\n", rand::random::<u128>())).collect();
        // kcat gives up at some faults, and the next one starts afresh.
        _ = producer.stdin.take().unwrap().write_all(lines.as_bytes()).await;
        producer.wait().await.unwrap();
        sleep(Duration::from_secs(1)).await;
    }
}
