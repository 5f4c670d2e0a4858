//! What each replica holds, what to send it next, and so the commit point. No I/O happens here.
//!
//! With three replicas, the commit point is the lower of the primary's own end and the better follower's.
//! If the primary has synced 120, and the followers 130 and 90, it is 120.
//!
//! A follower's reply counts only if it accepted the run, which a fenced copy never does. So bytes
//! that a failover filled in behind a fence can never complete an ack.
//!
//! The same replies serve quorum checks, in **rounds**. Each run sent carries the current round, and a
//! follower that accepts it was unfenced after that round began. One round runs at a time, so the checks
//! that are asked for during it share the next.

use std::collections::VecDeque;

use waxwing_raft::DiskId;
use waxwing_storage::{End, Error, Run};

use crate::replication::refusal::Refusal;

/// The most that is sent to one follower and not yet acknowledged. One that falls further behind is
/// served from disk, so a slow follower costs no memory.
const WINDOW_BYTES: u64 = 8 << 20;

/// Ties a reply to what was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tag {
    follower: usize,
    /// Replies from before the stream was last restarted say nothing about where it is now.
    epoch: u64,
    round: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    Send {
        to: DiskId,
        run: Run,
        tag: Tag,
    },
    /// Read frames from the local copy, and pass them to [`Quorum::loaded`].
    Load {
        from: End,
        limit: u64,
        tag: Tag,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stream {
    Flowing,
    /// Its next frames are being read from the primary's disk.
    Loading,
    /// An empty run is finding out where the copy ends.
    Locating,
    /// To be located at the next [`Quorum::retry`].
    Broken,
    /// Its copy will never take another append.
    Closed,
}

#[derive(Debug)]
struct Follower {
    disk: DiskId,
    stream: Stream,
    epoch: u64,
    sent: End,
    durable: End,
    /// The latest round in which it accepted a run.
    unfenced_in: u64,
}

#[derive(Debug)]
pub(super) struct Quorum {
    /// How many followers an ack needs, beside the primary.
    needed: usize,
    followers: Vec<Follower>,
    /// The runs past the commit point.
    recent: VecDeque<Run>,
    /// How far the primary's own copy is durable.
    local: End,
    commit: End,
    /// The commit point will never move again.
    is_frozen: bool,
    /// The last round begun.
    round: u64,
    actions: Vec<Action>,
}

impl Quorum {
    pub fn new(followers: impl Iterator<Item = DiskId>, ack_quorum: usize) -> Self {
        let follower = |disk| Follower {
            disk,
            stream: Stream::Flowing,
            epoch: 0,
            sent: End::EMPTY,
            durable: End::EMPTY,
            unfenced_in: 0,
        };
        Self {
            needed: ack_quorum - 1,
            followers: followers.map(follower).collect(),
            recent: VecDeque::new(),
            local: End::EMPTY,
            commit: End::EMPTY,
            is_frozen: false,
            round: 0,
            actions: Vec::new(),
        }
    }

    pub fn commit(&self) -> End {
        self.commit
    }

    /// Holds the commit point where it is for good, and returns it.
    pub fn freeze(&mut self) -> End {
        self.is_frozen = true;
        self.commit
    }

    /// The end of the last run pushed.
    pub fn end(&self) -> End {
        self.recent.back().map_or(self.commit, Run::to)
    }

    /// How many committed bytes the slowest follower lacks.
    pub fn lag(&self) -> u64 {
        self.followers
            .iter()
            .map(|follower| self.commit.bytes.saturating_sub(follower.durable.bytes))
            .max()
            .unwrap_or(0)
    }

    /// The round that a check asked for now must wait for. The current one began too early.
    pub fn next_round(&self) -> u64 {
        self.round + 1
    }

    /// The last round in which enough followers were found unfenced.
    pub fn passed_round(&self) -> u64 {
        self.held_by_quorum(|follower| follower.unfenced_in).unwrap_or(self.round)
    }

    /// Whether enough followers are both working and `usable` for an ack.
    pub fn is_reachable(&self, usable: impl Fn(DiskId) -> bool) -> bool {
        let working =
            |follower: &&Follower| !matches!(follower.stream, Stream::Broken | Stream::Closed) && usable(follower.disk);
        self.followers.iter().filter(working).count() >= self.needed
    }

    /// Takes what must now be done.
    pub fn actions(&mut self) -> std::vec::Drain<'_, Action> {
        self.actions.drain(..)
    }

    pub fn push(&mut self, run: Run) {
        assert_eq!(run.from(), self.end(), "runs are contiguous");
        self.recent.push_back(run);
        for index in 0..self.followers.len() {
            self.feed(index);
        }
    }

    /// The primary's own copy is durable up to `end`.
    pub fn stored(&mut self, end: End) {
        self.local = end;
        self.advance();
    }

    /// Begins the next round, if `awaited` has not begun and the current one has passed.
    pub fn begin_round_if_needed_for(&mut self, awaited: u64) {
        if awaited > self.round && self.passed_round() == self.round {
            self.begin_round();
        }
    }

    fn begin_round(&mut self) {
        self.round += 1;
        for index in 0..self.followers.len() {
            if matches!(self.followers[index].stream, Stream::Flowing | Stream::Loading) {
                self.send(index, Run::empty(self.followers[index].sent));
            }
        }
    }

    pub fn replied(&mut self, tag: Tag, reply: Result<End, Refusal>) {
        let follower = &mut self.followers[tag.follower];
        match reply {
            Ok(end) => {
                follower.durable = follower.durable.max(end);
                follower.unfenced_in = follower.unfenced_in.max(tag.round);
                if tag.epoch == follower.epoch && follower.stream == Stream::Locating {
                    follower.stream = Stream::Flowing;
                    if tag.round < self.round {
                        self.send(tag.follower, Run::empty(end));
                    }
                }
                self.feed(tag.follower);
                self.advance();
            }
            Err(_) if tag.epoch != follower.epoch => {}
            Err(Refusal::Storage(Error::EndsAt(end))) => self.locate(tag.follower, end),
            Err(Refusal::Moved | Refusal::Storage(Error::Fenced | Error::Damaged | Error::Failed(_))) => {
                self.restart(tag.follower, Stream::Closed);
            }
            Err(_) => self.restart(tag.follower, Stream::Broken),
        }
    }

    pub fn loaded(&mut self, tag: Tag, run: Result<Run, Error>) {
        match run {
            _ if tag.epoch != self.followers[tag.follower].epoch => {}
            Ok(run) => {
                self.followers[tag.follower].stream = Stream::Flowing;
                self.send(tag.follower, run);
                self.feed(tag.follower);
            }
            Err(_) => self.restart(tag.follower, Stream::Broken),
        }
    }

    /// Tries the broken streams again, to the followers that are `usable`.
    pub fn retry(&mut self, usable: impl Fn(DiskId) -> bool) {
        for index in 0..self.followers.len() {
            let Follower { disk, stream, durable, .. } = self.followers[index];
            if stream == Stream::Broken && usable(disk) {
                self.locate(index, durable);
            }
        }
    }

    fn locate(&mut self, index: usize, at: End) {
        self.restart(index, Stream::Locating);
        self.send(index, Run::empty(at));
    }

    fn restart(&mut self, index: usize, stream: Stream) {
        let follower = &mut self.followers[index];
        follower.stream = stream;
        follower.epoch += 1;
    }

    /// Sends a follower what its window has room for.
    fn feed(&mut self, index: usize) {
        loop {
            let Follower { stream, sent, durable, .. } = self.followers[index];
            let unacknowledged = sent.bytes.saturating_sub(durable.bytes);
            if stream != Stream::Flowing || sent >= self.end() || unacknowledged >= WINDOW_BYTES {
                return;
            }
            match self.recent_run_from(sent) {
                Some(run) => self.send(index, run),
                None => {
                    self.followers[index].stream = Stream::Loading;
                    self.actions.push(Action::Load { from: sent, limit: self.commit.bytes, tag: self.tag(index) });
                }
            }
        }
    }

    /// `None` if the frames there are committed, and so no longer in memory.
    fn recent_run_from(&self, from: End) -> Option<Run> {
        let index = self.recent.partition_point(|run| run.from() < from);
        self.recent.get(index).filter(|run| run.from() == from).cloned()
    }

    fn send(&mut self, index: usize, run: Run) {
        self.followers[index].sent = run.to();
        self.actions.push(Action::Send { to: self.followers[index].disk, run, tag: self.tag(index) });
    }

    fn tag(&self, follower: usize) -> Tag {
        Tag { follower, epoch: self.followers[follower].epoch, round: self.round }
    }

    fn advance(&mut self) {
        if self.is_frozen {
            return;
        }
        let replicated = self.held_by_quorum(|follower| follower.durable).unwrap_or(self.local);
        self.commit = self.commit.max(replicated.min(self.local));
        while self.recent.front().is_some_and(|run| run.to() <= self.commit) {
            self.recent.pop_front();
        }
    }

    /// The highest value that enough followers have reached, or `None` if the primary is enough.
    fn held_by_quorum<T: Ord + Copy>(&self, value: impl Fn(&Follower) -> T) -> Option<T> {
        if self.needed == 0 {
            return None;
        }
        let reached =
            |least: &T| self.followers.iter().filter(|follower| value(follower) >= *least).count() >= self.needed;
        self.followers.iter().map(&value).filter(reached).max()
    }
}

