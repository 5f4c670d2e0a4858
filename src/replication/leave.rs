//! A graceful stop: rolling away what this node leads, and staying until no one sends it produces.
//!
//! A node that has not yet heard of a roll still forwards to the old primary. A refusal costs it a
//! retry, but a closed connection would leave its producer in doubt.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use waxwing_raft::DiskId;
use waxwing_storage::SegmentId;

use super::Replication;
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

pub(super) fn register(node: &Arc<Replication>) {
    node.control.peers.handle(node, |_, Flush| async {});
    node.control.peers.handle(node, |node, Leave { from, newest }| async move {
        node.hear_of(newest).await;
        node.control.peers.call_within(LEAVE_TIMEOUT, from, &Flush).await;
    });
}

impl Replication {
    /// Takes no new copies from now on, and rolls each segment led here that can go elsewhere.
    pub async fn step_down(&self) {
        self.stopping.store(true, Relaxed);
        self.announce();
        for _ in 0..ROUNDS {
            if !self.control.has_quorum() {
                return;
            }
            let rolls = join_all(self.movable().into_iter().map(|id| self.roll(id))).await;
            for error in rolls.into_iter().filter_map(Result::err) {
                tracing::warn!(%error, "a segment was not rolled away, and will be failed over");
            }
            self.take_leave().await;
            if self.movable().is_empty() {
                return;
            }
        }
    }

    fn movable(&self) -> Vec<SegmentId> {
        let mut led: Vec<_> = self.primaries.lock().keys().copied().collect();
        let metadata = self.control.metadata();
        led.retain(|id| {
            let unsealed = metadata.segment(*id).filter(|segment| segment.seal().is_none());
            unsealed.and_then(|segment| self.control.placer(&metadata).succeed(&metadata, segment)).is_some()
        });
        led
    }

    async fn take_leave(&self) {
        let Some(newest) = self.control.metadata().next_segment().0.checked_sub(1).map(SegmentId) else { return };
        let leave = Leave { from: self.control.me, newest };
        let others: Vec<_> = self.control.liveness.now().keys().copied().filter(|disk| *disk != leave.from).collect();
        join_all(others.into_iter().map(|disk| self.control.peers.call_within(LEAVE_TIMEOUT, disk, &leave))).await;
    }
}
