//! A group of appends, on its way to one sync of the journal. The [writer](super::writer) drives the steps.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::copy::{Contents, Copy};
use super::error::Error;
use super::options::Options;
use super::table::{Held, Table};
use crate::disk::{BLOCK, Disk, File, Open};
use crate::executor::IoJob;
use crate::files::{self, FileKind};
use crate::journal::entry::{self, Witness};
use crate::{End, Run, SegmentId};

/// Takes the result of a request.
pub(super) type Done<T> = Box<dyn FnOnce(Result<T, Error>) + Send>;

pub(super) struct Append {
    pub segment: SegmentId,
    pub run: Run,
    pub done: Done<End>,
}

/// The result of an append, which its caller has yet to be given.
pub(super) struct Reply {
    done: Done<End>,
    result: Result<End, Error>,
}

impl Reply {
    pub fn send(self) {
        (self.done)(self.result);
    }
}

/// What one of a group's syncs makes durable, beside the journal's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Synced {
    Log(SegmentId),
    /// The names of the new copies' files.
    Directory,
}

#[derive(Default)]
pub(super) struct FileSyncs {
    pub targets: Vec<Synced>,
    /// One for each target.
    pub jobs: Vec<IoJob>,
}

impl FileSyncs {
    fn push(&mut self, target: Synced, job: IoJob) {
        self.targets.push(target);
        self.jobs.push(job);
    }
}

/// How a group's files stand while its entries are written to the journal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Files {
    Synced,
    Syncing,
}

#[derive(Default)]
pub(super) struct Group {
    staged: BTreeMap<SegmentId, Staged>,
    /// Appends that their copies do not take. Their replies need not wait for the sync.
    refused: Vec<Reply>,
}

/// What a group does to one open copy.
struct Staged {
    /// The copy as it will be.
    witness: Witness,
    /// The copy has no file yet.
    is_new: bool,
    runs: Vec<Run>,
    filing: Filing,
    /// The replies to send, unless there is a `failure`.
    replies: Vec<Reply>,
    /// Why none of this took effect.
    failure: Option<Error>,
}

/// Whether a group moves a copy's tail to its file.
enum Filing {
    NotDue,
    /// It holds the tail from before this group.
    Due(Arc<Vec<u8>>),
    /// The old tail has been let go, so that publishing can change it in place.
    Done,
}

impl Group {
    /// Puts an append behind those already staged for its copy, or refuses it.
    pub fn stage(&mut self, table: &Table, append: Append) {
        let Append { segment, run, done } = append;
        match admit(table, segment, &run) {
            Ok(contents) => self.staged.entry(segment).or_insert_with(|| Staged::new(contents)).push(run, done),
            Err(error) => self.refused.push(Reply { done, result: Err(error) }),
        }
    }

    pub fn take_refused(&mut self) -> Vec<Reply> {
        std::mem::take(&mut self.refused)
    }

    pub fn first_segment(&self) -> Option<SegmentId> {
        self.staged.keys().next().copied()
    }

    /// How many bytes the group appends, to all copies together.
    pub fn added_bytes(&self) -> usize {
        self.staged.values().map(Staged::added_bytes).sum()
    }

    /// Chooses to file each tail that this group adds much to, or makes long.
    pub fn choose_long_tails(&mut self, table: &Table, options: Options) {
        for (segment, staged) in &mut self.staged {
            let added = staged.added_bytes();
            let is_large = added >= options.large_group();
            let has_grown_long = added > 0 && staged.tail_size() >= options.long_tail();
            if (is_large || has_grown_long) && staged.whole_blocks() > 0 {
                staged.choose_to_file(open_contents(table, *segment));
            }
        }
    }

    /// Chooses more tails to file, the longest first, until the rest hold at most `target` bytes or are
    /// each less than a block. Returns what the rest hold.
    pub fn choose_longest_tails(&mut self, table: &Table, target: usize) -> usize {
        let mut tails = self.unchosen_tails(table);
        tails.sort_unstable();
        let open_tails: usize = tails.iter().map(|(size, _)| size).sum();
        let mut total = open_tails + closed_tails(table);
        for (size, segment) in tails.into_iter().rev() {
            if total <= target || size < BLOCK as usize {
                break;
            }
            let contents = open_contents(table, segment);
            let staged = self.staged.entry(segment).or_insert_with(|| Staged::new(contents));
            staged.choose_to_file(contents);
            total -= staged.whole_blocks();
        }
        total
    }

