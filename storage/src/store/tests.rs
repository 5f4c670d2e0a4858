//! The store on a simulated disk that drops, tears and fails.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::disk::{Fault, SimDisk};
use crate::executor::promise;
use crate::files::Part;
use crate::{Batch, Budget, Label, Millis, Offset, Record, RunBuilder, Seek};

const OPTIONS: Options = Options { journal_bytes: 256 << 10, salt: 7 };
const ONE: SegmentId = SegmentId(1);
const ALL: Budget = Budget { records: u32::MAX, bytes: 1 << 30 };
/// Large enough to go straight to the copy's file.
const LARGE: usize = 9000;

struct Node {
    disk: SimDisk,
    store: Store,
}

/// The bytes of a record depend on its offset, so any read can be checked.
fn value(offset: u64, size: usize) -> Vec<u8> {
    (0..size).map(|index| (offset as usize * 31 + index) as u8).collect()
}

fn run(from: End, sizes: &[usize]) -> Run {
    let values: Vec<_> = (from.offset.0..).zip(sizes).map(|(offset, size)| value(offset, *size)).collect();
    let batch: Batch = values.iter().map(|value| Record { value: Some(value), ..Record::default() }).collect();
    let mut run = RunBuilder::new(from);
    run.push(Label { first: from.offset, append_time: Millis(from.time.0 + 10), ..Label::default() }, &batch);
    run.take()
}

impl Node {
    fn new(seed: u64) -> Self {
        let disk = SimDisk::new(seed);
        Store::format(Arc::new(disk.clone()), OPTIONS).unwrap();
        Self::open(disk)
    }

    fn open(disk: SimDisk) -> Self {
        Self { store: Store::open(Arc::new(disk.clone()), Executor::tasks(), OPTIONS).unwrap(), disk }
    }

    fn after_power_cut(&self) -> Self {
        Self::open(self.disk.power_cut())
    }

    fn status(&self) -> Status {
        self.store.status(ONE).expect("the copy is not settled")
    }

    async fn append(&self, segment: SegmentId, run: Run) -> Result<End, Error> {
        let (done, result) = promise();
        self.store.append(segment, run, done);
        result.await
    }

    /// Appends one frame for each size.
    async fn write(&self, sizes: &[usize]) -> End {
        for size in sizes {
            self.append(ONE, run(self.status().end, &[*size])).await.unwrap();
        }
        self.status().end
    }

    /// The offsets that a read returns, with their values checked.
    async fn read(&self, segment: SegmentId, limit: End, seek: Seek, budget: Budget) -> Result<Vec<u64>, Error> {
        let mut offsets = Vec::new();
        for frame in self.store.read(segment, limit, seek, budget).await? {
            for (offset, record) in (frame.label.first.0..).zip(frame.batch.records()) {
                assert_eq!(record.value.unwrap(), value(offset, record.size()));
                offsets.push(offset);
            }
        }
        Ok(offsets)
    }

    async fn assert_holds(&self, segment: SegmentId, end: End) {
        let offsets = self.read(segment, end, Seek::Offset(Offset(0)), ALL).await;
        assert_eq!(offsets, Ok((0..end.offset.0).collect()));
    }

    /// Flips a bit in the journal's copy of a record.
    fn rot_journaled(&self, offset: u64, size: usize) {
        let (log, value) = (self.disk.contents(journal::LOG).unwrap(), value(offset, size));
        self.disk.flip_bit(journal::LOG, log.windows(size).position(|window| window == value).unwrap());
    }
}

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
        rot(&node.disk, &Part::Log.path(ONE));
        let node = node.after_power_cut().after_power_cut();
        assert_eq!(node.store.fence(ONE).await, Err(Error::Damaged));
    }
}

