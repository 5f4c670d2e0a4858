//! This node's copies: the store, and the one place that orders changes to it against the metadata.
//!
//! A node deletes a copy when its metadata says to. A request that was delayed in the network must not
//! bring that copy back, since the store creates a copy at its first append, fence or rebuild. Suppose
//! that a fence for segment 7 is checked against the metadata, and its task is then paused. The topic is
//! deleted, the node removes segment 7 and reports that, and the fence goes on. It would leave files
//! that nothing ever deletes. The reverse harms more: a deletion that starts late could remove a copy
//! that repair has since given back to this node.
//!
//! Two facts rule both out. The store carries out the changes to a copy in the order in which they were
//! started. And every method here checks the metadata and *starts* its change under one read lock of the
//! metadata, so no command is applied in between. The waiting happens after the lock is released.
//!
//! The store is private to this file, so no other code can start a change without that check.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use waxwing_raft::{DiskId, Format, Metadata, State};
use waxwing_storage::{
    Budget, End, Error, Form, Frame, ProducerTable, Rebuild, Run, Search, Seek, SegmentId, Status, Store,
};

use super::refusal::Refusal;
use crate::control::Control;

/// A change that has its place in the store's order. Awaiting it only waits for the result.
pub(crate) type Started<T> = BoxFuture<'static, Result<T, Refusal>>;

/// The deletion of one copy, which has started.
pub(super) struct Deletion {
    pub segment: SegmentId,
    /// Tells this order from a later one for the same copy.
    pub serial: u64,
    pub done: BoxFuture<'static, Result<(), Error>>,
}

pub(crate) struct Copies {
    control: Arc<Control>,
    store: Store,
    written_bytes: AtomicU64,
}

/// Changes to copies.
impl Copies {
    pub(super) fn new(control: Arc<Control>, store: Store) -> Arc<Self> {
        Arc::new(Self { control, store, written_bytes: AtomicU64::new(0) })
    }

    /// Tells the store which unsealed copies it should have, so that it can find those lost with its journal.
    pub(super) async fn account_for_unsealed(&self) -> Result<(), Error> {
        let expected = {
            let metadata = self.control.metadata();
            let mine = metadata.unsealed().filter(|segment| segment.involves(self.control.me));
            mine.map(|segment| segment.id).collect()
        };
        self.store.account_for(expected).await
    }

    /// Appends to a segment that this node leads. Once the segment is sealed, this does nothing and drops `done`.
    pub(super) fn append_as_primary(
        &self,
        id: SegmentId,
        run: Run,
        done: impl FnOnce(Result<End, Error>) + Send + 'static,
    ) {
        let metadata = self.control.metadata();
        if metadata.segment(id).is_some_and(|segment| segment.seal().is_none()) {
            self.count_written(&run);
            self.store.append(id, run, done);
        }
    }

    /// Appends a run that `sender` sent, if the segment is active here and `sender` is its primary.
    pub(super) fn append_as_follower(
        &self,
        sender: DiskId,
        id: SegmentId,
        run: Run,
        done: impl FnOnce(Result<End, Refusal>) + Send + 'static,
    ) {
        let metadata = self.control.metadata();
        let follows_sender = metadata.segment(id).is_some_and(|segment| {
            segment.state == State::Active && segment.primary == sender && segment.involves(self.control.me)
        });
        if !follows_sender {
            return done(Err(Refusal::Moved));
        }
        self.count_written(&run);
        self.store.append(id, run, |appended| done(appended.map_err(Refusal::from)));
    }

    /// Closes a copy to appends, durably and for good.
    pub(super) fn fence(&self, id: SegmentId) -> Started<Status> {
        self.start_change(id, |store| store.fence(id))
    }

    /// Extends a fenced copy.
    pub(super) fn fill(&self, id: SegmentId, run: Run) -> Started<End> {
        self.count_written(&run);
        self.start_change(id, |store| store.fill(id, run))
    }

    /// Cuts a copy back to its seal if it is longer, reads it back, and marks it settled.
    pub(super) fn settle(&self, id: SegmentId, seal: End) -> Started<()> {
        self.start_change(id, |store| store.settle(id, seal))
    }

    /// Marks a copy damaged.
    pub(super) fn condemn(&self, id: SegmentId, why: &'static str) -> Started<()> {
        self.start_change(id, |store| store.condemn(id, why))
    }

    /// Begins a new copy, which replaces the present one when it is finished.
    pub fn rebuild(&self, id: SegmentId) -> Started<Rebuild> {
        self.start_change(id, |store| store.rebuild(id))
    }

    /// Whether this node has a settled copy. One that it has been ordered to delete does not count.
    pub(super) fn has_settled(&self, id: SegmentId) -> Result<bool, Refusal> {
        let metadata = self.control.metadata();
        if !self.may_have(&metadata, id) {
            return Err(Refusal::Moved);
        }
        Ok(self.store.status(id).is_none())
    }

