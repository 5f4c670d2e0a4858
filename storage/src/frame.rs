//! Frames: the one encoding of a batch, on disk, between nodes and to binary readers.
//!
//! A header has its own checksum, so a length is never trusted before it is checked, and it holds
//! the body's checksum, so a hash of the headers identifies every byte. docs/formats.md gives the layout.

use std::ops::Deref;

use bytes::{Buf, BufMut, Bytes};

use crate::{Batch, Corrupt, Millis, Offset, ProducerTable, RangeId, Record, Stamp};

/// The size of a header without a stamp.
pub const HEADER_BYTES: usize = 40;
const FLAGS_AT: usize = 5;
const STAMPED: u8 = 0x80;
const AFTER_GAP: u8 = 0x40;
const GAP_BYTES: usize = size_of::<u64>();

/// What a frame's body holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Records = 1,
    /// The producer table that a segment inherits. It is the first frame, and takes no offset.
    Producers = 2,
    /// One of [Kafka's batches](crate::kafka), as its producer sent it.
    Kafka = 3,
}

/// What the primary says about a body. A producer that sends frames leaves it at the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label {
    pub range: RangeId,
    pub first: Offset,
    pub append_time: Millis,
    pub stamp: Option<Stamp>,
}

/// A frame's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub label: Label,
    pub count: u32,
    /// How many offsets compaction has emptied just before the first record. A frame with a gap has no stamp.
    pub(crate) gap: u64,
    pub(crate) body_bytes: u32,
    pub(crate) body_crc: u32,
}

impl Header {
    pub(crate) const MAX_BYTES: usize = HEADER_BYTES + Stamp::BYTES;

    pub(crate) fn of(label: Label, batch: &Batch) -> Self {
        let body_bytes = u32::try_from(batch.bytes().len()).expect("a batch is below 4 GiB");
        let kind = if batch.is_kafka() { Kind::Kafka } else { Kind::Records };
        Self { kind, label, count: batch.count(), gap: 0, body_bytes, body_crc: batch.crc() }
    }

    pub(crate) fn size(&self) -> usize {
        Self::size_with(self.flags())
    }

    fn flags(&self) -> u8 {
        match self.label.stamp {
            Some(_) => STAMPED,
            None if self.gap > 0 => AFTER_GAP,
            None => 0,
        }
    }

    pub(crate) fn size_with(flags: u8) -> usize {
        match flags {
            STAMPED.. => Self::MAX_BYTES,
            AFTER_GAP.. => HEADER_BYTES + GAP_BYTES,
            _ => HEADER_BYTES,
        }
    }

    /// Where the frame before this one ends.
    pub(crate) fn start(&self) -> Offset {
        Offset(self.label.first.0 - self.gap)
    }

    /// The size of the whole frame.
    pub fn frame_bytes(&self) -> usize {
        self.size() + self.body_bytes as usize
    }

    /// The offset after the frame's last record.
    pub fn end(&self) -> Offset {
        self.label.first.plus(self.count)
    }

    /// Whether this can be the next frame in a copy that has reached `offset`. A producer table never can.
    pub(crate) fn starts_at(&self, offset: Offset) -> bool {
        self.kind != Kind::Producers && self.start() == offset
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        // The checksum comes first, and is filled in last.
        out.put_u32_le(0);
        out.put_u8(self.kind as u8);
        out.put_u8(self.flags());
        out.put_u16_le(0);
        out.put_u32_le(self.body_bytes);
        out.put_u32_le(self.body_crc);
        out.put_u32_le(self.count);
        out.put_u32_le(self.label.range.0);
        out.put_u64_le(self.label.first.0);
        out.put_i64_le(self.label.append_time.0);
        if let Some(stamp) = &self.label.stamp {
            stamp.encode(out);
        } else if self.gap > 0 {
            out.put_u64_le(self.gap);
        }
        let crc = crc32fast::hash(&out[start + 4..]);
        out[start..start + 4].copy_from_slice(&crc.to_le_bytes());
    }

