//! Raft's answers to other nodes.

use bytes::Bytes;

use super::message::Request;
use super::store::Image;
use super::types::{Snapshot, SnapshotMeta, Vote};
use super::{Consensus, Error};
use crate::codec::{self, encode};

/// The parts of a snapshot received so far, from one leader.
#[derive(Default)]
pub(super) struct Arriving {
    from: Option<Vote>,
    bytes: Vec<u8>,
}

impl Arriving {
    fn extend(&mut self, from: Vote, position: u64, bytes: &[u8]) -> Result<(), Error> {
        if position == 0 {
            *self = Self { from: Some(from), bytes: Vec::new() };
        }
        if self.from != Some(from) || position != self.bytes.len() as u64 {
            return Err(Error::refused("a part of a snapshot is out of sequence"));
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn take(&mut self, from: Vote) -> Result<Bytes, Error> {
        if self.from != Some(from) {
            return Err(Error::refused("no snapshot has arrived from this leader"));
        }
        Ok(std::mem::take(self).bytes.into())
    }
}

impl Consensus {
    /// The other end of [`Transport::call`](super::Transport::call).
    pub async fn receive(&self, request: Bytes) -> Result<Bytes, Error> {
        let reply = match codec::decode(&request).map_err(Error::refused)? {
            Request::Append(request) => encode(&self.raft.append_entries(request).await?),
            Request::PreVote(request) => encode(&self.raft.pre_vote(request).await?),
            Request::Vote(request) => encode(&self.raft.vote(request).await?),
            Request::Transfer(request) => encode(&self.raft.handle_transfer_leader(request).await?),
            Request::SnapshotPart { vote, position, bytes } => {
                self.arriving.lock().extend(vote, position, &bytes)?;
                Vec::new()
            }
            Request::Install { vote, meta } => {
                let snapshot = self.assemble(vote, meta).await?;
                encode(&self.raft.install_full_snapshot(vote, snapshot).await?)
            }
        };
        Ok(reply.into())
    }

    /// A failure to install stops Raft, so a damaged snapshot, or one with no room, is refused first.
    async fn assemble(&self, from: Vote, meta: SnapshotMeta) -> Result<Snapshot, Error> {
        let bytes = self.arriving.lock().take(from)?;
        let snapshots = self.snapshots.upgrade().ok_or(openraft::errors::Fatal::Stopped)?;
        let admitted = self
            .executor
            .run(move || snapshots.admit(&meta, &bytes).map(|()| Snapshot { meta, snapshot: Image::Memory(bytes) }));
        admitted.await.map_err(Error::refused)
    }
}
