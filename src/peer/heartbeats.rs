//! Which nodes get a heartbeat, and when.
//!
//! In a cluster of up to [`FEW_MEMBERS`], every node asks every other ten times a second. Among 50 that would be 24,500
//! heartbeats a second, so there a node asks only these:
//!
//! - One other node in turn, five times a second. So each is asked that often by somebody, whatever the size.
//! - The nodes that owe it an answer, just as often.
//! - A few at a time of the nodes that are down or sick.
//! - If it votes, the nodes that see another cluster than it does. Any voter may have to place segments by their views.
//!
//! At any size, a node asks at once when a connection begins or ends, and it tells every other when its own state
//! changes. No one event makes every node ask every other, since on overloaded hosts that would feed on itself.
//!
//! # An example
//!
//! Node `x` freezes. Within about 200 ms it is the turn of some node `a` to ask it, and 500 ms later `a` gives up on it.
//! No other node has yet, so `a` sends a heartbeat to the voters. Each sees that `a` no longer reaches `x`, and asks `x`
//! itself, since the fault may be in the link between those two. The rest hear of it in the same way, in their turns.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use waxwing_raft::{DiskId, FEW_MEMBERS, Format};

use super::pulse::Warnings;
use super::{Live, Liveness, Peers, Vitals};

const EVERY_AMONG_FEW: Duration = Duration::from_millis(100);
const EVERY_AMONG_MANY: Duration = Duration::from_millis(200);
/// A doubt that lasts from one check to the next is acted on. Most are settled sooner by news that is on its way.
const TURNS_BETWEEN_DOUBTS: u32 = 2;
/// How many doubted nodes are asked after each check, by a node that does not vote.
const DOUBTS_AT_A_TIME: usize = 3;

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

    pub fn set_voters(&self, voters: BTreeSet<DiskId>) {
        *self.0.voters.lock() = voters;
    }

    fn is_voter(&self) -> bool {
        self.0.voters.lock().contains(&self.me())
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
        let mut last_doubted = peers.me();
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
            let mut lasting: Vec<DiskId> = doubted.intersection(&doubted_before).copied().collect();
            if !peers.is_voter() {
                lasting.sort_by_key(|disk| *disk <= last_doubted);
                lasting.truncate(DOUBTS_AT_A_TIME);
            }
            for disk in lasting {
                peers.prompt(disk);
                last_doubted = disk;
            }
            let warnings_before = std::mem::replace(&mut warnings, self.own_warnings());
            if warnings != warnings_before {
                peers.prompt_all();
            }
        }
    }

    /// The nodes that are down or sick, and for a voter also those that reach more or fewer than it does.
    fn doubted(&self) -> BTreeSet<DiskId> {
        let is_voter = self.peers.is_voter();
        let watched = self.peers.watched();
        let live = self.now();
        let sees_otherwise = |vitals: &Vitals| is_voter && vitals.reaches.len() + 1 != live.len();
        let is_doubted = |disk: &DiskId| live.get(disk).is_none_or(|vitals| vitals.is_sick || sees_otherwise(vitals));
        watched.into_iter().filter(is_doubted).collect()
    }

    /// Whether a node's own heartbeat shows a change that this node should not wait for its turn to learn.
    pub(super) fn is_urgent_change(&self, from: DiskId, vitals: Option<&Vitals>) -> bool {
        let are_many = self.peers.are_many();
        let live = self.now();
        match (live.get(&from), vitals) {
            (Some(known), Some(vitals)) if are_many => {
                let reach_aside = Vitals { reaches: known.reaches.clone(), ..vitals.clone() };
                reach_aside != *known || lost_but_live(known, vitals, &live).next().is_some()
            }
            (known, vitals) => known != vitals,
        }
    }

    /// Acts on what a heartbeat has shown of a node that was live, and whose vitals were `before`.
    pub(super) fn follow_up(&self, disk: DiskId, before: &Vitals) {
        if !self.peers.are_many() {
            return;
        }
        let is_silent = self.is_silent(disk);
        let voters = self.peers.0.voters.lock().clone();
        let live = self.now();
        if let Some(vitals) = live.get(&disk) {
            lost_but_live(before, vitals, &live).for_each(|lost| self.peers.prompt(lost));
            return;
        }
        // The death of a process closes its connections, so every node knows of that already.
        let mut others = live.iter().filter(|(other, _)| **other != self.peers.me());
        let is_first_to_know = is_silent && others.all(|(_, vitals)| vitals.reaches.contains(&disk));
        if is_first_to_know {
            voters.into_iter().for_each(|voter| self.peers.prompt(voter));
        }
    }
}

/// The nodes that another node has stopped reaching, and that this one takes for live.
fn lost_but_live<'a>(before: &'a Vitals, now: &'a Vitals, live: &'a Live) -> impl Iterator<Item = DiskId> {
    before.reaches.difference(&now.reaches).copied().filter(|disk| live.contains_key(disk))
}
