//! Between the fences and the seal: bringing enough copies up to the highest end.
//!
//! The highest fence may take in records that only one copy holds. Once they are inside a seal,
//! readers see them, and a producer that sends them again is told that they are stored. So they are
//! first copied to an ack quorum, like any other acknowledged record.
//!
//! Suppose that all three replicas are fenced, and that the ack quorum is two:
//!
//! ```text
//! n1  109    the primary
//! n2  107
//! n3  102
//! ```
//!
//! - Normally n2, the longer of the others, fetches 107..109 from n1. The seal goes at 109, and is
//!   [`Ending::Filled`].
//! - If neither n2 nor n3 can get anything from n1, the seal is planned again without n1. The other two
//!   are a seal quorum by themselves, so n3 is filled from n2, and the seal goes at 107.
//! - If n2 and n3 refuse, because their disks are full, n1 is asked to stop for good and name its commit
//!   point, 107. Two copies do hold that, so the seal goes there, and is [`Ending::Committed`].
//! - If they refuse, and n1 has restarted and no longer knows its commit point, the seal goes at 109 and
//!   is [`Ending::Thin`] from 107.
//!
//! A thin seal lets the range move on, but a seal is no proof of copies. So offsets 107 and 108 are not
//! acknowledged until repair has put them on a second disk.

use std::cmp::Reverse;

use waxwing_raft::{DiskId, Segment};
use waxwing_storage::{End, Health, Offset};

use super::cluster::{Cluster, within};
use super::failover::{self, HighestEnd, Statuses};
use super::seams::Seams;
use crate::replication::repair::{Fill, Unfilled};

/// Where a segment is sealed, and on what grounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// The highest fence, which an ack quorum holds.
    Filled(End),
    /// The commit point of a primary that has stopped for good.
    Committed(End),
    /// The highest fence. An ack quorum holds only the records before `tail`.
    Thin { end: End, tail: Offset },
    /// The highest end that could be found, on the operator's word.
    Forced(End),
}

impl Ending {
    pub fn end(self) -> End {
        match self {
            Self::Filled(end) | Self::Committed(end) | Self::Thin { end, .. } | Self::Forced(end) => end,
        }
    }
}

/// What came of trying to bring an ack quorum of copies up to the highest end.
pub(super) enum QuorumFill {
    /// An ack quorum holds every record.
    Complete(End),
    /// No copy is left that could be filled, and an ack quorum holds only the records before `tail`.
    Short { end: End, tail: Offset },
    /// The missing records could not be fetched from any of the copies that hold them.
    SourcesLost { sources: Vec<DiskId> },
}

/// What came of trying to fill one copy.
enum CopyFill {
    Filled,
    /// Its node cannot store the records.
    Refused,
    /// No source was heard from. That may be the fault of either node, or of the link between them.
    NoSource,
}

/// Fills copies, and decides where the segment is sealed. `None` if there is no safe end yet.
pub(super) async fn find_ending(cluster: &Cluster<impl Seams>, segment: &Segment, fences: &Statuses) -> Option<Ending> {
    let mut fences = fences.clone();
    while failover::has_seal_quorum(segment, &fences) {
        match fill_quorum(cluster, segment, &fences).await {
            QuorumFill::Complete(end) => return Some(Ending::Filled(end)),
            QuorumFill::Short { end, tail } => {
                return match stop_primary(cluster, segment).await {
                    Some(commit_point) => Some(Ending::Committed(commit_point)),
                    None => Some(Ending::Thin { end, tail }),
                };
            }
            // Plan again as if those copies had never answered.
            QuorumFill::SourcesLost { sources } => fences.retain(|disk, _| !sources.contains(disk)),
        }
    }
    let commit_point = stop_primary(cluster, segment).await?;
    Some(Ending::Committed(commit_point))
}

/// Asks the primary to stop for good. Returns its commit point, if it answers and still knows it.
async fn stop_primary(cluster: &Cluster<impl Seams>, segment: &Segment) -> Option<End> {
    let relinquish = cluster.seams.relinquish(segment.primary, vec![segment.id]);
    let commit_points = within(cluster.config.probe_timeout, relinquish).await?;
    *commit_points.first()?
}

/// Fills copies, the longest first, until an ack quorum holds the highest end or none is left to try.
pub(super) async fn fill_quorum(cluster: &Cluster<impl Seams>, segment: &Segment, fences: &Statuses) -> QuorumFill {
    let HighestEnd { end, holders, behind } = failover::highest_end(fences);
    let mut copies = fences.clone();
    let mut still_needed = segment.ack_quorum.saturating_sub(holders.len());
    let mut lacked_a_source = false;

    for target in behind {
        if still_needed == 0 {
            break;
        }
        match fill_copy(cluster, segment, target, &holders, end).await {
            CopyFill::Filled => {
                copies.entry(target).and_modify(|copy| copy.end = end);
                still_needed -= 1;
            }
            CopyFill::Refused => {}
            CopyFill::NoSource => lacked_a_source = true,
        }
    }

    if still_needed > 0 && lacked_a_source {
        return QuorumFill::SourcesLost { sources: holders };
    }
    let tail = held_by_ack_quorum(segment, &copies);
    if tail < end.offset { QuorumFill::Short { end, tail } } else { QuorumFill::Complete(end) }
}

/// Has `target` fetch what it lacks of `end`, from the first of `sources` that serves it.
async fn fill_copy(
    cluster: &Cluster<impl Seams>,
    segment: &Segment,
    target: DiskId,
    sources: &[DiskId],
    end: End,
) -> CopyFill {
    for &source in sources {
        let fill = cluster.seams.fill(target, Fill { segment: segment.id, source, end });
        let Some(result) = within(cluster.config.cut_timeout, fill).await else { continue };
        match result {
            Ok(()) => return CopyFill::Filled,
            Err(Unfilled::Target(refusal)) => {
                tracing::warn!(segment = %segment.id, %refusal, "a copy cannot be filled");
                return CopyFill::Refused;
            }
            Err(Unfilled::Source(_)) => continue,
        }
    }
    CopyFill::NoSource
}

/// The offset up to which an ack quorum of these copies has every record. Of 109, 107 and 102, two reach 107.
fn held_by_ack_quorum(segment: &Segment, copies: &Statuses) -> Offset {
    let usable = copies.values().filter(|copy| copy.health != Health::Damaged);
    let mut ends: Vec<Offset> = usable.map(|copy| copy.end.offset).collect();
    ends.sort_unstable_by_key(|end| Reverse(*end));
    match ends.get(segment.ack_quorum - 1) {
        // A copy with no frames gives offset 0, wherever its segment starts.
        Some(&end) => end.max(segment.base),
        None => segment.base,
    }
}
