//! Founding the group, and changing who belongs to it and who leads.

use std::collections::{BTreeMap, BTreeSet};

use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{InitializeError, RaftError};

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
        if self.leadership().is_none() {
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

    /// On the leader, the members whose log is near its own, itself included. They need not be alive.
    pub fn caught_up(&self) -> BTreeSet<DiskId> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let near = metrics.last_log_index.unwrap_or(0).saturating_sub(NEAR_ENTRIES);
        let mut caught_up = BTreeSet::new();
        for (&id, matched) in metrics.replication.iter().flatten() {
            if id == metrics.id || matched.is_some_and(|last| last.index >= near) {
                caught_up.insert(id);
            }
        }
        caught_up
    }

    async fn change(&self, change: ChangeMembers<DiskId, String>) -> Result<(), Error> {
        self.check_can_commit()?;
        let retain_as_learners = true;
        match await_commit(self.raft.change_membership(change, retain_as_learners)).await {
            Ok(_) => Ok(()),
            // A change may take two entries, and it may be the second that was turned away.
            Err(Error::NotLeader) => Err(Error::Unknown),
            Err(error) => Err(error),
        }
    }
}
