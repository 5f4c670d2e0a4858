//! Filling a topic with records whose keys repeat, for the benchmarks of reading by key and of compaction.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::future::try_join_all;
use rand::Rng;
use waxwing::{Client, Error, ReadOptions, Record, Start, StoredRecord};

use super::Site;

const CONNECTIONS: u32 = 4;
const REQUEST_BYTES: usize = 1 << 20;

/// What was written to one key.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Written {
    pub records: u64,
    /// The last record's timestamp, in milliseconds, which counts its connection's records.
    pub last: u64,
}

pub type Changelog = BTreeMap<Bytes, Written>;

/// Writes to keys that are picked at random, and waits until the topic is sealed and settled.
pub async fn fill(site: &Site, topic: &str, records: u64, keys: NonZeroU32, record_size: u64) -> Result<Changelog> {
    let mut value = vec![0; record_size as usize];
    rand::rng().fill_bytes(&mut value);
    let value = Bytes::from(value);
    // Each key has one connection, so its last record is known.
    let connections = CONNECTIONS.min(keys.get());
    let share = records.div_ceil(connections.into());
    let write = |connection| {
        let own = (connection..keys.get()).step_by(connections as usize).map(|key| format!("key-{key}").into());
        write_to(&site.client, topic, own.collect(), share, value.clone())
    };
    let written = try_join_all((0..connections).map(write)).await.context("a produce failed")?;
    site.client.seal(topic, 0).await?;
    site.wait_until_settled().await?;
    Ok(written.into_iter().flatten().filter(|(_, written)| written.records > 0).collect())
}

async fn write_to(
    client: &Client,
    topic: &str,
    keys: Vec<Bytes>,
    records: u64,
    value: Bytes,
) -> Result<Changelog, Error> {
    let mut producer = client.producer(topic);
    let mut written = vec![Written::default(); keys.len()];
    let mut request = Vec::new();
    for number in 0..records {
        let key = rand::random_range(0..keys.len());
        written[key] = Written { records: written[key].records + 1, last: number };
        let mut record = Record::new(value.clone()).with_key(keys[key].clone());
        record.timestamp = Some(std::time::UNIX_EPOCH + std::time::Duration::from_millis(number));
        request.push(record);
        if request.len() * (value.len() + 32) >= REQUEST_BYTES || number + 1 == records {
            producer.send(&request).await?;
            request.clear();
        }
    }
    Ok(keys.into_iter().zip(written).collect())
}

impl Written {
    pub fn add(&mut self, record: &StoredRecord) {
        self.records += 1;
        self.last = record.timestamp.duration_since(std::time::UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64);
    }
}

/// Shows `visit` every record of a topic, or of one key.
pub async fn read(
    client: &Client,
    topic: &str,
    key: Option<Bytes>,
    mut visit: impl FnMut(&StoredRecord),
) -> Result<()> {
    let mut options = ReadOptions::default();
    options.key = key;
    options.limit = 100_000;
    loop {
        let page = client.read(topic, &options).await?;
        page.records.iter().for_each(&mut visit);
        if page.records.is_empty() && !page.more {
            return Ok(());
        }
        options.start = Start::Cursor(page.cursor);
    }
}
