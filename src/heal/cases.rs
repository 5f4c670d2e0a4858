//! Finding the segments that must end, and putting questions to their replicas.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use waxwing_raft::{DiskId, Segment};
use waxwing_storage::SegmentId;

use super::cluster::{Cluster, Reply, SegmentsByNode, ask_each, within};
use super::failover::{self, Cause, Findings, Statuses};
use super::progress::NewSegments;
use super::seams::Seams;

/// A segment that must end.
pub(super) struct Case {
    pub segment: Segment,
    pub cause: Cause,
    /// What its replicas said to the last question that was put to them.
    pub copies: Statuses,
}

/// The segments that must end, and the nodes that can be asked about them.
pub(super) struct Found {
    pub cases: Vec<Case>,
    pub reachable: BTreeSet<DiskId>,
}

/// Both questions are answered with a copy's end and health.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Question {
    /// Changes nothing.
    Probe,
    /// First closes the copy to appends, for good.
    Fence,
}

/// What an earlier search of the same pass has found, and need not be found again.
#[derive(Default)]
pub(super) struct Known {
    segments: BTreeSet<SegmentId>,
    reachable: BTreeSet<DiskId>,
}

impl Found {
    pub fn to_known(&self) -> Known {
        let segments = self.cases.iter().map(|case| case.segment.id).collect();
        Known { segments, reachable: self.reachable.clone() }
    }
}

/// The cases that the metadata and the list of live nodes are enough to show, such as that of a dead primary.
pub(super) async fn find_without_reports(cluster: &Cluster<impl Seams>) -> Found {
    let reachable = cluster.seams.live().into_keys().collect();
    confirm(cluster, Findings { reachable, ..Findings::default() }, &BTreeSet::new()).await
}

/// Every case that is not known yet. This waits for a report from each live node.
pub(super) async fn find(cluster: &Cluster<impl Seams>, new_segments: &NewSegments, known: Known) -> Found {
    let live = cluster.seams.live();
    let reachable = live.keys().copied().chain(known.reachable).collect();
    let sick = live.iter().filter(|(_, node)| node.is_sick).map(|(disk, _)| *disk).collect();
    let (reports, unled) = tokio::join!(cluster.reports_without_waiting(), new_segments.find_unled(cluster));
    confirm(cluster, Findings { reachable, sick, reports, unled }, &known.segments).await
}

/// Judges the unsealed segments twice. The list of live nodes can be wrong, so in between, the
/// replicas that seem dead are pinged.
async fn confirm(cluster: &Cluster<impl Seams>, mut findings: Findings, left_out: &BTreeSet<SegmentId>) -> Found {
    let mut suspects = judge(cluster, &findings);
    suspects.retain(|case| !left_out.contains(&case.segment.id));
    if suspects.is_empty() {
        return Found { cases: Vec::new(), reachable: findings.reachable };
    }

    let replicas: BTreeSet<DiskId> = suspects.iter().flat_map(|case| case.segment.holders()).collect();
    let seemingly_dead = replicas.difference(&findings.reachable).copied().collect();
    let alive_after_all = ping(cluster, seemingly_dead).await;
    findings.reachable.extend(alive_after_all);

    // A segment that only the second judgement finds has not had its replicas pinged, so it waits for the next search.
    let suspected: BTreeSet<SegmentId> = suspects.iter().map(|case| case.segment.id).collect();
    let mut cases = judge(cluster, &findings);
    cases.retain(|case| suspected.contains(&case.segment.id));
    Found { cases, reachable: findings.reachable }
}

/// Returns the nodes that answered.
async fn ping(cluster: &Cluster<impl Seams>, nodes: Vec<DiskId>) -> Vec<DiskId> {
    let ping_one = async |disk| {
        within(cluster.config.probe_timeout, cluster.seams.ping(disk)).await?;
        Some(disk)
    };
    let answered = join_all(nodes.into_iter().map(ping_one)).await;
    answered.into_iter().flatten().collect()
}

/// Sickness ends a segment only if there are enough well nodes for its successor. Slow writes are better than none.
fn judge(cluster: &Cluster<impl Seams>, findings: &Findings) -> Vec<Case> {
    let metadata = cluster.seams.metadata();
    let well_nodes = cluster.placer(&metadata).without_sick();
    let can_move_to_well_nodes = |segment| well_nodes.clone().succeed(&metadata, segment).is_some();
    let sickness_aside = Findings { sick: BTreeSet::new(), ..findings.clone() };

    let mut cases = Vec::new();
    for segment in metadata.unsealed() {
        let mut cause = failover::cause(&metadata, segment, findings);
        if cause.is_some_and(Cause::is_sickness) && !can_move_to_well_nodes(segment) {
            cause = failover::cause(&metadata, segment, &sickness_aside);
        }
        if let Some(cause) = cause {
            cases.push(Case { segment: segment.clone(), cause, copies: Statuses::new() });
        }
    }
    cases
}

/// Puts a question to the reachable replicas of every case, and replaces its `copies` with what they say.
pub(super) async fn ask(
    cluster: &Cluster<impl Seams>,
    question: Question,
    cases: &mut [Case],
    reachable: &BTreeSet<DiskId>,
) {
    let segments: Vec<&Segment> = cases.iter().map(|case| &case.segment).collect();
    let mut statuses = ask_replicas(cluster, question, &segments, reachable).await;
    for case in cases {
        case.copies = statuses.remove(&case.segment.id).unwrap_or_default();
    }
}

/// Puts a question to the reachable replicas of some segments, in one request to each node.
///
/// A segment is left out of the result if none of its replicas answered.
pub(super) async fn ask_replicas(
    cluster: &Cluster<impl Seams>,
    question: Question,
    segments: &[&Segment],
    reachable: &BTreeSet<DiskId>,
) -> BTreeMap<SegmentId, Statuses> {
    let mut by_node = SegmentsByNode::new();
    for segment in segments {
        for disk in segment.holders().filter(|disk| reachable.contains(disk)) {
            by_node.entry(disk).or_default().push(segment.id);
        }
    }
    let ask_node = |disk, segments| async move {
        match question {
            Question::Probe => cluster.seams.probe(disk, segments).await,
            Question::Fence => cluster.seams.fence(disk, segments).await,
        }
    };
    let replies = ask_each(by_node, cluster.config.probe_timeout, ask_node).await;

    let mut statuses = BTreeMap::<SegmentId, Statuses>::new();
    for Reply { disk, segment, value } in replies {
        if let Some(status) = value {
            statuses.entry(segment).or_default().insert(disk, status);
        }
    }
    statuses
}
