//! Getting a topic's records out and in again whole: `topic copy`, and `consume --json` with `produce --format records`.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rustix::process::Signal;
use serde_json::json;
use waxwing::{Checkpoint, Code, ProduceOptions, Record, StoredRecord};

use crate::fixture::{Cluster, Writers, until};

/// One of each kind that a copy could get wrong.
fn awkward_records() -> Vec<Record> {
    let mut with_headers = Record::new("line\r\nbreak").with_key("a");
    with_headers.headers =
        vec![("h".into(), "1".into()), ("h".into(), Bytes::from_static(b"\xff\0")), (String::new(), Bytes::new())];
    let mut old = Record::new(&b"\xfe\xff"[..]).with_key(&b"\x80"[..]);
    old.timestamp = Some(SystemTime::UNIX_EPOCH + Duration::from_millis(1500));
    let tombstone = Record::default().with_key("a");
    vec![with_headers, old, tombstone, Record::new("").with_key(""), Record::default(), Record::new("null")]
}

/// Each key's records in order. Those without a key have no order, and are sorted.
fn by_key(records: Vec<StoredRecord>) -> BTreeMap<Option<Bytes>, Vec<Record>> {
    let mut keys = BTreeMap::<_, Vec<Record>>::new();
    for record in records {
        keys.entry(record.key.clone()).or_default().push(record.into());
    }
    keys.entry(None).or_default().sort_by_key(|record| (record.timestamp, record.value.clone()));
    keys
}

/// A topic `t` whose keys have records on both sides of a split and of a merge.
async fn cluster_with_awkward_topic() -> Cluster {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({"segment_bytes": "1MiB", "retention_age": "7d"})).await;
    let client = cluster.client();
    let produce = async || client.produce("t", &awkward_records(), &ProduceOptions::default()).await.unwrap();
    produce().await;
    client.split("t", 0).await.unwrap();
    produce().await;
    client.merge("t", 1).await.unwrap();
    produce().await;
    cluster
}

#[tokio::test]
async fn what_consume_prints_as_json_is_loaded_again_whole_and_once() {
    let cluster = cluster_with_awkward_topic().await;
    let backup = cluster.command("consume t --json").run().await.ok().to_owned();
    let original = by_key(cluster.read_all(0, "t").await);
    for (topic, saved) in
        [("plain", backup.clone()), ("windows", format!("\u{feff}{}", backup.replace('\n', "\r\n\r\n")))]
    {
        cluster.create(topic, json!({"ranges": 2})).await;
        for _ in 0..2 {
            cluster
                .command(&format!("produce {topic} --format Records --producer p"))
                .feed(saved.as_bytes())
                .await
                .ok();
        }
        assert_eq!(by_key(cluster.read_all(0, topic).await), original);
    }

    cluster.create("page", json!({})).await;
    let records = cluster.http(0).drain("t", "", &[]).await;
    cluster.http(0).post("/v1/topics/page/records", json!({"records": records})).await.ok();
    assert_eq!(by_key(cluster.read_all(0, "page").await), original);

    cluster.command("produce t --format records").feed(b"{\"id\": 7}\n").await.fails("line 1: unknown field `id`");
    cluster.command("produce t --format records --key-field id").run().await.fails("only with --format lines");
}

#[tokio::test]
async fn a_copy_keeps_every_field_and_the_settings_and_a_second_run_adds_only_what_is_new() {
    let source = cluster_with_awkward_topic().await;
    let other = Cluster::start_with(1, &["--producer-expiry", "1ms"]).await;
    let copy = format!("topic copy t u --json --to-url {}", other.urls());
    assert_eq!(source.command(&copy).run().await.json()["copied"], 18);
    assert_eq!(other.client().topic("u").await.unwrap().settings, source.client().topic("t").await.unwrap().settings);

    // The destination forgets the copy's producers, so only the checkpoint is left to go by.
    other.client().seal("u", 0).await.unwrap();
    assert_eq!(source.command(&copy).run().await.json()["copied"], 0);
    source.command("produce t").feed(b"new\n").await.ok();
    assert_eq!(source.command(&copy).run().await.json()["copied"], 1);
    assert_eq!(by_key(other.read_all(0, "u").await), by_key(source.read_all(0, "t").await));
}

#[tokio::test]
async fn a_standby_that_is_killed_again_and_again_ends_with_each_record_once_and_in_order() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({"ranges": 2})).await;
    cluster.create("standby", json!({"ranges": 3})).await;
    let client = cluster.client();
    let copied =
        async || client.topic("standby").await.unwrap().ranges.iter().map(|range| range.record_count()).sum::<u64>();
    let mut writers = Writers::start(&client, "t");
    for round in 0..2 {
        let before = copied().await;
        let running = cluster.command("topic copy t standby --follow").spawn();
        until("it copies", copied, |now| *now > before + 200).await;
        client.split("t", round).await.unwrap();
        writers.advance().await;
        running.end(Signal::KILL).await;
    }
    writers.finish().await;
    let last = cluster.command("topic copy t standby").run().await;
    assert!(last.ok().starts_with("copied") && last.stderr.contains("did not end cleanly"), "{last:?}");
    assert_eq!(by_key(cluster.read_all(0, "standby").await), by_key(cluster.read_all(0, "t").await));
}

#[tokio::test]
async fn a_copy_that_would_mix_or_double_records_is_refused() {
    let cluster = cluster_with_awkward_topic().await;
    let run = async |words: &str| cluster.command(words).run().await;
    run("topic copy t t").await.fails("copied to itself");
    run("topic copy absent u").await.fails("the source: there is no topic absent");
    cluster.create("used", json!({})).await;
    cluster.command("produce used").feed(b"x\n").await.ok();
    run("topic copy t used").await.fails("has records that no copy put there");

    let running = cluster.command("topic copy t u --follow").spawn();
    let client = cluster.client();
    until("it is under way", async || client.checkpoint("u").await.map_or(0, |found| found.revision), |at| *at > 1)
        .await;
    let second = run("topic copy t u").await;
    assert!(second.stderr.contains("another copy to u is running"), "{second:?}");
    running.end(Signal::TERM).await.ok();
    run("topic copy used u").await.fails("u is a copy of another topic");
    assert_eq!(cluster.read_all(0, "u").await.len(), 18);

    assert_eq!(client.save_checkpoint("u", &Checkpoint::default()).await.unwrap_err().code, Code::CheckpointConflict);
}
