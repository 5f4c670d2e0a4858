//! What happens to a copy after its last append: it is fenced, perhaps filled or cut, settled, and deleted.
//!
//! Each of these holds the copy's lock and runs away from the writer, so other copies keep committing
//! meanwhile. Each changes the files first and tells the journal last. Recovery trusts a marker over the
//! journal, so a crash between any two steps leaves a copy that is either as before or as after.
//!
//! # An example
//!
//! A copy ends at byte 10,000, and 8,192 bytes of it are filed. A fence takes these steps:
//!
//! | Step | After a crash here, the copy is |
//! |---|---|
//! | The writer closes the copy. | open, as the journal says |
//! | The tail of 1,808 bytes is written to the file, and synced. | open: the journal still has the tail |
//! | The `.sealed` marker is written, and says 10,000. | fenced at 10,000 |
//! | The journal records the fence, and the caller is answered. | fenced, even if the marker rots |
//!
//! Suppose that the segment is then sealed at 9,000. Settling reads those 9,000 bytes back, moves the
//! marker there, and only then cuts the file. In the other order, a crash would leave a file that is
//! shorter than its fence, which looks like damage. Last, it writes the index and the `.settled` marker.

use std::io;

use super::Store;
use super::copy::{Fencing, Health, LastWrite, Log, Snapshot, Status};
use super::error::Error;
use super::lock::Locked;
use super::table::{Change, Held};
use crate::disk::{DRAFT, Disk, File, Open};
use crate::files::{self, FileKind, Marker};
use crate::index::Index;
use crate::journal::entry::Witness;
use crate::{End, Run, SegmentId, verify};

/// Each of these takes its place in the copy's order when it is called, not when it is first polled.
impl Store {
    /// Closes a copy to appends, durably and for good, once those already accepted are done.
    ///
    /// It works on a copy that this node never saw.
    pub fn fence(&self, segment: SegmentId) -> impl Future<Output = Result<Status, Error>> + use<> {
        self.with_lock(segment, Locked::fence)
    }

    /// Fences a copy and extends it with frames from another. Returns its new end.
    pub fn fill(&self, segment: SegmentId, run: Run) -> impl Future<Output = Result<End, Error>> + use<> {
        self.with_lock(segment, move |copy| copy.fill(run))
    }

    /// Fences a copy, cuts it to `seal` if it is longer, reads it back, and marks it settled.
    pub fn settle(&self, segment: SegmentId, seal: End) -> impl Future<Output = Result<(), Error>> + use<> {
        self.with_lock(segment, move |copy| copy.settle(seal))
    }

    /// Removes a copy, in whatever state it is.
    pub fn delete(&self, segment: SegmentId) -> impl Future<Output = Result<(), Error>> + use<> {
        self.with_lock(segment, Locked::delete)
    }
}

/// A copy that will never take another append.
enum Final {
    Unsettled(Snapshot),
    Settled,
}

impl Locked {
    async fn fence(self) -> Result<Status, Error> {
        let segment = self.segment();
        match self.ensure_fenced().await? {
            Final::Unsettled(copy) => {
                let health = if copy.witness.uncertain { Health::Uncertain } else { Health::Sound };
                Ok(Status { end: copy.witness.end, fenced: true, health })
            }
            Final::Settled => {
                let marked = self.parts().jobs.short(move |disk| verify::settled_end(disk, segment)).await;
                let end = self.condemn_if_damaged(marked).await?;
                Ok(Status { end, fenced: true, health: Health::Sound })
            }
        }
    }

    async fn fill(self, run: Run) -> Result<End, Error> {
        let Final::Unsettled(copy) = self.ensure_fenced().await? else { return Err(Error::Fenced) };
        if run.from() != copy.witness.end {
            return Err(Error::EndsAt(copy.witness.end));
        }
        if self.parts().table.lock().is_full() {
            return Err(Error::Full);
        }
        let end = run.to();
        self.write_fence(copy, Fencing::Fill(run)).await?;
        Ok(end)
    }

    async fn settle(self, seal: End) -> Result<(), Error> {
        let segment = self.segment();
        let Final::Unsettled(copy) = self.ensure_fenced().await? else { return Ok(()) };
        if copy.witness.end.bytes < seal.bytes {
            return Err(Error::EndsAt(copy.witness.end));
        }
        let checked = self.parts().jobs.long(move |disk| verify::prefix(disk, segment, seal)).await;
        let index = self.condemn_if_damaged(checked).await?;
        if copy.witness.end != seal {
            tracing::debug!(step = "overrun cut", %segment, "a copy is cut back to its seal");
        }
        // Also when the ends are equal: a crash may have left bytes in the file past the marker.
        self.write_fence(copy, Fencing::Cut(seal)).await?;
        self.mark_settled(index).await
    }

    async fn delete(self) -> Result<(), Error> {
        let segment = self.segment();
        self.parts().writer.close(segment).await;
        self.parts().jobs.long(move |disk| remove_files(disk, segment)).await?;
        self.retire(Change::Deleted).await
    }

    /// Marks the copy settled. `index` comes from reading it back and finding that it matches its seal.
    pub async fn mark_settled(&self, index: Index) -> Result<(), Error> {
        let segment = self.segment();
        let write = move |disk: &dyn Disk| {
            index.write(disk, segment)?;
            Marker { segment, end: index.end, uncertain: false }.write(disk, FileKind::Settled)
        };
        self.parts().jobs.short(write).await?;
        self.retire(Change::Settled).await
    }

