//! What readers are told while the cluster changes under them.

use std::time::Duration;

use super::stage::{A_MOMENT, A_WHILE, Change, play, play_with};
use crate::api::{ReadOptions, Start, TopicSettings};
use crate::sim::model::Progress;
use crate::sim::workload::TOPIC;

#[test]
fn a_cut_off_old_primary_that_is_asked_for_the_tail_gives_an_error_and_no_empty_page() {
    play(3, |stage| {
        let (_, [p, f1, _]) = stage.cast();
        stage.write(p);
        let tail = ReadOptions::from(Start::Cursor(stage.read(p, ReadOptions::default()).unwrap().cursor));
        stage.isolate(p);
        stage.write_named(f1);
        assert!(stage.read(p, tail.clone()).is_err_and(|error| error.code.is_transient()));
        stage.end_faults();
        stage.run_for(A_WHILE);
        assert_eq!(stage.read(p, tail).unwrap().frames[0].batch.count(), 12);
    });
}

#[test]
fn one_acknowledged_record_is_readable_after_every_node_restarts_with_nothing_more_written() {
    play(3, |stage| {
        stage.write(0);
        (0..3).for_each(|node| stage.power_cut(node));
        (0..3).for_each(|node| stage.start(node));
        stage.run_for(A_MOMENT);
        assert_eq!([0, 1, 2].map(|node| stage.count_records(node)), [1; 3]);
    });
}

#[test]
fn a_blocked_range_does_not_hide_the_others_on_its_primary() {
    play_with(1, TopicSettings { ranges: Some(2), ..TopicSettings::default() }, |stage| {
        let blocked = stage.head(0).id;
        stage
            .call(0, async move |broker| broker.replication.copies.store().condemn(blocked, "a test").await)
            .unwrap()
            .unwrap();
        stage.kill(0);
        stage.start(0);
        stage.run_for(A_WHILE);
        let mut write = stage.anonymous(20);
        write.options.range = Some(1);
        stage.attempt(0, &write).unwrap();

        let page = stage.read(0, ReadOptions::default()).unwrap();
        assert_eq!(page.frames.len(), 1);
        assert!(stage.read(0, Start::Cursor(page.cursor).into()).is_err(), "the blocked range is not caught up");
        assert_eq!(
            stage.call(0, async |broker| broker.topics.describe(TOPIC).await).unwrap().unwrap().ranges[1].end_offset,
            1
        );
        stage.call(0, async move |broker| broker.cluster.force_seal(blocked.0, true).await).unwrap().unwrap();
    });
}

#[test]
fn paging_with_any_limits_has_no_gap_and_no_stall_across_restarts() {
    play(3, |stage| {
        for change in [Change::Roll, Change::Split, Change::Roll, Change::Merge] {
            stage.write_named(0);
            let range = stage.open_ranges()[0];
            stage.change(0, range, change);
        }
        stage.write_named(0);
        let mut progress = Progress::default();
        let mut start = Start::Earliest;
        for step in 0.. {
            if step % 8 == 7 {
                stage.power_cut(step % 3);
                stage.heal();
            }
            let limit = stage.dice.among([1, 2, 5]);
            let max_bytes = stage.dice.among([1, 70, 4000]);
            let page = stage.read(step % 3, ReadOptions { limit, max_bytes, ..start.into() }).unwrap();
            progress.follow(&mut stage.model, &page.frames, |_| 0);
            if page.frames.is_empty() {
                return assert_eq!(stage.model.stored.len(), 60);
            }
            start = Start::Cursor(page.cursor);
        }
    });
}

#[test]
fn a_long_poll_that_is_parked_while_empty_segments_split_merge_and_fail_over_wakes_for_the_next_record() {
    play(5, |stage| {
        let wait = ReadOptions { wait: Duration::from_secs(60), ..ReadOptions::default() };
        let park = |node| {
            let options = wait.clone();
            stage.machines.call(node, async move |broker| broker.pages.read(TOPIC, &options).await)
        };
        let mut polls: Vec<_> = (0..5).map(park).collect();
        stage.run_for(A_MOMENT);
        stage.change(0, 0, Change::Split);
        stage.change(1, 1, Change::Merge);
        polls.remove(stage.primary_of(3));
        stage.fail_over(3);
        assert!(polls.iter().all(|poll| poll.is_empty()));

        stage.write(2);
        stage.run_for(A_MOMENT);
        for mut poll in polls {
            assert_eq!(stage.model.observe(&poll.try_recv().unwrap().unwrap().frames).len(), 1);
        }
    });
}

#[test]
fn pages_of_tiny_records_that_nobody_takes_use_up_the_budget_for_pages() {
    play(1, |stage| {
        let batch = std::iter::repeat_n(waxwing_storage::Record::default(), 20_000).collect();
        let sizes = stage.call(0, async |broker| {
            broker.topics.create("tiny", TopicSettings::default()).await.unwrap();
            broker.writes.produce("tiny", batch, &Default::default()).await.unwrap();
            let options = ReadOptions { limit: 20_000, ..ReadOptions::default() };
            let mut held = Vec::new();
            for _ in 0..20 {
                held.push(broker.pages.read("tiny", &options).await.unwrap());
            }
            [&held[0], &held[19]].map(|page| page.frames[0].batch.count())
        });
        assert_eq!(sizes, Some([20_000, 256]));
    });
}
