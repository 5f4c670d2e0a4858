//! What happens to a copy after its last append: it is fenced, perhaps filled or cut, settled, and deleted.
//!
//! Each of these holds the copy's lock and runs away from the writer, so other copies keep committing
//! meanwhile. A change to the files comes first, and the journal is told last. Recovery trusts a marker over
//! the journal, so a crash between any two steps leaves a copy that is either as before or as after.
//!
//! # An example
//!
//! A copy ends at byte 10,000, and 8,192 bytes of it are filed. Producers wait for a failover, so its fence is
//! only an entry in the journal, which shares a sync with any number of others.
//!
//! If the seal is at 10,000, as it always is after a roll, settling takes these steps:
//!
//! | Step | After a crash here, the copy is |
//! |---|---|
//! | The tail of 1,808 bytes is written to the file, which is synced and read back. | as the journal says |
//! | The `.sealed` and `.settled` markers are written, and synced. | fenced or settled, if a marker is whole |
//! | The journal forgets the copy. | settled |
//!
//! If the seal is at 9,000, the copy is first **fenced in full**: its tail is filed, and its `.sealed` marker
//! says 10,000. Settling reads the 9,000 bytes back, moves the marker there, and only then cuts the file. In the
//! other order, a crash would leave a file that is shorter than its fence, which looks like damage.
//!
//! A fill also fences in full first. So does every fence in a cluster of format 1.

use std::io;

