//! Rolling a healthy segment because a better set of replicas is to be had.
//!
//! An active segment's replicas never change. One that opened on two nodes while the third was down
//! would need both for every write until it filled up. So it is rolled when the third returns. So is a
//! segment on a node that is draining or long dead, one whose topic now wants another count, and one
//! that opened with two copies in one zone while another zone was down.
//!
//! A segment is also rolled if its primary leads at least two more than another node does. That is how a node
//! that has joined comes to lead its share: 4, 4, 4 and 0 become 3, 3, 3 and 3.
//!
//! A roll loses nothing, so the only danger is rolling for ever. A segment with the right count is
//! therefore rolled only if its successor would be strictly better.
//!
//! A node that returns may leave thousands of segments to widen. So a pass halts a batch of primaries at
//! the same time, and their seals share writes to the control plane.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;
use waxwing_raft::{Closing, Command, DiskId, Metadata, Placement, Segment, State};
use waxwing_storage::SegmentId;

use crate::control::Placer;
use crate::heal::cluster::{COMMANDS_PER_WRITE, Cluster};
use crate::heal::pass::{Action, Attempt, Pass, Planned};
use crate::heal::seams::Seams;

const DETAIL: &str = "a better set of replicas is available";

pub(super) async fn run(cluster: &Cluster<impl Seams>, pass: &mut Pass) {
    let mut segments = segments_to_widen(cluster);
    // Those rolls move primaries too, so the counts are looked at only once they are done.
    if segments.is_empty() {
        segments = segments_to_hand_over(cluster);
    }
    roll_all(cluster, pass, segments).await;
}

pub(super) async fn roll_all(cluster: &Cluster<impl Seams>, pass: &mut Pass, segments: Vec<SegmentId>) {
    let began = Instant::now();
    let halts = FuturesUnordered::new();
    for segment in segments {
        halts.push(async move { (segment, cluster.seams.halt(segment).await) });
    }

    // A halted primary's producers wait for its seal, so no seal waits for a slower halt.
    let mut halts = halts.ready_chunks(COMMANDS_PER_WRITE);
    while let Some(finished) = halts.next().await {
        let mut closings = Vec::new();
        for (segment, closing) in finished {
            match closing {
                Some(closing) => closings.push(closing),
                None => pass.attempts.push(failed_roll(segment)),
            }
        }
        let plan = plan_seals(cluster, &closings);
        let rolled = cluster.submit(pass, plan).await;
        pass.roll_times.extend(rolled.iter().map(|_| began.elapsed()));
        pass.again |= !rolled.is_empty();
    }
}

fn failed_roll(segment: SegmentId) -> Attempt {
    Attempt { action: Action::Roll, segment: Some(segment), detail: DETAIL.into(), applied: false }
}

/// One placer serves them all, so that each successor is placed knowing where the last one went.
fn plan_seals(cluster: &Cluster<impl Seams>, closings: &[Closing]) -> Vec<Planned> {
    let metadata = cluster.seams.metadata();
    let mut placer = cluster.placer(&metadata);
    let mut plan = Vec::new();
    for &closing in closings {
        let Some(segment) = metadata.segment(closing.segment) else { continue };
        let command = Command::Seal { closing, successor: placer.succeed(&metadata, segment) };
        plan.push(Planned { action: Action::Roll, segment: Some(segment.id), detail: DETAIL.into(), command });
    }
    plan
}

/// The segments whose successors would even out the primaries, and have replicas that are no worse.
fn segments_to_hand_over(cluster: &Cluster<impl Seams>) -> Vec<SegmentId> {
    let metadata = cluster.seams.metadata();
    let gone = cluster.gone(&metadata);
    let mut placer = cluster.placer(&metadata);
    let mut segments = Vec::new();
    for segment in metadata.unsealed().filter(|segment| segment.state == State::Active) {
        if !placer.has_uneven_primaries() || segments.len() == cluster.config.heal_batch {
            break;
        }
        let mut afterwards = placer.clone();
        let Some(Placement(successor)) = afterwards.succeed(&metadata, segment) else { continue };
        let Some(busy) = placer.primaries_of(segment.primary) else { continue };
        let evens_out = placer.primaries_of(successor[0]).is_some_and(|idle| idle + 2 <= busy);
        let quality = |replicas| Quality::of(&metadata, &placer, &gone, replicas);
        if evens_out && quality(&successor) >= quality(&segment.replicas) {
            placer = afterwards;
            segments.push(segment.id);
        }
    }
    segments
}

fn segments_to_widen(cluster: &Cluster<impl Seams>) -> Vec<SegmentId> {
    let metadata = cluster.seams.metadata();
    let live = cluster.seams.live();
    let placer = cluster.placer(&metadata);
    let gone = cluster.gone(&metadata);

    // A roll is led by the primary, so it needs a live one.
    let with_live_primary = metadata.unsealed().filter(|segment| live.contains_key(&segment.primary));
    let to_roll = with_live_primary.filter(|segment| should_roll(&metadata, &placer, &gone, segment));
    to_roll.map(|segment| segment.id).take(cluster.config.heal_batch).collect()
}

fn should_roll(metadata: &Metadata, placer: &Placer, gone: &BTreeSet<DiskId>, segment: &Segment) -> bool {
    if segment.state != State::Active {
        return false;
    }
    let (topic, _) = metadata.home_of(segment);
    let wanted = metadata.wanted(&topic.settings);
    let has_outdated_count = segment.ack_quorum != waxwing_raft::ack_quorum(wanted) || segment.replicas.len() > wanted;

    let current = Quality::of(metadata, placer, gone, &segment.replicas);
    let ideal = Quality { lasting_replicas: wanted, has_lasting_primary: true, spread: Reverse(0) };
    if current == ideal && !has_outdated_count {
        return false;
    }
    let Some(Placement(successor)) = placer.clone().succeed(metadata, segment) else { return false };
    has_outdated_count || Quality::of(metadata, placer, gone, &successor) > current
}

/// How good a set of replicas is. A node is lasting if it is neither draining nor gone. The first field weighs most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Quality {
    lasting_replicas: usize,
    has_lasting_primary: bool,
    /// The fewer pairs of replicas share a zone, the better.
    spread: Reverse<usize>,
}

impl Quality {
    /// The first of `replicas` is the primary.
    fn of(metadata: &Metadata, placer: &Placer, gone: &BTreeSet<DiskId>, replicas: &[DiskId]) -> Self {
        let is_lasting = |disk: &DiskId| {
            let is_staying_member = metadata.members().get(disk).is_some_and(|member| !member.draining);
            is_staying_member && !gone.contains(disk)
        };
        Self {
            lasting_replicas: replicas.iter().filter(|disk| is_lasting(disk)).count(),
            has_lasting_primary: is_lasting(&replicas[0]),
            spread: Reverse(placer.crowding(replicas)),
        }
    }
}
