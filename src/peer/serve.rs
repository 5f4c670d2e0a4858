//! The answering end of a connection, and the handlers behind it.

use std::collections::BTreeMap;
use std::io;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;
use waxwing_raft::{DiskId, codec};

use super::connection::{Connection, HANDSHAKE_TIMEOUT, Outbox};
use super::wire::{MAX_HANDSHAKE_BYTES, MAX_MESSAGE_BYTES, Message, tag};
use super::{Body, Error, Method, NotSent, OnReply, Peers, Request};
use crate::env::{ACCEPT_PAUSE, Listener, Stream};

/// How many connections may be in their handshake. The next waits to be accepted.
pub(crate) const MAX_HANDSHAKES: usize = 512;

pub(super) type Handler = Arc<dyn Fn(DiskId, Body, OwedReply) + Send + Sync>;

/// The duty to answer one request. Dropping it tells the caller that no answer will come.
pub(super) struct OwedReply {
    send: Option<OnReply>,
    withdrawn: oneshot::Receiver<()>,
}

impl OwedReply {
    fn new(send: OnReply) -> (Self, oneshot::Sender<()>) {
        let (withdraw, withdrawn) = oneshot::channel();
        (Self { send: Some(send), withdrawn }, withdraw)
    }

    fn give(&mut self, reply: Result<Body, Error>) {
        if let Some(send) = self.send.take() {
            send(reply);
        }
    }
}

impl Drop for OwedReply {
    fn drop(&mut self) {
        self.give(Err(Error::Unanswered));
    }
}

/// Answers one request, from any thread.
pub(crate) struct Responder<R>(OwedReply, PhantomData<R>);

impl<R: Request> Responder<R> {
    pub fn reply(mut self, reply: &R::Reply, payload: Bytes) {
        self.0.give(Ok(Body { head: codec::encode(reply).into(), payload }));
    }
}

/// One accepted connection.
#[derive(Default)]
struct Caller {
    outbox: Outbox,
    unanswered: Mutex<BTreeMap<u64, oneshot::Sender<()>>>,
}

impl Peers {
    /// Handles each request of one kind on the connection's own task, in order. It must not block.
    pub fn handle_in_order<R: Request>(
        &self,
        handler: impl Fn(DiskId, R, Bytes, Responder<R>) + Send + Sync + 'static,
    ) {
        let decoding = move |from, body: Body, mut owed: OwedReply| match codec::decode(&body.head) {
            Ok(request) => handler(from, request, body.payload, Responder(owed, PhantomData)),
            Err(error) => owed.give(Err(NotSent::Malformed(error).into())),
        };
        self.0.handlers.write().insert(R::METHOD as u8, Arc::new(decoding));
    }

