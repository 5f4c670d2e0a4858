//! What removing a node would put at risk.
//!
//! A removed node never answers again. So every sealed segment that it holds needs a whole copy
//! elsewhere, and every unsealed one needs enough other replicas for a safe seal. A copy that cannot
//! be asked about now does not count.

use waxwing_raft::{DiskId, Metadata, Segment};
use waxwing_storage::SegmentId;

use super::census::Census;
use super::failover::{self, Answers, Cause};
use super::sealing::{Case, Question};
use super::{Coordinator, Seams, trouble};
use crate::api::Trouble;

impl<S: Seams> Coordinator<S> {
    /// The segments whose records may be lost with `disk`.
    pub(super) async fn at_risk_without(&self, disk: DiskId) -> Vec<Trouble> {
        let mut at_risk = self.unsealable_without(disk).await;
        let horizon = self.horizon();
        let reports = self.reports(self.seams.applied()).await;

        let metadata = self.seams.metadata();
        let census = Census::new(&metadata, &reports, self.gone(&metadata));
        let has_records = |segment: &&Segment| !segment.lost && segment.end_offset() > Some(segment.base);
        let held = metadata.segments_from(SegmentId(0)).filter(|segment| segment.replicas.contains(&disk));
        for segment in held.filter(has_records).filter(|segment| horizon.covers(segment.id)) {
            let count = census.of(segment);
            if count.whole().all(|holder| holder == disk) {
                let reason = format!("no other node is known to have a whole copy: {}", census.describe(&count));
                at_risk.push(trouble(&metadata, segment, reason));
            }
        }
        at_risk
    }

    async fn unsealable_without(&self, disk: DiskId) -> Vec<Trouble> {
        let case =
            |segment: &Segment| Case { segment: segment.clone(), cause: Cause::Sealing, answers: Answers::new() };
        let mut cases: Vec<_> =
            self.seams.metadata().unsealed().filter(|segment| segment.involves(disk)).map(case).collect();
        // A node that has just been removed may still answer.
        let is_staying = |other: &DiskId| *other != disk && self.seams.metadata().members().contains_key(other);
        let others = self.seams.live().into_keys().filter(is_staying).collect();
        self.ask(Question::Probe, &mut cases, &others).await;

        let metadata = self.seams.metadata();
        let is_at_risk = |case: &&Case| {
            is_unsealed(&metadata, case.segment.id) && !failover::may_fence(&metadata, &case.segment, &case.answers)
        };
        let describe = |Case { segment, answers, .. }: &Case| {
            let others = segment.replicas.iter().filter(|replica| **replica != disk);
            let reason = match failover::describe_answers(&metadata, others, answers) {
                none if none.is_empty() => "that node has the only copy".to_owned(),
                states => format!("too few of its other copies could decide where it ends: {states}"),
            };
            trouble(&metadata, segment, reason)
        };
        cases.iter().filter(is_at_risk).map(describe).collect()
    }
}

fn is_unsealed(metadata: &Metadata, segment: SegmentId) -> bool {
    metadata.segment(segment).is_some_and(|segment| segment.seal().is_none())
}
