//! Deriving a new segment's producer table from its sealed predecessors.
//!
//! Suppose that producer `till` sent sequence 41 to segment 7, and the ack was lost in a failover. Its
//! retry goes to segment 9, which must know of 41 or it would store the records twice. So a primary takes
//! no part until it has the table as it stood at the seal of segment 7, and it writes that table as its
//! own first frame.
//!
//! Any segment with a frame therefore starts with a complete table, and only the nearest such segment
//! along each line of ancestry is needed. Retention keeps those until the new table is committed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use waxwing_raft::{DiskId, Metadata, Segment};
use waxwing_storage::{End, Error, Interval, Millis, Offset, ProducerTable, RangeId, SegmentId, Written};

use super::sequencer::Sequencer;
use crate::control::Control;
use crate::peer::request;
use crate::replication::copies::Copies;

const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Asks for the table as it stood at a segment's seal. It comes as the payload.
#[derive(Serialize, Deserialize)]
struct Producers(SegmentId, End);
request!(Producers on Read => Result<(), Error>);

pub(crate) fn serve_producer_tables(control: &Control, copies: &Arc<Copies>) {
    control.peers.handle_with_payload(copies, |copies, Producers(segment, seal), _| async move {
        let mut encoded = Vec::new();
        let reply = copies.producers(segment, seal).await.map(|table| table.encode(&mut encoded));
        (reply, encoded.into())
    });
}

/// What the metadata says of a segment that is opening.
struct Heir {
    range: RangeId,
    keys: Interval,
    base: Offset,
    /// Its append times start here, so that they never go back along a range.
    earliest_time: Millis,
    predecessors: Vec<Segment>,
    forced_seals: usize,
}

impl Heir {
    /// `None` once the segment is sealed.
    fn find(metadata: &Metadata, id: SegmentId) -> Option<Self> {
        let segment = metadata.segment(id).filter(|segment| segment.seal().is_none())?;
        let (_, range) = metadata.home_of(segment);
        Some(Self {
            range: range.id,
            keys: range.keys,
            base: segment.base,
            earliest_time: range.sealed_time,
            predecessors: predecessors(metadata, segment),
            forced_seals: metadata.rewinds(segment.topic).len(),
        })
    }
}

/// The segments whose tables `heir` inherits. A merged range has two.
fn predecessors(metadata: &Metadata, heir: &Segment) -> Vec<Segment> {
    let (topic, _) = metadata.home_of(heir);
    let has_table = |segment: &&Segment| !segment.lost && segment.seal().is_some_and(|seal| seal.bytes > 0);
    let mut found = Vec::new();
    let mut to_search = BTreeSet::from([heir.range]);
    while let Some(range) = to_search.pop_last() {
        match metadata.chain(&topic[range]).rfind(has_table) {
            Some(segment) => found.push(segment.clone()),
            None => to_search.extend(&topic[range].parents),
        }
    }
    found
}

/// Waits for the predecessors to be readable. `None` if the segment is sealed first.
pub(super) async fn open_sequencer(control: &Control, id: SegmentId) -> Option<Sequencer> {
    loop {
        let heir = Heir::find(&control.metadata(), id)?;
        let fetched = join_all(heir.predecessors.iter().map(|segment| fetch_table(control, segment))).await;
        let Some(tables) = fetched.into_iter().collect::<Option<Vec<_>>>() else {
            tokio::time::sleep(RETRY_PAUSE).await;
            continue;
        };
        let now = control.clock.trusted();
        let has_expired = |last_write| now.is_some_and(|now| now.since(last_write) >= control.config.producer_expiry);
        let is_inherited = |written: &Written| written.stamp.keys.overlaps(heir.keys) && !has_expired(written.time);
        let inherited = tables.iter().flat_map(ProducerTable::entries).copied().filter(is_inherited);
        // Kafka's producers write only to partitions, and a partition has one predecessor.
        let mut kafka = tables.first().map(|table| table.kafka.clone()).unwrap_or_default();
        kafka.expire(has_expired);
        let sequencer = Sequencer::open(heir.range, heir.base, heir.earliest_time, inherited, kafka);
        return Some(sequencer.after_forced_seals(heir.forced_seals));
    }
}

/// The table as it stood at a segment's seal. `None` if no replica gives it.
pub(crate) async fn fetch_table(control: &Control, segment: &Segment) -> Option<ProducerTable> {
    let request = Producers(segment.id, segment.seal()?);
    let limit = control.liveness.allowing_for_disks(control.config.probe_timeout);
    for holder in control.liveness.nearest_first(&segment.replicas) {
        let Some((reply, table)) = control.peers.exchange_within(limit, holder, &request, Bytes::new()).await else {
            continue;
        };
        if reply.is_ok() {
            return ProducerTable::decode(&table).ok();
        }
    }
    None
}

/// Whether a node with a predecessor's copy answers others and not this one. Another primary would then do better.
pub(super) fn is_cut_off(control: &Control, id: SegmentId) -> bool {
    let metadata = control.metadata();
    let Some(heir) = metadata.segment(id) else { return false };
    let live = control.liveness.now();
    let answers_only_others =
        |disk: &DiskId| !live.contains_key(disk) && live.values().any(|other| other.reaches.contains(disk));
    predecessors(&metadata, heir).iter().flat_map(|segment| &segment.replicas).any(answers_only_others)
}
