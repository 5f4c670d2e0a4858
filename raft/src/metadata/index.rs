//! What would otherwise take a walk over all segments, kept ready.
//!
//! The heal coordinator asks every few seconds which sealed segments need repair, and every roll asks
//! how loaded each node is. A cluster may have a million segments.
//!
//! Suppose that segment 7 opens on n1 and n2 while n3 is down, in a topic that wants three copies:
//!
//! | After | The index says |
//! |---|---|
//! | It opens. | n1 and n2 each have one more unsealed copy, and n1 is the primary of one more. |
//! | It is sealed at 500 bytes. | Segment 7 is irregular. The topic has 500 more sealed bytes. |
//! | Repair lists n3. | Segment 7 is no longer irregular. |
//!
//! All of this follows from the rest of the metadata. It is never stored or sent, and is built again when a
//! snapshot is decoded. A command that changes a segment removes it from the index first, and adds it afterwards.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use waxwing_storage::{Offset, RangeId, SegmentId};

use super::Metadata;
use super::ids::{DiskId, TopicId};
use super::segment::Segment;

/// A node's share of the unsealed segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UnsealedLoad {
    /// How many list it as a replica.
    pub copies: u64,
    /// How many of those have it as their primary.
    pub primaries: u64,
}

/// The size of a topic's sealed segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SealedSize {
    /// With each segment counted once.
    pub bytes: u64,
    /// With each counted once for every replica.
    pub disk_bytes: u64,
}

/// No map keeps a zero entry, so equal metadata has an equal index, whatever its history.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Index {
    unsealed_loads: BTreeMap<DiskId, UnsealedLoad>,
    sealed_sizes: BTreeMap<TopicId, SealedSize>,
    /// The segments that have offsets without records, by their range.
    sparse: BTreeMap<(TopicId, RangeId), BTreeSet<SegmentId>>,
    irregular: BTreeSet<SegmentId>,
    lost: BTreeSet<SegmentId>,
}

impl Index {
    /// `wanted` is how many copies the segment should have, and `removed` how many of its offsets have no record.
    fn add(&mut self, segment: &Segment, wanted: usize, removed: u64) {
        let Some(seal) = segment.seal() else { return self.add_unsealed(segment) };
        self.change_sealed_size(segment, seal.bytes, u64::wrapping_add);
        if removed > 0 {
            self.sparse.entry((segment.topic, segment.range)).or_default().insert(segment.id);
        }
        if segment.lost {
            self.lost.insert(segment.id);
        }
        self.classify(segment, wanted);
    }

    fn remove(&mut self, segment: &Segment) {
        let Some(seal) = segment.seal() else { return self.remove_unsealed(segment) };
        self.change_sealed_size(segment, seal.bytes, u64::wrapping_sub);
        if let Entry::Occupied(mut sparse) = self.sparse.entry((segment.topic, segment.range)) {
            sparse.get_mut().remove(&segment.id);
            if sparse.get().is_empty() {
                sparse.remove();
            }
        }
        self.irregular.remove(&segment.id);
        self.lost.remove(&segment.id);
    }

    fn add_unsealed(&mut self, segment: &Segment) {
        for &disk in &segment.replicas {
            let load = self.unsealed_loads.entry(disk).or_default();
            load.copies += 1;
            load.primaries += u64::from(disk == segment.primary);
        }
    }

    fn remove_unsealed(&mut self, segment: &Segment) {
        for disk in &segment.replicas {
            let load = self.unsealed_loads.get_mut(disk).expect("an unsealed segment has been counted");
            load.copies -= 1;
            load.primaries -= u64::from(*disk == segment.primary);
            if load.copies == 0 {
                self.unsealed_loads.remove(disk);
            }
        }
    }

    fn change_sealed_size(&mut self, segment: &Segment, bytes: u64, change: fn(u64, u64) -> u64) {
        let size = self.sealed_sizes.entry(segment.topic).or_default();
        size.bytes = change(size.bytes, bytes);
        size.disk_bytes = change(size.disk_bytes, bytes.wrapping_mul(segment.replicas.len() as u64));
        if *size == SealedSize::default() {
            self.sealed_sizes.remove(&segment.topic);
        }
    }

    /// Records whether a segment is irregular.
    fn classify(&mut self, segment: &Segment, wanted: usize) {
        let is_irregular = segment.replicas.len() != wanted || segment.incoming.is_some();
        if segment.seal().is_some() && is_irregular {
            self.irregular.insert(segment.id);
        } else {
            self.irregular.remove(&segment.id);
        }
    }
}

impl Metadata {
    pub fn unsealed_load(&self, disk: DiskId) -> UnsealedLoad {
        self.index.unsealed_loads.get(&disk).copied().unwrap_or_default()
    }

    /// How many of a node's copies are of segments that were given up. Repair never moves those.
    pub fn lost_copies(&self, disk: DiskId) -> u64 {
        self.index.lost.iter().filter(|id| self.segments[id].replicas.contains(&disk)).count() as u64
    }

    pub fn sealed_size(&self, topic: TopicId) -> SealedSize {
        self.index.sealed_sizes.get(&topic).copied().unwrap_or_default()
    }

    /// How many of a range's offsets from `from` on are sure to hold no record.
    ///
    /// It is exact unless `from` lies inside a compacted segment, where it may be a little too low.
    pub fn removed_from(&self, topic: TopicId, range: RangeId, from: Offset) -> u64 {
        let Some(sparse) = self.index.sparse.get(&(topic, range)) else { return 0 };
        sparse.iter().map(|id| self.removed_in(&self.segments[id], from)).sum()
    }

    /// The sealed segments that have more or fewer replicas than are wanted, or an incoming copy.
    pub fn irregular_ids(&self) -> &BTreeSet<SegmentId> {
        &self.index.irregular
    }

    pub(super) fn add_to_index(&mut self, id: SegmentId) {
        let segment = &self.segments[&id];
        let wanted = self.wanted(&self.topics[&segment.topic].settings);
        self.index.add(segment, wanted, self.removed_in(segment, segment.base));
    }

    pub(super) fn remove_from_index(&mut self, id: SegmentId) {
        self.index.remove(&self.segments[&id]);
    }

    /// Finds a topic's irregular segments again, once it wants another number of copies.
    pub(super) fn reindex_topic(&mut self, id: TopicId) {
        let topic = &self.topics[&id];
        let wanted = self.wanted(&topic.settings);
        for segment in topic.ranges.iter().flat_map(|range| &range.segments) {
            self.index.classify(&self.segments[segment], wanted);
        }
    }

    /// Walks every segment. A change of members needs this, since no topic wants more copies than there are members.
    pub(super) fn rebuild_index(&mut self) {
        let mut index = Index::default();
        for segment in self.segments.values() {
            // The bytes of a snapshot may come from another node, so a missing topic must not cause a panic here.
            if let Some(topic) = self.topic(segment.topic) {
                index.add(segment, self.wanted(&topic.settings), self.removed_in(segment, segment.base));
            }
        }
        self.index = index;
    }
}
