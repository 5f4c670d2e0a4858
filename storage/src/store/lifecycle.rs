//! What happens to a copy after its last append: fence, fill, settle, condemn and delete.
//!
//! Each runs in the copy's turn, off the writer, so other copies keep committing meanwhile. Each
//! changes the files first and tells the journal last; recovery trusts a marker over the journal.

use std::sync::Arc;

use super::rebuild::mend_side_files;
use super::writer::Op;
use super::{Copies, Error, Status, Store};
use crate::disk::{DRAFT, Disk, Open};
use crate::executor::promise;
use crate::files::{self, Marker, Part};
use crate::index::Index;
use crate::journal::entry::Witness;
use crate::recovery::{settled_end, verify, verify_settled};
use crate::scan::Unsound;
use crate::{End, Run, SegmentId};

/// An unsettled copy at one moment.
#[derive(Clone)]
struct Snapshot {
    witness: Witness,
    tail: Arc<Vec<u8>>,
    stored: bool,
    /// A change failed or was refused partway, so the files may differ from `witness`.
    in_doubt: bool,
}

impl Store {
    /// Closes a copy to appends, durably and for good, once those already accepted are done.
    ///
    /// It works on a copy that this node never saw. Like every change below, it takes its place in
    /// the copy's order when it is called, not when it is first polled.
    pub fn fence(&self, segment: SegmentId) -> impl Future<Output = Result<Status, Error>> + use<> {
        self.in_turn(segment, move |store| async move {
            if store.ensure_fenced(segment).await?.is_none() {
                let end = store.blocking(move |disk| settled_end(disk, segment)).await;
                return Ok(Status { end: store.judge(segment, end).await?, fenced: true, ..Status::default() });
            }
            store.status(segment).ok_or(Error::Fenced)
        })
    }

    /// Fences a copy and extends it with frames from another. Returns its new end.
    pub fn fill(&self, segment: SegmentId, run: Run) -> impl Future<Output = Result<End, Error>> + use<> {
        self.in_turn(segment, move |store| async move {
            let copy = store.ensure_fenced(segment).await?.ok_or(Error::Fenced)?;
            if run.from() != copy.witness.end {
                return Err(Error::EndsAt(copy.witness.end));
            }
            if store.is_full() {
                return Err(Error::Full);
            }
            Ok(store.refence(segment, copy, run.to(), Some(run)).await?.witness.end)
        })
    }

    /// Fences a copy, cuts it to `seal` if it is longer, reads it back, and marks it settled.
    pub fn settle(&self, segment: SegmentId, seal: End) -> impl Future<Output = Result<(), Error>> + use<> {
        self.in_turn(segment, move |store| async move {
            let Some(copy) = store.ensure_fenced(segment).await? else { return Ok(()) };
            if copy.witness.end.bytes < seal.bytes {
                return Err(Error::EndsAt(copy.witness.end));
            }
            let index = store.blocking_long(move |disk| verify(disk, segment, seal.bytes, &[], seal)).await;
            let index = store.judge(segment, index).await?;
            if copy.witness.end != seal {
                tracing::debug!(step = "overrun cut", %segment, "a copy is cut back to its seal");
            }
            // Also when the ends are equal: a crash may have left bytes in the file past the marker.
            store.refence(segment, copy, seal, None).await?;
            store.mark_settled(segment, index).await
        })
    }

    /// Records that a copy is damaged, or should exist and does not. It stays so until it is rebuilt.
    pub fn condemn(&self, segment: SegmentId, why: &'static str) -> impl Future<Output = Result<(), Error>> + use<> {
        self.in_turn(segment, move |store| async move { store.mark_damaged(segment, why).await })
    }

    pub fn delete(&self, segment: SegmentId) -> impl Future<Output = Result<(), Error>> + use<> {
        self.in_turn(segment, move |store| async move {
            store.close(segment).await;
            let unlink = move |disk: &dyn Disk| {
                let drafts = [Part::Settled, Part::Sealed].map(|marker| marker.path(segment) + DRAFT);
                drafts
                    .into_iter()
                    .chain(Part::ALL.map(|part| part.path(segment)))
                    .try_for_each(|path| disk.remove(&path))?;
                disk.sync_dir(files::DIR)
            };
            store.blocking_long(unlink).await?;
            store.0.indexes.forget(segment);
            store
                .record(segment, None, move |copies| {
                    copies.unsettled.remove(&segment);
                    copies.settled.remove(&segment);
                    copies.rebuild_attempts.remove(&segment);
                })
                .await
        })
    }

