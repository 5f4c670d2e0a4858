//! The commands that talk to a cluster.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::{Cluster, Port, until, waxwing};

fn ndjson(lines: std::ops::Range<usize>) -> String {
    lines.map(|n| format!("{{\"id\": {}, \"n\": {n}, \"text\": \"{:é<60}\"}}\n", n % 97, "日本語")).collect()
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[tokio::test]
async fn a_file_goes_in_through_one_node_and_comes_back_line_for_line_through_another() {
    let cluster = Cluster::start(3).await;
    let lock_file = include_str!("../../Cargo.lock");
    let generated = ndjson(0..20_000);
    let as_saved = format!("\u{feff}{}", generated.replace('\n', "\r\n\r\n").trim_end());
    for (topic, saved, clean) in
        [("lock", lock_file, &lock_file.replace("\n\n", "\n")), ("ndjson", &as_saved, &generated)]
    {
        fs::write(cluster.dir.path().join("input"), saved).unwrap();
        cluster.command(&format!("topic create {topic} --segment-bytes 1MiB")).run().await.ok();
        let produced =
            cluster.command(&format!("produce {topic} input --json --url {}", cluster.address(0))).run().await;
        assert_eq!(produced.json()["produced"], clean.lines().count());
        let consumed = cluster.command(&format!("consume {topic} --url http://{}", cluster.address(1))).run().await;
        assert!(consumed.ok() == clean, "{topic} came back changed");
    }
}

#[tokio::test]
async fn a_named_produce_that_is_killed_halfway_and_run_again_leaves_each_line_once() {
    let cluster = Cluster::start(3).await;
    cluster.create("t", json!({"ranges": 4})).await;
    let half = ndjson(0..10_000);
    let mut text = ndjson(0..20_000);
    let produce = async |text: &str| {
        fs::write(cluster.dir.path().join("input"), text).unwrap();
        cluster.command("produce t input --producer load --key-field id --json").run().await
    };

    // Through a pipe, so that it cannot finish before it is killed.
    let mut killed = cluster.command("produce t --producer load --key-field id").spawn();
    killed.write(half.as_bytes()).await;
    until("some are stored", async || cluster.read_all(0, "t").await.len(), |&stored| stored > 0).await;
    killed.end(Signal::KILL).await;
    cluster.client().split("t", 1).await.unwrap();

    assert!(produce(&text).await.json()["produced"].as_u64().unwrap() >= 10_000);
    assert_eq!(produce(&text).await.json(), json!({"produced": 0, "skipped": 20_000}));
    text += &ndjson(20_000..20_005);
    assert_eq!(produce(&text).await.json(), json!({"produced": 5, "skipped": 20_000}));
    produce(&text.replacen("\"n\": 7,", "\"n\": 8,", 1)).await.fails("does not begin with the 20005 records");
    assert!(sorted(cluster.command("consume t").run().await.ok()) == sorted(&text), "a line is missing or repeated");
}

#[tokio::test]
async fn a_failure_is_one_line_that_names_the_cause() {
    let cluster = Cluster::start_with(1, &["--max-record-bytes=1MiB"]).await;
    cluster.create("t", json!({})).await;
    cluster
        .command("produce t --key-field id")
        .feed(b"{\"id\": 1}\n\n{\"di\": 2}\n")
        .await
        .fails("line 3: the key field");
    assert_eq!(cluster.command("consume t").run().await.ok(), "{\"id\": 1}\n");
    cluster.command("produce t").feed(b"\xff\xfea\0\n\0").await.fails("UTF-16");
    fs::write(cluster.dir.path().join("long"), format!("a\n{}\nb\n", "x".repeat(2 << 20))).unwrap();
    cluster.command("produce t long").run().await.fails("line 2: ");

    for (words, cause) in [
        ("produce t missing.txt", "missing.txt"),
        ("consume absent", "absent"),
        ("consume t --from soon", "earliest"),
        ("consume t --range 0 --group g", "--group"),
        ("topic create u --segment-age 5", "--segment-age"),
        ("topic show \x1b[2J", "name"),
        ("topic set t", "setting"),
        ("topics", "topic"),
        ("cluster force-seal t", "blocked"),
        ("bench failover", "--url"),
        ("bench append --slow-sync 2ms", "--url"),
        ("bench consume --cold", "--url"),
        ("bench append --format lines --keyed", "a line has no key"),
    ] {
        let ran = cluster.command(words).run().await;
        ran.fails(cause);
        assert!(!ran.stderr.contains('\x1b'));
    }
    let unused = Port::any();
    waxwing(&format!("topic list --url {unused}")).run().await.fails(&format!("cannot reach {unused}"));
}

#[tokio::test]
async fn topics_are_managed_from_the_command_line() {
    let cluster = Cluster::start(1).await;
    let run = async |words| cluster.command(words).run().await;
    assert_eq!(run("topic create t --retention-age 7d --json").await.json()["settings"]["retention_age"], "7d");
    let changed = run("topic set t --retention-age None --retention-bytes 1gib --json").await.json();
    assert_eq!(
        [&changed["settings"]["retention_age"], &changed["settings"]["retention_bytes"]],
        [&Value::Null, &json!(1 << 30)]
    );
    cluster.command("produce t").feed(b"a\n").await.ok();
    run("topic seal t").await.ok();
    assert_eq!(run("topic segments t --json").await.json()["segments"][0]["state"], "sealed");
    assert!(run("topic split t").await.ok().contains("closed"));
    run("topic merge t").await.fails("1,2");
    run("topic merge t 1").await.ok();
    assert_eq!(run("topic list").await.ok(), "TOPIC  RANGES  REPLICAS  RECORDS\nt      1       3         1\n");
    assert!(run("cluster status").await.ok().contains(&cluster.address(0)));
    run("cluster heal").await.ok();
    run("topic delete t").await.ok();
    run("topic show t").await.fails("t");
}

#[tokio::test]
async fn consume_stops_at_a_limit_goes_on_from_a_cursor_and_follows_a_slow_stream() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({})).await;
    cluster.command("produce t").feed(b"a\nb\nc\n").await.ok();
    let first = cluster.command("consume t --limit 2 --show-cursor").run().await;
    assert_eq!(first.ok(), "a\nb\n");
    let rest = cluster.command(&format!("consume t --json --cursor {}", first.stderr.trim())).run().await.json();
    assert_eq!([&rest["offset"], &rest["value"]], [&json!(2), &json!("c")]);
    assert_eq!(cluster.command("consume t --range 0 --offset 1").run().await.ok(), "b\nc\n");

    let mut follower = cluster.command("consume t --follow").spawn();
    let mut producer = cluster.command("produce t").spawn();
    for line in ["slow", "slower"] {
        producer.write(format!("{line}\n").as_bytes()).await;
        follower.line_with(line).await;
    }
}

