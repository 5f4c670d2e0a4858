//! Where a read starts, and how much it takes.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use super::Error;
use super::units::Unit;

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
        } else if let Ok(time) = text.parse::<jiff::Timestamp>() {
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
