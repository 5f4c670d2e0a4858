//! A primary that fenced itself for a roll whose command never landed.

use super::*;

fn orphaned(lengths: &[u64]) -> Leader {
    let leader = cluster(3, lengths);
    leader.world().copy(1, FIRST).fenced = true;
    leader
}

#[tokio::test(start_paused = true)]
async fn the_question_is_one_request_a_node_and_never_fences() {
    let leader = lead(Fake::new(World::new(3, 3, 16)));
    leader.sealing_pass().await;
    assert_eq!(leader.world().calls, [(Kind::Report, 1), (Kind::Report, 2), (Kind::Report, 3)]);
}

#[tokio::test(start_paused = true)]
async fn no_answer_counts_as_no_fence() {
    let leader = orphaned(&[5, 5, 5]);
    leader.world().delay(1, Kind::Report, NEVER);
    leader.sealing_pass().await;
    assert_eq!(leader.world().segment(FIRST).state, State::Active);
    assert_eq!(leader.world().fenced(FIRST), [1]);
}

#[tokio::test(start_paused = true)]
async fn it_is_filled_and_sealed_at_first_sight() {
    let leader = orphaned(&[9, 6, 4]);
    leader.sealing_pass().await;
    let world = leader.world();
    assert_eq!(world.sealed_at(FIRST), Some(9));
    assert_eq!(world.nodes_where(FIRST, |copy| copy.records == 9), [1, 2]);
    assert_eq!(world.head(), [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn only_a_sound_and_certain_copy_on_the_primary_is_a_quorum_alone() {
    for (survivor, fenced, health, seal) in [
        (1, true, Health::Sound, Some(9)),
        (1, false, Health::Sound, Some(9)),
        (1, true, Health::Uncertain, None),
        (1, true, Health::Damaged, None),
        (2, true, Health::Sound, None),
    ] {
        let leader = cluster(3, &[9, 9, 9]);
        *leader.world().copy(survivor, FIRST) = world::Copy { records: 9, fenced, health, ..Default::default() };
        (1..=3).filter(|node| *node != survivor).for_each(|node| leader.world().kill(node));
        leader.sealing_pass().await;
        assert_eq!(leader.world().sealed_at(FIRST), seal, "n{survivor}, fenced: {fenced}, {health:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn racing_the_roll_at_any_step_leaves_one_seal_and_one_successor() {
    for step in [Kind::Probe, Kind::Apply, Kind::Fence, Kind::Fill] {
        let leader = orphaned(&[9, 6, 4]);
        leader.world().before(step, |world| world.roll_at(FIRST, 9));
        assert!(blocked(&leader.sealing_pass().await).is_empty());
        let world = leader.world();
        assert!(world.events.is_empty(), "the roll has landed");
        assert_eq!((world.sealed_at(FIRST), world.metadata.next_segment()), (Some(9), SegmentId(2)));
        assert_eq!(world.segment(SegmentId(1)).state, State::Active);
    }
}
