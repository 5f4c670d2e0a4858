//! Judging a primary by what it does, since a sick node may not know that it is.
//!
//! A node learns from its own metadata that it has been given a segment. One that never does would
//! answer every heartbeat and take no write. So each new segment's primary is asked once whether it leads.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;
use waxwing_raft::{DiskId, Metadata};
use waxwing_storage::SegmentId;

use super::{Coordinator, Seams, within};

/// How long a primary has to take up a new segment.
const TAKE_UP_WITHIN: Duration = Duration::from_secs(3);

/// The unsealed segments that have yet to be seen led.
#[derive(Default)]
pub(super) struct Newcomers {
    /// Segments from here on have not been noticed.
    unseen: SegmentId,
    noticed: BTreeMap<SegmentId, Instant>,
}

impl Newcomers {
    /// By primary, those that were noticed at least `patience` ago.
    fn due(&mut self, metadata: &Metadata, patience: Duration) -> BTreeMap<DiskId, Vec<SegmentId>> {
        let mut by_primary = BTreeMap::<_, Vec<_>>::new();
        let mut noticed = BTreeMap::new();
        for segment in metadata.unsealed() {
            let known = self.noticed.get(&segment.id).copied();
            let Some(since) = known.or((segment.id >= self.unseen).then(Instant::now)) else { continue };
            noticed.insert(segment.id, since);
            if since.elapsed() >= patience {
                by_primary.entry(segment.primary).or_default().push(segment.id);
            }
        }
        *self = Self { unseen: metadata.next_segment(), noticed };
        by_primary
    }
}

impl<S: Seams> Coordinator<S> {
    /// The segments whose primary says that it does not lead them, though it has had time to.
    pub(super) async fn find_unled(&self) -> BTreeSet<SegmentId> {
        let patience = self.seams.allowing_for_disks(TAKE_UP_WITHIN);
        let due = {
            let metadata = self.seams.metadata();
            self.memory.lock().newcomers.due(&metadata, patience)
        };
        let ask = async |(primary, segments): (DiskId, Vec<SegmentId>)| {
            // A node first waits a moment for the metadata of a segment that it has not heard of.
            let leads = within(2 * self.config.probe_timeout, self.seams.leads(primary, segments.clone())).await;
            segments.into_iter().zip(leads.unwrap_or_default())
        };
        let mut unled = BTreeSet::new();
        for (segment, is_led) in join_all(due.into_iter().map(ask)).await.into_iter().flatten() {
            if is_led {
                self.memory.lock().newcomers.noticed.remove(&segment);
            } else {
                unled.insert(segment);
            }
        }
        unled
    }
}
