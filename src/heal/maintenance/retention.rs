//! Dropping the sealed segments that have outlived their topic's retention.
//!
//! A segment is due when its last record is older than `retention_age`, or when the topic's other
//! sealed segments hold `retention_bytes` without it. With a limit of 500 MiB and four sealed segments
//! of 200 MiB, the oldest goes and leaves 600. The next stays, since 400 would be too little. In a topic of
//! partitions, that limit is for each partition. A segment is also due once its partition has been trimmed past it.
//!
//! A segment that is due still stays while any of these holds:
//!
//! - **Something older stays**, in its range or in a range that this one was split or merged from.
//!   So what is left of any key is always its latest records.
//! - **No later segment has committed the producer table.** Each segment begins with a table of the
//!   producers' last sequences, which is derived from the segments before it. If they went first, a
//!   producer's retry could be stored twice.
//! - **It is thin.** Dropping it would take the mark away, and a retry could then be acknowledged for
//!   a record that too few disks ever held.
//!
//! So each range is looked at only from its old end, as far as the first segment that stays.

use std::collections::{BTreeMap, BTreeSet};

use waxwing_raft::{Command, Metadata, Range, Segment, Topic};
use waxwing_storage::{End, Millis, Offset, RangeId, SegmentId};

use super::old_ends::{OldEnds, Place};
use crate::heal::cluster::{Cluster, SegmentsByNode, ask_each};
use crate::heal::pass::{Action, Pass, Planned};
use crate::heal::seams::Seams;

pub(super) async fn run(cluster: &Cluster<impl Seams>, pass: &mut Pass) {
    let unsealed_with_table = find_unsealed_with_table(cluster).await;
    let plan = plan(cluster, &unsealed_with_table);
    cluster.submit(pass, plan).await;
}

fn applies_to(metadata: &Metadata, topic: &Topic) -> bool {
    let has_limit = topic.settings.retention_age.is_some() || topic.settings.retention_bytes.is_some();
    let starts_with_trimmed = |range| metadata.chain(range).next().is_some_and(|first| is_trimmed(topic, first));
    let has_trimmed = || topic.partitions().is_some() && topic.ranges.iter().any(starts_with_trimmed);
    !topic.deleting && (has_limit || has_trimmed())
}

fn is_trimmed(topic: &Topic, segment: &Segment) -> bool {
    let start = topic[segment.range].start;
    topic.partitions().is_some() && start > Offset(0) && segment.end_offset().is_some_and(|end| end <= start)
}

/// The unsealed segments that have committed their first frame, the producer table. Only their primaries know.
async fn find_unsealed_with_table(cluster: &Cluster<impl Seams>) -> BTreeSet<SegmentId> {
    let by_primary = unsealed_under_retention(&cluster.seams.metadata());
    let commit_points = |primary, segments| cluster.seams.commit_points(primary, segments);
    let replies = ask_each(by_primary, cluster.config.probe_timeout, commit_points).await;
    replies.into_iter().filter(|reply| reply.value.bytes > 0).map(|reply| reply.segment).collect()
}

fn unsealed_under_retention(metadata: &Metadata) -> SegmentsByNode {
    let mut by_primary = SegmentsByNode::new();
    for topic in metadata.topics().filter(|topic| applies_to(metadata, topic)) {
        for head in topic.open_ranges().filter_map(|range| metadata.head(range)) {
            by_primary.entry(head.primary).or_default().push(head.id);
        }
    }
    by_primary
}

fn plan(cluster: &Cluster<impl Seams>, unsealed_with_table: &BTreeSet<SegmentId>) -> Vec<Planned> {
    let metadata = cluster.seams.metadata();
    let now = cluster.seams.now();
    let mut plan = Vec::new();
    for topic in metadata.topics().filter(|topic| applies_to(&metadata, topic)) {
        let tables = ProducerTables::of(&metadata, topic, unsealed_with_table);
        for through in expired(&metadata, topic, &tables, now) {
            plan.push(Planned {
                action: Action::Expire,
                segment: Some(through),
                detail: "it and all before it in its range are past retention".into(),
                command: Command::Expire { through },
            });
        }
    }
    plan
}

