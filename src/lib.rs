//! Waxwing is a replicated log broker: a write is acknowledged once a quorum has fsynced it.
//!
//! - [`Node`] runs a node inside a tokio program, which can then produce and read without HTTP.
//! - [`Client`] talks to a cluster over HTTP, and its [`Producer`] appends exactly once.
//!
//! Those, with the types that they take and return, are the whole interface. The `waxwing-storage` and
//! `waxwing-raft` crates are internal, and may change in any release.

#![warn(missing_docs)]

mod api;
mod backoff;
mod broker;
mod capacity;
mod client;
mod clock;
mod compaction;
mod config;
mod control;
mod env;
mod heal;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod metrics;
mod node;
mod patience;
mod peer;
mod range_log;
/// For the `waxwing` binary. It is no part of the public API.
#[doc(hidden)]
pub mod recovery;
mod replication;
mod secrets;
#[cfg(test)]
mod sim;
mod tasks;
mod tls;

pub use api::{
    Access, Appended, Checkpoint, Cluster, Code, CompactionStatus, Error, ForcedSeal, Group, GroupMember,
    GroupSummaries, GroupSummary, HealAction, HealReport, History, HistoryEvent, LatencyBucket, ListOptions,
    NodeStatus, Outcome, Page, Poll, Position, ProduceOptions, Produced, Range, RangeState, ReadOptions, Record, Role,
    Segment, SegmentPage, SegmentState, Start, StoredRecord, Token, Topic, TopicOrder, TopicSettings, TopicSummaries,
    TopicSummary, Traffic, Trouble,
};
pub use client::{Client, Producer};
pub use config::Config;
pub use node::{Node, StartError};

/// For the `waxwing` binary, whose `produce` must read lines as a node does. It is no part of the public API.
#[doc(hidden)]
pub use api::lines;

/// For the `waxwing` binary, whose `inspect` must read a directory as a node does. It is no part of the public API.
#[doc(hidden)]
pub use control::identity::Identity;

/// The bodies of the targets in `fuzz/`.
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz {
    pub use crate::broker::fuzz as cursors;
    pub use crate::http::fuzz as bodies;
    pub use crate::kafka::wire::fuzz as kafka;
    pub use crate::peer::fuzz as peer;
}
