//! The space reserve: a file that is given up when the disk fills, so that the node can still
//! start, fence, vote and delete. Records are refused until it can be taken back.
//!
//! A reserve of 48 MiB is given up when less than 12 MiB is free. It is taken back at 72 MiB, which
//! leaves 24 MiB. The gap between 12 and 24 keeps a nearly full disk from going back and forth.

use std::io;

use crate::disk::{Disk, naming};

const RESERVE: &str = "journal/reserve";

/// Whether there is room for records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Space {
    /// The reserve is held.
    Enough,
    /// The reserve has been given up.
    Full,
}

pub(super) struct Reserve {
    size: u64,
    space: Space,
}

impl Reserve {
    /// Starts with the reserve given up, which lets recovery write on a full disk.
    pub fn release(disk: &dyn Disk, size: u64) -> io::Result<Self> {
        disk.remove(RESERVE).map_err(naming(RESERVE))?;
        Ok(Self { size, space: Space::Full })
    }

    /// Takes or gives up the reserve, as the free space allows.
    pub fn adjust(&mut self, disk: &dyn Disk) -> io::Result<Space> {
        let free = disk.free_bytes()?;
        let low = self.size / 4;
        match self.space {
            Space::Enough if free < low => {
                tracing::warn!(free, "the disk is full: this node takes no records until space is freed");
                *self = Self::release(disk, self.size)?;
            }
            Space::Full if free >= self.size + 2 * low => {
                disk.occupy(RESERVE, self.size)?;
                self.space = Space::Enough;
            }
            Space::Enough | Space::Full => {}
        }
        Ok(self.space)
    }
}
