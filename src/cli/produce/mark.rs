//! How a named run finds where the last one stopped, with no state outside the cluster.
//!
//! The cluster remembers only a producer's last sequence, so the sequence itself says how many records the input had
//! held by the end of that batch, how many were in the batch, and a checksum of them all. The next run reads that far
//! and compares. If the input still begins the same, it sends that batch again, since a kill may have left it in only
//! some ranges, and goes on: a file that has grown just continues. If not, it refuses.
//!
//! Suppose that a file ends in `gam`, a run stores that, and the line then grows to `gamma`. The next run finds that the
//! checksum fits the first three bytes of the line, and sends the whole line as a **completion**. That batch ends at the
//! same record as the last, so its count is one higher, which makes its sequence higher. Its checksum is inverted,
//! which says that it holds only the last line.

use anyhow::{Result, ensure};

const CHECKSUM_BITS: u32 = 21;
const COUNT_BITS: u32 = 11;
pub const MAX_BATCH_RECORDS: usize = 1 << COUNT_BITS;

/// The place of one batch in the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// The number of records up to the end of the batch.
    pub end: u64,
    pub count: usize,
    checksum: u64,
}

/// Which of the last `count` lines a mark's batch holds.
#[derive(Clone, Copy)]
pub enum Holds {
    EveryLine,
    OnlyTheLastLine,
}

impl Mark {
    pub fn new(end: u64, count: usize, hash: u64) -> Self {
        Self { end, count, checksum: hash % (1 << CHECKSUM_BITS) }
    }

    /// The mark of the completion of this batch's last line. `hash` covers the input up to the end of the whole line.
    pub fn completed(self, hash: u64) -> Result<Self> {
        ensure!(
            self.count < MAX_BATCH_RECORDS,
            "record {} was stored unfinished, and this --producer cannot complete it",
            self.end
        );
        Ok(Self::new(self.end, self.count + 1, !hash))
    }

    /// `None` if this is not the mark of an input with this `hash`.
    pub fn holds(self, hash: u64) -> Option<Holds> {
        if self == Self::new(self.end, self.count, hash) {
            Some(Holds::EveryLine)
        } else if self == Self::new(self.end, self.count, !hash) {
            Some(Holds::OnlyTheLastLine)
        } else {
            None
        }
    }

    /// From the highest bit down: 32 bits of `end`, 11 of `count` less one, and 21 of the checksum.
    pub fn sequence(self) -> Result<u64> {
        ensure!(self.end <= u32::MAX.into(), "one --producer name covers {} records; split the input", u32::MAX);
        Ok((self.end << COUNT_BITS | (self.count as u64 - 1)) << CHECKSUM_BITS | self.checksum)
    }

    pub fn of_sequence(sequence: u64) -> Option<Self> {
        let count = (sequence >> CHECKSUM_BITS) as usize % MAX_BATCH_RECORDS + 1;
        let end = sequence >> (CHECKSUM_BITS + COUNT_BITS);
        (end > 0).then(|| Self::new(end, count, sequence))
    }
}

#[test]
fn sequences_rise_with_the_input_and_hold_the_whole_mark() {
    let marks = [
        Mark::new(1, 1, u64::MAX),
        Mark::new(2048, 2048, u64::MAX),
        Mark::new(2049, 1, 0),
        Mark::new(u32::MAX.into(), 7, 9),
    ];
    let sequences = marks.map(|mark| mark.sequence().unwrap());
    assert!(sequences.is_sorted());
    assert_eq!(sequences.map(Mark::of_sequence), marks.map(Some));
    assert_eq!(Mark::of_sequence(5), None);
}
