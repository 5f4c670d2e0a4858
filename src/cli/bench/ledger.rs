//! What was sent and where it was acknowledged, and the check that the topic holds exactly that.

use std::collections::BTreeMap;
use std::ops::Range;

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

    fn window(&self, seed: u32, index: u32) -> Range<usize> {
        let start = (seed as usize + index as usize * self.record_size) % POOL_BYTES;
        start..start + self.record_size
    }
}

pub struct Ledger {
    payloads: Payloads,
    /// For each range, the first offset and the seed of each acknowledged batch.
    batches: BTreeMap<u32, Vec<(u64, u32)>>,
}

impl Ledger {
    pub fn new(payloads: Payloads) -> Self {
        Self { payloads, batches: BTreeMap::new() }
    }

    /// The batches have no keys, so each lands whole in one range.
    pub fn note(&mut self, seed: u32, produced: &Produced) {
        for appended in &produced.appended {
            self.batches.entry(appended.range).or_default().push((appended.first_offset, seed));
        }
    }

    /// Reads every range from its start, and finds each record at its acknowledged offset and nothing else.
    /// Returns how many there were.
    pub async fn verify(self, client: &Client, topic: &str) -> Result<u64> {
        Ok(self.verify_in(Pages::Binary(client.clone()), topic).await?.0)
    }

    /// The same, and returns how long the pages took as well.
    pub async fn verify_in(mut self, mut pages: Pages, topic: &str) -> Result<(u64, Samples)> {
        let (mut verified, mut times) = (0, Samples::default());
        let payloads = &self.payloads;
        for (&range, batches) in &mut self.batches {
            batches.sort_unstable();
            let mut expected = batches.iter().flat_map(|&(first, seed)| {
                (0..payloads.batch).map(move |index| (first + u64::from(index), payloads.window(seed, index)))
            });
            let mut next = 0;
            loop {
                let (asked, before) = (std::time::Instant::now(), next);
                let check = |offset: u64, value: &[u8]| {
                    let sound =
                        expected.next().is_some_and(|(at, window)| offset == at && *value == payloads.pool[window]);
                    ensure!(sound, "range {range}, offset {offset}: this is not what was acknowledged");
                    (verified, next) = (verified + 1, offset + 1);
                    Ok(())
                };
                pages.read(topic, range, before, check).await?;
                if next == before {
                    break;
                }
                times.record(asked.elapsed());
            }
            if let Some((offset, _)) = expected.next() {
                bail!("range {range}, offset {offset}: this record was acknowledged, and is missing");
            }
        }
        Ok((verified, times))
    }
}
