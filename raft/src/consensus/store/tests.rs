use openraft::entry::RaftEntry;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{RaftLogReader, StorageError};
use tokio::sync::watch;
use waxwing_storage::Millis;
use waxwing_storage::disk::{BLOCK, Fault, Open, SimDisk};

use super::contents::Header;
use super::*;
use crate::consensus::OpenError;
use crate::consensus::image::Image;
use crate::consensus::machine::Machine;
use crate::consensus::types::{Entry, LogId, Proposal, Runtime, SnapshotMeta, Types, Vote};
use crate::{Command, DiskId, Metadata};

/// openraft's suite asks for this.
impl From<u64> for DiskId {
    fn from(id: u64) -> Self {
        Self(id)
    }
}

fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(Vote::new(term, DiskId(1)).leader_id, index)
}

fn command(size: usize) -> Command {
    Command::Found { founders: [(DiskId(1), ("a".repeat(size), "b".to_owned()))].into() }
}

fn entry(term: u64, index: u64, size: usize) -> Entry {
    Entry::new_normal(log_id(term, index), Proposal::new(Millis(5), &[command(size)]))
}

fn formatted(seed: u64) -> SimDisk {
    let disk = SimDisk::new(seed);
    format(&disk).unwrap();
    disk
}

enum Step {
    Vote(u64),
    Append { term: u64, indexes: std::ops::Range<u64>, size: usize },
    Truncate(LogId),
    Snapshot(LogId),
    Purge(LogId),
}

/// A life with every kind of write, which ends in a vote.
fn script() -> Vec<Step> {
    vec![
        Step::Vote(1),
        Step::Append { term: 1, indexes: 0..12, size: 700 },
        Step::Vote(2),
        Step::Truncate(log_id(1, 7)),
        Step::Append { term: 2, indexes: 8..10, size: 9000 },
        Step::Snapshot(log_id(2, 8)),
        Step::Purge(log_id(1, 5)),
        Step::Snapshot(log_id(2, 20)),
        Step::Purge(log_id(2, 20)),
        Step::Append { term: 2, indexes: 21..24, size: 10 },
        Step::Vote(3),
    ]
}

/// All that a store has promised to remember.
#[derive(Debug, PartialEq)]
struct Memory {
    vote: Option<Vote>,
    purged: Option<LogId>,
    entries: Vec<Entry>,
    snapshot: Option<LogId>,
    metadata: Metadata,
}

struct Store {
    log: Log,
    machine: Machine,
    in_use: watch::Sender<()>,
}

impl Store {
    async fn open(disk: &SimDisk) -> Result<Self, OpenError> {
        let in_use = watch::Sender::new(());
        let executor = Executor::tasks();
        let Opened { log, snapshots, metadata } = open(Arc::new(disk.clone()), &executor, in_use.subscribe()).await?;
        let machine = Machine::new(snapshots, metadata, executor);
        Ok(Self { log, machine, in_use })
    }

    async fn close(self) {
        drop((self.log, self.machine));
        self.in_use.closed().await;
    }

    async fn take(&mut self, step: Step) -> io::Result<()> {
        match step {
            Step::Vote(term) => self.log.save_vote(&Vote::new(term, DiskId(1))).await,
            Step::Append { term, indexes, size } => {
                let entries: Vec<_> = indexes.map(|index| entry(term, index, size)).collect();
                self.log.blocking_append(entries).await.map_err(io::Error::other)
            }
            Step::Truncate(last) => self.log.truncate_after(Some(last)).await,
            Step::Purge(last) => {
                self.log.purge(last).await?;
                // A purge is durable once a later write is.
                self.log.save_vote(&self.log.reader().vote().unwrap_or(Vote::new(0, DiskId(1)))).await
            }
            Step::Snapshot(last) => {
                let meta = SnapshotMeta { last_log_id: Some(last), ..SnapshotMeta::default() };
                let mut metadata = Metadata::default();
                metadata.apply(Millis(0), command(100 * last.index as usize)).unwrap();
                self.machine.install_snapshot(&meta, Image::Memory(encode_image(&meta, &metadata))).await
            }
        }
    }

    async fn memory(&mut self) -> Memory {
        let mut reader = self.log.get_log_reader().await;
        let metadata = self.machine.metadata.read().clone();
        Memory {
            vote: reader.read_vote().await.unwrap(),
            purged: self.log.get_log_state().await.unwrap().last_purged_log_id,
            entries: reader.try_get_log_entries(..).await.unwrap(),
            snapshot: self.machine.snapshots.current().meta.last_log_id,
            metadata,
        }
    }

    /// Runs the script, and returns the memory before it and after each step.
    async fn live(&mut self) -> Vec<Memory> {
        let mut history = vec![self.memory().await];
        for step in script() {
            self.take(step).await.unwrap();
            history.push(self.memory().await);
        }
        history
    }
}

