//! Finding the topics and partitions that a request names, and checking that its client may use them.
//!
//! This node's metadata may be a moment behind, and a client that is falsely told that a topic does not exist may
//! skip records or give up. So before it refuses anything for what the metadata lacks, a node catches up. If it cannot,
//! it gives an error that makes the client ask elsewhere.

use std::cmp::Ordering;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use uuid::Uuid;
use waxwing_raft::{Metadata, NO_EPOCH, Role, Topic, TopicId};
use waxwing_storage::RangeId;

use super::Kafka;
use super::cluster::Leader;
use super::refused::Refused;
use crate::broker::{Freshness, Grant};

#[derive(Clone, Copy)]
pub(super) enum Named<'a> {
    Name(&'a str),
    Id(Uuid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Partition {
    pub topic: TopicId,
    pub range: RangeId,
}

/// The sender of one request.
pub(super) struct Caller<'a> {
    pub kafka: &'a Arc<Kafka>,
    pub grant: &'a Grant,
    /// The request's version.
    pub version: i16,
    /// `None` until the request has had the node try to catch up.
    freshness: Option<Freshness>,
}

impl Kafka {
    /// It is never zero, and is another for a new topic of the same name, or after a recovery.
    pub fn uuid_of(&self, topic: TopicId) -> Uuid {
        Uuid::from_u64_pair(self.broker.catalog.cluster_id().0, topic.0 + 1)
    }

    fn topic_with_uuid<'m>(&self, metadata: &'m Metadata, uuid: Uuid) -> Option<&'m Topic> {
        let id = TopicId(uuid.as_u64_pair().1.checked_sub(1)?);
        metadata.topic(id).filter(|_| self.uuid_of(id) == uuid)
    }

    /// Fails unless this node leads a partition, in the epoch that the client believes to be the current one.
    pub fn check_leads(&self, metadata: &Metadata, partition: Partition, epoch: i32) -> Result<(), Refused> {
        let topic = metadata.topic(partition.topic).filter(|topic| !topic.deleting && topic.can_have_partitions());
        let topic = topic.ok_or(ResponseError::UnknownTopicOrPartition)?;
        let current = metadata.epochs(topic.id, partition.range).current();
        let leads = metadata.leader_of(topic, partition.range) == Some(self.control.me);
        let error = match epoch.cmp(&current) {
            Ordering::Greater => ResponseError::UnknownLeaderEpoch,
            Ordering::Less if epoch != NO_EPOCH => ResponseError::FencedLeaderEpoch,
            _ if !leads || self.control.liveness.standstill().is_some() => ResponseError::NotLeaderOrFollower,
            _ => return Ok(()),
        };
        let leader = Leader::of(&self.control, metadata, topic, partition.range);
        Err(Refused { leader: leader.map(Box::new), ..error.into() })
    }

    /// For a partition that this node has failed to serve. The client then asks who leads it, and tries again.
    pub fn go_elsewhere(&self, partition: Partition) -> Refused {
        let checked = self.check_leads(&self.control.metadata(), partition, NO_EPOCH);
        checked.err().unwrap_or_else(|| ResponseError::NotLeaderOrFollower.into())
    }
}

impl<'a> Caller<'a> {
    pub fn new(kafka: &'a Arc<Kafka>, grant: &'a Grant, version: i16) -> Self {
        Self { kafka, grant, version, freshness: None }
    }

    /// Has the node try to catch up, once in each request.
    pub async fn refresh(&mut self) -> Freshness {
        match self.freshness {
            Some(freshness) => freshness,
            None => *self.freshness.insert(self.kafka.broker.catalog.try_to_catch_up().await),
        }
    }

    pub async fn topic(&mut self, role: Role, named: Named<'_>) -> Result<TopicId, Refused> {
        self.confirm(|caller, metadata| Ok(caller.topic_in(metadata, role, named)?.id)).await
    }

    pub async fn partition(&mut self, role: Role, named: Named<'_>, index: i32) -> Result<Partition, Refused> {
        self.confirm(|caller, metadata| caller.partition_in(metadata, role, named, index)).await
    }

    /// The same for a partition that this node must lead.
    pub async fn led_here(
        &mut self,
        role: Role,
        named: Named<'_>,
        index: i32,
        epoch: i32,
    ) -> Result<Partition, Refused> {
        self.confirm(|caller, metadata| {
            let partition = caller.partition_in(metadata, role, named, index)?;
            caller.kafka.check_leads(metadata, partition, epoch)?;
            Ok(partition)
        })
        .await
    }

    /// Looks at the metadata, and after a refusal looks again once that is up to date.
    async fn confirm<T>(&mut self, look: impl Fn(&Self, &Metadata) -> Result<T, Refused>) -> Result<T, Refused> {
        let found = look(self, &self.kafka.control.metadata());
        if found.is_ok() {
            return found;
        }
        let freshness = self.refresh().await;
        let is_unknown = |refused: &Refused| {
            matches!(refused.error, ResponseError::UnknownTopicOrPartition | ResponseError::UnknownTopicId)
        };
        match look(self, &self.kafka.control.metadata()) {
            Err(refused) if is_unknown(&refused) && freshness == Freshness::Unsure => Err(Refused::new(
                ResponseError::NotLeaderOrFollower,
                "this node cannot reach a majority of its cluster, so it cannot tell whether that exists",
            )),
            found => found,
        }
    }

    pub fn topic_in<'m>(&self, metadata: &'m Metadata, role: Role, named: Named<'_>) -> Result<&'m Topic, Refused> {
        let topic = match named {
            Named::Name(name) => {
                self.check_allowed(role, name)?;
                let topic = metadata.topic_named(name).filter(|topic| !topic.deleting);
                topic.ok_or(ResponseError::UnknownTopicOrPartition)?
            }
            Named::Id(uuid) => {
                let topic = self.kafka.topic_with_uuid(metadata, uuid).filter(|topic| !topic.deleting);
                let topic = topic.ok_or(ResponseError::UnknownTopicId)?;
                self.check_allowed(role, &topic.name)?;
                topic
            }
        };
        if !topic.can_have_partitions() {
            let message = format!(
                "topic {} has had several ranges, so Kafka's clients cannot use it; make one with partitions, and \
                 `waxwing topic copy` to that",
                topic.name
            );
            return Err(Refused::new(ResponseError::InvalidTopicException, message));
        }
        Ok(topic)
    }

    fn partition_in(
        &self,
        metadata: &Metadata,
        role: Role,
        named: Named<'_>,
        index: i32,
    ) -> Result<Partition, Refused> {
        let topic = self.topic_in(metadata, role, named)?;
        let range = u32::try_from(index).ok().and_then(|index| topic.range(RangeId(index)));
        Ok(Partition { topic: topic.id, range: range.ok_or(ResponseError::UnknownTopicOrPartition)?.id })
    }

    pub fn check_allowed(&self, role: Role, topic: &str) -> Result<(), Refused> {
        if self.grant.allows(role, Some(topic)) { Ok(()) } else { Err(ResponseError::TopicAuthorizationFailed.into()) }
    }

    /// Makes a topic of one range a topic of one partition, so that it will never be split under its clients.
    pub async fn fix_partitions(&self, topic: TopicId) -> Result<(), Refused> {
        let has_partitions =
            || self.kafka.control.metadata().topic(topic).is_some_and(|topic| topic.partitions().is_some());
        if has_partitions() {
            return Ok(());
        }
        match self.kafka.broker.topics.partition(topic, 1).await {
            Err(error) if !has_partitions() => Err(Refused::new(ResponseError::NotLeaderOrFollower, error.detail)),
            _ => Ok(()),
        }
    }
}
