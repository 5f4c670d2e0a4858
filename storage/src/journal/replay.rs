//! Reading the journal back, and judging how far it can be trusted.
//!
//! A replay starts from the checkpoint, and applies that generation's groups in order until it meets the
//! empty group or a bad one. What the rest of the log holds then decides. Suppose that groups 5.0 and
//! 5.1 are sound:
//!
//! | Group 5.2 is | Later heads in the log | Condition | Because |
//! |---|---|---|---|
//! | empty | none | `Whole` | This is how every commit leaves the log. |
//! | bad | none, or only an empty 5.3 | `BadTail` | It was the last write, so it may have been torn. |
//! | bad | a 5.3 with entries, or anything later | `Lost` | It was synced before those were written. |

use std::io;

use super::entry::{self, Fallbacks, Witnesses};
use super::layout::{CHECKPOINT, HEAD_BYTES, Head, LOG, Serial, StoredCheckpoint, space_for};
use crate::Corrupt;
use crate::disk::{BLOCK, Disk, File, naming, read_what_is_left};

/// How much of the log is read at a time, while looking for its latest group.
const STEP_BYTES: u64 = 256 << 10;

/// How far a replay could be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Whole,
    /// The last group is bad. A power cut tore it, or it rotted after it was acknowledged.
    BadTail,
    /// Missing, or bad before its last group.
    Lost,
}

/// What a journal holds.
#[derive(Debug)]
pub(crate) struct Replay {
    pub witnesses: Witnesses,
    /// Those of the last group that was applied.
    pub fallbacks: Fallbacks,
    pub condition: Condition,
    /// This journal or an earlier one was lost, and with it perhaps all trace of some copies.
    pub amnesia: bool,
    /// The highest generation seen anywhere.
    pub generation: u64,
}

/// Where the sound groups end. Each variant has the number of the first group that was not applied.
#[derive(Clone, Copy)]
enum Stop {
    AtEnd(Serial),
    AtBadGroup(Serial),
}

impl Replay {
    pub fn read(disk: &dyn Disk, salt: u64) -> io::Result<Self> {
        let log = match disk.open_uncached(LOG) {
            Ok(log) => read_through_latest(&*log, salt).map_err(naming(LOG))?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(naming(LOG)(error)),
        };
        let checkpoint = disk.read_durable(CHECKPOINT)?.unwrap_or_default();
        Ok(Self::of(&checkpoint, &log, salt))
    }

    /// Replays the bytes of the two files. A missing file counts as an empty one.
    pub fn of(checkpoint: &[u8], log: &[u8], salt: u64) -> Self {
        let heads: Vec<_> = log.chunks(BLOCK as usize).filter_map(|block| Head::decode(block, salt)).collect();
        let mut replay = Self {
            witnesses: Witnesses::new(),
            fallbacks: Fallbacks::new(),
            condition: Condition::Lost,
            amnesia: false,
            generation: 0,
        };
        // What was applied before a failure is kept: it still shows which copies there were.
        if let Ok(stop) = replay.apply(checkpoint, log, salt) {
            replay.condition = judge(stop, &heads);
        }
        replay.amnesia |= replay.condition == Condition::Lost;
        for head in heads {
            replay.generation = replay.generation.max(head.serial.generation);
        }
        replay
    }

    /// Applies the checkpoint, and then each sound group of its generation.
    fn apply(&mut self, checkpoint: &[u8], mut log: &[u8], salt: u64) -> Result<Stop, Corrupt> {
        let checkpoint = StoredCheckpoint::decode(checkpoint)?;
        self.generation = checkpoint.generation;
        self.amnesia = checkpoint.amnesia;
        entry::replay(&mut self.witnesses, checkpoint.entries)?;

        let first = Serial::first_of(checkpoint.generation);
        let mut expected = first;
        loop {
            let block = log.get(..BLOCK as usize).ok_or(Corrupt::SHORT)?;
            let Some(head) = Head::decode(block, salt) else { return Ok(Stop::AtBadGroup(expected)) };
            if head.serial != expected {
                // A crash just after a checkpoint leaves the last generation's first group in place.
                return Ok(if expected == first { Stop::AtEnd(expected) } else { Stop::AtBadGroup(expected) });
            }
            if head.is_empty() {
                return Ok(Stop::AtEnd(expected));
            }
            let group = log.split_off(..space_for(head.size as usize)).ok_or(Corrupt::SHORT)?;
            let entries = &group[HEAD_BYTES..][..head.size as usize];
            if crc32fast::hash(entries) != head.crc {
                return Ok(Stop::AtBadGroup(expected));
            }
            self.fallbacks = entry::replay(&mut self.witnesses, entries)?;
            expected = expected.following();
        }
    }
}

/// Judges a log by the heads, anywhere in it, that were written after the place where its replay stopped.
fn judge(stop: Stop, heads: &[Head]) -> Condition {
    let (Stop::AtEnd(stopped) | Stop::AtBadGroup(stopped)) = stop;
    let later: Vec<_> = heads.iter().filter(|head| head.serial > stopped).collect();
    let is_of_same_write = |head: &&Head| head.serial == stopped.following() && head.is_empty();
    match stop {
        Stop::AtEnd(_) if later.is_empty() => Condition::Whole,
        // After an end, this is a write whose last block landed and whose first did not.
        _ if later.iter().all(is_of_same_write) => Condition::BadTail,
        _ => Condition::Lost,
    }
}

/// Where a group ends. The greatest is the end of the latest generation.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct GroupEnd {
    generation: u64,
    position: u64,
}

/// A log, up to the block after the last group of its latest generation. The rest can say nothing.
fn read_through_latest(log: &dyn File, salt: u64) -> io::Result<Vec<u8>> {
    let size = log.size()?;
    let mut latest = GroupEnd::default();
    for start in (0..size).step_by(STEP_BYTES as usize) {
        let bytes = read_what_is_left(log, start..size.min(start + STEP_BYTES))?;
        for (number, block) in bytes.chunks(BLOCK as usize).enumerate() {
            let Some(head) = Head::decode(block, salt) else { continue };
            let position = start + number as u64 * BLOCK + space_for(head.size as usize) as u64;
            latest = latest.max(GroupEnd { generation: head.serial.generation, position });
        }
    }
    read_what_is_left(log, 0..size.min(latest.position + BLOCK))
}
