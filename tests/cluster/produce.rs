//! Producing over HTTP.

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::fixture::{Cluster, Http, Reply};

const RECORDS: &str = "/v1/topics/t/records";

async fn post(http: &Http, query: &str, body: impl std::fmt::Display) -> Reply {
    http.post(&format!("{RECORDS}?{query}"), body).await
}

#[track_caller]
fn refused(reply: Reply, status: u16, code: &str, words: &str) -> Value {
    let problem = reply.problem(status, code, words);
    assert_eq!(problem["outcome"], "none");
    problem
}

#[tokio::test]
async fn every_format_goes_in_through_one_node_and_comes_out_of_another() {
    let cluster = Cluster::start(3).await;
    cluster.create("t", json!({})).await;
    let [a, b, c] = [0, 1, 2].map(|node| cluster.http(node));
    let headers = json!([{"name": "h", "value": "1"}, {"name": "h", "value_base64": "/w=="}]);
    let record = json!({"key": "k", "value": {"n": 1}, "headers": headers, "timestamp": "2020-01-02T03:04:05.678Z"});
    let answer = post(&a, "", json!({"records": [record, {"key_base64": "/w==", "value": null}]})).await.ok();
    assert_eq!(
        answer,
        json!({"count": 2, "duplicate": false, "appended": [{"range": 0, "first_offset": 0, "count": 2}]})
    );
    post(&b, "format=RAW&key=a%26b", "one\nrecord").await.ok();
    c.send("POST", RECORDS, &[("content-type", "application/octet-stream")], "").await.ok();
    post(&a, "format=lines", "\u{feff}x\r\n\r\ny").await.ok();
    let ndjson = [("content-type", "Application/X-NDJSON; charset=utf-8")];
    b.send("POST", &format!("{RECORDS}?key_field=id"), &ndjson, "{\"id\": 1e999}\n").await.ok();

    let page = c.get(RECORDS).await.ok();
    let records = page["records"].as_array().unwrap();
    let pairs: Vec<_> = records.iter().map(|record| json!([record["key"], record["value"]])).collect();
    let expected = json!([
        ["k", "{\"n\":1}"],
        [null, null],
        ["a&b", "one\nrecord"],
        [null, ""],
        [null, "x"],
        [null, "y"],
        ["1e999", "{\"id\": 1e999}"],
    ]);
    assert_eq!(json!(pairs), expected);
    assert_eq!([&records[0]["headers"], &records[0]["timestamp"]], [&headers, &record["timestamp"]]);
    assert_eq!([&records[1]["key_base64"], &records[1]["timestamp"]], [&json!("/w=="), &records[1]["append_time"]]);

    // What a binary read gives, a binary produce takes.
    let binary = "application/vnd.waxwing.batch";
    let frames = a.send("GET", RECORDS, &[("accept", binary)], "").await;
    assert_eq!(frames.headers["waxwing-cursor"], page["cursor"].as_str().unwrap());
    assert_eq!(b.send("POST", RECORDS, &[("content-type", binary)], frames.body).await.ok()["count"], 7);
    let all = cluster.read_all(2, "t").await;
    assert!(
        all[..7].iter().zip(&all[7..]).all(|(a, b)| (&a.key, &a.value, &a.headers) == (&b.key, &b.value, &b.headers))
    );
}

#[tokio::test]
async fn a_refused_request_says_why_and_writes_nothing() {
    let cluster = Cluster::start_with(1, &["--max-record-bytes=1KiB", "--max-request-bytes=64KiB"]).await;
    cluster.create("t", json!({})).await;
    let http = cluster.http(0);
    for (query, body, words) in [
        ("", r#"{"value": "a"}"#, "format=lines"),
        ("", r#"{"records": [{}, {"valu": 1}]}"#, "record 1"),
        ("format=ndjson", "1\nnope", "line 2"),
        ("format=xml", "a", "ndjson"),
        ("format=lines&key_field=id", "a", "key_field"),
        ("format=raw&key=%FF", "a", "UTF-8"),
        ("format=raw&acks=1", "a", "acks"),
        ("format=raw&producer=p", "a", "seq"),
        ("format=raw&producer=p&seq=-1", "a", "seq"),
        ("format=raw&expect=0", "a", "range"),
        ("format=raw&timeout=10", "a", "timeout"),
    ] {
        refused(post(&http, query, body).await, 400, "invalid_request", words);
    }
    refused(http.post("/v1/topics/other/records?format=raw", "a").await, 404, "topic_not_found", "other");
    refused(post(&http, "format=raw&range=5", "a").await, 404, "range_not_found", "5");
    refused(post(&http, "format=lines", format!("a\n{}", "x".repeat(1025))).await, 413, "record_too_large", "record 1");
    refused(post(&http, "format=lines", "x\n".repeat(40_000)).await, 413, "request_too_large", "64");
    assert!(http.get(RECORDS).await.values().is_empty());
}

#[tokio::test]
async fn a_body_of_several_megabytes_is_stored_or_refused_like_any_other() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({})).await;
    let http = cluster.http(0);
    let body = format!("{}\n", json!({"id": 1, "text": "x".repeat(1000)})).repeat(3000);
    refused(
        post(&http, "format=ndjson&key_field=id", format!("{body}{{}}")).await,
        400,
        "invalid_request",
        "line 3001",
    );
    assert_eq!(post(&http, "format=ndjson&key_field=id", body).await.ok()["appended"][0]["first_offset"], 0);
    assert_eq!(cluster.read_all(0, "t").await.len(), 3000);
}

