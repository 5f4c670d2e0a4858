//! The task that sends one range's [queue](super::queue) to the range's primary.
//!
//! While all goes well, it sends each part as soon as it arrives. A refusal, a lost reply or a new segment
//! **interrupts** that flow, and the task then takes two steps before it sends anything more:
//!
//! 1. It waits for the replies to all that is in flight. Some of those parts will come back, and they must
//!    go ahead of the ones that wait.
//! 2. After a refusal or a lost reply, it waits for the metadata to change, or for a short pause.
//!
//! The first wait is bounded, because an ack for the tail of a thin seal can be held for as long as a repair
//! takes, and the successor must not stand idle meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Aborted, BoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use waxwing_raft::{State, TopicId};
use waxwing_storage::RangeId;

use super::queue::{Entry, Fate, Head, MIN_REPLY_TIME, Place, Queue};
use super::result::Cause;
use super::retry::RETRY_PAUSE;
use crate::control::Control;
use crate::replication::{Forwarder, Link, ProduceReply, Refusal};

/// How long parts that could be sent wait for the replies to those in flight.
const DRAIN_PATIENCE: Duration = Duration::from_millis(250);
/// This often, a task that has nothing to do ends. The next part starts another.
const IDLE_CHECK_EVERY: Duration = Duration::from_secs(10);
const MAX_ARRIVALS_AT_ONCE: usize = 1024;

/// A task for each range that this node has appended to lately.
pub(super) struct Dispatchers {
    control: Arc<Control>,
    forwarder: Forwarder,
    inboxes: Mutex<BTreeMap<(TopicId, RangeId), mpsc::UnboundedSender<Entry>>>,
}

impl Dispatchers {
    pub fn new(control: Arc<Control>, forwarder: Forwarder) -> Arc<Self> {
        Arc::new(Self { control, forwarder, inboxes: Mutex::default() })
    }

    pub fn enqueue(self: &Arc<Self>, topic: TopicId, range: RangeId, entry: Entry) {
        // It is sent under the lock, so that it cannot reach a task that has decided to end.
        let mut inboxes = self.inboxes.lock();
        let inbox = inboxes.entry((topic, range)).or_insert_with(|| self.start(topic, range));
        _ = inbox.send(entry);
    }

    fn start(self: &Arc<Self>, topic: TopicId, range: RangeId) -> mpsc::UnboundedSender<Entry> {
        let (sender, inbox) = mpsc::unbounded_channel();
        // A primary remembers the last place that it took from this node, so a new task must not reuse one.
        let first_place = self.control.env.random() / 2;
        let dispatcher = Dispatcher {
            dispatchers: self.clone(),
            control: self.control.clone(),
            topic,
            range,
            inbox,
            queue: Queue::new(first_place),
            replies: FuturesUnordered::new(),
            last_sent: None,
            interruption: None,
        };
        self.control.tasks.spawn(dispatcher.run());
        sender
    }
}

/// The part that was sent last.
#[derive(Clone, Copy)]
struct Sent {
    place: Place,
    head: Head,
    /// The version of the metadata that it was routed by.
    layout: u64,
}

/// Why nothing is being sent. It is over when no part is in flight and there is no pause.
#[derive(Default)]
struct Interruption {
    /// When the parts in flight are no longer waited for. It is set once there is somewhere to send to.
    drain_by: Option<Instant>,
    /// A part that was routed by this layout has come back. A later layout ends the pause, and so does a tick.
    paused_at: Option<u64>,
}

/// Where the metadata says that the range's parts go.
enum Route {
    To { head: Head, layout: u64 },
    NotNow(Refusal),
    Never(Cause),
}

struct Reply {
    place: Place,
    /// It is aborted if the queue has given up on it.
    reply: Result<ProduceReply, Aborted>,
}

struct Dispatcher {
    dispatchers: Arc<Dispatchers>,
    control: Arc<Control>,
    topic: TopicId,
    range: RangeId,
    inbox: mpsc::UnboundedReceiver<Entry>,
    queue: Queue,
    replies: FuturesUnordered<BoxFuture<'static, Reply>>,
    last_sent: Option<Sent>,
    interruption: Option<Interruption>,
}

impl Dispatcher {
    async fn run(mut self) {
        let mut layout = self.control.layout();
        let mut ticks = every(RETRY_PAUSE);
        let mut idle_checks = every(IDLE_CHECK_EVERY);
        let mut arrivals = Vec::new();
        loop {
            tokio::select! {
                biased;
                Some(reply) = self.replies.next() => self.take_reply(reply),
                _ = ticks.tick(), if !self.queue.is_empty() => self.tick(),
                Ok(()) = layout.changed(), if self.queue.has_waiting() => {}
                1.. = self.inbox.recv_many(&mut arrivals, MAX_ARRIVALS_AT_ONCE) => {
                    for entry in arrivals.drain(..) {
                        self.queue.push(entry);
                    }
                }
                _ = idle_checks.tick() => {
                    if self.retire_if_idle() {
                        return;
                    }
                }
            }
            if self.queue.has_waiting() {
                self.send_if_possible();
            }
        }
    }

