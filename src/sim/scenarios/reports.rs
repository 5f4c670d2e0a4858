//! What nodes say about the cluster and about requests, held against the truth.

use std::time::Duration;

use super::stage::{A_MOMENT, A_WHILE, play};
use crate::api::{Poll, Start, TopicSettings};
use crate::broker::Destination;
use crate::sim::workload::TOPIC;

#[test]
fn a_reset_that_races_the_first_poll_of_a_group_holds_if_it_succeeds() {
    play(3, |stage| {
        stage.write_named(0);
        for ticks in 0..12 {
            let group = format!("g{ticks}");
            let polled = group.clone();
            let shown = group.clone();
            let reset = stage.machines.call(0, async move |broker| {
                broker.groups.reset(TOPIC, &group, &Destination::Start(Start::Latest)).await
            });
            (0..ticks).for_each(|_| stage.step());
            stage
                .call(1, async move |broker| broker.groups.poll(TOPIC, &polled, &Poll::new("m")).await)
                .unwrap()
                .unwrap();
            stage.wait(reset).unwrap().unwrap();
            assert_eq!(
                stage.call(2, async move |broker| broker.groups.describe(TOPIC, &shown).await).unwrap().unwrap().lag,
                0
            );
        }
    });
}

#[test]
fn a_node_that_is_cut_off_from_all_others_is_not_ready_and_calls_no_count_complete() {
    play(3, |stage| {
        let (_, [p, f1, _]) = stage.cast();
        stage.write(p);
        stage.isolate(p);
        stage.run_for(A_WHILE);
        stage.write(f1);
        assert_eq!([p, f1].map(|node| stage.is_ready(node)), [false, true]);
        assert!(!stage.call(p, async |broker| broker.topics.describe(TOPIC).await).unwrap().unwrap().complete);
    });
}

#[test]
fn a_node_that_can_take_writes_without_a_raft_leader_is_ready() {
    play(5, |stage| {
        let (_, [p, f1, _]) = stage.cast();
        (0..5).filter(|node| ![p, f1].contains(node)).for_each(|node| stage.kill(node));
        stage.run_for(A_WHILE);
        stage.write(f1);
        assert_eq!((stage.leader(), stage.is_ready(f1)), (None, true));
        let topic = stage.call(f1, async |broker| broker.topics.describe(TOPIC).await).unwrap().unwrap();
        assert_eq!((topic.complete, topic.ranges[0].end_offset), (true, 1));
    });
}

#[test]
fn with_many_topics_blocked_metrics_answer_at_once_and_no_count_or_lag_reads_as_zero() {
    play(5, |stage| {
        let (_, [p, f1, _]) = stage.cast();
        let leader = stage.leader_now();
        stage.write(p);
        stage.call(leader, async |broker| {
            broker.groups.poll(TOPIC, "g", &Poll::new("m")).await.unwrap();
            for topic in (0..40).map(|number| format!("t{number}")) {
                broker.topics.create(&topic, TopicSettings::default()).await.unwrap();
                broker.groups.poll(&topic, "g", &Poll::new("m")).await.unwrap();
            }
        });
        stage.kill(p);
        stage.kill(f1);
        stage.run_for(A_WHILE);

        let began = stage.now();
        let metrics = stage.call(leader, async |broker| broker.gauges.metrics(None).await).unwrap().unwrap();
        assert!(stage.now() - began < A_MOMENT.max(Duration::from_millis(300)), "by the simulated clock");
        assert!(!metrics.contains(r#"waxwing_group_lag_records{group="g",topic="log"}"#), "{metrics}");
        assert!(metrics.contains(r#"waxwing_group_lag_known{group="g",topic="log"} 0"#), "{metrics}");
        let topic = stage.call(leader, async |broker| broker.topics.describe(TOPIC).await).unwrap().unwrap();
        let group = stage.call(leader, async |broker| broker.groups.describe(TOPIC, "g").await).unwrap().unwrap();
        assert_eq!([topic.complete, topic.ranges[0].complete, group.complete], [false; 3]);
    });
}
