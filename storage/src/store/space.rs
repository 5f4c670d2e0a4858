//! The space reserve: a file that is given up when the disk fills, so that the node can still
//! start, fence, vote and delete. Records are refused until it can be taken back.

use std::io;

use crate::disk::{Disk, Open, naming};

const RESERVE: &str = "journal/reserve";

pub(super) struct Reserve {
    size: u64,
    held: bool,
}

impl Reserve {
    /// Starts with the reserve given up, which lets recovery write on a full disk.
    pub fn release(disk: &dyn Disk, size: u64) -> io::Result<Self> {
        disk.remove(RESERVE).map_err(naming(RESERVE))?;
        Ok(Self { size, held: false })
    }

    /// Takes or gives up the reserve as space allows. Returns whether there is room for records.
    pub fn adjust(&mut self, disk: &dyn Disk) -> io::Result<bool> {
        let (free, low) = (disk.free_bytes()?, self.size / 4);
        if self.held && free < low {
            tracing::warn!(free, "the disk is full: this node takes no records until space is freed");
            *self = Self::release(disk, self.size)?;
        } else if !self.held && free >= self.size + 2 * low {
            disk.open(RESERVE, Open::Create)?.allocate(self.size)?;
            self.held = true;
        }
        Ok(self.held)
    }
}
