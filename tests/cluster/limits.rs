//! Past a limit a client is refused at once, and the others are still served.

use std::process::Command;

use bytes::Bytes;
use futures_util::future::join_all;
use rand::{Rng, SeedableRng};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::fixture::{Cluster, PATIENCE, PROGRAM, Writers, until};

const HEALTH_CHECK: &[u8] = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n";
const LIST_TOPICS: &[u8] = b"GET /v1/topics HTTP/1.1\r\nhost: localhost\r\n\r\n";

async fn open(address: &str, opening: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(opening).await.unwrap();
    stream
}

async fn answers_200(stream: &mut TcpStream) -> bool {
    let mut status = [0; 12];
    stream.read_exact(&mut status).await.unwrap();
    &status == b"HTTP/1.1 200"
}

fn raise_own_file_limit() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
}

/// Has the cluster's nodes run with this soft and hard limit on open files.
fn limit_open_files(cluster: &mut Cluster, limit: usize) {
    let script = format!("#!/bin/sh\nulimit -n {limit} && exec '{PROGRAM}' \"$@\"\n");
    cluster.program = cluster.dir.path().join("limited");
    // Another process writes it. If this one did, a child of another test could inherit it open, and make it busy.
    let mut write = Command::new("sh");
    write.args(["-c", r#"printf %s "$1" > "$0" && chmod +x "$0""#]).arg(&cluster.program).arg(script);
    assert!(write.status().unwrap().success());
}

async fn open_idle(address: &str, count: usize) -> Vec<TcpStream> {
    let mut idle = Vec::new();
    for _ in 0..count {
        idle.push(open(address, b"").await);
    }
    idle
}

fn upload(bytes: usize) -> String {
    format!("POST /v1/topics/bulk/records?format=raw HTTP/1.1\r\nhost: localhost\r\ncontent-length: {bytes}\r\n\r\n")
}

#[tokio::test]
async fn a_connection_past_the_limit_is_told_so_and_there_is_room_again_once_others_close() {
    let cluster = Cluster::start_with(1, &["--max-connections", "8"]).await;
    let http = cluster.http(0);
    let address = cluster.address(0);
    // A connection of the fixture's may still hold a place, so each of these is seen to have got one.
    let enter = async || {
        let mut stream = open(&address, LIST_TOPICS).await;
        answers_200(&mut stream).await.then_some(stream)
    };
    let idle = join_all((0..8).map(|_| until("a connection is let in", &enter, Option::is_some))).await;
    http.get("/v1/topics").await.problem(503, "overloaded", "--max-connections");
    http.get("/healthz").await.ok();
    drop(idle);
    until("there is room", async || http.get("/v1/topics").await.status, |status| *status == 200).await;
}

#[tokio::test]
async fn idle_clients_leave_descriptors_for_storage_peers_and_probes_under_a_limit_of_1024() {
    raise_own_file_limit();
    let mut cluster = Cluster::unstarted(3, &[]);
    limit_open_files(&mut cluster, 1024);
    cluster.found().await;
    cluster.create("t", json!({})).await;
    let http = cluster.http(0);
    let address = cluster.address(0);

    let mut idle = open_idle(&address, 1100).await;
    idle.extend(open_idle(&cluster.peer_address(0), 500).await);
    let refusal = http.get("/v1/topics").await.problem(503, "overloaded", "limit of 1024 open files");
    assert_eq!(refusal["outcome"], "none");

    // Each probe has idle clients both ahead of it and behind it.
    for probe in ["/healthz", "/readyz"].repeat(3) {
        idle.extend(open_idle(&address, 150).await);
        let mut stream = open(&address, format!("GET {probe} HTTP/1.1\r\nhost: localhost\r\n\r\n").as_bytes()).await;
        idle.extend(open_idle(&address, 150).await);
        assert!(answers_200(&mut stream).await, "{probe}");
    }

    // Without the third node, each ack needs the crowded one to open new files.
    cluster.kill(2);
    let mut writers = Writers::start(&cluster.client_of(1), "t");
    for _ in 0..3 {
        writers.advance().await;
        cluster.client_of(1).seal("t", 0).await.unwrap();
    }
    let acknowledged = writers.finish().await;
    assert!(!cluster.log(0).contains("Too many open files"));
    drop(idle);
    acknowledged.check(&cluster.read_all(0, "t").await);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn clients_that_all_connect_while_a_node_is_busy_are_queued_and_not_dropped() {
    let cluster = Cluster::start_with(1, &[]).await;
    let address = cluster.address(0);
    let allowed: usize = std::fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap().trim().parse().unwrap();
    cluster.signal(0, Signal::STOP);
    let mut last = None;
    // A connection keeps its place in the queue after its client has closed it.
    for queued in 0..allowed.min(2000) / 2 {
        let connected = timeout(PATIENCE, open(&address, HEALTH_CHECK)).await;
        last = Some(connected.unwrap_or_else(|_| panic!("the queue was full at {queued} connections")));
    }
    cluster.signal(0, Signal::CONT);
    assert!(answers_200(&mut last.unwrap()).await);
}

#[tokio::test]
async fn too_many_records_or_groups_are_refused_by_name() {
    let cluster = Cluster::start_with(1, &["--max-request-records", "3"]).await;
    cluster.create("t", json!({})).await;
    let http = cluster.http(0);
    let refusal = http.post("/v1/topics/t/records?format=lines", "a\nb\nc\nd").await;
    assert_eq!(refusal.problem(413, "request_too_large", "--max-request-records is 3")["outcome"], "none");

    let join =
        async |group: usize| http.post(&format!("/v1/topics/t/groups/g{group}/poll"), json!({"member": "m"})).await;
    for hundred in 0..10 {
        join_all((0..100).map(|group| join(100 * hundred + group))).await.iter().for_each(|reply| drop(reply.ok()));
    }
    join(1000).await.problem(409, "limit_reached", "1000");
}

#[tokio::test]
async fn while_stalled_uploads_hold_the_budget_large_requests_are_refused_and_small_ones_are_not() {
    let cluster = Cluster::start_with(1, &["--max-inflight-bytes", "1MiB"]).await;
    cluster.create("bulk", json!({})).await;
    let http = cluster.http(0);
    let path = "/v1/topics/bulk/records?format=raw&timeout=50ms";
    let mut stalled = open(&cluster.address(0), &[upload(1 << 20).as_bytes(), &[0; 100_000]].concat()).await;
    let large = async || http.send("POST", path, &[], vec![0; 200_000]).await;
    let refusal = until("the budget is spent", large, |reply| reply.status != 200).await;
    assert_eq!(refusal.problem(503, "overloaded", "--max-inflight-bytes")["outcome"], "none");
    http.post(path, "small").await.ok();

    let mut answer = String::new();
    stalled.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("request_timeout"), "{answer}");
    large().await.ok();
}

#[tokio::test]
async fn ordinary_writers_lose_nothing_while_a_node_is_abused_on_both_ports() {
    raise_own_file_limit();
    let mut cluster = Cluster::start(3).await;
    cluster.create("t", json!({})).await;
    cluster.create("bulk", json!({})).await;
    let http = cluster.http(0);
    let address = cluster.address(0);
    let (bulk, megabyte) = ("/v1/topics/bulk/records", Bytes::from(vec![b'x'; 1 << 20]));
    for _ in 0..4 {
        http.send("POST", &format!("{bulk}?format=lines"), &[], [&[b'x'; 1023][..], b"\n"].concat().repeat(1024))
            .await
            .ok();
    }
    let mut writers = Writers::start(&cluster.client_of(0), "t");

    // A head that never ends, a body that never comes, and a page that is never taken.
    let stalls = [
        "GET /v1/top".to_owned(),
        upload(32 << 20),
        format!("GET {bulk}?limit=9999 HTTP/1.1\r\nhost: localhost\r\n\r\n"),
    ];
    let mut stalled = Vec::new();
    for stall in stalls.iter().cycle().take(1000) {
        stalled.push(open(&address, stall.as_bytes()).await);
    }
    writers.advance().await;

    let mut random = rand::rngs::Xoshiro256PlusPlus::seed_from_u64(0);
    for size in (0..200).map(|round| round * 7) {
        let mut garbage = vec![0; size];
        random.fill_bytes(&mut garbage);
        stalled.push(open(&cluster.peer_address(0), &garbage).await);
    }
    let mut answer = [0; 12];
    open(&address, upload(33 << 20).as_bytes()).await.read_exact(&mut answer).await.unwrap();
    assert_eq!(&answer, b"HTTP/1.1 413");
    let nested = format!(r#"{{"records": [{{"value": {}1{}}}]}}"#, "[".repeat(500_000), "]".repeat(500_000));
    http.post(bulk, nested).await.problem(400, "invalid_request", "128");
    writers.advance().await;

    let path = format!("{bulk}?format=raw&timeout=1ms");
    for _ in 0..2 {
        let flood = join_all((0..100).map(|_| http.try_send("POST", &path, &[], megabyte.clone())));
        let (replies, ()) = tokio::join!(flood, writers.advance());
        assert!(replies.iter().flatten().all(|reply| [200, 503].contains(&reply.status)));
    }
    assert!(!http.get("/v1/topics/t/records").await.values().is_empty());

    drop(stalled);
    let acknowledged = writers.finish().await;
    cluster.assert_none_ended();
    acknowledged.check(&cluster.read_all(0, "t").await);
}
