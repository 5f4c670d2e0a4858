//! Errors that say nothing of a file's bytes. They stop a start or fail a request, and damage no copy.

use std::io;

use rustix::io::Errno;

use super::*;
use crate::disk::Denied;

const OPEN: SegmentId = SegmentId(1);
const FENCED: SegmentId = SegmentId(2);
const SETTLED: SegmentId = SegmentId(3);
const CAUSES: [Errno; 6] = [Errno::ACCESS, Errno::PERM, Errno::ROFS, Errno::MFILE, Errno::NOMEM, Errno::STALE];

/// A node with a copy in each state, and the end that they all have.
async fn node_with_copies() -> (Node, End) {
    let node = Node::new(1);
    let first = run(End::EMPTY, &[LARGE]);
    let second = run(first.to(), &[10]);
    for segment in [OPEN, FENCED, SETTLED] {
        node.append(segment, first.clone()).await.unwrap();
        node.append(segment, second.clone()).await.unwrap();
    }
    node.store.fence(FENCED).await.unwrap();
    node.store.settle(SETTLED, second.to()).await.unwrap();
    (node, second.to())
}

async fn assert_as_it_was(node: &Node, end: End) {
    assert_eq!(node.store.status(OPEN), Some(Status { end, fenced: false, health: Health::Sound }));
    assert_eq!(node.store.status(FENCED), Some(Status { end, fenced: true, health: Health::Sound }));
    assert_eq!(node.store.status(SETTLED), None);
    for segment in [OPEN, FENCED, SETTLED] {
        node.assert_holds(segment, end).await;
    }
}

/// Starts with `path` denied, which must fail and name it, and then again without.
async fn start_fails_and_leaves_no_mark(path: &str, denied: Denied, cause: Errno) {
    println!("{path}: {denied:?}, {cause}");
    let (node, end) = node_with_copies().await;
    let disk = node.disk.restart();
    let kept = || disk.paths().into_iter().filter(|path| path != "journal/reserve");
    let files = || kept().map(|path| (disk.contents(&path), path)).collect::<Vec<_>>();
    let before = files();

    disk.deny(path, denied, cause);
    let error = Store::open(Arc::new(disk.clone()), Executor::tasks(), OPTIONS).err().expect("it started").to_string();
    assert!(error.contains(path) && error.contains(&io::Error::from(cause).to_string()), "{error}");
    assert!(files() == before, "the files have changed");

    disk.clear_faults();
    assert_as_it_was(&Node::open(disk.restart()), end).await;
}

#[tokio::test]
async fn a_start_with_a_file_that_may_not_be_read_or_written_names_it_and_changes_nothing() {
    let files = node_with_copies().await.0.disk.paths().into_iter().filter(|path| path != "journal/reserve");
    for path in files.chain([files::DIR.into(), journal::DIR.into()]) {
        for cause in CAUSES {
            start_fails_and_leaves_no_mark(&path, Denied::Opening, cause).await;
            start_fails_and_leaves_no_mark(&path, Denied::Writing, cause).await;
        }
    }
}

#[tokio::test]
async fn a_read_that_is_refused_at_start_is_not_taken_for_zeros() {
    for path in
        [journal::LOG.into(), journal::CHECKPOINT.into(), FileKind::Sealed.path(FENCED), FileKind::Log.path(OPEN)]
    {
        for cause in CAUSES {
            start_fails_and_leaves_no_mark(&path, Denied::Reading, cause).await;
        }
    }
}

#[tokio::test]
async fn a_running_store_refuses_what_it_may_not_read_and_marks_no_copy() {
    for denied in [Denied::Opening, Denied::Reading] {
        for cause in CAUSES {
            let (node, end) = node_with_copies().await;
            node.disk.deny(files::DIR, denied, cause);
            let mut outcomes = vec![node.store.scrub(SETTLED, end, |_| async {}).await];
            outcomes.push(node.store.settle(FENCED, end).await);
            outcomes.push(node.store.producers(SETTLED, end).await.map(drop));
            for segment in [OPEN, FENCED, SETTLED] {
                outcomes.push(node.read(segment, end, Seek::Offset(Offset(0)), ALL).await.map(drop));
                outcomes.push(node.store.read_run(segment, End::EMPTY, end.bytes, 1).await.map(drop));
            }
            assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Refused(_)))), "{outcomes:?}");
            node.disk.clear_faults();
            assert_as_it_was(&node, end).await;
            assert_as_it_was(&node.after_power_cut(), end).await;
        }
    }
}

