//! Getting a part to a segment's primary, on this node or another.
//!
//! Parts reach the primary in the order of the calls to [`Forwarder::send`]. Each is queued before that
//! call returns, a connection keeps the order of its requests, and the receiver hands each one on before
//! it reads the next.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::Either;
use serde::{Deserialize, Serialize};
use waxwing_raft::{DiskId, Format};
use waxwing_storage::{Batch, Offset, SegmentId, Stamp};

use super::part::{Ack, Link, Part, Precondition, ProduceReply, Rejected};
use super::primaries::Primaries;
use super::refusal::Refusal;
use crate::control::Control;
use crate::peer::{self, request};

/// A part, whose records are the payload.
#[derive(Serialize, Deserialize)]
struct Forward {
    segment: SegmentId,
    count: u32,
    crc: u32,
    stamp: Option<Stamp>,
    precondition: Precondition,
    link: Option<Link>,
}
request!(Forward on Write => ProduceReply);

#[derive(Clone)]
pub(crate) struct Forwarder {
    control: Arc<Control>,
    primaries: Arc<Primaries>,
}

impl Forwarder {
    pub(super) fn new(control: Arc<Control>, primaries: Arc<Primaries>) -> Self {
        Self { control, primaries }
    }

    /// Sends a part now. The future only waits for the reply, and dropping it takes nothing back.
    pub fn send(
        &self,
        primary: DiskId,
        segment: SegmentId,
        part: &Part,
        link: Link,
    ) -> impl Future<Output = ProduceReply> + use<> {
        if primary == self.control.me {
            return Either::Left(self.primaries.submit(segment, part.clone(), Some(link)));
        }
        let Part { batch, stamp, precondition } = part.clone();
        let link = Some(link);
        let forward = Forward { segment, count: batch.count(), crc: batch.crc(), stamp, precondition, link };
        let records = batch.bytes().clone();
        let peers = &self.control.peers;
        Either::Right(if peers.format() >= Format::TWO {
            peers.exchange(primary, &forward, records).map(reply_of).left_future()
        } else {
            peers.exchange(primary, &Produce::from(forward), records).map(reply_of).right_future()
        })
    }

    pub(super) fn serve(&self) {
        let peers = &self.control.peers;
        peers.handle_with_payload(self, |forwarder, forward: Forward, records| {
            forwarder.receive(forward, records).map(|reply| (reply, Bytes::new()))
        });
        peers.handle_with_payload(self, |forwarder, produce: Produce, records| {
            forwarder.receive(produce.into(), records).map(|reply| (reply.into(), Bytes::new()))
        });
    }

    fn receive(&self, forward: Forward, records: Bytes) -> impl Future<Output = ProduceReply> + use<> {
        let Forward { segment, count, crc, stamp, precondition, link } = forward;
        match Batch::parse(count, records) {
            Ok(batch) if batch.crc() == crc => {
                let part = Part { batch, stamp, precondition };
                Either::Left(self.primaries.submit(segment, part, link))
            }
            // The records were damaged on the way, and the sender still has them.
            _ => Either::Right(std::future::ready(ProduceReply::Refused(Refusal::Unreachable))),
        }
    }
}

fn reply_of(exchanged: Result<(impl Into<ProduceReply>, Bytes), peer::Error>) -> ProduceReply {
    match exchanged {
        Ok((reply, _)) => reply.into(),
        Err(peer::Error::NotSent(_)) => ProduceReply::Refused(Refusal::Unreachable),
        Err(peer::Error::Unanswered) => ProduceReply::Unanswered,
    }
}

/// What a cluster of format 1 sends in place of [`Forward`]. It has no link.
#[derive(Serialize, Deserialize)]
struct Produce {
    segment: SegmentId,
    count: u32,
    crc: u32,
    stamp: Option<Stamp>,
    expect: Option<Offset>,
}
request!(Produce on Write => Format1Reply);

/// No range ever ends here, which is how format 1 says [`Precondition::OnlyARepeat`].
const UNREACHED_OFFSET: Offset = Offset(u64::MAX);

/// Format 1 encodes a reply as three nested choices, and these three types have its bytes.
#[derive(Serialize, Deserialize)]
enum Format1Reply {
    Unanswered,
    Answered(Format1Handling),
}

#[derive(Serialize, Deserialize)]
enum Format1Handling {
    Judged(Result<Ack, Rejected>),
    Refused(Refusal),
}

impl From<Forward> for Produce {
    fn from(Forward { segment, count, crc, stamp, precondition, link: _ }: Forward) -> Self {
        let expect = match precondition {
            Precondition::None => None,
            Precondition::EndsAt(offset) => Some(offset),
            // A condition on a key waits for format 2. If one came here all the same, it would store nothing.
            Precondition::OnlyARepeat | Precondition::KeyUnchanged(_) => Some(UNREACHED_OFFSET),
        };
        Self { segment, count, crc, stamp, expect }
    }
}

impl From<Produce> for Forward {
    fn from(Produce { segment, count, crc, stamp, expect }: Produce) -> Self {
        let precondition = expect.map_or(Precondition::None, Precondition::EndsAt);
        Self { segment, count, crc, stamp, precondition, link: None }
    }
}

impl From<ProduceReply> for Format1Reply {
    fn from(reply: ProduceReply) -> Self {
        match reply {
            ProduceReply::Acked(ack) => Self::Answered(Format1Handling::Judged(Ok(ack))),
            ProduceReply::Rejected(rejected) => Self::Answered(Format1Handling::Judged(Err(rejected))),
            ProduceReply::Refused(refusal) => Self::Answered(Format1Handling::Refused(refusal)),
            ProduceReply::Unanswered => Self::Unanswered,
        }
    }
}

impl From<Format1Reply> for ProduceReply {
    fn from(reply: Format1Reply) -> Self {
        match reply {
            Format1Reply::Answered(Format1Handling::Judged(Ok(ack))) => Self::Acked(ack),
            Format1Reply::Answered(Format1Handling::Judged(Err(rejected))) => Self::Rejected(rejected),
            Format1Reply::Answered(Format1Handling::Refused(refusal)) => Self::Refused(refusal),
            Format1Reply::Unanswered => Self::Unanswered,
        }
    }
}

#[cfg(test)]
mod tests {
    use waxwing_raft::codec;
    use waxwing_storage::RangeId;

    use super::*;

    #[test]
    fn each_reply_has_the_bytes_that_format_1_gives_it() {
        let ack = Ack { range: RangeId(2), first: Offset(3), count: 4, duplicate: true };
        for (reply, bytes) in [
            (ProduceReply::Unanswered, &[0][..]),
            (ProduceReply::Acked(ack), &[1, 0, 0, 2, 3, 4, 1]),
            (ProduceReply::Rejected(Rejected::Stale { last: 9 }), &[1, 0, 1, 1, 9]),
            (ProduceReply::Refused(Refusal::Busy), &[1, 1, 3]),
        ] {
            assert_eq!(codec::encode(&Format1Reply::from(reply.clone())), bytes);
            assert_eq!(codec::decode::<Format1Reply>(bytes).map(ProduceReply::from), Ok(reply));
        }
    }
}
