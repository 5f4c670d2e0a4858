//! What has happened to a cluster.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Some of the last 1,000 events, newest first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct History {
    /// Newest first.
    pub events: Vec<HistoryEvent>,
    /// What to pass as `before` for older ones, if there are any.
    pub next: Option<u64>,
    /// False if the node that answered may not have heard of the latest.
    pub complete: bool,
}

/// One thing that happened, or several of a kind within a minute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct HistoryEvent {
    /// A later event has a higher one.
    pub id: u64,
    /// When the first of them happened.
    #[schema(format = DateTime)]
    pub time: String,
    /// When the last did.
    #[schema(format = DateTime)]
    pub last_time: String,
    /// `node`, `failover`, `repair`, `loss` or `operator`.
    pub kind: String,
    /// How many there were.
    pub count: u64,
    /// The topic, if it concerns just one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The node, if it concerns one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// In a sentence.
    pub detail: String,
}
