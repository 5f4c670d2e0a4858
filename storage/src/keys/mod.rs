//! The index by key: which parts of a copy may hold a key's records.
//!
//! A copy is divided into [`Block`]s of about 32 KiB, and every 64 blocks share a [`Filter`]. A search asks each filter
//! which of its blocks may have the key, reads only those, and compares the keys that it finds there.
//!
//! Suppose that a copy of 256 MiB has 2 million records, and 20 of them have the key `order-7`. A search asks 128
//! filters. They name those 20 blocks and about 20 others, so it reads 1.3 MiB.
//!
//! The index is a function of the log, like the sparse one. It can be made again at any time, so its file is never
//! synced, and is used only if it passes its checksum and ends where the copy does.

mod block;
mod filter;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

pub(crate) use self::block::Block;
use self::filter::{BLOCKS_PER_FILTER, Filter, KeyHash};
use crate::disk::{Disk, Open};
use crate::files::{FileKind, disclose, enclose};
use crate::kafka::Unpacked;
use crate::{Budget, Corrupt, End, Header, Kind, Offset, RangeId, Record, Run, SegmentId};

/// A block ends with the first record that makes it this long.
const BLOCK_BYTES: usize = 32 << 10;
/// A copy up to this size has no stored index, since making one takes a single read.
pub(crate) const SMALL_COPY_BYTES: u64 = 1 << 20;

/// A read of one key's records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Search {
    pub range: RangeId,
    pub key: Bytes,
    pub from: Offset,
    pub budget: Budget,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct KeyIndex {
    /// The prefix that this describes.
    pub end: End,
    /// They cover every record that has a key.
    blocks: Vec<Block>,
    filters: Vec<Filter>,
    /// The keys of each of the last blocks, which have no filter yet.
    unfiltered: Vec<Vec<KeyHash>>,
}

impl KeyIndex {
    pub fn extend(&mut self, run: &Run) {
        for frame in run.frames() {
            self.push(&frame.header, frame.bytes);
        }
    }

    /// Adds the checked frame at the start of `bytes`.
    pub fn push(&mut self, header: &Header, bytes: &[u8]) {
        let position = self.end.bytes;
        let frame = &bytes[..header.frame_bytes()];
        self.end = self.end.after(header, frame);
        if header.kind == Kind::Kafka {
            return self.push_kafka(position, header, frame);
        }
        let mut records = &frame[header.size()..];
        if !self.has_room_in_last_block(0) {
            if !has_a_key(header, records) {
                return;
            }
            self.begin_block(Block::at_frame(position, header));
        }

        // The frame's bytes up to here are in blocks.
        let mut covered = 0;
        for number in 0..header.count {
            let start = frame.len() - records.len();
            if number > 0 && !self.has_room_in_last_block(start - covered) {
                self.cover(&frame[covered..start]);
                self.begin_block(Block::at_record(position + start as u64, header, number));
                covered = start;
            }
            // A search that comes to a malformed record reports it.
            let Ok(record) = Record::decode(&mut records) else { break };
            let keys = self.unfiltered.last_mut().expect("a block has begun");
            keys.extend(record.key.map(KeyHash::of));
        }
        self.cover(&frame[covered..]);
    }

    /// A Kafka batch can be decompressed only as a whole, so it lies in one block.
    fn push_kafka(&mut self, position: u64, header: &Header, frame: &[u8]) {
        let mut keys = Vec::new();
        if let Ok(unpacked) = Unpacked::of(&frame[header.size()..]) {
            keys.extend(unpacked.records().map_while(Result::ok).filter_map(|record| record.key.map(KeyHash::of)));
        }
        if !self.has_room_in_last_block(0) {
            if keys.is_empty() {
                return;
            }
            self.begin_block(Block::at_frame(position, header));
        }
        self.unfiltered.last_mut().expect("a block has begun").extend(keys);
        self.cover(frame);
    }

    fn has_room_in_last_block(&self, after_adding: usize) -> bool {
        self.blocks.last().is_some_and(|last| last.size as usize + after_adding < BLOCK_BYTES)
    }

    fn cover(&mut self, bytes: &[u8]) {
        self.blocks.last_mut().expect("a block has begun").extend(bytes);
    }

    fn begin_block(&mut self, block: Block) {
        if self.unfiltered.len() == BLOCKS_PER_FILTER {
            self.make_filter();
        }
        self.blocks.push(block);
        self.unfiltered.push(Vec::new());
    }

    fn make_filter(&mut self) {
        let blocks = &self.blocks[self.blocks.len() - self.unfiltered.len()..];
        let log_bytes = blocks.iter().map(|block| block.size as usize).sum();
        self.filters.push(Filter::of(&self.unfiltered, log_bytes));
        self.unfiltered.clear();
    }

    /// The blocks that may have records for a search, in order.
    pub fn candidates(&self, search: &Search) -> Vec<Block> {
        let hash = KeyHash::of(&search.key);
        let first = self.blocks.partition_point(|block| block.offset <= search.from).saturating_sub(1);
        let mut numbers = Vec::new();
        for (index, filter) in self.filters.iter().enumerate().skip(first / BLOCKS_PER_FILTER) {
            numbers.extend(filter.blocks_with(hash).map(|number| index * BLOCKS_PER_FILTER + number));
        }
        let first_unfiltered = self.blocks.len() - self.unfiltered.len();
        for (number, keys) in (first_unfiltered..).zip(&self.unfiltered) {
            if number >= first && keys.contains(&hash) {
                numbers.push(number);
            }
        }
        let wanted = numbers.into_iter().filter(|number| *number >= first);
        wanted.filter_map(|number| self.blocks.get(number).copied()).collect()
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        let filters: usize = self.filters.iter().map(Filter::size).sum();
        let keys: usize = self.unfiltered.iter().map(Vec::len).sum();
        size_of_val(&self.blocks[..]) + filters + keys * size_of::<KeyHash>()
    }

    /// Returns the bytes of its file. It must not be extended afterwards.
    pub fn finish(&mut self) -> Vec<u8> {
        if !self.unfiltered.is_empty() {
            self.make_filter();
        }
        let mut body = Vec::with_capacity(self.size());
        self.end.encode(&mut body);
        body.put_u32_le(self.blocks.len() as u32);
        for block in &self.blocks {
            block.encode(&mut body);
        }
        for filter in &self.filters {
            filter.encode(&mut body);
        }
        enclose(body)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Corrupt> {
        let input = &mut disclose(bytes)?;
        let mut index = Self { end: End::decode(input)?, ..Self::default() };
        for _ in 0..input.try_get_u32_le()? {
            index.blocks.push(Block::decode(input)?);
        }
        for _ in 0..index.blocks.len().div_ceil(BLOCKS_PER_FILTER) {
            index.filters.push(Filter::decode(input)?);
        }
        Ok(index)
    }
}

fn has_a_key(header: &Header, mut records: &[u8]) -> bool {
    let mut decoded = (0..header.count).map_while(|_| Record::decode(&mut records).ok());
    header.kind == Kind::Records && decoded.any(|record| record.key.is_some())
}

/// Stores a finished index beside a copy's log. If that fails, the next search makes it again.
pub(crate) fn store(disk: &dyn Disk, segment: SegmentId, encoded: &[u8]) {
    let written = disk.open(&FileKind::Keys.path(segment), Open::Create).and_then(|file| file.write_at(0, &[encoded]));
    if let Err(error) = written {
        tracing::warn!(%segment, %error, "an index by key could not be stored");
    }
}
