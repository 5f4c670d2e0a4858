//! Partitions, their epochs, and what is kept of Kafka's groups.

use super::*;

const PARTITION: TopicPartition = (TOPIC, RangeId(0));

fn partitioned() -> Metadata {
    let mut metadata = format_2::upgraded();
    metadata.must(Command::Partition { topic: TOPIC, from: 1, placements: Vec::new() });
    metadata
}

fn in_term(term: u64, command: KafkaGroupCommand) -> Command {
    Command::Kafka(KafkaCommand::Group { name: "g".into(), term, command })
}

fn commit(generation: Option<i32>, offset: i64) -> KafkaGroupCommand {
    let committed = Committed { offset, leader_epoch: -1, note: String::new() };
    KafkaGroupCommand::Commit { generation, offsets: vec![(PARTITION, committed)] }
}

fn store(revision: u64, number: i32) -> KafkaGroupCommand {
    let members = [("m".to_owned(), GenerationMember::default())].into();
    KafkaGroupCommand::Store { revision, generation: Generation { number, members, ..Generation::default() } }
}

#[test]
fn a_commit_that_was_held_up_on_a_deposed_coordinator_does_not_undo_a_later_one() {
    let mut metadata = partitioned();
    metadata.must(in_term(1, store(0, 1)));
    metadata.must(in_term(2, commit(Some(1), 544)));
    metadata.refuse(in_term(1, commit(Some(1), 355)));
    assert_eq!(metadata.kafka_groups()["g"].offsets[&PARTITION].offset, 544);
}

#[test]
fn a_commit_from_an_earlier_generation_or_from_outside_a_group_with_members_is_rejected() {
    let mut metadata = partitioned();
    metadata.must(in_term(1, commit(None, 1)));
    metadata.must(in_term(1, store(0, 2)));
    metadata.refuse(in_term(1, store(0, 3)));
    metadata.refuse(in_term(1, commit(Some(1), 2)));
    metadata.refuse(in_term(1, commit(None, 2)));
    metadata.must(in_term(1, commit(Some(2), 2)));
}

#[test]
fn a_group_expires_only_once_it_has_no_members() {
    let expire = || Command::Kafka(KafkaCommand::ExpireGroups { idle_since: Millis(1) });
    let mut metadata = partitioned();
    metadata.must(in_term(1, store(0, 1)));
    metadata.must(expire());
    let revision = metadata.kafka_groups()["g"].revision;
    metadata.must(in_term(1, KafkaGroupCommand::Store { revision, generation: Generation::default() }));
    metadata.must(expire());
    assert!(metadata.kafka_groups().is_empty());
}

#[test]
fn an_epoch_begins_where_the_leader_changes_and_not_at_a_roll() {
    let mut metadata = partitioned();
    let epochs = |metadata: &Metadata| metadata.epochs(TOPIC, RangeId(0)).clone();
    metadata.roll(at(0, 5));
    let first = epochs(&metadata).current();
    metadata.roll(at(1, 8));
    assert_eq!(epochs(&metadata).current(), first);

    metadata.must(Command::Seal { closing: at(2, 20), successor: on(&[2, 3, 4]) });
    let epochs = epochs(&metadata);
    assert_eq!([epochs.at(Offset(19)), epochs.at(Offset(20))], [first, first + 1]);
    assert_eq!([epochs.end_of(first), epochs.end_of(first + 1)], [Some(Offset(20)), None]);
}

#[test]
fn a_forced_seal_moves_a_group_back_and_ends_its_generation() {
    let mut metadata = partitioned();
    metadata.must(in_term(1, store(0, 1)));
    metadata.must(in_term(1, commit(Some(1), 520)));
    metadata.must(Command::SealByForce { closing: at(0, 500), successor: on(&[2, 3, 4]) });
    metadata.refuse(in_term(1, commit(Some(1), 520)));
    assert_eq!(metadata.kafka_groups()["g"].offsets[&PARTITION].offset, 500);
}

#[test]
fn a_forced_seal_ends_the_generation_of_a_group_that_has_yet_to_commit_or_is_rebalancing() {
    let mut metadata = partitioned();
    metadata.must(in_term(1, store(0, 1)));
    metadata.must(Command::SealByForce { closing: at(0, 500), successor: on(&[2, 3, 4]) });
    for generation in [1, 2, 3] {
        metadata.refuse(in_term(1, commit(Some(generation), 520)));
    }
}

#[test]
fn a_quiet_group_does_not_expire_because_a_forced_seal_has_sent_its_members_away() {
    let mut metadata = partitioned();
    metadata.must(in_term(1, store(0, 1)));
    metadata.must(in_term(1, commit(Some(1), 5)));
    metadata.must(Command::SealByForce { closing: at(0, 500), successor: on(&[2, 3, 4]) });
    metadata.must(Command::Kafka(KafkaCommand::ExpireGroups { idle_since: Millis(5) }));
    assert!(metadata.kafka_groups().contains_key("g"));
}

#[test]
fn an_epoch_that_the_survivor_never_heard_of_ends_where_it_was_recovered() {
    let mut old = partitioned();
    old.roll(at(0, 133));
    let mut recovered = old.clone();
    old.must(Command::Seal { closing: at(1, 200), successor: on(&[2, 3, 4]) });

    recovered.recover_from(1, &[at(0, 133)]);
    let after = Some(SegmentId(0));
    recovered.must(Command::Open { topic: TOPIC, range: RangeId(0), after, placement: on(&[1]).unwrap() });
    let unheard_of = old.epochs(TOPIC, RangeId(0)).current();
    assert_eq!(recovered.epochs(TOPIC, RangeId(0)).end_of(unheard_of), Some(Offset(133)));
}
