//! When to end a segment, and where.
//!
//! An acknowledged record is on an ack quorum of the replicas. Any seal quorum of them includes one
//! of those, and copies have no gaps, so the **highest** end among a seal quorum of fences covers
//! every ack. The replicas left unfenced are too few to complete another. A damaged copy may have
//! been that one, so it takes no part. So may an uncertain copy, unless every replica has answered:
//! then, with at most one copy of a record harmed, some answer still has it.
//!
//! That holds for any seal quorum, so an answer may be left out if the rest still make one. What
//! only that copy holds was then never acknowledged.
//!
//! Every ack needs the primary's own copy. So its fence covers them all, and is a seal quorum by itself
//! as long as that copy is sound and certain. An **orphaned fence** is one that a primary made for a
//! roll, a split or a merge whose command never landed. Sealing it at first sight may race with that
//! command, which is harmless: the first seal stands, and a split or a merge that finds a successor
//! starts again from there.

use std::collections::{BTreeMap, BTreeSet};

use waxwing_raft::{DiskId, Format, Metadata, Segment, State};
use waxwing_storage::{End, Health, SegmentId, Status};

use super::Reports;

/// What each replica that answered a probe or a fence said about its copy.
pub(super) type Answers = BTreeMap<DiskId, Status>;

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

    pub fn is_sickness(self) -> bool {
        matches!(self, Self::SickPrimary | Self::SickFollower)
    }
}

/// What one pass has found out about the nodes.
#[derive(Clone)]
pub(super) struct Findings {
    pub reachable: BTreeSet<DiskId>,
    pub sick: BTreeSet<DiskId>,
    pub reports: Reports,
    pub unled: BTreeSet<SegmentId>,
}

/// Why an unsealed segment must end, if it must.
pub(super) fn cause(metadata: &Metadata, segment: &Segment, findings: &Findings) -> Option<Cause> {
    let Findings { reachable, sick, reports, unled } = findings;
    let answering = || segment.replicas.iter().filter(|disk| reachable.contains(disk));
    // A report closes nothing, and no report counts as no fence.
    let of_primary = reports.get(&segment.primary);
    let has_failed = |disk: &DiskId| reports.get(disk).is_some_and(|report| report.failed.contains(&segment.id));
    let boot = metadata.members().get(&segment.primary).and_then(|member| member.boot);
    [
        (segment.state == State::Sealing, Cause::Sealing),
        (metadata.topic(segment.topic).is_some_and(|topic| topic.deleting), Cause::Deleting),
        (!reachable.contains(&segment.primary), Cause::PrimaryUnreachable),
        (boot != Some(segment.boot), Cause::PrimaryRestarted),
        (answering().count() < segment.ack_quorum, Cause::TooFewReplicas),
        (segment.replicas.iter().any(has_failed), Cause::FailedCopy),
        (sick.contains(&segment.primary), Cause::SickPrimary),
        (answering().filter(|disk| !sick.contains(disk)).count() < segment.ack_quorum, Cause::SickFollower),
        (of_primary.is_some_and(|report| report.fenced.contains(&segment.id)), Cause::OrphanedFence),
        (of_primary.is_some_and(|report| report.stalled.contains(&segment.id)), Cause::Stalled),
        (unled.contains(&segment.id), Cause::Unled),
    ]
    .into_iter()
    .find_map(|(holds, cause)| holds.then_some(cause))
}

/// Whether the answers are enough to seal by.
pub(super) fn has_quorum(segment: &Segment, answers: &Answers) -> bool {
    let all_answered = answers.len() == segment.replicas.len();
    let counts = |copy: &&Status| match copy.health {
        Health::Sound | Health::Failed => true,
        Health::Uncertain => all_answered,
        Health::Damaged => false,
    };
    let primary_suffices =
        matches!(answers.get(&segment.primary), Some(Status { fenced: true, health: Health::Sound, .. }));
    answers.values().filter(counts).count() >= segment.seal_quorum() || primary_suffices
}

/// Whether the answers to a probe show that a seal can follow the fences.
///
/// A seal by the primary's copy alone may be thin, which format 1 has no way to record.
pub(super) fn may_fence(metadata: &Metadata, segment: &Segment, probes: &Answers) -> bool {
    let is_primary_sound = probes.get(&segment.primary).is_some_and(|copy| copy.health == Health::Sound);
    has_quorum(segment, probes) || (is_primary_sound && metadata.format() >= Format::TWO)
}

/// Where to seal, and what to fill first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Verdict {
    pub end: End,
    pub holders: Vec<DiskId>,
    /// The other usable copies, the longest first.
    pub behind: Vec<DiskId>,
}

pub(super) fn verdict(fences: &Answers) -> Verdict {
    let mut usable: Vec<_> = fences.iter().filter(|(_, copy)| copy.health != Health::Damaged).collect();
    usable.sort_by_key(|(_, copy)| std::cmp::Reverse(copy.end));
    let end = usable.first().map_or(End::EMPTY, |(_, copy)| copy.end);
    let (holders, behind): (Vec<_>, Vec<_>) =
        usable.into_iter().map(|(disk, _)| *disk).partition(|disk| fences[disk].end == end);
    Verdict { end, holders, behind }
}

/// Says, for the operator, why the answers are not enough.
pub(super) fn explain(metadata: &Metadata, segment: &Segment, cause: Cause, answers: &Answers) -> String {
    let may_return = |disk: &DiskId| !answers.contains_key(disk) && metadata.members().contains_key(disk);
    let advice = if segment.replicas.iter().any(may_return) {
        "It unblocks when enough nodes return; if they never will, see `waxwing cluster force-seal`"
    } else {
        "No other copy is left to wait for; see `waxwing cluster force-seal`"
    };
    format!(
        "{cause}, and a safe seal needs {} of its {} copies: {}. {advice}",
        segment.seal_quorum(),
        segment.replicas.len(),
        describe_answers(metadata, segment.replicas.iter(), answers),
    )
}

pub(super) fn describe_answers<'a>(
    metadata: &Metadata,
    replicas: impl Iterator<Item = &'a DiskId>,
    answers: &Answers,
) -> String {
    let describe = |disk: &DiskId| {
        let state = match answers.get(disk).map(|copy| copy.health) {
            None if metadata.is_retired(*disk) => return "one was removed with its node".to_owned(),
            None => "does not answer",
            Some(Health::Damaged) => "has a damaged copy",
            Some(Health::Uncertain) => "may have lost its last write",
            Some(Health::Sound | Health::Failed) => "has a sound copy",
        };
        format!("{} {state}", metadata.name_of(*disk))
    };
    replicas.map(describe).collect::<Vec<_>>().join(", ")
}

/// Says, for the operator, why a segment with enough fences is not sealed yet.
pub(super) fn explain_unfilled(metadata: &Metadata, cause: Cause, fences: &Answers) -> String {
    let Verdict { holders, behind, .. } = verdict(fences);
    let names = |disks: &[DiskId]| disks.iter().map(|disk| metadata.name_of(*disk)).collect::<Vec<_>>().join(" or ");
    format!(
        "{cause}, and its last records have yet to be copied from {} to {}. It unblocks when that succeeds; check the \
         links between those nodes",
        names(&holders),
        names(&behind),
    )
}
