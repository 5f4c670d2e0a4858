//! Group commit: the one job that appends to copies and writes the journal.
//!
//! Requests wait in a queue. Whatever queued during the last sync is the next **group**, so there is
//! no timer. A lone append is written at once, and under load one sync serves hundreds.
//!
//! A group goes through four steps:
//!
//! 1. **Stage** each append against its copy's end, and refuse those that do not fit.
//! 2. **File** the tails that have grown long: write their whole blocks to the copies' files.
//! 3. **Commit** the new ends and the unfiled bytes to the journal, and sync it and those files side by side.
//! 4. **Publish** the new ends to readers, and reply.
//!
//! Nobody is answered before every sync has returned. A power cut during step 3 may keep the journal's group
//! and not a file's bytes, so the group says that it only [intends](crate::journal::entry) them. A cluster of
//! format 1 has no such entries, and there the files are synced before the journal is written.
//! Any later group confirms an intent, and a writer that has gone idle commits one for just that.
//!
//! # An example
//!
//! Suppose that 8,192 bytes count as large. Three appends are waiting: 100 and 200 bytes for segment 7,
//! whose tail has 50, and 9,000 for segment 8, whose tail has 1,000.
//!
//! | Segment | To its file | To the journal | Its new tail |
//! |---|---|---|---|
//! | 7 | nothing | its new end, and the 300 new bytes | 350 |
//! | 8 | two blocks: the old 1,000 and 7,192 new bytes | its new end, and the other 1,808 | 1,808 |
//!
//! That takes two syncs, which run at the same time. Any number of other small appends could have joined without a third.
//!
//! Fences, settling and deletion change their files elsewhere, and come here only to close a copy and
//! to journal what they did. Such requests share the group's sync, and take effect after its appends.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::error::Error;
use super::group::{Append, Done, FileSyncs, Files, Group};
use super::options::Options;
use super::space::Reserve;
use super::table::{Change, Held, Table};
use crate::disk::Disk;
use crate::executor::{SideBySide, promise};
use crate::journal::{Journal, entry};
use crate::{End, Executor, Run, SegmentId};

/// How many threads a group's syncs may take. A group that has more files syncs them before the journal.
const MAX_SYNCS_AT_ONCE: usize = 8;

/// The way to the writer. Requests are taken in the order of the calls.
pub(super) struct Writer {
    queue: Arc<Mutex<Queue>>,
    executor: Executor,
}

struct Queue {
    waiting: Vec<Request>,
    /// The committer rests here while no job runs it, so there is never more than one such job.
    idle: Option<Committer>,
}

enum Request {
    Append(Append),
    Control(Control),
}

/// A request that is not an append.
enum Control {
    Close { segment: SegmentId, done: Box<dyn FnOnce(()) + Send> },
    Record { segment: SegmentId, change: Change, done: Done<()> },
    ClearAmnesia { done: Done<()> },
    Tick,
}

impl Control {
    fn clears_amnesia(&self) -> bool {
        matches!(self, Self::ClearAmnesia { .. })
    }
}

impl Writer {
    pub fn start(
        disk: Arc<dyn Disk>,
        executor: &Executor,
        table: Arc<Mutex<Table>>,
        journal: Journal,
        reserve: Reserve,
        options: Options,
    ) -> io::Result<Self> {
        // Starting at the bound makes the first append count the tails that recovery found.
        let tails_at_most = options.all_tails();
        let committer = Committer {
            disk,
            executor: executor.clone(),
            table,
            journal,
            reserve,
            options,
            tails_at_most,
            unconfirmed: None,
        };
        let queue = Queue { waiting: Vec::new(), idle: Some(committer) };
        Ok(Self { queue: Arc::new(Mutex::new(queue)), executor: executor.dedicated("journal")? })
    }

    pub fn append(&self, segment: SegmentId, run: Run, done: Done<End>) {
        self.submit(Request::Append(Append { segment, run, done }));
    }

    /// Takes no more appends for a copy. Returns once those already taken are published.
    pub async fn close(&self, segment: SegmentId) {
        let (done, closed) = promise();
        self.submit(Request::Control(Control::Close { segment, done: Box::new(done) }));
        closed.await;
    }

