//! Where a segment is sealed, and what its old primary may still do.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use waxwing_raft::{Closing, Command, Placement, State};
use waxwing_storage::{End, Run};

use super::stage::{A_MOMENT, play, play_with};
use crate::api::{Code, TopicSettings};
use crate::sim::damage::path;
use crate::sim::model::Model;
use crate::sim::trace;
use crate::sim::workload::TOPIC;

#[test]
fn the_seal_is_at_the_end_of_the_follower_that_kept_up() {
    play(3, |stage| {
        let (segment, [p, f1, f2]) = stage.cast();
        stage.make_leader(f2);
        stage.cut(p, f2);
        (0..3).for_each(|_| drop(stage.write(p)));
        let end = stage.copy_on(f1, segment).end;
        assert!(stage.copy_on(f2, segment).end < end);
        stage.kill(p);
        assert_eq!(stage.await_seal(segment), end);
    });
}

#[test]
fn an_append_that_is_delayed_until_after_the_seal_is_not_acknowledged_there() {
    play(3, |stage| {
        let (segment, [p, f1, f2]) = stage.cast();
        stage.cut(p, f1);
        stage.hold(p, f2);
        let late = stage.begin_write(p);
        let seal = stage.await_seal(segment);
        assert_eq!(stage.write(f1).appended[0].first_offset, seal.offset.0);
        assert!(!late.is_answered());
        stage.reconnect(p, f2);
        let late = stage.outcome(late).unwrap();
        assert!(late.is_err() || late.unwrap().appended[0].first_offset > seal.offset.0);
    });
}

#[test]
fn below_the_seal_quorum_nothing_is_fenced_and_the_range_unblocks_when_a_node_returns() {
    play(5, |stage| {
        let (segment, [p, f1, f2]) = stage.cast();
        stage.write(p);
        stage.kill(p);
        stage.kill(f1);
        stage.until("several passes have found it blocked", |_| trace::times("blocked range") > 3);
        assert_eq!((stage.head(0).state, stage.copy_on(f2, segment).fenced), (State::Active, false));
        let blocked = stage.call(f2, async |broker| broker.cluster.status().await).unwrap().unwrap().blocked;
        assert_eq!(blocked.iter().map(|trouble| trouble.segment).collect::<Vec<_>>(), [segment.0]);
        let write = stage.anonymous(20);
        assert_eq!(stage.attempt(f2, &write).unwrap_err().code, Code::RangeBlocked);

        stage.start(f1);
        assert_eq!(stage.write(f2).appended[0].first_offset, 1);
    });
}

#[test]
fn records_that_a_returning_primary_holds_past_the_seal_are_cut_and_never_read() {
    play(3, |stage| {
        let (segment, [p, f1, _]) = stage.cast();
        stage.write(p);
        stage.isolate(p);
        stage.begin_write(p);
        stage.run_for(A_MOMENT);
        stage.kill(p);
        assert!(stage.await_seal(segment) < stage.copy_on(p, segment).end);
        stage.write(f1);
        stage.end_faults();
        stage.start(p);
        stage.until("it serves", |cluster| cluster.reported_flaw().is_none());
        assert_eq!((stage.count_records(p), trace::times("overrun cut")), (2, 1));
    });
}

#[test]
fn a_primary_that_has_left_a_heartbeat_unanswered_is_not_waited_for_as_long_again() {
    play(3, |stage| {
        let (_, [p, f1, f2]) = stage.cast();
        stage.make_leader(f1);
        stage.write(p);
        stage.pause(p);
        let frozen_at = stage.now();
        stage.write_named(f2);
        let gap = stage.now() - frozen_at;
        assert!(gap < Duration::from_secs(1), "{gap:?} by the simulated clock");
        stage.resume(p);
    });
}

#[test]
fn a_frozen_primary_is_failed_over_and_acknowledges_nothing_of_its_own_on_thawing() {
    play(3, |stage| {
        let (segment, [p, f1, _]) = stage.cast();
        stage.write(p);
        stage.pause(p);
        let (frozen_at, stuck) = (stage.now(), [(); 4].map(|()| stage.begin_write(p)));
        stage.write_named(f1);
        assert!(stage.now() - frozen_at < Duration::from_secs(2), "by the simulated clock");
        let taken = stage.seal_of(segment).unwrap().offset.0 + 12;
        stage.resume(p);
        for sent in stuck {
            let outcome = stage.outcome(sent).unwrap();
            assert!(outcome.is_err() || outcome.unwrap().appended[0].first_offset >= taken);
        }
    });
}

