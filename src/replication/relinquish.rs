//! Ending a segment at its commit point, without waiting for any disk.
//!
//! A primary acknowledges and serves nothing past its commit point. Once it has promised never to
//! move that point again, a seal there covers every ack, and an ack quorum of disks holds all of it.
//! The promise needs no fence: it lasts as long as the process, and no later boot leads the segment.
//! So this works on a primary whose disk has hung, and on one whose followers cannot be filled.

use std::sync::Arc;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use waxwing_raft::Closing;
use waxwing_storage::{End, SegmentId};

use super::Replication;
use super::primary::Event;
use crate::peer::request;

/// Has a primary stop for good, and asks for its commit points. `None` for a segment that this boot does not lead.
#[derive(Serialize, Deserialize)]
pub(crate) struct Relinquish(pub Vec<SegmentId>);
request!(Relinquish on Control => Vec<Option<End>>);

/// Tells a primary of seals recorded at its commit points. A sick node may not get to apply them, and
/// its producers wait to hear that their last records are not stored and can be sent again.
#[derive(Serialize, Deserialize)]
pub(crate) struct Ended(pub Vec<Closing>);
request!(Ended on Control => ());

pub(super) fn register(node: &Arc<Replication>) {
    node.control.peers.handle(node, |node, Relinquish(segments)| async move {
        join_all(segments.into_iter().map(|segment| node.relinquish(segment))).await
    });
    node.control.peers.handle(node, |node, Ended(closings)| async move {
        for Closing { segment, end } in closings {
            node.tell_primary(segment, Event::Sealed(Some(end)));
        }
    });
}

impl Replication {
    async fn relinquish(&self, segment: SegmentId) -> Option<End> {
        let (done, commit) = oneshot::channel();
        self.tell_primary(segment, Event::Relinquish(done));
        commit.await.ok()
    }

    fn tell_primary(&self, segment: SegmentId, event: Event) {
        if let Some(primary) = self.primaries.lock().get(&segment) {
            primary.tell(event);
        }
    }
}
