//! Reading copies. Every frame is checked, for its contents and for its place, and a copy that fails
//! the check is investigated.

use std::io;
use std::ops::Range;

use bytes::{Buf, Bytes};

use super::{Copy, Error, Store};
use crate::disk::{Disk, Open};
use crate::files::Part;
use crate::index::{Index, SPACING};
use crate::span::Span;
use crate::{Budget, Corrupt, End, Frame, Header, ProducerTable, Run, Seek, SegmentId};

/// Below this, a plain read is cheaper than a mapping.
const MAP_FROM_BYTES: u64 = 256 << 10;

/// Bytes to load: some from the copy's file, then some already taken from its tail.
pub(super) struct Window {
    file: Range<u64>,
    tail: Vec<u8>,
    settled: bool,
}

impl Window {
    pub fn of(copy: Option<&Copy>, bytes: Range<u64>) -> Self {
        let Some(copy) = copy.filter(|copy| !copy.tail.is_empty()) else {
            return Self { file: bytes, tail: Vec::new(), settled: copy.is_none() };
        };
        let filed = copy.witness.filed;
        let in_tail = |position: u64| (position.saturating_sub(filed) as usize).min(copy.tail.len());
        let tail = copy.tail[in_tail(bytes.start)..in_tail(bytes.end)].to_vec();
        Self { file: bytes.start.min(filed)..bytes.end.min(filed), tail, settled: false }
    }

    /// Returns less than was asked for if the file is short, which the caller's checks then find.
    fn load(self, disk: &dyn Disk, segment: SegmentId) -> io::Result<Bytes> {
        let file = disk.open(&Part::Log.path(segment), Open::Read)?;
        let present = self.file.start..file.size()?.clamp(self.file.start, self.file.end);
        let size = present.end - present.start;
        if self.settled && size >= MAP_FROM_BYTES {
            // Copied at once, so that no slow reader holds a mapping of a file that someone may cut.
            return Ok(Bytes::copy_from_slice((*file.map(present)?).as_ref()));
        }
        let mut bytes = vec![0; size as usize];
        if size > 0 {
            file.read_at(present.start, &mut bytes)?;
        }
        if present == self.file {
            bytes.extend_from_slice(&self.tail);
        }
        Ok(bytes.into())
    }
}

impl Store {
    /// Records from `seek` on, within `budget`, and below `limit`: a seal or a commit point.
    ///
    /// The result is empty only if there is no such record. A short copy gives what it has, and
    /// past that an error.
    pub async fn read(&self, segment: SegmentId, limit: End, seek: Seek, budget: Budget) -> Result<Vec<Frame>, Error> {
        match self.read_below(segment, limit, seek, budget).await {
            Err(Error::EndsAt(end)) => {
                let frames = self.read_below(segment, end, seek, budget).await?;
                if frames.is_empty() { Err(Error::EndsAt(end)) } else { Ok(frames) }
            }
            read => read,
        }
    }

    async fn read_below(
        &self,
        segment: SegmentId,
        limit: End,
        seek: Seek,
        budget: Budget,
    ) -> Result<Vec<Frame>, Error> {
        let past_the_end = match seek {
            Seek::Offset(offset) => offset >= limit.offset,
            Seek::Time(time) => time > limit.time,
        };
        if past_the_end {
            return Ok(Vec::new());
        }
        let locate = move |index: &Index, copy: Option<&Copy>| {
            let span = index.span_of_records(seek, budget, limit)?;
            Some((Window::of(copy, span.bytes()), span))
        };
        let Some((window, span)) = self.with_index(segment, limit, locate).await? else { return Ok(Vec::new()) };
        self.load(segment, window, move |bytes| select(bytes, &span, seek, budget)).await
    }

    /// The frames after `from`, up to byte `limit`: about `max_bytes` of them, and at least one.
    ///
    /// A damaged copy answers too, if it has sound frames there. Salvage is made of that.
    pub async fn read_run(&self, segment: SegmentId, from: End, limit: u64, max_bytes: u64) -> Result<Run, Error> {
        let Some((window, span)) = self.locate_run(segment, from.bytes..limit, max_bytes).await? else {
            return self.salvage(segment, from, limit, max_bytes).await;
        };
        let run = self.load(segment, window, move |bytes| select_run(bytes, &span, from, limit, max_bytes)).await?;
        run.ok_or_else(|| Error::Refused(format!("the copy has no whole frame that starts at byte {}", from.bytes)))
    }

    /// Where the first `max_bytes` of `wanted` lie. `None` for a damaged copy that has no index.
    async fn locate_run(
        &self,
        segment: SegmentId,
        wanted: Range<u64>,
        max_bytes: u64,
    ) -> Result<Option<(Window, Span)>, Error> {
        let locate = |index: &Index, copy: Option<&Copy>, size: u64| {
            let end = copy.map_or(index.end, |copy| copy.witness.end);
            if wanted.is_empty() || wanted.start >= end.bytes {
                return Err(Error::EndsAt(end));
            }
            let span = index.span_of_bytes(wanted.start, size.clamp(1, wanted.end - wanted.start), end);
            Ok(Some((Window::of(copy, span.bytes()), span)))
        };
        {
            let copies = self.0.copies.lock();
            match copies.unsettled.get(&segment) {
                Some(copy) if !copy.witness.damaged => return locate(&copy.index, Some(copy), max_bytes),
                Some(copy) if copy.index.end == End::EMPTY => return Ok(None),
                // A span is checked as a whole, so short ones get closest to the damage.
                Some(copy) => return locate(&copy.index, Some(copy), max_bytes.min(SPACING)),
                None if !copies.settled.contains(&segment) => return Err(Error::EndsAt(End::EMPTY)),
                None => {}
            }
        }
        locate(&*self.settled_index(segment).await?, None, max_bytes)
    }

