//! The rules of a failover: when a segment must end, and where it may. These are pure functions.
//!
//! # Where a segment may end
//!
//! A seal must take in every acknowledged record, but the primary, which knew which those are, may
//! be dead. So the end is worked out from the copies that can be fenced.
//!
//! Take three replicas, of which two must hold a record before it is acknowledged (the **ack
//! quorum**). Suppose that n1 is the primary and is dead, and that n2 and n3 answer their fences:
//!
//! ```text
//! n1  ?      dead
//! n2  107    fenced
//! n3  102    fenced
//! ```
//!
//! Offset 104 may have been acknowledged, since n1 and n2 may both hold it. Offset 107 cannot have
//! been, since at most n1 holds it, and it never can be, since fenced copies take no more appends.
//! So 107, the **highest** end, is safe, and 102 is not. Had only n3 answered, nothing would be
//! known of what n1 and n2 hold together, and the range would have to wait.
//!
//! In general, a **seal quorum** is enough replicas to include one from every ack quorum. Copies have
//! no gaps, so the highest end among a seal quorum of fences covers every acknowledged record. The
//! replicas left unfenced are too few to acknowledge another.
//!
//! # Which copies count
//!
//! - A damaged copy may be the very one that held a record, so it takes no part.
//! - An uncertain copy may have lost its last write, so it counts only if every replica has answered.
//!   A record that lost one of its copies is then sure to be on another that answered.
//! - Any seal quorum will do, so a copy may be left out if the rest still make one. Records that only
//!   that copy holds were then never acknowledged.
//! - No record is acknowledged until the primary's own copy holds it. So the primary's fence is a
//!   seal quorum by itself, as long as that copy is sound.
//!
//! # Orphaned fences
//!
//! A primary stops for a roll, a split or a merge, and fences itself if the command that seals the segment
//! is not quick to land. If it never lands, the fence is **orphaned**. The coordinator seals such a segment
//! at first sight, and so may race with a command that is merely slow. That is harmless: the first
//! seal stands, and a split or a merge that finds a successor starts again from there.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use waxwing_raft::{DiskId, Format, Metadata, Segment, State};
use waxwing_storage::{End, Health, SegmentId, Status};

use super::cluster::Reports;

/// What each replica that answered a probe or a fence said about its copy of one segment.
pub(super) type Statuses = BTreeMap<DiskId, Status>;

/// Why a segment must end. The text is shown to the operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Cause {
    #[error("its seal was begun and not finished")]
    Sealing,
    #[error("its topic is being deleted")]
    Deleting,
    #[error("its primary has restarted")]
    PrimaryRestarted,
    #[error("its primary does not answer")]
    PrimaryUnreachable,
    #[error("too few of its replicas answer")]
    TooFewReplicas,
    #[error("one of its copies has failed or is damaged")]
    FailedCopy,
    #[error("its primary fenced itself, and no seal followed")]
    OrphanedFence,
    #[error("its primary cannot commit")]
    Stalled,
    #[error("its primary has not taken it up")]
    Unled,
    #[error("its primary is sick")]
    SickPrimary,
    #[error("every ack would wait for a sick node")]
    SickFollower,
}

impl Cause {
    /// Whether the primary should be the last choice for the next segments.
    pub fn blames_primary(self) -> bool {
        matches!(self, Self::PrimaryRestarted | Self::PrimaryUnreachable | Self::Stalled | Self::Unled)
    }

    /// Whether the primary looks well and yet gets no writes done, so that placement would choose it again.
    pub fn is_stuck_primary(self) -> bool {
        matches!(self, Self::Stalled | Self::Unled)
    }

    pub fn is_sickness(self) -> bool {
        matches!(self, Self::SickPrimary | Self::SickFollower)
    }
}

/// What one pass has found out about the nodes.
#[derive(Clone, Default)]
pub(super) struct Findings {
    pub reachable: BTreeSet<DiskId>,
    pub sick: BTreeSet<DiskId>,
    pub reports: Reports,
    /// The segments whose primary says that it does not lead them, though it has had time to.
    pub unled: BTreeSet<SegmentId>,
}

