//! A produce request: checking it, having it [delivered](super::delivery), and summing its parts up in one answer.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;
use waxwing_raft::{DiskId, TopicId};
use waxwing_storage::{Batch, Interval, RangeId, Record, Stamp};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::budget::RequestBudget;
use super::catalog::{Catalog, range_in, topic_in};
use super::conditions::Conditions;
use super::delivery::{Delivered, Delivery, Stored};
use super::key_space::{KeySpace, key_point};
use super::producers::{Inquiry, LastSequence, producer_id};
use super::topic_gauges::ProducedByTopic;
use crate::api::names::check_label;
use crate::api::{Appended, Code, Error, Outcome, ProduceOptions, Produced};
use crate::range_log::RangeLog;

const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
/// Consecutive multiples of this spread evenly over the key space.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug, Default)]
pub(crate) struct Receipt {
    pub produced: Produced,
    /// The HTTP address of the primary, if the whole request went to one other node.
    pub primary: Option<String>,
}

pub(crate) struct Writes {
    catalog: Catalog,
    log: RangeLog,
    conditions: Conditions,
    /// A caller takes its request's share of this before it holds the records, and keeps that until the answer.
    pub budget: RequestBudget,
    pub(super) by_topic: ProducedByTopic,
    /// Counts the requests that have no producer name, to spread their keyless records over the ranges.
    unnamed_requests: AtomicU64,
}

impl Writes {
    pub(super) fn new(catalog: Catalog, log: RangeLog, conditions: Conditions) -> Self {
        let budget = RequestBudget::new(catalog.control.config.max_inflight_bytes);
        let unnamed_requests = AtomicU64::new(catalog.control.env.random());
        Self { catalog, log, conditions, budget, by_topic: ProducedByTopic::default(), unnamed_requests }
    }

    /// Every error has an outcome, which says whether any of the records may be stored.
    pub async fn produce(&self, topic: &str, batch: Batch, options: &ProduceOptions) -> Result<Receipt, Error> {
        self.store(topic, batch, options).await.inspect_err(|error| self.count_failure(error))
    }

    /// A shipper drops what is refused, often in silence, so a front door counts its own refusals too.
    pub fn count_failure(&self, error: &Error) {
        self.catalog.control.env.metrics.failed_produces.with_label_values(&[error.code.name()]).inc();
    }

    pub fn count_success(&self, topic: TopicId, records: u32, bytes: u64, took: Duration) {
        let control = &self.catalog.control;
        control.env.metrics.append.observe(took.as_secs_f64());
        control.env.metrics.produced_records.inc_by(records.into());
        control.env.metrics.produced_bytes.inc_by(bytes);
        self.by_topic.add(control, topic, records.into(), bytes);
    }

    /// The highest sequence of a producer that any range has stored.
    pub async fn last_sequence(&self, topic: &str, producer: &str) -> Result<u64, Error> {
        check_label("producer", producer)?;
        let id = self.catalog.find_topic(topic).await?;
        match self.inquiry(id, producer).last_sequence().await? {
            LastSequence::Is(sequence) => Ok(sequence),
            LastSequence::NeverWrote => {
                let detail = format!(
                    "{topic} knows no producer {producer:?}: it has stored nothing, or has been forgotten since"
                );
                Err(Error::new(Code::ProducerNotFound, detail))
            }
        }
    }

    fn inquiry<'a>(&'a self, topic: TopicId, producer: &'a str) -> Inquiry<'a> {
        Inquiry { control: &self.catalog.control, log: &self.log, topic, producer }
    }

