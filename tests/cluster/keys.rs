//! Reading one key, and appending on a condition on it.

use serde_json::{Value, json};
use waxwing::{Code, ReadOptions, Record, Start};

use crate::fixture::{Cluster, Http, Reply};

const RECORDS: &str = "/v1/topics/t/records";

async fn put(http: &Http, key: &str, value: &str) {
    http.post(RECORDS, json!({"records": [{"key": key, "value": value}, {"key": "other", "value": "noise"}]}))
        .await
        .ok();
}

async fn put_if(http: &Http, query: &str, cursor: &str, value: &str) -> Reply {
    http.post(&format!("{RECORDS}?format=raw&key=a&unchanged_since={cursor}{query}"), value).await
}

fn cursor_in(answer: &Value) -> String {
    answer["cursor"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_key_is_read_and_tailed_through_splits_and_merges_from_any_start() {
    let cluster = Cluster::start(3).await;
    cluster.create("t", json!({})).await;
    let http = cluster.http(1);
    let mut tail = cluster.http(2).events(&format!("{RECORDS}?key=a"), None).await;
    put(&http, "a", "1").await;
    let of_topic = http.get(RECORDS).await.cursor();
    cluster.client().split("t", 0).await.unwrap();
    put(&http, "a", "2").await;
    let until = http.get(&format!("{RECORDS}?from=latest")).await.cursor();
    cluster.client().merge("t", 1).await.unwrap();
    put(&http, "a", "3").await;

    let read = async |query: &str| http.get(&format!("{RECORDS}?{query}")).await;
    assert_eq!(read("key=a").await.values(), ["1", "2", "3"]);
    assert_eq!(read("key_base64=YQ==&from=1h").await.values(), ["1", "2", "3"]);
    assert_eq!(read(&format!("key=a&cursor={of_topic}")).await.values(), ["2", "3"]);
    assert_eq!(read(&format!("key=a&until={until}")).await.values(), ["1", "2"]);
    assert_eq!(read("key=a&range=0").await.values(), ["1"]);
    assert!(read("key=a&from=latest").await.values().is_empty() && read("key=A").await.values().is_empty());
    let mut tailed = Vec::new();
    while tailed.len() < 3 {
        tailed.extend(tail.next().await.unwrap().data.map(|record| record["value"].clone()));
    }
    assert_eq!(tailed, ["1", "2", "3"]);
    assert_eq!(cluster.command("consume t --key a").run().await.ok(), "1\n2\n3\n");

    let of_key = read("key=a&limit=1").await.cursor();
    assert_eq!(read(&format!("key=a&cursor={of_key}")).await.values(), ["2", "3"]);
    read(&format!("cursor={of_key}")).await.problem(400, "invalid_cursor", "belongs to one key");
    read(&format!("key=b&cursor={of_key}")).await.problem(400, "invalid_cursor", "another key");
    read("key=a&key_base64=YQ==").await.problem(400, "invalid_request", "not both");
    read("key_base64=a").await.problem(400, "invalid_request", "base64");
}

#[tokio::test]
async fn a_key_that_is_empty_or_not_text_is_read_like_any_other() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({"ranges": 4})).await;
    let keys: [&'static [u8]; 3] = [b"", b"\xfb\xff\x00", b"a b&c=+"];
    let mut records = keys.map(|key| Record::new(key).with_key(key)).to_vec();
    records.push(Record::new("keyless"));
    cluster.client().producer("t").send(&records).await.unwrap();
    for key in keys {
        let mut options = ReadOptions::from(Start::Earliest);
        options.key = Some(key.into());
        let found = cluster.client().read("t", &options).await.unwrap().records;
        assert_eq!(found.iter().map(|record| record.value.as_deref()).collect::<Vec<_>>(), [Some(key)]);
    }
}

#[tokio::test]
async fn a_condition_holds_through_a_roll_a_failover_and_a_split_and_a_repeat_is_no_conflict() {
    let mut cluster = Cluster::start(3).await;
    cluster.create("t", json!({})).await;
    let primary = cluster.primary("t").await;
    let http = cluster.http((primary + 1) % 3);
    let first = http.get(&format!("{RECORDS}?key=a")).await.cursor();
    put(&http, "b", "not a conflict").await;
    let second = cursor_in(&put_if(&http, "&producer=p&seq=1", &first, "1").await.ok());

    cluster.kill(primary);
    cluster.client().producer("t").send(&[Record::new("waits for the failover")]).await.unwrap();
    cluster.client().seal("t", 0).await.unwrap();
    cluster.client().split("t", 0).await.unwrap();
    let repeat = put_if(&http, "&producer=p&seq=1", &first, "1").await.ok();
    assert_eq!((&repeat["duplicate"], cursor_in(&repeat)), (&json!(true), second.clone()));
    for query in ["", "&producer=q&seq=1"] {
        let conflict = put_if(&http, query, &first, "stale").await.problem(412, "key_changed", "read the key");
        assert_eq!(conflict["outcome"], "none");
    }
    let third = cursor_in(&put_if(&http, "", &second, "2").await.ok());
    put(&http, "a", "3").await;
    put_if(&http, "", &third, "stale").await.problem(412, "key_changed", "read the key");
    assert_eq!(http.get(&format!("{RECORDS}?key=a")).await.values(), ["1", "2", "3"]);
}

#[tokio::test]
async fn a_condition_that_makes_no_sense_is_refused_and_stores_nothing() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({})).await;
    cluster.create("u", json!({})).await;
    let http = cluster.http(0);
    let cursor = http.get(RECORDS).await.cursor();
    for (records, cause) in [
        (json!([{"value": "v"}]), "record 0 has none"),
        (json!([{"key": "a"}, {"key": "b"}]), "record 1 differs"),
        (json!([]), "there is no record"),
    ] {
        let sent = http.post(&format!("{RECORDS}?unchanged_since={cursor}"), json!({"records": records})).await;
        assert_eq!(sent.problem(400, "invalid_request", cause)["outcome"], "none");
    }
    let foreign = http.get("/v1/topics/u/records?key=a").await.cursor();
    put_if(&http, "", &foreign, "v").await.problem(400, "invalid_cursor", "another topic");
    let of_b = http.get(&format!("{RECORDS}?key=b")).await.cursor();
    put_if(&http, "", &of_b, "v").await.problem(400, "invalid_cursor", "another key");
    put_if(&http, "", "", "v").await.problem(400, "invalid_cursor", "damaged");
    put_if(&http, "&range=0&expect=0", &cursor, "v").await.problem(400, "invalid_request", "without range");
    assert!(cluster.read_all(0, "t").await.is_empty());
}

