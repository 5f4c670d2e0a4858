//! What a node does for its own copies unasked: settle, delete, scrub, and pass faults on.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{sleep, timeout};
use waxwing_raft::Command;
use waxwing_storage::{End, Health, SegmentId, Status};

use super::Replication;
use super::repair::Pace;
use crate::backoff::Backoff;

/// How often free space is looked at, and what failed is tried again.
const RETRY_EVERY: Duration = Duration::from_millis(500);
/// How long a node declines new copies after a write has failed. It doubles while failures repeat, so
/// that a dying disk does not end a segment every moment.
const SHUN_FOR: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(10);
const SHUN_REPEAT_WITHIN: Duration = Duration::from_secs(5);
/// The most deletions that one command reports.
const DELETE_BATCH: usize = 256;
/// How many copies are settled or deleted at once.
const CONCURRENCY: usize = 4;
/// How long after a seal its copies are settled. Until then the disk is left to the successor's first writes.
const SETTLE_DELAY: Duration = Duration::from_millis(10);
/// What opening a copy costs the scrub, so that it is paced on tiny segments too.
const SCRUB_OPEN_BYTES: u64 = 64 << 10;

/// Which of its copies a node still has to think about, so that it never walks the settled ones twice.
#[derive(Default)]
pub(super) struct Ledger {
    /// Segments from here on have not been looked at.
    unseen: SegmentId,
    /// Segments that list this node, and whose copy has not been seen settled. It may have no file.
    unsettled: BTreeSet<SegmentId>,
}

impl Replication {
    pub(super) fn start_upkeep(self: &Arc<Self>) {
        let tasks = &self.control.tasks;
        tasks.spawn(self.clone().settle_whole_copies());
        tasks.spawn(self.clone().delete_removed());
        tasks.spawn(self.clone().watch_disk());
        tasks.spawn(self.clone().scrub());
    }

    /// Every copy that the metadata expects here and that is not settled, with its seal if it has one.
    ///
    /// The first call compares all the metadata with the store, which finds files that went missing.
    pub(super) fn unsettled_copies(&self) -> Vec<(SegmentId, Option<End>, Status)> {
        let (metadata, me) = (self.control.metadata(), self.control.me);
        let ledger = &mut *self.ledger.lock();
        let new = metadata.segments_from(ledger.unseen).filter(|segment| segment.replicas.contains(&me));
        ledger.unsettled.extend(new.map(|segment| segment.id));
        ledger.unseen = metadata.next_segment();
        ledger.unsettled.extend(self.store.unsettled());

        let mut copies = Vec::new();
        ledger.unsettled.retain(|id| {
            let listed = metadata.segment(*id).filter(|segment| segment.replicas.contains(&me));
            let copy = listed.zip(self.store.status(*id)).map(|(segment, copy)| (*id, segment.seal(), copy));
            copies.extend(copy);
            copy.is_some()
        });
        copies
    }

    /// Settles each copy that has all of its seal, and first cuts one that has more. The coordinator sees to the rest.
    ///
    /// A seal at the commit point may leave every copy too long, and its successor waits for one of them to be cut.
    async fn settle_whole_copies(self: Arc<Self>) {
        let mut layout = self.control.layout();
        loop {
            let whole = self.unsettled_copies().into_iter().filter_map(|(segment, seal, copy)| {
                let seal = seal?;
                let is_whole = copy.end == seal || copy.end.bytes > seal.bytes;
                (is_whole && copy.health != Health::Damaged).then_some((segment, seal))
            });
            let settle = async |(segment, seal): (SegmentId, End)| {
                if let Err(error) = self.settle(segment, seal).await {
                    tracing::debug!(%segment, %error, "a copy was not settled");
                }
            };
            futures_util::stream::iter(whole.collect::<Vec<_>>()).for_each_concurrent(CONCURRENCY, settle).await;
            _ = timeout(self.control.config.heal_interval, layout.changed()).await;
            sleep(SETTLE_DELAY).await;
        }
    }

    /// Deletes copies, but only those that this node's own metadata orders it to.
    async fn delete_removed(self: Arc<Self>) {
        let (mut layout, disk) = (self.control.layout(), self.control.me);
        loop {
            let deletions: Vec<_> = {
                let metadata = self.control.metadata();
                let ordered = metadata.members().get(&disk).into_iter().flat_map(|member| &member.removals);
                // Each takes its turn under the lock. After that the segment may be given back to this node.
                ordered
                    .take(DELETE_BATCH)
                    .map(|(segment, serial)| (*segment, *serial, self.store.delete(*segment)))
                    .collect()
            };
            if deletions.is_empty() {
                _ = layout.changed().await;
                continue;
            }
            let mut removals = Vec::new();
            for (segment, serial, deleted) in deletions {
                match deleted.await {
                    Ok(()) => removals.push((segment, serial)),
                    Err(error) => tracing::warn!(%segment, %error, "a copy could not be deleted"),
                }
            }
            if removals.is_empty() || self.control.propose_shared(Command::Deleted { disk, removals }).await.is_err() {
                sleep(RETRY_EVERY).await;
            }
        }
    }

    async fn watch_disk(self: Arc<Self>) {
        let mut failures = 0;
        let mut shunning = Backoff::new(SHUN_FOR, SHUN_REPEAT_WITHIN);
        loop {
            let faulted = timeout(RETRY_EVERY, self.store.fault()).await.is_ok();
            if std::mem::replace(&mut failures, self.store.failures()) != failures {
                shunning.strike();
            }
            self.shunned.store(shunning.is_on(), Relaxed);
            self.store.check_space();
            self.announce();
            if faulted {
                self.control.nudge();
            }
            let diverged = std::mem::take(&mut *self.diverged.lock());
            for segment in diverged {
                if let Err(error) =
                    self.change_copy(segment, || self.store.condemn(segment, "it differs from its primary's")).await
                {
                    tracing::warn!(%segment, %error, "damage to a copy could not be recorded");
                }
            }
        }
    }

    /// Reads every settled copy back, slowly and for ever. Damage shows up as a fault of the store.
    async fn scrub(self: Arc<Self>) {
        let (pace, config) = (Pace::default(), &self.control.config);
        loop {
            let mut next = SegmentId(0);
            while let Some(segment) = self.store.next_settled(next) {
                next = SegmentId(segment.0 + 1);
                let seal = self.control.metadata().segment(segment).and_then(|segment| segment.seal());
                let Some(seal) = seal else { continue };
                if let Err(error) = self.store.scrub(segment, seal, |bytes| pace.spend(bytes, config.scrub_rate)).await
                {
                    tracing::debug!(%segment, %error, "a copy did not pass the scrub");
                }
                pace.spend(SCRUB_OPEN_BYTES, config.scrub_rate).await;
            }
            sleep(config.scrub_interval).await;
        }
    }
}
