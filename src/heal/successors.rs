//! The last step of a sealing pass: the ranges that have no segment to write to.
//!
//! A seal normally opens the range's next segment in the same command. It does not if too few nodes
//! were up to place one, and then a later pass opens it here. Nor does it in a topic that is being
//! deleted. That deletion is finished here, once all the topic's segments are sealed.

use waxwing_raft::{Command, Metadata, Range, Topic};

use super::cluster::Cluster;
use super::pass::{Action, Pass, Planned};
use super::seams::Seams;
use crate::api::Trouble;
use crate::control::Placer;

pub(super) async fn open_missing_and_finish_deletions(cluster: &Cluster<impl Seams>, pass: &mut Pass) {
    let plan = plan(cluster, pass);
    cluster.submit(pass, plan).await;
}

/// A range whose next segment cannot be placed is noted in `pass` as blocked.
fn plan(cluster: &Cluster<impl Seams>, pass: &mut Pass) -> Vec<Planned> {
    let metadata = cluster.seams.metadata();
    let mut placer = cluster.placer(&metadata);
    let mut full_disks_too = Placer::with_full_disks(&metadata, &cluster.seams.live(), &cluster.config.spread_label);
    let lacks_segment = |range: &Range| metadata.head(range).is_none();

    let mut plan = Vec::new();
    for topic in metadata.topics() {
        if topic.deleting {
            if topic.open_ranges().all(lacks_segment) {
                plan.push(finish_deletion(topic));
            }
            continue;
        }
        for range in topic.open_ranges().filter(|range| lacks_segment(range)) {
            let wanted = metadata.wanted(&topic.settings);
            let mut placement = placer.place(wanted);
            if placement.is_none() && is_worth_opening_on_full_disks(&metadata, range) {
                placement = full_disks_too.place(wanted);
            }
            let Some(placement) = placement else {
                pass.blocked.push(lacks_nodes(topic, range, wanted));
                continue;
            };
            let after = range.segments.back().copied();
            plan.push(Planned {
                action: Action::Open,
                segment: None,
                detail: format!("a segment for range {} of {}", range.id, topic.name),
                command: Command::Open { topic: topic.id, range: range.id, after, placement },
            });
        }
    }
    plan
}

/// Retention keeps a range's last records until a later segment has committed the producer table. On
/// full disks that would keep them full for ever, so a segment is opened even if it can take nothing
/// but that table. One such segment is enough.
fn is_worth_opening_on_full_disks(metadata: &Metadata, range: &Range) -> bool {
    let last_written = metadata.chain(range).rfind(|segment| segment.seal().is_some_and(|seal| seal.bytes > 0));
    let holds_only_the_table = last_written.is_some_and(|segment| segment.end_offset() == Some(segment.base));
    !holds_only_the_table
}

fn finish_deletion(topic: &Topic) -> Planned {
    Planned {
        action: Action::Delete,
        segment: None,
        detail: format!("topic {}", topic.name),
        command: Command::FinishDelete { topic: topic.id },
    }
}

fn lacks_nodes(topic: &Topic, range: &Range, wanted: usize) -> Trouble {
    let majority = waxwing_raft::ack_quorum(wanted);
    let last_segment = range.segments.back().copied().unwrap_or_default();
    Trouble {
        topic: topic.name.clone(),
        range: range.id.0,
        segment: last_segment.0,
        reason: format!("a new segment needs {majority} connected nodes that are up and have space"),
    }
}