#[tokio::test]
async fn a_cursor_that_retention_has_passed_proves_nothing() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({"retention_age": "100ms"})).await;
    let http = cluster.http(0);
    let cursor = http.get(RECORDS).await.cursor();
    put(&http, "a", "1").await;
    let client = cluster.client();
    let start = async || client.topic("t").await.unwrap().ranges[0].start_offset;
    crate::fixture::until("it has expired", start, |start| *start > 0).await;
    let sent = client.producer("t").send_if_unchanged(&[Record::new("2").with_key("a")], &cursor).await;
    assert_eq!(sent.unwrap_err().code, Code::CursorExpired);
}

#[tokio::test]
async fn the_command_line_appends_on_a_condition_and_prints_the_next_cursor() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({})).await;
    let first = cluster.command("consume t --key a --show-cursor").run().await.stderr;
    let append = async |cursor: &str, input: &[u8]| {
        cluster.command(&format!("produce t --key a --unchanged-since {}", cursor.trim())).feed(input).await
    };
    let second = append(&first, b"\xef\xbb\xbf1\r\n\r\n2").await.ok().to_owned();
    append(&first, b"stale\n").await.fails("the key has a record past the cursor");
    append(&second, b"3\n").await.ok();
    assert_eq!(cluster.command("consume t --key a").run().await.ok(), "1\n2\n3\n");
}

#[tokio::test]
async fn a_cursor_past_the_end_of_its_range_proves_nothing() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({})).await;
    let http = cluster.http(0);
    let cursor = http.get(&format!("{RECORDS}?range=0&offset=1000")).await.cursor();
    put_if(&http, "", &cursor, "1").await.problem(400, "invalid_cursor", "past the end");
    assert!(http.get(RECORDS).await.values().is_empty());
}
