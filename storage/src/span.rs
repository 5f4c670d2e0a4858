//! Checking that frames belong where they lie.
//!
//! A frame's checksums show only that it is intact. It does not name its segment, so a misdirected
//! write or a careless restore can leave a sound frame, or a sound file, in the wrong place. A read
//! therefore loads a whole **span**, from one point of the index to a later one, and checks every
//! header in it before it uses any frame:
//!
//! - Each frame continues the one before it, in range, offset and time.
//! - Each point has a frame at its position, with its offset and its time.
//! - The running checksum at the start, carried over the headers, gives the one at the end.
//!
//! The last check proves every byte, but an index that was loaded from its file has no running
//! checksums. There, another segment's frame passes if its range, offset and size are the right ones
//! and its append time fits too, until the scrub compares the whole copy with its seal.

use std::ops::Range;

use crate::{Corrupt, End, Header, Kind, Millis, Offset};

const MISPLACED: Corrupt = Corrupt("a frame does not belong where it lies");

/// A point of the index: the start of a frame of records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Point {
    pub position: u64,
    /// Where the frame before it ends.
    pub offset: Offset,
    pub time: Millis,
    /// The running checksum of the frames before this one. The index's file does not keep it.
    pub checksum: Option<u64>,
}

impl Point {
    fn describes(&self, header: &Header) -> bool {
        self.offset == header.start() && self.time == header.label.append_time
    }
}

impl From<End> for Point {
    fn from(end: End) -> Self {
        Self { position: end.bytes, offset: end.offset, time: end.time, checksum: Some(end.checksum) }
    }
}

/// A stretch of whole frames, and what the index knows of it.
#[derive(Debug)]
pub(crate) struct Span {
    pub start: u64,
    /// The running checksum of the frames before the span, if it is known.
    pub checksum: Option<u64>,
    /// The points inside the span.
    pub points: Vec<Point>,
    /// Where the span stops. No frame in it has a later time.
    pub end: Point,
}

impl Span {
    pub fn bytes(&self) -> Range<u64> {
        self.start..self.end.position
    }

    /// Checks that `bytes` are this span's frames, by their headers alone, and shows each header to `visit`.
    pub fn check(&self, mut bytes: &[u8], mut visit: impl FnMut(&Header)) -> Result<(), Corrupt> {
        let mut points = self.points.iter().peekable();
        let mut reached = End { bytes: self.start, checksum: self.checksum.unwrap_or_default(), ..End::EMPTY };
        let mut previous: Option<Header> = None;
        while reached.bytes < self.end.position {
            let header = Header::decode(bytes)?;
            let point = points.next_if(|point| point.position == reached.bytes);
            let agrees_with_index = point.is_none_or(|point| point.describes(&header));
            let follows_previous = previous.is_none_or(|previous| continues(&previous, &header));
            if !agrees_with_index || !follows_previous {
                return Err(MISPLACED);
            }
            let frame = bytes.split_off(..header.frame_bytes()).ok_or(Corrupt::SHORT)?;
            reached = reached.after(&header, frame);
            previous = Some(header);
            visit(&header);
        }
        let has_met_every_point = points.next().is_none();
        if has_met_every_point && self.stops_at(reached) { Ok(()) } else { Err(MISPLACED) }
    }

    fn stops_at(&self, reached: End) -> bool {
        let checksum_agrees = match (self.checksum, self.end.checksum) {
            (Some(_), Some(expected)) => reached.checksum == expected,
            // It can be compared only if it is known at both ends.
            _ => true,
        };
        reached.bytes == self.end.position
            && reached.offset == self.end.offset
            && reached.time <= self.end.time
            && checksum_agrees
    }
}

fn continues(previous: &Header, next: &Header) -> bool {
    let is_in_time = previous.kind == Kind::Producers || previous.label.append_time <= next.label.append_time;
    next.starts_at(previous.end()) && next.label.range == previous.label.range && is_in_time
}