    /// Journals a change to a copy, and then publishes it.
    pub async fn record(&self, segment: SegmentId, change: Change) -> Result<(), Error> {
        let (done, result) = promise();
        self.submit(Request::Control(Control::Record { segment, change, done: Box::new(done) }));
        result.await
    }

    /// Writes a checkpoint that no longer says that copies may have been lost without trace.
    pub async fn clear_amnesia(&self) -> Result<(), Error> {
        let (done, result) = promise();
        self.submit(Request::Control(Control::ClearAmnesia { done: Box::new(done) }));
        result.await
    }

    pub fn tick(&self) {
        self.submit(Request::Control(Control::Tick));
    }

    fn submit(&self, request: Request) {
        let mut queue = self.queue.lock();
        queue.waiting.push(request);
        let idle = queue.idle.take();
        drop(queue);
        if let Some(committer) = idle {
            let queue = self.queue.clone();
            self.executor.spawn(move || committer.drain(&queue));
        }
    }
}

/// The writer's own state. Whoever has this value is the writer.
struct Committer {
    disk: Arc<dyn Disk>,
    /// Runs the syncs of the copies' files.
    executor: Executor,
    table: Arc<Mutex<Table>>,
    journal: Journal,
    reserve: Reserve,
    options: Options,
    /// The size of all tails, or more. They are counted exactly only when this passes their bound.
    tails_at_most: usize,
    /// A copy of the journal's last group, if that group only intends what it filed.
    unconfirmed: Option<SegmentId>,
}

impl Committer {
    /// Writes one group after another, until the queue is empty.
    fn drain(mut self, queue: &Mutex<Queue>) {
        loop {
            let mut locked = queue.lock();
            let requests = std::mem::take(&mut locked.waiting);
            if requests.is_empty() {
                locked.idle = Some(self);
                return;
            }
            drop(locked);
            self.write_group(requests);
        }
    }

    fn write_group(&mut self, requests: Vec<Request>) {
        let (mut group, controls) = self.stage(requests);
        for refusal in group.take_refused() {
            refusal.send();
        }

        if group.needs_space() || !controls.is_empty() {
            self.check_space();
        }
        let syncs = group.write_files(&self.disk);

        let committed = self.commit(&mut group, syncs, &controls).map_err(|error| {
            tracing::error!(%error, "a write to the journal failed");
            Error::from(error)
        });
        if let Err(error) = &committed {
            group.fail(error);
        }

        group.publish(&mut self.table.lock());
        group.reply();
        for control in controls {
            self.finish(control, &committed);
        }
    }

    /// Sorts requests into a group of appends and the rest, and chooses which tails the group files.
    fn stage(&mut self, requests: Vec<Request>) -> (Group, Vec<Control>) {
        let mut group = Group::default();
        let mut controls = Vec::new();
        let table = self.table.lock();
        for request in requests {
            match request {
                Request::Append(append) => group.stage(&table, append),
                Request::Control(control) => controls.push(control),
            }
        }

        group.choose_long_tails(&table, self.options);
        self.tails_at_most += group.added_bytes();
        if self.tails_at_most > self.options.all_tails() && !table.is_full() {
            // Going a little below the bound spreads this work over many groups.
            let target = self.options.all_tails() - self.options.large_group();
            self.tails_at_most = group.choose_longest_tails(&table, target);
        }
        (group, controls)
    }

    /// Makes the group's appends and the recorded changes durable, together.
    fn commit(&mut self, group: &mut Group, syncs: FileSyncs, controls: &[Control]) -> io::Result<()> {
        let clears_amnesia = controls.iter().any(Control::clears_amnesia);
        let has_few_syncs = (1..=MAX_SYNCS_AT_ONCE).contains(&syncs.jobs.len());
        if has_few_syncs && !clears_amnesia && self.table.lock().has_format_2() {
            let entries = entries_of(group, Files::Syncing, controls);
            if self.journal.has_room(&entries) {
                return self.commit_side_by_side(group, syncs, &entries);
            }
        }
        self.sync_files(group, syncs);
        let mut entries = entries_of(group, Files::Synced, controls);
        if entries.is_empty() && controls.iter().any(|control| matches!(control, Control::Tick)) {
            entries = self.confirmation();
        }
        self.commit_entries(entries, controls)
    }

