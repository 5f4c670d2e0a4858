//! Founding the group, and changing who belongs to it and who leads.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{InitializeError, RaftError};
use openraft::raft::TransferLeaderRequest;
use openraft::{ChangeMembers, Instant};

use super::{Consensus, Error, await_commit};
use crate::DiskId;

/// A member at most this many entries behind the leader has caught up.
const NEAR_ENTRIES: u64 = 64;

impl Consensus {
    /// Forms the group. Every founder calls this with the same map at every start: it does nothing
    /// on a node that has ever voted or held an entry.
    pub async fn found(&self, founders: BTreeMap<DiskId, String>) -> Result<(), Error> {
        match self.raft.initialize(founders).await {
            Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => Ok(()),
            Err(RaftError::APIError(error)) => Err(Error::refused(error)),
            Err(RaftError::Fatal(fatal)) => Err(fatal.into()),
        }
    }

    /// Adds a member that does not vote, or gives a member a new address. Does not wait for it to catch up.
    pub async fn add_learner(&self, id: DiskId, address: String) -> Result<(), Error> {
        // openraft warns that a wrong address could split the group. Here each connection checks the disk id.
        self.change(ChangeMembers::SetNodes(BTreeMap::from([(id, address)]))).await
    }

    /// Makes these members the voters, and the rest learners, also from a change that is half done.
    /// A leader that is no longer a voter then hands over.
    pub async fn set_voters(&self, voters: BTreeSet<DiskId>) -> Result<(), Error> {
        self.change(ChangeMembers::ReplaceAllVoters(voters)).await
    }

    /// Removes a member. A voter is refused.
    pub async fn remove_learner(&self, id: DiskId) -> Result<(), Error> {
        self.change(ChangeMembers::RemoveNodes(BTreeSet::from([id]))).await
    }

    /// Starts to hand over to a voter; [`status`](Self::status) shows the result. There is no way
    /// back: if `to` does not take over, an ordinary election follows.
    pub async fn transfer_leadership(&self, to: DiskId) -> Result<(), Error> {
        if !self.raft.is_leader() {
            return Err(Error::NotLeader);
        }
        if self.raft.voter_ids().all(|voter| voter != to) {
            return Err(Error::refused(format_args!("{to} is not a voter")));
        }
        if to != *self.raft.node_id() {
            self.raft.trigger().transfer_leader(to).await?;
        }
        Ok(())
    }

    /// Stops standing by a leader that seems dead, so that this node would vote for another at once.
    ///
    /// Being wrong is safe: reads do not rest on leases, and an election still needs a majority that agrees.
    pub async fn give_up_on(&self, leader: DiskId) -> Result<(), Error> {
        let vote = self.raft.server_metrics().borrow_watched().vote;
        if vote.leader_id.node_id == leader && leader != *self.raft.node_id() {
            // A transfer ends the lease on every follower, and this one names no follower as the heir.
            let ended = self.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, leader, None)).await?;
            ended.map_err(Error::refused)?;
        }
        Ok(())
    }

    /// Stands for election now, if a majority would vote for this node. Otherwise nothing changes.
    pub async fn campaign(&self) -> Result<(), Error> {
        Ok(self.raft.trigger().elect(true).await?)
    }

    /// On the leader, the members whose log is near its own, itself included. They need not be alive.
    pub fn caught_up(&self) -> BTreeSet<DiskId> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let near = metrics.last_log_index.unwrap_or(0).saturating_sub(NEAR_ENTRIES);
        let members = metrics.replication.iter().flatten();
        members
            .filter(|(id, matched)| **id == metrics.id || matched.is_some_and(|last| last.index >= near))
            .map(|(id, _)| *id)
            .collect()
    }

    /// Whether this node leads, and a quorum has acknowledged that within the election timeout.
    pub fn hears_quorum(&self) -> bool {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let lease = Duration::from_millis(self.raft.config().election_timeout_max);
        let alone = metrics.membership_config.voter_ids().eq([metrics.id]);
        metrics.state.is_leader()
            && (alone || metrics.last_quorum_acked.is_some_and(|at| at.into_inner().elapsed() < lease))
    }

    async fn change(&self, change: ChangeMembers<DiskId, String>) -> Result<(), Error> {
        let led = self.raft.is_leader();
        match await_commit(self.raft.change_membership(change, true)).await {
            // A change may take two entries, and it may be the second that was turned away.
            Err(Error::NotLeader) if led => Err(Error::Unknown),
            result => result.map(drop),
        }
    }
}
