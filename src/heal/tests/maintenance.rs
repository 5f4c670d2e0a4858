//! What the passes do when nothing is broken: widening, draining, retention, and next to nothing.

use waxwing_storage::Millis;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_quiet_pass_sends_as_many_requests_for_100_000_segments_as_for_100() {
    let calls = async |segments| {
        let leader = cluster_with_sealed(3, 3, segments);
        for pass in [leader.sealing_pass().await, leader.maintenance_pass().await] {
            assert!(!pass.again && pass.attempts.is_empty());
        }
        std::mem::take(&mut leader.world().calls)
    };
    let few = calls(100).await;
    assert_eq!(few.iter().filter(|(kind, _)| *kind != Kind::CatchUp).count(), 2 * 3);
    assert_eq!(calls(100_000).await, few);
}

#[tokio::test(start_paused = true)]
async fn a_narrow_segment_is_widened_when_the_node_returns() {
    let leader = cluster(3, &[5, 5, 5]);
    leader.world().kill(1);
    leader.sealing_pass().await;
    leader.maintain().await;
    assert_eq!(leader.world().head(), [2, 3]);
    assert!(leader.world().called(Kind::Halt).is_empty());

    leader.world().write(SegmentId(1), &[0, 8, 8]);
    leader.world().revive(1);
    leader.maintain().await;
    assert_eq!(leader.world().head(), [1, 2, 3]);
    assert_eq!(leader.world().called(Kind::Halt).len(), 1);
    assert_eq!(leader.world().nodes_where(SegmentId(1), |copy| copy.settled), [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_draining_node_ends_up_with_no_copies() {
    let leader = cluster_with_sealed(4, 3, 3);
    leader.world().must(Command::Drain { disk: DiskId(1), draining: true });
    leader.maintain().await;
    assert_eq!(leader.world().metadata.members()[&DiskId(1)].copies, 0);
    assert_eq!(leader.world().head(), [2, 3, 4]);
    assert_eq!(leader.health().await, Default::default());
}

#[tokio::test(start_paused = true)]
async fn retention_keeps_the_last_producer_table_until_a_later_one_is_committed() {
    let leader = cluster_with_sealed(3, 3, 3);
    let oldest = || leader.world().metadata.segments_from(FIRST).next().unwrap().id.0;
    leader.world().configure(|settings| settings.retention_age = Some(Duration::from_secs(60)));
    leader.world().now = Millis(59_999);
    leader.maintain().await;
    assert_eq!(oldest(), 0);

    leader.world().now = Millis(60_000);
    leader.world().is_time_unsure = true;
    leader.maintain().await;
    assert_eq!(oldest(), 0);

    leader.world().is_time_unsure = false;
    leader.maintain().await;
    assert_eq!(oldest(), 2);

    leader.world().write(SegmentId(3), &[1, 1, 1]);
    leader.maintain().await;
    assert_eq!(oldest(), 3);
}

#[tokio::test(start_paused = true)]
async fn retention_by_size_drops_the_oldest_segments_of_the_topic_whatever_their_range() {
    // One range has the even segments and the other the odd. Those up to 5 are sealed, with 1,000 bytes each.
    let mut world = World::new(3, 3, 2);
    (0..6).for_each(|segment| world.roll_at(SegmentId(segment), 10));
    world.settled_before = SegmentId(6);
    world.configure(|settings| settings.retention_bytes = Some(2500));
    let leader = lead(Fake::new(world));
    leader.maintain().await;
    let kept: Vec<_> = leader.world().metadata.segments_from(FIRST).map(|segment| segment.id.0).collect();
    // Segment 8 comes of evening out the primaries.
    assert_eq!(kept, [3, 4, 5, 6, 7, 8]);
}

#[tokio::test(start_paused = true)]
async fn retention_keeps_a_thin_segment_until_it_is_repaired() {
    let leader = cluster(3, &[9, 8, 7]);
    leader.world().configure(|settings| settings.retention_age = Some(Duration::from_secs(1)));
    let closing = waxwing_raft::Closing { segment: FIRST, end: end(9) };
    let successor = Some(waxwing_raft::Placement([1, 2, 3].map(DiskId).into()));
    leader.world().must(Command::SealThin { closing, successor, tail: waxwing_storage::Offset(8) });
    leader.world().write(SegmentId(1), &[1, 1, 1]);
    (2..=3).for_each(|node| leader.world().node(node).full = true);
    leader.world().now = Millis(60_000);
    leader.maintain().await;
    assert!(leader.world().metadata.is_thin(FIRST));

    leader.world().node(2).full = false;
    leader.maintain().await;
    leader.maintain().await;
    assert_eq!(leader.world().metadata.segment(FIRST), None);
}
