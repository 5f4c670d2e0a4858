//! One node's storage, with no network: `cargo bench --bench storage`.
//!
//! Files go in a temporary folder under `target/`, since `/tmp` is often in memory, where an fsync
//! is free. Setting up is not timed, and no benchmark holds more than a few hundred MiB on disk.

// A benchmark is outside the node, and uses real time.
#![allow(clippy::disallowed_methods)]

use std::hint::black_box;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use bytes::Bytes;
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use waxwing_storage::disk::{Disk, LocalDisk};
use waxwing_storage::{Batch, End, Executor, Frame, Health, Label, Options, Record, RunBuilder, SegmentId, Store};

const RECORD_BYTES: usize = 1024;
/// The journal has a node's default size.
const OPTIONS: Options = Options { journal_bytes: 32 << 20, salt: 1 };
/// The append benchmark deletes its copies, and begins others, once they hold this much together.
const MAX_HELD_BYTES: u64 = 128 << 20;

/// A store on the real disk.
struct Site {
    store: Store,
    runtime: Runtime,
    disk: Arc<dyn Disk>,
    _dir: TempDir,
}

impl Site {
    fn new() -> Self {
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let disk: Arc<dyn Disk> = Arc::new(LocalDisk::open(dir.path()).unwrap());
        let runtime = Builder::new_current_thread().enable_time().build().unwrap();
        Store::format(disk.clone(), OPTIONS).unwrap();
        let store = recover(&runtime, &disk);
        store.raise_format();
        Self { store, runtime, disk, _dir: dir }
    }

    fn end(&self, segment: SegmentId) -> End {
        self.store.status(segment).expect("the copy is not settled").end
    }

    /// Appends a frame to each of `segments` at once, and waits until all are durable.
    fn append(&self, segments: &[SegmentId], batch: &Batch) {
        let (sender, answers) = mpsc::channel();
        for &segment in segments {
            let (mut run, sender) = (RunBuilder::new(self.end(segment)), sender.clone());
            run.push(Label { first: run.end().offset, ..Label::default() }, batch);
            self.store.append(segment, run.take(), move |end| sender.send(end).unwrap());
        }
        for answer in answers.iter().take(segments.len()) {
            answer.unwrap();
        }
    }

    fn delete(&self, segment: SegmentId) {
        self.runtime.block_on(async { self.store.delete(segment).await }).unwrap();
    }
}

fn recover(runtime: &Runtime, disk: &Arc<dyn Disk>) -> Store {
    let _entered = runtime.enter();
    Store::open(disk.clone(), Executor::threads(), OPTIONS).unwrap()
}

/// Random, so that a file system that compresses gains nothing.
fn values(count: usize) -> Vec<u8> {
    (0..count * RECORD_BYTES).map(|_| rand::random()).collect()
}

fn batch(values: &[u8]) -> Batch {
    values.chunks(RECORD_BYTES).map(|value| Record { value: Some(value), ..Record::default() }).collect()
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn on_disk<'a>(criterion: &'a mut Criterion, name: &str) -> BenchmarkGroup<'a, WallTime> {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).sample_size(20).warm_up_time(Duration::from_secs(1));
    group
}

fn frame(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("frame");
    for records in [1, 256] {
        let values = values(records);
        let encode = || {
            let mut run = RunBuilder::new(End::EMPTY);
            run.push(Label::default(), &batch(black_box(&values)));
            run.take()
        };
        let encoded: Bytes = encode().bytes().clone();
        group.throughput(Throughput::Bytes(values.len() as u64));
        group.bench_function(format!("encode/{records}"), |bencher| bencher.iter(encode));
        group.bench_function(format!("decode/{records}"), |bencher| {
            bencher.iter(|| Frame::decode_all(black_box(encoded.clone())).unwrap());
        });
    }
}

/// From the call to the fsync's return. Small appends share the journal's sync, and a large one goes to its own file.
fn append(criterion: &mut Criterion) {
    let mut group = on_disk(criterion, "append");
    for (name, copies, records) in [("one_record", 1, 1), ("one_record_to_64_copies", 64, 1), ("256_records", 1, 256)] {
        group.throughput(Throughput::Bytes(copies * (records * RECORD_BYTES) as u64));
        let mut site = None;
        group.bench_function(name, |bencher| {
            let (site, batch) = (&*site.get_or_insert_with(Site::new), batch(&values(records)));
            let segments: Vec<_> = (1..=copies).map(SegmentId).collect();
            let once = |_| {
                if site.end(segments[0]).bytes * copies >= MAX_HELD_BYTES {
                    segments.iter().for_each(|segment| site.delete(*segment));
                }
                // A copy's first append also makes its file.
                if site.end(segments[0]) == End::EMPTY {
                    site.append(&segments, &batch);
                }
                timed(|| site.append(&segments, &batch))
            };
            bencher.iter_custom(|iterations| (0..iterations).map(once).sum());
        });
    }
}

/// A fence is one entry in the journal.
fn fence(criterion: &mut Criterion) {
    let mut group = on_disk(criterion, "fence");
    for (name, records) in [("one_record", 1), ("64_records", 64)] {
        let mut site = None;
        group.bench_function(name, |bencher| {
            let (site, batch) = (&*site.get_or_insert_with(Site::new), batch(&values(records)));
            let segment = SegmentId(1);
            let once = |_| {
                site.append(&[segment], &batch);
                let fence = async { assert!(site.store.fence(segment).await.unwrap().fenced) };
                let elapsed = timed(|| site.runtime.block_on(fence));
                site.delete(segment);
                elapsed
            };
            bencher.iter_custom(|iterations| (0..iterations).map(once).sum());
        });
    }
}

/// Opening a store. Open copies are read back and verified, and settled ones are only listed.
///
/// The first recovery checkpoints the journal, so the others replay that checkpoint and no groups.
fn recovery(criterion: &mut Criterion) {
    let mut group = on_disk(criterion, "recovery");
    for (name, copies, frames, records, settled) in [
        ("one_open_copy_of_32MiB", 1, 128, 256, false),
        ("100_open_copies", 100, 16, 1, false),
        ("100_settled_copies", 100, 16, 1, true),
    ] {
        let segments: Vec<_> = (1..=copies).map(SegmentId).collect();
        let fill = || {
            let (site, batch) = (Site::new(), batch(&values(records)));
            (0..frames).for_each(|_| site.append(&segments, &batch));
            for &segment in segments.iter().filter(|_| settled) {
                site.runtime.block_on(async { site.store.settle(segment, site.end(segment)).await }).unwrap();
            }
            site
        };
        let mut site = None;
        group.bench_function(name, |bencher| {
            let site = site.get_or_insert_with(fill);
            let before = site.store.status(segments[0]);
            assert_eq!(before.map(|copy| copy.health), (!settled).then_some(Health::Sound));
            bencher.iter(|| site.store = recover(&site.runtime, &site.disk));
            assert_eq!(site.store.status(segments[0]), before);
        });
    }
}

criterion_group!(benches, frame, append, fence, recovery);
criterion_main!(benches);
