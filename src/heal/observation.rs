//! Collecting reports whose silence can be trusted.
//!
//! A node reports only its exceptions, so a copy of a sealed segment that it does not mention is taken
//! to be settled. That is true only if the node knew of the seal when it made its report.
//!
//! Suppose that segment 7 is sealed at offset 107, and that n3 holds it up to 102 but has not applied
//! the seal yet. To n3 it is an ordinary active segment, and not worth a mention. Its short copy would
//! pass for a settled one, and repair might delete a whole copy as one too many.
//!
//! Two things prevent that. Nodes are made to catch up with the leader's metadata before they report.
//! And a [`Horizon`], taken beforehand, tells which segments were sealed too late for that to help.

use std::collections::BTreeSet;

use waxwing_raft::Metadata;
use waxwing_storage::SegmentId;

use super::cluster::{Cluster, Reports};
use super::seams::Seams;

/// The nodes' reports for one maintenance pass.
pub(super) struct Observation {
    pub reports: Reports,
    /// How much of the control plane's log every reporting node had applied.
    pub applied: u64,
    pub horizon: Horizon,
}

impl Observation {
    /// `None` if this node no longer leads.
    pub async fn take(cluster: &Cluster<impl Seams>) -> Option<Self> {
        let horizon = Horizon::of(&cluster.seams.metadata());
        // `seams.applied()` would not do, since it may trail the metadata that was just read.
        let applied = cluster.seams.caught_up().await?;
        let reports = cluster.reports(applied).await;
        Some(Self { reports, applied, horizon })
    }
}

/// Which segments were sealed at one moment. Reports that are asked for after it can speak for those, and no others.
pub(super) struct Horizon {
    unsealed: BTreeSet<SegmentId>,
    next_segment: SegmentId,
}

impl Horizon {
    pub fn of(metadata: &Metadata) -> Self {
        Self { unsealed: metadata.unsealed_ids().clone(), next_segment: metadata.next_segment() }
    }

    pub fn covers(&self, segment: SegmentId) -> bool {
        segment < self.next_segment && !self.unsealed.contains(&segment)
    }

    /// How many of the segments that were unsealed at that moment are sealed in `metadata`.
    pub fn count_sealed_since(&self, metadata: &Metadata) -> usize {
        let is_sealed = |id: &&SegmentId| metadata.segment(**id).is_some_and(|segment| segment.seal().is_some());
        self.unsealed.difference(metadata.unsealed_ids()).filter(is_sealed).count()
    }
}