    /// After the loss of a journal, condemns each of `expected` that left no trace, since it must
    /// not pass for a copy that was never begun. Call it before answering for any copy.
    pub async fn account_for(&self, expected: Vec<SegmentId>) -> Result<(), Error> {
        if !self.0.copies.lock().amnesia {
            return Ok(());
        }
        for segment in expected {
            if self.status(segment).is_some() && self.snapshot(segment).is_none() {
                self.condemn(segment, "it may have been lost with the journal").await?;
            }
        }
        let (done, result) = promise();
        self.submit(Op::Remember { done: Box::new(done) });
        result.await
    }

    /// Reads a copy back after a read of it went wrong, and condemns it if the fault is in the copy.
    ///
    /// A settled copy must match its marker, and `seal` too if the caller knows that.
    pub(super) fn investigate(
        &self,
        segment: SegmentId,
        seal: Option<End>,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        self.in_turn(segment, move |store| async move {
            let checked = match (store.status(segment), store.snapshot(segment)) {
                (None, _) => {
                    store.0.indexes.forget(segment);
                    store.blocking_long(move |disk| check_settled(disk, segment, seal)).await
                }
                (_, Some(copy)) if copy.witness.damaged => return Err(Error::Damaged),
                (_, Some(Snapshot { witness, tail, stored: true, .. })) => {
                    store.blocking_long(move |disk| verify(disk, segment, witness.filed, &tail, witness.end)).await
                }
                _ => return Ok(()),
            };
            store.judge(segment, checked).await.map(drop)
        })
    }

    fn snapshot(&self, segment: SegmentId) -> Option<Snapshot> {
        let copies = self.0.copies.lock();
        let copy = copies.unsettled.get(&segment)?;
        let in_doubt = copy.failed || copy.interrupted;
        Some(Snapshot { witness: copy.witness, tail: copy.tail.clone(), stored: copy.stored, in_doubt })
    }

    /// `None` for a settled copy.
    async fn close(&self, segment: SegmentId) -> Option<Snapshot> {
        let (done, closed) = promise();
        self.submit(Op::Close { segment, done: Box::new(|| done(())) });
        closed.await;
        self.snapshot(segment)
    }

    /// `None` for a settled copy.
    async fn ensure_fenced(&self, segment: SegmentId) -> Result<Option<Snapshot>, Error> {
        let Some(copy) = self.close(segment).await else { return Ok(None) };
        let Snapshot { witness, tail, stored, in_doubt } = copy.clone();
        if witness.damaged {
            return Err(Error::Damaged);
        }
        if stored {
            let check = move |disk: &dyn Disk| match in_doubt {
                true => verify(disk, segment, witness.filed, &tail, witness.end).map(drop),
                false => check_size(disk, segment, witness.filed),
            };
            self.judge(segment, self.blocking(check).await).await?;
        }
        if witness.fenced && !in_doubt {
            return Ok(Some(copy));
        }
        self.refence(segment, copy, witness.end, None).await.map(Some)
    }

