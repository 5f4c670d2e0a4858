//! Checking a copy's files against what is known of the copy. Every call blocks.
//!
//! Those that read a log read it from the device, check every frame, and return its index.

use std::io;

use crate::disk::{Disk, Open};
use crate::files::{FileKind, Marker};
use crate::index::Index;
use crate::journal::entry::Witness;
use crate::scan::{Indexes, Scan, Unsound};
use crate::{End, SegmentId};

/// Checks only that a copy's log exists, and has at least `filed` bytes.
pub(crate) fn size(disk: &dyn Disk, segment: SegmentId, filed: u64) -> Result<(), Unsound> {
    let path = FileKind::Log.path(segment);
    let size = disk.open(&path, Open::Read).and_then(|log| log.size()).map_err(|error| Unsound::of(&path, error))?;
    if size < filed {
        return Err(Unsound::Damaged("its file is too short".into()));
    }
    Ok(())
}

/// Checks that a copy's filed bytes, followed by its `tail`, end where the journal says.
pub(crate) fn witnessed(disk: &dyn Disk, segment: SegmentId, witness: Witness, tail: &[u8]) -> Result<Index, Unsound> {
    Scan::prefix(disk, &FileKind::Log.path(segment), witness.filed)?.finish(tail, witness.end)
}

/// Checks that a copy's log starts with the frames that lead to `end`. It may hold more.
pub(crate) fn prefix(disk: &dyn Disk, segment: SegmentId, end: End) -> Result<Index, Unsound> {
    Scan::prefix(disk, &FileKind::Log.path(segment), end.bytes)?.finish(&[], end)
}

/// The same, for a copy that is to be settled at `end`.
pub(crate) fn prefix_to_settle(disk: &dyn Disk, segment: SegmentId, end: End) -> Result<Indexes, Unsound> {
    Scan::prefix(disk, &FileKind::Log.path(segment), end.bytes)?.indexes(end)
}

/// The same again, for a log that the caller has just synced.
pub(crate) fn synced_prefix_to_settle(disk: &dyn Disk, segment: SegmentId, end: End) -> Result<Indexes, Unsound> {
    Scan::synced_prefix(disk, &FileKind::Log.path(segment), end.bytes)?.indexes(end)
}

/// Checks the whole of a settled copy's log against its marker.
pub(crate) fn settled(disk: &dyn Disk, segment: SegmentId) -> Result<Index, Unsound> {
    let scan = Scan::whole_file(disk, &FileKind::Log.path(segment))?;
    scan.finish(&[], settled_end(disk, segment)?)
}

/// The end that a settled copy's marker gives.
pub(crate) fn settled_end(disk: &dyn Disk, segment: SegmentId) -> Result<End, Unsound> {
    match Marker::read(disk, FileKind::Settled, segment).map_err(Unsound::Unchecked)? {
        Some(marker) => Ok(marker.end),
        None => Err(Unsound::Damaged("its settled marker is missing or bad".into())),
    }
}

/// Checks what lies beside a settled copy's sound log, whose true index is `index`.
///
/// A bad index file is no damage. It is removed, and the next read derives it again.
pub(crate) fn side_files(disk: &dyn Disk, segment: SegmentId, index: &Index) -> Result<(), Unsound> {
    let path = FileKind::Index.path(segment);
    let stored = disk.read_durable(&path).map_err(Unsound::Unchecked)?;
    if stored.is_some_and(|stored| stored != index.encode()) {
        disk.remove(&path).map_err(Unsound::Unchecked)?;
    }
    if settled_end(disk, segment)? != index.end {
        return Err(Unsound::Damaged("its settled marker names another end".into()));
    }
    Ok(())
}

/// Whether a log whose frames are all sound agrees with what else is known of its copy.
pub(crate) fn is_own_file(disk: &dyn Disk, segment: SegmentId, witness: Witness, tail: &[u8]) -> Result<bool, Unsound> {
    let found = Scan::whole_file(disk, &FileKind::Log.path(segment))?.whole_frames()?;
    let read = |part: FileKind| disk.read_durable(&part.path(segment)).map_err(Unsound::Unchecked);

    let Some(marker) = read(FileKind::Settled)?.and_then(|bytes| Marker::decode(&bytes).ok()) else {
        // Without a marker, only the journal can vouch for the log.
        return match witnessed(disk, segment, witness, tail) {
            Ok(_) => Ok(true),
            Err(Unsound::Damaged(_)) => Ok(false),
            Err(unchecked) => Err(unchecked),
        };
    };
    let describes_log = marker.end == found.end;
    if marker.segment != segment {
        // If another segment's marker describes the log, then the log is that segment's too.
        return Ok(!describes_log);
    }
    if describes_log {
        return Ok(true);
    }
    // The log may be this copy's own, shortened. Then it matches the start of the stored index.
    let stored = read(FileKind::Index)?.and_then(|bytes| Index::decode(&bytes).ok());
    Ok(stored.is_some_and(|stored| stored.end == marker.end && stored.is_longer_than(&found)))
}

/// The end of the sound frames that a log starts with, which may be missing.
pub(crate) fn sound_start(disk: &dyn Disk, path: &str) -> io::Result<End> {
    let mut scan = match Scan::whole_file(disk, path) {
        Ok(scan) => scan,
        Err(Unsound::Damaged(_)) => return Ok(End::EMPTY),
        Err(Unsound::Unchecked(error)) => return Err(error),
    };
    match scan.read_to_end() {
        Ok(()) | Err(Unsound::Damaged(_)) => Ok(scan.end()),
        Err(Unsound::Unchecked(error)) => Err(error),
    }
}
