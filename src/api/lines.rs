//! Text as people save it, a record a line. A request's body and a file given to `produce` follow the same rules.
//!
//! A line ends at LF, CRLF or CR. Files are often joined, so any line may be the start of one: a byte-order mark is
//! dropped there, and so is the end-of-file mark that DOS leaves.

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

const MAX_JSON_DEPTH: usize = 128;
const BOM: &[u8] = b"\xEF\xBB\xBF";
const DOS_END_OF_FILE: &[u8] = b"\x1A";

/// The start of a text without its UTF-8 byte-order mark.
pub fn without_bom(mut text: &[u8]) -> Result<&[u8], String> {
    while let Some(rest) = text.strip_prefix(BOM) {
        text = rest;
    }
    match text {
        // Without a mark, a wide encoding shows by the zeros in each ASCII character.
        [0xFF, 0xFE, 0, 0, ..]
        | [0, 0, 0xFE, 0xFF, ..]
        | [1..=0x7F, 0, 0, 0, 1..=0x7F, 0, 0, 0, ..]
        | [0, 0, 0, 1..=0x7F, 0, 0, 0, 1..=0x7F, ..] => Err("the text is UTF-32; save it as UTF-8".into()),
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [1..=0x7F, 0, 1..=0x7F, 0, ..] | [0, 1..=0x7F, 0, 1..=0x7F, ..] => {
            Err("the text is UTF-16; save it as UTF-8".into())
        }
        _ => Ok(text),
    }
}

/// A way in which a text may have been compressed.
#[derive(Clone, Copy)]
pub struct Compression {
    /// What it is called.
    pub name: &'static str,
    /// The command that prints the text of such a file.
    pub command: &'static str,
}

/// Recognises compressed bytes by how they start, so that they are not stored as lines of junk.
pub fn compression(bytes: &[u8]) -> Option<Compression> {
    let found = |name, command| Some(Compression { name, command });
    match bytes {
        [0x1F, 0x8B, ..] => found("gzip", "gzip -dc"),
        [0x28, 0xB5, 0x2F, 0xFD, ..] => found("zstd", "zstd -dc"),
        [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => found("xz", "xz -dc"),
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', b'&', b'S', b'Y', ..] => found("bzip2", "bzip2 -dc"),
        [0x04, 0x22, 0x4D, 0x18, ..] => found("lz4", "lz4 -dc"),
        [b'P', b'K', 3, 4, ..] => found("zip", "unzip -p"),
        _ => None,
    }
}

/// The index of the first byte that ends a line.
pub fn find_end(text: &[u8]) -> Option<usize> {
    memchr::memchr2(b'\n', b'\r', text)
}

/// A whole text's lines, without their ends.
pub fn split(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if text.is_empty() {
            return None;
        }
        let (line, rest) = text.split_at(find_end(text).unwrap_or(text.len()));
        text = rest.strip_prefix(b"\r").unwrap_or(rest);
        text = text.strip_prefix(b"\n").unwrap_or(text);
        Some(line)
    })
}

/// What a line holds, once the marks of a file's start and end are gone. It is empty for a blank line.
pub fn content(line: &[u8]) -> Result<&[u8], String> {
    let line = without_bom(line)?;
    let is_blank = line.trim_ascii_start().is_empty() || line == DOS_END_OF_FILE;
    Ok(if is_blank { &[] } else { line })
}

/// A text with LF after every line, and no byte-order marks, for a parser that knows no other form.
pub fn normalized(text: &[u8]) -> Result<Vec<u8>, String> {
    let mut normal = Vec::with_capacity(text.len());
    for line in split(text) {
        normal.extend_from_slice(content(line)?);
        normal.push(b'\n');
    }
    Ok(normal)
}

/// The top-level field that holds each line's key.
#[derive(Clone, Debug)]
pub struct KeyField {
    /// The field's name.
    pub name: String,
    /// What becomes of a line without it.
    pub missing: MissingKey,
}

/// What becomes of a line that lacks the key field, or has null there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, utoipa::ToSchema)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum MissingKey {
    /// It is an error
    #[default]
    Refuse,
    /// It is stored with no key
    Keyless,
}

/// Why a line of JSON is refused.
#[derive(Debug)]
pub enum BadJson {
    /// It is not JSON that can be stored.
    Malformed(String),
    /// It has no key.
    LacksKey(String),
}

/// A line's key, if it has one.
type Key<'a> = Option<Cow<'a, [u8]>>;

/// Checks that a line is JSON, and finds its key.
pub fn json_key<'a>(line: &'a [u8], key_field: Option<&KeyField>) -> Result<Key<'a>, BadJson> {
    let not_utf8 = |error: std::str::Utf8Error| format!("not UTF-8 at column {}", error.valid_up_to() + 1);
    let line = str::from_utf8(line).map_err(not_utf8).map_err(BadJson::Malformed)?;
    check_depth(line).map_err(BadJson::Malformed)?;
    let Some(KeyField { name, missing }) = key_field else {
        check_json(line)?;
        return Ok(None);
    };
    let mut parser = serde_json::Deserializer::from_str(line);
    let field = parser.deserialize_map(Field(name)).and_then(|field| parser.end().map(|()| field));
    let lack = match field {
        Ok(Some(field)) if field.get() != "null" => return stored_form(field).map(Some).map_err(BadJson::Malformed),
        Ok(Some(_)) => format!("the key field {name:?} is null"),
        Ok(None) => format!("the key field {name:?} is missing"),
        Err(_) => {
            check_json(line)?;
            format!("not a JSON object, so it has no key field {name:?}")
        }
    };
    match missing {
        MissingKey::Refuse => Err(BadJson::LacksKey(lack)),
        MissingKey::Keyless => Ok(None),
    }
}

fn check_json(line: &str) -> Result<(), BadJson> {
    let Err(error) = serde_json::from_str::<IgnoredAny>(line) else { return Ok(()) };
    let column = error.column();
    let is_at_a_mark = line.as_bytes().get(column.saturating_sub(1)..).is_some_and(|rest| rest.starts_with(BOM));
    Err(BadJson::Malformed(if is_at_a_mark {
        format!("a byte-order mark is at column {column}, as when a file is joined to one that has no last line end")
    } else {
        format!("not JSON: {} at column {column}", cause(&error))
    }))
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
