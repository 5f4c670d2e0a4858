//! A checkpoint and a log. An input is a list of pieces: a byte of harm, a byte of length, and that many of entries.
//!
//! The first piece is the checkpoint, and the rest are groups. Each is given sound checksums, and then its harm.

use super::entry::{self, Witness, Witnessed};
use super::layout::{Checkpoint, HEAD_BYTES, Head, Serial, space_for};
use super::replay::{Condition, Replay};
use crate::disk::BLOCK;
use crate::{End, SegmentId};

const SALT: u64 = 7;
const GENERATION: u64 = 2;
const MAX_GROUPS: usize = 8;

pub fn samples() -> Vec<Vec<u8>> {
    let piece = |segment, witness, fresh: &[u8]| {
        let mut entries = Vec::new();
        entry::encode(&mut entries, SegmentId(segment), witness, &[fresh]);
        [vec![0, entries.len() as u8], entries].concat()
    };
    let at = |filed, bytes| Some(Witness { end: End { bytes, ..End::EMPTY }, filed, ..Witness::default() });
    let fenced = at(5, 8).map(|witness| Witness { fenced: true, ..witness });
    let pieces = [piece(1, at(2, 5), b"abc"), piece(1, at(4, 8), b"def"), piece(1, fenced, b""), piece(2, None, b"")];
    (1..=pieces.len()).map(|count| pieces[..count].concat()).collect()
}

pub fn check(input: &[u8]) -> bool {
    Replay::of(input, input, SALT);

    let mut rest = input;
    let mut pieces = std::iter::from_fn(|| {
        let [harm, size] = *rest.split_off(..2)?.first_chunk()?;
        Some((harm, rest.split_off(..rest.len().min(size.into()))?))
    });
    let Some((_, first)) = pieces.next() else { return false };
    let groups: Vec<_> = pieces.filter(|(_, entries)| !entries.is_empty()).take(MAX_GROUPS).collect();
    let mut log = Vec::new();
    for (sequence, &(harm, entries)) in (0..).zip(&groups) {
        log.extend(group(sequence, harm, entries));
    }
    log.extend(group(groups.len() as u64, 0, &[]));

    let replay = Replay::of(&checkpoint(first), &log, SALT);
    let harmed = groups.iter().position(|(harm, _)| harm % 8 != 0);
    assert!(harmed.is_none() || replay.condition != Condition::Whole, "harm goes unnoticed");
    assert!(harmed.is_some() || replay.condition != Condition::BadTail, "a sound log is taken for torn");
    assert_eq!(replay.amnesia, replay.condition == Condition::Lost);
    if harmed.is_some_and(|harmed| harmed + 1 < groups.len()) {
        assert_eq!(replay.condition, Condition::Lost, "rot is taken for a torn write");
    }

    let mut entries = Vec::new();
    for (segment, Witnessed { witness, tail }) in &replay.witnesses {
        assert_eq!(witness.filed + tail.len() as u64, witness.end.bytes);
        entry::encode(&mut entries, *segment, Some(*witness), &[tail]);
    }
    let again = Replay::of(&checkpoint(&entries), &group(0, 0, &[]), SALT);
    assert_eq!((again.condition, again.witnesses), (Condition::Whole, replay.witnesses));
    replay.condition != Condition::Lost
}

fn checkpoint(entries: &[u8]) -> Vec<u8> {
    Checkpoint { amnesia: false, entries: entries.to_vec() }.encode(GENERATION)
}

fn group(sequence: u64, harm: u8, entries: &[u8]) -> Vec<u8> {
    let mut head = Head::of(Serial { generation: GENERATION, sequence }, entries);
    let kind = harm % 8;
    let amount = harm / 8;
    match kind {
        1 => head.serial.generation += 1,
        2 => head.serial.generation -= 1,
        3 => head.serial.sequence += 1 + u64::from(amount),
        4 => head.size += (BLOCK as u32) << (amount % 20),
        _ => {}
    }
    let mut bytes = [&head.encode(SALT), entries].concat();
    match kind {
        5 => bytes[usize::from(amount)] ^= 1,
        6 => bytes[HEAD_BYTES + usize::from(amount) % entries.len()] ^= 1,
        7 => bytes.clear(),
        _ => {}
    }
    let mut block = vec![0; space_for(entries.len())];
    block[..bytes.len()].copy_from_slice(&bytes);
    block
}