    /// One range has refused a sequence. The producer must go on from the highest in any range, so the error gives that.
    async fn with_highest_sequence(&self, error: Error, delivery: &Delivery<'_>) -> Error {
        let (Some(refused_at), Some((producer, _))) = (error.last_seq, &delivery.options.producer) else {
            return error;
        };
        let inquiry = self.inquiry(delivery.topic, producer);
        match Box::pin(inquiry.last_sequence()).await {
            Ok(LastSequence::Is(highest)) if highest > refused_at => {
                let detail = format!("{}; its highest seq in any range is {highest}", error.detail);
                Error { last_seq: Some(highest), detail, ..error }
            }
            Ok(_) => error,
            Err(unknown) => unknown,
        }
    }

    async fn store(&self, topic: &str, batch: Batch, options: &ProduceOptions) -> Result<Receipt, Error> {
        let began = Instant::now();
        let delivery = self.prepare(topic, &batch, options).await.map_err(|error| error.or_outcome(Outcome::None))?;
        let count = batch.count();
        if count == 0 {
            return Ok(Receipt::default());
        }
        let bytes = batch.bytes().len() as u64;
        let parts = delivery.deliver_request(batch).await;
        if let Some(error) = most_final_error(&parts) {
            let outcome = if parts.iter().any(may_have_written) { Outcome::Unknown } else { Outcome::None };
            let error = self.with_highest_sequence(error.clone(), &delivery).await;
            return Err(Error { outcome: Some(outcome), ..error });
        }
        let stored: Vec<Stored> = parts.into_iter().flatten().collect();
        let mut produced = sum_up(count, &stored);
        produced.cursor = delivery.unchanged.as_ref().map(|asked| self.conditions.cursor_after(asked, stored[0]));
        if !produced.duplicate {
            self.count_success(delivery.topic, count, bytes, began.elapsed());
        }
        Ok(Receipt { produced, primary: self.address_of_lone_primary(&stored) })
    }

