//! The first 61 bytes of a batch, in version 2 of Kafka's message format. All are big-endian.
//!
//! | Bytes | Field | | Bytes | Field |
//! |---|---|---|---|---|
//! | 0..8 | base offset | | 23..27 | last offset delta |
//! | 8..12 | size of the rest | | 27..43 | base and greatest timestamp |
//! | 12..16 | leader epoch | | 43..51 | producer id |
//! | 16 | format version | | 51..53 | producer epoch |
//! | 17..21 | CRC-32C of the rest | | 53..57 | base sequence |
//! | 21..23 | attributes | | 57..61 | count of records |

use bytes::{Buf, BufMut};

use super::{BadBatch, Codec, Sequences};
use crate::{Batch, Corrupt, Offset};

pub const HEADER_BYTES: usize = 61;
const SIZE_AT: usize = 8;
const EPOCH_AT: usize = 12;
const VERSION_AT: usize = 16;
const CRC_AT: usize = 17;
const CHECKED_FROM: usize = 21;
const VERSION: u8 = 2;

const CODEC_BITS: u16 = 0x07;
const LOG_APPEND_TIME: u16 = 0x08;
const TRANSACTIONAL: u16 = 0x10;
const CONTROL: u16 = 0x20;
const DELETE_HORIZON: u16 = 0x40;

/// The fields that the batch's CRC covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub attributes: u16,
    pub last_offset_delta: u32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    /// These three are -1 unless the producer is idempotent.
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub count: u32,
}

impl BatchHeader {
    /// That of a batch with no records and no producer. Such a batch takes a consumer past one offset.
    pub const EMPTY: Self = Self {
        attributes: 0,
        last_offset_delta: 0,
        base_timestamp: -1,
        max_timestamp: -1,
        producer_id: -1,
        producer_epoch: -1,
        base_sequence: -1,
        count: 0,
    };

    pub fn decode(batch: &[u8]) -> Result<Self, Corrupt> {
        let mut input = batch.get(CHECKED_FROM..HEADER_BYTES).ok_or(Corrupt::SHORT)?;
        Ok(Self {
            attributes: input.get_u16(),
            last_offset_delta: input.get_u32(),
            base_timestamp: input.get_i64(),
            max_timestamp: input.get_i64(),
            producer_id: input.get_i64(),
            producer_epoch: input.get_i16(),
            base_sequence: input.get_i32(),
            count: input.get_u32(),
        })
    }

    /// Checks all that can be told without looking at the records.
    pub(super) fn check_for_append(batch: &[u8]) -> Result<Self, BadBatch> {
        if batch.get(VERSION_AT).is_some_and(|version| *version != VERSION) {
            return Err(BadBatch::Invalid("only version 2 of the message format is taken"));
        }
        let header = Self::decode(batch).map_err(|_| BadBatch::Invalid("there is no whole batch"))?;
        let size = EPOCH_AT + (&batch[SIZE_AT..]).get_u32() as usize;
        if size < HEADER_BYTES {
            return Err(BadBatch::Damaged("the batch's size is below that of its header"));
        }
        if size != batch.len() {
            return Err(BadBatch::Invalid("a partition takes exactly one whole batch in a request"));
        }
        if (&batch[CRC_AT..]).get_u32() != crc32c::crc32c(&batch[CHECKED_FROM..]) {
            return Err(BadBatch::Damaged("the batch fails its CRC"));
        }
        let is_idempotent = header.producer_id >= 0;
        let rules = [
            (batch[..SIZE_AT] == [0; SIZE_AT], "the batch's base offset is not 0"),
            (header.count > 0, "the batch has no records"),
            (header.last_offset_delta == header.count.wrapping_sub(1), "the batch's count and offsets disagree"),
            (header.attributes & CONTROL == 0, "a client may not write a control batch"),
            (header.attributes & TRANSACTIONAL == 0, "Waxwing has no transactions"),
            (header.attributes & (LOG_APPEND_TIME | DELETE_HORIZON) == 0, "the batch has a flag that brokers set"),
            (!is_idempotent || header.base_sequence >= 0, "the batch has a producer id and no sequence"),
        ];
        match rules.into_iter().find(|(holds, _)| !holds) {
            Some((_, broken_rule)) => Err(BadBatch::Invalid(broken_rule)),
            None => Ok(header),
        }
    }

    pub fn codec(&self) -> Result<Codec, BadBatch> {
        Codec::numbered(self.attributes & CODEC_BITS)
    }

    /// `None` unless its producer is idempotent.
    pub fn sequences(&self) -> Option<Sequences> {
        let Self { producer_id: producer, producer_epoch: epoch, base_sequence: first, count, .. } = *self;
        (producer >= 0).then_some(Sequences { producer, epoch, first, count })
    }

    pub(super) fn without_producer(self) -> Self {
        Self { producer_id: -1, producer_epoch: -1, base_sequence: -1, ..self }
    }

    /// Makes a batch at offset 0. `records` are compressed as the attributes say.
    pub fn with_records(&self, records: &[u8]) -> Batch {
        let mut out = Vec::with_capacity(HEADER_BYTES + records.len());
        out.put_i64(0);
        out.put_u32((HEADER_BYTES + records.len() - EPOCH_AT) as u32);
        out.put_i32(-1);
        out.put_u8(VERSION);
        // The CRC is filled in last.
        out.put_u32(0);
        out.put_u16(self.attributes);
        out.put_u32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_u32(self.count);
        out.put_slice(records);
        let crc = crc32c::crc32c(&out[CHECKED_FROM..]);
        out[CRC_AT..CHECKED_FROM].copy_from_slice(&crc.to_be_bytes());
        Batch::of_kafka(self.count, out.into())
    }
}

/// Tells a batch that is about to be sent where it lies. Both fields are outside its CRC.
pub fn place(batch: &mut [u8], first: Offset, leader_epoch: i32) {
    batch[..SIZE_AT].copy_from_slice(&first.0.to_be_bytes());
    batch[EPOCH_AT..VERSION_AT].copy_from_slice(&leader_epoch.to_be_bytes());
}
