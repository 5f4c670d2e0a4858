//! A stored record as JSON, written by hand into the caller's buffer: it is the whole cost of a JSON read.

use std::io::Write;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::{Simd, general_purpose};
use serde::{Deserialize, Serialize};
use waxwing_storage::{Label, Millis, Record};

use super::units::time_text;

pub(crate) static BASE64: LazyLock<Simd> = LazyLock::new(|| Simd::standard(general_purpose::PAD));

/// How keys, values and the values of headers are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Encoding {
    /// As strings where they are UTF-8, and else as base64.
    #[default]
    Text,
    Base64,
}

/// Writes the records of one frame, in order. The output never holds a line break.
pub(crate) struct RecordWriter {
    range: u32,
    offset: u64,
    append_time: Vec<u8>,
    encoding: Encoding,
}

impl RecordWriter {
    pub fn new(label: &Label, encoding: Encoding) -> Self {
        let mut append_time = Vec::new();
        put_time(&mut append_time, label.append_time);
        Self { range: label.range.0, offset: label.first.0, append_time, encoding }
    }

    pub fn write(&mut self, record: &Record<'_>, out: &mut Vec<u8>) {
        out.extend(b"{\"range\":");
        put(out, &self.range);
        out.extend(b",\"offset\":");
        put(out, &self.offset);
        out.extend(b",\"timestamp\":");
        match record.timestamp {
            Some(time) => put_time(out, time),
            None => out.extend(&self.append_time),
        }
        out.extend(b",\"append_time\":");
        out.extend(&self.append_time);
        self.put_field(out, b",\"key", record.key);
        self.put_field(out, b",\"value", record.value);
        out.extend(b",\"headers\":[");
        for (index, (name, value)) in record.headers.iter().enumerate() {
            out.extend(if index == 0 { &b"{\"name\":"[..] } else { b",{\"name\":" });
            put(out, name);
            self.put_field(out, b",\"value", Some(value));
            out.push(b'}');
        }
        out.extend(b"]}");
        self.offset += 1;
    }

    /// `opening` stops short of the name's closing quote, since the name depends on the bytes.
    fn put_field(&self, out: &mut Vec<u8>, opening: &[u8], bytes: Option<&[u8]>) {
        out.extend(opening);
        let Some(bytes) = bytes else { return out.extend(b"\":null") };
        if self.encoding == Encoding::Text
            && let Ok(text) = str::from_utf8(bytes)
        {
            out.extend(b"\":");
            return put_text(out, text);
        }
        out.extend(b"_base64\":\"");
        let start = out.len();
        out.resize(start + bytes.len().div_ceil(3) * 4, 0);
        BASE64.encode_slice(bytes, &mut out[start..]).expect("the room was just made");
        out.push(b'"');
    }
}

pub(crate) fn put(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("wire types serialize, and a Vec takes every write");
}

fn put_time(out: &mut Vec<u8>, time: Millis) {
    write!(out, "\"{}\"", time_text(time)).expect("a Vec takes every write");
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    // No branch inside a chunk, so that the compiler checks it with vector instructions.
    let special = |chunk: &[u8]| chunk.iter().fold(false, |any, &b| any | (b < b' ') | (b == b'"') | (b == b'\\'));
    if text.as_bytes().chunks(64).any(special) {
        return put(out, &text);
    }
    out.push(b'"');
    out.extend(text.as_bytes());
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn written(record: &Record<'_>, encoding: Encoding) -> Value {
        let mut out = Vec::new();
        RecordWriter::new(&Label::default(), encoding).write(record, &mut out);
        assert!(!out.contains(&b'\n') && !out.contains(&b'\r'));
        serde_json::from_slice(&out).unwrap()
    }

    #[test]
    fn bytes_that_are_not_utf8_come_as_base64() {
        let record = Record { timestamp: Some(Millis(1500)), value: Some(b"\xff"), ..Record::default() };
        let expected = json!({
            "range": 0, "offset": 0, "timestamp": "1970-01-01T00:00:01.500Z", "append_time": "1970-01-01T00:00:00.000Z",
            "key": null, "value_base64": "/w==", "headers": [],
        });
        assert_eq!(written(&record, Encoding::Text), expected);
    }

    proptest! {
        #[test]
        fn any_text_and_any_time_make_valid_json(text in "(?s).{0,200}", time: i64) {
            let bytes = text.as_bytes();
            let headers = vec![(&*text, bytes); 2];
            let record = Record { timestamp: Some(Millis(time)), key: Some(bytes), value: Some(bytes), headers };
            let json = written(&record, Encoding::Text);
            prop_assert_eq!(&json["value"], &json!(text));
            prop_assert_eq!(&json["headers"][1], &json!({"name": text, "value": text}));
            prop_assert_eq!(&written(&record, Encoding::Base64)["key_base64"], &json!(BASE64_STANDARD.encode(bytes)));
        }
    }
}
