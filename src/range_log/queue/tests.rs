use waxwing_storage::{Interval, Offset, RangeId, Record, Stamp};

use super::*;
use crate::replication::{Ack, Precondition, Rejected};

const HEAD: Head = Head { segment: SegmentId(7), primary: DiskId(1) };
const ACK: Ack = Ack { range: RangeId(0), first: Offset(0), count: 1, duplicate: false };
const ACKED: AppendResult = AppendResult::Acked { ack: ACK, primary: HEAD.primary };
const MOVED: ProduceReply = ProduceReply::Refused(Refusal::Moved);
const STAMP: Stamp = Stamp { producer: 1, epoch: 0, sequence: 1, digest: 0, attempt: 0, keys: Interval::ALL };
const SECOND: Duration = Duration::from_secs(1);

/// A queue whose places count from 0.
struct Bench {
    queue: Queue,
    streams: [Arc<Stream>; 4],
    results: Vec<oneshot::Receiver<AppendResult>>,
}

impl Bench {
    fn new() -> Self {
        Self { queue: Queue::new(0), streams: Default::default(), results: Vec::new() }
    }

    fn push(&mut self, appender: usize, stamp: Option<Stamp>, timeout: Duration) {
        let part = Part { batch: [Record::default()].into_iter().collect(), stamp, precondition: Precondition::None };
        let (done, result) = oneshot::channel();
        let number = self.results.len() as u64;
        self.queue.push(Entry::new(self.streams[appender].clone(), number, part, Instant::now() + timeout, done));
        self.results.push(result);
    }

    /// Returns the places that were sent, in order.
    fn send(&mut self) -> Vec<Place> {
        let mut sent = Vec::new();
        self.queue.send_waiting(HEAD, |place, _| {
            sent.push(place);
            AbortHandle::new_pair().0
        });
        sent
    }

    fn result(&mut self, place: usize) -> Option<AppendResult> {
        self.results[place].try_recv().ok()
    }
}

