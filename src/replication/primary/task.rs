//! The task that leads one segment.
//!
//! It never waits for anything but its inbox: whatever it starts comes back as an [`Event`]. It takes all
//! the events that have queued, and then [acts](Primary::act) once. So the parts that arrive while it is
//! not running become one run, which is how many small requests share one write.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior};
use waxwing_raft::{CompactionSettings, DiskId, Segment, Settings, TopicId};
use waxwing_storage::{Error, MAX_PRODUCER_ENTRIES, Millis, SegmentId};

use super::handle::{Event, Handle, Inbox, Over, Progress, Submission};
use super::quorum::{Action, Quorum};
use super::sequencer::Sequencer;
use super::stall::{MAX_STUCK, StallWatch};
use super::waiters::{PendingAck, PendingCheck, PendingRejection, Waiters};
use super::{inherit, thin};
use crate::control::Control;
use crate::replication::copies::Copies;
use crate::replication::follower::Append;
use crate::replication::part::{Link, ProduceReply};
use crate::replication::refusal::Refusal;
use crate::replication::roll;

const TICK: Duration = Duration::from_millis(200);
/// However short `compact_after` is, it rolls no segment sooner than this.
const MIN_AGE_TO_COMPACT: Duration = Duration::from_secs(1);
const MAX_EVENTS_AT_ONCE: usize = 1024;
/// How long a part waits for a new primary to get its producer table, before it is refused.
const OPENING_PATIENCE: Duration = Duration::from_millis(500);
/// Past this much uncommitted data, parts are refused.
const MAX_UNCOMMITTED_BYTES: u64 = 128 << 20;
/// A run is closed once it is this large.
const RUN_BYTES: usize = 256 << 10;
/// How much is read from disk at a time to catch a follower up.
const CATCH_UP_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Leading,
    /// It takes no more parts, but goes on replicating those that it has.
    Stopped,
    /// The same, and it has asked its store to fence its copy.
    Fenced,
}

struct Primary {
    control: Arc<Control>,
    copies: Arc<Copies>,
    segment: SegmentId,
    topic: TopicId,
    replicas: Vec<DiskId>,
    settings: Settings,
    compaction: CompactionSettings,
    inbox: Inbox,
    progress: watch::Sender<Progress>,

    phase: Phase,
    /// Set when the segment is over, which stops the task.
    over: Option<Over>,
    /// `None` while the segment is opening: it has yet to inherit its producer table.
    sequencer: Option<Box<Sequencer>>,
    quorum: Quorum,
    waiters: Waiters,
    /// Parts that wait for the segment to open, with when each arrived.
    unopened: VecDeque<(Instant, Submission)>,
    /// The place of the last linked part that was taken from each node.
    last_taken: BTreeMap<DiskId, u64>,
    stall: StallWatch,
    first_record: Option<Instant>,
    /// How many of the producers that the sequencer forgot have been reported.
    forgotten_producers: u64,
}

pub(crate) fn spawn(control: Arc<Control>, copies: Arc<Copies>, segment: &Segment, settings: Settings) -> Handle {
    let (inbox, events) = mpsc::unbounded_channel();
    let progress = watch::Sender::new(Progress::default());
    let handle = Handle { inbox: inbox.clone(), progress: progress.subscribe() };
    let followers = segment.replicas.iter().copied().filter(|disk| *disk != segment.primary);
    let primary = Primary {
        control: control.clone(),
        copies,
        segment: segment.id,
        topic: segment.topic,
        replicas: segment.replicas.clone(),
        settings,
        compaction: CompactionSettings::default(),
        inbox,
        progress,
        phase: Phase::Leading,
        over: None,
        sequencer: None,
        quorum: Quorum::new(followers, segment.ack_quorum),
        waiters: Waiters::default(),
        unopened: VecDeque::new(),
        last_taken: BTreeMap::new(),
        stall: StallWatch::new(),
        first_record: None,
        forgotten_producers: 0,
    };
    primary.start_opening();
    control.tasks.spawn(primary.run(events));
    handle
}

