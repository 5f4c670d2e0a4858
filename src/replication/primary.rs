//! The task that leads one segment. It owns the sequencer and the quorum, and does their I/O.
//!
//! It never blocks: everything that it starts comes back as an [`Event`]. All the parts that arrive
//! while it is not running become one run, which is how many small requests share one write.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior};
use waxwing_raft::{DiskId, Segment, Settings, TopicId};
use waxwing_storage::{End, Error, MAX_PRODUCER_ENTRIES, Run, SegmentId};

use super::follower::Append;
use super::quorum::{Action, Quorum, Tag};
use super::sequencer::{Ack, Part, Rejected, Sequencer};
use super::{Refusal, Replication};

const TICK: Duration = Duration::from_millis(200);
/// How long a primary goes without a quorum, stays fenced or cannot open, before it asks to be failed over.
const STALL_AFTER: Duration = Duration::from_secs(1);
/// The same for a commit point that does not move although every replica seems well.
const STUCK_AFTER: Duration = Duration::from_secs(5);
/// Past this much uncommitted data, parts are refused.
const MAX_UNCOMMITTED_BYTES: u64 = 128 << 20;
/// A run is closed once it is this large, and this much is read at a time to catch a follower up.
const RUN_BYTES: usize = 256 << 10;

/// The outer error means that nothing was appended, and the part may be sent again.
pub(super) type Answer = Result<Result<Ack, Rejected>, Refusal>;

pub(super) enum Event {
    /// A sender that is dropped unused leaves the outcome unknown.
    Produce(Part, oneshot::Sender<Answer>),
    /// Answers once an ack quorum has been found unfenced, later than now.
    Confirm(oneshot::Sender<()>),
    /// Fences the primary's copy, and answers its end once an ack quorum holds that.
    Halt(oneshot::Sender<End>),
    /// Holds the commit point where it is for good, and answers it.
    Relinquish(oneshot::Sender<End>),
    /// The segment is over; `None` if it was deleted before this node saw its seal.
    Sealed(Option<End>),
    Opened(Box<Sequencer>),
    Stored(Result<End, Error>),
    Answered(Tag, Result<End, Refusal>),
    Loaded(Tag, Result<Run, Error>),
    Fenced(End),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub commit: End,
    /// It has its producer table, and takes parts.
    pub opened: bool,
    /// It cannot commit, and should be failed over.
    pub stalled: bool,
    /// How many committed bytes its slowest follower lacked at the last tick.
    pub lag: u64,
}

#[derive(Clone)]
pub(super) struct Handle {
    /// Bounded by the node's budget for bytes in flight, and by the followers' windows.
    inbox: mpsc::UnboundedSender<Event>,
    /// Closes when the segment is over.
    pub progress: watch::Receiver<Progress>,
    pub topic: TopicId,
}

impl Handle {
    /// An event for a primary that has ended is dropped, and with it any sender inside.
    pub fn tell(&self, event: Event) -> bool {
        self.inbox.send(event).is_ok()
    }
}

/// An answer that may be given once the commit point reaches `end`, and `round` is confirmed.
struct Pending {
    end: End,
    round: u64,
    answer: Result<Ack, Rejected>,
    done: oneshot::Sender<Answer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Leading,
    /// It takes no more parts, but goes on replicating those that it has.
    Fencing,
    Fenced(End),
}

pub(super) struct Primary {
    node: Arc<Replication>,
    segment: SegmentId,
    settings: Settings,
    handle: Handle,
    progress: watch::Sender<Progress>,
    phase: Phase,
    sequencer: Option<Box<Sequencer>>,
    quorum: Quorum,
    appends: VecDeque<Pending>,
    /// A rejection says where the log stands, so it waits for a round, as a reader does.
    rejections: VecDeque<Pending>,
    confirmations: VecDeque<(u64, oneshot::Sender<()>)>,
    halts: Vec<oneshot::Sender<End>>,
    first_record: Option<Instant>,
    /// How many of those that the sequencer forgot have been reported.
    forgotten_producers: u64,
    /// When it last could have committed, and when it last had committed all it had.
    last_well: Instant,
    last_progress: (Instant, End),
}

