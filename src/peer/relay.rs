//! Reaching a node through a third, while the link to it is down.
//!
//! The third node only passes bytes on. The two ends shake hands through it as they would directly,
//! so nothing above this layer can tell the difference.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use waxwing_raft::DiskId;

use super::connection::{Connection, HANDSHAKE_TIMEOUT};
use super::{Liveness, Peers};

const CHECK_EVERY: Duration = Duration::from_millis(250);
/// How long a node must answer others and not this one, before a relay is tried.
const RELAY_AFTER: Duration = Duration::from_millis(1500);
/// Among many nodes, the others are slower to find that it does not answer them either.
const RELAY_AFTER_AMONG_MANY: Duration = Duration::from_secs(4);
const TRY_DIRECT_EVERY: Duration = Duration::from_secs(1);
/// How long the requests on a relayed connection have to finish, once the direct link is back.
const DRAIN_TIME: Duration = Duration::from_secs(2);

impl Peers {
    /// For each node that this one cannot reach directly, the one that relays.
    pub(super) fn relays(&self) -> BTreeMap<DiskId, DiskId> {
        self.0.relays.lock().clone()
    }

    /// The dialler's side.
    pub(super) async fn dial_through(&self, relay: DiskId, to: DiskId) -> io::Result<Connection> {
        let mut connection = self.dial_directly(relay).await?;
        connection.request_relay(to).await?;
        let expects = Some((self.cluster_or_error()?, to));
        timeout(HANDSHAKE_TIMEOUT, self.introduce_self(&mut connection, expects)).await??;
        Ok(connection)
    }

    /// The third node's side. Returns what ended it.
    pub(super) async fn relay(&self, connection: Connection, to: DiskId) -> io::Error {
        let connect = async {
            let address = self.addresses_of(to)?.remove(0);
            timeout(HANDSHAKE_TIMEOUT, self.0.env.network.connect(&address)).await?
        };
        match connect.await {
            Ok(onward) => connection.splice(onward).await,
            Err(error) => error,
        }
    }

    /// Sends all later requests to `to` by another way. The connections in use are closed after `drain_time`.
    fn reroute(&self, to: DiskId, relay: Option<DiskId>, drain_time: Duration) {
        match relay {
            Some(relay) => self.0.relays.lock().insert(to, relay),
            None => self.0.relays.lock().remove(&to),
        };
        let links: Vec<_> = self.0.links.lock().extract_if(.., |(disk, _), _| *disk == to).collect();
        self.0.tasks.spawn(async move {
            sleep(drain_time).await;
            links.iter().for_each(|(_, link)| link.close());
        });
    }
}

impl Liveness {
    /// Keeps a working route to `to`, until it is retired. While the direct one works, it waits for `unanswered`.
    pub(super) async fn keep_route(self, to: DiskId, unanswered: Arc<Notify>) {
        let peers = &self.peers;
        let mut last_fine = Instant::now();
        while !peers.is_retired(to) {
            if self.is_live(to) && !peers.relays().contains_key(&to) {
                unanswered.notified().await;
                last_fine = Instant::now();
            }
            sleep(CHECK_EVERY).await;
            let relay = self.would_be_relay(to);
            let patience = if peers.are_many() { RELAY_AFTER_AMONG_MANY } else { RELAY_AFTER };
            if relay.is_none() {
                last_fine = Instant::now();
            } else if last_fine.elapsed() >= patience {
                let cause = peers.dial_failure(to).unwrap_or_else(|| "it does not answer".into());
                tracing::warn!(step = "relay", %to, cause, "a node answers others and not this one, so a third will relay");
                peers.reroute(to, relay, Duration::ZERO);
                last_fine = Instant::now();
            }
            if peers.relays().contains_key(&to) && self.try_direct_link(to).await {
                // It has to be dialled anew, and between distant nodes that outlasts a heartbeat.
                last_fine = Instant::now() + HANDSHAKE_TIMEOUT;
            }
        }
        peers.0.relays.lock().remove(&to);
    }

    /// Whether some node answers others and not this one, which a relay will soon get around.
    pub fn has_dead_link(&self) -> bool {
        let watched = self.peers.watched();
        let heard = self.heard();
        let mut unheard = watched.iter().filter(|disk| !heard.contains_key(disk));
        unheard.any(|disk| heard.values().any(|other| other.is_recent() && other.pulse.hears.contains(disk)))
    }

    /// If `to` is silent, a node that has direct links to both ends.
    fn would_be_relay(&self, to: DiskId) -> Option<DiskId> {
        let relayed = self.peers.relays();
        let heard = self.heard();
        if heard.contains_key(&to) {
            return None;
        }
        let recent = heard.iter().filter(|(_, other)| other.is_recent());
        let able = recent.filter(|(disk, other)| other.pulse.hears_directly(to) && !relayed.contains_key(disk));
        // One that has been tried in vain comes last.
        able.map(|(disk, _)| *disk).min_by_key(|disk| relayed.get(&to) == Some(disk))
    }

    /// Goes back to the direct link if that works, and returns whether it does.
    async fn try_direct_link(&self, to: DiskId) -> bool {
        let next_try = Instant::now() + TRY_DIRECT_EVERY;
        if self.peers.dial_directly(to).await.is_err() {
            tokio::time::sleep_until(next_try).await;
            return false;
        }
        tracing::info!(%to, "the direct link to a node is back");
        self.peers.reroute(to, None, DRAIN_TIME);
        true
    }
}
