//! Moving sealed copies from fuller nodes to emptier ones, at the operator's request.
//!
//! A **move** only marks one replica of a segment as leaving, and names the node that is to make a copy. Repair does
//! the rest, as it does for a node that is draining. So the old copy goes only once the new one has been verified.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waxwing_storage::SegmentId;

use super::Metadata;
use super::ids::DiskId;
use super::rejection::{CommandResult, Rejection, require};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rebalance {
    /// How many times a rebalance has been begun or ended.
    pub changes: u64,
    /// While one is under way: the first segment that opened after it began.
    pub began_at: Option<SegmentId>,
    /// The last one was ended by the operator.
    pub was_cancelled: bool,
    /// For each segment that is being moved, the node that it leaves.
    pub moves: BTreeMap<SegmentId, DiskId>,
}

impl Metadata {
    pub fn rebalance(&self) -> &Rebalance {
        &self.added.rebalance
    }

    /// Ending a rebalance calls its moves off.
    pub(super) fn change_rebalance(&mut self, changes: u64, is_on: bool) -> CommandResult {
        let rebalance = &mut self.added.rebalance;
        require(changes == rebalance.changes, Rejection::Superseded)?;
        rebalance.changes += 1;
        rebalance.was_cancelled = !is_on;
        rebalance.began_at = is_on.then_some(self.next_segment);
        if !is_on {
            rebalance.moves.clear();
        }
        Ok(())
    }

    pub(super) fn finish_rebalance(&mut self, changes: u64) -> CommandResult {
        self.change_rebalance(changes, false)?;
        self.added.rebalance.was_cancelled = false;
        Ok(())
    }

    pub(super) fn begin_move(&mut self, id: SegmentId, revision: u64, from: DiskId, to: DiskId) -> CommandResult {
        require(self.added.rebalance.began_at.is_some(), Rejection::Superseded)?;
        let replicas = self.segment(id).ok_or(Rejection::NotFound)?.replicas.clone();
        require(replicas.contains(&from), Rejection::Superseded)?;
        self.reassign(id, revision, replicas, Some(to))?;
        self.added.rebalance.moves.insert(id, from);
        Ok(())
    }

    /// A move is over once its copy has left, or nothing is taking that copy's place any more.
    pub(super) fn forget_ended_moves(&mut self) {
        let mut moves = std::mem::take(&mut self.added.rebalance.moves);
        moves.retain(|id, from| {
            let Some(segment) = self.segments.get(id) else { return false };
            let wanted = self.wanted(&self.topics[&segment.topic].settings);
            let is_being_replaced = segment.incoming.is_some() || segment.replicas.len() > wanted;
            segment.replicas.contains(from) && is_being_replaced && !segment.lost
        });
        self.added.rebalance.moves = moves;
    }
}
