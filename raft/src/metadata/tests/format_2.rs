//! Raising the format, and what format 2 adds.

use super::*;
use crate::Format;

impl Metadata {
    fn boot_on_this_release(&mut self, disk: u64) {
        let profile = Profile { version: version_with_format("1.2.3"), ..Profile::default() };
        self.must(Command::Boot { disk: DiskId(disk), previous: Some(BootId(1)), boot: BootId(2), profile });
    }
}

pub(super) fn upgraded() -> Metadata {
    let mut metadata = cluster(1);
    (1..=4).for_each(|disk| metadata.boot_on_this_release(disk));
    metadata.must(Command::Upgrade { format: Format::TWO });
    metadata
}

#[test]
fn the_format_is_raised_only_once_every_member_knows_it() {
    let mut metadata = cluster(1);
    for disk in 1..=4 {
        assert_eq!(metadata.refuse(Command::Upgrade { format: Format::TWO }), Rejection::Superseded);
        metadata.boot_on_this_release(disk);
    }
    metadata.must(Command::Upgrade { format: Format::TWO });
    assert_eq!((metadata.format(), metadata.members()[&DiskId(1)].release()), (Format::TWO, "1.2.3"));
}

#[test]
fn a_snapshot_is_written_in_the_clusters_format_and_read_back_whole() {
    let mut thin = upgraded();
    thin.must(Command::SealByForce { closing: at(0, 5), successor: on(&[2, 3, 4]) });
    for metadata in [cluster(1), thin] {
        let bytes = metadata.encode_snapshot(&7u8);
        assert_eq!(crate::codec::format_of(&bytes), Ok(metadata.format()));
        assert_eq!(Metadata::decode_snapshot(&bytes), Ok((7u8, metadata)));
    }
}

#[test]
fn a_late_repeat_does_not_begin_a_cancelled_drain_again() {
    let mut metadata = upgraded();
    let begin = Command::ChangeDrain { disk: DiskId(1), changes: 0, draining: true };
    metadata.must(begin.clone());
    metadata.must(Command::ChangeDrain { disk: DiskId(1), changes: 1, draining: false });
    assert_eq!(metadata.refuse(begin), Rejection::Superseded);
}

#[test]
fn a_late_repeat_neither_brings_back_a_member_that_left_nor_drops_one_that_came_back() {
    let mut metadata = upgraded();
    let seen = |metadata: &Metadata| metadata.standing(TOPIC, "g", "m");
    let renew = |seen| to_group(GroupCommand::RenewFrom { member: "m".into(), lease: LEASE, seen });
    let join = renew(seen(&metadata));
    metadata.must(join.clone());
    let leave = to_group(GroupCommand::LeaveFrom { member: "m".into(), seen: seen(&metadata) });
    metadata.must(leave.clone());
    assert_eq!(metadata.refuse(join), Rejection::Superseded);

    assert_eq!(metadata.apply(Millis(1), renew(seen(&metadata))), Ok(()));
    assert_eq!(metadata.refuse(leave), Rejection::Superseded);
}

#[test]
fn of_two_removals_that_were_judged_at_once_only_the_first_takes_effect() {
    let mut metadata = upgraded();
    metadata.must(Command::RetireAfter { disk: DiskId(1), retired: 0, checked_below: None });
    assert_eq!(
        metadata.refuse(Command::RetireAfter { disk: DiskId(2), retired: 0, checked_below: None }),
        Rejection::Superseded
    );
}

#[test]
fn a_replacement_is_not_swapped_in_once_one_of_its_holders_is_being_drained() {
    let mut metadata = cluster(1);
    metadata.roll(at(0, 10));
    metadata.set_compaction(TOPIC, CompactionSettings { is_on: true, ..CompactionSettings::default() });
    let step = |step| Command::Compact { topic: TOPIC, pass: 1, step };
    metadata.must(step(CompactionStep::Begin { worker: DiskId(4), boot: BootId(1), revision: 0 }));
    metadata.must(step(CompactionStep::Stage { sources: vec![SegmentId(0)], holders: [4, 1, 2].map(DiskId).into() }));
    let replacement =
        Replacement { id: SegmentId(2), seal: at(2, 10).end, survivors: Survivors::default(), swept_to: Offset(0) };
    metadata.must(Command::Drain { disk: DiskId(4), draining: true });
    assert_eq!(metadata.refuse(step(CompactionStep::Swap(replacement.clone()))), Rejection::Superseded);
    metadata.must(Command::Drain { disk: DiskId(4), draining: false });
    metadata.must(step(CompactionStep::Swap(replacement)));
}

#[test]
fn a_recovery_that_is_run_again_still_says_which_ranges_the_survivor_had_no_copy_of() {
    let mut metadata = upgraded();
    for _ in 0..2 {
        metadata.recover_from(4, &[]);
        assert_eq!(metadata.recoveries().last().unwrap().topics[&TOPIC].uncopied, [RangeId(0)].into());
    }
}

#[test]
fn after_a_forced_seal_a_member_cannot_commit_a_position_that_it_reached_before() {
    let mut metadata = upgraded();
    metadata.must(renew("m"));
    metadata.must(Command::SealByForce { closing: at(0, 40), successor: on(&[2, 3, 4]) });
    let commit = metadata.commit("m", &[(0, 100)]);
    assert_eq!(metadata.refuse(commit), Rejection::LeaseLost);
}

#[test]
fn a_recovery_may_bring_lost_records_back_so_compaction_looks_at_everything_again() {
    let mut metadata = upgraded();
    metadata.roll(at(0, 10));
    metadata.must(Command::DeclareLost { segment: SegmentId(0) });
    metadata.set_compaction(TOPIC, CompactionSettings { is_on: true, ..CompactionSettings::default() });
    metadata.added.compactions.get_mut(&TOPIC).unwrap().clean.raise(RangeId(0), Offset(10));
    metadata.recover_from(1, &[at(0, 5)]);
    assert_eq!(metadata.compaction(TOPIC).unwrap().clean.get(RangeId(0)), Offset(0));
}

#[test]
fn a_node_is_not_removed_if_it_has_been_given_a_segment_since_that_was_found_safe() {
    let mut metadata = upgraded();
    let checked_below = Some(metadata.next_segment());
    metadata.roll(at(0, 10));
    let removal = |disk| Command::RetireAfter { disk: DiskId(disk), retired: 0, checked_below };
    assert_eq!(metadata.refuse(removal(1)), Rejection::Superseded);
    metadata.must(removal(4));
}
