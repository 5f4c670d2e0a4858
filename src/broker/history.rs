//! The cluster's history, in words.

use waxwing_raft::{Fitness, Happening, HistoryEntry};

use super::catalog::{Catalog, Freshness};
use super::summaries::page_size;
use crate::api::units::time_text;
use crate::api::{self, Error};

const DEFAULT_EVENTS: usize = 100;

/// It is wanted most in an outage, so a node that is sick or cut off gives what it has.
pub(super) async fn page(catalog: &Catalog, before: Option<u64>, limit: Option<u32>) -> Result<api::History, Error> {
    let limit = page_size(limit, DEFAULT_EVENTS)?;
    catalog.await_serving().await?;
    catalog.require_format_2("the history").await?;
    let freshness = catalog.try_to_catch_up().await;

    let metadata = catalog.control.metadata();
    let newest_first = metadata.history().entries.iter().rev();
    let mut entries = newest_first.filter(|entry| before.is_none_or(|before| entry.id < before));
    let events: Vec<_> = entries.by_ref().take(limit).map(describe).collect();
    let next = entries.next().and(events.last()).map(|last| last.id);
    Ok(api::History { events, next, complete: freshness == Freshness::Current })
}

fn describe(entry: &HistoryEntry) -> api::HistoryEvent {
    api::HistoryEvent {
        id: entry.id,
        time: time_text(entry.time).to_string(),
        last_time: time_text(entry.last_time).to_string(),
        kind: kind(&entry.event.what).to_owned(),
        count: entry.count,
        topic: entry.event.topic.clone(),
        node: entry.event.node.clone(),
        detail: sentence(entry),
    }
}

fn kind(what: &Happening) -> &str {
    match what {
        Happening::Joined | Happening::Restarted | Happening::Became(_) | Happening::WasLeaderless { .. } => "node",
        Happening::FailedOver { .. } | Happening::Blocked { .. } | Happening::Unblocked => "failover",
        Happening::Copied | Happening::Rebalanced => "repair",
        Happening::SealedByForce { .. } | Happening::DeclaredLost { .. } | Happening::Recovered => "loss",
        Happening::Other { kind, .. } => kind,
        _ => "operator",
    }
}

fn sentence(entry: &HistoryEntry) -> String {
    let count = entry.count;
    let node = entry.event.node.as_deref().unwrap_or_default();
    let topic = entry.event.topic.as_deref().unwrap_or("several topics");
    let is_one = count == 1;
    match &entry.event.what {
        Happening::Joined => format!("{node} joined the cluster."),
        Happening::Restarted => format!("{node} started again."),
        Happening::Became(Fitness::Well) => format!("{node} was well again."),
        Happening::Became(Fitness::Silent) => format!("{node} stopped answering."),
        Happening::Became(Fitness::Sick) => format!("{node} gave up its work, since its disk or its metadata lagged."),
        Happening::Became(Fitness::Full) => format!("{node} ran out of disk space."),
        Happening::WasLeaderless { seconds } => {
            format!(
                "{node} had been without a leader for about {seconds} s. What happened meanwhile may be missing here."
            )
        }
        Happening::Drain { is_on: true } => format!("A drain of {node} was begun."),
        Happening::Drain { is_on: false } => format!("The drain of {node} was cancelled."),
        Happening::Removed => format!("{node} was removed from the cluster."),
        Happening::Upgraded(format) => format!("The cluster was raised to format {format}."),
        Happening::Rebalance { is_on: true } => "A rebalance was begun.".into(),
        Happening::Rebalance { is_on: false } => "The rebalance was cancelled.".into(),
        Happening::Rebalanced => "The rebalance finished.".into(),
        Happening::Recovered => format!("The cluster was recovered from {node} alone. Records may have been lost."),
        Happening::FailedOver { cause } if is_one => {
            format!("A segment of {topic} that {node} led was failed over, since {cause}.")
        }
        Happening::FailedOver { cause } => {
            format!("{count} segments of {topic} that {node} led were failed over, each since {cause}.")
        }
        Happening::Copied if is_one => format!("{node} made a copy of a segment of {topic}."),
        Happening::Copied => format!("{node} made copies of {count} segments of {topic}."),
        Happening::Blocked { ranges: 1 } => "A range was blocked, and took no writes.".into(),
        Happening::Blocked { ranges } => format!("{ranges} ranges were blocked, and took no writes."),
        Happening::Unblocked => "No range was blocked any more.".into(),
        Happening::SealedByForce { range, end } => {
            format!("Range {range} of {topic} was sealed by force at offset {end}. Any later records were given up.")
        }
        Happening::DeclaredLost { segment } => format!("The records in segment {segment} of {topic} were given up."),
        Happening::Created if is_one => format!("The topic {topic} was created."),
        Happening::Created => format!("{count} topics were created."),
        Happening::Configured => format!("The settings of {topic} were changed."),
        Happening::Partitioned { count } => format!("The topic {topic} was raised to {count} partitions."),
        Happening::Deleted => format!("The topic {topic} was deleted."),
        Happening::Sealed { range } if is_one => {
            format!("Range {range} of {topic} was given a new segment on request.")
        }
        Happening::Sealed { range } => format!("Range {range} of {topic} was given {count} new segments on request."),
        Happening::Split { range } => format!("Range {range} of {topic} was split."),
        Happening::Merged { ranges: [first, second] } => format!("Ranges {first} and {second} of {topic} were merged."),
        Happening::GroupReset { group } => format!("The group {group} of {topic} was reset."),
        Happening::GroupDeleted { group } => format!("The group {group} of {topic} was deleted."),
        Happening::TokenCreated { token } => format!("The token {token} was created."),
        Happening::TokenRevoked { token } => format!("The token {token} was revoked."),
        Happening::Other { sentence, .. } => sentence.clone(),
    }
}
