//! What clients have been told about one topic, and whether it all fits together.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use waxwing_storage::{Batch, Frame, FrameContents, Millis, Record};

use super::host::true_time;
use super::trace;
use crate::api::Produced;

/// How far from the true time a clock may be, and still be trusted.
const CLOCK_ERROR: Duration = Duration::from_secs(3);

/// A range and an offset.
pub(super) type Position = (u32, u64);

/// Which record this is. It is also the start of the record's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RecordId {
    pub request: u32,
    pub index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Unknown,
    Acknowledged,
    /// Every attempt was refused with the outcome `none`.
    Refused,
}

struct Request {
    fate: Fate,
    /// It cannot land after a later request of its producer, even before it is acknowledged.
    is_named: bool,
    batch: Batch,
    made: Millis,
}

#[derive(Default)]
pub(super) struct Model {
    requests: Vec<Request>,
    /// The request that each position was acknowledged for.
    pub acknowledged: BTreeMap<Position, u32>,
    /// What reads have shown, both ways round.
    pub stored: BTreeMap<Position, RecordId>,
    places: BTreeMap<RecordId, Position>,
    /// The end of what has been acknowledged in each range.
    pub ends: BTreeMap<u32, u64>,
    /// More clocks are wrong than the promise allows for.
    pub clocks_are_wrong: bool,
}

impl Model {
    /// Makes a request of records with these keys and sizes. A key must have only one producer.
    pub fn request(&mut self, is_named: bool, records: &[(Option<String>, usize)]) -> (u32, Batch) {
        let request = self.requests.len() as u32;
        let value = |index: u32, size: usize| {
            [&request.to_le_bytes()[..], &index.to_le_bytes(), &vec![request as u8; size]].concat()
        };
        let values: Vec<_> = (0..).zip(records).map(|(index, (_, size))| value(index, *size)).collect();
        let keys = records.iter().map(|(key, _)| key.as_deref().map(str::as_bytes));
        let batch: Batch =
            keys.zip(&values).map(|(key, value)| Record { key, value: Some(value), ..Record::default() }).collect();
        self.requests.push(Request { fate: Fate::Unknown, is_named, batch: batch.clone(), made: true_time() });
        (request, batch)
    }

    pub fn refused(&mut self, request: u32) {
        self.requests[request as usize].fate = Fate::Refused;
        let stored = self.places.range(RecordId { request, index: 0 }..).next().filter(|(id, _)| id.request == request);
        assert_eq!(stored, None, "a refused request was stored");
    }

    pub fn acknowledge(&mut self, request: u32, produced: &Produced) {
        tracing::debug!(request, ?produced.appended, "acknowledged");
        let sent = &mut self.requests[request as usize];
        let positions: BTreeSet<_> = produced
            .appended
            .iter()
            .flat_map(|at| (0..at.count.into()).map(|n: u64| (at.range, at.first_offset + n)))
            .collect();
        assert_eq!(
            positions.len(),
            sent.batch.count() as usize,
            "the ack of request {request} does not place each record once"
        );
        let is_repeat = std::mem::replace(&mut sent.fate, Fate::Acknowledged) == Fate::Acknowledged;
        for position in positions {
            let earlier = self.acknowledged.insert(position, request);
            assert_eq!(earlier, is_repeat.then_some(request), "{position:?} was acknowledged for request {request}");
            let stored = self.stored.get(&position);
            assert!(
                stored.is_none_or(|id| id.request == request),
                "{position:?} holds {stored:?}, not request {request}"
            );
            let end = self.ends.entry(position.0).or_default();
            *end = (position.1 + 1).max(*end);
        }
    }

    /// The operator has given up a range's records from `offset` on, and others will take their places.
    pub fn give_up(&mut self, range: u32, offset: u64) {
        let is_kept = |position: &Position| position.0 != range || position.1 < offset;
        self.acknowledged.retain(|position, _| is_kept(position));
        self.stored.retain(|position, _| is_kept(position));
        self.ends.entry(range).and_modify(|end| *end = offset.min(*end));
    }

    /// A recovery has kept only these records, and others may take the places of the rest.
    pub fn keep_only(&mut self, held: &BTreeMap<Position, RecordId>) {
        self.acknowledged.retain(|position, request| held.get(position).is_some_and(|id| id.request == *request));
        self.stored.clear();
        self.places.clear();
        self.ends.clear();
    }

