//! The range log, used as a front door would use it.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;
use waxwing_storage::{Budget, Offset, RangeId};

use super::stage::{A_WHILE, Change, Stage, play};
use crate::broker::Broker;
use crate::range_log::{AppendResult, Bounds, Cause, Fetch, Fetched, Stop};
use crate::replication::QuorumCheck;

const RANGE: RangeId = RangeId(0);

fn fetch(stage: &mut Stage, node: usize, offset: u64, records: u32) -> Fetched {
    let topic = stage.head(0).topic;
    let fetch = async move |broker: Broker| {
        let fetch = Fetch {
            key: None,
            form: waxwing_storage::Form::Native,
            topic,
            offsets: [(RANGE, Offset(offset))].into(),
            forced_seals: 0,
            budget: Budget { records, bytes: 1 << 20 },
            wait_until: Instant::now(),
            retry_until: Instant::now() + A_WHILE,
            cut_off: None,
            check: QuorumCheck::Required,
        };
        broker.log.fetch(fetch).await
    };
    stage.call(node, fetch).unwrap()
}

#[test]
fn a_fetch_crosses_segments_and_says_where_the_range_stands() {
    play(3, |stage| {
        stage.write(0);
        stage.write(0);
        stage.change(0, 0, Change::Roll);
        stage.write(0);
        stage.write(0);
        let (_, [p, f1, _]) = stage.cast();

        let fetched = fetch(stage, p, 1, 2);
        assert_eq!(fetched.frames.iter().map(|frame| frame.label.first.0).collect::<Vec<_>>(), [1, 2]);
        assert_eq!(fetched.ranges[&RANGE], Bounds { start: Offset(0), next: Offset(3) });
        assert_eq!(fetched.stop, Stop::Done);
        let forwarded = fetch(stage, f1, 1, 2);
        assert_eq!(forwarded.frames, fetched.frames);

        stage.change(f1, 0, Change::Split);
        let fetched = fetch(stage, f1, 3, 9);
        assert_eq!(fetched.ranges[&RANGE], Bounds { start: Offset(0), next: Offset(4) });
        assert_eq!(fetched.stop, Stop::RangeEnded);
    });
}

#[test]
fn a_batch_that_misses_its_deadline_takes_those_behind_it_along() {
    play(3, |stage| {
        let (_, [p, f1, f2]) = stage.cast();
        let topic = stage.head(0).topic;
        stage.kill(f1);
        stage.kill(f2);
        stage.run_for(A_WHILE);

        let timeouts = [1, 3600, 3600].map(Duration::from_secs);
        let batches = timeouts.map(|timeout| (stage.anonymous(20).into_part(), timeout));
        let append_all = async move |broker: Broker| {
            let mut appender = broker.log.appender(topic, RANGE);
            join_all(batches.map(|(part, timeout)| appender.append(part, Instant::now() + timeout))).await
        };
        let results = stage.call(p, append_all).unwrap();
        assert!(matches!(results[0], AppendResult::NotWritten(Cause::Unavailable(_))), "{results:?}");
        assert_eq!(results[1..], [const { AppendResult::NotWritten(Cause::OutOfOrder) }; 2]);
        stage.heal();
        assert_eq!(stage.count_records(p), 0);
    });
}