    /// Has the journal forget a copy that is settled or deleted, and drops what was kept about its old files.
    async fn retire(&self, change: Change) -> Result<(), Error> {
        self.parts().indexes.forget(self.segment());
        self.parts().writer.record(self.segment(), change).await?;
        self.parts().rebuild_attempts.forget(self.segment());
        Ok(())
    }

    /// Closes the copy, checks its file, and fences it at its end unless it is fenced already.
    async fn ensure_fenced(&self) -> Result<Final, Error> {
        self.parts().writer.close(self.segment()).await;
        let Final::Unsettled(copy) = self.closed_copy() else { return Ok(Final::Settled) };
        if copy.witness.damaged {
            return Err(Error::Damaged);
        }
        self.check_log(copy.clone()).await?;
        if copy.witness.fenced && copy.log == Log::AsWitnessed {
            return Ok(Final::Unsettled(copy));
        }
        self.write_fence(copy, Fencing::AtEnd).await?;
        Ok(self.closed_copy())
    }

    fn closed_copy(&self) -> Final {
        match self.parts().table.lock().get(self.segment()) {
            Held::Unsettled(copy) => Final::Unsettled(copy.snapshot()),
            Held::Settled => Final::Settled,
            Held::Nothing => panic!("a closed copy stays until its lock's holder removes it"),
        }
    }

    /// A fence vouches for the copy's end, so the file must still be there. After a failed write, it is read back.
    async fn check_log(&self, copy: Snapshot) -> Result<(), Error> {
        let segment = self.segment();
        let jobs = &self.parts().jobs;
        match copy.log {
            Log::NeverStored => {}
            Log::AsWitnessed => {
                let checked = jobs.short(move |disk| verify::size(disk, segment, copy.witness.filed)).await;
                self.condemn_if_damaged(checked).await?;
            }
            Log::InDoubt => {
                let checked = jobs.short(move |disk| verify::witnessed(disk, segment, copy.witness, &copy.tail)).await;
                self.condemn_if_damaged(checked).await?;
            }
        }
        Ok(())
    }

    /// Puts a closed copy's fence in place. If that stops partway, the copy's files are in doubt from then on.
    async fn write_fence(&self, copy: Snapshot, fencing: Fencing) -> Result<(), Error> {
        let Err(error) = self.try_write_fence(copy, fencing).await else { return Ok(()) };
        let segment = self.segment();
        tracing::error!(%segment, %error, "a copy could not be fenced");
        let how = match error {
            Error::Failed(_) => LastWrite::Failed,
            _ => LastWrite::Refused,
        };
        self.parts().table.lock().interrupt(segment, how);
        Err(error)
    }

    async fn try_write_fence(&self, copy: Snapshot, fencing: Fencing) -> Result<(), Error> {
        let segment = self.segment();
        let run = match &fencing {
            Fencing::AtEnd => Run::empty(copy.witness.end),
            Fencing::Fill(run) => run.clone(),
            Fencing::Cut(seal) => Run::empty(*seal),
        };
        let witness = Witness { uncertain: copy.witness.uncertain, ..Witness::fenced_at(run.to()) };
        let jobs = &self.parts().jobs;

        let is_in_place = witness == copy.witness && copy.log == Log::AsWitnessed;
        if is_in_place {
            jobs.short(move |disk| drop_excess(&*open_log(disk, segment, copy.log)?, witness.end)).await?;
            return Ok(());
        }
        jobs.short(move |disk| fence_files(disk, segment, &copy, &run)).await?;
        self.parts().writer.record(segment, Change::Fenced { witness, fencing }).await
    }
}

/// Files a copy's tail and then `run`, and makes the marker and the file end where the run does.
fn fence_files(disk: &dyn Disk, segment: SegmentId, copy: &Snapshot, run: &Run) -> io::Result<()> {
    let log = open_log(disk, segment, copy.log)?;
    log.write_at(copy.witness.filed, &[&copy.tail, run.bytes()])?;
    log.sync()?;
    Marker { segment, end: run.to(), uncertain: copy.witness.uncertain }.write(disk, FileKind::Sealed)?;
    // After the marker, or a crash would leave a file that is shorter than its fence.
    drop_excess(&*log, run.to())
}

/// Opens a copy's file for writing. A copy that was never stored gets an empty one.
fn open_log(disk: &dyn Disk, segment: SegmentId, log: Log) -> io::Result<Box<dyn File>> {
    let path = FileKind::Log.path(segment);
    if log != Log::NeverStored {
        return disk.open(&path, Open::Write);
    }
    let file = disk.open(&path, Open::Create)?;
    disk.sync_dir(files::DIR)?;
    Ok(file)
}

/// Drops whatever a file holds past `end`.
fn drop_excess(log: &dyn File, end: End) -> io::Result<()> {
    if log.size()? > end.bytes {
        log.set_size(end.bytes)?;
        log.sync()?;
    }
    Ok(())
}

fn remove_files(disk: &dyn Disk, segment: SegmentId) -> io::Result<()> {
    for marker in [FileKind::Settled, FileKind::Sealed] {
        disk.remove(&(marker.path(segment) + DRAFT))?;
    }
    for kind in FileKind::ALL {
        disk.remove(&kind.path(segment))?;
    }
    disk.sync_dir(files::DIR)
}
