//! Finding a settled copy's index. An unsettled copy keeps its own in memory.
//!
//! There are three places to look, each slower than the last: a cache, the copy's `.idx` file, and a
//! pass over the whole log, which also writes that file again.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Store;
use super::error::Error;
use super::lock::Locked;
use super::table::Held;
use crate::disk::{Disk, Open, read_window};
use crate::files::{FileKind, Marker};
use crate::index::Index;
use crate::{End, ProducerTable, Run, SegmentId, verify};

/// How many settled copies' indexes are kept in memory.
const CACHED_INDEXES: usize = 64;
/// A copy up to this size is indexed from its frames. That takes one read, and gives the running
/// checksums that a stored index lacks.
const SMALL_COPY_BYTES: u64 = 1 << 20;

/// The indexes of the settled copies read most recently, the latest last.
#[derive(Default)]
pub(super) struct IndexCache(Mutex<VecDeque<(SegmentId, Arc<Index>)>>);

impl IndexCache {
    pub fn forget(&self, segment: SegmentId) {
        self.0.lock().retain(|(cached, _)| *cached != segment);
    }

    fn get(&self, segment: SegmentId) -> Option<Arc<Index>> {
        let mut cache = self.0.lock();
        let position = cache.iter().rposition(|(cached, _)| *cached == segment)?;
        let (_, index) = cache.remove(position)?;
        cache.push_back((segment, index.clone()));
        Some(index)
    }

    fn insert(&self, segment: SegmentId, index: Arc<Index>) {
        let mut cache = self.0.lock();
        // Two readers may have loaded it at once.
        cache.retain(|(cached, _)| *cached != segment);
        if cache.len() == CACHED_INDEXES {
            cache.pop_front();
        }
        cache.push_back((segment, index));
    }
}

impl Store {
    /// The index of a settled copy, for reading its frames. Its producer table is left empty, since a cache of
    /// tables could hold hundreds of megabytes that no reader needs.
    pub(super) async fn settled_index(&self, segment: SegmentId) -> Result<Arc<Index>, Error> {
        if let Some(index) = self.parts.indexes.get(segment) {
            return Ok(index);
        }
        let mut index = self.whole_settled_index(segment).await?;
        index.producers = ProducerTable::default();
        let index = Arc::new(index);
        self.parts.indexes.insert(segment, index.clone());
        Ok(index)
    }

    /// The index of a settled copy with its producer table, from the disk. It ends where the copy's marker says.
    pub(super) async fn whole_settled_index(&self, segment: SegmentId) -> Result<Index, Error> {
        match self.parts.jobs.short(move |disk| stored_index(disk, segment)).await {
            Some(index) => Ok(index),
            None => self.with_lock(segment, Locked::derive_index).await,
        }
    }
}

impl Locked {
    /// Makes the index from the log, and stores it for the next reader.
    async fn derive_index(self) -> Result<Index, Error> {
        let segment = self.segment();
        let jobs = &self.parts().jobs;
        // While this waited for the lock, the copy may have been deleted or condemned, or its index stored.
        match self.parts().table.lock().get(segment) {
            Held::Nothing => return Err(Error::EndsAt(End::EMPTY)),
            Held::Unsettled(copy) => return Err(Error::EndsAt(copy.status().end)),
            Held::Settled => {}
        }
        if let Some(index) = jobs.short(move |disk| stored_index(disk, segment)).await {
            return Ok(index);
        }

        let checked = jobs.long(move |disk| verify::settled(disk, segment)).await;
        let index = self.condemn_if_damaged(checked).await?;
        let store = move |disk: &dyn Disk| {
            if let Err(error) = index.write(disk, segment) {
                tracing::warn!(%segment, %error, "an index could not be stored");
            }
            index
        };
        Ok(jobs.short(store).await)
    }
}

/// The quick way to an index. `None` if anything is amiss: a check of the whole copy then finds the cause.
///
/// Of a copy's files only the markers name the segment, so the index must agree with the marker.
fn stored_index(disk: &dyn Disk, segment: SegmentId) -> Option<Index> {
    let marker = Marker::decode(&read_whole(disk, FileKind::Settled, segment)?).ok()?;
    if marker.segment != segment {
        return None;
    }
    let index = if marker.end.bytes <= SMALL_COPY_BYTES {
        index_of_frames(disk, segment, marker.end.bytes)?
    } else {
        Index::decode(&read_whole(disk, FileKind::Index, segment)?).ok()?
    };
    (index.end == marker.end).then_some(index)
}

fn index_of_frames(disk: &dyn Disk, segment: SegmentId, size: u64) -> Option<Index> {
    let log = disk.open(&FileKind::Log.path(segment), Open::Read).ok()?;
    let frames = read_window(&*log, 0..size).ok()?;
    let run = Run::verify(End::EMPTY, frames.into()).ok()?;
    let mut index = Index::default();
    index.extend(&run);
    Some(index)
}

pub(super) fn read_whole(disk: &dyn Disk, part: FileKind, segment: SegmentId) -> Option<Vec<u8>> {
    let file = disk.open(&part.path(segment), Open::Read).ok()?;
    let size = file.size().ok()?;
    read_window(&*file, 0..size).ok()
}
