//! The body of the fuzz target for peer messages. An input is what arrives on a connection.

use bytes::{Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use waxwing_raft::{DiskId, codec};

use super::handshake::{Hello, Nonce, PROTOCOL, Welcome};
use super::wire::{Decoded, MAX_HANDSHAKE_BYTES, Message, tag};
use super::{Body, ClusterId, Method};

/// For a request and for its reply: whether some bytes are one.
pub(crate) type Readers = [fn(&[u8]) -> bool; 2];

/// `request!` implements [`Declared`] on this, since most requests are private to their modules.
pub(crate) struct Tag<const METHOD: u8>;

pub(crate) trait Declared {
    const READERS: Readers;
}

pub(crate) const fn readers<Q: Serialize + DeserializeOwned, R: Serialize + DeserializeOwned>() -> Readers {
    [reads::<Q>, reads::<R>]
}

macro_rules! heads {
    ($($method:ident)*) => {
        const HEADS: &[(u8, Readers)] = &[
            (tag::HANDSHAKE, readers::<Hello, Nonce>()),
            (tag::HANDSHAKE, readers::<Vec<u8>, (Welcome, Vec<u8>)>()),
            $((Method::$method as u8, Tag::<{ Method::$method as u8 }>::READERS)),*
        ];
        // Fails to compile if the list lacks a method.
        const _: fn(Method) = |($(Method::$method)|*)| {};
    };
}

heads! {
    Introduce Join Ping Raft RaftSnapshot Propose ReadIndex Nudge Survey HealNow ForceSeal Scrape
    Append Produce Halt Ends ReadActive Read ReadRun Producers Leave Flush
    Inquire Probe Fence Fill Cut Confirm Rebuild
    Relinquish Ended Forward Measure SearchSealed SearchActive CopyReplacement ReadAsStored
}

fn reads<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> bool {
    let Ok(value) = codec::decode::<T>(bytes) else { return false };
    let encoded = codec::encode(&value);
    assert_eq!(codec::decode::<T>(&encoded).map(|again| codec::encode(&again)), Ok(encoded));
    true
}

fn encoded(message: &Message) -> Vec<u8> {
    let mut bytes = BytesMut::new();
    message.encode_head(&mut bytes);
    [&bytes[..], &message.body.payload].concat()
}

/// Sound inputs to start from.
pub fn samples() -> Vec<Vec<u8>> {
    let expects = Some((ClusterId(1), DiskId(2)));
    let hello = Message::handshake(&Hello {
        protocol: PROTOCOL,
        from: DiskId(1),
        address: "a:1".into(),
        expects,
        nonce: [7; 32],
    });
    let mut samples = vec![encoded(&hello).repeat(2)];
    for &(tag, readers) in HEADS {
        // Zeros leave every option and list empty, and ones give each a member.
        let heads = [0, 1].into_iter().flat_map(|fill| (0..64).map(move |size| vec![fill; size]));
        for head in heads.filter(|head| readers.iter().any(|reads| reads(head))) {
            let body = Body { head: head.into(), payload: Bytes::from_static(b"pay") };
            samples.push(encoded(&Message { id: 1, tag, body }));
        }
    }
    samples
}

/// Panics on a broken property, and returns whether any message was understood.
pub fn check(input: &[u8]) -> bool {
    let read_head = |tag: u8, head: &[u8]| {
        let readers = HEADS.iter().filter(|(known, _)| *known == tag).flat_map(|(_, readers)| readers);
        readers.filter(|reads| reads(head)).count() > 0
    };
    // The sizes in a prefix stop most edits, as a checksum would. So first take all that follows it as a head.
    if let (Some(&tag), Some(head)) = (input.get(8), input.get(17..)) {
        read_head(tag, head);
    }

    // Bytes arrive only as they are asked for, so asking for too many would leave a message untaken.
    let mut buffer = BytesMut::new();
    let mut unsent = input;
    let mut taken = Vec::new();
    let mut understood = false;
    while let Ok(decoded) = Message::decode(&mut buffer, MAX_HANDSHAKE_BYTES) {
        match decoded {
            Decoded::Whole(message) => {
                assert!(buffer.is_empty(), "more was asked for than the message needs");
                taken.extend(encoded(&message));
                understood |= read_head(message.tag, &message.body.head);
            }
            Decoded::Lacks(lacking) => {
                assert!((1..=MAX_HANDSHAKE_BYTES).contains(&lacking));
                let Some(more) = unsent.split_off(..lacking) else { break };
                buffer.extend_from_slice(more);
            }
        }
    }
    assert_eq!([&taken[..], &buffer, unsent].concat(), input);
    understood
}

#[test]
fn any_peer_message_is_refused_or_survives_a_round_trip() {
    waxwing_storage::property::survives_edits(samples(), check);
}
