//! What the history keeps, merges and drops.

use super::format_2::upgraded;
use super::*;

fn note(serial: u64, events: impl IntoIterator<Item = Event>) -> Command {
    let events = events.into_iter().map(|event| (Millis(0), event)).collect();
    Command::Note(Note { disk: DiskId(1), boot: BootId(2), serial, events })
}

fn failover(topic: &str) -> Event {
    Event { topic: Some(topic.into()), ..Happening::FailedOver { cause: "it died".into() }.of_node("n2") }
}

fn counts(metadata: &Metadata) -> Vec<u64> {
    metadata.history().entries.iter().map(|entry| entry.count).collect()
}

#[test]
fn a_burst_is_one_entry_but_nothing_is_merged_past_a_change_in_a_node() {
    let mut metadata = upgraded();
    metadata.must(note(1, (0..3000).map(|topic| failover(&topic.to_string()))));
    metadata.must(note(2, [Happening::Became(Fitness::Silent).of_node("n2"), failover("a"), failover("a")]));
    assert_eq!(counts(&metadata), [1, 3000, 1, 2]);
    let entries = &metadata.history().entries;
    assert_eq!([entries[1].event.topic.as_deref(), entries[3].event.topic.as_deref()], [None, Some("a")]);
}

#[test]
fn a_repeated_note_or_command_is_recorded_once() {
    let mut metadata = upgraded();
    metadata.must(note(1, [failover("a")]));
    assert_eq!(metadata.refuse(note(1, [failover("a")])), Rejection::Superseded);
    for serial in 2..4 {
        metadata.must(note(serial, [Happening::Became(Fitness::Full).of_node("n2")]));
        metadata.must(Command::BeginDelete { topic: TOPIC });
    }
    assert_eq!(counts(&metadata), [1; 4]);
}

#[test]
fn the_oldest_entries_are_dropped() {
    let mut metadata = upgraded();
    metadata.must(note(1, (0..MAX_ENTRIES).map(|_| Happening::Restarted.of_node("n2"))));
    let entries = &metadata.history().entries;
    assert_eq!((entries.len(), entries[0].id), (MAX_ENTRIES, 2));
}

#[test]
fn a_cluster_of_format_1_keeps_none() {
    let mut metadata = cluster(1);
    metadata.must(Command::BeginDelete { topic: TOPIC });
    assert_eq!(metadata.history(), &History::default());
}
