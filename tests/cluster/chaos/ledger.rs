//! What producers were told and what readers were shown, and the checks that the two agree.
//!
//! A record's key and value follow from its [`Id`], so the ledger keeps a few bytes for each and no payloads.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::SystemTime;

use waxwing::{Appended, Record, StoredRecord};
use xxhash_rust::xxh3::xxh3_64;

use crate::fixture::{CLOCK_TOLERANCE, text};

pub const MAX_RECORDS_PER_REQUEST: u8 = 8;
const KEYS_PER_WRITER: u64 = 12;
const MAX_PADDING: u64 = 120;

/// A writer sends one request at a time, so its ids sort in the order of sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    writer: u8,
    request: u32,
    index: u8,
}

impl Id {
    fn record(self) -> Record {
        let name = format!("{}:{}:{}:", self.writer, self.request, self.index);
        let hash = xxh3_64(name.as_bytes());
        let padding = "x".repeat(((hash >> 32) % MAX_PADDING) as usize);
        Record::new(name + &padding).with_key(format!("{}:{}", self.writer, hash % KEYS_PER_WRITER))
    }

    fn of(stored: &StoredRecord) -> Self {
        let parse = || {
            let mut parts = text(&stored.value).split(':');
            let id = Self {
                writer: parts.next()?.parse().ok()?,
                request: parts.next()?.parse().ok()?,
                index: parts.next()?.parse().ok()?,
            };
            let sent = id.record();
            (sent.key == stored.key && sent.value == stored.value).then_some(id)
        };
        parse().unwrap_or_else(|| panic!("no one sent {stored:?}"))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    UnderWay,
    Acknowledged(Vec<Appended>),
    /// With outcome `none`.
    Refused,
    Unknown,
}

struct Request {
    records: u8,
    /// The true time before its first attempt.
    sent: SystemTime,
    fate: Fate,
    /// A bit for each record that has been seen at some position.
    stored: u8,
}

#[derive(Default)]
pub struct Ledger {
    /// By writer, then by number.
    requests: BTreeMap<u8, Vec<Request>>,
    /// By range, then by offset: what the first reader to get there was shown.
    log: BTreeMap<u32, Vec<Id>>,
    /// By range: the end of the last acknowledged record.
    acknowledged: Ends,
    /// How often each kind of event happened, for the report.
    tally: BTreeMap<&'static str, u64>,
}

pub type Ends = BTreeMap<u32, u64>;

impl Ledger {
    /// Enters a writer's next request. Returns its number and its records.
    pub fn begin(&mut self, writer: u8, records: u8) -> (u32, Vec<Record>) {
        let requests = self.requests.entry(writer).or_default();
        let request = requests.len() as u32;
        requests.push(Request { records, sent: SystemTime::now(), fate: Fate::UnderWay, stored: 0 });
        (request, (0..records).map(|index| Id { writer, request, index }.record()).collect())
    }

    /// Says what became of a writer's last request.
    pub fn conclude(&mut self, writer: u8, fate: Fate) {
        let request = self.requests.get_mut(&writer).unwrap().last_mut().unwrap();
        request.fate = fate.clone();
        let records = request.records.into();
        match fate {
            Fate::Acknowledged(parts) => {
                for part in parts {
                    let end = self.acknowledged.entry(part.range).or_default();
                    *end = (*end).max(part.first_offset + u64::from(part.count));
                }
                self.count("acknowledged", records);
            }
            Fate::Refused => self.count("refused", records),
            Fate::Unknown => self.count("of unknown outcome", records),
            Fate::UnderWay => unreachable!("that is no conclusion"),
        }
    }

    pub fn count(&mut self, event: &'static str, times: u64) {
        *self.tally.entry(event).or_default() += times;
    }

    pub fn acknowledged(&self) -> Ends {
        self.acknowledged.clone()
    }

    /// How far readers have come in each range.
    pub fn seen(&self) -> Ends {
        self.log.iter().map(|(range, ids)| (*range, ids.len() as u64)).collect()
    }

