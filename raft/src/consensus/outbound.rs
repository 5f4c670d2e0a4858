//! Raft's calls to other nodes.

use std::sync::Arc;
use std::time::Duration;
use std::{io, iter};

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use waxwing_storage::Executor;

use super::contact::Contact;
use super::heartbeats::LEARNER_HEARTBEAT;
use super::image::Image;
use super::status::Status;
use super::transport::Transport;
use super::types::{Snapshot, Types, Vote};
use super::wire::{self, AppendReply, Request, TransferReply, VoteReply};
use crate::{DiskId, codec};

/// For a call that needs no disk, and for a member to show that it is alive during one that does.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);

/// For a member to store entries or a vote. A shorter wait would only send a slow disk the same again.
pub(super) const STORE_TIMEOUT: Duration = Duration::from_secs(30);

/// For a part of a snapshot, which may queue behind other bulk data.
const PART_TIMEOUT: Duration = Duration::from_secs(5);

/// For the receiver to decode and store a whole snapshot.
pub(super) const INSTALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Also all that an attempt on a dead node reads from disk.
const PART_BYTES: u64 = 256 << 10;

/// It does not grow, so that a restarted node is reached at once however long it was down.
const RETRY_DELAY: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) struct Network {
    pub transport: Arc<dyn Transport>,
    pub executor: Executor,
    pub status: watch::Receiver<Status>,
    pub contact: Arc<Contact>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: DiskId, address: &String) -> Peer {
        Peer { network: self.clone(), id, first_address: address.clone() }
    }
}

pub(super) struct Peer {
    network: Network,
    id: DiskId,
    first_address: String,
}

impl Peer {
    /// openraft keeps a client when its member moves, so the address is looked up for each call.
    fn address(&self) -> String {
        let status = self.network.status.borrow();
        status.members.get(&self.id).unwrap_or(&self.first_address).clone()
    }

    async fn exchange<T: DeserializeOwned>(&self, request: Request) -> io::Result<T> {
        let timeout = match request {
            Request::PreVote(_) | Request::Transfer(_) => CALL_TIMEOUT,
            Request::Append(_) | Request::Vote(_) => STORE_TIMEOUT,
            Request::SnapshotPart { .. } => PART_TIMEOUT,
            Request::Install { .. } => INSTALL_TIMEOUT,
        };
        let is_bulk = matches!(request, Request::SnapshotPart { .. } | Request::Install { .. });
        let call = self.network.transport.call(self.id, &self.address(), codec::encode(&request).into(), is_bulk);
        let in_time = tokio::time::timeout(timeout, call).await?;
        let reply = in_time?;
        Ok(codec::decode(&reply)?)
    }

    /// Every failure counts as unreachable, which is what makes openraft pause before it retries.
    async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, RPCError<Types>> {
        self.exchange(request).await.map_err(|error| Unreachable::new(&error).into())
    }

    /// Resolves once the member has acknowledged nothing, not even a heartbeat, for longer than it should need.
    async fn falls_silent(&self, leader: Vote) {
        let has_few_heartbeats = self.network.status.borrow().is_learner_among_many(self.id);
        let patience = if has_few_heartbeats { LEARNER_HEARTBEAT + CALL_TIMEOUT } else { CALL_TIMEOUT };
        loop {
            tokio::time::sleep(patience).await;
            let acknowledged = self.network.contact.acknowledged_at(self.id, leader);
            if acknowledged.is_none_or(|at| at.elapsed() >= patience) {
                return;
            }
        }
    }

    async fn append(&self, request: AppendEntriesRequest<Types>) -> Result<AppendReply, RPCError<Types>> {
        let leader = request.vote;
        let reply = tokio::select! {
            biased;
            reply = self.call::<AppendReply>(Request::Append(request.into())) => reply?,
            () = self.falls_silent(leader) => {
                let silence = io::Error::from(io::ErrorKind::TimedOut);
                return Err(Unreachable::new(&silence).into());
            }
        };
        if !matches!(reply, AppendReply::HigherVote(_)) {
            self.network.contact.record_acknowledgement(self.id, leader);
        }
        Ok(reply)
    }

    /// Sends an append that says only who leads. The answer counts as an acknowledgement, and openraft never sees it.
    pub async fn beat(self, vote: Vote) {
        _ = self
            .append(AppendEntriesRequest { vote, prev_log_id: None, entries: Vec::new(), leader_commit: None })
            .await;
    }

    async fn send_snapshot(&self, vote: Vote, snapshot: Snapshot) -> io::Result<SnapshotResponse<Types>> {
        let size = snapshot.snapshot.size();
        for position in (0..size).step_by(PART_BYTES as usize) {
            let image = snapshot.snapshot.clone();
            let window = position..size.min(position + PART_BYTES);
            let bytes = self.network.executor.run(move || image.read(window)).await?;
            self.exchange::<()>(Request::SnapshotPart { vote: vote.into(), position, bytes }).await?;
        }
        let install = Request::Install { vote: vote.into(), meta: (&snapshot.meta).into() };
        let receivers_vote: wire::Vote = self.exchange(install).await?;
        Ok(SnapshotResponse::new(receivers_vote.into()))
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        self.append(request).await.map(Into::into)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call::<VoteReply>(Request::PreVote(request.into())).await.map(Into::into)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call::<VoteReply>(Request::Vote(request.into())).await.map(Into::into)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call::<TransferReply>(Request::Transfer(request.into())).await.map(Into::into)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot(vote, snapshot) => sent.map_err(|error| Unreachable::new(&error).into()),
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(iter::repeat(RETRY_DELAY)))
    }
}
