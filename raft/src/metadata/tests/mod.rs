use std::time::Duration;

use waxwing_storage::{End, Offset, RangeId};

use super::*;

mod format_2;
mod history;
mod kafka;
mod pinned;
mod random;

const TOPIC: TopicId = TopicId(0);
const LEASE: Duration = Duration::from_secs(15);

fn on(disks: &[u64]) -> Option<Placement> {
    Some(Placement(disks.iter().copied().map(DiskId).collect()))
}

fn at(segment: u64, offset: u64) -> Closing {
    Closing { segment: SegmentId(segment), end: End { bytes: offset * 100, offset: Offset(offset), ..End::EMPTY } }
}

fn create(ranges: u32) -> Command {
    let (settings, placements) = (Settings { ranges, ..Settings::default() }, vec![on(&[1, 2, 3]); ranges as usize]);
    Command::CreateTopic { name: "t".into(), settings, placements, deleted_topics: 0 }
}

/// Four members, and a topic on the first three.
fn cluster(ranges: u32) -> Metadata {
    let mut metadata = Metadata::default();
    metadata
        .must(Command::Found { founders: (1..=4).map(|n| (DiskId(n), (format!("n{n}"), String::new()))).collect() });
    for disk in (1..=4).map(DiskId) {
        metadata.must(Command::Boot { disk, previous: None, boot: BootId(1), profile: Profile::default() });
    }
    metadata.must(create(ranges));
    metadata
}

impl Metadata {
    #[track_caller]
    fn must(&mut self, command: Command) {
        assert_eq!(self.apply(Millis(0), command), Ok(()));
    }

    /// Applies a command that must be rejected, and must change nothing.
    #[track_caller]
    fn refuse(&mut self, command: Command) -> Rejection {
        let before = self.clone();
        let rejection = self.apply(Millis(0), command).unwrap_err();
        assert_eq!(Self { serial: before.serial, ..self.clone() }, before);
        rejection
    }

    fn roll(&mut self, closing: Closing) {
        self.must(Command::Seal { closing, successor: on(&[1, 2, 3]) });
    }

    /// `copies` are the ends of those that the survivor holds.
    fn recover_from(&mut self, disk: u64, copies: &[Closing]) {
        self.recover(&Survivor {
            disk: DiskId(disk),
            name: format!("n{disk}"),
            former_cluster: 0,
            new_cluster: 1,
            last_heard: None,
            copies: copies.iter().map(|copy| (copy.segment, copy.end)).collect(),
        });
    }

    fn leases(&self) -> Vec<Vec<u32>> {
        let members = self.topics[&TOPIC].groups["g"].members.values();
        members.map(|lease| lease.ranges.iter().map(|range| range.0).collect()).collect()
    }

    fn commit(&self, member: &str, positions: &[(u32, u64)]) -> Command {
        let positions = positions.iter().map(|&(range, offset)| (RangeId(range), Offset(offset))).collect();
        to_group(GroupCommand::Commit {
            epoch: self.topics[&TOPIC].groups["g"].epoch,
            member: member.into(),
            positions,
        })
    }
}

fn to_group(command: GroupCommand) -> Command {
    Command::Group { topic: TOPIC, name: "g".into(), command }
}

fn renew(member: &str) -> Command {
    to_group(GroupCommand::Renew { member: member.into(), lease: LEASE })
}

#[test]
fn a_new_topic_halves_its_widest_interval() {
    let metadata = cluster(3);
    let ranges: Vec<_> = metadata.topics[&TOPIC].open_ranges().map(|range| (range.id.0, range.keys.depth)).collect();
    assert_eq!(ranges, [(0, 2), (1, 2), (2, 1)]);
    assert_eq!(metadata.topics[&TOPIC].range_at(u64::MAX).id, RangeId(2));
}

#[test]
fn a_second_seal_is_answered_with_the_first() {
    let mut metadata = cluster(1);
    metadata.roll(at(0, 5));
    let late = Command::Seal { closing: at(0, 9), successor: on(&[2, 3, 4]) };
    assert_eq!(metadata.refuse(late), Rejection::AlreadySealed(at(0, 5).end));
    assert_eq!(metadata.unsealed().map(|segment| segment.base).collect::<Vec<_>>(), [Offset(5)]);
}

#[test]
fn a_narrow_segment_keeps_the_wanted_majority_and_one_too_narrow_is_not_opened() {
    let mut metadata = cluster(1);
    metadata.must(Command::Seal { closing: at(0, 5), successor: on(&[1]) });
    assert_eq!(metadata.unsealed().count(), 0);
    let open =
        Command::Open { topic: TOPIC, range: RangeId(0), after: Some(SegmentId(0)), placement: on(&[1, 2]).unwrap() };
    metadata.must(open.clone());
    let segment = metadata.unsealed().next().unwrap();
    assert_eq!((segment.ack_quorum, segment.seal_quorum()), (2, 1));
    assert_eq!(metadata.refuse(open), Rejection::Superseded);
}

#[test]
fn a_merge_whose_parent_has_a_successor_changes_nothing() {
    let mut metadata = cluster(2);
    metadata.roll(at(1, 4));
    let merge = |second| Command::Merge { parents: [at(0, 3), second], child: on(&[1, 2, 3]) };
    assert_eq!(metadata.refuse(merge(at(1, 4))), Rejection::Superseded);
    metadata.must(merge(at(2, 6)));
    let open: Vec<_> = metadata.topics[&TOPIC].open_ranges().map(|range| (range.id.0, range.parents.len())).collect();
    assert_eq!(open, [(2, 2)]);
}

