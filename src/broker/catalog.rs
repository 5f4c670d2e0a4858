//! Looking topics and ranges up in this node's metadata, once the node is fit to answer from it.
//!
//! The metadata may be a moment behind. A name that it has is taken at its word. A name that it lacks may
//! have just been created through another node, so the node catches up before it says that there is none.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use waxwing_raft::{Format, Metadata, Range, Topic, TopicId};
use waxwing_storage::RangeId;

use super::errors::{refuse_at_a_standstill, topic_deleted};
use crate::api::names::check_name;
use crate::api::{Code, Error};
use crate::control::Control;
use crate::peer::ClusterId;

/// How long a request waits for the node to be ready, or for a fault to pass.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
/// How long a description waits to be up to date. It is wanted most in an outage, so it does not wait long.
pub(super) const BRIEF_PATIENCE: Duration = Duration::from_secs(1);

/// Whether the local metadata has every change that was made before a request began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    Current,
    Unsure,
}

#[derive(Clone)]
pub(crate) struct Catalog {
    pub control: Arc<Control>,
    serving: watch::Receiver<bool>,
}

impl Catalog {
    pub fn new(control: Arc<Control>, serving: watch::Receiver<bool>) -> Self {
        Self { control, serving }
    }

    pub fn is_serving(&self) -> bool {
        *self.serving.borrow()
    }

    /// For what an operator needs of a node even while it is sick.
    pub async fn await_serving(&self) -> Result<(), Error> {
        if !self.is_serving() {
            _ = timeout(PATIENCE, self.serving.clone().wait_for(|serving| *serving)).await;
        }
        if self.is_serving() {
            return Ok(());
        }
        Err(Error::new(Code::NotReady, "this node is not serving: it has yet to reach a majority of its cluster"))
    }

    /// For everything else.
    pub async fn await_ready(&self) -> Result<(), Error> {
        self.await_serving().await?;
        refuse_at_a_standstill(&self.control)
    }

    /// Brings the local metadata up to date, or fails.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.await_ready().await?;
        Ok(self.control.catch_up().await?)
    }

    /// Brings the local metadata up to date if that can be done, so that an answer shows the caller's
    /// own writes. Without a leader, what this node knows is the best there is.
    pub async fn refresh(&self) -> Result<Freshness, Error> {
        self.await_ready().await?;
        Ok(self.try_to_catch_up().await)
    }

    pub async fn try_to_catch_up(&self) -> Freshness {
        if !self.control.has_quorum() {
            return Freshness::Unsure;
        }
        let caught_up = timeout(BRIEF_PATIENCE, self.control.catch_up()).await;
        if caught_up.is_ok_and(|result| result.is_ok()) { Freshness::Current } else { Freshness::Unsure }
    }

    pub async fn find_topic(&self, name: &str) -> Result<TopicId, Error> {
        self.await_ready().await?;
        if let Some(topic) = self.topic_named(name) {
            return Ok(topic);
        }
        check_name("topic", name)?;
        self.control.catch_up().await?;
        self.topic_named(name).ok_or_else(|| {
            let detail = format!("there is no topic {name}; create it with a PUT, or `waxwing topic create`");
            Error::new(Code::TopicNotFound, detail)
        })
    }

    fn topic_named(&self, name: &str) -> Option<TopicId> {
        self.control.metadata().topic_named(name).filter(|topic| !topic.deleting).map(|topic| topic.id)
    }

    /// Once this has succeeded, the range is in the local metadata for as long as its topic is.
    pub async fn find_range(&self, topic: TopicId, range: RangeId) -> Result<(), Error> {
        if self.has_range(topic, range).is_err() {
            self.control.catch_up().await?;
        }
        self.has_range(topic, range)
    }

    fn has_range(&self, topic: TopicId, range: RangeId) -> Result<(), Error> {
        let metadata = self.control.metadata();
        range_in(topic_in(&metadata, topic)?, range)?;
        Ok(())
    }

    /// `feature` is the subject of a sentence.
    pub async fn require_format_2(&self, feature: &str) -> Result<(), Error> {
        if self.control.metadata().format() < Format::TWO {
            self.catch_up().await?;
        }
        if self.control.metadata().format() < Format::TWO {
            let detail = format!("{feature} needs format 2; raise the cluster's with `waxwing cluster upgrade`");
            return Err(Error::new(Code::UpgradeRequired, detail));
        }
        Ok(())
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.control.peers.cluster().expect("a node that is ready is in a cluster")
    }
}

pub(super) fn topic_in(metadata: &Metadata, id: TopicId) -> Result<&Topic, Error> {
    metadata.topic(id).filter(|topic| !topic.deleting).ok_or_else(topic_deleted)
}

pub(super) fn range_in(topic: &Topic, id: RangeId) -> Result<&Range, Error> {
    topic.range(id).ok_or_else(|| Error::new(Code::RangeNotFound, format!("topic {} has no range {id}", topic.name)))
}
