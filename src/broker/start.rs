//! Turning a place that a reader names into a cursor.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;
use waxwing_raft::TopicId;
use waxwing_storage::{Millis, Offset, RangeId};

use super::catalog::{Catalog, PATIENCE, topic_in};
use super::cursor::{Cursor, Scope};
use super::errors::unreadable;
use crate::api::units::millis;
use crate::api::{Code, Error, Start};
use crate::peer::ClusterId;
use crate::range_log::{RangeLog, ReadError, pause};

#[derive(Clone)]
pub(crate) struct Starts {
    catalog: Catalog,
    log: RangeLog,
}

impl Starts {
    pub(super) fn new(catalog: Catalog, log: RangeLog) -> Self {
        Self { catalog, log }
    }

    /// The cursor that a read from `start` would begin with.
    pub async fn resolve(&self, topic: &str, start: &Start) -> Result<String, Error> {
        let topic = self.catalog.find_topic(topic).await?;
        let cursor = self.cursor_at(topic, start).await?;
        Ok(cursor.encode(self.catalog.cluster_id()))
    }

    pub(super) async fn cursor_at(&self, topic: TopicId, start: &Start) -> Result<Cursor, Error> {
        match start {
            Start::Cursor(text) => self.decode(topic, text).await,
            &Start::Offset { range, offset } => {
                self.catalog.find_range(topic, RangeId(range)).await?;
                let positions = [(RangeId(range), Offset(offset))].into();
                Ok(Cursor { topic, scope: Scope::Range, positions, forced_seals: self.forced_seals(topic) })
            }
            Start::Earliest => self.earliest(topic),
            Start::Latest => self.retry(topic, || self.latest(topic)).await,
            Start::Time(time) => self.since(topic, millis(*time)).await,
            Start::Ago(age) => {
                let age = age.as_millis().try_into().unwrap_or(i64::MAX);
                let time = self.catalog.control.clock.now().0.saturating_sub(age);
                self.since(topic, Millis(time)).await
            }
        }
    }

    /// Afterwards the local metadata has every range and every forced seal that the cursor knows of.
    pub(super) async fn decode(&self, topic: TopicId, text: &str) -> Result<Cursor, Error> {
        let cursor = match Cursor::decode(self.catalog.cluster_id(), text) {
            Ok(cursor) => cursor,
            Err(error) => return self.decode_from_before_recovery(topic, text)?.ok_or(error),
        };
        if cursor.topic != topic {
            // This node may be the one that is behind.
            self.catalog.refresh().await?;
            topic_in(&self.catalog.control.metadata(), topic)?;
            return Err(of_another_topic());
        }
        if let Some((newest, _)) = cursor.positions.last_key_value() {
            self.catalog.find_range(topic, *newest).await?;
        }
        if cursor.forced_seals > self.forced_seals(topic) {
            self.catalog.control.catch_up().await?;
        }
        Ok(cursor)
    }

    /// `None` if the text is no cursor of a cluster that this one was recovered from.
    fn decode_from_before_recovery(&self, topic: TopicId, text: &str) -> Result<Option<Cursor>, Error> {
        let metadata = self.catalog.control.metadata();
        for recovery in metadata.recoveries() {
            let Ok(mut cursor) = Cursor::decode(ClusterId(recovery.former_cluster), text) else { continue };
            let known = recovery.topics.get(&topic).filter(|_| cursor.topic == topic).ok_or_else(of_another_topic)?;
            if cursor.is_for_group() {
                // No group has epoch 0, so its member goes on from what was committed.
                return Ok(Some(Cursor { scope: Scope::Group(0), positions: BTreeMap::new(), ..cursor }));
            }
            let was_past_the_end = cursor.fit_to_recovery(topic_in(&metadata, topic)?, known);
            if !was_past_the_end {
                return Ok(Some(cursor));
            }
            if cursor.positions.is_empty() {
                return Err(Error::new(
                    Code::InvalidCursor,
                    "the cursor's range was lost when the cluster was recovered",
                ));
            }
            cursor.rewind(metadata.rewinds(topic));
            let detail = "this cursor had passed records that were lost when the cluster was recovered; go on from the \
                          cursor in this answer";
            let cursor = Some(cursor.encode(self.catalog.cluster_id()));
            return Err(Error { cursor, ..Error::new(Code::RecordsLost, detail) });
        }
        Ok(None)
    }

    /// How many seals have been forced in a topic. A new cursor takes this before its positions, so it misses none.
    fn forced_seals(&self, topic: TopicId) -> usize {
        self.catalog.control.metadata().rewinds(topic).len()
    }

    pub(super) fn earliest(&self, id: TopicId) -> Result<Cursor, Error> {
        let metadata = self.catalog.control.metadata();
        let topic = topic_in(&metadata, id)?;
        let positions = (0..topic.settings.ranges).map(|root| (RangeId(root), Offset(0))).collect();
        let mut cursor = Cursor { topic: id, scope: Scope::Topic, positions, forced_seals: metadata.rewinds(id).len() };
        cursor.skip_expired(topic);
        Ok(cursor)
    }

    async fn latest(&self, topic: TopicId) -> Result<Cursor, ReadError> {
        let forced_seals = self.forced_seals(topic);
        let positions = self.log.ends().latest(topic).await?;
        Ok(Cursor { topic, scope: Scope::Topic, positions, forced_seals })
    }

    async fn since(&self, topic: TopicId, time: Millis) -> Result<Cursor, Error> {
        self.catalog.refresh().await?;
        self.retry(topic, || self.first_since(topic, time)).await
    }

    /// Append times never go back along a line of ranges, so a range is entered only if all before it is older.
    async fn first_since(&self, id: TopicId, time: Millis) -> Result<Cursor, ReadError> {
        let mut cursor = self.earliest(id).map_err(|_| ReadError::TopicDeleted)?;
        let mut searched = BTreeSet::new();
        while let Some(range) = cursor.positions.keys().copied().find(|range| !searched.contains(range)) {
            searched.insert(range);
            let offset = self.log.ends().first_since(id, range, time).await?;
            let metadata = self.catalog.control.metadata();
            let topic = topic_in(&metadata, id).map_err(|_| ReadError::TopicDeleted)?;
            cursor.positions.insert(range, offset.max(topic[range].start));
            cursor.advance(topic);
        }
        Ok(cursor)
    }

    /// Repeats an attempt through a roll or a failover.
    async fn retry<F>(&self, topic: TopicId, attempt: impl Fn() -> F) -> Result<Cursor, Error>
    where
        F: Future<Output = Result<Cursor, ReadError>>,
    {
        let control = &self.catalog.control;
        let deadline = Instant::now() + PATIENCE;
        loop {
            let layout = control.metadata().layout();
            match attempt().await {
                Ok(cursor) => return Ok(cursor),
                Err(ReadError::Unavailable { .. }) if Instant::now() < deadline => pause(control, layout).await,
                Err(error) => return Err(unreadable(control, topic, error)),
            }
        }
    }
}

fn of_another_topic() -> Error {
    Error::new(Code::InvalidCursor, "the cursor belongs to another topic, or to a deleted one of this name")
}