#[cfg(test)]
mod tests {
    use waxwing_storage::{Label, Record, RunBuilder};

    use super::*;

    fn run(from: End, bytes: usize) -> Run {
        let mut run = RunBuilder::new(from);
        let label = Label { first: from.offset, ..Label::default() };
        run.push(label, &[Record { value: Some(&vec![0; bytes]), ..Record::default() }].into_iter().collect());
        run.take()
    }

    fn of_three() -> Quorum {
        Quorum::new([2, 3].map(DiskId).into_iter(), 2)
    }

    /// What was sent since the last call, as (follower, end of the run, tag).
    fn sent(quorum: &mut Quorum) -> Vec<(u64, End, Tag)> {
        let send = |action| match action {
            Action::Send { to, run, tag } => (to.0, run.to(), tag),
            load => panic!("unexpected {load:?}"),
        };
        quorum.actions().map(send).collect()
    }

    #[test]
    fn nothing_commits_without_the_primary_however_many_followers_hold_it() {
        let mut quorum = of_three();
        quorum.push(run(End::EMPTY, 1));
        sent(&mut quorum).into_iter().for_each(|(_, end, tag)| quorum.replied(tag, Ok(end)));
        assert_eq!(quorum.commit(), End::EMPTY);
        quorum.stored(quorum.end());
        assert_eq!(quorum.commit().offset.0, 1);
    }

