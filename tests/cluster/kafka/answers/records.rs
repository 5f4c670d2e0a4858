//! The part of the conversation about producing, fetching and finding offsets.

use bytes::Bytes;
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{FetchRequest, OffsetForLeaderEpochRequest};
use kafka_protocol::records::Record;

use super::Conversation;
use crate::kafka::{CODECS, compressed, edited, with_bad_crc};
use crate::kafka_client::requests::{
    self, EARLIEST, FETCH_BY_NAME, GREATEST_TIMESTAMP, LATEST, Partition, Producer, batch, batch_of, check, record,
};
use crate::kafka_client::text;

pub(super) async fn converse(talk: &mut Conversation) {
    bad_batches(talk).await;
    idempotence(talk).await;
    fetches(talk).await;
    times(talk).await;
    trimming(talk).await;
}

impl Conversation {
    async fn produce(&mut self, case: &str, partition: Partition<'_>, batch: Bytes) {
        let stored = self.broker.produce(partition, batch).await;
        self.note(case, stored);
    }

    async fn fetch(&mut self, case: &str, request: FetchRequest) {
        let answer = self.broker.ask_in(FETCH_BY_NAME, &request).await.unwrap();
        let described = check(answer.error_code).and_then(|()| {
            let fetched = &answer.responses[0].partitions[0];
            check(fetched.error_code)?;
            let offsets: Vec<_> = requests::records_in(fetched).iter().map(|record| record.offset).collect();
            let ends = [fetched.log_start_offset, fetched.last_stable_offset, fetched.high_watermark];
            Ok(format!("records {offsets:?}, start and ends {ends:?}"))
        });
        self.note(case, described);
    }

    async fn search(&mut self, case: &str, partition: Partition<'_>, time: i64) {
        let answer = self.ask(&partition.list_offset(time)).await;
        let found = &answer.topics[0].partitions[0];
        self.note(case, check(found.error_code).map(|()| [found.offset, found.timestamp, found.leader_epoch.into()]));
    }
}

async fn bad_batches(talk: &mut Conversation) {
    let partition = talk.create("batches", &[("max.message.bytes", "2000")]).await;
    let sound = batch(Producer::NONE, &["a", "b"]);
    let with_byte = |at: usize, byte: u8| Bytes::from([&sound[..at], &[byte], &sound[at + 1..]].concat());
    for (case, batch) in [
        ("a sound batch", sound.clone()),
        ("a bad CRC", with_bad_crc(&sound)),
        ("a count that is too high", edited(&sound, |header| header.count = 3)),
        ("a count that is too low", edited(&sound, |header| header.count = 1)),
        ("a count of 0", edited(&sound, |header| header.count = 0)),
        ("no batch", Bytes::new()),
        ("half a batch", sound.slice(..sound.len() - 3)),
        ("two batches", sound.repeat(2).into()),
        ("a control batch", edited(&sound, |header| header.attributes = 0x20)),
        ("a base offset of 5", with_byte(7, 5)),
        ("a producer id with no sequence", edited(&sound, |header| header.producer_id = 3)),
        ("a batch over max.message.bytes", batch(Producer::NONE, &[&"x".repeat(2000)])),
        ("no greatest timestamp", edited(&sound, |header| header.max_timestamp = -1)),
    ] {
        talk.produce(case, partition, batch).await;
    }
    talk.produce("a produce to no partition", Partition { index: 9, ..partition }, sound.clone()).await;
    talk.produce("a produce to no topic", Partition { topic: "none", index: 0 }, sound.clone()).await;
    for acks in [2, 1] {
        let answer = talk.ask(&partition.produce(sound.clone()).with_acks(acks)).await;
        talk.note(&format!("acks={acks}"), requests::stored_at(&answer));
    }
    talk.broker.send(&partition.produce(sound.clone()).with_acks(0)).await.unwrap();
    talk.broker.skip_answer();
    talk.search("the end after acks=0", partition, LATEST).await;

    let compacted = talk.create("compacted", &[("cleanup.policy", "compact")]).await;
    talk.produce("no key on a compacted topic", compacted, sound).await;
}

