//! The calling end of a connection.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use waxwing_raft::{DiskId, Format, codec};

use super::connection::{Connection, HANDSHAKE_TIMEOUT, Outbox};
use super::wire::{MAX_MESSAGE_BYTES, Message, tag};
use super::{Addresses, Body, ClusterId, Error, Lane, Method, NotSent, OnReply, Peers, Request, decode_reply};

/// A link refuses more requests of one kind while those unanswered carry this much. It bounds what a slow
/// node costs the caller, and what the caller can pile up on it. Kinds count apart, since a produce
/// is answered only once appends have been.
const MAX_UNANSWERED_BYTES: usize = 64 << 20;

/// The requests on one connection, from before it is dialled until it ends.
#[derive(Default)]
pub(super) struct Link {
    outbox: Outbox,
    calls: Mutex<Calls>,
    closed: CancellationToken,
}

#[derive(Default)]
struct Calls {
    last_id: u64,
    unanswered: BTreeMap<u64, Call>,
    /// The size of their payloads, by tag.
    bytes: BTreeMap<u8, usize>,
    ended: bool,
}

struct Call {
    done: OnReply,
    tag: u8,
    payload_bytes: usize,
}

/// A request under way.
pub(crate) enum Ticket {
    Local(oneshot::Sender<()>),
    #[allow(private_interfaces)]
    Remote(Arc<Link>, u64),
    Refused,
}

pub(super) struct Withdrawal(Ticket);

impl Ticket {
    pub(super) fn withdraw_on_drop(self) -> Withdrawal {
        Withdrawal(self)
    }
}

impl Drop for Withdrawal {
    fn drop(&mut self) {
        match std::mem::replace(&mut self.0, Ticket::Refused) {
            Ticket::Local(withdraw) => _ = withdraw.send(()),
            // The call stays counted until the other node answers it, if only to say that it gave up.
            Ticket::Remote(link, id) if link.calls.lock().unanswered.contains_key(&id) => {
                link.outbox.push(Message::bare(id, tag::WITHDRAWN));
            }
            Ticket::Remote(..) | Ticket::Refused => {}
        }
    }
}

impl Link {
    pub fn send(self: Arc<Self>, method: Method, body: Body, done: OnReply) -> Ticket {
        let tag = method as u8;
        let mut calls = self.calls.lock();
        if calls.ended || calls.bytes.get(&tag) >= Some(&MAX_UNANSWERED_BYTES) {
            let why = if calls.ended { NotSent::ConnectionEnded } else { NotSent::Backlog };
            drop(calls);
            done(Err(why.into()));
            return Ticket::Refused;
        }
        calls.last_id += 1;
        *calls.bytes.entry(tag).or_default() += body.payload.len();
        let id = calls.last_id;
        calls.unanswered.insert(id, Call { done, tag, payload_bytes: body.payload.len() });
        self.outbox.push(Message { id, tag, body });
        drop(calls);
        Ticket::Remote(self, id)
    }

    /// Whether every request on it has been answered.
    pub fn is_idle(&self) -> bool {
        self.calls.lock().unanswered.is_empty()
    }

    fn has_work(&self) -> bool {
        self.calls.lock().unanswered.values().any(|call| call.tag != Method::Ping as u8)
    }

    async fn run(&self, connection: Connection, peers: &Peers) -> io::Error {
        let deliver = |message: Message| {
            let mut calls = self.calls.lock();
            let call = calls.unanswered.remove(&message.id).ok_or_else(|| io::Error::other("a reply to no request"))?;
            *calls.bytes.entry(call.tag).or_default() -= call.payload_bytes;
            drop(calls);
            (call.done)(match message.tag {
                tag::REPLY => Ok(message.body),
                tag::DECLINED => {
                    Err(NotSent::Declined(String::from_utf8_lossy(&message.body.head).into_owned()).into())
                }
                _ => Err(Error::Unanswered),
            });
            Ok(())
        };
        let may_rest = || peers.are_many() && self.is_idle();
        connection.run(&self.outbox, MAX_MESSAGE_BYTES, may_rest, deliver).await
    }

    /// Ends the connection, whatever state it is in.
    pub fn close(&self) {
        self.closed.cancel();
    }

    fn end(&self, error: &Error) {
        let ended = std::mem::replace(&mut *self.calls.lock(), Calls { ended: true, ..Calls::default() });
        for call in ended.unanswered.into_values() {
            (call.done)(Err(error.clone()));
        }
    }
}

impl Peers {
    pub(super) fn link(&self, to: DiskId, lane: Lane) -> Arc<Link> {
        let mut links = self.0.links.lock();
        let link = links.entry((to, lane)).or_insert_with(|| {
            let link = Arc::<Link>::default();
            self.0.tasks.spawn(self.clone().carry(to, lane, link.clone()));
            link
        });
        link.clone()
    }

