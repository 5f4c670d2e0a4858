//! The producer table: what each named producer last wrote, for each interval of keys.
//!
//! The table is a function of the log. A segment's first frame holds the table that it inherits,
//! and each stamped frame updates it. It is kept by interval because one request may land in a
//! range and fail in its buddy, and the two may merge before the retry.
//!
//! Suppose that request 6 is stored in the lower half of the keys, fails in the upper, and the halves
//! merge. The table then says 6 for the lower half, and 5 for the upper. The retry is [`Verdict::Mixed`],
//! so it is judged again by halves: the lower is a duplicate, and the upper is new.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut};

use crate::kafka::KafkaProducers;
use crate::{Corrupt, Interval, Millis, Offset, RangeId, Stamp};

/// The most entries in one table. Past it, the entry written longest ago is forgotten.
pub const MAX_PRODUCER_ENTRIES: usize = 10_000;
const ENTRY_BYTES: usize = Stamp::BYTES + 24;
/// No entry starts so, since no interval is that deep. What follows it is the table of Kafka's producers.
const KAFKA_MARK: [u8; Stamp::BYTES] = [0xff; Stamp::BYTES];

/// One part of one request, and where it went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Written {
    pub stamp: Stamp,
    pub range: RangeId,
    pub first: Offset,
    pub count: u32,
    pub time: Millis,
}

/// What a table says about a part that is about to be appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    New,
    /// All of it is in the log already.
    Duplicate(Written),
    /// Some of its keys are in the log already. Each half must be judged alone.
    Mixed,
    /// The producer has since written this later sequence.
    Stale(u64),
    /// The sequence is in the log with other records.
    Reused,
}

/// What an entry is about. A producer's entries sort together, from [`Interval::ALL`] on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    producer: u128,
    keys: Interval,
}

impl Key {
    fn of(stamp: &Stamp) -> Self {
        Self { producer: stamp.producer, keys: stamp.keys }
    }

    fn first_of(producer: u128) -> Self {
        Self { producer, keys: Interval::ALL }
    }
}