    #[test]
    fn a_frozen_commit_point_stays_whatever_is_answered() {
        let mut quorum = of_three();
        quorum.push(run(End::EMPTY, 1));
        assert_eq!(quorum.freeze(), End::EMPTY);
        quorum.stored(quorum.end());
        sent(&mut quorum).into_iter().for_each(|(_, end, tag)| quorum.replied(tag, Ok(end)));
        assert_eq!(quorum.commit(), End::EMPTY);
    }

    #[test]
    fn bytes_that_a_fenced_follower_holds_do_not_count() {
        let mut quorum = of_three();
        quorum.push(run(End::EMPTY, 1));
        quorum.stored(quorum.end());
        let sends = sent(&mut quorum);
        quorum.replied(sends[0].2, Err(Error::Fenced.into()));
        // Even an end from an unfenced copy counts only once a run has been accepted there.
        quorum.replied(sends[1].2, Err(Error::EndsAt(quorum.end()).into()));
        assert_eq!(quorum.commit(), End::EMPTY);
        quorum.retry(|_| true);
        let [(3, end, tag)] = sent(&mut quorum)[..] else { panic!("only the open follower is tried again") };
        quorum.replied(tag, Ok(end));
        assert_eq!(quorum.commit(), end);
    }

    #[test]
    fn a_slow_follower_holds_no_memory_delays_no_commit_and_is_then_served_from_disk() {
        let mut quorum = of_three();
        let mut slow = Vec::new();
        for _ in 0..100 {
            quorum.push(run(quorum.end(), 1 << 20));
            quorum.stored(quorum.end());
            for (to, end, tag) in sent(&mut quorum) {
                if to == 2 { quorum.replied(tag, Ok(end)) } else { slow.push((end, tag)) }
            }
            assert!(quorum.recent.is_empty());
        }
        assert_eq!((quorum.commit().offset.0, slow.len() as u64), (100, WINDOW_BYTES >> 20));
        quorum.replied(slow[0].1, Ok(slow[0].0));
        let load = Action::Load { from: slow[slow.len() - 1].0, limit: quorum.commit().bytes, tag: slow[0].1 };
        assert_eq!(quorum.actions().collect::<Vec<_>>(), [load]);
    }

    #[test]
    fn a_round_is_passed_only_by_a_reply_to_something_sent_in_it() {
        let mut quorum = of_three();
        quorum.push(run(End::EMPTY, 1));
        let before = sent(&mut quorum);
        quorum.begin_round();
        before.into_iter().for_each(|(_, end, tag)| quorum.replied(tag, Ok(end)));
        assert_eq!(quorum.passed_round(), 0);
        let (_, end, tag) = sent(&mut quorum)[0];
        quorum.replied(tag, Ok(end));
        assert_eq!(quorum.passed_round(), 1);
    }
}
