//! Writing records, reading them, and finding their offsets.

mod admission;
mod fetch;
mod offsets;
mod produce;
mod producer_ids;
mod read_ahead;
mod reading;
mod times;

pub(super) use self::admission::Admission;
pub(super) use self::fetch::fetch;
pub(super) use self::offsets::{ends_of_epochs, list_offsets, trim};
pub(super) use self::produce::{Appenders, produce};
pub(super) use self::producer_ids::{ProducerIds, init_producer};
pub(super) use self::read_ahead::ReadAhead;
pub(super) use self::times::TimeIndex;
