//! Deriving a new segment's producer table from its sealed predecessors.
//!
//! Any segment with a frame starts with a complete table, so only the nearest such segment along
//! each line of ancestry is needed. Retention keeps those until the new table is committed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use waxwing_raft::{DiskId, Metadata, Segment};
use waxwing_storage::{End, Error, ProducerTable, SegmentId};

use super::Replication;
use super::sequencer::Sequencer;
use crate::peer::request;

const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Asks for the table as it stood at a segment's seal. It comes as the payload.
#[derive(Serialize, Deserialize)]
struct Producers(SegmentId, End);
request!(Producers on Read => Result<(), Error>);

pub(super) fn register(node: &Arc<Replication>) {
    node.control.peers.handle_with_payload(&node.store, |store, Producers(segment, seal), _| async move {
        let mut encoded = Vec::new();
        let outcome = store.producers(segment, seal).await.map(|table| table.encode(&mut encoded));
        (outcome, encoded.into())
    });
}

/// The segments whose tables `heir` inherits.
fn predecessors(metadata: &Metadata, heir: &Segment) -> Vec<Segment> {
    let topic = metadata.home_of(heir).0;
    let (mut found, mut ranges) = (Vec::new(), BTreeSet::from([heir.range]));
    while let Some(range) = ranges.pop_last() {
        let has_table = |segment: &&Segment| !segment.lost && segment.seal().is_some_and(|seal| seal.bytes > 0);
        match metadata.chain(&topic[range]).rfind(has_table) {
            Some(segment) => found.push(segment.clone()),
            None => ranges.extend(&topic[range].parents),
        }
    }
    found
}

impl Replication {
    /// Waits for the predecessors to be readable. `None` if the segment is sealed first.
    pub(super) async fn inherit(&self, id: SegmentId) -> Option<Sequencer> {
        loop {
            let (heir, range, predecessors) = {
                let metadata = self.control.metadata();
                let heir = metadata.segment(id).filter(|heir| heir.seal().is_none())?;
                let range = metadata.home_of(heir).1;
                ((heir.range, heir.base), (range.keys, range.sealed_time), predecessors(&metadata, heir))
            };
            let tables =
                futures_util::future::join_all(predecessors.iter().map(|segment| self.table_of(segment))).await;
            if let Some(tables) = tables.into_iter().collect::<Option<Vec<_>>>() {
                let (keys, floor) = range;
                let now = self.control.clock.trusted();
                let has_expired = |time| now.is_some_and(|now| now.since(time) >= self.control.config.producer_expiry);
                let entries = tables.iter().flat_map(ProducerTable::entries).copied();
                let inherited =
                    entries.filter(|written| written.stamp.keys.overlaps(keys) && !has_expired(written.time));
                return Some(Sequencer::open(heir.0, heir.1, floor, inherited));
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Whether a node with a predecessor's copy answers others and not this one. Another primary would then do better.
    pub(super) fn is_cut_off_from_predecessors(&self, id: SegmentId) -> bool {
        let (metadata, live) = (self.control.metadata(), self.control.liveness.now().clone());
        let answers_only_others =
            |disk: &DiskId| !live.contains_key(disk) && live.values().any(|other| other.reaches.contains(disk));
        let predecessors = metadata.segment(id).map(|heir| predecessors(&metadata, heir)).unwrap_or_default();
        predecessors.iter().flat_map(|segment| &segment.replicas).any(answers_only_others)
    }

    async fn table_of(&self, segment: &Segment) -> Option<ProducerTable> {
        let request = Producers(segment.id, segment.seal()?);
        let limit = self.control.liveness.allowing_for_disks(self.control.config.probe_timeout);
        for holder in self.nearest_first(&segment.replicas) {
            let asked = self.control.peers.exchange(holder, &request, Bytes::new());
            if let Ok(Ok((Ok(()), table))) = tokio::time::timeout(limit, asked).await {
                return ProducerTable::decode(&table).ok();
            }
        }
        None
    }
}