    /// The header at the start of `bytes`, or [`Corrupt::SHORT`] if they end inside it.
    pub fn decode(bytes: &[u8]) -> Result<Self, Corrupt> {
        let flags = *bytes.get(FLAGS_AT).ok_or(Corrupt::SHORT)?;
        let input = &mut bytes.get(..Self::size_with(flags)).ok_or(Corrupt::SHORT)?;
        let crc = input.get_u32_le();
        if crc != crc32fast::hash(input) {
            return Err(Corrupt("a frame's header fails its checksum"));
        }
        let kind = input.get_u8();
        let flags = input.get_u8();
        let reserved = input.get_u16_le();
        let kind = match (kind, flags, reserved) {
            (1, 0 | STAMPED | AFTER_GAP, 0) => Kind::Records,
            (2, 0 | STAMPED, 0) => Kind::Producers,
            (3, 0 | AFTER_GAP, 0) => Kind::Kafka,
            _ => return Err(Corrupt("a frame has an unknown kind or flags")),
        };
        let body_bytes = input.get_u32_le();
        let body_crc = input.get_u32_le();
        let count = input.get_u32_le();
        let label = Label {
            range: RangeId(input.get_u32_le()),
            first: Offset(input.get_u64_le()),
            append_time: Millis(input.get_i64_le()),
            stamp: if flags == STAMPED { Some(Stamp::decode(input)?) } else { None },
        };
        let gap = if flags == AFTER_GAP { input.get_u64_le() } else { 0 };
        if flags == AFTER_GAP && !(1..=label.first.0).contains(&gap) {
            return Err(Corrupt("a frame's gap is empty, or starts before its range does"));
        }
        Ok(Self { kind, label, count, gap, body_bytes, body_crc })
    }

    /// The header of the frame at the start of `bytes`, which must hold all of it, intact.
    pub(crate) fn verify(bytes: &[u8]) -> Result<Self, Corrupt> {
        let header = Self::decode(bytes)?;
        let body = bytes.get(header.size()..header.frame_bytes()).ok_or(Corrupt::SHORT)?;
        if crc32fast::hash(body) != header.body_crc {
            return Err(Corrupt("a frame's body fails its checksum"));
        }
        if header.kind == Kind::Producers && !ProducerTable::is_well_formed(body) {
            return Err(Corrupt("a frame's producer table is malformed"));
        }
        Ok(header)
    }
}

/// A checked frame of records.
///
/// It keeps the bytes of its header as they were stored or received. So a frame goes from a disk to a
/// peer, and on to a reader, without a header or a checksum being computed again.
///
/// A read may end with a frame that has no records. That says how far it has looked: there is no record for the reader
/// between the last one and that frame's offset.
///
/// `frame.label` and `frame.batch` can be read but not changed, since the header would then be wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    header: Bytes,
    contents: FrameContents,
}

/// What a [`Frame`] holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameContents {
    pub label: Label,
    pub batch: Batch,
}

impl Deref for Frame {
    type Target = FrameContents;

    fn deref(&self) -> &FrameContents {
        &self.contents
    }
}

impl Frame {
    /// Makes a frame, and encodes its header.
    pub fn new(label: Label, batch: Batch) -> Self {
        let header = Header::of(label, &batch);
        let mut encoded = Vec::with_capacity(header.size());
        header.encode(&mut encoded);
        Self { header: encoded.into(), contents: FrameContents { label, batch } }
    }

    /// A frame that says only that a read has looked as far as `next`.
    pub fn empty_at(range: RangeId, next: Offset) -> Self {
        Self::new(Label { range, first: next, ..Label::default() }, Batch::default())
    }

    /// Each record, with its offset.
    pub fn records(&self) -> impl Iterator<Item = (Offset, Record<'_>)> {
        (self.label.first.0..).map(Offset).zip(self.batch.records())
    }

    pub fn has_records(&self) -> bool {
        self.batch.count() > 0
    }

    /// Checks `bytes` as whole frames, and returns those that hold records. Nothing is copied.
    pub fn decode_all(bytes: Bytes) -> Result<Vec<Self>, Corrupt> {
        let frames = Self::decode_stored(bytes)?;
        if frames.iter().any(|frame| frame.batch.is_kafka()) {
            return Err(Corrupt("a frame holds a Kafka batch"));
        }
        Ok(frames)
    }

