//! The short cuts that format 2 allows: syncs side by side, fences in the journal, and quick settling.

use super::*;

/// Stops the disk at each step of `work` in turn, cuts the power, and has `check` judge the copy.
///
/// `check` is also told whether `work` succeeded.
async fn cut_power_at_each_step(
    sizes: &[usize],
    work: impl AsyncFn(&Node, End) -> bool,
    check: impl AsyncFn(&Node, End, bool),
) {
    for steps in 0.. {
        let mut was_stopped = false;
        for seed in 0..12 {
            let node = Node::new(seed).in_format_2();
            let before = node.write(sizes).await;
            node.disk.inject(Fault::Halt, steps);
            let has_succeeded = work(&node, before).await;
            was_stopped = node.disk.is_halted();
            let node = node.after_power_cut().after_power_cut().in_format_2();
            let is_damaged = node.store.status(ONE).is_some_and(|status| status.health == Health::Damaged);
            assert!(!is_damaged, "a power cut is never taken for damage");
            check(&node, before, has_succeeded).await;
        }
        if !was_stopped {
            break;
        }
    }
}

#[tokio::test]
async fn a_power_cut_at_any_step_of_an_append_keeps_what_was_answered() {
    for earlier in [&[][..], &[10], &[LARGE, 10]] {
        for size in [10, LARGE] {
            let append = async |node: &Node, end| node.append(ONE, run(end, &[size])).await.is_ok();
            let check = async |node: &Node, before: End, was_answered: bool| {
                let end = node.store.fence(ONE).await.unwrap().end;
                assert!(end == run(before, &[size]).to() || (end == before && !was_answered));
                node.assert_holds(ONE, end).await;
            };
            cut_power_at_each_step(earlier, append, check).await;
        }
    }
}

#[tokio::test]
async fn a_power_cut_at_any_step_of_a_fence_or_of_settling_loses_nothing() {
    let fence = async |node: &Node, _| node.store.fence(ONE).await.is_ok();
    let check = async |node: &Node, end, was_answered: bool| {
        assert!(node.status().fenced || !was_answered);
        node.assert_holds(ONE, end).await;
    };
    cut_power_at_each_step(&[LARGE, 10], fence, check).await;

    let settle = async |node: &Node, end| node.store.settle(ONE, end).await.is_ok();
    let check = async |node: &Node, end, was_answered: bool| {
        assert!(node.store.status(ONE).is_none() || !was_answered);
        node.assert_holds(ONE, end).await;
        node.store.settle(ONE, end).await.unwrap();
        assert_eq!(node.store.scrub(ONE, end, |_| async {}).await, Ok(()));
    };
    cut_power_at_each_step(&[LARGE, 10], settle, check).await;
}

#[tokio::test]
async fn a_fault_in_what_the_last_group_filed_is_uncertain_and_in_anything_earlier_is_damage() {
    for (later, position, health) in
        [(&[][..], 6000, Health::Uncertain), (&[][..], 100, Health::Damaged), (&[10], 6000, Health::Damaged)]
    {
        let node = Node::new(1).in_format_2();
        let kept = node.write(&[5000]).await;
        node.write(&[LARGE]).await;
        node.write(later).await;
        node.disk.flip_bit(&FileKind::Log.path(ONE), position);
        let status = node.after_power_cut().after_power_cut().status();
        assert_eq!(status.health, health);
        assert!(health == Health::Damaged || status.end == kept);
    }
}

#[tokio::test]
async fn a_file_whose_sync_failed_beside_the_journal_keeps_its_earlier_bytes_whatever_is_committed_next() {
    for seed in 0..12 {
        let node = Node::new(seed).in_format_2();
        let kept = node.write(&[LARGE, 10]).await;
        // On one thread, the journal is synced first.
        node.disk.inject(Fault::Sync, 1);
        assert!(matches!(node.append(ONE, run(kept, &[LARGE])).await, Err(Error::Failed(_))));
        node.append(SegmentId(2), run(End::EMPTY, &[10])).await.unwrap();
        let node = node.after_power_cut();
        assert_eq!(node.status(), Status { end: kept, fenced: false, health: Health::Sound });
        node.assert_holds(ONE, kept).await;
    }
}

#[tokio::test]
async fn a_fence_changes_no_file_and_holds_after_a_power_cut() {
    let node = Node::new(1).in_format_2();
    let end = node.write(&[LARGE, 10]).await;
    let paths = node.disk.paths();
    node.store.fence(ONE).await.unwrap();
    assert_eq!(node.disk.paths(), paths);

    let node = node.after_power_cut().in_format_2();
    assert_eq!(node.append(ONE, run(end, &[1])).await, Err(Error::Fenced));
    let end = node.store.fill(ONE, run(end, &[10])).await.unwrap();
    node.store.settle(ONE, end).await.unwrap();
    assert!(node.disk.paths().contains(&FileKind::Sealed.path(ONE)));
    node.after_power_cut().assert_holds(ONE, end).await;
}

#[tokio::test]
async fn a_fenced_copy_that_has_lost_its_journal_is_damaged_and_never_open() {
    let node = Node::new(1).in_format_2();
    node.write(&[LARGE, 10]).await;
    node.store.fence(ONE).await.unwrap();
    node.disk.lose_file(journal::LOG);
    assert_eq!(node.after_power_cut().status().health, Health::Damaged);
}

#[tokio::test]
async fn a_fenced_copy_stays_certain_when_a_later_group_is_torn() {
    let fence_and_append_elsewhere = async |node: &Node, _| {
        let was_fenced = node.store.fence(ONE).await.is_ok();
        _ = node.append(SegmentId(2), run(End::EMPTY, &[3000, 3000])).await;
        was_fenced
    };
    let check = async |node: &Node, end, was_fenced: bool| {
        assert!(!was_fenced || node.status() == Status { end, fenced: true, health: Health::Sound });
    };
    cut_power_at_each_step(&[10], fence_and_append_elsewhere, check).await;
}

#[tokio::test]
async fn a_power_cut_loses_nothing_while_settling_is_tried_again_after_a_failed_sync() {
    for failing_sync in 0..5 {
        let settle_twice = async |node: &Node, end| {
            node.disk.inject(Fault::Sync, failing_sync);
            let is_settled = node.store.settle(ONE, end).await.is_ok() || node.store.settle(ONE, end).await.is_ok();
            node.disk.clear_faults();
            is_settled
        };
        let check = async |node: &Node, end, _| node.assert_holds(ONE, end).await;
        cut_power_at_each_step(&[10], settle_twice, check).await;
    }
}

#[tokio::test]
async fn rot_in_what_the_last_group_filed_is_damage_once_the_writer_has_been_idle() {
    let node = Node::new(1).in_format_2();
    node.write(&[5000]).await;
    node.write(&[LARGE]).await;
    node.store.tick();
    tokio::task::yield_now().await;
    node.disk.flip_bit(&FileKind::Log.path(ONE), 6000);
    assert_eq!(node.after_power_cut().status().health, Health::Damaged);
}
