//! Reading a consumer's next page while it is busy with the last.
//!
//! A consumer has one fetch in flight for each broker, so the time that a read takes would otherwise add to its own.
//! The page is only a guess, and the fetch that uses it makes all its usual checks first.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;
use waxwing_storage::Offset;

use super::reading::Page;
use crate::broker::Permit;
use crate::kafka::Kafka;
use crate::kafka::lookup::Partition;

/// One connection's pages. Dropping them gives their share of the node's budget back.
#[derive(Default)]
pub(in crate::kafka) struct ReadAhead(BTreeMap<Partition, Guess>);

struct Guess {
    from: Offset,
    /// A forced seal gives offsets to other records.
    forced_seals: usize,
    page: AbortOnDropHandle<Option<(Page, Permit)>>,
}

impl ReadAhead {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// It does nothing if the budget for pages has no room.
    pub(super) fn begin(&mut self, kafka: &Arc<Kafka>, partition: Partition, from: Offset, bytes: usize) {
        let Some(permit) = kafka.broker.pages.try_reserve(bytes) else { return };
        let forced_seals = kafka.forced_seals(partition);
        let kafka = kafka.clone();
        let read = async move {
            let page = kafka.read(partition, from, bytes).await.ok()?;
            // One batch always fits a read, but may not fit the permit.
            (page.bytes() <= bytes).then_some((page, permit))
        };
        self.0.insert(partition, Guess { from, forced_seals, page: AbortOnDropHandle::new(tokio::spawn(read)) });
    }

    pub(super) async fn take(&mut self, kafka: &Kafka, partition: Partition, from: Offset) -> Option<Page> {
        let guess = self.0.remove(&partition).filter(|guess| guess.from == from)?;
        let (page, _permit) = guess.page.await.expect("a read panicked")?;
        (guess.forced_seals == kafka.forced_seals(partition)).then_some(page)
    }
}
