//! What each of Kafka's idempotent producers last wrote to a range.
//!
//! Such a producer numbers its records from 0, and keeps up to five batches in flight. So the table has its last five
//! batches. If they start at sequences 10, 12, 15, 16 and 20, and the last has 3 records, then a repeat of any of them
//! gets its first offset again, a batch that starts at 23 is new, and any other is out of sequence.
//!
//! A producer that the table does not know must start at 0, or its second batch could be stored ahead of a first that
//! was refused. That holds only until the table first forgets a producer, since that one may come back.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::{Buf, BufMut};

use crate::{Corrupt, MAX_PRODUCER_ENTRIES, Millis, Offset};

const BATCHES_KEPT: usize = 5;

/// The numbers that a producer gave the records of one batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequences {
    pub producer: i64,
    pub epoch: i16,
    pub first: i32,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KafkaVerdict {
    New,
    /// It is in the log already, from this offset on.
    Duplicate(Offset),
    OutOfSequence,
    /// The producer has since written in a later epoch.
    OldEpoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stored {
    first_sequence: i32,
    count: u32,
    offset: Offset,
}

impl Stored {
    /// The sequence after 2^31 - 1 is 0.
    fn next_sequence(&self) -> i32 {
        self.first_sequence.wrapping_add_unsigned(self.count) & i32::MAX
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Producer {
    epoch: i16,
    last_write: Millis,
    batches: VecDeque<Stored>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KafkaProducers {
    by_id: BTreeMap<i64, Producer>,
    by_age: BTreeSet<(Millis, i64)>,
    has_forgotten: bool,
}

impl KafkaProducers {
    pub fn judge(&self, batch: Sequences) -> KafkaVerdict {
        let new_if = |follows| if follows { KafkaVerdict::New } else { KafkaVerdict::OutOfSequence };
        let Some(producer) = self.by_id.get(&batch.producer) else {
            return new_if(batch.first == 0 || self.has_forgotten);
        };
        if batch.epoch < producer.epoch {
            return KafkaVerdict::OldEpoch;
        }
        if batch.epoch > producer.epoch {
            return new_if(batch.first == 0);
        }
        let is_repeated = |stored: &&Stored| stored.first_sequence == batch.first && stored.count == batch.count;
        match producer.batches.iter().find(is_repeated) {
            Some(stored) => KafkaVerdict::Duplicate(stored.offset),
            None => new_if(producer.batches.back().map(Stored::next_sequence) == Some(batch.first)),
        }
    }

    /// Returns whether a full table had to forget another producer.
    pub fn record(&mut self, batch: Sequences, offset: Offset, time: Millis) -> bool {
        let producer = self.by_id.entry(batch.producer).or_default();
        self.by_age.remove(&(producer.last_write, batch.producer));
        self.by_age.insert((time, batch.producer));
        producer.last_write = time;
        if producer.epoch != batch.epoch {
            producer.epoch = batch.epoch;
            producer.batches.clear();
        }
        if producer.batches.len() == BATCHES_KEPT {
            producer.batches.pop_front();
        }
        producer.batches.push_back(Stored { first_sequence: batch.first, count: batch.count, offset });

        let is_full = self.by_id.len() > MAX_PRODUCER_ENTRIES;
        if is_full {
            self.forget_oldest();
        }
        is_full
    }

    /// Forgets each producer whose last write `has_expired`.
    pub fn expire(&mut self, has_expired: impl Fn(Millis) -> bool) {
        while self.by_age.first().is_some_and(|(last_write, _)| has_expired(*last_write)) {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        if let Some((_, oldest)) = self.by_age.pop_first() {
            self.by_id.remove(&oldest);
            self.has_forgotten = true;
        }
    }

    /// Whether no idempotent producer has ever written.
    pub fn is_unused(&self) -> bool {
        self.by_id.is_empty() && !self.has_forgotten
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u8(self.has_forgotten.into());
        for (id, producer) in &self.by_id {
            for stored in &producer.batches {
                out.put_i64_le(*id);
                out.put_i16_le(producer.epoch);
                out.put_i32_le(stored.first_sequence);
                out.put_u32_le(stored.count);
                out.put_u64_le(stored.offset.0);
                out.put_i64_le(producer.last_write.0);
            }
        }
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Result<Self, Corrupt> {
        let mut table = Self { has_forgotten: bytes.try_get_u8()? != 0, ..Self::default() };
        while !bytes.is_empty() {
            let batch = Sequences {
                producer: bytes.try_get_i64_le()?,
                epoch: bytes.try_get_i16_le()?,
                first: bytes.try_get_i32_le()?,
                count: bytes.try_get_u32_le()?,
            };
            let offset = Offset(bytes.try_get_u64_le()?);
            table.record(batch, offset, Millis(bytes.try_get_i64_le()?));
        }
        Ok(table)
    }
}
