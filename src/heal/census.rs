//! How the copies of each segment stand, worked out from the metadata and the nodes' reports.
//!
//! A node reports only its exceptions, so a copy that its report does not mention is settled. A node
//! that gave no report has said nothing, and its copies count as neither sound nor damaged.

use std::collections::{BTreeMap, BTreeSet};

use waxwing_raft::{DiskId, Metadata, Segment};
use waxwing_storage::{End, SegmentId};

use super::cluster::{Cluster, Reports};
use super::seams::Seams;

/// How one copy stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    /// It has been read back, and matches the seal.
    Settled,
    /// It ends here, and has yet to be cut, filled or read back.
    Unsettled(End),
    Damaged,
    /// Its node gave no report this pass, so it is neither used nor judged.
    Unknown,
    /// Its node gave no report, and the grace period is over. A thin segment allows no grace period.
    Gone,
}

/// How all the copies of one segment stand.
pub(super) struct Copies<'a> {
    pub segment: &'a Segment,
    /// Empty for an unsealed segment, whose copies are then `Settled` unless something is wrong with them.
    pub seal: End,
    /// How many copies the segment should have.
    pub wanted: usize,
    pub conditions: BTreeMap<DiskId, Condition>,
}

impl Copies<'_> {
    /// The nodes whose copy is in a condition that passes `test`.
    pub fn nodes_where(&self, test: impl Fn(Condition) -> bool) -> impl Iterator<Item = DiskId> {
        self.conditions.iter().filter(move |(_, condition)| test(**condition)).map(|(disk, _)| *disk)
    }

    /// The nodes that are known to have every record.
    pub fn whole(&self) -> impl Iterator<Item = DiskId> {
        self.nodes_where(|condition| match condition {
            Condition::Settled => true,
            Condition::Unsettled(end) => end.bytes >= self.seal.bytes,
            Condition::Damaged | Condition::Unknown | Condition::Gone => false,
        })
    }

    /// The nodes whose copy is sound as far as it goes, and ends before the seal.
    pub fn short(&self) -> impl Iterator<Item = DiskId> {
        self.nodes_where(|condition| matches!(condition, Condition::Unsettled(end) if end.bytes < self.seal.bytes))
    }

    pub fn unsettled(&self) -> impl Iterator<Item = DiskId> {
        self.nodes_where(|condition| matches!(condition, Condition::Unsettled(_)))
    }

    pub fn damaged(&self) -> impl Iterator<Item = DiskId> {
        self.nodes_where(|condition| condition == Condition::Damaged)
    }

    pub fn is_unreadable(&self) -> bool {
        self.seal.bytes > 0 && self.whole().next().is_none()
    }

    /// Reads like "n1 has a sound copy, n2 has a short copy, n4 is making a copy".
    pub fn describe(&self, metadata: &Metadata) -> String {
        let mut states = Vec::new();
        for (&disk, condition) in &self.conditions {
            let state = match condition {
                Condition::Settled => "has a sound copy",
                Condition::Unsettled(end) if end.bytes < self.seal.bytes => "has a short copy",
                Condition::Unsettled(end) if end.bytes > self.seal.bytes => "has a copy that is yet to be cut",
                Condition::Unsettled(_) => "has a copy that is yet to be verified",
                Condition::Damaged => "has a damaged copy",
                Condition::Unknown | Condition::Gone => "does not answer for its copy",
            };
            states.push(format!("{} {state}", metadata.name_of(disk)));
        }
        if let Some(disk) = self.segment.incoming {
            states.push(format!("{} is making a copy", metadata.name_of(disk)));
        }
        if states.is_empty() { "every node that held it was removed".into() } else { states.join(", ") }
    }
}

pub(super) struct Census<'a> {
    pub metadata: &'a Metadata,
    reports: &'a Reports,
    /// The members that have been dead or sick for the whole grace period.
    gone: BTreeSet<DiskId>,
}

impl<'a> Census<'a> {
    pub fn new(cluster: &Cluster<impl Seams>, metadata: &'a Metadata, reports: &'a Reports) -> Self {
        Self { metadata, reports, gone: cluster.gone(metadata) }
    }

    pub fn has_reported(&self, disk: DiskId) -> bool {
        self.reports.contains_key(&disk)
    }

    fn is_draining(&self, disk: DiskId) -> bool {
        self.metadata.members().get(&disk).is_some_and(|member| member.draining)
    }

    /// Whether a node's copy is to go once another has taken its place.
    pub fn is_leaving(&self, segment: SegmentId, disk: DiskId) -> bool {
        self.is_draining(disk) || self.metadata.rebalance().moves.get(&segment) == Some(&disk)
    }

    pub fn copies_of(&self, segment: &'a Segment) -> Copies<'a> {
        let conditions = segment.replicas.iter().map(|&disk| (disk, self.condition(segment.id, disk))).collect();
        Copies { segment, seal: segment.seal().unwrap_or_default(), wanted: self.wanted(segment), conditions }
    }

    fn condition(&self, segment: SegmentId, disk: DiskId) -> Condition {
        let Some(report) = self.reports.get(&disk) else {
            let is_past_grace = self.gone.contains(&disk) || self.metadata.is_thin(segment);
            return if is_past_grace { Condition::Gone } else { Condition::Unknown };
        };
        if report.failed.contains(&segment) {
            return Condition::Damaged;
        }
        match report.unsettled.get(&segment) {
            Some(&end) => Condition::Unsettled(end),
            None => Condition::Settled,
        }
    }

    fn wanted(&self, segment: &Segment) -> usize {
        let (topic, _) = self.metadata.home_of(segment);
        self.metadata.wanted(&topic.settings)
    }

    /// The sealed segments that may need attention, oldest first.
    ///
    /// While every member reports and none is draining, the segments that are well cost nothing.
    pub fn exceptions(&self) -> impl Iterator<Item = Copies<'a>> {
        let mut ids = self.reported_ids();
        ids.extend(self.metadata.irregular_ids());

        let members = self.metadata.members().keys().copied();
        let silent_or_draining: Vec<DiskId> =
            members.filter(|&disk| !self.has_reported(disk) || self.is_draining(disk)).collect();
        if !silent_or_draining.is_empty() {
            let is_affected =
                |segment: &&Segment| segment.replicas.iter().any(|disk| silent_or_draining.contains(disk));
            let affected = self.metadata.segments_from(SegmentId(0)).filter(is_affected);
            ids.append(&mut affected.map(|segment| segment.id).collect());
        }
        self.sealed_among(ids)
    }

    /// The sealed segments of which some node reports a damaged or unsettled copy, oldest first.
    pub fn reported(&self) -> impl Iterator<Item = Copies<'a>> {
        self.sealed_among(self.reported_ids())
    }

    fn reported_ids(&self) -> BTreeSet<SegmentId> {
        let mut ids = BTreeSet::new();
        for report in self.reports.values() {
            ids.extend(&report.failed);
            ids.extend(report.unsettled.keys());
        }
        ids
    }

    /// Segments that the operator has given up are left out.
    fn sealed_among(&self, ids: BTreeSet<SegmentId>) -> impl Iterator<Item = Copies<'a>> {
        let existing = ids.into_iter().filter_map(|id| self.metadata.segment(id));
        let sealed = existing.filter(|segment| segment.seal().is_some() && !segment.lost);
        sealed.map(|segment| self.copies_of(segment))
    }
}
