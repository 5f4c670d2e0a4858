//! Order, idempotence and bad batches.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use waxwing::{ProduceOptions, Record};
use waxwing_storage::kafka::{BatchHeader, Codec};

use super::{T0, leader_through, with_bad_crc};
use crate::fixture::{Cluster, eventually, until};
use crate::kafka_client::requests::{self, LATEST, Partition, Producer, batch, stored_at};

#[tokio::test]
async fn a_hundred_requests_in_flight_keep_their_order_across_rolls_without_idempotence() {
    let settings = json!({"partitions": 1, "segment_bytes": "4KiB"});
    let cluster = Cluster::unstarted(3, &[]).found_with_kafka(settings).await;
    let mut leader = cluster.kafka_leader(0).await;
    let values: Vec<_> = (0..300).map(|number| format!("{number:500}")).collect();
    for (round, values) in values.chunks(100).enumerate() {
        for value in values {
            leader.send(&T0.produce(batch(Producer::NONE, &[value]))).await.unwrap();
        }
        for index in 0..100 {
            assert_eq!(stored_at(&leader.receive::<ProduceRequest>().await.unwrap()), Ok(100 * round as i64 + index));
        }
    }
    assert_eq!(leader.values(T0).await, values);
    assert!(cluster.segments("t").await.len() >= 3);
}

#[tokio::test]
async fn five_batches_whose_answers_were_lost_with_their_primary_get_their_first_offsets_again() {
    let mut cluster = Cluster::with_kafka(3).await;
    let values = ["a", "b", "c", "d", "e"];
    let batches: Vec<_> =
        (0..).zip(values).map(|(sequence, value)| batch(Producer::at(7, sequence), &[value])).collect();
    let mut unheard = cluster.kafka_leader(0).await;
    for batch in &batches {
        unheard.send(&T0.produce(batch.clone())).await.unwrap();
    }
    let mut leader = cluster.kafka_leader(0).await;
    _ = until("all five are stored", async || leader.offset_at(T0, LATEST).await, |end| *end == Ok(5)).await;

    let primary = cluster.primary("t").await;
    cluster.kill(primary);
    let mut leader = cluster.kafka_leader((primary + 1) % 3).await;
    for (offset, batch) in (0..).zip(batches) {
        assert_eq!(leader.produce(T0, batch).await, Ok(offset));
    }
    assert_eq!(leader.values(T0).await, values);
}

#[tokio::test]
async fn a_new_producers_second_batch_is_not_stored_ahead_of_its_refused_first() {
    let cluster = Cluster::with_kafka(1).await;
    let mut leader = cluster.kafka_leader(0).await;
    let first = batch(Producer::at(7, 0), &["first"]);
    let second = batch(Producer::at(7, 1), &["second"]);
    for batch in [with_bad_crc(&first), second.clone(), first, second] {
        leader.send(&T0.produce(batch)).await.unwrap();
    }
    for expected in [Err(ResponseError::CorruptMessage), Err(ResponseError::OutOfOrderSequenceNumber), Ok(0), Ok(1)] {
        assert_eq!(stored_at(&leader.receive::<ProduceRequest>().await.unwrap()), expected);
    }
}

#[tokio::test]
async fn a_producer_goes_on_after_its_expiry_and_sequences_wrap() {
    let cluster = Cluster::unstarted(1, &["--producer-expiry", "1s"]).found_with_kafka(json!({"partitions": 1})).await;
    let mut leader = cluster.kafka_leader(0).await;
    assert_eq!(leader.produce(T0, batch(Producer::at(7, 0), &["before"])).await, Ok(0));

    // A producer can start anywhere once the partition has forgotten one, which it does at a roll.
    let across_the_wrap = batch(Producer::at(8, i32::MAX - 1), &["x", "y", "z"]);
    let first = eventually("the idle producer is forgotten", async || {
        tokio::time::sleep(Duration::from_millis(300)).await;
        cluster.seal_every_range(0, "t").await;
        leader.produce(T0, across_the_wrap.clone()).await
    })
    .await;
    assert_eq!(leader.produce(T0, across_the_wrap).await, Ok(first));
    assert_eq!(
        leader.produce(T0, batch(Producer::at(8, 0), &["gap"])).await,
        Err(ResponseError::OutOfOrderSequenceNumber)
    );
    assert_eq!(leader.produce(T0, batch(Producer::at(8, 1), &["wrapped"])).await, Ok(first + 3));
    assert_eq!(leader.produce(T0, batch(Producer::at(7, 1), &["after"])).await, Ok(first + 4));
}

#[tokio::test]
async fn a_node_that_does_not_lead_names_the_one_that_does_and_stores_nothing() {
    let cluster = Cluster::with_kafka(3).await;
    let primary = cluster.primary("t").await;
    let answer = cluster.kafka((primary + 1) % 3).await.ask(&T0.produce(batch(Producer::NONE, &["a"]))).await.unwrap();
    assert_eq!(stored_at(&answer), Err(ResponseError::NotLeaderOrFollower));
    let hinted = &answer.node_endpoints[0];
    assert_eq!(hinted.node_id, answer.responses[0].partition_responses[0].current_leader.leader_id);
    assert_eq!(format!("{}:{}", &*hinted.host, hinted.port), cluster.kafka_address(primary));
    assert_eq!(cluster.kafka_leader(0).await.offset_at(T0, LATEST).await, Ok(0));
}

