//! Finding that a copy is damaged, and recording it.
//!
//! A read or a scrub that goes wrong proves nothing alone: the copy may just have been deleted or
//! replaced, or the node may be out of descriptors. So it asks for an **investigation**, which takes the
//! copy's lock and reads all of the copy back. Only a check made under that lock condemns a copy.

use super::Store;
use super::copy::{Copy, Log, Snapshot};
use super::error::Error;
use super::lock::Locked;
use super::table::Held;
use crate::disk::Disk;
use crate::files::FileKind;
use crate::index::Index;
use crate::scan::{Progress, Scan, Unsound};
use crate::{End, SegmentId, verify};

impl Store {
    /// Records that a copy is damaged, or should exist and does not. It stays so until it is rebuilt.
    pub fn condemn(&self, segment: SegmentId, why: &'static str) -> impl Future<Output = Result<(), Error>> + use<> {
        self.with_lock(segment, move |copy| async move { copy.condemn(why).await })
    }

    /// After the loss of a journal, condemns each of `expected` that left no trace, since it must
    /// not pass for a copy that was never begun. Call it before answering for any copy.
    pub async fn account_for(&self, expected: Vec<SegmentId>) -> Result<(), Error> {
        if !self.parts.table.lock().has_amnesia() {
            return Ok(());
        }
        for segment in expected {
            let has_vanished = matches!(self.parts.table.lock().get(segment), Held::Nothing);
            if has_vanished {
                self.condemn(segment, "it may have been lost with the journal").await?;
            }
        }
        self.parts.writer.clear_amnesia().await
    }

    /// Reads a settled copy back and checks it against `seal`, calling `pace` with the size of each step.
    pub async fn scrub<P: Future<Output = ()>>(
        &self,
        segment: SegmentId,
        seal: End,
        pace: impl Fn(u64) -> P,
    ) -> Result<(), Error> {
        match self.scan_slowly(segment, seal, pace).await {
            Ok(()) => Ok(()),
            Err(Unsound::Unchecked(error)) => Err(Error::Refused(error.to_string())),
            Err(Unsound::Damaged(_)) => self.investigate(segment, Some(seal)).await,
        }
    }

    /// The scrub's own pass. It may take minutes, so it does not hold the copy's lock.
    async fn scan_slowly<P: Future<Output = ()>>(
        &self,
        segment: SegmentId,
        seal: End,
        pace: impl Fn(u64) -> P,
    ) -> Result<(), Unsound> {
        let jobs = &self.parts.jobs;
        let mut scan = jobs.short(move |disk| Scan::whole_file(disk, &FileKind::Log.path(segment))).await?;
        loop {
            // The scan goes to the job's thread for one step, and comes back.
            let progress;
            (progress, scan) = jobs.short(move |_| (scan.step(), scan)).await;
            match progress? {
                Progress::Read(bytes) => pace(bytes).await,
                Progress::Finished => break,
            }
        }
        let index = scan.finish(&[], seal)?;
        jobs.short(move |disk| verify::side_files(disk, segment, &index)).await
    }

    /// Reads a copy back after a read of it went wrong, and condemns it if the fault is in the copy.
    ///
    /// A settled copy must match its marker, and `seal` too if the caller knows that.
    pub(super) fn investigate(
        &self,
        segment: SegmentId,
        seal: Option<End>,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        self.with_lock(segment, move |copy| copy.investigate(seal))
    }
}

/// What there is to investigate.
enum Suspect {
    Nothing,
    KnownDamaged,
    Unsettled(Snapshot),
    Settled,
}

impl Suspect {
    fn of(held: Held<'_>) -> Self {
        match held {
            Held::Nothing => Self::Nothing,
            Held::Settled => Self::Settled,
            Held::Unsettled(Copy::Damaged { .. }) => Self::KnownDamaged,
            Held::Unsettled(copy) => match copy.snapshot() {
                Snapshot { log: Log::NeverStored, .. } => Self::Nothing,
                stored => Self::Unsettled(stored),
            },
        }
    }
}

impl Locked {
    async fn investigate(self, seal: Option<End>) -> Result<(), Error> {
        let segment = self.segment();
        let jobs = &self.parts().jobs;
        let suspect = Suspect::of(self.parts().table.lock().get(segment));
        let checked = match suspect {
            Suspect::Nothing => return Ok(()),
            Suspect::KnownDamaged => return Err(Error::Damaged),
            Suspect::Unsettled(copy) => {
                jobs.long(move |disk| verify::witnessed(disk, segment, copy.witness, &copy.tail)).await
            }
            Suspect::Settled => {
                self.parts().indexes.forget(segment);
                jobs.long(move |disk| check_settled(disk, segment, seal)).await
            }
        };
        self.condemn_if_damaged(checked).await?;
        Ok(())
    }

    /// Passes on the result of a check, having condemned the copy if the check found damage.
    pub async fn condemn_if_damaged<T>(&self, checked: Result<T, Unsound>) -> Result<T, Error> {
        match checked {
            Ok(value) => Ok(value),
            Err(Unsound::Unchecked(error)) => Err(Error::Refused(error.to_string())),
            Err(Unsound::Damaged(why)) => {
                self.condemn(&why).await?;
                Err(Error::Damaged)
            }
        }
    }

    async fn condemn(&self, why: &str) -> Result<(), Error> {
        let segment = self.segment();
        tracing::error!(%segment, "a copy is damaged: {why}");
        self.parts().writer.close(segment).await;
        // This is published before it is durable, so that the copy is not trusted even if the journal fails.
        let change = self.parts().table.lock().condemn(segment);
        self.parts().indexes.forget(segment);
        self.parts().writer.record(segment, change).await
    }
}

/// Checks the whole of a settled copy. If its log is sound, a bad index cannot mislead the next read.
fn check_settled(disk: &dyn Disk, segment: SegmentId, seal: Option<End>) -> Result<Index, Unsound> {
    let index = verify::settled(disk, segment)?;
    if seal.is_some_and(|seal| seal != index.end) {
        return Err(Unsound::Damaged("it does not match its seal".into()));
    }
    verify::side_files(disk, segment, &index)?;
    Ok(index)
}