    fn send_if_possible(&mut self) {
        let (head, layout) = match self.route() {
            Route::To { head, layout } => (head, layout),
            Route::NotNow(refusal) => return self.queue.note_refusal(refusal),
            Route::Never(cause) => return self.queue.fail_all_waiting(&cause),
        };
        if head.primary != self.control.me {
            self.queue.fail_kafka_batches();
        }
        if self.last_sent.is_some_and(|sent| sent.head != head) {
            self.interruption.get_or_insert_default();
        }
        if let Some(mut interruption) = self.interruption.take() {
            self.limit_drain(&mut interruption);
            let is_paused = interruption.paused_at.is_some_and(|refused_at| layout <= refused_at);
            if self.queue.has_flights() || is_paused {
                self.interruption = Some(interruption);
                return;
            }
        }
        self.send(head, layout);
    }

    fn route(&self) -> Route {
        let metadata = self.control.metadata();
        let Some(topic) = metadata.topic(self.topic).filter(|topic| !topic.deleting) else {
            return Route::Never(Cause::TopicDeleted);
        };
        let range = &topic[self.range];
        if !range.is_open() {
            return Route::Never(Cause::RangeClosed);
        }
        let Some(active) = metadata.head(range).filter(|head| head.state == State::Active) else {
            return Route::NotNow(Refusal::Moved);
        };
        if active.primary != self.control.me && !self.control.liveness.is_live(active.primary) {
            return Route::NotNow(Refusal::Unreachable);
        }
        Route::To { head: Head { segment: active.id, primary: active.primary }, layout: metadata.layout() }
    }

    /// Starts the time limit on the wait for the parts in flight, and enforces it.
    fn limit_drain(&mut self, interruption: &mut Interruption) {
        match interruption.drain_by {
            None => {
                interruption.drain_by = Some(Instant::now() + DRAIN_PATIENCE);
                // If the old primary is gone, there is no need to wait for the next tick to find that out.
                self.give_up_on_lost_replies();
            }
            Some(limit) if Instant::now() >= limit && self.queue.has_flights() => self.queue.stop_waiting_for_flights(),
            Some(_) => {}
        }
    }

    fn send(&mut self, head: Head, layout: u64) {
        let mut after = self.last_sent.filter(|_| self.queue.has_flights()).map(|sent| sent.place);
        self.queue.send_waiting(head, |place, part| {
            let link = Link { sender: self.control.me, place, after };
            let (reply, wait) = abortable(self.dispatchers.forwarder.send(head.primary, head.segment, part, link));
            self.replies.push(reply.map(move |reply| Reply { place, reply }).boxed());
            after = Some(place);
            self.last_sent = Some(Sent { place, head, layout });
            wait
        });
    }

    fn take_reply(&mut self, Reply { place, reply }: Reply) {
        let Ok(reply) = reply else { return };
        if self.queue.replied(place, reply) == Fate::SetBack {
            self.interruption.get_or_insert_default().paused_at = self.last_sent.map(|sent| sent.layout);
        }
    }

    fn tick(&mut self) {
        self.give_up_on_lost_replies();
        if let Some(interruption) = &mut self.interruption {
            interruption.paused_at = None;
        }
        // However short its timeout, a part is tried once if there is a primary to try.
        let has_primary = matches!(self.route(), Route::To { .. });
        self.queue.expire_waiting(if has_primary { MIN_REPLY_TIME } else { Duration::ZERO });
        // Such a node's metadata grows stale, so it would never find the way.
        if self.control.liveness.standstill().is_some() {
            self.queue.fail_all_waiting(&self.queue.unavailable());
        }
    }

    /// A frozen primary never replies, and a sick one may not. Once its segment has been sealed without it,
    /// there is no point in waiting for a part's whole deadline.
    fn give_up_on_lost_replies(&mut self) {
        let now = Instant::now();
        let metadata = self.control.metadata();
        let liveness = &self.control.liveness;
        for flight in self.queue.flights_mut() {
            let Head { segment, primary } = flight.head;
            let is_sealed = metadata.segment(segment).is_none_or(|segment| segment.seal().is_some());
            if primary == self.control.me || !is_sealed {
                continue;
            }
            if !liveness.is_live(primary) {
                flight.reply_by = now;
            } else if liveness.is_sick(primary) {
                flight.reply_by = flight.reply_by.min(now + MIN_REPLY_TIME);
            }
        }
        drop(metadata);
        self.queue.give_up_overdue_flights();
    }

    fn retire_if_idle(&self) -> bool {
        let mut inboxes = self.dispatchers.inboxes.lock();
        let is_idle = self.queue.is_empty() && self.inbox.is_empty();
        if is_idle {
            inboxes.remove(&(self.topic, self.range));
        }
        is_idle
    }
}

fn every(period: Duration) -> Interval {
    let mut interval = interval_at(Instant::now() + period, period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}