/// The files that a killed process leaves, with the last commit still the latest, and what they hold.
struct Remains {
    files: [(&'static str, Vec<u8>); 2],
    memory: Memory,
}

impl Remains {
    async fn new() -> Self {
        let disk = formatted(0);
        let mut store = Store::open(&disk).await.unwrap();
        let memory = store.live().await.pop().unwrap();
        Self { files: [LOG, SNAPSHOT].map(|path| (path, disk.contents(path).unwrap())), memory }
    }

    /// Opens a copy in which `harm` has been done to one file. Returns whether the state was lost.
    async fn is_lost_by(&self, victim: &str, harm: impl Fn(&mut Vec<u8>)) -> bool {
        let disk = SimDisk::new(0);
        disk.create_dir(DIR).unwrap();
        for (path, bytes) in &self.files {
            let mut bytes = bytes.clone();
            if *path == victim {
                harm(&mut bytes);
            }
            let file = disk.open(path, Open::Create).unwrap();
            // Blank blocks are not written, which keeps thousands of copies quick.
            file.set_size(bytes.len() as u64).unwrap();
            for (block, position) in bytes.chunks(BLOCK as usize).zip((0..).step_by(BLOCK as usize)) {
                if block != [0; BLOCK as usize] {
                    file.write_at(position, &[block]).unwrap();
                }
            }
        }
        match Store::open(&disk).await {
            Ok(mut store) => assert_eq!(store.memory().await, self.memory),
            Err(OpenError::Lost(_)) => return true,
            Err(OpenError::Io(error)) => panic!("damage passed for a passing failure: {error}"),
        }
        false
    }
}

#[tokio::test(start_paused = true)]
async fn openrafts_suite_passes() {
    struct Blank;
    impl StoreBuilder<Types, Log, Machine> for Blank {
        async fn build(&self) -> Result<((), Log, Machine), StorageError<Types>> {
            let store = Store::open(&formatted(0)).await.unwrap();
            Ok(((), store.log, store.machine))
        }
    }
    Runtime::scope(0, Suite::test_all(Blank)).await.unwrap();
}

#[tokio::test]
async fn a_crash_at_any_step_keeps_what_was_reported_done() {
    let history = Store::open(&formatted(0)).await.unwrap().live().await;
    for fault in [Fault::Halt, Fault::Write, Fault::Sync] {
        for after in 0.. {
            let disk = formatted(after);
            disk.inject(fault, after);
            let mut done = 0;
            if let Ok(mut store) = Store::open(&disk).await {
                for step in script() {
                    if store.take(step).await.is_err() {
                        break;
                    }
                    done += 1;
                }
                store.close().await;
            }
            if disk.faults_fired() == 0 {
                break;
            }
            // Half the time the process restarts first, and must not trust what only the cache holds.
            let mut seen = None;
            if after % 2 == 1 {
                seen = Some(Store::open(&disk.restart()).await.unwrap().memory().await);
            }
            let memory = Store::open(&disk.power_cut()).await.unwrap().memory().await;
            assert!(history[done..].contains(&memory), "{fault:?} after {after}, with {done} steps done");
            assert!(seen.is_none_or(|seen| seen == memory), "{fault:?} after {after}");
        }
    }
}

#[tokio::test]
async fn an_interrupted_format_leaves_the_old_store_an_empty_one_or_none() {
    let empty = Store::open(&formatted(0)).await.unwrap().memory().await;
    for after in 0.. {
        let disk = formatted(after);
        let mut store = Store::open(&disk).await.unwrap();
        store.take(Step::Vote(1)).await.unwrap();
        let old = store.memory().await;
        store.close().await;
        disk.inject(Fault::Halt, after);
        let finished = format(&disk).is_ok();
        match Store::open(&disk.power_cut()).await {
            Ok(mut store) if finished => return assert_eq!(store.memory().await, empty),
            Ok(mut store) => assert!([&old, &empty].contains(&&store.memory().await)),
            Err(error) => assert!(matches!(error, OpenError::Lost(_)) && !finished),
        }
    }
}

#[tokio::test]
async fn an_interrupted_replacement_of_the_log_leaves_the_old_one_or_the_new() {
    let old = Header::default();
    let new = Header { vote: Some(Vote::new(1, DiskId(1))), ..old };
    let contents = Contents { header: new, entries: [(0, entry(1, 0, 9000))].into() };
    for after in 0.. {
        let disk = formatted(after);
        disk.inject(Fault::Halt, after);
        let replaced = Database::replace(&disk, &contents);
        let disk = disk.power_cut();
        let memory = Store::open(&disk).await.unwrap().memory().await;
        let is_new = memory.vote == new.vote && memory.entries == [entry(1, 0, 9000)];
        let is_old = memory.vote == old.vote && memory.entries.is_empty();
        assert_eq!(disk.paths(), [LOG, SNAPSHOT]);
        if replaced.is_ok() {
            return assert!(is_new);
        }
        assert!(is_old || is_new, "after {after} steps");
    }
}

#[tokio::test]
async fn a_flipped_bit_changes_nothing_or_is_a_loss() {
    let remains = Remains::new().await;
    let log = &remains.files[0].1;
    // Every bit of redb's unchecksummed preamble, and a sample of the bytes that are in use after it.
    let preamble = (0..32).flat_map(|position| (0..8).map(move |bit| (position, bit)));
    let slots = (64..320).step_by(7);
    let pages = (320..log.len()).filter(|&position| log[position] != 0 && log[position] != b'a').step_by(41);
    let mut losses = 0;
    for (position, bit) in preamble.chain(slots.chain(pages).map(|position| (position, position % 8))) {
        losses += usize::from(remains.is_lost_by(LOG, |bytes| bytes[position] ^= 1 << bit).await);
    }
    assert!(losses > 0);
    for position in (0..remains.files[1].1.len()).step_by(200) {
        assert!(remains.is_lost_by(SNAPSHOT, |bytes| bytes[position] ^= 1).await);
    }
}

#[tokio::test]
async fn a_cut_file_changes_nothing_or_is_a_loss() {
    let remains = Remains::new().await;
    assert!(!remains.is_lost_by(LOG, |_| ()).await);
    for size in [0, 5, 100, 320, 4096, 5000] {
        assert!(remains.is_lost_by(LOG, |bytes| bytes.truncate(size)).await);
        assert!(remains.is_lost_by(SNAPSHOT, |bytes| bytes.truncate(size.min(bytes.len() - 1))).await);
    }
    for blocks in 2..40 {
        remains.is_lost_by(LOG, |bytes| bytes.truncate(blocks * BLOCK as usize)).await;
    }
    assert!(remains.is_lost_by(LOG, |bytes| bytes.fill(0)).await);
}

#[tokio::test]
async fn a_missing_or_outdated_file_is_a_loss() {
    assert!(matches!(Store::open(&SimDisk::new(0)).await, Err(OpenError::Lost(_))));
    for path in [LOG, SNAPSHOT] {
        let disk = formatted(0);
        disk.lose_file(path);
        assert!(matches!(Store::open(&disk).await, Err(OpenError::Lost(cause)) if cause.contains(path)));
    }
    let blank = formatted(0).contents(SNAPSHOT).unwrap();
    assert!(Remains::new().await.is_lost_by(SNAPSHOT, |bytes| bytes.clone_from(&blank)).await);
}

#[tokio::test]
async fn a_failing_disk_or_a_newer_version_is_not_a_loss() {
    let disk = formatted(0);
    disk.inject(Fault::Sync, 2);
    assert!(matches!(Store::open(&disk).await, Err(OpenError::Io(_))));

    let newer = [crate::Format::LATEST.0 + 1];
    (&disk as &dyn Disk).replace(SNAPSHOT, &[&newer, &crc32fast::hash(&newer).to_le_bytes()]).unwrap();
    assert!(matches!(Store::open(&disk).await, Err(OpenError::Io(error)) if error.to_string().contains("newer")));
}

#[tokio::test]
async fn the_log_grows_past_its_reserve_and_keeps_the_space() {
    let disk = formatted(0);
    let mut store = Store::open(&disk).await.unwrap();
    for round in 0..2 {
        let last = log_id(1, 300 * round + 299);
        store.take(Step::Append { term: 1, indexes: 300 * round..last.index + 1, size: 7000 }).await.unwrap();
        store.take(Step::Snapshot(last)).await.unwrap();
        store.take(Step::Purge(last)).await.unwrap();
        for term in 0..8 {
            store.take(Step::Vote(8 * round + term)).await.unwrap();
        }
        disk.limit_space(Some(100_000));
    }
    let memory = store.memory().await;
    assert_eq!(Store::open(&disk.power_cut()).await.unwrap().memory().await, memory);
}

#[test]
fn the_stored_bytes_are_pinned() {
    let vote = Some(Vote::new_committed(3, DiskId(2)));
    let header = Header { vote, purged: Some(log_id(2, 9)), committed: None };
    assert_eq!(database::encode_header(&header), [1, 1, 3, 2, 1, 1, 2, 1, 9, 0]);
    let entry = Entry::new_normal(log_id(2, 9), Proposal::new(Millis(5), &[]));
    assert_eq!(database::encode_entry(&entry), [1, 2, 1, 9, 1, 3, 1, 10, 0]);

    let membership = std::collections::BTreeMap::from([(DiskId(4), "a".to_owned())]).into();
    let last_membership = openraft::StoredMembership::new(Some(log_id(1, 7)), membership);
    let meta = SnapshotMeta { last_log_id: Some(log_id(2, 9)), last_membership };
    let image = encode_image(&meta, &Metadata::default());
    assert!(image.starts_with(&[1, 1, 2, 1, 9, 1, 1, 1, 7, 1, 1, 4, 1, 4, 1, b'a', 0]));
}
