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

use crate::index::Point;
use crate::{Corrupt, End, Header, Kind};

const MISPLACED: Corrupt = Corrupt("a frame does not belong where it lies");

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
            let agrees_with_index =
                point.is_none_or(|point| point.offset == header.label.first && point.time == header.label.append_time);
            if !agrees_with_index || previous.is_some_and(|previous| !continues(&previous, &header)) {
                return Err(MISPLACED);
            }
            let frame = bytes.split_off(..header.frame_bytes()).ok_or(Corrupt::SHORT)?;
            reached = reached.after(&header, frame);
            previous = Some(header);
            visit(&header);
        }
        if points.next().is_none() && self.stops_at(reached) { Ok(()) } else { Err(MISPLACED) }
    }

    fn stops_at(&self, reached: End) -> bool {
        let expected_checksum = self.checksum.and(self.end.checksum);
        reached.bytes == self.end.position
            && reached.offset == self.end.offset
            && reached.time <= self.end.time
            && expected_checksum.is_none_or(|checksum| checksum == reached.checksum)
    }
}

fn continues(previous: &Header, next: &Header) -> bool {
    let is_in_time = previous.kind == Kind::Producers || previous.label.append_time <= next.label.append_time;
    next.starts_at(previous.end()) && next.label.range == previous.label.range && is_in_time
}
