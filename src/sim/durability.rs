//! Counting, at every ack, the disks that have held its records durably.
//!
//! A store shows only what it has synced. A copy may be lost between a record's first ack and the ack
//! of a retry, so the count is of the disks that have ever shown it.

use std::collections::BTreeMap;

use tokio::sync::oneshot;
use waxwing_raft::{DiskId, Metadata, Segment};
use waxwing_storage::{Batch, Offset, SegmentId};

use super::host::Machines;
use super::trace;
use crate::api::{Appended, Error, ProduceOptions, Produced};
use crate::replication::Replication;

/// The furthest that each of a machine's copies has reached.
#[derive(Default)]
pub(super) struct Held(BTreeMap<SegmentId, BTreeMap<DiskId, Offset>>);

impl Held {
    fn note(&mut self, node: &Replication, segment: SegmentId) {
        const WHOLE: Offset = Offset(u64::MAX);
        let end = node.copies.store().status(segment).map_or(WHOLE, |copy| copy.end.offset);
        let furthest = self.0.entry(segment).or_default().entry(node.control.me).or_default();
        *furthest = end.max(*furthest);
    }
}

impl Machines {
    /// Sends a produce to a node, and checks its ack at the moment that it is given.
    pub fn produce(
        &self,
        node: usize,
        topic: &'static str,
        batch: Batch,
        options: ProduceOptions,
    ) -> oneshot::Receiver<Result<Produced, Error>> {
        let machines = self.clone();
        self.call(node, async move |broker| {
            let produced = broker.writes.produce(topic, batch, &options).await?.produced;
            // This node may have yet to hear of the segment that its request went to in the end.
            let informed = machines.best_informed().unwrap_or(broker.replication.clone());
            for part in &produced.appended {
                let segment = segment_of(&informed.control.metadata(), topic, part);
                segment.inspect(|segment| machines.check_copies(segment, part));
            }
            Ok(produced)
        })
    }

    /// Takes note of how far every unsettled copy has come, and every staged replacement, which is never unsettled.
    pub fn note_copies(&self) {
        for machine in self.0.borrow_mut().iter_mut() {
            let Some(node) = &machine.insides else { continue };
            node.copies.store().unsettled().into_iter().for_each(|segment| machine.held.note(node, segment));
            node.control.metadata().staged_on(node.control.me).for_each(|staged| machine.held.note(node, staged.id));
        }
    }

    fn check_copies(&self, segment: &Segment, part: &Appended) {
        let end = Offset(part.first_offset).plus(part.count);
        let mut disks = 0;
        for machine in self.0.borrow_mut().iter_mut() {
            machine.insides.iter().for_each(|node| machine.held.note(node, segment.id));
            let copies = machine.held.0.get(&segment.id).into_iter().flat_map(BTreeMap::values);
            disks += copies.filter(|reached| **reached >= end).count();
        }
        assert!(disks >= segment.ack_quorum, "{part:?} was acknowledged on {disks} disks, in {segment:?}");
        trace::count("acks whose copies were counted", 1);
    }
}

/// `None` once retention or a deletion has dropped the segment.
fn segment_of(metadata: &Metadata, topic: &str, part: &Appended) -> Option<Segment> {
    let range = metadata.topic_named(topic)?.ranges.get(part.range as usize)?;
    metadata.chain(range).rfind(|segment| segment.base.0 <= part.first_offset).cloned()
}
