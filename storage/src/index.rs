//! What is derived from a copy's frames: a sparse index by offset and time, and the producer table.
//!
//! It can always be rebuilt from the log, so its file is never synced and never trusted unchecked.

use std::ops::Range;

use bytes::{Buf, BufMut};

use crate::files::{disclose, enclose};
use crate::{Corrupt, End, Frame, Header, Kind, Millis, Offset, ProducerTable, Run, Written};

/// A frame gets a point if it starts at least this far past the last one.
const SPACING: u64 = 32 << 10;

/// Where a read starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Seek {
    Offset(Offset),
    /// The first record appended at or after this time.
    Time(Millis),
}

/// How much a read may return. One record always fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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

/// The start of a frame of records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Point {
    position: u64,
    offset: Offset,
    time: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Index {
    /// The prefix that this describes.
    pub end: End,
    points: Vec<Point>,
    pub producers: ProducerTable,
}

impl Index {
    pub fn extend(&mut self, run: &Run) {
        for (position, header, body) in run.frames() {
            self.note(position, &header, body);
        }
        self.end = run.to();
    }

    pub fn note(&mut self, position: u64, header: &Header, body: &[u8]) {
        let label = header.label;
        if header.kind == Kind::Producers {
            self.producers = ProducerTable::decode(body).expect("a table is checked with its frame");
            return;
        }
        if self.points.last().is_none_or(|last| position >= last.position + SPACING) {
            self.points.push(Point { position, offset: label.first, time: label.append_time });
        }
        if let Some(stamp) = label.stamp {
            let (range, first, time) = (label.range, label.first, label.append_time);
            self.producers.record(Written { stamp, range, first, count: header.count, time });
        }
    }

    /// Whole frames below `limit` that hold what a read wants, and the first offset among them.
    pub fn window(&self, seek: Seek, budget: Budget, limit: u64) -> Option<(Range<u64>, Offset)> {
        let after = match seek {
            Seek::Offset(offset) => self.points.partition_point(|point| point.offset <= offset),
            Seek::Time(time) => self.points.partition_point(|point| point.time < time),
        };
        let start = self.points.get(after.saturating_sub(1)).filter(|point| point.position < limit)?;
        // The first wanted record is no later than this one.
        let first = match seek {
            Seek::Offset(offset) => offset,
            Seek::Time(_) => self.points.get(after).map_or(self.end.offset, |point| point.offset),
        };
        let (enough_records, enough_bytes) =
            (first.plus(budget.records), start.position.saturating_add(SPACING).saturating_add(budget.bytes as u64));
        let beyond =
            |point: &&Point| point.offset > first && (point.offset >= enough_records || point.position >= enough_bytes);
        let end = self.points[after..].iter().find(beyond).map_or(limit, |point| point.position.min(limit));
        Some((start.position..end, start.offset))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        self.end.encode(&mut body);
        body.put_u32_le(self.points.len() as u32);
        for point in &self.points {
            body.put_u64_le(point.position);
            body.put_u64_le(point.offset.0);
            body.put_i64_le(point.time.0);
        }
        self.producers.encode(&mut body);
        enclose(body)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Corrupt> {
        let input = &mut disclose(bytes)?;
        let end = End::decode(input)?;
        let mut points = Vec::new();
        for _ in 0..input.try_get_u32_le()? {
            let position = input.try_get_u64_le()?;
            points.push(Point {
                position,
                offset: Offset(input.try_get_u64_le()?),
                time: Millis(input.try_get_i64_le()?),
            });
        }
        if !points.iter().map(|point| point.position).chain([end.bytes]).is_sorted() {
            return Err(Corrupt("an index's points are out of order"));
        }
        Ok(Self { end, points, producers: ProducerTable::decode(input)? })
    }
}