/// Writes the whole request before it reads anything, as simple clients do.
async fn send_blindly(address: &str, framing: &str, body: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let head =
        format!("POST {RECORDS}?format=lines HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n{framing}\r\n\r\n");
    stream.write_all((head + body).as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn the_size_limit_holds_for_chunked_bodies_and_is_heard_by_a_client_still_sending() {
    let cluster = Cluster::start_with(1, &["--max-request-bytes=64KiB"]).await;
    cluster.create("t", json!({})).await;
    let chunked = |chunks| "4\r\nabc\n\r\n".repeat(chunks) + "0\r\n\r\n";
    let address = cluster.address(0);
    assert!(send_blindly(&address, "transfer-encoding: chunked", &chunked(1000)).await.contains("\"count\":1000"));
    assert!(send_blindly(&address, "transfer-encoding: chunked", &chunked(20_000)).await.contains("request_too_large"));
    assert!(
        send_blindly(&address, "content-length: 8000000", &"x".repeat(8_000_000)).await.contains("request_too_large")
    );
}

#[tokio::test]
async fn a_repeat_gets_the_first_answer_from_any_node_and_after_a_seal_or_a_split() {
    let cluster = Cluster::start(3).await;
    cluster.create("t", json!({"ranges": 2})).await;
    let [a, b, c] = [0, 1, 2].map(|node| cluster.http(node));
    let body = json!({"records": (0..20).map(|n| json!({"key": n, "value": n})).collect::<Vec<_>>()});
    let mut first = post(&a, "producer=p&seq=5", &body).await.ok();
    assert_eq!((&first["duplicate"], first["appended"].as_array().unwrap().len()), (&json!(false), 2));
    first["duplicate"] = true.into();

    assert_eq!(post(&b, "producer=p&seq=5", &body).await.ok(), first);
    for change in ["0/seal", "1/split"] {
        a.post(&format!("/v1/topics/t/ranges/{change}"), "").await.ok();
        assert_eq!(post(&c, "producer=p&seq=5", &body).await.ok(), first, "after {change}");
    }
    assert_eq!(refused(post(&a, "producer=p&seq=4", &body).await, 409, "stale_sequence", "")["last_seq"], 5);
    assert_eq!(
        refused(post(&a, "producer=p&seq=5&format=raw", "other").await, 409, "sequence_reused", "")["last_seq"],
        5
    );
    assert_eq!(cluster.read_all(1, "t").await.len(), 20);
}

#[tokio::test]
async fn a_conditional_append_needs_the_ranges_end_and_its_own_keys() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({"ranges": 2})).await;
    let http = cluster.http(0);
    let home = post(&http, "format=raw&key=k", "a").await.ok()["appended"][0]["range"].as_u64().unwrap();
    let at = |expect| format!("format=raw&key=k&range={home}&expect={expect}");

    assert_eq!(refused(post(&http, &at(0), "b").await, 412, "unexpected_offset", "")["end_offset"], 1);
    let named = at(1) + "&producer=p&seq=1";
    assert_eq!(post(&http, &named, "b").await.ok()["duplicate"], false);
    assert_eq!(post(&http, &named, "b").await.ok()["duplicate"], true);
    refused(post(&http, &format!("format=raw&key=k&range={}", 1 - home), "c").await, 400, "wrong_range", "");
    assert_eq!(
        post(&http, &format!("format=lines&range={}", 1 - home), "c\nd").await.ok()["appended"][0]["range"],
        1 - home
    );
}

#[tokio::test]
async fn a_forwarded_produce_names_the_primary() {
    let cluster = Cluster::start(3).await;
    cluster.create("t", json!({})).await;
    let primary = cluster.primary("t").await;
    let forwarded = post(&cluster.http((primary + 1) % 3), "format=raw", "a").await;
    assert_eq!(forwarded.headers["waxwing-primary"], cluster.address(primary));
    assert!(!post(&cluster.http(primary), "format=raw", "a").await.headers.contains_key("waxwing-primary"));
}
