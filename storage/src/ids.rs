//! The numbers that name things. None is ever reused.

use serde::{Deserialize, Serialize};

use crate::Corrupt;

/// Declares an integer newtype that prints as its number.
#[macro_export]
macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub struct $name(pub $inner);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(&self.0, f)
            }
        }
    };
}

number! {
    /// A record's place in its range, from 0.
    Offset(u64)
}
number! {
    /// A segment, unique in the cluster.
    SegmentId(u64)
}
number! {
    /// A range, unique in its topic.
    RangeId(u32)
}
number! {
    /// Wall-clock time, in milliseconds since 1970.
    Millis(i64)
}

impl Offset {
    /// The offset `records` further on.
    pub fn plus(self, records: u32) -> Self {
        Self(self.0.saturating_add(records.into()))
    }
}

impl Millis {
    /// How long after `earlier` this is; zero if the clock went back.
    pub fn since(self, earlier: Self) -> std::time::Duration {
        std::time::Duration::from_millis(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

/// The part of the 64-bit key space whose top `depth` bits equal those of `start`.
///
/// Intervals come only from halving, so two are either disjoint or one covers the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Interval {
    pub start: u64,
    #[serde(deserialize_with = "depth")]
    pub depth: u8,
}

fn depth<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u8, D::Error> {
    Interval::checked_depth(u8::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl Interval {
    pub const ALL: Self = Self { start: 0, depth: 0 };

    /// Anything deeper than a single point would not even cover itself.
    pub(crate) fn checked_depth(depth: u8) -> Result<u8, Corrupt> {
        if u32::from(depth) <= u64::BITS { Ok(depth) } else { Err(Corrupt("an interval is narrower than one key")) }
    }

    pub fn contains(self, point: u64) -> bool {
        (self.start ^ point).leading_zeros() >= self.depth.into()
    }

    pub fn covers(self, other: Self) -> bool {
        self.depth <= other.depth && self.contains(other.start)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.covers(other) || other.covers(self)
    }

    /// The lower and the upper half, unless this is a single point.
    pub fn halves(self) -> Option<[Self; 2]> {
        let bit = (1u64 << 63).checked_shr(self.depth.into())?;
        Some([self.start, self.start | bit].map(|start| Self { start, depth: self.depth + 1 }))
    }

    /// The interval that this one and its buddy are the halves of.
    pub fn doubled(self) -> Option<Self> {
        let depth = self.depth.checked_sub(1)?;
        Some(Self { start: self.start & !(u64::MAX >> depth), depth })
    }
}
