//! The keys that a primary has appended lately, by which it judges a condition on a key. No I/O happens here.
//!
//! It knows every key from some offset on. Suppose that this is offset 500. A part that wants its key unchanged since
//! offset 620 is judged here, with no read. One that names offset 300 cannot be, and is sent back. Its node then
//! searches the log from 300, finds the key unchanged up to 640, say, and sends the part again with that offset.
//!
//! A flood of other keys could push offset 640 out too, each time before the part came back. So the key of a part that
//! is sent back is **watched** from then on.

use std::collections::BTreeMap;

use waxwing_storage::{Batch, Offset};
use xxhash_rust::xxh3::xxh3_128;

/// It knows at least this many of the latest keys, and at most twice as many.
const KEYS_PER_GENERATION: usize = 1 << 15;

/// For the hash of each key from `start` on, the offset of its last record.
struct Generation {
    start: Offset,
    last: BTreeMap<u128, Offset>,
}

impl Generation {
    fn starting_at(start: Offset) -> Self {
        Self { start, last: BTreeMap::new() }
    }
}

pub(super) struct RecentKeys {
    older: Generation,
    newer: Generation,
    /// For the hash of each watched key, an offset from which it has no record.
    watched: BTreeMap<u128, Offset>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Since {
    Unchanged,
    Changed,
    Unknown,
}

impl RecentKeys {
    pub fn starting_at(next: Offset) -> Self {
        Self { older: Generation::starting_at(next), newer: Generation::starting_at(next), watched: BTreeMap::new() }
    }

    pub fn note(&mut self, first: Offset, batch: &Batch) {
        for (offset, record) in (first.0..).map(Offset).zip(batch.records()) {
            if self.newer.last.len() == KEYS_PER_GENERATION {
                self.older = std::mem::replace(&mut self.newer, Generation::starting_at(offset));
            }
            if let Some(hash) = record.key.map(xxh3_128) {
                self.newer.last.insert(hash, offset);
                self.watched.remove(&hash);
            }
        }
    }

    /// `next` is the offset of the next record.
    pub fn watch(&mut self, key: &[u8], next: Offset) {
        if self.watched.len() == KEYS_PER_GENERATION {
            self.watched.clear();
        }
        self.watched.entry(xxh3_128(key)).or_insert(next);
    }

    /// Whether a key has a record at `offset` or later.
    pub fn since(&self, key: &[u8], offset: Offset) -> Since {
        let hash = xxh3_128(key);
        match self.newer.last.get(&hash).or_else(|| self.older.last.get(&hash)) {
            Some(last) if *last >= offset => Since::Changed,
            Some(_) => Since::Unchanged,
            None if offset >= self.older.start => Since::Unchanged,
            None if self.watched.get(&hash).is_some_and(|from| offset >= *from) => Since::Unchanged,
            None => Since::Unknown,
        }
    }
}

#[test]
fn a_key_that_has_been_forgotten_is_unknown_and_never_unchanged() {
    let keys: Vec<_> = (0..2 * KEYS_PER_GENERATION as u64 + 1).map(u64::to_le_bytes).collect();
    let batch: Batch =
        keys.iter().map(|key| waxwing_storage::Record { key: Some(key), ..Default::default() }).collect();
    let mut recent = RecentKeys::starting_at(Offset(0));
    recent.note(Offset(0), &batch);
    let oldest_known = KEYS_PER_GENERATION as u64;
    assert_eq!(recent.since(&keys[7], Offset(7)), Since::Unknown);
    assert_eq!(recent.since(&keys[7], Offset(oldest_known)), Since::Unchanged);
    assert_eq!(recent.since(&keys[oldest_known as usize], Offset(0)), Since::Changed);
    assert_eq!(recent.since(&keys[oldest_known as usize], Offset(oldest_known + 1)), Since::Unchanged);
}
