//! Appending to a range: many parts in flight, in order through rolls and failovers.
//!
//! All of a node's parts for one range pass through one [queue](super::queue), and are sent in the order
//! in which they joined it. Suppose that A, B and C are in flight to segment 7 when it rolls.
//!
//! 1. A arrived before the primary stopped, and is acknowledged. B and C are refused, and return to the queue.
//! 2. D is appended. It waits behind them, although this node may already know of the successor.
//! 3. The metadata shows segment 8. B, C and D are sent to it, in that order, without waiting for replies.
//!
//! A part is sent again whenever that cannot store it twice. A refusal stores nothing, so any part is
//! sent again after one. After a lost reply, only a part with a stamp is, since the primary will know it.
//!
//! The parts of one [`Appender`] have a stronger promise. None is stored after a later one. And once one has
//! failed, all the later ones fail too, so that the log has no gap where it would have been. A rejection is
//! no failure in this sense: the primary judged that part in its place, and judges the next for itself.
//! Other appenders' parts are never failed along with it. In a cluster of format 1, the promise holds only
//! on the primary's own node, because a forwarded part cannot [name the one before it](crate::replication::Link).
//!
//! That promise is for a protocol whose requests form a stream. HTTP's requests stand alone, so the broker
//! makes an appender for each part, and those are kept in order by the shared queue alone.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::Instant;
use waxwing_raft::TopicId;
use waxwing_storage::RangeId;

use super::dispatcher::Dispatchers;
use super::queue::Entry;
use super::result::{AppendResult, Cause};
use super::stream::Stream;
use crate::replication::{Part, Refusal};

pub(crate) struct Appender {
    dispatchers: Arc<Dispatchers>,
    stream: Arc<Stream>,
    next_number: u64,
    topic: TopicId,
    range: RangeId,
}

impl Appender {
    pub(super) fn new(dispatchers: Arc<Dispatchers>, topic: TopicId, range: RangeId) -> Self {
        Self { dispatchers, stream: Arc::default(), next_number: 0, topic, range }
    }

    /// Whether a part has failed, so that every later one will.
    #[cfg(feature = "kafka")]
    pub fn has_failed(&self) -> bool {
        self.stream.forbids(self.next_number)
    }

    /// Queues a part now, behind those of earlier calls. The future only waits for the result.
    ///
    /// The part is retried until `deadline`, or until the future is dropped. The caller holds it within the
    /// node's budget for bytes in flight, which is what bounds the queue.
    pub fn append(&mut self, part: Part, deadline: Instant) -> impl Future<Output = AppendResult> + use<> {
        let (done, result) = oneshot::channel();
        let entry = Entry::new(self.stream.clone(), self.next_number, part, deadline, done);
        self.next_number += 1;
        self.dispatchers.enqueue(self.topic, self.range, entry);
        // The result is dropped only if the node is stopping.
        async { result.await.unwrap_or(AppendResult::Unknown(Cause::Unavailable(Refusal::Unreachable))) }
    }
}