impl Primary {
    async fn run(mut self, mut events: mpsc::UnboundedReceiver<Event>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut received = Vec::new();
        let over = loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => self.tick(),
                _ = events.recv_many(&mut received, MAX_EVENTS_AT_ONCE) => {}
            }
            for event in received.drain(..) {
                self.handle(event);
            }
            self.act();
            if let Some(over) = self.over {
                break over;
            }
        };
        // Parts that are still in the inbox are refused, since dropping them would leave their outcome unknown.
        events.close();
        while let Ok(event) = events.try_recv() {
            self.handle(event);
        }
        self.report_forgotten_producers();
        for pending in self.waiters.finish(over) {
            thin::ack_once_copied(&self.control, self.topic, pending);
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Produce(submission) if self.is_opening() => self.unopened.push_back((Instant::now(), submission)),
            Event::Produce(submission) => self.produce(submission),
            Event::CheckQuorum(reply) => {
                self.waiters.checks.push_back(PendingCheck { round: self.quorum.next_round(), reply });
            }
            Event::Halt(reply) => {
                self.waiters.halts.push(reply);
                self.stop_taking_parts();
            }
            Event::Relinquish(reply) => {
                tracing::debug!(step = "gave up", segment = %self.segment, "a primary has stopped at its commit point");
                // The fence is for a coordinator that dies now: the next one finds it, and finishes the job.
                self.fence();
                _ = reply.send(self.quorum.freeze());
            }
            Event::Ended(over) => {
                self.stop_taking_parts();
                self.over.get_or_insert(over);
            }
            Event::Opened(sequencer) => self.open(sequencer),
            Event::Stored(Ok(end)) => self.quorum.stored(end),
            // The followers may have what this copy refused, so these offsets can never be given again.
            Event::Stored(Err(_)) => self.fence(),
            Event::FollowerReplied(tag, reply) => self.quorum.replied(tag, reply),
            Event::Loaded(tag, run) => self.quorum.loaded(tag, run),
        }
    }

    /// Gives a part its offsets, or finds why not. Its reply then waits.
    fn produce(&mut self, submission: Submission) {
        let now = match self.check_admission(submission.link) {
            Ok(now) => now,
            Err(refusal) => return submission.refuse(refusal),
        };
        let Some(sequencer) = &mut self.sequencer else { return submission.refuse(Refusal::Opening) };
        let Submission { part, link, reply } = submission;
        if let Some(link) = link {
            self.last_taken.insert(link.sender, link.place);
        }

        let verdict = sequencer.admit(&part, now);
        let end = sequencer.end();
        match verdict {
            Ok(ack) => self.waiters.acks.push_back(PendingAck { end, ack, reply }),
            Err(rejected) => {
                let round = self.quorum.next_round();
                self.waiters.rejections.push_back(PendingRejection { end, round, rejected, reply });
            }
        }
        if sequencer.record_bytes() > 0 {
            self.first_record.get_or_insert_with(Instant::now);
        }
        if sequencer.untaken() >= RUN_BYTES {
            self.write();
        }
        if self.should_roll_for_size() {
            self.roll();
        }
    }

    /// Returns the append time for a part, if the part can be taken.
    fn check_admission(&self, link: Option<Link>) -> Result<Millis, Refusal> {
        self.check_able()?;
        if self.quorum.end().bytes - self.quorum.commit().bytes >= MAX_UNCOMMITTED_BYTES {
            return Err(Refusal::Busy);
        }
        let now = self.control.clock.trusted().ok_or(Refusal::NoTime)?;
        if let Some(Link { sender, after: Some(previous), .. }) = link
            && self.last_taken.get(&sender) != Some(&previous)
        {
            return Err(Refusal::OutOfOrder);
        }
        Ok(now)
    }

    /// Fails for what only a new segment could put right, if it lasts.
    fn check_able(&self) -> Result<(), Refusal> {
        if self.phase != Phase::Leading {
            return Err(Refusal::Moved);
        }
        if self.copies.is_full() {
            return Err(Error::Full.into());
        }
        if !self.quorum.is_reachable(|follower| is_usable(&self.control, follower)) {
            return Err(Refusal::NoQuorum);
        }
        Ok(())
    }

    /// Does everything that the last events made possible.
    fn act(&mut self) {
        self.write();
        if let Some(awaited) = self.waiters.awaited_round() {
            self.quorum.begin_round_if_needed_for(awaited);
        }
        self.carry_out_actions();

        let commit = self.quorum.commit();
        self.publish(|progress| progress.commit = commit);
        while let Some(pending) = self.waiters.next_committed(commit) {
            self.acknowledge(pending);
        }
        if self.waiters.awaited_round().is_some() && self.is_unfenced() {
            self.waiters.pass_round(self.quorum.passed_round(), commit);
        }
        let has_committed_everything = commit == self.quorum.end();
        if self.phase != Phase::Leading && has_committed_everything {
            self.waiters.finish_halts(commit);
        }
    }

    /// Starts the local write of what the sequencer has, and queues it for the followers.
    fn write(&mut self) {
        let Some(run) = self.sequencer.as_mut().and_then(|sequencer| sequencer.take()) else { return };
        let inbox = self.inbox.clone();
        self.copies.append_as_primary(self.segment, run.clone(), move |stored| {
            _ = inbox.send(Event::Stored(stored));
        });
        self.quorum.push(run);
    }

    fn carry_out_actions(&mut self) {
        let segment = self.segment;
        for action in self.quorum.actions() {
            let inbox = self.inbox.clone();
            match action {
                Action::Send { to, run, tag } => {
                    let append = Append { segment, from: run.from() };
                    self.control.peers.send(to, &append, run.bytes().clone(), move |exchanged| {
                        let reply = exchanged.map_or(Err(Refusal::Unreachable), |(reply, _)| reply);
                        _ = inbox.send(Event::FollowerReplied(tag, reply));
                    });
                }
                Action::Load { from, limit, tag } => {
                    let copies = self.copies.clone();
                    self.control.tasks.spawn(async move {
                        let run = copies.read_run(segment, from, limit, CATCH_UP_BYTES).await;
                        _ = inbox.send(Event::Loaded(tag, run));
                    });
                }
            }
        }
    }

    /// Records in this segment are below its commit point. A duplicate's may lie in an earlier, thin one.
    fn acknowledge(&self, pending: PendingAck) {
        if self.sequencer.as_ref().is_some_and(|sequencer| sequencer.gave_out(pending.ack)) {
            _ = pending.reply.send(ProduceReply::Acked(pending.ack));
        } else {
            thin::ack_once_copied(&self.control, self.topic, pending);
        }
    }

    /// The primary is one of the quorum in a check. With its own copy fenced by a failover, a successor may exist.
    fn is_unfenced(&self) -> bool {
        self.phase == Phase::Leading && self.copies.status(self.segment).is_some_and(|copy| !copy.fenced)
    }

    /// Wakes parked readers only if something has changed.
    fn publish(&self, change: impl FnOnce(&mut Progress)) {
        self.progress.send_if_modified(|progress| {
            let before = *progress;
            change(progress);
            *progress != before
        });
    }

    fn start_opening(&self) {
        let control = self.control.clone();
        let inbox = self.inbox.clone();
        let segment = self.segment;
        self.control.tasks.spawn(async move {
            if let Some(sequencer) = inherit::open_sequencer(&control, segment).await {
                _ = inbox.send(Event::Opened(Box::new(sequencer)));
            }
        });
    }

    fn is_opening(&self) -> bool {
        self.phase == Phase::Leading && self.sequencer.is_none()
    }

    fn open(&mut self, sequencer: Box<Sequencer>) {
        if self.phase != Phase::Leading {
            return;
        }
        self.sequencer = Some(sequencer);
        for (_, submission) in std::mem::take(&mut self.unopened) {
            self.produce(submission);
        }
    }

    fn tick(&mut self) {
        match (self.phase, &mut self.sequencer) {
            (Phase::Leading, Some(sequencer)) => sequencer.release_table(),
            // The seal has not come yet, and may have been lost. The heal coordinator will find the fence.
            (Phase::Stopped, _) => self.fence(),
            _ => {}
        }
        self.quorum.retry(|follower| is_usable(&self.control, follower));
        self.waiters.drop_abandoned();
        while let Some((_, late)) = self.unopened.pop_front_if(|(arrived, _)| arrived.elapsed() >= OPENING_PATIENCE) {
            late.refuse(self.check_able().err().unwrap_or(Refusal::Opening));
        }
        self.report_forgotten_producers();
        self.watch_for_stall();
        self.reload_settings();
        if self.is_old() || self.should_roll_for_size() {
            self.roll();
        }
    }

    fn watch_for_stall(&mut self) {
        let cannot_open = self.sequencer.is_none() && inherit::is_cut_off(&self.control, self.segment);
        if !cannot_open && self.check_able().is_ok() {
            self.stall.note_able();
        }
        self.stall.note_commit(self.quorum.commit(), self.quorum.end());

        let was_stalled = self.progress.borrow().is_stalled;
        let is_stalled = self.stall.is_stalled(self.control.liveness.allowing_for_disks(MAX_STUCK));
        self.publish(|progress| {
            progress.is_stalled = is_stalled;
            progress.lag = self.quorum.lag();
        });
        if is_stalled && !was_stalled {
            self.control.nudge();
        }
    }

    fn reload_settings(&mut self) {
        let metadata = self.control.metadata();
        if let Some(topic) = metadata.topic(self.topic) {
            self.settings = topic.settings;
            self.compaction = metadata.compaction_settings(self.topic);
        }
    }

    /// Retention and compaction take only sealed segments, so records must not sit in an active one for longer than they allow.
    fn is_old(&self) -> bool {
        let mut max_age = self.settings.segment_age.min(self.settings.retention_age.unwrap_or(Duration::MAX));
        if self.compaction.is_on {
            max_age = max_age.min(self.compaction.after.max(MIN_AGE_TO_COMPACT));
        }
        self.first_record.is_some_and(|first| first.elapsed() >= max_age)
    }

    /// With many copies left to settle, a roll would only add to them, so the segment outgrows its size instead.
    fn should_roll_for_size(&self) -> bool {
        let bytes = self.sequencer.as_ref().map_or(0, |sequencer| sequencer.record_bytes());
        let is_behind = |replica: &DiskId| self.control.liveness.is_behind_with_settling(*replica);
        bytes >= self.settings.segment_bytes && !self.replicas.iter().any(is_behind)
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
        self.control.env.metrics.forgotten_producers.inc_by(forgotten - self.forgotten_producers);
        self.forgotten_producers = forgotten;
    }

    /// Without a control plane the roll could not finish, so the segment outgrows its limits instead.
    fn roll(&mut self) {
        if self.phase != Phase::Leading || !self.control.has_quorum() {
            return;
        }
        self.stop_taking_parts();
        let control = self.control.clone();
        let segment = self.segment;
        self.control.tasks.spawn(async move {
            if let Err(error) = roll::roll(&control, segment).await {
                tracing::debug!(%segment, %error, "a roll was left to the heal coordinator");
            }
        });
    }

    /// Writes what has been sequenced, and fences this node's copy after it.
    fn fence(&mut self) {
        if self.phase == Phase::Fenced {
            return;
        }
        self.stop_taking_parts();
        self.phase = Phase::Fenced;
        self.write();
        let end = self.quorum.end();
        let fencing = self.copies.fence(self.segment);
        let control = self.control.clone();
        self.control.tasks.spawn(async move {
            // If the copy lacks something that was sequenced, only a failover can find the seal.
            if !fencing.await.is_ok_and(|copy| copy.end == end) {
                control.nudge();
            }
        });
    }

    fn stop_taking_parts(&mut self) {
        if self.phase == Phase::Leading {
            self.phase = Phase::Stopped;
        }
        for (_, submission) in self.unopened.drain(..) {
            submission.refuse(Refusal::Moved);
        }
    }
}

fn is_usable(control: &Control, follower: DiskId) -> bool {
    control.liveness.now().get(&follower).is_some_and(|vitals| !vitals.is_full)
}
