//! Which records stay. No I/O happens here.
//!
//! The sieve first **notes** the new records, and so learns where each of their keys was last seen. It then **judges**
//! records, old and new. Keys are told apart by a hash of 128 bits.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use waxwing_raft::Tombstones;
use waxwing_storage::{Frame, Offset, Record};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::plan::{Source, Sweep};

/// What a record may take beyond its key, value and headers, once it has a frame of its own.
const FRAMING_BYTES: usize = 64;

/// Where a key was last seen.
#[derive(Clone, Copy)]
struct Latest {
    source: u32,
    bytes: u32,
    offset: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Keep,
    /// A later record has its key.
    Superseded,
    /// It is a tombstone that has served its time.
    Swept,
}

pub(super) struct Sieve {
    latest: BTreeMap<u128, Latest>,
    max_keys: usize,
    /// For each source, the size of the noted records that nothing noted since has superseded.
    noted_bytes: Vec<u64>,
    sweep: Sweep,
    has_kept_tombstone: bool,
}

impl Sieve {
    pub fn new(sources: usize, max_keys: usize, sweep: Sweep) -> Self {
        Self { latest: BTreeMap::new(), max_keys, noted_bytes: vec![0; sources], sweep, has_kept_tombstone: false }
    }

    /// Takes note of records, in the plan's order. It breaks at the offset of the first key that it has no room for.
    pub fn note(&mut self, source: &Source, frames: &[Frame]) -> ControlFlow<Offset> {
        for (offset, record) in frames.iter().flat_map(Frame::records) {
            let bytes = (record.size() + FRAMING_BYTES) as u32;
            if let Some(hash) = record.key.map(|key| hash_of(key, source)) {
                if self.latest.len() == self.max_keys && !self.latest.contains_key(&hash) {
                    return ControlFlow::Break(offset);
                }
                if let Some(old) = self.latest.insert(hash, Latest { source: source.number as u32, bytes, offset }) {
                    self.noted_bytes[old.source as usize] -= u64::from(old.bytes);
                }
            }
            self.noted_bytes[source.number] += u64::from(bytes);
        }
        ControlFlow::Continue(())
    }

    /// About how much is left of a source that has been noted from end to end. It is 0 only if nothing is.
    pub fn left_of(&self, source: &Source) -> u64 {
        self.noted_bytes[source.number]
    }

    /// A record without a key is from before the topic was compacted. Nothing can take its place, so it stays.
    pub fn judge(&mut self, source: &Source, offset: Offset, record: &Record<'_>) -> Verdict {
        let Some(key) = record.key else { return Verdict::Keep };
        let is_later = |latest: &Latest| (latest.source as usize, latest.offset) > (source.number, offset);
        if self.latest.get(&hash_of(key, source)).is_some_and(is_later) {
            return Verdict::Superseded;
        }
        if record.value.is_none() {
            if matches!(&self.sweep, Sweep::Before(aged) if offset < aged.get(source.range)) {
                return Verdict::Swept;
            }
            self.has_kept_tombstone = true;
        }
        Verdict::Keep
    }

    /// Call it once all the affected records have been judged.
    pub fn tombstones(&self) -> Tombstones {
        match self.sweep {
            Sweep::NotYet => Tombstones::StillAging,
            _ if self.has_kept_tombstone => Tombstones::NewlyKept,
            _ => Tombstones::NoneLeft,
        }
    }
}

fn hash_of(key: &[u8], source: &Source) -> u128 {
    xxh3_128_with_seed(key, source.partition.into())
}
