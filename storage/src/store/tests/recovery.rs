//! How a start judges each copy, given what became of its files and of the journal.

use super::*;

#[tokio::test]
async fn recovery_witnessed_a_copy_is_as_long_as_the_journal_says() {
    let node = Node::new(1);
    let end = node.write(&[10, LARGE, 10]).await;
    let node = node.after_power_cut();
    assert_eq!(node.status(), Status { end, fenced: false, health: Health::Sound });
    node.assert_holds(ONE, end).await;
}

#[tokio::test]
async fn recovery_witnessed_a_shortened_or_rotted_file_is_damaged_and_stays_so() {
    let rots: [fn(&SimDisk, &str); 2] = [|disk, log| disk.cut_file(log, 4096), |disk, log| disk.flip_bit(log, 100)];
    for rot in rots {
        let node = Node::new(1);
        node.write(&[LARGE]).await;
        rot(&node.disk, &FileKind::Log.path(ONE));
        let node = node.after_power_cut().after_power_cut();
        assert_eq!(node.store.fence(ONE).await, Err(Error::Damaged));
    }
}

#[tokio::test]
async fn recovery_log_missing_a_deleted_file_never_passes_for_an_empty_copy() {
    for restart in [false, true] {
        let mut node = Node::new(1);
        node.write(&[10]).await;
        node.disk.lose_file(&FileKind::Log.path(ONE));
        if restart {
            node = node.after_power_cut();
        }
        assert_eq!(node.store.fence(ONE).await, Err(Error::Damaged));
    }
}

#[tokio::test]
async fn recovery_uncertain_a_bad_last_group_cuts_the_tail_and_is_remembered() {
    let node = Node::new(1);
    let kept = node.write(&[20]).await;
    node.write(&[21]).await;
    node.rot_journaled(1, 21);
    let node = node.after_power_cut().after_power_cut();
    assert!(matches!(node.append(ONE, run(kept, &[1])).await, Err(Error::Failed(_))));
    node.store.fence(ONE).await.unwrap();
    assert_eq!(node.after_power_cut().status(), Status { end: kept, fenced: true, health: Health::Uncertain });
}

#[tokio::test]
async fn recovery_uncertain_covers_a_copy_begun_in_the_bad_group() {
    let node = Node::new(1);
    node.write(&[20]).await;
    node.rot_journaled(0, 20);
    assert_eq!(node.after_power_cut().status().health, Health::Uncertain);
}

#[tokio::test]
async fn recovery_unwitnessed_a_journal_that_is_missing_or_bad_earlier_damages_open_copies() {
    let rots: [fn(&Node); 5] = [
        |node| node.rot_journaled(0, 20),
        |node| node.disk.lose_file(journal::LOG),
        |node| node.disk.cut_file(journal::LOG, 4096),
        |node| node.disk.lose_file(journal::CHECKPOINT),
        |node| node.disk.flip_bit(journal::CHECKPOINT, 0),
    ];
    for rot in rots {
        let node = Node::new(1);
        node.write(&[20, 21]).await;
        rot(&node);
        assert_eq!(node.after_power_cut().status().health, Health::Damaged);
    }
}

#[tokio::test]
async fn an_unreadable_sector_of_the_journal_is_judged_as_rot_and_does_not_stop_the_start() {
    let group = |sequence| sequence * crate::disk::BLOCK as usize;
    for (path, position, health) in [
        (journal::LOG, group(40), Health::Sound),
        (journal::LOG, group(2), Health::Uncertain),
        (journal::LOG, group(1), Health::Damaged),
        (journal::CHECKPOINT, 0, Health::Damaged),
    ] {
        let node = Node::new(1);
        node.write(&[10, 10, 10]).await;
        node.disk.lose_sector(path, position);
        let node = node.after_power_cut();
        assert_eq!(node.status().health, health, "{path} at {position}");
        let end = node.append(SegmentId(2), run(End::EMPTY, &[10])).await.unwrap();
        node.after_power_cut().assert_holds(SegmentId(2), end).await;
    }
}