    /// An entry that changes nothing, if the last group needs one after it. Until it has one, recovery takes rot in
    /// the bytes that it filed for a torn write.
    fn confirmation(&self) -> Vec<u8> {
        let mut entries = Vec::new();
        if let Some(segment) = self.unconfirmed {
            let witness = match self.table.lock().get(segment) {
                Held::Unsettled(copy) => copy.witness(),
                Held::Settled | Held::Nothing => None,
            };
            entry::encode(&mut entries, segment, witness, &[]);
        }
        entries
    }

    fn commit_side_by_side(&mut self, group: &mut Group, syncs: FileSyncs, entries: &[u8]) -> io::Result<()> {
        let results = self.executor.side_by_side(|| self.journal.append(entries), syncs.jobs);
        self.unconfirmed = group.first_segment();
        // A later group would vouch for this one's files. A checkpoint says only what is true.
        if results.others.iter().any(Result::is_err) {
            self.journal.end_generation();
        }
        for (target, result) in syncs.targets.into_iter().zip(results.others) {
            group.note_sync(target, result);
        }
        results.first
    }

    fn sync_files(&self, group: &mut Group, syncs: FileSyncs) {
        let mut jobs = syncs.jobs.into_iter();
        let mut results = Vec::new();
        while let Some(first) = jobs.next() {
            let others = jobs.by_ref().take(MAX_SYNCS_AT_ONCE).collect();
            let SideBySide { first, others } = self.executor.side_by_side(first, others);
            results.push(first);
            results.extend(others);
        }
        for (target, result) in syncs.targets.into_iter().zip(results) {
            group.note_sync(target, result);
        }
    }

    /// Appends the entries to the journal's log, or else starts it anew from a checkpoint that has them.
    fn commit_entries(&mut self, mut entries: Vec<u8>, controls: &[Control]) -> io::Result<()> {
        let clears_amnesia = controls.iter().any(Control::clears_amnesia);
        if entries.is_empty() && !clears_amnesia {
            return Ok(());
        }
        self.unconfirmed = None;
        // Amnesia is recorded in the checkpoint, so only a new checkpoint can clear it.
        if self.journal.has_room(&entries) && !clears_amnesia {
            return self.journal.append(&entries);
        }

        self.check_space();
        let mut checkpoint = self.table.lock().checkpoint();
        if clears_amnesia {
            checkpoint.amnesia = false;
        }
        checkpoint.entries.append(&mut entries);
        self.journal.restart_from(&checkpoint)
    }

    /// Publishes a request's effect, and replies. A close needs nothing of the journal, so it cannot fail.
    fn finish(&self, control: Control, committed: &Result<(), Error>) {
        match control {
            Control::Close { segment, done } => {
                self.table.lock().close(segment);
                done(());
            }
            Control::Record { segment, change, done } => {
                if committed.is_ok() {
                    self.table.lock().apply(segment, change);
                }
                done(committed.clone());
            }
            Control::ClearAmnesia { done } => {
                if committed.is_ok() {
                    self.table.lock().clear_amnesia();
                }
                done(committed.clone());
            }
            Control::Tick => {}
        }
    }

    fn check_space(&mut self) {
        match self.reserve.adjust(&*self.disk) {
            Ok(space) => self.table.lock().set_space(space),
            Err(error) => tracing::warn!(%error, "the space reserve could not be adjusted"),
        }
    }
}

/// What the journal is to say of a group's appends, and then of the other changes.
fn entries_of(group: &Group, files: Files, controls: &[Control]) -> Vec<u8> {
    let mut entries = group.journal_entries(files);
    for control in controls {
        if let Control::Record { segment, change, .. } = control {
            entry::encode(&mut entries, *segment, change.witness(), &[]);
        }
    }
    entries
}