/// For each range with something to drop, the last segment to go. `now` is `None` while the time is not sure.
fn expired(metadata: &Metadata, topic: &Topic, tables: &ProducerTables, now: Option<Millis>) -> Vec<SegmentId> {
    let mut kept_bytes = BTreeMap::<Option<RangeId>, u64>::new();
    let mut last_dropped = BTreeMap::<RangeId, SegmentId>::new();
    let mut old_ends = OldEnds::of(metadata, topic);
    while let Some(place) = old_ends.take_oldest() {
        let segment = old_ends.segment_at(place);
        let Some(seal) = segment.seal() else { continue };
        let partition = topic.partitions().map(|_| place.range);
        let bytes = kept_bytes.entry(partition).or_insert_with(|| sealed_bytes(metadata, topic, partition));
        let bytes_without_it = *bytes - seal.bytes;
        let is_surplus = topic.settings.retention_bytes.is_some_and(|limit| bytes_without_it >= limit);
        let is_due = is_surplus || is_trimmed(topic, segment) || is_too_old(topic, segment, seal, now);
        let holds_acks_back = metadata.is_thin(segment.id) && !segment.lost;
        if is_due && tables.is_passed_on(place) && !holds_acks_back {
            last_dropped.insert(place.range, segment.id);
            *bytes = bytes_without_it;
            old_ends.go_past(place);
        }
    }
    last_dropped.into_values().collect()
}

/// The size of one partition's sealed segments, or of the whole topic's.
fn sealed_bytes(metadata: &Metadata, topic: &Topic, partition: Option<RangeId>) -> u64 {
    match partition {
        Some(range) => metadata.chain(&topic[range]).filter_map(Segment::seal).map(|seal| seal.bytes).sum(),
        None => metadata.sealed_size(topic.id).bytes,
    }
}

/// Nothing is old while the time is not sure. A segment with no records is as old as its opening.
fn is_too_old(topic: &Topic, segment: &Segment, seal: End, now: Option<Millis>) -> bool {
    let Some(limit) = topic.settings.retention_age else { return false };
    let Some(now) = now else { return false };
    let last_written = seal.time.max(segment.opened);
    now.since(last_written) >= limit
}

/// Where the committed producer tables of one topic are.
#[derive(Default)]
struct ProducerTables {
    /// For each range that has one, the index in its chain of the last segment that does.
    latest: BTreeMap<RangeId, usize>,
    /// The closed ranges whose children each have one, or have passed it on to their own children.
    passed_to_children: BTreeSet<RangeId>,
}

impl ProducerTables {
    fn of(metadata: &Metadata, topic: &Topic, unsealed_with_table: &BTreeSet<SegmentId>) -> Self {
        let has_table = |segment: &Segment| match segment.seal() {
            Some(seal) => seal.bytes > 0 && !segment.lost,
            None => unsealed_with_table.contains(&segment.id),
        };
        let mut tables = Self::default();
        // Children have higher ids than their parents, so going backwards meets them first.
        for range in topic.ranges.iter().rev() {
            if let Some(from_end) = metadata.chain(range).rev().position(has_table) {
                tables.latest.insert(range.id, range.segments.len() - 1 - from_end);
            }
            if !range.is_open() && tables.all_children_have_one(range) {
                tables.passed_to_children.insert(range.id);
            }
        }
        tables
    }

    fn all_children_have_one(&self, range: &Range) -> bool {
        range.children.iter().all(|child| self.latest.contains_key(child) || self.passed_to_children.contains(child))
    }

    /// Whether all that a segment knows about producers is also in the tables of later segments.
    fn is_passed_on(&self, place: Place) -> bool {
        let has_later_in_range = self.latest.get(&place.range).is_some_and(|latest| *latest > place.index);
        has_later_in_range || self.passed_to_children.contains(&place.range)
    }
}
