//! What a read asks for: where it starts, and how much it may return.

use serde::{Deserialize, Serialize};

use crate::{End, Frame, Header, Millis, Offset};

/// Where a read starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Seek {
    Offset(Offset),
    /// The first record appended at or after this time.
    Time(Millis),
}

impl Seek {
    /// Whether every record below `end` comes before this place.
    pub(crate) fn is_past(self, end: End) -> bool {
        match self {
            Self::Offset(offset) => offset >= end.offset,
            Self::Time(time) => time > end.time,
        }
    }

    /// Whether a read from this place needs a frame. One with no records ends a compacted segment's last gap.
    pub(crate) fn needs(self, header: &Header) -> bool {
        let has_offsets = header.start() < header.end();
        match self {
            Self::Offset(offset) => has_offsets && offset < header.end(),
            Self::Time(time) => has_offsets && time <= header.label.append_time,
        }
    }

    /// How many of a frame's records come before this place.
    pub(crate) fn records_before(self, header: &Header) -> u32 {
        match self {
            Self::Offset(offset) => {
                let distance = offset.0.saturating_sub(header.label.first.0);
                distance.min(header.count.into()) as u32
            }
            Self::Time(time) if header.label.append_time < time => header.count,
            Self::Time(_) => 0,
        }
    }
}

/// What a reader can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Only Waxwing's own encoding of records. A Kafka batch is converted.
    Native,
    /// A Kafka batch too. That is never divided, so it may start before the read does.
    AsStored,
}

/// How much a read may return. One record always fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    pub records: u32,
    pub bytes: usize,
}

impl Budget {
    /// Adds `more`, which was read within this budget, to `page`. Returns whether there is room for more still.
    ///
    /// A read returns its first record even if that is too large; only a page's first may be.
    pub fn take(&mut self, page: &mut Vec<Frame>, more: impl IntoIterator<Item = Frame>) -> bool {
        for frame in more {
            if !page.is_empty() && frame.batch.bytes().len() > self.bytes {
                self.bytes = 0;
                break;
            }
            self.records = self.records.saturating_sub(frame.batch.count());
            self.bytes = self.bytes.saturating_sub(frame.batch.bytes().len());
            page.push(frame);
        }
        self.records > 0 && self.bytes > 0
    }
}
