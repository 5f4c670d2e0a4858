//! Records, and batches of them: the body of a frame. docs/formats.md gives the layout.

use bytes::{Buf, BufMut, Bytes};

use crate::kafka::{self, BatchHeader};
use crate::{Corrupt, Millis};

const HAS_TIMESTAMP: u8 = 1;
const HAS_KEY: u8 = 2;
const HAS_VALUE: u8 = 4;
const HAS_HEADERS: u8 = 8;
const KNOWN_FLAGS: u8 = HAS_TIMESTAMP | HAS_KEY | HAS_VALUE | HAS_HEADERS;

/// One record, borrowed from a batch or about to be added to one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    /// The producer's own time. Without one, readers see the append time.
    pub timestamp: Option<Millis>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<(&'a str, &'a [u8])>,
}

impl<'a> Record<'a> {
    /// The size that limits apply to: the key, the value and the headers.
    pub fn size(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len) + headers
    }

    fn flags(&self) -> u8 {
        let mut flags = 0;
        if self.timestamp.is_some() {
            flags |= HAS_TIMESTAMP;
        }
        if self.key.is_some() {
            flags |= HAS_KEY;
        }
        if self.value.is_some() {
            flags |= HAS_VALUE;
        }
        if !self.headers.is_empty() {
            flags |= HAS_HEADERS;
        }
        flags
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u8(self.flags());
        if let Some(timestamp) = self.timestamp {
            out.put_i64_le(timestamp.0);
        }
        for field in [self.key, self.value].into_iter().flatten() {
            put_field(out, field);
        }
        if !self.headers.is_empty() {
            out.put_u32_le(self.headers.len() as u32);
            for (name, value) in &self.headers {
                put_field(out, name.as_bytes());
                put_field(out, value);
            }
        }
    }

    pub(crate) fn decode(input: &mut &'a [u8]) -> Result<Self, Corrupt> {
        let flags = input.try_get_u8()?;
        if flags & !KNOWN_FLAGS != 0 {
            return Err(Corrupt("a record has unknown flags"));
        }
        let has = |flag: u8| flags & flag != 0;
        let mut record = Self::default();
        if has(HAS_TIMESTAMP) {
            record.timestamp = Some(Millis(input.try_get_i64_le()?));
        }
        if has(HAS_KEY) {
            record.key = Some(get_field(input)?);
        }
        if has(HAS_VALUE) {
            record.value = Some(get_field(input)?);
        }
        if has(HAS_HEADERS) {
            for _ in 0..input.try_get_u32_le()? {
                let name = str::from_utf8(get_field(input)?).map_err(|_| Corrupt("a header's name is not UTF-8"))?;
                record.headers.push((name, get_field(input)?));
            }
        }
        Ok(record)
    }
}

fn put_field(out: &mut Vec<u8>, field: &[u8]) {
    out.put_u32_le(u32::try_from(field.len()).expect("a field is below 4 GiB"));
    out.put_slice(field);
}

pub(crate) fn get_field<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Corrupt> {
    let size = input.try_get_u32_le()? as usize;
    input.split_off(..size).ok_or(Corrupt::SHORT)
}

/// Encoded records, known to be well formed, with their checksum.
///
/// It may be one of [Kafka's](crate::kafka), but only on its way to a copy, or in a read that
/// [asked for that](crate::Form::AsStored). Its records can then be reached only [through a conversion](Self::to_native).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    is_kafka: bool,
    count: u32,
    bytes: Bytes,
    crc: u32,
}

impl Batch {
    /// Checks that `bytes` are exactly `count` records.
    pub fn parse(count: u32, bytes: Bytes) -> Result<Self, Corrupt> {
        let crc = crc32fast::hash(&bytes);
        Self::with_crc(count, bytes, crc)
    }