    /// Starts at most `limit` of the deletions that the metadata orders this node to make.
    pub(super) fn delete_as_ordered(&self, limit: usize) -> Vec<Deletion> {
        let metadata = self.control.metadata();
        let Some(member) = metadata.members().get(&self.control.me) else { return Vec::new() };
        let mut deletions = Vec::new();
        for (&segment, &serial) in member.removals.iter().take(limit) {
            deletions.push(Deletion { segment, serial, done: Box::pin(self.store.delete(segment)) });
        }
        deletions
    }

    fn start_change<T, F>(&self, id: SegmentId, start: impl FnOnce(&Store) -> F) -> Started<T>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let metadata = self.control.metadata();
        if !self.may_have(&metadata, id) {
            return Box::pin(async { Err(Refusal::Moved) });
        }
        let change = start(&self.store);
        Box::pin(async { Ok(change.await?) })
    }

    /// A segment that this node has not yet heard of passes. Any order to delete it is still to come. So does
    /// a replacement that is staged here.
    fn may_have(&self, metadata: &Metadata, id: SegmentId) -> bool {
        match metadata.segment(id) {
            Some(segment) => segment.involves(self.control.me),
            None => id >= metadata.next_segment() || metadata.staged_on(self.control.me).any(|staged| staged.id == id),
        }
    }

    /// Notes bytes that are given to the disk, which tell a busy disk from a slow one.
    pub fn count_written(&self, run: &Run) {
        self.written_bytes.fetch_add(run.bytes().len() as u64, Relaxed);
    }
}

/// What needs no order, since it can neither create a copy nor delete one.
impl Copies {
    pub(super) async fn read(
        &self,
        form: Form,
        id: SegmentId,
        limit: End,
        seek: Seek,
        budget: Budget,
    ) -> Result<Vec<Frame>, Error> {
        self.store.read_in(form, id, limit, seek, budget).await
    }

    pub(super) async fn search(&self, id: SegmentId, limit: End, search: Search) -> Result<Vec<Frame>, Error> {
        self.store.search(id, limit, search).await
    }

    pub(super) async fn read_run(&self, id: SegmentId, from: End, limit: u64, max_bytes: u64) -> Result<Run, Error> {
        self.store.read_run(id, from, limit, max_bytes).await
    }

    pub(super) async fn producers(&self, id: SegmentId, seal: End) -> Result<ProducerTable, Error> {
        self.store.producers(id, seal).await
    }

    /// Reads a settled copy back, and awaits `pace` for each stretch of bytes.
    pub(super) async fn scrub<P>(&self, id: SegmentId, seal: End, pace: impl Fn(u64) -> P) -> Result<(), Error>
    where
        P: Future<Output = ()>,
    {
        self.store.scrub(id, seal, pace).await
    }

    /// `None` for a settled copy.
    pub fn status(&self, id: SegmentId) -> Option<Status> {
        self.store.status(id)
    }

    pub(super) fn unsettled(&self) -> Vec<SegmentId> {
        self.store.unsettled()
    }

    /// The first settled copy from `id` on.
    pub(super) fn next_settled(&self, id: SegmentId) -> Option<SegmentId> {
        self.store.next_settled(id)
    }

    /// The size of this node's copies of the segments that are not sealed.
    pub fn unsealed_bytes(&self) -> u64 {
        let metadata = self.control.metadata();
        let copies = metadata.unsealed_ids().iter().filter_map(|id| self.store.status(*id));
        copies.map(|copy| copy.end.bytes).sum()
    }

    pub fn is_full(&self) -> bool {
        self.store.is_full()
    }

    /// Has the store do its periodic work, such as finding out whether a full disk has room again.
    pub(super) fn tick(&self) {
        self.store.tick();
    }

    /// How many writes have failed during this boot.
    pub(super) fn failures(&self) -> u64 {
        self.store.failures()
    }

    /// Resolves when a copy fails or is found damaged.
    pub(super) async fn fault(&self) {
        self.store.fault().await;
    }

    /// How many bytes this boot has given its disk to write.
    pub(super) fn written_bytes(&self) -> u64 {
        self.written_bytes.load(Relaxed)
    }

    /// Tells the store of format 2 once the identity file has it, so that no older release opens what the store writes.
    pub(super) async fn follow_format(self: Arc<Self>) {
        let mut stored_format = self.control.stored_format.subscribe();
        if stored_format.wait_for(|format| *format >= Format::TWO).await.is_ok() {
            self.store.raise_format();
        }
    }

    /// Lets a test inspect a copy, or stage a fault.
    #[cfg(test)]
    pub fn store(&self) -> &Store {
        &self.store
    }
}
