//! Waxwing's storage.

pub mod disk;
mod executor;
mod frame;
mod ids;
mod producers;
mod record;
mod run;

pub use executor::{Executor, Job};
pub use frame::{Frame, HEADER_BYTES, Header, Kind, Label, Stamp};
pub use ids::{Interval, Millis, Offset, RangeId, SegmentId};
pub use producers::{MAX_PRODUCER_ENTRIES, ProducerTable, Verdict, Written};
pub use record::{Batch, BatchBuilder, Record};
pub use run::{End, Run, RunBuilder};

/// Bytes that are not what their format says they must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Corrupt(pub &'static str);

impl Corrupt {
    /// The bytes end too soon. With more of them, they might be sound.
    pub const SHORT: Self = Self("the bytes end too soon");
}

impl From<bytes::TryGetError> for Corrupt {
    fn from(_: bytes::TryGetError) -> Self {
        Self::SHORT
    }
}
