//! Reading one key's records from a segment, with the same bounds and promises as any [read](super::reads).
//!
//! The node that has the copy does the searching, so only the key's records travel. A reply that has reached the seal or
//! the commit point ends with a frame that has no records, which tells the reader how far that is.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};
use waxwing_raft::{DiskId, Segment};
use waxwing_storage::{End, Frame, Search, SegmentId};

use super::reads::{QuorumCheck, REPLY_TIMEOUT, Reads, check_quorums, encode};
use super::refusal::Refusal;
use crate::peer::request;

#[derive(Serialize, Deserialize)]
struct SearchSealed {
    segment: SegmentId,
    seal: End,
    search: Search,
}
request!(SearchSealed on Read => Result<(), Refusal>);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SearchActive {
    pub segment: SegmentId,
    pub search: Search,
    /// How long to wait for a record with the key, if there is none.
    pub wait: Duration,
    /// It is made only before a reply with no records.
    pub check: QuorumCheck,
}
request!(SearchActive on Read => Result<(), Refusal>);

impl Reads {
    pub async fn search_sealed(&self, segment: &Segment, search: Search) -> Result<Vec<Frame>, Refusal> {
        let request = SearchSealed { segment: segment.id, seal: segment.seal().ok_or(Refusal::Moved)?, search };
        self.ask_any_replica(segment, &request, || self.search_sealed_here(&request)).await
    }

    pub async fn search_active(&self, primary: DiskId, request: SearchActive) -> Result<Vec<Frame>, Refusal> {
        if primary == self.control.me {
            return self.search_active_here(request).await;
        }
        if !self.control.liveness.is_live(primary) {
            return Err(Refusal::Unreachable);
        }
        self.ask_for_frames(primary, &request, request.wait + REPLY_TIMEOUT).await
    }

    pub(super) fn serve_searches(&self) {
        let peers = &self.control.peers;
        peers.handle_with_payload(self, |reads, request: SearchSealed, _| async move {
            encode(reads.search_sealed_here(&request).await)
        });
        peers.handle_with_payload(self, |reads, request: SearchActive, _| async move {
            encode(reads.search_active_here(request).await)
        });
    }

    async fn search_sealed_here(&self, request: &SearchSealed) -> Result<Vec<Frame>, Refusal> {
        Ok(self.copies.search(request.segment, request.seal, request.search.clone()).await?)
    }

    async fn search_active_here(&self, request: SearchActive) -> Result<Vec<Frame>, Refusal> {
        let SearchActive { segment, mut search, wait, check } = request;
        let deadline = Instant::now() + wait;
        let mut primary = self.primaries.find(segment).await?;
        loop {
            let frames = self.copies.search(segment, primary.observe_commit(), search.clone()).await?;
            match frames.first() {
                Some(reached) if !reached.has_records() => search.from = reached.end(),
                _ => return Ok(frames),
            }
            // Other keys' records may keep coming, so the wait alone might never time out.
            if Instant::now() >= deadline {
                break;
            }
            match timeout_at(deadline, primary.changed()).await {
                Ok(changed) => changed?,
                Err(_) => break,
            }
        }
        if check == QuorumCheck::Required {
            check_quorums(vec![&primary]).await?;
        }
        // A record may have been acknowledged while the check was under way.
        Ok(self.copies.search(segment, primary.observe_commit(), search).await?)
    }
}
