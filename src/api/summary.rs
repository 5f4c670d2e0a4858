//! Lists of topics and groups that stay short, however large the cluster is.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Which part of a list to give.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListOptions {
    /// Only the names that have this in them, in any letter case.
    pub contains: String,
    /// Only these topics, or their groups.
    pub topics: Option<Vec<String>>,
    /// How many to pass over.
    pub skip: u32,
    /// The most to give, up to 1,000. By default that is 100 topics, or every group.
    pub limit: Option<u32>,
}

/// How to order topics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TopicOrder {
    /// By name. Only the topics that are given are then measured.
    #[default]
    Name,
    /// The one with the most records first.
    Records,
    /// The largest first.
    Bytes,
}

/// A part of the list of topics.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct TopicSummaries {
    /// In the order asked for.
    pub topics: Vec<TopicSummary>,
    /// How many match, given or not.
    pub total: u64,
}

/// A topic in a few figures.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct TopicSummary {
    /// Unique in the cluster.
    pub name: String,
    /// How many open ranges it has.
    pub ranges: u32,
    /// Whether those are fixed partitions.
    pub partitioned: bool,
    /// How many copies it keeps of each segment.
    pub replicas: u8,
    /// Whether it keeps only the last record of each key.
    pub compact: bool,
    /// In all its ranges, open and closed.
    pub records: u64,
    /// The size of one copy of them.
    pub bytes: u64,
    /// How many groups read it, Kafka's included.
    pub groups: u64,
    /// False if the end of a range could not be learnt. `records` and `bytes` are then lower bounds.
    pub complete: bool,
}

/// A part of the list of all groups.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct GroupSummaries {
    /// Those whose lag is not known come first, and then the furthest behind.
    pub groups: Vec<GroupSummary>,
    /// How many match, given or not.
    pub total: u64,
}

/// How a group stands in one topic. One of Kafka's may read several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct GroupSummary {
    /// The topic.
    pub topic: String,
    /// Unique among the topic's groups of its protocol.
    pub name: String,
    /// It is a group of Kafka's clients.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kafka: bool,
    /// How many members it has.
    pub members: u64,
    /// How many records lie past its committed positions.
    pub lag: u64,
    /// False if the end of a range could not be learnt. `lag` is then a lower bound.
    pub complete: bool,
}
