//! Errors that several kinds of request share, and above all: why a range is unavailable.
//!
//! A refusal names only the last thing that went wrong, such as "its segment is being replaced". The caller
//! needs the cause, such as two nodes being down, so that is worked out from the metadata and the heartbeats.

use waxwing_raft::{DiskId, Metadata, Range, Segment, State, Topic, TopicId};
use waxwing_storage::{self as storage, RangeId};

use crate::api::{Code, Error};
use crate::control::{Control, NoLeader};
use crate::range_log::ReadError;
use crate::replication::Refusal;

impl From<NoLeader> for Error {
    fn from(error: NoLeader) -> Self {
        Self::new(Code::NoLeader, error.to_string())
    }
}

pub(super) fn topic_deleted() -> Error {
    Error::new(Code::TopicNotFound, "the topic has been deleted")
}

pub(super) fn range_closed(range: &Range) -> Error {
    let children: Vec<_> = range.children.iter().map(RangeId::to_string).collect();
    let detail = format!("range {} is closed; its keys went to range {}", range.id, children.join(" and "));
    Error::new(Code::RangeClosed, detail)
}

pub(super) fn no_node(name: &str) -> Error {
    Error::new(Code::NodeNotFound, format!("no node is named {name:?}"))
}

/// Such a node's metadata grows stale, so its answers would be wrong, and its routing would fail.
pub(super) fn refuse_at_a_standstill(control: &Control) -> Result<(), Error> {
    match control.liveness.standstill() {
        Some(sickness) => Err(Error::new(Code::NotReady, format!("this node is sick: {sickness}; ask another"))),
        None => Ok(()),
    }
}

pub(super) fn unreadable(control: &Control, topic: TopicId, error: ReadError) -> Error {
    match error {
        ReadError::TopicDeleted => topic_deleted(),
        ReadError::NoLeader => NoLeader.into(),
        ReadError::Unavailable { range, refusal } => unavailable(control, topic, range, &refusal),
    }
}

/// Says why a range did not serve a request in time. `refusal` is the last that it gave.
pub(super) fn unavailable(control: &Control, topic: TopicId, range: RangeId, refusal: &Refusal) -> Error {
    if let Err(sick) = refuse_at_a_standstill(control) {
        return sick;
    }
    let metadata = control.metadata();
    let Some(topic) = metadata.topic(topic).filter(|topic| !topic.deleting) else { return topic_deleted() };
    let (code, why) = diagnose(control, &metadata, topic, range, refusal);
    Error::new(code, format!("range {range} of {} is unavailable: {why}", topic.name))
}

fn diagnose(
    control: &Control,
    metadata: &Metadata,
    topic: &Topic,
    range: RangeId,
    refusal: &Refusal,
) -> (Code, String) {
    let head = metadata.head(&topic[range]);
    // A range without a segment could get one on any of the members.
    let (nodes, needed) = match head {
        Some(head) => (head.replicas.clone(), head.ack_quorum),
        None => {
            (metadata.members().keys().copied().collect(), waxwing_raft::ack_quorum(metadata.wanted(&topic.settings)))
        }
    };
    let (working, down): (Vec<_>, Vec<_>) = nodes.iter().partition(|disk| control.liveness.is_working(**disk));
    let is_full = |disk: &DiskId| control.liveness.now().get(disk).is_some_and(|vitals| vitals.is_full);
    let full: Vec<_> = working.iter().copied().filter(is_full).collect();
    let is_leaderless = head.is_some_and(|head| !has_working_primary(control, metadata, head));
    let has_removed_node = nodes.iter().any(|disk| metadata.is_retired(*disk));

    if !full.is_empty() || *refusal == Refusal::Storage(storage::Error::Full) {
        let why = format!("the disk is full on {}; free some space, or shorten retention", names(metadata, &full));
        return (Code::DiskFull, why);
    }
    if working.len() < needed && !has_removed_node {
        let why = format!(
            "it has no quorum: it needs {needed} of {} nodes, and these are down or hung: {}; bring them back",
            nodes.len(),
            names(metadata, &down)
        );
        return (if is_leaderless { Code::RangeBlocked } else { Code::NoQuorum }, why);
    }
    if is_leaderless || *refusal == Refusal::Opening {
        let why =
            "its segment has yet to be failed over; try again, and if it lasts, `waxwing cluster status` says why";
        return (Code::RangeBlocked, why.into());
    }
    match refusal {
        Refusal::NoTime => (Code::Unavailable, refusal.to_string()),
        Refusal::NoQuorum | Refusal::Busy => (Code::NoQuorum, format!("{refusal}; try again")),
        _ => (Code::Unavailable, format!("{refusal}; try again")),
    }
}

/// Whether a segment is active, and the boot that leads it is up and has not come to a standstill.
pub(super) fn has_working_primary(control: &Control, metadata: &Metadata, segment: &Segment) -> bool {
    let is_same_boot = metadata.members().get(&segment.primary).is_some_and(|node| node.boot == Some(segment.boot));
    segment.state == State::Active && is_same_boot && control.liveness.is_working(segment.primary)
}

pub(super) fn names(metadata: &Metadata, nodes: &[DiskId]) -> String {
    let names: Vec<_> = nodes.iter().map(|disk| metadata.name_of(*disk)).collect();
    names.join(", ")
}
