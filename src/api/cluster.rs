//! The operator's view of a cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A cluster's members and health.
///
/// With every node alive and without trouble, both counts at 0 and nothing blocked, any one node may be stopped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Cluster {
    /// Chosen when the cluster formed.
    pub id: String,
    /// Which releases can be members, and which features are on. `waxwing cluster upgrade` raises it.
    #[serde(default = "first_format")]
    #[schema(required)]
    pub format: u8,
    /// The name of the control plane's leader, if there is one.
    pub leader: Option<String>,
    /// Every member, alive or not.
    pub nodes: Vec<NodeStatus>,
    /// How many segments have fewer sound copies than they should.
    pub under_replicated: u64,
    /// How many copies are not yet known to match their seal.
    pub unsettled: u64,
    /// The ranges that wait, since going on could lose records.
    pub blocked: Vec<Trouble>,
    /// A sample of what is under-replicated or unsettled.
    pub repairs: Vec<Trouble>,
    /// Whether copies are being moved to even out the nodes.
    #[serde(default)]
    #[schema(required)]
    pub rebalancing: bool,
    /// Whether the last rebalance was cancelled before its end.
    #[serde(default)]
    #[schema(required)]
    pub rebalance_cancelled: bool,
}

/// One member of a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Unique in the cluster.
    pub name: String,
    /// The `host:port` that it advertises to clients.
    pub http: String,
    /// The `host:port` that it advertises to other nodes.
    pub peer: String,
    /// The `host:port` that it advertises to Kafka's clients, if it listens for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kafka: Option<String>,
    /// Whether it answers.
    pub alive: bool,
    /// Its part in the control plane: `leader`, `voter` or `learner`.
    pub role: String,
    /// The release that it runs.
    pub version: String,
    /// What placement spreads copies over, such as `zone`.
    pub labels: BTreeMap<String, String>,
    /// Whether its copies are being moved off.
    pub draining: bool,
    /// How many copies it holds.
    pub copies: u64,
    /// How many segments it is the primary of. Absent if a node of the first release answers.
    pub primaries: Option<u64>,
    /// The size of its copies, if it could be asked.
    pub used_bytes: Option<u64>,
    /// The free space under its data directory, if it could be asked.
    pub free_bytes: Option<u64>,
    /// The latest format that its release knows. 0 if it has yet to start.
    #[serde(default = "first_format")]
    #[schema(required)]
    pub latest_format: u8,
    /// What is wrong with it, in sentences. Empty when it is well.
    #[serde(default)]
    #[schema(required)]
    pub trouble: Vec<String>,
    /// What clients have asked of it since it started, if it could be asked.
    pub traffic: Option<Traffic>,
}

/// A node's counters. The difference between two readings gives its load.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Traffic {
    /// How long it has been counting.
    pub uptime_millis: u64,
    /// The records that it has acknowledged.
    pub written_records: u64,
    /// Their size.
    pub written_bytes: u64,
    /// The records that it has given to readers, other than the console.
    pub read_records: u64,
    /// Their size.
    pub read_bytes: u64,
    /// How long its produces took, shortest first.
    pub append_latency: Vec<LatencyBucket>,
}

/// How many produces were acknowledged within some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct LatencyBucket {
    /// The last bucket has no bound, and counts them all.
    pub up_to_micros: Option<u64>,
    /// It includes those of the buckets before it.
    pub count: u64,
}

/// For an answer from a release that does not name formats.
fn first_format() -> u8 {
    1
}

/// What is wrong with one segment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Trouble {
    /// The segment's topic.
    pub topic: String,
    /// The segment's range.
    pub range: u32,
    /// The segment.
    pub segment: u64,
    /// In plain words.
    pub reason: String,
}

/// What one pass of the heal coordinator did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct HealReport {
    /// What it planned.
    pub actions: Vec<HealAction>,
    /// What it could not safely touch.
    pub blocked: Vec<Trouble>,
}

/// One step that the heal coordinator planned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct HealAction {
    /// The kind of step, in one word.
    pub action: String,
    /// The segment that it concerns, if any.
    pub segment: Option<u64>,
    /// In plain words.
    pub detail: String,
    /// Whether it took effect.
    pub applied: bool,
}

/// A seal of a blocked segment on the operator's word.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ForcedSeal {
    /// The segment's topic.
    pub topic: String,
    /// The segment's range.
    pub range: u32,
    /// The segment.
    pub segment: u64,
    /// Where the seal ends it.
    pub end_offset: u64,
    /// What may be lost, in plain words.
    pub warning: String,
    /// False until it is confirmed.
    pub applied: bool,
}
