//! Taking runs from a primary.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use waxwing_raft::{DiskId, State};
use waxwing_storage::{End, Error, Run, SegmentId};

use super::{Refusal, Replication};
use crate::peer::{Responder, request};

/// Frames, as the payload, that start at `from`. The answer is the copy's new end, once it is durable.
#[derive(Serialize, Deserialize)]
pub(super) struct Append {
    pub segment: SegmentId,
    pub from: End,
}
request!(Append on Write => Result<End, Refusal>);

pub(super) fn register(node: &Arc<Replication>) {
    let follower = node.clone();
    node.control
        .peers
        .handle_in_order(move |primary, append, frames, responder| follower.follow(primary, append, frames, responder));
}

impl Replication {
    fn follow(
        self: &Arc<Self>,
        primary: DiskId,
        Append { segment: id, from }: Append,
        frames: Bytes,
        responder: Responder<Append>,
    ) {
        let refuse = |responder: Responder<Append>, refusal| responder.reply(&Err(refusal), Bytes::new());
        let Ok(run) = Run::verify(from, frames) else {
            tracing::warn!(segment = %id, "frames from a primary were corrupted on the way");
            return refuse(responder, Refusal::Unreachable);
        };
        // The lock is held until the append is queued, so it cannot come after the copy's deletion.
        let metadata = self.control.metadata();
        if id >= metadata.next_segment() {
            // Waiting with the frames would reorder them. The primary starts again from the answer.
            let node = self.clone();
            return self.control.tasks.spawn(async move {
                node.hear_of(id).await;
                refuse(responder, Error::EndsAt(End::EMPTY).into());
            });
        }
        let is_active_here = |segment: &waxwing_raft::Segment| {
            segment.state == State::Active && segment.primary == primary && segment.involves(self.control.me)
        };
        if !metadata.segment(id).is_some_and(is_active_here) {
            return refuse(responder, Refusal::Moved);
        }
        let diverged = self.diverged.clone();
        self.append(id, run, move |appended| {
            let appended = match appended {
                Err(Error::EndsAt(end)) if end.bytes == from.bytes => {
                    diverged.lock().insert(id);
                    Err(Error::Damaged)
                }
                appended => appended,
            };
            responder.reply(&appended.map_err(Refusal::from), Bytes::new());
        });
    }
}
