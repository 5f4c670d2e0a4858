//! One range's parts on one node: which wait, which are in flight, and what each reply means. No I/O happens here.
//!
//! A part takes a **place** when it joins, and keeps it until it has its result. One that must be sent
//! again goes back to its place, which is ahead of everything that joined after it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::AbortHandle;
use tokio::sync::oneshot;
use tokio::time::Instant;
use waxwing_raft::DiskId;
use waxwing_storage::SegmentId;

use crate::range_log::result::{AppendResult, Cause};
use crate::range_log::stream::Stream;
use crate::replication::{Part, ProduceReply, Refusal};

/// However near its deadline, a part that has been sent gets this long for its reply.
pub(super) const MIN_REPLY_TIME: Duration = Duration::from_secs(1);

pub(super) type Place = u64;

/// A range's active segment, and the node that leads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Head {
    pub segment: SegmentId,
    pub primary: DiskId,
}

/// A part that has no result yet.
pub(super) struct Entry {
    stream: Arc<Stream>,
    /// Its number in that stream.
    number: u64,
    part: Part,
    deadline: Instant,
    done: oneshot::Sender<AppendResult>,
    history: History,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum History {
    NeverSent,
    Refused,
    /// It has been sent and not answered, so it may be stored whatever happens to it next.
    InDoubt,
}

impl Entry {
    pub fn new(
        stream: Arc<Stream>,
        number: u64,
        part: Part,
        deadline: Instant,
        done: oneshot::Sender<AppendResult>,
    ) -> Self {
        Self { stream, number, part, deadline, done, history: History::NeverSent }
    }

    /// Whether it must not be sent, because of its stream or because nobody waits for it any more.
    fn is_void(&self) -> bool {
        self.stream.forbids(self.number) || self.done.is_closed()
    }

    fn fail(self, cause: Cause) {
        self.stream.note_failed(self.number);
        let result = match self.history {
            History::NeverSent | History::Refused => AppendResult::NotWritten(cause),
            History::InDoubt => AppendResult::Unknown(cause),
        };
        _ = self.done.send(result);
    }
}

/// A part that has been sent.
pub(super) struct Flight {
    entry: Entry,
    pub head: Head,
    /// After this, its reply counts as lost.
    pub reply_by: Instant,
    /// Stops the wait for the reply.
    wait: AbortHandle,
    /// The queue has [stopped waiting](Queue::stop_waiting_for_flights) for it, and moved on.
    is_straggler: bool,
}

/// What a reply did to its part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// The primary acknowledged it or rejected it.
    Judged,
    /// It waits to be sent again, or has failed. Whatever was sent after it will be refused too.
    SetBack,
}

pub(super) struct Queue {
    next_place: Place,
    waiting: BTreeMap<Place, Entry>,
    flights: BTreeMap<Place, Flight>,
    stragglers: usize,
    /// Why the range last did not take a part. It explains a missed deadline.
    last_refusal: Refusal,
}

impl Queue {
    pub fn new(first_place: Place) -> Self {
        Self {
            next_place: first_place,
            waiting: BTreeMap::new(),
            flights: BTreeMap::new(),
            stragglers: 0,
            last_refusal: Refusal::Moved,
        }
    }

