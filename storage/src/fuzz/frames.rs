//! Frames, with the records and producer tables in them. An input is the end that a peer claims, and then frames.

use bytes::{Buf, Bytes};

use crate::index::Index;
use crate::keys::KeyIndex;
use crate::{
    Batch, Corrupt, End, Frame, HEADER_BYTES, Header, Interval, Label, Millis, Offset, ProducerTable, RangeId, Record,
    Run, RunBuilder, Stamp, Written,
};

pub fn samples() -> Vec<Vec<u8>> {
    let input = |run: Run| {
        let mut input = Vec::new();
        run.from().encode(&mut input);
        [&input[..], run.bytes()].concat()
    };
    runs().map(input).into()
}

/// A segment's first frame, and then some records.
pub(super) fn runs() -> [Run; 2] {
    let stamp = Stamp { producer: 7, epoch: 0, sequence: 3, digest: 9, attempt: 5, keys: Interval::ALL };
    let mut table = ProducerTable::default();
    for keys in Interval::ALL.halves().expect("the key space has halves") {
        let stamp = Stamp { keys, sequence: 2, ..stamp };
        table.record(Written { stamp, range: RangeId(1), first: Offset(4), count: 2, time: Millis(5) });
    }
    let full =
        Record { timestamp: Some(Millis(1)), key: Some(b"key"), value: Some(b"value"), headers: vec![("h", b"v")] };
    let batch: Batch =
        [full, Record::default(), Record { value: Some(b""), ..Record::default() }].into_iter().collect();
    let mut builder = RunBuilder::new(End::EMPTY);
    builder.push_producers(Label::default(), &table);
    let first = builder.take();
    builder.push(Label { stamp: Some(stamp), ..Label::default() }, &batch);
    builder.push(Label { first: Offset(3), ..Label::default() }, &batch);
    builder.push_kept(Label { first: Offset(9), ..Label::default() }, &batch);
    [first, builder.take()]
}

pub fn check(mut input: &[u8]) -> bool {
    let Ok(from) = End::decode(&mut input) else { return false };
    check_frames(from, Bytes::copy_from_slice(input));
    check_frames(from, with_checksums(input.to_vec()))
}

fn with_checksums(mut bytes: Vec<u8>) -> Bytes {
    let mut rest = &mut bytes[..];
    while rest.len() >= HEADER_BYTES {
        let size = Header::size_with(rest[5]);
        let body_bytes = (&rest[8..]).get_u32_le() as usize;
        let Some(header) = rest.split_off_mut(..size) else { break };
        let body = rest.split_off_mut(..body_bytes.min(rest.len())).expect("the length is capped");
        header[12..16].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
        let crc = crc32fast::hash(&header[4..]);
        header[..4].copy_from_slice(&crc.to_le_bytes());
    }
    bytes.into()
}

fn check_frames(from: End, bytes: Bytes) -> bool {
    // As a follower takes them.
    let (run, fault) = Run::sound_prefix(from, bytes.clone());
    assert_eq!(fault.is_none(), *run.bytes() == bytes);
    assert_eq!(run.to().bytes - from.bytes, run.bytes().len() as u64);
    let mut index = Index::default();
    index.extend(&run);
    assert_eq!(Index::decode(&index.encode()).map(|stored| stored.encode()), Ok(index.encode()));
    let mut keys = KeyIndex::default();
    keys.extend(&run);
    let stored = keys.finish();
    assert_eq!(KeyIndex::decode(&stored).map(|mut decoded| decoded.finish()), Ok(stored));

    let mut again = Vec::new();
    for frame in run.frames() {
        assert_eq!(frame.position - from.bytes, again.len() as u64);
        frame.header.encode(&mut again);
        again.extend_from_slice(&frame.bytes[frame.header.size()..]);
    }
    assert_eq!(again, *run.bytes());
    if again.pop().is_some() {
        assert_eq!(Run::verify(from, again.into()), Err(Corrupt::SHORT), "a torn frame must not look rotten");
    }

    // As a reader takes them.
    let Ok(frames) = Frame::decode_all(bytes) else { return false };
    frames.iter().for_each(check_records);
    fault.is_none()
}

fn check_records(frame: &Frame) {
    assert_eq!(Frame::new(frame.label, frame.batch.clone()), *frame, "a kept header is the one that would be made");
    let mut encoded = Vec::new();
    frame.encode(&mut encoded);
    assert_eq!(Frame::decode_all(encoded.into()), Ok(vec![frame.clone()]));

    let records: Vec<_> = frame.batch.records().collect();
    let rebuilt: Batch = records.iter().cloned().collect();
    assert!(rebuilt.records().eq(records.iter().cloned()));

    let [skip, limit, max_bytes, _] = frame.batch.crc().to_le_bytes();
    let skip = u32::from(skip) % (frame.batch.count() + 1);
    let limit = u32::from(limit % 4) + 1;
    let window = frame.batch.window(skip, limit, max_bytes.into());
    assert!(window.count() <= limit && (window.count() <= 1 || window.bytes().len() <= max_bytes.into()));
    assert_eq!(window.count() == 0, skip == frame.batch.count());
    assert!(window.records().eq(records.into_iter().skip(skip as usize).take(window.count() as usize)));
}
