//! A graceful stop: rolling away what this node leads, and staying until no one sends it produces.
//!
//! A node that has not yet heard of a roll still forwards to the old primary. A refusal costs it a
//! retry, but a closed connection would leave its producer in doubt.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use waxwing_raft::DiskId;
use waxwing_storage::SegmentId;

use super::primaries::Primaries;
use super::roll;
use crate::control::Control;
use crate::peer::request;

/// How long the other nodes are given to stop forwarding.
const LEAVE_TIMEOUT: Duration = Duration::from_millis(1500);
/// A node that had not heard of the stop may open a segment here during the first round of rolls.
const ROUNDS: usize = 2;

/// Answered once the receiver has heard of `newest`, and the sender has taken all that was forwarded before that.
#[derive(Serialize, Deserialize)]
struct Leave {
    from: DiskId,
    newest: SegmentId,
}
request!(Leave on Control => ());

/// Does nothing, but queues behind forwarded produces.
#[derive(Serialize, Deserialize)]
struct Flush;
request!(Flush on Write => ());

pub(super) fn serve(control: &Arc<Control>) {
    control.peers.handle(&(), |(), Flush| async {});
    control.peers.handle(control, |control, Leave { from, newest }| async move {
        control.wait_to_hear_of(newest).await;
        control.peers.call_within(LEAVE_TIMEOUT, from, &Flush).await;
    });
}

/// Rolls each segment led here that can go elsewhere. The node must have announced that it takes no new copies.
pub(super) async fn roll_away(control: &Control, primaries: &Primaries) {
    for _ in 0..ROUNDS {
        if !control.has_quorum() {
            return;
        }
        let segments = movable(control, primaries);
        let rolls = join_all(segments.into_iter().map(|segment| roll::roll(control, segment))).await;
        for error in rolls.into_iter().filter_map(Result::err) {
            tracing::warn!(%error, "a segment was not rolled away, and will be failed over");
        }
        wait_for_forwarding_to_end(control).await;
        if movable(control, primaries).is_empty() {
            return;
        }
    }
}

fn movable(control: &Control, primaries: &Primaries) -> Vec<SegmentId> {
    let is_unsealed = |id| control.metadata().segment(id).is_some_and(|segment| segment.seal().is_none());
    let mut segments = primaries.segments();
    segments.retain(|&id| is_unsealed(id) && roll::place_successor(control, id).is_some());
    segments
}

async fn wait_for_forwarding_to_end(control: &Control) {
    let Some(newest) = control.metadata().next_segment().0.checked_sub(1) else { return };
    let leave = Leave { from: control.me, newest: SegmentId(newest) };
    let others: Vec<_> = control.liveness.now().keys().copied().filter(|disk| *disk != control.me).collect();
    join_all(others.into_iter().map(|disk| control.peers.call_within(LEAVE_TIMEOUT, disk, &leave))).await;
}
