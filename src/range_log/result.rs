//! How an append ends.

use waxwing_raft::DiskId;

use crate::replication::{Ack, Refusal, Rejected};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum AppendResult {
    /// An ack quorum of disks holds the records.
    Acked { ack: Ack, primary: DiskId },
    /// The primary found fault with the part. It is not stored.
    Rejected(Rejected),
    /// The part is not stored, and never will be.
    NotWritten(Cause),
    /// The part was sent, and its reply was lost. It may be stored.
    Unknown(Cause),
}

/// Why the range log gave up on a part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// Its deadline passed, or this node came to a standstill. This was the range's last refusal.
    Unavailable(Refusal),
    /// The primary went silent, and a part without a stamp cannot safely be sent twice.
    PrimaryLost,
    /// It has a stamp, so it was sent again after a lost reply, and that repeat was rejected.
    RepeatRejected(Rejected),
    /// The range has been split or merged.
    RangeClosed,
    TopicDeleted,
    /// Storing it now would break its appender's order: an earlier part has failed, or a later one is stored.
    OutOfOrder,
    /// It is a Kafka batch, and the primary is on another node. Its client goes there itself.
    LedElsewhere,
}
