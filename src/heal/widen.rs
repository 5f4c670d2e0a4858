//! When a healthy segment should roll because a better replica set is to be had.
//!
//! A roll loses nothing, so this is only about not rolling for ever: it asks for one only if the
//! successor would be strictly better.

use std::collections::BTreeSet;

use waxwing_raft::{DiskId, Metadata, Placement, Segment, State};

use crate::control::Placer;

pub(super) fn should_roll(metadata: &Metadata, placer: &Placer, gone: &BTreeSet<DiskId>, segment: &Segment) -> bool {
    let wanted = metadata.wanted(&metadata.home_of(segment).0.settings);
    let lasts =
        |disk: &DiskId| metadata.members().get(disk).is_some_and(|member| !member.draining) && !gone.contains(disk);
    let worth = |replicas: &[DiskId]| (replicas.iter().filter(|disk| lasts(disk)).count(), lasts(&replicas[0]));
    let is_outdated = segment.ack_quorum != wanted / 2 + 1 || segment.replicas.len() > wanted;
    if segment.state != State::Active || (!is_outdated && worth(&segment.replicas) == (wanted, true)) {
        return false;
    }
    let successor = placer.clone().succeed(metadata, segment);
    successor.is_some_and(|Placement(replicas)| is_outdated || worth(&replicas) > worth(&segment.replicas))
}
