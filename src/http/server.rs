//! Connections: accepting them, and ending them without losing an answer.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::{Api, router};
use crate::broker::Broker;
use crate::env::{Listener, Stream};

/// How long requests in flight have to finish at a stop. Their connections are then cut.
const STOP_GRACE: Duration = Duration::from_secs(15);
/// The pause after a failed accept, which usually means that file descriptors ran out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// How long a closing connection goes on discarding what the client still sends.
const LINGER: Duration = Duration::from_secs(2);

/// Serves until `stop`. It then ends event streams and parked polls, and finishes the other requests in flight.
pub(crate) async fn serve(mut listener: Box<dyn Listener>, broker: Broker, stop: CancellationToken) {
    let router = router(Api { broker, stop: stop.clone() });
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(ended) = connections.join_next() => ended.expect("a route panicked"),
            accepted = listener.accept() => match accepted {
                Ok(stream) => drop(connections.spawn(connection(stream, router.clone(), stop.child_token()))),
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

async fn connection(mut stream: Box<dyn Stream>, router: Router, stop: CancellationToken) {
    let served = {
        let mut builder = http1::Builder::new();
        // hyper would read the system's clock for a Date header, and nothing here may be cached anyway.
        builder.auto_date_header(false);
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
