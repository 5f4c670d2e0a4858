//! The files that make up a copy, and the checksummed envelope of the small ones.

use std::io;

use bytes::{Buf, BufMut};

use crate::disk::{Disk, Open};
use crate::{Corrupt, End, SegmentId};

pub(crate) const DIR: &str = "segments";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileKind {
    /// Says that the copy matched its seal.
    Settled,
    /// The fence.
    Sealed,
    Index,
    /// The index by key.
    Keys,
    /// A replacement for the log, still being made.
    Rebuild,
    Log,
}

impl FileKind {
    pub const ALL: [Self; 6] = [Self::Settled, Self::Sealed, Self::Index, Self::Keys, Self::Rebuild, Self::Log];

    fn extension(self) -> &'static str {
        match self {
            Self::Settled => "settled",
            Self::Sealed => "sealed",
            Self::Index => "idx",
            Self::Keys => "keys",
            Self::Rebuild => "rebuild",
            Self::Log => "log",
        }
    }

    pub fn path(self, segment: SegmentId) -> String {
        format!("{DIR}/{:020}.{}", segment.0, self.extension())
    }

    /// The copy and the kind of file that a name stands for, if it is one that [`path`](Self::path) gives.
    pub fn parse(name: &str) -> Option<(SegmentId, Self)> {
        let (id, extension) = name.split_once('.')?;
        // A number may be parsed with a sign, which `path` never writes.
        if id.len() != 20 || id.starts_with('+') {
            return None;
        }
        let segment = SegmentId(id.parse().ok()?);
        let kind = Self::ALL.into_iter().find(|kind| kind.extension() == extension)?;
        Some((segment, kind))
    }
}

/// Ends `body` with its checksum.
pub(crate) fn enclose(mut body: Vec<u8>) -> Vec<u8> {
    body.put_u32_le(crc32fast::hash(&body));
    body
}

/// The body of what [`enclose`] made.
pub(crate) fn disclose(bytes: &[u8]) -> Result<&[u8], Corrupt> {
    let (body, crc) = bytes.split_last_chunk().ok_or(Corrupt::SHORT)?;
    if u32::from_le_bytes(*crc) == crc32fast::hash(body) { Ok(body) } else { Err(Corrupt("a file fails its checksum")) }
}

/// What a `.sealed` or a `.settled` file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Marker {
    pub segment: SegmentId,
    pub end: End,
    pub uncertain: bool,
}

impl Marker {
    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        body.put_u64_le(self.segment.0);
        self.end.encode(&mut body);
        body.put_u8(self.uncertain.into());
        enclose(body)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Corrupt> {
        let input = &mut disclose(bytes)?;
        Ok(Self {
            segment: SegmentId(input.try_get_u64_le()?),
            end: End::decode(input)?,
            uncertain: input.try_get_u8()? != 0,
        })
    }

    pub fn write(&self, disk: &dyn Disk, kind: FileKind) -> io::Result<()> {
        disk.replace(&kind.path(self.segment), &[&self.encode()])
    }

    /// One sync where [`write`](Self::write) takes two, but the caller must sync the directory. A power cut may leave
    /// the file torn, so the journal must still witness the copy.
    pub fn write_in_place(&self, disk: &dyn Disk, kind: FileKind) -> io::Result<()> {
        let path = kind.path(self.segment);
        // A file whose sync has failed is not written again.
        disk.remove(&path)?;
        let file = disk.open(&path, Open::Create)?;
        file.write_at(0, &[&self.encode()])?;
        file.sync()
    }

    /// `None` if the marker is missing, has rotted, or is another segment's.
    pub fn read(disk: &dyn Disk, kind: FileKind, segment: SegmentId) -> io::Result<Option<Self>> {
        let Some(bytes) = disk.read_durable(&kind.path(segment))? else { return Ok(None) };
        let marker = Self::decode(&bytes).ok();
        Ok(marker.filter(|marker| marker.segment == segment))
    }
}
