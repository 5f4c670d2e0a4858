//! Settling this node's copies unasked, once their segments are sealed.
//!
//! Suppose that the seal is at offset 500. A copy that ends there is read back and marked settled. One
//! that ends at 520 is cut back first. One that ends at 480 needs frames from another node, so it is
//! left to the heal coordinator.
//!
//! Tiny segments under full load can be sealed faster than they are settled. So the settler keeps count of its
//! backlog, and while that is long every segment that it holds grows instead of rolling, whichever node leads it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use waxwing_raft::{Closing, DiskId, Metadata};
use waxwing_storage::{End, Health, SegmentId, Status};

use super::copies::Copies;
use crate::control::Control;

/// How many copies are settled at once.
const CONCURRENCY: usize = 8;
/// With more sealed copies than this left to settle, a node is behind.
const MAX_BACKLOG: usize = 256;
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
    /// The replacements that were staged here at the last look.
    staged: BTreeSet<SegmentId>,
}

impl Watchlist {
    fn add_new_segments(&mut self, metadata: &Metadata, me: DiskId) {
        self.segments.extend(segments_on(me, metadata, self.first_unseen));
        self.first_unseen = metadata.next_segment();
        // A replacement has its id long before it is a segment.
        let staged = metadata.staged_on(me).map(|staged| staged.id).collect();
        self.segments.append(&mut std::mem::replace(&mut self.staged, staged));
    }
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
        let mut watchlist = self.watchlist.lock();
        watchlist.add_new_segments(&metadata, self.control.me);
        // A settled copy that is found damaged is unsettled again.
        watchlist.segments.extend(self.copies.unsettled());
        let all = watchlist.segments.iter().copied().collect();
        self.look_at(&metadata, &mut watchlist, all)
    }

    /// The same for sealed segments only. It runs after every seal, so it skips the active ones, which may be thousands.
    fn sealed_and_unsettled(&self) -> Vec<Unsettled> {
        let metadata = self.control.metadata();
        let mut watchlist = self.watchlist.lock();
        watchlist.add_new_segments(&metadata, self.control.me);
        let sealed = watchlist.segments.difference(metadata.unsealed_ids()).copied().collect();
        self.look_at(&metadata, &mut watchlist, sealed)
    }

    /// Returns the copies among these that are unsettled, and takes the others off the watchlist.
    fn look_at(&self, metadata: &Metadata, watchlist: &mut Watchlist, ids: Vec<SegmentId>) -> Vec<Unsettled> {
        let mut unsettled = Vec::new();
        for id in ids {
            if let Some(segment) = metadata.segment(id)
                && segment.replicas.contains(&self.control.me)
                && let Some(copy) = self.copies.status(id)
            {
                unsettled.push(Unsettled { segment: id, seal: segment.seal(), primary: segment.primary, copy });
            } else {
                watchlist.segments.remove(&id);
            }
        }
        unsettled
    }

    async fn run(self: Arc<Self>) {
        let mut layout = self.control.layout();
        loop {
            self.settle_all(self.sealed_and_unsettled().into_iter().filter_map(whole).collect()).await;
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
        let mut backlog = whole.len();
        let mut first_uncounted = self.control.metadata().next_segment();
        self.announce_backlog(backlog);
        let mut settling = stream::iter(whole).map(settle).buffer_unordered(CONCURRENCY);
        while settling.next().await.is_some() {
            // A new segment nearly always means that its predecessor was sealed, and waits for the next round.
            let metadata = self.control.metadata();
            backlog += segments_on(self.control.me, &metadata, first_uncounted).count();
            first_uncounted = metadata.next_segment();
            backlog -= 1;
            self.announce_backlog(backlog);
        }
    }

    /// The other nodes hear of it with the next heartbeat.
    fn announce_backlog(&self, copies: usize) {
        self.control.liveness.describe(|condition| condition.is_behind_with_settling = copies > MAX_BACKLOG);
    }
}

/// The segments from `first` on that list a node as a replica.
fn segments_on(disk: DiskId, metadata: &Metadata, first: SegmentId) -> impl Iterator<Item = SegmentId> {
    let listing_it = metadata.segments_from(first).filter(move |segment| segment.replicas.contains(&disk));
    listing_it.map(|segment| segment.id)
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
