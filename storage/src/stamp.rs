//! The stamp that a named producer's frames carry. docs/formats.md gives the layout.

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use crate::{Corrupt, Interval};

/// Which request of which producer a batch is a part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// A hash of the producer's name.
    pub producer: u128,
    /// Reserved for producers that fence their earlier selves. Always 0.
    pub epoch: u32,
    pub sequence: u64,
    /// A hash of the whole request.
    pub digest: u64,
    /// Drawn at random each time the producer sends the request, and kept by a node's own retries.
    pub attempt: u32,
    /// The keys that this part was cut for.
    pub keys: Interval,
}

impl Stamp {
    pub(crate) const BYTES: usize = 49;

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u128_le(self.producer);
        out.put_u32_le(self.epoch);
        out.put_u64_le(self.sequence);
        out.put_u64_le(self.digest);
        out.put_u32_le(self.attempt);
        out.put_u64_le(self.keys.start);
        out.put_u8(self.keys.depth);
    }

    pub(crate) fn decode(input: &mut &[u8]) -> Result<Self, Corrupt> {
        Ok(Self {
            producer: input.try_get_u128_le()?,
            epoch: input.try_get_u32_le()?,
            sequence: input.try_get_u64_le()?,
            digest: input.try_get_u64_le()?,
            attempt: input.try_get_u32_le()?,
            keys: Interval { start: input.try_get_u64_le()?, depth: Interval::checked_depth(input.try_get_u8()?)? },
        })
    }
}
