//! The bytes of all that format 2 adds to Raft's log and snapshot. The files that hold them must never change.

use std::fmt::Write;

use super::*;
use crate::{Format, codec};

const COMMANDS: &str = include_str!("../../../../tests/data/format-2/commands.hex");
const SNAPSHOT: &str = include_str!("../../../../tests/data/format-2/snapshot.hex");

const DISK: DiskId = DiskId(2);
const BOOT: BootId = BootId(3);
const RANGE: RangeId = RangeId(4);
const SEGMENT: SegmentId = SegmentId(5);

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").unwrap();
        text
    })
}

fn additions() -> TopicAdditions {
    let compaction =
        CompactionSettings { is_on: true, after: Duration::from_secs(6), tombstone_age: Duration::from_secs(7) };
    TopicAdditions { compaction, kafka_configs: [("flush.ms".into(), "8".into())].into() }
}

fn frontier() -> Frontier {
    let mut frontier = Frontier::default();
    frontier.raise(RangeId(0), Offset(9));
    frontier
}

fn generation() -> Generation {
    let member = GenerationMember {
        instance_id: Some("i".into()),
        client_id: "c".into(),
        session_timeout: Duration::from_secs(45),
        rebalance_timeout: Duration::from_secs(300),
        subscription: "s".into(),
        assignment: "a".into(),
    };
    let members = [("m".to_owned(), member)].into();
    Generation { number: 6, protocol_type: "consumer".into(), protocol: "range".into(), leader: "m".into(), members }
}

fn kafka_commit(generation: Option<i32>) -> KafkaGroupCommand {
    let committed = Committed { offset: 7, leader_epoch: 1, note: "n".into() };
    KafkaGroupCommand::Commit { generation, offsets: vec![((TOPIC, RangeId(0)), committed)] }
}

fn to_kafka_group(command: KafkaGroupCommand) -> Command {
    Command::Kafka(KafkaCommand::Group { name: "g".into(), term: 2, command })
}

fn to_group(command: GroupCommand) -> Command {
    Command::Group { topic: TOPIC, name: "g".into(), command }
}

fn compact(pass: u64, step: CompactionStep) -> Command {
    Command::Compact { topic: TOPIC, pass, step }
}

fn every_happening() -> Vec<Happening> {
    let became = [Fitness::Well, Fitness::Silent, Fitness::Sick, Fitness::Full].map(Happening::Became);
    let others = [
        Happening::Joined,
        Happening::Restarted,
        Happening::Drain { is_on: true },
        Happening::Removed,
        Happening::Upgraded(Format::TWO),
        Happening::Rebalance { is_on: true },
        Happening::Rebalanced,
        Happening::Recovered,
        Happening::FailedOver { cause: "c".into() },
        Happening::Copied,
        Happening::Blocked { ranges: 6 },
        Happening::Unblocked,
        Happening::SealedByForce { range: RANGE, end: Offset(7) },
        Happening::DeclaredLost { segment: SEGMENT },
        Happening::Created,
        Happening::Configured,
        Happening::Partitioned { count: 8 },
        Happening::Deleted,
        Happening::Sealed { range: RANGE },
        Happening::Split { range: RANGE },
        Happening::Merged { ranges: [RANGE, RangeId(5)] },
        Happening::GroupReset { group: "g".into() },
        Happening::GroupDeleted { group: "g".into() },
        Happening::TokenCreated { token: "k".into() },
        Happening::TokenRevoked { token: "k".into() },
        Happening::Other { kind: "k".into(), sentence: "s".into() },
        Happening::WasLeaderless { seconds: 6 },
    ];
    became.into_iter().chain(others).collect()
}

fn note(what: Happening) -> Command {
    let event = Event { what, topic: Some("t".into()), node: Some("n".into()) };
    Command::Note(Note { disk: DISK, boot: BOOT, serial: 4, events: vec![(Millis(5), event)] })
}

fn every_compaction_step() -> Vec<CompactionStep> {
    let mut survivors = Survivors::default();
    survivors.push(Offset(6));
    let finish = |tombstones| CompactionStep::Finish { clean: frontier(), tombstones };
    vec![
        CompactionStep::Begin { worker: DISK, boot: BOOT, revision: 4 },
        CompactionStep::Progress { percent: 50 },
        CompactionStep::Stage { sources: vec![SEGMENT], holders: vec![DISK] },
        CompactionStep::Swap(Replacement { id: SEGMENT, seal: at(0, 7).end, survivors, swept_to: Offset(3) }),
        finish(Tombstones::StillAging),
        finish(Tombstones::NewlyKept),
        finish(Tombstones::NoneLeft),
        CompactionStep::Abandon,
    ]
}

