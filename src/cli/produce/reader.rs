//! Making a record of each line of the input.

use std::ops::Range;
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use waxwing::Record;
use waxwing::lines::{self, BadJson, Compression, KeyField, MissingKey};

use super::source::{Arrival, Source};
use crate::cli::output::{quoted, size};

/// Twice a node's default limit on a request. It only keeps input without line breaks from filling the memory.
const MAX_LINE_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 256 << 10;
/// How long to wait for input before looking again, when nothing else is waiting.
pub const LONG_PATIENCE: Duration = Duration::from_millis(100);

/// What comes next in the input.
pub enum Next {
    Line(Line),
    /// No whole line has come in time.
    Pause,
    Fault(anyhow::Error),
    End,
}

pub struct Line {
    pub number: u64,
    pub record: Record,
    /// False for a last line with no line end, which its writer may not have finished.
    pub has_end: bool,
}

/// What a line of the input is.
#[derive(Clone)]
pub enum Syntax {
    /// A value, and perhaps a JSON object with the key in one of its fields.
    Value(Option<KeyField>),
    /// A value, which gets this key.
    ValueOf(Bytes),
    /// A whole record, as `consume --json` prints it.
    Record,
}

pub struct Reader {
    pub source: Source,
    syntax: Syntax,
    buffer: Vec<u8>,
    /// The part of the buffer that has been read, and is not yet in a line.
    unused: Range<usize>,
    /// How many bytes at the start of that part are known to hold no line end.
    searched: usize,
    /// The last line ended with CR, so an LF that comes next belongs to it.
    is_after_cr: bool,
    has_ended: bool,
    lines_read: u64,
}

impl Reader {
    pub fn new(source: Source, syntax: Syntax) -> Self {
        let buffer = vec![0; READ_BYTES];
        Self { source, syntax, buffer, unused: 0..0, searched: 0, is_after_cr: false, has_ended: false, lines_read: 0 }
    }

    /// Reads on to the next line that is not blank, however long that takes.
    pub fn wait_for_next(&mut self) -> Next {
        loop {
            match self.next(LONG_PATIENCE) {
                Next::Pause => {}
                next => return next,
            }
        }
    }

    /// The same, unless the input pauses for `patience`.
    pub fn next(&mut self, patience: Duration) -> Next {
        loop {
            let unused = &self.buffer[self.unused.clone()];
            let length = match lines::find_end(&unused[self.searched..]) {
                Some(index) => self.searched + index,
                None if self.has_ended && unused.is_empty() => return Next::End,
                None if self.has_ended => unused.len(),
                None => match self.read_more(patience) {
                    Ok(Arrival::Pause) => return Next::Pause,
                    Ok(_) => continue,
                    Err(fault) => return Next::Fault(fault),
                },
            };
            if let Some(next) = self.take_line(length) {
                return next;
            }
        }
    }

    fn read_more(&mut self, patience: Duration) -> anyhow::Result<Arrival> {
        if self.unused.len() >= MAX_LINE_BYTES {
            return Err(anyhow!("line {}: it is longer than {}", self.lines_read + 1, size(MAX_LINE_BYTES as u64)));
        }
        self.searched = self.unused.len();
        if self.unused.start > 0 {
            self.buffer.copy_within(self.unused.clone(), 0);
            self.unused = 0..self.unused.len();
        }
        if self.unused.end == self.buffer.len() {
            self.buffer.resize(2 * self.buffer.len(), 0);
        }
        let arrival = self.source.read(&mut self.buffer[self.unused.end..], patience);
        let arrival = arrival.map_err(|error| anyhow!("cannot read the input: {error}"))?;
        match arrival {
            Arrival::Bytes(count) => self.unused.end += count,
            Arrival::Pause => {}
            Arrival::End => self.has_ended = true,
        }
        Ok(arrival)
    }

    /// Uses up `length` bytes and the line end after them. `None` if they make a blank line.
    fn take_line(&mut self, length: usize) -> Option<Next> {
        // UTF-16 with very short lines shows only across their ends.
        if self.lines_read == 0
            && let Err(cause) = lines::without_bom(&self.buffer[self.unused.clone()])
        {
            return Some(Next::Fault(anyhow!("line 1: {cause}")));
        }
        let text = self.unused.start..self.unused.start + length;
        let end = self.buffer[..self.unused.end].get(text.end).copied();
        self.unused.start = self.unused.end.min(text.end + 1);
        self.searched = 0;

        let is_rest_of_crlf = self.is_after_cr && length == 0 && end == Some(b'\n');
        self.is_after_cr = end == Some(b'\r');
        if is_rest_of_crlf {
            return None;
        }
        self.lines_read += 1;
        let number = self.lines_read;
        match self.parse(&self.buffer[text]) {
            Ok(record) => Some(Next::Line(Line { number, record: record?, has_end: end.is_some() })),
            Err(cause) => Some(Next::Fault(anyhow!("line {number}: {cause}"))),
        }
    }

    /// `None` for a blank line.
    fn parse(&self, line: &[u8]) -> Result<Option<Record>, String> {
        if let Some(Compression { name, command }) = lines::compression(line) {
            let file =
                self.source.path().map(|path| format!(" {}", quoted(&path.to_string_lossy()))).unwrap_or_default();
            return Err(format!("the input is compressed with {name}; pipe `{command}{file}` into `waxwing produce`"));
        }
        let content = lines::content(line)?;
        if content.is_empty() {
            return Ok(None);
        }
        let key = match &self.syntax {
            Syntax::Value(None) => None,
            Syntax::Value(Some(field)) => key_of(content, field)?,
            Syntax::ValueOf(key) => Some(key.clone()),
            Syntax::Record => {
                let advice = "--format records takes what `waxwing consume --json` prints";
                return Record::from_json(content).map(Some).map_err(|cause| format!("{cause}; {advice}"));
            }
        };
        let mut record = Record::new(Bytes::copy_from_slice(content));
        record.key = key;
        Ok(Some(record))
    }
}

/// A line that is not JSON has no key either. Without `--key-field` it would be stored, so `keyless` stores it too.
fn key_of(line: &[u8], field: &KeyField) -> Result<Option<Bytes>, String> {
    match lines::json_key(line, Some(field)) {
        Ok(key) => Ok(key.map(|key| key.into_owned().into())),
        Err(_) if field.missing == MissingKey::Keyless => Ok(None),
        Err(BadJson::Malformed(cause) | BadJson::LacksKey(cause)) if line.trim_ascii_start().starts_with(b"[") => {
            Err(format!("{cause}; if the input is one JSON array, pipe it through `jq -c '.[]'`"))
        }
        Err(BadJson::Malformed(cause) | BadJson::LacksKey(cause)) => {
            Err(format!("{cause}; with --missing-key keyless it would be stored with no key"))
        }
    }
}