#[tokio::test]
async fn a_running_store_that_lacks_descriptors_or_memory_refuses_writes_and_fails_no_copy() {
    for cause in [Errno::MFILE, Errno::NFILE, Errno::NOMEM] {
        let (node, end) = node_with_copies().await;
        node.disk.deny(files::DIR, Denied::Writing, cause);
        let outcomes = [
            node.append(OPEN, run(end, &[LARGE])).await.map(drop),
            node.append(SegmentId(9), run(End::EMPTY, &[10])).await.map(drop),
            node.store.fence(OPEN).await.map(drop),
            node.store.fill(FENCED, run(end, &[10])).await.map(drop),
        ];
        assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Refused(_)))), "{outcomes:?}");
        assert_eq!(node.store.failures(), 0);
        assert_eq!(node.status().health, Health::Sound);
        node.disk.clear_faults();
        assert_eq!(node.store.fence(OPEN).await, Ok(Status { end, fenced: true, health: Health::Sound }));
    }
}

#[tokio::test]
async fn a_running_store_that_may_not_write_fails_its_copy_and_damages_nothing() {
    for dir in [files::DIR, journal::DIR] {
        for cause in [Errno::ACCESS, Errno::ROFS, Errno::STALE] {
            let (node, end) = node_with_copies().await;
            node.disk.deny(dir, Denied::Writing, cause);
            let appended = node.append(OPEN, run(end, &[LARGE])).await;
            assert!(matches!(appended, Err(Error::Failed(_))), "{appended:?}");
            assert_eq!(node.store.failures(), 1);
            assert!(node.store.fence(OPEN).await.is_err());
            assert_eq!(node.status().health, Health::Failed);
            node.disk.clear_faults();
            assert_eq!(node.store.fence(OPEN).await, Ok(Status { end, fenced: true, health: Health::Sound }));
            node.assert_holds(OPEN, end).await;
        }
    }
}

#[tokio::test]
async fn a_fill_that_is_refused_after_its_marker_was_written_is_undone_by_the_next_fence() {
    let (node, end) = node_with_copies().await;
    node.disk.deny(journal::DIR, Denied::Writing, Errno::NOMEM);
    assert!(matches!(node.store.fill(FENCED, run(end, &[10])).await, Err(Error::Refused(_))));
    node.disk.clear_faults();
    assert_eq!(node.store.fence(FENCED).await.unwrap().end, end);
    assert_as_it_was(&node.after_power_cut(), end).await;
}

#[tokio::test]
async fn a_cut_that_the_journal_refuses_does_not_damage_the_copy() {
    let (node, _) = node_with_copies().await;
    let seal = run(End::EMPTY, &[LARGE]).to();
    node.disk.deny(journal::DIR, Denied::Writing, Errno::NOMEM);
    assert!(matches!(node.store.settle(FENCED, seal).await, Err(Error::Refused(_))));
    node.disk.clear_faults();
    node.store.settle(FENCED, seal).await.unwrap();
    node.assert_holds(FENCED, seal).await;
}

#[tokio::test]
async fn a_rebuild_that_cannot_be_checked_for_now_is_kept() {
    let (node, end) = node_with_copies().await;
    let segment = SegmentId(9);
    let mut rebuild = node.store.rebuild(segment).await.unwrap();
    rebuild.extend(node.store.read_run(SETTLED, End::EMPTY, end.bytes, end.bytes).await.unwrap()).await.unwrap();
    node.disk.deny(&FileKind::Rebuild.path(segment), Denied::Reading, Errno::NOMEM);
    assert!(matches!(rebuild.finish(end).await, Err(Error::Refused(_))));
    node.disk.clear_faults();
    assert_eq!(node.store.rebuild(segment).await.unwrap().end(), end);
}

#[tokio::test]
async fn an_inspection_needs_no_right_to_write() {
    let (node, _) = node_with_copies().await;
    node.disk.deny(files::DIR, Denied::Writing, Errno::ROFS);
    let (_, copies) = crate::inspect(&node.disk, OPTIONS.salt).unwrap();
    assert_eq!(copies.into_iter().map(|copy| copy.damage).collect::<Vec<_>>(), [None, None, None]);
}
