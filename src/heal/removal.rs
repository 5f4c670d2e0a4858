//! What removing a node would put at risk.
//!
//! A removed node never answers again. So each unsealed segment that it holds needs enough other
//! replicas for a safe seal, and each sealed one needs a whole copy elsewhere. A copy that cannot be
//! asked about now does not count.

use std::collections::BTreeSet;

use waxwing_raft::{DiskId, Metadata, Segment};
use waxwing_storage::SegmentId;

use super::blocked::{describe_copies, trouble};
use super::cases::{self, Question};
use super::census::Census;
use super::cluster::Cluster;
use super::failover::{self, Statuses};
use super::observation::Horizon;
use super::seams::Seams;
use crate::api::Trouble;

/// The segments whose records may be lost with the node `leaving`.
pub(super) async fn at_risk_without(cluster: &Cluster<impl Seams>, leaving: DiskId) -> Vec<Trouble> {
    let mut at_risk = unsealable_without(cluster, leaving).await;
    at_risk.extend(unreadable_without(cluster, leaving).await);
    at_risk
}

/// The unsealed segments whose other replicas are too few to seal by.
async fn unsealable_without(cluster: &Cluster<impl Seams>, leaving: DiskId) -> Vec<Trouble> {
    let held: Vec<Segment> =
        cluster.seams.metadata().unsealed().filter(|segment| segment.involves(leaving)).cloned().collect();
    let held: Vec<&Segment> = held.iter().collect();
    let staying = staying_nodes(cluster, leaving);
    let mut probes = cases::ask_replicas(cluster, Question::Probe, &held, &staying).await;

    let metadata = cluster.seams.metadata();
    let mut at_risk = Vec::new();
    for segment in held {
        let copies = probes.remove(&segment.id).unwrap_or_default();
        let is_still_unsealed = metadata.segment(segment.id).is_some_and(|current| current.seal().is_none());
        if is_still_unsealed && !failover::may_fence(&metadata, segment, &copies) {
            at_risk.push(explain_unsealable(&metadata, segment, leaving, &copies));
        }
    }
    at_risk
}

/// The other live members. A node that has just been removed may still answer, and must not count.
fn staying_nodes(cluster: &Cluster<impl Seams>, leaving: DiskId) -> BTreeSet<DiskId> {
    let live = cluster.seams.live();
    let metadata = cluster.seams.metadata();
    live.into_keys().filter(|disk| *disk != leaving && metadata.members().contains_key(disk)).collect()
}

fn explain_unsealable(metadata: &Metadata, segment: &Segment, leaving: DiskId, copies: &Statuses) -> Trouble {
    let others: Vec<DiskId> = segment.replicas.iter().copied().filter(|disk| *disk != leaving).collect();
    let reason = if others.is_empty() {
        "that node has the only copy".to_owned()
    } else {
        let states = describe_copies(metadata, &others, copies);
        format!("too few of its other copies could decide where it ends: {states}")
    };
    trouble(metadata, segment, reason)
}

/// The sealed segments of which no other node is known to have a whole copy.
async fn unreadable_without(cluster: &Cluster<impl Seams>, leaving: DiskId) -> Vec<Trouble> {
    let horizon = Horizon::of(&cluster.seams.metadata());
    let reports = cluster.reports(cluster.seams.applied()).await;

    let metadata = cluster.seams.metadata();
    let census = Census::new(cluster, &metadata, &reports);
    let mut at_risk = Vec::new();
    for segment in metadata.segments_from(SegmentId(0)) {
        let has_records = !segment.lost && segment.end_offset().is_some_and(|end| end > segment.base);
        if !has_records || !segment.replicas.contains(&leaving) || !horizon.covers(segment.id) {
            continue;
        }
        let copies = census.copies_of(segment);
        let is_whole_elsewhere = copies.whole().any(|disk| disk != leaving);
        if !is_whole_elsewhere {
            let reason = format!("no other node is known to have a whole copy: {}", copies.describe(&metadata));
            at_risk.push(trouble(&metadata, segment, reason));
        }
    }
    at_risk
}
