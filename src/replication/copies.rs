//! What the heal coordinator asks of a node about its copies: report, probe, fence and fill.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use serde::{Deserialize, Serialize};
use waxwing_raft::DiskId;
use waxwing_storage::{End, Error, Health, SegmentId, Status};

use super::{Refusal, Replication};
use crate::peer::request;

/// Asks for a node's [`Report`], once it has applied this much of the metadata.
#[derive(Serialize, Deserialize)]
pub(crate) struct Inquire {
    pub applied: u64,
}
request!(Inquire on Control => Option<Report>);

/// A node's exceptions. Making it changes nothing, and costs nothing for copies that are well.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Report {
    /// Unsealed segments whose primary this is, and whose copy here is fenced.
    pub fenced: BTreeSet<SegmentId>,
    /// Unsealed segments that this node leads but cannot commit.
    pub stalled: BTreeSet<SegmentId>,
    /// Copies that are failed, uncertain or damaged; of sealed segments, only the damaged.
    pub failed: BTreeSet<SegmentId>,
    /// The other copies of sealed segments that are not settled, with their ends.
    pub unsettled: BTreeMap<SegmentId, End>,
}

/// Asks how copies stand. It closes nothing.
#[derive(Serialize, Deserialize)]
pub(crate) struct Probe(pub Vec<SegmentId>);
request!(Probe on Control => Vec<Option<Status>>);

/// Fences copies. `None` for one that could not be fenced; a damaged one has that for its health.
#[derive(Serialize, Deserialize)]
pub(crate) struct Fence(pub Vec<SegmentId>);
request!(Fence on Control => Vec<Option<Status>>);

/// Extends a fenced copy to `end`, from the copy on `source`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Fill {
    pub segment: SegmentId,
    pub source: DiskId,
    pub end: End,
}
request!(Fill on Control => Result<(), Unfilled>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Unfilled {
    #[error("no source has the missing frames: {0}")]
    Source(Refusal),
    #[error(transparent)]
    Target(Refusal),
}

pub(super) fn register(node: &Arc<Replication>) {
    let peers = &node.control.peers;
    peers.handle(node, |node, Inquire { applied }| async move {
        node.control.catch_up_to(applied).await.ok()?;
        Some(node.report())
    });
    peers.handle(&node.store, |store, Probe(segments)| async move {
        segments.into_iter().map(|id| store.status(id)).collect()
    });
    peers.handle(node, |node, Fence(segments)| async move {
        let answer = |fenced| match fenced {
            Ok(status) => Some(status),
            Err(Refusal::Storage(Error::Damaged)) => Some(Status { health: Health::Damaged, ..Status::default() }),
            Err(_) => None,
        };
        join_all(segments.into_iter().map(|segment| node.fence(segment))).await.into_iter().map(answer).collect()
    });
    peers.handle(
        node,
        |node, Fill { segment, source, end }| async move { node.fill(segment, &[source], end, false).await },
    );
}

impl Replication {
    /// Starts a change to a copy, unless the metadata shows that this node should have none.
    ///
    /// The change takes its turn while the metadata is locked, so any order to delete the copy comes
    /// after it, and no late request leaves files behind. A segment not yet heard of passes.
    pub(super) fn change_copy<T, F>(
        &self,
        id: SegmentId,
        start: impl FnOnce() -> F,
    ) -> BoxFuture<'static, Result<T, Refusal>>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let metadata = self.control.metadata();
        let is_due =
            metadata.segment(id).map_or(id >= metadata.next_segment(), |segment| segment.involves(self.control.me));
        let started = is_due.then(start);
        Box::pin(async { Ok(started.ok_or(Refusal::Moved)?.await?) })
    }

    pub(super) fn fence(&self, segment: SegmentId) -> BoxFuture<'static, Result<Status, Refusal>> {
        self.change_copy(segment, || self.store.fence(segment))
    }

    fn report(&self) -> Report {
        let mut report = Report::default();
        for (id, seal, copy) in self.unsettled_copies() {
            match (seal, copy.health) {
                (Some(_), Health::Damaged) => drop(report.failed.insert(id)),
                (Some(_), _) => drop(report.unsettled.insert(id, copy.end)),
                (None, health) => {
                    let leads =
                        self.control.metadata().segment(id).is_some_and(|segment| segment.primary == self.control.me);
                    report.fenced.extend((leads && copy.fenced).then_some(id));
                    report.failed.extend((health != Health::Sound).then_some(id));
                }
            }
        }
        let primaries = self.primaries.lock();
        report.stalled =
            primaries.iter().filter(|(_, primary)| primary.progress.borrow().stalled).map(|(id, _)| *id).collect();
        report
    }
}
