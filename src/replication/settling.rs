//! Settling this node's copies unasked, once their segments are sealed.
//!
//! Suppose that the seal is at offset 500. A copy that ends there is read back and marked settled. One
//! that ends at 520 is cut back first. One that ends at 480 needs frames from another node, so it is
//! left to the heal coordinator.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use waxwing_raft::{Closing, DiskId, Segment};
use waxwing_storage::{End, Health, SegmentId, Status};

use super::copies::Copies;
use crate::control::Control;

/// How many copies are settled at once.
const CONCURRENCY: usize = 8;
/// How long after a seal its copies are settled. Until then the disk is left to the successor's first writes.
const SETTLE_DELAY: Duration = Duration::from_millis(10);

/// A copy that the metadata expects on this node, and that is not settled. It may have no file.
pub(super) struct Unsettled {
    pub segment: SegmentId,
    pub seal: Option<End>,
    pub primary: DiskId,
    pub copy: Status,
}

pub(super) struct Settler {
    control: Arc<Control>,
    copies: Arc<Copies>,
    watchlist: Mutex<Watchlist>,
}

/// Which of its copies a node still has to think about, so that it never walks the settled ones twice.
#[derive(Default)]
struct Watchlist {
    /// Segments from here on have not been looked at.
    first_unseen: SegmentId,
    /// Segments that list this node, and whose copy has not been seen settled.
    segments: BTreeSet<SegmentId>,
}

impl Settler {
    pub fn start(control: Arc<Control>, copies: Arc<Copies>) -> Arc<Self> {
        let settler = Arc::new(Self { control, copies, watchlist: Mutex::default() });
        settler.control.tasks.spawn(settler.clone().run());
        settler
    }

    /// The first call compares all the metadata with the store, which finds files that went missing.
    pub fn unsettled(&self) -> Vec<Unsettled> {
        let metadata = self.control.metadata();
        let lists_me = |segment: &&Segment| segment.replicas.contains(&self.control.me);
        let mut watchlist = self.watchlist.lock();
        let new = metadata.segments_from(watchlist.first_unseen).filter(lists_me);
        watchlist.segments.extend(new.map(|segment| segment.id));
        watchlist.first_unseen = metadata.next_segment();
        // A settled copy that is found damaged is unsettled again.
        watchlist.segments.extend(self.copies.unsettled());

        let mut unsettled = Vec::new();
        watchlist.segments.retain(|&id| {
            let Some(segment) = metadata.segment(id).filter(lists_me) else { return false };
            let Some(copy) = self.copies.status(id) else { return false };
            unsettled.push(Unsettled { segment: id, seal: segment.seal(), primary: segment.primary, copy });
            true
        });
        unsettled
    }

    async fn run(self: Arc<Self>) {
        let mut layout = self.control.layout();
        loop {
            self.settle_all(self.unsettled().into_iter().filter_map(whole).collect()).await;
            _ = timeout(self.control.config.heal_interval, layout.changed()).await;
            sleep(SETTLE_DELAY).await;
        }
    }

    async fn settle_all(&self, whole: Vec<Closing>) {
        let settle = async |Closing { segment, end }| {
            if let Err(error) = self.copies.settle(segment, end).await {
                tracing::debug!(%segment, %error, "a copy was not settled");
            }
        };
        let mut left = whole.len();
        self.copies.note_left_to_settle(left);
        let mut settling = stream::iter(whole).map(settle).buffer_unordered(CONCURRENCY);
        while settling.next().await.is_some() {
            left -= 1;
            self.copies.note_left_to_settle(left);
        }
    }
}

/// The seal of a copy that has all of it.
///
/// A long copy is not left to the coordinator. A seal at the commit point may leave every copy too long,
/// and its successor cannot inherit the producer table until one of them has been cut.
fn whole(Unsettled { segment, seal, copy, .. }: Unsettled) -> Option<Closing> {
    let seal = seal?;
    let has_all_of_the_seal = copy.end == seal || copy.end.bytes > seal.bytes;
    (has_all_of_the_seal && copy.health != Health::Damaged).then_some(Closing { segment, end: seal })
}
