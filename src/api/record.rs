//! Owned records, for callers of the library. Inside a node, records stay encoded in their batches.

use std::time::SystemTime;

use bytes::Bytes;
use waxwing_storage::{self as storage, Batch, BatchBuilder, Frame, FrameContents, Label, Offset, RangeId};

use super::Error;
use super::json::{Encoding, RecordWriter};
use super::json_record::{JsonRecord, Object};
use super::units::{millis, system_time};

/// A record to produce.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// Records with equal keys stay in order.
    pub key: Option<Bytes>,
    /// The payload. No value differs from an empty one.
    pub value: Option<Bytes>,
    /// Names and values, in order. A name may repeat.
    pub headers: Vec<(String, Bytes)>,
    /// The producer's own time, kept to the millisecond. Without one, readers see the append time.
    pub timestamp: Option<SystemTime>,
}

impl Record {
    /// A record with only a value.
    pub fn new(value: impl Into<Bytes>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    /// A record with a key and no value. In a compacted topic, it deletes that key.
    pub fn tombstone(key: impl Into<Bytes>) -> Self {
        Self::default().with_key(key)
    }

    /// The same record with a key.
    pub fn with_key(self, key: impl Into<Bytes>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Parses a record as [`StoredRecord::write_json`] writes it, or as it stands in a produce's JSON body.
    /// It is for the `waxwing` binary, and no part of the public API.
    #[doc(hidden)]
    pub fn from_json(json: &[u8]) -> Result<Self, Error> {
        let Object(parsed) = serde_json::from_slice(json).map_err(|error| {
            // The caller knows which line of its input this is.
            Error::invalid(error.to_string().replace(" at line 1 column ", " at column "))
        })?;
        let mut builder = BatchBuilder::with_capacity(json.len());
        JsonRecord::add_to(parsed, &mut builder).map_err(Error::invalid)?;
        let batch = builder.finish();
        let record = batch.records().next().expect("one was just added");
        let share = |field: &[u8]| batch.bytes().slice_ref(field);
        Ok(Self {
            key: record.key.map(share),
            value: record.value.map(share),
            headers: record.headers.iter().map(|&(name, value)| (name.to_owned(), share(value))).collect(),
            timestamp: record.timestamp.map(system_time),
        })
    }

    /// The size of its key, its value and its headers, which is what a node's limit on a record applies to.
    pub fn size(&self) -> usize {
        self.borrowed().size()
    }

    pub(crate) fn batch(records: &[Self]) -> Batch {
        /// The flags, the timestamp and the lengths of a key and a value.
        const OVERHEAD: usize = 17;
        let mut builder = BatchBuilder::with_capacity(records.iter().map(|r| r.borrowed().size() + OVERHEAD).sum());
        records.iter().for_each(|record| builder.push(&record.borrowed()));
        builder.finish()
    }

    fn borrowed(&self) -> storage::Record<'_> {
        storage::Record {
            timestamp: self.timestamp.map(millis),
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: borrowed(&self.headers),
        }
    }
}

fn borrowed(headers: &[(String, Bytes)]) -> Vec<(&str, &[u8])> {
    headers.iter().map(|(name, value)| (name.as_str(), &value[..])).collect()
}

/// A record that was read, and where it is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredRecord {
    /// Its range.
    pub range: u32,
    /// Its place in the range.
    pub offset: u64,
    /// The producer's own time, or else the append time.
    pub timestamp: SystemTime,
    /// When the primary took it. This never goes back within a range.
    pub append_time: SystemTime,
    /// As it was produced.
    pub key: Option<Bytes>,
    /// As it was produced.
    pub value: Option<Bytes>,
    /// As they were produced.
    pub headers: Vec<(String, Bytes)>,
}

impl StoredRecord {
    /// Adds the record to `out` as one line of JSON without a line break, in the form that HTTP reads give.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        let range = RangeId(self.range);
        let first = Offset(self.offset);
        let label = Label { range, first, append_time: millis(self.append_time), stamp: None };
        let record = storage::Record {
            timestamp: Some(millis(self.timestamp)),
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: borrowed(&self.headers),
        };
        RecordWriter::new(&label, Encoding::Text).write(&record, out);
    }

    /// The frame's records, which share its buffer.
    fn all_in(frame: &Frame) -> impl Iterator<Item = Self> {
        let FrameContents { label, batch } = &**frame;
        let share = |field: &[u8]| batch.bytes().slice_ref(field);
        let append_time = system_time(label.append_time);
        batch.records().zip(label.first.0..).map(move |(record, offset)| Self {
            range: label.range.0,
            offset,
            timestamp: record.timestamp.map_or(append_time, system_time),
            append_time,
            key: record.key.map(share),
            value: record.value.map(share),
            headers: record.headers.iter().map(|&(name, value)| (name.to_owned(), share(value))).collect(),
        })
    }
}

/// The record, to be produced again. It keeps its timestamp.
impl From<StoredRecord> for Record {
    fn from(StoredRecord { timestamp, key, value, headers, .. }: StoredRecord) -> Self {
        Self { key, value, headers, timestamp: Some(timestamp) }
    }
}

/// The answer to a read or a poll.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// None means that a read has caught up, unless `more` is set.
    pub records: Vec<StoredRecord>,
    /// Where to go on from. It is valid on any node, for ever.
    pub cursor: String,
    /// The page is empty, but there is more to look through. A plain read never has this.
    pub more: bool,
    /// For a poll: the ranges leased to the member.
    pub ranges: Vec<u32>,
}

impl Page {
    pub(crate) fn new(frames: &[Frame], cursor: String, more: bool, ranges: Vec<u32>) -> Self {
        Self { records: frames.iter().flat_map(StoredRecord::all_in).collect(), cursor, more, ranges }
    }
}
