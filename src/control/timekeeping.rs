//! Setting this node's [`Clock`] from what the heartbeats say.

use std::time::Duration;

use waxwing_raft::{Consensus, Format};

use crate::clock::{self, Clock, Readings};
use crate::peer::{Liveness, Peers};
use crate::tasks::Tasks;

const COMPARE_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Timekeeper {
    pub clock: Clock,
    pub consensus: Consensus,
    pub liveness: Liveness,
    pub peers: Peers,
}

impl Timekeeper {
    pub async fn run(self, tasks: Tasks) {
        let mut has_warned = false;
        loop {
            self.set_clock();
            match self.clock.error().filter(|error| *error > clock::TOLERANCE) {
                Some(error) if !has_warned => {
                    tracing::warn!("this node's clock is {}s off the others', so it goes by theirs", error.as_secs());
                    has_warned = true;
                }
                Some(_) => {}
                None => has_warned = false,
            }
            tasks.tick(COMPARE_EVERY).await;
        }
    }

    /// The clock may still be unset afterwards, if too few voters have been heard.
    pub fn set_clock(&self) {
        // The metadata may have been raised a moment ago, and a node must not stamp by its own clock after that.
        self.peers.raise_format(self.consensus.metadata().format());
        if self.peers.format() >= Format::TWO {
            self.clock.compare(&self.readings());
        } else {
            self.clock.follow_own();
        }
    }

    fn readings(&self) -> Readings {
        let voters = self.consensus.status().borrow().voters.clone();
        let heard = self.liveness.heard();
        let others = voters.iter().filter_map(|voter| heard.get(voter)).map(|heard| heard.wall.now());
        let own = voters.contains(&self.peers.me()).then(|| self.clock.wall());
        Readings {
            of_voters: others.chain(own).collect(),
            majority: voters.len() / 2 + 1,
            agreed_elsewhere: heard.values().find_map(|heard| heard.agreed).map(|agreed| agreed.now()),
        }
    }
}
