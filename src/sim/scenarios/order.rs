//! Requests that one node takes for one range are stored in the order in which it took them.

use std::time::Duration;

use super::stage::{A_MOMENT, Change, Sent, Stage, play};
use crate::peer::Method;

const WRITES_IN_A_BURST: usize = 60;

/// Starts writes a step apart, without waiting for any. Each has a producer of its own, so any can be sent twice.
fn burst(stage: &mut Stage, node: usize, name: &str) -> Vec<Sent> {
    let mut sent = Vec::new();
    for number in 0..WRITES_IN_A_BURST {
        let mut write = stage.anonymous(20);
        write.options.producer = Some((format!("{name}-{number}"), 1));
        sent.push(stage.send(node, &write));
        stage.step();
    }
    sent
}

#[track_caller]
fn assert_stored_in_order(stage: &mut Stage, sent: impl IntoIterator<Item = Sent>) {
    let offset = |sent| stage.outcome(sent).unwrap().unwrap().appended[0].first_offset;
    let offsets: Vec<_> = sent.into_iter().map(offset).collect();
    assert!(offsets.is_sorted(), "{offsets:?}");
}

#[test]
fn requests_in_flight_keep_their_order_through_rolls() {
    play(3, |stage| {
        for node in 0..3 {
            let before = burst(stage, node, &format!("before-{node}"));
            let rolled = stage.begin_change((node + 1) % 3, 0, Change::Roll);
            let during = burst(stage, node, &format!("during-{node}"));
            stage.wait(rolled).unwrap().unwrap();
            let after = burst(stage, node, &format!("after-{node}"));
            assert_stored_in_order(stage, [before, during, after].into_iter().flatten());
        }
    });
}

#[test]
fn requests_in_flight_keep_their_order_through_a_failover() {
    play(3, |stage| {
        let (segment, [p, f1, _]) = stage.cast();
        let before = burst(stage, f1, "before");
        stage.kill(p);
        let during = burst(stage, f1, "during");
        stage.await_seal(segment);
        let after = burst(stage, f1, "after");
        assert_stored_in_order(stage, [before, during, after].into_iter().flatten());
    });
}

#[test]
fn requests_in_flight_keep_their_order_when_the_primary_misses_some() {
    play(3, |stage| {
        let (_, [p, f1, _]) = stage.cast();
        let peers = stage.insides(p).unwrap().control.peers.clone();
        let mut sent = Vec::new();
        for number in 0..WRITES_IN_A_BURST {
            peers.ignore(if number % 10 == 5 { &[Method::Produce, Method::Forward] } else { &[] });
            let mut write = stage.anonymous(20);
            write.options.producer = Some((format!("p-{number}"), 1));
            sent.push(stage.send(f1, &write));
            stage.step();
        }
        assert_stored_in_order(stage, sent);
    });
}

#[test]
fn a_request_with_no_time_to_wait_is_not_failed_by_the_refusal_of_an_earlier_one() {
    play(3, |stage| {
        let (_, [p, f1, _]) = stage.cast();
        let peers = stage.insides(p).unwrap().control.peers.clone();
        for is_dropped in [true, false] {
            peers.ignore(if is_dropped { &[Method::Forward] } else { &[] });
            let mut write = stage.anonymous(20);
            write.options.timeout = Duration::ZERO;
            assert_eq!(stage.attempt(f1, &write).is_err(), is_dropped);
            stage.run_for(A_MOMENT);
        }
    });
}
