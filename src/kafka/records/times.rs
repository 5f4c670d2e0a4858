//! Searching a partition by its records' own timestamps, which need not be in order.
//!
//! The log is indexed only by append time. So the first search of a partition reads it through, and notes the greatest
//! timestamp of each **stretch** of a few MiB. A search then reads only the stretches that can have its answer. With
//! greatest timestamps of 50, 90 and 70, a search for 60 passes over the first stretch, and ends in the second.
//!
//! The notes are kept in memory, and stay true: records never change, and compaction and retention only take some away.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use waxwing_storage::kafka::Unpacked;
use waxwing_storage::{Corrupt, Frame, Offset};

use crate::kafka::Kafka;
use crate::kafka::lookup::Partition;
use crate::kafka::refused::Refused;

const STRETCH_BYTES: usize = 2 << 20;
/// Past this many in all, every note is dropped.
const MAX_STRETCHES: usize = 1 << 20;
/// Searches beyond this many wait, which bounds their memory.
const MAX_SEARCHES: usize = 4;
/// A search that is still reading after this long fails. The client's retry goes on from where it got to.
const MAX_INDEXING_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Timed {
    pub offset: Offset,
    pub timestamp: i64,
}

#[derive(Clone)]
struct Stretch {
    offsets: Range<Offset>,
    greatest: i64,
}

#[derive(Clone, Default)]
struct Notes {
    /// A forced seal gives offsets to other records, and so voids the notes.
    forced_seals: usize,
    stretches: Vec<Stretch>,
}

pub(in crate::kafka) struct TimeIndex {
    notes: Mutex<BTreeMap<Partition, Notes>>,
    turns: Semaphore,
}

impl Default for TimeIndex {
    fn default() -> Self {
        Self { notes: Mutex::default(), turns: Semaphore::new(MAX_SEARCHES) }
    }
}

