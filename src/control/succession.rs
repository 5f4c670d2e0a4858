//! Changing the leader without waiting out an election timeout: when it stops, and when it is killed.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use waxwing_raft::{DiskId, Error};

use super::Control;

/// Voters stand for election this far apart, so that the first has usually won before the next stands.
const TURN: Duration = Duration::from_millis(10);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(5);

impl Control {
    /// A dead process's connections close, which is news long before Raft misses its heartbeats.
    pub(super) async fn replace_dead_leaders(self: Arc<Self>) {
        let (mut live, mut serving) = (self.liveness.subscribe(), Vec::new());
        while live.changed().await.is_ok() {
            let before = std::mem::replace(&mut serving, live.borrow_and_update().keys().copied().collect());
            let lost = self.leader().filter(|leader| before.contains(leader) && !serving.contains(leader));
            if let Some(leader) = lost
                && let Err(error) = self.replace(leader, &serving).await
            {
                tracing::debug!(%error, "a dead leader is left to an ordinary election");
            }
        }
    }

    async fn replace(&self, leader: DiskId, serving: &[DiskId]) -> Result<(), Error> {
        self.consensus.give_up_on(leader).await?;
        let term = self.status.borrow().term;
        sleep(TURN * (1 + serving.iter().filter(|disk| **disk > self.me).count() as u32)).await;
        if self.status.borrow().term == term { self.consensus.campaign().await } else { Ok(()) }
    }

    /// If this node leads, gives that to another voter, and waits until it has taken over.
    pub async fn hand_over(&self) {
        let voters = self.status.borrow().voters.clone();
        let is_well = |disk: DiskId| self.liveness.is_live(disk) && !self.liveness.is_sick(disk);
        let fit = |disk: &DiskId| *disk != self.me && voters.contains(disk) && is_well(*disk);
        let heir = self.consensus.caught_up().into_iter().find(fit).filter(|_| self.leader() == Some(self.me));
        if let Some(heir) = heir {
            self.hand_over_to(heir).await;
        }
    }

    pub async fn hand_over_to(&self, heir: DiskId) {
        if self.consensus.transfer_leadership(heir).await.is_ok() {
            let mut status = self.status();
            let replaced = status.wait_for(|status| status.leader.is_some_and(|leader| leader != self.me));
            _ = timeout(HAND_OVER_TIMEOUT, replaced).await;
        }
    }
}
