//! What was sent and where it was acknowledged, and the check that the topic holds exactly that.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use rand::Rng;
use waxwing::{Client, Produced, Record};

use super::latency::Samples;
use super::pages::Pages;
use crate::cli::output::size;

/// Values are windows onto one pool of random bytes, so that making them costs nothing and a ledger stays small.
const POOL_BYTES: usize = 8 << 20;
const MAX_BATCH_BYTES: u64 = 1 << 30;

/// Makes batches of one shape, each of which follows from a seed.
#[derive(Clone)]
pub struct Payloads {
    pool: Bytes,
    record_size: usize,
    batch: u32,
}

impl Payloads {
    pub fn new(record_size: u64, batch: u32) -> Result<Self> {
        let fits = record_size.max(1).saturating_mul(batch.into()) <= MAX_BATCH_BYTES;
        ensure!(fits, "a batch may hold {} at most; lower --record-size or --batch", size(MAX_BATCH_BYTES));
        let mut pool = vec![0; POOL_BYTES + record_size as usize];
        rand::rng().fill_bytes(&mut pool);
        Ok(Self { pool: pool.into(), record_size: record_size as usize, batch })
    }

    pub fn records(&self, seed: u32) -> Vec<Record> {
        (0..self.batch).map(|index| Record::new(self.pool.slice(self.window(seed, index)))).collect()
    }

    /// The offset and the value of each record in a batch.
    fn expected(&self, batch: &Acknowledged) -> impl Iterator<Item = (u64, &[u8])> {
        (0..self.batch).map(move |index| {
            let offset = batch.first_offset + u64::from(index);
            (offset, &self.pool[self.window(batch.seed, index)])
        })
    }

    fn window(&self, seed: u32, index: u32) -> Range<usize> {
        let start = (seed as usize + index as usize * self.record_size) % POOL_BYTES;
        start..start + self.record_size
    }
}

pub struct Ledger {
    payloads: Payloads,
    /// The acknowledged batches of each range.
    batches: BTreeMap<u32, Vec<Acknowledged>>,
}

struct Acknowledged {
    first_offset: u64,
    seed: u32,
}

#[derive(Default)]
pub struct Verified {
    pub records: u64,
    /// How long each page took to read and compare.
    pub page_times: Samples,
}

impl Ledger {
    pub fn new(payloads: Payloads) -> Self {
        Self { payloads, batches: BTreeMap::new() }
    }

    /// The batches have no keys, so each lands whole in one range.
    pub fn note(&mut self, seed: u32, produced: &Produced) {
        for appended in &produced.appended {
            let batch = Acknowledged { first_offset: appended.first_offset, seed };
            self.batches.entry(appended.range).or_default().push(batch);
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
        for (&range, batches) in &mut self.batches {
            batches.sort_unstable_by_key(|batch| batch.first_offset);
            let mut expected = batches.iter().flat_map(|batch| self.payloads.expected(batch));
            let mut next_offset = 0;
            loop {
                let asked = Instant::now();
                let page_start = next_offset;
                let check = |offset: u64, value: &[u8]| {
                    let is_as_expected = expected.next() == Some((offset, value));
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
            if let Some((offset, _)) = expected.next() {
                bail!("range {range}, offset {offset}: this record was acknowledged, and is missing");
            }
        }
        Ok(verified)
    }
}
