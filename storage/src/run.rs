//! Prefixes of a segment, and the runs of frames that extend them.
//!
//! All copies of a segment are prefixes of one byte string. An [`End`] identifies such a prefix, so
//! two copies with equal ends hold equal bytes.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Batch, Corrupt, Header, Kind, Label, Millis, Offset, ProducerTable};

const MAX_FILE_BYTES: u64 = i64::MAX as u64;

/// Where a prefix of a segment ends. Longer prefixes sort later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct End {
    pub bytes: u64,
    /// The offset after the last record; 0 until there is a frame.
    pub offset: Offset,
    /// The append time of the last frame.
    pub time: Millis,
    /// A running hash of every frame's header.
    pub checksum: u64,
}

impl End {
    pub const EMPTY: Self = Self { bytes: 0, offset: Offset(0), time: Millis(0), checksum: 0 };

    /// The end after one more frame, whose bytes start `frame`.
    pub(crate) fn after(self, header: &Header, frame: &[u8]) -> Self {
        Self {
            bytes: self.bytes + header.frame_bytes() as u64,
            offset: header.end(),
            time: header.label.append_time,
            checksum: xxh3_64_with_seed(&frame[..header.size()], self.checksum),
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.bytes);
        out.put_u64_le(self.offset.0);
        out.put_i64_le(self.time.0);
        out.put_u64_le(self.checksum);
    }

    pub(crate) fn decode(input: &mut &[u8]) -> Result<Self, Corrupt> {
        Ok(Self {
            bytes: input.try_get_u64_le()?,
            offset: Offset(input.try_get_u64_le()?),
            time: Millis(input.try_get_i64_le()?),
            checksum: input.try_get_u64_le()?,
        })
    }
}

/// Whole, checked frames that take a copy from one end to another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    from: End,
    to: End,
    bytes: Bytes,
}

impl Run {
    /// No frames. Appending it asks whether a copy ends here and is still open.
    pub fn empty(at: End) -> Self {
        Self { from: at, to: at, bytes: Bytes::new() }
    }

    /// Checks every frame of `bytes`.
    pub fn verify(from: End, bytes: Bytes) -> Result<Self, Corrupt> {
        match Self::sound_prefix(from, bytes) {
            (run, None) => Ok(run),
            (_, Some(fault)) => Err(fault),
        }
    }

    /// The sound frames at the start of `bytes`, and what is wrong with the next, if there is one.
    pub(crate) fn sound_prefix(from: End, mut bytes: Bytes) -> (Self, Option<Corrupt>) {
        let mut to = from;
        let mut rest = &bytes[..];
        let fault = loop {
            if rest.is_empty() {
                break None;
            }
            let header = match Header::verify(rest) {
                Ok(header) => header,
                Err(corrupt) => break Some(corrupt),
            };
            if to.bytes > MAX_FILE_BYTES {
                break Some(Corrupt("a frame starts past the end of any file"));
            }
            to = to.after(&header, rest);
            rest = &rest[header.frame_bytes()..];
        };
        bytes.truncate((to.bytes - from.bytes) as usize);
        (Self { from, to, bytes }, fault)
    }

    pub fn from(&self) -> End {
        self.from
    }

    pub fn to(&self) -> End {
        self.to
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Those of the run's bytes that lie at or after `position` in the segment.
    pub(crate) fn bytes_from(&self, position: u64) -> &[u8] {
        let skipped = position.saturating_sub(self.from.bytes) as usize;
        self.bytes.get(skipped..).unwrap_or_default()
    }

    pub(crate) fn has_records(&self) -> bool {
        self.frames().any(|frame| frame.header.count > 0)
    }

    pub(crate) fn frames(&self) -> impl Iterator<Item = RunFrame<'_>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let position = self.to.bytes - rest.len() as u64;
            let header = Header::decode(rest).expect("a run is checked when it is made");
            let bytes = rest.split_off(..header.frame_bytes())?;
            Some(RunFrame { position, header, bytes })
        })
    }
}

/// One frame of a run.
pub(crate) struct RunFrame<'a> {
    /// Where it starts in the segment.
    pub position: u64,
    pub header: Header,
    /// All of it, the header included.
    pub bytes: &'a [u8],
}

/// Which run is asked of a copy.
#[derive(Clone, Copy)]
pub(crate) struct RunBounds {
    pub from: End,
    /// No frame of the run ends past this byte.
    pub limit: u64,
    /// The run is no larger than this, unless its first frame is.
    pub max_bytes: u64,
}

/// A run under construction, on a primary or in a compaction.
#[derive(Debug)]
pub struct RunBuilder {
    from: End,
    to: End,
    bytes: Vec<u8>,
}

impl RunBuilder {
    pub fn new(from: End) -> Self {
        Self { from, to: from, bytes: Vec::new() }
    }

    pub fn push(&mut self, label: Label, batch: &Batch) {
        self.push_frame(&Header::of(label, batch), batch.bytes());
    }

    /// Adds records that compaction has kept, which may start past the present end. They lose their stamp.
    pub fn push_kept(&mut self, label: Label, batch: &Batch) {
        let gap = label.first.0.checked_sub(self.to.offset.0).expect("offsets rise");
        self.push_frame(&Header { gap, ..Header::of(Label { stamp: None, ..label }, batch) }, batch.bytes());
    }

    pub fn push_producers(&mut self, label: Label, table: &ProducerTable) {
        let mut body = Vec::new();
        table.encode(&mut body);
        let body_bytes = body.len() as u32;
        let body_crc = crc32fast::hash(&body);
        self.push_frame(&Header { kind: Kind::Producers, label, count: 0, gap: 0, body_bytes, body_crc }, &body);
    }

    fn push_frame(&mut self, header: &Header, body: &[u8]) {
        let start = self.bytes.len();
        self.bytes.reserve(header.frame_bytes());
        header.encode(&mut self.bytes);
        self.bytes.put_slice(body);
        self.to = self.to.after(header, &self.bytes[start..]);
    }

    /// The end after everything pushed so far.
    pub fn end(&self) -> End {
        self.to
    }

    /// The size of what has been pushed since the last [`take`](Self::take).
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Takes what has been pushed; the builder carries on from its end.
    pub fn take(&mut self) -> Run {
        Run {
            from: std::mem::replace(&mut self.from, self.to),
            to: self.to,
            bytes: std::mem::take(&mut self.bytes).into(),
        }
    }
}