    /// No position shows two values, no record has two positions, nothing refused appears, and append times are true.
    pub fn observe(&mut self, node: usize, stored: &StoredRecord) -> Id {
        let id = Id::of(stored);
        let range = stored.range;
        let offset = stored.offset as usize;
        self.count("read", 1);
        let log = self.log.entry(range).or_default();
        if let Some(earlier) = log.get(offset) {
            assert_eq!(id, *earlier, "n{node} shows a second value at offset {offset} of range {range}");
            return id;
        }
        assert_eq!(offset, log.len(), "n{node} skips to {stored:?}");
        log.push(id);
        let request = self.requests.get_mut(&id.writer).and_then(|requests| requests.get_mut(id.request as usize));
        let request = request.filter(|request| id.index < request.records);
        let request = request.unwrap_or_else(|| panic!("no one sent {stored:?}"));
        assert_ne!(request.fate, Fate::Refused, "n{node} shows a refused record: {stored:?}");
        assert_eq!(request.stored & 1 << id.index, 0, "n{node} shows a record for the second time: {stored:?}");
        let plausible = request.sent - CLOCK_TOLERANCE..=SystemTime::now() + CLOCK_TOLERANCE;
        assert!(plausible.contains(&stored.append_time), "the append time is outside {plausible:?}: {stored:?}");
        request.stored |= 1 << id.index;
        id
    }

    /// Once everything has been read: each acknowledged record is where its answer said, and no refused one is there.
    pub fn audit(&self) {
        for (&writer, requests) in &self.requests {
            for (request, Request { records, fate, stored, .. }) in (0..).zip(requests) {
                match fate {
                    Fate::Acknowledged(parts) => {
                        let at = |part: &Appended| {
                            let ids = self.log.get(&part.range).and_then(|ids| ids.get(part.first_offset as usize..));
                            ids.unwrap_or_default().iter().take(part.count as usize).copied()
                        };
                        let mut found: Vec<_> = parts.iter().flat_map(at).collect();
                        found.sort_unstable();
                        let sent: Vec<_> = (0..*records).map(|index| Id { writer, request, index }).collect();
                        assert_eq!(found, sent, "acknowledged at {parts:?}");
                    }
                    Fate::Refused => assert_eq!(*stored, 0, "writer {writer}'s request {request} was refused"),
                    Fate::Unknown => {}
                    Fate::UnderWay => panic!("writer {writer}'s request {request} has no conclusion"),
                }
            }
        }
    }

    fn fate(&self, id: Id) -> &Fate {
        &self.requests[&id.writer][id.request as usize].fate
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let positions: usize = self.log.values().map(Vec::len).sum();
        write!(f, "{positions} in {} ranges {:?}", self.log.len(), self.tally)
    }
}

/// One reader's way through the topic, from its start.
#[derive(Default)]
pub struct Reading {
    next: Ends,
    /// By key.
    latest: BTreeMap<String, Id>,
}

impl Reading {
    /// Offsets have no gaps or repeats, and each key is in order.
    pub fn observe(&mut self, ledger: &mut Ledger, node: usize, stored: &StoredRecord) {
        let next = self.next.entry(stored.range).or_default();
        assert_eq!(stored.offset, *next, "n{node} does not go on from the cursor: {stored:?}");
        *next += 1;
        let id = ledger.observe(node, stored);
        let latest = self.latest.entry(text(&stored.key).to_owned()).or_insert(id);
        // An anonymous request that its writer gave up on may land after later ones.
        let late = id.request < latest.request && *ledger.fate(id) == Fate::Unknown;
        assert!(id >= *latest || late, "n{node} shows {id:?} after {latest:?}: {stored:?}");
        *latest = id.max(*latest);
    }

    /// For an empty page: the reader has passed all of `ends`, which were taken before it asked.
    pub fn assert_past(&self, node: usize, ends: &Ends) {
        let missed: BTreeSet<_> = ends.iter().filter(|&(range, end)| self.next.get(range) < Some(end)).collect();
        assert!(missed.is_empty(), "n{node} gave an empty page at {:?}, short of {missed:?}", self.next);
    }
}

mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    #[test]
    fn the_audit_fails_for_an_acknowledged_record_that_was_never_read() {
        let mut ledger = Ledger::default();
        ledger.begin(0, 1);
        let part = serde_json::from_str(r#"{"range": 0, "first_offset": 0, "count": 1}"#).unwrap();
        ledger.conclude(0, Fate::Acknowledged(vec![part]));
        assert!(catch_unwind(AssertUnwindSafe(|| ledger.audit())).is_err());
        ledger.log.insert(0, vec![Id { writer: 0, request: 0, index: 0 }]);
        ledger.audit();
    }
}
