//! Holding an ack back while too few disks have its records.
//!
//! A failover that cannot fill enough copies records a **thin** seal. The records in its tail are in the
//! log, but perhaps on one disk only, so being inside a seal is not enough for an ack. It waits until
//! repair has copied the tail. That holds for the old primary's first ack, and for a successor's ack of
//! a duplicate.

use std::sync::Arc;

use waxwing_raft::TopicId;
use waxwing_storage::Offset;

use super::waiters::PendingAck;
use crate::control::Control;
use crate::replication::part::{Ack, ProduceReply};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Copied {
    Enough,
    NotYet,
    /// The operator has given the records up.
    Never,
}

fn copied(control: &Control, topic: TopicId, ack: Ack) -> Copied {
    let last = Offset(ack.first.plus(ack.count).0.saturating_sub(1));
    match control.metadata().thin_tail_at(topic, ack.range, last) {
        None => Copied::Enough,
        Some(thin) if thin.lost => Copied::Never,
        Some(_) => Copied::NotYet,
    }
}

/// Gives an ack for records inside a seal: at once, or when they have their copies. Lost records go unanswered.
pub(super) fn ack_once_copied(control: &Arc<Control>, topic: TopicId, pending: PendingAck) {
    let PendingAck { ack, mut reply, .. } = pending;
    if copied(control, topic, ack) == Copied::Enough {
        _ = reply.send(ProduceReply::Acked(ack));
        return;
    }
    let tasks = &control.tasks;
    let control = control.clone();
    tasks.spawn(async move {
        let mut layout = control.layout();
        tokio::select! {
            biased;
            () = reply.closed() => {}
            _ = layout.wait_for(|_| copied(&control, topic, ack) != Copied::NotYet) => {}
        }
        if copied(&control, topic, ack) == Copied::Enough {
            _ = reply.send(ProduceReply::Acked(ack));
        }
    });
}
