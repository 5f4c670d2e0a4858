//! A node's copies of segments.
//!
//! A copy is a prefix in its own file and a **tail** in the journal, which is also kept in memory.
//! Its life runs one way:
//!
//! ```text
//! open ──fence──▶ fenced ──settle──▶ settled ──delete──▶ gone
//! (writer.rs)     (lifecycle.rs)     (read.rs maps it)
//! ```
//!
//! Invariants:
//! - What is in [`Copies`] is durable. The writer publishes a change only after its sync returns.
//! - Only the writer changes an open copy's files. Once it has closed a copy, only the holder of
//!   that copy's turn does.
//! - A file is never written below `filed`, and is cut only to a seal.

mod indexes;
mod lifecycle;
mod read;
mod rebuild;
mod salvage;
mod space;
#[cfg(test)]
mod tests;
mod turns;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, Semaphore};

pub use self::rebuild::Rebuild;
use self::space::Reserve;
use self::writer::{Op, Queue, Writer};
use crate::disk::{Disk, is_out_of_space, is_shortage, naming};
use crate::index::Index;
use crate::journal::entry::{self, Witness};
use crate::journal::{self, Condition, Journal};
use crate::{End, Executor, Run, SegmentId, access, files, recovery};

/// How many reads, fences and other short jobs are on the disk at once. Each takes a thread.
const MAX_JOBS: usize = 12;
/// The same for jobs that go through a whole copy. No short job waits behind these.
const MAX_LONG_JOBS: usize = 6;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The size of the journal's log. The other bounds are fractions of it.
    pub journal_bytes: u64,
    /// Any number that producers cannot guess, the same at every start.
    pub salt: u64,
}

impl Options {
    /// An append group this large goes to the copy's own file, so that it is written only once.
    fn large_group(self) -> usize {
        (self.journal_bytes / 256) as usize
    }

    /// A tail this long moves to the copy's file.
    fn long_tail(self) -> usize {
        (self.journal_bytes / 32) as usize
    }

    /// The bound on all tails together, and so on a checkpoint.
    fn all_tails(self) -> usize {
        (self.journal_bytes / 4) as usize
    }

    /// Enough to file every tail, write a checkpoint, and keep the control plane going.
    fn reserve(self) -> u64 {
        self.journal_bytes / 4 * 3
    }
}

/// Why a copy did not do what was asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// A run starts elsewhere, or a read or a seal goes further.
    #[error("the copy ends at byte {}", .0.bytes)]
    EndsAt(End),
    #[error("the copy is fenced")]
    Fenced,
    #[error("the copy is damaged")]
    Damaged,
    /// A write or a sync failed. The copy takes no more appends.
    #[error("the copy has failed: {0}")]
    Failed(String),
    /// Nothing changed, and the same request may succeed later.
    #[error("{0}")]
    Refused(String),
    #[error("the disk is full")]
    Full,
}

impl From<&io::Error> for Error {
    fn from(error: &io::Error) -> Self {
        if is_out_of_space(error) {
            Self::Full
        } else if is_shortage(error) {
            Self::Refused(error.to_string())
        } else {
            // This includes a disk that has turned read-only, so that the node's work moves elsewhere.
            Self::Failed(error.to_string())
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::from(&error)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    #[default]
    Sound,
    /// A write failed. What was synced before is verified again when the copy is fenced.
    Failed,
    /// Recovery cut a tail that may have been acknowledged.
    Uncertain,
    Damaged,
}

/// An unsettled copy, as a probe sees it. A copy that this node never saw is empty, open and sound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub end: End,
    pub fenced: bool,
    pub health: Health,
}

/// An unsettled copy.
#[derive(Debug, Default)]
struct Copy {
    witness: Witness,
    /// The bytes from `witness.filed` to `witness.end`.
    tail: Arc<Vec<u8>>,
    index: Index,
    /// Its log exists, and the journal witnesses it.
    stored: bool,
    /// The writer takes no more appends for it. The fence that follows makes that durable.
    closed: bool,
    failed: bool,
    /// A fence or a fill was refused partway, so its files may be ahead of `witness`.
    interrupted: bool,
    /// Once it is damaged and has been asked for frames: whether its file is its own.
    salvageable: Option<bool>,
}

impl Copy {
    fn status(&self) -> Status {
        let health = match self.witness {
            Witness { damaged: true, .. } => Health::Damaged,
            Witness { uncertain: true, .. } => Health::Uncertain,
            _ if self.failed => Health::Failed,
            _ => Health::Sound,
        };
        Status { end: self.witness.end, fenced: self.witness.fenced, health }
    }
}

#[derive(Default)]
struct Copies {
    unsettled: BTreeMap<SegmentId, Copy>,
    settled: BTreeSet<SegmentId>,
    /// Copies may have been lost without trace; see [`Store::account_for`].
    amnesia: bool,
    full: bool,
    /// How many times a write has failed.
    failures: u64,
    /// How many times each unfinished rebuild has been started or resumed.
    rebuild_attempts: BTreeMap<SegmentId, u32>,
}

impl Copies {
    fn latch_failed(&mut self, segment: SegmentId) {
        self.unsettled.entry(segment).or_default().failed = true;
        self.failures += 1;
    }

