//! What Raft nodes say to each other.

use std::io;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use serde::{Deserialize, Serialize};

use super::types::{SnapshotMeta, Types, Vote};
use crate::DiskId;

/// Carries a request to another node's [`Consensus::receive`](super::Consensus::receive).
pub trait Transport: Send + Sync + 'static {
    /// One request, one reply. `address` is the peer address recorded in Raft membership, and `bulk`
    /// is true for the parts of a snapshot. The caller applies timeouts by dropping the future.
    fn call(&self, to: DiskId, address: &str, request: Bytes, bulk: bool) -> BoxFuture<'static, io::Result<Bytes>>;
}

/// The reply is openraft's response to the same call, unless a variant says otherwise.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// The next bytes of a snapshot's image. The reply is empty.
    SnapshotPart {
        vote: Vote,
        position: u64,
        bytes: Bytes,
    },
    /// Installs the parts sent so far.
    Install {
        vote: Vote,
        meta: SnapshotMeta,
    },
}
