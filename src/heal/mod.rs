//! The heal coordinator. It runs on the control plane's leader, and docs/healing.md explains it.
//!
//! It is level-triggered: each pass plans from what it sees now, and safety owes nothing to the pass
//! before, or to there being only one coordinator. The policies are pure functions, one a file.
//! Two passes carry them out through [`Seams`], each on a task of its own, so that a seal never
//! waits behind a repair:
//!
//! - `sealing`: failover, orphaned fences, successors, and the end of a topic's deletion.
//! - `mending`: retention, widening, settling and repair.

mod census;
mod failover;
mod filling;
mod force;
mod mending;
mod overrun;
mod progress;
mod removal;
mod repair;
mod retention;
mod sealing;
mod seams;
mod service;
#[cfg(test)]
mod tests;
mod widen;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use waxwing_raft::{Command, DiskId, Metadata, Rejection, Segment};
use waxwing_storage::SegmentId;

use self::seams::Seams;
pub(crate) use self::service::{at_risk_without, start};
use crate::Config;
use crate::api::{HealAction, HealReport, Trouble};
use crate::control::Placer;
use crate::replication::copies::Report;

/// The most commands in one write to the control plane.
const COMMANDS_PER_WRITE: usize = 256;

/// The reports of the nodes that gave one this pass.
type Reports = BTreeMap<DiskId, Report>;

struct Coordinator<S> {
    seams: S,
    config: Config,
    memory: Mutex<Memory>,
}

/// What is kept between passes. Losing it costs fairness or a log line, never safety.
#[derive(Default)]
struct Memory {
    /// Since when each member has been dead or sick.
    dead_since: BTreeMap<DiskId, Instant>,
    newcomers: progress::Newcomers,
    /// Since when every attempt to fill a short copy has failed.
    unfilled_since: BTreeMap<(SegmentId, DiskId), Instant>,
    /// What the last sealing pass could not touch.
    blocked: Vec<Trouble>,
    /// The last copy that settling attempted.
    settled_up_to: Option<(SegmentId, DiskId)>,
    /// When each segment's repair last failed, so that one beyond repair cannot starve the rest.
    failed_repairs: BTreeMap<SegmentId, Instant>,
    logged_rejections: BTreeSet<(&'static str, &'static str)>,
}

/// A command, and how to tell the operator about it.
struct Planned {
    action: &'static str,
    segment: Option<SegmentId>,
    detail: String,
    command: Command,
}

/// What a pass has done so far.
#[derive(Default)]
struct Pass {
    report: HealReport,
    /// There is more to do, and no reason to wait for it.
    again: bool,
    rejected: bool,
}

impl Pass {
    fn note(&mut self, action: &str, segment: Option<SegmentId>, detail: String, applied: bool) {
        self.report.actions.push(HealAction {
            action: action.to_owned(),
            segment: segment.map(|id| id.0),
            detail,
            applied,
        });
    }
}

impl<S: Seams> Coordinator<S> {
    fn new(seams: S, config: Config) -> Self {
        Self { seams, config, memory: Mutex::default() }
    }

    fn placer(&self, metadata: &Metadata) -> Placer {
        Placer::new(metadata, &self.seams.live(), &self.config.spread_label)
    }

    /// One request to each live node, whatever the number of segments.
    async fn reports(&self, applied: u64) -> Reports {
        let ask = async |disk| Some((disk, within(self.config.probe_timeout, self.seams.report(disk, applied)).await?));
        join_all(self.seams.live().into_keys().map(ask)).await.into_iter().flatten().collect()
    }

    /// The members that have been dead or sick for the whole grace period, as far as this node has seen.
    fn gone(&self, metadata: &Metadata) -> BTreeSet<DiskId> {
        let live = self.seams.live();
        let dead: Vec<_> =
            metadata.members().keys().copied().filter(|disk| live.get(disk).is_none_or(|node| node.is_sick)).collect();
        let since = &mut self.memory.lock().dead_since;
        *since = dead.into_iter().map(|disk| (disk, since.get(&disk).copied().unwrap_or_else(Instant::now))).collect();
        since.iter().filter(|(_, since)| since.elapsed() >= self.config.repair_grace).map(|(disk, _)| *disk).collect()
    }

    /// Submits commands, seals first. It goes on past a rejection, and abandons the rest on a timeout.
    ///
    /// Returns the segments whose commands were applied.
    async fn submit(&self, pass: &mut Pass, mut plan: Vec<Planned>) -> BTreeSet<SegmentId> {
        plan.sort_by_key(|planned| !is_part_of_a_seal(&planned.command));
        let (mut outcomes, mut applied) = (Vec::new(), BTreeSet::new());
        for write in plan.chunks(COMMANDS_PER_WRITE) {
            let Some(more) = self.seams.apply(write.iter().map(|planned| planned.command.clone()).collect()).await
            else {
                tracing::warn!("the control plane did not answer, so the heal pass gives up its remaining commands");
                pass.again = true;
                break;
            };
            outcomes.extend(more);
        }
        for (index, Planned { action, segment, detail, .. }) in plan.into_iter().enumerate() {
            let outcome = outcomes.get(index);
            match outcome {
                Some(Ok(())) => {
                    tracing::debug!(action, ?segment, "{detail}");
                    applied.extend(segment);
                }
                Some(Err(rejection)) => {
                    pass.rejected = true;
                    if self.memory.lock().logged_rejections.insert((action, kind_of(*rejection))) {
                        tracing::info!(action, ?segment, "a heal command was rejected: {rejection}");
                    }
                }
                None => {}
            }
            pass.note(action, segment, detail, outcome == Some(&Ok(())));
        }
        applied
    }

    /// A pass that applied something with no rejection lets each kind of rejection be logged again.
    fn conclude(&self, pass: &Pass) {
        if !pass.rejected && pass.report.actions.iter().any(|action| action.applied) {
            self.memory.lock().logged_rejections.clear();
        }
    }
}

fn is_part_of_a_seal(command: &Command) -> bool {
    matches!(
        command,
        Command::BeginSeal { .. } | Command::Seal { .. } | Command::SealThin { .. } | Command::SealByForce { .. }
    )
}

fn kind_of(rejection: Rejection) -> &'static str {
    match rejection {
        Rejection::AlreadySealed(_) => "sealed",
        Rejection::NotFound => "missing",
        Rejection::Superseded => "superseded",
        _ => "other",
    }
}

/// `None` if the node cannot be reached, or does not answer in time.
async fn within<T>(limit: Duration, call: impl Future<Output = Option<T>>) -> Option<T> {
    timeout(limit, call).await.ok().flatten()
}

fn trouble(metadata: &Metadata, segment: &Segment, reason: String) -> Trouble {
    let topic = metadata.topic(segment.topic).map(|topic| topic.name.clone()).unwrap_or_default();
    Trouble { topic, range: segment.range.0, segment: segment.id.0, reason }
}
