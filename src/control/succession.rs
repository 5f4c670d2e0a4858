//! Changing the leader without waiting out an election timeout: when it stops, and when it is killed.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use waxwing_raft::{Consensus, DiskId, Error};

use crate::peer::Liveness;

/// Voters stand for election this far apart, so that the first has usually won before the next stands.
const STAGGER: Duration = Duration::from_millis(10);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Succession {
    me: DiskId,
    consensus: Consensus,
    liveness: Liveness,
}

impl Succession {
    pub(super) fn new(me: DiskId, consensus: Consensus, liveness: Liveness) -> Self {
        Self { me, consensus, liveness }
    }

    /// A dead process's connections close, which is news long before Raft misses its heartbeats.
    pub(super) async fn replace_dead_leaders(self) {
        let mut live = self.liveness.subscribe();
        let mut served_before = Vec::new();
        while live.changed().await.is_ok() {
            let serving: Vec<_> = live.borrow_and_update().keys().copied().collect();
            if let Some(leader) = self.leader()
                && served_before.contains(&leader)
                && !serving.contains(&leader)
                && let Err(error) = self.replace(leader, &serving).await
            {
                tracing::debug!(%error, "a dead leader is left to an ordinary election");
            }
            served_before = serving;
        }
    }

    /// The voters stand in the order of their ids, the highest first.
    async fn replace(&self, leader: DiskId, serving: &[DiskId]) -> Result<(), Error> {
        self.consensus.give_up_on(leader).await?;
        let term = self.term();
        let voters = self.consensus.status().borrow().voters.clone();
        let voters_ahead = serving.iter().filter(|disk| **disk > self.me && voters.contains(disk)).count() as u32;
        sleep(STAGGER * (1 + voters_ahead)).await;
        if self.term() != term {
            return Ok(());
        }
        self.consensus.campaign().await
    }

    /// If this node leads, gives that to another voter, and waits until it has taken over.
    pub async fn hand_over(&self) {
        if self.leader() != Some(self.me) {
            return;
        }
        let voters = self.consensus.status().borrow().voters.clone();
        let is_well = |disk: DiskId| self.liveness.is_live(disk) && !self.liveness.is_sick(disk);
        let is_fit = |disk: &DiskId| *disk != self.me && voters.contains(disk) && is_well(*disk);
        if let Some(heir) = self.consensus.caught_up().into_iter().find(is_fit) {
            self.hand_over_to(heir).await;
        }
    }

    pub async fn hand_over_to(&self, heir: DiskId) {
        if self.consensus.transfer_leadership(heir).await.is_ok() {
            let mut status = self.consensus.status();
            let replaced = status.wait_for(|status| status.leader.is_some_and(|leader| leader != self.me));
            _ = timeout(HAND_OVER_TIMEOUT, replaced).await;
        }
    }

    fn leader(&self) -> Option<DiskId> {
        self.consensus.status().borrow().leader
    }

    fn term(&self) -> u64 {
        self.consensus.status().borrow().term
    }
}
