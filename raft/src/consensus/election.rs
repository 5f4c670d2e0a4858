//! When to campaign, and when to stand by a leader.
//!
//! openraft's own timers are off, because it also uses them as limits on replies: a heartbeat must be
//! answered before the next is due, and a vote within half an election timeout. Distant nodes or slow
//! disks could then have a leader only if a dead one went unnoticed for seconds. Here a reply may be
//! slow, and only silence counts against a node.
//!
//! Safety rests on none of this. A pre-vote binds nobody, openraft still judges and stores every vote
//! that is granted, and a read asks a quorum and trusts no lease.
//!
//! # An example
//!
//! The election timeout is 1 s, and the leader dies just after a heartbeat at time 0.
//!
//! | Time | A follower |
//! |---|---|
//! | Until 1 s | Stands by the leader, and refuses its vote to anyone else. This is its **lease**. |
//! | From 1 s | Would vote for another. It waits a random 0.5 to 1 s more, so that few campaign at once. |
//! | At 1.7 s, say | Asks for pre-votes, which change nothing. Only if a majority agrees does it start an election. |
//!
//! A follower that sees the leader's connection close need not wait. [`Consensus::give_up_on`] ends its
//! lease, and [`Consensus::campaign`] asks for pre-votes at once.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::{TransferLeaderRequest, VoteRequest, VoteResponse};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep_until};

use super::contact::{Event, LeaderNews};
use super::store::VoteWrite;
use super::types::{Types, Vote};
use super::{Consensus, Error};
use crate::DiskId;

/// The most time that an election is allowed for slow disks, so that one stall does not hold up the next election.
const MAX_DISK_ALLOWANCE: Duration = Duration::from_secs(20);

impl Consensus {
    /// Stops standing by a leader that seems dead, so that this node would vote for another at once.
    ///
    /// Being wrong is safe: reads do not rest on leases, and an election still needs a majority that agrees.
    pub async fn give_up_on(&self, leader: DiskId) -> Result<(), Error> {
        self.check_running()?;
        let known = self.contact.leader().map(|news| news.event().leader);
        if let Some(vote) = known.filter(|vote| vote.leader_id.node_id == leader) {
            self.record_giving_up(vote);
        }
        Ok(())
    }

