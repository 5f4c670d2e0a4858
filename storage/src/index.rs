//! What is derived from a copy's frames: a sparse index by offset and time, and the producer table.
//!
//! It can always be rebuilt from the log, so its file is never synced and never trusted unchecked.

use bytes::{Buf, BufMut};

use crate::files::{disclose, enclose};
use crate::span::Span;
use crate::{Corrupt, End, Frame, Header, Kind, Millis, Offset, ProducerTable, Run, Written};

/// A frame gets a point if it starts at least this far past the last one.
pub(crate) const SPACING: u64 = 32 << 10;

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
pub(crate) struct Point {
    pub position: u64,
    pub offset: Offset,
    pub time: Millis,
    /// The running checksum of the frames before this one. The index's file does not keep it.
    pub checksum: Option<u64>,
}

impl From<End> for Point {
    fn from(end: End) -> Self {
        Self { position: end.bytes, offset: end.offset, time: end.time, checksum: Some(end.checksum) }
    }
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
        self.end = run.from();
        for (position, header, _) in run.frames() {
            self.push(&header, &run.bytes()[(position - run.from().bytes) as usize..]);
        }
    }

    /// Adds the checked frame at the start of `bytes`.
    pub fn push(&mut self, header: &Header, bytes: &[u8]) {
        let End { bytes: position, checksum, .. } = self.end;
        self.end = self.end.after(header, bytes);
        let label = header.label;
        if header.kind == Kind::Producers {
            let body = &bytes[header.size()..header.frame_bytes()];
            self.producers = ProducerTable::decode(body).expect("a table is checked with its frame");
            return;
        }
        if self.points.last().is_none_or(|last| position >= last.position + SPACING) {
            self.points.push(Point {
                position,
                offset: label.first,
                time: label.append_time,
                checksum: Some(checksum),
            });
        }
        if let Some(stamp) = label.stamp {
            let (range, first, time) = (label.range, label.first, label.append_time);
            self.producers.record(Written { stamp, range, first, count: header.count, time });
        }
    }

    /// The frames below `limit` that hold what a read wants. `None` if there are no records below it.
    pub fn span_of_records(&self, seek: Seek, budget: Budget, limit: End) -> Option<Span> {
        let after = match seek {
            Seek::Offset(offset) => self.points.partition_point(|point| point.offset <= offset),
            Seek::Time(time) => self.points.partition_point(|point| point.time < time),
        };
        let start = self.points.get(after.saturating_sub(1)).filter(|point| point.position < limit.bytes)?;
        // The first wanted record is no later than this one.
        let first = match seek {
            Seek::Offset(offset) => offset,
            Seek::Time(_) => self.points.get(after).map_or(self.end.offset, |point| point.offset),
        };
        let (enough_records, enough_bytes) =
            (first.plus(budget.records), start.position.saturating_add(SPACING).saturating_add(budget.bytes as u64));
        let beyond =
            |point: &Point| point.offset > first && (point.offset >= enough_records || point.position >= enough_bytes);
        Some(self.span(Some(after.saturating_sub(1)), limit, beyond))
    }

    /// The frames below `limit` that cover `size` bytes from `position`, which must be below it too.
    pub fn span_of_bytes(&self, position: u64, size: u64, limit: End) -> Span {
        let start = self.points.partition_point(|point| point.position <= position).checked_sub(1);
        self.span(start, limit, |point| point.position >= position.saturating_add(size))
    }

    /// From the point numbered `start`, or else from the copy's first byte, to the first point that is
    /// `beyond` what is wanted, or else to `limit`. It takes in at least one point, if there is one.
    fn span(&self, start: Option<usize>, limit: End, beyond: impl Fn(&Point) -> bool) -> Span {
        let below_limit = self.points.partition_point(|point| point.position < limit.bytes);
        let points = &self.points[start.unwrap_or(0)..below_limit];
        let inside = (1..points.len()).find(|next| beyond(&points[*next])).unwrap_or(points.len());
        let end = points.get(inside).copied().unwrap_or(limit.into());
        let first = start.map_or(End::EMPTY.into(), |start| self.points[start]);
        Span { start: first.position, checksum: first.checksum, points: points[..inside].to_vec(), end }
    }

    /// Whether `prefix` has records, and could be what is left of this copy after a cut.
    pub fn is_longer_than(&self, prefix: &Self) -> bool {
        let place = |point: &Point| (point.position, point.offset, point.time);
        let shared = self.points.iter().take(prefix.points.len());
        prefix.end.bytes < self.end.bytes
            && !prefix.points.is_empty()
            && shared.map(place).eq(prefix.points.iter().map(place))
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
                checksum: None,
            });
        }
        if !points.iter().map(|point| point.position).chain([end.bytes]).is_sorted() {
            return Err(Corrupt("an index's points are out of order"));
        }
        Ok(Self { end, points, producers: ProducerTable::decode(input)? })
    }
}
