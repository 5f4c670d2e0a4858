//! What must hold after any command, checked over histories of random ones.

use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::{IteratorRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::*;
use crate::Format;

const HISTORIES: u64 = 100;
const COMMANDS_PER_HISTORY: usize = 150;

/// Calls `check` with the metadata before each command, the command, and the metadata after it.
fn for_each_step(check: impl Fn(&Metadata, &Command, &Metadata)) {
    for seed in 0..HISTORIES {
        let mut random = Random::seed_from_u64(seed);
        let mut metadata = cluster(2);
        metadata.added.format = if seed % 2 == 0 { Format::ONE } else { Format::TWO };
        for _ in 0..COMMANDS_PER_HISTORY {
            let Some(command) = any_command(&mut random, &metadata) else { continue };
            let command = command.in_format(metadata.format());
            let before = metadata.clone();
            // A rejected command is as good a case as any.
            _ = metadata.apply(Millis(0), command.clone());
            check(&before, &command, &metadata);
        }
    }
}

/// `None` if the metadata has nothing for the chosen kind of command to act on.
fn any_command(random: &mut Random, metadata: &Metadata) -> Option<Command> {
    match random.random_range(0..10) {
        0 => member_command(random, metadata),
        1..=2 => topic_command(random, metadata),
        3..=6 => unsealed_command(random, metadata),
        _ => sealed_command(random, metadata),
    }
}

fn any_placement(random: &mut Random, metadata: &Metadata) -> Placement {
    let mut disks: Vec<DiskId> = metadata.members.keys().copied().collect();
    disks.shuffle(random);
    disks.truncate(random.random_range(2..=3));
    Placement(disks)
}

fn member_command(random: &mut Random, metadata: &Metadata) -> Option<Command> {
    let disk = *metadata.members.keys().choose(random)?;
    let newcomer = DiskId(random.random_range(5..100));
    Some(match random.random_range(0..3) {
        0 => Command::Join { disk: newcomer, name: format!("n{newcomer}"), peer: String::new() },
        1 => Command::Boot { disk, previous: None, boot: BootId(1), profile: Profile::default() },
        _ => Command::Retire { disk },
    })
}

fn topic_command(random: &mut Random, metadata: &Metadata) -> Option<Command> {
    let Topic { id: topic, revision, settings, ref ranges, deleting, .. } = *metadata.topics().choose(random)?;
    let range = ranges.iter().choose(random)?;
    let placement = any_placement(random, metadata);
    Some(match random.random_range(0..7) {
        _ if deleting => Command::FinishDelete { topic },
        0 | 1 => Command::CreateTopic {
            name: format!("t{}", metadata.next_topic),
            settings: Settings::default(),
            placements: vec![Some(placement)],
            deleted_topics: metadata.deleted_topics(),
        },
        2 | 3 => {
            let settings = Settings { replicas: random.random_range(2..=5), ..settings };
            Command::ConfigureTopic { topic, revision, settings }
        }
        4 => Command::BeginDelete { topic },
        5 => Command::Open { topic, range: range.id, after: range.segments.back().copied(), placement },
        _ => {
            let name = format!("g{}", random.random_range(0..2));
            let command = match metadata.topics[&topic].groups.get(&name) {
                Some(group) if random.random() => GroupCommand::Delete { epoch: group.epoch },
                _ => GroupCommand::Renew { member: format!("m{}", random.random_range(0..2)), lease: LEASE },
            };
            Command::Group { topic, name, command }
        }
    })
}

fn unsealed_command(random: &mut Random, metadata: &Metadata) -> Option<Command> {
    let segment = metadata.unsealed().choose(random)?;
    let closing = at(segment.id.0, segment.base.0 + random.random_range(0..5));
    let successor = Some(any_placement(random, metadata));
    Some(match random.random_range(0..8) {
        0 => Command::BeginSeal { segment: segment.id },
        1 => Command::Split { parent: closing, children: [successor.clone(), successor] },
        2 => {
            let (topic, range) = metadata.home_of(segment);
            let buddy = metadata.head(topic.buddy_of(range)?)?;
            Command::Merge { parents: [closing, at(buddy.id.0, buddy.base.0)], child: successor }
        }
        3 => Command::SealThin { closing, successor, tail: segment.base },
        4 => Command::SealByForce { closing, successor },
        _ => Command::Seal { closing, successor },
    })
}

fn sealed_command(random: &mut Random, metadata: &Metadata) -> Option<Command> {
    let segment = metadata.segments.values().filter(|segment| segment.seal().is_some()).choose(random)?;
    let reassign =
        |replicas, incoming| Command::Reassign { segment: segment.id, revision: segment.revision, replicas, incoming };
    Some(match random.random_range(0..7) {
        0 => Command::Expire { through: segment.id },
        1 => Command::DeclareLost { segment: segment.id },
        2 => reassign(segment.holders().skip(1).collect(), None),
        3 => reassign(segment.holders().collect(), None),
        _ => reassign(segment.replicas.clone(), metadata.members.keys().copied().choose(random)),
    })
}

#[test]
fn the_index_gives_what_a_walk_over_all_segments_would() {
    for_each_step(|_, command, metadata| {
        let sealed = || metadata.segments.values().filter(|segment| segment.seal().is_some());

        let wanted = |segment: &Segment| metadata.wanted(&metadata.topics[&segment.topic].settings);
        let irregular =
            sealed().filter(|segment| segment.replicas.len() != wanted(segment) || segment.incoming.is_some());
        assert!(metadata.irregular_ids().iter().copied().eq(irregular.map(|segment| segment.id)), "after {command:?}");

        for &disk in metadata.members.keys() {
            let copies = metadata.unsealed().filter(|segment| segment.involves(disk)).count() as u64;
            let primaries = metadata.unsealed().filter(|segment| segment.primary == disk).count() as u64;
            assert_eq!(metadata.unsealed_load(disk), UnsealedLoad { copies, primaries }, "after {command:?}");
        }
        for &topic in metadata.topics.keys() {
            let seals = sealed().filter(|segment| segment.topic == topic).filter_map(Segment::seal);
            assert_eq!(
                metadata.sealed_size(topic).bytes,
                seals.map(|seal| seal.bytes).sum::<u64>(),
                "after {command:?}"
            );
        }
    });
}

#[test]
fn a_decoded_snapshot_has_the_index_that_the_commands_left() {
    for_each_step(|_, command, metadata| {
        let (_, decoded) = Metadata::decode_snapshot::<u8>(&metadata.encode_snapshot(&0u8)).unwrap();
        assert_eq!(decoded.index, metadata.index, "after {command:?}");
    });
}

/// All that a watch of [`Subject::Topic`] is to be told about.
fn topic_state(metadata: &Metadata, id: TopicId) -> Option<(Topic, Vec<&Segment>)> {
    let without_groups = Topic { groups: BTreeMap::new(), ..metadata.topic(id)?.clone() };
    let segments = metadata.segments.values().filter(|segment| segment.topic == id).collect();
    Some((without_groups, segments))
}

#[test]
fn a_command_names_every_topic_and_group_that_it_changes() {
    for_each_step(|before, command, after| {
        let subjects = before.subjects_of(command);
        for id in (0..after.next_topic.0).map(TopicId) {
            if topic_state(before, id) != topic_state(after, id) {
                assert!(subjects.contains(&Subject::Topic(id)), "{command:?}");
            }
        }
        for topic in after.topics() {
            let Some(earlier) = before.topic(topic.id) else { continue };
            for name in earlier.groups.keys().chain(topic.groups.keys()) {
                if earlier.groups.get(name) != topic.groups.get(name) {
                    let subject = match command {
                        Command::SealByForce { .. } => Subject::Topic(topic.id),
                        _ => Subject::Group(topic.id, name.clone()),
                    };
                    assert_eq!(subjects, [subject], "{command:?}");
                }
            }
        }
    });
}
