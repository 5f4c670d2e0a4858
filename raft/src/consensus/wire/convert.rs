//! Between our types and openraft's. Reading fails only for a membership that openraft calls invalid.

use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, TransferLeaderError, TransferLeaderRequest, TransferLeaderResponse,
    VoteResponse,
};
use openraft::type_config::alias::LeaderIdOf;
use openraft::{EntryPayload, StoredMembership};

use super::{
    Append, AppendReply, Entry, LeaderId, LogId, Membership, Payload, SnapshotMeta, Transfer, TransferRefusal,
    TransferReply, Vote, VoteReply, VoteRequest,
};
use crate::DiskId;
use crate::codec::DecodeError;
use crate::consensus::types::{self, Types};

impl From<LeaderIdOf<Types>> for LeaderId {
    fn from(leader: LeaderIdOf<Types>) -> Self {
        Self { term: leader.term, node: leader.node_id }
    }
}

impl From<LeaderId> for LeaderIdOf<Types> {
    fn from(leader: LeaderId) -> Self {
        Self { term: leader.term, node_id: leader.node }
    }
}

impl From<types::Vote> for Vote {
    fn from(vote: types::Vote) -> Self {
        Self { leader: vote.leader_id.into(), committed: vote.committed }
    }
}

impl From<Vote> for types::Vote {
    fn from(vote: Vote) -> Self {
        Self { leader_id: vote.leader.into(), committed: vote.committed }
    }
}

impl From<types::LogId> for LogId {
    fn from(id: types::LogId) -> Self {
        Self { leader: id.leader_id.into(), index: id.index }
    }
}

impl From<LogId> for types::LogId {
    fn from(id: LogId) -> Self {
        Self::new(id.leader.into(), id.index)
    }
}

impl From<&openraft::Membership<DiskId, String>> for Membership {
    fn from(membership: &openraft::Membership<DiskId, String>) -> Self {
        let members = membership.nodes().map(|(id, address)| (*id, address.clone())).collect();
        Self { voters: membership.get_joint_config().clone(), members }
    }
}

impl TryFrom<Membership> for openraft::Membership<DiskId, String> {
    type Error = DecodeError;

    fn try_from(membership: Membership) -> Result<Self, DecodeError> {
        Self::new(membership.voters, membership.members).map_err(|error| DecodeError::Malformed(error.to_string()))
    }
}

impl From<&types::Entry> for Entry {
    fn from(entry: &types::Entry) -> Self {
        let payload = match &entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(proposal) => Payload::Proposal(proposal.clone()),
            EntryPayload::Membership(membership) => Payload::Membership(membership.into()),
        };
        Self { id: entry.log_id.into(), payload }
    }
}

impl TryFrom<Entry> for types::Entry {
    type Error = DecodeError;

    fn try_from(entry: Entry) -> Result<Self, DecodeError> {
        let payload = match entry.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Proposal(proposal) => EntryPayload::Normal(proposal),
            Payload::Membership(membership) => EntryPayload::Membership(membership.try_into()?),
        };
        Ok(Self { log_id: entry.id.into(), payload })
    }
}

impl From<&types::SnapshotMeta> for SnapshotMeta {
    fn from(meta: &types::SnapshotMeta) -> Self {
        Self {
            last: meta.last_log_id.map(Into::into),
            membership_id: meta.last_membership.log_id().map(Into::into),
            membership: meta.last_membership.membership().into(),
            reserved: String::new(),
        }
    }
}

impl TryFrom<SnapshotMeta> for types::SnapshotMeta {
    type Error = DecodeError;

    fn try_from(meta: SnapshotMeta) -> Result<Self, DecodeError> {
        let last_membership = StoredMembership::new(meta.membership_id.map(Into::into), meta.membership.try_into()?);
        Ok(Self { last_log_id: meta.last.map(Into::into), last_membership })
    }
}

impl From<AppendEntriesRequest<Types>> for Append {
    fn from(request: AppendEntriesRequest<Types>) -> Self {
        Self {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        }
    }
}

impl TryFrom<Append> for AppendEntriesRequest<Types> {
    type Error = DecodeError;

