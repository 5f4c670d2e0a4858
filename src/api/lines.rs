//! Text as people save it, a record a line. A request's body and a file given to `produce` follow the same rules.

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

const MAX_JSON_DEPTH: usize = 128;

/// The start of a text without its UTF-8 byte-order mark.
pub fn without_bom(text: &[u8]) -> Result<&[u8], String> {
    match text {
        [0xEF, 0xBB, 0xBF, rest @ ..] => Ok(rest),
        // Without a mark, UTF-16 shows by the zero half of each ASCII character.
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [1..=0x7F, 0, 1..=0x7F, 0, ..] | [0, 1..=0x7F, 0, 1..=0x7F, ..] => {
            Err("the text is UTF-16; save it as UTF-8".into())
        }
        _ => Ok(text),
    }
}

/// A line without its LF or CRLF, unless it is blank.
pub fn content(line: &[u8]) -> Option<&[u8]> {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    (!line.trim_ascii_start().is_empty()).then_some(line)
}

/// Checks that a line is JSON, and returns its top-level field `key_field` as a key.
pub fn json_key<'a>(line: &'a [u8], key_field: Option<&str>) -> Result<Option<Cow<'a, [u8]>>, String> {
    let line = str::from_utf8(line).map_err(|error| format!("not UTF-8 at column {}", error.valid_up_to() + 1))?;
    check_depth(line)?;
    let not_json = |error: serde_json::Error| format!("not JSON: {} at column {}", cause(&error), error.column());
    let Some(name) = key_field else {
        return serde_json::from_str::<IgnoredAny>(line).map(|_| None).map_err(not_json);
    };
    let mut parser = serde_json::Deserializer::from_str(line);
    let field = parser.deserialize_map(Field(name)).and_then(|field| parser.end().map(|()| field));
    match field {
        Ok(Some(field)) if field.get() != "null" => stored_form(field).map(Some),
        Ok(Some(_)) => Err(format!("the key field {name:?} is null")),
        Ok(None) => Err(format!("the key field {name:?} is missing")),
        Err(error) if error.is_data() => Err(format!("not a JSON object, so it has no key field {name:?}")),
        Err(error) => Err(not_json(error)),
    }
}

/// A string's UTF-8 bytes, or the exact text of any other JSON, so that no number is ever rounded.
pub(crate) fn stored_form(json: &RawValue) -> Result<Cow<'_, [u8]>, String> {
    let text = json.get();
    match text.as_bytes() {
        [b'"', plain @ .., b'"'] if memchr::memchr(b'\\', plain).is_none() => Ok(plain.into()),
        [b'"', ..] => match serde_json::from_str::<String>(text) {
            Ok(string) => Ok(string.into_bytes().into()),
            Err(error) => Err(format!("a string is not valid Unicode: {}", cause(&error))),
        },
        other => check_depth(text).map(|()| other.into()),
    }
}

/// serde_json's message without its position, which counts from the start of whatever fragment was parsed.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause).to_owned()
}

/// serde_json skips a value at any depth, but the parsers of those who read it later may not.
fn check_depth(json: &str) -> Result<(), String> {
    if memchr::memchr2_iter(b'[', b'{', json.as_bytes()).nth(MAX_JSON_DEPTH).is_none() {
        return Ok(());
    }
    let mut depth = 0;
    let mut quoted = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match (quoted, byte) {
            (_, b'"') => quoted = !quoted,
            (true, b'\\') => drop(bytes.next()),
            (false, b'[' | b'{') if depth == MAX_JSON_DEPTH => {
                return Err(format!("JSON may nest {MAX_JSON_DEPTH} deep at most"));
            }
            (false, b'[' | b'{') => depth += 1,
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// Finds one field of an object, and builds none of the others.
struct Field<'n>(&'n str);

impl<'de> Visitor<'de> for Field<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        let mut found = None;
        while let Some((Name(name), value)) = object.next_entry()? {
            if name == self.0 {
                found = Some(value);
            }
        }
        Ok(found)
    }
}
