//! The record of one pass: what it planned, what took effect, and what it could not touch.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use waxwing_raft::{Command, Event, Rejection};
use waxwing_storage::SegmentId;

use crate::api::{HealAction, HealReport, Trouble};

/// The kinds of thing that the coordinator does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Action {
    /// Marks a segment `sealing`, after which its copies are fenced.
    Fence,
    /// Records where a segment ends.
    Seal,
    /// Gives a segment to a range that has none to write to.
    Open,
    /// Finishes the deletion of a topic.
    Delete,
    /// Drops segments that are past retention.
    Expire,
    /// Rolls a segment onto better replicas.
    Roll,
    /// Lets the last records of a thin segment be acknowledged.
    Release,
    /// Gives a copy the length of its seal.
    Cut,
    /// Has a copy read back and settled.
    Confirm,
    /// Changes which nodes hold a sealed segment.
    Reassign,
    /// Has a node make a whole copy from other nodes' frames.
    Rebuild,
    /// Begins to move a copy to an emptier node, or ends a rebalance.
    Rebalance,
    /// Gives a sealed segment up, on the operator's word.
    DeclareLost,
}

impl Action {
    /// The word for it in a [`HealReport`], in the metrics and in the log. Users rely on these.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fence => "fence",
            Self::Seal => "seal",
            Self::Open => "open",
            Self::Delete => "delete",
            Self::Expire => "expire",
            Self::Roll => "roll",
            Self::Release => "release",
            Self::Cut => "cut",
            Self::Confirm => "confirm",
            Self::Reassign => "reassign",
            Self::Rebuild => "copy",
            Self::Rebalance => "rebalance",
            Self::DeclareLost => "lose",
        }
    }
}

/// A command for the control plane, and how to tell the operator about it.
pub(super) struct Planned {
    pub action: Action,
    pub segment: Option<SegmentId>,
    pub detail: String,
    pub command: Command,
}

/// One thing that a pass tried to do.
#[derive(Debug)]
pub(super) struct Attempt {
    pub action: Action,
    pub segment: Option<SegmentId>,
    pub detail: String,
    /// Whether it is known to have taken effect.
    pub applied: bool,
}

/// What a pass has done so far.
#[derive(Default)]
pub(super) struct Pass {
    pub attempts: Vec<Attempt>,
    /// The ranges that take no writes, and that this pass could not safely help.
    pub blocked: Vec<Trouble>,
    /// There is more to do, so the next pass should not wait for the heal interval.
    pub again: bool,
    /// The control plane rejected one of this pass's commands.
    pub had_rejection: bool,
    /// When it last sealed a segment for a fault, and not only because its topic is being deleted.
    pub last_failover: Option<Instant>,
    /// How long each of its rolls took, from the halt to the seal.
    pub roll_times: Vec<Duration>,
    /// Its failovers and the copies that it had made, for the cluster's history.
    pub events: Vec<Event>,
}

impl Pass {
    /// The actions that took effect.
    pub fn applied(&self) -> impl Iterator<Item = Action> {
        self.attempts.iter().filter(|attempt| attempt.applied).map(|attempt| attempt.action)
    }

    pub fn changed_anything(&self) -> bool {
        self.applied().next().is_some()
    }

    /// Adds this pass to a report for the operator.
    pub fn add_to(self, report: &mut HealReport) {
        for Attempt { action, segment, detail, applied } in self.attempts {
            let action = action.name().to_owned();
            let segment = segment.map(|id| id.0);
            report.actions.push(HealAction { action, segment, detail, applied });
        }
        report.blocked.extend(self.blocked);
    }
}

/// Logs each kind of rejection once, since a command that is rejected in one pass often is in the next.
#[derive(Default)]
pub(super) struct RejectionLog {
    logged: Mutex<BTreeSet<(Action, RejectionKind)>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum RejectionKind {
    AlreadySealed,
    NotFound,
    Superseded,
    Other,
}

impl RejectionLog {
    pub fn log(&self, planned: &Planned, rejection: Rejection) {
        let kind = match rejection {
            Rejection::AlreadySealed(_) => RejectionKind::AlreadySealed,
            Rejection::NotFound => RejectionKind::NotFound,
            Rejection::Superseded => RejectionKind::Superseded,
            _ => RejectionKind::Other,
        };
        let is_first_of_its_kind = self.logged.lock().insert((planned.action, kind));
        if is_first_of_its_kind {
            let action = planned.action.name();
            tracing::info!(action, segment = ?planned.segment, "a heal command was rejected: {rejection}");
        }
    }

    /// Lets every kind be logged again.
    pub fn reset(&self) {
        self.logged.lock().clear();
    }
}
