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

use std::collections::{BTreeMap, BTreeSet};

use waxwing_raft::{DiskId, Metadata, Segment, State};
use waxwing_storage::{End, Health, Status};

use super::{Reports, orphaned_fence};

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
}

/// Why an unsealed segment must end, if it must.
pub(super) fn cause(
    metadata: &Metadata,
    segment: &Segment,
    reachable: &BTreeSet<DiskId>,
    reports: &Reports,
) -> Option<Cause> {
    let has_failed = |disk: &DiskId| reports.get(disk).is_some_and(|report| report.failed.contains(&segment.id));
    let boot = metadata.members().get(&segment.primary).and_then(|member| member.boot);
    [
        (segment.state == State::Sealing, Cause::Sealing),
        (metadata.topic(segment.topic).is_some_and(|topic| topic.deleting), Cause::Deleting),
        (!reachable.contains(&segment.primary), Cause::PrimaryUnreachable),
        (boot != Some(segment.boot), Cause::PrimaryRestarted),
        (
            segment.replicas.iter().filter(|disk| reachable.contains(disk)).count() < segment.ack_quorum,
            Cause::TooFewReplicas,
        ),
        (segment.replicas.iter().any(has_failed), Cause::FailedCopy),
        (orphaned_fence::is_orphaned(segment, reports), Cause::OrphanedFence),
        (reports.get(&segment.primary).is_some_and(|report| report.stalled.contains(&segment.id)), Cause::Stalled),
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
    answers.values().filter(counts).count() >= segment.seal_quorum()
        || orphaned_fence::is_quorum_alone(segment, answers)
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
    let state = |disk: &DiskId| {
        let state = match answers.get(disk).map(|copy| copy.health) {
            None => "does not answer",
            Some(Health::Damaged) => "has a damaged copy",
            Some(Health::Uncertain) => "may have lost its last write",
            Some(Health::Sound | Health::Failed) => "has a sound copy",
        };
        format!("{} {state}", metadata.name_of(*disk))
    };
    format!(
        "{cause}, and a safe seal needs {} of its {} copies: {}. It unblocks when enough nodes return; if they never will, \
         see `waxwing cluster force-seal`",
        segment.seal_quorum(),
        segment.replicas.len(),
        segment.replicas.iter().map(state).collect::<Vec<_>>().join(", "),
    )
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