impl TimeIndex {
    /// The first record whose timestamp is at least `time`.
    pub(super) async fn first_since(
        &self,
        kafka: &Kafka,
        partition: Partition,
        time: i64,
    ) -> Result<Option<Timed>, Refused> {
        let _turn = self.turns.acquire().await;
        for stretch in self.stretches(kafka, partition).await? {
            if stretch.greatest >= time
                && let Some(found) = first_in(kafka, partition, stretch.offsets, time).await?
            {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// The first of the records that have the greatest timestamp.
    pub(super) async fn greatest(&self, kafka: &Kafka, partition: Partition) -> Result<Option<Timed>, Refused> {
        let _turn = self.turns.acquire().await;
        let mut stretches = self.stretches(kafka, partition).await?;
        stretches.sort_by_key(|stretch| std::cmp::Reverse(stretch.greatest));
        let rank = |record: &Timed| (record.timestamp, std::cmp::Reverse(record.offset));
        let mut best: Option<Timed> = None;
        for stretch in stretches {
            // The record that gave a stretch its note may have gone, so a note is only an upper bound.
            let at_most = Timed { offset: stretch.offsets.start, timestamp: stretch.greatest };
            if best.is_some_and(|best| rank(&best) > rank(&at_most)) {
                break;
            }
            let records = records_in(kafka, partition, stretch.offsets, i64::MIN).await?;
            best = records.into_iter().chain(best).max_by_key(rank);
        }
        Ok(best)
    }

    /// Brings a partition's notes up to its end, and returns them.
    async fn stretches(&self, kafka: &Kafka, partition: Partition) -> Result<Vec<Stretch>, Refused> {
        let deadline = Instant::now() + MAX_INDEXING_TIME;
        let forced_seals = kafka.forced_seals(partition);
        let end = kafka.confirmed_end(partition).await?;
        let start = kafka.log_start(partition)?;
        let known = self.notes.lock().get(&partition).filter(|notes| notes.forced_seals == forced_seals).cloned();
        let mut stretches = known.unwrap_or_default().stretches;
        stretches.retain(|stretch| stretch.offsets.end > start);
        // The last one was cut short by the end as it stood then.
        stretches.pop();

        let mut next = stretches.last().map_or(start, |last| last.offsets.end);
        while next < end && Instant::now() < deadline {
            let stretch = read_stretch(kafka, partition, next).await?;
            if stretch.offsets.is_empty() {
                break;
            }
            next = stretch.offsets.end;
            stretches.push(stretch);
        }
        self.keep(partition, Notes { forced_seals, stretches: stretches.clone() });
        if next < end { Err(ResponseError::OffsetNotAvailable.into()) } else { Ok(stretches) }
    }

    fn keep(&self, partition: Partition, new: Notes) {
        let mut all = self.notes.lock();
        if all.values().map(|notes| notes.stretches.len() + 1).sum::<usize>() > MAX_STRETCHES {
            all.clear();
        }
        all.insert(partition, new);
    }
}

async fn read_stretch(kafka: &Kafka, partition: Partition, start: Offset) -> Result<Stretch, Refused> {
    match kafka.read(partition, start, STRETCH_BYTES).await {
        Ok(page) => {
            let greatest = page.frames.iter().map(greatest_in).max().unwrap_or(i64::MIN);
            Ok(Stretch { offsets: start..page.next, greatest })
        }
        // Lost records may have had any timestamp. A search fails if it gets that far, and not before.
        Err(refused) => {
            let end = kafka.end_of_loss_at(partition, start).ok_or(refused)?;
            Ok(Stretch { offsets: start..end, greatest: i64::MAX })
        }
    }
}

fn greatest_in(frame: &Frame) -> i64 {
    match frame.batch.kafka_header() {
        Some(header) => header.max_timestamp,
        None => native_timestamps(frame).max().unwrap_or(i64::MIN),
    }
}

fn native_timestamps(frame: &Frame) -> impl Iterator<Item = i64> {
    frame.batch.records().map(|record| record.timestamp.unwrap_or(frame.label.append_time).0)
}

async fn first_in(
    kafka: &Kafka,
    partition: Partition,
    offsets: Range<Offset>,
    time: i64,
) -> Result<Option<Timed>, Refused> {
    Ok(records_in(kafka, partition, offsets, time).await?.into_iter().next())
}

/// The records of a stretch that have a timestamp of at least `time`, and a later one than any before them.
async fn records_in(
    kafka: &Kafka,
    partition: Partition,
    offsets: Range<Offset>,
    time: i64,
) -> Result<Vec<Timed>, Refused> {
    let mut found: Vec<Timed> = Vec::new();
    let mut next = offsets.start.max(kafka.log_start(partition)?);
    while next < offsets.end {
        let page = kafka.read(partition, next, STRETCH_BYTES).await?;
        if page.next == next {
            return Err(kafka.go_elsewhere(partition));
        }
        let wanted = next..offsets.end;
        next = page.next;
        let search = move || {
            for frame in page.frames.iter().filter(|frame| greatest_in(frame) >= time) {
                for (offset, timestamp) in (frame.label.first.0..).map(Offset).zip(timestamps(frame)?) {
                    let is_later = found.last().is_none_or(|last| timestamp > last.timestamp);
                    if wanted.contains(&offset) && timestamp >= time && is_later {
                        found.push(Timed { offset, timestamp });
                    }
                }
            }
            Ok(found)
        };
        found = kafka.control.env.executor.run(search).await.map_err(|_: Corrupt| ResponseError::CorruptMessage)?;
    }
    Ok(found)
}

fn timestamps(frame: &Frame) -> Result<Vec<i64>, Corrupt> {
    if !frame.batch.is_kafka() {
        return Ok(native_timestamps(frame).collect());
    }
    Unpacked::of(frame.batch.bytes())?.records().map(|record| Ok(record?.timestamp)).collect()
}
