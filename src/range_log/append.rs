//! Appending to a range: many batches in flight, in order through rolls and failovers.
//!
//! All of a node's batches for one range pass through one [queue](super::queue), and are sent in the order
//! in which they joined it. Suppose that A, B and C are in flight to segment 7 when it rolls.
//!
//! 1. A arrived before the fence, and is acknowledged. B and C are refused, and return to the queue.
//! 2. D is appended. It waits behind them, although this node may already know of the successor.
//! 3. The metadata shows segment 8. B, C and D are sent to it, in that order, without waiting for replies.
//!
//! A batch is sent again whenever that cannot store it twice. A refusal stores nothing, so any batch is
//! sent again after one. After a lost reply, only a batch with a stamp is, since the primary will know it.
//!
//! The batches of one [`Appender`] have a stronger promise. None is stored after a later one. And when
//! one fails, those waiting behind it fail too, so that the log has no gap where it would have been. A
//! rejection is no failure in this sense: the primary judged that batch in its place, and judges the next
//! for itself. Other appenders' batches are never failed along with it.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::Instant;
use waxwing_raft::TopicId;
use waxwing_storage::RangeId;

use super::dispatcher::Dispatchers;
use super::queue::{AppenderId, Entry};
use super::result::{AppendResult, Cause};
use crate::replication::{Part, Refusal};

pub(crate) struct Appender {
    dispatchers: Arc<Dispatchers>,
    id: AppenderId,
    topic: TopicId,
    range: RangeId,
}

impl Appender {
    pub(super) fn new(dispatchers: Arc<Dispatchers>, topic: TopicId, range: RangeId) -> Self {
        Self { id: dispatchers.new_appender_id(), dispatchers, topic, range }
    }

    /// Queues a batch now, behind those of earlier calls. The future only waits for the result.
    ///
    /// The batch is retried until `deadline`, or until the future is dropped. The caller holds it within the
    /// node's budget for bytes in flight, which is what bounds the queue.
    pub fn append(&self, part: Part, deadline: Instant) -> impl Future<Output = AppendResult> + use<> {
        let (done, result) = oneshot::channel();
        self.dispatchers.enqueue(self.topic, self.range, Entry::new(self.id, part, deadline, done));
        // The result is dropped only if the node is stopping.
        async { result.await.unwrap_or(AppendResult::Unknown(Cause::Unavailable(Refusal::Unreachable))) }
    }
}
