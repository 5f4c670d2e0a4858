//! Telling the cluster's history what no command shows: nodes that fail and mend, ranges that block, and times with no leader.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use waxwing_raft::{DiskId, Event, Fitness, Happening, Metadata, TopicId};

use crate::control::Control;
use crate::peer::Live;

/// A member that this node has never seen serving is taken to be starting, for this long.
const STARTING_TIME: Duration = Duration::from_secs(5);
/// A shorter time without a leader is an ordinary election.
const NOTABLE_OUTAGE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Historian {
    acquaintance: Mutex<Acquaintance>,
    /// Since when this node has not been in touch with a leader and a majority.
    leaderless_since: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Acquaintance {
    /// When this node, as the leader, first looked for each member.
    first_known: BTreeMap<DiskId, Instant>,
    seen_serving: BTreeSet<DiskId>,
}

impl Historian {
    /// Nothing can be noted without a leader. So each node notes afterwards how long it had none.
    pub fn note_outage(&self, control: &Control) {
        let mut since = self.leaderless_since.lock();
        if !control.has_quorum() {
            since.get_or_insert_with(Instant::now);
            return;
        }
        let outage = since.take().map(|since| since.elapsed());
        if let Some(outage) = outage.filter(|outage| *outage >= NOTABLE_OUTAGE) {
            control.note(Happening::WasLeaderless { seconds: outage.as_secs() }.of_node(&control.config.name));
        }
    }

    /// On the leader, notes each node that is not as the history last said.
    pub fn note_nodes(&self, control: &Control) {
        let live = control.liveness.now().clone();
        let Acquaintance { first_known, seen_serving } = &mut *self.acquaintance.lock();
        seen_serving.extend(live.keys());
        // A leader that is cut off would tell that all the others had failed.
        if control.leader() != Some(control.me) || !control.has_quorum() {
            return;
        }
        let metadata = control.metadata();
        for (disk, member) in metadata.members() {
            let first_known = *first_known.entry(*disk).or_insert_with(Instant::now);
            let is_starting = !seen_serving.contains(disk) && first_known.elapsed() < STARTING_TIME;
            let fitness = fitness(&live, *disk);
            let last_word = metadata.history().unfit.get(&member.name).copied().unwrap_or_default();
            if fitness != last_word && !is_starting && member.boot.is_some() {
                control.note(Happening::Became(fitness).of_node(&member.name));
            }
        }
    }

    /// `blocked` is how many ranges a sealing pass has just found blocked.
    pub fn note_ranges(&self, control: &Control, blocked: usize) {
        let were_blocked = control.metadata().history().has_blocked_ranges;
        if blocked > 0 && !were_blocked && control.has_quorum() {
            control.note(Happening::Blocked { ranges: blocked as u64 }.of_cluster());
        } else if blocked == 0 && were_blocked {
            control.note(Happening::Unblocked.of_cluster());
        }
    }
}

fn fitness(live: &Live, disk: DiskId) -> Fitness {
    match live.get(&disk) {
        None => Fitness::Silent,
        Some(vitals) if vitals.is_full => Fitness::Full,
        Some(vitals) if vitals.is_sick => Fitness::Sick,
        Some(_) => Fitness::Well,
    }
}

/// An event that concerns one node's part in a segment.
pub(super) fn of_segment(what: Happening, metadata: &Metadata, topic: TopicId, disk: DiskId) -> Event {
    let topic = metadata.topic(topic).map(|topic| topic.name.clone());
    Event { topic, ..what.of_node(metadata.name_of(disk)) }
}