    pub fn push(&mut self, entry: Entry) {
        self.waiting.insert(self.next_place, entry);
        self.next_place += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.flights.is_empty()
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Whether any part is in flight, stragglers aside.
    pub fn has_flights(&self) -> bool {
        self.flights.len() > self.stragglers
    }

    pub fn flights_mut(&mut self) -> impl Iterator<Item = &mut Flight> {
        self.flights.values_mut()
    }

    pub fn note_refusal(&mut self, refusal: Refusal) {
        // That one only echoes the refusal of the part before.
        if refusal != Refusal::OutOfOrder {
            self.last_refusal = refusal;
        }
    }

    /// Sends the waiting parts to `head`, in order. `send` returns a handle on its wait for the reply.
    pub fn send_waiting(&mut self, head: Head, mut send: impl FnMut(Place, &Part) -> AbortHandle) {
        let earliest_reply_by = Instant::now() + MIN_REPLY_TIME;
        for (place, entry) in self.waiting.extract_if(.., |_, entry| !entry.stream.has_straggler()) {
            if entry.is_void() {
                entry.fail(Cause::OutOfOrder);
                continue;
            }
            let wait = send(place, &entry.part);
            let reply_by = entry.deadline.max(earliest_reply_by);
            self.flights.insert(place, Flight { entry, head, reply_by, wait, is_straggler: false });
        }
    }

    /// Finishes the part in flight at `place`, or returns it to the queue.
    pub fn replied(&mut self, place: Place, reply: ProduceReply) -> Fate {
        let Flight { mut entry, head, is_straggler, .. } = self.flights.remove(&place).expect("a reply has a flight");
        if is_straggler {
            self.stragglers -= 1;
            entry.stream.remove_straggler();
        }
        match reply {
            ProduceReply::Acked(ack) => {
                entry.stream.note_stored(entry.number);
                _ = entry.done.send(AppendResult::Acked { ack, primary: head.primary });
                Fate::Judged
            }
            ProduceReply::Rejected(rejected) => {
                let result = match entry.history {
                    History::NeverSent | History::Refused => AppendResult::Rejected(rejected),
                    History::InDoubt => AppendResult::Unknown(Cause::RepeatRejected(rejected)),
                };
                _ = entry.done.send(result);
                Fate::Judged
            }
            ProduceReply::Refused(refusal) => {
                self.note_refusal(refusal);
                entry.history = entry.history.max(History::Refused);
                self.retry_or_fail(place, entry);
                Fate::SetBack
            }
            ProduceReply::Unanswered => {
                self.note_refusal(Refusal::Unreachable);
                entry.history = History::InDoubt;
                self.retry_or_fail(place, entry);
                Fate::SetBack
            }
        }
    }

    fn retry_or_fail(&mut self, place: Place, entry: Entry) {
        if Instant::now() >= entry.deadline {
            entry.fail(self.unavailable());
        } else if entry.history == History::InDoubt && !entry.part.is_repeatable() {
            entry.fail(Cause::PrimaryLost);
        } else {
            self.waiting.insert(place, entry);
        }
    }

    /// Takes the replies that are overdue, or that nobody waits for any more, as lost.
    pub fn give_up_overdue_flights(&mut self) {
        let now = Instant::now();
        let is_overdue = |flight: &Flight| now >= flight.reply_by || flight.entry.done.is_closed();
        let overdue: Vec<_> = self.flights.iter().filter(|(_, flight)| is_overdue(flight)).map(|(at, _)| *at).collect();
        for place in overdue {
            self.flights[&place].wait.abort();
            self.replied(place, ProduceReply::Unanswered);
        }
    }

    /// Lets other streams' parts go without the replies to those in flight, which still count if they come.
    pub fn stop_waiting_for_flights(&mut self) {
        for flight in self.flights.values_mut().filter(|flight| !flight.is_straggler) {
            flight.is_straggler = true;
            flight.entry.stream.add_straggler();
        }
        self.stragglers = self.flights.len();
    }

    /// Fails the waiting parts that are void or past their deadline. One that has never been sent gets `grace` more.
    pub fn expire_waiting(&mut self, grace: Duration) {
        let now = Instant::now();
        let unavailable = self.unavailable();
        let is_late = |entry: &Entry| match entry.history {
            History::NeverSent => now >= entry.deadline + grace,
            History::Refused | History::InDoubt => now >= entry.deadline,
        };
        // Each is judged after the one before it has failed, so a failure takes the rest of its stream along.
        for (_, entry) in self.waiting.extract_if(.., |_, entry| is_late(entry) || entry.is_void()) {
            let cause = if is_late(&entry) { unavailable.clone() } else { Cause::OutOfOrder };
            entry.fail(cause);
        }
    }

    /// Fails the waiting parts that are never forwarded to another node.
    pub fn fail_kafka_batches(&mut self) {
        for (_, entry) in self.waiting.extract_if(.., |_, entry| entry.part.batch.is_kafka()) {
            entry.fail(Cause::LedElsewhere);
        }
    }

    pub fn fail_all_waiting(&mut self, cause: &Cause) {
        for entry in std::mem::take(&mut self.waiting).into_values() {
            entry.fail(cause.clone());
        }
    }

    pub fn unavailable(&self) -> Cause {
        Cause::Unavailable(self.last_refusal.clone())
    }
}

#[cfg(test)]
mod tests;