use super::Store;
use super::copy::{Fencing, Health, LastWrite, Log, Snapshot, Status};
use super::error::Error;
use super::lock::Locked;
use super::table::{Change, Held};
use crate::disk::{DRAFT, Disk, File, Open};
use crate::files::{self, FileKind, Marker};
use crate::journal::entry::Witness;
use crate::keys::{self, KeyIndex};
use crate::scan::Indexes;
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
        let fenced = match self.close().await? {
            Final::Unsettled(copy) if copy.witness.fenced && copy.log == Log::AsWitnessed => Final::Unsettled(copy),
            Final::Unsettled(copy) if self.may_take_short_cuts(&copy) => self.fence_in_journal(copy).await?,
            closed => self.fence_in_full(closed).await?,
        };
        match fenced {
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
        let closed = self.close().await?;
        let Final::Unsettled(copy) = self.fence_in_full(closed).await? else { return Err(Error::Fenced) };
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
        let fenced = match self.close().await? {
            Final::Unsettled(copy) if copy.witness.end == seal && self.may_take_short_cuts(&copy) => {
                return self.settle_whole(copy).await;
            }
            closed => self.fence_in_full(closed).await?,
        };
        let Final::Unsettled(copy) = fenced else { return Ok(()) };
        if copy.witness.end.bytes < seal.bytes {
            return Err(Error::EndsAt(copy.witness.end));
        }
        let checked = self.parts().jobs.long(move |disk| verify::prefix_to_settle(disk, segment, seal)).await;
        let indexes = self.condemn_if_damaged(checked).await?;
        if copy.witness.end != seal {
            tracing::debug!(step = "overrun cut", %segment, "a copy is cut back to its seal");
        }
        // Also when the ends are equal: a crash may have left bytes in the file past the marker.
        self.write_fence(copy, Fencing::Cut(seal)).await?;
        self.mark_settled(indexes).await
    }

    /// Settles a copy that ends at its seal. The journal goes on vouching for it until the last step.
    async fn settle_whole(&self, copy: Snapshot) -> Result<(), Error> {
        let segment = self.segment();
        let Witness { end, uncertain, .. } = copy.witness;
        let jobs = &self.parts().jobs;
        let filed = jobs.short(move |disk| file_tail(disk, segment, &copy)).await;
        self.interrupt_on_error(filed.map_err(Error::from))?;
        let checked = jobs.long(move |disk| verify::synced_prefix_to_settle(disk, segment, end)).await;
        let Indexes { sparse: index, keys } = self.condemn_if_damaged(checked).await?;
        self.store_keys(keys).await;
        let mark = move |disk: &dyn Disk| {
            index.write(disk, segment)?;
            Marker { segment, end, uncertain }.write_in_place(disk, FileKind::Sealed)?;
            Marker { segment, end, uncertain: false }.write_in_place(disk, FileKind::Settled)?;
            disk.sync_dir(files::DIR)
        };
        self.interrupt_on_error(jobs.short(mark).await.map_err(Error::from))?;
        // A journal write that fails may still land. The markers are then all there is, and must not be rewritten in place.
        self.interrupt_on_error(self.retire(Change::Settled).await)
    }

    async fn delete(self) -> Result<(), Error> {
        let segment = self.segment();
        self.parts().writer.close(segment).await;
        self.parts().jobs.long(move |disk| remove_files(disk, segment)).await?;
        self.retire(Change::Deleted).await
    }

    /// Marks the copy settled. The indexes come from reading it back and finding that it matches its seal.
    pub async fn mark_settled(&self, Indexes { sparse: index, keys }: Indexes) -> Result<(), Error> {
        let segment = self.segment();
        self.store_keys(keys).await;
        let write = move |disk: &dyn Disk| {
            index.write(disk, segment)?;
            Marker { segment, end: index.end, uncertain: false }.write(disk, FileKind::Settled)
        };
        self.parts().jobs.short(write).await?;
        self.retire(Change::Settled).await
    }

    async fn store_keys(&self, mut index: KeyIndex) {
        let segment = self.segment();
        if index.end.bytes > keys::SMALL_COPY_BYTES && self.parts().table.lock().has_format_2() {
            self.parts().jobs.short(move |disk| keys::store(disk, segment, &index.finish())).await;
        }
    }

    /// Has the journal forget a copy that is settled or deleted, and drops what was kept about its old files.
    async fn retire(&self, change: Change) -> Result<(), Error> {
        self.parts().indexes.forget(self.segment());
        self.parts().key_indexes.forget(self.segment());
        self.parts().writer.record(self.segment(), change).await?;
        self.parts().rebuild_attempts.forget(self.segment());
        Ok(())
    }

    /// Takes the copy from the writer, and checks its file.
    async fn close(&self) -> Result<Final, Error> {
        self.parts().writer.close(self.segment()).await;
        let Final::Unsettled(copy) = self.closed_copy() else { return Ok(Final::Settled) };
        if copy.witness.damaged {
            return Err(Error::Damaged);
        }
        self.check_log(copy.clone()).await?;
        Ok(Final::Unsettled(copy))
    }

    /// Whether the journal's word on the copy is good enough to do without a full fence.
    fn may_take_short_cuts(&self, copy: &Snapshot) -> bool {
        copy.log == Log::AsWitnessed && !copy.has_marker && self.parts().table.lock().has_format_2()
    }

    async fn fence_in_journal(&self, copy: Snapshot) -> Result<Final, Error> {
        let change = Change::Fenced { witness: Witness { fenced: true, ..copy.witness }, fencing: Fencing::InJournal };
        let recorded = self.parts().writer.record(self.segment(), change).await;
        self.interrupt_on_error(recorded)?;
        Ok(self.closed_copy())
    }

    /// Files a closed copy's tail and writes its marker, unless that has been done.
    async fn fence_in_full(&self, closed: Final) -> Result<Final, Error> {
        match closed {
            Final::Unsettled(copy) if !copy.has_marker || copy.log != Log::AsWitnessed => {
                self.write_fence(copy, Fencing::AtEnd).await?;
                Ok(self.closed_copy())
            }
            fenced => Ok(fenced),
        }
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

    async fn write_fence(&self, copy: Snapshot, fencing: Fencing) -> Result<(), Error> {
        let written = self.try_write_fence(copy, fencing).await;
        self.interrupt_on_error(written)
    }

    /// If a change to a closed copy stops partway, its files are in doubt from then on.
    fn interrupt_on_error(&self, change: Result<(), Error>) -> Result<(), Error> {
        let Err(error) = change else { return Ok(()) };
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
            Fencing::AtEnd | Fencing::InJournal => Run::empty(copy.witness.end),
            Fencing::Fill(run) => run.clone(),
            Fencing::Cut(seal) => Run::empty(*seal),
        };
        let witness = Witness { uncertain: copy.witness.uncertain, ..Witness::fenced_at(run.to()) };
        let jobs = &self.parts().jobs;

        let is_in_place = witness == copy.witness && copy.has_marker && copy.log == Log::AsWitnessed;
        if !is_in_place {
            jobs.short(move |disk| fence_files(disk, segment, &copy, &run)).await?;
            self.parts().writer.record(segment, Change::Fenced { witness, fencing }).await?;
        }
        // This comes last, or a crash or a refusal would leave a file that is shorter than its witness says.
        jobs.short(move |disk| drop_excess(&*disk.open(&FileKind::Log.path(segment), Open::Write)?, witness.end))
            .await?;
        Ok(())
    }
}

/// Makes a copy's file hold all of it and no more, durably.
fn file_tail(disk: &dyn Disk, segment: SegmentId, copy: &Snapshot) -> io::Result<()> {
    let log = open_log(disk, segment, copy.log)?;
    log.write_at(copy.witness.filed, &[&copy.tail])?;
    log.sync()?;
    drop_excess(&*log, copy.witness.end)
}

/// Files a copy's tail and then `run`, and makes the marker end where the run does.
fn fence_files(disk: &dyn Disk, segment: SegmentId, copy: &Snapshot, run: &Run) -> io::Result<()> {
    let log = open_log(disk, segment, copy.log)?;
    log.write_at(copy.witness.filed, &[&copy.tail, run.bytes()])?;
    log.sync()?;
    Marker { segment, end: run.to(), uncertain: copy.witness.uncertain }.write(disk, FileKind::Sealed)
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
        let path = kind.path(segment);
        match kind {
            FileKind::Log => disk.remove_large(&path)?,
            _ => disk.remove(&path)?,
        }
    }
    disk.sync_dir(files::DIR)
}
