//! Which unsettled copies to attend to: those that overran their seal, fell short of it, or have
//! yet to be verified.
//!
//! The seal wins. What a long copy holds past it was never acknowledged and is never read, so it can
//! be cut; a short copy is a prefix of the same bytes, so it can be filled. Copies take turns from
//! one pass to the next, so that some that keep failing cannot starve the rest.

use waxwing_raft::DiskId;
use waxwing_storage::SegmentId;

use super::census::{Census, Condition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Unsettled {
    pub segment: SegmentId,
    pub disk: DiskId,
    /// Its length is not the seal's.
    pub needs_cut: bool,
}

/// At most `limit` copies, starting after `last`, and whether that is all of them.
pub(super) fn plan(census: &Census<'_>, last: Option<(SegmentId, DiskId)>, limit: usize) -> (Vec<Unsettled>, bool) {
    let mut copies = Vec::new();
    for count in census.exceptions() {
        for (&disk, condition) in &count.copies {
            if let Condition::Unsettled(end) = condition {
                copies.push(Unsettled { segment: count.segment.id, disk, needs_cut: end.bytes != count.seal.bytes });
            }
        }
    }
    let had_their_turn = copies.partition_point(|copy| Some((copy.segment, copy.disk)) <= last);
    copies.rotate_left(had_their_turn);
    let is_all = copies.len() <= limit;
    copies.truncate(limit);
    (copies, is_all)
}
