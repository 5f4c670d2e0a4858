//! Carrying one pass out, on its worker.
//!
//! Its reads and writes keep to `--compact-rate`, and records are looked at off the async threads, so that appends
//! do not wait for it.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use waxwing_raft::{Command, CompactionStep, DiskId, Frontier, Metadata, Replacement, Running, Segment, Subject};
use waxwing_storage::{self as storage, Budget, Form, Frame, Offset, Rebuild, Run, Seek, SegmentId};

use super::output::Output;
use super::plan::{Plan, Source, size_of_all};
use super::sieve::{Sieve, Verdict};
use crate::control::{Control, NoLeader};
use crate::replication::repair::{CopyReplacement, Order};
use crate::replication::{Pace, Refusal, Replication, fetch_table};

/// What is read at a time.
const PAGE: Budget = Budget { records: u32::MAX, bytes: 1 << 20 };
/// What is written and synced at a time.
const PIECE_BYTES: usize = 256 << 10;
const REPORT_EVERY: Duration = Duration::from_secs(1);
/// How often a node that is making a copy is checked on.
const CHECK_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub(super) enum Stopped {
    #[error(transparent)]
    NoLeader(#[from] NoLeader),
    #[error("its segments or the cluster's nodes have changed")]
    Outdated,
    #[error("segment {0} cannot be read: {1}")]
    Unreadable(SegmentId, Refusal),
    #[error("its replacement cannot be written: {0}")]
    Unwritten(#[from] Refusal),
    #[error("{node} did not copy its replacement: {why}")]
    Uncopied { node: String, why: String },
}

impl From<storage::Error> for Stopped {
    fn from(error: storage::Error) -> Self {
        Self::Unwritten(error.into())
    }
}

struct Pass<'a> {
    node: &'a Replication,
    control: &'a Control,
    pace: &'a Pace,
    plan: &'a Plan,
    sieve: Arc<Mutex<Sieve>>,
    /// How far the new records have been noted.
    noted: Frontier,
    /// How many bytes it has been through. It goes through the new segments twice, and the others once.
    done_bytes: u64,
    reported: Instant,
}

/// It ends without an error if the pass is called off, as by a change of the topic's settings.
pub(super) async fn run(node: &Replication, pace: &Pace, plan: Plan) -> Result<(), Stopped> {
    let control = &*node.control;
    let sieve = Arc::new(Mutex::new(Sieve::new(plan.sources.len(), control.config.compact_keys, plan.sweep.clone())));
    let noted = Frontier::default();
    let mut pass = Pass { node, control, pace, plan: &plan, sieve, noted, done_bytes: 0, reported: Instant::now() };
    pass.propose(CompactionStep::Begin { worker: control.me, boot: control.boot, revision: plan.revision }).await?;
    let mut topic = control.watch(Subject::Topic(plan.topic));
    let called_off = async {
        while running(control, &plan).is_some() {
            topic.changed().await;
        }
    };
    let result = tokio::select! {
        biased;
        () = called_off => Ok(()),
        result = pass.compact() => result,
    };
    // Freeing a million keys takes a while.
    let sieve = pass.sieve;
    control.env.executor.run(move || drop(sieve)).await;
    result
}

/// The pass as the metadata has it, for as long as it is this node's.
fn running(control: &Control, plan: &Plan) -> Option<Running> {
    let metadata = control.metadata();
    let compaction = metadata.compaction(plan.topic).filter(|compaction| compaction.passes == plan.pass)?;
    compaction.running.clone().filter(|running| running.worker == control.me && running.boot == control.boot)
}

/// This node, and as many others as a replacement needs. `None` if there are too few.
pub(super) fn choose_holders(control: &Control, metadata: &Metadata, plan: &Plan) -> Option<Vec<DiskId>> {
    let mut placer = control.placer(metadata);
    let mut holders = vec![control.me];
    while holders.len() < metadata.wanted(&plan.settings) {
        holders.push(placer.recruit(&holders, 0, |_| true)?);
    }
    placer.takes_copies(control.me).then_some(holders)
}

pub(super) fn is_well(control: &Control, node: DiskId) -> bool {
    control.liveness.is_live(node) && !control.liveness.is_sick(node)
}

impl Pass<'_> {
    async fn compact(&mut self) -> Result<(), Stopped> {
        tracing::debug!(step = "compaction begun", topic = self.plan.name, pass = self.plan.pass);
        self.note_new_records().await?;
        for group in self.plan.groups(&self.noted, |source| self.left_of(source)) {
            self.compact_group(group).await?;
        }
        tracing::debug!(step = "all swapped", topic = self.plan.name, pass = self.plan.pass);
        let tombstones = self.sieve.lock().tombstones();
        self.propose(CompactionStep::Finish { clean: self.noted.clone(), tombstones }).await
    }

    /// Stops early if the sieve is full. The next pass then goes on from there.
    async fn note_new_records(&mut self) -> Result<(), Stopped> {
        for source in self.plan.new_sources() {
            let mut next = source.offsets.start.max(self.plan.clean.get(source.range));
            while !source.is_lost && next < source.offsets.end {
                let frames = match self.read(Form::Native, source, &mut next).await {
                    Err(_) if self.has_expired(source) => break,
                    read => read?,
                };
                let noted = self.with_sieve(source, move |sieve, source| sieve.note(source, &frames)).await;
                if let ControlFlow::Break(offset) = noted {
                    tracing::debug!(step = "sieve full", topic = self.plan.name);
                    self.noted.raise(source.range, offset);
                    return Ok(());
                }
            }
            self.noted.raise(source.range, source.offsets.end);
        }
        Ok(())
    }

    /// The most bytes of a source that stay. It is 0 only if no record does.
    fn left_of(&self, source: &Source) -> u64 {
        let is_all_new = self.plan.clean.get(source.range) <= source.offsets.start;
        let is_all_noted = is_all_new && source.offsets.end <= self.noted.get(source.range);
        if is_all_noted { self.sieve.lock().left_of(source) } else { source.bytes }
    }

    /// Retention may drop the first of the sources meanwhile. The rest are then compacted without them.
    async fn compact_group(&mut self, mut group: Vec<Source>) -> Result<(), Stopped> {
        let done_bytes = self.done_bytes + size_of_all(&group);
        loop {
            group.retain(|source| !self.has_expired(source));
            match self.replace_if_worthwhile(&group).await {
                Err(_) if group.iter().any(|source| self.has_expired(source)) => {}
                result => {
                    self.done_bytes = done_bytes;
                    return result;
                }
            }
        }
    }

    async fn replace_if_worthwhile(&mut self, group: &[Source]) -> Result<(), Stopped> {
        // Without a frame, there is no producer table to pass on.
        let Some(last_with_table) = group.iter().rfind(|source| source.bytes > 0) else { return Ok(()) };
        if let [only] = group
            && !self.loses_a_record(only).await?
        {
            return Ok(());
        }
        let producers = fetch_table(self.control, &self.segment(last_with_table)?).await;
        let producers = producers.ok_or(Stopped::Unreadable(last_with_table.id, Refusal::Unreachable))?;

        let sources: Vec<SegmentId> = group.iter().map(|source| source.id).collect();
        let holders = choose_holders(self.control, &self.control.metadata(), self.plan).ok_or(Stopped::Outdated)?;
        self.propose(CompactionStep::Stage { sources: sources.clone(), holders }).await?;
        let staged = running(self.control, self.plan).and_then(|running| running.staged);
        let staged = staged.filter(|staged| staged.sources == sources).ok_or(Stopped::Outdated)?;
        let id = staged.id;
        tracing::debug!(step = "staged", segment = %id, ?sources);

        let replacement = self.write(id, group, Output::begin(&group[0], &producers)).await?;
        tracing::debug!(step = "replacement written", segment = %id);
        self.control.catch_up().await?;
        try_join_all(staged.holders[1..].iter().map(|holder| self.have_copied(*holder, &replacement))).await?;
        tracing::debug!(step = "replacement copied", segment = %id);

        self.propose(CompactionStep::Swap(replacement)).await?;
        self.control.metadata().segment(id).ok_or(Stopped::Outdated)?;
        tracing::debug!(step = "swapped", segment = %id);
        Ok(())
    }

    /// It reads no further than the first record that would go.
    async fn loses_a_record(&mut self, source: &Source) -> Result<bool, Stopped> {
        let done_before = self.done_bytes;
        let mut next = source.offsets.start;
        while next < source.offsets.end {
            let frames = self.read(Form::Native, source, &mut next).await?;
            let loses_one = move |sieve: &mut Sieve, source: &Source| {
                let mut records = frames.iter().flat_map(Frame::records);
                records.any(|(offset, record)| sieve.judge(source, offset, &record) != Verdict::Keep)
            };
            if self.with_sieve(source, loses_one).await {
                self.done_bytes = done_before;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Makes this node's copy of a replacement, which is settled when this returns.
    async fn write(&mut self, id: SegmentId, group: &[Source], mut output: Output) -> Result<Replacement, Stopped> {
        let mut copy = self.node.copies.rebuild(id).await?;
        for source in group {
            if self.left_of(source) == 0 {
                self.done_bytes += source.bytes;
                continue;
            }
            let mut next = source.offsets.start;
            while next < source.offsets.end {
                let frames = self.read(Form::AsStored, source, &mut next).await?;
                output = self.sift(source, frames, output, &mut copy).await?;
            }
        }
        let end = group[group.len() - 1].offsets.end;
        let last_append = group.iter().map(|source| source.last_append).max().unwrap_or_default();
        let (run, replacement) = output.finish(id, end, last_append);
        self.extend(&mut copy, run).await?;
        copy.finish(replacement.seal).await?;
        Ok(replacement)
    }

    /// Compressed batches grow when they are rewritten, so one page may make many pieces.
    async fn sift(
        &mut self,
        source: &Source,
        frames: Vec<Frame>,
        output: Output,
        copy: &mut Rebuild,
    ) -> Result<Output, Stopped> {
        let mut sifting = Sifting { frames: frames.into(), output };
        while !sifting.frames.is_empty() {
            let fill = move |sieve: &mut Sieve, source: &Source| sifting.fill_a_piece(sieve, source).map(|()| sifting);
            let damaged = |_| Stopped::Unreadable(source.id, storage::Error::Damaged.into());
            sifting = self.with_sieve(source, fill).await.map_err(damaged)?;
            if sifting.output.untaken() >= PIECE_BYTES {
                self.extend(copy, sifting.output.take()).await?;
            }
        }
        Ok(sifting.output)
    }

    async fn extend(&self, copy: &mut Rebuild, run: Run) -> Result<(), Stopped> {
        self.pace.spend(run.bytes().len() as u64).await;
        self.node.copies.count_written(&run);
        Ok(copy.extend(run).await?)
    }

    /// A copy may rightly take a long time, so the only limit is that its node stays well.
    async fn have_copied(&self, holder: DiskId, replacement: &Replacement) -> Result<(), Stopped> {
        let order = Order { segment: replacement.id, applied: *self.control.applied().borrow() };
        let request = CopyReplacement { order, source: self.control.me, seal: replacement.seal };
        let falls_ill = async {
            while is_well(self.control, holder) {
                sleep(CHECK_EVERY).await;
            }
        };
        let copied = tokio::select! {
            biased;
            reply = self.control.peers.call(holder, &request) => reply.unwrap_or_else(|error| Err(error.to_string())),
            () = falls_ill => Err("it is down or sick".to_owned()),
        };
        copied.map_err(|why| Stopped::Uncopied { node: self.control.metadata().name_of(holder).to_owned(), why })
    }

    /// Reads the page at `next`, and moves that past it.
    async fn read(&mut self, form: Form, source: &Source, next: &mut Offset) -> Result<Vec<Frame>, Stopped> {
        let unreadable = |refusal| Stopped::Unreadable(source.id, refusal);
        let frames = self.node.reads.sealed(form, &self.segment(source)?, Seek::Offset(*next), PAGE).await;
        let frames = frames.map_err(unreadable)?;
        *next = frames.last().ok_or(unreadable(storage::Error::Damaged.into()))?.end();
        let bytes = frames.iter().map(Frame::size).sum::<usize>() as u64;
        self.pace.spend(bytes).await;
        self.report_progress(bytes).await?;
        Ok(frames)
    }

    async fn report_progress(&mut self, more_bytes: u64) -> Result<(), Stopped> {
        self.done_bytes += more_bytes;
        if self.reported.elapsed() < REPORT_EVERY {
            return Ok(());
        }
        self.reported = Instant::now();
        let all_bytes = size_of_all(&self.plan.sources) + size_of_all(self.plan.new_sources());
        let percent = (self.done_bytes * 100 / all_bytes.max(1)).min(99) as u8;
        if running(self.control, self.plan).is_some_and(|running| running.percent < percent) {
            self.propose(CompactionStep::Progress { percent }).await?;
        }
        Ok(())
    }

    /// Runs `work` on another thread.
    async fn with_sieve<T, W>(&self, source: &Source, work: W) -> T
    where
        T: Send + 'static,
        W: FnOnce(&mut Sieve, &Source) -> T + Send + 'static,
    {
        let sieve = self.sieve.clone();
        let source = source.clone();
        self.control.env.executor.run(move || work(&mut sieve.lock(), &source)).await
    }

    /// Repair may have moved it since the pass began.
    fn segment(&self, source: &Source) -> Result<Segment, Stopped> {
        self.control.metadata().segment(source.id).cloned().ok_or(Stopped::Outdated)
    }

    fn has_expired(&self, source: &Source) -> bool {
        let metadata = self.control.metadata();
        let is_passed =
            metadata.topic(self.plan.topic).is_some_and(|topic| topic[source.range].start >= source.offsets.end);
        is_passed && metadata.segment(source.id).is_none()
    }

    /// A rejection may be that of a repeat of a step that took effect, so the caller looks at the metadata instead.
    async fn propose(&self, step: CompactionStep) -> Result<(), Stopped> {
        _ = self
            .control
            .propose_shared(Command::Compact { topic: self.plan.topic, pass: self.plan.pass, step })
            .await?;
        Ok(())
    }
}

/// A page on its way into a replacement.
struct Sifting {
    frames: VecDeque<Frame>,
    output: Output,
}

impl Sifting {
    fn fill_a_piece(&mut self, sieve: &mut Sieve, source: &Source) -> Result<(), storage::Corrupt> {
        while self.output.untaken() < PIECE_BYTES
            && let Some(frame) = self.frames.pop_front()
        {
            self.output.add(sieve, source, &frame)?;
        }
        Ok(())
    }
}
