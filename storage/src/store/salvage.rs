//! Reading what is left of a damaged copy, for a repair that has no sound one to copy.
//!
//! Only the seal can prove such frames, once the whole segment has been put together. But they may
//! also extend a short copy, which readers use at once. So a damaged copy gives only frames that
//! continue what the caller has, and none at all if its file may be another segment's.

use bytes::Bytes;

use super::Store;
use super::copy::{Copy, Provenance};
use super::error::Error;
use super::lock::Locked;
use super::table::Held;
use super::window::Window;
use crate::disk::Disk;
use crate::run::RunBounds;
use crate::scan::Unsound;
use crate::{End, Header, Kind, Run, SegmentId, verify};

impl Store {
    /// The sound frames within `bounds`, as [`read_run`](Self::read_run) gives them, from a copy that has no index.
    pub(super) async fn salvage(&self, segment: SegmentId, bounds: RunBounds) -> Result<Run, Error> {
        if bounds.from.bytes >= bounds.limit {
            return Err(Error::Damaged);
        }
        let provenance = self.with_lock(segment, Locked::provenance).await?;
        if provenance != Provenance::Own {
            return Err(Error::Damaged);
        }
        let size = bounds.max_bytes.max(Header::MAX_BYTES as u64);
        let mut bytes = self.load_remains(segment, bounds, size).await?;
        let first = Header::decode(&bytes).map_err(|_| Error::Damaged)?;
        if first.frame_bytes() > bytes.len() {
            bytes = self.load_remains(segment, bounds, first.frame_bytes() as u64).await?;
        }
        let run = self.parts.jobs.short(move |_| frames_in_sequence(bounds.from, bytes)).await;
        if run.bytes().is_empty() { Err(Error::Damaged) } else { Ok(run) }
    }

    /// The first `size` bytes within `bounds`, or as many of them as there are. Nothing is checked.
    async fn load_remains(&self, segment: SegmentId, bounds: RunBounds, size: u64) -> Result<Bytes, Error> {
        let start = bounds.from.bytes;
        let bytes = start..bounds.limit.min(start.saturating_add(size));
        let window = match self.parts.table.lock().get(segment) {
            Held::Unsettled(copy) => Window::unsettled(copy.view(), bytes),
            // The copy has just been rebuilt or deleted.
            Held::Settled | Held::Nothing => Window::Settled(bytes),
        };
        self.load(segment, window, Ok).await
    }
}

impl Locked {
    /// Whose frames a damaged copy's file holds. Finding out takes a pass over the file, so it is remembered.
    async fn provenance(self) -> Result<Provenance, Error> {
        let segment = self.segment();
        let copy = match self.parts().table.lock().get(segment) {
            Held::Unsettled(copy @ Copy::Damaged { provenance: Provenance::Unchecked, .. }) => copy.snapshot(),
            Held::Unsettled(Copy::Damaged { provenance, .. }) => return Ok(*provenance),
            _ => return Err(Error::Refused("the copy has just been replaced or deleted".into())),
        };
        let check = move |disk: &dyn Disk| verify::is_own_file(disk, segment, copy.witness, &copy.tail);
        let provenance = match self.parts().jobs.long(check).await {
            Ok(true) => Provenance::Own,
            Ok(false) => Provenance::Foreign,
            // A file that is missing or has a bad frame is harmed, and nothing suggests that it was also swapped.
            Err(Unsound::Damaged(_)) => Provenance::Own,
            Err(Unsound::Unchecked(error)) => return Err(Error::Refused(error.to_string())),
        };
        self.parts().table.lock().set_provenance(segment, provenance);
        Ok(provenance)
    }
}

/// The frames at the start of `bytes` that are sound, and that each continue the one before.
fn frames_in_sequence(from: End, bytes: Bytes) -> Run {
    let (sound, _) = Run::sound_prefix(from, bytes);
    let mut next_offset = from.offset;
    for frame in sound.frames() {
        let belongs = if frame.position == 0 {
            frame.header.kind == Kind::Producers
        } else {
            frame.header.starts_at(next_offset)
        };
        if !belongs {
            let before = sound.bytes().slice(..(frame.position - from.bytes) as usize);
            let (in_sequence, _) = Run::sound_prefix(from, before);
            return in_sequence;
        }
        next_offset = frame.header.end();
    }
    sound
}