    /// The size that each open copy's tail will have after this group, for those not chosen to be filed.
    fn unchosen_tails(&self, table: &Table) -> Vec<(usize, SegmentId)> {
        let mut tails = Vec::new();
        for (segment, copy) in table.unsettled() {
            if let Copy::Open(contents) = copy
                && !self.staged.contains_key(&segment)
            {
                tails.push((contents.tail().len(), segment));
            }
        }
        for (segment, staged) in &self.staged {
            if !staged.is_filing() {
                tails.push((staged.tail_size(), *segment));
            }
        }
        tails
    }

    /// Whether the group makes or grows a file. The journal's space is claimed in advance, and a file's is not.
    pub fn needs_space(&self) -> bool {
        self.staged.values().any(Staged::touches_file)
    }

    /// Creates the files of new copies, and writes the chosen tails to theirs. Returns the syncs that this needs.
    ///
    /// A failure here, or in one of those syncs, befalls only the copies that it concerns.
    pub fn write_files(&mut self, disk: &Arc<dyn Disk>) -> FileSyncs {
        let mut syncs = FileSyncs::default();
        let mut has_new_file = false;
        for (segment, staged) in self.changing() {
            match staged.write_file(&**disk, segment) {
                Ok(written) => {
                    has_new_file |= staged.is_new;
                    if let Some(file) = written {
                        syncs.push(Synced::Log(segment), Box::new(move || file.sync()));
                    }
                }
                Err(error) => staged.failure = Some(error.into()),
            }
        }
        // With its name durable before any reply, a copy's file witnesses it even if its first group rots.
        if has_new_file {
            let disk = disk.clone();
            syncs.push(Synced::Directory, Box::new(move || disk.sync_dir(files::DIR)));
        }
        syncs
    }

    /// Takes the result of one of those syncs.
    pub fn note_sync(&mut self, synced: Synced, result: io::Result<()>) {
        let Err(error) = result else { return };
        for (segment, staged) in self.changing() {
            if synced == Synced::Log(segment) || (synced == Synced::Directory && staged.is_new) {
                staged.failure = Some(Error::from(&error));
            }
        }
    }

    /// An entry for each copy that changes: its new witness, and those of its new bytes that were not filed.
    pub fn journal_entries(&self, files: Files) -> Vec<u8> {
        const ENTRY_BYTES: usize = 64;
        let unfiled_bytes = |staged: &Staged| staged.added_bytes().min(staged.tail_size());
        let mut entries =
            Vec::with_capacity(self.staged.values().map(|staged| ENTRY_BYTES + unfiled_bytes(staged)).sum());
        for (segment, staged) in self.staged.iter().filter(|(_, staged)| staged.changes_copy()) {
            let unfiled: Vec<_> = staged.runs.iter().map(|run| run.bytes_from(staged.witness.filed)).collect();
            if files == Files::Syncing && staged.touches_file() {
                entry::encode_intended(&mut entries, *segment, staged.witness, &unfiled);
            } else {
                entry::encode(&mut entries, *segment, Some(staged.witness), &unfiled);
            }
        }
        entries
    }

    /// Fails every change, because the journal could not be written.
    pub fn fail(&mut self, error: &Error) {
        for (_, staged) in self.changing() {
            staged.failure = Some(error.clone());
        }
    }

    /// Shows the new ends to readers, and latches the copies whose writes failed.
    pub fn publish(&self, table: &mut Table) {
        for (segment, staged) in &self.staged {
            if staged.changes_copy() {
                table.append(*segment, &staged.runs, staged.witness.filed);
            } else if let Some(Error::Failed(cause)) = &staged.failure {
                tracing::error!(%segment, "a copy has failed, and takes no more appends: {cause}");
                table.fail_append(*segment);
            }
        }
    }

    /// Answers every append that was staged.
    pub fn reply(self) {
        for staged in self.staged.into_values() {
            for mut reply in staged.replies {
                if let Some(error) = &staged.failure {
                    reply.result = Err(error.clone());
                }
                reply.send();
            }
        }
    }

    fn changing(&mut self) -> impl Iterator<Item = (SegmentId, &mut Staged)> {
        let changing = self.staged.iter_mut().filter(|(_, staged)| staged.changes_copy());
        changing.map(|(segment, staged)| (*segment, staged))
    }
}

