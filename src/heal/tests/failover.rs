//! When a segment ends, and in what steps.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_wrongly_suspected_node_causes_no_seal() {
    for suspects in [&[1][..], &[2, 3], &[1, 2, 3]] {
        let leader = cluster(3, &[5, 5, 5]);
        suspects.iter().for_each(|node| leader.world().node(*node).suspected = true);
        let pass = leader.sealing_pass().await;
        let world = leader.world();
        assert_eq!(world.called(Kind::Ping), suspects);
        assert_eq!(world.segment(FIRST).state, State::Active);
        assert!(world.fenced(FIRST).is_empty() && blocked(&pass).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrongly_suspected_node_counts_toward_the_seal_quorum() {
    let leader = cluster(3, &[5, 5, 4]);
    leader.world().kill(1);
    leader.world().node(2).suspected = true;
    leader.sealing_pass().await;
    assert_eq!(leader.world().sealed_at(FIRST), Some(5));
}

#[tokio::test(start_paused = true)]
async fn one_dead_follower_of_two_causes_no_seal() {
    let leader = cluster(3, &[5, 5, 5]);
    leader.world().kill(3);
    assert!(leader.sealing_pass().await.attempts.is_empty());
    assert!(leader.world().fenced(FIRST).is_empty());
}

#[tokio::test(start_paused = true)]
async fn each_fault_ends_the_segment_and_opens_a_successor() {
    type Fault = fn(&mut World);
    let faults: [(&str, Fault); 6] = [
        ("its primary does not answer", |world| world.kill(1)),
        ("its primary has restarted", |world| world.boot(1)),
        ("has failed or is damaged", |world| world.copy(2, FIRST).health = Health::Failed),
        ("has failed or is damaged", |world| world.copy(2, FIRST).health = Health::Uncertain),
        ("has failed or is damaged", |world| world.copy(2, FIRST).rot(0)),
        ("its primary cannot commit", |world| _ = world.node(1).stalled.insert(FIRST)),
    ];
    for (cause, fault) in faults {
        let leader = cluster(3, &[5, 5, 5]);
        fault(&mut leader.world());
        let actions = leader.sealing_pass().await.attempts;
        assert!(actions.iter().all(|action| action.applied && action.detail.ends_with(cause)), "{actions:?}");
        let world = leader.world();
        assert_eq!(world.sealed_at(FIRST), Some(5), "{cause}");
        assert_eq!(world.segment(SegmentId(1)).base.0, 5, "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_frozen_primary_costs_one_timeout() {
    let leader = cluster(3, &[5, 5, 5]);
    let started = tokio::time::Instant::now();
    leader.world().node(1).suspected = true;
    for kind in [Kind::Ping, Kind::Report, Kind::Probe, Kind::Fence] {
        leader.world().delay(1, kind, NEVER);
    }
    leader.sealing_pass().await;
    assert_eq!(started.elapsed(), leader.cluster.config.probe_timeout);
    assert_eq!(leader.world().sealed_at(FIRST), Some(5));
    assert_eq!(leader.world().head(), [2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_slow_to_report_holds_up_no_failover_from_a_dead_one() {
    let leader = cluster(4, &[5, 5, 5]);
    let started = tokio::time::Instant::now();
    leader.world().kill(1);
    leader.world().delay(4, Kind::Report, NEVER);
    let pass = leader.sealing_pass().await;
    assert_eq!(pass.last_failover, Some(started));
    assert_eq!(leader.world().called(Kind::Report), [2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn below_the_seal_quorum_nothing_is_fenced_and_the_range_unblocks_later() {
    let leader = cluster(3, &[7, 7, 3]);
    leader.world().kill(1);
    leader.world().kill(2);
    for _ in 0..3 {
        assert_eq!(blocked(&leader.sealing_pass().await), [0]);
        let reason = leader.health().await.blocked.remove(0).reason;
        assert!(reason.contains("needs 2 of its 3 copies: n1 does not answer, n2 does not answer, n3 has a sound"));
        assert_eq!(leader.world().segment(FIRST).state, State::Active);
        assert!(leader.world().called(Kind::Fence).is_empty());
    }
    leader.world().revive(2);
    assert!(blocked(&leader.sealing_pass().await).is_empty());
    assert!(leader.health().await.blocked.is_empty());
    assert_eq!(leader.world().sealed_at(FIRST), Some(7));
    assert_eq!(leader.world().head(), [2, 3]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_fenced_until_sealing_is_committed() {
    let leader = cluster(3, &[5, 5, 5]);
    leader.world().kill(1);
    leader.world().loses = Some(|command| matches!(command, Command::BeginSeal { .. }));
    assert!(leader.sealing_pass().await.again);
    assert!(leader.world().fenced(FIRST).is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_fence_answers_decide_the_end_and_not_the_probes() {
    let leader = cluster(3, &[5, 5, 5]);
    leader.world().kill(1);
    leader.world().before(Kind::Fence, |world| world.copy(3, FIRST).records = 8);
    leader.sealing_pass().await;
    assert_eq!(leader.world().sealed_at(FIRST), Some(8));
}

#[tokio::test(start_paused = true)]
async fn a_quorum_of_probes_seals_nothing_without_a_quorum_of_fences() {
    let leader = cluster(3, &[7, 7, 3]);
    leader.world().kill(1);
    leader.world().before(Kind::Fence, |world| world.kill(2));
    assert_eq!(blocked(&leader.sealing_pass().await), [0]);
    assert_eq!(leader.world().segment(FIRST).state, State::Sealing);
}

#[tokio::test(start_paused = true)]
async fn a_seal_whose_write_was_lost_is_finished_by_the_next_leader() {
    let old = cluster(3, &[5, 5, 4]);
    old.world().kill(1);
    old.world().loses = Some(|command| matches!(command, Command::Seal { .. }));
    old.sealing_pass().await;
    assert_eq!(old.world().segment(FIRST).state, State::Sealing);
    assert_eq!(old.world().fenced(FIRST), [2, 3]);

    // The primary was only cut off, so nothing but the state says that the segment must end.
    let new = lead(old.cluster.seams.clone());
    new.world().loses = None;
    new.world().revive(1);
    new.sealing_pass().await;
    assert_eq!(new.world().sealed_at(FIRST), Some(5));
    assert_eq!(new.world().head(), [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_range_left_without_a_successor_gets_one_when_nodes_return() {
    let leader = cluster(2, &[5, 5]);
    leader.world().kill(2);
    let pass = leader.sealing_pass().await;
    assert!(pass.blocked[0].reason.starts_with("a new segment needs 2 "));
    assert_eq!(leader.world().sealed_at(FIRST), Some(5));
    assert!(leader.world().head().is_empty());

    leader.world().revive(2);
    assert!(blocked(&leader.sealing_pass().await).is_empty());
    assert_eq!(leader.world().head(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_keeps_its_name_until_its_segments_are_fenced() {
    let leader = cluster(3, &[5, 5, 5]);
    leader.world().must(Command::BeginDelete { topic: world::TOPIC });
    leader.world().kill(1);
    leader.world().kill(2);
    leader.sealing_pass().await;
    assert!(leader.world().metadata.topic_named("t").is_some());

    leader.world().revive(2);
    assert!(leader.sealing_pass().await.last_failover.is_none());
    assert_eq!(leader.world().fenced(FIRST), [2, 3]);
    assert!(leader.world().metadata.topic_named("t").is_none());
}

#[tokio::test(start_paused = true)]
async fn a_great_many_segments_are_fenced_a_few_hundred_at_a_time() {
    let leader = lead(Fake::new(World::new(3, 3, 600)));
    leader.world().kill(1);
    let led = leader.world().metadata.unsealed().filter(|segment| segment.primary == DiskId(1)).count();
    assert!(leader.sealing_pass().await.last_failover.is_some());
    assert_eq!((led, leader.world().called(Kind::Fence)), (600, [2, 3].repeat(3)));
    assert!((0..600).all(|id| leader.world().sealed_at(SegmentId(id)).is_some()));
}
