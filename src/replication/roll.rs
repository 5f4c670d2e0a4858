//! Ending a healthy segment: a roll, a split or a merge.
//!
//! The primary fences itself and waits until an ack quorum holds its end. One command then records
//! the seal and opens what follows. If that command never lands, the heal coordinator finds the fence.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use waxwing_raft::{Closing, Command};
use waxwing_storage::{End, SegmentId};

use super::primary::Event;
use super::{Refusal, Replication};
use crate::peer::request;

/// How long a primary is given to bring its followers up to its fence.
const HALT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Halt(SegmentId);
request!(Halt on Control => Result<End, Refusal>);

pub(super) fn register(node: &Arc<Replication>) {
    node.control.peers.handle(node, |node, Halt(segment)| async move {
        let (done, end) = oneshot::channel();
        node.primary(segment).await?.tell(Event::Halt(done));
        end.await.map_err(|_| Refusal::Moved)
    });
}

impl Replication {
    /// Stops a segment's primary, wherever it is, and returns the end to seal it at.
    pub async fn halt(&self, segment: SegmentId) -> Result<Closing, Refusal> {
        let (primary, seal) = self
            .control
            .metadata()
            .segment(segment)
            .map(|found| (found.primary, found.seal()))
            .ok_or(Refusal::Moved)?;
        let end = match seal {
            Some(end) => end,
            None => self
                .control
                .peers
                .call_within(HALT_TIMEOUT, primary, &Halt(segment))
                .await
                .ok_or(Refusal::Unreachable)??,
        };
        tracing::debug!(step = "halted", %segment, offset = %end.offset, "a primary has stopped for a roll");
        Ok(Closing { segment, end })
    }

    /// Seals a segment and opens its successor. It succeeds too if someone else sealed it first.
    pub async fn roll(&self, id: SegmentId) -> Result<(), Refusal> {
        let began = tokio::time::Instant::now();
        let closing = self.halt(id).await?;
        let successor = {
            let metadata = self.control.metadata();
            metadata.segment(id).and_then(|segment| self.control.placer(&metadata).succeed(&metadata, segment))
        };
        _ = self.control.propose(Command::Seal { closing, successor }).await.map_err(|_| Refusal::Unreachable)?;
        self.control.env.metrics.seal.observe(began.elapsed().as_secs_f64());
        Ok(())
    }
}
