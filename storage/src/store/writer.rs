//! Group commit. Whatever queued during the last sync is the next group; there is no timer.
//!
//! A group goes through four steps: **stage** each append against its copy's end; **file** the
//! tails that have grown long, in whole blocks; **commit** the rest with one journal sync; and
//! **publish** the new ends. A file is synced before the journal says so, so the journal never
//! promises bytes that a power cut could take.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::space::Reserve;
use super::{Copies, Copy, Error, Options, Shared, Store};
use crate::disk::{BLOCK, Disk, Open};
use crate::files::{self, Part};
use crate::journal::Journal;
use crate::journal::entry::{self, Witness};
use crate::{End, Run, SegmentId};

type Done<T> = Box<dyn FnOnce(Result<T, Error>) + Send>;

pub(super) enum Op {
    Append {
        segment: SegmentId,
        run: Run,
        done: Done<End>,
    },
    /// Takes no more appends for a copy. `done` runs once those already taken are published.
    Close {
        segment: SegmentId,
        done: Box<dyn FnOnce() + Send>,
    },
    /// Journals a closed copy's new state, and then calls `publish` with the copies locked.
    Record {
        segment: SegmentId,
        witness: Option<Witness>,
        publish: Box<dyn FnOnce(&mut Copies) + Send>,
        done: Done<()>,
    },
    /// Writes a checkpoint that no longer claims amnesia.
    Remember {
        done: Done<()>,
    },
    CheckSpace,
}

/// Waiting operations, and the writer whenever no job is running it.
pub(super) struct Queue {
    ops: Vec<Op>,
    idle: Option<Writer>,
}

impl Queue {
    pub fn new(writer: Writer) -> Self {
        Self { ops: Vec::new(), idle: Some(writer) }
    }
}

impl Store {
    pub(super) fn submit(&self, op: Op) {
        let mut queue = self.0.queue.lock();
        queue.ops.push(op);
        let Some(mut writer) = queue.idle.take() else { return };
        drop(queue);
        let shared = self.0.clone();
        self.0.writing.spawn(move || {
            loop {
                let mut queue = shared.queue.lock();
                let ops = std::mem::take(&mut queue.ops);
                if ops.is_empty() {
                    queue.idle = Some(writer);
                    return;
                }
                drop(queue);
                writer.run(&shared, ops);
            }
        });
    }
}

/// What one group does to one open copy.
struct Staged {
    /// The copy as it will be.
    witness: Witness,
    is_new: bool,
    /// The tail so far, if this group moves it to the file.
    filing: Option<Arc<Vec<u8>>>,
    runs: Vec<Run>,
    /// The answers to give, unless the group fails.
    answers: Vec<(Done<End>, Result<End, Error>)>,
    outcome: Result<(), Error>,
}

impl Staged {
    fn of(copy: Option<&Copy>) -> Self {
        let witness = copy.map(|copy| copy.witness).unwrap_or_default();
        Self { witness, is_new: copy.is_none(), filing: None, runs: Vec::new(), answers: Vec::new(), outcome: Ok(()) }
    }

    fn changes(&self) -> bool {
        self.outcome.is_ok() && (!self.runs.is_empty() || self.filing.is_some())
    }

    fn tail_size(&self) -> usize {
        (self.witness.end.bytes - self.witness.filed) as usize
    }

    /// The new bytes that are not in the file.
    fn fresh(&self) -> Vec<&[u8]> {
        let filed = |run: &Run| (self.witness.filed.saturating_sub(run.from().bytes) as usize).min(run.bytes().len());
        self.runs.iter().map(|run| &run.bytes()[filed(run)..]).collect()
    }

    /// Creates the copy's file, and moves the whole blocks of its tail there.
    fn file(&mut self, disk: &dyn Disk, segment: SegmentId) -> io::Result<()> {
        if self.is_new {
            disk.open(&Part::Log.path(segment), Open::Create)?;
        }
        let Some(tail) = self.filing.as_mut().map(std::mem::take) else { return Ok(()) };
        let file = disk.open(&Part::Log.path(segment), Open::Direct)?;
        if file.size()? < self.witness.filed {
            return Err(io::Error::other("the file is shorter than it was"));
        }
        let blocks = self.tail_size() / BLOCK as usize * BLOCK as usize;
        let mut left = blocks;
        let parts = [&tail[..]].into_iter().chain(self.runs.iter().map(|run| &run.bytes()[..])).map(|part| {
            let taken = part.len().min(left);
            left -= taken;
            &part[..taken]
        });
        file.write_at(self.witness.filed, &parts.collect::<Vec<_>>())?;
        file.sync()?;
        self.witness.filed += blocks as u64;
        Ok(())
    }

