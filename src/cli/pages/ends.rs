//! Where a topic ended when the command began, which is where it stops without `--follow`.

use std::collections::BTreeMap;

use waxwing::{Position, StoredRecord, Topic};

pub struct Ends {
    offsets: BTreeMap<u32, u64>,
    /// How many records compaction had removed.
    removed: u64,
    pub are_all_known: bool,
}

impl Ends {
    /// A range whose end could not be learnt is read for as long as it gives records.
    pub fn of(topic: &Topic) -> Self {
        let end = |range: &waxwing::Range| (range.id, if range.complete { range.end_offset } else { u64::MAX });
        let removed = topic.ranges.iter().map(|range| range.removed).sum();
        Self { offsets: topic.ranges.iter().map(end).collect(), removed, are_all_known: topic.complete }
    }

    /// A compaction since then may have removed a key's last record before these ends, for one that lies past them.
    pub fn may_lack_a_key(&self, now: &Self) -> bool {
        now.removed != self.removed
    }

    pub fn include(&self, record: &StoredRecord) -> bool {
        record.offset < self.end_of(record.range)
    }

    pub fn are_reached_at(&self, position: &Position) -> bool {
        let is_caught_up = position.complete && position.lag == 0;
        is_caught_up || position.offset >= self.end_of(position.range)
    }

    /// A range that has opened since had nothing.
    pub fn end_of(&self, range: u32) -> u64 {
        self.offsets.get(&range).copied().unwrap_or(0)
    }
}
