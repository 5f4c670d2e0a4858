//! Ending a healthy segment: a roll, a split or a merge.
//!
//! The primary stops taking parts, and waits until an ack quorum holds its end. One command then records
//! the seal and opens what follows.
//!
//! No fence is waited for. Suppose that the primary stops at offset 500, and its commit point reaches 500. No
//! copy has more, and no seal may have less, so any seal that anyone makes is at 500. That stays true after a
//! restart, since no later boot leads the segment.
//!
//! If the command has not landed a moment later, the primary does fence its copy, so that the heal coordinator
//! finds the segment and finishes the job.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use waxwing_raft::{Closing, Command, Placement};
use waxwing_storage::{End, SegmentId};

use super::refusal::Refusal;
use crate::control::Control;
use crate::peer::request;

/// How long a primary is given to bring its followers up to its end.
const HALT_TIMEOUT: Duration = Duration::from_secs(3);

/// Has a primary stop for good. The reply is its end, once an ack quorum holds that.
#[derive(Serialize, Deserialize)]
pub(super) struct Halt(pub SegmentId);
request!(Halt on Control => Result<End, Refusal>);

/// Seals a segment and opens its successor. It succeeds too if someone else sealed it first.
pub(crate) async fn roll(control: &Control, segment: SegmentId) -> Result<(), Refusal> {
    let began = Instant::now();
    let closing = halt(control, segment).await?;
    let successor = place_successor(control, segment);
    // A rejection means that the segment has been sealed or deleted meanwhile.
    _ = control.propose(Command::Seal { closing, successor }).await.map_err(|_| Refusal::Unreachable)?;
    control.env.metrics.seal.observe(began.elapsed().as_secs_f64());
    Ok(())
}

/// Stops a segment's primary, wherever it is, and returns the end to seal it at.
pub(crate) async fn halt(control: &Control, id: SegmentId) -> Result<Closing, Refusal> {
    let segment = control.metadata().segment(id).cloned().ok_or(Refusal::Moved)?;
    let end = match segment.seal() {
        Some(seal) => seal,
        None => {
            let reply = control.peers.call_within(HALT_TIMEOUT, segment.primary, &Halt(id)).await;
            reply.unwrap_or(Err(Refusal::Unreachable))?
        }
    };
    tracing::debug!(step = "halted", segment = %id, offset = %end.offset, "a primary has stopped for a roll");
    Ok(Closing { segment: id, end })
}

/// `None` if too few nodes can take a copy now.
pub(crate) fn place_successor(control: &Control, id: SegmentId) -> Option<Placement> {
    let metadata = control.metadata();
    let segment = metadata.segment(id)?;
    control.placer(&metadata).succeed(&metadata, segment)
}
