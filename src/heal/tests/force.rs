//! The operator's last resort.

use super::*;
use crate::api::Code;
use crate::heal::force::Consent;

#[tokio::test(start_paused = true)]
async fn what_can_heal_without_loss_cannot_be_forced() {
    let leader = cluster_with_sealed(3, 3, 1);
    leader.world().kill(1);
    for (segment, code) in [(0, Code::NotBlocked), (1, Code::NotBlocked), (2, Code::SegmentNotFound)] {
        assert_eq!(leader.force_seal(SegmentId(segment), Consent::Given).await.unwrap_err().code, code);
    }
    assert!(leader.world().called(Kind::Apply).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_forced_seal_says_what_may_be_lost_and_waits_for_confirmation() {
    let leader = cluster(3, &[9, 9, 4]);
    leader.world().kill(1);
    leader.world().kill(2);
    let preview = leader.force_seal(FIRST, Consent::NotYet).await.unwrap();
    assert!(!preview.applied && preview.warning.contains("from offset 4 on"));
    assert!(leader.world().fenced(FIRST).is_empty());

    assert!(leader.force_seal(FIRST, Consent::Given).await.unwrap().applied);
    assert_eq!(leader.world().sealed_at(FIRST), Some(4));
    assert_eq!(leader.world().fenced(FIRST), [3]);
}

#[tokio::test(start_paused = true)]
async fn a_forced_seal_is_never_lower_than_its_probe_found() {
    let leader = cluster(3, &[9, 9, 4]);
    leader.world().kill(1);
    leader.world().kill(2);
    leader.world().before(Kind::Fence, |world| world.kill(3));
    assert_eq!(leader.force_seal(FIRST, Consent::Given).await.unwrap_err().code, Code::Unavailable);
    assert_eq!(leader.world().sealed_at(FIRST), None);
}

#[tokio::test(start_paused = true)]
async fn only_the_operator_declares_records_lost() {
    let leader = cluster_with_sealed(3, 3, 1);
    (1..=3).for_each(|node| leader.world().copy(node, FIRST).rot(4));
    leader.maintain().await;
    assert!(leader.force_seal(FIRST, Consent::NotYet).await.unwrap().warning.starts_with("offsets 0 to 10 "));
    assert!(!leader.world().segment(FIRST).lost);

    assert!(leader.force_seal(FIRST, Consent::Given).await.unwrap().applied);
    assert!(leader.world().segment(FIRST).lost);
    assert!(leader.health().await.blocked.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_confirmation_does_not_give_up_more_than_was_shown() {
    let leader = cluster(3, &[9, 9, 4]);
    leader.world().kill(1);
    leader.world().kill(2);
    assert_eq!(leader.force_seal(FIRST, Consent::NotYet).await.unwrap().end_offset, 4);
    leader.world().kill(3);
    assert_eq!(leader.force_seal(FIRST, Consent::Given).await.unwrap_err().code, Code::ConfirmationRequired);
    assert_eq!(leader.world().sealed_at(FIRST), None);
}

#[tokio::test(start_paused = true)]
async fn a_segment_is_not_declared_lost_while_a_live_node_may_still_serve_it() {
    let leader = cluster_with_sealed(3, 1, 1);
    leader.world().delay(1, Kind::Report, NEVER);
    assert_eq!(leader.force_seal(FIRST, Consent::Given).await.unwrap_err().code, Code::Unavailable);
    assert!(!leader.world().segment(FIRST).lost);
}
