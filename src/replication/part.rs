//! What a primary is asked to append, and what it replies.

use serde::{Deserialize, Serialize};
use waxwing_raft::DiskId;
use waxwing_storage::kafka::Sequences;
use waxwing_storage::{Batch, Offset, RangeId, Stamp};

use super::refusal::Refusal;

/// The records of one request that fall in one range. They are appended together or not at all.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub batch: Batch,
    /// A named producer's part has a stamp, by which a repeat of it is recognised.
    pub stamp: Option<Stamp>,
    pub precondition: Precondition,
}

impl Part {
    /// Whether a primary would know it, if it were sent again.
    pub fn is_repeatable(&self) -> bool {
        self.stamp.is_some() || self.kafka_sequences().is_some()
    }

    /// `None` unless it is a batch of one of Kafka's idempotent producers.
    pub(super) fn kafka_sequences(&self) -> Option<Sequences> {
        self.batch.kafka_header()?.sequences()
    }
}

/// What must hold for a part to be appended. A repeat of a stored part is acknowledged whatever this says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Precondition {
    None,
    /// The range ends at this offset.
    EndsAt(Offset),
    /// Nothing new is appended: the part is accepted only if it repeats one that is already stored.
    OnlyARepeat,
    /// The one key of the part's records has no record from a place on.
    KeyUnchanged(KeyCondition),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyCondition {
    pub range: RangeId,
    pub since: Offset,
    /// How many of the topic's forced seals that offset allows for.
    pub forced_seals: usize,
}

/// Ties a part to the one that its node sent just before it, so that the two cannot change order.
///
/// Suppose that a node sends parts 7 and 8 without waiting, and the primary is busy when 7 arrives but
/// not when 8 does. If it took 8, then 7 would be stored after it on its next try. So 8 names 7, and a
/// primary takes 8 only if 7 is the last part that it took from that node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Link {
    pub sender: DiskId,
    /// The part's place in its sender's queue for the range.
    pub place: u64,
    /// The place of the part before, if that is still unanswered.
    pub after: Option<u64>,
}

/// How one sending of a part to a primary ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ProduceReply {
    /// An ack quorum of disks holds the records.
    Acked(Ack),
    /// The primary judged the part, and it would judge it the same way again.
    Rejected(Rejected),
    /// The part is not stored and never will be, so it may be sent again.
    Refused(Refusal),
    /// The part may or may not be stored.
    Unanswered,
}

/// Where a part's records are. For a duplicate, that is wherever they first went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ack {
    pub range: RangeId,
    pub first: Offset,
    pub count: u32,
    /// Another of the producer's attempts stored them.
    pub duplicate: bool,
}

/// What a primary found wrong with a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Rejected {
    /// Some of its keys were stored by an earlier attempt. Send each half of its interval alone.
    Mixed,
    /// Its producer has since sent a higher sequence number.
    Stale { last: u64 },
    /// Its producer has sent this sequence number with other records.
    Reused,
    /// Its precondition does not hold.
    UnexpectedOffset { end: Offset },

    // Format 2 adds the rest.
    /// Its key has a committed record past its condition's place.
    KeyChanged,
    /// Its condition's place is older than the keys that the primary knows. Search the log, and name a later one.
    KeyUnproven,
    /// It is a Kafka batch that neither follows its producer's last, nor repeats one of the last five.
    OutOfSequence,
    /// It is a Kafka batch whose producer has since written in a later epoch.
    OldEpoch,
}
