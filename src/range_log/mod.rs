//! A range as one log, whatever its segments are and wherever they lie.
//!
//! Below this module there are segments, primaries and refusals. Above it there are only ranges and
//! offsets. It waits through rolls and failovers, and it knows nothing of HTTP or of any other protocol:
//! keys, cursors, groups and the wording of errors are built on top of it.
//!
//! - An [`Appender`] takes parts for one range, many at a time, and keeps their order.
//! - A [`Fetch`] reads stored frames from some offsets on, and waits for more if there are none.
//! - [`ends`] finds where ranges end now, and which offset goes with a time.

mod append;
mod dispatcher;
pub(crate) mod ends;
mod fetch;
mod queue;
mod read_error;
mod result;
mod retry;
mod sources;
mod stream;

use std::sync::Arc;

use waxwing_raft::TopicId;
use waxwing_storage::RangeId;

pub(crate) use self::append::Appender;
use self::dispatcher::Dispatchers;
use self::ends::Ends;
pub(crate) use self::fetch::{Bounds, Fetch, Fetched, Stop};
pub(crate) use self::read_error::ReadError;
pub(crate) use self::result::{AppendResult, Cause};
pub(crate) use self::retry::{RETRY_PAUSE, pause};
use crate::control::Control;
use crate::replication::{Reads, Replication};

#[derive(Clone)]
pub(crate) struct RangeLog {
    control: Arc<Control>,
    reads: Reads,
    dispatchers: Arc<Dispatchers>,
}

impl RangeLog {
    pub fn new(replication: &Replication) -> Self {
        let control = replication.control.clone();
        let dispatchers = Dispatchers::new(control.clone(), replication.forwarder.clone());
        Self { control, reads: replication.reads.clone(), dispatchers }
    }

    /// An appender is cheap. Make one for each stream of parts that must not have gaps, and another after a failure.
    pub fn appender(&self, topic: TopicId, range: RangeId) -> Appender {
        Appender::new(self.dispatchers.clone(), topic, range)
    }

    /// The ranges that `fetch` names must be in this node's metadata.
    pub async fn fetch(&self, fetch: Fetch) -> Fetched {
        fetch::run(&self.control, &self.reads, fetch).await
    }

    /// The primary of a segment that is led here. It says how far the segment is committed, and when that changes.
    #[cfg(feature = "kafka")]
    pub fn local_primary(&self, segment: waxwing_storage::SegmentId) -> Option<crate::replication::Handle> {
        self.reads.local_primary(segment)
    }

    pub fn ends(&self) -> Ends<'_> {
        Ends::new(&self.control, &self.reads)
    }
}
