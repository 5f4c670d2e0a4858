//! Which answers are enough to seal by, and where the seal goes.

use super::*;
use crate::heal::removal::at_risk_without;

/// Ends the first segment by restarting its primary. Returns the seal, if there is one.
async fn fail_over(leader: &Leader) -> Option<u64> {
    leader.world().boot(1);
    let pass = leader.sealing_pass().await;
    let world = leader.world();
    if world.sealed_at(FIRST).is_none() {
        assert_eq!(blocked(&pass), [0]);
        assert!(world.fenced(FIRST).is_empty());
    }
    world.sealed_at(FIRST)
}

/// Every ack quorum, every set of dead nodes, and every way for one copy to lose the last record.
#[tokio::test(start_paused = true)]
async fn no_ack_is_lost_with_one_two_three_or_five_replicas() {
    let has = |set: u32, node: u64| set >> (node - 1) & 1 == 1;
    let config = Config::new("leader", "unused");
    for (n, ack_quorum, seal_quorum) in [(1, 1, 1), (2, 2, 1), (3, 2, 2), (5, 3, 3)] {
        let harms = (1..=n).flat_map(|node| [(node, Health::Uncertain), (node, Health::Damaged)]);
        // With one replica there is no other copy to survive the harm.
        let harms: Vec<_> = harms.filter(|_| n > 1).chain([(1, Health::Sound)]).collect();
        for acked in (0..1u32 << n).filter(|set| has(*set, 1) && set.count_ones() == ack_quorum) {
            for (dead, &(harmed, health)) in (0..1 << n).flat_map(|dead| harms.iter().map(move |harm| (dead, harm))) {
                let mut world = World::new(n, n as u8, 1);
                for node in 1..=n {
                    world.copy(node, FIRST).records = if has(acked, node) { 9 } else { node };
                }
                if health != Health::Sound {
                    *world.copy(harmed, FIRST) = world::Copy { records: 0, health, ..Default::default() };
                }
                (1..=n).filter(|node| has(dead, *node)).for_each(|node| world.kill(node));

                let is_sound = |node: &u64| !has(dead, *node) && (*node != harmed || health == Health::Sound);
                let is_enough = (1..=n).filter(is_sound).count() >= seal_quorum || is_sound(&1);
                assert_eq!(
                    fail_over(&Coordinator::new(Fake::new(world), config.clone())).await,
                    is_enough.then_some(9),
                    "{n} replicas, acked by {acked:05b}, dead {dead:05b}, n{harmed} {health:?}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_seal_is_at_the_highest_end_wherever_that_is() {
    for lengths in [[9, 4, 4], [4, 9, 4], [4, 4, 9]] {
        assert_eq!(fail_over(&cluster(3, &lengths)).await, Some(9));
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_copy_gives_no_end_and_is_not_filled() {
    let leader = cluster(3, &[9, 6, 4]);
    leader.world().copy(1, FIRST).rot(2);
    assert_eq!(fail_over(&leader).await, Some(6));
    assert_eq!(leader.world().called(Kind::Fill), [3]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_copy_counts_with_what_it_had_synced() {
    let leader = cluster(3, &[9, 9, 4]);
    leader.world().kill(1);
    leader.world().copy(2, FIRST).health = Health::Failed;
    assert_eq!(fail_over(&leader).await, Some(9));
}

#[tokio::test(start_paused = true)]
async fn uncertain_copies_count_only_when_all_have_answered() {
    let leader = cluster(3, &[6, 8, 4]);
    (1..=3).for_each(|node| leader.world().copy(node, FIRST).health = Health::Uncertain);
    leader.world().kill(3);
    assert_eq!(fail_over(&leader).await, None);
    leader.world().revive(3);
    assert_eq!(fail_over(&leader).await, Some(8));
}

#[tokio::test(start_paused = true)]
async fn the_end_of_an_uncertain_copy_is_used_even_when_it_does_not_count() {
    let leader = cluster(5, &[9, 9, 4, 4, 4]);
    leader.world().kill(1);
    leader.world().copy(2, FIRST).health = Health::Uncertain;
    assert_eq!(fail_over(&leader).await, Some(9));
}

#[tokio::test(start_paused = true)]
async fn a_single_uncertain_copy_is_sealed_where_it_ends() {
    let leader = cluster(1, &[6]);
    leader.world().copy(1, FIRST).health = Health::Uncertain;
    assert_eq!(fail_over(&leader).await, Some(6));
}

#[tokio::test(start_paused = true)]
async fn removing_a_node_does_not_lower_the_seal_quorum() {
    let leader = cluster(4, &[9, 9, 4]);
    leader.world().kill(1);
    leader.world().kill(2);
    leader.world().must(Command::Retire { disk: DiskId(2) });
    assert_eq!(fail_over(&leader).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_removed_node_is_not_taken_to_have_answered() {
    let leader = cluster(4, &[9, 4, 4]);
    (2..=3).for_each(|node| leader.world().copy(node, FIRST).health = Health::Uncertain);
    leader.world().kill(1);
    assert_eq!(at_risk_without(&leader.cluster, DiskId(1)).await.len(), 1);
    leader.world().must(Command::Retire { disk: DiskId(1) });
    let pass = leader.sealing_pass().await;
    assert_eq!(leader.world().sealed_at(FIRST), None);
    assert!(pass.blocked[0].reason.contains("one was removed with its node"));
}

#[tokio::test(start_paused = true)]
async fn a_removed_node_that_still_answers_does_not_make_the_next_removal_safe() {
    let leader = cluster(5, &[9, 9, 4]);
    assert!(at_risk_without(&leader.cluster, DiskId(2)).await.is_empty());
    leader.world().must(Command::Retire { disk: DiskId(1) });
    assert_eq!(at_risk_without(&leader.cluster, DiskId(2)).await.len(), 1);
}