    fn try_from(request: Append) -> Result<Self, DecodeError> {
        Ok(Self {
            vote: request.vote.into(),
            prev_log_id: request.previous.map(Into::into),
            entries: request.entries.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
            leader_commit: request.committed.map(Into::into),
        })
    }
}

impl From<AppendEntriesResponse<Types>> for AppendReply {
    fn from(reply: AppendEntriesResponse<Types>) -> Self {
        match reply {
            AppendEntriesResponse::Success => Self::Success,
            AppendEntriesResponse::PartialSuccess(last) => Self::PartialSuccess(last.map(Into::into)),
            AppendEntriesResponse::Conflict => Self::Conflict,
            AppendEntriesResponse::HigherVote(vote) => Self::HigherVote(vote.into()),
        }
    }
}

impl From<AppendReply> for AppendEntriesResponse<Types> {
    fn from(reply: AppendReply) -> Self {
        match reply {
            AppendReply::Success => Self::Success,
            AppendReply::PartialSuccess(last) => Self::PartialSuccess(last.map(Into::into)),
            AppendReply::Conflict => Self::Conflict,
            AppendReply::HigherVote(vote) => Self::HigherVote(vote.into()),
        }
    }
}

impl From<openraft::raft::VoteRequest<Types>> for VoteRequest {
    fn from(request: openraft::raft::VoteRequest<Types>) -> Self {
        Self {
            vote: request.vote.into(),
            last: request.last_log_id.map(Into::into),
            is_transfer: request.leadership_transfer,
        }
    }
}

impl From<VoteRequest> for openraft::raft::VoteRequest<Types> {
    fn from(request: VoteRequest) -> Self {
        Self {
            vote: request.vote.into(),
            last_log_id: request.last.map(Into::into),
            leadership_transfer: request.is_transfer,
        }
    }
}

impl From<VoteResponse<Types>> for VoteReply {
    fn from(reply: VoteResponse<Types>) -> Self {
        Self { vote: reply.vote.into(), granted: reply.vote_granted, last: reply.last_log_id.map(Into::into) }
    }
}

impl From<VoteReply> for VoteResponse<Types> {
    fn from(reply: VoteReply) -> Self {
        Self { vote: reply.vote.into(), vote_granted: reply.granted, last_log_id: reply.last.map(Into::into) }
    }
}

impl From<TransferLeaderRequest<Types>> for Transfer {
    fn from(request: TransferLeaderRequest<Types>) -> Self {
        Self {
            from: (*request.from_leader()).into(),
            to: *request.to_node_id(),
            last: request.last_log_id().copied().map(Into::into),
        }
    }
}

impl From<Transfer> for TransferLeaderRequest<Types> {
    fn from(request: Transfer) -> Self {
        Self::new(request.from.into(), request.to, request.last.map(Into::into))
    }
}

impl From<TransferLeaderResponse<Types>> for TransferReply {
    fn from(reply: TransferLeaderResponse<Types>) -> Self {
        let refusal = match reply {
            Ok(()) => return Self::Accepted,
            Err(TransferLeaderError::VoteChanged { expected, actual }) => {
                TransferRefusal::VoteChanged { expected: expected.into(), actual: actual.into() }
            }
            Err(TransferLeaderError::LogNotFlushed { expected, actual }) => {
                TransferRefusal::LogNotSynced { expected: expected.map(Into::into), actual: actual.map(Into::into) }
            }
        };
        Self::Refused(refusal)
    }
}

impl From<TransferReply> for TransferLeaderResponse<Types> {
    fn from(reply: TransferReply) -> Self {
        let TransferReply::Refused(refusal) = reply else { return Ok(()) };
        Err(match refusal {
            TransferRefusal::VoteChanged { expected, actual } => {
                TransferLeaderError::VoteChanged { expected: expected.into(), actual: actual.into() }
            }
            TransferRefusal::LogNotSynced { expected, actual } => TransferLeaderError::LogNotFlushed {
                expected: expected.map(Into::into),
                actual: actual.map(Into::into),
            },
        })
    }
}