    /// Checks only that each record is one that was sent, unchanged, and returns which they are.
    pub fn identify(&self, frames: &[Frame]) -> Vec<(Position, RecordId)> {
        let mut seen = Vec::new();
        for frame in frames {
            for (offset, record) in (frame.label.first.0..).zip(frame.batch.records()) {
                seen.push(self.identify_one((frame.label.range.0, offset), record));
            }
        }
        seen
    }

    fn identify_one(&self, position: Position, record: Record<'_>) -> (Position, RecordId) {
        let word = |at: usize| u32::from_le_bytes(record.value.unwrap()[at..at + 4].try_into().unwrap());
        let id = RecordId { request: word(0), index: word(4) };
        let sent = self.requests[id.request as usize].batch.records().nth(id.index as usize);
        assert!(sent == Some(record), "{position:?} was changed");
        (position, id)
    }

    /// Checks records that a node has served, and returns them.
    pub fn observe(&mut self, frames: &[Frame]) -> Vec<(Position, RecordId)> {
        let mut seen = Vec::new();
        for frame in frames {
            let FrameContents { label, batch } = &**frame;
            for (offset, record) in (label.first.0..).zip(batch.records()) {
                let (position, id) = self.identify_one((label.range.0, offset), record);
                let request = &self.requests[id.request as usize];
                let error = request.made.since(label.append_time).max(label.append_time.since(true_time()));
                assert!(error <= CLOCK_ERROR || self.clocks_are_wrong, "the time of {position:?} is {error:?} off");
                assert_ne!(request.fate, Fate::Refused, "{id:?} was refused, and is at {position:?}");
                assert_eq!(*self.stored.entry(position).or_insert(id), id, "{position:?} has shown two values");
                assert_eq!(*self.places.entry(id).or_insert(position), position, "{id:?} is stored twice");
                let acknowledged = self.acknowledged.get(&position);
                assert!(
                    acknowledged.is_none_or(|request| *request == id.request),
                    "{position:?} holds {id:?}, not {acknowledged:?}"
                );
                seen.push((position, id));
            }
        }
        trace::count("records checked", seen.len() as u64);
        seen
    }
}

/// One reader's pass through a topic.
#[derive(Default)]
pub(super) struct Progress {
    next: BTreeMap<u32, (u64, Millis)>,
    last_of_key: BTreeMap<Vec<u8>, RecordId>,
    /// The ranges in which the reader has been told that it may have missed records.
    warned: BTreeSet<u32>,
}

impl Progress {
    /// The reader was told that its cursor had expired, and given another.
    pub fn expire(&mut self) {
        self.warned.extend(self.next.keys());
    }

    /// Checks that a page follows from the last: no gap, each key in order, and no time going back.
    ///
    /// `start_of` gives the first offset that retention has left in a range.
    pub fn follow(&mut self, model: &mut Model, frames: &[Frame], start_of: impl Fn(u32) -> u64) {
        for frame in frames {
            let range = frame.label.range.0;
            let first = frame.label.first.0;
            let time = frame.label.append_time;
            let before = self.next.insert(range, (frame.end().0, time));
            let (next, earlier) = before.unwrap_or_default();
            let may_skip = self.warned.remove(&range) || before.is_none();
            let follows = first == next || (may_skip && (next..=start_of(range)).contains(&first));
            assert!(follows && time >= earlier, "range {range} went from {next} at {earlier} to {first} at {time}");
        }
        let keys = frames.iter().flat_map(|frame| frame.batch.records().map(|record| record.key));
        for ((position, id), key) in model.observe(frames).into_iter().zip(keys) {
            let request = &model.requests[id.request as usize];
            if let Some(key) = key.filter(|_| request.is_named || request.fate == Fate::Acknowledged) {
                let before = self.last_of_key.insert(key.to_vec(), id);
                assert!(before < Some(id), "{id:?} at {position:?} came after {before:?}, which has its key");
            }
        }
    }

    /// Checks an empty page against `ends`, the model's from before the request began.
    pub fn caught_up(&self, ends: &BTreeMap<u32, u64>, start_of: impl Fn(u32) -> u64) {
        for (&range, &end) in ends {
            let next = self.next.get(&range).map(|(next, _)| *next);
            let may_skip = self.warned.contains(&range) || next.is_none();
            let read = next.unwrap_or(0).max(if may_skip { start_of(range) } else { 0 });
            assert!(read >= end, "an empty page at offset {read} of range {range}, which was acknowledged up to {end}");
        }
    }
}
