//! A stretch of a log that can be checked and read by itself.
//!
//! A block may hold many small frames, or a part of a large one. It has a checksum of its own, taken when its frames
//! were verified, so one record of a batch of 1 MiB can be served without reading the rest.

use std::ops::Range;

use bytes::{Buf, BufMut};

use super::Search;
use crate::kafka::Unpacked;
use crate::{Corrupt, Frame, Header, Kind, Label, Millis, Offset, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    position: u64,
    pub(super) size: u32,
    crc: u32,
    /// Every record before the block has a lower offset, and no record in it has.
    pub offset: Offset,
    /// The append time of its first record.
    time: Millis,
    /// How many records come before the next frame's header. It is 0 if the block starts with one.
    rest_of_frame: u32,
}

impl Block {
    pub(super) fn at_frame(position: u64, header: &Header) -> Self {
        Self { position, size: 0, crc: 0, offset: header.start(), time: header.label.append_time, rest_of_frame: 0 }
    }

    /// A block that starts with record `number` of a frame.
    pub(super) fn at_record(position: u64, header: &Header, number: u32) -> Self {
        let offset = header.label.first.plus(number);
        Self { offset, rest_of_frame: header.count - number, ..Self::at_frame(position, header) }
    }

    pub(super) fn extend(&mut self, bytes: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
        hasher.update(bytes);
        self.crc = hasher.finalize();
        self.size += bytes.len() as u32;
    }

    pub fn bytes(&self) -> Range<u64> {
        self.position..self.position.saturating_add(self.size.into())
    }

    /// Checks the block's bytes, and makes a frame of each record that the search wants below offset `limit`.
    /// It stops once they have spent the budget.
    pub fn select(&self, mut bytes: &[u8], search: &Search, limit: Offset) -> Result<Vec<Frame>, Corrupt> {
        if bytes.len() != self.size as usize || crc32fast::hash(bytes) != self.crc {
            return Err(Corrupt("a block differs from what its index was made from"));
        }
        let mut label = Label { range: search.range, first: self.offset, append_time: self.time, stamp: None };
        let mut rest_of_frame = self.rest_of_frame;
        let mut found = Found { search, limit, frames: Vec::new(), bytes: 0 };
        while !bytes.is_empty() && !found.is_full() {
            if rest_of_frame > 0 {
                found.consider(label, Record::decode(&mut bytes)?);
                label.first = label.first.plus(1);
                rest_of_frame -= 1;
                continue;
            }
            let header = Header::decode(bytes)?;
            bytes.advance(header.size());
            label = Label { stamp: None, ..header.label };
            if header.kind != Kind::Kafka {
                rest_of_frame = header.count;
                continue;
            }
            let batch = bytes.split_off(..header.body_bytes as usize).ok_or(Corrupt::SHORT)?;
            for record in Unpacked::of(batch)?.records() {
                found.consider(label, record?.to_native());
                label.first = label.first.plus(1);
            }
        }
        Ok(found.frames)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.position);
        out.put_u32_le(self.size);
        out.put_u32_le(self.crc);
        out.put_u64_le(self.offset.0);
        out.put_i64_le(self.time.0);
        out.put_u32_le(self.rest_of_frame);
    }

    pub(super) fn decode(input: &mut &[u8]) -> Result<Self, Corrupt> {
        Ok(Self {
            position: input.try_get_u64_le()?,
            size: input.try_get_u32_le()?,
            crc: input.try_get_u32_le()?,
            offset: Offset(input.try_get_u64_le()?),
            time: Millis(input.try_get_i64_le()?),
            rest_of_frame: input.try_get_u32_le()?,
        })
    }
}

struct Found<'a> {
    search: &'a Search,
    limit: Offset,
    frames: Vec<Frame>,
    bytes: usize,
}

impl Found<'_> {
    fn is_full(&self) -> bool {
        let budget = self.search.budget;
        !self.frames.is_empty() && (self.frames.len() >= budget.records as usize || self.bytes >= budget.bytes)
    }

    fn consider(&mut self, label: Label, record: Record<'_>) {
        let is_wanted =
            record.key == Some(&self.search.key[..]) && (self.search.from..self.limit).contains(&label.first);
        if is_wanted && !self.is_full() {
            let frame = Frame::new(label, [record].into_iter().collect());
            self.bytes += frame.batch.bytes().len();
            self.frames.push(frame);
        }
    }
}
