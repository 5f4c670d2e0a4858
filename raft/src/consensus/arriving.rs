//! A snapshot on its way from the leader, which sends it in parts.

use bytes::Bytes;

use super::error::Error;
use super::types::Vote;

/// The parts of a snapshot received so far, from one leader.
#[derive(Default)]
pub(super) struct Arriving {
    from: Option<Vote>,
    bytes: Vec<u8>,
}

impl Arriving {
    /// Adds the next part. A part at position 0 starts a new snapshot, from any leader.
    pub fn extend(&mut self, from: Vote, position: u64, bytes: &[u8]) -> Result<(), Error> {
        if position == 0 {
            *self = Self { from: Some(from), bytes: Vec::new() };
        }
        if self.from != Some(from) || position != self.bytes.len() as u64 {
            return Err(Error::refused("a part of a snapshot is out of sequence"));
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    pub fn take(&mut self, from: Vote) -> Result<Bytes, Error> {
        if self.from != Some(from) {
            return Err(Error::refused("no snapshot has arrived from this leader"));
        }
        Ok(std::mem::take(self).bytes.into())
    }
}
