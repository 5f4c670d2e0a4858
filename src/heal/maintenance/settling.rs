//! Settling: bringing every copy of a sealed segment into line with its seal.
//!
//! A node settles its own copy when it learns of a seal that it holds all of. This job sees to the
//! copies that nodes still report as unsettled. With a seal at offset 107:
//!
//! | The copy ends at | It gets | Which is safe because |
//! |---|---|---|
//! | 109 | a cut, which drops 107..109 | Those records were never acknowledged, and reads stop at the seal. |
//! | 102 | a cut, which fetches 102..107 | All copies are prefixes of the same bytes. |
//! | 107 | a confirmation, which reads it back | It changes no record. |
//!
//! A pass attempts only a batch of copies, and they are taken round-robin, so that some that keep
//! failing cannot starve the rest. With 100 copies and a batch of 64, one pass attempts numbers 0 to
//! 63, and the next 64 to 99 and then 0 to 27.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use waxwing_raft::DiskId;
use waxwing_storage::SegmentId;

use super::order::{self, OrderResult};
use crate::heal::census::{Census, Condition};
use crate::heal::cluster::{Cluster, Reports};
use crate::heal::observation::Observation;
use crate::heal::pass::{Action, Attempt, Pass};
use crate::heal::seams::Seams;
use crate::replication::repair::Order;

/// One node's copy of one segment. The round-robin follows the order of these.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CopyId {
    pub segment: SegmentId,
    pub disk: DiskId,
}

/// What an unsettled copy needs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    /// Its length is not the seal's.
    Cut,
    /// It has the seal's length, and has yet to be read back.
    Confirm,
}

struct Unsettled {
    copy: CopyId,
    need: Need,
}

/// How far one phase got: the cuts of a pass, or its confirmations.
struct Phase {
    settled: usize,
    first_not_attempted: Option<CopyId>,
}

#[derive(Default)]
pub(super) struct Settler {
    /// Where the round-robin stands. The next pass starts after this copy.
    last_attempted: Mutex<Option<CopyId>>,
    /// Since when every attempt to settle a copy has failed.
    failing_since: Mutex<BTreeMap<CopyId, Instant>>,
}

impl Settler {
    pub async fn run(&self, cluster: &Cluster<impl Seams>, pass: &mut Pass, observation: &Observation) {
        let mut batch = self.unsettled_round_robin(cluster, observation);
        let exceeds_batch = batch.len() > cluster.config.settle_batch();
        batch.truncate(cluster.config.settle_batch());

        let cuts = self.run_phase(cluster, pass, observation, &batch, Need::Cut).await;
        let confirmations = self.run_phase(cluster, pass, observation, &batch, Need::Confirm).await;

        // The next pass starts with the first copy that this one did not get to.
        let phases_stopped_at = [cuts.first_not_attempted, confirmations.first_not_attempted];
        let copies = batch.iter().map(|unsettled| unsettled.copy);
        let attempted: Vec<CopyId> = copies.take_while(|copy| !phases_stopped_at.contains(&Some(*copy))).collect();
        *self.last_attempted.lock() = attempted.last().copied();

        let made_progress = cuts.settled + confirmations.settled > 0;
        let has_more = exceeds_batch || attempted.len() < batch.len();
        if made_progress && has_more {
            pass.again = true;
        }
        self.forget_failures_of_settled_copies(&observation.reports);
    }

    /// Whether every attempt to settle a copy has failed for at least `period`.
    pub fn has_failed_for(&self, copy: CopyId, period: Duration) -> bool {
        self.failing_since.lock().get(&copy).is_some_and(|since| since.elapsed() >= period)
    }

    /// Every unsettled copy, starting after the last one that was attempted.
    fn unsettled_round_robin(&self, cluster: &Cluster<impl Seams>, observation: &Observation) -> Vec<Unsettled> {
        let metadata = cluster.seams.metadata();
        let census = Census::new(cluster, &metadata, &observation.reports);
        let mut all = Vec::new();
        for copies in census.reported() {
            for (&disk, condition) in &copies.conditions {
                let Condition::Unsettled(end) = condition else { continue };
                let need = if end.bytes == copies.seal.bytes { Need::Confirm } else { Need::Cut };
                all.push(Unsettled { copy: CopyId { segment: copies.segment.id, disk }, need });
            }
        }
        if let Some(last_attempted) = *self.last_attempted.lock() {
            let start = all.partition_point(|unsettled| unsettled.copy <= last_attempted);
            all.rotate_left(start);
        }
        all
    }

    /// Attends to the copies in `batch` that have one need, one after another.
    ///
    /// It starts no order once the settle budget is spent, or a node has not answered.
    async fn run_phase(
        &self,
        cluster: &Cluster<impl Seams>,
        pass: &mut Pass,
        observation: &Observation,
        batch: &[Unsettled],
        need: Need,
    ) -> Phase {
        let began = Instant::now();
        let with_need = batch.iter().filter(|unsettled| unsettled.need == need);
        let copies: Vec<CopyId> = with_need.map(|unsettled| unsettled.copy).collect();
        let mut remaining = copies.into_iter();
        let mut settled = 0;

        while began.elapsed() < cluster.config.settle_budget
            && let Some(copy) = remaining.next()
        {
            match attempt(cluster, pass, observation, copy, need).await {
                OrderResult::Settled => settled += 1,
                OrderResult::Failed(_) => {
                    self.failing_since.lock().entry(copy).or_insert_with(Instant::now);
                }
                OrderResult::Unanswered | OrderResult::UnderWay => break,
            }
        }
        Phase { settled, first_not_attempted: remaining.next() }
    }

    /// Keeps a failure on record only while its copy is reported as unsettled.
    fn forget_failures_of_settled_copies(&self, reports: &Reports) {
        let is_unsettled =
            |copy: &CopyId| reports.get(&copy.disk).is_some_and(|report| report.unsettled.contains_key(&copy.segment));
        self.failing_since.lock().retain(|copy, _| is_unsettled(copy));
    }
}

/// Gives one order, and notes in `pass` what came of it.
async fn attempt(
    cluster: &Cluster<impl Seams>,
    pass: &mut Pass,
    observation: &Observation,
    copy: CopyId,
    need: Need,
) -> OrderResult {
    let order = Order { segment: copy.segment, applied: observation.applied };
    let result = match need {
        Need::Cut => order::cut(cluster, copy.disk, order).await,
        Need::Confirm => order::confirm(cluster, copy.disk, order).await,
    };
    pass.attempts.push(Attempt {
        action: match need {
            Need::Cut => Action::Cut,
            Need::Confirm => Action::Confirm,
        },
        segment: Some(copy.segment),
        detail: result.describe(cluster, copy.disk),
        applied: result == OrderResult::Settled,
    });
    result
}