#[test]
fn a_stale_primary_of_a_topic_that_was_deleted_and_made_again_gets_no_ack_and_revives_no_copy() {
    play(3, |stage| {
        let (segment, [p, f1, f2]) = stage.cast();
        stage.make_leader(f1);
        stage.write(p);
        stage.others(p).for_each(|other| stage.hold(p, other));
        let stale = stage.begin_write(p);
        stage.call(f1, async |broker| broker.topics.delete(TOPIC).await).unwrap().unwrap();
        stage.create(TopicSettings::default());
        stage.resume(p);
        assert!(stage.outcome(stale).unwrap().is_err());
        stage.run_for(A_MOMENT);
        assert_eq!([f1, f2].map(|node| stage.disk(node).contents(&path(segment, "log"))), [None, None]);
        stage.model = Model::default();
        assert_eq!(stage.count_records(f1), 0);
    });
}

#[test]
fn a_stale_primary_of_a_segment_that_has_expired_gets_no_ack_there_and_revives_no_copy() {
    let settings = TopicSettings { retention_age: Some(Some(Duration::from_secs(1))), ..TopicSettings::default() };
    play_with(3, settings, |stage| {
        let (segment, [p, f1, f2]) = stage.cast();
        stage.make_leader(f1);
        stage.write(p);
        stage.others(p).for_each(|other| stage.hold(p, other));
        let stale = stage.begin_write(p);
        stage.write_named(f1);
        let is_gone = |cluster: &mut crate::sim::cluster::Cluster| {
            [f1, f2].iter().all(|node| cluster.disk(*node).contents(&path(segment, "log")).is_none())
        };
        stage.until("the segment has expired", is_gone);
        stage.resume(p);
        let outcome = stage.outcome(stale).unwrap();
        assert!(outcome.is_err() || outcome.unwrap().appended[0].first_offset > 12);
        stage.run_for(A_MOMENT);
        assert!(is_gone(stage));
    });
}

#[test]
fn once_healing_reports_done_a_follower_that_lagged_has_a_whole_copy() {
    play(3, |stage| {
        let (segment, [p, f1, f2]) = stage.cast();
        stage.make_leader(f1);
        stage.cut(p, f2);
        (0..3).for_each(|_| drop(stage.write(p)));
        stage.change(p, 0, super::stage::Change::Roll);
        let seal = stage.await_seal(segment);
        assert!(stage.copy_on(f2, segment).end < seal);
        stage.end_faults();
        stage.until("healing reports done", |cluster| cluster.reported_flaw().is_none());
        [p, f1, f2].into_iter().for_each(|node| stage.power_cut(node));
        let log = stage.disk(f2).contents(&path(segment, "log")).unwrap();
        assert_eq!(Run::verify(End::EMPTY, log.into()).unwrap().to(), seal);
    });
}

#[test]
fn a_primary_that_reaches_the_leader_but_neither_follower_acknowledges_nothing_alone_and_writing_moves_on() {
    play(5, |stage| {
        let (segment, [p, f1, f2]) = stage.cast();
        stage.write(p);
        stage.cut(p, f1);
        stage.cut(p, f2);
        let alone = stage.begin_write(p);
        stage.run_for(A_MOMENT);
        assert_eq!(stage.copy_on(p, segment).end.offset.0, 2);
        assert_eq!(stage.outcome(alone).unwrap().unwrap().appended[0].first_offset, 1);
        assert_eq!(stage.seal_of(segment).unwrap().offset.0, 1, "the record went to the successor");
        stage.write(p);
    });
}

