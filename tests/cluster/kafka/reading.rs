//! Fetches, ends and epochs, and records that cross from one protocol to the other.

use std::time::{Duration, UNIX_EPOCH};

use bytes::Buf;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{FetchRequest, OffsetForLeaderEpochRequest};
use kafka_protocol::records::Record as KafkaRecord;
use serde_json::json;
use tokio::time::timeout;
use waxwing::Record;
use waxwing_storage::kafka::BatchHeader;

use super::{CODECS, T0, compressed, leader_through};
use crate::fixture::{Cluster, PATIENCE, Proxy, eventually, number, text, until};
use crate::kafka_client::requests::{self, LATEST, Partition, Producer, batch, batch_of, keyed, records_in};

#[tokio::test]
async fn what_kafka_clients_write_with_each_codec_is_read_over_http_through_any_node_and_by_key() {
    let cluster = Cluster::with_kafka(3).await;
    let mut leader = cluster.kafka_leader(0).await;
    let headers = [(crate::kafka_client::text("h"), Some("1".into()))].into_iter().collect();
    let records = [KafkaRecord { timestamp: 86_400_000, headers, ..keyed("a", Some("v")) }, keyed("b", None)];
    for codec in CODECS {
        leader.produce(T0, compressed(&batch_of(Producer::NONE, records.clone()), codec)).await.unwrap();
    }
    for is_sealed in [false, true] {
        if is_sealed {
            cluster.seal_every_range(0, "t").await;
        }
        for node in 0..3 {
            let read = cluster.read_all(node, "t").await;
            assert_eq!(read.len(), 10);
            for pair in read.chunks(2) {
                assert_eq!([text(&pair[0].key), text(&pair[0].value), text(&pair[1].key)], ["a", "v", "b"]);
                assert_eq!(pair[0].headers, [("h".to_owned(), "1".into())]);
                assert_eq!(pair[0].timestamp, UNIX_EPOCH + Duration::from_secs(86_400));
                assert_eq!(pair[1].value, None);
            }
            assert_eq!(cluster.http(node).get("/v1/topics/t/records?key=a").await.values(), ["v"; 5]);
        }
    }
}

#[tokio::test]
async fn a_key_written_over_http_is_fetched_from_the_partition_that_java_would_choose() {
    let cluster = Cluster::unstarted(1, &[]).found_with_kafka(json!({"partitions": 7})).await;
    cluster.client().producer("t").send(&[Record::new("v").with_key("abc")]).await.unwrap();
    // That is the murmur2 of "abc", as Kafka's own tests pin it.
    let partition = Partition { topic: "t", index: 479_470_107 % 7 };
    let fetched = records_in(&cluster.kafka(0).await.fetch(partition, 0).await);
    assert_eq!([text(&fetched[0].key), text(&fetched[0].value)], ["abc", "v"]);
}

#[tokio::test]
async fn a_topic_of_one_range_becomes_one_partition_at_its_first_batch_and_one_of_several_is_refused() {
    let cluster = Cluster::unstarted(1, &[]).found_with_kafka(json!({})).await;
    cluster.create("wide", json!({"ranges": 2})).await;
    let partitions = async || cluster.client().topic("t").await.unwrap().settings.partitions;
    let mut leader = cluster.kafka_leader(0).await;
    assert_eq!(partitions().await, None);
    assert_eq!(leader.produce(T0, batch(Producer::NONE, &["a"])).await, Ok(0));
    assert_eq!(partitions().await, Some(1));

    let wide = Partition { topic: "wide", index: 0 };
    assert_eq!(leader.produce(wide, batch(Producer::NONE, &["a"])).await, Err(ResponseError::InvalidTopicException));
    let listed = leader.ask(&requests::metadata("").with_topics(None)).await.unwrap();
    assert_eq!(listed.topics.len(), 1);
}

