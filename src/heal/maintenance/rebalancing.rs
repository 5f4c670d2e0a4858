//! Evening out the bytes that the nodes store, while the operator has a rebalance on.
//!
//! Only sealed segments can move, so the active ones that held records when it began are rolled first. Then copies go
//! from fuller nodes to emptier ones, a few at a time, and repair carries each move out.
//!
//! A copy moves only if the two nodes differ by more than its size. With 900 MiB on n1 and 300 on n4, one of 256
//! moves and leaves 644 and 556. Another would leave 388 and 812, which is worse, so it stays. Each move thus makes
//! the nodes more even than before, and a rebalance comes to an end.
//!
//! A copy also moves, whatever the nodes store, if that spreads its segment over more zones. No move spreads one over fewer.

use std::collections::BTreeMap;

use waxwing_raft::{Command, DiskId, Metadata, Segment};
use waxwing_storage::SegmentId;

use super::widening;
use crate::control::Placer;
use crate::heal::census::{Census, Condition};
use crate::heal::cluster::{Cluster, SegmentsByNode, ask_each};
use crate::heal::observation::Observation;
use crate::heal::pass::{Action, Pass, Planned};
use crate::heal::seams::Seams;

/// The most moves under way at once, and their size. A repair that comes up meanwhile may have to wait for them.
const MAX_MOVES: usize = 16;
const MAX_MOVING_BYTES: u64 = 512 << 20;
/// Two nodes are even enough if they differ by less than this fraction of the mean.
const TOLERANCE_DIVISOR: u64 = 20;

pub(super) async fn run(cluster: &Cluster<impl Seams>, pass: &mut Pass, observation: &Observation) {
    let Some(began_at) = cluster.seams.metadata().rebalance().began_at else { return };
    let with_records = find_unsealed_with_records(cluster, began_at).await;
    widening::roll_all(cluster, pass, with_records).await;

    let is_rolling = pass.attempts.iter().any(|attempt| attempt.action == Action::Roll);
    let plan = plan(cluster, observation, is_rolling);
    let moved = cluster.submit(pass, plan).await;
    pass.again |= !moved.is_empty();
}

/// The unsealed segments from before the rebalance that have records, and that some node has no copy of.
async fn find_unsealed_with_records(cluster: &Cluster<impl Seams>, began_at: SegmentId) -> Vec<SegmentId> {
    let mut by_primary = SegmentsByNode::new();
    let mut bases = BTreeMap::new();
    {
        let metadata = cluster.seams.metadata();
        let could_move =
            |segment: &&Segment| segment.id < began_at && segment.replicas.len() < metadata.members().len();
        for segment in metadata.unsealed().filter(could_move) {
            by_primary.entry(segment.primary).or_default().push(segment.id);
            bases.insert(segment.id, segment.base);
        }
    }
    let commit_points = |primary, segments| cluster.seams.commit_points(primary, segments);
    let replies = ask_each(by_primary, cluster.config.probe_timeout, commit_points).await;
    let with_records = replies.into_iter().filter(|reply| reply.value.offset > bases[&reply.segment]);
    with_records.map(|reply| reply.segment).take(cluster.config.heal_batch).collect()
}

/// The next moves, or else the command that ends the rebalance, if it is over.
fn plan(cluster: &Cluster<impl Seams>, observation: &Observation, is_rolling: bool) -> Vec<Planned> {
    let metadata = cluster.seams.metadata();
    let census = Census::new(cluster, &metadata, &observation.reports);
    let placer = cluster.placer(&metadata);
    let mut loads = Loads::of(&metadata);
    let mut plan = Vec::new();
    let mut is_waiting = is_rolling || loads.moves > 0;

    // The newest go first, since retention may soon drop the oldest.
    for segment in metadata.segments_from(SegmentId(0)).rev() {
        if loads.has_enough_moves() {
            break;
        }
        if loads.are_even() && placer.crowding(&segment.replicas) == 0 {
            continue;
        }
        let Some(best) = loads.best_move(&metadata, &placer, segment) else { continue };
        is_waiting = true;
        let copies = census.copies_of(segment);
        let is_whole = copies.nodes_where(|condition| condition == Condition::Settled).count() == copies.wanted;
        let is_at_rest = segment.replicas.len() == copies.wanted && segment.incoming.is_none();
        let can_arrive = placer.takes_copies(best.to) && !metadata.is_removing(best.to, segment.id);
        if is_whole && is_at_rest && can_arrive && observation.horizon.covers(segment.id) {
            loads.count(best);
            plan.push(best.planned(&metadata, segment));
        }
    }
    if !is_waiting && metadata.rebalance().began_at.is_some() {
        let command = Command::FinishRebalance { changes: metadata.rebalance().changes };
        plan.push(Planned { action: Action::Rebalance, segment: None, detail: "it is over".into(), command });
    }
    plan
}

