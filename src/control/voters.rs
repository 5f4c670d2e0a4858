//! Keeping Raft's membership equal to the metadata's, with up to five voters.
//!
//! The voters are spread over the zones. With three zones they are two, two and one, so any zone may be lost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};
use waxwing_raft::{Consensus, DiskId, Error, Status};

use super::plane::Control;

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

/// A member that could vote.
#[derive(Clone, Debug)]
struct Candidate {
    disk: DiskId,
    fitness: Fitness,
    zone: Option<String>,
}

/// Picks the voters one by one, each from a zone that has the fewest so far. Among equals, the leader stays.
fn choose(mut candidates: Vec<Candidate>, leader: DiskId) -> BTreeSet<DiskId> {
    let mut chosen: Vec<Candidate> = Vec::new();
    while chosen.len() < MAX_VOTERS {
        let rank = |candidate: &Candidate| {
            let is_replaceable = candidate.fitness == Fitness::Replaceable;
            let votes_in_zone = chosen.iter().filter(|voter| voter.zone == candidate.zone).count();
            (is_replaceable, votes_in_zone, candidate.fitness, candidate.disk != leader, candidate.disk)
        };
        let Some(best) = (0..candidates.len()).min_by_key(|index| rank(&candidates[*index])) else { break };
        chosen.push(candidates.swap_remove(best));
    }
    chosen.into_iter().map(|voter| voter.disk).collect()
}

/// What the metadata says of a member.
#[derive(PartialEq, Eq)]
struct Listing {
    address: String,
    is_draining: bool,
    zone: Option<String>,
}

/// It acts only while this node leads.
pub(super) struct Voters {
    control: Arc<Control>,
    consensus: Consensus,
    /// When each member was last live and not sick, since this node began to lead.
    last_well: BTreeMap<DiskId, Instant>,
}

impl Voters {
    pub fn new(control: Arc<Control>, consensus: Consensus) -> Self {
        Self { control, consensus, last_well: BTreeMap::new() }
    }

    pub async fn run(mut self) {
        let mut layout = self.control.layout();
        loop {
            let next_check = self.control.tasks.tick(CHECK_EVERY).deadline();
            _ = timeout_at(next_check, layout.changed()).await;
            if !self.is_in_charge() {
                self.last_well.clear();
                continue;
            }
            let Ok(changed) = timeout(CHANGE_TIMEOUT, self.take_one_step()).await else { continue };
            if let Err(error) = changed {
                tracing::debug!(%error, "Raft's membership was not changed");
            }
        }
    }

    /// A node that has been removed will never serve, and if it leads, no other can let go of it.
    fn is_in_charge(&self) -> bool {
        let me = self.control.me;
        let is_removed = self.control.metadata().is_retired(me);
        self.control.leader() == Some(me) && (self.control.liveness.is_live(me) || is_removed)
    }

    /// Adds a learner, changes the voters or removes a learner, whichever comes first in that order.
    async fn take_one_step(&mut self) -> Result<(), Error> {
        let status = self.control.status().borrow().clone();
        let members = self.members();
        let voters = self.wanted_voters(&status, &members);
        // A member that has moved is added again, which only gives Raft its new address.
        let newcomer = members.iter().find(|(disk, listing)| status.members.get(disk) != Some(&listing.address));
        let leaver = status.members.keys().find(|disk| !members.contains_key(disk));
        let votes_change = (voters != status.voters || status.joint) && !voters.is_empty();
        if newcomer.is_none() && leaver.is_none() && !votes_change {
            return Ok(());
        }

        // A new leader may not yet have applied the join of a node that Raft already knows.
        if self.control.catch_up_as_leader().await.is_none() || self.members() != members {
            return Ok(());
        }
        if let Some((disk, listing)) = newcomer.filter(|_| !status.joint) {
            self.consensus.add_learner(*disk, listing.address.clone()).await?;
        } else if votes_change {
            self.consensus.set_voters(voters).await?;
        } else if let Some(disk) = leaver {
            self.consensus.remove_learner(*disk).await?;
        }
        Ok(())
    }

    fn wanted_voters(&mut self, status: &Status, members: &BTreeMap<DiskId, Listing>) -> BTreeSet<DiskId> {
        let liveness = &self.control.liveness;
        let caught_up = self.consensus.caught_up();
        let mut candidates = Vec::new();
        for (&disk, listing) in members {
            let is_well = liveness.is_live(disk) && !liveness.is_sick(disk);
            let last_well = self.last_well.entry(disk).or_insert_with(Instant::now);
            if is_well {
                *last_well = Instant::now();
            }
            let fitness = if status.voters.contains(&disk) {
                let should_go = listing.is_draining || last_well.elapsed() > self.control.config.repair_grace;
                if should_go { Fitness::Replaceable } else { Fitness::Voter }
            } else if is_well && !listing.is_draining && caught_up.contains(&disk) {
                Fitness::Ready
            } else {
                continue;
            };
            candidates.push(Candidate { disk, fitness, zone: listing.zone.clone() });
        }
        choose(candidates, self.control.me)
    }

    fn members(&self) -> BTreeMap<DiskId, Listing> {
        let mut members = BTreeMap::new();
        for (disk, member) in self.control.metadata().members() {
            let zone = member.profile.labels.get(&self.control.config.spread_label).cloned();
            members.insert(*disk, Listing { address: member.profile.peer.clone(), is_draining: member.draining, zone });
        }
        members
    }
}

#[cfg(test)]
mod tests {
    use super::Fitness::*;
    use super::*;

    /// Each letter of `zones` is the zone of one member. The members are numbered from 1.
    fn chosen_in(zones: &str, members: &[Fitness], leader: u64) -> Vec<u64> {
        let candidate = |(index, zone): (usize, char)| Candidate {
            disk: DiskId(index as u64 + 1),
            fitness: members[index],
            zone: Some(zone.into()),
        };
        let candidates = zones.char_indices().map(candidate).collect();
        choose(candidates, DiskId(leader)).into_iter().map(|disk| disk.0).collect()
    }

    fn chosen(members: &[Fitness]) -> Vec<u64> {
        chosen_in(&"a".repeat(members.len()), members, 1)
    }

    #[test]
    fn votes_move_until_no_zone_has_a_majority_and_then_stay() {
        assert_eq!(chosen_in("aaabbc", &[Voter, Voter, Voter, Voter, Voter, Ready], 3), [1, 3, 4, 5, 6]);
        assert_eq!(chosen_in("aaabbcc", &[Voter, Ready, Voter, Voter, Voter, Voter, Ready], 3), [1, 3, 4, 5, 6]);
        assert_eq!(chosen_in("aaabbc", &[Voter, Ready, Voter, Voter, Voter, Replaceable], 3), [1, 2, 3, 4, 5]);
    }

    #[test]
    fn up_to_five_vote_and_a_dead_voter_goes_only_when_a_learner_can_replace_it() {
        assert_eq!(chosen(&[Voter, Replaceable, Voter, Ready]), [1, 2, 3, 4]);
        assert_eq!(chosen(&[Ready, Voter, Voter, Voter, Voter, Voter]), [2, 3, 4, 5, 6]);
        assert_eq!(chosen(&[Voter, Replaceable, Voter, Voter, Voter, Ready]), [1, 3, 4, 5, 6]);
    }
}
