use super::fuzz::{LIMITS, compressed, packed, records};
use super::*;
use crate::{Millis, Offset, ProducerTable};

#[test]
fn a_batch_in_any_codec_is_kept_as_it_came_and_gives_its_records_back() {
    for sent in compressed(&packed(&records())) {
        let stored = admit(sent.clone(), LIMITS).unwrap();
        assert_eq!((stored.bytes(), stored.count()), (&sent, 3));
        let unpacked = Unpacked::of(stored.bytes()).unwrap();
        assert_eq!(unpacked.records().collect::<Result<Vec<_>, _>>(), Ok(records()));
    }
}

#[test]
fn a_batch_that_decompresses_past_the_limit_is_refused_in_any_codec() {
    let zeros = vec![0; 2 << 20];
    for bomb in compressed(&packed(&[KafkaRecord { value: Some(&zeros), ..KafkaRecord::default() }])) {
        assert_eq!(admit(bomb, Limits { record_bytes: usize::MAX, ..LIMITS }), Err(BadBatch::TooLarge));
    }
}

#[test]
fn a_missing_greatest_timestamp_is_worked_out() {
    let sound = packed(&records());
    let header = BatchHeader { max_timestamp: -1, ..BatchHeader::decode(sound.bytes()).unwrap() };
    let sent = header.with_records(&sound.bytes()[HEADER_BYTES..]);
    assert_eq!(admit(sent.bytes().clone(), LIMITS), Ok(sound));
}

#[test]
fn each_kind_of_bad_batch_is_refused() {
    let sound = packed(&records()).bytes().clone();
    let header = BatchHeader::decode(&sound).unwrap();
    let with = |header: BatchHeader| header.with_records(&sound[HEADER_BYTES..]).bytes().to_vec();
    let mut placed = sound.to_vec();
    place(&mut placed, Offset(5), 0);
    for invalid in [
        Vec::new(),
        sound[..sound.len() - 1].to_vec(),
        sound.repeat(2),
        placed,
        BatchHeader::EMPTY.with_records(&[]).bytes().to_vec(),
        with(BatchHeader { count: 2, last_offset_delta: 1, ..header }),
        with(BatchHeader { count: 4, last_offset_delta: 3, ..header }),
        with(BatchHeader { last_offset_delta: 7, ..header }),
        with(BatchHeader { attributes: 0x20, ..header }),
        with(BatchHeader { attributes: Codec::Zstd as u16, ..header }),
    ] {
        assert!(matches!(admit(invalid.into(), LIMITS), Err(BadBatch::Invalid(_))));
    }
    let mut flipped = sound.to_vec();
    flipped[HEADER_BYTES] ^= 1;
    assert!(matches!(admit(flipped.into(), LIMITS), Err(BadBatch::Damaged(_))));
    assert!(matches!(admit(sound, Limits { needs_keys: true, ..LIMITS }), Err(BadBatch::Invalid(_))));
}

fn batch(epoch: i16, first: i32, count: u32) -> Sequences {
    Sequences { producer: 7, epoch, first, count }
}

#[test]
fn the_last_five_batches_are_known_and_only_the_next_is_new() {
    let mut table = KafkaProducers::default();
    assert_eq!(table.judge(batch(1, 2, 2)), KafkaVerdict::OutOfSequence);
    for number in 0..6 {
        assert_eq!(table.judge(batch(1, 2 * number, 2)), KafkaVerdict::New);
        table.record(batch(1, 2 * number, 2), Offset(100 + number as u64), Millis(1));
    }
    assert_eq!(table.judge(batch(1, 2, 2)), KafkaVerdict::Duplicate(Offset(101)));
    for wrong in [batch(1, 0, 2), batch(1, 2, 1), batch(1, 13, 2), batch(2, 12, 2)] {
        assert_eq!(table.judge(wrong), KafkaVerdict::OutOfSequence);
    }
    assert_eq!(table.judge(batch(0, 12, 2)), KafkaVerdict::OldEpoch);
    assert_eq!(table.judge(batch(2, 0, 2)), KafkaVerdict::New);
}

#[test]
fn sequences_wrap_at_two_to_the_31st() {
    let mut table = KafkaProducers::default();
    table.record(batch(0, i32::MAX - 1, 5), Offset(0), Millis(1));
    assert_eq!(table.judge(batch(0, 3, 1)), KafkaVerdict::New);
    assert_eq!(table.judge(batch(0, 4, 1)), KafkaVerdict::OutOfSequence);
}

#[test]
fn a_producer_that_has_expired_may_go_on_in_a_later_segment() {
    let mut table = ProducerTable::default();
    table.kafka.record(batch(0, 0, 5), Offset(0), Millis(1));
    table.kafka.record(Sequences { producer: 8, ..batch(0, 0, 5) }, Offset(5), Millis(9));
    table.kafka.expire(|last_write| last_write < Millis(5));
    let mut encoded = Vec::new();
    table.encode(&mut encoded);
    assert!(ProducerTable::is_well_formed(&encoded));
    let inherited = ProducerTable::decode(&encoded).unwrap();
    assert_eq!(inherited, table);
    assert_eq!(inherited.kafka.judge(batch(0, 5, 1)), KafkaVerdict::New);
}
