//! A node runs and answers, but its disk, its clock, its network or its certificate is at fault.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tempfile::TempDir;
use waxwing::Segment;

use crate::fixture::{
    Authority, CLOCK_TOLERANCE, Cluster, Credentials, MONTH_IN_SECONDS, Proxy, Traffic, name, text, until,
};

const TOPIC: &str = "t";

async fn start_on_faulty_machines() -> Cluster {
    let mut cluster = Cluster::unstarted(3, &[]);
    cluster.allow_machine_faults();
    cluster.found().await;
    cluster
}

fn another_than(node: usize) -> usize {
    (node + 1) % 3
}

/// What another node says is wrong with this one.
async fn trouble(cluster: &Cluster, node: usize) -> Vec<String> {
    let view = serde_json::to_value(cluster.client_of(another_than(node)).cluster().await.unwrap()).unwrap();
    let status: &Value = view["nodes"].as_array().unwrap().iter().find(|status| status["name"] == name(node)).unwrap();
    serde_json::from_value(status["trouble"].clone()).unwrap_or_default()
}

async fn until_named(cluster: &Cluster, node: usize, word: &str) {
    let has_word = |sentences: &Vec<String>| sentences.iter().any(|sentence| sentence.contains(word));
    until(&format!("n{node}'s trouble says {word:?}"), async || trouble(cluster, node).await, has_word).await;
}

async fn readiness(cluster: &Cluster, node: usize) -> u16 {
    cluster.http(node).get("/readyz").await.status
}

async fn until_unready(cluster: &Cluster, node: usize) {
    until(&format!("n{node} is unready"), async || readiness(cluster, node).await, |status| *status == 503).await;
    cluster.http(node).get("/healthz").await.ok();
}

async fn until_well(cluster: &Cluster, node: usize) {
    until(&format!("n{node} is ready"), async || readiness(cluster, node).await, |status| *status == 200).await;
    until(&format!("n{node} has no trouble"), async || trouble(cluster, node).await, Vec::is_empty).await;
}

/// Spoils the disk of a primary, with producers and a group running, and later restores it.
async fn write_through_a_sick_disk(is_raft_leader: bool, sync_delay: Duration) {
    let mut cluster = start_on_faulty_machines().await;
    cluster.create(TOPIC, json!({"ranges": 3})).await;
    let mut traffic = Traffic::start(&cluster, TOPIC).await;
    let leader = cluster.leader().await;
    let sick = if is_raft_leader { leader } else { another_than(leader) };
    let sound = another_than(sick);
    cluster.make_primary(sick, TOPIC).await;

    cluster.machine(sick).slow_syncs(sync_delay);
    let active = async || cluster.active_segments(sound, TOPIC).await;
    let is_led_by_others =
        |segments: &Vec<Segment>| segments.len() == 3 && segments.iter().all(|segment| segment.primary != name(sick));
    until("the sound nodes lead every range", active, is_led_by_others).await;
    let leader = async || cluster.client_of(sound).cluster().await.unwrap().leader;
    until("a sound node leads Raft", leader, |leader| leader.as_ref().is_some_and(|it| *it != name(sick))).await;
    traffic.advance().await;
    until_unready(&cluster, sick).await;
    until_named(&cluster, sick, "disk").await;

    // New segments avoid the sick node, and healing leaves them alone, so writes have no cause to pause again.
    cluster.seal_every_range(sound, TOPIC).await;
    let placed = active().await;
    assert!(placed.iter().all(|segment| !segment.replicas.contains(&name(sick))), "{placed:?}");
    for _ in 0..3 {
        cluster.client_of(sound).heal().await.unwrap();
        traffic.advance().await;
    }
    let ids = |segments: &[Segment]| segments.iter().map(|segment| segment.id).collect::<Vec<_>>();
    assert_eq!(ids(&active().await), ids(&placed));
    assert_eq!(readiness(&cluster, sick).await, 503);
    assert_eq!(readiness(&cluster, sound).await, 200);

    cluster.machine(sick).mend_disk();
    until_well(&cluster, sick).await;
    traffic.advance().await;
    traffic.finish_and_check(&mut cluster).await;
}

#[tokio::test]
async fn a_node_whose_syncs_hang_is_unready_named_and_left_out_until_its_disk_recovers() {
    write_through_a_sick_disk(false, Duration::MAX).await;
}

#[tokio::test]
async fn a_raft_leader_whose_syncs_hang_is_replaced_and_writes_and_commits_go_on() {
    write_through_a_sick_disk(true, Duration::MAX).await;
}

#[tokio::test]
async fn a_node_whose_syncs_are_far_slower_than_the_others_gives_up_its_ranges() {
    write_through_a_sick_disk(false, Duration::from_millis(400)).await;
}

#[tokio::test]
async fn a_node_whose_syncs_hang_still_stops_when_it_is_asked_to() {
    let mut cluster = start_on_faulty_machines().await;
    cluster.machine(0).hang_syncs();
    cluster.client_of(1).create_topic(TOPIC, &Default::default()).await.unwrap();
    until_unready(&cluster, 0).await;
    cluster.stop(0).await;
}

/// A named producer that sends one record a request, and notes the true time of each.
#[derive(Default)]
struct TimedProducer {
    requests: Vec<TimedRequest>,
}

#[derive(Debug)]
struct TimedRequest {
    sent: SystemTime,
    answered: SystemTime,
}

impl TimedProducer {
    async fn send_next(&mut self, cluster: &Cluster, node: usize) {
        let sent = SystemTime::now();
        Self::send(cluster, node, self.requests.len() + 1).await;
        self.requests.push(TimedRequest { sent, answered: SystemTime::now() });
    }

