//! Taking runs from a primary.
//!
//! A run names the end that it starts from, checksum included, and the store appends it only at that
//! very end. So a follower's copy is always a prefix of its primary's. A follower that ends elsewhere
//! says where, and the primary goes on from there.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use waxwing_raft::DiskId;
use waxwing_storage::{End, Error, Run, SegmentId};

use super::copies::Copies;
use super::refusal::Refusal;
use crate::control::Control;
use crate::peer::{Responder, request};

/// Frames, as the payload, that start at `from`. The reply is the copy's new end, once it is durable.
#[derive(Serialize, Deserialize)]
pub(super) struct Append {
    pub segment: SegmentId,
    pub from: End,
}
request!(Append on Write => Result<End, Refusal>);

struct Follower {
    control: Arc<Control>,
    copies: Arc<Copies>,
    /// Copies whose checksum differs from their primary's. The primary's window bounds how many can queue.
    diverged: mpsc::UnboundedSender<SegmentId>,
}

pub(super) fn serve(control: &Arc<Control>, copies: &Arc<Copies>) {
    let (diverged, to_condemn) = mpsc::unbounded_channel();
    control.tasks.spawn(condemn_diverged(copies.clone(), to_condemn));
    let follower = Follower { control: control.clone(), copies: copies.clone(), diverged };
    control.peers.handle_in_order(move |primary, append, frames, responder| {
        follower.append(primary, append, frames, responder);
    });
}

impl Follower {
    fn append(&self, primary: DiskId, Append { segment, from }: Append, frames: Bytes, responder: Responder<Append>) {
        let Ok(run) = Run::verify(from, frames) else {
            tracing::warn!(%segment, "frames from a primary were corrupted on the way");
            return responder.reply(&Err(Refusal::Unreachable), Bytes::new());
        };
        if !self.control.has_heard_of(segment) {
            return self.ask_to_start_again(segment, responder);
        }
        let diverged = self.diverged.clone();
        self.copies.append_as_follower(primary, segment, run, move |appended| {
            let reply = match appended {
                // The copy has the length that the run names, so it was refused for its checksum.
                Err(Refusal::Storage(Error::EndsAt(end))) if end.bytes == from.bytes => {
                    _ = diverged.send(segment);
                    Err(Error::Damaged.into())
                }
                appended => appended,
            };
            responder.reply(&reply, Bytes::new());
        });
    }

    /// For a run that has outrun this node's metadata. If the run itself waited, later runs could pass it.
    /// So it is dropped, and once the metadata has arrived the primary is told that the copy is empty.
    fn ask_to_start_again(&self, segment: SegmentId, responder: Responder<Append>) {
        let control = self.control.clone();
        self.control.tasks.spawn(async move {
            control.wait_to_hear_of(segment).await;
            responder.reply(&Err(Error::EndsAt(End::EMPTY).into()), Bytes::new());
        });
    }
}

/// A divergence is found on the store's own thread, which cannot start another change. So this task does.
async fn condemn_diverged(copies: Arc<Copies>, mut diverged: mpsc::UnboundedReceiver<SegmentId>) {
    while let Some(segment) = diverged.recv().await {
        if let Err(error) = copies.condemn(segment, "it differs from its primary's").await {
            tracing::warn!(%segment, %error, "damage to a copy could not be recorded");
        }
    }
}
