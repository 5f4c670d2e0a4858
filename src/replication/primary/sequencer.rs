//! Giving parts their offsets, on the primary. No I/O happens here.
//!
//! A part is judged in two steps. If it has a stamp, the producer table says whether it is new, a repeat
//! or a mistake. Only a new part then has its precondition checked. The order matters: a producer that
//! appended 2 records at offset 10 and lost the ack sends them again, still expecting 10. The range now
//! ends at 12, and the right reply is the first ack.

use waxwing_storage::kafka::{KafkaProducers, KafkaVerdict};
use waxwing_storage::{End, Label, Millis, Offset, ProducerTable, RangeId, Run, RunBuilder, Verdict, Written};

use super::recent_keys::{RecentKeys, Since};
use crate::replication::part::{Ack, KeyCondition, Part, Precondition, Rejected};

pub(super) struct Sequencer {
    range: RangeId,
    /// The segment's first offset.
    base: Offset,
    next: Offset,
    /// Append times never go back, whatever the clock does.
    time: Millis,
    producers: ProducerTable,
    forgotten: u64,
    /// `None` until a part has a condition on its key, so that other topics do not pay for it.
    recent_keys: Option<RecentKeys>,
    /// How many seals had been forced in the topic when the segment opened.
    forced_seals: usize,
    run: RunBuilder,
    /// The size of the first frame, which does not count toward a roll.
    overhead: u64,
    /// The first frame waits for the first part, so that the two share a sync.
    is_holding_table: bool,
}

impl Sequencer {
    /// Begins a segment with a table of the producers that it inherits.
    pub fn open(
        range: RangeId,
        base: Offset,
        time: Millis,
        inherited: impl IntoIterator<Item = Written>,
        kafka: KafkaProducers,
    ) -> Self {
        let mut producers = ProducerTable::default();
        producers.kafka = kafka;
        let mut forgotten = 0;
        for written in inherited {
            if producers.record(written).is_some() {
                forgotten += 1;
            }
        }
        let mut run = RunBuilder::new(End::EMPTY);
        run.push_producers(Label { range, first: base, append_time: time, stamp: None }, &producers);
        Self {
            range,
            base,
            next: base,
            time,
            producers,
            forgotten,
            recent_keys: None,
            forced_seals: 0,
            overhead: run.end().bytes,
            run,
            is_holding_table: true,
        }
    }

    pub fn after_forced_seals(self, forced_seals: usize) -> Self {
        Self { forced_seals, ..self }
    }

    /// The result holds once everything up to [`end`](Self::end) is committed, and not before.
    pub fn admit(&mut self, part: &Part, now: Millis) -> Result<Ack, Rejected> {
        self.release_table();
        match part.stamp.map_or(Verdict::New, |stamp| self.producers.judge(&stamp)) {
            Verdict::New => {}
            Verdict::Duplicate(Written { stamp, range, first, count, .. }) => {
                // A node that sends a part again by itself keeps its attempt, so the producer hears of no duplicate.
                let duplicate = part.stamp.is_some_and(|new| new.attempt != stamp.attempt);
                return Ok(Ack { range, first, count, duplicate });
            }
            Verdict::Mixed => return Err(Rejected::Mixed),
            Verdict::Stale(last) => return Err(Rejected::Stale { last }),
            Verdict::Reused => return Err(Rejected::Reused),
        }
        match part.kafka_sequences().map_or(KafkaVerdict::New, |sequences| self.producers.kafka.judge(sequences)) {
            KafkaVerdict::New => {}
            KafkaVerdict::Duplicate(first) => {
                return Ok(Ack { range: self.range, first, count: part.batch.count(), duplicate: true });
            }
            KafkaVerdict::OutOfSequence => return Err(Rejected::OutOfSequence),
            KafkaVerdict::OldEpoch => return Err(Rejected::OldEpoch),
        }
        match part.precondition {
            Precondition::None => {}
            Precondition::EndsAt(expected) if expected == self.next => {}
            Precondition::EndsAt(_) | Precondition::OnlyARepeat => {
                return Err(Rejected::UnexpectedOffset { end: self.next });
            }
            Precondition::KeyUnchanged(condition) => self.check_key(part, condition)?,
        }
        Ok(self.append(part, now))
    }

    /// Records that are not yet committed count too, since they would be stored ahead of this part.
    fn check_key(&mut self, part: &Part, condition: KeyCondition) -> Result<(), Rejected> {
        let recent = self.recent_keys.get_or_insert_with(|| RecentKeys::starting_at(self.next));
        // A forced seal changes what an offset means.
        let is_comparable = condition.range == self.range && condition.forced_seals >= self.forced_seals;
        if is_comparable && condition.since > self.next {
            return Err(Rejected::UnexpectedOffset { end: self.next });
        }
        let key = part.batch.records().next().and_then(|record| record.key).unwrap_or_default();
        let since = if is_comparable { recent.since(key, condition.since) } else { Since::Unknown };
        match since {
            Since::Unchanged => Ok(()),
            Since::Changed => Err(Rejected::KeyChanged),
            Since::Unknown => {
                recent.watch(key, self.next);
                Err(Rejected::KeyUnproven)
            }
        }
    }

