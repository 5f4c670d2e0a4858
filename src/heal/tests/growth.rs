//! What the passes cost as a cluster grows.

use waxwing_raft::segment_visits;

use super::*;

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
