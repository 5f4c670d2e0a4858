//! Setting this node's [`Clock`](crate::clock::Clock) from what the heartbeats say.

use std::sync::Arc;
use std::time::Duration;

use waxwing_raft::Format;

use super::Control;
use crate::clock::{self, Readings};

const COMPARE_EVERY: Duration = Duration::from_millis(100);

impl Control {
    pub(super) async fn keep_time(self: Arc<Self>) {
        let mut was_off = false;
        loop {
            self.set_clock();
            let error = self.clock.agreed().map(|agreed| clock::distance(agreed, self.clock.wall()));
            let error = error.filter(|error| *error > clock::TOLERANCE);
            if let Some(error) = error.filter(|_| !was_off) {
                tracing::warn!("this node's clock is {}s off the others', so it goes by theirs", error.as_secs());
            }
            was_off = error.is_some();
            tokio::time::sleep(COMPARE_EVERY).await;
        }
    }

    /// Returns whether there is now a time.
    pub(super) fn set_clock(&self) -> bool {
        self.peers.raise_format(self.metadata().format());
        if self.peers.format() >= Format::TWO {
            self.clock.compare(&self.readings());
        } else {
            self.clock.follow_own();
        }
        self.clock.is_set()
    }

    fn readings(&self) -> Readings {
        let voters = self.status.borrow().voters.clone();
        let heard = self.liveness.heard();
        let others = voters.iter().filter_map(|voter| heard.get(voter)).map(|heard| heard.wall.now());
        let own = voters.contains(&self.me).then(|| self.clock.wall());
        Readings {
            of_voters: others.chain(own).collect(),
            majority: voters.len() / 2 + 1,
            agreed_elsewhere: heard.values().find_map(|heard| heard.agreed).map(|agreed| agreed.now()),
        }
    }
}
