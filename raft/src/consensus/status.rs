//! Who leads and who belongs, as this node sees it.

use std::collections::{BTreeMap, BTreeSet};

use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use openraft::metrics::RaftServerMetrics;
use tokio::sync::watch;

use super::contact::LeaderNews;
use super::error::Error;
use super::machine::Raft;
use super::types::Types;
use crate::DiskId;

/// In a group with more members than this, heartbeats are sent sparingly.
pub const FEW_MEMBERS: usize = 7;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// The last leader that this node heard of, which may since have died.
    pub leader: Option<DiskId>,
    /// Within one term, a candidate with a higher id may supersede one with a lower.
    pub term: u64,
    /// While `joint`, both the old voters and the new.
    pub voters: BTreeSet<DiskId>,
    /// Voters and learners, with their peer addresses, by the latest membership in the log.
    pub members: BTreeMap<DiskId, String>,
    /// A change of voters is half done.
    pub joint: bool,
    /// The failure that ended Raft on this node.
    pub stopped: Option<String>,
}

impl Status {
    pub(super) fn has_many_members(&self) -> bool {
        self.members.len() > FEW_MEMBERS
    }

    /// Such a member hears from the leader only now and then.
    pub(super) fn is_learner_among_many(&self, member: DiskId) -> bool {
        self.has_many_members() && !self.voters.contains(&member)
    }

    pub(super) fn of(metrics: &RaftServerMetrics<Types>) -> Self {
        let membership = metrics.membership_config.membership();
        Self {
            leader: metrics.current_leader,
            term: metrics.vote.leader_id.term,
            voters: membership.voter_ids().collect(),
            members: membership.nodes().map(|(id, address)| (*id, address.clone())).collect(),
            joint: membership.get_joint_config().len() > 1,
            stopped: None,
        }
    }
}

/// Keeps `status` current until Raft ends.
pub(super) async fn publish(
    raft: Raft,
    mut leader_news: watch::Receiver<Option<LeaderNews>>,
    status: watch::Sender<Status>,
) {
    let mut server = raft.server_metrics();
    loop {
        let metrics = server.borrow_watched().clone();
        let mut next = Status::of(&metrics);
        // Raft shows a new leader only once its vote is stored. A node with a hung disk must still find the leader.
        let heard = leader_news.borrow_and_update().map(|news| news.event().leader);
        if let Some(vote) = heard.filter(|vote| *vote > metrics.vote) {
            next.leader = Some(vote.leader_id.node_id);
            next.term = vote.leader_id.term;
        }
        status.send_if_modified(|current| {
            let has_changed = *current != next;
            *current = next;
            has_changed
        });
        if is_demoted_leader(&metrics) && hand_over(&raft).await.is_err() {
            break;
        }
        tokio::select! {
            biased;
            changed = server.changed() => if changed.is_err() { break },
            Ok(()) = leader_news.changed() => {}
        }
    }
    let failure = match raft.is_initialized().await {
        Ok(_) | Err(Fatal::Stopped) => None,
        Err(fatal) => Some(fatal.to_string()),
    };
    status.send_modify(|status| {
        status.leader = None;
        status.stopped = failure;
    });
}

/// openraft lets a leader go on leading as a learner.
fn is_demoted_leader(metrics: &RaftServerMetrics<Types>) -> bool {
    metrics.state.is_leader()
        && metrics.membership_config == metrics.committed_membership_config
        && metrics.membership_config.voter_ids().all(|voter| voter != metrics.id)
}

/// Names the voter with the longest log as successor. Heartbeats end here, so if that one fails the rest elect.
async fn hand_over(raft: &Raft) -> Result<(), Error> {
    let metrics = raft.metrics().borrow_watched().clone();
    let matched = metrics.replication.unwrap_or_default();
    if let Some(successor) = metrics.membership_config.voter_ids().max_by_key(|voter| matched.get(voter)) {
        raft.trigger().transfer_leader(successor).await?;
    }
    Ok(())
}
