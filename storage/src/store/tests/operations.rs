//! What each operation of a running store promises, also when the disk fails under it.

use super::*;
use crate::{Interval, Stamp};

#[tokio::test]
async fn deleting_a_copy_also_removes_a_marker_that_was_never_finished() {
    for syncs in 0..6 {
        let node = Node::new(syncs);
        let end = node.write(&[10]).await;
        node.disk.inject(Fault::Sync, syncs);
        _ = node.store.settle(ONE, end).await;
        node.disk.clear_faults();
        node.store.delete(ONE).await.unwrap();
        assert_eq!(node.disk.list(files::DIR).unwrap(), [""; 0], "after {syncs} syncs");
    }
}

#[tokio::test]
async fn a_fence_outlives_its_copy_wherever_the_replacement_is_interrupted() {
    for steps in 0.. {
        let node = Node::new(steps);
        let source = Node::new(0);
        let end = node.write(&[LARGE, 10]).await;
        source.write(&[LARGE, 10]).await;
        node.store.fence(ONE).await.unwrap();
        node.disk.inject(Fault::Halt, steps);
        let replace = async {
            let mut rebuild = node.store.rebuild(ONE).await?;
            rebuild.extend(source.store.read_run(ONE, End::EMPTY, end.bytes, end.bytes).await?).await?;
            rebuild.finish(end).await
        };
        let is_done = replace.await.is_ok();
        let node = node.after_power_cut();
        for from in [End::EMPTY, end] {
            let answer = node.append(ONE, run(from, &[10])).await;
            assert!(matches!(answer, Err(Error::Fenced | Error::Damaged)), "{answer:?} after {steps} steps");
        }
        if is_done {
            return assert!(steps > 3);
        }
    }
}

#[tokio::test]
async fn the_scrub_finds_rot_in_a_log_or_a_marker_that_nobody_reads() {
    for part in [FileKind::Log, FileKind::Settled] {
        let node = Node::new(1);
        let end = node.write(&[LARGE]).await;
        node.store.settle(ONE, end).await.unwrap();
        assert_eq!(node.store.scrub(ONE, end, |_| async {}).await, Ok(()));
        node.disk.flip_bit(&part.path(ONE), 9);
        assert_eq!(node.store.scrub(ONE, end, |_| async {}).await, Err(Error::Damaged));
    }
}

#[tokio::test]
async fn a_fence_waits_for_accepted_appends_and_works_on_a_copy_never_seen() {
    let node = Node::new(1);
    let first = run(End::EMPTY, &[10]);
    node.store.append(ONE, first.clone(), drop);
    assert_eq!(node.store.fence(ONE).await.unwrap().end, first.to());
    assert_eq!(node.store.fence(SegmentId(2)).await.unwrap().end, End::EMPTY);
    assert_eq!(node.after_power_cut().append(SegmentId(2), first).await, Err(Error::Fenced));
}

#[tokio::test]
async fn an_append_must_start_at_the_end_and_a_fenced_copy_never_gives_its_end_away() {
    let node = Node::new(1);
    let end = node.write(&[10]).await;
    assert_eq!(node.append(ONE, run(run(end, &[5]).to(), &[5])).await, Err(Error::EndsAt(end)));
    let filled = node.store.fill(ONE, run(end, &[5])).await.unwrap();
    for at in [end, filled] {
        assert_eq!(node.append(ONE, Run::empty(at)).await, Err(Error::Fenced));
    }
}

#[tokio::test]
async fn settling_cuts_a_long_copy_refuses_a_short_one_and_reads_the_bytes_back() {
    let node = Node::new(1);
    let seal = node.write(&[LARGE, 10]).await;
    let long = node.write(&[10]).await;
    assert_eq!(node.store.settle(ONE, run(long, &[1]).to()).await, Err(Error::EndsAt(long)));
    node.store.settle(ONE, seal).await.unwrap();
    assert_eq!(node.store.fill(ONE, run(seal, &[1])).await, Err(Error::Fenced));
    assert_eq!(node.after_power_cut().disk.contents(&FileKind::Log.path(ONE)).unwrap().len() as u64, seal.bytes);

    let node = Node::new(2);
    let seal = node.write(&[LARGE]).await;
    node.disk.flip_bit(&FileKind::Log.path(ONE), 100);
    assert_eq!(node.store.settle(ONE, seal).await, Err(Error::Damaged));
    assert_eq!(node.disk.contents(&FileKind::Settled.path(ONE)), None);
}

