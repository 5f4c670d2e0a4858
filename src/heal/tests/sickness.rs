//! Nodes that answer, and do not do their share.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_sick_primarys_segment_ends_at_its_commit_point_and_no_disk_is_waited_for() {
    let leader = cluster(3, &[9, 9, 6]);
    leader.world().node(1).sick = true;
    leader.world().node(1).commit = Some(6);
    leader.sealing_pass().await;
    let world = leader.world();
    assert_eq!((world.sealed_at(FIRST), world.head()), (Some(6), vec![2, 3]));
    assert_eq!((world.called(Kind::Fence), world.called(Kind::Ended)), (vec![], vec![1]));
}

#[tokio::test(start_paused = true)]
async fn a_sick_node_keeps_its_work_if_the_others_are_too_few_or_acks_do_not_need_it() {
    for (sick, dead) in [(1, Some(3)), (2, Some(3)), (2, None)] {
        let leader = cluster(3, &[9, 9, 9]);
        leader.world().node(sick).sick = true;
        dead.into_iter().for_each(|node| leader.world().kill(node));
        leader.sealing_pass().await;
        assert_eq!(leader.world().segment(FIRST).state, State::Active);
    }
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_does_not_take_its_segment_up_is_failed_over_and_blamed() {
    let leader = cluster(3, &[0, 0, 0]);
    leader.world().node(1).leads_nothing = true;
    leader.sealing_pass().await;
    assert_eq!(leader.world().sealed_at(FIRST), None);
    tokio::time::advance(leader.cluster.config.heal_interval).await;
    leader.sealing_pass().await;
    assert_eq!(leader.world().head(), [2, 3]);

    leader.maintain().await;
    let world = leader.world();
    assert_eq!(world.head(), [1, 2, 3]);
    assert!(world.metadata.unsealed().all(|head| head.primary != DiskId(1)));
}

#[tokio::test(start_paused = true)]
async fn a_primary_is_asked_only_once_whether_it_leads() {
    let leader = cluster(3, &[1, 1, 1]);
    for _ in 0..4 {
        leader.sealing_pass().await;
        tokio::time::advance(leader.cluster.config.heal_interval).await;
    }
    assert_eq!(leader.world().called(Kind::Leads), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_short_copy_whose_fills_keep_failing_stops_counting() {
    let leader = cluster_with_sealed(4, 3, 1);
    *leader.world().copy(3, FIRST) = world::Copy::open(4);
    (1..=2).for_each(|node| leader.world().cut_link(3, node));
    leader.maintain().await;
    assert_eq!(leader.world().replicas(FIRST), [1, 2, 3]);
    leader.outwait_grace().await;
    leader.maintain().await;
    assert_eq!(leader.world().replicas(FIRST), [1, 2, 4]);
}
