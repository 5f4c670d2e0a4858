//! The body of the fuzz target for request bodies. An input is a byte that picks the route or format, and a body.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_json::Value;
use waxwing_storage::{Batch, Frame, HEADER_BYTES, Label, Record};

use super::extract::parse_json;
use super::formats::{Format, Keys};
use super::groups::{Commit, PollBody};
use crate::api::json::{Encoding, RecordWriter};
use crate::api::units::writable;
use crate::api::{Code, Error, Place, TopicSettings};

/// Each checks a body, and returns whether it was accepted. Beside it is a sound one.
#[allow(clippy::type_complexity)]
const PARSERS: [(fn(&[u8]) -> bool, &[u8]); 12] = [
    (
        |body| produce(Format::Json, None, body).is_some(),
        br#"{"records":[{"key":"k\n","value":{"a":[1e9,null]},"timestamp":"2030-01-31T12:00:00.5+01:00"},
            {"key_base64":"/w==","value":null,"headers":[{"name":"h","value":"\u00e9"}]}]}"#,
    ),
    (raw, b"\xff\0"),
    (|body| lines(Format::Lines, None, body), b"\xEF\xBB\xBFone\r\n\n two\n"),
    (|body| lines(Format::Ndjson, None, body), b"[1, {\"a\": \"]\"}]\r\n2\n"),
    (|body| lines(Format::Ndjson, Some("id"), body), b"{\"id\": \"\\u00e9\"}\n{\"a\": 1, \"id\": [2]}"),
    (frame, b"\x02\x06\x01\0\0\0k\x01\0\0\0v\x09\0\0\0\0\0\0\0\x01\x01\0\0\0\x01\0\0\0h\0\0\0\0"),
    (settings, br#"{"ranges":2,"replicas":3,"segment_bytes":"4.5KiB","segment_age":"90y 1ns","retention_age":null}"#),
    (place, br#"{"from":"2030-01-31T12:00:00Z"}"#),
    (place, br#"{"from":"24h 1ns"}"#),
    (|body| json::<PollBody>(body).is_some(), br#"{"member":"m","commit":true,"max_bytes":"1MiB","wait":"1.5s"}"#),
    (|body| json::<Commit>(body).is_some(), br#"{"member":"m","cursor":"AQ"}"#),
    (|body| produce(Format::Array, Some("id"), body).is_some(), br#"[{"id": "a"}, {"n": [], "id": 2}]"#),
];

/// Sound inputs to start from.
pub fn samples() -> Vec<Vec<u8>> {
    (0..).zip(PARSERS).map(|(choice, (_, body))| [&[choice], body].concat()).collect()
}

/// Panics on a broken property, and returns whether the input was accepted.
pub fn check(input: &[u8]) -> bool {
    input.split_first().is_some_and(|(&choice, body)| PARSERS[usize::from(choice) % PARSERS.len()].0(body))
}

fn accepted<T>(parsed: Result<T, Error>) -> Option<T> {
    parsed.inspect_err(|error| assert_eq!(error.code, Code::InvalidRequest)).ok()
}

fn parse(format: Format, key_field: Option<&str>, body: &[u8]) -> Result<Batch, Error> {
    format.parse(Bytes::copy_from_slice(body), Keys::new(format, None, key_field.map(str::to_owned), None)?)
}

/// Whatever is accepted can be stored, and what a read shows of it can be produced again unchanged.
fn produce(format: Format, key_field: Option<&str>, body: &[u8]) -> Option<Batch> {
    let batch = accepted(parse(format, key_field, body))?;
    assert_eq!(Batch::parse(batch.count(), batch.bytes().clone()).as_ref(), Ok(&batch));
    for (record, encoding) in batch.records().zip([Encoding::Text, Encoding::Base64].into_iter().cycle()) {
        let mut shown = Vec::new();
        RecordWriter::new(&Label::default(), encoding).write(&record, &mut shown);
        let mut shown: serde_json::Map<_, _> = serde_json::from_slice(&shown).expect("a read is JSON");
        shown.retain(|name, _| !["range", "offset", "append_time"].contains(&name.as_str()));
        let body = format!(r#"{{"records":[{}]}}"#, Value::Object(shown));
        let again = parse(Format::Json, None, body.as_bytes()).unwrap_or_else(|error| panic!("{body}: {error}"));
        let expected = Record { timestamp: Some(writable(record.timestamp.unwrap_or_default())), ..record };
        assert_eq!(again.records().collect::<Vec<_>>(), [expected]);
    }
    Some(batch)
}

fn raw(body: &[u8]) -> bool {
    let batch = produce(Format::Raw, None, body).expect("any bytes are a record");
    assert!(batch.records().map(|record| record.value).eq([Some(body)]));
    true
}

fn lines(format: Format, key_field: Option<&str>, body: &[u8]) -> bool {
    let Some(batch) = produce(format, key_field, body) else { return false };
    let lines = body.split(|byte| b"\r\n".contains(byte)).map(|mut line| {
        while let Some(rest) = line.strip_prefix(b"\xEF\xBB\xBF") {
            line = rest;
        }
        line
    });
    let lines = lines.filter(|line| !line.trim_ascii().is_empty() && *line != b"\x1A");
    assert!(batch.records().map(|record| record.value).eq(lines.map(Some)));
    assert!(batch.records().all(|record| record.key.is_some() == key_field.is_some()));
    true
}

/// The input as it is, and then as a count and some records, in a frame with sound checksums.
fn frame(input: &[u8]) -> bool {
    produce(Format::Batch, None, input);
    let Some((&count, records)) = input.split_first() else { return false };
    let mut frame = Vec::new();
    Frame::new(Label::default(), Batch::default()).encode(&mut frame);
    let fields = [records.len() as u32, crc32fast::hash(records), count.into()];
    frame[8..20].copy_from_slice(fields.map(u32::to_le_bytes).as_flattened());
    let crc = crc32fast::hash(&frame[4..HEADER_BYTES]);
    frame[..4].copy_from_slice(&crc.to_le_bytes());
    frame.extend(records);

    let Some(one) = produce(Format::Batch, None, &frame) else { return false };
    let two = accepted(parse(Format::Batch, None, &frame.repeat(2))).expect("frames may follow each other");
    assert!(two.records().eq(one.records().chain(one.records())));
    true
}

fn json<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    accepted(parse_json(body))
}

/// Clients must be able to read back whatever settings a node takes.
fn settings(body: &[u8]) -> bool {
    let Some(settings) = json::<TopicSettings>(body) else { return false };
    assert_eq!(parse_json(&serde_json::to_vec(&settings).expect("settings serialize")), Ok(settings));
    true
}

/// The client writes a start so that a node takes it for the same one.
fn place(body: &[u8]) -> bool {
    let Some(start) = json::<Place>(body).and_then(|place| accepted(place.start())).flatten() else { return false };
    let again = Place::from(&start).start().expect("a node reads what the client writes").expect("it names a start");
    assert_eq!(Place::from(&again).from, Place::from(&start).from);
    true
}

#[test]
fn any_request_body_is_refused_or_survives_a_round_trip() {
    waxwing_storage::property::survives_edits(samples(), check);
}
