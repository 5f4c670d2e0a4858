//! Producing, reading and polling, all in the binary form.

use std::collections::BTreeMap;

use base64::Engine;
use bytes::Bytes;
use hyper::{HeaderMap, Method};
use serde_json::json;
use waxwing_storage::{Batch, Frame};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Client;
use super::call::{Call, Reply, parse, unintelligible};
use crate::api::json::BASE64;
use crate::api::units::duration_text;
use crate::api::{
    CURSOR_HEADER, Error, KnownProducer, MORE_HEADER, NewPosition, Outcome, Page, Place, Poll, ProduceOptions,
    Produced, RANGES_HEADER, ReadOptions, Record, Start,
};

impl Client {
    /// Appends records, and returns once a quorum has fsynced them.
    ///
    /// Without [`ProduceOptions::producer`], a failure may have [`Outcome::Unknown`], and sending the records again
    /// may then store them twice. Prefer [`producer`](Self::producer).
    pub async fn produce(&self, topic: &str, records: &[Record], options: &ProduceOptions) -> Result<Produced, Error> {
        self.produce_batch(topic, Record::batch(records), options).await
    }

    pub(super) async fn produce_batch(
        &self,
        topic: &str,
        batch: Batch,
        options: &ProduceOptions,
    ) -> Result<Produced, Error> {
        self.send_produce(produce_call(topic).batch(batch), topic, options).await
    }

    /// For `waxwing bench`: produces a body that is already in one of the route's formats, such as `lines`.
    /// It is no part of the public API.
    #[doc(hidden)]
    pub async fn produce_encoded(
        &self,
        topic: &str,
        format: &str,
        body: Bytes,
        options: &ProduceOptions,
    ) -> Result<Produced, Error> {
        self.send_produce(produce_call(topic).encoded(format, body), topic, options).await
    }

    async fn send_produce(&self, call: Call, topic: &str, options: &ProduceOptions) -> Result<Produced, Error> {
        let producer = options.producer.as_ref();
        let has_default_timeout = options.timeout == ProduceOptions::default().timeout;
        let timeout = if has_default_timeout { None } else { Some(duration_text(options.timeout)) };
        let mut call = call
            .text("producer", producer.map(|(name, _)| name.as_str()))
            .number("seq", producer.map(|&(_, seq)| seq))
            .number("range", options.range)
            .number("expect", options.expect)
            .text("unchanged_since", options.unchanged_since.as_deref())
            .text("timeout", timeout.as_deref());
        call.hold = options.timeout;
        call.repeatable = producer.is_some();
        call.affinity = Some(affinity(topic, options.range));
        let reply = self.send(call).await?;
        parse(&reply).map_err(|error| error.or_outcome(Outcome::Unknown))
    }

    /// The highest sequence of a named producer that the topic has stored, to go on from after a restart. It fails with
    /// [`Code::ProducerNotFound`](crate::Code::ProducerNotFound) if there is none.
    pub async fn last_sequence(&self, topic: &str, producer: &str) -> Result<u64, Error> {
        let reply = self.send(Call::new(Method::GET, &["topics", topic, "producers", producer])).await?;
        let known: KnownProducer = parse(&reply)?;
        Ok(known.last_seq)
    }

    /// Reads one page. An empty one means that nothing acknowledged before the call lies past its cursor,
    /// unless it has [`more`](Page::more).
    pub async fn read(&self, topic: &str, options: &ReadOptions) -> Result<Page, Error> {
        let place = Place::from(&options.start);
        let call = Call::new(Method::GET, &["topics", topic, "records"])
            .text("from", place.from.as_deref())
            .text("cursor", place.cursor.as_deref())
            .number("range", place.range)
            .number("offset", place.offset)
            .text("key_base64", options.key.as_ref().map(|key| BASE64.encode(key)).as_deref())
            .text("until", options.until.as_deref())
            .number("limit", Some(options.limit))
            .number("max_bytes", Some(options.max_bytes as u64))
            .text("wait", Some(&duration_text(options.wait)));
        page(self.send(call.page(options.wait)).await?)
    }

    /// Reads one page as a member of a group, which this joins or creates, and renews the member's lease.
    pub async fn poll(&self, topic: &str, group: &str, poll: &Poll) -> Result<Page, Error> {
        let mut body = json!({
            "member": poll.member,
            "cursor": poll.cursor,
            "commit": poll.commit,
            "limit": poll.limit,
            "max_bytes": poll.max_bytes,
            "wait": duration_text(poll.wait),
            "lease": duration_text(poll.lease),
        });
        // The default is left out, since a node of the first release does not know the field.
        if poll.from != Start::Earliest {
            let not_a_time =
                || Error::invalid("a group starts at earliest, latest or a time; reset it to go elsewhere");
            body["from"] = Place::from(&poll.from).from.ok_or_else(not_a_time)?.into();
        }
        let call = Call::new(Method::POST, &["topics", topic, "groups", group, "poll"]);
        page(self.send(call.json(&body).page(poll.wait)).await?)
    }

    /// Commits a member's cursor in the ranges that it still holds. If there were others, that is
    /// [`Code::LeaseLost`](crate::Code::LeaseLost).
    pub async fn commit(&self, topic: &str, group: &str, member: &str, cursor: &str) -> Result<(), Error> {
        let call = Call::new(Method::POST, &["topics", topic, "groups", group, "commit"]);
        self.send(call.json(&json!({"member": member, "cursor": cursor}))).await.map(drop)
    }

    /// Commits part of a page. `offsets` gives, by range, the first offset that the member has yet to finish.
    ///
    /// Pass the page's `cursor` too, so that this cannot undo a reset of the group that has come since.
    pub async fn commit_positions(
        &self,
        topic: &str,
        group: &str,
        member: &str,
        offsets: &BTreeMap<u32, u64>,
        cursor: Option<&str>,
    ) -> Result<(), Error> {
        let body = json!({"member": member, "cursor": cursor, "positions": NewPosition::list(offsets)});
        let call = Call::new(Method::POST, &["topics", topic, "groups", group, "commit"]);
        self.send(call.json(&body)).await.map(drop)
    }
}

fn produce_call(topic: &str) -> Call {
    Call::new(Method::POST, &["topics", topic, "records"])
}

/// A number that is the same for all produces to one range, or to one topic where no range is named.
fn affinity(topic: &str, range: Option<u32>) -> u64 {
    let of_topic = xxh3_64(topic.as_bytes());
    match range {
        Some(range) => xxh3_64_with_seed(&range.to_le_bytes(), of_topic),
        None => of_topic,
    }
}

fn page(reply: Reply) -> Result<Page, Error> {
    let (head, body) = reply.into_parts();
    let cursor = head.headers.get(CURSOR_HEADER).ok_or_else(|| unintelligible("a page has no cursor"))?;
    let cursor = cursor.to_str().map_err(unintelligible)?;
    let ranges = ranges(&head.headers)?;
    let frames = Frame::decode_all(body).map_err(unintelligible)?;
    Ok(Page::new(&frames, cursor.to_owned(), head.headers.contains_key(MORE_HEADER), ranges))
}

/// The header lists range ids, separated by commas.
fn ranges(headers: &HeaderMap) -> Result<Vec<u32>, Error> {
    let Some(header) = headers.get(RANGES_HEADER) else { return Ok(Vec::new()) };
    let list = header.to_str().map_err(unintelligible)?;
    list.split_terminator(',').map(|range| range.parse().map_err(unintelligible)).collect()
}
