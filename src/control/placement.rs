//! Choosing nodes for copies. Pure: any node can do it, from its own view.
//!
//! In order of weight, a placement uses as many nodes as are wanted, avoids draining ones, has a
//! primary that many nodes reach, spreads over the values of one label, avoids nodes that have lately
//! caused a failover, and evens out primaries and bytes. A sick node is used only if there would be
//! no placement without it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use waxwing_raft::{DiskId, Metadata, Placement, Segment};

use crate::peer::Live;

/// What an unsealed copy is taken to weigh, since its size is not yet known.
const UNSEALED_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, Default)]
struct Candidate {
    draining: bool,
    is_sick: bool,
    is_blamed: bool,
    reaches: Arc<BTreeSet<DiskId>>,
    primaries: u64,
    bytes: u64,
}

/// The nodes that can take copies, and their load, including what this placer has given them.
#[derive(Clone, Debug)]
pub(crate) struct Placer {
    candidates: BTreeMap<DiskId, Candidate>,
    zones: BTreeMap<DiskId, Option<String>>,
}

impl Placer {
    pub fn new(metadata: &Metadata, live: &Live, label: &str) -> Self {
        let members = || metadata.members().iter();
        let zones: BTreeMap<_, _> =
            members().map(|(disk, member)| (*disk, member.profile.labels.get(label).cloned())).collect();
        let candidates = members().filter_map(|(disk, member)| {
            let vitals = live.get(disk).filter(|vitals| !vitals.declines_copies && member.boot.is_some())?;
            let unsealed = metadata.unsealed_load(*disk);
            let candidate = Candidate {
                draining: member.draining,
                is_sick: vitals.is_sick,
                is_blamed: vitals.is_blamed,
                reaches: vitals.reaches.clone(),
                primaries: unsealed.primaries,
                bytes: member.bytes.saturating_add(unsealed.copies * UNSEALED_BYTES),
            };
            Some((*disk, candidate))
        });
        Self { candidates: candidates.collect(), zones }
    }

    /// A placer for which a full disk is no obstacle.
    pub fn with_full_disks(metadata: &Metadata, live: &Live, label: &str) -> Self {
        let mut live = live.clone();
        live.values_mut().for_each(|vitals| vitals.declines_copies &= !vitals.is_full);
        Self::new(metadata, &live, label)
    }

    /// A placer that rules one node out.
    pub fn without(&self, disk: DiskId) -> Self {
        let mut placer = self.clone();
        placer.candidates.remove(&disk);
        placer
    }

    /// A placer that rules every sick node out.
    pub fn without_sick(&self) -> Self {
        let mut placer = self.clone();
        placer.candidates.retain(|_, candidate| !candidate.is_sick);
        placer
    }

    pub fn takes_copies(&self, disk: DiskId) -> bool {
        self.candidates.get(&disk).is_some_and(|candidate| !candidate.draining && !candidate.is_sick)
    }

    /// Whether some node is the primary of at least two segments more than another that could be.
    pub fn has_uneven_primaries(&self) -> bool {
        let counts = || self.candidates.iter().map(|(disk, candidate)| (*disk, candidate.primaries));
        let most = counts().map(|(_, count)| count).max().unwrap_or(0);
        counts().any(|(disk, count)| self.takes_copies(disk) && count + 2 <= most)
    }

    /// How many unsealed segments a node is the primary of. `None` if it can take no copies.
    pub fn primaries_of(&self, disk: DiskId) -> Option<u64> {
        self.candidates.get(&disk).map(|candidate| candidate.primaries)
    }

    /// How many of `holders` share a node's zone.
    pub fn in_zone_of(&self, disk: DiskId, holders: &[DiskId]) -> usize {
        let Some(zone @ Some(_)) = self.zones.get(&disk) else { return 0 };
        holders.iter().filter(|holder| self.zones.get(holder) == Some(zone)).count()
    }

    /// How many pairs of `holders` share a zone.
    pub fn crowding(&self, holders: &[DiskId]) -> usize {
        holders.iter().enumerate().map(|(place, disk)| self.in_zone_of(*disk, &holders[..place])).sum()
    }

    /// Places the segment that follows `ended`. It keeps the primary unless another is less busy.
    pub fn succeed(&mut self, metadata: &Metadata, ended: &Segment) -> Option<Placement> {
        if ended.seal().is_none() {
            self.load(&ended.replicas, -1);
        }
        self.choose(metadata.wanted(&metadata.home_of(ended).0.settings), Some(ended.primary))
    }

    /// `None` if fewer than a majority of `wanted` nodes are to be had.
    pub fn place(&mut self, wanted: usize) -> Option<Placement> {
        self.choose(wanted, None)
    }

    fn choose(&mut self, wanted: usize, incumbent: Option<DiskId>) -> Option<Placement> {
        let replicas = self.without_sick().pick(wanted, incumbent).or_else(|| self.pick(wanted, incumbent))?;
        self.load(&replicas, 1);
        Some(Placement(replicas))
    }