    fn append(&mut self, part: &Part, now: Millis) -> Ack {
        self.time = self.time.max(now);
        let Self { range, next: first, time, .. } = *self;
        let count = part.batch.count();
        self.run.push(Label { range, first, append_time: time, stamp: part.stamp }, &part.batch);
        if let Some(stamp) = part.stamp {
            let forgotten = self.producers.record(Written { stamp, range, first, count, time });
            self.forgotten += u64::from(forgotten.is_some());
        }
        if let Some(sequences) = part.kafka_sequences() {
            self.forgotten += u64::from(self.producers.kafka.record(sequences, first, time));
        }
        if let Some(recent) = &mut self.recent_keys {
            recent.note(first, &part.batch.to_native().expect("a batch is checked when it comes in"));
        }
        self.next = first.plus(count);
        Ack { range, first, count, duplicate: false }
    }

    /// Whether an ack is for records in this segment. One for a duplicate may not be.
    pub fn gave_out(&self, ack: Ack) -> bool {
        ack.range == self.range && ack.first >= self.base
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

    /// Lets the first frame be written by itself. Retention keeps the segments before this one until it is.
    pub fn release_table(&mut self) {
        self.is_holding_table = false;
    }

    pub fn take(&mut self) -> Option<Run> {
        (self.untaken() > 0 && !self.is_holding_table).then(|| self.run.take())
    }
}

#[cfg(test)]
mod tests {
    use waxwing_storage::{Frame, Interval, Record, Stamp};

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
        let precondition = expect.map_or(Precondition::None, |offset| Precondition::EndsAt(Offset(offset)));
        Part { batch: [Record::default(), Record::default()].into_iter().collect(), stamp, precondition }
    }

    #[test]
    fn a_duplicate_is_recognised_before_its_expected_offset_is_checked() {
        let mut sequencer = Sequencer::open(RangeId(0), Offset(10), Millis(0), [], KafkaProducers::default());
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
        let mut sequencer = Sequencer::open(RangeId(0), Offset(0), Millis(0), [], KafkaProducers::default());
        for producer in 0..waxwing_storage::MAX_PRODUCER_ENTRIES as u128 + 3 {
            let mut part = part(Some((1, 0)), None);
            part.stamp = part.stamp.map(|stamp| Stamp { producer, ..stamp });
            sequencer.admit(&part, Millis(0)).unwrap();
        }
        assert_eq!(sequencer.forgotten(), 3);
    }

    #[test]
    fn a_flood_of_other_keys_does_not_keep_a_condition_unproven() {
        let keyed = |keys: std::ops::Range<u32>, precondition| {
            let keys: Vec<_> = keys.map(u32::to_le_bytes).collect();
            let batch = keys.iter().map(|key| Record { key: Some(key), ..Record::default() }).collect();
            Part { batch, stamp: None, precondition }
        };
        let since = |offset| {
            let condition = KeyCondition { range: RangeId(0), since: Offset(offset), forced_seals: 0 };
            keyed(0..1, Precondition::KeyUnchanged(condition))
        };
        let flood = keyed(1..100_000, Precondition::None);
        let mut sequencer = Sequencer::open(RangeId(0), Offset(10), Millis(0), [], KafkaProducers::default());
        assert_eq!(sequencer.admit(&since(3), Millis(0)), Err(Rejected::KeyUnproven));
        sequencer.admit(&flood, Millis(0)).unwrap();
        assert!(sequencer.admit(&since(10), Millis(0)).is_ok());
        sequencer.admit(&flood, Millis(0)).unwrap();
        assert_eq!(sequencer.admit(&since(10), Millis(0)), Err(Rejected::KeyUnproven), "its own record is past 10");
    }

    #[test]
    fn append_times_never_go_back_when_the_clock_does() {
        let mut sequencer = Sequencer::open(RangeId(0), Offset(0), Millis(50), [], KafkaProducers::default());
        for now in [10, 90, 60] {
            sequencer.admit(&part(None, None), Millis(now)).unwrap();
        }
        let frames = Frame::decode_all(sequencer.take().unwrap().bytes().clone()).unwrap();
        assert_eq!(frames.iter().map(|frame| frame.label.append_time.0).collect::<Vec<_>>(), [50, 90, 90]);
    }
}
