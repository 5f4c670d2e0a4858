//! Raft's answers to other nodes.
//!
//! Most requests go straight to openraft. Two kinds are answered here, because openraft would make them
//! wait for the disk: a pre-vote, and a heartbeat that asks for nothing more to be stored. Suppose that a
//! follower has synced up to entry 40, and that its sync of entry 41 takes 5 s. The heartbeats that name
//! entry 40 are answered at once, so the leader does not take it for dead. Only the reply for 41 waits.

use bytes::Bytes;
use openraft::errors::Fatal;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest};
use tokio::task::JoinHandle;

use super::image::Image;
use super::types::{Snapshot, SnapshotMeta, Types, Vote};
use super::wire::{self, AppendReply, Request, TransferReply, VoteReply};
use super::{Consensus, Error};
use crate::codec::{self, encode};

/// Requests are refused while Raft has this many to answer, which bounds what piles up behind a hung disk.
pub(super) const MAX_UNANSWERED: usize = 64;

/// A call on Raft that is under way.
type Call<T> = JoinHandle<Result<T, Error>>;

impl Consensus {
    /// The other end of [`Transport::call`](super::Transport::call).
    pub async fn receive(&self, request: Bytes) -> Result<Bytes, Error> {
        self.check_running()?;
        let reply = match codec::decode(&request).map_err(Error::refused)? {
            Request::Append(request) => {
                let request = request.try_into().map_err(Error::refused)?;
                encode(&AppendReply::from(self.answer_append(request).await?))
            }
            Request::PreVote(request) => encode(&VoteReply::from(self.answer_pre_vote(&request.into()))),
            Request::Vote(request) => {
                let vote = |node: Self| async move { node.answer_vote(request.into()).await };
                encode(&VoteReply::from(self.ask(vote).await?))
            }
            Request::Transfer(request) => {
                let request = TransferLeaderRequest::<Types>::from(request);
                self.record_giving_up(*request.from_leader());
                let transfer = |node: Self| async move { Ok(node.raft.handle_transfer_leader(request).await?) };
                encode(&TransferReply::from(self.ask(transfer).await?))
            }
            Request::SnapshotPart { vote, position, bytes } => {
                self.arriving.lock().extend(vote.into(), position, &bytes)?;
                Vec::new()
            }
            Request::Install { vote, meta } => {
                let vote = vote.into();
                let snapshot = self.assemble(vote, meta.try_into().map_err(Error::refused)?).await?;
                let installed = self.raft.install_full_snapshot(vote, snapshot).await?;
                encode(&wire::Vote::from(installed.vote))
            }
        };
        Ok(reply.into())
    }

    /// openraft answers even a heartbeat only once every earlier entry is synced, so a slow disk would
    /// pass for a dead node. An append that asks for nothing more to be stored is answered here instead.
    async fn answer_append(&self, request: AppendEntriesRequest<Types>) -> Result<AppendEntriesResponse<Types>, Error> {
        self.record_hearing(request.vote);
        let is_stored = self.has_stored(&request);
        let commits_more = request.leader_commit.min(self.log.last()) > self.log.committed();
        let append = |node: Self| async move { Ok(node.raft.append_entries(request).await?) };
        if !is_stored {
            return self.ask(append).await;
        }
        if commits_more {
            self.start(append)?;
        }
        Ok(AppendEntriesResponse::Success)
    }

    /// Whether success is already the true answer: this node has voted for nobody later than the
    /// sender, and has synced the sender's log as far as the request reaches.
    fn has_stored(&self, request: &AppendEntriesRequest<Types>) -> bool {
        let Some(synced) = self.raft.watch_log_progress().get() else { return false };
        request.entries.is_empty()
            && self.log.vote() == Some(request.vote)
            && synced.vote == request.vote
            && synced.last_log_id >= request.prev_log_id
    }

    /// Runs a call on Raft, and waits for its reply.
    async fn ask<T, F>(&self, call: impl FnOnce(Self) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let task = self.start(call)?;
        match task.await {
            Ok(reply) => reply,
            Err(ended) => Err(Error::Stopped(ended.to_string())),
        }
    }

    /// Runs a call on Raft as a task, so that it counts as unanswered even after its sender has given up.
    fn start<T, F>(&self, call: impl FnOnce(Self) -> F) -> Result<Call<T>, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let permit = self.unanswered.clone().try_acquire_owned();
        let permit = permit.map_err(|_| Error::refused("too many requests are waiting for the disk"))?;
        let call = call(self.clone());
        Ok(tokio::spawn(async move {
            let reply = call.await;
            drop(permit);
            reply
        }))
    }

    /// A damaged snapshot would stop Raft, and one with no room would hold it up, so both are refused first.
    async fn assemble(&self, from: Vote, meta: SnapshotMeta) -> Result<Snapshot, Error> {
        let bytes = self.arriving.lock().take(from)?;
        let snapshots = self.snapshots.upgrade().ok_or(Fatal::Stopped)?;
        let admit = move || {
            snapshots.admit(&meta, &bytes).map_err(Error::refused)?;
            Ok(Snapshot { meta, snapshot: Image::Memory(bytes) })
        };
        self.executor.run(admit).await
    }
}
