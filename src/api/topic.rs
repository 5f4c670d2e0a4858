//! Topics, their ranges and their segments.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::units::{Size, clearable, optional};

/// A topic's settings. In a request, a setting left at `None` keeps its default or its present value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct TopicSettings {
    /// How many ranges to start with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranges: Option<u32>,
    /// In place of `ranges`: a number of fixed partitions, as Kafka has. It can be raised later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<u32>,
    /// How many copies to keep of each segment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u8>,
    /// The size at which a segment rolls.
    #[serde(with = "optional", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Size>)]
    pub segment_bytes: Option<u64>,
    /// The age at which a segment rolls.
    #[serde(with = "optional", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub segment_age: Option<Duration>,
    /// The size past which old segments are dropped. `Some(None)` is no limit.
    #[serde(with = "clearable", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Size>)]
    pub retention_bytes: Option<Option<u64>>,
    /// The age past which segments are dropped. `Some(None)` is no limit.
    #[serde(with = "clearable", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub retention_age: Option<Option<Duration>>,
    /// Whether to keep only the last record of each key. Every record then needs a key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compact: Option<bool>,
    /// Compaction leaves younger records alone.
    #[serde(with = "optional", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub compact_after: Option<Duration>,
    /// How long a record with no value is kept, once compaction has removed what it deletes.
    #[serde(with = "optional", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub tombstone_age: Option<Duration>,
}

/// A named log, made of ranges.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Topic {
    /// Unique in the cluster.
    pub name: String,
    /// Every setting, with defaults filled in.
    pub settings: TopicSettings,
    /// Open and closed ranges, by id.
    pub ranges: Vec<Range>,
    /// False if the end of one of its ranges could not be learnt, or it may have ranges that are not listed.
    #[serde(default = "super::yes")]
    #[schema(required)]
    pub complete: bool,
    /// Only a compacted topic has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compaction: Option<CompactionStatus>,
}

/// How a topic's compaction stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct CompactionStatus {
    /// The size of the sealed segments that no finished pass has come to, whether or not they are old enough.
    pub pending_bytes: u64,
    /// The node that is running a pass, if one is.
    pub node: Option<String>,
    /// How far that pass has come.
    pub percent: Option<u8>,
    /// When the last pass ended.
    #[schema(format = DateTime)]
    pub last_finished: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct TopicList {
    pub topics: Vec<Topic>,
}

/// A part of a topic's key space, whose records have one order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Range {
    /// Unique in the topic.
    pub id: u32,
    /// Whether it takes records.
    pub state: RangeState,
    /// The range that was split, or the two that were merged, to make this one.
    pub parents: Vec<u32>,
    /// The first offset that retention has left.
    pub start_offset: u64,
    /// The offset after the last record.
    pub end_offset: u64,
    /// How many of the offsets between the two hold no record, since it was compacted away or lost.
    #[serde(default)]
    #[schema(required)]
    pub removed: u64,
    /// Compaction has removed tombstones before this offset, so a reader that comes from there may miss a deletion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub swept_offset: Option<u64>,
    /// False if its end could not be learnt. `end_offset` is then a lower bound.
    #[serde(default = "super::yes")]
    #[schema(required)]
    pub complete: bool,
}

impl Range {
    /// How many records it holds. That is a lower bound unless it is `complete`.
    pub fn record_count(&self) -> u64 {
        self.end_offset.saturating_sub(self.start_offset).saturating_sub(self.removed)
    }
}

/// Whether a range takes records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RangeState {
    /// It does.
    Open,
    /// It was split or merged, and can only be read.
    Closed,
}

/// A stretch of a range: the unit of replication.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Segment {
    /// Unique in the cluster.
    pub id: u64,
    /// The range that it is a part of.
    pub range: u32,
    /// Where it is in its life.
    pub state: SegmentState,
    /// The offset of its first record.
    pub base_offset: u64,
    /// The offset after its last record.
    pub end_offset: u64,
    /// Whether the operator has given its records up.
    #[serde(default)]
    #[schema(required)]
    pub lost: bool,
    /// How many of its offsets hold no record, since it was compacted away or lost.
    #[serde(default)]
    #[schema(required)]
    pub removed: u64,
    /// The size of one copy.
    pub bytes: u64,
    /// The name of the node that takes, or took, its appends.
    pub primary: String,
    /// The names of the nodes that hold copies.
    pub replicas: Vec<String>,
    /// False if its end could not be learnt. `end_offset` and `bytes` are then lower bounds.
    #[serde(default = "super::yes")]
    #[schema(required)]
    pub complete: bool,
}

/// Where a segment is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SegmentState {
    /// It takes appends.
    Active,
    /// A failover is finding its end.
    Sealing,
    /// It will never change.
    Sealed,
}

/// Some of a topic's segments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct SegmentPage {
    /// At most 1,000.
    pub segments: Vec<Segment>,
    /// What to pass as `after` for the next page, if there is one.
    pub next: Option<u64>,
    /// How many there are on all pages. Absent if a node of the first release answers.
    pub total: Option<u64>,
}

/// A short text in which the program that fills a topic notes how far it has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Checkpoint {
    /// 0 until it is first saved. Each save must raise it by one.
    pub revision: u64,
    /// Up to 64 KiB. The cluster does not look into it.
    pub state: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_clears_retention_and_absence_leaves_it() {
        let json = r#"{"segment_age":"1h","retention_age":null}"#;
        let settings: TopicSettings = serde_json::from_str(json).unwrap();
        assert_eq!((settings.retention_age, settings.retention_bytes), (Some(None), None));
        assert_eq!(serde_json::to_string(&settings).unwrap(), json);
    }
}
