//! The replies that a primary owes, and what each is waiting for. No I/O happens here.
//!
//! | Reply | Waits until |
//! |---|---|
//! | An ack | The commit point covers all that was sequenced up to its part. |
//! | A rejection | The same, and a quorum check has passed, because it says where the log stands. |
//! | A quorum check | A round that began after the request has found an ack quorum unfenced. |
//! | A halt | The primary has stopped taking parts, and the commit point has reached its end. |
//!
//! Each queue is in the order of its ends and rounds, so only its front is ever looked at.

use std::collections::VecDeque;

use tokio::sync::oneshot;
use waxwing_storage::End;

use super::handle::Over;
use crate::replication::part::{Ack, ProduceReply, Rejected};
use crate::replication::refusal::Refusal;

pub(super) struct PendingAck {
    pub end: End,
    pub ack: Ack,
    pub reply: oneshot::Sender<ProduceReply>,
}

pub(super) struct PendingRejection {
    pub end: End,
    pub round: u64,
    pub rejected: Rejected,
    pub reply: oneshot::Sender<ProduceReply>,
}

pub(super) struct PendingCheck {
    pub round: u64,
    pub reply: oneshot::Sender<()>,
}

#[derive(Default)]
pub(super) struct Waiters {
    pub acks: VecDeque<PendingAck>,
    pub rejections: VecDeque<PendingRejection>,
    pub checks: VecDeque<PendingCheck>,
    pub halts: Vec<oneshot::Sender<End>>,
}

impl Waiters {
    /// The latest round that any reply waits for.
    pub fn awaited_round(&self) -> Option<u64> {
        let for_checks = self.checks.back().map(|check| check.round);
        let for_rejections = self.rejections.back().map(|rejection| rejection.round);
        for_checks.max(for_rejections)
    }

    /// Takes the next ack that `commit` covers.
    pub fn next_committed(&mut self, commit: End) -> Option<PendingAck> {
        self.acks.pop_front_if(|pending| pending.end <= commit)
    }

    /// Gives the replies that waited for a quorum check, now that `round` has passed.
    pub fn pass_round(&mut self, round: u64, commit: End) {
        while let Some(pending) = self.rejections.pop_front_if(|next| next.round <= round && next.end <= commit) {
            _ = pending.reply.send(ProduceReply::Rejected(pending.rejected));
        }
        while let Some(check) = self.checks.pop_front_if(|next| next.round <= round) {
            _ = check.reply.send(());
        }
    }

    pub fn finish_halts(&mut self, end: End) {
        for halt in self.halts.drain(..) {
            _ = halt.send(end);
        }
    }

    /// Drops the replies that nobody waits for any more. Acks need not be, since uncommitted bytes are bounded.
    pub fn drop_abandoned(&mut self) {
        self.rejections.retain(|pending| !pending.reply.is_closed());
        self.checks.retain(|check| !check.reply.is_closed());
        self.halts.retain(|halt| !halt.is_closed());
    }

    /// The seal decides: what lies inside it is stored, and what lies past it never will be.
    ///
    /// Returns the acks for what is stored. If the seal is not known, the parts go unanswered.
    pub fn finish(self, over: Over) -> Vec<PendingAck> {
        for pending in self.rejections {
            _ = pending.reply.send(ProduceReply::Refused(Refusal::Moved));
        }
        let Over::Sealed(seal) = over else { return Vec::new() };
        let (inside, past): (Vec<_>, Vec<_>) = self.acks.into_iter().partition(|pending| pending.end <= seal);
        for pending in past {
            _ = pending.reply.send(ProduceReply::Refused(Refusal::Moved));
        }
        inside
    }
}
