//! Making a whole copy of a sealed segment from other nodes' frames.
//!
//! The frames go to a `.rebuild` file beside the old copy, if there is one. The old copy stays as it is,
//! and may still serve its sound frames, until the new one has been read back and matches the seal. A
//! rename then puts the new one in its place.

use super::Store;
use super::attempts::Attempt;
use super::error::Error;
use crate::disk::{Disk, Open};
use crate::files::{self, FileKind, Marker};
use crate::scan::{Indexes, Scan, Unsound};
use crate::{End, Run, SegmentId, verify};

/// A copy in the making.
pub struct Rebuild {
    store: Store,
    segment: SegmentId,
    end: End,
}

impl Store {
    /// Starts a rebuild, or resumes one from the sound frames that it had written.
    pub fn rebuild(&self, segment: SegmentId) -> impl Future<Output = Result<Rebuild, Error>> + use<> {
        let store = self.clone();
        self.with_lock(segment, move |copy| async move {
            let attempt = copy.parts().rebuild_attempts.next(segment);
            let end = copy.parts().jobs.long(move |disk| prepare_file(disk, segment, attempt)).await?;
            Ok(Rebuild { store, segment, end })
        })
    }

    /// For a damaged copy that is the last of its segment: cuts it to its sound frames, up to `end`, and settles it.
    pub fn keep_start(&self, segment: SegmentId, end: End) -> impl Future<Output = Result<(), Error>> + use<> {
        self.with_lock(segment, move |copy| async move {
            let indexes = copy.parts().jobs.long(move |disk| cut_log(disk, segment, end)).await?;
            copy.mark_settled(indexes).await
        })
    }
}

impl Rebuild {
    pub fn end(&self) -> End {
        self.end
    }

    /// Adds the next frames. Each piece is synced, so that a repair never builds up a large flush.
    pub async fn extend(&mut self, run: Run) -> Result<(), Error> {
        assert_eq!(run.from(), self.end, "a rebuild is extended from its end");
        if self.store.is_full() {
            return Err(Error::Full);
        }
        let path = FileKind::Rebuild.path(self.segment);
        let end = run.to();
        let write = move |disk: &dyn Disk| {
            let file = disk.open(&path, Open::Write)?;
            file.write_at(run.from().bytes, &[run.bytes()])?;
            file.sync()?;
            file.drop_cache()
        };
        self.store.parts.jobs.short(write).await?;
        self.end = end;
        Ok(())
    }

    /// Verifies the new copy against `seal`, and puts it in the old one's place, settled.
    pub async fn finish(self, seal: End) -> Result<(), Error> {
        let segment = self.segment;
        let finishing = self.store.with_lock(segment, move |copy| async move {
            let indexes = copy.parts().jobs.long(move |disk| replace_log(disk, segment, seal)).await?;
            copy.mark_settled(indexes).await
        });
        finishing.await
    }
}

/// Leaves the `.rebuild` file holding only the frames that this attempt keeps. Returns their end.
fn prepare_file(disk: &dyn Disk, segment: SegmentId, attempt: Attempt) -> Result<End, Error> {
    let path = FileKind::Rebuild.path(segment);
    let end = match attempt {
        Attempt::Resume => verify::sound_start(disk, &path).map_err(|error| Error::Refused(error.to_string()))?,
        Attempt::Restart => End::EMPTY,
    };
    let how = if end == End::EMPTY { Open::Create } else { Open::Write };
    disk.open(&path, how)?.set_size(end.bytes)?;
    Ok(end)
}

/// Makes the `.rebuild` file the copy's log if it matches `seal`, and removes it if it does not.
fn replace_log(disk: &dyn Disk, segment: SegmentId, seal: End) -> Result<Indexes, Error> {
    let path = FileKind::Rebuild.path(segment);
    let checked = Scan::whole_file(disk, &path).and_then(|scan| scan.indexes(seal));
    let indexes = match checked {
        Ok(indexes) => indexes,
        Err(Unsound::Unchecked(error)) => return Err(Error::Refused(error.to_string())),
        Err(Unsound::Damaged(why)) => {
            disk.remove(&path)?;
            return Err(Error::Refused(format!("the rebuilt copy does not match its seal: {why}")));
        }
    };
    disk.rename(&path, &FileKind::Log.path(segment))?;
    disk.sync_dir(files::DIR)?;
    Marker { segment, end: seal, uncertain: false }.write(disk, FileKind::Sealed)?;
    Ok(indexes)
}

fn cut_log(disk: &dyn Disk, segment: SegmentId, end: End) -> Result<Indexes, Error> {
    let indexes =
        verify::prefix_to_settle(disk, segment, end).map_err(|unsound| Error::Refused(unsound.to_string()))?;
    let log = disk.open(&FileKind::Log.path(segment), Open::Write)?;
    log.set_size(end.bytes)?;
    log.sync()?;
    Marker { segment, end, uncertain: false }.write(disk, FileKind::Sealed)?;
    Ok(indexes)
}
