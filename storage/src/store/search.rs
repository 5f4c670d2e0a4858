//! Reading one key's records from a copy, by its [index by key](crate::keys).
//!
//! A large copy gets that index when it is settled, since it is read back then anyway. Any other index is made when a
//! search first needs it, and is extended by each later search that goes further. So appends never pay for one.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Store;
use super::error::Error;
use super::indexes::read_whole;
use super::table::Held;
use super::window::Window;
use crate::files::FileKind;
use crate::keys::{self, Block, KeyIndex, SMALL_COPY_BYTES};
use crate::{End, Frame, Search, SegmentId};

/// The indexes in memory take at most this much, unless one alone is larger.
const CACHE_BYTES: usize = 64 << 20;
/// What an index counts as at least, which bounds their number.
const LEAST_BYTES: usize = 16 << 10;
/// How much of a log is indexed at a time.
const STEP_BYTES: u64 = 256 << 10;

/// Only one search at a time extends an index. What it has done stays if it is cancelled.
type SharedIndex = Arc<tokio::sync::Mutex<KeyIndex>>;
type LockedIndex = tokio::sync::OwnedMutexGuard<KeyIndex>;

struct Cached {
    segment: SegmentId,
    index: SharedIndex,
    size: usize,
}

/// The indexes that were used most recently, the latest last.
#[derive(Default)]
pub(super) struct KeyIndexCache(Mutex<VecDeque<Cached>>);

impl KeyIndexCache {
    pub fn forget(&self, segment: SegmentId) {
        self.0.lock().retain(|cached| cached.segment != segment);
    }

    /// An empty index, if the segment has none here.
    fn get(&self, segment: SegmentId) -> SharedIndex {
        let mut cache = self.0.lock();
        let position = cache.iter().rposition(|cached| cached.segment == segment);
        let known = position.and_then(|position| cache.remove(position));
        let cached = known.unwrap_or_else(|| Cached { segment, index: SharedIndex::default(), size: LEAST_BYTES });
        let index = cached.index.clone();
        cache.push_back(cached);
        index
    }

    /// Notes how large an index has become, and drops the oldest to make room.
    fn resize(&self, segment: SegmentId, size: usize) {
        let mut cache = self.0.lock();
        if let Some(cached) = cache.iter_mut().rfind(|cached| cached.segment == segment) {
            cached.size = size.max(LEAST_BYTES);
        }
        let mut total: usize = cache.iter().map(|cached| cached.size).sum();
        while total > CACHE_BYTES && cache.len() > 1 {
            total -= cache.pop_front().map_or(0, |oldest| oldest.size);
        }
    }
}

impl Store {
    /// The records that a search wants below `limit`, which is a seal or a commit point. Each has a frame of its own.
    ///
    /// If the budget allows for all of them, a last frame with no records says how far the search went. As with a
    /// [read](Self::read), a short copy gives what it has, and past that an error.
    pub async fn search(&self, segment: SegmentId, limit: End, search: Search) -> Result<Vec<Frame>, Error> {
        match self.search_below(segment, limit, search.clone()).await {
            Err(Error::EndsAt(end)) if search.from < end.offset => self.search_below(segment, end, search).await,
            searched => searched,
        }
    }

    async fn search_below(&self, segment: SegmentId, limit: End, search: Search) -> Result<Vec<Frame>, Error> {
        if search.from >= limit.offset {
            return Ok(vec![Frame::empty_at(search.range, search.from)]);
        }
        let mut frames = Vec::new();
        let mut budget = search.budget;
        for block in self.candidates(segment, limit, &search).await? {
            let window = self.window(segment, limit, block.bytes()).await?;
            let search = Search { budget, ..search.clone() };
            let selected = self.load(segment, window, move |bytes| block.select(&bytes, &search, limit.offset)).await;
            for frame in selected.inspect_err(|_| self.parts.key_indexes.forget(segment))? {
                let has_room = budget.take(&mut frames, [frame]);
                if !has_room {
                    return Ok(frames);
                }
            }
        }
        frames.push(Frame::empty_at(search.range, limit.offset));
        Ok(frames)
    }

    async fn candidates(&self, segment: SegmentId, limit: End, search: &Search) -> Result<Vec<Block>, Error> {
        // This fails unless the copy is sound, and reaches the limit.
        let is_settled = matches!(self.window(segment, limit, 0..0).await?, Window::Settled(_));
        let mut index = self.parts.key_indexes.get(segment).lock_owned().await;
        if index.end.bytes < limit.bytes {
            let made = if is_settled && limit.bytes > SMALL_COPY_BYTES {
                self.load_or_make_index(segment, limit, index).await
            } else {
                self.extend_index(segment, limit, index).await
            };
            self.parts.key_indexes.resize(segment, made.as_ref().map_or(0, |index| index.size()));
            index = made?;
        }
        let mut blocks = index.candidates(search);
        blocks.retain(|block| block.offset < limit.offset);
        Ok(blocks)
    }

    async fn extend_index(&self, segment: SegmentId, limit: End, mut index: LockedIndex) -> Result<LockedIndex, Error> {
        while index.end.bytes < limit.bytes {
            let run = self.read_run(segment, index.end, limit.bytes, STEP_BYTES).await;
            // A failure may mean damage, which the frames before it may share.
            let run = run.inspect_err(|_| *index = KeyIndex::default())?;
            // Kafka's batches may have to be decompressed, which is no work for the runtime's threads.
            let extend = move |_: &_| {
                index.extend(&run);
                index
            };
            index = self.parts.jobs.short(extend).await;
        }
        if index.end != limit {
            *index = KeyIndex::default();
            self.investigate(segment, None).await?;
            return Err(Error::Refused("the copy's frames are not the ones that were written".into()));
        }
        Ok(index)
    }

    async fn load_or_make_index(
        &self,
        segment: SegmentId,
        seal: End,
        mut index: LockedIndex,
    ) -> Result<LockedIndex, Error> {
        let read = move |disk: &_| KeyIndex::decode(&read_whole(disk, FileKind::Keys, segment)?).ok();
        if let Some(stored) = self.parts.jobs.short(read).await.filter(|stored| stored.end == seal) {
            *index = stored;
            return Ok(index);
        }
        let mut index = self.extend_index(segment, seal, index).await?;
        let encoded = index.finish();
        let storing = self.with_lock(segment, move |copy| async move {
            // While this waited for the lock, the copy may have been deleted.
            let is_settled = matches!(copy.parts().table.lock().get(segment), Held::Settled);
            if is_settled {
                copy.parts().jobs.short(move |disk| keys::store(disk, segment, &encoded)).await;
            }
        });
        storing.await;
        Ok(index)
    }
}
