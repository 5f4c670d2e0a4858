//! The operator's last resort: sealing without a quorum, or giving a sealed segment up.

use waxwing_raft::Command;
use waxwing_storage::SegmentId;

use super::census::Census;
use super::filling::Ending;
use super::sealing::Question;
use super::{Coordinator, Pass, Planned, Seams, failover};
use crate::api::{Code, ForcedSeal};

type Forced = Result<(u64, String, bool), (Code, String)>;

fn not_blocked(id: SegmentId) -> (Code, String) {
    (Code::NotBlocked, format!("segment {id} is not blocked, so the cluster heals it without losing anything"))
}

impl<S: Seams> Coordinator<S> {
    /// Without `confirm`, only says what may be lost.
    pub(super) async fn force_seal(&self, id: SegmentId, confirm: bool) -> Result<ForcedSeal, (Code, String)> {
        let (topic, range, end_offset) = {
            let metadata = self.seams.metadata();
            let segment =
                metadata.segment(id).ok_or_else(|| (Code::SegmentNotFound, format!("there is no segment {id}")))?;
            (
                metadata.home_of(segment).0.name.clone(),
                segment.range.0,
                segment.end_offset().map(|end| (segment.base.0, end.0)),
            )
        };
        let (end_offset, warning, applied) = match end_offset {
            Some((base, end)) => self.declare_lost(id, base, end, confirm).await?,
            None => self.seal_without_quorum(id, confirm).await?,
        };
        if applied {
            tracing::warn!(topic, range, segment = id.0, "the operator forced a seal: {warning}");
        } else if confirm {
            return Err((Code::Unavailable, "the cluster changed while the seal was being forced; look again".into()));
        }
        Ok(ForcedSeal { topic, range, segment: id.0, end_offset, warning, applied })
    }

    async fn seal_without_quorum(&self, id: SegmentId, confirm: bool) -> Forced {
        let (mut cases, reachable) = self.find_cases().await;
        cases.retain(|case| case.segment.id == id);
        self.ask(Question::Probe, &mut cases, &reachable).await;
        let case = cases
            .first()
            .filter(|case| !failover::may_fence(&self.seams.metadata(), &case.segment, &case.answers))
            .ok_or_else(|| not_blocked(id))?;
        let (base, mut end, mut applied) = (case.segment.base, failover::verdict(&case.answers).end, false);
        if confirm {
            let pass = &mut Pass::default();
            self.begin_seals(pass, &mut cases).await;
            self.ask(Question::Fence, &mut cases, &reachable).await;
            if let Some(case) = cases.first()
                && let Some(filled) = self.fill(&case.segment, &case.answers).await.filter(|filled| filled.end() >= end)
            {
                end = filled.end();
                applied = !self.seal(pass, vec![(case, Ending::Forced(end))]).await.is_empty();
            }
        }
        let offset = end.offset.max(base).0;
        let warning = format!(
            "acknowledged records from offset {offset} on may exist only on copies that cannot be read now. They will be \
             lost even if those nodes return, and their offsets will be given to new records"
        );
        Ok((offset, warning, applied))
    }

    async fn declare_lost(&self, id: SegmentId, base: u64, end: u64, confirm: bool) -> Forced {
        let reports = self.reports(self.seams.applied()).await;
        let is_unreadable = {
            let metadata = self.seams.metadata();
            metadata.segment(id).is_some_and(|segment| {
                Census::new(&metadata, &reports, self.gone(&metadata)).of(segment).is_unreadable()
            })
        };
        if !is_unreadable {
            return Err(not_blocked(id));
        }
        let command = Command::DeclareLost { segment: id };
        let plan = vec![Planned { action: "lose", segment: Some(id), detail: String::new(), command }];
        let applied = confirm && !self.submit(&mut Pass::default(), plan).await.is_empty();
        let warning = format!(
            "offsets {base} to {end} (exclusive) are given up: repair stops trying, and a reader that cannot be served \
             them gets an error with a cursor past the gap"
        );
        Ok((end, warning, applied))
    }
}
