//! Telling the cluster's history what only the coordinator sees: nodes that fail and mend, and ranges that block.

use waxwing_raft::{DiskId, Event, Fitness, Happening, Metadata, TopicId};

use crate::peer::Live;

/// What has changed since the history last spoke of it. `blocked` is how many ranges are, if a pass has looked.
pub(super) fn news(metadata: &Metadata, live: &Live, blocked: Option<usize>) -> Vec<Event> {
    let history = metadata.history();
    let mut events = Vec::new();
    for (disk, member) in metadata.members() {
        let fitness = fitness(live, *disk);
        let last_word = history.unfit.get(&member.name).copied().unwrap_or_default();
        // A node that has never started has not failed.
        if fitness != last_word && member.boot.is_some() {
            events.push(Happening::Became(fitness).of_node(&member.name));
        }
    }
    match blocked {
        Some(0) if history.has_blocked_ranges => events.push(Happening::Unblocked.of_cluster()),
        Some(ranges @ 1..) if !history.has_blocked_ranges => {
            events.push(Happening::Blocked { ranges: ranges as u64 }.of_cluster());
        }
        _ => {}
    }
    events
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
