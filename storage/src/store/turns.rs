//! One slow operation at a time on each copy, in the order asked.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Store;
use crate::SegmentId;
use crate::executor::promise;

/// For each copy with work under way: how many turns are unfinished, and the end of the last.
#[derive(Default)]
pub(super) struct Turns(Mutex<BTreeMap<SegmentId, (usize, oneshot::Receiver<()>)>>);

impl Store {
    /// Takes a place in line now, and runs `work` to its end even if nobody waits for the result.
    pub(super) fn in_turn<T, F, W>(&self, segment: SegmentId, work: W) -> impl Future<Output = T> + use<T, F, W>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send,
        W: FnOnce(Store) -> F + Send + 'static,
    {
        let (finished, end) = oneshot::channel();
        let mut turns = self.0.turns.0.lock();
        let (ahead, previous) = turns.remove(&segment).unzip();
        turns.insert(segment, (ahead.unwrap_or(0) + 1, end));
        drop(turns);

        let (store, (done, result)) = (self.clone(), promise());
        tokio::spawn(async move {
            if let Some(previous) = previous {
                // Nothing is ever sent: a turn ends when its sender is dropped.
                previous.await.unwrap_err();
            }
            done(work(store.clone()).await);
            let mut turns = store.0.turns.0.lock();
            if let Some((unfinished @ 2.., end)) = turns.remove(&segment) {
                turns.insert(segment, (unfinished - 1, end));
            }
            drop(finished);
        });
        result
    }
}
