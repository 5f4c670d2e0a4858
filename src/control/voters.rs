//! Keeping Raft's membership equal to the metadata's, with up to five voters.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use waxwing_raft::{DiskId, Error};

use super::Control;

const MAX_VOTERS: usize = 5;
const CHECK_EVERY: Duration = Duration::from_millis(200);
/// A change that takes longer is planned again.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);

/// How fit a member is to vote, the fittest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fitness {
    Voter,
    /// A learner that is serving and has caught up.
    Ready,
    /// A voter that is draining, or has been dead or sick for the grace period.
    Replaceable,
}

fn choose(members: impl Iterator<Item = (Fitness, DiskId)>) -> BTreeSet<DiskId> {
    members.collect::<BTreeSet<_>>().into_iter().take(MAX_VOTERS).map(|(_, disk)| disk).collect()
}

impl Control {
    pub(super) async fn keep_voters(self: Arc<Self>) {
        let (mut layout, mut last_seen) = (self.layout(), BTreeMap::new());
        loop {
            _ = timeout(CHECK_EVERY, layout.changed()).await;
            // A node that has been removed will never serve, and if it leads, no other can let go of it.
            let is_removed = self.metadata().is_retired(self.me);
            if self.leader() != Some(self.me) || !(self.liveness.is_live(self.me) || is_removed) {
                last_seen.clear();
            } else if let Ok(Err(error)) = timeout(CHANGE_TIMEOUT, self.adjust_membership(&mut last_seen)).await {
                tracing::debug!(%error, "Raft's membership was not changed");
            }
        }
    }

    /// Takes one step.
    async fn adjust_membership(&self, last_seen: &mut BTreeMap<DiskId, Instant>) -> Result<(), Error> {
        let (status, members) = (self.status.borrow().clone(), self.members());
        let caught_up = self.consensus.caught_up();
        let voters = choose(members.iter().filter_map(|(&disk, &(_, draining))| {
            let is_live = self.liveness.is_live(disk) && !self.liveness.is_sick(disk);
            let seen = last_seen.entry(disk).or_insert_with(Instant::now);
            if is_live {
                *seen = Instant::now();
            }
            match status.voters.contains(&disk) {
                true if draining || seen.elapsed() > self.config.repair_grace => Some((Fitness::Replaceable, disk)),
                true => Some((Fitness::Voter, disk)),
                false => (is_live && !draining && caught_up.contains(&disk)).then_some((Fitness::Ready, disk)),
            }
        }));
        let newcomer = members.iter().find(|(disk, _)| !status.members.contains_key(disk));
        let leaver = status.members.keys().find(|disk| !members.contains_key(disk));
        let votes_change = (voters != status.voters || status.joint) && !voters.is_empty();
        if newcomer.is_none() && leaver.is_none() && !votes_change {
            return Ok(());
        }

        // A new leader may not yet have applied the join of a node that Raft already knows.
        if self.catch_up_as_leader().await.is_none() || self.members() != members {
            return Ok(());
        }
        match (newcomer, leaver) {
            (Some((disk, (address, _))), _) => self.consensus.add_learner(*disk, address.clone()).await,
            _ if votes_change => self.consensus.set_voters(voters).await,
            (_, Some(disk)) => self.consensus.remove_learner(*disk).await,
            (None, None) => Ok(()),
        }
    }

    /// Each member's peer address, and whether it is draining.
    fn members(&self) -> BTreeMap<DiskId, (String, bool)> {
        self.metadata()
            .members()
            .iter()
            .map(|(disk, member)| (*disk, (member.profile.peer.clone(), member.draining)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Fitness::*;
    use super::*;

    fn chosen(members: &[Fitness]) -> Vec<u64> {
        choose(members.iter().copied().zip((1..).map(DiskId))).into_iter().map(|disk| disk.0).collect()
    }

    #[test]
    fn up_to_five_vote_and_a_dead_voter_goes_only_when_a_learner_can_replace_it() {
        assert_eq!(chosen(&[Voter, Replaceable, Voter, Ready]), [1, 2, 3, 4]);
        assert_eq!(chosen(&[Ready, Voter, Voter, Voter, Voter, Voter]), [2, 3, 4, 5, 6]);
        assert_eq!(chosen(&[Voter, Replaceable, Voter, Voter, Voter, Ready]), [1, 3, 4, 5, 6]);
    }
}
