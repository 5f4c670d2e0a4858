//! What travels on a peer connection.
//!
//! Every message is a 17-byte prefix (call id, tag, and the sizes of its head and its payload)
//! followed by those two. The first two messages each way are the handshake.

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use serde::{Deserialize, Serialize};
use waxwing_raft::Format;

use super::Body;

pub(super) const MAX_HANDSHAKE_BYTES: usize = 64 << 10;
/// Above the largest request that a node can be set to take, and any Raft snapshot.
pub(super) const MAX_MESSAGE_BYTES: usize = 1 << 30;
const PREFIX_BYTES: usize = 17;

/// Tags below the first [`Method`].
pub(super) mod tag {
    pub const HANDSHAKE: u8 = 0;
    pub const KEEPALIVE: u8 = 1;
    pub const REPLY: u8 = 2;
    /// The request was not acted on; the head says why.
    pub const DECLINED: u8 = 3;
    /// The request was acted on, and will get no reply.
    pub const ABANDONED: u8 = 4;
    /// The caller no longer waits.
    pub const WITHDRAWN: u8 = 5;
    /// From format 2 on, as a first message: pass the rest of this connection on to the node in the head.
    pub const RELAY: u8 = 6;
}

/// The tag of each kind of request. The numbers are part of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Introduce = 16,
    Join = 17,
    Ping = 18,
    Raft = 19,
    RaftSnapshot = 20,
    Propose = 21,
    ReadIndex = 22,
    Nudge = 23,
    Survey = 24,
    HealNow = 25,
    ForceSeal = 26,
    Scrape = 27,

    Append = 32,
    Produce = 33,
    Halt = 34,
    Ends = 35,
    ReadActive = 36,
    Read = 37,
    ReadRun = 38,
    Producers = 39,
    Leave = 40,
    Flush = 41,

    Inquire = 48,
    Probe = 49,
    Fence = 50,
    Fill = 51,
    Cut = 52,
    Confirm = 53,
    Rebuild = 54,

    // Format 2 adds the rest.
    Relinquish = 64,
    Ended = 65,
    Forward = 66,
    Measure = 67,
    SearchSealed = 68,
    SearchActive = 69,
    CopyReplacement = 70,
    ReadAsStored = 71,
}

impl Method {
    /// The first format that has this method.
    pub(super) fn format(self) -> Format {
        if (self as u8) < Self::Relinquish as u8 { Format::ONE } else { Format::TWO }
    }

    /// Whether a node that is not yet a member may send this tag.
    pub(super) fn is_for_strangers(tag: u8) -> bool {
        tag == Self::Introduce as u8 || tag == Self::Join as u8
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterId(pub u64);

impl std::fmt::Display for ClusterId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Debug)]
pub(super) struct Message {
    pub id: u64,
    pub tag: u8,
    pub body: Body,
}

pub(super) enum Decoded {
    Whole(Message),
    /// At least this many more bytes are needed.
    Lacks(usize),
}

impl Message {
    pub fn bare(id: u64, tag: u8) -> Self {
        Self { id, tag, body: Body::default() }
    }

    pub fn handshake(greeting: &impl Serialize) -> Self {
        let body = Body { head: waxwing_raft::codec::encode(greeting).into(), ..Body::default() };
        Self { id: 0, tag: tag::HANDSHAKE, body }
    }

    /// Writes all but the payload.
    pub fn encode_head(&self, out: &mut BytesMut) {
        out.put_u64_le(self.id);
        out.put_u8(self.tag);
        out.put_u32_le(self.body.head.len() as u32);
        out.put_u32_le(self.body.payload.len() as u32);
        out.put_slice(&self.body.head);
    }

    /// The tag of the first message in `buffer`, once enough of it is there.
    pub fn peek_tag(buffer: &[u8]) -> Option<u8> {
        buffer.get(size_of::<u64>()).copied()
    }

    /// Takes one message from `buffer`, if all of it is there.
    pub fn decode(buffer: &mut BytesMut, limit: usize) -> io::Result<Decoded> {
        let Some(mut prefix) = buffer.get(..PREFIX_BYTES) else {
            return Ok(Decoded::Lacks(PREFIX_BYTES - buffer.len()));
        };
        let id = prefix.get_u64_le();
        let tag = prefix.get_u8();
        let head = prefix.get_u32_le() as usize;
        let payload = prefix.get_u32_le() as usize;
        if head + payload > limit {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a peer message is over the size limit"));
        }
        if buffer.len() < PREFIX_BYTES + head + payload {
            return Ok(Decoded::Lacks(PREFIX_BYTES + head + payload - buffer.len()));
        }
        buffer.advance(PREFIX_BYTES);
        let body = Body { head: buffer.split_to(head).freeze(), payload: buffer.split_to(payload).freeze() };
        Ok(Decoded::Whole(Self { id, tag, body }))
    }
}