#[tokio::test(start_paused = true)]
async fn refused_parts_go_back_ahead_of_newer_ones_in_whatever_order_the_refusals_come() {
    let mut bench = Bench::new();
    for appender in 0..3 {
        bench.push(appender, None, SECOND);
    }
    assert_eq!(bench.send(), [0, 1, 2]);
    bench.push(3, None, SECOND);
    assert_eq!(bench.queue.replied(2, MOVED), Fate::SetBack);
    assert_eq!(bench.queue.replied(1, MOVED), Fate::SetBack);
    assert_eq!(bench.queue.replied(0, ProduceReply::Acked(ACK)), Fate::Judged);
    assert_eq!(bench.result(0), Some(ACKED));
    assert_eq!(bench.send(), [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn after_a_lost_reply_only_a_stamped_part_is_sent_again_and_it_stays_in_doubt() {
    let mut bench = Bench::new();
    bench.push(0, None, SECOND);
    bench.push(1, Some(STAMP), SECOND);
    bench.push(2, Some(STAMP), SECOND);
    for place in bench.send() {
        bench.queue.replied(place, ProduceReply::Unanswered);
    }
    assert_eq!(bench.result(0), Some(AppendResult::Unknown(Cause::PrimaryLost)));
    assert_eq!(bench.send(), [1, 2]);

    let stale = Rejected::Stale { last: 2 };
    bench.queue.replied(1, ProduceReply::Rejected(stale));
    assert_eq!(bench.result(1), Some(AppendResult::Unknown(Cause::RepeatRejected(stale))));
    bench.queue.replied(2, MOVED);
    bench.queue.fail_all_waiting(&Cause::RangeClosed);
    assert_eq!(bench.result(2), Some(AppendResult::Unknown(Cause::RangeClosed)));
}

#[tokio::test(start_paused = true)]
async fn a_failure_fails_its_appenders_later_parts_and_no_others() {
    let mut bench = Bench::new();
    bench.push(0, None, SECOND);
    bench.push(0, None, 9 * SECOND);
    bench.send();
    bench.push(0, None, 9 * SECOND);
    bench.push(1, None, 9 * SECOND);
    tokio::time::advance(SECOND).await;

    bench.queue.replied(0, ProduceReply::Refused(Refusal::Busy));
    assert_eq!(bench.result(0), Some(AppendResult::NotWritten(Cause::Unavailable(Refusal::Busy))));
    bench.queue.expire_waiting(Duration::ZERO);
    assert_eq!(bench.result(2), Some(AppendResult::NotWritten(Cause::OutOfOrder)));
    assert_eq!(bench.result(1), None, "only its primary can say what became of a part in flight");
    bench.queue.replied(1, ProduceReply::Refused(Refusal::OutOfOrder));
    // This one was on its way to the queue when the first failed.
    bench.push(0, None, 9 * SECOND);
    assert_eq!(bench.send(), [3]);
    assert_eq!(bench.result(1), Some(AppendResult::NotWritten(Cause::OutOfOrder)));
    assert_eq!(bench.result(4), Some(AppendResult::NotWritten(Cause::OutOfOrder)));
}

#[tokio::test(start_paused = true)]
async fn a_rejection_fails_nothing_behind_it() {
    let mut bench = Bench::new();
    bench.push(0, None, SECOND);
    bench.send();
    bench.push(0, None, SECOND);
    bench.queue.replied(0, ProduceReply::Rejected(Rejected::Reused));
    assert_eq!(bench.result(0), Some(AppendResult::Rejected(Rejected::Reused)));
    assert_eq!(bench.send(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_part_is_not_sent_again_once_a_later_one_of_its_appender_is_stored() {
    let mut bench = Bench::new();
    for appender in [0, 1, 0] {
        bench.push(appender, None, SECOND);
    }
    bench.send();
    bench.queue.replied(2, ProduceReply::Acked(ACK));
    bench.queue.replied(0, MOVED);
    bench.queue.replied(1, MOVED);
    assert_eq!(bench.send(), [1]);
    assert_eq!(bench.result(0), Some(AppendResult::NotWritten(Cause::OutOfOrder)));
}

#[tokio::test(start_paused = true)]
async fn a_straggler_holds_up_only_its_own_appender_and_its_late_ack_still_counts() {
    let mut bench = Bench::new();
    bench.push(0, None, SECOND);
    bench.send();
    bench.queue.stop_waiting_for_flights();
    assert!(!bench.queue.has_flights());
    bench.push(0, None, SECOND);
    bench.push(1, None, SECOND);
    assert_eq!(bench.send(), [2]);
    bench.queue.replied(2, ProduceReply::Acked(ACK));
    bench.queue.replied(0, ProduceReply::Acked(ACK));
    assert_eq!([bench.result(0), bench.result(2)], [Some(ACKED), Some(ACKED)]);
    assert_eq!(bench.send(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_missed_deadline_is_unknown_for_a_part_in_flight_and_certain_for_one_that_waits() {
    let mut bench = Bench::new();
    bench.push(0, None, Duration::ZERO);
    bench.send();
    bench.push(1, None, Duration::ZERO);
    bench.queue.note_refusal(Refusal::NoQuorum);
    bench.queue.give_up_overdue_flights();
    bench.queue.expire_waiting(SECOND);
    assert_eq!(bench.result(1), None);
    bench.queue.expire_waiting(Duration::ZERO);
    assert_eq!(bench.result(0), None);
    assert_eq!(bench.result(1), Some(AppendResult::NotWritten(Cause::Unavailable(Refusal::NoQuorum))));
    tokio::time::advance(MIN_REPLY_TIME).await;
    bench.queue.give_up_overdue_flights();
    assert_eq!(bench.result(0), Some(AppendResult::Unknown(Cause::Unavailable(Refusal::Unreachable))));
}

#[tokio::test(start_paused = true)]
async fn a_part_that_nobody_waits_for_is_not_sent() {
    let mut bench = Bench::new();
    bench.push(0, None, SECOND);
    bench.push(1, None, SECOND);
    bench.results[0].close();
    assert_eq!(bench.send(), [1]);
}