    async fn prepare<'a>(
        &'a self,
        name: &str,
        batch: &Batch,
        options: &'a ProduceOptions,
    ) -> Result<Delivery<'a>, Error> {
        if options.timeout > MAX_TIMEOUT {
            return Err(Error::invalid("timeout is at most 1h"));
        }
        if options.expect.is_some() && options.range.is_none() {
            return Err(Error::invalid("expect needs range, since each range has its own offsets"));
        }
        self.check_sizes(batch)?;
        let deadline = Instant::now() + options.timeout;
        let topic = self.catalog.find_topic(name).await?;
        let unchanged = self.conditions.of(topic, batch, options).await?;
        self.check_keys(topic, batch)?;
        let key_space = KeySpace::of(topic_in(&self.catalog.control.metadata(), topic)?);
        let stamp = self.stamp(batch, options, key_space)?;
        let keys = match options.range {
            Some(range) => self.keys_of_named_range(topic, RangeId(range), batch).await?,
            None => Interval::ALL,
        };
        let keyless_point = self.keyless_point(keys, key_space, options);
        Ok(Delivery {
            control: &self.catalog.control,
            log: &self.log,
            topic,
            options,
            stamp,
            conditions: &self.conditions,
            unchanged,
            keys,
            key_space,
            keyless_point,
            deadline,
        })
    }

    fn check_sizes(&self, batch: &Batch) -> Result<(), Error> {
        let config = &self.catalog.control.config;
        if batch.count() > config.max_request_records {
            let detail = format!(
                "the request has {} records, and --max-request-records is {}; send fewer at a time",
                batch.count(),
                config.max_request_records
            );
            return Err(Error::new(Code::RequestTooLarge, detail));
        }
        let limit = config.max_record_bytes as usize;
        if batch.bytes().len() <= limit {
            return Ok(());
        }
        for (index, record) in batch.records().enumerate() {
            if record.size() > limit {
                let detail = format!("record {index} has {} bytes, and --max-record-bytes is {limit}", record.size());
                return Err(Error::new(Code::RecordTooLarge, detail));
            }
        }
        Ok(())
    }

    fn check_keys(&self, topic: TopicId, batch: &Batch) -> Result<(), Error> {
        let is_compacted = self.catalog.control.metadata().compaction_settings(topic).is_on;
        if is_compacted && let Some(index) = batch.records().position(|record| record.key.is_none()) {
            return Err(Error::invalid(format!(
                "record {index} has no key, which every record of a compacted topic needs"
            )));
        }
        Ok(())
    }

    fn stamp(&self, batch: &Batch, options: &ProduceOptions, key_space: KeySpace) -> Result<Option<Stamp>, Error> {
        let Some((producer, sequence)) = &options.producer else { return Ok(None) };
        check_label("producer", producer)?;
        // A request that names its range is never cut.
        let seed = if options.range.is_some() { 0 } else { key_space.digest_seed() };
        Ok(Some(Stamp {
            producer: producer_id(producer),
            epoch: 0,
            sequence: *sequence,
            digest: xxh3_64_with_seed(batch.bytes(), seed),
            attempt: self.catalog.control.env.random() as u32,
            keys: Interval::ALL,
        }))
    }

    /// Fails if a record's key belongs to another range. A partition takes any key, since clients hash in different ways.
    async fn keys_of_named_range(&self, topic: TopicId, range: RangeId, batch: &Batch) -> Result<Interval, Error> {
        self.catalog.find_range(topic, range).await?;
        let metadata = self.catalog.control.metadata();
        let topic = topic_in(&metadata, topic)?;
        let keys = range_in(topic, range)?.keys;
        if topic.partitions().is_some() {
            return Ok(keys);
        }
        drop(metadata);
        let is_foreign = |record: Record<'_>| record.key.is_some_and(|key| !keys.contains(key_point(key)));
        if let Some(index) = batch.records().position(is_foreign) {
            let detail = format!("the key of record {index} does not belong to range {range}; leave range out");
            return Err(Error::new(Code::WrongRange, detail));
        }
        Ok(keys)
    }

    /// A point within `keys`, to which all of the request's keyless records go.
    fn keyless_point(&self, keys: Interval, key_space: KeySpace, options: &ProduceOptions) -> u64 {
        let anywhere = match &options.producer {
            // A retry must take the same way, or it would not meet its original.
            Some((producer, sequence)) => xxh3_64_with_seed(producer.as_bytes(), *sequence),
            None => self.unnamed_requests.fetch_add(1, Relaxed).wrapping_mul(GOLDEN_RATIO),
        };
        // An interval fixes the top `depth` bits of its points, and may fix all 64.
        keys.start | key_space.spread(anywhere).checked_shr(keys.depth.into()).unwrap_or(0)
    }

    fn address_of_lone_primary(&self, stored: &[Stored]) -> Option<String> {
        let control = &self.catalog.control;
        let primary: DiskId = stored.first()?.primary;
        if primary == control.me || stored.iter().any(|part| part.primary != primary) {
            return None;
        }
        Some(control.metadata().members().get(&primary)?.profile.http.clone())
    }
}

/// An error that a retry cannot put right matters more to the caller than one that it can.
fn most_final_error(parts: &[Delivered]) -> Option<&Error> {
    let errors = || parts.iter().filter_map(|part| part.as_ref().err());
    errors().find(|error| !error.code.is_transient()).or(errors().next())
}

fn may_have_written(part: &Delivered) -> bool {
    match part {
        Ok(stored) => !stored.ack.duplicate,
        Err(error) => error.outcome == Some(Outcome::Unknown),
    }
}

fn sum_up(count: u32, stored: &[Stored]) -> Produced {
    let place =
        |Stored { ack, .. }: &Stored| Appended { range: ack.range.0, first_offset: ack.first.0, count: ack.count };
    let mut appended: Vec<_> = stored.iter().map(place).collect();
    appended.sort_unstable_by_key(|appended| (appended.range, appended.first_offset));
    // After a split, each half of a repeat is answered with the one original.
    appended.dedup();
    Produced { count, duplicate: stored.iter().all(|part| part.ack.duplicate), appended, cursor: None }
}
