//! What a recovery keeps, and what it gives up. All of it is read off the metadata that the recovery makes.

use serde::Serialize;
use waxwing_raft::{Metadata, Range, Topic};
use waxwing_storage::Inspected;

use crate::api::units::time_text;
use crate::peer::ClusterId;

/// What a survivor holds, and what may be lost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Report {
    /// The survivor's name, which it keeps.
    pub node: String,
    /// How far the recovery has come.
    pub stage: Stage,
    /// The id of the cluster that it was a member of.
    pub former_cluster: String,
    /// The new cluster's id, once the recovery is done.
    pub cluster: Option<String>,
    /// When it last heard of a change. It knows no topic, range or segment that was made later.
    pub last_heard: Option<String>,
    /// The segments whose copy is damaged. Each is kept only as far as the damage.
    pub damaged_segments: Vec<u64>,
    /// The tokens that will be valid. Any that was revoked after the node last heard is among them.
    pub tokens: Vec<String>,
    /// By name.
    pub topics: Vec<TopicReport>,
}

/// How far a recovery has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Nothing has changed.
    Planned,
    /// An earlier run has left the old cluster, and did not finish.
    Interrupted,
    /// The directory is a cluster of one.
    Done,
}

/// What is left of one topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TopicReport {
    /// The topic's name.
    pub name: String,
    /// How many records the survivor holds.
    pub records: u64,
    /// How many are known to be lost. More may be, past the end of each open range.
    pub lost_records: u64,
    /// Open and closed ranges, by id.
    pub ranges: Vec<RangeReport>,
}

/// What is left of one range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RangeReport {
    /// Unique in the topic.
    pub range: u32,
    /// If so, records may have been acknowledged past `end_offset`. They are lost, and new ones take their offsets.
    pub open: bool,
    /// The survivor had no copy of its unsealed segment. So all the records in that are lost, however many they were.
    pub uncopied: bool,
    /// The first offset that retention has left.
    pub start_offset: u64,
    /// The offset after the last record that the survivor holds or knows of.
    pub end_offset: u64,
    /// The append time of the last record that it holds.
    pub last_append_time: Option<String>,
    /// The offsets whose records are known to be lost.
    pub lost: Vec<Gap>,
}

/// The offsets from `from` up to, and not including, `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Gap {
    /// The first offset that is lost.
    pub from: u64,
    /// The offset after the last.
    pub to: u64,
}

impl Report {
    pub(super) fn of(node: &str, recovered: &Metadata, copies: &[Inspected], stage: Stage) -> Self {
        let recovery = recovered.recoveries().last().expect("the metadata is a recovery's");
        let damaged = copies.iter().filter(|copy| copy.damage.is_some());
        let topics = recovered.topics().filter(|topic| !topic.deleting);
        Self {
            node: node.to_owned(),
            stage,
            former_cluster: ClusterId(recovery.former_cluster).to_string(),
            cluster: None,
            last_heard: recovery.last_heard.map(|time| time_text(time).to_string()),
            damaged_segments: damaged.map(|copy| copy.segment.0).collect(),
            tokens: recovered.tokens().keys().cloned().collect(),
            topics: topics.map(|topic| TopicReport::of(recovered, topic)).collect(),
        }
    }
}

impl TopicReport {
    fn of(metadata: &Metadata, topic: &Topic) -> Self {
        let ranges: Vec<_> = topic.ranges.iter().map(|range| RangeReport::of(metadata, topic, range)).collect();
        let records_in = |range: &Range| {
            let offsets = range.sealed_end.0 - range.start.0;
            offsets - metadata.removed_from(topic.id, range.id, range.start)
        };
        Self {
            name: topic.name.clone(),
            records: topic.ranges.iter().map(records_in).sum(),
            lost_records: ranges.iter().flat_map(|range| &range.lost).map(|gap| gap.to - gap.from).sum(),
            ranges,
        }
    }
}

impl RangeReport {
    fn of(metadata: &Metadata, topic: &Topic, range: &Range) -> Self {
        let known = metadata.recoveries().last().and_then(|recovery| recovery.topics.get(&topic.id));
        let mut lost: Vec<Gap> = Vec::new();
        let mut last_append_time = None;
        for segment in metadata.chain(range) {
            let Some(seal) = segment.seal().filter(|seal| seal.offset > segment.base) else { continue };
            if !segment.lost {
                last_append_time = Some(time_text(seal.time).to_string());
            } else if let Some(gap) = lost.last_mut().filter(|gap| gap.to == segment.base.0) {
                gap.to = seal.offset.0;
            } else {
                lost.push(Gap { from: segment.base.0, to: seal.offset.0 });
            }
        }
        Self {
            range: range.id.0,
            open: range.is_open(),
            uncopied: known.is_some_and(|known| known.uncopied.contains(&range.id)),
            start_offset: range.start.0,
            end_offset: range.sealed_end.0,
            last_append_time,
            lost,
        }
    }
}
