//! Bringing sealed segments back to their full count of sound copies.

use super::world::Copy;
use super::*;

fn is_removing(leader: &Leader, node: u64, segment: SegmentId) -> bool {
    leader.world().metadata.is_removing(DiskId(node), segment)
}

#[tokio::test(start_paused = true)]
async fn a_dead_node_is_replaced_only_after_its_grace_period() {
    let leader = cluster_with_sealed(4, 3, 1);
    leader.world().kill(3);
    leader.maintain().await;
    tokio::time::advance(Duration::from_secs(29)).await;
    leader.maintain().await;
    assert_eq!(leader.world().segment(FIRST).revision, 0);

    tokio::time::advance(Duration::from_secs(1)).await;
    leader.maintain().await;
    assert_eq!(leader.world().replicas(FIRST), [1, 2, 4]);
    assert_eq!(*leader.world().copy(4, FIRST), Copy::settled(10));
}

#[tokio::test(start_paused = true)]
async fn a_damaged_copy_is_replaced_at_once_elsewhere_or_else_in_place() {
    for (nodes, replicas) in [(4, [1, 3, 4]), (3, [1, 2, 3])] {
        let leader = cluster_with_sealed(nodes, 3, 1);
        leader.world().copy(2, FIRST).rot(4);
        leader.maintain().await;
        assert_eq!(leader.world().replicas(FIRST), replicas);
        assert_eq!(leader.world().nodes_where(FIRST, |copy| copy.settled), replicas);
        assert_eq!(is_removing(&leader, 2, FIRST), nodes == 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_copy_on_a_full_disk_does_not_hold_up_another() {
    let leader = cluster_with_sealed(3, 3, 1);
    leader.world().copy(1, FIRST).rot(4);
    leader.world().copy(2, FIRST).rot(4);
    leader.world().node(1).full = true;
    leader.maintain().await;
    assert_eq!(leader.world().nodes_where(FIRST, |copy| copy.settled), [2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_gave_no_report_is_neither_a_source_nor_checked() {
    let leader = cluster_with_sealed(4, 3, 1);
    leader.world().copy(2, FIRST).rot(4);
    *leader.world().copy(1, FIRST) = Copy::open(3);
    leader.world().delay(1, Kind::Report, NEVER);
    leader.maintain().await;
    let world = leader.world();
    assert_eq!(world.sources[0], [3, 2]);
    assert!(world.sources.iter().all(|sources| !sources.contains(&1)));
    assert!(world.calls.iter().all(|&(kind, node)| node != 1 || kind == Kind::Report));
    // Nor does its silence pass for a sound copy, which would let the damaged one go.
    assert_eq!(world.replicas(FIRST), [1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_new_copy_is_listed_only_once_it_is_verified_and_the_old_one_goes_after() {
    let leader = cluster_with_sealed(4, 3, 1);
    leader.world().copy(2, FIRST).rot(4);
    leader.world().delay(4, Kind::Rebuild, NEVER);
    for _ in 0..3 {
        assert!(leader.maintenance_pass().await.again);
        assert_eq!(leader.world().segment(FIRST).incoming, Some(DiskId(4)));
        assert_eq!(leader.world().replicas(FIRST), [1, 2, 3]);
    }
    leader.world().node(4).delays.clear();
    leader.maintenance_pass().await;
    assert_eq!(leader.world().replicas(FIRST), [1, 2, 3, 4]);
    assert!(!is_removing(&leader, 2, FIRST));
    leader.maintenance_pass().await;
    assert!(is_removing(&leader, 2, FIRST));
}

#[tokio::test(start_paused = true)]
async fn copies_damaged_in_different_frames_are_salvaged() {
    let leader = cluster_with_sealed(3, 3, 1);
    (1..=3).for_each(|node| leader.world().copy(node, FIRST).rot(node));
    assert_eq!(leader.health().await.blocked.len(), 1);
    leader.maintain().await;
    assert_eq!(leader.world().nodes_where(FIRST, |copy| *copy == Copy::settled(10)), [1, 2, 3]);
    assert_eq!(leader.health().await, Default::default());
}

#[tokio::test(start_paused = true)]
async fn segments_with_the_fewest_copies_go_first_and_one_beyond_repair_starves_no_others() {
    let mut leader = cluster_with_sealed(3, 3, 3);
    leader.cluster.config.heal_batch = 1;
    for (segment, damaged) in [(0, 1), (1, 2), (2, 3)] {
        (1..=damaged).for_each(|node| leader.world().copy(node, SegmentId(segment)).rot(4));
    }
    let mut attempts = Vec::new();
    for _ in 0..4 {
        let actions = leader.maintenance_pass().await.attempts;
        attempts.extend(actions.iter().map(|action| (action.segment.unwrap().0, action.applied)));
        tokio::time::advance(leader.cluster.config.heal_interval).await;
    }
    assert_eq!(attempts, [(2, false), (1, true), (0, true), (1, true)]);
}

#[tokio::test(start_paused = true)]
async fn repairs_finish_around_a_hopeless_segment_a_deletion_and_a_node_that_returns() {
    let [deleted, hopeless, returned, ordinary] = [0, 1, 2, 3].map(SegmentId);
    let leader = cluster_with_sealed(4, 3, 4);
    (1..=3).for_each(|node| leader.world().copy(node, hopeless).rot(4));
    leader.world().copy(3, ordinary).rot(4);
    leader.world().kill(3);
    leader.outwait_grace().await;
    leader.world().before(Kind::Rebuild, move |world| {
        assert_eq!([deleted, returned].map(|id| world.segment(id).incoming), [Some(DiskId(4)); 2]);
        world.must(Command::Expire { through: deleted });
        world.revive(3);
    });
    leader.maintain().await;

    assert_eq!(leader.world().replicas(ordinary), [1, 2, 4]);
    assert_eq!(leader.world().replicas(returned), [1, 2, 3]);
    assert!(is_removing(&leader, 4, returned) && is_removing(&leader, 4, deleted));
    assert_eq!(leader.world().replicas(hopeless), [1, 2, 3]);
    let blocked = leader.health().await.blocked;
    assert_eq!(blocked.iter().map(|trouble| trouble.segment).collect::<Vec<_>>(), [hopeless.0]);
    assert!(blocked[0].reason.starts_with("no whole copy can be read"));
}

/// A topic that now wants one copy, and a segment whose first replica is about to be short of its seal.
fn with_surplus() -> Leader {
    let leader = cluster(3, &[7, 10, 10]);
    leader.world().configure(|settings| settings.replicas = 1);
    // So it stays short.
    leader.world().node(1).full = true;
    leader
}

fn seal_unnoticed(world: &mut World) {
    world.lagging = Some(world.metadata.clone());
    world.must(Command::Seal { closing: waxwing_raft::Closing { segment: FIRST, end: end(10) }, successor: None });
}

#[tokio::test(start_paused = true)]
async fn reports_from_before_a_seal_never_let_a_copy_go() {
    let leader = with_surplus();
    leader.world().must(Command::BeginSeal { segment: FIRST });
    leader.world().before(Kind::Report, seal_unnoticed);
    leader.maintenance_pass().await;
    assert_eq!(leader.world().sealed_at(FIRST), Some(10));
    assert_eq!(leader.world().replicas(FIRST), [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn nodes_are_asked_to_catch_up_with_a_seal_that_the_leader_has_only_just_applied() {
    let leader = with_surplus();
    seal_unnoticed(&mut leader.world());
    leader.maintenance_pass().await;
    assert_eq!(leader.world().replicas(FIRST), [1, 2, 3]);
    leader.maintenance_pass().await;
    assert_eq!(leader.world().replicas(FIRST), [2]);
}
