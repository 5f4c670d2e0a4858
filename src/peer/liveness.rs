//! Which nodes are serving, as far as this one can tell.
//!
//! It can be wrong either way, so it only steers: placement, routing and when to look closer.
//! No safety argument rests on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use waxwing_raft::DiskId;

use super::{Peers, request};

const HEARTBEAT_EVERY: Duration = Duration::from_millis(100);

/// What a serving node says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vitals {
    /// It should be given no new copies: its disk is full or has just failed, or it is stopping.
    pub declines_copies: bool,
    pub is_full: bool,
    /// The other nodes that answer it.
    pub reaches: BTreeSet<DiskId>,
}

/// The nodes that are serving, this one included.
pub(crate) type Live = BTreeMap<DiskId, Vitals>;

/// Carries the sender's vitals, and gets the receiver's. A node that is not serving has none.
#[derive(Serialize, Deserialize)]
struct Ping(DiskId, Option<Vitals>);
request!(Ping on Control => Option<Vitals>);

#[derive(Clone)]
pub(crate) struct Liveness {
    peers: Peers,
    live: watch::Sender<Live>,
    watched: Arc<Mutex<BTreeSet<DiskId>>>,
    suspect_after: Duration,
}

impl Liveness {
    pub fn new(peers: Peers, suspect_after: Duration) -> Self {
        let liveness = Self { peers, live: watch::Sender::default(), watched: Arc::default(), suspect_after };
        liveness.peers.handle(&liveness, |liveness, Ping(from, vitals)| async move {
            // Hearing a node does not show that it can be reached; it is a reason to ask at once.
            if liveness.watched.lock().contains(&from) && liveness.live.borrow().get(&from) != vitals.as_ref() {
                liveness.peers.0.churn.notify_waiters();
            }
            liveness.mine()
        });
        liveness
    }

    pub fn now(&self) -> watch::Ref<'_, Live> {
        self.live.borrow()
    }

    pub fn is_live(&self, disk: DiskId) -> bool {
        self.now().contains_key(&disk)
    }

    pub fn subscribe(&self) -> watch::Receiver<Live> {
        self.live.subscribe()
    }

    /// Sends heartbeats to `disk` until it is retired.
    pub fn watch(&self, disk: DiskId) {
        if disk != self.peers.me() && self.watched.lock().insert(disk) {
            self.peers.0.tasks.spawn(self.clone().heartbeat(disk));
        }
    }

    /// Says that this node serves, and how it is.
    pub fn announce(&self, is_full: bool, declines_copies: bool) {
        let vitals = Vitals { declines_copies: is_full || declines_copies, is_full, reaches: BTreeSet::new() };
        if self.note(self.peers.me(), Some(vitals)) {
            self.peers.0.churn.notify_waiters();
        }
    }

    /// Asks a node now, and takes note of the answer.
    pub async fn ping(&self, disk: DiskId) -> bool {
        let vitals =
            self.peers.call_within(self.suspect_after, disk, &Ping(self.peers.me(), self.mine())).await.flatten();
        let is_live = vitals.is_some();
        self.note(disk, vitals);
        is_live
    }

    async fn heartbeat(self, disk: DiskId) {
        while !self.peers.0.retired.lock().contains(&disk) {
            let churn = self.peers.0.churn.notified();
            self.ping(disk).await;
            tokio::time::sleep(HEARTBEAT_EVERY / 50).await;
            _ = tokio::time::timeout(HEARTBEAT_EVERY, churn).await;
        }
        self.note(disk, None);
    }

    fn mine(&self) -> Option<Vitals> {
        self.now().get(&self.peers.me()).cloned()
    }

    /// Returns whether anything changed.
    fn note(&self, disk: DiskId, vitals: Option<Vitals>) -> bool {
        let me = self.peers.me();
        self.live.send_if_modified(|live| {
            if disk != me && live.get(&disk) == vitals.as_ref() {
                return false;
            }
            let before = match vitals {
                Some(vitals) => live.insert(disk, vitals),
                None => live.remove(&disk),
            };
            let others = live.keys().copied().filter(|other| *other != me).collect();
            live.entry(me).and_modify(|mine| mine.reaches = others);
            before.as_ref() != live.get(&disk)
        })
    }
}
