//! Making the metadata of a cluster of one, from what a surviving node knows and holds.
//!
//! Suppose that a range has these segments, and that n3 is all that is left:
//!
//! | Segment | Offsets | n3 holds | Afterwards |
//! |---|---|---|---|
//! | 4 | 0..60, sealed | all of it | It is kept. |
//! | 5 | 60..90, sealed | 60..75 | It is sealed at 75, and a new, lost segment stands for 75..90. |
//! | 6 | 90..120, sealed | nothing | It is lost. |
//! | 7 | from 120, active | 120..133 | It is sealed at 133. |
//!
//! The old cluster may have gone on past 133, and readers with it. So each open range gets a [`Rewind`], as
//! after a forced seal. The old cluster may also have made topics and ranges that n3 never heard of, whose ids
//! will be given out again. A [`Recovery`] records what was known, so that an old cursor can be judged.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use waxwing_storage::{End, Millis, Offset, RangeId, SegmentId};

use super::Metadata;
use super::compaction::Compaction;
use super::ids::{DiskId, TopicId};
use super::loss::Rewind;
use super::member::Member;
use super::partitions::EPOCHS_SKIPPED;
use super::range::Range;
use super::segment::{Segment, State};
use crate::format::Format;

/// A cluster's change of id, when it was made anew from one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recovery {
    pub former_cluster: u64,
    pub new_cluster: u64,
    /// The time of the last command that the survivor had heard of, if its log still had one.
    pub last_heard: Option<Millis>,
    pub topics: BTreeMap<TopicId, RecoveredTopic>,
}

/// What the survivor knew of a topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecoveredTopic {
    /// How many ranges it had had, open and closed.
    pub ranges: u32,
    pub forced_seals: usize,
    /// Where the recovery ended each open range.
    pub ends: BTreeMap<RangeId, Offset>,
    /// The open ranges whose unsealed segment had no copy on the survivor.
    pub uncopied: BTreeSet<RangeId>,
}

/// The node that a cluster is made anew from.
pub struct Survivor {
    pub disk: DiskId,
    pub name: String,
    pub former_cluster: u64,
    pub new_cluster: u64,
    pub last_heard: Option<Millis>,
    /// Each copy on its disk, with how much of that can be used. No end lies past its segment's seal.
    pub copies: BTreeMap<SegmentId, End>,
}

impl Metadata {
    /// The recoveries that this cluster comes from, oldest first.
    pub fn recoveries(&self) -> &[Recovery] {
        &self.added.recoveries
    }

    /// This is no command, since it is done to the metadata of a node that has stopped.
    pub fn recover(&mut self, survivor: &Survivor) {
        // The survivor may have fenced a copy of a segment that it had not heard of. That id must not be given out.
        if let Some((last, _)) = survivor.copies.last_key_value() {
            self.next_segment = self.next_segment.max(SegmentId(last.0 + 1));
        }
        self.added.format = self.added.format.max(Format::TWO);
        let mut topics = BTreeMap::new();
        for id in self.topics.keys().copied().collect::<Vec<_>>() {
            topics.insert(id, self.recover_topic(id, survivor));
        }
        self.keep_only(survivor);

        self.unsealed.clear();
        self.added.thin.clear();
        self.added.compactions.values_mut().for_each(Compaction::recover);
        self.added.survivors.retain(|id, _| self.segments.contains_key(id));
        self.added.drain_changes.clear();
        self.added.rebalance = Default::default();
        self.added.kafka.recover();
        let Survivor { former_cluster, new_cluster, last_heard, .. } = *survivor;
        self.added.recoveries.push(Recovery { former_cluster, new_cluster, last_heard, topics });
        self.added.history.is_just_recovered = true;
        self.layout += 1;
        self.rebuild_index();
    }

