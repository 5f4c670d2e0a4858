//! Counting the records of a compacted segment, whose offsets no longer say how many it has.

use serde::{Deserialize, Serialize};
use waxwing_storage::Offset;

const MAX_MILESTONES: usize = 256;

/// How many records a segment has, and roughly where.
///
/// With 1,000 records it keeps the offset of every fourth. So a count from the middle is at most 3 too high.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survivors {
    records: u64,
    /// The offset of the last record in each stride.
    milestones: Vec<Offset>,
    /// A stride has two to the power of this many records.
    stride_bits: u8,
}

impl Survivors {
    /// Counts one more record. Offsets must rise.
    pub fn push(&mut self, offset: Offset) {
        self.records += 1;
        if self.records.is_multiple_of(1 << self.stride_bits) {
            self.milestones.push(offset);
        }
        if self.milestones.len() == MAX_MILESTONES {
            self.milestones = self.milestones.iter().copied().skip(1).step_by(2).collect();
            self.stride_bits += 1;
        }
    }

    /// The most records that can lie at `offset` or later. From the segment's base it is exact.
    pub(super) fn at_most_from(&self, offset: Offset) -> u64 {
        self.records - self.at_least_before(offset)
    }

    fn at_least_before(&self, offset: Offset) -> u64 {
        (self.milestones.partition_point(|milestone| *milestone < offset) as u64) << self.stride_bits
    }

    /// A recovery has kept only the records before `end`.
    pub(super) fn cut(&mut self, end: Offset) {
        self.records = self.at_least_before(end);
        self.milestones.retain(|milestone| *milestone < end);
    }
}

#[test]
fn a_count_is_exact_for_few_records_and_within_a_stride_for_many() {
    for (records, stride) in [(0, 1), (255, 1), (256, 2), (1000, 4), (100_000, 512)] {
        let mut survivors = Survivors::default();
        (0..records).for_each(|record| survivors.push(Offset(record * 10)));
        assert_eq!(survivors.at_most_from(Offset(0)), records);
        for passed in 0..records {
            let left = records - passed;
            assert!((left..left + stride).contains(&survivors.at_most_from(Offset(passed * 10))));
        }
    }
}
