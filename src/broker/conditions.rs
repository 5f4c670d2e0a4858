//! Appending only if a key has no record past a cursor.
//!
//! The primary has the last word, since it alone sees every append in order. But it knows only the keys that it has
//! appended lately. For an older cursor it answers **unproven**, and the rest is done here:
//!
//! 1. The log is searched for the key, from the cursor to the commit point, across segments, splits and merges.
//! 2. If there is no such record, the part is sent again with the place that the search reached.
//!
//! What lies before that place is committed, and can never change. What lies after it, the primary judges.
//!
//! If the search does find a record, that may be this very request, stored by an earlier attempt. So a named
//! producer's part is sent once more, to be accepted only as a repeat.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use waxwing_raft::TopicId;
use waxwing_storage::Batch;

use super::catalog::{Catalog, topic_in};
use super::cursor::{Cursor, Scope};
use super::delivery::Stored;
use super::key_space::key_point;
use super::read::{Pager, Searched};
use super::start::Starts;
use super::tombstones::unknowable;
use crate::api::{Code, Error, ProduceOptions};
use crate::replication::{KeyCondition, Precondition};

/// However short a request's timeout, its condition gets this long to be proven.
const MIN_PROOF_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Conditions {
    catalog: Catalog,
    starts: Starts,
    pages: Arc<Pager>,
}

/// The key has no record between the request's cursor and this one.
#[derive(Clone)]
pub(super) struct Unchanged {
    key: Bytes,
    cursor: Cursor,
}

impl Unchanged {
    pub fn precondition(&self) -> Precondition {
        let (range, since) = self.cursor.only_position();
        Precondition::KeyUnchanged(KeyCondition { range, since, forced_seals: self.cursor.forced_seals })
    }
}

impl Conditions {
    pub fn new(catalog: Catalog, starts: Starts, pages: Arc<Pager>) -> Self {
        Self { catalog, starts, pages }
    }

    /// `None` if the request has no such condition.
    pub async fn of(
        &self,
        topic: TopicId,
        batch: &Batch,
        options: &ProduceOptions,
    ) -> Result<Option<Unchanged>, Error> {
        let Some(text) = &options.unchanged_since else { return Ok(None) };
        if options.range.is_some() {
            return Err(Error::invalid("unchanged_since goes without range and expect, since the key picks the range"));
        }
        let key = only_key(batch)?;
        self.catalog.require_format_2("unchanged_since").await?;
        let mut cursor = self.starts.decode(topic, text).await?;
        let metadata = self.catalog.control.metadata();
        if topic_in(&metadata, topic)?.partitions() > Some(1) {
            let detail =
                "unchanged_since needs a topic of ranges, or of one partition, since any partition may have a key";
            return Err(Error::invalid(detail));
        }
        cursor.narrow_to_key(topic_in(&metadata, topic)?, key_point(&key))?;
        cursor.scope = Scope::Key { point: key_point(&key), has_met_key: true };
        // A cursor that has passed a forced seal stays as it is, for the search to report.
        let mut rewound = cursor.clone();
        let cursor = if rewound.rewind(metadata.rewinds(topic)).is_none() { rewound } else { cursor };
        Ok(Some(Unchanged { key, cursor }))
    }

    /// The cursor for the next append, after one that was acknowledged.
    pub fn cursor_after(&self, asked: &Unchanged, Stored { ack, precondition, .. }: Stored) -> String {
        let mut cursor = asked.cursor.clone();
        cursor.positions = [(ack.range, ack.first.plus(ack.count))].into();
        // A seal may have been forced while the request waited.
        if let Precondition::KeyUnchanged(accepted) = precondition {
            cursor.forced_seals = accepted.forced_seals;
        }
        cursor.encode(self.catalog.cluster_id())
    }

    /// Moves a condition up to the commit point, or finds that it does not hold.
    pub async fn prove(&self, condition: &Unchanged, deadline: Instant) -> Result<Unchanged, Error> {
        if Instant::now() >= deadline + MIN_PROOF_TIME {
            return Err(Error::new(Code::Unavailable, "the key could not be checked in time; try again"));
        }
        let key = &condition.key;
        let reached = match self.pages.search(condition.cursor.clone(), key, deadline).await {
            Ok(Searched::NoneUpTo(reached)) => reached,
            Ok(Searched::Found) => return Err(key_changed()),
            Err(Error { code, cursor: Some(_), .. }) => return Err(unknowable(code)),
            Err(error) => return Err(error),
        };
        self.pages.check_no_deletion_missed(&condition.cursor, key, deadline).await?;
        Ok(Unchanged { key: key.clone(), cursor: reached })
    }
}

fn only_key(batch: &Batch) -> Result<Bytes, Error> {
    const RULE: &str = "unchanged_since needs records that all have one key";
    let mut first = None;
    for (index, record) in batch.records().enumerate() {
        let Some(key) = record.key else { return Err(Error::invalid(format!("{RULE}, and record {index} has none"))) };
        if *first.get_or_insert(key) != key {
            return Err(Error::invalid(format!("{RULE}, and that of record {index} differs from the first")));
        }
    }
    first.map(Bytes::copy_from_slice).ok_or_else(|| Error::invalid(format!("{RULE}, and there is no record")))
}

pub(super) fn key_changed() -> Error {
    Error::new(
        Code::KeyChanged,
        "the key has a record past the cursor; read the key from that cursor, and decide again",
    )
}