#[tokio::test]
async fn consume_in_a_group_reports_a_gap_once_and_then_goes_on_past_it() {
    let cluster = Cluster::start_with(1, &["--heal-interval=100ms"]).await;
    cluster.create("t", json!({})).await;
    cluster.command("produce t").feed(b"a\nb\n").await.ok();
    let run = |words| cluster.command(words).run();
    assert_eq!(run("consume t --group g --limit 1").await.ok(), "a\n");
    run("topic set t --retention-age 1ms").await.ok();
    let start = async || cluster.client().topic("t").await.unwrap().ranges[0].start_offset;
    crate::fixture::until("retention has passed the group", start, |start| *start == 2).await;
    run("topic set t --retention-age none").await.ok();
    cluster.command("produce t").feed(b"c\n").await.ok();

    run("consume t --group g").await.fails("run this command again to go on: `waxwing consume t --group g`");
    assert_eq!(cluster.client().group("t", "g").await.unwrap().members, []);
    assert_eq!(run("consume t --group g").await.ok(), "c\n");
}

#[tokio::test]
async fn consume_in_a_group_commits_what_it_printed() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({})).await;
    let run = async |words| cluster.command(words).run().await;
    cluster.command("produce t").feed(b"a\nb\nc\n").await.ok();
    assert_eq!(run("consume t --group g --limit 1").await.ok(), "a\n");
    assert_eq!(run("group list t").await.ok(), "GROUP  MEMBERS  LAG\ng      0        2\n");
    assert_eq!(run("consume t --group g").await.ok(), "b\nc\n");
    assert_eq!(run("consume t --group g").await.ok(), "");

    run("group reset t g --from earliest").await.ok();
    let mut follower = cluster.command("consume t --group g --follow").spawn();
    follower.line_with("c").await;
    follower.end(Signal::INT).await.ok();
    let group = run("group show t g --json").await.json();
    assert_eq!([&group["lag"], &group["members"]], [&json!(0), &json!([])]);
    run("group delete t g").await.ok();
    run("group show t g").await.fails("g");
}
