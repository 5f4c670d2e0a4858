//! Filling copies before the seal, so that its end does not rest on one disk.

use waxwing_storage::{Offset, RangeId};

use super::*;

fn holding(world: &World, records: u64) -> Vec<u64> {
    world.nodes_where(FIRST, |copy| copy.records == records)
}

#[tokio::test(start_paused = true)]
async fn an_ack_quorum_holds_the_end_before_the_seal_is_written() {
    let leader = cluster(5, &[9, 2, 7, 1, 8]);
    leader.world().boot(1);
    leader.world().loses = Some(|command| matches!(command, Command::Seal { .. }));
    leader.sealing_pass().await;
    assert_eq!(leader.world().sealed_at(FIRST), None);
    assert_eq!(holding(&leader.world(), 9), [1, 3, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_cannot_be_filled_is_passed_over() {
    for (full, holders) in [(&[2][..], &[1, 3][..]), (&[2, 3], &[1])] {
        let leader = cluster(3, &[9, 8, 7]);
        leader.world().boot(1);
        full.iter().for_each(|node| leader.world().node(*node).full = true);
        leader.sealing_pass().await;
        assert_eq!(leader.world().sealed_at(FIRST), Some(9));
        assert_eq!(holding(&leader.world(), 9), holders);
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_lost_during_the_fill_leads_to_a_new_plan_without_it() {
    let leader = cluster(3, &[9, 6, 4]);
    leader.world().boot(1);
    leader.world().before(Kind::Fill, |world| world.kill(1));
    leader.sealing_pass().await;
    assert_eq!(leader.world().sealed_at(FIRST), Some(6));
    assert_eq!(holding(&leader.world(), 6), [2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_source_that_the_quorum_needs_blocks_the_range() {
    let leader = cluster(3, &[9, 9, 4]);
    leader.world().kill(1);
    leader.world().before(Kind::Fill, |world| world.kill(2));
    assert!(leader.sealing_pass().await.again);
    assert_eq!(blocked(&leader.sealing_pass().await), [0]);
    assert_eq!(leader.world().sealed_at(FIRST), None);

    leader.world().revive(2);
    leader.sealing_pass().await;
    assert_eq!(leader.world().sealed_at(FIRST), Some(9));
}

#[tokio::test(start_paused = true)]
async fn writing_moves_on_from_a_primary_that_reaches_the_leader_but_no_follower() {
    // A broken link may refuse at once, or swallow everything.
    for is_silent in [false, true] {
        let leader = cluster(4, &[9, 6, 6]);
        for follower in [2, 3] {
            leader.world().cut_link(1, follower);
            if is_silent {
                leader.world().delay(follower, Kind::Fill, NEVER);
            }
        }
        leader.world().node(1).stalled.insert(FIRST);
        leader.sealing_pass().await;
        assert_eq!(leader.world().sealed_at(FIRST), Some(6));
        assert_eq!(leader.world().head(), [2, 3, 4]);
    }
}

#[tokio::test(start_paused = true)]
async fn one_broken_link_or_one_hung_copy_does_not_hold_up_the_seal() {
    let faults: [fn(&mut World); 2] = [|world| world.cut_link(1, 2), |world| world.delay(2, Kind::Fill, NEVER)];
    for fault in faults {
        let leader = cluster(3, &[9, 8, 7]);
        leader.world().boot(1);
        fault(&mut leader.world());
        leader.sealing_pass().await;
        assert_eq!(leader.world().sealed_at(FIRST), Some(9));
        assert_eq!(holding(&leader.world(), 9), [1, 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn any_copy_that_holds_the_end_may_be_the_source() {
    let leader = cluster(5, &[9, 9, 9, 4, 4]);
    leader.world().kill(1);
    leader.world().kill(5);
    leader.world().cut_link(2, 4);
    leader.sealing_pass().await;
    assert_eq!(leader.world().sealed_at(FIRST), Some(9));
    assert_eq!(holding(&leader.world(), 9), [1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_fill_that_cannot_finish_shows_as_a_blocked_range() {
    let leader = cluster(3, &[9, 9, 4]);
    leader.world().kill(1);
    leader.world().cut_link(2, 3);
    assert_eq!(blocked(&leader.sealing_pass().await), [0]);
    assert!(leader.health().await.blocked[0].reason.contains("copied from n2 to n3"));
    assert_eq!(leader.world().sealed_at(FIRST), None);
}

#[tokio::test(start_paused = true)]
async fn a_slow_fill_does_not_hold_up_the_seal_of_another_range() {
    let leader = lead(Fake::new(World::new(3, 3, 2)));
    let other = SegmentId(1);
    leader.world().write(FIRST, &[9, 9, 4]);
    leader.world().write(other, &[5, 5, 5]);
    leader.world().kill(1);
    leader.world().delay(3, Kind::Fill, Duration::from_secs(4));
    let meanwhile = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        [FIRST, other].map(|segment| leader.world().sealed_at(segment))
    };
    assert_eq!(tokio::join!(leader.sealing_pass(), meanwhile).1, [None, Some(5)]);
    assert_eq!(leader.world().sealed_at(FIRST), Some(9));
}

#[tokio::test(start_paused = true)]
async fn if_too_few_copies_can_be_filled_the_seal_is_at_the_commit_point_or_else_thin_until_repaired() {
    for commit in [Some(8), None] {
        let leader = cluster(3, &[9, 8, 7]);
        leader.world().node(1).stalled.insert(FIRST);
        leader.world().node(1).commit = commit;
        (2..=3).for_each(|node| leader.world().node(node).full = true);
        leader.sealing_pass().await;
        leader.maintain().await;
        assert_eq!(leader.world().sealed_at(FIRST), commit.or(Some(9)));
        let is_held_back = |offset| {
            let metadata = leader.world().metadata.clone();
            metadata.thin_tail_at(world::TOPIC, RangeId(0), Offset(offset)).is_some()
        };
        assert_eq!([7, 8].map(is_held_back), [false, commit.is_none()]);

        leader.world().node(3).full = false;
        leader.maintain().await;
        assert!(!is_held_back(8));
    }
}
