//! Compacted topics, as their readers and writers see them.

use serde_json::json;
use waxwing::{Code, Poll, ProduceOptions, ReadOptions, Record, Start};

use crate::fixture::{Cluster, text, until};

fn row(key: &str, value: &str) -> Record {
    Record::new(value.to_owned()).with_key(key.to_owned())
}

impl Cluster {
    async fn with_changelog(nodes: usize, tombstone_age: &str) -> Self {
        let cluster = Self::start(nodes).await;
        cluster.create("t", json!({"compact": true, "compact_after": "0s", "tombstone_age": tombstone_age})).await;
        cluster
    }

    /// Waits until the topic is counted as having this many records, and returns each as `range/offset key=value`.
    async fn compacted_to(&self, records: u64) -> Vec<String> {
        let client = self.client();
        let count =
            async || client.topic("t").await.unwrap().ranges.iter().map(|range| range.record_count()).sum::<u64>();
        until("it is compacted", count, |count| *count == records).await;
        let describe = |record: waxwing::StoredRecord| {
            let value = record.value.as_ref().map_or("deleted", |_| text(&record.value));
            format!("{}/{} {}={value}", record.range, record.offset, text(&record.key))
        };
        self.read_all(0, "t").await.into_iter().map(describe).collect()
    }
}

#[tokio::test]
async fn each_keys_last_record_stays_at_its_offset_and_counts_lag_and_metrics_agree() {
    let mut cluster = Cluster::with_changelog(3, "1d").await;
    let client = cluster.client();
    let rows = [row("a", "1"), row("b", "1"), row("a", "2"), row("c", "1"), Record::tombstone("b"), row("a", "3")];
    client.producer("t").send(&rows).await.unwrap();
    assert_eq!(cluster.compacted_to(3).await, ["0/3 c=1", "0/4 b=deleted", "0/5 a=3"]);

    let mut poll = Poll::new("m");
    poll.limit = 1;
    let page = client.poll("t", "g", &poll).await.unwrap();
    assert_eq!(client.group("t", "g").await.unwrap().lag, 3);
    client.commit("t", "g", "m", &page.cursor).await.unwrap();
    assert_eq!(client.group("t", "g").await.unwrap().lag, 2);

    let shown = async || cluster.command("topic show t").run().await.ok().to_owned();
    until("the pass has ended", shown, |shown| shown.contains("last finished") && shown.contains("0 B pending")).await;
    let leader = cluster.leader().await;
    let metrics = String::from_utf8(cluster.http(leader).get("/metrics").await.body.to_vec()).unwrap();
    for series in ["topic_records{topic=\"t\"} 3\n", "topic_compaction_pending_bytes{topic=\"t\"} 0\n"] {
        assert!(metrics.contains(series), "{metrics}");
    }
    let keyless = cluster.http(0).post("/v1/topics/t/records?format=raw", "v").await;
    keyless.problem(400, "invalid_request", "record 0 has no key");
}

#[tokio::test]
async fn a_reader_and_a_group_get_past_a_closed_range_that_has_been_emptied() {
    let cluster = Cluster::with_changelog(1, "1d").await;
    let client = cluster.client();
    let mut producer = client.producer("t");
    producer.send(&[row("a", "1"), row("b", "1")]).await.unwrap();
    let until_split = client.read("t", &Start::Latest.into()).await.unwrap().cursor;
    client.split("t", 0).await.unwrap();
    producer.send(&[row("a", "2"), row("b", "2")]).await.unwrap();
    assert!(cluster.compacted_to(2).await.iter().all(|record| record.ends_with("=2")));

    let mut options = ReadOptions::default();
    options.until = Some(until_split);
    assert!(client.read("t", &options).await.unwrap().records.is_empty());
    assert_eq!(cluster.read_from(0, "t", Start::Ago(std::time::Duration::from_secs(3600))).await.len(), 2);
    assert_eq!(cluster.command("consume t --group g").run().await.ok(), "2\n2\n");
    assert_eq!(client.group("t", "g").await.unwrap().lag, 0);
}

#[tokio::test]
async fn a_producer_is_remembered_when_its_records_are_gone_and_the_node_has_restarted() {
    let mut cluster = Cluster::with_changelog(1, "1d").await;
    let mut options = ProduceOptions::default();
    options.producer = Some(("p".into(), 7));
    cluster.client().produce("t", &[row("a", "old")], &options).await.unwrap();
    cluster.client().producer("t").send(&[row("a", "new")]).await.unwrap();
    cluster.compacted_to(1).await;
    cluster.kill(0);
    cluster.boot(0);
    cluster.healthy().await;
    assert!(cluster.client().produce("t", &[row("a", "old")], &options).await.unwrap().duplicate);
    assert_eq!(cluster.compacted_to(1).await, ["0/1 a=new"]);
}

