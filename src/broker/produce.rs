//! Routing a produce: cutting it into one part for each range, and seeing each through rolls and failovers.
//!
//! A part is sent again whenever that cannot store it twice: after a refusal, which appends nothing,
//! and for a named producer after anything.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use tokio::time::{Instant, sleep, timeout_at};
use waxwing_raft::{DiskId, State, TopicId};
use waxwing_storage::{Batch, BatchBuilder, Interval, Offset, RangeId, Record, SegmentId, Stamp};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use super::{Broker, RETRY_PAUSE, range_closed, range_in, topic_in};
use crate::api::names::check_label;
use crate::api::{Appended, Code, Error, Outcome, ProduceOptions, Produced};
use crate::replication::{Ack, Part, Refusal, Rejected};

const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
/// However short the timeout, a part that has been sent gets this long for its answer.
const MIN_ANSWER_TIME: Duration = Duration::from_secs(1);
/// Consecutive multiples of this spread evenly over the key space.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// One request, as its parts see it.
struct Delivery<'a> {
    broker: &'a Broker,
    topic: TopicId,
    options: &'a ProduceOptions,
    stamp: Option<Stamp>,
    /// Where in the key space its keyless records fall.
    keyless: u64,
    deadline: Instant,
}

/// Where a part must go now.
enum Route {
    To {
        range: RangeId,
        head: Option<(SegmentId, DiskId)>,
        expect: Option<Offset>,
        layout: u64,
    },
    /// Its keys lie in several ranges.
    Cut(Vec<(Interval, Batch)>),
}

/// A part's answer, with the primary that gave it.
type Delivered = Result<(Ack, DiskId), Error>;

impl Broker {
    /// Also returns the HTTP address of the primary, if the whole request went to one other node.
    pub async fn produce(
        &self,
        name: &str,
        batch: Batch,
        options: &ProduceOptions,
    ) -> Result<(Produced, Option<Arc<str>>), Error> {
        let (metrics, began, bytes) = (&self.control.env.metrics, Instant::now(), batch.bytes().len());
        let outcome = self.append(name, batch, options).await;
        match &outcome {
            Ok((produced, _)) if produced.duplicate => {}
            Ok((produced, _)) => {
                metrics.append.observe(began.elapsed().as_secs_f64());
                metrics.produced_records.inc_by(produced.count.into());
                metrics.produced_bytes.inc_by(bytes as u64);
            }
            Err(error) => metrics.failed_produces.with_label_values(&[error.code.name()]).inc(),
        }
        outcome
    }

    async fn append(
        &self,
        name: &str,
        batch: Batch,
        options: &ProduceOptions,
    ) -> Result<(Produced, Option<Arc<str>>), Error> {
        let (delivery, keys) =
            self.prepare(name, &batch, options).await.map_err(|error| error.or_outcome(Outcome::None))?;
        let count = batch.count();
        if count == 0 {
            return Ok((Produced::default(), None));
        }
        let parts = delivery.deliver(keys, batch).await;

        if let Some(Err(error)) =
            parts.iter().min_by_key(|part| part.as_ref().map_or_else(|error| error.code.is_transient().into(), |_| 2))
        {
            let wrote = |part: &Delivered| {
                part.as_ref().map_or_else(|error| error.outcome.is_some(), |(ack, _)| !ack.duplicate)
            };
            let outcome = if parts.iter().any(wrote) { Outcome::Unknown } else { Outcome::None };
            return Err(Error { outcome: Some(outcome), ..error.clone() });
        }
        let acks = || parts.iter().flatten();
        let appended =
            acks().map(|(ack, _)| Appended { range: ack.range.0, first_offset: ack.first.0, count: ack.count });
        let mut produced =
            Produced { count, duplicate: acks().all(|(ack, _)| ack.duplicate), appended: appended.collect() };
        // After a split, each half of a repeat is answered with the one original.
        produced.appended.sort_unstable_by_key(|appended| (appended.range, appended.first_offset));
        produced.appended.dedup();

        let primary =
            acks().map(|(_, primary)| *primary).next().filter(|first| acks().all(|(_, primary)| primary == first));
        let address = |disk| Some(self.control.metadata().members().get(&disk)?.profile.http.as_str().into());
        Ok((produced, primary.filter(|primary| *primary != self.control.me).and_then(address)))
    }