#[derive(Clone, Copy)]
struct Move {
    from: DiskId,
    to: DiskId,
    bytes: u64,
}

impl Move {
    fn planned(self, metadata: &Metadata, segment: &Segment) -> Planned {
        let Self { from, to, .. } = self;
        Planned {
            action: Action::Rebalance,
            segment: Some(segment.id),
            detail: format!("its copy on {} is to move to {}", metadata.name_of(from), metadata.name_of(to)),
            command: Command::Move { segment: segment.id, revision: segment.revision, from, to },
        }
    }
}

/// What a move is good for. The first field weighs most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Gain {
    /// How many fewer of the segment's other copies share the moved one's zone afterwards.
    spread: isize,
    /// How many more bytes the node that gives stores than the one that takes.
    gap: i128,
}

/// The sealed bytes that each node will store once the moves so far are done. Draining nodes are left out.
struct Loads {
    bytes: BTreeMap<DiskId, u64>,
    tolerance: u64,
    moves: usize,
    moving_bytes: u64,
}

impl Loads {
    fn of(metadata: &Metadata) -> Self {
        let staying = metadata.members().iter().filter(|(_, member)| !member.draining);
        let bytes: BTreeMap<_, _> = staying.map(|(disk, member)| (*disk, member.bytes)).collect();
        let mean = bytes.values().sum::<u64>() / bytes.len().max(1) as u64;
        let mut loads = Self { bytes, tolerance: mean / TOLERANCE_DIVISOR, moves: 0, moving_bytes: 0 };
        for (&id, &from) in &metadata.rebalance().moves {
            let Some(segment) = metadata.segment(id) else { continue };
            let bytes = segment.seal().unwrap_or_default().bytes;
            // A new copy that is listed already counts in its node's total.
            loads.shift(from, segment.incoming, bytes);
        }
        loads
    }

    fn count(&mut self, Move { from, to, bytes }: Move) {
        self.shift(from, Some(to), bytes);
    }

    fn shift(&mut self, from: DiskId, to: Option<DiskId>, bytes: u64) {
        self.bytes.entry(from).and_modify(|load| *load = load.saturating_sub(bytes));
        if let Some(to) = to {
            self.bytes.entry(to).and_modify(|load| *load += bytes);
        }
        self.moves += 1;
        self.moving_bytes += bytes;
    }

    fn has_enough_moves(&self) -> bool {
        self.moves >= MAX_MOVES || self.moving_bytes >= MAX_MOVING_BYTES
    }

    fn are_even(&self) -> bool {
        let most = self.bytes.values().max().unwrap_or(&0);
        self.bytes.values().all(|load| most - load <= self.tolerance)
    }

    /// The move of one of a segment's copies that spreads it over the zones best, and then evens the nodes out most.
    fn best_move(&self, metadata: &Metadata, placer: &Placer, segment: &Segment) -> Option<Move> {
        let bytes = segment.seal().filter(|seal| seal.offset > segment.base && !segment.lost)?.bytes;
        if metadata.rebalance().moves.contains_key(&segment.id) {
            return None;
        }
        let mut best = None;
        // What a move must beat: the zones as they are, and a gap too small to be worth closing.
        let mut best_gain = Gain { spread: 0, gap: i128::from(bytes.max(self.tolerance)) };
        for (&from, &fuller) in self.bytes.iter().filter(|(disk, _)| segment.replicas.contains(disk)) {
            let others: Vec<DiskId> = segment.replicas.iter().copied().filter(|disk| *disk != from).collect();
            for (&to, &emptier) in self.bytes.iter().filter(|(disk, _)| !segment.replicas.contains(disk)) {
                let spread = placer.in_zone_of(from, &others) as isize - placer.in_zone_of(to, &others) as isize;
                let gain = Gain { spread, gap: i128::from(fuller) - i128::from(emptier) };
                if gain > best_gain {
                    best_gain = gain;
                    best = Some(Move { from, to, bytes });
                }
            }
        }
        best
    }
}
