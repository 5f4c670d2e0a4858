//! What Raft sends and stores, in types of our own, so that an update of openraft cannot change a byte.
//!
//! The [encoding](crate::codec) is positional, so the order of fields and variants here is the format.
//! [`convert`] maps these types to openraft's and back.

mod convert;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::types::Proposal;
use crate::DiskId;

/// A leader or a candidate. Within one term, a higher id supersedes a lower.
#[derive(Serialize, Deserialize)]
struct LeaderId {
    term: u64,
    node: DiskId,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Vote {
    leader: LeaderId,
    /// A quorum has granted it.
    committed: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct LogId {
    /// The leader that proposed the entry.
    leader: LeaderId,
    index: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    id: LogId,
    payload: Payload,
}

#[derive(Serialize, Deserialize)]
enum Payload {
    /// A new leader's first entry.
    Blank,
    Proposal(Proposal),
    Membership(Membership),
}

#[derive(Serialize, Deserialize)]
struct Membership {
    /// One set, or the old and the new while a change is half done.
    voters: Vec<BTreeSet<DiskId>>,
    /// The peer addresses of voters and learners.
    members: BTreeMap<DiskId, String>,
}

/// What the log stores beside its entries.
#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    pub committed: Option<LogId>,
}

/// Where in the log a snapshot stands.
#[derive(Serialize, Deserialize)]
pub(super) struct SnapshotMeta {
    last: Option<LogId>,
    /// The entry that set the membership.
    membership_id: Option<LogId>,
    membership: Membership,
    /// Written empty, and ignored when read.
    reserved: String,
}

/// What one node asks of another.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// The reply is an [`AppendReply`].
    Append(Append),
    /// The reply is a [`VoteReply`].
    PreVote(VoteRequest),
    /// The reply is a [`VoteReply`].
    Vote(VoteRequest),
    /// The reply is a [`TransferReply`].
    Transfer(Transfer),
    /// The next bytes of a snapshot's image. The reply is empty.
    SnapshotPart { vote: Vote, position: u64, bytes: Bytes },
    /// Installs the parts sent so far. The reply is the receiver's [`Vote`].
    Install { vote: Vote, meta: SnapshotMeta },
}

/// With no entries, it is a heartbeat.
#[derive(Serialize, Deserialize)]
pub(super) struct Append {
    vote: Vote,
    /// The entry before the first of `entries`.
    previous: Option<LogId>,
    entries: Vec<Entry>,
    committed: Option<LogId>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum AppendReply {
    Success,
    /// The entries were stored only up to this one.
    PartialSuccess(Option<LogId>),
    /// The receiver does not hold the previous entry.
    Conflict,
    HigherVote(Vote),
}

#[derive(Serialize, Deserialize)]
pub(super) struct VoteRequest {
    vote: Vote,
    last: Option<LogId>,
    /// The leader named this candidate as its successor, so no voter stands by that leader.
    is_transfer: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct VoteReply {
    /// The voter's own vote.
    vote: Vote,
    granted: bool,
    last: Option<LogId>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Transfer {
    from: Vote,
    to: DiskId,
    /// The successor must have synced this entry before it campaigns.
    last: Option<LogId>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum TransferReply {
    Accepted,
    Refused(TransferRefusal),
}

#[derive(Serialize, Deserialize)]
pub(super) enum TransferRefusal {
    VoteChanged { expected: Vote, actual: Vote },
    LogNotSynced { expected: Option<LogId>, actual: Option<LogId> },
}
