//! Disks that lose power, fail, fill up and rot.

use std::sync::atomic::Ordering::Relaxed;

use waxwing_storage::disk::Fault;

use super::stage::{A_MOMENT, A_WHILE, Change, Stage, play};
use crate::api::{Code, Outcome, TopicSettings};
use crate::sim::damage::path;
use crate::sim::host::STALLED;
use crate::sim::workload::TOPIC;

/// Commits three records on the primary and one follower, pauses the primary, and harms the follower.
/// The other follower's empty copy must not decide the seal.
fn nothing_is_sealed_until_the_primary_returns(harm: impl Fn(&mut Stage, usize)) {
    play(5, |stage| {
        let (segment, [p, f1, f2]) = stage.cast();
        stage.cut(p, f2);
        (0..3).for_each(|_| drop(stage.write(p)));
        stage.pause(p);
        harm(stage, f1);
        stage.run_for(A_WHILE);
        assert_eq!((stage.seal_of(segment), stage.copy_on(f2, segment).end.offset.0), (None, 0));
        stage.resume(p);
        stage.change(p, 0, Change::Roll);
        assert_eq!(stage.await_seal(segment).offset.0, 3);
    });
}

#[test]
fn a_wiped_follower_is_not_taken_for_one_that_is_behind() {
    nothing_is_sealed_until_the_primary_returns(|stage, f1| {
        stage.wipe(f1);
        stage.run_for(A_WHILE);
        stage.remove_with(f1, true).unwrap();
        stage.start(f1);
    });
}

#[test]
fn a_follower_that_lost_its_file_is_not_taken_for_one_that_is_behind() {
    for restarts in [false, true] {
        nothing_is_sealed_until_the_primary_returns(|stage, f1| {
            stage.disk(f1).lose_file(&path(stage.head(0).id, "log"));
            if restarts {
                stage.kill(f1);
                stage.start(f1);
            }
        });
    }
}

#[test]
fn a_follower_whose_last_or_middle_record_has_rotted_is_not_taken_for_one_that_is_behind() {
    for record in [2, 1] {
        nothing_is_sealed_until_the_primary_returns(|stage, f1| {
            stage.kill(f1);
            let journal = stage.disk(f1).contents("journal/log").unwrap();
            let value = journal.windows(20).position(|bytes| bytes == [record; 20]).unwrap();
            stage.disk(f1).flip_bit("journal/log", value);
            stage.start(f1);
        });
    }
}

#[test]
fn every_node_starts_and_nothing_acknowledged_is_lost_after_all_lose_power_at_once() {
    for nodes in [1, 3] {
        play(nodes, |stage| {
            for round in 0..6 {
                stage.write(0);
                (0..nodes).for_each(|node| stage.disk(node).inject(Fault::Halt, round));
                let writes = [20, 6000, 20, 900].map(|size| stage.anonymous(size));
                let sent = writes.map(|write| {
                    stage.step();
                    stage.send(0, &write)
                });
                stage.run_for(A_MOMENT / 5);
                (0..nodes).for_each(|node| stage.power_cut(node));
                sent.into_iter().for_each(|sent| drop(stage.outcome(sent)));
                stage.heal();
            }
        });
    }
}

#[test]
fn a_flipped_bit_in_any_file_of_a_sealed_copy_reaches_no_reader_and_is_repaired() {
    play(3, |stage| {
        for (extension, position) in [("log", 5), ("log", 150), ("idx", 9), ("sealed", 9), ("settled", 9)] {
            let (segment, [p, ..]) = stage.cast();
            let records = stage.write_named(p).appended[0].first_offset as usize + 12;
            stage.change(p, 0, Change::Roll);
            stage.heal();
            stage.disk(p).flip_bit(&path(segment, extension), position);
            stage.kill(p);
            stage.heal();
            assert_eq!(stage.count_records(p), records);
        }
    });
}

#[test]
fn writing_goes_on_past_one_full_disk() {
    play(3, |stage| {
        let (_, [p, ..]) = stage.cast();
        stage.disk(p).limit_space(Some(0));
        stage.run_for(A_WHILE);
        stage.write(p);
        assert_ne!(stage.primary_of(0), p);
    });
}

#[test]
fn with_every_disk_full_nodes_start_and_serve_reads_and_writes_are_refused_until_there_is_room() {
    play(3, |stage| {
        stage.write(0);
        (0..3).for_each(|node| stage.disk(node).limit_space(Some(0)));
        for restarts in [false, true] {
            if restarts {
                (0..3).for_each(|node| (stage.kill(node), stage.start(node)).0);
            }
            stage.run_for(A_WHILE);
            let write = stage.anonymous(20);
            let error = stage.attempt(0, &write).unwrap_err();
            assert_eq!((error.code, error.outcome), (Code::DiskFull, Some(Outcome::None)), "{error}");
            assert_eq!(stage.count_records(1), 1);
        }
        stage.end_faults();
        stage.write(0);
    });
}

#[test]
fn retention_frees_full_disks_even_when_all_they_hold_is_a_ranges_last_segment() {
    play(3, |stage| {
        for _ in 0..40 {
            let write = stage.anonymous(6000);
            stage.attempt(0, &write).unwrap();
        }
        (0..3).for_each(|node| stage.disk(node).limit_space(Some(0)));
        stage.run_for(2 * A_WHILE);
        assert!(stage.head(0).id.0 <= 2, "segments that take no records are not opened over and over");

        let settings = TopicSettings { retention_age: Some(Some(A_MOMENT)), ..TopicSettings::default() };
        stage.call(0, async |broker| broker.topics.configure(TOPIC, settings).await).unwrap().unwrap();
        assert_eq!(stage.write(0).appended[0].first_offset, 40);
    });
}

#[test]
fn a_range_recovers_unaided_from_a_write_error_on_two_copies_or_on_its_only_one() {
    for (nodes, fault) in [(1, Fault::Write), (3, Fault::Write), (1, Fault::Sync), (3, Fault::Sync)] {
        play(nodes, |stage| {
            let head = stage.head(0);
            let p = stage.primary_of(0);
            stage.write(p);
            stage.run_for(A_MOMENT);
            let failing: Vec<_> = head.holders().take(2).map(|disk| stage.node_of(disk).unwrap()).collect();
            failing.iter().for_each(|node| stage.disk(*node).inject(fault, 0));
            stage.write_named(p);
            assert!(failing.iter().all(|node| stage.disk(*node).faults_fired() == 1));
            assert!(stage.seal_of(head.id).is_some());
        });
    }
}

#[test]
fn nothing_is_acknowledged_while_the_primarys_own_disk_has_not_synced_it() {
    play(3, |stage| {
        let (segment, [p, f1, f2]) = stage.cast();
        stage.machine(p).disk_delay.store(STALLED, Relaxed);
        let pending = stage.begin_write(p);
        stage.run_for(A_MOMENT);
        assert_eq!([f1, f2].map(|node| stage.copy_on(node, segment).end.offset.0), [1, 1]);
        assert!(!pending.is_answered());
        stage.resume(p);
        stage.outcome(pending).unwrap().unwrap();
    });
}