    fn recover_topic(&mut self, id: TopicId, survivor: &Survivor) -> RecoveredTopic {
        let ranges = self.topics[&id].ranges.len() as u32;
        let uncopied = self.topics[&id].open_ranges().filter(|range| self.is_uncopied(id, range, survivor));
        let uncopied = uncopied.map(|range| range.id).collect();
        for range in (0..ranges).map(RangeId) {
            self.recover_range(id, range, survivor);
        }

        let open = self.topics[&id].open_ranges();
        let ends: BTreeMap<_, _> = open.map(|range| (range.id, range.sealed_end)).collect();
        let forced_seals = self.rewinds(id).len();
        for (&range, &to) in &ends {
            self.break_epoch(id, range, EPOCHS_SKIPPED);
            self.rewind(id, Rewind { range, to });
        }
        RecoveredTopic { ranges, forced_seals, ends, uncopied }
    }

    fn is_uncopied(&self, topic: TopicId, range: &Range, survivor: &Survivor) -> bool {
        if let Some(head) = self.head(range) {
            return !head.involves(survivor.disk);
        }
        // An operator who did not see the last recovery finish runs it again, and must be told of the same loss.
        let last = self.recoveries().last().and_then(|recovery| recovery.topics.get(&topic));
        last.is_some_and(|last| last.uncopied.contains(&range.id) && last.ends[&range.id] == range.sealed_end)
    }

    fn recover_range(&mut self, topic: TopicId, range: RangeId, survivor: &Survivor) {
        let old_chain = std::mem::take(&mut self.range_mut(topic, range).segments);
        let mut chain = VecDeque::new();
        for id in old_chain {
            let old = self.segments.remove(&id).expect("a range lists only segments that exist");
            let held = survivor.copies.get(&id).copied().unwrap_or(End::EMPTY);
            for segment in self.held_and_lost_parts(old, held, survivor.disk) {
                chain.push_back(segment.id);
                self.segments.insert(segment.id, segment);
            }
            let range = self.range_mut(topic, range);
            range.sealed_end = range.sealed_end.max(held.offset);
            range.sealed_time = range.sealed_time.max(held.time);
        }
        self.range_mut(topic, range).segments = chain;
    }

    /// What takes a segment's place: the part that the survivor holds, and then the part that is known to be lost.
    fn held_and_lost_parts(&mut self, old: Segment, held: End, survivor: DiskId) -> Vec<Segment> {
        let seal = old.seal();
        let held_to = held.offset.max(old.base);
        let old = Segment { incoming: None, revision: old.revision + 1, ..old };
        let mut parts = Vec::new();
        if held.bytes > 0 {
            parts.push(Segment { state: State::Sealed(held), replicas: vec![survivor], lost: false, ..old.clone() });
        }
        if let Some(seal) = seal.filter(|seal| seal.offset > held_to) {
            if let Some(survivors) = self.added.survivors.get_mut(&old.id) {
                survivors.cut(held_to);
            }
            let id = if parts.is_empty() { old.id } else { self.take_segment_id() };
            let state = State::Sealed(End { bytes: 0, checksum: 0, ..seal });
            parts.push(Segment { id, base: held_to, state, replicas: Vec::new(), lost: true, ..old });
        }
        parts
    }

    /// Retires every other member, and has the survivor delete the copies that are of no use.
    fn keep_only(&mut self, survivor: &Survivor) {
        let before = self.members.remove(&survivor.disk).unwrap_or_default();
        self.retired.extend(self.members.keys());
        self.retired.remove(&survivor.disk);

        let mut member =
            Member { name: survivor.name.clone(), profile: before.profile, boot: before.boot, ..Member::default() };
        for (&id, held) in &survivor.copies {
            if self.segments.get(&id).is_some_and(|segment| !segment.lost) {
                member.copies += 1;
                member.bytes += held.bytes;
            } else {
                member.removals.insert(id, self.next_serial());
            }
        }
        self.members = BTreeMap::from([(survivor.disk, member)]);
    }
}
