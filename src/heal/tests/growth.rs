//! What the passes cost as a cluster grows.

use waxwing_raft::segment_visits;

use super::*;
use crate::heal::pass::Action;

/// How many segments both passes and a survey look at, with retention that has nothing to drop.
async fn visits_in_quiet_passes(sealed_segments: u64) -> u64 {
    let mut world = World::new(3, 3, 1);
    world.configure(|settings| settings.retention_bytes = Some(u64::MAX));
    for segment in (0..sealed_segments).map(SegmentId) {
        world.roll_at(segment, 10);
    }
    world.settled_before = SegmentId(sealed_segments);
    let leader = lead(Fake::new(world));

    let before = segment_visits();
    for pass in [leader.sealing_pass().await, leader.maintenance_pass().await] {
        assert!(!pass.again && pass.attempts.is_empty());
    }
    assert_eq!(leader.health().await, Default::default());
    segment_visits() - before
}

#[tokio::test(start_paused = true)]
async fn a_quiet_pass_looks_at_as_many_segments_among_1_000_000_as_among_100() {
    let among_few = visits_in_quiet_passes(100).await;
    assert!((1..100).contains(&among_few), "{among_few}");
    assert_eq!(visits_in_quiet_passes(1_000_000).await, among_few);
}

/// A topic of this many ranges, each of which was failed over while node 1 was down. The node is back.
async fn narrow_segments(ranges: u32) -> Leader {
    let leader = lead(Fake::new(World::new(3, 3, ranges)));
    leader.world().kill(1);
    leader.sealing_pass().await;
    leader.maintain().await;
    leader.world().revive(1);
    leader.world().node(1).blamed = false;
    leader
}

fn primaries_by_node(leader: &Leader) -> [u64; 3] {
    [1, 2, 3].map(|node| leader.world().metadata.unsealed_load(DiskId(node)).primaries)
}

#[tokio::test(start_paused = true)]
async fn a_batch_of_widenings_takes_the_time_and_the_writes_of_one_and_spreads_the_primaries() {
    const HALT: Duration = Duration::from_millis(100);
    let leader = narrow_segments(60).await;
    (2..=3).for_each(|node| leader.world().delay(node, Kind::Halt, HALT));
    leader.world().calls.clear();

    let pass = leader.maintenance_pass().await;
    assert_eq!(pass.roll_times, [HALT; 60]);
    // The other write is repair's, which chooses node 1 to make the copies that it missed.
    assert_eq!(leader.world().called(Kind::Apply).len(), 2);
    assert_eq!(primaries_by_node(&leader), [20, 20, 20]);
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_is_slow_to_halt_or_fails_to_holds_up_no_other_widening() {
    const SLOW: Duration = Duration::from_secs(3);
    let leader = narrow_segments(4).await;
    leader.world().delay(2, Kind::Halt, SLOW);
    leader.world().node(2).down = true;

    let pass = leader.maintenance_pass().await;
    assert_eq!(pass.roll_times, [Duration::ZERO; 2]);
    let failed = pass.attempts.iter().filter(|attempt| attempt.action == Action::Roll && !attempt.applied);
    assert_eq!(failed.count(), 2);
}
