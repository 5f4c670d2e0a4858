//! One range's batches on one node: which wait, which are in flight, and what each reply means. No I/O happens here.
//!
//! A batch takes a **place** when it joins, and keeps it until it has its result. One that must be sent
//! again goes back to its place, which is ahead of everything that joined after it.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::time::Duration;

use futures_util::future::AbortHandle;
use tokio::sync::oneshot;
use tokio::time::Instant;
use waxwing_raft::DiskId;
use waxwing_storage::SegmentId;

use crate::range_log::result::{AppendResult, Cause};
use crate::replication::{Part, ProduceReply, Refusal};

/// However near its deadline, a batch that has been sent gets this long for its reply.
pub(super) const MIN_REPLY_TIME: Duration = Duration::from_secs(1);

pub(super) type Place = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct AppenderId(pub u64);

/// A range's active segment, and the node that leads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Head {
    pub segment: SegmentId,
    pub primary: DiskId,
}

/// A batch that has no result yet.
pub(super) struct Entry {
    appender: AppenderId,
    part: Part,
    deadline: Instant,
    done: oneshot::Sender<AppendResult>,
    /// It has been sent and not answered, so it may be stored whatever happens to it next.
    is_in_doubt: bool,
    /// Sending it again would break its appender's order.
    is_out_of_order: bool,
}

impl Entry {
    pub fn new(appender: AppenderId, part: Part, deadline: Instant, done: oneshot::Sender<AppendResult>) -> Self {
        Self { appender, part, deadline, done, is_in_doubt: false, is_out_of_order: false }
    }

    fn fail(self, cause: Cause) {
        let result = if self.is_in_doubt { AppendResult::Unknown(cause) } else { AppendResult::NotWritten(cause) };
        _ = self.done.send(result);
    }
}

/// A batch that has been sent.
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

/// What a reply did to its batch.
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
    /// Why the range last did not take a batch. It explains a missed deadline.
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

    /// Whether any batch is in flight, stragglers aside.
    pub fn has_flights(&self) -> bool {
        self.flights.len() > self.stragglers
    }

    pub fn flights_mut(&mut self) -> impl Iterator<Item = &mut Flight> {
        self.flights.values_mut()
    }

    pub fn note_refusal(&mut self, refusal: Refusal) {
        // That one only echoes the refusal of the batch before.
        if refusal != Refusal::OutOfOrder {
            self.last_refusal = refusal;
        }
    }

    /// Sends every waiting batch to `head`, in order. `send` returns a handle on its wait for the reply.
    pub fn send_waiting(&mut self, head: Head, mut send: impl FnMut(Place, &Part) -> AbortHandle) {
        let earliest_reply_by = Instant::now() + MIN_REPLY_TIME;
        while let Some((place, entry)) = self.waiting.pop_first() {
            if entry.done.is_closed() {
                self.fail(place, entry, Cause::Unavailable(self.last_refusal.clone()));
                continue;
            }
            let wait = send(place, &entry.part);
            let reply_by = entry.deadline.max(earliest_reply_by);
            self.flights.insert(place, Flight { entry, head, reply_by, wait, is_straggler: false });
        }
    }

    /// Finishes the batch in flight at `place`, or returns it to the queue.
    pub fn replied(&mut self, place: Place, reply: ProduceReply) -> Fate {
        let Flight { mut entry, head, is_straggler, .. } = self.flights.remove(&place).expect("a reply has a flight");
        self.stragglers -= usize::from(is_straggler);
        let result = match reply {
            ProduceReply::Acked(ack) => {
                self.hold_back_earlier(place, entry.appender);
                AppendResult::Acked { ack, primary: head.primary }
            }
            ProduceReply::Rejected(rejected) if entry.is_in_doubt => {
                AppendResult::Unknown(Cause::RepeatRejected(rejected))
            }
            ProduceReply::Rejected(rejected) => AppendResult::Rejected(rejected),
            ProduceReply::Refused(refusal) => {
                self.note_refusal(refusal);
                self.retry_or_fail(place, entry);
                return Fate::SetBack;
            }
            ProduceReply::Unanswered => {
                self.note_refusal(Refusal::Unreachable);
                entry.is_in_doubt = true;
                self.retry_or_fail(place, entry);
                return Fate::SetBack;
            }
        };
        _ = entry.done.send(result);
        Fate::Judged
    }

    fn retry_or_fail(&mut self, place: Place, entry: Entry) {
        if Instant::now() >= entry.deadline {
            self.fail(place, entry, Cause::Unavailable(self.last_refusal.clone()));
        } else if entry.is_in_doubt && entry.part.stamp.is_none() {
            self.fail(place, entry, Cause::PrimaryLost);
        } else if entry.is_out_of_order {
            self.fail(place, entry, Cause::OutOfOrder);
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

    /// Lets the waiting batches go without the replies to those in flight, which still count if they come.
    pub fn stop_waiting_for_flights(&mut self) {
        let mut new_stragglers = Vec::new();
        for (place, flight) in self.flights.iter_mut().filter(|(_, flight)| !flight.is_straggler) {
            flight.is_straggler = true;
            new_stragglers.push((*place, flight.entry.appender));
        }
        self.stragglers = self.flights.len();
        // A straggler may be stored, so nothing that its appender sent before it can be sent again.
        for (place, appender) in new_stragglers {
            self.hold_back_earlier(place, appender);
        }
    }

    /// Fails the waiting batches whose deadline has passed, or that nobody waits for any more.
    pub fn expire_waiting(&mut self) {
        let now = Instant::now();
        let cause = Cause::Unavailable(self.last_refusal.clone());
        self.fail_waiting_if(&cause, |entry| now >= entry.deadline || entry.done.is_closed());
    }

    pub fn fail_all_waiting(&mut self, cause: &Cause) {
        for entry in std::mem::take(&mut self.waiting).into_values() {
            entry.fail(cause.clone());
        }
    }

    pub fn last_refusal(&self) -> Refusal {
        self.last_refusal.clone()
    }

    fn fail_waiting_if(&mut self, cause: &Cause, is_due: impl Fn(&Entry) -> bool) {
        let due: Vec<_> = self.waiting.extract_if(.., |_, entry| is_due(entry)).collect();
        for (place, entry) in due {
            self.fail(place, entry, cause.clone());
        }
    }

    /// Fails a batch, and with it the later ones of its appender.
    fn fail(&mut self, place: Place, entry: Entry, cause: Cause) {
        let appender = entry.appender;
        if entry.is_in_doubt {
            self.hold_back_earlier(place, appender);
        }
        entry.fail(cause);
        self.hold_back(place.., appender);
    }

    /// For when the batch at `place` is stored, or may be.
    fn hold_back_earlier(&mut self, place: Place, appender: AppenderId) {
        self.hold_back(..place, appender);
    }

    /// Makes sure that an appender's batches at these places are not sent again. One in flight may yet be acknowledged.
    fn hold_back(&mut self, places: impl RangeBounds<Place> + Clone, appender: AppenderId) {
        for (_, entry) in self.waiting.extract_if(places.clone(), |_, entry| entry.appender == appender) {
            entry.fail(Cause::OutOfOrder);
        }
        for (_, flight) in self.flights.range_mut(places) {
            flight.entry.is_out_of_order |= flight.entry.appender == appender;
        }
    }
}

#[cfg(test)]
mod tests;