    fn publish(&self, copy: &mut Copy) {
        let tail = Arc::make_mut(&mut copy.tail);
        if self.filing.is_some() {
            *tail = tail.split_off(tail.len().min((self.witness.filed - copy.witness.filed) as usize));
        }
        self.fresh().into_iter().for_each(|part| tail.extend_from_slice(part));
        self.runs.iter().for_each(|run| copy.index.extend(run));
        (copy.witness, copy.stored) = (self.witness, true);
    }
}

pub(super) struct Writer {
    journal: Journal,
    reserve: Reserve,
    options: Options,
    /// At least the size of all tails. It is counted exactly only when it passes their bound.
    tails: usize,
}

impl Writer {
    pub fn new(journal: Journal, reserve: Reserve, options: Options) -> Self {
        Self { journal, reserve, options, tails: options.all_tails() }
    }

    fn run(&mut self, shared: &Shared, ops: Vec<Op>) {
        let (mut group, mut others, mut refused) = (BTreeMap::new(), Vec::new(), Vec::new());
        let copies = shared.copies.lock();
        for op in ops {
            match op {
                Op::Append { segment, run, done } => match admit(&copies, segment, &run) {
                    Ok(copy) => stage(group.entry(segment).or_insert_with(|| Staged::of(copy)), run, done),
                    Err(error) => refused.push((done, error)),
                },
                other => others.push(other),
            }
        }
        self.choose_tails_to_file(&copies, &mut group);
        drop(copies);
        refused.into_iter().for_each(|(done, error)| done(Err(error)));

        if !others.is_empty() || group.values().any(|staged| staged.is_new || staged.filing.is_some()) {
            self.check_space(shared);
        }
        file(&*shared.disk, &mut group);
        let committed = self.commit(shared, &group, &others).map_err(|error| {
            tracing::error!(%error, "a write to the journal failed");
            Error::from(error)
        });
        publish(shared, group, &committed);
        others.into_iter().for_each(|op| finish(shared, op, &committed));
    }

    fn choose_tails_to_file(&mut self, copies: &Copies, group: &mut BTreeMap<SegmentId, Staged>) {
        let tail_of =
            |segment: &SegmentId| copies.unsettled.get(segment).map(|copy| copy.tail.clone()).unwrap_or_default();
        for (segment, staged) in group.iter_mut() {
            let added: usize = staged.runs.iter().map(|run| run.bytes().len()).sum();
            let long =
                added >= self.options.large_group() || (added > 0 && staged.tail_size() >= self.options.long_tail());
            if long && staged.tail_size() >= BLOCK as usize {
                staged.filing = Some(tail_of(segment));
            }
            self.tails += added;
        }
        if self.tails <= self.options.all_tails() || copies.full {
            return;
        }

        let open = copies.unsettled.iter().filter(|(segment, copy)| is_open(copy) && !group.contains_key(segment));
        let staged = group.iter().filter(|(_, staged)| staged.filing.is_none());
        let mut sizes: Vec<_> = open.map(|(segment, copy)| (copy.tail.len(), *segment)).collect();
        sizes.extend(staged.map(|(segment, staged)| (staged.tail_size(), *segment)));
        sizes.sort_unstable();
        self.tails = sizes.iter().map(|(size, _)| size).sum();
        // Going a little below the bound spreads this work over many groups.
        while self.tails > self.options.all_tails() - self.options.large_group()
            && let Some((size, segment)) = sizes.pop().filter(|(size, _)| *size >= BLOCK as usize)
        {
            let staged = group.entry(segment).or_insert_with(|| Staged::of(copies.unsettled.get(&segment)));
            staged.filing = Some(tail_of(&segment));
            self.tails -= size - size % BLOCK as usize;
        }
    }

