//! Between the fences and the seal: bringing enough copies up to the end that the fences show.
//!
//! A seal is no proof of copies. If an ack quorum cannot be filled, the segment is sealed at its
//! primary's commit point, which such a quorum does hold. If the primary cannot say that, the seal is
//! **thin**: it takes in the highest end all the same, and no record of its tail is acknowledged until
//! repair has made the missing copies.

use std::cmp::Reverse;

use waxwing_raft::{DiskId, Segment};
use waxwing_storage::{End, Health, Offset};

use super::failover::{self, Answers, Verdict};
use super::{Coordinator, Seams, within};
use crate::replication::copies::{Fill, Unfilled};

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

/// What came of filling one copy.
enum Attempt {
    Filled,
    Refused,
    /// No source was heard from. That may be the fault of either node, or of the link between them.
    InDoubt,
}

impl<S: Seams> Coordinator<S> {
    /// Fills to the highest end. If that cannot be had from the copies that hold it, plans again as
    /// if they had not answered, for as long as the rest are a seal quorum.
    pub(super) async fn find_ending(&self, segment: &Segment, fences: &Answers) -> Option<Ending> {
        let mut fences = fences.clone();
        while failover::has_quorum(segment, &fences) {
            match self.fill(segment, &fences).await {
                Some(thin @ Ending::Thin { .. }) => return self.commit_point(segment).await.or(Some(thin)),
                Some(ending) => return Some(ending),
                None => {
                    let Verdict { holders, .. } = failover::verdict(&fences);
                    fences.retain(|disk, _| !holders.contains(disk));
                }
            }
        }
        self.commit_point(segment).await
    }

    async fn commit_point(&self, segment: &Segment) -> Option<Ending> {
        let commits =
            within(self.config.probe_timeout, self.seams.relinquish(segment.primary, vec![segment.id])).await?;
        commits.first().copied().flatten().map(Ending::Committed)
    }

    /// Fills copies until an ack quorum holds the highest end, or none is left to fill. `None` to plan again.
    pub(super) async fn fill(&self, segment: &Segment, fences: &Answers) -> Option<Ending> {
        let Verdict { end, holders, behind } = failover::verdict(fences);
        let mut copies = fences.clone();
        let mut lacking = segment.ack_quorum.saturating_sub(holders.len());
        let mut is_in_doubt = false;
        for target in behind {
            if lacking == 0 {
                break;
            }
            match self.fill_one(segment, target, &holders, end).await {
                Attempt::Filled => {
                    copies.entry(target).and_modify(|copy| copy.end = end);
                    lacking -= 1;
                }
                Attempt::Refused => {}
                Attempt::InDoubt => is_in_doubt = true,
            }
        }
        if lacking > 0 && is_in_doubt {
            return None;
        }
        let tail = held_by_quorum(segment, &copies);
        Some(if tail < end.offset { Ending::Thin { end, tail } } else { Ending::Filled(end) })
    }

    async fn fill_one(&self, segment: &Segment, target: DiskId, sources: &[DiskId], end: End) -> Attempt {
        for &source in sources {
            let fill = Fill { segment: segment.id, source, end };
            match within(self.config.cut_timeout, self.seams.fill(target, fill)).await {
                Some(Ok(())) => return Attempt::Filled,
                Some(Err(Unfilled::Target(refusal))) => {
                    tracing::warn!(segment = %segment.id, %refusal, "a copy cannot be filled");
                    return Attempt::Refused;
                }
                Some(Err(Unfilled::Source(_))) | None => {}
            }
        }
        Attempt::InDoubt
    }
}

/// The offset up to which an ack quorum of these copies has every record.
fn held_by_quorum(segment: &Segment, copies: &Answers) -> Offset {
    let usable = copies.values().filter(|copy| copy.health != Health::Damaged);
    let mut ends: Vec<_> = usable.map(|copy| copy.end.offset).collect();
    ends.sort_unstable_by_key(|end| Reverse(*end));
    ends.get(segment.ack_quorum - 1).map_or(segment.base, |end| segment.base.max(*end))
}
