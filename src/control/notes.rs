//! Getting what this node has seen into the cluster's history.
//!
//! Nothing waits for a note, and one that is still here when the node stops is lost.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;
use waxwing_raft::{Command, Event, Format, Note};
use waxwing_storage::Millis;

use super::Control;

/// The most events that wait to be written. Later ones are dropped. It covers a node's death with many ranges.
pub(super) const MAX_WAITING: usize = 50_000;
const MAX_PER_NOTE: usize = 1000;
/// Events gather for this long, which also keeps their write out of the way of the failover that they tell of.
const GATHER_FOR: Duration = Duration::from_millis(200);

pub(super) type Timed = (Millis, Event);

impl Control {
    /// Adds an event to the history, soon. A cluster of format 1 has no history.
    pub fn note(&self, event: Event) {
        if self.peers.format() >= Format::TWO && self.notes.try_send((self.clock.now(), event)).is_err() {
            tracing::debug!("an event is left out of the history, since too many are waiting");
        }
    }

    pub(super) async fn write_notes(self: Arc<Self>, mut waiting: mpsc::Receiver<Timed>) {
        for serial in 1.. {
            let Some(first) = waiting.recv().await else { return };
            sleep(GATHER_FOR).await;
            let others = std::iter::from_fn(|| waiting.try_recv().ok());
            let events = std::iter::once(first).chain(others).take(MAX_PER_NOTE).collect();
            let note = Command::Note(Note { disk: self.me, boot: self.boot, serial, events });
            // A rejection means that an earlier attempt has landed. A failure has taken seconds, so this does not spin.
            while self.propose(note.clone()).await.is_err() {}
        }
    }
}
