//! One wrong clock. The model checks the append time of every record that is read.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::stage::{A_MOMENT, A_WHILE, Change, Stage, play, play_with};
use crate::api::TopicSettings;

const MONTH: i64 = 30 * 86_400_000;

#[test]
fn a_clock_that_is_a_month_off_across_a_roll_expires_nothing_early_or_late_and_forgets_no_producer() {
    let age = Duration::from_secs(40);
    let settings = TopicSettings { retention_age: Some(Some(age)), ..TopicSettings::default() };
    for skew in [MONTH, -MONTH] {
        play_with(3, settings.clone(), |stage| {
            let (_, [p, f1, f2]) = stage.cast();
            stage.make_leader(f1);
            for wrong in [p, f1] {
                let write = stage.named();
                stage.attempt(f2, &write).unwrap();
                stage.machine(wrong).skew.store(skew, Relaxed);
                stage.write(p);
                stage.change(p, 0, Change::Roll);
                stage.run_for(A_WHILE);
                assert!(stage.attempt(f2, &write).unwrap().duplicate);
                assert!(stage.troubles(f2)[wrong].contains("clock"));
                stage.machine(wrong).skew.store(0, Relaxed);
                stage.run_for(A_MOMENT);
            }
            stage.write(p);
            assert_eq!(stage.count_records(f2), 27);
            assert_eq!(stage.troubles(f2), [""; 3]);

            stage.change(p, 0, Change::Roll);
            stage.run_for(age + A_WHILE);
            assert_eq!(stage.count_records(f2), 0);
        });
    }
}

#[test]
fn two_nodes_that_return_from_a_power_cut_with_clocks_that_disagree_take_no_records_until_the_third_does() {
    for (wrong, skew) in [(0, MONTH), (0, -MONTH), (1, MONTH), (1, -MONTH)] {
        play(3, |stage: &mut Stage| {
            stage.write(0);
            stage.run_for(A_MOMENT);
            (0..3).for_each(|node| stage.kill(node));
            stage.machine(wrong).skew.store(skew, Relaxed);
            (0..2).for_each(|node| stage.start(node));
            stage.run_for(A_WHILE);
            let write = stage.anonymous(20);
            assert!(stage.attempt(wrong, &write).unwrap_err().detail.contains("clocks"));
            assert_eq!((stage.count_records(0), stage.is_ready(0)), (1, false));

            stage.start(2);
            stage.write(wrong);
            assert_eq!(stage.count_records(0), 2);
        });
    }
}