#[test]
fn a_primary_that_is_cut_off_from_every_copy_of_its_predecessor_gives_way_to_one_that_is_not() {
    play_with(3, TopicSettings { replicas: Some(1), ..TopicSettings::default() }, |stage| {
        let segment = stage.head(0).id;
        let holder = stage.primary_of(0);
        let heir = (holder + 1) % 3;
        let leader = (holder + 2) % 3;
        stage.make_leader(leader);
        stage.write(leader);
        stage.cut(heir, holder);
        let closing = Closing { segment, end: stage.copy_on(holder, segment).end };
        let successor = Some(Placement(vec![stage.insides(heir).unwrap().control.me]));
        stage.propose(Command::Seal { closing, successor }).unwrap();
        assert_eq!(stage.write(leader).appended[0].first_offset, 1);
    });
}

#[test]
fn a_very_slow_follower_delays_no_ack_and_catches_up() {
    play(3, |stage| {
        let (_, [p, f1, f2]) = stage.cast();
        stage.make_leader(f1);
        stage.machine(f2).disk_delay.store(2000, Relaxed);
        for _ in 0..40 {
            let sent_at = stage.now();
            let write = stage.anonymous(5000);
            stage.attempt(p, &write).unwrap();
            assert!(stage.now() - sent_at < A_MOMENT, "by the simulated clock");
        }
    });
}

#[test]
fn bytes_that_an_old_leader_filled_in_do_not_count_toward_an_ack_when_a_new_one_seals_lower() {
    play(5, |stage| {
        let (segment, [p, f1, f2]) = stage.cast();
        stage.write(p);
        stage.run_for(A_MOMENT);
        stage.hold(p, f1);
        stage.hold(p, f2);
        let pending = stage.begin_write(p);
        stage.run_for(A_MOMENT);

        let low = stage.copy_on(f1, segment).end;
        let high = stage.copy_on(p, segment).end;
        stage.call(f2, async move |broker| broker.replication.copies.store().fence(segment).await).unwrap().unwrap();
        let run = stage
            .call(p, async move |broker| broker.replication.copies.store().read_run(segment, low, high.bytes, 1).await);
        let fill = async move |broker: crate::broker::Broker| {
            broker.replication.copies.store().fill(segment, run?.ok()?).await.ok()
        };
        assert_eq!(stage.call(f1, fill), Some(Some(high)));
        stage.end_faults();
        stage.run_for(2 * A_MOMENT);
        assert!(!pending.is_answered(), "two copies hold it, but one of them only behind a fence");

        stage.propose(Command::Seal { closing: Closing { segment, end: low }, successor: None }).unwrap();
        stage.outcome(pending).unwrap().unwrap();
        assert_eq!(stage.count_records(f1), 2);
    });
}

#[test]
fn a_primary_that_fenced_ahead_of_its_followers_leaves_no_hole_when_its_disk_dies() {
    play(5, |stage| {
        let (segment, [p, f1, f2]) = stage.cast();
        stage.write(p);
        stage.run_for(A_MOMENT);
        stage.hold(p, f1);
        stage.hold(p, f2);
        stage.begin_write(p);
        stage.run_for(A_MOMENT);
        for follower in [f1, f2] {
            stage
                .call(follower, async move |broker| broker.replication.copies.store().fence(segment).await)
                .unwrap()
                .unwrap();
        }
        stage.begin_change(p, 0, super::stage::Change::Roll);
        stage.end_faults();
        assert_eq!(stage.await_seal(segment).offset.0, 2);
        stage.wipe(p);
        stage.remove(p);
        assert_eq!(stage.count_records(f1), 2);
    });
}

#[test]
fn a_stopping_primary_waits_for_a_node_that_is_slow_to_hear_of_its_rolls() {
    play(3, |stage| {
        let (_, [p, f1, f2]) = stage.cast();
        stage.make_leader(f2);
        stage.write(f1);
        stage.hold(f1, f2);
        stage.machine(p).stop();
        let mut writes = Vec::new();
        for until in [stage.now() + 2 * A_MOMENT, stage.now() + 3 * A_MOMENT] {
            while stage.now() < until {
                writes.push(stage.begin_write(f1));
                stage.step();
            }
            stage.reconnect(f1, f2);
        }
        stage.until("the primary has stopped", |cluster| !cluster.machine(p).is_up);
        writes.into_iter().for_each(|write| drop(stage.outcome(write).unwrap().unwrap()));
    });
}
