//! Consumer groups.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Error;
use super::read::{DEFAULT_LIMIT, DEFAULT_MAX_BYTES, Start};

/// A member's request for records from the ranges leased to it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Poll {
    /// The member's name, unique in the group.
    pub member: String,
    /// Where its last page ended. Ranges that this does not cover start at the committed position.
    pub cursor: Option<String>,
    /// Where the group starts, if it does not exist yet: the earliest or the latest record, or a time.
    pub from: Start,
    /// Commit `cursor` first.
    pub commit: bool,
    /// The most records in the page.
    pub limit: u32,
    /// The most bytes in the page. One record always fits.
    pub max_bytes: usize,
    /// How long to wait for a record when there is none, up to a minute.
    pub wait: Duration,
    /// How long the member may stay silent before its ranges go to the others.
    pub lease: Duration,
}

impl Poll {
    /// A member's first poll, with the default bounds.
    pub fn new(member: impl Into<String>) -> Self {
        Self {
            member: member.into(),
            cursor: None,
            from: Start::Earliest,
            commit: false,
            limit: DEFAULT_LIMIT,
            max_bytes: DEFAULT_MAX_BYTES,
            wait: Duration::ZERO,
            lease: Duration::from_secs(15),
        }
    }
}

/// Readers that share a topic's ranges, and how far they have come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Group {
    /// Unique among the topic's groups of its protocol.
    pub name: String,
    /// It is a group of Kafka's clients, named `kafka:NAME` in a request. Its members' ranges are not known.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kafka: bool,
    /// Those whose leases have not run out.
    pub members: Vec<GroupMember>,
    /// What is committed, by range.
    pub positions: Vec<Position>,
    /// How many records lie past the committed positions.
    pub lag: u64,
    /// False if the end of a range could not be learnt. `lag` is then a lower bound.
    #[serde(default = "super::yes")]
    #[schema(required)]
    pub complete: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct GroupList {
    pub groups: Vec<Group>,
}

/// One reader in a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct GroupMember {
    /// Unique in the group.
    pub name: String,
    /// The ranges leased to it.
    pub ranges: Vec<u32>,
}

/// How far a group has come in one range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Position {
    /// The range.
    pub range: u32,
    /// The first offset that is not committed.
    pub offset: u64,
    /// The offset after the range's last record.
    pub end_offset: u64,
    /// How many records lie between the two.
    pub lag: u64,
    /// False if the range's end could not be learnt. `end_offset` and `lag` are then lower bounds.
    #[serde(default = "super::yes")]
    #[schema(required)]
    pub complete: bool,
}

/// A position that a request gives for one range.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct NewPosition {
    pub range: u32,
    /// The first offset that the group has yet to finish.
    pub offset: u64,
}

impl NewPosition {
    pub fn list(offsets: &BTreeMap<u32, u64>) -> Vec<Self> {
        offsets.iter().map(|(&range, &offset)| Self { range, offset }).collect()
    }

    pub fn by_range(positions: Vec<Self>) -> Result<BTreeMap<u32, u64>, Error> {
        let offsets: BTreeMap<_, _> = positions.iter().map(|position| (position.range, position.offset)).collect();
        if offsets.len() < positions.len() {
            return Err(Error::invalid("positions names a range twice"));
        }
        Ok(offsets)
    }
}
