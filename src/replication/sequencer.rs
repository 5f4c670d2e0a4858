//! Giving batches their offsets, on the primary. No I/O happens here.

use serde::{Deserialize, Serialize};
use waxwing_storage::{
    Batch, End, Label, Millis, Offset, ProducerTable, RangeId, Run, RunBuilder, Stamp, Verdict, Written,
};

/// The records of one request that fall in one range. They are appended together or not at all.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub batch: Batch,
    pub stamp: Option<Stamp>,
    pub expect: Option<Offset>,
}

/// Where a part's records are. For a duplicate, that is wherever they first went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ack {
    pub range: RangeId,
    pub first: Offset,
    pub count: u32,
    /// Another of the producer's attempts stored them.
    pub duplicate: bool,
}

/// Why a part was not appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Rejected {
    /// Some of its keys were stored by an earlier attempt. Send each half of its interval alone.
    Mixed,
    Stale {
        last: u64,
    },
    Reused,
    UnexpectedOffset {
        end: Offset,
    },
}

pub(super) struct Sequencer {
    range: RangeId,
    next: Offset,
    /// Append times never go back, whatever the clock does.
    time: Millis,
    producers: ProducerTable,
    forgotten: u64,
    run: RunBuilder,
    /// The size of the first frame, which does not count toward a roll.
    overhead: u64,
}

impl Sequencer {
    /// Begins a segment with a table of the producers that it inherits.
    pub fn open(range: RangeId, base: Offset, time: Millis, inherited: impl IntoIterator<Item = Written>) -> Self {
        let mut producers = ProducerTable::default();
        let forgotten = inherited.into_iter().filter_map(|written| producers.record(written)).count() as u64;
        let mut run = RunBuilder::new(End::EMPTY);
        run.push_producers(Label { range, first: base, append_time: time, stamp: None }, &producers);
        Self { range, next: base, time, producers, forgotten, overhead: run.end().bytes, run }
    }

    /// The answer holds once everything up to [`end`](Self::end) is committed, and not before.
    pub fn admit(&mut self, part: &Part, now: Millis) -> Result<Ack, Rejected> {
        match part.stamp.map_or(Verdict::New, |stamp| self.producers.judge(&stamp)) {
            Verdict::New => {}
            Verdict::Duplicate(Written { stamp, range, first, count, .. }) => {
                let duplicate = part.stamp.is_some_and(|new| new.attempt != stamp.attempt);
                return Ok(Ack { range, first, count, duplicate });
            }
            Verdict::Mixed => return Err(Rejected::Mixed),
            Verdict::Stale(last) => return Err(Rejected::Stale { last }),
            Verdict::Reused => return Err(Rejected::Reused),
        }
        if part.expect.is_some_and(|expected| expected != self.next) {
            return Err(Rejected::UnexpectedOffset { end: self.next });
        }
        self.time = self.time.max(now);
        let (range, first, count, time) = (self.range, self.next, part.batch.count(), self.time);
        self.run.push(Label { range, first, append_time: time, stamp: part.stamp }, &part.batch);
        if let Some(stamp) = part.stamp {
            let forgotten = self.producers.record(Written { stamp, range, first, count, time });
            self.forgotten += u64::from(forgotten.is_some());
        }
        self.next = first.plus(count);
        Ok(Ack { range, first, count, duplicate: false })
    }

    /// How many producers the table has had no room for.
    pub fn forgotten(&self) -> u64 {
        self.forgotten
    }

    pub fn end(&self) -> End {
        self.run.end()
    }

    pub fn record_bytes(&self) -> u64 {
        self.end().bytes - self.overhead
    }

    /// The size of the frames admitted since the last [`take`](Self::take).
    pub fn untaken(&self) -> usize {
        self.run.size()
    }

    pub fn take(&mut self) -> Option<Run> {
        (self.untaken() > 0).then(|| self.run.take())
    }
}

#[cfg(test)]
mod tests {
    use waxwing_storage::{Frame, Interval, Record};

    use super::*;

    fn part(sequence_and_attempt: Option<(u64, u32)>, expect: Option<u64>) -> Part {
        let stamp = sequence_and_attempt.map(|(sequence, attempt)| Stamp {
            producer: 1,
            epoch: 0,
            sequence,
            digest: 0,
            attempt,
            keys: Interval::ALL,
        });
        Part { batch: [Record::default(), Record::default()].into_iter().collect(), stamp, expect: expect.map(Offset) }
    }

    #[test]
    fn a_duplicate_is_recognised_before_its_expected_offset_is_checked() {
        let mut sequencer = Sequencer::open(RangeId(0), Offset(10), Millis(0), []);
        let first = sequencer.admit(&part(Some((1, 0)), Some(10)), Millis(0)).unwrap();
        assert_eq!(sequencer.admit(&part(Some((1, 0)), Some(10)), Millis(0)), Ok(first));
        assert_eq!(sequencer.admit(&part(Some((1, 1)), Some(10)), Millis(0)), Ok(Ack { duplicate: true, ..first }));
        assert_eq!(
            sequencer.admit(&part(Some((2, 2)), Some(10)), Millis(0)),
            Err(Rejected::UnexpectedOffset { end: Offset(12) })
        );
        assert_eq!(sequencer.end().offset, Offset(12));
    }

    #[test]
    fn each_producer_that_a_full_table_forgets_is_counted() {
        let mut sequencer = Sequencer::open(RangeId(0), Offset(0), Millis(0), []);
        for producer in 0..waxwing_storage::MAX_PRODUCER_ENTRIES as u128 + 3 {
            let mut part = part(Some((1, 0)), None);
            part.stamp = part.stamp.map(|stamp| Stamp { producer, ..stamp });
            sequencer.admit(&part, Millis(0)).unwrap();
        }
        assert_eq!(sequencer.forgotten(), 3);
    }

    #[test]
    fn append_times_never_go_back_when_the_clock_does() {
        let mut sequencer = Sequencer::open(RangeId(0), Offset(0), Millis(50), []);
        for now in [10, 90, 60] {
            sequencer.admit(&part(None, None), Millis(now)).unwrap();
        }
        let frames = Frame::decode_all(sequencer.take().unwrap().bytes().clone()).unwrap();
        assert_eq!(frames.iter().map(|frame| frame.label.append_time.0).collect::<Vec<_>>(), [50, 90, 90]);
    }
}
