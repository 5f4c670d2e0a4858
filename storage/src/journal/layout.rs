//! The journal's two files, and the bytes that wrap its entries. docs/formats.md gives the layout.

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Corrupt;
use crate::disk::BLOCK;
use crate::files::{disclose, enclose};

pub(crate) const DIR: &str = "journal";
pub(crate) const CHECKPOINT: &str = "journal/checkpoint";
pub(crate) const LOG: &str = "journal/log";

pub(super) const HEAD_BYTES: usize = 32;
const CHECK_BYTES: usize = 8;

/// The state from which a generation starts.
#[derive(Debug, Default)]
pub(crate) struct Checkpoint {
    /// An earlier journal was lost, and with it perhaps all trace of some copies.
    pub amnesia: bool,
    /// Entries that describe every unsettled copy in full.
    pub entries: Vec<u8>,
}

impl Checkpoint {
    pub(super) fn encode(&self, generation: u64) -> Vec<u8> {
        let mut body = Vec::with_capacity(self.entries.len() + 16);
        body.put_u64_le(generation);
        body.put_u8(self.amnesia.into());
        body.put_slice(&self.entries);
        enclose(body)
    }
}

/// A checkpoint as it is read from its file.
pub(super) struct StoredCheckpoint<'a> {
    pub generation: u64,
    pub amnesia: bool,
    pub entries: &'a [u8],
}

impl<'a> StoredCheckpoint<'a> {
    pub fn decode(file: &'a [u8]) -> Result<Self, Corrupt> {
        let mut body = disclose(file)?;
        let generation = body.try_get_u64_le()?;
        let amnesia = body.try_get_u8()? != 0;
        Ok(Self { generation, amnesia, entries: body })
    }
}

/// A group's place among all that were ever written. Later groups sort later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Serial {
    pub generation: u64,
    pub sequence: u64,
}

impl Serial {
    pub fn first_of(generation: u64) -> Self {
        Self { generation, sequence: 0 }
    }

    pub fn following(self) -> Self {
        Self { sequence: self.sequence + 1, ..self }
    }
}

/// The start of a group.
#[derive(Clone, Copy, Debug)]
pub(super) struct Head {
    pub serial: Serial,
    /// The size and the checksum of the entries that follow.
    pub size: u32,
    pub crc: u32,
}

impl Head {
    pub fn of(serial: Serial, entries: &[u8]) -> Self {
        Self { serial, size: entries.len() as u32, crc: crc32fast::hash(entries) }
    }

    /// The head of the empty group that ends a log.
    pub fn empty(serial: Serial) -> Self {
        Self { serial, size: 0, crc: 0 }
    }

    pub fn is_empty(self) -> bool {
        self.size == 0
    }

    /// The check is salted, so that no record's contents can pass for a head.
    pub fn encode(self, salt: u64) -> Vec<u8> {
        let mut out = Vec::with_capacity(HEAD_BYTES);
        out.put_u64_le(self.serial.generation);
        out.put_u64_le(self.serial.sequence);
        out.put_u32_le(self.size);
        out.put_u32_le(self.crc);
        out.put_u64_le(xxh3_64_with_seed(&out, salt));
        out
    }

    /// `None` unless `bytes` start with a sound head.
    pub fn decode(bytes: &[u8], salt: u64) -> Option<Self> {
        let (mut fields, mut check) = bytes.get(..HEAD_BYTES)?.split_at(HEAD_BYTES - CHECK_BYTES);
        if check.get_u64_le() != xxh3_64_with_seed(fields, salt) {
            return None;
        }
        let serial = Serial { generation: fields.get_u64_le(), sequence: fields.get_u64_le() };
        Some(Self { serial, size: fields.get_u32_le(), crc: fields.get_u32_le() })
    }
}

/// The space that a group takes in the log, given the size of its entries.
pub(super) fn space_for(size: usize) -> usize {
    (HEAD_BYTES + size).next_multiple_of(BLOCK as usize)
}
