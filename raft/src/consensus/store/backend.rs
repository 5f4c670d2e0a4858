//! redb's file, on a [`Disk`](waxwing_storage::disk::Disk), with two things that redb does not do.
//!
//! **The file keeps its space.** It is allocated as it grows and never shrinks, so that a node can
//! still vote and append when the disk is full. redb takes a longer file to end in free pages.
//!
//! **The flags are checked.** One byte of redb's header says which of the last two commits is
//! current, and no checksum covers it: a flipped bit there would silently undo a vote. redb uses
//! its low four bits, so the high four are stored as their complement.

use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, io};

use redb::{BackendError, StorageBackend};
use waxwing_storage::disk::File;

use super::files::corrupt;

/// Where the flags are. redb calls them the god byte.
const FLAGS: usize = 9;
const FLAG_BITS: u8 = 0x0f;

/// The least space that the file holds: about ten thousand small entries.
const RESERVED_BYTES: u64 = 2 << 20;

const ZEROS: &[u8] = &[0; 64 << 10];

pub(super) struct Backend {
    file: Box<dyn File>,
    /// The length that redb last asked for, which the file may exceed.
    length: AtomicU64,
}

impl Backend {
    pub fn new(file: Box<dyn File>) -> io::Result<Self> {
        Ok(Self { length: file.size()?.into(), file })
    }
}

/// For example, 0b0000_0011 is stored as 0b1100_0011.
fn with_complement(flags: u8) -> u8 {
    (flags & FLAG_BITS) | (!flags << 4)
}

/// The index of the flags among `length` bytes at `position`.
fn flags_within(position: u64, length: usize) -> Option<usize> {
    let index = (FLAGS as u64).checked_sub(position)? as usize;
    (index < length).then_some(index)
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.length.load(Ordering::Relaxed))
    }

    fn read(&self, position: u64, buffer: &mut [u8]) -> Result<(), BackendError> {
        if position.saturating_add(buffer.len() as u64) > self.len()? {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        self.file.read_at(position, buffer)?;
        if let Some(index) = flags_within(position, buffer.len()) {
            if buffer[index] != with_complement(buffer[index]) {
                return Err(corrupt("the header's flags are damaged").into());
            }
            buffer[index] &= FLAG_BITS;
        }
        Ok(())
    }

    fn write(&self, position: u64, bytes: &[u8]) -> Result<(), BackendError> {
        let Some(index) = flags_within(position, bytes.len()) else {
            return Ok(self.file.write_at(position, &[bytes])?);
        };
        assert!(bytes[index] <= FLAG_BITS, "redb uses a flag that this file does not know");
        let flags = [with_complement(bytes[index])];
        Ok(self.file.write_at(position, &[&bytes[..index], &flags, &bytes[index + 1..]])?)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let size = self.file.size()?;
        // Space that redb gave up and now takes back must read as zeros.
        let reused = self.len()?..length.min(size);
        for position in reused.clone().step_by(ZEROS.len()) {
            let count = ZEROS.len().min((reused.end - position) as usize);
            self.file.write_at(position, &[&ZEROS[..count]])?;
        }
        if length > size {
            self.file.allocate(length.max(RESERVED_BYTES))?;
        }
        self.length.store(length, Ordering::Relaxed);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.file.sync()?)
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backend").field("length", &self.length).finish_non_exhaustive()
    }
}