#[tokio::test]
async fn a_fetch_of_every_version_waits_for_its_least_bytes_through_a_roll_and_no_longer_than_it_may() {
    let cluster = Cluster::with_kafka(1).await;
    let mut writer = cluster.kafka_leader(0).await;
    let mut reader = cluster.kafka_leader(0).await;
    let topic_id = reader.ask(&requests::metadata("t")).await.unwrap().topics[0].topic_id;
    for (round, version) in (0..).zip(4..=16) {
        let mut fetch = T0.fetch(2 * round).with_min_bytes(500);
        fetch.topics[0].topic_id = topic_id;
        let empty = reader.ask_in(version, &fetch.clone().with_max_wait_ms(10)).await.unwrap();
        assert_eq!(records_in(&empty.responses[0].partitions[0]), []);

        reader.send_in(version, &fetch.with_max_wait_ms(i32::MAX)).await.unwrap();
        writer.produce(T0, batch(Producer::NONE, &["too little"])).await.unwrap();
        cluster.seal_every_range(0, "t").await;
        writer.produce(T0, batch(Producer::NONE, &[&"enough".repeat(100)])).await.unwrap();
        let answer = timeout(PATIENCE / 2, reader.receive_in::<FetchRequest>(version)).await.unwrap().unwrap();
        assert_eq!(records_in(&answer.responses[0].partitions[0]).len(), 2, "version {version}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_leader_that_is_cut_off_gives_no_false_end_and_its_successor_knows_where_its_epoch_ended() {
    let mut cluster = Cluster::unstarted(3, &[]);
    let proxy = Proxy::before(&mut cluster, 3).await;
    let cluster = cluster.found_with_kafka(json!({"partitions": 1})).await;
    let mut old_leader = cluster.kafka_leader(0).await;
    assert_eq!(old_leader.produce(T0, batch(Producer::NONE, &["a", "b"])).await, Ok(0));

    let old = cluster.primary("t").await;
    let others = [(old + 1) % 3, (old + 2) % 3];
    proxy.stall(others.into_iter().flat_map(|other| [(old, other), (other, old)]));
    let through = cluster.kafka_address(others[0]);
    eventually("another node leads", async || {
        let described = super::dial(through.clone()).await.unwrap().ask(&requests::metadata("t")).await.unwrap();
        requests::leader_in(&described, 0).filter(|leader| *leader != cluster.kafka_address(old)).ok_or(described)
    })
    .await;
    let mut leader = leader_through(&through, T0).await;
    assert_eq!(leader.produce(T0, batch(Producer::NONE, &["c"])).await, Ok(2));

    assert_eq!(old_leader.offset_at(T0, LATEST).await, Err(ResponseError::NotLeaderOrFollower));
    assert_eq!(old_leader.fetch(T0, 3).await.error_code, ResponseError::NotLeaderOrFollower.code());
    let unheard_of = old_leader.ask(&requests::metadata("newer")).await.unwrap();
    assert_eq!(unheard_of.topics[0].error_code, ResponseError::LeaderNotAvailable.code());

    let first_epoch = OffsetForLeaderPartition::default().with_leader_epoch(0);
    let topic = OffsetForLeaderTopic::default().with_topic(crate::kafka_client::text("t").into());
    let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic.with_partitions(vec![first_epoch])]);
    assert_eq!(leader.ask(&request).await.unwrap().topics[0].partitions[0].end_offset, 2);
    let epochs: Vec<_> =
        records_in(&leader.fetch(T0, 2).await).iter().map(|record| record.partition_leader_epoch).collect();
    assert_eq!(epochs, [1]);
}

#[tokio::test]
async fn a_consumer_reaches_the_end_of_a_partition_whose_last_batch_compaction_has_emptied() {
    let settings = json!({"partitions": 1, "compact": true, "compact_after": "0s", "tombstone_age": "0s"});
    let cluster = Cluster::unstarted(1, &[]).found_with_kafka(settings).await;
    let mut leader = cluster.kafka_leader(0).await;
    let rows =
        batch_of(Producer::at(7, 0), [keyed("gone", Some("1")), keyed("kept", Some("1")), keyed("gone", Some("2"))]);
    let deletion = batch_of(Producer::at(7, 3), [keyed("gone", None)]);
    leader.produce(T0, compressed(&rows, CODECS[4])).await.unwrap();
    leader.produce(T0, deletion.clone()).await.unwrap();
    until("one record is left", async || cluster.read_all(0, "t").await.len(), |count| *count == 1).await;

    // A consumer goes on from the last offset that a batch's header claims.
    let mut position = 0;
    let mut kept = Vec::new();
    while position < 4 {
        let fetched = leader.fetch(T0, position).await;
        kept.extend(records_in(&fetched).into_iter().map(|record| (record.offset, record.key.unwrap())));
        let mut batches = fetched.records.unwrap();
        assert!(!batches.is_empty(), "a consumer is stuck at {position}");
        while !batches.is_empty() {
            let last_delta = BatchHeader::decode(&batches).unwrap().last_offset_delta;
            position = batches.get_i64() + i64::from(last_delta) + 1;
            let size = batches.get_u32();
            batches.advance(size as usize);
        }
    }
    assert_eq!(kept, [(1, "kept".into())]);
    assert_eq!(leader.produce(T0, deletion).await, Ok(3), "compaction has lost the producer");
}