    /// Stands for election now, if a majority would vote for this node. Otherwise nothing changes.
    pub async fn campaign(&self) -> Result<(), Error> {
        if self.stands_by_leader() {
            return Ok(());
        }
        let vote = self.raft.server_metrics().borrow_watched().vote;
        let leader = vote.leader_id.node_id;
        if vote.committed && leader != self.options.id {
            // openraft does not campaign under its lease. A transfer ends that, and this one names no new leader.
            let ended = self.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, leader, None)).await?;
            ended.map_err(Error::refused)?;
        }
        let pre_vote = true;
        Ok(self.raft.trigger().elect(pre_vote).await?)
    }

    /// Whether this node leads, and a quorum has acknowledged that within the election timeout.
    pub fn hears_quorum(&self) -> bool {
        let Some(vote) = self.leadership() else { return false };
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        if metrics.membership_config.voter_ids().eq([metrics.id]) {
            return true;
        }
        let is_heard = |voter: DiskId| {
            let acknowledged = self.contact.acknowledged_at(voter, vote);
            voter == metrics.id || acknowledged.is_some_and(|at| at.elapsed() < self.options.election_timeout)
        };
        let hears_majority = |voters: &BTreeSet<DiskId>| {
            let heard = voters.iter().filter(|voter| is_heard(**voter)).count();
            heard > voters.len() / 2
        };
        // While the voters change there are two sets, and a quorum is a majority of each.
        let voter_sets = metrics.membership_config.get_joint_config();
        // openraft takes no proposal until it has counted a quorum itself.
        metrics.last_quorum_acked.is_some() && voter_sets.iter().all(hears_majority)
    }

    /// The vote under which this node leads, if it does.
    pub(super) fn leadership(&self) -> Option<Vote> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        // The metrics stand still while a later vote is being stored, which on a hung disk is for good.
        let is_current = self.log.vote() == Some(metrics.vote);
        (metrics.state.is_leader() && is_current).then_some(metrics.vote)
    }

    pub(super) fn record_hearing(&self, leader: Vote) {
        let is_deposed = Some(leader) < self.log.vote();
        // What a leader sent before it died or handed over may still be arriving.
        let is_given_up = match self.contact.leader() {
            Some(LeaderNews::GivenUp(event)) => {
                event.leader == leader && event.at.elapsed() < self.options.election_timeout
            }
            Some(LeaderNews::Heard(_)) | None => false,
        };
        if !is_deposed && !is_given_up {
            self.contact.record(LeaderNews::Heard(Event { leader, at: Instant::now() }));
        }
    }

    pub(super) fn record_giving_up(&self, leader: Vote) {
        self.contact.record(LeaderNews::GivenUp(Event { leader, at: Instant::now() }));
    }

    /// Says whether this node would vote for the candidate, and is free to.
    pub(super) fn answer_pre_vote(&self, request: &VoteRequest<Types>) -> VoteResponse<Types> {
        let grace = self.options.election_timeout / 2;
        let is_electing = self.election_due_to_end().is_some_and(|end| Instant::now() < end + grace);
        let is_eligible = Some(request.vote) >= self.log.vote() && request.last_log_id >= self.log.last();
        let vote_granted = is_eligible && !is_electing && !self.stands_by_leader();
        VoteResponse { vote_granted, ..self.refusal() }
    }

    pub(super) async fn answer_vote(&self, request: VoteRequest<Types>) -> Result<VoteResponse<Types>, Error> {
        if self.stands_by_leader() && !request.leadership_transfer {
            return Ok(self.refusal());
        }
        // The flag's only effect is that openraft ignores its own lease, which is far longer than this node's.
        Ok(self.raft.vote(VoteRequest { leadership_transfer: true, ..request }).await?)
    }

    /// Sends heartbeats while this node leads, and otherwise campaigns after a silence. Ends when Raft does.
    pub(super) async fn run_timers(self) -> Result<(), Error> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(self.options.seed);
        let delays = self.options.election_timeout / 2..self.options.election_timeout;
        let mut delay = random.random_range(delays.clone());
        let mut last_campaign = Instant::now();
        let mut status = self.status();
        loop {
            self.check_running()?;
            if self.leadership().is_some() {
                self.beat_while_leading().await?;
                continue;
            }
            if status.borrow_and_update().is_learner_among_many(self.options.id) {
                _ = status.changed().await;
                continue;
            }
            let now = Instant::now();
            let next_beat = now + self.options.heartbeat;
            let due = self.silence_began(last_campaign) + delay;
            if now < due {
                sleep_until(due.min(next_beat)).await;
                continue;
            }
            self.campaign().await?;
            last_campaign = now;
            delay = random.random_range(delays.clone());
        }
    }

    /// The latest of three times: this node's last campaign, the end of its lease, and the end of an election.
    fn silence_began(&self, last_campaign: Instant) -> Instant {
        let lease_end = self.lease_end().unwrap_or(last_campaign);
        let election_end = self.election_due_to_end().unwrap_or(last_campaign);
        last_campaign.max(lease_end).max(election_end)
    }

    fn stands_by_leader(&self) -> bool {
        self.hears_quorum() || self.lease_end().is_some_and(|end| Instant::now() < end)
    }

    /// When this node stops, or stopped, standing by the last leader that it heard.
    fn lease_end(&self) -> Option<Instant> {
        match self.contact.leader()? {
            LeaderNews::Heard(event) => Some(event.at + self.options.election_timeout),
            LeaderNews::GivenUp(event) => Some(event.at),
        }
    }

    /// When the last election that this node voted in should be over, unless it has had news of a leader since.
    ///
    /// An election stores three votes, one after another: the candidate's, the voters', and the winner's.
    /// The other two are taken to be as slow as this node's, so after a write of 2 s the election has 4 s more.
    fn election_due_to_end(&self) -> Option<Instant> {
        let VoteWrite::Finished { at, took } = self.log.vote_write()? else {
            return Some(Instant::now());
        };
        let is_over = self.contact.leader().is_some_and(|news| news.event().at >= at);
        if is_over { None } else { Some(at + MAX_DISK_ALLOWANCE.min(2 * took)) }
    }

    /// A response that grants no vote.
    fn refusal(&self) -> VoteResponse<Types> {
        // The candidate may adopt this vote, so it is not one that a hung disk is still storing.
        let vote = self.raft.server_metrics().borrow_watched().vote;
        VoteResponse { vote, vote_granted: false, last_log_id: self.log.last() }
    }
}