    /// Makes a closed copy end at `end`, fenced, and wholly in its file. `run` is what it lacks.
    async fn refence(&self, segment: SegmentId, copy: Snapshot, end: End, run: Option<Run>) -> Result<Snapshot, Error> {
        let witness = Witness { end, filed: end.bytes, fenced: true, ..copy.witness };
        let unchanged = witness == copy.witness && !copy.in_doubt;
        let more = run.as_ref().map(|run| run.bytes().clone()).unwrap_or_default();
        let write = move |disk: &dyn Disk| {
            let log = disk.open(&Part::Log.path(segment), if copy.stored { Open::Write } else { Open::Create })?;
            if !copy.stored {
                disk.sync_dir(files::DIR)?;
            }
            if !unchanged {
                log.write_at(copy.witness.filed, &[&copy.tail, &more])?;
                log.sync()?;
                Marker { segment, end, uncertain: witness.uncertain }.write(disk, Part::Sealed)?;
            }
            // After the marker, or a crash would leave a file that is shorter than its fence.
            if log.size()? > end.bytes {
                log.set_size(end.bytes)?;
                log.sync()?;
            }
            Ok::<_, std::io::Error>(())
        };
        let publish = move |copies: &mut Copies| {
            let copy = copies.unsettled.entry(segment).or_default();
            (copy.witness, copy.tail, copy.stored, copy.failed) = (witness, Arc::default(), true, false);
            copy.interrupted = false;
            run.inspect(|run| copy.index.extend(run));
        };
        let result = match self.blocking(write).await {
            Ok(()) if unchanged => Ok(()),
            Ok(()) => self.record(segment, Some(witness), publish).await,
            Err(error) => Err(error.into()),
        };
        if let Err(error) = &result {
            tracing::error!(%segment, %error, "a copy could not be fenced");
            let mut copies = self.0.copies.lock();
            if let Error::Failed(_) = error {
                copies.latch_failed(segment);
                self.0.faults.notify_one();
            } else {
                copies.unsettled.entry(segment).or_default().interrupted = true;
            }
        }
        result.map(|()| Snapshot { witness, tail: Arc::default(), stored: true, in_doubt: false })
    }

    /// Marks a copy settled. `index` comes from reading it back and finding that it matches its seal.
    pub(super) async fn mark_settled(&self, segment: SegmentId, index: Index) -> Result<(), Error> {
        let write = move |disk: &dyn Disk| {
            disk.open(&Part::Index.path(segment), Open::Create)?.write_at(0, &[&index.encode()])?;
            Marker { segment, end: index.end, uncertain: false }.write(disk, Part::Settled)
        };
        self.blocking(write).await?;
        self.0.indexes.forget(segment);
        self.record(segment, None, move |copies| {
            copies.unsettled.remove(&segment);
            copies.rebuild_attempts.remove(&segment);
            copies.settled.insert(segment);
        })
        .await
    }

    /// Passes on the result of a check, having condemned the copy if the check found damage.
    pub(super) async fn judge<T>(&self, segment: SegmentId, checked: Result<T, Unsound>) -> Result<T, Error> {
        match checked {
            Ok(value) => Ok(value),
            Err(Unsound::Unchecked(error)) => Err(Error::Refused(error.to_string())),
            Err(Unsound::Damaged(why)) => self.mark_damaged(segment, &why).await.and(Err(Error::Damaged)),
        }
    }

    async fn mark_damaged(&self, segment: SegmentId, why: &str) -> Result<(), Error> {
        tracing::error!(%segment, "a copy is damaged: {why}");
        self.close(segment).await;
        // Bad news is the one thing that is published before it is durable.
        let witness = {
            let mut copies = self.0.copies.lock();
            copies.settled.remove(&segment);
            let copy = copies.unsettled.entry(segment).or_default();
            (copy.witness.damaged, copy.closed, copy.stored) = (true, true, true);
            copy.witness
        };
        self.0.indexes.forget(segment);
        self.0.faults.notify_one();
        self.record(segment, Some(witness), |_| {}).await
    }

    async fn record(
        &self,
        segment: SegmentId,
        witness: Option<Witness>,
        publish: impl FnOnce(&mut Copies) + Send + 'static,
    ) -> Result<(), Error> {
        let (done, result) = promise();
        self.submit(Op::Record { segment, witness, publish: Box::new(publish), done: Box::new(done) });
        result.await
    }
}

fn check_size(disk: &dyn Disk, segment: SegmentId, filed: u64) -> Result<(), Unsound> {
    let path = Part::Log.path(segment);
    let size = disk.open(&path, Open::Read).and_then(|log| log.size()).map_err(|error| Unsound::of(&path, error))?;
    if size >= filed { Ok(()) } else { Err(Unsound::Damaged("its file is too short".into())) }
}

/// Checks the whole of a settled copy. If its log is sound, a bad index cannot mislead the next read.
fn check_settled(disk: &dyn Disk, segment: SegmentId, seal: Option<End>) -> Result<Index, Unsound> {
    let index = verify_settled(disk, segment)?;
    if seal.is_some_and(|seal| seal != index.end) {
        return Err(Unsound::Damaged("it does not match its seal".into()));
    }
    mend_side_files(disk, segment, &index)?;
    Ok(index)
}
