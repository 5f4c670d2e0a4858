//! The coordinator's handle on the cluster: what every job needs in order to ask nodes and submit commands.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use waxwing_raft::{Command, CommandResult, DiskId, Metadata};
use waxwing_storage::SegmentId;

use super::pass::{Attempt, Pass, Planned, RejectionLog};
use super::seams::{Call, Seams};
use crate::Config;
use crate::control::Placer;
use crate::replication::report::Report;

/// The most commands in one write to the control plane.
pub(super) const COMMANDS_PER_WRITE: usize = 256;

/// The reports of the nodes that gave one. A report lists only a node's exceptions, such as a damaged copy.
pub(super) type Reports = BTreeMap<DiskId, Report>;

/// Segments, grouped by the node that is to be asked about them.
pub(super) type SegmentsByNode = BTreeMap<DiskId, Vec<SegmentId>>;

pub(super) struct Cluster<S> {
    pub seams: S,
    pub config: Config,
    /// Since when each member has been dead or sick, as far as this node has seen.
    absent_since: Mutex<BTreeMap<DiskId, Instant>>,
    rejections: RejectionLog,
}

impl<S: Seams> Cluster<S> {
    pub fn new(seams: S, config: Config) -> Self {
        Self { seams, config, absent_since: Mutex::default(), rejections: RejectionLog::default() }
    }

    pub fn placer(&self, metadata: &Metadata) -> Placer {
        Placer::new(metadata, &self.seams.live(), &self.config.spread_label)
    }

    /// Asks each live node for its report, which it gives once it has applied the control plane's log up to `applied`.
    ///
    /// That is one request to each node, whatever the number of segments.
    pub async fn reports(&self, applied: u64) -> Reports {
        let ask = async |disk| {
            let report = within(self.config.probe_timeout, self.seams.report(disk, applied)).await?;
            Some((disk, report))
        };
        let reports = join_all(self.seams.live().into_keys().map(ask)).await;
        reports.into_iter().flatten().collect()
    }

    /// Asks each live node for its report at once, however far its metadata lags.
    pub async fn reports_without_waiting(&self) -> Reports {
        const START_OF_LOG: u64 = 0;
        self.reports(START_OF_LOG).await
    }

    /// Starts the grace period of each member that is newly dead or sick, and ends that of each that is well again.
    pub fn track_absences(&self, metadata: &Metadata) {
        let live = self.seams.live();
        let is_absent = |disk: &DiskId| live.get(disk).is_none_or(|node| node.is_sick);
        let absent: BTreeSet<DiskId> = metadata.members().keys().copied().filter(is_absent).collect();

        let mut absent_since = self.absent_since.lock();
        absent_since.retain(|disk, _| absent.contains(disk));
        for disk in absent {
            absent_since.entry(disk).or_insert_with(Instant::now);
        }
    }

    /// The members that have been dead or sick for the whole grace period.
    pub fn gone(&self, metadata: &Metadata) -> BTreeSet<DiskId> {
        self.track_absences(metadata);
        let absent_since = self.absent_since.lock();
        let past_grace = absent_since.iter().filter(|(_, since)| since.elapsed() >= self.config.repair_grace);
        past_grace.map(|(disk, _)| *disk).collect()
    }

    /// Submits commands to the control plane, seals first, and notes in `pass` what came of each.
    ///
    /// Returns the segments whose commands were applied.
    pub async fn submit(&self, pass: &mut Pass, mut plan: Vec<Planned>) -> BTreeSet<SegmentId> {
        plan.sort_by_key(|planned| !is_part_of_a_seal(&planned.command));
        let results = self.write(&plan).await;
        if results.len() < plan.len() {
            tracing::warn!("the control plane did not answer, so the heal pass gives up its remaining commands");
            pass.again = true;
        }

        let mut changed = BTreeSet::new();
        let mut results = results.into_iter();
        for planned in plan {
            let applied = match results.next() {
                Some(Ok(())) => {
                    tracing::debug!(action = planned.action.name(), segment = ?planned.segment, "{}", planned.detail);
                    changed.extend(planned.segment);
                    true
                }
                Some(Err(rejection)) => {
                    self.rejections.log(&planned, rejection);
                    pass.had_rejection = true;
                    false
                }
                None => false,
            };
            let Planned { action, segment, detail, .. } = planned;
            pass.attempts.push(Attempt { action, segment, detail, applied });
        }
        changed
    }

    /// Goes on past a rejection, but stops at a write that gets no answer, so there may be fewer results than commands.
    async fn write(&self, plan: &[Planned]) -> Vec<CommandResult> {
        let mut results = Vec::new();
        for chunk in plan.chunks(COMMANDS_PER_WRITE) {
            let commands = chunk.iter().map(|planned| planned.command.clone()).collect();
            let Some(chunk_results) = self.seams.apply(commands).await else { break };
            results.extend(chunk_results);
        }
        results
    }

    /// Ends a pass. After one that made progress with no rejection, the next rejection is news, and is logged.
    pub fn conclude(&self, pass: &Pass) {
        if pass.changed_anything() && !pass.had_rejection {
            self.rejections.reset();
        }
    }
}

fn is_part_of_a_seal(command: &Command) -> bool {
    matches!(
        command,
        Command::BeginSeal { .. } | Command::Seal { .. } | Command::SealThin { .. } | Command::SealByForce { .. }
    )
}

/// Makes a call with a time limit. `None` if the node cannot be reached, or does not answer in time.
pub(super) async fn within<T>(limit: Duration, call: impl Call<T>) -> Option<T> {
    timeout(limit, call).await.unwrap_or(None)
}

/// What one node said about one segment.
pub(super) struct Reply<T> {
    pub disk: DiskId,
    pub segment: SegmentId,
    pub value: T,
}

/// Asks all the nodes at the same time, each in one request, about their segments.
///
/// A node answers with one value for each segment, in order. One that does not answer within `limit` is left out.
pub(super) async fn ask_each<T, C: Call<Vec<T>>>(
    nodes: SegmentsByNode,
    limit: Duration,
    ask: impl Fn(DiskId, Vec<SegmentId>) -> C,
) -> Vec<Reply<T>> {
    let ask_one = async |(disk, segments): (DiskId, Vec<SegmentId>)| {
        let values = within(limit, ask(disk, segments.clone())).await.unwrap_or_default();
        segments.into_iter().zip(values).map(move |(segment, value)| Reply { disk, segment, value })
    };
    let replies = join_all(nodes.into_iter().map(ask_one)).await;
    replies.into_iter().flatten().collect()
}
