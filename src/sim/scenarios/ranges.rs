//! Rolls, splits and merges that race each other, the coordinator, and crashes.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use waxwing_raft::{Metadata, State};
use waxwing_storage::SegmentId;
use waxwing_storage::disk::Fault;

use super::stage::{A_MOMENT, Change, Stage, play, play_with};
use crate::api::TopicSettings;
use crate::sim::host::STALLED;
use crate::sim::trace;
use crate::sim::workload::TOPIC;

fn two_ranges() -> TopicSettings {
    TopicSettings { ranges: Some(2), ..TopicSettings::default() }
}

/// Each key has one open range, and each range is a chain with no gap that only its last segment leaves open.
fn assert_well_formed(metadata: &Metadata) {
    let topic = metadata.topic_named(TOPIC).unwrap();
    for point in (0..=u8::MAX).map(|top| u64::from(top) << 56) {
        assert_eq!(topic.open_ranges().filter(|range| range.keys.contains(point)).count(), 1);
    }
    for range in &topic.ranges {
        let chain: Vec<_> = metadata.chain(range).collect();
        assert!(chain.windows(2).all(|pair| pair[0].end_offset() == Some(pair[1].base)), "{chain:?}");
        assert!(range.is_open() || chain.iter().all(|segment| segment.seal().is_some()));
    }
}

/// Cuts the leader's power after each number of ticks in step, until `begin`'s work is over before that.
/// `begin` returns the segment that it ends.
fn crash_the_leader_at_every_step(stage: &mut Stage, begin: impl Fn(&mut Stage) -> SegmentId) {
    for ticks in (0..).step_by(2) {
        stage.write_named(0);
        let segment = begin(stage);
        let leader = stage.leader().unwrap();
        (0..ticks).for_each(|_| stage.step());
        let is_over = stage.seal_of(segment).is_some();
        stage.power_cut(leader);
        let survivor = stage.machines.up()[0];
        stage.write_named(survivor);
        stage.heal();
        stage.metadata(assert_well_formed);
        if is_over {
            return;
        }
    }
}

#[test]
fn a_range_takes_writes_again_whenever_the_leader_dies_in_a_failover() {
    play(5, |stage| {
        crash_the_leader_at_every_step(stage, |stage| {
            let (segment, [primary, ..]) = stage.cast();
            stage.kill(primary);
            segment
        });
    });
}

#[test]
fn a_range_takes_writes_again_whenever_the_leader_dies_in_a_roll_a_split_or_a_merge() {
    for change in [Change::Roll, Change::Split, Change::Merge] {
        play(3, |stage| {
            crash_the_leader_at_every_step(stage, |stage| {
                if let (Change::Merge, &[only]) = (change, &stage.open_ranges()[..]) {
                    stage.change(0, only, Change::Split);
                }
                let range = stage.open_ranges()[0];
                stage.begin_change(stage.leader().unwrap(), range, change);
                stage.head(range as usize).id
            });
        });
    }
}

/// Rolls with records in flight, and cuts the victims' power once one's disk has made `operations` more changes.
/// Returns whether any got that far.
fn cut_power_in_a_roll(stage: &mut Stage, victims: &[usize], operations: u64) -> bool {
    let primary = stage.primary_of(0);
    stage.write(primary);
    let halts = |stage: &Stage| victims.iter().map(|node| stage.disk(*node).faults_fired()).sum::<u64>();
    let earlier_halts = halts(stage);
    for node in victims {
        stage.disk(*node).inject(Fault::Halt, operations);
    }
    let before = stage.anonymous(6000);
    let before = stage.send(primary, &before);
    stage.begin_change(primary, 0, Change::Roll);
    stage.run_for(A_MOMENT / 10);
    let during = stage.anonymous(6000);
    let during = stage.send(primary, &during);

    let has_halted = |stage: &Stage| halts(stage) > earlier_halts;
    let settled_by = stage.now() + 4 * A_MOMENT;
    while !has_halted(stage) && stage.now() < settled_by {
        stage.step();
    }
    let was_cut_short = has_halted(stage);
    for node in victims {
        stage.power_cut(*node);
    }
    stage.heal();
    stage.outcome(before);
    stage.outcome(during);
    stage.metadata(assert_well_formed);
    was_cut_short
}

