//! Connections: accepting them, and ending them without losing an answer.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::CONNECTION;
use axum::http::{HeaderMap, Request};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::any_service;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use super::socket::Socket;
use super::{allowing_origins, events, router};
use crate::api::{Code, Error, Outcome};
use crate::broker::{Broker, Shortages};
use crate::capacity::{Capacity, MAX_OVERFLOW, Places};
use crate::env::{ACCEPT_PAUSE, Listener, Network, Stream};

/// How long requests in flight have to finish at a stop. Their connections are then cut.
const STOP_GRACE: Duration = Duration::from_secs(15);
/// How long a closing connection goes on discarding what the client still sends.
const LINGER: Duration = Duration::from_secs(2);
/// How long a connection may be idle, or take over a request's head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
/// The same for a TLS handshake, and for the whole of a connection that is past the limit.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(5);
/// Bounds a request's head, and what one connection reads ahead.
const BUFFER_BYTES: usize = 128 << 10;
/// How long a connection past the limit is safe from being closed to make room for a newer one.
const OVERFLOW_GRACE: Duration = Duration::from_millis(25);
/// The routes that are answered past the limit too. A node that is full of clients must not be taken for dead.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];

/// Serves until `stop`. It then ends event streams and parked polls, and finishes the other requests in flight.
pub(crate) async fn serve(mut listener: Box<dyn Listener>, broker: Broker, places: Places, stop: CancellationToken) {
    let capacity = places.capacity;
    if capacity.is_short_of_files() {
        warn!("{}", capacity.explain());
    }
    let network = broker.env().network.clone();
    let shared = Arc::new(Shared { network, shortages: broker.pages.shortages(), crowded: Notify::new() });
    let origins = broker.config().cors_origins.clone();
    let router = router(broker, stop.clone());
    let refuser = allowing_origins(refuser(&router, capacity), origins);
    let serve_with = |router: &Router, stream| connection(shared.clone(), stream, router.clone(), stop.child_token());
    let mut connections = JoinSet::new();
    let mut overflow = Overflow::default();
    loop {
        if places.are_crowded() {
            shared.crowded.notify_waiters();
        }
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(ended) = connections.join_next() => ended.expect("a route panicked"),
            accepted = listener.accept() => match (accepted, places.try_take()) {
                (Ok(stream), Some(place)) => {
                    connections.spawn(place.hold_during(serve_with(&router, stream)));
                }
                (Ok(stream), None) => overflow.admit(serve_with(&refuser, stream)).await,
                (Err(error), _) => {
                    warn!(%error, "cannot accept an HTTP connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
    drop(listener);
    if timeout(STOP_GRACE, connections.join_all()).await.is_err() {
        warn!("cut HTTP connections that were still busy {STOP_GRACE:?} after the stop began");
    }
}

/// Answers one request on a connection past the limit: a probe as `router` does, and any other with a refusal.
fn refuser(router: &Router, capacity: Capacity) -> Router {
    let refusal = Error::new(Code::Overloaded, capacity.explain()).or_outcome(Outcome::None);
    let mut refuser = Router::new().fallback(async move |headers: HeaderMap| events::refuse(&headers, refusal));
    for probe in PROBES {
        refuser = refuser.route(probe, any_service(router.clone()));
    }
    refuser.layer(map_response(async |response: Response| ([(CONNECTION, "close")], response)))
}

/// The connections past the limit, the oldest first.
///
/// A newcomer takes the place of the oldest, so that clients who connect and say nothing cannot keep a probe out.
#[derive(Default)]
struct Overflow(VecDeque<Overflowing>);

struct Overflowing {
    accepted: Instant,
    task: AbortOnDropHandle<()>,
}

impl Overflow {
    async fn admit(&mut self, connection: impl Future<Output = ()> + Send + 'static) {
        let task = AbortOnDropHandle::new(tokio::spawn(async { _ = timeout(BRIEF_TIMEOUT, connection).await }));
        self.0.retain(|held| !held.task.is_finished());
        self.0.push_back(Overflowing { accepted: Instant::now(), task });
        if self.0.len() == MAX_OVERFLOW {
            self.close_oldest().await;
        }
    }

    /// Returns once its descriptor is free. Newer connections wait in the kernel's queue meanwhile, and hold none.
    async fn close_oldest(&mut self) {
        let Some(Overflowing { accepted, mut task }) = self.0.pop_front() else { return };
        if timeout_at(accepted + OVERFLOW_GRACE, &mut task).await.is_err() {
            task.abort();
            _ = task.await;
        }
    }
}

/// What all of a listener's connections have in common.
struct Shared {
    network: Arc<dyn Network>,
    shortages: Shortages,
    /// Notified while more than three quarters of the places for connections are taken.
    crowded: Notify,
}

/// Once `stop` is cancelled, the connection ends after its current request.
async fn connection(shared: Arc<Shared>, stream: Box<dyn Stream>, router: Router, stop: CancellationToken) {
    let Shared { network, shortages, crowded } = &*shared;
    let stream = match timeout(BRIEF_TIMEOUT, network.greet(stream)).await.unwrap_or_else(|late| Err(late.into())) {
        Ok(stream) => stream,
        Err(error) => return debug!(%error, "a TLS handshake failed"),
    };
    let mut socket = Socket::new(stream, stop.clone(), shortages.clone());
    let half_close = socket.half_close();
    let routes = TowerToHyperService::new(router);
    let service = service_fn(|request: Request<Incoming>| {
        half_close.note_request(request.headers());
        routes.call(request)
    });
    let served = {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(BUFFER_BYTES);
        let mut serving = pin!(builder.serve_connection(TokioIo::new(&mut socket), service));
        tokio::select! {
            biased;
            served = &mut serving => served,
            () = stop.cancelled() => {
                serving.as_mut().graceful_shutdown();
                tokio::select! {
                    biased;
                    served = serving => served,
                    // A client that has closed its half has most likely gone, and a live one needs its place.
                    () = crowded.notified() => return,
                }
            }
        }
    };
    if let Err(error) = served {
        return debug!(%error, "an HTTP connection broke");
    }
    // Closing on unread bytes resets the connection, and a client that is still sending a refused body would
    // never see why. However this ends, the connection is done with.
    let mut sink = tokio::io::sink();
    stop.run_until_cancelled(timeout(LINGER, tokio::io::copy(&mut socket, &mut sink))).await;
}
