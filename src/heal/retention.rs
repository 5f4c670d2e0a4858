//! Which sealed segments have outlived their topic's retention.
//!
//! Segments go from the old end of a range, and only once the range's parents are empty, so what is
//! left of any key is always its latest records. A segment also stays until a later one has committed
//! the producer table that it inherits, or a retry could be stored twice. A thin segment stays until it
//! is repaired, or a retry could be acknowledged for a record that too few disks ever held.

use std::collections::{BTreeMap, BTreeSet};

use waxwing_raft::{Metadata, Range, Segment, Topic};
use waxwing_storage::{Millis, RangeId, SegmentId};

pub(super) fn applies_to(topic: &Topic) -> bool {
    (topic.settings.retention_age.is_some() || topic.settings.retention_bytes.is_some()) && !topic.deleting
}

/// For each range with something to drop, the last segment to go.
///
/// `opened` are the unsealed segments whose first frame is known to be committed. Nothing is old
/// while the time is not sure.
pub(super) fn expired(
    metadata: &Metadata,
    topic: &Topic,
    opened: &BTreeSet<SegmentId>,
    now: Option<Millis>,
) -> Vec<SegmentId> {
    let has_table =
        |segment: &Segment| segment.seal().map_or(opened.contains(&segment.id), |seal| seal.bytes > 0 && !segment.lost);
    let last_table =
        |range: &Range| metadata.chain(range).rfind(|segment| has_table(segment)).map(|segment| segment.id);
    // Children have higher ids than their parents, so one pass backwards settles this.
    let (mut passed_on, mut carries) = (BTreeSet::new(), BTreeSet::new());
    for range in topic.ranges.iter().rev() {
        if !range.is_open() && range.children.iter().all(|child| carries.contains(child)) {
            passed_on.insert(range.id);
        }
        if passed_on.contains(&range.id) || last_table(range).is_some() {
            carries.insert(range.id);
        }
    }

    let chains = topic.ranges.iter().flat_map(|range| metadata.chain(range));
    let sealed: BTreeMap<_, _> = chains.filter_map(|segment| Some((segment.id, (segment, segment.seal()?)))).collect();
    let mut size: u64 = sealed.values().map(|(_, seal)| seal.bytes).sum();
    let (mut dropped, mut kept) = (BTreeMap::<RangeId, SegmentId>::new(), BTreeSet::new());
    for (segment, seal) in sealed.into_values() {
        let range = &topic[segment.range];
        let age = now.map(|now| now.since(seal.time.max(segment.opened)));
        let is_old = age.zip(topic.settings.retention_age).is_some_and(|(age, limit)| age >= limit);
        let is_surplus = topic.settings.retention_bytes.is_some_and(|limit| size - seal.bytes >= limit);
        let is_first = !kept.contains(&range.id) && range.parents.iter().all(|parent| !kept.contains(parent));
        let has_passed_table_on = passed_on.contains(&range.id) || last_table(range) > Some(segment.id);
        let holds_acks_back = metadata.is_thin(segment.id) && !segment.lost;
        if (is_old || is_surplus) && is_first && has_passed_table_on && !holds_acks_back {
            dropped.insert(range.id, segment.id);
            size -= seal.bytes;
        } else {
            kept.insert(range.id);
        }
    }
    dropped.into_values().collect()
}
