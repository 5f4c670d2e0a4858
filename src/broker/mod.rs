//! What a node does with a request, once it is no longer HTTP.
//!
//! Any node serves any request. It routes by its own metadata, which may be stale: a primary that
//! refuses a request, or a name that is not found, sends it back to look again.

mod cluster;
mod condition;
mod cursor;
mod describe;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gauges;
mod groups;
mod produce;
mod ranges;
mod read;
mod room;
mod start;
mod tokens;
mod topics;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use waxwing_raft::{Metadata, Range, Topic, TopicId};
use waxwing_storage::{self as storage, RangeId};

pub(crate) use self::read::Fetched;
use self::room::{Incoming, Room};
pub(crate) use self::room::{Permit, SMALL_BYTES};
pub(crate) use self::tokens::Grant;
use crate::Config;
use crate::api::names::check_name;
use crate::api::{Code, Error};
use crate::control::{Control, NoLeader};
use crate::env::Env;
use crate::replication::{Refusal, Replication};

/// How long a request waits for the node to be ready, or for a fault to pass.
const PATIENCE: Duration = Duration::from_secs(5);
/// A refused request looks again when the metadata changes, or else after this long.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Whether the local metadata has every change that was made before a request began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Freshness {
    Current,
    Unsure,
}

#[derive(Clone)]
pub(crate) struct Broker(Arc<Shared>);

pub(crate) struct Shared {
    control: Arc<Control>,
    pub replication: Arc<Replication>,
    ready: watch::Receiver<bool>,
    pub incoming: Incoming,
    /// The budget for pages that are not small.
    outgoing: Room,
    /// Counts requests that could go several ways, so that they take turns.
    turns: AtomicU64,
}

impl std::ops::Deref for Broker {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl From<NoLeader> for Error {
    fn from(error: NoLeader) -> Self {
        Self::new(Code::NoLeader, error.to_string())
    }
}

impl Broker {
    pub fn new(replication: Arc<Replication>, ready: watch::Receiver<bool>) -> Self {
        let control = replication.control.clone();
        let budget = control.config.max_inflight_bytes;
        let (incoming, outgoing, turns) = (Incoming::new(budget), Room::new(budget), control.env.random().into());
        let broker = Self(Arc::new(Shared { control, replication, ready, incoming, outgoing, turns }));
        broker.answer_scrapes();
        broker
    }

    pub fn is_ready(&self) -> bool {
        *self.ready.borrow()
    }

    pub fn config(&self) -> &Config {
        &self.control.config
    }

    pub fn env(&self) -> &Env {
        &self.control.env
    }

    async fn await_ready(&self) -> Result<(), Error> {
        self.await_serving().await?;
        self.refuse_at_a_standstill()
    }

    /// Such a node's metadata grows stale, so its answers would be wrong, and its routing would fail.
    fn refuse_at_a_standstill(&self) -> Result<(), Error> {
        match self.control.liveness.sickness().filter(|sickness| sickness.is_standstill()) {
            Some(sickness) => Err(Error::new(Code::NotReady, format!("this node is sick: {sickness}; ask another"))),
            None => Ok(()),
        }
    }

    /// For what an operator needs of a node even while it is sick.
    async fn await_serving(&self) -> Result<(), Error> {
        if self.is_ready() || matches!(timeout(PATIENCE, self.ready.clone().wait_for(|ready| *ready)).await, Ok(Ok(_)))
        {
            return Ok(());
        }
        Err(Error::new(Code::NotReady, "this node is not serving: it has yet to reach a majority of its cluster"))
    }

    /// Brings the local metadata up to date if that can be done, so that an answer shows the caller's
    /// own writes. Without a leader, what this node knows is the best there is.
    async fn refresh(&self) -> Result<Freshness, Error> {
        self.await_ready().await?;
        Ok(self.try_to_catch_up().await)
    }

    async fn try_to_catch_up(&self) -> Freshness {
        if !self.control.has_quorum() {
            return Freshness::Unsure;
        }
        let caught_up = timeout(PATIENCE / 5, self.control.catch_up()).await;
        if caught_up.is_ok_and(|outcome| outcome.is_ok()) { Freshness::Current } else { Freshness::Unsure }
    }

    /// The topic of this name. It is declared missing only from metadata that is up to date.
    async fn find_topic(&self, name: &str) -> Result<TopicId, Error> {
        self.await_ready().await?;
        let find = || self.control.metadata().topic_named(name).filter(|topic| !topic.deleting).map(|topic| topic.id);
        if let Some(topic) = find() {
            return Ok(topic);
        }
        check_name("topic", name)?;
        self.control.catch_up().await?;
        find().ok_or_else(|| {
            Error::new(
                Code::TopicNotFound,
                format!("there is no topic {name}; create it with a PUT, or `waxwing topic create`"),
            )
        })
    }

