//! What is derived from a copy's frames: a sparse index by offset and time, and the producer table.
//!
//! It can always be rebuilt from the log, so its file is never synced and never trusted unchecked.
//!
//! The index has a **point** about every 32 KiB. A read gets a [`Span`] from the last point at or before
//! what it wants, to the first point after it. With points at offsets 0, 320 and 640, a read of offsets
//! 335..355 gets the span from 320 to 640.

use std::io;

use bytes::{Buf, BufMut};

use crate::disk::{Disk, Open};
use crate::files::{FileKind, disclose, enclose};
use crate::kafka::BatchHeader;
use crate::span::{Point, Span};
use crate::{Budget, Corrupt, End, Header, Kind, Label, Millis, Offset, ProducerTable, Run, Seek, SegmentId, Written};

/// A frame gets a point if it starts at least this far past the last one.
pub(crate) const SPACING: u64 = 32 << 10;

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
        for frame in run.frames() {
            self.push(&frame.header, frame.bytes);
        }
    }

    /// Adds the checked frame at the start of `bytes`.
    pub fn push(&mut self, header: &Header, bytes: &[u8]) {
        let End { bytes: position, checksum, .. } = self.end;
        self.end = self.end.after(header, bytes);
        let label = header.label;
        let body = &bytes[header.size()..header.frame_bytes()];
        if header.kind == Kind::Producers {
            self.producers = ProducerTable::decode(body).expect("a table is checked with its frame");
            return;
        }
        if self.points.last().is_none_or(|last| position >= last.position + SPACING) {
            self.points.push(Point {
                position,
                offset: header.start(),
                time: label.append_time,
                checksum: Some(checksum),
            });
        }
        if let Some(stamp) = label.stamp {
            let Label { range, first, append_time: time, .. } = label;
            self.producers.record(Written { stamp, range, first, count: header.count, time });
        }
        if header.kind == Kind::Kafka
            && let Some(sequences) = BatchHeader::decode(body).ok().and_then(|batch| batch.sequences())
        {
            self.producers.kafka.record(sequences, label.first, label.append_time);
        }
    }

    /// The frames below `limit` that hold what a read wants. `None` if there are no records below it.
    pub fn span_of_records(&self, seek: Seek, budget: Budget, limit: End) -> Option<Span> {
        let points_before = match seek {
            Seek::Offset(offset) => self.points.partition_point(|point| point.offset <= offset),
            Seek::Time(time) => self.points.partition_point(|point| point.time < time),
        };
        let start_number = points_before.saturating_sub(1);
        let start = self.points.get(start_number)?;
        if start.position >= limit.bytes {
            return None;
        }
        // The first wanted record is no later than this one.
        let first = match seek {
            Seek::Offset(offset) => offset,
            Seek::Time(_) => self.points.get(points_before).map_or(self.end.offset, |point| point.offset),
        };
        let enough_records = first.plus(budget.records);
        // The frame of the first wanted record starts within `SPACING` of the point.
        let enough_bytes = start.position.saturating_add(SPACING).saturating_add(budget.bytes as u64);
        let is_beyond =
            |point: &Point| point.offset > first && (point.offset >= enough_records || point.position >= enough_bytes);
        Some(span(*start, &self.points_below(limit)[start_number..], limit, is_beyond))
    }

    /// The frames below `limit` that cover `size` bytes from `position`, which must be below it too.
    pub fn span_of_bytes(&self, position: u64, size: u64, limit: End) -> Span {
        let points = self.points_below(limit);
        let is_beyond = |point: &Point| point.position >= position.saturating_add(size);
        match points.partition_point(|point| point.position <= position) {
            // The producer table lies before the first point.
            0 => span(End::EMPTY.into(), points, limit, is_beyond),
            points_before => span(points[points_before - 1], &points[points_before - 1..], limit, is_beyond),
        }
    }

    fn points_below(&self, limit: End) -> &[Point] {
        let count = self.points.partition_point(|point| point.position < limit.bytes);
        &self.points[..count]
    }

    /// Whether `prefix` has records, and could be what is left of this copy after a cut.
    pub fn is_longer_than(&self, prefix: &Self) -> bool {
        let place = |point: &Point| (point.position, point.offset, point.time);
        let shared = self.points.iter().take(prefix.points.len());
        prefix.end.bytes < self.end.bytes
            && !prefix.points.is_empty()
            && shared.map(place).eq(prefix.points.iter().map(place))
    }

    /// Stores the index beside a copy's log.
    pub fn write(&self, disk: &dyn Disk, segment: SegmentId) -> io::Result<()> {
        let file = disk.open(&FileKind::Index.path(segment), Open::Create)?;
        file.write_at(0, &[&self.encode()])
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
        let positions = points.iter().map(|point| point.position);
        if !positions.chain([end.bytes]).is_sorted() {
            return Err(Corrupt("an index's points are out of order"));
        }
        Ok(Self { end, points, producers: ProducerTable::decode(input)? })
    }
}

/// The span from `start` to the first of `points` that is beyond what is wanted, or else to `limit`.
///
/// It always takes in the first of `points`, if there is one.
fn span(start: Point, points: &[Point], limit: End, is_beyond: impl Fn(&Point) -> bool) -> Span {
    let inside = (1..points.len()).find(|number| is_beyond(&points[*number])).unwrap_or(points.len());
    let end = points.get(inside).copied().unwrap_or(limit.into());
    Span { start: start.position, checksum: start.checksum, points: points[..inside].to_vec(), end }
}