    /// Calls `handler` for each request in order, and runs the future that it returns on a task of its own.
    /// That task is dropped if the caller stops waiting.
    pub fn handle_with_payload<S, R, F>(&self, state: &S, handler: impl Fn(S, R, Bytes) -> F + Send + Sync + 'static)
    where
        S: Clone + Send + Sync + 'static,
        R: Request,
        F: Future<Output = (R::Reply, Bytes)> + Send + 'static,
    {
        let state = state.clone();
        let tasks = self.0.tasks.clone();
        self.handle_in_order(move |_, request, payload, mut responder: Responder<R>| {
            let work = handler(state.clone(), request, payload);
            tasks.spawn(async move {
                tokio::select! {
                    biased;
                    (reply, payload) = work => responder.reply(&reply, payload),
                    Ok(()) = &mut responder.0.withdrawn => {}
                }
            });
        });
    }

    /// The same, for requests and replies without a payload.
    pub fn handle<S, R, F>(&self, state: &S, handler: impl Fn(S, R) -> F + Send + Sync + 'static)
    where
        S: Clone + Send + Sync + 'static,
        R: Request,
        F: Future<Output = R::Reply> + Send + 'static,
    {
        self.handle_with_payload(state, move |state, request, _| {
            let work = handler(state, request);
            async { (work.await, Bytes::new()) }
        });
    }

    pub(super) fn dispatch_locally(&self, method: Method, body: Body, done: OnReply) -> oneshot::Sender<()> {
        let (owed, withdraw) = OwedReply::new(done);
        self.dispatch(self.me(), method as u8, body, owed);
        withdraw
    }

    /// From now on, drops requests of these kinds and of no others.
    #[cfg(test)]
    pub fn ignore(&self, methods: &[Method]) {
        *self.0.ignored.lock() = methods.iter().map(|method| *method as u8).collect();
    }

    fn dispatch(&self, from: DiskId, tag: u8, body: Body, mut owed: OwedReply) {
        #[cfg(test)]
        if self.0.ignored.lock().contains(&tag) {
            return;
        }
        let handler = self.0.handlers.read().get(&tag).cloned();
        match handler {
            Some(handler) => handler(from, body, owed),
            None => owed.give(Err(NotSent::NoHandler.into())),
        }
    }

    pub async fn serve(self, mut listener: Box<dyn Listener>) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        while let Ok(permit) = handshakes.clone().acquire_owned().await {
            match listener.accept().await {
                Ok(stream) => {
                    let peers = self.clone();
                    self.0.tasks.spawn(async move {
                        let Err(cause) = peers.answer(stream, permit).await;
                        tracing::debug!(%cause, "a peer's connection ended");
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "the peer port cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    async fn answer(
        &self,
        stream: Box<dyn Stream>,
        permit: OwnedSemaphorePermit,
    ) -> io::Result<std::convert::Infallible> {
        let handshake = async {
            let mut connection = Connection::new(self.0.env.network.greet(stream).await?);
            self.admit(&mut connection).await.map(|hello| (connection, hello))
        };
        let (mut connection, hello) = timeout(HANDSHAKE_TIMEOUT, handshake).await??;
        drop(permit);
        let is_member = hello.expects.is_some();
        if is_member {
            self.hear_address(hello.from, &hello.address);
            self.prompt(hello.from);
            if let Some(to) = timeout(HANDSHAKE_TIMEOUT, connection.relay_request()).await?? {
                return Err(self.relay(connection, to).await);
            }
        }

        let caller = Arc::<Caller>::default();
        let deliver = |message: Message| match message.tag {
            _ if self.is_retired(hello.from) => Err(io::Error::other("its node was removed")),
            tag::WITHDRAWN => {
                caller.unanswered.lock().remove(&message.id).map(|withdraw| withdraw.send(()));
                Ok(())
            }
            tag if is_member || Method::is_for_strangers(tag) => {
                self.dispatch(hello.from, tag, message.body, caller.owe_reply(message.id));
                Ok(())
            }
            _ => Err(io::Error::other("a stranger sent a member's request")),
        };
        let limit = if is_member { MAX_MESSAGE_BYTES } else { MAX_HANDSHAKE_BYTES };
        let may_rest = || is_member && self.are_many() && caller.unanswered.lock().is_empty();
        let cause = connection.run(&caller.outbox, limit, may_rest, deliver).await;
        let orphans = std::mem::take(&mut *caller.unanswered.lock());
        orphans.into_values().for_each(|withdraw| _ = withdraw.send(()));
        Err(cause)
    }
}

impl Caller {
    fn owe_reply(self: &Arc<Self>, id: u64) -> OwedReply {
        let caller = self.clone();
        let (owed, withdraw) = OwedReply::new(Box::new(move |reply| {
            caller.unanswered.lock().remove(&id);
            caller.outbox.push(match reply {
                Ok(body) => Message { id, tag: tag::REPLY, body },
                Err(Error::NotSent(why)) => {
                    Message { id, tag: tag::DECLINED, body: Body { head: why.to_string().into(), ..Body::default() } }
                }
                Err(Error::Unanswered) => Message::bare(id, tag::ABANDONED),
            });
        }));
        self.unanswered.lock().insert(id, withdraw);
        owed
    }
}