#[tokio::test]
async fn a_copy_keeps_each_record_in_its_partition_also_after_the_source_has_got_more() {
    let cluster = Cluster::unstarted(1, &[]).found_with_kafka(json!({"partitions": 2})).await;
    let mut broker = cluster.kafka_leader(0).await;
    for partitions in [2, 4] {
        cluster.command(&format!("topic set t --partitions {partitions}")).run().await.ok();
        for index in 0..partitions {
            let records = [keyed("in every partition", Some(&index.to_string())), requests::record("keyless")];
            broker.produce(Partition { index, ..T0 }, batch_of(Producer::NONE, records)).await.unwrap();
        }
        cluster.command("topic copy t twin").run().await.ok();
        for index in 0..partitions {
            let copied = broker.values(Partition { topic: "twin", index }).await;
            assert_eq!(copied, broker.values(Partition { index, ..T0 }).await);
        }
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn batches_that_are_a_thousandth_of_their_records_are_searched_and_compacted_under_a_memory_cap() {
    let cluster = Cluster::unstarted(1, &["--compact-rate", "1GiB"]).found_with_kafka(json!({"partitions": 1})).await;
    let mut leader = cluster.kafka_leader(0).await;
    let value = "0".repeat(4 << 20);
    for key in 0..100 {
        let batch = batch_of(Producer::NONE, [keyed(&key.to_string(), Some(&value)), keyed("shared", Some(&value))]);
        leader.produce(T0, compressed(&batch, CODECS[4])).await.unwrap();
    }
    cluster.cap_memory_growth(0, 256 << 20);
    assert_eq!(cluster.http(0).get("/v1/topics/t/records?key=shared&limit=1").await.values().len(), 1);

    cluster.command("topic set t --compact=true --compact-after 0s").run().await.ok();
    let count = async || cluster.client().topic("t").await.unwrap().ranges[0].record_count();
    until("it is compacted", count, |count| *count == 101).await;
}

#[tokio::test]
async fn deleted_records_are_hidden_from_http_at_once_and_their_segments_are_dropped() {
    let cluster = Cluster::with_kafka(1).await;
    let mut leader = cluster.kafka_leader(0).await;
    for values in [["a", "b"], ["c", "d"]] {
        leader.produce(T0, batch(Producer::NONE, &values)).await.unwrap();
        cluster.seal_every_range(0, "t").await;
    }
    let trimmed = leader.ask(&T0.delete_records(3)).await.unwrap();
    assert_eq!(trimmed.topics[0].partitions[0].low_watermark, 3);
    assert_eq!(cluster.http(0).get("/v1/topics/t/records").await.values(), ["d"]);
    until("a segment is dropped", async || cluster.segments("t").await[0].base_offset, |base| *base == 2).await;
}

#[tokio::test]
async fn a_consumer_of_large_pages_gets_what_it_asks_for_whether_it_goes_on_or_seeks() {
    let cluster = Cluster::with_kafka(1).await;
    let mut leader = cluster.kafka_leader(0).await;
    let values: Vec<_> = (0..40).map(|number| number.to_string().repeat(100_000)).collect();
    for value in &values {
        leader.produce(T0, batch(Producer::NONE, &[value])).await.unwrap();
    }
    for offset in [0, 25, 3] {
        assert_eq!(records_in(&leader.fetch(T0, offset).await)[0].offset, offset);
    }
    assert!(leader.values(T0).await == values);
}

#[tokio::test]
async fn a_restarted_leader_of_a_blocked_partition_does_not_show_it_as_empty() {
    let mut cluster = Cluster::with_kafka(5).await;
    cluster.kafka_leader(0).await.produce(T0, batch(Producer::NONE, &["acknowledged"])).await.unwrap();
    let replicas: Vec<_> = cluster.segments("t").await[0].replicas.iter().map(|name| number(name)).collect();
    replicas.iter().for_each(|node| cluster.kill(*node));
    cluster.boot(replicas[0]);
    let blocked = async || cluster.client_of(replicas[0]).cluster().await.is_ok_and(|view| !view.blocked.is_empty());
    until("the range is blocked", blocked, |is_blocked| *is_blocked).await;
    let fetched = cluster.kafka(replicas[0]).await.fetch(T0, 0).await;
    assert_eq!(requests::check(fetched.error_code), Err(ResponseError::NotLeaderOrFollower));
}

#[tokio::test]
async fn a_lost_segment_fails_only_the_searches_by_time_that_reach_it_and_holds_up_no_drain() {
    let mut cluster = Cluster::with_kafka(1).await;
    for value in ["before", "lost", "after"] {
        cluster.kafka_leader(0).await.produce(T0, batch(Producer::NONE, &[value])).await.unwrap();
        cluster.seal_every_range(0, "t").await;
    }
    cluster.healthy().await;
    let lost = cluster.segments("t").await[1].id;
    std::fs::write(cluster.data_dir(0).join(format!("segments/{lost:020}.log")), "rot").unwrap();
    eventually("it is given up", async || cluster.client().force_seal(lost, true).await).await;
    assert_eq!(cluster.kafka_leader(0).await.offset_at(T0, 0).await, Ok(0));

    cluster.join();
    cluster.command("topic set t --replicas 1").run().await.ok();
    cluster.healthy().await;
    assert!(cluster.command("cluster drain n0").run().await.ok().contains("can be removed"));
}

#[tokio::test]
async fn records_are_not_deleted_from_a_topic_that_is_only_compacted() {
    let cluster = Cluster::unstarted(1, &[]).found_with_kafka(json!({"partitions": 1, "compact": true})).await;
    let mut leader = cluster.kafka_leader(0).await;
    leader.produce(T0, batch_of(Producer::NONE, [keyed("k", Some("only"))])).await.unwrap();
    let trimmed = leader.ask(&T0.delete_records(1)).await.unwrap();
    assert_eq!(requests::check(trimmed.topics[0].partitions[0].error_code), Err(ResponseError::PolicyViolation));
}
