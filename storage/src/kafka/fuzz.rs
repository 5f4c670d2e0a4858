//! Whatever a producer sends with a sound CRC, checking it does not panic, and a batch that is taken can be converted.

use std::io::Write;

use bytes::Bytes;

use super::{BatchHeader, Codec, HEADER_BYTES, KafkaRecord, Limits, Packer, admit};
use crate::Batch;

pub(super) const LIMITS: Limits =
    Limits { unpacked_bytes: 1 << 20, record_bytes: 1 << 20, records: 100, needs_keys: false };

pub(super) fn records() -> Vec<KafkaRecord<'static>> {
    let headers = vec![("h", Some(&b"1"[..])), ("h", None), ("", Some(&b""[..]))];
    vec![
        KafkaRecord { timestamp: 500, key: Some(b"k"), value: None, headers },
        KafkaRecord { timestamp: 900, key: None, value: Some(b""), headers: Vec::new() },
        KafkaRecord { timestamp: 100, key: Some(b""), value: Some(&[7; 300]), headers: Vec::new() },
    ]
}

pub(super) fn packed(records: &[KafkaRecord<'_>]) -> Batch {
    let mut packer = Packer::default();
    records.iter().for_each(|record| packer.push(record));
    packer.finish()
}

/// The batch once for each way in which clients compress one.
pub(super) fn compressed(plain: &Batch) -> Vec<Bytes> {
    let header = BatchHeader::decode(plain.bytes()).unwrap();
    let body = &plain.bytes()[HEADER_BYTES..];
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(body).unwrap();
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    lz4.write_all(body).unwrap();
    let snappy = |bytes| snap::raw::Encoder::new().compress_vec(bytes).unwrap();
    let mut xerial = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for block in body.chunks(body.len() / 2).map(snappy) {
        xerial.extend((block.len() as u32).to_be_bytes());
        xerial.extend(block);
    }
    let bodies = [
        (Codec::Gzip, gzip.finish().unwrap()),
        (Codec::Snappy, snappy(body)),
        (Codec::Snappy, xerial),
        (Codec::Lz4, lz4.finish().unwrap()),
        (Codec::Zstd, zstd::encode_all(body, 1).unwrap()),
    ];
    let batch =
        |(codec, body): (Codec, Vec<u8>)| BatchHeader { attributes: codec as u16, ..header }.with_records(&body);
    bodies.map(batch).map(|batch| batch.bytes().clone()).into()
}

pub fn samples() -> Vec<Vec<u8>> {
    let plain = packed(&records());
    compressed(&plain).iter().chain([plain.bytes()]).map(|batch| batch.to_vec()).collect()
}

/// Panics on a broken property, and returns whether the bytes are a batch that is taken.
pub fn check(input: &[u8]) -> bool {
    let Ok(header) = BatchHeader::decode(input) else { return false };
    let with_sound_crc = header.with_records(&input[HEADER_BYTES..]);
    let Ok(batch) = admit(with_sound_crc.bytes().clone(), LIMITS) else { return false };
    assert_eq!(batch.to_native().unwrap().records().count(), header.count as usize);
    true
}

#[test]
fn no_edit_of_a_batch_panics_or_is_taken_without_being_readable() {
    crate::property::survives_edits(samples(), check);
}
