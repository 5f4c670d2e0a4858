//! The hexadecimal strings are what format 1's release, which encoded openraft's own types, makes of these
//! values. They must never change.

use std::collections::BTreeMap;
use std::fmt::Debug;

use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, TransferLeaderError, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{EntryPayload, Membership, StoredMembership};
use serde::Serialize;
use serde::de::DeserializeOwned;
use waxwing_storage::Millis;

use crate::consensus::types::{Entry, LogId, Proposal, SnapshotMeta, Types, Vote};
use crate::consensus::wire::{self, AppendReply, Request, TransferReply, VoteReply};
use crate::{DiskId, codec};

fn leader() -> Vote {
    Vote::new_committed(300, DiskId(0x1122_3344_5566_7788))
}

fn candidate() -> Vote {
    Vote::new(4, DiskId(5))
}

fn log_id(index: u64) -> LogId {
    LogId::new(Vote::new(2, DiskId(3)).leader_id, index)
}

/// Two sets of voters, and a learner.
fn joint() -> Membership<DiskId, String> {
    let members = [(4, "a"), (5, "b"), (6, "c"), (7, "d")].map(|(id, address)| (DiskId(id), address.to_owned()));
    Membership::new(vec![[DiskId(4), DiskId(5)].into(), [DiskId(6)].into()], BTreeMap::from(members)).unwrap()
}

fn snapshot_meta() -> SnapshotMeta {
    SnapshotMeta {
        last_log_id: Some(log_id(70_000)),
        last_membership: StoredMembership::new(Some(log_id(12)), joint()),
    }
}

/// Checks the encoding of `value`, and returns what those bytes decode to.
#[track_caller]
fn pinned<T: Serialize + DeserializeOwned>(value: T, expected: &str) -> T {
    let bytes = codec::encode(&value);
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hex, expected);
    codec::decode(&bytes).unwrap()
}

/// Checks that `value` is sent as the `expected` bytes by way of the type `W`, and arrives unchanged.
#[track_caller]
fn travels_as<W, T>(value: T, expected: &str)
where
    W: Serialize + DeserializeOwned + From<T>,
    T: From<W> + Debug,
{
    let sent = format!("{value:?}");
    let received = T::from(pinned(W::from(value), expected));
    assert_eq!(format!("{received:?}"), sent);
}

#[test]
fn appends_and_every_kind_of_entry_have_the_bytes_of_format_1() {
    let entries = vec![
        Entry { log_id: log_id(10), payload: EntryPayload::Blank },
        Entry { log_id: log_id(11), payload: EntryPayload::Normal(Proposal::new(Millis(5), &[])) },
        Entry { log_id: log_id(12), payload: EntryPayload::Membership(joint()) },
    ];
    let append =
        AppendEntriesRequest { vote: leader(), prev_log_id: Some(log_id(9)), entries, leader_commit: Some(log_id(8)) };
    let append_bytes = concat!(
        "00fb2c01fd887766554433221101010203090302030a0002030b0103010a0002",
        "030c020202040501060404016105016206016307016401020308"
    );
    let heartbeat = AppendEntriesRequest { vote: leader(), prev_log_id: None, entries: vec![], leader_commit: None };
    for (sent, expected) in [(append, append_bytes), (heartbeat, "00fb2c01fd887766554433221101000000")] {
        let Request::Append(received) = pinned(Request::Append(sent.clone().into()), expected) else {
            panic!("another request")
        };
        let received = AppendEntriesRequest::<Types>::try_from(received).unwrap();
        assert_eq!(received.vote, sent.vote);
        assert_eq!(received.prev_log_id, sent.prev_log_id);
        assert_eq!(received.entries, sent.entries);
        assert_eq!(received.leader_commit, sent.leader_commit);
    }

    travels_as::<AppendReply, _>(AppendEntriesResponse::Success, "00");
    travels_as::<AppendReply, _>(AppendEntriesResponse::PartialSuccess(Some(log_id(9))), "0101020309");
    travels_as::<AppendReply, _>(AppendEntriesResponse::Conflict, "02");
    travels_as::<AppendReply, _>(AppendEntriesResponse::HigherVote(leader()), "03fb2c01fd887766554433221101");
}

#[test]
fn votes_have_the_bytes_of_format_1() {
    pinned(Request::PreVote(VoteRequest::new(candidate(), None).into()), "010405000000");
    let sent = VoteRequest { vote: candidate(), last_log_id: Some(log_id(9)), leadership_transfer: true };
    let Request::Vote(received) = pinned(Request::Vote(sent.clone().into()), "020405000102030901") else {
        panic!("another request")
    };
    assert_eq!(VoteRequest::from(received), sent);

    travels_as::<VoteReply, _>(VoteResponse::new(candidate(), Some(log_id(9)), true), "0405000101020309");
    travels_as::<VoteReply, _>(VoteResponse::new(leader(), None, false), "fb2c01fd8877665544332211010000");
}

#[test]
fn transfers_have_the_bytes_of_format_1() {
    let sent = TransferLeaderRequest::new(leader(), DiskId(6), Some(log_id(9)));
    let received = pinned(Request::Transfer(sent.clone().into()), "03fb2c01fd8877665544332211010601020309");
    let Request::Transfer(received) = received else { panic!("another request") };
    assert_eq!(TransferLeaderRequest::from(received), sent);

    let vote_changed = TransferLeaderError::VoteChanged { expected: leader(), actual: candidate() };
    let not_synced = TransferLeaderError::LogNotFlushed { expected: Some(log_id(9)), actual: Some(log_id(8)) };
    travels_as::<TransferReply, TransferLeaderResponse<Types>>(Ok(()), "00");
    travels_as::<TransferReply, _>(Err(vote_changed), "0100fb2c01fd887766554433221101040500");
    travels_as::<TransferReply, _>(Err(not_synced), "01010102030901020308");
}

#[test]
fn snapshots_have_the_bytes_of_format_1() {
    let part = Request::SnapshotPart { vote: leader().into(), position: 1 << 18, bytes: "xyz".into() };
    pinned(part, "04fb2c01fd887766554433221101fc000004000378797a");
    let install = Request::Install { vote: leader().into(), meta: (&snapshot_meta()).into() };
    pinned(install, "05fb2c01fd887766554433221101010203fc701101000102030c0202040501060404016105016206016307016400");
    travels_as::<wire::Vote, _>(leader(), "fb2c01fd887766554433221101");

    let metas = [
        (snapshot_meta(), "010203fc701101000102030c0202040501060404016105016206016307016400"),
        (SnapshotMeta::default(), "0000000000"),
    ];
    for (meta, expected) in metas {
        assert_eq!(pinned(wire::SnapshotMeta::from(&meta), expected).try_into(), Ok(meta));
    }
}

#[test]
fn a_voter_without_an_address_is_malformed() {
    let membership = wire::Membership { voters: vec![[DiskId(1)].into()], members: BTreeMap::new() };
    assert!(matches!(Membership::try_from(membership), Err(codec::DecodeError::Malformed(_))));
}
