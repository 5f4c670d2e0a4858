//! What openraft is instantiated with.

use std::fmt;

use bytes::Bytes;
use openraft::TokioRuntime;
use openraft::type_config::alias;
use openraft_rt::deterministic_rng::DeterministicRng;
use serde::{Deserialize, Serialize};
use waxwing_storage::Millis;

use super::image::Image;
use crate::codec::{self, DecodeError};
use crate::{Command, CommandResult, DiskId};

openraft::declare_raft_types!(
    /// A node's `String` is its peer address.
    pub(super) Types: D = Proposal, R = Vec<CommandResult>, NodeId = DiskId, Node = String, AsyncRuntime = Runtime
);

/// Tokio, with election timeouts drawn from a seed.
pub(super) type Runtime = DeterministicRng<TokioRuntime>;

pub(super) type Entry = alias::DefaultEntryOf<Types>;
pub(super) type LogId = alias::LogIdOf<Types>;
pub(super) type Vote = alias::VoteOf<Types>;
pub(super) type Snapshot = alias::SnapshotOf<Types, Image>;
pub(super) type SnapshotMeta = alias::SnapshotMetaOf<Types>;

/// The commands of one log entry, and their time. They are encoded once, by the leader, so an
/// entry has a known size and is cheap to keep, clone and send.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Proposal(Bytes);

impl Proposal {
    pub fn new(now: Millis, commands: &[Command]) -> Self {
        let format = commands.iter().map(Command::format).max().unwrap_or_default();
        Self(codec::encode_stored_in(format, &(now, commands)).into_boxed_slice().into())
    }

    pub fn decode(&self) -> Result<(Millis, Vec<Command>), DecodeError> {
        codec::decode_stored(&self.0)
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of commands", self.size())
    }
}
