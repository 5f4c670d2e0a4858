//! Requests and replies between nodes.
//!
//! A node dials each other node once for each [`Lane`], and sends any number of requests down a
//! connection without waiting. Requests arrive in the order sent; replies come in any order. Nothing
//! is retried here: when a connection ends, its unanswered requests fail, and the next one dials again.
//!
//! A node is its disk. Each connection proves the cluster's secret, its id and both disks' ids before
//! it carries anything, so a wiped node is never taken for the one that had its address.

mod connection;
mod dial;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod handshake;
mod heartbeats;
mod liveness;
mod pulse;
mod relay;
mod serve;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use waxwing_raft::{DiskId, Format, codec};

pub(crate) use self::dial::Greeted;
pub(crate) use self::liveness::Vitals;
pub(crate) use self::liveness::{Live, Liveness};
pub(crate) use self::pulse::{Pulse, Sickness};
pub(crate) use self::serve::{MAX_HANDSHAKES, Responder};
pub(crate) use self::wire::{ClusterId, Method};
use crate::env::Env;
use crate::tasks::Tasks;

/// Traffic that must not queue behind the other kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    /// Raft, heartbeats, probes and fences: small and urgent.
    Control,
    /// Records on their way in.
    Write,
    /// Records on their way out, repairs and snapshots.
    Read,
}

pub(crate) trait Request: Serialize + DeserializeOwned + Send + Sync + 'static {
    const METHOD: Method;
    const LANE: Lane;
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}

/// Declares a type as the [`Request`] of the [`Method`] with its name.
macro_rules! request {
    ($name:ident on $lane:ident => $reply:ty) => {
        impl $crate::peer::Request for $name {
            const METHOD: $crate::peer::Method = $crate::peer::Method::$name;
            const LANE: $crate::peer::Lane = $crate::peer::Lane::$lane;
            type Reply = $reply;
        }
        #[cfg(any(test, fuzzing))]
        impl $crate::peer::fuzz::Declared for $crate::peer::fuzz::Tag<{ $crate::peer::Method::$name as u8 }> {
            const READERS: $crate::peer::fuzz::Readers = $crate::peer::fuzz::readers::<$name, $reply>();
        }
    };
}
pub(crate) use request;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The other node certainly did not act on the request.
    #[error(transparent)]
    NotSent(#[from] NotSent),
    #[error("the connection ended before the answer")]
    Unanswered,
}

/// Why a request never reached a handler.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum NotSent {
    #[error("the cluster's format does not have that request")]
    LaterFormat,
    #[error("{0}")]
    Dial(Arc<io::Error>),
    #[error("its connection has just ended")]
    ConnectionEnded,
    #[error("it is too far behind")]
    Backlog,
    #[error("the way to it has changed")]
    Rerouted,
    #[error("it is not ready for that request")]
    NoHandler,
    #[error("it cannot read the request: {0}")]
    Malformed(codec::DecodeError),
    /// One of the last two, on the other node. It may run another release, so the reason comes in its own words.
    #[error("{0}")]
    Declined(String),
}

/// An encoded request or reply, and bytes that travel beside it without being copied.
#[derive(Clone, Debug, Default)]
struct Body {
    head: Bytes,
    payload: Bytes,
}

type OnReply = Box<dyn FnOnce(Result<Body, Error>) + Send>;

/// Where a node can be dialled. What it last said itself may be newer or older than the record.
#[derive(Default)]
struct Addresses {
    recorded: String,
    heard: Option<String>,
}

struct Shared {
    me: DiskId,
    address: String,
    cluster: OnceLock<ClusterId>,
    format: Mutex<Format>,
    env: Env,
    tasks: Tasks,
    handlers: RwLock<BTreeMap<u8, serve::Handler>>,
    book: Mutex<BTreeMap<DiskId, Addresses>>,
    /// Recorded addresses that must not be dialled.
    forsaken: Mutex<BTreeSet<String>>,
    retired: Mutex<BTreeSet<DiskId>>,
    links: Mutex<BTreeMap<(DiskId, Lane), Arc<dial::Link>>>,
    relays: Mutex<BTreeMap<DiskId, DiskId>>,
    /// Why each node could not be dialled, until it next can.
    dial_failures: Mutex<BTreeMap<DiskId, String>>,
    /// The nodes that get heartbeats. Notifying one has it asked at once.
    watched: Mutex<BTreeMap<DiskId, Arc<Notify>>>,
    /// The control plane's voters, which hear first of a node that has fallen silent.
    voters: Mutex<BTreeSet<DiskId>>,
    expelled: CancellationToken,
    #[cfg(test)]
    ignored: Mutex<Vec<u8>>,
}

#[derive(Clone)]
pub(crate) struct Peers(Arc<Shared>);

impl Peers {
    /// `address` is where other nodes can dial this one.
    pub fn new(me: DiskId, address: String, env: Env, tasks: Tasks) -> Self {
        Self(Arc::new(Shared {
            me,
            address,
            env,
            tasks,
            cluster: OnceLock::new(),
            format: Mutex::default(),
            relays: Mutex::default(),
            dial_failures: Mutex::default(),
            handlers: RwLock::default(),
            book: Mutex::default(),
            forsaken: Mutex::default(),
            retired: Mutex::default(),
            links: Mutex::default(),
            watched: Mutex::default(),
            voters: Mutex::default(),
            expelled: CancellationToken::new(),
            #[cfg(test)]
            ignored: Mutex::default(),
        }))
    }

