//! Carrying repairs out: which segments go first, and what follows from each rebuild.
//!
//! `repair_step` decides what one segment needs next, and shows a whole repair. A pass takes one
//! such step for each of a batch of segments, the most endangered first.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;
use waxwing_raft::{Command, DiskId, Happening, Segment};
use waxwing_storage::SegmentId;

use super::order::{self, OrderResult};
use super::repair_step::{self, Step};
use super::settling::{CopyId, Settler};
use crate::heal::census::{Census, Copies};
use crate::heal::cluster::{Cluster, Reports};
use crate::heal::historian;
use crate::heal::observation::Observation;
use crate::heal::pass::{Action, Attempt, Pass, Planned};
use crate::heal::seams::Seams;
use crate::replication::repair::Order;

/// How long a failed repair keeps its segment at the back of the queue.
const FORGET_FAILURE_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Repairer {
    /// When each segment's repair last failed, so that one that is beyond repair cannot starve the rest.
    last_failures: Mutex<BTreeMap<SegmentId, Instant>>,
}

/// A segment's place in the queue. The lowest goes first, and an earlier field outweighs all later ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct QueuePlace {
    /// Segments whose repair has not failed go first, then those whose failure is the oldest.
    last_failure: Option<Instant>,
    /// Thin segments go first, since producers wait for them.
    is_not_thin: bool,
    whole_copies: usize,
    /// A repair that has begun is finished before another is started.
    is_not_begun: bool,
}

struct Rebuild {
    segment: Segment,
    target: DiskId,
    sources: Vec<DiskId>,
}

impl Repairer {
    pub async fn run(
        &self,
        cluster: &Cluster<impl Seams>,
        pass: &mut Pass,
        observation: &Observation,
        settler: &Settler,
    ) {
        let mut reassignments = Vec::new();
        let mut rebuilds = Vec::new();
        for (segment, step) in self.next_steps(cluster, observation, settler) {
            match step {
                Step::Reassign { replicas, incoming } => {
                    reassignments.push(reassign(cluster, &segment, replicas, incoming));
                }
                Step::Rebuild { target, sources } => rebuilds.push(Rebuild { segment, target, sources }),
            }
        }

        let reassigned = cluster.submit(pass, reassignments).await;
        if !reassigned.is_empty() {
            pass.again = true;
        }
        self.rebuild_all(cluster, pass, observation, &rebuilds).await;
    }

    /// The next step for each of the first segments in the queue, up to a batch of them.
    fn next_steps(
        &self,
        cluster: &Cluster<impl Seams>,
        observation: &Observation,
        settler: &Settler,
    ) -> Vec<(Segment, Step)> {
        let config = &cluster.config;
        let metadata = cluster.seams.metadata();
        let census = Census::new(cluster, &metadata, &observation.reports);
        let mut placer = cluster.placer(&metadata);
        let live = cluster.seams.live();

        let mut steps = Vec::new();
        for copies in self.queue(&census, observation, config.heal_interval / 2) {
            let cannot_be_filled = |disk| {
                let is_unfit = live.get(&disk).is_some_and(|node| node.is_full || node.is_sick);
                is_unfit || settler.has_failed_for(CopyId { segment: copies.segment.id, disk }, config.repair_grace)
            };
            if let Some(step) = repair_step::next_step(&census, &mut placer, &copies, cannot_be_filled) {
                steps.push((copies.segment.clone(), step));
            }
            if steps.len() == config.heal_batch {
                break;
            }
        }
        steps
    }

    /// The segments that may need repair, in order. One whose repair failed less than `retry_after` ago is left out.
    fn queue<'a>(&self, census: &Census<'a>, observation: &Observation, retry_after: Duration) -> Vec<Copies<'a>> {
        let mut last_failures = self.last_failures.lock();
        last_failures.retain(|_, failed| failed.elapsed() < FORGET_FAILURE_AFTER);

        let is_due = |copies: &Copies<'_>| {
            let id = copies.segment.id;
            let has_just_failed = last_failures.get(&id).is_some_and(|failed| failed.elapsed() < retry_after);
            observation.horizon.covers(id) && !has_just_failed
        };
        let mut queue: Vec<_> = census.exceptions().filter(is_due).collect();
        queue.sort_by_cached_key(|copies| QueuePlace {
            last_failure: last_failures.get(&copies.segment.id).copied(),
            is_not_thin: !census.metadata.is_thin(copies.segment.id),
            whole_copies: copies.whole().count(),
            is_not_begun: copies.segment.incoming.is_none(),
        });
        queue
    }

    /// Orders all the rebuilds at the same time, and then lists the new copies as replicas.
    async fn rebuild_all(
        &self,
        cluster: &Cluster<impl Seams>,
        pass: &mut Pass,
        observation: &Observation,
        rebuilds: &[Rebuild],
    ) {
        let mut orders = Vec::new();
        for Rebuild { segment, target, sources } in rebuilds {
            let order = Order { segment: segment.id, applied: observation.applied };
            orders.push(order::rebuild(cluster, *target, order, sources.clone()));
        }
        let results = join_all(orders).await;

        let mut listings = Vec::new();
        for (Rebuild { segment, target, .. }, result) in rebuilds.iter().zip(results) {
            let detail = result.describe(cluster, *target);
            match result {
                OrderResult::Settled => {
                    log_if_salvaged(segment, &observation.reports);
                    pass.events.push(historian::of_segment(
                        Happening::Copied,
                        &cluster.seams.metadata(),
                        segment.topic,
                        *target,
                    ));
                    if segment.incoming == Some(*target) {
                        listings.push(reassign(cluster, segment, segment.holders().collect(), None));
                    }
                    pass.again = true;
                }
                OrderResult::UnderWay => pass.again = true,
                OrderResult::Failed(_) | OrderResult::Unanswered => {
                    tracing::warn!(segment = %segment.id, "a repair failed {detail}");
                    self.last_failures.lock().insert(segment.id, Instant::now());
                }
            }
            let applied = result == OrderResult::Settled;
            pass.attempts.push(Attempt { action: Action::Rebuild, segment: Some(segment.id), detail, applied });
        }
        cluster.submit(pass, listings).await;
    }
}

/// The command names the revision that it was planned from, so it is rejected if the replicas have changed since.
fn reassign(
    cluster: &Cluster<impl Seams>,
    segment: &Segment,
    replicas: Vec<DiskId>,
    incoming: Option<DiskId>,
) -> Planned {
    let metadata = cluster.seams.metadata();
    let detail = match incoming {
        Some(disk) => format!("{} is to make a copy", metadata.name_of(disk)),
        None => {
            let names: Vec<_> = replicas.iter().map(|disk| metadata.name_of(*disk)).collect();
            format!("held by {}", names.join(", "))
        }
    };
    let command = Command::Reassign { segment: segment.id, revision: segment.revision, replicas, incoming };
    Planned { action: Action::Reassign, segment: Some(segment.id), detail, command }
}

fn log_if_salvaged(segment: &Segment, reports: &Reports) {
    let was_damaged = |disk| reports.get(disk).is_some_and(|report| report.failed.contains(&segment.id));
    if segment.replicas.iter().all(was_damaged) {
        tracing::info!(step = "salvage", segment = %segment.id, "a sound copy was made from damaged ones");
    }
}