/// Why an unsealed segment must end, if it must. Where there are several causes, this gives the first.
pub(super) fn cause(metadata: &Metadata, segment: &Segment, findings: &Findings) -> Option<Cause> {
    let Findings { reachable, sick, reports, unled } = findings;

    // A seal was begun earlier, and a fence cannot be undone.
    if segment.state == State::Sealing {
        return Some(Cause::Sealing);
    }
    if metadata.topic(segment.topic).is_some_and(|topic| topic.deleting) {
        return Some(Cause::Deleting);
    }

    // A node or a copy is lost.
    if !reachable.contains(&segment.primary) {
        return Some(Cause::PrimaryUnreachable);
    }
    let current_boot = metadata.members().get(&segment.primary).and_then(|member| member.boot);
    if current_boot != Some(segment.boot) {
        return Some(Cause::PrimaryRestarted);
    }
    let reachable_replicas = || segment.replicas.iter().filter(|disk| reachable.contains(disk));
    if reachable_replicas().count() < segment.ack_quorum {
        return Some(Cause::TooFewReplicas);
    }
    let has_failed_copy = |disk| reports.get(disk).is_some_and(|report| report.failed.contains(&segment.id));
    if segment.replicas.iter().any(has_failed_copy) {
        return Some(Cause::FailedCopy);
    }

    // Writes would succeed, but only at a sick node's pace.
    if sick.contains(&segment.primary) {
        return Some(Cause::SickPrimary);
    }
    let well_replicas = reachable_replicas().filter(|disk| !sick.contains(disk));
    if well_replicas.count() < segment.ack_quorum {
        return Some(Cause::SickFollower);
    }

    // The primary is up, and takes no writes. One that gave no report is taken to have nothing to report.
    if let Some(report) = reports.get(&segment.primary) {
        if report.fenced.contains(&segment.id) {
            return Some(Cause::OrphanedFence);
        }
        if report.stalled.contains(&segment.id) {
            return Some(Cause::Stalled);
        }
    }
    if unled.contains(&segment.id) {
        return Some(Cause::Unled);
    }
    None
}

/// Whether these copies are enough to seal by.
pub(super) fn has_seal_quorum(segment: &Segment, copies: &Statuses) -> bool {
    let primary = copies.get(&segment.primary);
    if primary.is_some_and(|copy| copy.fenced && copy.health == Health::Sound) {
        return true;
    }
    let all_answered = copies.len() == segment.replicas.len();
    let counts = |copy: &&Status| match copy.health {
        Health::Sound | Health::Failed => true,
        Health::Uncertain => all_answered,
        Health::Damaged => false,
    };
    copies.values().filter(counts).count() >= segment.seal_quorum()
}

/// Whether the probes show that a seal could follow, if the same copies were fenced.
pub(super) fn may_fence(metadata: &Metadata, segment: &Segment, probes: &Statuses) -> bool {
    if has_seal_quorum(segment, probes) {
        return true;
    }
    // A sound primary will be a seal quorum once it is fenced. But a seal by that copy alone may be
    // thin, which format 1 has no way to record.
    let is_primary_sound = probes.get(&segment.primary).is_some_and(|copy| copy.health == Health::Sound);
    is_primary_sound && metadata.format() >= Format::TWO
}

/// The highest end among some copies, which is where to seal if they are a seal quorum of fences.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct HighestEnd {
    pub end: End,
    /// The copies that reach it.
    pub holders: Vec<DiskId>,
    /// The copies that fall short of it, the longest first.
    pub behind: Vec<DiskId>,
}

/// Damaged copies are left out altogether.
pub(super) fn highest_end(copies: &Statuses) -> HighestEnd {
    let mut usable: Vec<_> = copies.iter().filter(|(_, copy)| copy.health != Health::Damaged).collect();
    usable.sort_by_key(|(_, copy)| Reverse(copy.end));
    let end = usable.first().map_or(End::EMPTY, |(_, longest)| longest.end);

    let mut highest = HighestEnd { end, holders: Vec::new(), behind: Vec::new() };
    for (&disk, copy) in usable {
        if copy.end == end {
            highest.holders.push(disk);
        } else {
            highest.behind.push(disk);
        }
    }
    highest
}
