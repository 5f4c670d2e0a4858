//! Where a read starts, and how much it takes.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use waxwing_storage::Millis;

use super::Error;
use super::units::{Unit, duration_text, millis, parse_time, system_time, time_text};

pub(super) const DEFAULT_LIMIT: u32 = 1_000;
pub(super) const DEFAULT_MAX_BYTES: usize = 4 << 20;

/// A place in a topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// The oldest record that is left.
    #[default]
    Earliest,
    /// After the newest record.
    Latest,
    /// The first record appended at or after this time.
    Time(SystemTime),
    /// The first record appended within this long of now.
    Ago(Duration),
    /// Where an earlier page ended.
    Cursor(String),
    /// One range only, from an offset.
    Offset {
        /// The range.
        range: u32,
        /// The first offset to read.
        offset: u64,
    },
}

/// Parses `earliest`, `latest`, an RFC 3339 time, or a duration like `24h`.
const FORMS: &str = "earliest, latest, a time like 2030-01-31T12:00:00Z or a duration like 24h";

fn is_number(text: &str) -> bool {
    text.trim().parse::<f64>().is_ok_and(f64::is_finite)
}

impl Start {
    /// Parses where a group is to be reset to. A bare `0` is refused, since it would skip all that the group has left.
    /// It is for the `waxwing` binary, and no part of the public API.
    #[doc(hidden)]
    pub fn parse_for_reset(text: &str) -> Result<Self, Error> {
        if is_number(text) { Err(bare_number()) } else { text.parse() }
    }
}

fn bare_number() -> Error {
    Error::invalid(format!(
        "a bare number could be an offset or a time; give {FORMS}, or else a range and an offset, like --range 0 --offset 0 or range=0&offset=0"
    ))
}

impl FromStr for Start {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("earliest") {
            Ok(Self::Earliest)
        } else if text.eq_ignore_ascii_case("latest") {
            Ok(Self::Latest)
        } else if let Ok(span) = Duration::parse(text) {
            Ok(Self::Ago(span))
        } else if is_number(text) {
            Err(bare_number())
        } else if text.get(..4).is_some_and(is_number) {
            let time = parse_time(text).or_else(|cause| with_plus_restored(text).ok_or(cause));
            time.map(|time| Self::Time(system_time(time))).map_err(Error::invalid)
        } else {
            Err(Error::invalid(format!("{text:?} is not {FORMS}")))
        }
    }
}

/// A query turns the unescaped `+` of a time zone into a space.
fn with_plus_restored(text: &str) -> Option<Millis> {
    let (time, zone) = text.rsplit_once(' ')?;
    parse_time(&format!("{time}+{zone}")).ok()
}

/// A [`Start`] as the fields of a query or a body.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Place {
    pub from: Option<String>,
    pub cursor: Option<String>,
    pub range: Option<u32>,
    pub offset: Option<u64>,
}

impl Place {
    /// `None` if no field is given.
    pub fn start(self) -> Result<Option<Start>, Error> {
        Ok(Some(match (self.from, self.cursor, self.range, self.offset) {
            (None, None, None, None) => return Ok(None),
            (Some(from), None, None, None) => from.parse().map_err(|error| Error::invalid(format!("from: {error}")))?,
            (None, Some(cursor), None, None) => Start::Cursor(cursor),
            (None, None, Some(range), offset) => Start::Offset { range, offset: offset.unwrap_or(0) },
            (None, None, None, Some(_)) => return Err(Error::invalid("offset needs range: each has its own offsets")),
            _ => return Err(Error::invalid("give only one of from, cursor, and range with offset")),
        }))
    }
}

impl From<&Start> for Place {
    fn from(start: &Start) -> Self {
        let from = |text: String| Self { from: Some(text), ..Self::default() };
        match *start {
            Start::Earliest => from("earliest".into()),
            Start::Latest => from("latest".into()),
            Start::Time(time) => from(time_text(millis(time)).to_string()),
            Start::Ago(span) => from(duration_text(span)),
            Start::Cursor(ref cursor) => Self { cursor: Some(cursor.clone()), ..Self::default() },
            Start::Offset { range, offset } => Self { range: Some(range), offset: Some(offset), ..Self::default() },
        }
    }
}

/// What to read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadOptions {
    /// Where to start.
    pub start: Start,
    /// Read only the records with this key. The page's cursor then belongs to that key.
    pub key: Option<Bytes>,
    /// A cursor to stop at. An empty page then means that it has been reached.
    pub until: Option<String>,
    /// The most records in the page.
    pub limit: u32,
    /// The most bytes in the page. One record always fits.
    pub max_bytes: usize,
    /// How long to wait for a record when there is none, up to a minute.
    pub wait: Duration,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            start: Start::Earliest,
            key: None,
            until: None,
            limit: DEFAULT_LIMIT,
            max_bytes: DEFAULT_MAX_BYTES,
            wait: Duration::ZERO,
        }
    }
}

impl From<Start> for ReadOptions {
    fn from(start: Start) -> Self {
        Self { start, ..Self::default() }
    }
}
