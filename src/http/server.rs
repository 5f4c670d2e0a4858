//! Connections: accepting them, and ending them without losing an answer.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::CONNECTION;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::router;
use crate::api::{Code, Error, Outcome};
use crate::broker::Broker;
use crate::env::{Listener, Network, Stream};

/// How long requests in flight have to finish at a stop. Their connections are then cut.
const STOP_GRACE: Duration = Duration::from_secs(15);
/// The pause after a failed accept, which usually means that file descriptors ran out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// How long a closing connection goes on discarding what the client still sends.
const LINGER: Duration = Duration::from_secs(2);
/// How long a connection may be idle, or take over a request's head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
/// The same for a TLS handshake, and for the whole of a connection that is past the limit.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(5);
/// Bounds a request's head, and what one connection reads ahead.
const BUFFER_BYTES: usize = 128 << 10;
/// How many connections past the limit are being told so. The next ones are just closed.
const MAX_REFUSING: usize = 256;

/// Serves until `stop`. It then ends event streams and parked polls, and finishes the other requests in flight.
pub(crate) async fn serve(mut listener: Box<dyn Listener>, broker: Broker, stop: CancellationToken) {
    let (limit, network) = (broker.config().max_connections, broker.env().network.clone());
    let crowded = Error::new(Code::Overloaded, format!("the node has {limit} connections, which is --max-connections"));
    let refuser = Router::new().fallback(async move || ([(CONNECTION, "close")], crowded.or_outcome(Outcome::None)));
    let (router, mut connections, mut refusing) = (router(broker, stop.clone()), JoinSet::new(), JoinSet::new());
    loop {
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(ended) = connections.join_next() => ended.expect("a route panicked"),
            Some(_) = refusing.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok(stream) if connections.len() < limit => {
                    connections.spawn(connection(network.clone(), stream, router.clone(), stop.child_token()));
                }
                Ok(stream) if refusing.len() < MAX_REFUSING => {
                    let refuse = connection(network.clone(), stream, refuser.clone(), stop.child_token());
                    refusing.spawn(timeout(BRIEF_TIMEOUT, refuse));
                }
                Ok(_) => {}
                Err(error) => {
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

async fn connection(network: Arc<dyn Network>, stream: Box<dyn Stream>, router: Router, stop: CancellationToken) {
    let mut stream = match timeout(BRIEF_TIMEOUT, network.greet(stream)).await.unwrap_or_else(|late| Err(late.into())) {
        Ok(stream) => stream,
        Err(error) => return debug!(%error, "a TLS handshake failed"),
    };
    let served = {
        let mut builder = http1::Builder::new();
        // hyper would read the system's clock for a Date header, and nothing here may be cached anyway.
        builder.auto_date_header(false);
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(BUFFER_BYTES);
        let mut serving = pin!(builder.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router)));
        tokio::select! {
            biased;
            served = &mut serving => served,
            () = stop.cancelled() => {
                serving.as_mut().graceful_shutdown();
                serving.await
            }
        }
    };
    if let Err(error) = served {
        return debug!(%error, "an HTTP connection broke");
    }
    // Closing on unread bytes resets the connection, and a client that is still sending a refused body would
    // never see why. However this ends, the connection is done with.
    let mut sink = tokio::io::sink();
    stop.run_until_cancelled(timeout(LINGER, tokio::io::copy(&mut stream, &mut sink))).await;
}