#[tokio::test]
async fn a_tombstone_that_has_been_swept_does_not_let_a_stale_condition_through() {
    let cluster = Cluster::with_changelog(1, "0s").await;
    let mut producer = cluster.client().producer("t");
    producer.send(&[row("a", "1"), row("b", "1")]).await.unwrap();
    let cursor = cluster.client().read("t", &Start::Latest.into()).await.unwrap().cursor;
    let http = cluster.http(0);
    let met = http.get("/v1/topics/t/records?key=a").await.cursor();
    let never_met = http.get("/v1/topics/t/records?key=c").await.cursor();
    producer.send(&[Record::tombstone("a")]).await.unwrap();
    assert_eq!(cluster.compacted_to(1).await, ["0/1 b=1"]);
    http.get(&format!("/v1/topics/t/records?key=a&cursor={met}")).await.problem(
        410,
        "cursor_expired",
        "from the start",
    );
    assert!(http.get(&format!("/v1/topics/t/records?key=c&cursor={never_met}")).await.values().is_empty());
    let stale = producer.send_if_unchanged(&[row("a", "2")], &cursor).await;
    assert_eq!(stale.unwrap_err().code, Code::CursorExpired);
    producer.send_if_unchanged(&[row("b", "2")], &cursor).await.unwrap();
}

#[tokio::test]
async fn records_without_keys_from_before_stay_and_retention_still_drops_compacted_segments() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({})).await;
    let client = cluster.client();
    client.producer("t").send(&[Record::new("keyless"), row("a", "1"), row("a", "2")]).await.unwrap();
    cluster.command("topic set t --compact --compact-after 0s").run().await.ok();
    let count = async || cluster.read_all(0, "t").await.len();
    until("it is compacted", count, |count| *count == 2).await;
    assert_eq!(cluster.command("consume t").run().await.ok(), "keyless\n2\n");
    cluster.command("topic set t --retention-age 1ms").run().await.ok();
    assert!(cluster.compacted_to(0).await.is_empty());
}

#[tokio::test]
async fn a_compacted_topic_is_copied_and_recovered() {
    let mut cluster = Cluster::with_changelog(3, "1d").await;
    cluster.client().producer("t").send(&[row("a", "1"), row("b", "1"), row("a", "2")]).await.unwrap();
    let records = cluster.compacted_to(2).await;
    assert_eq!(cluster.command("topic copy t u --json").run().await.json()["copied"], 2);
    assert_eq!(cluster.client().topic("u").await.unwrap().settings.compact, Some(true));
    cluster.healthy().await;
    (0..3).for_each(|node| cluster.kill(node));
    assert_eq!(cluster.command("recover n0 --yes --json").run().await.json()["topics"][0]["records"], 2);
    cluster.boot(0);
    cluster.healthy().await;
    assert_eq!(cluster.compacted_to(2).await, records);
}

#[tokio::test]
async fn a_group_that_commits_offsets_gets_past_a_gap_at_the_end_of_a_closed_range() {
    let cluster = Cluster::with_changelog(1, "1d").await;
    let client = cluster.client();
    let mut producer = client.producer("t");
    producer.send(&[row("a", "1"), row("b", "1")]).await.unwrap();
    client.split("t", 0).await.unwrap();
    producer.send(&[row("b", "2")]).await.unwrap();
    cluster.compacted_to(2).await;
    let poll = Poll::new("m");
    assert_eq!(client.poll("t", "g", &poll).await.unwrap().records.len(), 1);
    client.commit_positions("t", "g", "m", &[(0, 1)].into(), None).await.unwrap();
    let values = async || {
        client
            .poll("t", "g", &poll)
            .await
            .unwrap()
            .records
            .iter()
            .map(|record| text(&record.value).to_owned())
            .collect::<Vec<_>>()
    };
    until("the children are leased", values, |values| *values == ["2"]).await;
}

#[tokio::test]
async fn a_slow_consume_lacks_no_key_that_was_rewritten_and_compacted_meanwhile() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({})).await;
    let mut producer = cluster.client().producer("t");
    // Several pages, so that the command waits for its reader long before it comes to the last key.
    let rows: Vec<_> = (0..5000).map(|key| row(&key.to_string(), &"x".repeat(200))).collect();
    producer.send(&rows).await.unwrap();
    producer.send(&[row("last", "old")]).await.unwrap();
    let mut consumers = ["consume t", "consume t --group g"].map(|words| cluster.command(words).spawn());
    for consume in &mut consumers {
        consume.next_line().await;
    }
    producer.send(&[row("last", "new")]).await.unwrap();
    cluster.command("topic set t --compact --compact-after 0s").run().await.ok();
    cluster.compacted_to(5001).await;
    for mut consume in consumers {
        consume.line_with("new").await;
        consume.wait().await.ok();
    }
}

#[tokio::test]
async fn a_copy_warns_of_a_deletion_that_it_has_missed_and_says_how_to_take_keyless_records() {
    let cluster = Cluster::start(1).await;
    cluster.create("t", json!({})).await;
    let mut producer = cluster.client().producer("t");
    producer.send(&[Record::new("keyless"), row("a", "1")]).await.unwrap();
    cluster.command("topic set t --compact --compact-after 0s --tombstone-age 0s").run().await.ok();
    let refused = cluster.command("topic copy t u").run().await;
    assert!(refused.stderr.contains("`waxwing topic set u --compact=false`"), "{}", refused.stderr);
    cluster.command("topic set u --compact=false").run().await.ok();
    assert_eq!(cluster.command("topic copy t u --json").run().await.json(), json!({"copied": 2, "gaps": 0}));

    producer.send(&[Record::tombstone("a")]).await.unwrap();
    let count = async || cluster.client().topic("t").await.unwrap().ranges[0].record_count();
    until("the tombstone has gone", count, |count| *count == 1).await;
    let copied = cluster.command("topic copy t u").run().await;
    assert!(copied.stderr.contains("may keep deleted keys"), "{}", copied.stderr);
}