    /// Checks a request, and returns the keys that it may have.
    async fn prepare<'a>(
        &'a self,
        name: &str,
        batch: &Batch,
        options: &'a ProduceOptions,
    ) -> Result<(Delivery<'a>, Interval), Error> {
        if options.timeout > MAX_TIMEOUT {
            return Err(Error::invalid("timeout is at most 1h"));
        }
        if options.expect.is_some() && options.range.is_none() {
            return Err(Error::invalid("expect needs range, since each range has its own offsets"));
        }
        self.check_sizes(batch)?;
        let (deadline, topic) = (Instant::now() + options.timeout, self.find_topic(name).await?);

        let (stamp, point) = match &options.producer {
            None => (None, self.next_turn().wrapping_mul(GOLDEN_RATIO)),
            Some((producer, sequence)) => {
                check_label("producer", producer)?;
                let digest = xxh3_64(batch.bytes());
                let stamp = Stamp {
                    producer: xxh3_128(producer.as_bytes()),
                    epoch: 0,
                    sequence: *sequence,
                    digest,
                    attempt: self.control.env.random() as u32,
                    keys: Interval::ALL,
                };
                // A retry must take the same way, or it would not meet its original.
                (Some(stamp), xxh3_64_with_seed(producer.as_bytes(), *sequence))
            }
        };
        let mut keys = Interval::ALL;
        if let Some(range) = options.range.map(RangeId) {
            self.find_range(topic, range).await?;
            keys = range_in(topic_in(&self.control.metadata(), topic)?, range)?.keys;
            let is_foreign = |record: Record<'_>| record.key.is_some_and(|key| !keys.contains(xxh3_64(key)));
            if let Some(index) = batch.records().position(is_foreign) {
                return Err(Error::new(
                    Code::WrongRange,
                    format!("the key of record {index} does not belong to range {range}; leave range out"),
                ));
            }
        }
        let keyless = keys.start | point.checked_shr(keys.depth.into()).unwrap_or(0);
        Ok((Delivery { broker: self, topic, options, stamp, keyless, deadline }, keys))
    }

    fn check_sizes(&self, batch: &Batch) -> Result<(), Error> {
        let (count, most) = (batch.count(), self.control.config.max_request_records);
        if count > most {
            let detail =
                format!("the request has {count} records, and --max-request-records is {most}; send fewer at a time");
            return Err(Error::new(Code::RequestTooLarge, detail));
        }
        let limit = self.control.config.max_record_bytes as usize;
        let mut sizes =
            batch.records().map(|record| record.size()).enumerate().take_while(|_| batch.bytes().len() > limit);
        match sizes.find(|(_, size)| *size > limit) {
            Some((index, size)) => Err(Error::new(
                Code::RecordTooLarge,
                format!("record {index} has {size} bytes, and --max-record-bytes is {limit}"),
            )),
            None => Ok(()),
        }
    }
}