/// Whether `one` makes `other`, of the same producer, needless: it has all its keys, and is no older.
fn supersedes(one: &Stamp, other: &Stamp) -> bool {
    one.keys.covers(other.keys) && one.sequence >= other.sequence
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProducerTable {
    entries: BTreeMap<Key, Written>,
    by_age: BTreeSet<(Millis, Key)>,
    /// Kafka's producers follow other rules, and their table is carried along with this one.
    pub kafka: KafkaProducers,
}

impl ProducerTable {
    pub fn judge(&self, part: &Stamp) -> Verdict {
        let overlapping = || self.of(part.producer).filter(|written| written.stamp.keys.overlaps(part.keys));
        if let Some(last) = overlapping().map(|written| written.stamp.sequence).max()
            && last > part.sequence
        {
            return Verdict::Stale(last);
        }
        let same_sequence = || overlapping().filter(|written| written.stamp.sequence == part.sequence);
        if same_sequence().any(|written| written.stamp.digest != part.digest) {
            return Verdict::Reused;
        }
        if let Some(written) = same_sequence().find(|written| written.stamp.keys.covers(part.keys)) {
            return Verdict::Duplicate(*written);
        }
        if same_sequence().next().is_some() { Verdict::Mixed } else { Verdict::New }
    }

    /// Notes a part. Entries for other keys stay, whatever their sequence; the order of calls does not matter.
    ///
    /// Returns the entry that a full table had to forget.
    pub fn record(&mut self, new: Written) -> Option<Written> {
        if self.advance_only_entry(new) {
            return None;
        }
        if self.of(new.stamp.producer).any(|old| supersedes(&old.stamp, &new.stamp)) {
            return None;
        }
        while let Some(old) = self.first_superseded_by(&new.stamp) {
            self.forget(old.time, Key::of(&old.stamp));
        }
        let key = Key::of(&new.stamp);
        self.entries.insert(key, new);
        self.by_age.insert((new.time, key));
        if self.entries.len() <= MAX_PRODUCER_ENTRIES {
            return None;
        }
        let &(time, oldest) = self.by_age.first()?;
        self.forget(time, oldest)
    }

    /// The usual case, in one lookup: the producer has one entry, and it moves on. Returns whether that was so.
    fn advance_only_entry(&mut self, new: Written) -> bool {
        let key = Key::of(&new.stamp);
        let from_first = self.entries.range_mut(Key::first_of(key.producer)..);
        let mut own = from_first.take_while(|(other, _)| other.producer == key.producer);
        let Some((_, old)) = own.next() else { return false };
        let is_only_entry = own.next().is_none();
        let moves_on = old.stamp.keys == new.stamp.keys && old.stamp.sequence < new.stamp.sequence;
        if !is_only_entry || !moves_on {
            return false;
        }
        if old.time != new.time {
            self.by_age.remove(&(old.time, key));
            self.by_age.insert((new.time, key));
        }
        *old = new;
        true
    }

    fn first_superseded_by(&self, new: &Stamp) -> Option<Written> {
        self.of(new.producer).find(|old| supersedes(new, &old.stamp)).copied()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Written> {
        self.entries.values()
    }

    fn of(&self, producer: u128) -> impl Iterator<Item = &Written> {
        let from = self.entries.range(Key::first_of(producer)..);
        from.map(|(_, written)| written).take_while(move |written| written.stamp.producer == producer)
    }

    fn forget(&mut self, time: Millis, key: Key) -> Option<Written> {
        self.by_age.remove(&(time, key));
        self.entries.remove(&key)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        for written in self.entries() {
            written.stamp.encode(out);
            out.put_u32_le(written.range.0);
            out.put_u64_le(written.first.0);
            out.put_u32_le(written.count);
            out.put_i64_le(written.time.0);
        }
        if !self.kafka.is_unused() {
            out.put_slice(&KAFKA_MARK);
            self.kafka.encode(out);
        }
    }

    /// Whether [`decode`](Self::decode) will succeed, without the cost of building the named producers' table.
    pub(crate) fn is_well_formed(mut bytes: &[u8]) -> bool {
        while !bytes.is_empty() {
            if let Some(kafka) = bytes.strip_prefix(&KAFKA_MARK) {
                return KafkaProducers::decode(kafka).is_ok();
            }
            let Some(mut entry) = bytes.split_off(..ENTRY_BYTES) else { return false };
            if Stamp::decode(&mut entry).is_err() {
                return false;
            }
        }
        true
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, Corrupt> {
        let mut table = Self::default();
        while !bytes.is_empty() {
            if let Some(kafka) = bytes.strip_prefix(&KAFKA_MARK) {
                table.kafka = KafkaProducers::decode(kafka)?;
                break;
            }
            table.record(Written {
                stamp: Stamp::decode(&mut bytes)?,
                range: RangeId(bytes.try_get_u32_le()?),
                first: Offset(bytes.try_get_u64_le()?),
                count: bytes.try_get_u32_le()?,
                time: Millis(bytes.try_get_i64_le()?),
            });
        }
        Ok(table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(sequence: u64, keys: Interval) -> Stamp {
        Stamp { producer: 7, epoch: 0, sequence, digest: sequence, attempt: 0, keys }
    }

    fn written(stamp: Stamp) -> Written {
        Written { stamp, range: RangeId(0), first: Offset(stamp.sequence), count: 1, time: Millis(1) }
    }

    fn table(stamps: &[Stamp]) -> ProducerTable {
        let mut table = ProducerTable::default();
        stamps.iter().for_each(|stamp| _ = table.record(written(*stamp)));
        table
    }

    #[test]
    fn only_an_equal_sequence_with_equal_records_is_a_duplicate() {
        let all = Interval::ALL;
        let table = table(&[stamp(4, all), stamp(5, all)]);
        assert_eq!(table.judge(&stamp(4, all)), Verdict::Stale(5));
        assert_eq!(table.judge(&stamp(5, all)), Verdict::Duplicate(written(stamp(5, all))));
        assert_eq!(table.judge(&Stamp { digest: 0, ..stamp(5, all) }), Verdict::Reused);
        assert_eq!(table.judge(&stamp(9, all)), Verdict::New);
        assert_eq!(table.judge(&Stamp { producer: 8, ..stamp(1, all) }), Verdict::New);
        assert_eq!(table.entries().count(), 1);
    }

    #[test]
    fn a_retry_after_a_split_is_a_duplicate_in_both_halves() {
        let table = table(&[stamp(5, Interval::ALL)]);
        for half in Interval::ALL.halves().unwrap() {
            assert_eq!(table.judge(&stamp(5, half)), Verdict::Duplicate(written(stamp(5, Interval::ALL))));
        }
    }

    #[test]
    fn a_request_that_landed_in_one_buddy_is_still_new_for_the_other_after_they_merge() {
        let [low, high] = Interval::ALL.halves().unwrap();
        for parents in [[stamp(6, low), stamp(5, Interval::ALL)], [stamp(5, Interval::ALL), stamp(6, low)]] {
            let table = table(&parents);
            assert_eq!(table.judge(&stamp(6, Interval::ALL)), Verdict::Mixed);
            assert_eq!(table.judge(&stamp(6, low)), Verdict::Duplicate(written(stamp(6, low))));
            assert_eq!(table.judge(&stamp(6, high)), Verdict::New);
        }
    }

    #[test]
    fn a_full_table_forgets_the_producer_that_wrote_longest_ago() {
        let mut table = ProducerTable::default();
        let of = |producer: usize| Stamp { producer: !(producer as u128), ..stamp(1, Interval::ALL) };
        for producer in 0..=MAX_PRODUCER_ENTRIES {
            table.record(Written { time: Millis(producer as i64), ..written(of(producer)) });
        }
        assert_eq!(table.entries().count(), MAX_PRODUCER_ENTRIES);
        assert_eq!(table.judge(&of(0)), Verdict::New);
        assert!(matches!(table.judge(&of(1)), Verdict::Duplicate(_)));
    }
}
