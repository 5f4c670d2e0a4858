//! Fences that no seal followed: a primary stopped for a roll, a split or a merge, and the command
//! never landed.
//!
//! Every ack needs the primary's own copy, so its fence covers them all, and is a seal quorum by
//! itself as long as that copy is sound and certain. Sealing at first sight may race with the roll's
//! own command. That is harmless: the first seal stands, and a split or a merge that finds a
//! successor starts again from there.

use waxwing_raft::Segment;
use waxwing_storage::{Health, Status};

use super::Reports;
use super::failover::Answers;

/// It is judged from a report, which closes nothing. No report counts as no fence.
pub(super) fn is_orphaned(segment: &Segment, reports: &Reports) -> bool {
    reports.get(&segment.primary).is_some_and(|report| report.fenced.contains(&segment.id))
}

pub(super) fn is_quorum_alone(segment: &Segment, answers: &Answers) -> bool {
    matches!(answers.get(&segment.primary), Some(Status { fenced: true, health: Health::Sound, .. }))
}