    /// Journal entries that describe every copy in full.
    fn checkpoint(&self) -> Vec<u8> {
        let mut entries = Vec::new();
        for (segment, copy) in self.unsettled.iter().filter(|(_, copy)| copy.stored) {
            entry::encode(&mut entries, *segment, Some(copy.witness), &[&copy.tail]);
        }
        entries
    }
}

struct Shared {
    disk: Arc<dyn Disk>,
    executor: Executor,
    /// Where the writer runs.
    writing: Executor,
    /// Shares of [`MAX_JOBS`] and [`MAX_LONG_JOBS`].
    slots: [Arc<Semaphore>; 2],
    copies: Mutex<Copies>,
    queue: Mutex<Queue>,
    turns: turns::Turns,
    indexes: indexes::IndexCache,
    faults: Notify,
}

/// A handle on a node's copies. Clones share them.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

impl Store {
    /// Makes an empty store. Blocks.
    pub fn format(disk: Arc<dyn Disk>, options: Options) -> io::Result<()> {
        make_dirs(&*disk)?;
        disk.remove(journal::LOG)?;
        Journal::start(disk, options.journal_bytes, options.salt, 1, false, &[]).map(drop)
    }

    /// Recovers a store. Damage does not stop it: that shows in each copy's status. A file
    /// that it may not read or write does, before any copy is judged. Blocks.
    pub fn open(disk: Arc<dyn Disk>, executor: Executor, options: Options) -> io::Result<Self> {
        let mut reserve = Reserve::release(&*disk, options.reserve())?;
        make_dirs(&*disk)?;
        access::check(&*disk)?;
        let survey = recovery::survey(&*disk, options.salt)?;
        survey.drafts.iter().try_for_each(|draft| disk.remove(draft))?;
        match survey.journal {
            Condition::Whole => {}
            Condition::BadTail => {
                tracing::warn!("the journal's last write is torn or has rotted: open copies are uncertain")
            }
            Condition::Lost => tracing::error!("the journal is missing or corrupt: open copies are damaged"),
        }

        let mut copies = Copies { settled: survey.settled, amnesia: survey.amnesia, ..Copies::default() };
        for (segment, found) in survey.unsettled {
            let index = found.index.inspect_err(|damage| tracing::error!(%segment, "a copy is damaged: {damage}"));
            let (witness, tail, index) = (found.witness, Arc::new(found.tail), index.unwrap_or_default());
            copies.unsettled.insert(segment, Copy { witness, tail, index, stored: true, ..Copy::default() });
        }
        let (Options { journal_bytes, salt }, generation) = (options, survey.generation + 1);
        let journal =
            Journal::start(disk.clone(), journal_bytes, salt, generation, copies.amnesia, &copies.checkpoint())?;
        copies.full = !reserve.adjust(&*disk)?;
        let queue = Mutex::new(Queue::new(Writer::new(journal, reserve, options)));
        let ((turns, indexes, faults), copies) = (Default::default(), Mutex::new(copies));
        let (writing, slots) =
            (executor.dedicated("journal")?, [MAX_JOBS, MAX_LONG_JOBS].map(Semaphore::new).map(Arc::new));
        Ok(Self(Arc::new(Shared { disk, executor, writing, slots, copies, queue, turns, indexes, faults })))
    }

    /// Appends a run that starts at the copy's end, beginning the copy if need be.
    ///
    /// Appends are taken in the order of the calls. `done` runs on the writer's thread, with the
    /// new end, once the run is durable.
    pub fn append(&self, segment: SegmentId, run: Run, done: impl FnOnce(Result<End, Error>) + Send + 'static) {
        self.submit(Op::Append { segment, run, done: Box::new(done) });
    }

    /// `None` for a settled copy.
    pub fn status(&self, segment: SegmentId) -> Option<Status> {
        let copies = self.0.copies.lock();
        (!copies.settled.contains(&segment))
            .then(|| copies.unsettled.get(&segment).map(Copy::status).unwrap_or_default())
    }

    pub fn unsettled(&self) -> Vec<SegmentId> {
        self.0.copies.lock().unsettled.keys().copied().collect()
    }

    /// The first settled copy from `segment` on.
    pub fn next_settled(&self, segment: SegmentId) -> Option<SegmentId> {
        self.0.copies.lock().settled.range(segment..).next().copied()
    }

    pub fn is_full(&self) -> bool {
        self.0.copies.lock().full
    }

    /// How many times a copy has failed since the store was opened.
    pub fn failures(&self) -> u64 {
        self.0.copies.lock().failures
    }

    /// Looks at the free space again. Call it every so often: others fill and free the disk too.
    pub fn check_space(&self) {
        self.submit(Op::CheckSpace);
    }

    /// Resolves once a copy has failed or been found damaged since the last call. For one waiter.
    pub async fn fault(&self) {
        self.0.faults.notified().await;
    }

    /// Runs blocking work on the disk.
    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&dyn Disk) -> T + Send + 'static) -> T {
        self.in_slot(&self.0.slots[0], work).await
    }

    /// The same, for work whose time grows with the size of a copy.
    async fn blocking_long<T: Send + 'static>(&self, work: impl FnOnce(&dyn Disk) -> T + Send + 'static) -> T {
        self.in_slot(&self.0.slots[1], work).await
    }

    async fn in_slot<T: Send + 'static>(
        &self,
        slots: &Arc<Semaphore>,
        work: impl FnOnce(&dyn Disk) -> T + Send + 'static,
    ) -> T {
        let (disk, slot) = (self.0.disk.clone(), slots.clone().acquire_owned().await);
        self.0
            .executor
            .run(move || {
                let _slot = slot;
                work(&*disk)
            })
            .await
    }
}

fn make_dirs(disk: &dyn Disk) -> io::Result<()> {
    disk.create_dir(files::DIR).map_err(naming(files::DIR))?;
    disk.create_dir(journal::DIR).map_err(naming(journal::DIR))?;
    disk.sync_dir("")
}
