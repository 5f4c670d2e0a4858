//! Getting each of a request's records to the range that owns its key.
//!
//! A key's hash is a point in the key space, and each open range owns an interval of that space. A request
//! is divided into one **part** for each range that it touches. The range log sees a part through rolls and
//! failovers. What is left for this file is a change of the ranges themselves.
//!
//! Suppose that a part is waiting for range 0 when that range splits. The range log hands it back, it is
//! divided between ranges 1 and 2, and each half is delivered in the same way as the whole was.

use std::collections::BTreeMap;

use futures_util::future::{BoxFuture, join_all};
use tokio::time::Instant;
use waxwing_raft::{DiskId, TopicId};
use waxwing_storage::{Batch, BatchBuilder, Interval, Offset, RangeId, Stamp};

use super::catalog::topic_in;
use super::conditions::{Conditions, Unchanged, key_changed};
use super::errors::{range_closed, refuse_at_a_standstill, topic_deleted, unavailable};
use super::key_space::KeySpace;
use crate::api::{Code, Error, Outcome, ProduceOptions};
use crate::control::Control;
use crate::range_log::{AppendResult, Cause, RangeLog};
use crate::replication::{Ack, Part, Precondition, Refusal, Rejected};

/// One request, as its parts see it.
pub(super) struct Delivery<'a> {
    pub control: &'a Control,
    pub log: &'a RangeLog,
    pub topic: TopicId,
    pub options: &'a ProduceOptions,
    pub stamp: Option<Stamp>,
    pub conditions: &'a Conditions,
    /// The request's condition on its key, if it has one.
    pub unchanged: Option<Unchanged>,
    /// All of the key space, or the interval of the range that the request names.
    pub keys: Interval,
    pub key_space: KeySpace,
    pub keyless_point: u64,
    pub deadline: Instant,
}

#[derive(Clone, Copy)]
pub(super) struct Stored {
    pub ack: Ack,
    pub primary: DiskId,
    /// The one that the primary was given last.
    pub precondition: Precondition,
}

/// How one part ended. An error has an outcome only if that is unknown.
pub(super) type Delivered = Result<Stored, Error>;

/// The request's records whose keys lie in an interval. Once it fits in one range, it becomes a part.
struct Portion {
    keys: Interval,
    batch: Batch,
    key_check: KeyCheck,
}

/// How far a request's [condition on its key](super::conditions) has come.
#[derive(Clone)]
enum KeyCheck {
    NotAsked,
    ForThePrimary(Box<Unchanged>),
    /// This is the answer, unless the request turns out to be a repeat.
    Failed(Box<Error>),
}

enum Route {
    To {
        range: RangeId,
        precondition: Precondition,
    },
    /// Its keys lie in several ranges.
    Divide(Vec<Portion>),
}

