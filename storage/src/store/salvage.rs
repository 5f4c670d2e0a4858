//! Reading what is left of a damaged copy, for a repair that has no sound one to copy.
//!
//! Only the seal can prove such frames, once the whole segment has been put together. But they may
//! also extend a short copy, which readers use at once. So a damaged copy gives only frames that
//! continue what the caller has, and none at all if its file may be another segment's.

use bytes::Bytes;

use super::read::Window;
use super::{Error, Store};
use crate::disk::Disk;
use crate::files::{Marker, Part};
use crate::index::Index;
use crate::journal::entry::Witness;
use crate::recovery::verify;
use crate::scan::{Scan, Unsound};
use crate::{End, Header, Kind, Run, SegmentId};

impl Store {
    /// The sound frames after `from`, as [`read_run`](Self::read_run) gives them, in a copy that has no index.
    pub(super) async fn salvage(
        &self,
        segment: SegmentId,
        from: End,
        limit: u64,
        max_bytes: u64,
    ) -> Result<Run, Error> {
        if !self.is_salvageable(segment).await? {
            return Err(Error::Damaged);
        }
        let up_to = |size: u64| from.bytes..limit.min(from.bytes.saturating_add(size));
        let mut bytes = self.load_remains(segment, up_to(max_bytes.max(Header::MAX_BYTES as u64))).await?;
        let first = Header::decode(&bytes).map_err(|_| Error::Damaged)?;
        if first.frame_bytes() > bytes.len() {
            bytes = self.load_remains(segment, up_to(first.frame_bytes() as u64)).await?;
        }
        let run = self.blocking(move |_| frames_in_sequence(from, bytes)).await;
        if run.bytes().is_empty() { Err(Error::Damaged) } else { Ok(run) }
    }

    async fn load_remains(&self, segment: SegmentId, bytes: std::ops::Range<u64>) -> Result<Bytes, Error> {
        let window = Window::of(self.0.copies.lock().unsettled.get(&segment), bytes);
        self.load(segment, window, Ok).await
    }

    /// Whether a damaged copy's file is its own. The answer takes a pass over the file, so it is remembered.
    async fn is_salvageable(&self, segment: SegmentId) -> Result<bool, Error> {
        let decide = move |store: Store| async move {
            let (witness, tail) = match store.0.copies.lock().unsettled.get(&segment) {
                Some(copy) if copy.witness.damaged => match copy.salvageable {
                    Some(known) => return Ok(known),
                    None => (copy.witness, copy.tail.clone()),
                },
                _ => return Err(Error::Refused("the copy has just been replaced or deleted".into())),
            };
            let is_own = match store.blocking_long(move |disk| is_own_file(disk, segment, witness, &tail)).await {
                Ok(is_own) => is_own,
                // A file that is missing or has a bad frame is harmed, and nothing suggests that it was also swapped.
                Err(Unsound::Damaged(_)) => true,
                Err(Unsound::Unchecked(error)) => return Err(Error::Refused(error.to_string())),
            };
            if let Some(copy) = store.0.copies.lock().unsettled.get_mut(&segment) {
                copy.salvageable = Some(is_own);
            }
            Ok(is_own)
        };
        self.in_turn(segment, decide).await
    }
}

/// Whether a log whose frames are all sound agrees with what else is known of its copy.
fn is_own_file(disk: &dyn Disk, segment: SegmentId, witness: Witness, tail: &[u8]) -> Result<bool, Unsound> {
    let found = Scan::open(disk, &Part::Log.path(segment), None)?.whole_frames()?;
    let read = |part: Part| disk.read_durable(&part.path(segment)).map_err(Unsound::Unchecked);
    match read(Part::Settled)?.and_then(|bytes| Marker::decode(&bytes).ok()) {
        // Another segment's marker tells that the log is that segment's too, if it describes the log.
        Some(marker) if marker.segment != segment => Ok(marker.end != found.end),
        Some(marker) if marker.end == found.end => Ok(true),
        Some(marker) => {
            let stored = read(Part::Index)?.and_then(|bytes| Index::decode(&bytes).ok());
            Ok(stored.is_some_and(|stored| stored.end == marker.end && stored.is_longer_than(&found)))
        }
        None => match verify(disk, segment, witness.filed, tail, witness.end) {
            Ok(_) => Ok(true),
            Err(Unsound::Damaged(_)) => Ok(false),
            Err(unchecked) => Err(unchecked),
        },
    }
}

/// The frames at the start of `bytes` that are sound, and that each continue the one before.
fn frames_in_sequence(from: End, bytes: Bytes) -> Run {
    let (sound, _) = Run::sound_prefix(from, bytes);
    let mut next = from.offset;
    let misplaced = sound.frames().find(|(position, header, _)| {
        let fits = if *position == 0 { header.kind == Kind::Producers } else { header.starts_at(next) };
        next = header.end();
        !fits
    });
    match misplaced {
        Some((position, ..)) => Run::sound_prefix(from, sound.bytes().slice(..(position - from.bytes) as usize)).0,
        None => sound,
    }
}