fn every_command() -> Vec<Command> {
    let settings = Settings {
        ranges: 2,
        replicas: 3,
        segment_bytes: 4096,
        segment_age: Duration::from_secs(5),
        retention_bytes: Some(6),
        retention_age: None,
    };
    let placements = vec![on(&[1, 2]), None];
    let mut commands = vec![
        Command::FoundInFormat { founders: [(DISK, ("n".into(), "a:1".into()))].into(), format: Format::TWO },
        Command::Upgrade { format: Format::TWO },
        Command::ChangeDrain { disk: DISK, changes: 3, draining: true },
        Command::SealThin { closing: at(5, 7), successor: on(&[1, 2]), tail: Offset(6) },
        Command::ClearThin { segment: SEGMENT },
        Command::SealByForce { closing: at(5, 7), successor: on(&[1, 2]) },
        Command::RetireAfter { disk: DISK, retired: 3, checked_below: Some(SEGMENT) },
        Command::ChangeRebalance { changes: 3, is_on: true },
        Command::FinishRebalance { changes: 3 },
        Command::Move { segment: SEGMENT, revision: 6, from: DISK, to: DiskId(3) },
        Command::SaveCheckpoint { topic: TOPIC, checkpoint: Checkpoint { revision: 2, state: "s".into() } },
        Command::CreateTopicWith {
            name: "t".into(),
            settings,
            additions: additions(),
            has_partitions: true,
            placements: placements.clone(),
            deleted_topics: 9,
        },
        Command::ConfigureTopicWith { topic: TOPIC, revision: 2, settings, additions: additions() },
        Command::Partition { topic: TOPIC, from: 2, placements },
        Command::Trim { topic: TOPIC, range: RANGE, start: Offset(5), forced_seals: 6 },
        to_group(GroupCommand::RenewFrom {
            member: "m".into(),
            lease: LEASE,
            seen: Standing::Absent { departures: 2 },
        }),
        to_group(GroupCommand::LeaveFrom { member: "m".into(), seen: Standing::Member { renewed: Millis(3) } }),
        Command::Kafka(KafkaCommand::Listen { disk: DISK, boot: BOOT, address: "a:1".into() }),
        Command::Kafka(KafkaCommand::ReserveProducerIds { first: 1000 }),
        Command::Kafka(KafkaCommand::ExpireGroups { idle_since: Millis(2) }),
        to_kafka_group(KafkaGroupCommand::Store { revision: 3, generation: generation() }),
        to_kafka_group(kafka_commit(Some(6))),
        to_kafka_group(KafkaGroupCommand::DeleteOffsets { partitions: vec![(TOPIC, RANGE)] }),
        to_kafka_group(KafkaGroupCommand::Delete { revision: 3 }),
    ];
    commands.extend(every_compaction_step().into_iter().map(|step| compact(1, step)));
    commands.extend(every_happening().into_iter().map(note));
    commands
}

/// Metadata in the middle of everything that format 2 can be in the middle of.
fn busy_metadata() -> Metadata {
    let mut metadata = format_2::upgraded();
    let boot = metadata.members()[&DISK].boot.unwrap();
    metadata.must(Command::Partition { topic: TOPIC, from: 1, placements: Vec::new() });
    let seen = Standing::Absent { departures: 0 };
    metadata.must(to_group(GroupCommand::RenewFrom { member: "m".into(), lease: LEASE, seen }));
    metadata.roll(at(0, 5));
    metadata.must(Command::SealByForce { closing: at(1, 8), successor: on(&[2, 3, 4]) });
    metadata.must(Command::SealThin { closing: at(2, 12), successor: on(&[1, 2, 3]), tail: Offset(10) });
    metadata.must(Command::Trim { topic: TOPIC, range: RangeId(0), start: Offset(1), forced_seals: 1 });
    metadata.must(Command::ChangeDrain { disk: DiskId(1), changes: 0, draining: true });
    metadata.must(Command::ChangeRebalance { changes: 0, is_on: true });
    let revision = metadata.segment(SegmentId(1)).unwrap().revision;
    metadata.must(Command::Move { segment: SegmentId(1), revision, from: DiskId(1), to: DiskId(4) });
    metadata.must(Command::SaveCheckpoint { topic: TOPIC, checkpoint: Checkpoint { revision: 1, state: "s".into() } });

    metadata.must(Command::Kafka(KafkaCommand::Listen { disk: DISK, boot, address: "a:1".into() }));
    metadata.must(Command::Kafka(KafkaCommand::ReserveProducerIds { first: 1000 }));
    metadata.must(to_kafka_group(KafkaGroupCommand::Store { revision: 0, generation: generation() }));
    metadata.must(to_kafka_group(kafka_commit(Some(6))));

    let Topic { revision, settings, .. } = *metadata.topic(TOPIC).unwrap();
    metadata.must(Command::ConfigureTopicWith { topic: TOPIC, revision, settings, additions: additions() });
    metadata.must(compact(1, CompactionStep::Begin { worker: DISK, boot, revision: revision + 1 }));
    metadata.must(compact(1, CompactionStep::Finish { clean: frontier(), tombstones: Tombstones::NewlyKept }));
    metadata.must(compact(2, CompactionStep::Begin { worker: DISK, boot, revision: revision + 1 }));
    metadata
        .must(compact(2, CompactionStep::Stage { sources: vec![SegmentId(0)], holders: [2, 3, 4].map(DiskId).into() }));

    let event = Event { what: Happening::Became(Fitness::Sick), topic: None, node: Some("n3".into()) };
    metadata.must(Command::Note(Note { disk: DISK, boot, serial: 1, events: vec![(Millis(5), event)] }));
    metadata
}

#[test]
fn every_command_that_format_2_adds_has_the_bytes_that_it_was_released_with() {
    let commands = every_command();
    let lines: String = commands.iter().map(|command| hex(&codec::encode(command)) + "\n").collect();
    assert!(lines == COMMANDS, "the commands are now:\n{lines}");
    for command in commands {
        assert_eq!(codec::decode(&codec::encode(&command)), Ok(command));
    }
}

#[test]
fn a_snapshot_of_format_2_has_the_bytes_that_it_was_released_with() {
    let metadata = busy_metadata();
    let bytes = metadata.encode_snapshot(&7u8);
    assert!(hex(&bytes) == SNAPSHOT.trim(), "the snapshot is now:\n{}", hex(&bytes));
    assert_eq!(Metadata::decode_snapshot::<u8>(&bytes), Ok((7, metadata)));
}