    fn commit(&mut self, shared: &Shared, group: &BTreeMap<SegmentId, Staged>, others: &[Op]) -> io::Result<()> {
        let mut entries = Vec::new();
        for (segment, staged) in group.iter().filter(|(_, staged)| staged.changes()) {
            entry::encode(&mut entries, *segment, Some(staged.witness), &staged.fresh());
        }
        for op in others {
            if let Op::Record { segment, witness, .. } = op {
                entry::encode(&mut entries, *segment, *witness, &[]);
            }
        }
        let remember = others.iter().any(|op| matches!(op, Op::Remember { .. }));
        if !remember && entries.is_empty() {
            return Ok(());
        }
        if !remember && self.journal.has_room(&entries) {
            return self.journal.append(&entries);
        }
        self.check_space(shared);
        let copies = shared.copies.lock();
        let (amnesia, mut checkpoint) = (copies.amnesia && !remember, copies.checkpoint());
        drop(copies);
        checkpoint.append(&mut entries);
        self.journal.checkpoint(amnesia, &checkpoint)
    }

    fn check_space(&mut self, shared: &Shared) {
        match self.reserve.adjust(&*shared.disk) {
            Ok(has_room) => shared.copies.lock().full = !has_room,
            Err(error) => tracing::warn!(%error, "the space reserve could not be adjusted"),
        }
    }
}

fn is_open(copy: &Copy) -> bool {
    let Witness { fenced, uncertain, damaged, .. } = copy.witness;
    !(copy.closed || copy.failed || fenced || uncertain || damaged)
}

/// The copy that a run may be appended to, if there is one yet.
fn admit<'a>(copies: &'a Copies, segment: SegmentId, run: &Run) -> Result<Option<&'a Copy>, Error> {
    match copies.unsettled.get(&segment) {
        Some(copy) if copy.witness.damaged => Err(Error::Damaged),
        Some(copy) if copy.closed || copy.witness.fenced => Err(Error::Fenced),
        Some(copy) if !is_open(copy) => Err(Error::Failed("an earlier write failed or was torn".into())),
        None if copies.settled.contains(&segment) => Err(Error::Fenced),
        // A producer table alone comes out of the reserve, since it is what lets retention free space.
        _ if copies.full && run.frames().any(|(_, header, _)| header.count > 0) => Err(Error::Full),
        copy => Ok(copy),
    }
}

fn stage(staged: &mut Staged, run: Run, done: Done<End>) {
    if run.from() != staged.witness.end {
        return staged.answers.push((done, Err(Error::EndsAt(staged.witness.end))));
    }
    staged.witness.end = run.to();
    staged.answers.push((done, Ok(run.to())));
    if !run.bytes().is_empty() {
        staged.runs.push(run);
    }
}

fn file(disk: &dyn Disk, group: &mut BTreeMap<SegmentId, Staged>) {
    for (segment, staged) in group.iter_mut().filter(|(_, staged)| staged.changes()) {
        staged.outcome = staged.file(disk, *segment).map_err(Error::from);
    }
    // With its name durable first, a copy's file witnesses it even if its first group rots.
    let mut new = group.values_mut().filter(|staged| staged.is_new && staged.changes()).peekable();
    if new.peek().is_some()
        && let Err(error) = disk.sync_dir(files::DIR)
    {
        new.for_each(|staged| staged.outcome = Err(Error::from(&error)));
    }
}

fn publish(shared: &Shared, mut group: BTreeMap<SegmentId, Staged>, committed: &Result<(), Error>) {
    let mut copies = shared.copies.lock();
    for (segment, staged) in &mut group {
        if staged.changes() {
            staged.outcome.clone_from(committed);
        }
        if staged.changes() {
            staged.publish(copies.unsettled.entry(*segment).or_default());
        } else if let Err(Error::Failed(cause)) = &staged.outcome {
            tracing::error!(%segment, "a copy has failed, and takes no more appends: {cause}");
            copies.latch_failed(*segment);
            shared.faults.notify_one();
        }
    }
    drop(copies);
    for staged in group.into_values() {
        staged.answers.into_iter().for_each(|(done, answer)| done(staged.outcome.clone().and(answer)));
    }
}

fn finish(shared: &Shared, op: Op, committed: &Result<(), Error>) {
    let mut copies = shared.copies.lock();
    let done = match op {
        Op::Close { segment, done } => {
            if !copies.settled.contains(&segment) {
                copies.unsettled.entry(segment).or_default().closed = true;
            }
            drop(copies);
            return done();
        }
        Op::Record { publish, done, .. } if committed.is_ok() => {
            publish(&mut copies);
            done
        }
        Op::Remember { done } if committed.is_ok() => {
            copies.amnesia = false;
            done
        }
        Op::Record { done, .. } | Op::Remember { done } => done,
        Op::Append { .. } | Op::CheckSpace => return,
    };
    drop(copies);
    done(committed.clone());
}