/// Decides whether a copy takes a run. Returns what the copy holds, or `None` if the run would begin it.
fn admit<'a>(table: &'a Table, segment: SegmentId, run: &Run) -> Result<Option<&'a Contents>, Error> {
    let contents = match table.get(segment) {
        Held::Nothing => None,
        Held::Unsettled(Copy::Open(contents)) => Some(contents),
        Held::Unsettled(Copy::Failed(_) | Copy::Uncertain(_)) => {
            return Err(Error::Failed("an earlier write failed or was torn".into()));
        }
        Held::Unsettled(Copy::Closed { .. } | Copy::JournalFenced { .. } | Copy::Fenced { .. }) | Held::Settled => {
            return Err(Error::Fenced);
        }
        Held::Unsettled(Copy::Damaged { .. }) => return Err(Error::Damaged),
    };
    // A producer table alone comes out of the reserve, since it is what lets retention free space.
    if table.is_full() && run.has_records() {
        return Err(Error::Full);
    }
    Ok(contents)
}

/// What the copies that are no longer open hold in their tails. Those count toward the bound until they are settled.
fn closed_tails(table: &Table) -> usize {
    let closed = table.unsettled().filter(|(_, copy)| !matches!(copy, Copy::Open(_)));
    closed.map(|(_, copy)| copy.view().tail.len()).sum()
}

fn open_contents(table: &Table, segment: SegmentId) -> Option<&Contents> {
    match table.get(segment) {
        Held::Unsettled(Copy::Open(contents)) => Some(contents),
        _ => None,
    }
}

impl Staged {
    /// Starts from what an open copy holds, or from nothing for a new one.
    fn new(contents: Option<&Contents>) -> Self {
        Self {
            witness: contents.map(Contents::witness).unwrap_or_default(),
            is_new: contents.is_none(),
            runs: Vec::new(),
            filing: Filing::NotDue,
            replies: Vec::new(),
            failure: None,
        }
    }

    fn push(&mut self, run: Run, done: Done<End>) {
        if run.from() != self.witness.end {
            self.replies.push(Reply { done, result: Err(Error::EndsAt(self.witness.end)) });
            return;
        }
        self.witness.end = run.to();
        self.replies.push(Reply { done, result: Ok(run.to()) });
        // An empty run only asks whether the copy is still open.
        if !run.bytes().is_empty() {
            self.runs.push(run);
        }
    }

    fn choose_to_file(&mut self, contents: Option<&Contents>) {
        let old_tail = contents.map(|contents| contents.tail().clone());
        self.filing = Filing::Due(old_tail.unwrap_or_default());
    }

    fn is_filing(&self) -> bool {
        !matches!(self.filing, Filing::NotDue)
    }

    fn touches_file(&self) -> bool {
        self.is_new || self.is_filing()
    }

    fn changes_copy(&self) -> bool {
        self.failure.is_none() && (!self.runs.is_empty() || self.is_filing())
    }

    fn added_bytes(&self) -> usize {
        self.runs.iter().map(|run| run.bytes().len()).sum()
    }

    /// The size of the old tail and the new runs together, less what has been filed.
    fn tail_size(&self) -> usize {
        (self.witness.end.bytes - self.witness.filed) as usize
    }

    /// How many bytes of the tail make up whole blocks. Direct I/O can file only those.
    fn whole_blocks(&self) -> usize {
        self.tail_size() - self.tail_size() % BLOCK as usize
    }

    /// Returns the file if bytes were written to it. They have yet to be synced.
    fn write_file(&mut self, disk: &dyn Disk, segment: SegmentId) -> io::Result<Option<Box<dyn File>>> {
        if self.is_new {
            disk.open(&FileKind::Log.path(segment), Open::Create)?;
        }
        let Filing::Due(old_tail) = &self.filing else { return Ok(None) };
        let file = disk.open(&FileKind::Log.path(segment), Open::Direct)?;
        if file.size()? < self.witness.filed {
            return Err(io::Error::other("the file is shorter than it was"));
        }
        let size = self.whole_blocks();
        file.write_at(self.witness.filed, &first_bytes(old_tail, &self.runs, size))?;
        self.witness.filed += size as u64;
        self.filing = Filing::Done;
        Ok(Some(file))
    }
}

/// The first `size` bytes of a tail and the runs that follow it, without copying them.
fn first_bytes<'a>(tail: &'a [u8], runs: &'a [Run], size: usize) -> Vec<&'a [u8]> {
    let mut parts = Vec::with_capacity(1 + runs.len());
    parts.push(tail);
    parts.extend(runs.iter().map(|run| &run.bytes()[..]));
    let mut wanted = size;
    for part in &mut parts {
        *part = &part[..part.len().min(wanted)];
        wanted -= part.len();
    }
    parts
}
