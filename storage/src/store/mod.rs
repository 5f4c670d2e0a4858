//! A node's copies of segments.
//!
//! # Where a copy's bytes are
//!
//! Syncing one file for each segment would cost one fdatasync for each. So the end of a copy, its
//! **tail**, is kept in the node's one journal, and in memory. The rest is **filed**: it is synced in
//! the copy's own file. A copy of 10,000 bytes may have 8,192 filed and a tail of 1,808.
//!
//! The journal also **witnesses** the length of every unsettled copy, so a file that was shortened or
//! deleted cannot pass for one that is merely behind.
//!
//! # A copy's life
//!
//! ```text
//! open ──fence──▶ fenced ──settle──▶ settled ──delete──▶ gone
//! ```
//!
//! A failover fences a copy. After a roll it goes straight from open to settled.
//! [`copy`] has every state, the faulty ones too, and follows one copy through them.
//!
//! | To follow | Read |
//! |---|---|
//! | An append | [`writer`], which gathers a [`group`] of appends and commits it with one sync |
//! | A read | [`read`], which finds the frames by one of the [`indexes`] and loads a [`window`] of bytes |
//! | A read by key | [`search`] |
//! | A fence, a fill, settling or deletion | [`lifecycle`] |
//! | Damage | [`damage`] finds and records it. [`rebuild`] replaces the copy, at worst by [`salvage`]. |
//!
//! # Invariants
//!
//! - What [`Table`] shows is durable, because a change is published only after its sync has returned.
//!   Bad news is the exception: a failure or damage shows at once.
//! - Only the writer changes an open copy's files. Once it has closed a copy, only the holder of that
//!   copy's [`lock`] does.
//! - Filed bytes are never changed, and a file is cut only to a seal.

mod attempts;
mod copy;
mod damage;
mod error;
mod group;
mod indexes;
mod jobs;
mod lifecycle;
mod lock;
mod options;
mod read;
mod rebuild;
mod salvage;
mod search;
mod space;
mod table;
#[cfg(test)]
mod tests;
mod window;
mod writer;

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::attempts::RebuildAttempts;
pub use self::copy::{Health, Status};
pub use self::error::Error;
use self::indexes::IndexCache;
use self::jobs::Jobs;
use self::lock::CopyLocks;
pub use self::options::Options;
pub use self::rebuild::Rebuild;
use self::search::KeyIndexCache;
use self::space::Reserve;
use self::table::{Held, Table};
use self::writer::Writer;
use crate::disk::{Disk, Open, naming};
use crate::files::FileKind;
use crate::journal::{self, Checkpoint, Condition, Journal};
use crate::{End, Executor, Run, SegmentId, access, files, recovery};

/// A handle on a node's copies. Clones share them.
#[derive(Clone)]
pub struct Store {
    parts: Arc<Parts>,
}

/// The parts of a store. Each guards its own state.
struct Parts {
    /// Shared with the writer, which publishes each change here once it is durable.
    table: Arc<Mutex<Table>>,
    writer: Writer,
    jobs: Jobs,
    locks: CopyLocks,
    indexes: IndexCache,
    key_indexes: KeyIndexCache,
    rebuild_attempts: RebuildAttempts,
    /// Notified by `copies` whenever one of them fails or is found damaged.
    faults: Arc<Notify>,
}

impl Store {
    /// Makes an empty store. Blocks.
    pub fn format(disk: Arc<dyn Disk>, options: Options) -> io::Result<()> {
        make_dirs(&*disk)?;
        disk.remove(journal::LOG)?;
        Journal::start(disk, options.journal_bytes, options.salt, journal::FIRST_GENERATION, &Checkpoint::default())?;
        Ok(())
    }

