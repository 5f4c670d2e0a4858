//! The body of the fuzz target for Raft's messages, which travel as the payload of peer messages.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use waxwing_storage::{End, Millis, SegmentId};

use super::wire::{AppendReply, Request, TransferReply, Vote, VoteReply};
use crate::{Closing, Command, DiskId, GroupCommand, Placement, Settings, TopicId, codec};

/// What a proposal holds.
type Commands = (Millis, Vec<Command>);

pub fn samples() -> Vec<Vec<u8>> {
    let placement = Some(Placement(vec![DiskId(1), DiskId(2)]));
    let closing = Closing { segment: SegmentId(1), end: End::EMPTY };
    let renew = GroupCommand::Renew { member: "m".into(), lease: Duration::from_secs(1) };
    let commands = [
        Command::CreateTopic { name: "t".into(), settings: Settings::default(), placements: vec![], deleted_topics: 0 },
        Command::Merge { parents: [closing; 2], child: placement },
        Command::Group { topic: TopicId(1), name: "g".into(), command: renew },
    ];
    let proposals = commands.map(|command| codec::encode(&(Millis(1), vec![command])));
    // Zeros leave every option and list empty, and ones give each a member.
    let filled = |variant, fill| (0..64).map(move |size| [vec![variant], vec![fill; size]].concat());
    let requests = (0..8).flat_map(|variant| filled(variant, 0).chain(filled(variant, 1)));
    requests.filter(|bytes| reads::<Request>(bytes)).chain(proposals).collect()
}

/// Panics on a broken property, and returns whether the input is any message.
pub fn check(input: &[u8]) -> bool {
    reads::<Request>(input)
        | reads::<Commands>(input)
        | reads::<AppendReply>(input)
        | reads::<VoteReply>(input)
        | reads::<TransferReply>(input)
        | reads::<Vote>(input)
}

fn reads<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> bool {
    let Ok(value) = codec::decode::<T>(bytes) else { return false };
    let encoded = codec::encode(&value);
    assert_eq!(codec::decode::<T>(&encoded).map(|again| codec::encode(&again)), Ok(encoded));
    true
}

#[test]
fn any_raft_message_is_refused_or_survives_a_round_trip() {
    waxwing_storage::property::survives_edits(samples(), check);
}
