//! Bringing each sealed segment to its wanted number of sound copies.
//!
//! A repair only adds until there is enough. The new copy is `incoming` while it is made, and is
//! listed once its node has verified it against the seal. A copy is taken off the list only when the
//! wanted number of others are reported settled in the same pass. A node that gave no report is not
//! used as a source, and its copies are not counted as sound.

use waxwing_raft::DiskId;

use super::census::{Census, Condition, Count};
use crate::control::Placer;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Records who holds the segment, and who is to make a copy.
    Reassign { replicas: Vec<DiskId>, incoming: Option<DiskId> },
    /// Has `target` make a copy. If it is `incoming`, it is listed afterwards.
    Copy { target: DiskId, sources: Vec<DiskId> },
}

/// The next step for one segment, if there is one to take. `is_stuck` says that a node's copy is not being filled.
pub(super) fn step(
    census: &Census<'_>,
    placer: &mut Placer,
    count: &Count<'_>,
    is_stuck: impl Fn(DiskId) -> bool,
) -> Option<Step> {
    let Count { segment, seal, wanted, copies } = count;
    let having = |wanted: fn(&Condition) -> bool| {
        copies.iter().filter(move |(_, condition)| wanted(condition)).map(|(disk, _)| *disk)
    };
    let staying = |disk: &DiskId| !census.is_draining(*disk);

    let mut settled: Vec<_> = having(|condition| *condition == Condition::Settled).filter(staying).collect();
    if settled.len() >= *wanted {
        settled.sort_by_key(|disk| segment.replicas.iter().position(|replica| replica == disk));
        settled.truncate(*wanted);
        return (settled != segment.replicas || segment.incoming.is_some())
            .then_some(Step::Reassign { replicas: settled, incoming: None });
    }

    // Damaged copies come last: where all are damaged, their sound frames may still add up to the seal.
    let damaged = || having(|condition| *condition == Condition::Damaged);
    let short = having(|condition| matches!(condition, Condition::Unsettled(_)))
        .filter(|disk| count.whole().all(|whole| whole != *disk));
    let sources: Vec<_> = count.whole().chain(short).chain(damaged()).collect();
    if sources.is_empty() && seal.bytes > 0 {
        return None;
    }
    let in_place = damaged().min_by_key(|disk| !placer.takes_copies(*disk));
    let in_place = in_place.map(|target| Step::Copy { target, sources: sources.clone() });
    let is_hopeful = |(disk, condition): &(&DiskId, &Condition)| match condition {
        Condition::Damaged | Condition::Gone => false,
        Condition::Unsettled(end) if end.bytes < seal.bytes && is_stuck(**disk) => false,
        Condition::Settled | Condition::Unsettled(_) | Condition::Unknown => staying(disk),
    };
    let hopeful = copies.iter().filter(is_hopeful).count();
    if hopeful >= *wanted {
        return None;
    }
    let reports = |disk| census.reports.contains_key(&disk);
    if let Some(target) = segment.incoming.filter(|disk| reports(*disk) && placer.takes_copies(*disk)) {
        return Some(Step::Copy { target, sources });
    }
    let holders: Vec<_> = segment.holders().collect();
    match placer.recruit(&holders, seal.bytes, |disk| reports(disk) && !census.metadata.is_removing(disk, segment.id)) {
        Some(target) => Some(Step::Reassign { replicas: segment.replicas.clone(), incoming: Some(target) }),
        None => in_place,
    }
}
