//! One member of a group, and what it asks and is told. No I/O happens here.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;
use waxwing_raft::GenerationMember;

pub(super) type Answer<T> = oneshot::Sender<Result<T, ResponseError>>;

/// A joiner's share of the coordinator's memory. A member that is restored has none, since it is counted as stored.
pub(super) type Share = Option<Arc<OwnedSemaphorePermit>>;

/// Who a request says that it is from.
#[derive(Clone, Debug, Default)]
pub(super) struct Identity {
    pub member_id: String,
    pub instance_id: Option<String>,
}

/// A way of assigning partitions that a member knows, with what it wants under that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Protocol {
    pub name: String,
    pub subscription: Bytes,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Join {
    /// A new member's has the id that is being offered to it.
    pub identity: Identity,
    pub is_new: bool,
    pub client_id: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: String,
    /// The one that it likes best comes first.
    pub protocols: Vec<Protocol>,
    /// Its client knows to join again with the id that it is offered, so a lost answer leaves no phantom member.
    pub takes_offer: bool,
    /// Its client can be told that it leads, and that the assignments stand.
    pub can_skip_assigning: bool,
    pub share: Share,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Joined {
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    /// Only the leader is told of them.
    pub members: Vec<Subscriber>,
    pub skips_assigning: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Subscriber {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub subscription: Bytes,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Sync {
    pub identity: Identity,
    pub generation: i32,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// Only the leader's has any.
    pub assignments: Vec<(String, Bytes)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Synced {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Bytes,
}

pub(super) struct Member {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    pub last_heard: Instant,
    pub joining: Option<Answer<Joined>>,
    pub syncing: Option<Answer<Synced>>,
    /// Until it has asked for its assignment in this generation, when it must have.
    pub sync_by: Option<Instant>,
    _share: Share,
}

impl Member {
    /// A new coordinator gives each member a whole session in which to find it.
    pub fn restore(stored: &GenerationMember, protocol: &str, now: Instant) -> Self {
        Self {
            instance_id: stored.instance_id.clone(),
            client_id: stored.client_id.clone(),
            session_timeout: stored.session_timeout,
            rebalance_timeout: stored.rebalance_timeout,
            protocols: vec![Protocol { name: protocol.to_owned(), subscription: stored.subscription.clone() }],
            assignment: stored.assignment.clone(),
            last_heard: now,
            joining: None,
            syncing: None,
            sync_by: None,
            _share: None,
        }
    }

    pub fn to_stored(&self, protocol: &str) -> GenerationMember {
        GenerationMember {
            instance_id: self.instance_id.clone(),
            client_id: self.client_id.clone(),
            session_timeout: self.session_timeout,
            rebalance_timeout: self.rebalance_timeout,
            subscription: self.subscription(protocol).cloned().unwrap_or_default(),
            assignment: self.assignment.clone(),
        }
    }

    pub fn update(&mut self, join: Join, now: Instant) {
        self.instance_id = self.instance_id.take().or(join.identity.instance_id);
        self.client_id = join.client_id;
        self.session_timeout = join.session_timeout;
        self.rebalance_timeout = join.rebalance_timeout;
        self.protocols = join.protocols;
        self._share = join.share;
        self.last_heard = now;
    }

    /// `None` if it does not know that protocol.
    pub fn subscription(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|known| known.name == protocol).map(|known| &known.subscription)
    }

    /// When it is taken to be dead. `None` while it is the one who waits.
    pub fn deadline(&self) -> Option<Instant> {
        if self.joining.is_some() || self.syncing.is_some() {
            return None;
        }
        let session_end = self.last_heard + self.session_timeout;
        Some(self.sync_by.map_or(session_end, |sync_by| sync_by.min(session_end)))
    }

    /// Fails whatever it waits for.
    pub fn turn_away(&mut self, error: ResponseError) {
        if let Some(answer) = self.joining.take() {
            _ = answer.send(Err(error));
        }
        if let Some(answer) = self.syncing.take() {
            _ = answer.send(Err(error));
        }
    }
}

pub(super) fn size_of_all(protocols: &[Protocol]) -> usize {
    protocols.iter().map(|protocol| protocol.name.len() + protocol.subscription.len()).sum()
}
