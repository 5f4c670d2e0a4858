//! Reading copies: records for a reader, and runs of frames for another replica.
//!
//! A read takes three steps:
//!
//! 1. **Locate.** The sparse index gives a [span](crate::span) of whole frames around what is wanted.
//! 2. **Load** that span's [window](super::window) of bytes.
//! 3. **Select.** Every header in the span is checked for its place, and every frame that is returned is
//!    checked against its checksums. If a check fails, the copy is investigated and the read fails.
//!
//! # An example
//!
//! Each frame of a copy holds 10 records in 1 KiB, so the index has a point at offsets 0, 320, 640 and so
//! on. A read of 20 records from offset 335 loads the span from 320 to 640. It passes over the frame at
//! 320, and returns three frames: 335..340 and 350..355, which are trimmed and get new headers, and
//! between them 340..350, exactly as it was stored.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::Store;
use super::copy::{Copy, View};
use super::error::Error;
use super::table::Held;
use super::window::Window;
use crate::index::{Index, SPACING};
use crate::run::RunBounds;
use crate::span::Span;
use crate::{Budget, Corrupt, End, Form, Frame, Header, ProducerTable, Run, Seek, SegmentId};

/// A copy whose frames can be located.
#[derive(Clone, Copy)]
enum Source<'a> {
    Unsettled(View<'a>),
    Settled(&'a Index),
}

/// A span, and where to load it from.
struct Located {
    span: Span,
    window: Window,
}

/// How to read a run from a copy.
enum RunPlan {
    Load(Located),
    /// The copy is damaged, and has no index.
    Salvage,
}

impl<'a> Source<'a> {
    fn index(self) -> &'a Index {
        match self {
            Self::Unsettled(copy) => copy.index,
            Self::Settled(index) => index,
        }
    }

    fn end(self) -> End {
        match self {
            Self::Unsettled(copy) => copy.end,
            Self::Settled(index) => index.end,
        }
    }

    fn locate(self, span: Span) -> Located {
        Located { window: self.window(span.bytes()), span }
    }

    fn window(self, bytes: Range<u64>) -> Window {
        match self {
            Self::Unsettled(copy) => Window::unsettled(copy, bytes),
            Self::Settled(_) => Window::Settled(bytes),
        }
    }

    /// Locates the frames that cover the first `size` bytes of a run.
    fn plan_run(self, bounds: RunBounds, size: u64) -> Result<RunPlan, Error> {
        let start = bounds.from.bytes;
        if start >= bounds.limit || start >= self.end().bytes {
            return Err(Error::EndsAt(self.end()));
        }
        let size = size.clamp(1, bounds.limit - start);
        let span = self.index().span_of_bytes(start, size, self.end());
        Ok(RunPlan::Load(self.locate(span)))
    }
}

impl Store {
    /// Records from `seek` on, within `budget`, and below `limit`: a seal or a commit point.
    ///
    /// The result is empty only if `seek` is not below the limit. If a compacted segment has no record left there, the
    /// result is its last frame, which has none. A short copy gives what it has, and past that an error.
    pub async fn read(&self, segment: SegmentId, limit: End, seek: Seek, budget: Budget) -> Result<Vec<Frame>, Error> {
        self.read_in(Form::Native, segment, limit, seek, budget).await
    }

    /// The same, for a reader that may take Kafka's batches as they are.
    pub async fn read_in(
        &self,
        form: Form,
        segment: SegmentId,
        limit: End,
        seek: Seek,
        budget: Budget,
    ) -> Result<Vec<Frame>, Error> {
        match self.read_below(form, segment, limit, seek, budget).await {
            Err(Error::EndsAt(end)) => {
                let frames = self.read_below(form, segment, end, seek, budget).await?;
                if frames.is_empty() { Err(Error::EndsAt(end)) } else { Ok(frames) }
            }
            read => read,
        }
    }

