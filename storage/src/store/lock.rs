//! A lock for each copy, so that only one slow operation at a time changes its files or its state.
//!
//! It differs from an async mutex in two ways. A caller joins the queue when it calls, and not when its
//! future is first polled, so a fence that was asked for before a deletion also runs before it. And the
//! work runs to its end even if the caller gives up, so a timeout never leaves a change half made.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Parts, Store};
use crate::SegmentId;
use crate::executor::promise;

/// A copy whose lock is held. The steps that need the lock are methods of this type.
pub(super) struct Locked {
    segment: SegmentId,
    parts: Arc<Parts>,
}

impl Locked {
    pub fn segment(&self) -> SegmentId {
        self.segment
    }

    pub fn parts(&self) -> &Parts {
        &self.parts
    }
}

impl Store {
    /// Joins the queue for a copy's lock now, and runs `work` with it once those ahead have finished.
    pub(super) fn with_lock<T, F, W>(&self, segment: SegmentId, work: W) -> impl Future<Output = T> + use<T, F, W>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send,
        W: FnOnce(Locked) -> F + Send + 'static,
    {
        let mut place = self.parts.locks.join(segment);
        let parts = self.parts.clone();
        let (done, result) = promise();
        tokio::spawn(async move {
            place.reach_front().await;
            let locked = Locked { segment, parts: parts.clone() };
            done(work(locked).await);
            parts.locks.leave(segment, place);
        });
        result
    }
}

/// A queue for each copy whose lock is held.
#[derive(Default)]
pub(super) struct CopyLocks(Mutex<BTreeMap<SegmentId, Queue>>);

/// Each member waits for the one just ahead of it, so the queue need know only its last.
#[derive(Default)]
struct Queue {
    length: usize,
    last: Option<oneshot::Receiver<()>>,
}

/// A place in a queue. Nothing is ever sent on these channels: one closes when its member leaves.
struct Place {
    ahead: Option<oneshot::Receiver<()>>,
    behind: oneshot::Sender<()>,
}

impl CopyLocks {
    fn join(&self, segment: SegmentId) -> Place {
        let (behind, this) = oneshot::channel();
        let mut queues = self.0.lock();
        let queue = queues.entry(segment).or_default();
        queue.length += 1;
        Place { ahead: queue.last.replace(this), behind }
    }

    fn leave(&self, segment: SegmentId, place: Place) {
        let mut queues = self.0.lock();
        let queue = queues.get_mut(&segment).expect("a queue lasts until its last member leaves");
        queue.length -= 1;
        if queue.length == 0 {
            queues.remove(&segment);
        }
        drop(place.behind);
    }
}

impl Place {
    async fn reach_front(&mut self) {
        if let Some(ahead) = self.ahead.take() {
            ahead.await.expect_err("nothing is ever sent");
        }
    }
}