    /// Recovers a store. Blocks.
    ///
    /// Damage does not stop it: that shows in each copy's status. A file that it may not read or
    /// write does stop it, before any copy is judged.
    pub fn open(disk: Arc<dyn Disk>, executor: Executor, options: Options) -> io::Result<Self> {
        let mut reserve = Reserve::release(&*disk, options.reserve())?;
        make_dirs(&*disk)?;
        access::check(&*disk)?;

        let survey = recovery::survey(&*disk, options.salt)?;
        for draft in &survey.drafts {
            disk.remove(draft)?;
        }
        for segment in &survey.unnamed {
            disk.open(&FileKind::Log.path(*segment), Open::Create)?;
            disk.sync_dir(files::DIR)?;
        }
        report_condition(survey.journal);
        let generation = survey.generation + 1;
        let faults = Arc::new(Notify::new());
        let mut table = Table::recovered(survey, faults.clone());

        // The new checkpoint makes recovery's verdicts durable before anyone can learn of them.
        let checkpoint = table.checkpoint();
        let journal = Journal::start(disk.clone(), options.journal_bytes, options.salt, generation, &checkpoint)?;
        table.set_space(reserve.adjust(&*disk)?);

        let table = Arc::new(Mutex::new(table));
        let writer = Writer::start(disk.clone(), &executor, table.clone(), journal, reserve, options)?;
        let parts = Parts {
            table,
            writer,
            jobs: Jobs::new(disk, executor),
            locks: CopyLocks::default(),
            indexes: IndexCache::default(),
            key_indexes: KeyIndexCache::default(),
            rebuild_attempts: RebuildAttempts::default(),
            faults,
        };
        Ok(Self { parts: Arc::new(parts) })
    }

    /// Appends a run that starts at the copy's end, beginning the copy if need be.
    ///
    /// Appends are taken in the order of the calls. `done` runs on the writer's thread, with the
    /// new end, once the run is durable.
    pub fn append(&self, segment: SegmentId, run: Run, done: impl FnOnce(Result<End, Error>) + Send + 'static) {
        self.parts.writer.append(segment, run, Box::new(done));
    }

    /// Lets the store write what only a release of format 2 can recover from, which saves it several syncs.
    pub fn raise_format(&self) {
        self.parts.table.lock().raise_format();
    }

    /// `None` for a settled copy.
    pub fn status(&self, segment: SegmentId) -> Option<Status> {
        match self.parts.table.lock().get(segment) {
            Held::Nothing => Some(Status::default()),
            Held::Unsettled(copy) => Some(copy.status()),
            Held::Settled => None,
        }
    }

    pub fn unsettled(&self) -> Vec<SegmentId> {
        self.parts.table.lock().unsettled().map(|(segment, _)| segment).collect()
    }

    /// The first settled copy from `segment` on.
    pub fn next_settled(&self, segment: SegmentId) -> Option<SegmentId> {
        self.parts.table.lock().next_settled(segment)
    }

    pub fn is_full(&self) -> bool {
        self.parts.table.lock().is_full()
    }

    /// How many times a copy has failed since the store was opened.
    pub fn failures(&self) -> u64 {
        self.parts.table.lock().failures()
    }

    /// Call it every so often. It looks at the free space again, since others fill and free the disk too, and has an
    /// idle journal confirm its last group.
    pub fn tick(&self) {
        self.parts.writer.tick();
    }

    /// Resolves once a copy has failed or been found damaged since the last call. For one waiter.
    pub async fn fault(&self) {
        self.parts.faults.notified().await;
    }
}

fn make_dirs(disk: &dyn Disk) -> io::Result<()> {
    disk.create_dir(files::DIR).map_err(naming(files::DIR))?;
    disk.create_dir(journal::DIR).map_err(naming(journal::DIR))?;
    disk.sync_dir("")
}

fn report_condition(journal: Condition) {
    match journal {
        Condition::Whole => {}
        Condition::BadTail => {
            tracing::warn!("the journal's last write is torn or has rotted: open copies are uncertain");
        }
        Condition::Lost => tracing::error!("the journal is missing or corrupt: open copies are damaged"),
    }
}
