//! Describing topics and segments. The end of an unsealed segment is known only to its primary.
//!
//! Where that cannot be learnt, a description gives the last end that is certain, and says that it is not complete.

use std::sync::Arc;

use tokio::time::Instant;
use waxwing_raft::{Metadata, Range, SealedSize, Segment, State, Topic, TopicId};
use waxwing_storage::End;

use super::catalog::{BRIEF_PATIENCE, Freshness, topic_in};
use crate::api::units::time_text;
use crate::api::{self, Error, RangeState, SegmentState, TopicSettings};
use crate::control::Control;
use crate::range_log::ends::{CommitPoints, Heads};
use crate::range_log::{RangeLog, pause};
use crate::replication::QuorumCheck;

#[derive(Clone)]
pub(super) struct Describer {
    control: Arc<Control>,
    log: RangeLog,
}

impl Describer {
    pub fn new(control: Arc<Control>, log: RangeLog) -> Self {
        Self { control, log }
    }

    pub async fn topic(&self, id: TopicId, freshness: Freshness) -> Result<api::Topic, Error> {
        let ends = self.learn_ends(&[id], freshness).await;
        let metadata = self.control.metadata();
        Ok(ends.describe(&metadata, topic_in(&metadata, id)?))
    }

    /// Asks the primaries of these topics' unsealed segments, once.
    pub async fn ask_for_ends(&self, topics: &[TopicId], freshness: Freshness) -> KnownEnds {
        let heads: Heads = {
            let metadata = self.control.metadata();
            let ranges = topics.iter().filter_map(|id| metadata.topic(*id)).flat_map(Topic::open_ranges);
            ranges.filter_map(|range| metadata.head(range)).collect()
        };
        let check = match freshness {
            Freshness::Current => QuorumCheck::Skipped,
            // The metadata may name a primary that has been replaced.
            Freshness::Unsure => QuorumCheck::Required,
        };
        KnownEnds { commits: self.log.ends().commit_points(heads, check).await, freshness }
    }

    /// The same, but it asks again for a short while if segments roll or fail over meanwhile.
    pub async fn learn_ends(&self, topics: &[TopicId], freshness: Freshness) -> KnownEnds {
        let deadline = Instant::now() + BRIEF_PATIENCE;
        loop {
            let layout = self.control.metadata().layout();
            let ends = self.ask_for_ends(topics, freshness).await;
            if ends.commits.values().all(Result::is_ok) || Instant::now() >= deadline {
                return ends;
            }
            pause(&self.control, layout).await;
        }
    }
}

/// What the primaries of some unsealed segments answered.
pub(super) struct KnownEnds {
    commits: CommitPoints,
    freshness: Freshness,
}

impl KnownEnds {
    /// At least the segment's start.
    pub fn end_of(&self, segment: &Segment) -> End {
        let commit = self.commits.get(&segment.id).and_then(|commit| commit.clone().ok());
        let end = segment.seal().or(commit).unwrap_or(End::EMPTY);
        End { offset: end.offset.max(segment.base), ..end }
    }

    /// Whether its end covers all that was acknowledged before the request began.
    fn is_complete(&self, segment: &Segment) -> bool {
        // A segment that nobody was asked about has opened since.
        let is_new = self.freshness == Freshness::Current;
        segment.seal().is_some() || self.commits.get(&segment.id).map_or(is_new, Result::is_ok)
    }

    /// With what its active segments are known to have committed.
    pub fn size_of(&self, metadata: &Metadata, topic: &Topic) -> SealedSize {
        let mut size = metadata.sealed_size(topic.id);
        for head in topic.open_ranges().filter_map(|range| metadata.head(range)) {
            let committed = self.end_of(head).bytes;
            size.bytes += committed;
            size.disk_bytes += committed * head.replicas.len() as u64;
        }
        size
    }

    pub fn describe(&self, metadata: &Metadata, topic: &Topic) -> api::Topic {
        let ranges: Vec<_> = topic.ranges.iter().map(|range| self.describe_range(metadata, topic.id, range)).collect();
        let compaction = metadata.compaction_settings(topic.id);
        let settings = TopicSettings {
            ranges: Some(topic.settings.ranges),
            partitions: topic.partitions(),
            replicas: Some(topic.settings.replicas),
            segment_bytes: Some(topic.settings.segment_bytes),
            segment_age: Some(topic.settings.segment_age),
            retention_bytes: Some(topic.settings.retention_bytes),
            retention_age: Some(topic.settings.retention_age),
            compact: Some(compaction.is_on),
            compact_after: Some(compaction.after),
            tombstone_age: Some(compaction.tombstone_age),
        };
        let complete = ranges.iter().all(|range| range.complete);
        let compaction = describe_compaction(metadata, topic.id);
        api::Topic { name: topic.name.clone(), settings, complete, ranges, compaction }
    }

    fn describe_range(&self, metadata: &Metadata, topic: TopicId, range: &Range) -> api::Range {
        let head = metadata.head(range);
        let surely_has_no_head = !range.is_open() || self.freshness == Freshness::Current;
        let swept = metadata.compaction(topic).map(|compaction| compaction.swept.get(range.id).0);
        api::Range {
            id: range.id.0,
            state: if range.is_open() { RangeState::Open } else { RangeState::Closed },
            parents: range.parents.iter().map(|parent| parent.0).collect(),
            start_offset: range.start.0,
            end_offset: head.map_or(range.sealed_end, |head| self.end_of(head).offset).0,
            removed: metadata.removed_from(topic, range.id, range.start),
            swept_offset: swept.filter(|offset| *offset > 0),
            complete: head.map_or(surely_has_no_head, |head| self.is_complete(head)),
        }
    }

    pub fn describe_segment(&self, metadata: &Metadata, segment: &Segment) -> api::Segment {
        let end = self.end_of(segment);
        api::Segment {
            id: segment.id.0,
            range: segment.range.0,
            state: match segment.state {
                State::Active => SegmentState::Active,
                State::Sealing => SegmentState::Sealing,
                State::Sealed(_) => SegmentState::Sealed,
            },
            base_offset: segment.base.0,
            end_offset: end.offset.0,
            lost: segment.lost,
            removed: metadata.removed_in(segment, segment.base),
            bytes: end.bytes,
            complete: self.is_complete(segment),
            primary: metadata.name_of(segment.primary).to_owned(),
            replicas: segment.replicas.iter().map(|disk| metadata.name_of(*disk).to_owned()).collect(),
        }
    }
}

/// `None` unless the topic is compacted.
fn describe_compaction(metadata: &Metadata, topic: TopicId) -> Option<api::CompactionStatus> {
    let compaction = metadata.compaction(topic).filter(|compaction| compaction.settings.is_on)?;
    let running = compaction.running.as_ref();
    Some(api::CompactionStatus {
        pending_bytes: metadata.uncompacted_bytes(topic),
        node: running.map(|running| metadata.name_of(running.worker).to_owned()),
        percent: running.map(|running| running.percent),
        last_finished: compaction.last_finished.map(|time| time_text(time).to_string()),
    })
}
