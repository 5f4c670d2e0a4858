//! The options and the answer of a produce.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How to append.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProduceOptions {
    /// A producer's name and this request's sequence, which make it safe to send again.
    pub producer: Option<(String, u64)>,
    /// The range that takes the records. Every key must belong to it.
    pub range: Option<u32>,
    /// Append only if `range` ends at this offset.
    pub expect: Option<u64>,
    /// A cursor. The records must share one key, and are appended only if that has no record past the cursor.
    pub unchanged_since: Option<String>,
    /// How long to wait through a roll or a failover.
    pub timeout: Duration,
}

impl Default for ProduceOptions {
    fn default() -> Self {
        Self { producer: None, range: None, expect: None, unchanged_since: None, timeout: Duration::from_secs(10) }
    }
}

/// An acknowledgement: a quorum has fsynced the records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Produced {
    /// How many records the request held.
    pub count: u32,
    /// Whether an earlier attempt had stored them all.
    pub duplicate: bool,
    /// Where they are.
    pub appended: Vec<Appended>,
    /// After an append with `unchanged_since`: the cursor for the key's next one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

/// Consecutive records in one range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Appended {
    /// The range.
    pub range: u32,
    /// The offset of the first of them.
    pub first_offset: u64,
    /// How many there are.
    pub count: u32,
}

/// What a topic knows of a named producer.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct KnownProducer {
    /// The highest sequence that any range has stored.
    pub last_seq: u64,
}
