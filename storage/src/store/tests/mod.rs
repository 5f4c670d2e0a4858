//! The store on a simulated disk that drops, tears and fails.

mod access;
mod format_2;
mod keys;
mod misplaced;
mod operations;
mod properties;
mod recovery;
mod states;

use std::sync::Arc;

use super::{Error, Health, Options, Status, Store};
use crate::disk::{Disk, Fault, SimDisk};
use crate::executor::promise;
use crate::files::{self, FileKind};
use crate::{Batch, Budget, End, Executor, Label, Millis, Offset, Record, Run, RunBuilder, Seek, SegmentId, journal};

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

    fn in_format_2(self) -> Self {
        self.store.raise_format();
        self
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
        let log = self.disk.contents(journal::LOG).unwrap();
        let value = value(offset, size);
        self.disk.flip_bit(journal::LOG, log.windows(size).position(|window| window == value).unwrap());
    }
}
