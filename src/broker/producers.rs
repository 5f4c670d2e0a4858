//! Finding a producer's last sequence.
//!
//! Each range's primary knows the sequences in its own range, so all the open ranges are asked. The question is a part
//! with sequence 0 that may not be stored. A primary that knows the producer finds it stale, and says what the last
//! sequence is. Like any part it waits through a failover, and is judged after the parts that arrived before it.

use futures_util::future::join_all;
use tokio::time::Instant;
use waxwing_raft::TopicId;
use waxwing_storage::{Interval, RangeId, Record, Stamp};
use xxhash_rust::xxh3::xxh3_128;

use super::catalog::{PATIENCE, topic_in};
use super::errors::{topic_deleted, unavailable};
use crate::api::Error;
use crate::control::Control;
use crate::range_log::{AppendResult, Cause, RangeLog};
use crate::replication::{Part, Precondition, Refusal, Rejected};

/// What a stamp holds in place of a producer's name.
pub(super) fn producer_id(name: &str) -> u128 {
    xxh3_128(name.as_bytes())
}

/// In rising order, so that the highest answer of any range stands for the topic.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LastSequence {
    NeverWrote,
    Is(u64),
}

enum RangeAnswer {
    Knows(LastSequence),
    /// Its keys, and what it knew, have gone to other ranges.
    Closed,
}

pub(super) struct Inquiry<'a> {
    pub control: &'a Control,
    pub log: &'a RangeLog,
    pub topic: TopicId,
    pub producer: &'a str,
}

impl Inquiry<'_> {
    pub async fn last_sequence(&self) -> Result<LastSequence, Error> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let ranges = self.open_ranges()?;
            let answers = join_all(ranges.iter().map(|(range, keys)| self.ask(*range, *keys, deadline))).await;
            let mut known = Vec::new();
            for answer in answers {
                if let RangeAnswer::Knows(last) = answer? {
                    known.push(last);
                }
            }
            if known.len() == ranges.len() {
                return Ok(known.into_iter().max().unwrap_or(LastSequence::NeverWrote));
            }
        }
    }

    fn open_ranges(&self) -> Result<Vec<(RangeId, Interval)>, Error> {
        let metadata = self.control.metadata();
        let open = topic_in(&metadata, self.topic)?.ranges.iter().filter(|range| range.is_open());
        Ok(open.map(|range| (range.id, range.keys)).collect())
    }

    async fn ask(&self, range: RangeId, keys: Interval, deadline: Instant) -> Result<RangeAnswer, Error> {
        let stamp = Stamp { producer: producer_id(self.producer), epoch: 0, sequence: 0, digest: 0, attempt: 0, keys };
        let batch = [Record::default()].into_iter().collect();
        let question = Part { batch, stamp: Some(stamp), precondition: Precondition::OnlyARepeat };
        let cause = match self.log.appender(self.topic, range).append(question, deadline).await {
            AppendResult::Acked { .. } => return Ok(RangeAnswer::Knows(LastSequence::Is(0))),
            AppendResult::Rejected(rejected) => return Ok(RangeAnswer::Knows(shown_by(rejected))),
            AppendResult::NotWritten(cause) | AppendResult::Unknown(cause) => cause,
        };
        let refusal = match cause {
            Cause::RepeatRejected(rejected) => return Ok(RangeAnswer::Knows(shown_by(rejected))),
            Cause::RangeClosed => return Ok(RangeAnswer::Closed),
            Cause::TopicDeleted => return Err(topic_deleted()),
            Cause::Unavailable(refusal) => refusal,
            Cause::PrimaryLost | Cause::OutOfOrder | Cause::LedElsewhere => Refusal::Unreachable,
        };
        Err(unavailable(self.control, self.topic, range, &refusal))
    }
}

fn shown_by(rejected: Rejected) -> LastSequence {
    match rejected {
        Rejected::Stale { last } => LastSequence::Is(last),
        Rejected::Reused | Rejected::Mixed => LastSequence::Is(0),
        _ => LastSequence::NeverWrote,
    }
}