    async fn carry(self, to: DiskId, lane: Lane, link: Arc<Link>) {
        let error = match link.closed.run_until_cancelled(self.dial_member(to)).await {
            Some(Ok(connection)) => {
                let cause = link.closed.run_until_cancelled(link.run(connection, &self)).await;
                tracing::debug!(%to, ?lane, ?cause, "a peer connection ended");
                self.prompt(to);
                if lane == Lane::Control && self.are_many() {
                    self.close_idle_links(to);
                }
                Error::Unanswered
            }
            Some(Err(error)) => NotSent::Dial(error.into()).into(),
            None => NotSent::Rerouted.into(),
        };
        self.0.links.lock().retain(|_, current| !Arc::ptr_eq(current, &link));
        link.end(&error);
    }

    /// A connection at rest is slow to notice that its other end is gone, and would fail the next request.
    fn close_idle_links(&self, to: DiskId) {
        let links = self.0.links.lock();
        let idle = links.iter().filter(|((disk, _), link)| *disk == to && link.is_idle());
        idle.for_each(|(_, link)| link.close());
    }

    /// The nodes that owe this one an answer to more than a heartbeat.
    pub(super) fn awaited(&self) -> BTreeSet<DiskId> {
        let links = self.0.links.lock();
        links.iter().filter(|(_, link)| link.has_work()).map(|((disk, _), _)| *disk).collect()
    }

    async fn dial_member(&self, to: DiskId) -> io::Result<Connection> {
        match self.relays().get(&to) {
            Some(relay) => self.dial_through(*relay, to).await,
            None => self.dial_directly(to).await,
        }
    }

    pub(super) async fn dial_directly(&self, to: DiskId) -> io::Result<Connection> {
        let expects = Some((self.cluster_or_error()?, to));
        let mut failure = io::Error::other("it has no address");
        for address in self.addresses_of(to)? {
            match self.dial(&address, expects).await {
                Ok((connection, _)) => {
                    self.0.dial_failures.lock().remove(&to);
                    return Ok(connection);
                }
                Err(error) => failure = error,
            }
        }
        let cause = failure.to_string();
        if self.0.dial_failures.lock().insert(to, cause.clone()).as_ref() != Some(&cause) {
            let address = self.addresses_of(to)?.join(" or ");
            tracing::info!("the node at {address} cannot be dialled: {cause}");
        }
        Err(failure)
    }

    pub(super) fn cluster_or_error(&self) -> io::Result<ClusterId> {
        self.cluster().ok_or_else(|| io::Error::other("this node is not in a cluster yet"))
    }

    /// The addresses to try, in order. There is at least one.
    pub(super) fn addresses_of(&self, disk: DiskId) -> io::Result<Vec<String>> {
        let book = self.0.book.lock();
        let mut addresses = Vec::new();
        if let Some(Addresses { recorded, heard }) = book.get(&disk) {
            addresses.extend(heard.clone());
            let is_usable = !recorded.is_empty() && !self.0.forsaken.lock().contains(recorded);
            if is_usable && !addresses.contains(recorded) {
                addresses.push(recorded.clone());
            }
        }
        if addresses.is_empty() { Err(io::Error::other("its address is not known")) } else { Ok(addresses) }
    }

    /// Also returns the latest format that both nodes know.
    async fn dial(&self, address: &str, expects: Option<(ClusterId, DiskId)>) -> io::Result<(Connection, Format)> {
        let greet = async {
            let mut connection = Connection::new(self.0.env.network.connect(address).await?);
            self.introduce_self(&mut connection, expects).await.map(|format| (connection, format))
        };
        timeout(HANDSHAKE_TIMEOUT, greet).await?
    }

    /// Asks whichever node is at `address`, on a connection of its own.
    pub async fn call_as_stranger<R: Request>(&self, address: &str, request: &R) -> Result<Greeted<R::Reply>, Error> {
        let dialled = self.dial(address, None).await;
        let (connection, common_format) = dialled.map_err(|error| NotSent::Dial(error.into()))?;
        let link = Arc::<Link>::default();
        let (done, reply) = oneshot::channel();
        let body = Body { head: codec::encode(request).into(), ..Body::default() };
        link.clone().send(R::METHOD, body, Box::new(|reply| drop(done.send(reply))));
        tokio::select! {
            Ok(reply) = reply => Ok(Greeted { reply: decode_reply::<R>(reply?)?.0, common_format }),
            _ = link.run(connection, self) => Err(Error::Unanswered),
        }
    }
}

/// The answer to a stranger.
#[derive(Clone, Debug)]
pub(crate) struct Greeted<T> {
    pub reply: T,
    /// The latest format that both nodes know.
    pub common_format: Format,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forwarded_produces_cannot_use_up_the_room_that_their_own_replication_needs() {
        let link = Arc::<Link>::default();
        let body = Body { payload: vec![0; MAX_UNANSWERED_BYTES / 64].into(), ..Body::default() };
        let is_sent = |method| !matches!(link.clone().send(method, body.clone(), Box::new(drop)), Ticket::Refused);
        assert_eq!((0..100).filter(|_| is_sent(Method::Produce)).count(), 64);
        assert!(is_sent(Method::Append));
    }
}