impl Delivery<'_> {
    /// Delivers the request's records within `keys`. An error has an outcome only if that is unknown.
    async fn deliver(&self, keys: Interval, batch: Batch) -> Vec<Delivered> {
        let (mut part, mut is_in_doubt) =
            (Part { batch, stamp: self.stamp.map(|stamp| Stamp { keys, ..stamp }), expect: None }, false);
        let mut delivered = loop {
            let (range, head, layout) = match self.route(keys, &part.batch) {
                Ok(Route::To { range, head, expect, layout }) => {
                    part.expect = expect;
                    (range, head, layout)
                }
                Ok(Route::Cut(parts)) => break self.deliver_all(parts).await,
                Err(error) => break vec![Err(error)],
            };
            let answer = match head {
                Some((segment, primary)) => {
                    self.send(segment, primary, &part).await.map(|answer| Ok((answer?, primary)))
                }
                None => Some(Err(Refusal::Moved)),
            };
            is_in_doubt |= answer.is_none();
            let refusal = match answer.unwrap_or(Err(Refusal::Unreachable)) {
                Ok((Ok(ack), primary)) => break vec![Ok((ack, primary))],
                Ok((Err(Rejected::Mixed), _)) => break self.deliver_all(self.halve(keys, &part.batch)).await,
                Ok((Err(rejected), _)) => break vec![Err(self.rejection(range, rejected))],
                Err(refusal) => refusal,
            };
            let is_hopeless = Instant::now() >= self.deadline || self.broker.refuse_at_a_standstill().is_err();
            if (is_in_doubt && self.stamp.is_none()) || is_hopeless {
                break vec![Err(self.failure(range, &refusal, is_in_doubt))];
            }
            self.broker.pause(layout).await;
        };
        for error in delivered.iter_mut().filter_map(|part| part.as_mut().err()).filter(|_| is_in_doubt) {
            error.outcome = Some(Outcome::Unknown);
        }
        delivered
    }

    fn deliver_all(&self, parts: Vec<(Interval, Batch)>) -> BoxFuture<'_, Vec<Delivered>> {
        Box::pin(async { join_all(parts.into_iter().map(|(keys, batch)| self.deliver(keys, batch))).await.concat() })
    }

    fn route(&self, keys: Interval, batch: &Batch) -> Result<Route, Error> {
        let metadata = self.broker.control.metadata();
        let topic = topic_in(&metadata, self.topic)?;
        let expect = match self.options.range.map(|named| &topic[RangeId(named)]) {
            // A repeat must still be recognised, by the ranges that took over. This offset lets nothing else in.
            Some(named) if !named.is_open() && self.stamp.is_some() => Some(Offset(u64::MAX)),
            Some(named) if !named.is_open() => return Err(range_closed(named)),
            _ => self.options.expect.map(Offset),
        };
        let range = topic.range_at(keys.start);
        if !range.keys.covers(keys) {
            return Ok(Route::Cut(self.cut(batch, |point| topic.range_at(point).keys)));
        }
        let head = metadata.head(range).filter(|head| head.state == State::Active).map(|head| (head.id, head.primary));
        Ok(Route::To { range: range.id, head, expect, layout: metadata.layout() })
    }

    fn halve(&self, keys: Interval, batch: &Batch) -> Vec<(Interval, Batch)> {
        let [low, high] = keys.halves().expect("a single point has no smaller part");
        self.cut(batch, |point| if low.contains(point) { low } else { high })
    }

    /// Sorts records, in order, into the intervals that `interval_of` gives their keys.
    fn cut(&self, batch: &Batch, interval_of: impl Fn(u64) -> Interval) -> Vec<(Interval, Batch)> {
        let intervals: Vec<_> =
            batch.records().map(|record| interval_of(record.key.map_or(self.keyless, xxh3_64))).collect();
        if intervals.iter().all(|interval| *interval == intervals[0]) {
            return vec![(intervals[0], batch.clone())];
        }
        let mut parts = BTreeMap::<_, BatchBuilder>::new();
        intervals
            .into_iter()
            .zip(batch.records())
            .for_each(|(interval, record)| parts.entry(interval).or_default().push(&record));
        parts.into_iter().map(|(interval, builder)| (interval, builder.finish())).collect()
    }

    /// `None` if the outcome is unknown.
    async fn send(
        &self,
        segment: SegmentId,
        primary: DiskId,
        part: &Part,
    ) -> Option<Result<Result<Ack, Rejected>, Refusal>> {
        let (control, replication) = (&self.broker.control, &self.broker.replication);
        if primary != control.me && !control.liveness.is_live(primary) {
            return Some(Err(Refusal::Unreachable));
        }
        // A frozen primary never answers, and a sick one may not. Once its segment is sealed without it, there is no point in waiting.
        let is_sealed = || control.metadata().segment(segment).is_none_or(|segment| segment.seal().is_some());
        let deposed = async {
            while control.liveness.is_live(primary) || !is_sealed() {
                if control.liveness.is_sick(primary) && is_sealed() {
                    return sleep(MIN_ANSWER_TIME).await;
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        let answered = async {
            tokio::select! {
                biased;
                answer = replication.produce(primary, segment, part) => answer,
                () = deposed, if primary != control.me => None,
            }
        };
        timeout_at(self.deadline.max(Instant::now() + MIN_ANSWER_TIME), answered).await.ok().flatten()
    }

    fn failure(&self, range: RangeId, refusal: &Refusal, is_in_doubt: bool) -> Error {
        let mut error = self.broker.unavailable(self.topic, range, refusal);
        if is_in_doubt && Instant::now() < self.deadline && error.code != Code::NotReady {
            error = Error::new(Code::Unavailable, format!("the primary of range {range} was lost before it answered"));
        }
        if is_in_doubt && self.stamp.is_none() {
            error.detail += ". The records may be stored; with producer and seq, sending them again is safe";
        }
        error
    }

    fn rejection(&self, range: RangeId, rejected: Rejected) -> Error {
        let sequence = self.stamp.map_or(0, |stamp| stamp.sequence);
        match rejected {
            Rejected::Stale { last } => {
                let detail = format!("this producer has already sent seq {last}, which is past {sequence}");
                Error { last_seq: Some(last), ..Error::new(Code::StaleSequence, detail) }
            }
            Rejected::Reused | Rejected::Mixed => {
                let detail =
                    format!("this producer has already sent seq {sequence} with other records; use a higher one");
                Error { last_seq: Some(sequence), ..Error::new(Code::SequenceReused, detail) }
            }
            Rejected::UnexpectedOffset { end } => match self.options.range.filter(|named| *named != range.0) {
                Some(named) => {
                    let metadata = self.broker.control.metadata();
                    topic_in(&metadata, self.topic)
                        .map_or_else(|error| error, |topic| range_closed(&topic[RangeId(named)]))
                }
                None => {
                    let detail =
                        format!("range {range} ends at offset {end}, not {}", self.options.expect.unwrap_or_default());
                    Error { end_offset: Some(end.0), ..Error::new(Code::UnexpectedOffset, detail) }
                }
            },
        }
    }
}
