//! Requests that arrive twice, or far too late.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use waxwing_raft::{Closing, Command, Placement, Rejection};
use waxwing_storage::Offset;

use super::stage::{A_MOMENT, A_WHILE, Change, Stage, play, play_with};
use crate::api::{Code, Outcome, Poll, ReadOptions, Start, TopicSettings};
use crate::sim::host::STALLED;
use crate::sim::model::Model;
use crate::sim::workload::TOPIC;

#[test]
fn a_retry_after_a_lost_ack_stores_nothing_across_a_roll_a_failover_a_restart_a_split_or_a_merge() {
    let upheavals: [fn(&mut Stage); 5] = [
        |stage| stage.change(0, 0, Change::Roll),
        |stage| stage.fail_over(0),
        |stage| {
            (0..3).for_each(|node| stage.power_cut(node));
            stage.heal();
        },
        |stage| stage.change(0, 0, Change::Split),
        |stage| stage.change(0, 1, Change::Merge),
    ];
    play(3, |stage| {
        for upheaval in upheavals {
            let write = stage.named();
            let first = stage.attempt(0, &write).unwrap();
            upheaval(stage);
            let second = stage.attempt(1, &write).unwrap();
            assert_eq!((second.duplicate, second.appended), (true, first.appended));
        }
        assert_eq!(stage.count_records(2), 60);
    });
}

#[test]
fn a_repeat_that_its_node_has_to_send_twice_is_still_a_duplicate() {
    play(3, |stage| {
        let (_, [p, f1, _]) = stage.cast();
        let write = stage.named();
        stage.attempt(f1, &write).unwrap();
        stage.pause(p);
        assert!(stage.attempt(f1, &write).unwrap().duplicate);
    });
}

#[test]
fn a_new_request_that_its_node_has_to_send_twice_is_no_duplicate() {
    play(3, |stage| {
        let (segment, [p, f1, f2]) = stage.cast();
        let write = stage.named();
        stage.machine(p).disk_delay.store(STALLED, Relaxed);
        let sent = stage.send(f1, &write);
        stage.until("a follower has it", |cluster| {
            cluster
                .insides(f2)
                .unwrap()
                .copies
                .store()
                .status(segment)
                .is_some_and(|copy| copy.end.offset == Offset(12))
        });
        stage.pause(p);
        stage.run_for(A_MOMENT);
        assert!(!sent.is_answered());
        assert_eq!(stage.await_seal(segment).offset, Offset(12));
        assert!(!stage.outcome(sent).unwrap().unwrap().duplicate);
        assert_eq!(stage.count_records(f2), 12);
    });
}

#[test]
fn a_retry_is_recognised_after_retention_has_dropped_the_original() {
    let settings = TopicSettings { retention_age: Some(Some(Duration::from_millis(500))), ..TopicSettings::default() };
    play_with(3, settings, |stage| {
        let write = stage.named();
        stage.attempt(0, &write).unwrap();
        stage.run_for(A_WHILE);
        stage.fail_over(0);
        assert_eq!(stage.count_records(1), 0);
        assert!(stage.attempt(1, &write).unwrap().duplicate);
        assert_eq!(stage.count_records(1), 0);
    });
}

#[test]
fn a_write_that_failed_for_lack_of_a_quorum_is_stored_once_when_it_is_retried() {
    play(3, |stage| {
        let (_, [p, f1, f2]) = stage.cast();
        stage.pause(f1);
        stage.pause(f2);
        let mut write = stage.named();
        write.options.timeout = Duration::from_secs(1);
        let error = stage.attempt(p, &write).unwrap_err();
        assert_eq!((error.code, error.outcome), (Code::NoQuorum, Some(Outcome::Unknown)));
        stage.heal();
        stage.attempt(f1, &write).unwrap();
        assert_eq!(stage.count_records(f2), 12);
    });
}

#[test]
fn a_produce_that_is_delivered_long_after_its_retry_changes_nothing() {
    play(3, |stage| {
        let late = stage.named();
        stage.attempt(0, &late).unwrap();
        stage.write_named(0);
        stage.fail_over(0);
        let error = stage.attempt(1, &late).unwrap_err();
        assert_eq!((error.code, error.last_seq), (Code::StaleSequence, Some(2)));
        assert_eq!(stage.count_records(2), 24);
    });
}

#[test]
fn a_seal_that_is_delivered_long_after_its_retry_changes_nothing() {
    play(3, |stage| {
        let first = stage.head(0);
        stage.write(0);
        stage.change(0, 0, Change::Roll);
        stage.write(0);
        let end = stage.await_seal(first.id);
        let second = stage.head(0);
        let closing = Closing { segment: first.id, end };
        let successor = Some(Placement(first.replicas));
        assert_eq!(stage.propose(Command::Seal { closing, successor }), Err(Rejection::AlreadySealed(end)));
        assert_eq!(stage.head(0), second);
    });
}

#[test]
fn a_commit_that_is_delivered_long_after_a_later_one_changes_nothing() {
    play(3, |stage| {
        stage.write_named(0);
        let cursors = stage.call(0, async |broker| {
            let early = broker.groups.poll(TOPIC, "g", &Poll { limit: 2, ..Poll::new("m") }).await?.cursor;
            let late =
                broker.groups.poll(TOPIC, "g", &Poll { cursor: Some(early.clone()), ..Poll::new("m") }).await?.cursor;
            broker.groups.commit(TOPIC, "g", "m", &late).await?;
            broker.groups.commit(TOPIC, "g", "m", &early).await?;
            broker.groups.describe(TOPIC, "g").await
        });
        assert_eq!(cursors.unwrap().unwrap().lag, 0);
    });
}

#[test]
fn a_delete_that_is_delivered_after_the_topic_was_made_again_changes_nothing() {
    play(3, |stage| {
        let topic = stage.head(0).topic;
        stage.call(0, async |broker| broker.topics.delete(TOPIC).await).unwrap().unwrap();
        stage.model = Model::default();
        stage.create(TopicSettings::default());
        stage.write(0);
        for late in [Command::BeginDelete { topic }, Command::FinishDelete { topic }] {
            assert_eq!(stage.propose(late), Err(Rejection::NotFound));
        }
        assert_eq!(stage.read(1, ReadOptions::from(Start::Earliest)).unwrap().frames.len(), 1);
    });
}
