//! Finding the other members after a move.
//!
//! A node that comes back on a new address dials the others at their old ones, and they learn of it that way. If all
//! have moved, only the operator knows where they are, and says so with `--bootstrap` or `--join`. A node that is not yet
//! serving asks each of those addresses who is there.
//!
//! The old addresses may still be in use. Suppose that a backup is restored on other hosts while the cluster that it
//! was taken from runs on. The copy of n1 has n1's disk id, so the live n2 would take it for n1. So a node that has
//! moved, and whose `--bootstrap` has none of the old addresses, never dials those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;
use waxwing_raft::Consensus;

use super::bootstrap::Introduce;
use super::plane::Control;
use crate::Config;
use crate::peer::Peers;

const ASK_EVERY: Duration = Duration::from_millis(250);

/// Call it before anything is dialled. `own` is the address that this node now advertises.
pub(super) fn forsake_old_ones_after_a_move(peers: &Peers, consensus: &Consensus, config: &Config, own: &str) {
    let mut recorded: BTreeMap<_, _> = consensus.status().borrow().members.clone();
    recorded.extend(consensus.metadata().members().iter().map(|(disk, member)| (*disk, member.profile.peer.clone())));
    let has_moved = recorded.get(&peers.me()).is_some_and(|old| old != own);
    let mut old: BTreeSet<String> = recorded.into_values().collect();
    let lists_only_new_ones = config.bootstrap.iter().all(|address| !old.contains(address.trim()));
    if has_moved && !config.bootstrap.is_empty() && lists_only_new_ones {
        tracing::info!("the cluster has moved, so this node looks for the others only at the addresses in --bootstrap");
        // Raft's own list may be older than the metadata's.
        old.extend(consensus.status().borrow().members.values().cloned());
        peers.forsake(old);
    }
}

/// Asks the addresses in the flags who is there, again and again. It never returns.
pub(super) async fn find_members_in_flags(control: Arc<Control>) {
    let Control { config, peers, liveness, .. } = &*control;
    let keep_asking = async |address: &String| {
        loop {
            if let Ok(greeted) = peers.call_as_stranger(address.trim(), &Introduce).await
                && greeted.reply.cluster == peers.cluster()
            {
                peers.hear_address(greeted.reply.disk, address.trim());
                liveness.watch(greeted.reply.disk);
            }
            sleep(ASK_EVERY).await;
        }
    };
    join_all(config.join.iter().chain(&config.bootstrap).map(keep_asking)).await;
    std::future::pending().await
}
