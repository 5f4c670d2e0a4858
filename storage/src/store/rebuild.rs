//! Making a whole copy of a sealed segment beside the old one, and the scrub that finds the need.

use super::{Error, Store};
use crate::disk::{Disk, Open};
use crate::files::{self, Marker, Part};
use crate::index::Index;
use crate::recovery::settled_end;
use crate::scan::{Scan, Unsound};
use crate::{End, Run, SegmentId};

/// A rebuild starts from nothing on this attempt, and each time that the count of attempts has doubled.
///
/// Frames from a damaged copy may be wrong ones, which no other copy can continue. The doubling leaves
/// ever more attempts to a long rebuild that is merely interrupted.
const RESTART_AT_ATTEMPT: u32 = 4;

/// A copy in the making. The old one, if any, stays as it is until this one is verified.
pub struct Rebuild {
    store: Store,
    segment: SegmentId,
    end: End,
}

impl Store {
    /// Starts a rebuild, or resumes one from the sound frames that it had written.
    pub fn rebuild(&self, segment: SegmentId) -> impl Future<Output = Result<Rebuild, Error>> + use<> {
        self.in_turn(segment, move |store| async move {
            let attempt = {
                let mut copies = store.0.copies.lock();
                let attempts = copies.rebuild_attempts.entry(segment).or_default();
                *attempts += 1;
                *attempts
            };
            let restarts = attempt >= RESTART_AT_ATTEMPT && attempt.is_power_of_two();
            let resume = move |disk: &dyn Disk| {
                let path = Part::Rebuild.path(segment);
                let end = if restarts { End::EMPTY } else { sound_end(disk, &path)? };
                let how = if end == End::EMPTY { Open::Create } else { Open::Write };
                disk.open(&path, how)?.set_size(end.bytes)?;
                Ok::<_, Error>(end)
            };
            let end = store.blocking_long(resume).await?;
            Ok(Rebuild { store, segment, end })
        })
    }

    /// Reads a settled copy back and checks it against `seal`, calling `pace` with the size of each step.
    pub async fn scrub<P: Future<Output = ()>>(
        &self,
        segment: SegmentId,
        seal: End,
        pace: impl Fn(u64) -> P,
    ) -> Result<(), Error> {
        let scanned = async {
            let mut scan = self.blocking(move |disk| Scan::open(disk, &Part::Log.path(segment), None)).await?;
            loop {
                let read;
                (read, scan) = self.blocking(move |_| (scan.step(), scan)).await;
                match read? {
                    0 => break,
                    bytes => pace(bytes).await,
                }
            }
            let index = scan.finish(&[], seal)?;
            self.blocking(move |disk| mend_side_files(disk, segment, &index)).await
        };
        match scanned.await {
            Ok(()) => Ok(()),
            Err(Unsound::Unchecked(error)) => Err(Error::Refused(error.to_string())),
            // The copy may just have been deleted or replaced: look again, in its turn.
            Err(Unsound::Damaged(_)) => self.investigate(segment, Some(seal)).await,
        }
    }
}

/// The end of the sound frames at the start of a file, which may be missing.
fn sound_end(disk: &dyn Disk, path: &str) -> Result<End, Error> {
    let mut end = End::EMPTY;
    let scanned = Scan::open(disk, path, None).and_then(|mut scan| {
        loop {
            let read = scan.step();
            end = scan.end();
            if read? == 0 {
                return Ok(());
            }
        }
    });
    match scanned {
        Ok(()) | Err(Unsound::Damaged(_)) => Ok(end),
        Err(Unsound::Unchecked(error)) => Err(Error::Refused(error.to_string())),
    }
}

/// Checks what lies beside a sound log. A bad index is only removed: the next read derives it again.
pub(super) fn mend_side_files(disk: &dyn Disk, segment: SegmentId, index: &Index) -> Result<(), Unsound> {
    let path = Part::Index.path(segment);
    if disk.read_durable(&path).map_err(Unsound::Unchecked)?.is_some_and(|stored| stored != index.encode()) {
        disk.remove(&path).map_err(Unsound::Unchecked)?;
    }
    if settled_end(disk, segment)? != index.end {
        return Err(Unsound::Damaged("its settled marker names another end".into()));
    }
    Ok(())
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
        let (path, end) = (Part::Rebuild.path(self.segment), run.to());
        let write = move |disk: &dyn Disk| {
            let file = disk.open(&path, Open::Write)?;
            file.write_at(run.from().bytes, &[run.bytes()])?;
            file.sync()?;
            file.drop_cache()
        };
        self.store.blocking(write).await?;
        self.end = end;
        Ok(())
    }

    /// Verifies the new copy against `seal`, and puts it in the old one's place, settled.
    pub async fn finish(self, seal: End) -> Result<(), Error> {
        let segment = self.segment;
        let adopt = move |disk: &dyn Disk| {
            let path = Part::Rebuild.path(segment);
            match Scan::open(disk, &path, None).and_then(|scan| scan.finish(&[], seal)) {
                Ok(index) => {
                    disk.rename(&path, &Part::Log.path(segment))?;
                    disk.sync_dir(files::DIR)?;
                    Marker { segment, end: seal, uncertain: false }.write(disk, Part::Sealed)?;
                    Ok(index)
                }
                Err(Unsound::Unchecked(error)) => Err(Error::Refused(error.to_string())),
                Err(unsound) => {
                    disk.remove(&path)?;
                    Err(Error::Refused(format!("the rebuilt copy does not match its seal: {unsound}")))
                }
            }
        };
        let finish =
            move |store: Store| async move { store.mark_settled(segment, store.blocking_long(adopt).await?).await };
        self.store.in_turn(segment, finish).await
    }
}
