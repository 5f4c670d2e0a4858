//! Waxwing's storage: frames, the copies of segments that hold them, the journal, and recovery.
//!
//! It knows nothing of the network. Start reading at [`Store`].
//!
//! This crate is internal to Waxwing. Its interface may change in any release.

mod access;
pub mod disk;
mod executor;
mod files;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod ids;
mod index;
mod inspect;
mod journal;
pub mod kafka;
mod keys;
mod producers;
#[cfg(any(test, feature = "property"))]
pub mod property;
mod record;
mod recovery;
mod run;
mod scan;
mod seek;
mod span;
mod stamp;
mod store;
mod verify;

pub use executor::{Executor, Job};
pub use frame::{Frame, FrameContents, HEADER_BYTES, Header, Kind, Label};
pub use ids::{Interval, Millis, Offset, RangeId, SegmentId};
pub use inspect::{Inspected, inspect};
pub use journal::Condition;
pub use keys::Search;
pub use producers::{MAX_PRODUCER_ENTRIES, ProducerTable, Verdict, Written};
pub use record::{Batch, BatchBuilder, Record};
pub use run::{End, Run, RunBuilder};
pub use seek::{Budget, Form, Seek};
pub use stamp::Stamp;
pub use store::{Error, Health, Options, Rebuild, Status, Store};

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
