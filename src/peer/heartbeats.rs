//! Which nodes get a heartbeat, and when.
//!
//! In a cluster of up to [`FEW_MEMBERS`], every node asks every other ten times a second. Among 50 that would be 24,500
//! heartbeats a second, so there a node asks only these:
//!
//! - One other node in turn, five times a second. So each is asked that often by somebody, whatever the size.
//! - The nodes that owe it an answer, just as often.
//! - The nodes that it has doubted for a while: those that are down or sick, or that see another cluster than it does.
//!
//! At any size, a node asks at once when a connection begins or ends, and it tells every other when its own
//! state changes.
//!
//! # An example
//!
//! Node `x` freezes. Within about 200 ms it is the turn of some node `a` to ask it, and 500 ms later `a` gives up on it.
//! No other node has yet, so `a` sends a heartbeat to them all. Each sees that `a` no longer reaches `x`, and asks `x`
//! itself. None takes the word of `a` for it, since the fault may be in the link between those two.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use waxwing_raft::{DiskId, FEW_MEMBERS, Format};

use super::pulse::{Heard, Warnings};
use super::{Liveness, Peers, Vitals};

const EVERY_AMONG_FEW: Duration = Duration::from_millis(100);
const EVERY_AMONG_MANY: Duration = Duration::from_millis(200);
/// A doubt that lasts from one check to the next is acted on. Most are settled sooner by news that is on its way.
const TURNS_BETWEEN_DOUBTS: u32 = 2;

impl Peers {
    /// Whether the cluster is too large for each node to keep in close touch with every other.
    /// A node of format 1 would take the quiet for a fault.
    pub(super) fn are_many(&self) -> bool {
        self.format() >= Format::TWO && self.0.watched.lock().len() + 1 > FEW_MEMBERS
    }

    /// Returns what will prompt the node's heartbeats, unless it needs none or has them already.
    pub(super) fn begin_watching(&self, disk: DiskId) -> Option<Arc<Notify>> {
        if disk == self.me() || self.is_retired(disk) {
            return None;
        }
        match self.0.watched.lock().entry(disk) {
            Entry::Vacant(entry) => Some(entry.insert(Arc::default()).clone()),
            Entry::Occupied(_) => None,
        }
    }

    pub(super) fn end_watching(&self, disk: DiskId) {
        self.0.watched.lock().remove(&disk);
    }

    pub(super) fn watched(&self) -> Vec<DiskId> {
        self.0.watched.lock().keys().copied().collect()
    }

    /// Has a node asked now, or as soon as it has answered the heartbeat that is under way.
    pub(super) fn prompt(&self, disk: DiskId) {
        if let Some(prompt) = self.0.watched.lock().get(&disk) {
            prompt.notify_one();
        }
    }

    pub(super) fn prompt_all(&self) {
        self.0.watched.lock().values().for_each(|prompt| prompt.notify_one());
    }

    /// The next node in the order of the ids, which goes round.
    fn watched_after(&self, disk: DiskId) -> DiskId {
        let watched = self.0.watched.lock();
        let later = watched.range((Excluded(disk), Unbounded));
        later.chain(watched.iter()).next().map_or(disk, |(next, _)| *next)
    }
}

impl Liveness {
    pub(super) async fn prompt_heartbeats(self) {
        let peers = &self.peers;
        let mut in_turn = peers.me();
        let mut doubted = BTreeSet::new();
        let mut warnings = Warnings::default();
        loop {
            if !peers.are_many() {
                peers.0.tasks.tick(EVERY_AMONG_FEW).await;
                peers.prompt_all();
                continue;
            }
            for _ in 0..TURNS_BETWEEN_DOUBTS {
                peers.0.tasks.tick(EVERY_AMONG_MANY).await;
                peers.awaited().into_iter().for_each(|disk| peers.prompt(disk));
                in_turn = peers.watched_after(in_turn);
                peers.prompt(in_turn);
            }
            let doubted_before = std::mem::replace(&mut doubted, self.doubted());
            doubted.intersection(&doubted_before).for_each(|disk| peers.prompt(*disk));
            let warnings_before = std::mem::replace(&mut warnings, self.own_warnings());
            if warnings != warnings_before {
                peers.prompt_all();
            }
        }
    }

    /// The nodes whose last answer was not that all is well, and as this node sees it.
    fn doubted(&self) -> BTreeSet<DiskId> {
        let live_count = self.now().len();
        let heard_count = self.heard().len();
        let is_well = |vitals: &Vitals| !vitals.is_sick && vitals.reaches.len() + 1 == live_count;
        let hears_all = |heard: &Heard| heard.pulse.hears.len() == heard_count && heard.pulse.relays.is_empty();
        let is_as_expected = |disk: &DiskId| {
            let serves_well = self.now().get(disk).is_some_and(is_well);
            serves_well && self.heard().get(disk).is_some_and(hears_all)
        };
        self.peers.watched().into_iter().filter(|disk| !is_as_expected(disk)).collect()
    }

    /// Acts on what a heartbeat has shown of a node that was live, and whose vitals were `before`.
    pub(super) fn follow_up(&self, disk: DiskId, before: &Vitals) {
        if !self.peers.are_many() {
            return;
        }
        let is_silent = self.is_silent(disk);
        let live = self.now();
        if let Some(vitals) = live.get(&disk) {
            let lost = before.reaches.difference(&vitals.reaches);
            lost.filter(|other| live.contains_key(other)).for_each(|other| self.peers.prompt(*other));
            return;
        }
        // The death of a process closes its connections, so every node knows of that already.
        let mut others = live.iter().filter(|(other, _)| **other != self.peers.me());
        let is_first_to_know = is_silent && others.all(|(_, vitals)| vitals.reaches.contains(&disk));
        if is_first_to_know {
            self.peers.prompt_all();
        }
    }
}