impl Primary {
    pub fn spawn(node: &Arc<Replication>, segment: &Segment, settings: Settings) -> Handle {
        let ((inbox, events), (progress, watching)) = (mpsc::unbounded_channel(), watch::channel(Progress::default()));
        let handle = Handle { inbox, progress: watching, topic: segment.topic };
        let followers = segment.replicas.iter().copied().filter(|disk| *disk != segment.primary);
        let (appends, rejections, confirmations, halts) = Default::default();
        let primary = Self {
            node: node.clone(),
            segment: segment.id,
            settings,
            handle: handle.clone(),
            progress,
            phase: Phase::Leading,
            sequencer: None,
            quorum: Quorum::new(followers, segment.ack_quorum),
            appends,
            rejections,
            confirmations,
            halts,
            first_record: None,
            forgotten_producers: 0,
            last_well: Instant::now(),
            last_progress: (Instant::now(), End::EMPTY),
        };
        let (opener, id, opened) = (node.clone(), segment.id, handle.clone());
        node.control.tasks.spawn(async move {
            opener.inherit(id).await.map(|sequencer| opened.tell(Event::Opened(Box::new(sequencer))));
        });
        node.control.tasks.spawn(primary.run(events));
        handle
    }

    async fn run(mut self, mut events: mpsc::UnboundedReceiver<Event>) {
        let (mut ticks, mut batch) = (tokio::time::interval(TICK), Vec::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut seal = None;
        while seal.is_none() {
            tokio::select! {
                biased;
                _ = ticks.tick() => self.tick(),
                _ = events.recv_many(&mut batch, 1024) => {}
            }
            for event in batch.drain(..) {
                seal = seal.or(self.handle(event));
            }
            self.flush();
        }
        events.close();
        while let Ok(event) = events.try_recv() {
            self.handle(event);
        }
        self.report_forgotten_producers();
        self.finish(seal.flatten());
    }

    /// Returns the seal, if that is the news.
    fn handle(&mut self, event: Event) -> Option<Option<End>> {
        match event {
            Event::Produce(part, done) => self.produce(&part, done),
            Event::Confirm(done) => self.confirmations.push_back((self.quorum.round() + 1, done)),
            Event::Halt(done) => {
                self.halts.push(done);
                self.fence();
            }
            Event::Relinquish(done) => {
                tracing::debug!(step = "gave up", segment = %self.segment, "a primary has stopped at its commit point");
                // The fence is for a coordinator that dies now: the next one finds it, and finishes the job.
                self.fence();
                _ = done.send(self.quorum.freeze());
            }
            Event::Sealed(seal) => {
                self.phase = Phase::Fencing;
                return Some(seal);
            }
            Event::Opened(sequencer) if self.phase == Phase::Leading => self.sequencer = Some(sequencer),
            Event::Opened(_) => {}
            Event::Stored(Ok(end)) => self.quorum.stored(end),
            // The followers may have what this copy refused, so these offsets can never be given again.
            Event::Stored(Err(_)) => self.fence(),
            Event::Answered(tag, answer) => self.quorum.answered(tag, answer),
            Event::Loaded(tag, run) => self.quorum.loaded(tag, run),
            Event::Fenced(end) => self.phase = Phase::Fenced(end),
        }
        None
    }

    fn produce(&mut self, part: &Part, done: oneshot::Sender<Answer>) {
        let refusal = self.refusal();
        let Some(sequencer) = self.sequencer.as_mut().filter(|_| refusal.is_none()) else {
            return drop(done.send(Err(refusal.unwrap_or(Refusal::Opening))));
        };
        let Some(now) = self.node.control.clock.trusted() else { return drop(done.send(Err(Refusal::NoTime))) };
        let answer = sequencer.admit(part, now);
        let (end, is_large) = (sequencer.end(), sequencer.untaken() >= RUN_BYTES);
        match answer {
            Ok(_) => self.appends.push_back(Pending { end, round: 0, answer, done }),
            Err(_) => self.rejections.push_back(Pending { end, round: self.quorum.round() + 1, answer, done }),
        }
        if sequencer.record_bytes() > 0 {
            self.first_record.get_or_insert_with(Instant::now);
        }
        if sequencer.record_bytes() >= self.settings.segment_bytes {
            self.roll();
        }
        if is_large {
            self.write();
        }
    }

    fn refusal(&self) -> Option<Refusal> {
        if self.phase != Phase::Leading {
            Some(Refusal::Moved)
        } else if self.node.store.is_full() {
            Some(Error::Full.into())
        } else if !self.quorum.is_reachable(|disk| is_usable(&self.node, disk)) {
            Some(Refusal::NoQuorum)
        } else {
            (self.quorum.end().bytes - self.quorum.commit().bytes >= MAX_UNCOMMITTED_BYTES).then_some(Refusal::Busy)
        }
    }

    /// Starts the local write of what the sequencer has, and queues it for the followers.
    fn write(&mut self) {
        let Some(run) = self.sequencer.as_mut().and_then(|sequencer| sequencer.take()) else { return };
        let handle = self.handle.inbox.clone();
        // Under the metadata's lock, so that the append cannot come after the copy's deletion.
        let metadata = self.node.control.metadata();
        if metadata.segment(self.segment).is_some_and(|segment| segment.seal().is_none()) {
            self.node.append(self.segment, run.clone(), move |end| drop(handle.send(Event::Stored(end))));
        }
        self.quorum.push(run);
    }

    /// Acts on everything that the last events made possible.
    fn flush(&mut self) {
        self.write();
        let awaited =
            self.confirmations.back().map(|(round, _)| *round).max(self.rejections.back().map(|pending| pending.round));
        if awaited > Some(self.quorum.round()) && self.quorum.confirmed() == self.quorum.round() {
            self.quorum.begin_round();
        }
        for action in self.quorum.actions() {
            carry_out(&self.node, self.segment, &self.handle, action);
        }

        let (commit, opened) = (self.quorum.commit(), self.sequencer.is_some());
        self.publish(|progress| Progress { commit, opened, ..progress });
        // The primary is one of the quorum: with its own copy fenced, a successor may exist.
        let is_unfenced = awaited.is_some() && self.node.store.status(self.segment).is_some_and(|copy| !copy.fenced);
        let is_current = is_unfenced && self.phase == Phase::Leading;
        let confirmed = if is_current { self.quorum.confirmed() } else { 0 };
        for queue in [&mut self.appends, &mut self.rejections] {
            while let Some(pending) = queue.pop_front_if(|pending| pending.end <= commit && pending.round <= confirmed)
            {
                _ = pending.done.send(Ok(pending.answer));
            }
        }
        while let Some((_, done)) = self.confirmations.pop_front_if(|(round, _)| *round <= confirmed) {
            _ = done.send(());
        }
        if self.phase == Phase::Fenced(commit) {
            self.halts.drain(..).for_each(|done| _ = done.send(commit));
        }
    }

    fn publish(&self, change: impl FnOnce(Progress) -> Progress) {
        self.progress.send_if_modified(|progress| std::mem::replace(progress, change(*progress)) != *progress);
    }

    fn tick(&mut self) {
        let now = Instant::now();
        self.quorum.retry(|disk| is_usable(&self.node, disk));
        self.confirmations.retain(|(_, done)| !done.is_closed());
        self.rejections.retain(|pending| !pending.done.is_closed());
        self.halts.retain(|done| !done.is_closed());
        self.report_forgotten_producers();

        let cannot_open = self.sequencer.is_none() && self.node.is_cut_off_from_predecessors(self.segment);
        if !cannot_open && matches!(self.refusal(), None | Some(Refusal::Busy)) {
            self.last_well = now;
        }
        if self.quorum.commit() == self.quorum.end() || self.quorum.commit() != self.last_progress.1 {
            self.last_progress = (now, self.quorum.commit());
        }
        let stuck_after = self.node.control.liveness.allowing_for_disks(STUCK_AFTER);
        let stalled = now - self.last_well >= STALL_AFTER || now - self.last_progress.0 >= stuck_after;
        let was_stalled = self.progress.borrow().stalled;
        self.publish(|progress| Progress { stalled, lag: self.quorum.lag(), ..progress });
        if stalled && !was_stalled {
            self.node.control.nudge();
        }

        let metadata = self.node.control.metadata();
        self.settings =
            metadata.segment(self.segment).map_or(self.settings, |segment| metadata.home_of(segment).0.settings);
        drop(metadata);
        // Retention drops only sealed segments, so records must not sit in an active one for longer.
        let max_age = self.settings.segment_age.min(self.settings.retention_age.unwrap_or(Duration::MAX));
        let is_old = self.first_record.is_some_and(|first| now - first >= max_age);
        if is_old
            || self.sequencer.as_ref().is_some_and(|sequencer| sequencer.record_bytes() >= self.settings.segment_bytes)
        {
            self.roll();
        }
    }

    /// Counts every one, and logs the first of each segment.
    fn report_forgotten_producers(&mut self) {
        let forgotten = self.sequencer.as_ref().map_or(0, |sequencer| sequencer.forgotten());
        if forgotten > 0 && self.forgotten_producers == 0 {
            tracing::warn!(
                segment = %self.segment,
                "a range knows {MAX_PRODUCER_ENTRIES} producers, so it forgets those that wrote longest ago, and would \
                 store a retry of theirs twice; use fewer producer names"
            );
        }
        self.node.control.env.metrics.forgotten_producers.inc_by(forgotten - self.forgotten_producers);
        self.forgotten_producers = forgotten;
    }

    /// Without a control plane the roll could not finish, so the segment outgrows its limits instead.
    fn roll(&mut self) {
        if self.phase == Phase::Leading && self.node.control.has_quorum() {
            self.fence();
            let (node, segment) = (self.node.clone(), self.segment);
            self.node.control.tasks.spawn(async move {
                if let Err(error) = node.roll(segment).await {
                    tracing::debug!(%segment, %error, "a roll was left to the heal coordinator");
                }
            });
        }
    }

    fn fence(&mut self) {
        if self.phase != Phase::Leading {
            return;
        }
        self.phase = Phase::Fencing;
        self.write();
        let (node, handle, end) = (self.node.clone(), self.handle.clone(), self.quorum.end());
        let fencing = node.fence(self.segment);
        self.node.control.tasks.spawn(async move {
            match fencing.await {
                Ok(copy) if copy.end == end => drop(handle.tell(Event::Fenced(end))),
                _ => node.control.nudge(),
            }
        });
    }

    /// The recorded end decides: what lies inside it is stored, and what lies past it never will be.
    /// The seal may be thin, so whoever passes these answers on first waits for the copies.
    fn finish(self, seal: Option<End>) {
        for Pending { end, answer, done, .. } in self.appends {
            if let Some(seal) = seal {
                _ = done.send(if end <= seal { Ok(answer) } else { Err(Refusal::Moved) });
            }
        }
        self.rejections.into_iter().for_each(|pending| drop(pending.done.send(Err(Refusal::Moved))));
    }
}

fn is_usable(node: &Replication, follower: DiskId) -> bool {
    node.control.liveness.now().get(&follower).is_some_and(|vitals| !vitals.is_full)
}

fn carry_out(node: &Arc<Replication>, segment: SegmentId, handle: &Handle, action: Action) {
    let inbox = handle.inbox.clone();
    match action {
        Action::Send { to, run, tag } => {
            node.control.peers.send(to, &Append { segment, from: run.from() }, run.bytes().clone(), move |reply| {
                _ = inbox.send(Event::Answered(tag, reply.map_or(Err(Refusal::Unreachable), |(answer, _)| answer)));
            });
        }
        Action::Load { from, limit, tag } => {
            let store = node.store.clone();
            node.control.tasks.spawn(async move {
                _ = inbox.send(Event::Loaded(tag, store.read_run(segment, from, limit, 4 * RUN_BYTES as u64).await));
            });
        }
    }
}
