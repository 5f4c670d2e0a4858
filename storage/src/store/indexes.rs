//! Finding a copy's index. An unsettled copy keeps its own in memory, and a settled one's is loaded on demand.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Error, Store};
use crate::disk::{Disk, Open, read_window};
use crate::files::{Marker, Part};
use crate::index::Index;
use crate::recovery::verify_settled;
use crate::{End, Run, SegmentId};

/// How many settled copies' indexes are kept in memory.
const CACHED_INDEXES: usize = 64;
/// A copy up to this size is indexed from its frames. That takes one read, and gives the running
/// checksums that a stored index lacks.
const SMALL_COPY_BYTES: u64 = 1 << 20;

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
        // Two readers may have loaded it at once, and `forget` must leave none behind.
        cache.retain(|(cached, _)| *cached != segment);
        if cache.len() == CACHED_INDEXES {
            cache.pop_front();
        }
        cache.push_back((segment, index));
    }
}

impl Store {
    /// The index of a settled copy. It ends where the copy's marker says.
    pub(super) async fn settled_index(&self, segment: SegmentId) -> Result<Arc<Index>, Error> {
        let index = match self.0.indexes.forget(segment) {
            Some(index) => index,
            None => Arc::new(self.load_index(segment).await?),
        };
        self.0.indexes.insert(segment, index.clone());
        Ok(index)
    }

    async fn load_index(&self, segment: SegmentId) -> Result<Index, Error> {
        let stored = move |disk: &dyn Disk| stored_index(disk, segment);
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
            let checked = store.blocking_long(move |disk| verify_settled(disk, segment)).await;
            let index = store.judge(segment, checked).await?;
            let bytes = index.encode();
            let write =
                move |disk: &dyn Disk| disk.open(&Part::Index.path(segment), Open::Create)?.write_at(0, &[&bytes]);
            if let Err(error) = store.blocking(write).await {
                tracing::warn!(%segment, %error, "an index could not be stored");
            }
            Ok(index)
        };
        self.in_turn(segment, derive).await
    }
}

/// The quick way to an index. `None` if anything is amiss: a check of the whole copy then finds the cause.
///
/// Of a copy's files only the markers name the segment, so the index must agree with the marker.
fn stored_index(disk: &dyn Disk, segment: SegmentId) -> Option<Index> {
    let open = |part: Part| disk.open(&part.path(segment), Open::Read).ok();
    let read_whole = |part| open(part).and_then(|file| read_window(&*file, 0..file.size().ok()?).ok());
    let marker = Marker::decode(&read_whole(Part::Settled)?).ok().filter(|marker| marker.segment == segment)?;
    let mut index = Index::default();
    if marker.end.bytes <= SMALL_COPY_BYTES {
        let frames = read_window(&*open(Part::Log)?, 0..marker.end.bytes).ok()?;
        index.extend(&Run::verify(End::EMPTY, frames.into()).ok()?);
    } else {
        index = Index::decode(&read_whole(Part::Index)?).ok()?;
    }
    (index.end == marker.end).then_some(index)
}
