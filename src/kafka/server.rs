//! Telling the cluster of the listener, and accepting connections.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::warn;
use waxwing_raft::{Command, Format, KafkaCommand};

use super::{Kafka, connection};
use crate::broker::Broker;
use crate::capacity::Places;
use crate::env::{ACCEPT_PAUSE, Listener};

/// How long requests in flight have to finish at a stop. Their connections are then cut.
const STOP_GRACE: Duration = Duration::from_secs(5);
const REGISTER_PAUSE: Duration = Duration::from_millis(100);
const WARN_EVERY: Duration = Duration::from_secs(60);

/// Serves until `stop`. `address` is the one that clients are told to use.
pub(crate) async fn serve(
    mut listener: Box<dyn Listener>,
    address: String,
    broker: Broker,
    places: Places,
    stop: CancellationToken,
) {
    let kafka = Arc::new(Kafka::new(broker));
    kafka.control.tasks.spawn(register(kafka.clone(), address));
    let mut connections = JoinSet::new();
    let mut last_warning: Option<Instant> = None;
    loop {
        let accepted = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(ended) = connections.join_next() => {
                ended.expect("a Kafka connection panicked");
                continue;
            }
            accepted = listener.accept() => accepted,
        };
        match (accepted, places.try_take()) {
            (Ok(stream), Some(place)) => {
                connections.spawn(place.hold_during(connection::serve(kafka.clone(), stream, stop.clone())));
            }
            // The protocol has no way to say why.
            (Ok(_), None) if last_warning.is_some_and(|last| last.elapsed() < WARN_EVERY) => {}
            (Ok(_), None) => {
                warn!("new Kafka connections are being closed: {}", places.capacity.explain());
                last_warning = Some(Instant::now());
            }
            (Err(error), _) => {
                warn!(%error, "cannot accept a Kafka connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    if timeout(STOP_GRACE, connections.join_all()).await.is_err() {
        warn!("cut Kafka connections that were still busy {STOP_GRACE:?} after the stop began");
    }
}

/// Has the metadata name this node's listener, which gives it its broker id.
async fn register(kafka: Arc<Kafka>, address: String) {
    let control = &kafka.control;
    while kafka.broker.catalog.await_serving().await.is_err() {
        sleep(REGISTER_PAUSE).await;
    }
    if control.metadata().format() < Format::TWO {
        warn!("--kafka serves no client until the cluster has format 2; raise it with `waxwing cluster upgrade`");
        _ = control.layout().wait_for(|_| control.metadata().format() >= Format::TWO).await;
    }
    let listen = Command::Kafka(KafkaCommand::Listen { disk: control.me, boot: control.boot, address });
    loop {
        let is_registered = control.propose(listen.clone()).await.is_ok_and(|result| result.is_ok());
        if is_registered {
            return;
        }
        sleep(REGISTER_PAUSE).await;
    }
}
