//! Describing topics and segments. The end of an unsealed segment is known only to its primary.
//!
//! Where that cannot be learnt, a description gives the last end that is certain, and says that it is not complete.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use tokio::time::Instant;
use waxwing_raft::{Metadata, Range, Segment, State, Topic};
use waxwing_storage::{End, SegmentId};

use super::{Broker, Freshness, PATIENCE};
use crate::api::{self, RangeState, SegmentState, TopicSettings};
use crate::replication::Refusal;

/// What the primaries of some unsealed segments answered.
pub(super) struct Ends {
    commits: BTreeMap<SegmentId, Result<End, Refusal>>,
    freshness: Freshness,
}

impl Broker {
    /// Metadata that may be stale may name a primary that has been replaced, so each must then confirm that it leads.
    pub(super) fn ask_for_ends<'a>(
        &self,
        heads: impl Iterator<Item = &'a Segment>,
        freshness: Freshness,
    ) -> BoxFuture<'_, Ends> {
        let asking = self.commit_points(heads, freshness == Freshness::Unsure);
        Box::pin(async move { Ends { commits: asking.await, freshness } })
    }

    /// The same, but it looks again if segments roll or fail over meanwhile. It does not do that for
    /// long, since a description is wanted most when a range is blocked.
    pub(super) async fn learn_ends(&self, wanted: impl Fn(&Segment) -> bool, freshness: Freshness) -> Ends {
        let deadline = Instant::now() + PATIENCE / 5;
        loop {
            let layout = self.control.metadata().layout();
            let asking = self.ask_for_ends(self.control.metadata().unsealed().filter(|head| wanted(head)), freshness);
            let ends = asking.await;
            if ends.commits.values().all(Result::is_ok) || Instant::now() >= deadline {
                return ends;
            }
            self.pause(layout).await;
        }
    }
}

impl Ends {
    /// At least the segment's start.
    fn end_of(&self, segment: &Segment) -> End {
        let end = segment.seal().or_else(|| self.commits.get(&segment.id)?.clone().ok()).unwrap_or_default();
        End { offset: end.offset.max(segment.base), ..end }
    }

    /// Whether its end covers all that was acknowledged before the request began.
    fn is_complete(&self, segment: &Segment) -> bool {
        // A segment that nobody was asked about has opened since.
        let is_new = self.freshness == Freshness::Current;
        segment.seal().is_some() || self.commits.get(&segment.id).map_or(is_new, Result::is_ok)
    }

    pub fn describe(&self, metadata: &Metadata, topic: &Topic) -> api::Topic {
        let ranges: Vec<_> = topic.ranges.iter().map(|range| self.describe_range(metadata, range)).collect();
        let settings = TopicSettings {
            ranges: Some(topic.settings.ranges),
            replicas: Some(topic.settings.replicas),
            segment_bytes: Some(topic.settings.segment_bytes),
            segment_age: Some(topic.settings.segment_age),
            retention_bytes: Some(topic.settings.retention_bytes),
            retention_age: Some(topic.settings.retention_age),
        };
        api::Topic { name: topic.name.clone(), settings, complete: ranges.iter().all(|range| range.complete), ranges }
    }

    fn describe_range(&self, metadata: &Metadata, range: &Range) -> api::Range {
        let head = metadata.head(range);
        let surely_has_no_head = !range.is_open() || self.freshness == Freshness::Current;
        api::Range {
            id: range.id.0,
            state: if range.is_open() { RangeState::Open } else { RangeState::Closed },
            parents: range.parents.iter().map(|parent| parent.0).collect(),
            start_offset: range.start.0,
            end_offset: head.map_or(range.sealed_end, |head| self.end_of(head).offset).0,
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
            bytes: end.bytes,
            complete: self.is_complete(segment),
            primary: metadata.name_of(segment.primary).to_owned(),
            replicas: segment.replicas.iter().map(|disk| metadata.name_of(*disk).to_owned()).collect(),
        }
    }
}
