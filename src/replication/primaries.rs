//! The segments that this boot of this node leads, each with its [`primary`](super::primary) task.
//!
//! A task starts when the metadata shows a segment opened here, and is told when it shows the seal.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use waxwing_raft::{Closing, Metadata, Segment, State};
use waxwing_storage::SegmentId;

use super::copies::Copies;
use super::part::{Link, Part, ProduceReply};
use super::primary::{self, Handle, Over, Submission};
use super::refusal::Refusal;
use super::relinquish::{Ended, Relinquish};
use super::roll::Halt;
use crate::control::Control;

pub(crate) struct Primaries {
    control: Arc<Control>,
    copies: Arc<Copies>,
    /// Lock the metadata first, if both are needed.
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// A segment stays here until the metadata shows its seal, so it is never led twice.
    leading: BTreeMap<SegmentId, Handle>,
    /// Parts, in order, from nodes that have heard of a segment before this one has.
    early: BTreeMap<SegmentId, Vec<Submission>>,
}

impl Primaries {
    pub(super) fn new(control: Arc<Control>, copies: Arc<Copies>) -> Arc<Self> {
        Arc::new(Self { control, copies, table: Mutex::default() })
    }

    /// Queues a part for a segment's primary now. The future only waits for the reply.
    pub(super) fn submit(
        self: &Arc<Self>,
        segment: SegmentId,
        part: Part,
        link: Option<Link>,
    ) -> impl Future<Output = ProduceReply> + use<> {
        let (reply, replied) = oneshot::channel();
        let submission = Submission { part, link, reply };
        match self.running(segment) {
            Some(primary) => primary.submit(submission),
            None => self.submit_to_new_primary(segment, submission),
        }
        async { replied.await.unwrap_or(ProduceReply::Unanswered) }
    }

    fn submit_to_new_primary(self: &Arc<Self>, id: SegmentId, submission: Submission) {
        let metadata = self.control.metadata();
        if id >= metadata.next_segment() {
            return self.hold_until_heard_of(id, submission);
        }
        match metadata.segment(id).and_then(|segment| self.lead(&metadata, segment)) {
            Some(primary) => primary.submit(submission),
            None => submission.refuse(Refusal::Moved),
        }
    }

    /// The segment's primary takes the held parts when it starts. If it does not start soon, they are refused.
    fn hold_until_heard_of(self: &Arc<Self>, segment: SegmentId, submission: Submission) {
        let mut table = self.table.lock();
        let held = table.early.entry(segment).or_default();
        held.push(submission);
        if held.len() > 1 {
            return;
        }
        let primaries = self.clone();
        self.control.tasks.spawn(async move {
            if let Err(refusal) = primaries.find(segment).await {
                let held = primaries.table.lock().early.remove(&segment);
                for submission in held.unwrap_or_default() {
                    submission.refuse(refusal.clone());
                }
            }
        });
    }

    /// The primary of a segment, if that is this boot of this node. It allows for metadata that is a moment behind.
    pub(super) async fn find(&self, id: SegmentId) -> Result<Handle, Refusal> {
        if let Some(primary) = self.running(id) {
            return Ok(primary);
        }
        self.control.wait_to_hear_of(id).await;
        let metadata = self.control.metadata();
        let segment = metadata.segment(id).ok_or(Refusal::Moved)?;
        self.lead(&metadata, segment).ok_or(Refusal::Moved)
    }

    /// The primary of a segment, if it has started here and the metadata has yet to show its seal.
    pub(super) fn running(&self, segment: SegmentId) -> Option<Handle> {
        self.table.lock().leading.get(&segment).cloned()
    }

    /// Starts a segment's primary, unless it runs already or the segment is not this boot's to lead.
    ///
    /// A segment is bound to one boot, because after a restart its followers may hold more than its primary.
    fn lead(&self, metadata: &Metadata, segment: &Segment) -> Option<Handle> {
        let is_mine = segment.primary == self.control.me && segment.boot == self.control.boot;
        if !is_mine || segment.state != State::Active {
            return None;
        }
        let Table { leading, early } = &mut *self.table.lock();
        let primary = leading.entry(segment.id).or_insert_with(|| {
            let (topic, _) = metadata.home_of(segment);
            primary::spawn(self.control.clone(), self.copies.clone(), segment, topic.settings)
        });
        for submission in early.remove(&segment.id).unwrap_or_default() {
            primary.submit(submission);
        }
        Some(primary.clone())
    }

    pub(super) fn segments(&self) -> Vec<SegmentId> {
        self.table.lock().leading.keys().copied().collect()
    }

    /// The segments that cannot commit, and should be failed over.
    pub(super) fn stalled(&self) -> Vec<SegmentId> {
        let table = self.table.lock();
        let stalled = table.leading.iter().filter(|(_, primary)| primary.progress().is_stalled);
        stalled.map(|(segment, _)| *segment).collect()
    }

    /// The most committed bytes that a follower of any segment led here lacks.
    pub fn lag(&self) -> u64 {
        self.table.lock().leading.values().map(|primary| primary.progress().lag).max().unwrap_or(0)
    }

    /// Starts following the metadata, and answering the requests that stop a primary.
    pub(super) fn serve(self: &Arc<Self>) {
        let peers = &self.control.peers;
        peers.handle(self, |primaries, Halt(segment)| async move { primaries.find(segment).await?.halt().await });
        peers.handle(self, |primaries, Relinquish(segments)| async move {
            let relinquish = async |segment| primaries.running(segment)?.relinquish().await;
            join_all(segments.into_iter().map(relinquish)).await
        });
        peers.handle(self, |primaries, Ended(closings)| async move {
            for Closing { segment, end } in closings {
                if let Some(primary) = primaries.running(segment) {
                    primary.end(Over::Sealed(end));
                }
            }
        });
        self.control.tasks.spawn(self.clone().follow_layout());
    }

    async fn follow_layout(self: Arc<Self>) {
        let mut layout = self.control.layout();
        let mut first_unseen = SegmentId(0);
        loop {
            {
                let metadata = self.control.metadata();
                self.end_sealed(&metadata);
                for segment in metadata.segments_from(first_unseen) {
                    self.lead(&metadata, segment);
                }
                first_unseen = metadata.next_segment();
            }
            if layout.changed().await.is_err() {
                return;
            }
        }
    }

    fn end_sealed(&self, metadata: &Metadata) {
        self.table.lock().leading.retain(|id, primary| {
            let over = match metadata.segment(*id) {
                Some(segment) => segment.seal().map(Over::Sealed),
                None => Some(Over::Deleted),
            };
            if let Some(over) = over {
                primary.end(over);
            }
            over.is_none()
        });
    }
}
