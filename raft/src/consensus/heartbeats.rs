//! A leader's heartbeats.
//!
//! openraft sends a heartbeat to every member or to none. Only the voters need them often, since a learner never
//! campaigns. So in a group of many, openraft sends one a second, and those in between go straight to the voters.

use std::collections::BTreeMap;
use std::time::Duration;

use openraft::RaftNetworkFactory;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::types::Vote;
use super::{Consensus, Error};
use crate::DiskId;

/// How often the learners in a group of many hear from the leader.
pub(super) const LEARNER_HEARTBEAT: Duration = Duration::from_secs(1);

impl Consensus {
    pub(super) async fn beat_while_leading(&self) -> Result<(), Error> {
        let mut next_for_all = Instant::now();
        let mut under_way = BTreeMap::new();
        while let Some(vote) = self.leadership() {
            self.check_running()?;
            let now = Instant::now();
            let are_few = !self.status.borrow().has_many_members();
            // It is from its own heartbeats that openraft learns of a quorum, or of a later leader.
            if are_few || now >= next_for_all || !self.hears_quorum() {
                self.raft.trigger().heartbeat().await?;
                next_for_all = now + LEARNER_HEARTBEAT;
            } else {
                self.beat_voters(vote, &mut under_way).await;
            }
            sleep_until(now + self.options.heartbeat).await;
        }
        Ok(())
    }

    /// A voter that has yet to answer the last heartbeat is not sent another.
    async fn beat_voters(&self, vote: Vote, under_way: &mut BTreeMap<DiskId, JoinHandle<()>>) {
        under_way.retain(|_, beat| !beat.is_finished());
        let voters = self.status.borrow().voters.clone();
        for voter in voters {
            let Some(address) = self.status.borrow().members.get(&voter).cloned() else { continue };
            if voter != self.options.id && !under_way.contains_key(&voter) {
                let peer = self.network.clone().new_client(voter, &address).await;
                under_way.insert(voter, tokio::spawn(peer.beat(vote)));
            }
        }
    }
}
