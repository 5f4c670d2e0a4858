//! Raft's messages, carried over peer connections.

use std::io;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use waxwing_raft::{Consensus, DiskId, Error, Transport};

use crate::peer::{Peers, request};

#[derive(Serialize, Deserialize)]
struct Raft;
request!(Raft on Control => Result<(), Error>);

#[derive(Serialize, Deserialize)]
struct RaftSnapshot;
request!(RaftSnapshot on Read => Result<(), Error>);

impl Transport for Peers {
    fn call(&self, to: DiskId, address: &str, request: Bytes, bulk: bool) -> BoxFuture<'static, io::Result<Bytes>> {
        // After a restart, Raft's own membership knows addresses before the metadata is replayed.
        self.suggest_address(to, address);
        let peers = self.clone();
        Box::pin(async move {
            let exchanged = match bulk {
                true => peers.exchange(to, &RaftSnapshot, request).await,
                false => peers.exchange(to, &Raft, request).await,
            };
            let (outcome, reply) = exchanged.map_err(io::Error::other)?;
            outcome.map(|()| reply).map_err(io::Error::other)
        })
    }
}

pub(super) fn register(peers: &Peers, consensus: &Consensus) {
    peers.handle_with_payload(consensus, |consensus, Raft, request| receive(consensus, request));
    peers.handle_with_payload(consensus, |consensus, RaftSnapshot, request| receive(consensus, request));
}

async fn receive(consensus: Consensus, request: Bytes) -> (Result<(), Error>, Bytes) {
    match consensus.receive(request).await {
        Ok(reply) => (Ok(()), reply),
        Err(error) => (Err(error), Bytes::new()),
    }
}