#[tokio::test]
async fn bytes_whose_fsync_failed_never_count_even_with_the_page_cache_kept() {
    for (seed, size) in (0..20).zip([2000, LARGE].into_iter().cycle()) {
        let node = Node::new(seed);
        let synced = node.write(&[10]).await;
        node.disk.inject(Fault::Sync, 0);
        assert!(matches!(node.append(ONE, run(synced, &[size])).await, Err(Error::Failed(_))));
        assert!(matches!(node.append(ONE, run(synced, &[1])).await, Err(Error::Failed(_))), "the failure is latched");
        if seed < 10 {
            assert_eq!(
                node.store.fence(ONE).await.unwrap(),
                Status { end: synced, fenced: true, health: Health::Sound }
            );
        }
        // Whatever the next process reports must really be on the device.
        let node = Node::open(node.disk.restart());
        let reported = node.store.fence(ONE).await.unwrap().end;
        assert!(reported >= synced && (seed >= 10 || reported == synced));
        node.after_power_cut().assert_holds(ONE, reported).await;
    }
}

#[tokio::test]
async fn a_full_disk_refuses_records_but_still_starts_fences_reads_and_deletes() {
    let node = Node::new(1);
    let end = node.write(&[3000]).await;
    node.disk.limit_space(Some(0));
    assert_eq!(node.append(ONE, run(end, &[LARGE * 40])).await, Err(Error::Full));
    let node = Node::open(node.disk.restart());
    assert_eq!(node.append(ONE, run(end, &[10])).await, Err(Error::Full));
    assert_eq!(node.store.fence(ONE).await.unwrap().end, end);
    node.assert_holds(ONE, end).await;

    node.disk.limit_space(None);
    node.store.delete(ONE).await.unwrap();
    assert!(node.append(SegmentId(2), run(End::EMPTY, &[10])).await.is_ok());
    assert_eq!(node.after_power_cut().disk.list(files::DIR).unwrap(), ["00000000000000000002.log"]);
}

#[tokio::test]
async fn tails_stay_within_their_bound_however_many_copies_are_open() {
    let node = Node::new(1);
    let mut ends = [End::EMPTY; 12];
    for _ in 0..40 {
        for (segment, end) in (0..).map(SegmentId).zip(&mut ends) {
            *end = node.append(segment, run(*end, &[700])).await.unwrap();
            let tails: usize = node.store.parts.table.lock().unsettled().map(|(_, copy)| copy.view().tail.len()).sum();
            assert!(tails <= OPTIONS.all_tails());
        }
    }
    let node = node.after_power_cut();
    for (segment, end) in (0..).map(SegmentId).zip(ends) {
        node.assert_holds(segment, end).await;
    }
}

#[tokio::test]
#[allow(clippy::disallowed_methods)]
async fn a_real_file_that_is_cut_under_a_reader_gives_an_error_and_no_signal() {
    let dir = tempfile::tempdir().unwrap();
    let disk: Arc<dyn Disk> = Arc::new(crate::disk::LocalDisk::create(dir.path()).unwrap());
    Store::format(disk.clone(), OPTIONS).unwrap();
    let node = Node { store: Store::open(disk.clone(), Executor::threads(), OPTIONS).unwrap(), disk: SimDisk::new(0) };
    let end = node.write(&[100_000; 30]).await;
    node.store.settle(ONE, end).await.unwrap();

    let held = node.store.read(ONE, end, Seek::Offset(Offset(0)), ALL).await.unwrap();
    let log = disk.open(&FileKind::Log.path(ONE), crate::disk::Open::Write).unwrap();
    log.set_size(5000).unwrap();
    assert_eq!(held[29].batch.records().next().unwrap().value.unwrap(), value(29, 100_000));
    assert!(log.map(0..end.bytes).is_err());
    assert_eq!(node.read(ONE, end, Seek::Offset(Offset(0)), ALL).await, Err(Error::Damaged));
}

#[tokio::test]
async fn a_damaged_copy_that_is_asked_for_frames_past_the_limit_gives_an_error() {
    let node = Node::new(1);
    let first = node.write(&[10]).await;
    node.write(&[10]).await;
    node.store.condemn(ONE, "the test says so").await.unwrap();
    let node = node.after_power_cut();
    assert_eq!(node.store.read_run(ONE, first, first.bytes - 1, 1000).await, Err(Error::Damaged));
}

#[tokio::test]
async fn a_settled_copy_gives_its_producer_table_and_does_not_keep_it_in_memory() {
    let node = Node::new(0);
    let stamp = Stamp { producer: 7, epoch: 0, sequence: 1, digest: 1, attempt: 0, keys: Interval::ALL };
    let batch: Batch = [Record { value: Some(&value(0, 10)), ..Record::default() }].into_iter().collect();
    let mut run = RunBuilder::new(End::EMPTY);
    run.push(Label { stamp: Some(stamp), ..Label::default() }, &batch);
    let seal = node.append(ONE, run.take()).await.unwrap();
    node.store.settle(ONE, seal).await.unwrap();

    node.assert_holds(ONE, seal).await;
    let table = node.store.producers(ONE, seal).await.unwrap();
    assert_eq!(table.entries().map(|written| written.stamp).collect::<Vec<_>>(), [stamp]);
    let cached = node.store.settled_index(ONE).await.unwrap();
    assert_eq!(cached.producers.entries().count(), 0);
}
