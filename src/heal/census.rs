//! How the copies of sealed segments stand, from the nodes' reports. A node reports only its
//! exceptions, so a copy that its report does not mention is settled.

use std::collections::{BTreeMap, BTreeSet};

use waxwing_raft::{DiskId, Metadata, Segment};
use waxwing_storage::{End, SegmentId};

use super::{Reports, trouble};
use crate::control::operator::Health;
use crate::peer::Live;

/// The most entries in each list of a [`Health`].
const SAMPLE: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    Settled,
    Unsettled(End),
    Damaged,
    /// Its node gave no report this pass, so it is neither used nor judged.
    Unknown,
    /// Its node has been dead for the whole grace period. A thin segment gives none.
    Gone,
}

pub(super) struct Census<'a> {
    pub metadata: &'a Metadata,
    pub reports: &'a Reports,
    gone: BTreeSet<DiskId>,
}

/// One sealed segment's copies.
pub(super) struct Count<'a> {
    pub segment: &'a Segment,
    pub seal: End,
    pub wanted: usize,
    pub copies: BTreeMap<DiskId, Condition>,
}

impl Count<'_> {
    /// The copies known to have every record.
    pub fn whole(&self) -> impl Iterator<Item = DiskId> {
        let is_whole = |condition: &Condition| match condition {
            Condition::Settled => true,
            Condition::Unsettled(end) => end.bytes >= self.seal.bytes,
            _ => false,
        };
        self.copies.iter().filter(move |(_, condition)| is_whole(condition)).map(|(disk, _)| *disk)
    }

    pub fn is_unreadable(&self) -> bool {
        self.seal.bytes > 0 && self.whole().next().is_none()
    }
}

impl<'a> Census<'a> {
    pub fn new(metadata: &'a Metadata, reports: &'a Reports, gone: BTreeSet<DiskId>) -> Self {
        Self { metadata, reports, gone }
    }

    pub fn is_draining(&self, disk: DiskId) -> bool {
        self.metadata.members().get(&disk).is_some_and(|member| member.draining)
    }

    pub fn of(&self, segment: &'a Segment) -> Count<'a> {
        let condition = |disk: &DiskId| match self.reports.get(disk) {
            None if self.gone.contains(disk) || self.metadata.is_thin(segment.id) => Condition::Gone,
            None => Condition::Unknown,
            Some(report) if report.failed.contains(&segment.id) => Condition::Damaged,
            Some(report) => {
                report.unsettled.get(&segment.id).map_or(Condition::Settled, |end| Condition::Unsettled(*end))
            }
        };
        let copies = segment.replicas.iter().map(|disk| (*disk, condition(disk))).collect();
        Count { segment, seal: segment.seal().unwrap_or_default(), wanted: self.wanted(segment), copies }
    }

    fn wanted(&self, segment: &Segment) -> usize {
        self.metadata.wanted(&self.metadata.home_of(segment).0.settings)
    }

    /// The sealed segments that are not simply well, other than those given up.
    pub fn exceptions(&self) -> impl Iterator<Item = Count<'a>> {
        let members = self.metadata.members().keys().copied();
        let odd_nodes: Vec<_> =
            members.filter(|disk| !self.reports.contains_key(disk) || self.is_draining(*disk)).collect();
        let mentions = self.reports.values().flat_map(|report| report.failed.iter().chain(report.unsettled.keys()));
        let mentioned: BTreeSet<_> = mentions.copied().collect();
        let is_exception = move |segment: &&Segment| {
            let is_odd = segment.replicas.len() != self.wanted(segment) || segment.incoming.is_some();
            is_odd || mentioned.contains(&segment.id) || segment.replicas.iter().any(|disk| odd_nodes.contains(disk))
        };
        let sealed =
            self.metadata.segments_from(SegmentId(0)).filter(|segment| segment.seal().is_some() && !segment.lost);
        sealed.filter(is_exception).map(|segment| self.of(segment))
    }

    /// Counts and samples for the operator, unsealed segments included.
    pub fn health(&self, live: &Live) -> Health {
        let mut health = Health::default();
        let sample = |list: &mut Vec<_>, count: &Count<'_>, summary: &str| {
            if list.len() < SAMPLE {
                list.push(trouble(self.metadata, count.segment, format!("{summary}: {}", self.describe(count))));
            }
        };
        for count in self.exceptions().chain(self.metadata.unsealed().map(|segment| self.of(segment))) {
            let unsettled =
                count.copies.values().filter(|condition| matches!(condition, Condition::Unsettled(_))).count();
            let whole = count.whole().count();
            health.unsettled += unsettled as u64;
            health.under_replicated += u64::from(whole < count.wanted);
            // A sick node may give no report, and still serve reads.
            let may_be_whole = |disk: &DiskId| live.contains_key(disk) && !self.reports.contains_key(disk);
            if count.is_unreadable() && !count.copies.keys().any(may_be_whole) {
                sample(
                    &mut health.blocked,
                    &count,
                    "no whole copy can be read; if none ever will, see `waxwing cluster force-seal`",
                );
            } else if whole < count.wanted || unsettled > 0 {
                sample(
                    &mut health.repairs,
                    &count,
                    &format!("{whole} of the {} copies that it should have are known to be whole", count.wanted),
                );
            }
        }
        health
    }

    pub fn describe(&self, count: &Count<'_>) -> String {
        let state = |(disk, condition): (&DiskId, &Condition)| {
            let state = match condition {
                Condition::Settled => "has a sound copy",
                Condition::Unsettled(end) if end.bytes < count.seal.bytes => "has a short copy",
                Condition::Unsettled(end) if end.bytes > count.seal.bytes => "has a copy that is yet to be cut",
                Condition::Unsettled(_) => "has a copy that is yet to be verified",
                Condition::Damaged => "has a damaged copy",
                Condition::Unknown | Condition::Gone => "does not answer for its copy",
            };
            format!("{} {state}", self.metadata.name_of(*disk))
        };
        let incoming = count.segment.incoming.map(|disk| format!("{} is making a copy", self.metadata.name_of(disk)));
        let states: Vec<_> = count.copies.iter().map(state).chain(incoming).collect();
        if states.is_empty() { "every node that held it was removed".into() } else { states.join(", ") }
    }
}
