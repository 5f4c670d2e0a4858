//! Loading a stretch of a copy's bytes, from its file, its tail or both.
//!
//! A window is laid out while the table of copies is locked, and takes its part of the tail then. Its
//! part of the file is read later, without the lock, which is safe because filed bytes never change.
//! With 8,192 bytes filed, the window 8,000..9,000 copies 808 bytes of the tail, and reads 192.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::Store;
use super::copy::View;
use super::error::Error;
use crate::disk::{Disk, Open};
use crate::files::FileKind;
use crate::{Corrupt, SegmentId};

/// Below this, a plain read is cheaper than a mapping.
const MAP_FROM_BYTES: u64 = 256 << 10;

/// Where the bytes of a window come from.
pub(super) enum Window {
    /// The file of a settled copy. It is never cut, so it may be mapped.
    Settled(Range<u64>),
    /// Some of the file, and then some bytes that were taken from the tail.
    Unsettled { file: Range<u64>, tail: Vec<u8> },
}

impl Window {
    pub fn unsettled(copy: View<'_>, bytes: Range<u64>) -> Self {
        // Salvage looks past the end that a damaged copy is known to have.
        if copy.tail.is_empty() {
            return Self::Unsettled { file: bytes, tail: Vec::new() };
        }
        let filed = copy.filed();
        let in_tail = |position: u64| (position.saturating_sub(filed) as usize).min(copy.tail.len());
        Self::Unsettled {
            file: bytes.start.min(filed)..bytes.end.min(filed),
            tail: copy.tail[in_tail(bytes.start)..in_tail(bytes.end)].to_vec(),
        }
    }

    /// Returns less than was asked for if the file is short, which the caller's checks then find.
    fn read(self, disk: &dyn Disk, segment: SegmentId) -> io::Result<Bytes> {
        let (Self::Settled(wanted) | Self::Unsettled { file: wanted, .. }) = &self;
        let file = disk.open(&FileKind::Log.path(segment), Open::Read)?;
        let present = wanted.start..file.size()?.clamp(wanted.start, wanted.end);
        let size = present.end - present.start;
        if matches!(self, Self::Settled(_)) && size >= MAP_FROM_BYTES {
            // Copied at once, so that no slow reader holds a mapping of a file that someone may cut.
            let mapping = file.map(present)?;
            return Ok(Bytes::copy_from_slice((*mapping).as_ref()));
        }
        let mut bytes = vec![0; size as usize];
        if size > 0 {
            file.read_at(present.start, &mut bytes)?;
        }
        if let Self::Unsettled { tail, .. } = &self
            && present == *wanted
        {
            bytes.extend_from_slice(tail);
        }
        Ok(bytes.into())
    }
}

impl Store {
    /// Loads a window and decodes it. If either goes wrong, the copy is investigated.
    pub(super) async fn load<T: Send + 'static>(
        &self,
        segment: SegmentId,
        window: Window,
        decode: impl FnOnce(Bytes) -> Result<T, Corrupt> + Send + 'static,
    ) -> Result<T, Error> {
        let decode = |bytes| decode(bytes).map_err(io::Error::other);
        let loaded = match window {
            // A reader that keeps up with the writer needs neither the disk nor another thread.
            Window::Unsettled { file, tail } if file.is_empty() => decode(tail.into()),
            Window::Settled(file) if file.is_empty() => decode(Bytes::new()),
            window => self.parts.jobs.short(move |disk| decode(window.read(disk, segment)?)).await,
        };
        match loaded {
            Ok(value) => Ok(value),
            Err(error) => {
                self.investigate(segment, None).await?;
                Err(Error::Refused(format!("a read failed: {error}")))
            }
        }
    }
}
