//! Bringing copies into line with their seals, within a pass's budgets.

use tokio::time::Instant;

use super::world::Copy;
use super::*;

/// `count` sealed segments, whose copies on node 1 are open and have this length.
fn unsettled(count: u64, records: u64) -> Leader {
    let leader = cluster_with_sealed(3, 3, count);
    (0..count).for_each(|segment| *leader.world().copy(1, SegmentId(segment)) = Copy::open(records));
    leader
}

fn attempted(pass: &Pass) -> Vec<u64> {
    pass.attempts.iter().filter_map(|attempt| attempt.segment).map(|segment| segment.0).collect()
}

#[tokio::test(start_paused = true)]
async fn long_and_short_copies_are_brought_to_the_seal_and_a_matching_one_is_confirmed() {
    let leader = cluster_with_sealed(3, 3, 1);
    leader.world().write(FIRST, &[12, 10, 7]);
    let health = leader.health().await;
    assert_eq!((health.unsettled, health.under_replicated), (3, 1));

    leader.maintenance_pass().await;
    assert_eq!(leader.world().called(Kind::Cut), [1, 3]);
    assert_eq!(leader.world().called(Kind::Confirm), [2]);
    assert_eq!(leader.world().nodes_where(FIRST, |copy| *copy == Copy::settled(10)), [1, 2, 3]);
    assert_eq!(leader.health().await, Default::default());
}

#[tokio::test(start_paused = true)]
async fn an_old_primary_is_cut_when_it_returns_and_the_seal_stays() {
    let leader = cluster(3, &[12, 10, 10]);
    leader.world().kill(1);
    leader.sealing_pass().await;
    leader.maintain().await;
    assert!(leader.world().called(Kind::Cut).is_empty());

    leader.world().revive(1);
    leader.sealing_pass().await;
    leader.maintain().await;
    assert_eq!(leader.world().sealed_at(FIRST), Some(10));
    assert_eq!(*leader.world().copy(1, FIRST), Copy::settled(10));
}

#[tokio::test(start_paused = true)]
async fn a_pass_attempts_64_copies_and_those_that_keep_failing_starve_no_others() {
    let leader = unsettled(100, 7);
    leader.world().node(1).full = true;
    assert_eq!(attempted(&leader.maintenance_pass().await), Vec::from_iter(0..64));
    assert_eq!(attempted(&leader.maintenance_pass().await), Vec::from_iter((64..100).chain(0..28)));
}

#[tokio::test(start_paused = true)]
async fn cuts_and_confirmations_each_have_a_budget_to_start_in_and_a_started_call_may_finish() {
    let leader = unsettled(10, 12);
    let started = Instant::now();
    (0..10).for_each(|segment| *leader.world().copy(2, SegmentId(segment)) = Copy::open(10));
    leader.world().delay(1, Kind::Cut, Duration::from_millis(1500));
    leader.world().delay(2, Kind::Confirm, Duration::from_millis(900));
    let pass = leader.maintenance_pass().await;
    assert_eq!(attempted(&pass), [0, 1, 0, 1, 2]);
    assert!(pass.again && pass.attempts.iter().all(|action| action.applied));
    assert_eq!(started.elapsed(), Duration::from_millis(2 * 1500 + 3 * 900));

    leader.maintain().await;
    assert_eq!(leader.health().await.unsettled, 0);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_hangs_times_out_and_the_next_pass_starts_after_it() {
    for (records, kind, seconds) in [(12, Kind::Cut, 5), (10, Kind::Confirm, 2)] {
        let leader = unsettled(3, records);
        let started = Instant::now();
        leader.world().delay(1, kind, NEVER);
        assert_eq!(attempted(&leader.maintenance_pass().await), [0]);
        assert_eq!(started.elapsed(), Duration::from_secs(seconds));
        assert_eq!(attempted(&leader.maintenance_pass().await), [1]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unreachable_node_ends_that_phase_and_not_the_other() {
    let leader = unsettled(3, 12);
    *leader.world().copy(2, FIRST) = Copy::open(10);
    leader.world().before(Kind::Cut, |world| world.kill(1));
    leader.maintenance_pass().await;
    assert_eq!(leader.world().called(Kind::Cut), [1]);
    assert!(leader.world().copy(2, FIRST).settled);
}

#[tokio::test(start_paused = true)]
async fn a_seal_does_not_wait_behind_settling() {
    let leader = unsettled(1, 12);
    let started = Instant::now();
    leader.world().delay(1, Kind::Cut, NEVER);
    let fail_over = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(leader.world().called(Kind::Cut), [1]);
        leader.world().boot(1);
        leader.sealing_pass().await;
        started.elapsed()
    };
    assert_eq!(tokio::join!(leader.maintenance_pass(), fail_over).1, Duration::from_secs(1));
    assert!(leader.world().sealed_at(SegmentId(1)).is_some());
}

#[tokio::test(start_paused = true)]
async fn settling_has_a_batch_size_of_its_own() {
    let mut leader = cluster_with_sealed(3, 3, 5);
    (leader.cluster.config.heal_batch, leader.cluster.config.settle_batch) = (1, Some(3));
    (0..5).for_each(|segment| *leader.world().copy(2, SegmentId(segment)) = world::Copy::open(12));
    leader.maintenance_pass().await;
    assert_eq!(leader.world().called(Kind::Cut).len(), 3);
}