    /// Like [`read`](Self::read), but a copy that does not reach `limit` gives nothing.
    async fn read_below(
        &self,
        form: Form,
        segment: SegmentId,
        limit: End,
        seek: Seek,
        budget: Budget,
    ) -> Result<Vec<Frame>, Error> {
        if seek.is_past(limit) {
            return Ok(Vec::new());
        }
        let locate = move |source: Source<'_>| {
            let span = source.index().span_of_records(seek, budget, limit);
            Ok(span.map(|span| source.locate(span)))
        };
        let Some(Located { span, window }) = self.with_source(segment, limit, locate).await? else {
            return Ok(Vec::new());
        };
        self.load(segment, window, move |bytes| select_records(bytes, &span, form, seek, budget)).await
    }

    /// The frames after `from`, up to byte `limit`: about `max_bytes` of them, and at least one.
    ///
    /// A damaged copy answers too, if it has sound frames there. Salvage is made of that.
    pub async fn read_run(&self, segment: SegmentId, from: End, limit: u64, max_bytes: u64) -> Result<Run, Error> {
        let bounds = RunBounds { from, limit, max_bytes };
        let Located { span, window } = match self.plan_run(segment, bounds).await? {
            RunPlan::Load(located) => located,
            RunPlan::Salvage => return self.salvage(segment, bounds).await,
        };
        let run = self.load(segment, window, move |bytes| select_run(bytes, &span, bounds)).await?;
        run.ok_or_else(|| Error::Refused(format!("the copy has no whole frame that starts at byte {}", from.bytes)))
    }

    async fn plan_run(&self, segment: SegmentId, bounds: RunBounds) -> Result<RunPlan, Error> {
        match self.parts.table.lock().get(segment) {
            Held::Nothing => return Err(Error::EndsAt(End::EMPTY)),
            Held::Unsettled(copy @ Copy::Damaged { .. }) => {
                let copy = copy.view();
                if copy.index.end == End::EMPTY {
                    return Ok(RunPlan::Salvage);
                }
                // A span is checked as a whole, so short ones get closest to the damage.
                return Source::Unsettled(copy).plan_run(bounds, bounds.max_bytes.min(SPACING));
            }
            Held::Unsettled(copy) => return Source::Unsettled(copy.view()).plan_run(bounds, bounds.max_bytes),
            Held::Settled => {}
        }
        let index = self.settled_index(segment).await?;
        Source::Settled(&index).plan_run(bounds, bounds.max_bytes)
    }

    /// Where to load some bytes from, in a sound copy that reaches `limit`.
    pub(super) async fn window(&self, segment: SegmentId, limit: End, bytes: Range<u64>) -> Result<Window, Error> {
        self.with_source(segment, limit, |source| Ok(source.window(bytes))).await
    }

    /// The producer table as it stood at `seal`, from a copy that ends there.
    pub async fn producers(&self, segment: SegmentId, seal: End) -> Result<ProducerTable, Error> {
        let table_at_seal = |source: Source<'_>| {
            let index = source.index();
            if index.end == seal { Ok(index.producers.clone()) } else { Err(Error::EndsAt(index.end)) }
        };
        let whole_index = async { self.whole_settled_index(segment).await.map(Arc::new) };
        self.with_source_from(whole_index, segment, seal, table_at_seal).await
    }

    /// Looks at a sound copy that reaches `end`. For an unsettled one, `look` runs with the table of copies locked.
    async fn with_source<T>(
        &self,
        segment: SegmentId,
        end: End,
        look: impl FnOnce(Source<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.with_source_from(self.settled_index(segment), segment, end, look).await
    }

    /// The same, with the way to get the index if the copy is settled.
    async fn with_source_from<T>(
        &self,
        settled_index: impl Future<Output = Result<Arc<Index>, Error>>,
        segment: SegmentId,
        end: End,
        look: impl FnOnce(Source<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match self.parts.table.lock().get(segment) {
            Held::Nothing => return Err(Error::EndsAt(End::EMPTY)),
            Held::Unsettled(Copy::Damaged { .. }) => return Err(Error::Damaged),
            Held::Unsettled(copy) => {
                let copy = copy.view();
                if copy.end.bytes < end.bytes {
                    return Err(Error::EndsAt(copy.end));
                }
                return look(Source::Unsettled(copy));
            }
            Held::Settled => {}
        }

        let index = settled_index.await?;
        if index.end == end {
            return look(Source::Settled(&index));
        }
        // An end of another size may be a commit point from before the seal, and is no proof of damage.
        // The caller comes back with the seal, and the scrub compares the copy with it too.
        if index.end.bytes == end.bytes {
            self.investigate(segment, Some(end)).await?;
        }
        Err(Error::Refused(format!("the copy is settled at another end, byte {}", index.end.bytes)))
    }
}

/// Picks a read's records out of the bytes of a span.
fn select_records(
    mut bytes: Bytes,
    span: &Span,
    form: Form,
    seek: Seek,
    mut budget: Budget,
) -> Result<Vec<Frame>, Corrupt> {
    let mut passed_over = 0;
    let mut has_begun = false;
    span.check(&bytes, |header| {
        has_begun |= seek.needs(header);
        if !has_begun {
            passed_over += header.frame_bytes();
        }
    })?;
    bytes.advance(passed_over);

    let mut frames = Vec::new();
    while !bytes.is_empty() {
        let header = Header::decode(&bytes)?;
        let skip = seek.records_before(&header);
        if !seek.needs(&header) {
            bytes.advance(header.frame_bytes());
            continue;
        }
        let Some(frame) = Frame::take(&mut bytes)? else { continue };
        let frame = if form == Form::Native && frame.batch.is_kafka() {
            frame.into_native()?.trim(skip, budget.records, budget.bytes).detached()
        } else {
            frame.trim(skip, budget.records, budget.bytes)
        };
        let leaves_records = skip + frame.batch.count() < header.count;
        let has_room = budget.take(&mut frames, [frame]);
        if leaves_records || !has_room {
            break;
        }
    }
    Ok(frames)
}

/// Picks a run out of the bytes of a span. `None` if no frame starts where the run must, and ends by its limit.
fn select_run(bytes: Bytes, span: &Span, bounds: RunBounds) -> Result<Option<Run>, Corrupt> {
    let run_start = bounds.from.bytes;
    let mut run_end = run_start;
    let mut frame_start = span.start;
    span.check(&bytes, |header| {
        let frame_end = frame_start + header.frame_bytes() as u64;
        let continues_run = frame_start == run_end;
        let is_first = frame_start == run_start;
        let fits = is_first || frame_end <= run_start.saturating_add(bounds.max_bytes);
        if continues_run && fits && frame_end <= bounds.limit {
            run_end = frame_end;
        }
        frame_start = frame_end;
    })?;
    if run_end == run_start {
        return Ok(None);
    }
    let in_span = (run_start - span.start) as usize..(run_end - span.start) as usize;
    let run = Run::verify(bounds.from, bytes.slice(in_span))?;
    Ok(Some(run))
}
