//! Kafka's record batches, which are stored whole in a kind of frame of their own.
//!
//! Any node may have to index, compact or convert such a frame, so this is built even without the Kafka listener.
//!
//! A batch is checked once, when it [comes in](admit). It keeps the base offset 0 that its producer gave it, since its
//! frame says where it lies, and it stays compressed. It is [unpacked](Unpacked) only for whoever needs its records.

mod compression;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod header;
mod producers;
mod records;
#[cfg(test)]
mod tests;

use bytes::Bytes;

pub use self::compression::Codec;
pub use self::header::{BatchHeader, HEADER_BYTES, place};
pub use self::producers::{KafkaProducers, KafkaVerdict, Sequences};
pub use self::records::{KafkaRecord, Packer, Unpacked};
use crate::{Batch, Corrupt};

/// No node can be set to take a batch that unpacks to more.
const MAX_UNPACKED_BYTES: usize = 256 << 20;

/// Why a batch is not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadBatch {
    /// It may have been damaged on its way.
    #[error("{0}")]
    Damaged(&'static str),
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the batch has a compression codec that Kafka does not define")]
    UnknownCodec,
    #[error("the batch is over this node's limits, once it is decompressed")]
    TooLarge,
}

impl From<Corrupt> for BadBatch {
    fn from(Corrupt(cause): Corrupt) -> Self {
        Self::Invalid(cause)
    }
}

impl From<BadBatch> for Corrupt {
    fn from(_: BadBatch) -> Self {
        Self("a Kafka batch cannot be unpacked")
    }
}

/// What a batch must keep to.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub unpacked_bytes: usize,
    pub record_bytes: usize,
    pub records: u32,
    pub needs_keys: bool,
}

/// Checks all of a batch that a producer has sent.
pub fn admit(bytes: Bytes, limits: Limits) -> Result<Batch, BadBatch> {
    let header = BatchHeader::check_for_append(&bytes)?;
    if header.count > limits.records {
        return Err(BadBatch::TooLarge);
    }
    let unpacked = Unpacked::within(&bytes, limits.unpacked_bytes.min(MAX_UNPACKED_BYTES))?;
    let mut max_timestamp = i64::MIN;
    for record in unpacked.records() {
        let record = record?;
        if record.size() > limits.record_bytes {
            return Err(BadBatch::TooLarge);
        }
        if limits.needs_keys && record.key.is_none() {
            return Err(BadBatch::Invalid("a record has no key, which every record of a compacted topic needs"));
        }
        max_timestamp = max_timestamp.max(record.timestamp);
    }
    // A search by time trusts the header, and some producers leave this out of it.
    if header.max_timestamp != max_timestamp {
        return Ok(BatchHeader { max_timestamp, ..header }.with_records(&bytes[HEADER_BYTES..]));
    }
    Ok(Batch::of_kafka(header.count, bytes))
}

/// The same records in Waxwing's own encoding, which has no null for a header's value. It is empty there.
pub(crate) fn to_native(batch: &[u8]) -> Result<Batch, Corrupt> {
    Unpacked::of(batch)?.records().map(|record| Ok(record?.to_native())).collect()
}

/// The same batch, as no producer's. A compacted segment's first frame already has all that its producers wrote.
pub fn without_producer(batch: &Batch) -> Result<Batch, Corrupt> {
    let header = BatchHeader::decode(batch.bytes())?;
    Ok(header.without_producer().with_records(&batch.bytes()[HEADER_BYTES..]))
}
