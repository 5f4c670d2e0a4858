//! The records inside a batch: reading them, and packing records into a new batch.
//!
//! A record is its size, a byte of unused attributes, its timestamp and its offset as distances from the batch's, its
//! key, its value, and its headers after their count. Numbers are zigzag varints, and a size of -1 means null.

use std::borrow::Cow;

use bytes::{Buf, BufMut};

use super::{BadBatch, BatchHeader, HEADER_BYTES, MAX_UNPACKED_BYTES};
use crate::{Batch, Corrupt, Millis, Record};

/// A header takes two bytes here and 32 in memory, so their number is bounded.
const MAX_HEADERS: usize = 1 << 16;
const MALFORMED: Corrupt = Corrupt("a record of the batch is malformed");

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KafkaRecord<'a> {
    /// In milliseconds since 1970, or -1 if the producer gave none.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<(&'a str, Option<&'a [u8]>)>,
}

impl<'a> KafkaRecord<'a> {
    pub fn from_native(record: Record<'a>, append_time: Millis) -> Self {
        let headers = record.headers.into_iter().map(|(name, value)| (name, Some(value))).collect();
        Self { timestamp: record.timestamp.unwrap_or(append_time).0, key: record.key, value: record.value, headers }
    }

    pub fn to_native(&self) -> Record<'a> {
        Record {
            timestamp: (self.timestamp != -1).then_some(Millis(self.timestamp)),
            key: self.key,
            value: self.value,
            headers: self.headers.iter().map(|(name, value)| (*name, value.unwrap_or_default())).collect(),
        }
    }

    pub(super) fn size(&self) -> usize {
        let size_of = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        let headers: usize = self.headers.iter().map(|(name, value)| name.len() + size_of(*value)).sum();
        size_of(self.key) + size_of(self.value) + headers
    }

    /// Reads record `number` of a batch.
    fn decode(records: &mut &'a [u8], header: &BatchHeader, number: u32) -> Result<Self, Corrupt> {
        let input = &mut get_field(records)?.ok_or(MALFORMED)?;
        input.try_get_u8()?;
        let timestamp = header.base_timestamp.wrapping_add(get_varint(input)?);
        if get_varint(input)? != i64::from(number) {
            return Err(Corrupt("the offsets of the batch's records do not count up from 0"));
        }
        let mut record = Self { timestamp, key: get_field(input)?, value: get_field(input)?, headers: Vec::new() };
        let headers = usize::try_from(get_varint(input)?).map_err(|_| MALFORMED)?;
        if headers > MAX_HEADERS {
            return Err(Corrupt("a record has more than 65,536 headers"));
        }
        for _ in 0..headers {
            let name = get_field(input)?.ok_or(MALFORMED)?;
            let name = str::from_utf8(name).map_err(|_| Corrupt("a header's name is not UTF-8"))?;
            record.headers.push((name, get_field(input)?));
        }
        if input.is_empty() { Ok(record) } else { Err(MALFORMED) }
    }
}

/// A batch whose records have been decompressed.
pub struct Unpacked<'a> {
    header: BatchHeader,
    records: Cow<'a, [u8]>,
}

impl<'a> Unpacked<'a> {
    /// For a batch that has been stored.
    pub fn of(batch: &'a [u8]) -> Result<Self, Corrupt> {
        Ok(Self::within(batch, MAX_UNPACKED_BYTES)?)
    }

    pub(super) fn within(batch: &'a [u8], limit: usize) -> Result<Self, BadBatch> {
        let header = BatchHeader::decode(batch)?;
        Ok(Self { header, records: header.codec()?.decompress(&batch[HEADER_BYTES..], limit)? })
    }

    /// Stop at the first error.
    pub fn records(&self) -> impl Iterator<Item = Result<KafkaRecord<'_>, Corrupt>> {
        let mut input = &self.records[..];
        (0..self.header.count).map(move |number| {
            let record = KafkaRecord::decode(&mut input, &self.header, number)?;
            let is_last = number + 1 == self.header.count;
            if is_last == input.is_empty() { Ok(record) } else { Err(Corrupt("the batch's count of records is wrong")) }
        })
    }
}

/// A batch under construction, with no compression and no producer.
pub struct Packer {
    header: BatchHeader,
    records: Vec<u8>,
    /// A record is put together here, since its size goes before it.
    scratch: Vec<u8>,
}

impl Default for Packer {
    fn default() -> Self {
        Self { header: BatchHeader::EMPTY, records: Vec::new(), scratch: Vec::new() }
    }
}

impl Packer {
    pub fn push(&mut self, record: &KafkaRecord<'_>) {
        let Self { header, records, scratch } = self;
        if header.count == 0 {
            header.base_timestamp = record.timestamp;
            header.max_timestamp = record.timestamp;
        }
        scratch.clear();
        scratch.put_u8(0);
        put_varint(scratch, record.timestamp.wrapping_sub(header.base_timestamp));
        put_varint(scratch, header.count.into());
        put_field(scratch, record.key);
        put_field(scratch, record.value);
        put_varint(scratch, record.headers.len() as i64);
        for (name, value) in &record.headers {
            put_field(scratch, Some(name.as_bytes()));
            put_field(scratch, *value);
        }
        put_field(records, Some(scratch));

        header.max_timestamp = header.max_timestamp.max(record.timestamp);
        header.last_offset_delta = header.count;
        header.count += 1;
    }

    pub fn count(&self) -> u32 {
        self.header.count
    }

    pub fn finish(self) -> Batch {
        self.header.with_records(&self.records)
    }
}

fn get_varint(input: &mut &[u8]) -> Result<i64, Corrupt> {
    let mut zigzag = 0u64;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = input.try_get_u8()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err(MALFORMED)
}

fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.put_u8(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.put_u8(zigzag as u8);
}

fn get_field<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Corrupt> {
    let size = match get_varint(input)? {
        -1 => return Ok(None),
        size => usize::try_from(size).map_err(|_| MALFORMED)?,
    };
    input.split_off(..size).map(Some).ok_or(MALFORMED)
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.put_slice(field.unwrap_or_default());
}
