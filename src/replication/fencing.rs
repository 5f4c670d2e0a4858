//! What a failover asks of a replica before it seals: how its copies stand, and to fence them.

use std::sync::Arc;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use waxwing_storage::{Error, Health, SegmentId, Status};

use super::copies::Copies;
use super::refusal::Refusal;
use crate::control::Control;
use crate::peer::request;

/// Asks how copies stand, and closes nothing. `None` for a copy that is settled.
#[derive(Serialize, Deserialize)]
pub(crate) struct Probe(pub Vec<SegmentId>);
request!(Probe on Control => Vec<Option<Status>>);

/// Fences copies. `None` for one that could not be fenced; a damaged one has that for its health.
#[derive(Serialize, Deserialize)]
pub(crate) struct Fence(pub Vec<SegmentId>);
request!(Fence on Control => Vec<Option<Status>>);

pub(super) fn serve(control: &Control, copies: &Arc<Copies>) {
    control.peers.handle(copies, |copies, Probe(segments)| async move {
        segments.into_iter().map(|segment| copies.status(segment)).collect()
    });
    control.peers.handle(copies, |copies, Fence(segments)| async move {
        let fenced = join_all(segments.into_iter().map(|segment| copies.fence(segment))).await;
        fenced.into_iter().map(status_after_fence).collect()
    });
}

fn status_after_fence(fenced: Result<Status, Refusal>) -> Option<Status> {
    match fenced {
        Ok(status) => Some(status),
        Err(Refusal::Storage(Error::Damaged)) => Some(Status { health: Health::Damaged, ..Status::default() }),
        Err(_) => None,
    }
}