#[test]
fn only_buddies_merge() {
    let mut metadata = cluster(4);
    assert_eq!(metadata.refuse(Command::Merge { parents: [at(1, 0), at(2, 0)], child: None }), Rejection::Invalid);
}

#[test]
fn a_name_is_freed_only_once_every_segment_is_sealed_and_late_commands_change_nothing() {
    let mut metadata = cluster(1);
    metadata.must(Command::BeginDelete { topic: TOPIC });
    assert_eq!(metadata.refuse(Command::FinishDelete { topic: TOPIC }), Rejection::Superseded);
    assert_eq!(metadata.refuse(create(1)), Rejection::NameTaken);
    metadata.roll(at(0, 5));
    metadata.must(Command::FinishDelete { topic: TOPIC });
    assert!(metadata.is_removing(DiskId(3), SegmentId(0)) && !metadata.is_removing(DiskId(4), SegmentId(0)));
    assert_eq!(metadata.refuse(create(1)), Rejection::Superseded);
    assert_eq!(metadata.refuse(Command::BeginDelete { topic: TOPIC }), Rejection::NotFound);
}

#[test]
fn a_node_is_listed_only_after_it_was_incoming_and_not_while_it_still_deletes() {
    let mut metadata = cluster(1);
    metadata.roll(at(0, 5));
    let segment = SegmentId(0);
    let reassign = |revision, replicas: &[u64], incoming: Option<u64>| Command::Reassign {
        segment,
        revision,
        replicas: on(replicas).unwrap().0,
        incoming: incoming.map(DiskId),
    };
    assert_eq!(metadata.refuse(reassign(0, &[1, 2, 4], None)), Rejection::Invalid);
    metadata.must(reassign(0, &[1, 2, 3], Some(4)));
    metadata.must(reassign(1, &[1, 2, 4], None));
    assert_eq!([3, 4].map(|disk| metadata.members[&DiskId(disk)].bytes), [0, 500]);
    assert_eq!(metadata.refuse(reassign(2, &[1, 2, 4], Some(3))), Rejection::Superseded);
    let removals = metadata.members[&DiskId(3)].removals.clone().into_iter().collect();
    metadata.must(Command::Deleted { disk: DiskId(3), removals });
    metadata.must(reassign(2, &[1, 2, 4], Some(3)));
}

#[test]
fn a_name_is_free_for_a_new_disk_only_after_the_old_one_is_retired() {
    let mut metadata = cluster(1);
    let join = |disk| Command::Join { disk: DiskId(disk), name: "n3".into(), peer: String::new() };
    assert_eq!(metadata.refuse(join(9)), Rejection::NameTaken);
    metadata.must(Command::Retire { disk: DiskId(3) });
    assert_eq!(metadata.refuse(join(3)), Rejection::Retired);
    metadata.must(join(9));
    assert_eq!(metadata.unsealed().next().unwrap().seal_quorum(), 2);
}

#[test]
fn retention_drops_a_prefix_and_moves_the_start() {
    let mut metadata = cluster(1);
    metadata.roll(at(0, 5));
    metadata.roll(at(1, 8));
    assert_eq!(metadata.refuse(Command::Expire { through: SegmentId(2) }), Rejection::Invalid);
    metadata.must(Command::Expire { through: SegmentId(1) });
    let range = &metadata.topics[&TOPIC][RangeId(0)];
    assert_eq!((range.start, range.segments.len()), (Offset(8), 1));
    assert_eq!(metadata.members[&DiskId(1)].removals.len(), 2);
}

#[test]
fn leases_even_out_and_a_silent_member_loses_its_ranges() {
    let mut metadata = cluster(4);
    metadata.must(renew("a"));
    metadata.must(renew("b"));
    assert_eq!(metadata.leases(), [[0, 1], [2, 3]]);
    assert_eq!(metadata.apply(Millis(15_000), renew("b")), Ok(()));
    assert_eq!(metadata.leases(), [[0, 1, 2, 3]]);
}

#[test]
fn children_are_leased_only_once_their_parent_is_committed_to_its_end() {
    let mut metadata = cluster(1);
    metadata.must(Command::Split { parent: at(0, 5), children: [on(&[1, 2, 3]), on(&[2, 3, 4])] });
    metadata.must(renew("a"));
    metadata.must(metadata.commit("a", &[(0, 4)]));
    assert_eq!(metadata.leases(), [[0]]);
    metadata.must(metadata.commit("a", &[(0, 5)]));
    assert_eq!(metadata.leases(), [[1, 2]]);
}

#[test]
fn a_commit_never_moves_back_skips_lost_ranges_and_is_void_after_a_reset() {
    let mut metadata = cluster(2);
    metadata.must(renew("a"));
    metadata.must(renew("b"));
    assert_eq!(metadata.apply(Millis(0), metadata.commit("a", &[(0, 7), (1, 7)])), Err(Rejection::LeaseLost));
    metadata.must(metadata.commit("a", &[(0, 3)]));
    let group = &metadata.topics[&TOPIC].groups["g"];
    assert_eq!([0, 1].map(|range| group.position(RangeId(range)).0), [7, 0]);

    let late = metadata.commit("a", &[(0, 9)]);
    metadata.must(to_group(GroupCommand::Reset { epoch: Some(group.epoch), positions: BTreeMap::new() }));
    assert_eq!(metadata.refuse(late), Rejection::LeaseLost);
}