    pub(crate) fn with_crc(count: u32, bytes: Bytes, crc: u32) -> Result<Self, Corrupt> {
        let mut input = &bytes[..];
        for _ in 0..count {
            Record::decode(&mut input)?;
        }
        if !input.is_empty() {
            return Err(Corrupt("bytes follow a batch's last record"));
        }
        Ok(Self { is_kafka: false, count, bytes, crc })
    }

    pub(crate) fn of_kafka(count: u32, bytes: Bytes) -> Self {
        Self { is_kafka: true, count, crc: crc32fast::hash(&bytes), bytes }
    }

    /// Its records were checked when it came in, and the checksum shows that they are still the same.
    pub(crate) fn of_stored_kafka(count: u32, bytes: Bytes, crc: u32) -> Result<Self, Corrupt> {
        if BatchHeader::decode(&bytes)?.count != count {
            return Err(Corrupt("a Kafka batch and its frame have different counts"));
        }
        Ok(Self { is_kafka: true, count, bytes, crc })
    }

    pub fn is_kafka(&self) -> bool {
        self.is_kafka
    }

    /// `None` unless it is one of Kafka's.
    pub fn kafka_header(&self) -> Option<BatchHeader> {
        self.is_kafka.then(|| BatchHeader::decode(&self.bytes).expect("a batch is checked when it is made"))
    }

    /// The same records, in Waxwing's own encoding.
    pub fn to_native(&self) -> Result<Self, Corrupt> {
        if self.is_kafka { kafka::to_native(&self.bytes) } else { Ok(self.clone()) }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn crc(&self) -> u32 {
        self.crc
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        assert!(!self.is_kafka, "a Kafka batch must be converted first");
        let mut input = &self.bytes[..];
        (0..self.count).map(move |_| Record::decode(&mut input).expect("a batch is checked when it is made"))
    }

    /// The records after the first `skip`: at most `limit`, in at most `max_bytes` (but one always fits).
    /// A Kafka batch stays whole.
    pub fn window(&self, skip: u32, limit: u32, max_bytes: usize) -> Self {
        let all_fit = skip == 0 && self.count <= limit && self.bytes.len() <= max_bytes;
        if all_fit || self.is_kafka {
            return self.clone();
        }
        let skip = skip.min(self.count);
        let mut start = 0;
        for _ in 0..skip {
            start = self.end_of_record_at(start);
        }
        let mut end = start;
        let mut count = 0;
        while count < limit.min(self.count - skip) {
            let next_end = self.end_of_record_at(end);
            if count > 0 && next_end - start > max_bytes {
                break;
            }
            end = next_end;
            count += 1;
        }
        let bytes = self.bytes.slice(start..end);
        Self { is_kafka: false, count, crc: crc32fast::hash(&bytes), bytes }
    }

    pub(crate) fn detach(&mut self) {
        self.bytes = Bytes::copy_from_slice(&self.bytes);
    }

    fn end_of_record_at(&self, position: usize) -> usize {
        let mut rest = &self.bytes[position..];
        Record::decode(&mut rest).expect("a batch is checked when it is made");
        self.bytes.len() - rest.len()
    }
}

impl<'a> FromIterator<Record<'a>> for Batch {
    fn from_iter<I: IntoIterator<Item = Record<'a>>>(records: I) -> Self {
        let mut builder = BatchBuilder::default();
        for record in records {
            builder.push(&record);
        }
        builder.finish()
    }
}

/// A batch under construction.
#[derive(Debug, Default)]
pub struct BatchBuilder {
    count: u32,
    bytes: Vec<u8>,
}

impl BatchBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { count: 0, bytes: Vec::with_capacity(bytes) }
    }

    pub fn push(&mut self, record: &Record<'_>) {
        record.encode(&mut self.bytes);
        self.count += 1;
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// The encoded size so far.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(self) -> Batch {
        Batch { is_kafka: false, count: self.count, crc: crc32fast::hash(&self.bytes), bytes: self.bytes.into() }
    }
}
