//! Reading copies. Every frame is checked, and a copy that fails the check is investigated.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;

use super::{Copy, Error, Store};
use crate::disk::{Disk, Open};
use crate::files::Part;
use crate::index::Index;
use crate::recovery::verify_settled;
use crate::{Budget, Corrupt, End, Frame, Header, Offset, ProducerTable, Run, Seek, SegmentId};

/// How many settled copies' indexes are kept in memory.
const CACHED_INDEXES: usize = 64;
/// Below this, a plain read is cheaper than a mapping.
const MAP_FROM_BYTES: u64 = 256 << 10;

/// The indexes of the settled copies read most recently, the latest last.
#[derive(Default)]
pub(super) struct IndexCache(Mutex<VecDeque<(SegmentId, Arc<Index>)>>);

impl IndexCache {
    pub fn forget(&self, segment: SegmentId) -> Option<Arc<Index>> {
        let mut cache = self.0.lock();
        let position = cache.iter().rposition(|(cached, _)| *cached == segment)?;
        cache.remove(position).map(|(_, index)| index)
    }

    fn insert(&self, segment: SegmentId, index: Arc<Index>) {
        let mut cache = self.0.lock();
        if cache.len() == CACHED_INDEXES {
            cache.pop_front();
        }
        cache.push_back((segment, index));
    }
}

/// Bytes to load: some from the copy's file, then some already taken from its tail.
struct Window {
    file: Range<u64>,
    tail: Vec<u8>,
    settled: bool,
}

impl Window {
    fn of(copy: Option<&Copy>, bytes: Range<u64>) -> Self {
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
            let found = index.window(seek, budget, limit.bytes);
            found.map(|(bytes, first)| (bytes.end - bytes.start, Window::of(copy, bytes), first))
        };
        let Some((size, window, first)) = self.with_index(segment, limit, locate).await? else { return Ok(Vec::new()) };
        let decode = move |bytes: Bytes| match bytes.len() as u64 == size {
            true => select(bytes, first, seek, budget),
            false => Err(Corrupt::SHORT),
        };
        self.load(segment, window, decode).await
    }

    /// The frames after `from`, up to byte `limit`: about `max_bytes` of them, and at least one.
    ///
    /// A damaged copy answers too, if it has sound frames there. Salvage is made of that.
    pub async fn read_run(&self, segment: SegmentId, from: End, limit: u64, max_bytes: u64) -> Result<Run, Error> {
        let mut size = max_bytes.max(Header::MAX_BYTES as u64);
        loop {
            let bytes = from.bytes..limit.min(from.bytes + size);
            let window = {
                let copies = self.0.copies.lock();
                let copy = copies.unsettled.get(&segment);
                let witness = copy.map(|copy| copy.witness).unwrap_or_default();
                let readable = copies.settled.contains(&segment) || witness.damaged;
                if bytes.is_empty() || !(readable || from.bytes < witness.end.bytes) {
                    return Err(Error::EndsAt(witness.end));
                }
                Window::of(copy, bytes.start..if readable { bytes.end } else { bytes.end.min(witness.end.bytes) })
            };
            let decode = move |bytes: Bytes| match (
                Header::decode(&bytes)?.frame_bytes() as u64,
                Run::sound_prefix(from, bytes),
            ) {
                (_, (run, _)) if !run.bytes().is_empty() => Ok(Ok(run)),
                (first_frame, _) if first_frame > size => Ok(Err(first_frame)),
                (_, (_, fault)) => Err(fault.unwrap_or(Corrupt::SHORT)),
            };
            match self.load(segment, window, decode).await? {
                Ok(run) => return Ok(run),
                Err(first_frame) => size = first_frame,
            }
        }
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
        let index = match self.0.indexes.forget(segment) {
            Some(index) => index,
            None => Arc::new(self.load_index(segment).await?),
        };
        self.0.indexes.insert(segment, index.clone());
        if index.end.bytes < end.bytes { Err(Error::EndsAt(index.end)) } else { Ok(look(&index, None)) }
    }

    async fn load_index(&self, segment: SegmentId) -> Result<Index, Error> {
        let path = Part::Index.path(segment);
        let stored = move |disk: &dyn Disk| {
            let file = disk.open(&Part::Index.path(segment), Open::Read).ok()?;
            Index::decode(&crate::disk::read_window(&*file, 0..file.size().ok()?).ok()?).ok()
        };
        if let Some(index) = self.blocking(stored).await {
            return Ok(index);
        }
        let derive = move |store: Store| async move {
            if let Some(status) = store.status(segment) {
                return Err(Error::EndsAt(status.end));
            }
            // A reader that was ahead in line may have done the work.
            if let Some(index) = store.blocking(stored).await {
                return Ok(index);
            }
            let index =
                store.judge(segment, store.blocking_long(move |disk| verify_settled(disk, segment)).await).await?;
            let bytes = index.encode();
            if let Err(error) = store.blocking(move |disk| disk.open(&path, Open::Create)?.write_at(0, &[&bytes])).await
            {
                tracing::warn!(%segment, %error, "an index could not be stored");
            }
            Ok(index)
        };
        self.in_turn(segment, derive).await
    }

    async fn load<T: Send + 'static>(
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
            Err(error) => self.investigate(segment).await.and(Err(Error::Refused(format!("a read failed: {error}")))),
        }
    }
}

/// Picks a read's records out of whole frames, the first of which starts at `first`.
fn select(mut bytes: Bytes, first: Offset, seek: Seek, mut budget: Budget) -> Result<Vec<Frame>, Corrupt> {
    if Header::decode(&bytes)?.label.first != first {
        return Err(Corrupt("a frame is not where the index says"));
    }
    let mut frames = Vec::new();
    while !bytes.is_empty() {
        let header = Header::decode(&bytes)?;
        let skip = match seek {
            Seek::Offset(offset) => offset.0.saturating_sub(header.label.first.0).min(header.count.into()) as u32,
            Seek::Time(time) if header.label.append_time < time => header.count,
            Seek::Time(_) => 0,
        };
        if skip == header.count {
            bytes.advance(header.frame_bytes().min(bytes.len()));
            continue;
        }
        let Some(Frame { mut label, batch }) = Frame::take(&mut bytes)? else { continue };
        let batch = batch.window(skip, budget.records, budget.bytes);
        let is_whole = skip + batch.count() == header.count;
        label.first = label.first.plus(skip);
        if !(budget.take(&mut frames, [Frame { label, batch }]) && is_whole) {
            break;
        }
    }
    Ok(frames)
}