    /// Catches up if the local metadata does not have a range, which may be newer than it.
    async fn find_range(&self, topic: TopicId, range: RangeId) -> Result<(), Error> {
        let find = || range_in(topic_in(&self.control.metadata(), topic)?, range).map(drop);
        if find().is_err() {
            self.control.catch_up().await?;
        }
        find()
    }

    /// Waits until the layout is later than `seen`, or for a moment.
    async fn pause(&self, seen: u64) {
        _ = timeout(RETRY_PAUSE, self.control.layout().wait_for(|layout| *layout > seen)).await;
    }

    fn next_turn(&self) -> u64 {
        self.turns.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
    }

    /// Says why a range did not serve a request in time. `refusal` is the last that it gave.
    fn unavailable(&self, topic: TopicId, range: RangeId, refusal: &Refusal) -> Error {
        if let Err(sick) = self.refuse_at_a_standstill() {
            return sick;
        }
        let metadata = self.control.metadata();
        let mut live = self.control.liveness.now().clone();
        live.retain(|disk, _| !self.control.liveness.stands_still(*disk));
        let topic = match topic_in(&metadata, topic) {
            Ok(topic) => topic,
            Err(error) => return error,
        };
        let head = metadata.head(&topic[range]);
        let nodes: Vec<_> =
            head.map_or_else(|| metadata.members().keys().copied().collect(), |head| head.replicas.clone());
        let named = |which: &dyn Fn(_) -> bool| {
            nodes.iter().filter(|disk| which(**disk)).map(|disk| metadata.name_of(*disk)).collect::<Vec<_>>().join(", ")
        };
        let (down, full) =
            (named(&|disk| !live.contains_key(&disk)), named(&|disk| live.get(&disk).is_some_and(|node| node.is_full)));
        let needed = head.map_or(metadata.wanted(&topic.settings) / 2 + 1, |head| head.ack_quorum);
        let is_leaderless = head.is_some_and(|head| {
            let is_same_boot =
                metadata.members().get(&head.primary).is_some_and(|primary| primary.boot == Some(head.boot));
            head.state != waxwing_raft::State::Active || !is_same_boot || !live.contains_key(&head.primary)
        });
        let has_removed_node = nodes.iter().any(|disk| metadata.is_retired(*disk));
        let (code, why) = if !full.is_empty() || *refusal == Refusal::Storage(storage::Error::Full) {
            (Code::DiskFull, format!("the disk is full on {full}; free some space, or shorten retention"))
        } else if nodes.iter().filter(|disk| live.contains_key(disk)).count() < needed && !has_removed_node {
            let code = if is_leaderless { Code::RangeBlocked } else { Code::NoQuorum };
            (
                code,
                format!(
                    "it has no quorum: it needs {needed} of {} nodes, and these are down or hung: {down}; bring them back",
                    nodes.len()
                ),
            )
        } else if is_leaderless || *refusal == Refusal::Opening {
            (Code::RangeBlocked, "its segment cannot be sealed safely yet; `waxwing cluster status` says why".into())
        } else if *refusal == Refusal::NoTime {
            (Code::Unavailable, refusal.to_string())
        } else if matches!(refusal, Refusal::NoQuorum | Refusal::Busy) {
            (Code::NoQuorum, format!("{refusal}; try again"))
        } else {
            (Code::Unavailable, format!("{refusal}; try again"))
        };
        Error::new(code, format!("range {range} of {} is unavailable: {why}", topic.name))
    }
}

fn topic_in(metadata: &Metadata, id: TopicId) -> Result<&Topic, Error> {
    metadata
        .topic(id)
        .filter(|topic| !topic.deleting)
        .ok_or_else(|| Error::new(Code::TopicNotFound, "the topic has been deleted"))
}

fn range_in(topic: &Topic, id: RangeId) -> Result<&Range, Error> {
    topic.range(id).ok_or_else(|| Error::new(Code::RangeNotFound, format!("topic {} has no range {id}", topic.name)))
}

fn range_closed(range: &Range) -> Error {
    let children: Vec<_> = range.children.iter().map(RangeId::to_string).collect();
    Error::new(
        Code::RangeClosed,
        format!("range {} is closed; its keys went to range {}", range.id, children.join(" and ")),
    )
}
