//! Judging a primary by what it does, since a sick node may not know that it is sick.
//!
//! A node learns from its own metadata that it has been given a segment. One that never learns it
//! would answer every heartbeat and take no write. So a few seconds after a segment opens, its primary
//! is asked whether it leads it. After one yes, it is not asked again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use waxwing_raft::Metadata;
use waxwing_storage::SegmentId;

use super::cluster::{Cluster, Reply, SegmentsByNode, ask_each};
use super::seams::Seams;

/// How long a primary has to take up a new segment.
const TAKE_UP_WITHIN: Duration = Duration::from_secs(3);

/// The unsealed segments whose primaries have yet to say that they lead them.
#[derive(Default)]
pub(super) struct NewSegments(Mutex<Watchlist>);

#[derive(Default)]
struct Watchlist {
    /// When each segment was first noticed.
    noticed: BTreeMap<SegmentId, Instant>,
    /// Segments from this one on have not been noticed yet.
    first_unseen: SegmentId,
}

impl NewSegments {
    /// The segments whose primary says that it does not lead them, though it has had time to take them up.
    pub async fn find_unled(&self, cluster: &Cluster<impl Seams>) -> BTreeSet<SegmentId> {
        let patience = cluster.seams.allowing_for_disks(TAKE_UP_WITHIN);
        let due = self.due(&cluster.seams.metadata(), patience);

        // A node first waits a moment for the metadata of a segment that it has not heard of.
        let limit = 2 * cluster.config.probe_timeout;
        let replies = ask_each(due, limit, |primary, segments| cluster.seams.leads(primary, segments)).await;

        let mut watchlist = self.0.lock();
        let mut unled = BTreeSet::new();
        for Reply { segment, value: is_led, .. } in replies {
            if is_led {
                watchlist.noticed.remove(&segment);
            } else {
                unled.insert(segment);
            }
        }
        unled
    }

    /// Brings the list up to date, and returns by primary the segments that have been on it for `patience`.
    fn due(&self, metadata: &Metadata, patience: Duration) -> SegmentsByNode {
        let mut watchlist = self.0.lock();
        let mut noticed = BTreeMap::new();
        let mut due = SegmentsByNode::new();
        for segment in metadata.unsealed() {
            let since = match watchlist.noticed.get(&segment.id) {
                Some(&since) => since,
                None if segment.id >= watchlist.first_unseen => Instant::now(),
                // Its primary has said yes.
                None => continue,
            };
            noticed.insert(segment.id, since);
            if since.elapsed() >= patience {
                due.entry(segment.primary).or_default().push(segment.id);
            }
        }
        *watchlist = Watchlist { noticed, first_unseen: metadata.next_segment() };
        due
    }
}