    async fn assert_retry_is_duplicate(&self, cluster: &Cluster, node: usize) {
        assert_eq!(Self::send(cluster, node, self.requests.len()).await["duplicate"], true);
    }

    async fn send(cluster: &Cluster, node: usize, seq: usize) -> Value {
        let path = format!("/v1/topics/{TOPIC}/records?format=raw&producer=p&seq={seq}");
        cluster.http(node).post(&path, seq).await.ok()
    }

    /// The topic holds each record once, with the time at which it was really sent.
    async fn check(&self, cluster: &Cluster) {
        let stored = cluster.read_all(0, TOPIC).await;
        let seqs: Vec<usize> = stored.iter().map(|record| text(&record.value).parse().unwrap()).collect();
        assert_eq!(seqs, Vec::from_iter(1..=self.requests.len()));
        for (record, request) in stored.iter().zip(&self.requests) {
            let plausible = request.sent - CLOCK_TOLERANCE..=request.answered + CLOCK_TOLERANCE;
            assert!(plausible.contains(&record.append_time), "{record:?} is from {request:?}");
        }
    }
}

/// Sets one node's clock wrong while the range rolls and retention runs, and then puts it right.
async fn roll_under_a_wrong_clock(cluster: &mut Cluster, producer: &mut TimedProducer, node: usize, seconds: i64) {
    cluster.machine(node).shift_clock(seconds);
    // The first record comes before any node can have noticed.
    producer.send_next(cluster, node).await;
    cluster.seal_every_range(node, TOPIC).await;
    producer.assert_retry_is_duplicate(cluster, node).await;
    producer.check(cluster).await;

    until_named(cluster, node, "clock").await;
    let blamed_on_another = trouble(cluster, another_than(node)).await;
    assert!(!blamed_on_another.concat().contains("clock"), "{blamed_on_another:?}");
    producer.send_next(cluster, node).await;
    cluster.seal_every_range(node, TOPIC).await;
    cluster.client().heal().await.unwrap();
    producer.assert_retry_is_duplicate(cluster, node).await;

    cluster.machine(node).mend_clock();
    until_well(cluster, node).await;
    producer.send_next(cluster, node).await;
    producer.check(cluster).await;
}

#[tokio::test]
async fn a_wrong_clock_is_named_and_changes_no_append_time_expiry_or_retry() {
    let mut cluster = start_on_faulty_machines().await;
    cluster.create(TOPIC, json!({"retention_age": "1d"})).await;
    let mut producer = TimedProducer::default();
    producer.send_next(&cluster, 0).await;

    let primary = cluster.primary(TOPIC).await;
    roll_under_a_wrong_clock(&mut cluster, &mut producer, primary, MONTH_IN_SECONDS).await;
    let leader = cluster.leader().await;
    roll_under_a_wrong_clock(&mut cluster, &mut producer, leader, MONTH_IN_SECONDS).await;
    let primary = cluster.primary(TOPIC).await;
    roll_under_a_wrong_clock(&mut cluster, &mut producer, primary, -MONTH_IN_SECONDS).await;
    let primary = cluster.primary(TOPIC).await;
    roll_under_a_wrong_clock(&mut cluster, &mut producer, primary, 5).await;

    // No segment has kept a time from the future, which would hold it and all later ones for a month.
    let topic = format!("/v1/topics/{TOPIC}");
    cluster.seal_every_range(0, TOPIC).await;
    cluster.http(0).send("PATCH", &topic, &[], r#"{"retention_age": "1s"}"#).await.ok();
    let start = async || cluster.client().topic(TOPIC).await.unwrap().ranges[0].start_offset;
    until("every record has expired", start, |start| *start == producer.requests.len() as u64).await;
}

// The proxy needs a thread of its own, since this one blocks on processes and files.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_node_that_is_cut_off_from_all_others_is_unready_until_it_reaches_them_again() {
    let mut cluster = Cluster::unstarted(3, &[]);
    let proxy = Proxy::before(&mut cluster, 3).await;
    cluster.found().await;
    let leader = cluster.leader().await;
    for alone in [leader, another_than(leader)] {
        let others: Vec<_> = (0..3).filter(|node| *node != alone).collect();
        proxy.stall(others.iter().flat_map(|&other| [(alone, other), (other, alone)]));
        until_unready(&cluster, alone).await;
        for &other in &others {
            until("the others are ready", async || readiness(&cluster, other).await, |status| *status == 200).await;
        }
        proxy.restore();
        until_well(&cluster, alone).await;
        cluster.healthy().await;
    }
}

#[tokio::test]
async fn a_node_whose_certificate_has_expired_is_named_with_that_cause_until_it_is_renewed() {
    let authority = Authority::generate();
    let keys = TempDir::new().unwrap();
    let [ca, cert, key] = ["ca", "cert", "key"].map(|file| keys.path().join(file).display().to_string());
    // The nodes share these files, and each reads them only when it starts.
    let install = |credentials: Credentials| {
        fs::write(&cert, credentials.certificate).unwrap();
        fs::write(&key, credentials.key).unwrap();
    };
    fs::write(&ca, authority.pem()).unwrap();
    install(authority.issue());
    let mut cluster = Cluster::unstarted(3, &["--tls-ca", &ca, "--tls-cert", &cert, "--tls-key", &key]);
    cluster.authority = Some(authority.pem());
    cluster.found().await;

    cluster.kill(2);
    install(authority.issue_expired());
    cluster.boot(2);
    until_named(&cluster, 2, "expired").await;

    cluster.kill(2);
    install(authority.issue());
    cluster.boot(2);
    cluster.healthy().await;
    until("n2 has no trouble", async || trouble(&cluster, 2).await, Vec::is_empty).await;
}