    pub fn me(&self) -> DiskId {
        self.0.me
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.0.cluster.get().copied()
    }

    /// Until this is called, the node only talks as a stranger.
    pub fn set_cluster(&self, cluster: ClusterId) {
        assert_eq!(*self.0.cluster.get_or_init(|| cluster), cluster, "a node belongs to one cluster");
    }

    /// The cluster's format, as far as this node knows. It sends nothing of a later one.
    pub fn format(&self) -> Format {
        *self.0.format.lock()
    }

    pub fn raise_format(&self, format: Format) {
        let mut known = self.0.format.lock();
        *known = format.max(*known);
    }

    /// Why a node could not be dialled at the last attempt.
    pub fn dial_failure(&self, disk: DiskId) -> Option<String> {
        self.0.dial_failures.lock().get(&disk).cloned()
    }

    fn is_retired(&self, disk: DiskId) -> bool {
        self.0.retired.lock().contains(&disk)
    }

    pub fn record_address(&self, disk: DiskId, address: &str) {
        address.clone_into(&mut self.0.book.lock().entry(disk).or_default().recorded);
    }

    /// Records an address only if there is none yet.
    pub fn suggest_address(&self, disk: DiskId, address: &str) {
        let mut book = self.0.book.lock();
        if book.get(&disk).is_none_or(|known| known.recorded.is_empty()) {
            address.clone_into(&mut book.entry(disk).or_default().recorded);
        }
    }

    /// Notes where a node has just been found. That is tried before its recorded address.
    pub fn hear_address(&self, disk: DiskId, address: &str) {
        self.0.book.lock().entry(disk).or_default().heard = Some(address.to_owned());
    }

    /// From now on these addresses are dialled only if a node is heard to be at one.
    pub fn forsake(&self, addresses: BTreeSet<String>) {
        *self.0.forsaken.lock() = addresses;
    }

    /// Refuses a disk from now on, and tells it why.
    pub fn retire(&self, disk: DiskId) {
        self.0.retired.lock().insert(disk);
        if disk == self.me() {
            self.0.expelled.cancel();
        }
    }

    /// Resolves if this node turns out to have been removed from its cluster.
    pub async fn expelled(&self) {
        self.0.expelled.cancelled().await;
    }

    /// Drops the handlers, which hold the rest of the node.
    pub fn close(&self) {
        self.0.handlers.write().clear();
    }

    /// Queues a request now, and calls `done` with the reply. `done` may run before this returns.
    pub fn send<R: Request>(
        &self,
        to: DiskId,
        request: &R,
        payload: Bytes,
        done: impl FnOnce(Result<(R::Reply, Bytes), Error>) + Send + 'static,
    ) -> dial::Ticket {
        let body = Body { head: codec::encode(request).into(), payload };
        let done: OnReply = Box::new(|reply: Result<Body, Error>| done(reply.and_then(decode_reply::<R>)));
        if to == self.me() {
            return dial::Ticket::Local(self.dispatch_locally(R::METHOD, body, done));
        }
        if R::METHOD.format() > self.format() {
            done(Err(NotSent::LaterFormat.into()));
            return dial::Ticket::Refused;
        }
        self.link(to, R::LANE).send(R::METHOD, body, done)
    }

    /// Queues a request with a payload now. The future waits for the reply, and dropping it withdraws the request.
    pub fn exchange<R: Request>(
        &self,
        to: DiskId,
        request: &R,
        payload: Bytes,
    ) -> impl Future<Output = Result<(R::Reply, Bytes), Error>> + use<R> {
        let (done, reply) = oneshot::channel();
        let ticket = self.send(to, request, payload, |reply| _ = done.send(reply));
        let withdrawal = ticket.withdraw_on_drop();
        async {
            let _withdrawal = withdrawal;
            reply.await.unwrap_or(Err(Error::Unanswered))
        }
    }

    /// `None` if there is no answer in time, for whatever reason.
    pub async fn exchange_within<R: Request>(
        &self,
        limit: Duration,
        to: DiskId,
        request: &R,
        payload: Bytes,
    ) -> Option<(R::Reply, Bytes)> {
        let exchanged = tokio::time::timeout(limit, self.exchange(to, request, payload)).await.ok()?;
        exchanged.ok()
    }

    pub async fn call<R: Request>(&self, to: DiskId, request: &R) -> Result<R::Reply, Error> {
        Ok(self.exchange(to, request, Bytes::new()).await?.0)
    }

    /// `None` if there is no answer in time, for whatever reason.
    pub async fn call_within<R: Request>(&self, limit: Duration, to: DiskId, request: &R) -> Option<R::Reply> {
        let (reply, _) = self.exchange_within(limit, to, request, Bytes::new()).await?;
        Some(reply)
    }
}

fn decode_reply<R: Request>(body: Body) -> Result<(R::Reply, Bytes), Error> {
    match codec::decode(&body.head) {
        Ok(reply) => Ok((reply, body.payload)),
        Err(error) => {
            tracing::warn!(method = ?R::METHOD, %error, "a peer's reply is malformed");
            Err(Error::Unanswered)
        }
    }
}
