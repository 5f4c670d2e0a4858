//! When this node last heard from its leader, and from each of its followers.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::types::Vote;
use crate::DiskId;

/// Something that happened under a leader, whom its vote identifies.
#[derive(Clone, Copy)]
pub(super) struct Event {
    pub leader: Vote,
    pub at: Instant,
}

/// The latest news of the leader.
#[derive(Clone, Copy)]
pub(super) enum LeaderNews {
    Heard(Event),
    /// It is handing over, or seems to have died.
    GivenUp(Event),
}

#[derive(Default)]
pub(super) struct Contact {
    /// Receivers are woken only when the leader changes.
    leader: watch::Sender<Option<LeaderNews>>,
    /// Each member's latest acknowledgement of this node as its leader.
    acknowledgements: Mutex<BTreeMap<DiskId, Event>>,
}

impl LeaderNews {
    pub fn event(self) -> Event {
        match self {
            Self::Heard(event) | Self::GivenUp(event) => event,
        }
    }
}

impl Contact {
    pub fn leader(&self) -> Option<LeaderNews> {
        *self.leader.borrow()
    }

    pub fn watch_leader(&self) -> watch::Receiver<Option<LeaderNews>> {
        self.leader.subscribe()
    }

    pub fn record(&self, news: LeaderNews) {
        self.leader.send_if_modified(|latest| {
            let known = latest.map(|latest| latest.event().leader);
            let leader = Some(news.event().leader);
            if leader >= known {
                *latest = Some(news);
            }
            leader > known
        });
    }

    pub fn record_acknowledgement(&self, member: DiskId, leader: Vote) {
        self.acknowledgements.lock().insert(member, Event { leader, at: Instant::now() });
    }

    /// When `member` last acknowledged this node as `leader`.
    pub fn acknowledged_at(&self, member: DiskId, leader: Vote) -> Option<Instant> {
        let event = *self.acknowledgements.lock().get(&member)?;
        (event.leader == leader).then_some(event.at)
    }
}