async fn idempotence(talk: &mut Conversation) {
    let partition = talk.create("idempotence", &[]).await;
    let id = crate::fixture::eventually("an id is given", async || {
        let answer = talk.ask(&requests::init_producer()).await;
        check(answer.error_code).map(|()| answer.producer_id.0)
    })
    .await;
    let from = |epoch, sequence| batch(Producer { id, epoch, sequence }, &["a", "b"]);
    for sequence in (0..12).step_by(2) {
        talk.produce(&format!("sequence {sequence}"), partition, from(0, sequence)).await;
    }
    for (case, batch) in [
        ("a repeat of the last batch", from(0, 10)),
        ("a repeat of the fifth last", from(0, 2)),
        ("a repeat with other bytes", batch(Producer::at(id, 4), &["c", "d"])),
        ("a repeat with another count", batch(Producer::at(id, 4), &["c"])),
        ("a repeat of the sixth last", from(0, 0)),
        ("a gap", from(0, 13)),
        ("a higher epoch that goes on", from(1, 12)),
        ("a higher epoch from 0", from(1, 0)),
        ("a lower epoch", from(0, 12)),
    ] {
        talk.produce(case, partition, batch).await;
    }
}

async fn fetches(talk: &mut Conversation) {
    let partition = talk.create("fetches", &[]).await;
    talk.fetch("a fetch of an empty partition", partition.fetch(0)).await;
    for values in [&["a", "b", "c"][..], &["d", "e"]] {
        talk.broker.produce(partition, batch(Producer::NONE, values)).await.unwrap();
    }
    let mut in_later_epoch = partition.fetch(0);
    in_later_epoch.topics[0].partitions[0].current_leader_epoch = 3;
    for (case, request) in [
        ("a fetch from the start", partition.fetch(0)),
        ("a fetch inside a batch", partition.fetch(4)),
        ("a fetch of 1 byte", partition.fetch(1).with_max_bytes(1)),
        ("a fetch at the end", partition.fetch(5)),
        ("a fetch past the end", partition.fetch(6)),
        ("a fetch before the start", partition.fetch(-7)),
        ("a fetch of what is committed", partition.fetch(0).with_isolation_level(1)),
        ("a fetch in a later epoch", in_later_epoch),
        ("a fetch in an unknown session", partition.fetch(0).with_session_id(77).with_session_epoch(1)),
        ("a fetch of no partition", Partition { index: 9, ..partition }.fetch(0)),
        ("a fetch of no topic", Partition { topic: "none", index: 0 }.fetch(0)),
    ] {
        talk.fetch(case, request).await;
    }
    let mut by_id = partition.fetch(0);
    by_id.topics[0].topic_id = "0a0a0a0a-0a0a-0a0a-0a0a-0a0a0a0a0a0a".parse().unwrap();
    let answer = talk.ask(&by_id).await;
    talk.note("a fetch of no topic id", check(answer.responses[0].partitions[0].error_code));

    for epoch in [-1, 0, 1] {
        let asked = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
        let topic =
            OffsetForLeaderTopic::default().with_topic(text(partition.topic).into()).with_partitions(vec![asked]);
        let answer = talk.ask(&OffsetForLeaderEpochRequest::default().with_topics(vec![topic])).await;
        let end = &answer.topics[0].partitions[0];
        talk.note(
            &format!("the end of epoch {epoch}"),
            check(end.error_code).map(|()| [end.leader_epoch.into(), end.end_offset]),
        );
    }
}

async fn times(talk: &mut Conversation) {
    for codec in CODECS {
        let topic = format!("times-{codec:?}");
        let partition = talk.create(&topic, &[("retention.ms", "-1")]).await;
        talk.search(&format!("{topic}, while empty"), partition, 0).await;
        for timestamps in [[300, 100, 500], [200, 900, 400], [900, 700, 50]] {
            let records = timestamps.map(|timestamp| Record { timestamp, ..record("v") });
            talk.broker.produce(partition, compressed(&batch_of(Producer::NONE, records), codec)).await.unwrap();
        }
        for time in [0, 300, 301, 501, 900, 901, EARLIEST, LATEST, GREATEST_TIMESTAMP] {
            talk.search(&format!("{topic}, time {time}"), partition, time).await;
        }
    }
}

async fn trimming(talk: &mut Conversation) {
    let partition = talk.create("trimming", &[("retention.ms", "-1")]).await;
    for _ in 0..2 {
        talk.broker.produce(partition, batch(Producer::NONE, &["a", "b", "c"])).await.unwrap();
    }
    for offset in [7, 4, 2, LATEST] {
        let answer = talk.ask(&partition.delete_records(offset)).await;
        let trimmed = &answer.topics[0].partitions[0];
        talk.note(&format!("deleting up to {offset}"), check(trimmed.error_code).map(|()| trimmed.low_watermark));
        talk.fetch("then a fetch at 3", partition.fetch(3)).await;
        talk.fetch("then a fetch at 4", partition.fetch(4)).await;
        talk.search("then time 0", partition, 0).await;
    }
}