#[tokio::test]
async fn a_named_request_that_is_sent_again_after_partitions_were_added_is_no_duplicate_of_other_records() {
    let cluster = Cluster::with_kafka(1).await;
    let client = cluster.client();
    let records: Vec<_> = (0..20).map(|key| Record::new("v").with_key(key.to_string())).collect();
    let mut options = ProduceOptions::default();
    options.producer = Some(("p".into(), 1));
    client.produce("t", &records, &options).await.unwrap();
    let mut aimed = options.clone();
    aimed.producer = Some(("q".into(), 1));
    aimed.range = Some(0);
    cluster.command("topic set t --partitions 2").run().await.ok();
    client.produce("t", &records, &aimed).await.unwrap();
    cluster.command("topic set t --partitions 3").run().await.ok();
    assert!(client.produce("t", &records, &aimed).await.unwrap().duplicate);
    let refused = client.produce("t", &records, &options).await.unwrap_err();
    assert_eq!(refused.code, waxwing::Code::SequenceReused);
    cluster.command("topic set t --partitions 2").run().await.fails("can only be raised");
    cluster.command("topic split t 0").run().await.fails("fixed partitions");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn huge_counts_and_batches_that_grow_to_gigabytes_are_refused_under_a_memory_cap_while_others_are_served() {
    let cluster = Cluster::with_kafka(1).await;
    let mut leader = cluster.kafka_leader(0).await;
    cluster.cap_memory_growth(0, 512 << 20);

    // Version 4 of Metadata, with no client id and 2^31 - 1 topics.
    let mut liar = cluster.kafka(0).await;
    liar.send_bytes(&[0, 3, 0, 4, 0, 0, 0, 0, 0xff, 0xff, 0x7f, 0xff, 0xff, 0xff]).await.unwrap();
    liar.receive_bytes().await.unwrap_err();
    let mut liar = cluster.kafka(0).await;
    liar.stream.write_all(&i32::MAX.to_be_bytes()).await.unwrap();
    liar.receive_bytes().await.unwrap_err();
    until(
        "both causes are logged",
        async || cluster.log(0),
        |log| log.matches("closed a Kafka connection").count() == 2,
    )
    .await;

    let header = BatchHeader::decode(&batch(Producer::NONE, &["a"])).unwrap();
    let four_gibibytes = zstd::encode_all(&vec![0; 1 << 20][..], 1).unwrap().repeat(4096);
    let claims_four_gibibytes = vec![0xff, 0xff, 0xff, 0xff, 0x0f];
    for (codec, records) in [(Codec::Zstd, four_gibibytes), (Codec::Snappy, claims_four_gibibytes)] {
        let bomb = BatchHeader { attributes: codec as u16, ..header }.with_records(&records);
        assert_eq!(leader.produce(T0, bomb.bytes().clone()).await, Err(ResponseError::MessageTooLarge));
    }
    assert_eq!(leader.produce(T0, batch(Producer::NONE, &["sound"])).await, Ok(0));
}

#[tokio::test]
#[ignore = "needs kcat"]
async fn the_codec_that_kcat_is_given_is_the_one_that_is_stored() {
    let cluster = Cluster::with_kafka(1).await;
    let address = cluster.kafka_address(0);
    let line = "compressible ".repeat(100);
    let file = cluster.dir.path().join("line");
    std::fs::write(&file, &line).unwrap();
    for (topic, codec) in [("gzip", Codec::Gzip), ("snappy", Codec::Snappy), ("lz4", Codec::Lz4), ("zstd", Codec::Zstd)]
    {
        let kcat = Command::new("kcat").args(["-P", "-b", &address, "-t", topic, "-z", topic]).arg(&file).status();
        assert!(kcat.await.unwrap().success());
        let partition = Partition { topic, index: 0 };
        let fetched = leader_through(&address, partition).await.fetch(partition, 0).await;
        requests::check(fetched.error_code).unwrap();
        assert_eq!(BatchHeader::decode(&fetched.records.unwrap()).unwrap().codec(), Ok(codec));
        assert_eq!(cluster.read_all(0, topic).await[0].value.as_deref(), Some(line.as_bytes()));
    }
}

#[tokio::test]
async fn a_restored_backup_does_not_give_a_producers_id_out_again() {
    let mut cluster = Cluster::with_kafka(1).await;
    let data = cluster.data_dir(0);
    let backup = cluster.dir.path().join("backup");
    cluster.stop(0).await;
    assert!(Command::new("cp").arg("-R").args([&data, &backup]).status().await.unwrap().success());
    let take_id = async |cluster: &mut Cluster| {
        cluster.boot(0);
        cluster.healthy().await;
        let answer = cluster.kafka(0).await.ask(&crate::kafka_client::requests::init_producer()).await.unwrap();
        cluster.stop(0).await;
        answer.producer_id
    };
    let first = take_id(&mut cluster).await;
    cluster.wipe(0);
    std::fs::rename(backup, data).unwrap();
    assert_ne!(take_id(&mut cluster).await, first);
}
