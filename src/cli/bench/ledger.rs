//! What was sent and where it was acknowledged, and the check that the topic holds exactly that.
//!
//! A request without keys lands whole in one range. One with keys is divided, and the answer gives only the size and
//! the place of each part. Suppose that records 0 to 3 are acknowledged as three in range 0 and one in range 1. Each
//! record that is read back names itself by its key: say 0, 2 and 3, and then 1. The parts add up to four records,
//! those of one part must be in order, and no key may be in two ranges. So each record is there exactly once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use waxwing::{Client, Produced};

use super::latency::Samples;
use super::pages::{Pages, Read};
use super::payloads::{Payloads, RequestId};

pub struct Ledger {
    payloads: Arc<Payloads>,
    /// The acknowledged parts of requests, by range.
    parts: BTreeMap<u32, Vec<Part>>,
}

struct Part {
    first_offset: u64,
    count: u32,
    request: RequestId,
}

/// The place of one acknowledged record.
#[derive(Clone, Copy)]
struct Slot {
    offset: u64,
    request: RequestId,
    /// How many records of its part come before it.
    position: u32,
}

impl Part {
    fn slots(&self) -> impl Iterator<Item = Slot> {
        let slot = |position| Slot { offset: self.first_offset + u64::from(position), request: self.request, position };
        (0..self.count).map(slot)
    }
}

#[derive(Default)]
pub struct Verified {
    pub records: u64,
    /// How long each page took to read and compare.
    pub page_times: Samples,
}

impl Ledger {
    pub fn new(payloads: Arc<Payloads>) -> Self {
        Self { payloads, parts: BTreeMap::new() }
    }

    pub fn note(&mut self, request: RequestId, produced: &Produced) {
        for appended in &produced.appended {
            let part = Part { first_offset: appended.first_offset, count: appended.count, request };
            self.parts.entry(appended.range).or_default().push(part);
        }
    }

    /// Reads every range from its start, and finds each record at its acknowledged offset and nothing else.
    /// Returns how many there were.
    pub async fn verify(self, client: &Client, topic: &str) -> Result<u64> {
        let verified = self.verify_in(Pages::Binary(client.clone()), topic).await?;
        Ok(verified.records)
    }

    /// Verifies the topic as [`verify`](Self::verify) does, in either form of page.
    pub async fn verify_in(mut self, mut pages: Pages, topic: &str) -> Result<Verified> {
        let mut verified = Verified::default();
        let mut checker = Checker::new(&self.payloads);
        for (&range, parts) in &mut self.parts {
            parts.sort_unstable_by_key(|part| part.first_offset);
            let mut slots = parts.iter().flat_map(Part::slots);
            let mut next_offset = 0;
            loop {
                let asked = Instant::now();
                let page_start = next_offset;
                let check = |record: Read<'_>| {
                    let offset = record.offset;
                    let is_as_expected = slots.next().is_some_and(|slot| checker.fits(range, slot, record));
                    ensure!(is_as_expected, "range {range}, offset {offset}: this is not what was acknowledged");
                    verified.records += 1;
                    next_offset = offset + 1;
                    Ok(())
                };
                pages.read(topic, range, page_start, check).await?;
                if next_offset == page_start {
                    break;
                }
                verified.page_times.record(asked.elapsed());
            }
            if let Some(Slot { offset, .. }) = slots.next() {
                bail!("range {range}, offset {offset}: this record was acknowledged, and is missing");
            }
        }
        Ok(verified)
    }
}

/// Judges the records that are read back, which it must be shown in the order of their offsets.
struct Checker<'a> {
    payloads: &'a Payloads,
    /// The range in which each key was first found.
    ranges_of_keys: BTreeMap<(RequestId, u32), u32>,
    /// The index, within its request, of the record that was shown last.
    last_index: u32,
}

impl<'a> Checker<'a> {
    fn new(payloads: &'a Payloads) -> Self {
        Self { payloads, ranges_of_keys: BTreeMap::new(), last_index: 0 }
    }

    fn fits(&mut self, range: u32, slot: Slot, record: Read<'_>) -> bool {
        let Some(index) = self.index_in_request(slot, record.key) else { return false };
        let is_in_order = slot.position == 0 || index > self.last_index;
        self.last_index = index;
        if record.key.is_some() {
            let range_of_key = *self.ranges_of_keys.entry((slot.request, index)).or_insert(range);
            if range_of_key != range {
                return false;
            }
        }
        is_in_order && record.offset == slot.offset && record.value == self.payloads.value(slot.request, index)
    }

    /// `None` if no record of the request has such a key.
    fn index_in_request(&self, slot: Slot, key: Option<&[u8]>) -> Option<u32> {
        match key {
            Some(key) => self.payloads.index_of(slot.request, key),
            None if self.payloads.shape.keyed => None,
            None => Some(slot.position),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use super::*;
    use crate::cli::bench::load::Shape;

    #[test]
    fn a_keyed_record_fits_only_in_order_in_one_range_and_with_its_own_value() {
        let shape = Shape { batch: NonZeroU32::new(4).unwrap(), keyed: true, ..Shape::single(1024) };
        let payloads = Payloads::new(shape).unwrap();
        let request = payloads.pick();
        let mut checker = Checker::new(&payloads);
        let mut fits = |range, position: u32, key_index, value_index| {
            let key = payloads.key(request, key_index).unwrap();
            let offset = position.into();
            let record = Read { offset, key: Some(key.as_bytes()), value: payloads.value(request, value_index) };
            checker.fits(range, Slot { offset, request, position }, record)
        };
        assert!(fits(0, 0, 0, 0));
        assert!(fits(0, 1, 2, 2));
        assert!(!fits(0, 2, 2, 2), "a record is there twice");
        assert!(!fits(1, 0, 0, 0), "a key is in two ranges");
        assert!(!fits(1, 0, 1, 3), "a key has another's value");
        assert!(!fits(1, 0, 4, 4), "a record was never sent");
        assert!(fits(1, 0, 1, 1));
    }
}