    /// The same for frames that another node has read, which may hold Kafka's batches.
    pub fn decode_stored(mut bytes: Bytes) -> Result<Vec<Self>, Corrupt> {
        let mut frames = Vec::new();
        while !bytes.is_empty() {
            frames.extend(Self::take(&mut bytes)?);
        }
        Ok(frames)
    }

    /// Checks and removes the first frame of `bytes`. `None` if it is not one of records.
    pub(crate) fn take(bytes: &mut Bytes) -> Result<Option<Self>, Corrupt> {
        let header = Header::verify(bytes)?;
        let encoded = bytes.split_to(header.size());
        let body = bytes.split_to(header.body_bytes as usize);
        let batch = match header.kind {
            Kind::Records => Batch::with_crc(header.count, body, header.body_crc)?,
            Kind::Kafka => Batch::of_stored_kafka(header.count, body, header.body_crc)?,
            Kind::Producers => return Ok(None),
        };
        if header.gap > 0 {
            // Only a copy needs its gaps, and readers of the first release do not know the flag.
            return Ok(Some(Self::new(header.label, batch)));
        }
        Ok(Some(Self { header: encoded, contents: FrameContents { label: header.label, batch } }))
    }

    /// The same records, in Waxwing's own encoding.
    pub fn into_native(self) -> Result<Self, Corrupt> {
        if self.batch.is_kafka() { Ok(Self::new(self.label, self.batch.to_native()?)) } else { Ok(self) }
    }

    /// The same frame with bytes of its own, so that it keeps no larger batch in memory.
    pub(crate) fn detached(mut self) -> Self {
        self.contents.batch.detach();
        self
    }

    /// The records that [`Batch::window`] picks. Only a frame that loses some gets a new header.
    pub fn trim(self, skip: u32, limit: u32, max_bytes: usize) -> Self {
        let batch = self.batch.window(skip, limit, max_bytes);
        if batch.count() == self.batch.count() {
            return self;
        }
        let label = Label { first: self.label.first.plus(skip), ..self.label };
        Self::new(label, batch)
    }

    /// The encoded header. The batch's bytes complete the frame.
    pub fn header(&self) -> &Bytes {
        &self.header
    }

    /// The size of the header and the batch together.
    pub fn size(&self) -> usize {
        self.header.len() + self.batch.bytes().len()
    }

    /// Adds the header to `out`.
    pub fn encode_header(&self, out: &mut Vec<u8>) {
        out.put_slice(&self.header);
    }

    /// Adds the whole frame to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.encode_header(out);
        out.put_slice(self.batch.bytes());
    }

    /// The offset after the last record.
    pub fn end(&self) -> Offset {
        self.label.first.plus(self.batch.count())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes of a frame that holds offsets 10, 11 and 12.
    fn stored() -> Bytes {
        let batch = [b"a", b"b", b"c"].map(|value| Record { value: Some(value), ..Record::default() });
        let label = Label { first: Offset(10), ..Label::default() };
        let mut bytes = Vec::new();
        Frame::new(label, batch.into_iter().collect()).encode(&mut bytes);
        bytes.into()
    }

    #[test]
    fn a_whole_frame_shares_the_header_that_it_was_read_from() {
        let stored = stored();
        let frame = Frame::decode_all(stored.clone()).unwrap().remove(0).trim(0, u32::MAX, usize::MAX);
        assert_eq!(frame.header().as_ptr(), stored.as_ptr());
        assert_eq!(frame.size(), stored.len());
    }

    #[test]
    fn a_trimmed_frame_has_a_header_that_describes_what_is_left() {
        let whole = Frame::decode_all(stored()).unwrap().remove(0);
        for (skip, records, offsets) in [(1, 9, 11..13), (0, 2, 10..12), (1, 1, 11..12)] {
            let mut sent = Vec::new();
            whole.clone().trim(skip, records, usize::MAX).encode(&mut sent);
            let received = Frame::decode_all(sent.into()).unwrap().remove(0);
            assert_eq!(received.label.first.0..received.end().0, offsets);
        }
    }
}
