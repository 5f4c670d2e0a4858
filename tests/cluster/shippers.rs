//! HTTP as log shippers, proxies and browsers speak it.

use std::io::Write;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use waxwing::{Record, Role};

use crate::fixture::{Cluster, PATIENCE};

const LINES: &str = "/v1/topics/t/records?format=lines";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 0).unwrap()
}

async fn cluster_with_topic(ranges: u32) -> Cluster {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({"ranges": ranges})).await;
    cluster
}

/// Sends a request, closes the sending half of the connection, and returns all that comes back.
async fn ask_and_half_close(cluster: &Cluster, request: &str) -> String {
    let mut stream = TcpStream::connect(cluster.address(0)).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.shutdown().await.unwrap();
    let mut answer = String::new();
    timeout(PATIENCE, stream.read_to_string(&mut answer)).await.unwrap().unwrap();
    answer
}

#[tokio::test]
async fn a_compressed_body_gives_all_of_its_lines_or_a_refusal_that_is_counted() {
    let cluster = cluster_with_topic(1).await;
    let http = cluster.http(0);
    let send = async |coding, body: Vec<u8>| http.send("POST", LINES, &[("content-encoding", coding)], body).await;
    send("GZip", [gzip(b"a\nb\n"), gzip(b"c\n")].concat()).await.ok();
    send("zstd", [zstd(b"d\n"), zstd(b"e\n")].concat()).await.ok();

    let whole = gzip(b"cut\nshort\n");
    send("gzip", whole[..whole.len() - 4].to_vec()).await.problem(400, "invalid_request", "not whole gzip");
    send("zstd", zstd(b"cut\nshort\n")[..12].to_vec()).await.problem(400, "invalid_request", "not whole zstd");
    send("identity", whole.clone()).await.problem(400, "invalid_request", "Content-Encoding: gzip");
    assert_eq!(send("br", whole).await.problem(415, "unsupported_encoding", "gzip or zstd")["outcome"], "none");
    assert_eq!(http.get("/v1/topics/t/records").await.values(), ["a", "b", "c", "d", "e"]);

    let metrics = String::from_utf8(http.get("/metrics").await.body.into()).unwrap();
    assert!(metrics.contains("waxwing_failed_produces_total{code=\"invalid_request\"} 3"), "{metrics}");
    assert!(metrics.contains("waxwing_failed_produces_total{code=\"unsupported_encoding\"} 1"));

    let page = http.send("GET", "/v1/topics/t/records", &[("accept-encoding", "zstd")], "").await;
    assert_eq!(page.headers["content-encoding"], "zstd");
    assert_eq!(zstd::decode_all(&page.body[..]).unwrap(), http.get("/v1/topics/t/records").await.body);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn small_bodies_that_expand_to_gigabytes_are_refused_under_a_cap_on_memory() {
    let cluster = cluster_with_topic(1).await;
    cluster.cap_memory_growth(0, 256 << 20);
    let http = cluster.http(0);
    let mebibyte = vec![b'x'; 1 << 20];
    for (coding, piece) in [("gzip", gzip(&mebibyte)), ("zstd", zstd(&mebibyte))] {
        let headers = [("content-encoding", coding)];
        for reply in join_all((0..8).map(|_| http.send("POST", LINES, &headers, piece.repeat(4096)))).await {
            reply.problem(413, "request_too_large", "once decoded");
        }
    }
    http.post(LINES, "a").await.ok();
}

#[tokio::test]
async fn a_producer_learns_its_highest_sequence_in_any_range() {
    let cluster = cluster_with_topic(2).await;
    let http = cluster.http(0);
    let send = async |range: u32, seq: u32, value| {
        http.post(&format!("{LINES}&producer=a/b&range={range}&seq={seq}"), value).await
    };
    let ask = || http.get("/v1/topics/t/producers/a%2Fb");
    ask().await.problem(404, "producer_not_found", "a/b");
    send(0, 0, "a").await.ok();
    assert_eq!(ask().await.ok(), json!({"last_seq": 0}));

    send(0, 3, "b").await.ok();
    send(1, 7, "c").await.ok();
    assert_eq!(send(0, 2, "d").await.problem(409, "stale_sequence", "7")["last_seq"], 7);
    assert_eq!(send(0, 3, "d").await.problem(409, "sequence_reused", "7")["last_seq"], 7);
    cluster.client().merge("t", 0).await.unwrap();
    assert_eq!(cluster.command("topic producer t a/b").run().await.ok(), "7\n");
    assert_eq!(cluster.read_all(0, "t").await.len(), 3);
}

#[tokio::test]
async fn a_client_that_half_closes_is_answered_with_a_date() {
    let cluster = cluster_with_topic(1).await;
    let parked = ask_and_half_close(&cluster, "GET /v1/topics/t/records?wait=50s HTTP/1.1\r\nhost: localhost\r\n\r\n");
    let produce = format!("POST {LINES} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 5\r\n\r\nhello");
    let (page, produced) = tokio::join!(parked, ask_and_half_close(&cluster, &produce));
    assert!(produced.starts_with("HTTP/1.1 200") && produced.contains("\r\ndate: "), "{produced}");
    assert!(page.contains("hello"), "{page}");
}

#[tokio::test]
async fn long_polls_whose_clients_have_gone_keep_no_other_client_out() {
    let cluster = Cluster::start_with(1, &["--max-connections=32"]).await;
    cluster.create("t", json!({})).await;
    for _ in 0..64 {
        let mut stream = TcpStream::connect(cluster.address(0)).await.unwrap();
        stream.write_all(b"GET /v1/topics/t/records?wait=60s HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
        drop(stream);
        cluster.http(0).get("/v1/topics/t").await.ok();
    }
}

#[tokio::test]
async fn an_event_stream_with_an_applications_token_gets_no_error_status_from_a_node_that_is_starting() {
    let secrets = tempfile::tempdir().unwrap();
    let file = secrets.path().join("token");
    std::fs::write(&file, "the-admin-token-of-this-test").unwrap();
    let mut cluster = Cluster::unstarted(2, &["--admin-token-file", file.to_str().unwrap()]);
    cluster.token = Some("the-admin-token-of-this-test".into());
    cluster.found().await;
    cluster.create("t", json!({})).await;
    cluster.client().producer("t").send(&[Record::new("a")]).await.unwrap();
    let token = cluster.client().create_token("page", Role::Read, "").await.unwrap();
    let path = format!("/v1/topics/t/records?access_token={token}");

    cluster.signal(1, Signal::STOP);
    cluster.kill(0);
    cluster.boot(0);
    crate::fixture::eventually("the node listens", async || TcpStream::connect(cluster.address(0)).await).await;
    let starting = cluster.http(0).send("GET", &path, &[("accept", "text/event-stream")], "").await;
    assert_eq!((starting.status, starting.headers["x-accel-buffering"].as_bytes()), (200, &b"no"[..]));
    assert!(starting.body.starts_with(b"retry: 1000\n: "), "{starting:?}");

    cluster.signal(1, Signal::CONT);
    cluster.healthy().await;
    let mut events = cluster.http(0).events(&path, None).await;
    events.next().await;
    assert_eq!(events.next().await.unwrap().data.unwrap()["value"], "a");
}

#[tokio::test]
#[ignore = "waits for 40 seconds"]
async fn a_reader_that_stops_reading_for_a_while_goes_on() {
    let cluster = cluster_with_topic(1).await;
    let record = Record::new(vec![b'x'; 1 << 20]);
    cluster.client().producer("t").send(&vec![record; 20]).await.unwrap();
    let mut stream = TcpStream::connect(cluster.address(0)).await.unwrap();
    let request = "GET /v1/topics/t/records?max_bytes=30MiB HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n";
    stream.write_all(request.as_bytes()).await.unwrap();
    sleep(Duration::from_secs(40)).await;
    let mut answer = Vec::new();
    timeout(PATIENCE, stream.read_to_end(&mut answer)).await.unwrap().unwrap();
    assert!(answer.len() > 20 << 20 && answer.ends_with(b"}\n"));
}