impl Delivery<'_> {
    pub async fn deliver_request(&self, batch: Batch) -> Vec<Delivered> {
        let unchanged = self.unchanged.clone().map(Box::new);
        let key_check = unchanged.map_or(KeyCheck::NotAsked, KeyCheck::ForThePrimary);
        self.deliver(Portion { keys: self.keys, batch, key_check }).await
    }

    async fn deliver(&self, portion: Portion) -> Vec<Delivered> {
        let (range, precondition) = match self.route(&portion) {
            Ok(Route::To { range, precondition }) => (range, precondition),
            Ok(Route::Divide(portions)) => return self.deliver_all(portions).await,
            Err(error) => return vec![Err(error)],
        };
        let stamp = self.stamp.map(|stamp| Stamp { keys: portion.keys, ..stamp });
        let part = Part { batch: portion.batch.clone(), stamp, precondition };
        // Each request stands alone: the failure of another is no reason for it to fail.
        let mut appender = self.log.appender(self.topic, range);
        match appender.append(part, self.deadline).await {
            AppendResult::Acked { ack, primary } => vec![Ok(Stored { ack, primary, precondition })],
            AppendResult::Rejected(rejected) => self.after_rejection(portion, range, rejected).await,
            AppendResult::NotWritten(cause) => self.after_failure(portion, range, cause).await,
            AppendResult::Unknown(cause) if stamp.is_some() => {
                in_doubt(self.after_failure(portion, range, cause).await)
            }
            AppendResult::Unknown(cause) => {
                let mut error = self.explain(range, cause);
                error.detail += ". The records may be stored; with producer and seq, sending them again is safe";
                in_doubt(vec![Err(error)])
            }
        }
    }

    fn deliver_all(&self, portions: Vec<Portion>) -> BoxFuture<'_, Vec<Delivered>> {
        Box::pin(async { join_all(portions.into_iter().map(|portion| self.deliver(portion))).await.concat() })
    }

    async fn after_failure(&self, portion: Portion, range: RangeId, cause: Cause) -> Vec<Delivered> {
        match cause {
            Cause::RangeClosed => self.deliver_all(vec![portion]).await,
            Cause::RepeatRejected(rejected) => self.after_rejection(portion, range, rejected).await,
            cause => vec![Err(self.explain(range, cause))],
        }
    }

    async fn after_rejection(&self, portion: Portion, range: RangeId, rejected: Rejected) -> Vec<Delivered> {
        match (rejected, &portion.key_check) {
            (Rejected::Mixed, _) => self.deliver_by_halves(portion).await,
            (Rejected::KeyUnproven, KeyCheck::ForThePrimary(unchanged)) => {
                let key_check = match Box::pin(self.conditions.prove(unchanged, self.deadline)).await {
                    Ok(later) => KeyCheck::ForThePrimary(Box::new(later)),
                    Err(error) if self.stamp.is_none() || error.code.is_transient() => return vec![Err(error)],
                    Err(error) => KeyCheck::Failed(Box::new(error)),
                };
                self.deliver_all(vec![Portion { key_check, ..portion }]).await
            }
            (Rejected::UnexpectedOffset { .. }, KeyCheck::Failed(error)) => vec![Err(Error::clone(error))],
            _ => vec![Err(self.explain_rejection(range, rejected))],
        }
    }

    /// Suppose that a request was stored in range 1 and failed in range 2, and the two then merged. Its repeat is
    /// **mixed**: half of it is a duplicate, and half is new. So each half is sent alone.
    async fn deliver_by_halves(&self, portion: Portion) -> Vec<Delivered> {
        let [low, high] = portion.keys.halves().expect("a single point has no smaller part");
        let halves = self.divide(&portion, |point| if low.contains(point) { low } else { high });
        self.deliver_all(halves).await
    }

    fn route(&self, portion: &Portion) -> Result<Route, Error> {
        let metadata = self.control.metadata();
        let topic = topic_in(&metadata, self.topic)?;
        let named_range = self.options.range.map(|named| &topic[RangeId(named)]);
        let precondition = match named_range.filter(|named| !named.is_open()) {
            // The range has closed, so the ranges that took over accept this request only if it is a repeat.
            Some(_) if self.stamp.is_some() => Precondition::OnlyARepeat,
            Some(closed) => return Err(range_closed(closed)),
            None => match &portion.key_check {
                KeyCheck::NotAsked => self.options.expect.map(Offset).map_or(Precondition::None, Precondition::EndsAt),
                KeyCheck::ForThePrimary(unchanged) => unchanged.precondition(),
                KeyCheck::Failed(_) => Precondition::OnlyARepeat,
            },
        };
        let range = topic.range_at(portion.keys.start);
        if range.keys.covers(portion.keys) {
            return Ok(Route::To { range: range.id, precondition });
        }
        // The topic had one range when the request came, and that has since become its first partition.
        if self.key_space == KeySpace::Hashed && topic.partitions().is_some() {
            return Ok(Route::Divide(self.divide(portion, |_| topic[RangeId(0)].keys)));
        }
        Ok(Route::Divide(self.divide(portion, |point| topic.range_at(point).keys)))
    }

    /// Sorts records, in order, into the intervals that `interval_of` gives their points.
    fn divide(&self, whole: &Portion, interval_of: impl Fn(u64) -> Interval) -> Vec<Portion> {
        let batch = &whole.batch;
        let portion = |keys, batch| Portion { keys, batch, key_check: whole.key_check.clone() };
        let point_of = |key| self.key_space.point_of(key);
        let points = batch.records().map(|record| record.key.map_or(self.keyless_point, point_of));
        let intervals: Vec<_> = points.map(interval_of).collect();
        if intervals.iter().all(|interval| *interval == intervals[0]) {
            return vec![portion(intervals[0], batch.clone())];
        }
        let mut builders = BTreeMap::<Interval, BatchBuilder>::new();
        for (interval, record) in intervals.into_iter().zip(batch.records()) {
            builders.entry(interval).or_default().push(&record);
        }
        builders.into_iter().map(|(keys, builder)| portion(keys, builder.finish())).collect()
    }

    fn explain(&self, range: RangeId, cause: Cause) -> Error {
        match cause {
            Cause::Unavailable(refusal) => unavailable(self.control, self.topic, range, &refusal),
            Cause::PrimaryLost => match refuse_at_a_standstill(self.control) {
                Ok(()) => {
                    Error::new(Code::Unavailable, format!("the primary of range {range} was lost before it answered"))
                }
                Err(sick) => sick,
            },
            Cause::RepeatRejected(rejected) => self.explain_rejection(range, rejected),
            Cause::RangeClosed => self.explain_closed(range),
            Cause::TopicDeleted => topic_deleted(),
            Cause::LedElsewhere => unavailable(self.control, self.topic, range, &Refusal::Moved),
            Cause::OutOfOrder => unavailable(self.control, self.topic, range, &Refusal::OutOfOrder),
        }
    }

    fn explain_rejection(&self, range: RangeId, rejected: Rejected) -> Error {
        let sequence = self.stamp.map_or(0, |stamp| stamp.sequence);
        match rejected {
            Rejected::Stale { last } => {
                let detail = format!("this producer has already sent seq {last}, which is past {sequence}");
                Error { last_seq: Some(last), ..Error::new(Code::StaleSequence, detail) }
            }
            Rejected::Reused | Rejected::Mixed | Rejected::OutOfSequence | Rejected::OldEpoch => {
                let detail =
                    format!("this producer has already sent seq {sequence} with other records; use a higher one");
                Error { last_seq: Some(sequence), ..Error::new(Code::SequenceReused, detail) }
            }
            Rejected::KeyChanged | Rejected::KeyUnproven => key_changed(),
            Rejected::UnexpectedOffset { end } if self.unchanged.is_some() => {
                let detail =
                    format!("the cursor lies past the end of range {range}, which is {end}; read the key again");
                Error::new(Code::InvalidCursor, detail)
            }
            Rejected::UnexpectedOffset { end } => match self.options.range.map(RangeId) {
                // The request names a closed range, and it turned out not to be a repeat.
                Some(named) if named != range => self.explain_closed(named),
                _ => {
                    let expected = self.options.expect.unwrap_or_default();
                    let detail = format!("range {range} ends at offset {end}, not {expected}");
                    Error { end_offset: Some(end.0), ..Error::new(Code::UnexpectedOffset, detail) }
                }
            },
        }
    }

    fn explain_closed(&self, range: RangeId) -> Error {
        match topic_in(&self.control.metadata(), self.topic) {
            Ok(topic) => range_closed(&topic[range]),
            Err(deleted) => deleted,
        }
    }
}

/// Once a reply has been lost, no later failure can show that the records are not stored. A changed key is the exception: the
/// primary has found that the request is no repeat, and no attempt that is still on its way can meet the condition.
fn in_doubt(mut parts: Vec<Delivered>) -> Vec<Delivered> {
    for part in &mut parts {
        if let Err(error) = part
            && error.code != Code::KeyChanged
        {
            error.outcome = Some(Outcome::Unknown);
        }
    }
    parts
}
