//! What has been written to each key, and whether what a reader is shown fits that.
//!
//! Each record of a key has a **version**, one higher than the last. Writers that compete for a key may each propose
//! the same version, and the log must take exactly one of them. That is what it means for conditional appends to be
//! linearizable: every stored record was made from the one before it.

use std::collections::{BTreeMap, BTreeSet};

use waxwing_storage::{BatchBuilder, Frame, Record};

use crate::sim::model::Position;
use crate::sim::trace;

/// A key's last version, or 0.
pub(super) type Versions = BTreeMap<String, u32>;

/// One record that was sent. Its number is in a header, since a tombstone has no value.
#[derive(Clone, Debug)]
struct Proposal {
    key: String,
    version: u32,
    value: Option<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct History {
    pub is_compacted: bool,
    /// Tombstones may be removed within a run.
    pub sweeps: bool,
    proposals: Vec<Proposal>,
    refused: BTreeSet<usize>,
    /// The proposal that each version is known to be.
    winners: BTreeMap<(String, u32), usize>,
    places: BTreeMap<usize, Position>,
    pub acknowledged: Versions,
}

impl History {
    /// Adds a record to `batch`, and returns its number. With no size, it is a tombstone.
    pub fn propose(&mut self, batch: &mut BatchBuilder, key: &str, version: u32, size: Option<usize>) -> usize {
        let number = self.proposals.len();
        let value = size.map(|size| vec![number as u8; size]);
        let header = number.to_le_bytes();
        let headers = vec![("number", &header[..])];
        batch.push(&Record { timestamp: None, key: Some(key.as_bytes()), value: value.as_deref(), headers });
        self.proposals.push(Proposal { key: key.to_owned(), version, value });
        number
    }

    pub fn acknowledge(&mut self, number: usize) {
        self.has_won(number);
        let Proposal { key, version, .. } = &self.proposals[number];
        let last = self.acknowledged.entry(key.clone()).or_default();
        *last = (*version).max(*last);
    }

    pub fn refuse(&mut self, number: usize) {
        let Proposal { key, version, .. } = &self.proposals[number];
        assert_ne!(self.winners.get(&(key.clone(), *version)), Some(&number), "{key} was refused, and is stored");
        self.refused.insert(number);
    }

    pub fn lies_at(&mut self, number: usize, position: Position) {
        assert_eq!(*self.places.entry(number).or_insert(position), position, "{:?} has moved", self.proposals[number]);
    }

    fn has_won(&mut self, number: usize) {
        let Proposal { key, version, .. } = &self.proposals[number];
        assert!(!self.refused.contains(&number), "version {version} of {key} was refused, and is stored");
        let winner = *self.winners.entry((key.clone(), *version)).or_insert(number);
        assert_eq!(winner, number, "two appends made version {version} of {key}");
    }

    /// Checks a page that follows what a reader has `seen`, and adds it to that. Returns the records' numbers.
    pub fn follow(&mut self, seen: &mut Versions, frames: &[Frame]) -> Vec<usize> {
        let mut numbers = Vec::new();
        for frame in frames {
            assert!(frame.has_records(), "a reader was given a frame with no records");
            for (offset, record) in frame.records() {
                let number = usize::from_le_bytes(record.headers[0].1.try_into().unwrap());
                self.has_won(number);
                self.lies_at(number, (frame.label.range.0, offset.0));
                let Proposal { key, version, value } = &self.proposals[number];
                assert_eq!((record.key, record.value), (Some(key.as_bytes()), value.as_deref()));
                let before = seen.insert(key.clone(), *version).unwrap_or(0);
                let follows = *version == before + 1 || (self.is_compacted && *version > before);
                assert!(follows, "version {version} of {key} came after {before}");
                numbers.push(number);
            }
        }
        trace::count("records checked", numbers.len() as u64);
        numbers
    }

    /// A reader that is told that it has caught up has each key's version as of its request, or a later one.
    pub fn check_caught_up(&self, seen: &Versions, acknowledged: &Versions) {
        for (key, &version) in acknowledged {
            let last_seen = seen.get(key).copied().unwrap_or(0);
            let deletes_it = |later: &Proposal| later.key == *key && later.version >= version && later.value.is_none();
            let may_be_swept = self.sweeps && self.proposals.iter().any(deletes_it);
            assert!(
                last_seen >= version || may_be_swept,
                "a reader ended at version {last_seen} of {key}, not {version}"
            );
        }
    }

    /// The last record of each key, but for the tombstones if those are swept.
    pub fn survivors(&self) -> BTreeSet<usize> {
        let last = self.acknowledged.iter().map(|(key, version)| self.winners[&(key.clone(), *version)]);
        last.filter(|number| !self.sweeps || self.proposals[*number].value.is_some()).collect()
    }

    pub fn key_of(&self, number: usize) -> &str {
        &self.proposals[number].key
    }
}