    fn pick(&self, wanted: usize, incumbent: Option<DiskId>) -> Option<Vec<DiskId>> {
        let (&primary, leading) = self.candidates.iter().min_by_key(|&(disk, candidate)| {
            let followers = candidate.reaches.iter().filter(|disk| self.candidates.contains_key(disk));
            let width = 1 + followers.take(wanted.saturating_sub(1)).count();
            // Any node may have a request to pass to the primary.
            let links = (Reverse(width), candidate.draining, Reverse(candidate.reaches.len()));
            let record = (candidate.is_sick, candidate.is_blamed);
            (links, record, candidate.primaries, Some(*disk) != incumbent, candidate.bytes)
        })?;
        let mut replicas = vec![primary];
        while replicas.len() < wanted
            && let Some(follower) = self.best(&replicas, |disk| leading.reaches.contains(&disk))
        {
            replicas.push(follower);
        }
        (replicas.len() > wanted / 2).then_some(replicas)
    }

    /// A node for one more copy of `bytes`, beside those on `holders`.
    pub fn recruit(&mut self, holders: &[DiskId], bytes: u64, allowed: impl Fn(DiskId) -> bool) -> Option<DiskId> {
        let disk = self.best(holders, |disk| allowed(disk) && self.takes_copies(disk))?;
        self.candidates.get_mut(&disk)?.bytes += bytes;
        Some(disk)
    }

    fn best(&self, holders: &[DiskId], allowed: impl Fn(DiskId) -> bool) -> Option<DiskId> {
        let eligible = self.candidates.iter().filter(|(disk, _)| !holders.contains(disk) && allowed(**disk));
        let best = eligible.min_by_key(|&(disk, candidate)| {
            let in_its_zone = self.in_zone_of(*disk, holders);
            (candidate.is_sick, candidate.draining, in_its_zone, candidate.is_blamed, candidate.bytes)
        });
        best.map(|(disk, _)| *disk)
    }

    /// Counts an unsealed segment, the primary first, or with a `sign` of -1 stops counting it.
    fn load(&mut self, replicas: &[DiskId], sign: i64) {
        for (rank, disk) in replicas.iter().enumerate() {
            if let Some(candidate) = self.candidates.get_mut(disk) {
                candidate.primaries = candidate.primaries.saturating_add_signed(sign * i64::from(rank == 0));
                candidate.bytes = candidate.bytes.saturating_add_signed(sign * UNSEALED_BYTES as i64);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nodes 1, 2, ... in the given zones, all connected.
    fn placer(zones: &str) -> Placer {
        let zones: BTreeMap<_, _> = (1..).map(DiskId).zip(zones.chars().map(|zone| Some(zone.to_string()))).collect();
        let candidate = |disk: &DiskId| {
            let reaches = Arc::new(zones.keys().copied().filter(|other| other != disk).collect());
            (*disk, Candidate { reaches, ..Candidate::default() })
        };
        Placer { candidates: zones.keys().map(candidate).collect(), zones }
    }

    fn place(placer: &mut Placer, wanted: usize) -> Vec<u64> {
        placer.place(wanted).map_or(Vec::new(), |placement| placement.0.iter().map(|disk| disk.0).collect())
    }

    #[test]
    fn copies_spread_over_zones_and_primaries_over_nodes() {
        let mut placer = placer("aabbcc");
        assert_eq!(place(&mut placer, 3), [1, 3, 5]);
        assert_eq!(place(&mut placer, 3), [2, 4, 6]);
        let primaries: BTreeSet<_> = (0..4).map(|_| place(&mut placer, 3)[0]).collect();
        assert_eq!(primaries, [3, 4, 5, 6].into());
    }

    #[test]
    fn a_segment_may_be_narrow_but_never_below_a_majority_of_what_is_wanted() {
        let mut placer = placer("aaa").without(DiskId(3));
        assert_eq!(place(&mut placer, 3), [1, 2]);
        assert!(place(&mut placer.without(DiskId(2)), 3).is_empty());
    }

    #[test]
    fn a_sick_node_gets_a_copy_only_to_make_a_majority_and_a_blamed_one_is_not_the_primary() {
        let mut placer = placer("aaa");
        placer.candidates.get_mut(&DiskId(1)).unwrap().is_sick = true;
        placer.candidates.get_mut(&DiskId(2)).unwrap().is_blamed = true;
        assert_eq!([place(&mut placer, 3), place(&mut placer, 3)], [[3, 2], [3, 2]]);
        assert_eq!(place(&mut placer.without(DiskId(3)), 3), [2, 1]);
    }

    #[test]
    fn broken_links_and_draining_nodes_are_avoided() {
        let mut placer = placer("aaaaa");
        placer.candidates.get_mut(&DiskId(1)).unwrap().reaches = Arc::default();
        placer
            .candidates
            .values_mut()
            .for_each(|candidate| _ = Arc::make_mut(&mut candidate.reaches).remove(&DiskId(1)));
        placer.candidates.get_mut(&DiskId(2)).unwrap().draining = true;
        assert_eq!(place(&mut placer, 3), [3, 4, 5]);
    }
}
