//! The rule of repair: the next step that brings one sealed segment toward its wanted number of sound copies.
//!
//! A repair adds before it takes away. Suppose that a segment is held by n1, n2 and n3, that it
//! should have three copies, and that n1 has been dead for the whole grace period:
//!
//! | Step | Replicas afterwards | Incoming |
//! |---|---|---|
//! | n4 is chosen to make a copy. | n1 n2 n3 | n4 |
//! | n4 rebuilds the segment from n2 and n3, and is listed once its copy matches the seal. | n1 n2 n3 n4 | |
//! | n2, n3 and n4 all report settled copies in one pass, so n1 is taken off the list. | n2 n3 n4 | |
//!
//! Every step is planned from the metadata and that pass's reports, so any leader can take the next.
//! A node that gave no report is not used as a source, and its copy is not counted as sound.

use waxwing_raft::DiskId;

use crate::control::Placer;
use crate::heal::census::{Census, Condition, Copies};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Records who holds the segment, and who is to make a copy.
    Reassign { replicas: Vec<DiskId>, incoming: Option<DiskId> },
    /// Has `target` make a copy. If it is the incoming node, it is listed afterwards.
    Rebuild { target: DiskId, sources: Vec<DiskId> },
}

/// The next step for one segment, if there is one to take.
///
/// `cannot_be_filled` says whether to stop hoping for the short copy on a node.
pub(super) fn next_step(
    census: &Census<'_>,
    placer: &mut Placer,
    copies: &Copies<'_>,
    cannot_be_filled: impl Fn(DiskId) -> bool,
) -> Option<Step> {
    let segment = copies.segment;

    // With enough settled copies, all that is left is to take any others off the list.
    let is_keeper =
        |disk: &DiskId| copies.conditions[disk] == Condition::Settled && !census.is_leaving(segment.id, *disk);
    let keepers: Vec<DiskId> = segment.replicas.iter().copied().filter(is_keeper).take(copies.wanted).collect();
    if keepers.len() == copies.wanted {
        let is_up_to_date = keepers == segment.replicas && segment.incoming.is_none();
        return if is_up_to_date { None } else { Some(Step::Reassign { replicas: keepers, incoming: None }) };
    }

    // Enough copies may yet settle, or turn out to be sound when their nodes return.
    let promising = promising_copies(census, copies, cannot_be_filled);
    if promising.len() >= copies.wanted {
        return None;
    }

    // Damaged copies come last. Where all are damaged, their sound frames may still add up to the seal.
    let sources: Vec<DiskId> = copies.whole().chain(copies.short()).chain(copies.damaged()).collect();
    if sources.is_empty() && copies.seal.bytes > 0 {
        return None;
    }

    // Go on with the node that was chosen earlier, if it is still fit for the job.
    if let Some(target) = segment.incoming
        && census.has_reported(target)
        && placer.takes_copies(target)
    {
        return Some(Step::Rebuild { target, sources });
    }

    // Choose a new one, but not one that has yet to delete an earlier copy of this segment.
    let is_eligible = |disk| {
        let is_new = !segment.involves(disk) && !census.metadata.is_removing(disk, segment.id);
        is_new && census.has_reported(disk)
    };
    // The copy that is being replaced does not count in its zone, which is the best place for the new one.
    if let Some(recruit) = placer.recruit(&promising, copies.seal.bytes, is_eligible) {
        return Some(Step::Reassign { replicas: segment.replicas.clone(), incoming: Some(recruit) });
    }

    // There is no other node, so rebuild a damaged copy where it lies, on a node that is fit if there is one.
    let on_fit_node = copies.damaged().find(|disk| placer.takes_copies(*disk));
    let target = on_fit_node.or_else(|| copies.damaged().next())?;
    Some(Step::Rebuild { target, sources })
}

/// The nodes that are staying, and whose copies are settled or may come to be without a repair.
fn promising_copies(
    census: &Census<'_>,
    copies: &Copies<'_>,
    cannot_be_filled: impl Fn(DiskId) -> bool,
) -> Vec<DiskId> {
    let is_promising = |disk: DiskId, condition: Condition| match condition {
        Condition::Damaged | Condition::Gone => false,
        Condition::Unsettled(end) if end.bytes < copies.seal.bytes && cannot_be_filled(disk) => false,
        Condition::Settled | Condition::Unsettled(_) | Condition::Unknown => {
            !census.is_leaving(copies.segment.id, disk)
        }
    };
    copies.conditions.keys().copied().filter(|disk| is_promising(*disk, copies.conditions[disk])).collect()
}
