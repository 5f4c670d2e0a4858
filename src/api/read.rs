//! Where a read starts, and how much it takes.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Error;
use super::units::{Unit, duration_text, millis, timestamp};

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
impl FromStr for Start {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("earliest") {
            Ok(Self::Earliest)
        } else if text.eq_ignore_ascii_case("latest") {
            Ok(Self::Latest)
        } else if let Ok(time) = text.parse::<Timestamp>().or_else(|_| text.replace(' ', "+").parse()) {
            // A query turns the unescaped `+` of a time zone into a space.
            Ok(Self::Time(time.into()))
        } else {
            Duration::parse(text).map(Self::Ago).map_err(|_| {
                Error::invalid(format!(
                    "{text:?} is not earliest, latest, a time like 2030-01-31T12:00:00Z or a duration like 24h"
                ))
            })
        }
    }
}

/// A [`Start`] as the fields of a query or a body.
#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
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
            Start::Time(time) => from(timestamp(millis(time)).to_string()),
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
    /// The most records in the page.
    pub limit: u32,
    /// The most bytes in the page. One record always fits.
    pub max_bytes: usize,
    /// How long to wait for a record when there is none, up to a minute.
    pub wait: Duration,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self { start: Start::Earliest, limit: DEFAULT_LIMIT, max_bytes: DEFAULT_MAX_BYTES, wait: Duration::ZERO }
    }
}

impl From<Start> for ReadOptions {
    fn from(start: Start) -> Self {
        Self { start, ..Self::default() }
    }
}