    /// The producer table as it stood at `seal`, from a copy that ends there.
    pub async fn producers(&self, segment: SegmentId, seal: End) -> Result<ProducerTable, Error> {
        let table = |index: &Index, _: Option<&Copy>| match index.end == seal {
            true => Ok(index.producers.clone()),
            false => Err(Error::EndsAt(index.end)),
        };
        self.with_index(segment, seal, table).await?
    }

    /// Looks at the index of a sound copy that reaches `end`, and at the copy unless it is settled.
    async fn with_index<T>(
        &self,
        segment: SegmentId,
        end: End,
        look: impl FnOnce(&Index, Option<&Copy>) -> T,
    ) -> Result<T, Error> {
        {
            let copies = self.0.copies.lock();
            match copies.unsettled.get(&segment) {
                Some(copy) if copy.witness.damaged => return Err(Error::Damaged),
                Some(copy) if copy.witness.end.bytes < end.bytes => return Err(Error::EndsAt(copy.witness.end)),
                Some(copy) => return Ok(look(&copy.index, Some(copy))),
                None if !copies.settled.contains(&segment) => return Err(Error::EndsAt(End::EMPTY)),
                None => {}
            }
        }
        let index = self.settled_index(segment).await?;
        if index.end == end {
            return Ok(look(&index, None));
        }
        // An end of another size may be a commit point from before the seal, and is no proof of damage.
        // The caller comes back with the seal, and the scrub compares the copy with it too.
        if index.end.bytes == end.bytes {
            self.investigate(segment, Some(end)).await?;
        }
        Err(Error::Refused(format!("the copy is settled at another end, byte {}", index.end.bytes)))
    }

    pub(super) async fn load<T: Send + 'static>(
        &self,
        segment: SegmentId,
        window: Window,
        decode: impl FnOnce(Bytes) -> Result<T, Corrupt> + Send + 'static,
    ) -> Result<T, Error> {
        let decode = |bytes| decode(bytes).map_err(io::Error::other);
        let loaded = if window.file.is_empty() {
            decode(window.tail.into())
        } else {
            self.blocking(move |disk| decode(window.load(disk, segment)?)).await
        };
        match loaded {
            Ok(value) => Ok(value),
            Err(error) => {
                self.investigate(segment, None).await.and(Err(Error::Refused(format!("a read failed: {error}"))))
            }
        }
    }
}

/// How many of a frame's records come before the place where a read starts.
fn records_before(seek: Seek, header: &Header) -> u32 {
    match seek {
        Seek::Offset(offset) => offset.0.saturating_sub(header.label.first.0).min(header.count.into()) as u32,
        Seek::Time(time) if header.label.append_time < time => header.count,
        Seek::Time(_) => 0,
    }
}

/// Picks a read's records out of the bytes of a span.
fn select(mut bytes: Bytes, span: &Span, seek: Seek, mut budget: Budget) -> Result<Vec<Frame>, Corrupt> {
    let mut passed_over = 0;
    let mut has_begun = false;
    span.check(&bytes, |header| {
        has_begun |= records_before(seek, header) < header.count;
        if !has_begun {
            passed_over += header.frame_bytes();
        }
    })?;
    bytes.advance(passed_over);

    let mut frames = Vec::new();
    while !bytes.is_empty() {
        let header = Header::decode(&bytes)?;
        let skip = records_before(seek, &header);
        if skip == header.count {
            bytes.advance(header.frame_bytes());
            continue;
        }
        let Some(frame) = Frame::take(&mut bytes)? else { continue };
        let frame = frame.trim(skip, budget);
        let is_whole = skip + frame.batch.count() == header.count;
        if !(budget.take(&mut frames, [frame]) && is_whole) {
            break;
        }
    }
    Ok(frames)
}

/// Picks the frames after `from` out of the bytes of a span. `None` if none starts there and ends by `limit`.
fn select_run(bytes: Bytes, span: &Span, from: End, limit: u64, max_bytes: u64) -> Result<Option<Run>, Corrupt> {
    let mut position = span.start;
    let mut run_end = from.bytes;
    span.check(&bytes, |header| {
        let frame_end = position + header.frame_bytes() as u64;
        let fits = position == from.bytes || frame_end <= from.bytes.saturating_add(max_bytes);
        if position == run_end && fits && frame_end <= limit {
            run_end = frame_end;
        }
        position = frame_end;
    })?;
    if run_end == from.bytes {
        return Ok(None);
    }
    Run::verify(from, bytes.slice((from.bytes - span.start) as usize..(run_end - span.start) as usize)).map(Some)
}
