use serde::Deserialize;
use serde::de::value::{self, SeqDeserializer};

use super::*;
use crate::files::{FileKind, disclose, enclose};
use crate::index::Index;
use crate::property::survives_edits;
use crate::{Budget, Corrupt, End, Header, Interval, Kind, Label, Offset, Run, Seek, Stamp};

#[test]
fn any_frames_are_refused_or_survive_a_round_trip() {
    survives_edits(frames::samples(), frames::check);
}

#[test]
fn any_journal_is_lost_or_replays_to_what_a_checkpoint_keeps() {
    survives_edits(journal::samples(), journal::check);
}

#[test]
fn any_marker_or_index_is_refused_or_survives_a_round_trip() {
    survives_edits(markers::samples(), markers::check);
}

fn index() -> Index {
    let mut index = Index::default();
    frames::runs().iter().for_each(|run| index.extend(run));
    index
}

#[test]
fn a_malformed_producer_table_with_sound_checksums_is_corrupt_and_not_torn() {
    let body = b"not a table";
    let body_bytes = body.len() as u32;
    let body_crc = crc32fast::hash(body);
    let mut frame = Vec::new();
    Header { kind: Kind::Producers, label: Label::default(), count: 0, gap: 0, body_bytes, body_crc }
        .encode(&mut frame);
    frame.extend(body);
    assert_eq!(Run::verify(End::EMPTY, frame.into()), Err(Corrupt("a frame's producer table is malformed")));
}

#[test]
fn frames_that_would_end_past_the_largest_position_are_refused() {
    let [run, _] = frames::runs();
    assert!(Run::verify(End { bytes: u64::MAX, ..End::EMPTY }, run.bytes().clone()).is_err());
}

#[test]
fn an_interval_narrower_than_one_key_is_refused_from_a_file_and_from_a_peer() {
    for (depth, sound) in [(64, true), (65, false)] {
        let mut stamp = [0; Stamp::BYTES];
        stamp[Stamp::BYTES - 1] = depth;
        assert_eq!(Stamp::decode(&mut &stamp[..]).is_ok(), sound);
        let fields = SeqDeserializer::<_, value::Error>::new([0, depth].into_iter());
        assert_eq!(Interval::deserialize(fields).is_ok(), sound);
    }
}

#[test]
fn an_index_that_points_past_its_end_is_refused() {
    let mut body = disclose(&index().encode()).unwrap().to_vec();
    body[..8].copy_from_slice(&1u64.to_le_bytes());
    assert_eq!(Index::decode(&enclose(body)), Err(Corrupt("an index's points are out of order")));
}

#[test]
fn the_largest_budget_reads_to_the_limit() {
    let index = index();
    let budget = Budget { records: u32::MAX, bytes: usize::MAX };
    let span = index.span_of_records(Seek::Offset(Offset(0)), budget, index.end).unwrap();
    assert_eq!(span.bytes().end, index.end.bytes);
}

#[test]
fn a_name_with_a_sign_is_not_a_part_of_a_copy() {
    assert_eq!(FileKind::parse("+0000000000000000007.log"), None);
}