/// `victims_of` picks the nodes that lose power, given the primary.
fn cut_power_at_every_step_of_a_roll(seed: u64, victims_of: fn(usize) -> Vec<usize>) {
    let mut stage = Stage::new(seed, 3, TopicSettings::default(), |_| {});
    let mut operations = 0;
    loop {
        let victims = victims_of(stage.primary_of(0));
        if !cut_power_in_a_roll(&mut stage, &victims, operations) {
            break;
        }
        operations += 1;
    }
    assert!(operations > 10, "a roll and its settling have more steps than {operations}");
    stage.finish();
}

#[test]
fn a_power_cut_of_the_primary_at_any_step_of_a_roll_loses_nothing_that_was_acknowledged() {
    cut_power_at_every_step_of_a_roll(0, |primary| vec![primary]);
}

#[test]
fn a_power_cut_of_a_follower_at_any_step_of_a_roll_loses_nothing_that_was_acknowledged() {
    cut_power_at_every_step_of_a_roll(1, |primary| vec![(primary + 1) % 3]);
}

#[test]
fn a_power_cut_of_every_node_at_any_step_of_a_roll_loses_nothing_that_was_acknowledged() {
    cut_power_at_every_step_of_a_roll(2, |_| vec![0, 1, 2]);
}

#[test]
fn constant_rolls_and_splits_under_many_producers_leave_no_gap_and_give_no_error() {
    let segment_bytes = Some(4 << 10);
    let segment_age = Some(Duration::from_millis(100));
    play_with(3, TopicSettings { segment_bytes, segment_age, ..TopicSettings::default() }, |stage| {
        for round in 0..30 {
            let range = stage.dice.pick(stage.open_ranges()).unwrap();
            let split = (round % 6 == 5).then(|| stage.begin_change(round % 3, range, Change::Split));
            let writes: Vec<_> = (0..8).map(|_| stage.anonymous(1500)).collect();
            let sent: Vec<_> = (0..).zip(&writes).map(|(step, write)| stage.send(step % 3, write)).collect();
            for sent in sent {
                stage.outcome(sent).unwrap().unwrap();
                stage.metadata(assert_well_formed);
            }
            split.into_iter().for_each(|split| stage.wait(split).unwrap().unwrap());
        }
        assert!(stage.metadata(|metadata| metadata.next_segment().0) > 40);
    });
}

#[test]
fn a_merge_starts_again_when_one_parent_is_sealed_as_an_orphan_while_it_waits_for_the_other() {
    play_with(3, two_ranges(), |stage| {
        let prompt = stage.head(0).id;
        let slow = stage.primary_of(1);
        let leader = stage.primary_of(0);
        stage.make_leader(leader);
        stage.write_named(leader);
        stage.machine(slow).disk_delay.store(STALLED, Relaxed);
        // A primary halts only once what it has taken is committed.
        let uncommitted = stage.named();
        stage.send(leader, &uncommitted);
        stage.run_for(A_MOMENT / 5);
        let merged = stage.begin_change(leader, 0, Change::Merge);
        stage.await_seal(prompt);
        assert!(merged.is_empty());
        assert_eq!((stage.open_ranges(), stage.head(0).state), (vec![0, 1], State::Active));

        stage.resume(slow);
        stage.wait(merged).unwrap().unwrap();
        assert_eq!(stage.open_ranges(), [2]);
        assert!(trace::times("orphaned fence") > 0 && trace::times("superseded merge") > 0);
        stage.metadata(assert_well_formed);
    });
}

#[test]
fn both_parts_of_a_request_are_stored_when_both_are_rerouted_to_the_range_that_their_targets_merged_into() {
    play_with(3, two_ranges(), |stage| {
        let leader = stage.leader().unwrap();
        // Just after a pass and the one that it wakes, so that the next does not take the two fences for orphans.
        stage.call(leader, async |broker| broker.cluster.heal().await).unwrap().unwrap();
        stage.run_for(A_MOMENT);
        for segment in [stage.head(0).id, stage.head(1).id] {
            stage
                .call(leader, async move |broker| {
                    crate::replication::roll::halt(&broker.replication.control, segment).await
                })
                .unwrap()
                .unwrap();
        }
        let write = stage.named();
        let sent = stage.send(leader, &write);
        stage.run_for(A_MOMENT / 5);
        stage.change(leader, 0, Change::Merge);
        let produced = stage.outcome(sent).unwrap().unwrap();
        assert_eq!(produced.appended.iter().map(|part| part.range).collect::<Vec<_>>(), [2, 2]);
        assert_eq!(stage.count_records(leader), 12);
    });
}