#[tokio::test]
async fn recovery_log_missing_a_deleted_file_never_passes_for_an_empty_copy() {
    for restart in [false, true] {
        let mut node = Node::new(1);
        node.write(&[10]).await;
        node.disk.lose_file(&Part::Log.path(ONE));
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
    node.disk.lose_sector(&Part::Sealed.path(ONE), 0);
    let node = node.after_power_cut();
    assert_eq!(node.status(), Status { end, fenced: true, health: Health::Sound });

    node.store.settle(ONE, end).await.unwrap();
    node.disk.lose_sector(&Part::Index.path(ONE), 0);
    assert_eq!(node.store.scrub(ONE, end, |_| async {}).await, Ok(()));
    node.disk.lose_sector(&Part::Settled.path(ONE), 0);
    assert_eq!(node.store.scrub(ONE, end, |_| async {}).await, Err(Error::Damaged));
}

#[tokio::test]
async fn a_copy_that_was_lost_with_the_journal_is_condemned_when_accounted_for() {
    let node = Node::new(1);
    node.write(&[20]).await;
    node.disk.lose_file(journal::LOG);
    node.disk.lose_file(&Part::Log.path(ONE));
    let node = node.after_power_cut().after_power_cut();
    node.store.account_for(vec![ONE]).await.unwrap();
    let node = node.after_power_cut();
    node.store.account_for(vec![SegmentId(2)]).await.unwrap();
    assert_eq!(node.store.fence(ONE).await, Err(Error::Damaged));
    assert_eq!(node.store.fence(SegmentId(2)).await.unwrap().end, End::EMPTY);
}

#[tokio::test]
async fn recovery_fenced_a_fence_outlives_either_the_journal_or_its_marker() {
    for lost in [journal::LOG.to_owned(), Part::Sealed.path(ONE)] {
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
    node.disk.flip_bit(&Part::Index.path(ONE), 40);
    let node = node.after_power_cut();
    assert_eq!(node.store.status(ONE), None);
    node.assert_holds(ONE, end).await;
}

#[tokio::test]
async fn recovery_known_damaged_outlasts_a_settled_marker_until_the_copy_is_rebuilt() {
    let (node, source) = (Node::new(1), Node::new(2));
    let end = node.write(&[LARGE, 10]).await;
    source.write(&[LARGE, 10]).await;
    node.store.settle(ONE, end).await.unwrap();
    node.disk.flip_bit(&Part::Log.path(ONE), 500);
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
        let (node, source) = (Node::new(steps), Node::new(0));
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
    for part in [Part::Log, Part::Settled] {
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
    assert_eq!(node.after_power_cut().disk.contents(&Part::Log.path(ONE)).unwrap().len() as u64, seal.bytes);

    let node = Node::new(2);
    let seal = node.write(&[LARGE]).await;
    node.disk.flip_bit(&Part::Log.path(ONE), 100);
    assert_eq!(node.store.settle(ONE, seal).await, Err(Error::Damaged));
    assert_eq!(node.disk.contents(&Part::Settled.path(ONE)), None);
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
            let tails: usize = node.store.0.copies.lock().unsettled.values().map(|copy| copy.tail.len()).sum();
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
    let log = disk.open(&Part::Log.path(ONE), crate::disk::Open::Write).unwrap();
    log.set_size(5000).unwrap();
    assert_eq!(held[29].batch.records().next().unwrap().value.unwrap(), value(29, 100_000));
    assert!(log.map(0..end.bytes).is_err());
    assert_eq!(node.read(ONE, end, Seek::Offset(Offset(0)), ALL).await, Err(Error::Damaged));
}

#[derive(Clone, Debug)]
enum Step {
    Append(u64, Vec<usize>),
    Fence(u64),
    Fill(u64, usize),
    /// Settles, this many frames short of the end.
    Settle(u64, usize),
    Delete(u64),
    Inject(Fault, u64),
    Restart,
    PowerCut,
}

fn step() -> impl Strategy<Value = Step> {
    let (segment, size) = (0..4u64, prop_oneof![4 => 0..300usize, 1 => 0..20_000usize]);
    let fault = prop_oneof![Just(Fault::Write), Just(Fault::Sync), Just(Fault::Halt), Just(Fault::Halt)];
    prop_oneof![
        30 => (segment.clone(), prop::collection::vec(size.clone(), 1..4)).prop_map(|(id, sizes)| Step::Append(id, sizes)),
        1 => segment.clone().prop_map(Step::Fence),
        1 => (segment.clone(), size).prop_map(|(id, size)| Step::Fill(id, size)),
        1 => (segment.clone(), 0..3usize).prop_map(|(id, short)| Step::Settle(id, short)),
        1 => segment.prop_map(Step::Delete),
        3 => (fault, 0..8u64).prop_map(|(fault, after)| Step::Inject(fault, after)),
        1 => Just(Step::Restart),
        2 => Just(Step::PowerCut),
    ]
}

/// What the store has promised about one copy.
#[derive(Default)]
struct Promised {
    ends: Vec<End>,
    fenced: bool,
    seal: Option<End>,
    settled: bool,
}

/// Whatever was reported done must be there after any crash, and no crash may look like damage.
async fn keeps_its_promises(seed: u64, steps: Vec<Step>) {
    let mut node = Node::new(seed);
    let (mut promises, mut deleted) = (BTreeMap::<u64, Promised>::new(), [0; 4]);
    for step in steps.into_iter().chain([Step::PowerCut]) {
        let id = |slot: u64| SegmentId(slot + 4 * deleted[slot as usize]);
        let end_of = |slot| node.store.status(id(slot)).unwrap_or_default().end;
        match step {
            Step::Append(slot, sizes) => {
                if let Ok(end) = node.append(id(slot), run(end_of(slot), &sizes)).await {
                    let promised = promises.entry(slot).or_default();
                    assert!(!promised.fenced, "a fenced copy took an append");
                    promised.ends.push(end);
                }
            }
            Step::Fence(slot) => {
                if let Ok(status) = node.store.fence(id(slot)).await {
                    let promised = promises.entry(slot).or_default();
                    assert!(promised.seal.is_some() || promised.ends.last().is_none_or(|end| *end <= status.end));
                    promised.ends.push(status.end);
                    promised.fenced = true;
                }
            }
            Step::Fill(slot, size) => {
                let promised = promises.entry(slot).or_default();
                if promised.seal.is_none() {
                    promised.ends.extend(node.store.fill(id(slot), run(end_of(slot), &[size])).await);
                }
            }
            Step::Settle(slot, short) => {
                let promised = promises.entry(slot).or_default();
                let seal =
                    *promised.seal.get_or_insert(promised.ends.iter().nth_back(short).copied().unwrap_or_default());
                promised.settled |= node.store.settle(id(slot), seal).await.is_ok();
            }
            Step::Delete(slot) => {
                if node.store.delete(id(slot)).await.is_ok() {
                    assert!(!node.disk.paths().contains(&Part::Log.path(id(slot))));
                }
                promises.remove(&slot);
                deleted[slot as usize] += 1;
            }
            Step::Inject(fault, after) => node.disk.inject(fault, after),
            Step::Restart | Step::PowerCut => {
                node.disk.clear_faults();
                node =
                    Node::open(if matches!(step, Step::Restart) { node.disk.restart() } else { node.disk.power_cut() });
                for (slot, promised) in &promises {
                    let status = node.store.status(id(*slot));
                    assert!(status.is_none_or(|status| status.health != Health::Damaged && !promised.settled));
                    assert!(status.is_none_or(|status| status.fenced || !promised.fenced));
                    node.assert_holds(id(*slot), promised.seal.or(promised.ends.last().copied()).unwrap_or_default())
                        .await;
                }
            }
        }
    }
}

fn on_one_thread(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(test);
}

fn seeded(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn what_was_reported_done_survives_crashes_torn_writes_and_failed_syncs(
        seed: u64,
        steps in prop::collection::vec(step(), 1..120),
    ) {
        on_one_thread(keeps_its_promises(seed, steps));
    }

    #[test]
    fn paging_with_any_budget_has_no_gap_and_no_stall(
        frames in prop::collection::vec(prop::collection::vec(0..9000usize, 1..6), 1..30),
        records in 1..9u32,
        bytes in 1..50_000usize,
        settle: bool,
    ) {
        on_one_thread(async {
            let node = Node::new(1);
            let mut ends = vec![End::EMPTY];
            for sizes in &frames {
                ends.push(node.append(ONE, run(node.status().end, sizes)).await.unwrap());
            }
            let end = node.status().end;
            if settle {
                node.store.settle(ONE, end).await.unwrap();
            }
            let (mut next, budget) = (0, Budget { records, bytes });
            while next < end.offset.0 {
                let page = node.read(ONE, end, Seek::Offset(Offset(next)), budget).await.unwrap();
                assert!((1..=records as usize).contains(&page.len()));
                assert_eq!(page, (next..next + page.len() as u64).collect::<Vec<_>>());
                next += page.len() as u64;
            }
            for pair in ends.windows(2) {
                let page = node.read(ONE, end, Seek::Time(Millis(pair[1].time.0 - 1)), budget).await.unwrap();
                assert_eq!(page[0], pair[0].offset.0);
            }
        });
    }

    #[test]
    fn a_flipped_bit_anywhere_gives_the_right_records_or_an_error_never_a_short_success(
        sizes in prop::collection::vec(prop_oneof![0..300usize, 0..20_000usize], 1..12),
        stage in 0..3,
        file: prop::sample::Index,
        position: prop::sample::Index,
    ) {
        on_one_thread(async {
            let node = Node::new(1);
            let end = node.write(&sizes).await;
            match stage {
                0 => {}
                1 => drop(node.store.fence(ONE).await.unwrap()),
                _ => node.store.settle(ONE, end).await.unwrap(),
            }
            let path = file.get(&node.disk.paths()).clone();
            let used = node.disk.contents(&path).unwrap().iter().rposition(|byte| *byte != 0).unwrap_or(0);
            node.disk.flip_bit(&path, position.index(used + 1));
            let node = node.after_power_cut();
            // A copy that was cut gives what it has, and then an error: never the empty page that means the end.
            let mut next = 0;
            while let Ok(page) = node.read(ONE, end, Seek::Offset(Offset(next)), ALL).await {
                assert_eq!(page.first().copied(), (next < end.offset.0).then_some(next));
                if page.is_empty() {
                    break;
                }
                next += page.len() as u64;
            }
            if let Ok(status) = node.store.fence(ONE).await {
                assert!(status.end == end || status.health == Health::Uncertain);
            }
        });
    }
}