#[tokio::test]
async fn an_unreadable_marker_or_index_is_judged_as_rot() {
    let node = Node::new(1);
    let end = node.write(&[10]).await;
    node.store.fence(ONE).await.unwrap();
    node.disk.lose_sector(&FileKind::Sealed.path(ONE), 0);
    let node = node.after_power_cut();
    assert_eq!(node.status(), Status { end, fenced: true, health: Health::Sound });

    node.store.settle(ONE, end).await.unwrap();
    node.disk.lose_sector(&FileKind::Index.path(ONE), 0);
    assert_eq!(node.store.scrub(ONE, end, |_| async {}).await, Ok(()));
    node.disk.lose_sector(&FileKind::Settled.path(ONE), 0);
    assert_eq!(node.store.scrub(ONE, end, |_| async {}).await, Err(Error::Damaged));
}

#[tokio::test]
async fn a_copy_that_was_lost_with_the_journal_is_condemned_when_accounted_for() {
    let node = Node::new(1);
    node.write(&[20]).await;
    node.disk.lose_file(journal::LOG);
    node.disk.lose_file(&FileKind::Log.path(ONE));
    let node = node.after_power_cut().after_power_cut();
    node.store.account_for(vec![ONE]).await.unwrap();
    let node = node.after_power_cut();
    node.store.account_for(vec![SegmentId(2)]).await.unwrap();
    assert_eq!(node.store.fence(ONE).await, Err(Error::Damaged));
    assert_eq!(node.store.fence(SegmentId(2)).await.unwrap().end, End::EMPTY);
}

#[tokio::test]
async fn recovery_fenced_a_fence_outlives_either_the_journal_or_its_marker() {
    for lost in [journal::LOG.to_owned(), FileKind::Sealed.path(ONE)] {
        let node = Node::new(1);
        let end = node.write(&[LARGE, 10]).await;
        node.store.fence(ONE).await.unwrap();
        node.disk.lose_file(&lost);
        let node = node.after_power_cut();
        assert_eq!(node.status(), Status { end, fenced: true, health: Health::Sound });
        assert_eq!(node.append(ONE, run(end, &[1])).await, Err(Error::Fenced));
    }
}

#[tokio::test]
async fn recovery_settled_needs_no_journal_and_no_index() {
    let node = Node::new(1);
    let end = node.write(&[LARGE; 40]).await;
    node.store.settle(ONE, end).await.unwrap();
    node.disk.lose_file(journal::CHECKPOINT);
    node.disk.flip_bit(&FileKind::Index.path(ONE), 40);
    let node = node.after_power_cut();
    assert_eq!(node.store.status(ONE), None);
    node.assert_holds(ONE, end).await;
}

#[tokio::test]
async fn recovery_known_damaged_outlasts_a_settled_marker_until_the_copy_is_rebuilt() {
    let node = Node::new(1);
    let source = Node::new(2);
    let end = node.write(&[LARGE, 10]).await;
    source.write(&[LARGE, 10]).await;
    node.store.settle(ONE, end).await.unwrap();
    node.disk.flip_bit(&FileKind::Log.path(ONE), 500);
    assert_eq!(node.read(ONE, end, Seek::Offset(Offset(0)), ALL).await, Err(Error::Damaged));

    let node = node.after_power_cut();
    assert_eq!(node.status().health, Health::Damaged);
    let mut rebuild = node.store.rebuild(ONE).await.unwrap();
    rebuild.extend(source.store.read_run(ONE, End::EMPTY, end.bytes, 1).await.unwrap()).await.unwrap();
    // It resumes where it was, and the damaged copy still has the second frame to give.
    let node = Node::open(node.disk.restart());
    let mut rebuild = node.store.rebuild(ONE).await.unwrap();
    assert_eq!(rebuild.end().offset, Offset(1));
    rebuild.extend(node.store.read_run(ONE, rebuild.end(), end.bytes, 1).await.unwrap()).await.unwrap();
    rebuild.finish(end).await.unwrap();
    node.after_power_cut().assert_holds(ONE, end).await;
}
