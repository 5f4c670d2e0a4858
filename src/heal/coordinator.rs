//! The coordinator's parts, and which of them each job may touch.

use waxwing_storage::SegmentId;

use super::blocked::BlockedRanges;
use super::cluster::Cluster;
use super::force::{self, Consent, Previews};
use super::maintenance::Maintenance;
use super::pass::Pass;
use super::progress::NewSegments;
use super::seams::Seams;
use super::{health, sealing};
use crate::Config;
use crate::api::{Error, ForcedSeal};
use crate::control::operator::SurveyReport;

/// Each part keeps its own notes between passes. Losing them costs time, fairness or a log line, never safety.
pub(super) struct Coordinator<S> {
    pub cluster: Cluster<S>,
    new_segments: NewSegments,
    blocked: BlockedRanges,
    maintenance: Maintenance,
    previews: Previews,
}

impl<S: Seams> Coordinator<S> {
    pub fn new(seams: S, config: Config) -> Self {
        Self {
            cluster: Cluster::new(seams, config),
            new_segments: NewSegments::default(),
            blocked: BlockedRanges::default(),
            maintenance: Maintenance::default(),
            previews: Previews::default(),
        }
    }

    pub async fn sealing_pass(&self) -> Pass {
        let pass = sealing::run(&self.cluster, &self.new_segments).await;
        self.blocked.record(&pass.blocked);
        self.cluster.conclude(&pass);
        pass
    }

    pub async fn maintenance_pass(&self) -> Pass {
        let pass = self.maintenance.run(&self.cluster).await;
        self.cluster.conclude(&pass);
        pass
    }

    /// How the cluster stands now. Asking changes nothing.
    pub async fn health(&self) -> SurveyReport {
        health::survey(&self.cluster, &self.blocked).await
    }

    pub async fn force_seal(&self, segment: SegmentId, consent: Consent) -> Result<ForcedSeal, Error> {
        force::force_seal(&self.cluster, &self.new_segments, &self.previews, segment, consent).await
    }

    /// A node that does not lead runs no sealing pass, so its list of blocked ranges would only go stale.
    pub fn forget_blocked_ranges(&self) {
        self.blocked.forget();
    }
}
